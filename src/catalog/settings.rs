//! A table's settings: from the configuration, the command line and the messages at first, and
//! stored with the table from then on.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::hints::Hints;
pub use super::lineage::{SOURCE_COLUMN, same_name};
use super::secrecy::Secrecy;
use super::{Catalog, TableState};
use super::{secrecy, secrecy_checks};
use crate::config::{Config, TableConfig};
use crate::model::time::{Micros, SECOND, Zone};
use crate::proto::{DeclaredType, Grain, Key, Layout, Settings, Spec, TableOptions};

/// What follows a table's name in the cause of a row that waits for its key.
pub const NO_KEY: &str = " has no known key";

/// What a command line says of the tables that it writes to.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize, serde::Deserialize)]
pub struct Overrides {
    /// The key columns, where the input does not name them
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    pub key: Vec<String>,
    /// The grain of a new table: day or change
    #[arg(long)]
    pub grain: Option<Grain>,
}

pub fn place_of(layout: &Layout, name: &str) -> Option<usize> {
    layout.columns.iter().position(|column| same_name(&column.name, name))
}

fn same_key(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_name(a.trim(), b.trim()))
}

fn section(config: &Config, table: &str) -> TableConfig {
    config.tables.get(table).cloned().unwrap_or_default()
}

pub fn configured_grain(config: &Config, table: &str) -> Option<Grain> {
    section(config, table).grain.or(config.history.grain)
}

pub fn configured_zone(config: &Config, table: &str) -> Option<String> {
    section(config, table).time_zone.or_else(|| config.history.time_zone.clone())
}

pub fn configured_source_zone(config: &Config, table: &str) -> Option<String> {
    section(config, table).source_time_zone.or_else(|| config.history.source_time_zone.clone())
}

/// A renamed table goes by the first of its names that says.
pub fn snapshot_closes_keys(config: &Config, state: &TableState) -> bool {
    let mut names = state.lineage().members.into_iter().map(|table| table.name());
    let own = names.find_map(|name| section(config, name).snapshot_closes_keys);
    own.or(config.history.snapshot_closes_keys).unwrap_or(true)
}

/// For how long the changes that no version depends on are kept. `None` is for ever.
pub fn keep_changes(config: &Config, table: &str) -> Option<Micros> {
    section(config, table).keep_changes.or(config.history.keep_changes).map(|it| it.micros())
}

/// For how long a version is kept after it has ended. Tables that share rows go by the shortest.
pub fn keep_history(config: &Config, relatives: &[Arc<TableState>]) -> Option<Micros> {
    let own = relatives.iter().filter_map(|it| config.tables.get(it.table.name())?.keep_history);
    own.map(|it| it.micros()).min().or(config.history.keep_history.map(|it| it.micros()))
}

/// The settings of a table that has no rows, and so no key yet. Where the configuration is silent,
/// a renamed table keeps those that it had.
pub fn announced(config: &Config, name: &str, hints: &Hints) -> Settings {
    let former = hints.former.as_ref();
    let grain = configured_grain(config, name).or(former.map(|it| it.spec.grain()));
    let zone = configured_zone(config, name).or(former.map(|it| it.spec.time_zone.clone()));
    let spec = Spec {
        name: name.into(),
        grain: grain.unwrap_or(Grain::Day).into(),
        time_zone: zone.unwrap_or_else(|| "UTC".into()),
        ..Spec::default()
    };
    let mut options = options(config, &spec, former.map(|it| &it.options));
    options.inherit(&hints.secrets(), &hints.key, secrecy::fingerprint(config));
    Settings { spec, options }
}

