//! The columns whose values a table does not keep. They stay so under its later names, and in its
//! copies.

use anyhow::{Result, bail, ensure};

use super::TableState;
use super::columns::Columns;
use super::lineage::same_name;
use crate::config::{Config, TableConfig};
use crate::model::hashing::Hasher;
use crate::proto::{Spec, Table, TableOptions};
use crate::zip::condition::Condition;

#[derive(Clone, Debug, Default)]
pub struct Secrecy {
    pub excluded: Vec<String>,
    pub hashed: Vec<String>,
}

impl Secrecy {
    pub fn of(options: &TableOptions) -> Secrecy {
        Secrecy { excluded: options.exclude.clone(), hashed: options.hash.clone() }
    }

    /// What the section leaves out stays as it is.
    pub fn configured(self, section: &TableConfig) -> Secrecy {
        Secrecy {
            excluded: section.exclude.clone().unwrap_or(self.excluded),
            hashed: section.hash.clone().unwrap_or(self.hashed),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.excluded.iter().chain(&self.hashed)
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    /// No column of `key` is excluded by that.
    pub fn add(&mut self, other: &Secrecy, key: &[String]) {
        add_names(&mut self.excluded, &other.excluded, key);
        add_names(&mut self.hashed, &other.hashed, &[]);
    }

    /// Also with the other names that `aliases` gives for those of one list.
    pub fn with(&self, aliases: impl Fn(&[String]) -> Vec<String>) -> Secrecy {
        let mut all = self.clone();
        all.add(&Secrecy { excluded: aliases(&self.excluded), hashed: aliases(&self.hashed) }, &[]);
        all
    }
}

fn add_names(names: &mut Vec<String>, more: &[String], except: &[String]) {
    for name in more {
        if !names.iter().chain(except).any(|known| same_name(known, name)) {
            names.push(name.clone());
        }
    }
}

impl TableOptions {
    /// `fingerprint` is for a table that has had no digests.
    pub fn inherit(&mut self, secrecy: &Secrecy, key: &[String], fingerprint: Option<u64>) {
        let mut own = Secrecy::of(self);
        own.add(secrecy, key);
        (self.exclude, self.hash) = (own.excluded, own.hashed);
        self.hash_key = self.hash_key.or(fingerprint.filter(|_| !self.hash.is_empty()));
    }

    pub fn hasher(&self) -> Hasher {
        Hasher::named(self.hash_key())
    }
}

impl Spec {
    pub fn is_hashed(&self, part: usize) -> bool {
        self.hashed.get(part) == Some(&true)
    }

    /// `hashed`, for a table with these in `hash`.
    pub fn hashed_by(&self, names: &[String], columns: Option<&Columns>) -> Vec<bool> {
        let is_named = |part: &String| names.iter().any(|name| means(columns, name, part));
        let flags = Vec::from_iter(self.key.iter().map(is_named));
        if flags.contains(&true) { flags } else { Vec::new() }
    }
}

impl Table {
    /// A column in `names` that a revert's condition tests, and so must go on reading as it does.
    pub fn tested<'n>(&self, columns: &Columns, names: &'n [String]) -> Option<&'n String> {
        let conditions = self.reverts.iter().filter_map(|it| it.revert.condition.as_ref());
        let conditions = Vec::from_iter(conditions.flat_map(|text| text.parse::<Condition>()));
        let tested = Vec::from_iter(conditions.iter().flat_map(Condition::columns));
        names.iter().find(|name| tested.iter().any(|it| means(Some(columns), name, it)))
    }
}

/// Whether a name in a setting is one that the key column `part` has, or has had.
fn means(columns: Option<&Columns>, name: &str, part: &str) -> bool {
    let has_had = |columns: &Columns| {
        let mut ids = [columns.original(part), columns.find(part)].into_iter().flatten();
        ids.any(|id| columns.named(name).contains(&id))
    };
    same_name(name, part) || columns.is_some_and(has_had)
}

pub fn fingerprint(config: &Config) -> Option<u64> {
    config.history.hasher().map(|hasher| hasher.fingerprint)
}

pub fn key_excluded(table: &str, column: &str) -> String {
    format!(
        "{column} is a key column of {table}, or has shared a name with one, so it cannot be in `exclude`"
    )
}

/// Refuses an `exclude`, a `hash` or a `hash_key` that the stored table cannot take on.
pub fn check(config: &Config, spec: &Spec, state: &TableState) -> Result<()> {
    let (table, name, columns) = (&state.table, &spec.name, &state.writing().columns);
    let section = config.tables.get(name).cloned().unwrap_or_default();
    let is_key = |name: &&String| spec.key.iter().any(|part| means(Some(columns), name, part));
    if let Some(column) = section.exclude.iter().flatten().find(is_key) {
        bail!(
            "{}\nhint: take it out of that under [tables.\"{name}\"]",
            key_excluded(name, column)
        );
    }
    let (stored, wanted) = (&table.options().hash, state.secrecy().configured(&section).hashed);
    let made_with = state.lineage().members.iter().find_map(|it| it.options().hash_key);
    match (made_with.filter(|_| !wanted.is_empty()), fingerprint(config)) {
        (Some(_), None) => bail!(
            "{name} has hashed columns, but there is no hash_key\nhint: nothing was changed; set \
             `hash_key` under [history] to the key that it was started with"
        ),
        (Some(then), Some(now)) if then != now => bail!(
            "hash_key is not the key that the digests of {name} were made with\nhint: nothing was \
             changed; put the earlier key back. Digests cannot be made again under another"
        ),
        _ => {}
    }
    let Some(wanted) = &section.hash else { return Ok(()) };
    let is_in =
        |names: &[String], part: &str| names.iter().any(|it| means(Some(columns), it, part));
    let mut later = table.later_keys().into_iter().flat_map(|key| &key.columns);
    if let Some(part) = later.find(|part| is_in(stored, part) != is_in(wanted, part)) {
        bail!(
            "rows of {name} are stored under {part}, so that can neither join nor leave `hash`\n\
             hint: keep `hash` as it was, or go on in a new table by `sources`"
        );
    }
    let added = Vec::from_iter(wanted.iter().filter(|name| !is_in(stored, name)).cloned());
    let tested = table.tested(columns, &added);
    ensure!(
        tested.is_none(),
        "a revert of {name} tests the values of {}, so that cannot be hashed\nhint: `zipper undo` \
         the revert, and give it again with a condition on other columns",
        tested.map_or("", |it| it)
    );
    Ok(())
}

/// Refuses a `hash` under which new rows would have other keys than the stored ones.
pub fn check_key(config: &Config, spec: &Spec, columns: Option<&Columns>) -> Result<()> {
    let name = &spec.name;
    let Some(names) = config.tables.get(name).and_then(|it| it.hash.as_ref()) else {
        return Ok(());
    };
    let wanted = Spec { hashed: spec.hashed_by(names, columns), ..spec.clone() };
    match (0..spec.key.len()).find(|&part| spec.is_hashed(part) != wanted.is_hashed(part)) {
        Some(part) if wanted.is_hashed(part) => bail!(
            "{} is in `hash`, but {name} is stored under its plain values\nhint: `zipper rebuild \
             {name}`, and then `zipper purge {name}`",
            spec.key[part]
        ),
        Some(part) => bail!(
            "{name} is stored under the digests of {}, which cannot be turned back\nhint: keep it in `hash`",
            spec.key[part]
        ),
        None => Ok(()),
    }
}
