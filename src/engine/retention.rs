//! Moves each table's horizon on as `keep_history` says, and finds the keys that it has passed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::Node;
use super::trimming::{Trimmer, texts_left_behind};
use crate::catalog::{TableState, settings};
use crate::model::time::{Micros, now};
use crate::progress::{Ticker, counted};
use crate::proto::{Trim, action};
use crate::zip::visibility::open_hold;

/// The bytes of the timelines that one frame trims, which bound how long ingestion waits.
const AT_ONCE: usize = 1 << 20;

pub fn keep_history(node: &Node) -> Result<()> {
    let catalog = node.catalog();
    let horizons = catalog.with_rows().filter_map(|state| {
        let keep = settings::keep_history(&node.config, &catalog.relatives(state))?;
        // A held table is read as of its hold.
        let held = open_hold(&state.table).map_or(Micros::MAX, |hold| hold.to);
        let zone = &state.writing().zone;
        Some((&state.table, zone.start_of(zone.day_of((now() - keep).min(held).max(0)))))
    });
    let horizons = Vec::from_iter(horizons);
    let moved = horizons.iter().filter(|(table, time)| table.horizon < Some(*time));
    node.act(moved.map(|&(table, time)| (table, action::Kind::Horizon(time))))?;
    let catalog = node.catalog();
    let mut trimmed = BTreeSet::new();
    for state in horizons.iter().filter_map(|(table, _)| catalog.tables.get(table.name())) {
        trim(node, state, &mut trimmed)?;
    }
    // Left to itself, RocksDB would keep the old values of keys that nobody writes to.
    if trimmed.is_empty() {
        Ok(())
    } else {
        node.store().rewrite_files(&(&catalog.ids() - &trimmed))
    }
}

/// Adds the ids of the tables that have lost anything to `trimmed`.
fn trim(node: &Node, state: &Arc<TableState>, trimmed: &mut BTreeSet<u32>) -> Result<()> {
    node.read(|view| {
        let trimmer = Trimmer::new(view.catalog, state);
        let (mut ticker, mut seen) = (Ticker::default(), 0_u64);
        for table in trimmer.tables() {
            let others = trimmer.tables().filter(|&other| other != table);
            let mut others = Vec::from_iter(others.map(|id| (id, view.snapshot.timelines(id))));
            let (mut cursor, mut trim, mut bytes) =
                (view.snapshot.timelines(table), Trim::default(), 0);
            cursor.seek(&[]);
            while let Some(key) = cursor.key()?.map(<[u8]>::to_vec) {
                let own = cursor.whole(&key)?.entries;
                if trimmer.may_trim(&own) {
                    let (size, mut timelines) = (own.len(), BTreeMap::from([(table, own)]));
                    for (id, other) in &mut others {
                        timelines.insert(*id, other.whole(&key)?.entries);
                    }
                    let kept = trimmer.trim(timelines.clone())?;
                    if kept != timelines {
                        trim.keys.push(key);
                        trim.texts.extend(texts_left_behind(&timelines, &kept));
                        bytes += size;
                    }
                }
                if bytes >= AT_ONCE || (bytes > 0 && cursor.key()?.is_none()) {
                    node.act([(&state.table, action::Kind::Trim(std::mem::take(&mut trim)))])?;
                    trimmed.extend(trimmer.tables());
                    bytes = 0;
                }
                seen += 1;
                if seen.is_multiple_of(4096) && ticker.is_due() {
                    let (name, keys) = (state.table.name(), counted(seen, "key"));
                    tracing::info!("{name}: removing old versions, {keys} so far");
                }
            }
        }
        Ok(())
    })
}
