//! Withdraws the alarms of lost events and of contested keys that DDL explains when it arrives after the rows around it.
//!
//! Without the DDL, a DATETIME that went from milliseconds to microseconds, or a column that was
//! dropped and added again, looks like a before image that differs from the stored row.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use crate::catalog::{Catalog, TableState};
use crate::model::shard::shard_of;
use crate::proto::table_event::Kind;
use crate::proto::{Counters, Noted, Progress, Table};
use crate::store::Store;
use crate::zip::entry::{Entry, entries};
use crate::zip::order::images::{differs_from_open, is_gap};

/// `before` and the store are as the last commit left them, and `after` is this commit's tables.
pub fn withdraw(
    store: &Store,
    before: &Catalog,
    after: &BTreeMap<String, Arc<TableState>>,
    progress: &mut Progress,
) -> Result<()> {
    for (name, new) in after {
        let is_edited =
            |old: &&Arc<TableState>| !Arc::ptr_eq(old, new) && old.table.id == new.table.id;
        let Some(old) = before.tables.get(name).filter(is_edited) else { continue };
        let so_far = before.counters(&old.table);
        let is_late = |noted: &Noted| {
            (noted.event.snapshot || Some(noted.event.time) <= so_far.newest)
                && !old.table.schema_changes.contains(noted)
                && !old.table.tombstones.contains(noted)
                && !old.table.conversions.contains(noted)
                && noted.event.kind() != Kind::SnapshotEnd
                && noted.event.kind() != Kind::FullLoad
        };
        // It takes a scan of the table, so it is kept for when it can matter.
        let Table { schema_changes, conversions, tombstones, .. } = &new.table;
        // A node with only some shards cannot tell whose gaps have been filled.
        let gaps = if progress.is_split() { so_far.gaps } else { so_far.open_gaps() };
        if (gaps > 0 || so_far.open_contests() > 0)
            && [schema_changes, conversions, tombstones].into_iter().flatten().any(is_late)
        {
            for (shard, (gaps, contests)) in explained(store, old, new, progress.shard_count())? {
                let counters = progress.counters_in(shard, new.table.id);
                let (gaps_filled, open_contests) =
                    (gaps.min(counters.open_gaps()), Some(-contests));
                counters.add(&Counters { gaps_filled, open_contests, ..Counters::default() });
            }
        }
    }
    Ok(())
}

/// By shard, the gaps and the contests.
fn explained(
    store: &Store,
    old: &TableState,
    new: &TableState,
    shards: u32,
) -> Result<BTreeMap<u32, (u64, i64)>> {
    let is_explained = |previous: &Entry, entry: &Entry| {
        let differs = |state: &TableState| is_gap(state.writing(), previous, entry);
        entry.gap && differs(old) && !differs(new)
    };
    let is_settled = |previous: &Entry, entry: &Entry| {
        let differs = |state: &TableState| differs_from_open(state.writing(), previous, entry);
        entry.contests && differs(old) && !differs(new)
    };
    let snapshot = store.snapshot();
    let mut cursor = snapshot.timelines(old.table.id);
    cursor.seek(&[]);
    let (mut counts, mut carried, mut last) = (BTreeMap::new(), Vec::new(), Vec::new());
    while let Some(key) = cursor.key()? {
        let count = counts.entry(shard_of(key, shards)).or_insert((0, 0));
        carried.clear();
        cursor.pages(|_, page| {
            let mut previous = None;
            for entry in entries(&carried).chain(entries(page.entries)) {
                let entry = entry?;
                let before = previous.replace(entry);
                count.0 += u64::from(before.is_some_and(|before| is_explained(&before, &entry)));
                count.1 += i64::from(before.is_some_and(|before| is_settled(&before, &entry)));
            }
            last.clear();
            previous.iter().for_each(|entry| entry.pack(&mut last));
            std::mem::swap(&mut carried, &mut last);
            Ok(())
        })?;
    }
    Ok(counts)
}
