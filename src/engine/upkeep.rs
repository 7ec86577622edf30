//! Checkpoints, and the retention that they make possible.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::compaction::Expired;
use super::{Node, peers};
use crate::backup::Copy;
use crate::backup::parts::Uploader;
use crate::catalog::settings::keep_changes;
use crate::catalog::{Catalog, TableState};
use crate::deltas::{Log, Tip};
use crate::failpoint::step;
use crate::model::time::{Micros, now};
use crate::proto::{Action, Expiry, Manifest, Progress, SegmentSummary, Table, Thin, action};
use crate::store::{Access, Store};
use crate::zip::visibility::open_hold;

/// How many keys one frame thins, which bounds how long ingestion waits.
const THIN_AT_ONCE: usize = 10_000;
/// The newest checkpoints are all kept. Older ones are kept about this many to a retention period.
const NEWEST_KEPT: usize = 3;
const KEPT_PER_RETENTION: i64 = 7;
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

pub fn checkpoint(node: &Node) -> Result<Manifest> {
    let _upkeep = node.upkeep.lock();
    if node.catalog().progress.is_split() {
        return checkpoint_in_parts(node);
    }
    let links = tempfile::tempdir_in(node.dir.tmp())?;
    let linked = links.path().join("state");
    let tip = {
        let mut writer = node.writer()?;
        writer.change_log(Log::finish_segment)?;
        node.store().link_into(&linked)?;
        Tip::from(&node.catalog().progress)
    };
    step("state linked");
    // A damaged state must not become the checkpoint that lets the sound ones go.
    let sound = Store::open(&linked, Access::Read, node.config.memory / 16)?.read_through();
    sound.map_err(|error| error.context("no checkpoint was made"))?;
    node.checkpoints().add(&linked, tip)
}

/// Each shard goes from a node that holds it straight to the backup. Only the manifest is kept here.
fn checkpoint_in_parts(node: &Node) -> Result<Manifest> {
    let (peers, archive) =
        node.peers.get().zip(node.archive.as_ref()).context("this node is not the owner")?;
    let (live, cut) = {
        let mut writer = node.writer()?;
        writer.change_log(Log::finish_segment)?;
        let live = node.live.read().clone();
        // The deltas up to here may now be pruned.
        live.store.flush()?;
        (live.clone(), peers::cut(&live.store, &live.catalog))
    };
    // The backup keeps a frame's first checkpoint, and would remove the parts of a second.
    let checkpoints = node.checkpoints();
    if let Some(made) =
        checkpoints.manifest(cut.frame).ok().filter(|it| checkpoints.verify(it).is_ok())
    {
        return Ok(made);
    }
    live.catalog.check_is_whole()?;
    let mut progress = live.catalog.progress.clone();
    let (lacking, cleaned) =
        (progress.lacking(), progress.cleanings.last().map_or(0, |it| it.sequence()));
    progress.shards.extend(live.catalog.elsewhere.iter().cloned());
    let files = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| peers.save(cut.frame, &lacking, cleaned));
        let tmp = node.dir.tmp();
        let mut uploader = Uploader::new(&archive.remote, &tmp)?;
        uploader.common(&cut, &progress)?;
        uploader.shards(&cut, &Vec::from_iter(cut.shards.iter().copied()))?;
        let own = uploader.finish()?;
        anyhow::Ok(
            [own, theirs.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?].concat(),
        )
    });
    let Progress { epoch, sequence, checksum, shard_count, .. } = progress;
    let (files, segments) =
        (files.context("no checkpoint was made")?, live.segments.all().cloned().collect());
    let manifest =
        Manifest { epoch, sequence, checksum, created: now(), files, shard_count, segments };
    checkpoints.publish(&manifest).map(|()| manifest)
}

/// The caller holds `files`.
pub fn mirror(node: &Node, backup: &Copy) -> Result<()> {
    // The parts of a checkpoint that is being made belong to no manifest yet, and would be removed.
    let _upkeep = node.catalog().progress.is_split().then(|| node.upkeep.lock());
    backup.mirror_checkpoints(&node.checkpoints(), &node.segments().0)
}

