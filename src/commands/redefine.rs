//! `zipper rebuild` and `zipper drop`.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::plans::called;
use super::tables::{Tables, required};
use super::{Call, Consent};
use crate::catalog::settings::{self, Overrides, SOURCE_COLUMN};
use crate::catalog::{TableState, secrecy_checks};
use crate::config::nearest;
use crate::engine::Node;
use crate::model::key;
use crate::model::time::{Micros, Zone};
use crate::ops::rebuild::{Rebuilding, check_history, check_reach, rebuild, refusal};
use crate::progress::{Ticker, counted};
use crate::proto::{Action, Grain, Operation, Settings, Spec, action};
use crate::read::{Reader, View};
use crate::sorter::Sorter;
use crate::zip::visibility::Hold;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
#[command(mut_arg("key", |key| key.help("Its new key columns")))]
#[command(mut_arg("grain", |grain| grain.help("Its new grain: day or change")))]
pub struct Rebuild {
    #[command(flatten)]
    pub tables: Tables,
    #[command(flatten)]
    pub overrides: Overrides,
    /// The zone in which its days end
    #[arg(long, value_name = "ZONE")]
    pub time_zone: Option<String>,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Drop {
    #[command(flatten)]
    pub tables: Tables,
    #[command(flatten)]
    pub consent: Consent,
}

pub fn describe(spec: &Spec) -> String {
    format!(
        "key {}, {} grain, time zone {}",
        spec.key.join(","),
        spec.grain().name(),
        spec.time_zone
    )
}

pub fn report_progress(call: &mut Call) -> impl FnMut(&str, u64) {
    let mut ticker = Ticker::default();
    move |name, done| {
        if ticker.is_due() {
            let _ = call.out.note(format!("{name}: {} so far", counted(done, "change")));
        }
    }
}

impl Rebuild {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (node, catalog) = (&call.instance.node, call.instance.node.catalog());
        let states = self.tables.select(&catalog)?;
        let all = states.iter().map(|state| self.plan(call, state)).collect::<Result<Vec<_>>>()?;
        let names = || states.iter().map(|state| state.table.name());
        let which = called(names());
        if !call.confirm(&self.consent, format!("Rebuild {which}? Ingestion waits meanwhile."))? {
            return Ok(());
        }
        let mut details = Vec::from_iter(all.iter().map(|it| describe(&it.settings.spec)));
        details.dedup();
        let changes = states.iter().map(|it| catalog.counters(&it.table).changes()).sum();
        let (names, counts) = (names().map(String::from).collect(), [("changes", changes)]);
        let entry = call.log_entry("rebuild", &self.consent, names, details.join("; "), &counts);
        rebuild(node, &all, entry, &mut report_progress(call))?;
        call.out.say(format!("Rebuilt {which}."))
    }

    fn plan(&self, call: &mut Call, state: &TableState) -> Result<Rebuilding> {
        let (node, name) = (&call.instance.node, state.table.name());
        check_reach(state)?;
        let settings = Settings { spec: self.spec(call, state)?, ..state.settings() };
        secrecy_checks::check(&node.config, &settings.spec, state)?;
        settings::check_spec(&node.config, &settings.spec, None).map_err(|_| {
            anyhow::anyhow!("the configuration says otherwise of {name}\nhint: change it there, restart `zipper run` if it is running, and leave the flags out")
        })?;
        ensure!(
            call.instance.watch.is_none() || settings.spec != state.table.spec,
            "{name} already has these settings\nhint: `zipper run` reads the configuration only at its start, so stop it and rebuild, or give the new setting as a flag"
        );
        node.read(|view| check_key(node, view, state, &settings.spec.key))?;
        let rebuilding = Rebuilding { settings: settings.clone(), is_undo: false };
        // The rebuild itself checks this, once no more changes can arrive.
        if self.consent.dry_run || !self.consent.yes {
            let _files = node.files.read_recursive();
            node.read(|view| check_history(node, view, &rebuilding))?;
        }
        let changes = node.catalog().counters(&state.table).changes();
        let (old, new) = (describe(&state.table.spec), describe(&settings.spec));
        call.out.card(&[
            ("table", name.into()),
            ("now", old.into()),
            ("after", new.as_str().into()),
            ("changes", changes.into()),
        ])?;
        if (state.table.spec.grain(), settings.spec.grain()) == (Grain::Change, Grain::Day) {
            call.out.note("warning: only each day's last version shows. `rebuild --grain change` brings the others back, unless `keep_changes` has thinned them")?;
        }
        Ok(rebuilding)
    }