/// The settings of a table whose first row has this layout. The error is a dead letter's cause.
pub fn created(
    config: &Config,
    name: &str,
    layout: &Layout,
    overrides: &Overrides,
    hints: &Hints,
) -> Result<Settings, String> {
    let Settings { mut spec, options } = announced(config, name, hints);
    let own = section(config, name);
    spec.source_key.clone_from(&hints.key);
    spec.set_grain(own.grain.or(overrides.grain).unwrap_or(spec.grain()));
    let asked = Some(&overrides.key).filter(|key| applies(key, layout) || hints.key.is_empty());
    let former = hints.former.as_ref().and_then(|Settings { spec, .. }| {
        let configured = || config.tables.get(&spec.name)?.key.as_ref();
        Some(&spec.key).filter(|key| !key.is_empty()).or_else(configured)
    });
    let former = former.filter(|key| applies(key, layout) || !hints.later_keys.is_empty());
    let key = [own.key.as_ref(), asked, former, Some(&hints.key)]
        .into_iter()
        .flatten()
        .find(|key| !key.is_empty());
    let Some(key) = key else {
        return Err(format!(
            "{name}{NO_KEY}: set `key = [\"id\"]` under [tables.\"{name}\"], or pass --key"
        ));
    };
    for part in key.iter().map(|part| part.trim()) {
        let column = place_of(layout, part).map(|place| &layout.columns[place]);
        let mut declared = options.types.iter().chain(hints.types.iter().rev());
        let declared = declared.find(|declared| same_name(&declared.column, part));
        let sql_type = declared.map(|declared| declared.sql_type.as_str());
        spec.key_types
            .push(sql_type.or(column.map(|column| column.sql_type())).unwrap_or("").into());
        spec.key.push(column.map_or(part, |column| &column.name).into());
    }
    spec.hashed = spec.hashed_by(&options.hash, None);
    Ok(Settings { spec, options })
}

/// One `--key` serves a file of several tables, so it speaks only of those that have its columns.
fn applies(key: &[String], layout: &Layout) -> bool {
    let has = |part: &String| part == SOURCE_COLUMN || place_of(layout, part.trim()).is_some();
    !key.is_empty() && key.iter().all(has)
}

fn options(config: &Config, spec: &Spec, stored: Option<&TableOptions>) -> TableOptions {
    let (own, history) = (section(config, &spec.name), &config.history);
    let mut stored = stored.cloned().unwrap_or_else(|| TableOptions {
        source_time_zone: "UTC".into(),
        max_clock_skew: 300 * SECOND,
        ..TableOptions::default()
    });
    stored.exclude.retain(|name| !stored.borrowed_exclude.contains(name));
    stored.hash.retain(|name| !stored.borrowed_hash.contains(name));
    let is_silent = !config.tables.contains_key(&spec.name);
    let declare = |(column, sql_type)| DeclaredType { column, sql_type };
    let hash = own.hash.unwrap_or(stored.hash);
    TableOptions {
        hash_key: stored
            .hash_key
            .or_else(|| secrecy::fingerprint(config).filter(|_| !hash.is_empty())),
        hash,
        borrowed_exclude: Vec::new(),
        borrowed_hash: Vec::new(),
        ignore: own.ignore.unwrap_or(stored.ignore),
        exclude: own.exclude.unwrap_or(stored.exclude),
        types: own.types.map_or(stored.types, |types| types.into_iter().map(declare).collect()),
        source_time_zone: configured_source_zone(config, &spec.name)
            .unwrap_or(stored.source_time_zone),
        max_clock_skew: (own.max_clock_skew.or(history.max_clock_skew))
            .map_or(stored.max_clock_skew, |skew| skew.micros()),
        keeps_key: own.key.is_some().then_some(true).or(stored.keeps_key.filter(|_| is_silent)),
        merges: own.sources.is_some().then_some(true).or(stored.merges.filter(|_| is_silent)),
    }
}

/// The tables whose changeable settings the configuration changes.
pub fn reconfigured(config: &Config, catalog: &Catalog) -> Vec<Settings> {
    let lent = lent_secrets(config, catalog);
    let changed = catalog.with_rows().filter_map(|state| {
        let (spec, stored) = (&state.table.spec, state.table.options());
        let mut options = options(config, spec, Some(stored));
        if let Some(secrets) = lent.get(&state.table.id).filter(|_| state.renamed_away().is_some())
        {
            options.borrow(secrets, &spec.key, secrecy::fingerprint(config));
        }
        // `check_config` goes on to refuse such a one, which must leave the table as it was.
        let is_allowed = secrecy_checks::check(config, spec, state).is_ok();
        (is_allowed && options != *stored).then(|| Settings { spec: spec.clone(), options })
    });
    changed.collect()
}