pub fn remove_checkpoints_before(node: &Node, sequence: u64) -> Result<()> {
    let (_upkeep, checkpoints) = (node.upkeep.lock(), node.checkpoints());
    checkpoints
        .remove(&Vec::from_iter(checkpoints.sequences()?.into_iter().filter(|&at| at < sequence)))
}

/// Whether changes have gone without a checkpoint for longer than `checkpoint_every`.
pub fn checkpoint_is_due(node: &Node) -> Result<bool> {
    let (segments, tip) = node.segments();
    let newest = node.checkpoints().manifests()?.pop();
    // Without parts, a node that is given a shard has to build all.
    if node.catalog().progress.is_split()
        && newest.as_ref().is_none_or(|it| it.shard_count.is_none())
    {
        return Ok(true);
    }
    let since = match (newest, segments.all().next()) {
        (Some(newest), _) if newest.sequence < tip.sequence => newest.created,
        (None, Some(oldest)) => oldest.began,
        _ => return Ok(false),
    };
    Ok(now() - since >= node.config.backup.checkpoint_every.micros())
}

#[derive(Default)]
pub struct Pruned {
    pub segments: usize,
    pub checkpoints: usize,
}

/// Removes expired deltas, and the checkpoints that only they needed. Frames after `copied` have
/// not reached the backup or a sink yet, and stay.
pub fn prune(node: &Node, copied: u64) -> Result<Pruned> {
    prune_files(node, copied, |catalog, expired, cutoff| {
        expire(node, catalog, expired)?;
        forget_dropped(node, cutoff)?;
        node.catalog().with_rows().try_for_each(|state| thin(node, state))?;
        super::retention::keep_history(node)
    })
}

/// The same with no frame written. `log` is told first what expires, and what time is too old.
pub fn prune_files(
    node: &Node,
    copied: u64,
    log: impl FnOnce(&Catalog, &[&SegmentSummary], Micros) -> Result<()>,
) -> Result<Pruned> {
    let _upkeep = node.upkeep.lock();
    let retain = node.config.backup.retain.micros();
    let (catalog, (segments, _)) = (node.catalog(), node.segments());
    let checkpoints = node.checkpoints();
    let manifests = checkpoints.manifests()?;

    let cutoff = now() - retain;
    let is_kept = |segment: &&SegmentSummary| segment.arrived >= cutoff || segment.last > copied;
    let needed_from = segments.all().find(is_kept).map_or(u64::MAX, |segment| segment.first);
    let expiring = |base: &Manifest| {
        Vec::from_iter(segments.all().filter(|s| s.last <= base.sequence && s.last < needed_from))
    };
    // An erasure leaves only a new checkpoint, and with one a day none would ever be old enough.
    let is_early = |base: &Manifest| {
        base.sequence < needed_from
            || (!catalog.progress.forgotten.is_empty() && base.sequence == manifests[0].sequence)
    };
    let mut candidates =
        manifests.iter().rev().filter(|base| is_early(base) && !expiring(base).is_empty());
    let base = candidates.find(|base| {
        checkpoints.verify(base).inspect_err(|damage| tracing::warn!("{damage:#}")).is_ok()
    });
    let expired = base.map(expiring).unwrap_or_default();
    log(&catalog, &expired, cutoff)?;

    // An upload is waited for. A command that reads for longer goes first, until the next round.
    let Some(_files) = node.files.try_write_for(PATIENCE) else { return Ok(Pruned::default()) };
    let oldest = match expired.last() {
        Some(last) => last.last + 1,
        None => segments.all().next().map_or(u64::MAX, |segment| segment.first),
    };
    let kept = worth_keeping(&manifests, oldest, retain);
    let surplus: Vec<u64> =
        manifests.iter().map(|m| m.sequence).filter(|at| !kept.contains(at)).collect();
    // Checkpoints go before the deltas that follow them, so a crash leaves no hole.
    checkpoints.remove(&surplus)?;
    if let Some(last) = expired.last() {
        node.writer()?.change_log(|log| log.prune_through(last.last))?;
    }
    Ok(Pruned { segments: expired.len(), checkpoints: surplus.len() })
}

