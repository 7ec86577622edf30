//! Brings a Parquet export up to date without folding the whole table.
//!
//! The deltas name the keys that have changed. Folding those up to the last export, and up to now,
//! gives the rows to take out and to put in. The rest of a changed partition is read from its old
//! files, and the digests must then add up. Any error here only means a fold of the whole table.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::columnar;
use super::job::Job;
use super::layout::{Encoder, Finding, Layout, Part};
use super::manifest::{Basis, Manifest};
use super::spool::{Digest, Spool};
use super::target::Target;
use crate::deltas::Tip;
use crate::parallel::in_parallel;
use crate::proto::{Action, action};
use crate::read::changed::ChangedKeys;
use crate::read::timelines::{Folds, Timelines};

const KEYS_AT_A_TIME: usize = 2048;
/// About what a changed key takes in memory, besides its own bytes.
const KEY_COST: usize = 256;

pub struct Patch<'a> {
    /// All the rows of the partitions that have changed.
    pub spools: Vec<Spool<'a>>,
    pub changed: BTreeSet<Part>,
    pub findings: Vec<Vec<Finding>>,
}

struct Worker<'a, 'l> {
    encoder: Encoder<'l>,
    spool: Spool<'a>,
    removed: Vec<(Part, Digest)>,
    /// What the old files that it has read held.
    read: BTreeMap<Part, Digest>,
}

pub fn since<'a>(
    job: &Job<'a>,
    layout: &Layout,
    earlier: &Manifest,
    target: &dyn Target,
) -> Result<Patch<'a>> {
    let keys = changed_keys(job, &earlier.basis)?;
    let worker = |spool| Worker {
        encoder: Encoder::new(layout),
        spool,
        removed: Vec::new(),
        read: BTreeMap::new(),
    };
    let mut workers: Vec<Worker> = Spool::for_each_thread(job).into_iter().map(worker).collect();
    let batches: Vec<_> = keys.chunks(KEYS_AT_A_TIME).collect();
    in_parallel(&mut workers, batches.len(), |worker, batch| {
        worker.compare(job, batches[batch], earlier.basis.next_serial)
    })?;

    let mut removed = foldhash::HashMap::<(Part, u128), AtomicU64>::default();
    let mut changed = BTreeSet::new();
    for worker in &mut workers {
        changed.extend(worker.spool.shares.keys());
        for (part, row) in std::mem::take(&mut worker.removed) {
            *removed.entry((part, row.hash())).or_default().get_mut() += 1;
            changed.insert(part);
        }
    }
    let old = || earlier.partitions.iter().filter(|(part, _)| changed.contains(part));
    let files: Vec<_> =
        old().flat_map(|(&part, old)| old.paths().map(move |p| (part, p))).collect();
    in_parallel(&mut workers, files.len(), |worker, file| {
        let (part, path) = &files[file];
        worker.carry_over(job, layout, *part, target.open(path, job.tmp)?, |row| {
            let left = removed.get(&(*part, row.hash()));
            let take = |left: u64| left.checked_sub(1);
            left.is_some_and(|left| {
                left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
            })
        })
    })?;
    ensure!(removed.into_values().all(|left| left.into_inner() == 0), "the old files lack a row");
    for (part, old) in old() {
        let mut read = Digest::default();
        workers.iter().filter_map(|worker| worker.read.get(part)).for_each(|&some| read.add(some));
        ensure!(read == old.digest, "{} is not as it was written", old.folder);
    }
    let (findings, spools) =
        workers.into_iter().map(|worker| (worker.encoder.findings, worker.spool)).unzip();
    Ok(Patch { spools, changed, findings })
}

/// In order. Fails unless row changes are all that has happened to the table since `basis`.
fn changed_keys(job: &Job, basis: &Basis) -> Result<Vec<Vec<u8>>> {
    let (now, kin) = (Basis::of(job.view.catalog, job.state), job.state.lineage().members);
    ensure!(basis.definition == now.definition, "the table has been altered or rewound");
    let is_same_frame = (basis.frame, basis.checksum) == (now.frame, now.checksum);
    ensure!(basis.frame < now.frame || is_same_frame, "the export is of another history");
    let tip = Tip { sequence: basis.frame, checksum: basis.checksum, ..Tip::default() };
    let edits = |action: &Action| {
        use action::Kind::{Complete, Expire};
        kin.iter().any(|table| action.table == table.name())
            && !matches!(action.kind, Some(Complete(_) | Expire(_)))
    };
    let mut changed = ChangedKeys::new(job.tmp, job.memory / 8);
    let frames = (tip, now.frame, now.frame);
    changed.since(job.view.segments, kin.iter().map(|&table| (0, table)), frames, |actions| {
        ensure!(!actions.iter().any(edits), "an operation has acted on the table");
        job.go_on()
    })?;
    let (mut keys, mut bytes) = (Vec::new(), 0);
    changed.visit(|_, key| {
        bytes += key.len() + KEY_COST;
        ensure!(bytes <= job.memory / 8, "too many keys have changed");
        keys.push(key.to_vec());
        Ok(())
    })?;
    Ok(keys)
}

impl Worker<'_, '_> {
    /// Spools the keys' new rows, and notes those that they no longer have.
    fn compare(&mut self, job: &Job, keys: &[Vec<u8>], then: u64) -> Result<()> {
        let Worker { encoder, spool, removed, .. } = self;
        let table_view = job.state.reading();
        let [(mut old, mut earlier), (mut new, mut later)] =
            [then, job.view.catalog.progress.next_serial].map(|horizon| {
                (
                    Folds::new(table_view, job.grain, horizon),
                    Timelines::new(job.view, table_view, &keys[0]),
                )
            });
        let (mut had, budget) = (Vec::new(), job.memory / 16 / job.threads);
        for key in keys {
            job.go_on()?;
            if !(earlier.advance_to(key)? && later.advance_to(key)?) {
                continue;
            }
            let mut note = |life, row: &_| {
                let part = encoder.encode(life, row)?.context("a snapshot is never patched")?;
                had.push(Some((part, Digest::of(&encoder.row))));
                ensure!(size_of_val(&had[..]) <= budget, "a key has too many versions");
                Ok(())
            };
            earlier.fold(&mut [(&mut old, &mut note)])?;
            // Versions that are still there mostly keep their places. One that has moved is
            // taken out and put in again.
            let mut places = had.iter_mut();
            let mut settle = |life, row: &_| {
                let part = encoder.encode(life, row)?.context("a snapshot is never patched")?;
                let digest = Digest::of(&encoder.row);
                match places.next().and_then(|place| place.take_if(|had| *had == (part, digest))) {
                    Some(_) => Ok(()),
                    None => spool.push(part, &encoder.row, digest),
                }
            };
            later.fold(&mut [(&mut new, &mut settle)])?;
            removed.extend(had.drain(..).flatten());
            ensure!(size_of_val(&removed[..]) <= budget, "too many rows have changed");
            ensure!(!encoder.has_widened, "a column needs a wider type");
        }
        Ok(())
    }

    fn carry_over(
        &mut self,
        job: &Job,
        layout: &Layout,
        part: Part,
        file: File,
        is_removed: impl Fn(Digest) -> bool,
    ) -> Result<()> {
        let (file, read) = (SerializedFileReader::new(file)?, self.read.entry(part).or_default());
        for group in 0..file.num_row_groups() {
            job.go_on()?;
            columnar::read(&*file.get_row_group(group)?, layout, |row| {
                let digest = Digest::of(row);
                read.add(digest);
                if is_removed(digest) { Ok(()) } else { self.spool.push(part, row, digest) }
            })?;
        }
        Ok(())
    }
}
