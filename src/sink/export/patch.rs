//! Fills the changed partitions of a Parquet export from its old files, whose digests must add up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};

use super::changes::{self, Changes};
use super::columnar;
use super::job::Job;
use super::layout::{Layout, Part};
use super::manifest::Manifest;
use super::spool::{Digest, Spool};
use super::target::Target;
use crate::parallel::in_parallel;

pub struct Patch<'a> {
    /// All the rows of the partitions that have changed.
    pub spools: Vec<Spool<'a>>,
    pub changed: BTreeSet<Part>,
}

pub fn since<'a>(
    job: &Job<'a>,
    layout: &mut Layout,
    earlier: &Manifest,
    target: &dyn Target,
) -> Result<Patch<'a>> {
    let Changes { added, removed: rows } = changes::since(job, layout, &earlier.basis)?;
    let mut changed = BTreeSet::from_iter(added.iter().flat_map(|it| it.shares.keys().copied()));
    let mut removed = foldhash::HashMap::<(Part, u128), AtomicU64>::default();
    for (part, row) in rows {
        *removed.entry((part, row.hash())).or_default().get_mut() += 1;
        changed.insert(part);
    }
    let is_removed = |part, row: Digest| {
        let take = |left: u64| left.checked_sub(1);
        let left = removed.get(&(part, row.hash()));
        left.is_some_and(|left| {
            left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
        })
    };
    let old = || earlier.partitions.iter().filter(|(part, _)| changed.contains(part));
    let files: Vec<_> =
        old().flat_map(|(&part, old)| old.paths().map(move |p| (part, p))).collect();
    // Each with what the old files that it has read held.
    let mut workers =
        Vec::from_iter(added.into_iter().map(|it| (it, BTreeMap::<Part, Digest>::new())));
    in_parallel(&mut workers, files.len(), |(spool, read), file| {
        let (part, path) = &files[file];
        let read = read.entry(*part).or_default();
        columnar::read(target.open(path, job.tmp)?, &layout.columns, |row| {
            job.go_on()?;
            let digest = Digest::of(row);
            read.add(digest);
            if is_removed(*part, digest) { Ok(()) } else { spool.push(*part, row, digest) }
        })
    })?;
    ensure!(removed.into_values().all(|left| left.into_inner() == 0), "the old files lack a row");
    for (part, old) in old() {
        let mut read = Digest::default();
        workers.iter().filter_map(|(_, read)| read.get(part)).for_each(|&some| read.add(some));
        ensure!(read == old.digest, "{} is not as it was written", old.folder);
    }
    Ok(Patch { spools: workers.into_iter().map(|(spool, _)| spool).collect(), changed })
}
