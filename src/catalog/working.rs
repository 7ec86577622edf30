//! The working tables of an online schema change, known by what is done with them.
//!
//! ```text
//! CREATE TABLE log …; CREATE TABLE copy LIKE t     the copy is filled
//! RENAME TABLE t TO old, copy TO t                 and swapped in, which sets the old table aside
//! DROP TABLE log
//! ```
//!
//! They can be read by name like any other table, but are not listed.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Catalog, TableState};
use crate::model::time::{Micros, SECOND};
use crate::proto::table_event::Kind;
use crate::proto::{Table, TableEvent};

/// A tool makes its tables, and drops them, within this long of each other.
const AT_ONCE: u64 = 60 * SECOND as u64;

/// What freed a name, and the takeover that gave it to a copy at once.
fn swaps(table: &Table) -> impl Iterator<Item = (&TableEvent, &TableEvent)> {
    let pairs = table.tombstones.windows(2).map(|pair| (&pair[0].event, &pair[1].event));
    pairs.filter(|(freed, taken)| {
        matches!((freed.kind(), taken.kind()), (Kind::Handover | Kind::Drop, Kind::Takeover))
            && freed.source == taken.renamed_to()
            && freed.time.abs_diff(taken.time) <= AT_ONCE
    })
}

/// The takeovers that replaced its table, which may have been set aside under a name that is not stored.
fn replacements(table: &Table) -> impl Iterator<Item = &TableEvent> {
    let was_set_aside = |taken: &&TableEvent| {
        let mut events = table.doubts.iter().map(|it| &it.event);
        events.any(|it| it.kind() == Kind::Rename && it.time.abs_diff(taken.time) <= AT_ONCE)
    };
    let others = table.takeovers().map(|it| &it.event).filter(was_set_aside);
    swaps(table).map(|(_, taken)| taken).chain(others)
}

/// When the log shows a table made and unmade, if there is none of its name now.
fn life(table: &Table) -> Option<(Micros, Micros)> {
    let mut made = table.schema_changes.iter().map(|it| &it.event).filter(|it| it.creates());
    let (last, end) = (made.clone().next_back()?, &table.tombstones.last()?.event);
    let is_gone = matches!(end.kind(), Kind::Handover | Kind::Drop) && last.time <= end.time;
    (is_gone && !made.next()?.snapshot).then_some((last.time, end.time))
}

impl Catalog {
    /// The names that swaps have given to old tables, and that have had no rows of their own.
    fn set_aside(&self) -> HashSet<&str> {
        let swaps = self.tables.values().flat_map(|state| swaps(&state.table));
        let names = swaps.filter_map(|(freed, _)| freed.renamed_to.as_deref());
        names.filter(|&name| self.tables.get(name).is_some_and(|it| !it.is_fed())).collect()
    }

    /// The tables that scheduled exports carry.
    pub fn published(&self) -> impl Iterator<Item = &Arc<TableState>> {
        let set_aside = self.set_aside();
        self.with_rows().filter(move |state| !set_aside.contains(state.table.name()))
    }

    /// The tables that an operator thinks of.
    pub fn listed(&self) -> impl Iterator<Item = &Arc<TableState>> {
        let swaps = self.tables.values().flat_map(|state| replacements(&state.table));
        let copies = swaps.filter_map(|taken| {
            let copy = &self.tables.get(taken.giver_name.as_ref()?)?.table;
            Some((copy.name().split_once('.')?.0, life(copy)?))
        });
        let copies = HashSet::<_>::from_iter(copies);
        self.published().filter(move |state| {
            let own = state.table.name().split_once('.').zip(life(&state.table));
            !own.is_some_and(|((database, _), (made, gone))| {
                copies.iter().any(|&(its_database, (copied, swapped))| {
                    its_database == database
                        && made.abs_diff(copied).max(gone.abs_diff(swapped)) <= AT_ONCE
                })
            })
        })
    }
}