    fn spec(&self, call: &Call, state: &TableState) -> Result<Spec> {
        let (config, old) = (&call.instance.node.config, &state.table.spec);
        let name = &old.name;
        let configured = config.tables.get(name).and_then(|table| table.key.as_ref());
        let key = Some(&self.overrides.key)
            .filter(|key| !key.is_empty())
            .or(configured)
            .unwrap_or(&old.key);
        let time_zone = self
            .time_zone
            .clone()
            .or(settings::configured_zone(config, name))
            .unwrap_or(old.time_zone.clone());
        Zone::named(&time_zone)?;
        let grain = self
            .overrides
            .grain
            .or(settings::configured_grain(config, name))
            .unwrap_or(old.grain());
        let mut spec = Spec {
            name: name.clone(),
            grain: grain.into(),
            time_zone,
            source_key: old.source_key.clone(),
            ..Spec::default()
        };
        let columns = &state.writing().columns;
        for part in key {
            let column = columns.find(part).map(|id| &columns.all[id]);
            let guess = || {
                nearest(part, columns.all.iter().map(|column| column.name.as_str())).unwrap_or("")
            };
            ensure!(
                column.is_some() || part == SOURCE_COLUMN,
                refusal(
                    name,
                    format!("no row of {name} has a column {part}: did you mean {}?", guess())
                )
            );
            // Changes are keyed by name, so a name that two columns have had would mix them.
            let kept = old.key.iter().find(|old| settings::same_name(old, part));
            ensure!(
                kept.is_some() || !columns.is_reused(part),
                "more than one column of {name} has been called {part}\nhint: give a name, old or \
                 new, that only the wanted column has had"
            );
            let today = column.map(|column| &column.name).filter(|today| !columns.is_reused(today));
            spec.key.push(today.or(kept).unwrap_or(part).clone());
            spec.key_types.push(
                column
                    .and_then(|column| column.sql_type.as_ref())
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            );
        }
        spec.hashed = spec.hashed_by(&state.secrecy().hashed, Some(columns));
        Ok(spec)
    }
}

/// Refuses a key under which rows would merge, or a column skip would lose its hold on a row.
fn check_key(node: &Node, view: &View, state: &TableState, key: &[String]) -> Result<()> {
    let (table, name, table_view) = (&state.table, state.table.name(), state.reading());
    let without_source = |key: &[String]| {
        let mut selected = table_view.columns.select(key);
        table_view.columns.named(SOURCE_COLUMN).iter().for_each(|&id| selected[id] = false);
        selected
    };
    ensure!(
        without_source(key) == without_source(&table.spec.key)
            || !table_view.holds.iter().any(Hold::skips_columns),
        refusal(name, format!("{name} has a column skip, which follows rows by their present key"))
    );
    let (old, new) = (table_view.columns.select(&table.spec.key), table_view.columns.select(key));
    if old.iter().zip(&new).all(|(&old, &new)| new || !old) {
        return Ok(());
    }
    ensure!(
        !table_view.is_held(),
        "{name} is held, so its new key cannot be checked\nhint: `zipper resume` first"
    );

    let columns: Vec<usize> = key.iter().filter_map(|part| table_view.columns.find(part)).collect();
    let mut lives = Sorter::new(&node.dir.tmp(), node.config.memory / 4);
    let mut reader = Reader::new(view, table_view, Grain::Change);
    while reader.key()?.is_some() {
        reader.versions(&mut |life, row| {
            if let Some(&id) = columns.iter().find(|&&id| row.get(id).is_null()) {
                let column = &table_view.columns.all[id].name;
                bail!(refusal(name, format!("some versions of {name} have no value in {column}")));
            }
            let mut order = Vec::new();
            columns.iter().for_each(|&id| key::push_part(&mut order, &row.get(id).key_text()));
            let times = [life.start, life.end.unwrap_or(Micros::MAX)];
            order.extend(times.map(|time| (time as u64 ^ 1 << 63).to_be_bytes()).as_flattened());
            lives.push(&order, &[])
        })?;
    }
    let mut last: Option<(Vec<u8>, Vec<u8>)> = None;
    lives.visit(|order, _| {
        let (packed, times) = order.split_at(order.len() - 16);
        let (start, end) = times.split_at(8);
        ensure!(
            !last.as_ref().is_some_and(|(other, until)| other == packed && start < &until[..]),
            refusal(
                name,
                format!(
                    "{} is not unique in {name}: two rows had {} at once",
                    key.join(","),
                    key::show(packed)
                )
            )
        );
        last = Some((packed.to_vec(), end.to_vec()));
        Ok(())
    })
}

impl Drop {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (node, catalog) = (&call.instance.node, call.instance.node.catalog());
        let states = self.tables.select(&catalog).context("nothing was dropped")?;
        let (mut total, mut details) = (0, Vec::new());
        for TableState { table, .. } in &states {
            let (changes, settings) = (catalog.counters(table).changes(), describe(&table.spec));
            call.out.card(&[
                ("table", table.name().into()),
                ("settings", settings.as_str().into()),
                ("changes", changes.into()),
            ])?;
            total += changes;
            details.push(settings);
        }
        details.dedup();
        let names = || states.iter().map(|state| state.table.name());
        let (which, kept) = (called(names()), node.config.backup.retain);
        let question =
            format!("Drop {which}, with all the history? `undo` can take this back for {kept}.");
        if !call.confirm(&self.consent, question)? {
            return Ok(());
        }
        let (tables, counts) = (names().map(String::from).collect(), [("changes", total)]);
        let entry =
            Some(call.log_entry("drop", &self.consent, tables, details.join("; "), &counts));
        let actions = names().map(|name| Action::on(name, action::Kind::Shelve(true))).collect();
        node.writer()?.operate(Operation { actions, entry })?;
        call.out.say(format!(
            "Dropped {which}. `zipper undo` takes this back for {kept}, and then the history is \
             removed. A later change starts a new one, unless `exclude_tables` leaves it out."
        ))
    }
}
