//! Which values a dead letter may not hold: those that the table would not have stored.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use super::column_names::{Names, Recent};
use crate::catalog::Catalog;
use crate::catalog::lineage::add_secrets;
use crate::catalog::naming::{shadowed_table, table_for};
use crate::catalog::settings::same_name;
use crate::config::Config;
use crate::decode::{Decoder, Redacted, Secrets};
use crate::proto::{Column, DeadLetter, Layout};

pub struct Exclusions<'a> {
    config: &'a Config,
    catalog: &'a Catalog,
    /// Only the tables that exclude something.
    excluded: BTreeMap<&'a str, Cow<'a, [String]>>,
    pub(super) seen: HashMap<&'a str, Seen>,
    /// From the command line.
    pub(super) asked_key: &'a [String],
}

/// What a pipeline knows of a table besides the catalog.
pub(super) struct Seen {
    pub recent: Recent,
    pub key: Vec<String>,
    pub declared_key: Vec<String>,
}

impl<'a> Exclusions<'a> {
    pub fn new(config: &'a Config, catalog: &'a Catalog) -> Self {
        let stored = catalog.tables.iter().map(|(name, it)| (name, &it.table.options().exclude));
        let configured =
            config.tables.iter().filter_map(|(name, it)| Some((name, it.exclude.as_ref()?)));
        let mut excluded: BTreeMap<&str, Cow<[String]>> =
            stored.chain(configured).map(|(name, list)| (&name[..], list.into())).collect();
        excluded.retain(|_, list| !list.is_empty());
        let mut exclusions =
            Exclusions { config, catalog, excluded, seen: HashMap::new(), asked_key: &[] };
        for (name, heir) in catalog.tables.iter().filter(|(_, it)| !it.givers.is_empty()) {
            exclusions.inherit(name, heir.excluded());
        }
        exclusions
    }

    /// Adds what a table excluded under a former name.
    pub(super) fn inherit(&mut self, table: &'a str, secrets: &[String]) {
        if !secrets.is_empty() {
            add_secrets(self.excluded.entry(table).or_default().to_mut(), secrets, &[]);
        }
    }

    /// A statement can quote an excluded value, and through a trigger change any other table.
    pub fn allow_sql(&self) -> bool {
        self.excluded.is_empty()
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &'a str> {
        self.excluded.keys().copied()
    }

    /// Leaves a record that a retry applies just as it would have applied the whole one.
    pub fn redact(&self, decoder: &Decoder, letter: &mut DeadLetter) -> Redacted {
        if self.excluded.is_empty() { Redacted::Clean } else { decoder.redact(letter, self) }
    }

    /// A cause quotes a value that could not be read, which may have been excluded since.
    pub fn redact_cause(&self, letter: &mut DeadLetter) {
        let blamed = letter.cause.strip_prefix("column ").and_then(|rest| rest.split_once(": "));
        let Some((column, _)) = blamed else { return };
        if !self.among(letter.table.as_deref(), &[column.into()], &[]).is_empty() {
            letter.cause = format!(
                "column {column}: its value could not be read, and is now excluded\n\
                 hint: `zipper dead-letters retry`"
            );
        }
    }

    /// The working copy of an online schema change has the real table's secrets.
    fn table_of(&self, source: &str) -> String {
        table_for(self.config, source).unwrap_or_else(|| match shadowed_table(source) {
            Some(real) => table_for(self.config, &real).unwrap_or(real),
            None => source.into(),
        })
    }

    /// The key that the table has, or that a row with these columns would give it.
    fn key_of<'k>(&'k self, table: &str, columns: &[String], named: &'k [String]) -> &'k [String] {
        let stored = self.catalog.tables.get(table).map(|state| &state.table);
        let seen = self.seen.get(table);
        let has = |part: &String| columns.iter().any(|column| same_name(column, part.trim()));
        let mut changes = stored.iter().flat_map(|table| &table.schema_changes);
        let keys = [
            stored.map(|table| &table.spec.key[..]),
            seen.map(|seen| &seen.key[..]),
            self.config.tables.get(table).and_then(|table| table.key.as_deref()),
            Some(self.asked_key).filter(|key| key.iter().all(has)),
            Some(named),
            seen.map(|seen| &seen.declared_key[..]),
            changes.rfind(|noted| !noted.event.key.is_empty()).map(|noted| &noted.event.key[..]),
        ];
        keys.into_iter().flatten().find(|key| !key.is_empty()).unwrap_or_default()
    }

    fn of_table(&self, table: &str, columns: &[String], named_key: &[String]) -> Vec<String> {
        let Some(excluded) = self.excluded.get(table) else { return Vec::new() };
        let stored = self.catalog.tables.get(table).filter(|state| state.is_fed());
        let known = stored.map(|state| &state.writing().columns);
        let nothing = Recent::default();
        let names =
            Names { known, recent: self.seen.get(table).map_or(&nothing, |seen| &seen.recent) };
        // A key cannot be excluded, and its rows wait here until the configuration is mended.
        let key = self.key_of(table, columns, named_key);
        let column = |name: &String| Column { name: name.clone(), ..Column::default() };
        let layout = Layout { columns: columns.iter().map(column).collect(), ..Layout::default() };
        let in_key = key.iter().filter_map(|part| names.original(part.trim(), &layout));
        let in_key: Vec<&String> = in_key.map(|place| &columns[place]).collect();
        let is_hidden = |column: &&Column| {
            excluded.iter().any(|name| names.means(name, column))
                && !in_key.iter().any(|name| same_name(name, &column.name))
        };
        layout.columns.iter().filter(is_hidden).map(|column| column.name.clone()).collect()
    }
}

impl Secrets for Exclusions<'_> {
    fn among(&self, source: Option<&str>, columns: &[String], key: &[String]) -> Vec<String> {
        match source {
            Some(source) => self.of_table(&self.table_of(source), columns, key),
            None => self.tables().flat_map(|table| self.of_table(table, columns, &[])).collect(),
        }
    }
}
