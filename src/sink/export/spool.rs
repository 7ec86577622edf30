//! Sorts one thread's encoded rows by partition, in bounded memory.
//!
//! Full buffers go to a file without a name, each chunk with a link to its partition's chunk before,
//! so memory grows with the partitions and not with the rows.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::job::Job;
use super::layout::Part;

const CHUNK_BYTES: usize = 256 << 10;

/// Stands for a set of rows, in whatever order they came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub rows: u64,
    sum: u128,
}

impl Digest {
    #[inline]
    pub fn of(row: &[u8]) -> Digest {
        Digest { rows: 1, sum: xxh3_128(row) }
    }

    pub fn new(rows: u64, sum: u128) -> Digest {
        Digest { rows, sum }
    }

    #[inline]
    pub fn hash(self) -> u128 {
        self.sum
    }

    #[inline]
    pub fn add(&mut self, other: Digest) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum);
    }

    pub fn remove(&mut self, other: Digest) {
        self.rows = self.rows.wrapping_sub(other.rows);
        self.sum = self.sum.wrapping_sub(other.sum);
    }
}

/// The rows that the spools hold for each partition.
pub fn digests(spools: &[Spool]) -> BTreeMap<Part, Digest> {
    let mut digests = BTreeMap::<Part, Digest>::new();
    for (&part, share) in spools.iter().flat_map(|spool| &spool.shares) {
        digests.entry(part).or_default().add(share.digest);
    }
    digests
}

/// Aligned, so that two threads never write to one cache line.
#[repr(align(128))]
pub struct Spool<'a> {
    pub shares: foldhash::HashMap<Part, Share>,
    budget: usize,
    /// The capacity of all the buffers.
    held: usize,
    spill: Spill<'a>,
}

#[derive(Default)]
pub struct Share {
    pub digest: Digest,
    pub bytes: u64,
    buffer: Vec<u8>,
    newest: Chunk,
}

/// A place in the file. An empty one ends a chain.
#[derive(Clone, Copy, Default)]
struct Chunk {
    start: u64,
    length: u64,
}

struct Spill<'a> {
    dir: &'a Path,
    file: Option<File>,
    length: u64,
}

impl<'a> Spool<'a> {
    pub fn for_each_thread(job: &Job<'a>) -> Vec<Self> {
        (0..job.threads).map(|_| Spool::new(job.tmp, job.memory / 8 / job.threads)).collect()
    }

    pub fn new(dir: &'a Path, budget: usize) -> Self {
        let spill = Spill { dir, file: None, length: 0 };
        Spool { shares: Default::default(), budget, held: 0, spill }
    }

    #[inline]
    pub fn push(&mut self, part: Part, row: &[u8], digest: Digest) -> Result<()> {
        let share = self.shares.entry(part).or_default();
        if share.buffer.len() + row.len() > CHUNK_BYTES {
            self.spill.take(share)?;
        }
        let capacity = share.buffer.capacity();
        share.buffer.extend_from_slice(row);
        share.digest.add(digest);
        share.bytes += row.len() as u64;
        self.held += share.buffer.capacity() - capacity;
        if self.held > self.budget {
            for share in self.shares.values_mut() {
                self.spill.take(share)?;
                share.buffer = Vec::new();
            }
            self.held = 0;
        }
        Ok(())
    }

    /// Gives a partition's rows in the order they came, in chunks of whole rows. `is_wanted` is
    /// asked about each chunk's length first.
    pub fn visit(
        &self,
        part: Part,
        mut is_wanted: impl FnMut(u64) -> bool,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some(share) = self.shares.get(&part) else { return Ok(()) };
        if let Some(file) = &self.spill.file {
            let (mut chunks, mut chunk) = (Vec::new(), share.newest);
            while chunk.length > 0 {
                chunks.push(chunk);
                let mut link = [0; 16];
                file.read_exact_at(&mut link, chunk.start + chunk.length)?;
                let link = u128::from_le_bytes(link);
                chunk = Chunk { start: (link >> 64) as u64, length: link as u64 };
            }
            let mut rows = Vec::new();
            for chunk in chunks.iter().rev().filter(|chunk| is_wanted(chunk.length)) {
                rows.resize(chunk.length as usize, 0);
                file.read_exact_at(&mut rows, chunk.start)?;
                visit(&rows)?;
            }
        }
        if is_wanted(share.buffer.len() as u64) { visit(&share.buffer) } else { Ok(()) }
    }
}

impl Spill<'_> {
    fn take(&mut self, share: &mut Share) -> Result<()> {
        if share.buffer.is_empty() {
            return Ok(());
        }
        let link = u128::from(share.newest.start) << 64 | u128::from(share.newest.length);
        let mut write = || -> io::Result<()> {
            let file = self.file.take().map_or_else(|| crate::disk::temporary(self.dir), Ok)?;
            let file = self.file.insert(file);
            file.write_all(&share.buffer)?;
            file.write_all(&link.to_le_bytes())
        };
        write()
            .with_context(|| format!("cannot write a temporary file in {}", self.dir.display()))?;
        share.newest = Chunk { start: self.length, length: share.buffer.len() as u64 };
        self.length += share.newest.length + 16;
        share.buffer.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_budget_gives_each_partition_its_rows_in_order() {
        let tmp = std::env::temp_dir();
        for budget in [1, 10_000, 1 << 30] {
            let (mut spool, mut expected) = (Spool::new(&tmp, budget), vec![Vec::new(); 5]);
            let mut random = fastrand::Rng::with_seed(1);
            for _ in 0..2000 {
                let (part, row) = (random.usize(..5), vec![random.u8(..); random.usize(1..2000)]);
                spool.push(part as Part, &row, Digest::of(&row)).unwrap();
                expected[part].extend(row);
                assert!(spool.held <= budget);
            }
            for (part, expected) in (0..).zip(expected) {
                let mut rows = Vec::new();
                spool.visit(part, |_| true, |chunk| Ok(rows.write_all(chunk)?)).unwrap();
                assert!(rows == expected);
            }
        }
    }
}
