//! The rows that have come and gone since an export, without folding the whole table.
//!
//! The deltas name the keys that have changed. Folding those up to the last export, and up to now,
//! gives the rows to take out and to put in. Any error here only means a fold of the whole table.

use anyhow::{Context, Result, ensure};

use super::encoder::Encoder;
use super::job::Job;
use super::layout::{Layout, Part};
use super::manifest::Basis;
use super::spool::{Digest, Spool};
use crate::deltas::Tip;
use crate::parallel::in_parallel;
use crate::proto::{Action, action};
use crate::read::changed::ChangedKeys;
use crate::read::timelines::{Folds, Timelines};

const KEYS_AT_A_TIME: usize = 2048;
/// About what a changed key takes in memory, besides its own bytes.
const KEY_COST: usize = 256;

pub struct Changes<'a> {
    pub added: Vec<Spool<'a>>,
    pub removed: Vec<(Part, Digest)>,
}

struct Worker<'a, 'l> {
    encoder: Encoder<'l>,
    spool: Spool<'a>,
    removed: Vec<(Part, Digest)>,
}

pub fn since<'a>(job: &Job<'a>, layout: &mut Layout, basis: &Basis) -> Result<Changes<'a>> {
    let keys = changed_keys(job, basis)?;
    let worker = |spool| Worker { encoder: Encoder::new(layout), spool, removed: Vec::new() };
    let mut workers: Vec<Worker> = Spool::for_each_thread(job).into_iter().map(worker).collect();
    let batches: Vec<_> = keys.chunks(KEYS_AT_A_TIME).collect();
    in_parallel(&mut workers, batches.len(), |worker, batch| {
        worker.compare(job, batches[batch], basis.next_serial)
    })?;
    let (mut changes, mut findings) =
        (Changes { added: Vec::new(), removed: Vec::new() }, Vec::new());
    for Worker { encoder, spool, removed } in workers {
        changes.added.push(spool);
        changes.removed.extend(removed);
        findings.push(encoder.findings);
    }
    for findings in &findings {
        layout.widen(findings);
    }
    Ok(changes)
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
        let Worker { encoder, spool, removed } = self;
        let table_view = job.state.reading();
        let [(mut old, mut earlier), (mut new, mut later)] =
            [then, job.view.catalog.progress.next_serial].map(|horizon| {
                (
                    Folds::new(table_view, job.grain, horizon),
                    Timelines::new(job.view, table_view, &keys[0]),
                )
            });
        [&mut earlier, &mut later].into_iter().for_each(|it| it.expect(keys));
        let (mut had, budget) = (Vec::new(), job.thread_memory());
        for key in keys {
            job.go_on()?;
            if !(earlier.advance_to(key)? && later.advance_to(key)?) {
                continue;
            }
            let mut note = |life, row: &_| {
                let part = encoder.encode(life, row)?.context("a snapshot is never patched")?;
                had.push(Some((part, encoder.digest())));
                ensure!(size_of_val(&had[..]) <= budget, "a key has too many versions");
                Ok(())
            };
            earlier.fold(&mut [(&mut old, &mut note)])?;
            // Versions that are still there mostly keep their places. One that has moved is
            // taken out and put in again.
            let mut places = had.iter_mut();
            let mut settle = |life, row: &_| {
                let part = encoder.encode(life, row)?.context("a snapshot is never patched")?;
                let digest = encoder.digest();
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
}
