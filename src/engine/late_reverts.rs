//! A reverted transaction may have changed a table whose topic had not been read that far.

use std::collections::BTreeMap;

use crate::catalog::Catalog;
use crate::catalog::tables::Tables;
use crate::deltas::logged;
use crate::model::change::Change;
use crate::proto::{Frame, FrameHeader, Reverted, TableSpan};

/// The reverts that are meant for every table.
pub struct LateReverts(Vec<Reverted>);

impl LateReverts {
    pub fn of(catalog: &Catalog) -> Self {
        let all = catalog.tables.values().flat_map(|state| &state.table.reverts);
        let all = all.filter(|it| !it.revert.given_to.is_empty()).map(|it| (it.stamp, it));
        LateReverts(BTreeMap::from_iter(all).into_values().cloned().collect())
    }

    /// Gives each to the tables that the frame shows to need it.
    pub fn extend(&self, tables: &mut Tables, header: &FrameHeader, frame: &Frame) {
        for reverted @ Reverted { revert, .. } in &self.0 {
            let may_need = |span: &&TableSpan| {
                revert.transactions.iter().any(|it| span.may_have(it.id))
                    && !revert.given_to.contains(&span.table)
            };
            for TableSpan { table: name, .. } in header.spans.iter().filter(may_need) {
                let is_its = |table: u32| {
                    frame.tables.get(table as usize).is_some_and(|it| it.spec.name == *name)
                };
                let changes =
                    logged(frame).flatten().filter(|it| is_its(frame.feeds[it.feed].table));
                let mut changes = changes.flat_map(|it| Change::unpack(it.change));
                if changes.any(|change| revert.selects_change(&change)) {
                    tables.extend_revert(name, reverted);
                }
            }
        }
    }
}
