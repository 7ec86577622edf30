//! Brings dropped tables back, with the changes that have arrived under their names since.

use anyhow::Result;

use super::rebuild::{operation, relog};
use crate::catalog::settings::reconfigured;
use crate::catalog::{Catalog, TableState};
use crate::engine::{Node, Spool};
use crate::model::time::now;
use crate::proto::{Action, Expiry, LogEntry, Settings, Table, action};
use crate::read::View;

/// All in one commit. `tables` are on the shelf.
pub fn undrop(
    node: &Node,
    tables: &[&Table],
    entry: LogEntry,
    progress: &mut dyn FnMut(&str, u64),
) -> Result<()> {
    let _files = node.files.read_recursive();
    let (mut writer, mut spool) = (node.writer()?, Spool::new(&node.dir.tmp())?);
    node.read(|view| {
        for table in tables {
            let (name, settings) = (table.name(), settings(node, view, table));
            let namesake = view.catalog.tables.get(name);
            let mut kinds = Vec::from_iter(namesake.map(|_| action::Kind::Drop(true)));
            kinds.push(action::Kind::Unshelve(table.id));
            kinds.extend(expiry(view, table)?.map(action::Kind::Expire));
            spool.push(operation(
                Vec::new(),
                kinds.into_iter().map(|it| Action::on(name, it)).collect(),
                None,
            )?)?;
            spool.push(operation(vec![settings.clone()], Vec::new(), None)?)?;
            if let Some(namesake) = namesake {
                relog(node, view, (namesake, &settings), &mut spool, progress)?;
            }
        }
        Ok(())
    })?;
    spool.push(operation(Vec::new(), Vec::new(), Some(entry))?)?;
    writer.commit_together(spool)
}

/// A column may have been excluded since.
fn settings(node: &Node, view: &View, table: &Table) -> Settings {
    let state = TableState::new(table.clone(), &view.catalog.givers);
    let alone =
        Catalog { tables: [(table.name().into(), state.clone())].into(), ..Catalog::default() };
    reconfigured(&node.config, &alone).pop().unwrap_or_else(|| state.settings())
}

/// Nothing was noted of the deltas that expired while it was away.
fn expiry(view: &View, table: &Table) -> Result<Option<Expiry>> {
    let has_pruned = view.segments.all().next().is_none_or(|oldest| oldest.first > table.created);
    let before_serial = view.segments.first_serial()?.unwrap_or(view.catalog.progress.next_serial);
    let newest = table.shelved.and_then(|shelved| shelved.counters.newest).filter(|_| has_pruned);
    Ok(newest.map(|newest| Expiry { before_serial, newest, arrived: now() }))
}
