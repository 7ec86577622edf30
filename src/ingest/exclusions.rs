//! Which values a dead letter may not hold: those that the table would not have stored.

use std::collections::{BTreeMap, HashMap};

use super::column_names::{Names, Recent};
use crate::catalog::Catalog;
use crate::catalog::naming::{shadowed_table, table_for};
use crate::catalog::secrecy::{Secrecy, fingerprint};
use crate::catalog::settings::{announced, place_of, same_name};
use crate::config::Config;
use crate::decode::{Decoder, Redacted, Secrets};
use crate::model::cell::Cell;
use crate::model::value::Kind;
use crate::proto::{Column, DeadLetter, Dialect, Layout, TableOptions};

pub struct Exclusions<'a> {
    config: &'a Config,
    catalog: &'a Catalog,
    /// Only the tables that have any.
    secrets: BTreeMap<&'a str, Secrecy>,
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
        let mut secrets = BTreeMap::from_iter(
            catalog.tables.iter().map(|(name, it)| (&name[..], Secrecy::of(it.table.options()))),
        );
        for (name, section) in &config.tables {
            let stored = secrets.remove(&name[..]).unwrap_or_default();
            secrets.insert(name, stored.configured(section));
        }
        secrets.retain(|_, it| !it.is_empty());
        let mut exclusions =
            Exclusions { config, catalog, secrets, seen: HashMap::new(), asked_key: &[] };
        for (name, heir) in catalog.tables.iter().filter(|(_, it)| !it.givers.is_empty()) {
            exclusions.inherit(name, &heir.secrecy());
        }
        exclusions
    }

    /// Adds what a table has kept secret under another name.
    pub fn inherit(&mut self, table: &'a str, secrets: &Secrecy) {
        if !secrets.is_empty() {
            self.secrets.entry(table).or_default().add(secrets, &[]);
        }
    }

    /// A statement can quote an excluded value, and through a trigger change any other table.
    pub fn allow_sql(&self) -> bool {
        self.secrets.is_empty()
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &'a str> {
        self.secrets.keys().copied()
    }

    /// Leaves a record that a retry applies just as it would have applied the whole one.
    pub fn redact(&self, decoder: &mut Decoder, letter: &mut DeadLetter) -> Redacted {
        if self.secrets.is_empty() {
            return Redacted::Clean;
        }
        let mut layouts: Vec<Layout> = Vec::new();
        if self.secrets.values().any(|it| !it.hashed.is_empty()) {
            decoder.rows_of(letter, &mut |shape, _| {
                layouts.extend((!layouts.contains(&shape.layout)).then(|| shape.layout.clone()));
            });
        }
        decoder.redact(letter, &InLetter { exclusions: self, layouts })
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

    fn with_names<T>(&self, table: &str, read: impl FnOnce(&Names) -> T) -> T {
        let stored = self.catalog.fed(table);
        let (known, nothing) = (stored.map(|state| &state.writing().columns), Recent::default());
        read(&Names { known, recent: self.seen.get(table).map_or(&nothing, |seen| &seen.recent) })
    }

    fn of_table(&self, table: &str, columns: &[String], named_key: &[String]) -> Vec<String> {
        let Some(secrets) = self.secrets.get(table) else { return Vec::new() };
        // A key cannot be excluded, and its rows wait here until the configuration is mended.
        let key = self.key_of(table, columns, named_key);
        let column = |name: &String| Column { name: name.clone(), ..Column::default() };
        let layout = Layout { columns: columns.iter().map(column).collect(), ..Layout::default() };
        self.with_names(table, |names| {
            let in_key = key.iter().filter_map(|part| names.original(part.trim(), &layout));
            let in_key: Vec<&String> = in_key.map(|place| &columns[place]).collect();
            let is_hidden = |column: &&Column| {
                let is_in = |list: &[String]| list.iter().any(|name| names.means(name, column));
                is_in(&secrets.hashed)
                    || (is_in(&secrets.excluded)
                        && !in_key.iter().any(|name| same_name(name, &column.name)))
            };
            layout.columns.iter().filter(is_hidden).map(|column| column.name.clone()).collect()
        })
    }

    fn among(&self, source: Option<&str>, columns: &[String], key: &[String]) -> Vec<String> {
        match source {
            Some(source) => self.of_table(&self.table_of(source), columns, key),
            None => self.tables().flat_map(|table| self.of_table(table, columns, &[])).collect(),
        }
    }
}

struct InLetter<'a> {
    exclusions: &'a Exclusions<'a>,
    /// Those of the rows that it decodes to, which tell how their values are spelt.
    layouts: Vec<Layout>,
}

impl Secrets for InLetter<'_> {
    fn among(&self, source: Option<&str>, columns: &[String], key: &[String]) -> Vec<String> {
        self.exclusions.among(source, columns, key)
    }

    fn stand_in(&self, source: &str, name: &str, cell: Cell) -> Option<String> {
        let Exclusions { config, catalog, secrets, .. } = self.exclusions;
        let table = &self.exclusions.table_of(source);
        let mut own = self.layouts.iter().filter(|layout| layout.source == source);
        let sent = own.find_map(|it| Some((it.dialect(), it.columns[place_of(it, name)?].clone())));
        let (dialect, column) =
            sent.unwrap_or((Dialect::Mysql, Column { name: name.into(), ..Column::default() }));
        let options = match catalog.tables.get(table) {
            Some(state) => state.table.options().clone(),
            None => announced(config, table, &Default::default()).options,
        };
        let options = TableOptions { hash_key: fingerprint(config), ..options };
        let Secrecy { excluded, hashed } = secrets.get(&table[..])?;
        let digest = self.exclusions.with_names(table, |names| {
            let is_in = |list: &[String]| list.iter().any(|name| names.means(name, &column));
            let reading = names.hashing(&options, dialect, &column);
            reading.digest(cell).filter(|_| is_in(hashed) && !is_in(excluded))
        });
        Some(options.hasher().stand_in(&digest.filter(|it| it.kind == Kind::Hashed)?.text))
    }
}