/// By table id, what the tables that took its rows over keep secret, under each name of the columns.
fn lent_secrets(config: &Config, catalog: &Catalog) -> HashMap<u32, Secrecy> {
    let mut lent = HashMap::<_, Secrecy>::new();
    for heir in catalog.with_rows().filter(|state| !state.givers.is_empty()) {
        let own = Secrecy::of(&options(config, &heir.table.spec, Some(heir.table.options())));
        if own.is_empty() || secrecy_checks::check(config, &heir.table.spec, heir).is_err() {
            continue;
        }
        let secrets = own.with(|names| heir.writing().columns.all_names(names));
        for giver in heir.lineage().members.iter().filter(|it| it.id != heir.table.id) {
            lent.entry(giver.id).or_default().add(&secrets, &[]);
        }
    }
    lent
}

/// Refuses a configuration that contradicts a stored table.
pub fn check_config(config: &Config, catalog: &Catalog) -> Result<()> {
    catalog.with_rows().try_for_each(|state| {
        secrecy_checks::check(config, &state.table.spec, state)?;
        check_spec(config, &state.table.spec, Some(state))
    })
}

pub fn check_spec(config: &Config, spec: &Spec, stored: Option<&TableState>) -> Result<()> {
    let name = &spec.name;
    // A key column that was renamed in the source may be configured by either name.
    let is_renamed = |key: &[String]| {
        let Some(columns) = stored.map(|state| &state.writing().columns) else { return false };
        let same = |(a, b): (&String, &String)| {
            columns.find(a).is_some_and(|id| Some(id) == columns.find(b))
        };
        key.len() == spec.key.len() && key.iter().zip(&spec.key).all(same)
    };
    let is_later = |key: &[String]| {
        stored.is_some_and(|it| {
            it.table.later_keys().iter().any(|later| same_key(key, &later.columns))
        })
    };
    let key = section(config, name).key;
    let key = key.filter(|key| !same_key(key, &spec.key) && !is_renamed(key) && !is_later(key));
    let (grain, zone) = (configured_grain(config, name), configured_zone(config, name));
    contradiction(spec, "the configuration", key.as_deref(), grain, zone.as_deref())?;
    stored.map_or(Ok(()), |state| {
        secrecy_checks::check_key(config, spec, Some(&state.writing().columns))
    })
}

/// Refuses a command line that contradicts the table which rows of this layout go to.
pub fn check_overrides(
    (spec, later_keys): (&Spec, &[Key]),
    overrides: &Overrides,
    layout: &Layout,
) -> Result<()> {
    let is_later = |key: &[String]| later_keys.iter().any(|later| same_key(key, &later.columns));
    let key = Some(&overrides.key[..]).filter(|key| applies(key, layout) && !is_later(key));
    contradiction(spec, "the command line", key, overrides.grain, None)
}

fn contradiction(
    spec: &Spec,
    who: &str,
    key: Option<&[String]>,
    grain: Option<Grain>,
    zone: Option<&str>,
) -> Result<()> {
    let (setting, stored, given) = if let Some(key) = key.filter(|key| !same_key(key, &spec.key)) {
        ("key", spec.key.join(","), key.join(","))
    } else if let Some(grain) = grain.filter(|&grain| grain != spec.grain()) {
        ("grain", spec.grain().name().into(), grain.name().into())
    } else if let Some(zone) = zone.filter(|zone| !Zone::same(zone, &spec.time_zone)) {
        ("time zone", spec.time_zone.clone(), zone.into())
    } else {
        return Ok(());
    };
    let name = &spec.name;
    let flag = setting.replace(' ', "-");
    let cost = match (setting, grain) {
        ("grain", Some(Grain::Day)) => ", if only each day's last version is worth keeping",
        _ => "",
    };
    bail!(
        "{name} was built with {setting} {stored}, but {who} says {given}\n\
         hint: keep {stored}, or change the table with `zipper rebuild {name} --{flag}={given}`{cost}"
    )
}
