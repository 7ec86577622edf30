//! How every command is told which tables to work on.

use std::sync::Arc;

use anyhow::{Result, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, TableState};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Tables {
    /// Tables, as database.table, or patterns such as 'shop.*'
    #[arg(value_name = "TABLE")]
    pub names: Vec<String>,
    /// The same; may be repeated
    #[arg(long)]
    pub table: Vec<String>,
    /// Every table
    #[arg(long, conflicts_with_all = ["names", "table"])]
    pub all: bool,
}

/// For `mut_group("Tables", required)`, in a command that must be told.
pub fn required(group: clap::ArgGroup) -> clap::ArgGroup {
    group.required(true)
}

/// `*` stands for any text, and `?` for one character.
fn pattern(word: &str) -> Option<Regex> {
    let source = regex::escape(word).replace(r"\*", ".*").replace(r"\?", ".");
    word.contains(['*', '?']).then(|| Regex::new(&format!("(?s)^{source}$")).ok())?
}

impl Tables {
    pub fn named(names: Vec<String>) -> Tables {
        Tables { names, ..Tables::default() }
    }

    fn words(&self) -> impl Iterator<Item = &str> + Clone {
        self.names.iter().chain(&self.table).map(String::as_str)
    }

    /// With `--all`, or with nothing.
    pub fn is_every(&self) -> bool {
        self.words().next().is_none()
    }

    /// Whether the table was asked for by its own name.
    pub fn spells(&self, state: &TableState) -> bool {
        self.words().any(|word| word == state.table.name())
    }

    /// Whether it is just one name, so that a result need not say which table it is of.
    pub fn is_one(&self, states: &[&TableState]) -> bool {
        matches!(states, [only] if self.words().count() == 1 && self.spells(only))
    }

    /// For names that may not be a table's now. One of the `known` is never taken for a pattern.
    pub fn matcher(&self, known: impl Fn(&str) -> bool) -> impl Fn(&str) -> bool {
        let patterns = Vec::from_iter(self.words().filter(|word| !known(word)).filter_map(pattern));
        move |name| {
            self.is_every()
                || self.words().any(|word| word == name)
                || patterns.iter().any(|it| it.is_match(name))
        }
    }

    /// In order of name.
    pub fn select<'c>(&self, catalog: &'c Catalog) -> Result<Vec<&'c TableState>> {
        let listed = Vec::from_iter(catalog.listed().map(|state| &**state));
        let mut states = if self.is_every() { listed.clone() } else { Vec::new() };
        for word in self.words() {
            match (catalog.table(word), pattern(word)) {
                (Err(_), Some(pattern)) => {
                    let known = states.len();
                    states.extend(listed.iter().filter(|it| pattern.is_match(it.table.name())));
                    ensure!(
                        states.len() > known,
                        "no table matches {word}\nhint: `zipper status` lists them"
                    );
                }
                (state, _) => states.push(state?),
            }
        }
        states.sort_by_key(|state| state.table.name());
        states.dedup_by_key(|state| state.table.id);
        ensure!(!states.is_empty(), "there are no tables\nhint: check --data-dir");
        Ok(states)
    }

    /// The same, but a table that has been dropped can be asked for by its name.
    pub fn select_or_dropped(&self, catalog: &Catalog) -> Result<Vec<Arc<TableState>>> {
        let is_dropped =
            |word: &&str| catalog.table(word).is_err() && catalog.table_or_dropped(word).is_ok();
        let (dropped, others): (Vec<_>, Vec<_>) = self.words().partition(is_dropped);
        let live = match dropped.is_empty() || !others.is_empty() {
            true => {
                Tables::named(others.into_iter().map(String::from).collect()).select(catalog)?
            }
            false => Vec::new(),
        };
        let names = live.into_iter().map(|state| state.table.name()).chain(dropped);
        names.map(|name| catalog.table_or_dropped(name)).collect()
    }

    /// The same, but with no names it is every table that is stored, if any, listed or not.
    pub fn select_stored<'c>(&self, catalog: &'c Catalog) -> Result<Vec<&'c TableState>> {
        match self.is_every() {
            true => Ok(catalog.with_rows().map(|state| &**state).collect()),
            false => self.select(catalog),
        }
    }
}