/// The checkpoints to keep, given the oldest retained frame: the one that it follows, the newest
/// few, and enough between them for retention to move on to.
fn worth_keeping(manifests: &[Manifest], oldest_frame: u64, retain: Micros) -> BTreeSet<u64> {
    let base = manifests.iter().rposition(|manifest| manifest.sequence < oldest_frame);
    let usable = &manifests[base.unwrap_or(0)..];
    let period = |manifest: &Manifest| manifest.created / (retain / KEPT_PER_RETENTION).max(1);
    let spaced = usable.chunk_by(|a, b| period(a) == period(b)).map(|in_period| &in_period[0]);
    spaced.chain(usable.iter().rev().take(NEWEST_KEPT)).map(|manifest| manifest.sequence).collect()
}

/// Records that the tables' changes in these segments are about to leave the deltas.
fn expire(node: &Node, catalog: &Catalog, segments: &[&SegmentSummary]) -> Result<()> {
    let mut expiries: BTreeMap<&str, (&Table, Expiry)> = BTreeMap::new();
    for segment in segments {
        for span in &segment.spans {
            let table = catalog.tables.get(&span.table).map(|state| &state.table);
            let Some(table) = table.filter(|table| segment.last >= table.created) else { continue };
            let newest = expiries
                .get(table.name())
                .map_or(span.newest, |(_, it)| it.newest.max(span.newest));
            let expiry =
                Expiry { before_serial: segment.next_serial, newest, arrived: segment.arrived };
            expiries.insert(table.name(), (table, expiry));
        }
    }
    node.act(expiries.into_values().map(|(table, expiry)| (table, action::Kind::Expire(expiry))))
}

/// Removes for good the tables that were dropped before `cutoff`.
fn forget_dropped(node: &Node, cutoff: Micros) -> Result<()> {
    let catalog = node.catalog();
    let due =
        catalog.shelf.values().filter(|it| it.shelved.is_some_and(|it| it.stamp.time < cutoff));
    let actions = Vec::from_iter(due.map(|it| Action::on(it.name(), action::Kind::Forget(it.id))));
    if actions.is_empty() { Ok(()) } else { node.writer()?.act(actions) }
}

/// Forgets the changes that no version depends on, as far as `keep_changes` allows.
fn thin(node: &Node, state: &TableState) -> Result<()> {
    let table = &state.table;
    let Some(keep) = keep_changes(&node.config, table.name()) else { return Ok(()) };
    // The changes that a hold keeps back must stay exact, so that any of them can be skipped.
    let held_from = open_hold(table).map_or(Micros::MAX, |hold| hold.to);
    let is_due = |expiry: &&Expiry| expiry.arrived <= now() - keep && expiry.newest <= held_from;
    let Some(&Expiry { before_serial, newest, .. }) = table.expiries.iter().rfind(is_due) else {
        return Ok(());
    };
    node.act([(table, action::Kind::ThinThrough(newest))])?;
    node.read(|view| {
        let mut cursor = view.snapshot.timelines(table.id);
        let (mut expired, mut keys) = (Expired::default(), Vec::new());
        cursor.seek(&[]);
        while let Some(key) = cursor.key()?.map(<[u8]>::to_vec) {
            expired.read(&mut cursor, before_serial)?;
            keys.extend(expired.thinned(state, before_serial)?.map(|_| key));
            if keys.len() >= THIN_AT_ONCE || (!keys.is_empty() && cursor.key()?.is_none()) {
                let keys = std::mem::take(&mut keys);
                node.act([(table, action::Kind::Thin(Thin { before_serial, keys }))])?;
            }
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::DAY;

    #[test]
    fn the_checkpoint_that_the_oldest_delta_follows_is_kept() {
        let daily = |day: u64| Manifest {
            sequence: day * 100,
            created: day as i64 * DAY,
            ..Manifest::default()
        };
        let manifests: Vec<_> = (1..=20).map(daily).collect();
        let kept = Vec::from_iter(worth_keeping(&manifests, 301, 35 * DAY));
        assert_eq!(kept, [300, 500, 1000, 1500, 1800, 1900, 2000]);
        assert_eq!(Vec::from_iter(worth_keeping(&manifests, u64::MAX, 35 * DAY)), [2000]);
    }
}
