//! What `purge` leaves of a change: nothing in its excluded columns, and digests in its hashed ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::catalog::lineage::same_name;
use crate::catalog::secrecy::{Secrecy, fingerprint};
use crate::catalog::{Catalog, TableState};
use crate::config::Config;
use crate::model::cell::{Cell, Token};
use crate::model::packed::Malformed;
use crate::model::transaction::is_statement;
use crate::model::value::Value;
use crate::zip::entry::Entry;
use crate::zip::table_view::TableView;

pub const PURGE: &str = "purge";

/// For all the purges that are unfinished.
pub struct Purger {
    /// By id, with the secrets of the table that was named.
    pub tables: BTreeMap<u32, TableView>,
}

/// Under every name that the columns have had. A dropped table takes on what is configured since.
pub fn secrets_of(config: &Config, state: &TableState) -> Secrecy {
    let section = config.tables.get(state.table.name()).cloned().unwrap_or_default();
    let mut secrets = Secrecy::default().configured(&section);
    secrets.add(&state.secrecy(), &[]);
    secrets.with(|names| state.writing().columns.all_names(names))
}

/// Refuses a purge that would do nothing, or take what is still needed. The named table comes first.
pub fn check(config: &Config, catalog: &Catalog, family: &[Arc<TableState>]) -> Result<()> {
    let (named, secrets) = (family[0].table.name(), secrets_of(config, &family[0]));
    let has = |state: &TableState, name: &String| !state.writing().columns.named(name).is_empty();
    // A column that has always been excluded is unknown too.
    if let Some(unknown) = secrets.hashed.iter().find(|name| !family.iter().any(|it| has(it, name)))
    {
        bail!(
            "`hash` names {unknown}, but {named} has had no such column\nhint: nothing was changed; check its spelling"
        );
    }
    for member in family {
        let (name, own) = (member.table.name(), secrets_of(config, member));
        if let Some(column) = member.table.tested(&member.writing().columns, &secrets.excluded) {
            bail!(
                "a revert of {name} tests the values of {column}, so they cannot go\nhint: nothing was \
                 changed; `zipper undo` the revert, and give it again with a condition on other columns"
            );
        }
        let is_in_use = member.has_source() && catalog.current(&member.table).is_some();
        let lacks = |names: &[String], column: &String| {
            has(member, column) && !names.iter().any(|it| same_name(it, column))
        };
        let excluded = secrets.excluded.iter().filter(|it| lacks(&own.excluded, it));
        let hashed =
            secrets.hashed.iter().filter(|it| lacks(&own.hashed, it) && lacks(&own.excluded, it));
        if let Some(column) = excluded.chain(hashed).next().filter(|_| is_in_use) {
            bail!(
                "{named} shares its past with {name}, which keeps the values of {column}\nhint: nothing was \
                 changed; if they may go there too, give [tables.\"{name}\"] the same setting"
            );
        }
    }
    Ok(())
}

impl Purger {
    pub fn new(config: &Config, catalog: &Catalog) -> Purger {
        let (stored, mut secrets) = (catalog.stored(), BTreeMap::<u32, Secrecy>::new());
        for cleaning in catalog.progress.cleanings.iter().filter(|it| it.command == PURGE) {
            let is_in = |state: &&Arc<TableState>| {
                cleaning.tables.iter().any(|it| it == state.table.name())
            };
            let named = stored
                .iter()
                .filter(|it| cleaning.tables.first().is_some_and(|own| own == it.table.name()));
            for own in named.map(|state| secrets_of(config, state)) {
                stored
                    .iter()
                    .filter(is_in)
                    .for_each(|it| secrets.entry(it.table.id).or_default().add(&own, &[]));
            }
        }
        let tables = stored.iter().filter_map(|state| {
            let (mut table, secrets) = (state.table.clone(), secrets.get(&state.table.id)?);
            table.option_history.last_mut()?.options.inherit(secrets, &[], fingerprint(config));
            Some((table.id, TableView::writing(&table, &catalog.givers)))
        });
        Purger { tables: tables.collect() }
    }

    /// The packed change, unless it is as it should be.
    pub fn change(view: &TableView, entry: &Entry) -> Result<Option<Vec<u8>>> {
        let (columns, change) = (&view.columns, entry.change);
        let mapping = columns.mapping(entry.layout, columns.era(&entry.into())).ok_or(Malformed)?;
        let replace = |place: usize, cell: Cell| {
            let (id, reading) = mapping.cells.get(place)?;
            match columns.all[*id].is_excluded {
                true => (cell.token != Token::Absent).then(|| Value::ABSENT.into()),
                false => reading.digest(cell),
            }
        };
        let mut cells =
            change.row.iter().enumerate().chain(change.before.unwrap_or_default().iter());
        let has_secret = cells.any(|(place, cell)| replace(place, cell).is_some());
        Ok(has_secret.then(|| change.with_cells(replace)))
    }

    /// Whether a text that is stored for the table `owner` may quote their values.
    pub fn drops(&self, owner: &str, text: &str) -> bool {
        // Through a trigger, one table's statement changes another.
        let is_about = |view: &TableView| {
            let mut sources = view.columns.layouts().iter().map(|layout| &layout.source);
            let is_named = |source: &String| {
                let table = source.rsplit('.').next().unwrap_or_default();
                text.to_lowercase().contains(&table.to_lowercase())
            };
            view.name == owner || sources.any(is_named)
        };
        is_statement(text) && self.tables.values().any(is_about)
    }
}
