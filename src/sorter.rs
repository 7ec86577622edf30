//! Sorts more pairs than fit in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct Sorter {
    dir: PathBuf,
    budget: usize,
    bytes: Vec<u8>,
    /// Where each pair starts in `bytes`, and the lengths of its key and value.
    pairs: Vec<(usize, u32, u32)>,
    /// Sorted runs, one after another in a file that has no name and so outlives nothing.
    spill: Option<File>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(dir: &Path, budget: usize) -> Sorter {
        let (bytes, pairs, runs) = Default::default();
        Sorter { dir: dir.into(), budget, bytes, pairs, spill: None, runs }
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.pairs.push((self.bytes.len(), key.len().try_into()?, value.len().try_into()?));
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        if self.bytes.len() + size_of_val(&self.pairs[..]) >= self.budget {
            self.spill()?;
        }
        Ok(())
    }

    /// All that has been pushed, leaving it empty.
    pub fn take(&mut self) -> Sorter {
        let empty = Sorter::new(&self.dir, self.budget);
        std::mem::replace(self, empty)
    }

    fn sort(&mut self) {
        let key = |&(at, key, _): &(usize, u32, u32)| (&self.bytes[at..][..key as usize], at);
        self.pairs.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    }

    fn spill(&mut self) -> Result<()> {
        self.sort();
        let mut write = || -> io::Result<()> {
            let file = self.spill.take().map_or_else(|| crate::disk::temporary(&self.dir), Ok)?;
            let mut out = BufWriter::with_capacity(1 << 20, &*self.spill.insert(file));
            for (at, key, value) in self.pairs.drain(..) {
                out.write_all(&key.to_le_bytes())?;
                out.write_all(&value.to_le_bytes())?;
                out.write_all(&self.bytes[at..][..key as usize + value as usize])?;
            }
            self.runs.push(self.runs.last().map_or(0, |run| run.end)..out.stream_position()?);
            self.bytes.clear();
            Ok(())
        };
        write().with_context(|| format!("cannot write a temporary file in {}", self.dir.display()))
    }

    /// Visits the pairs in order of key, and those of one key in the order they were pushed.
    pub fn visit(mut self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        if self.spill.is_some() {
            self.spill()?;
            (self.bytes, self.pairs) = Default::default();
        }
        let Some(file) = &self.spill else {
            self.sort();
            return self.pairs.iter().try_for_each(|&(at, key, value)| {
                let (key, rest) = self.bytes[at..].split_at(key as usize);
                visit(key, &rest[..value as usize])
            });
        };
        let buffer = (self.budget / self.runs.len()).clamp(4 << 10, 1 << 20);
        let open =
            |left: &Range<u64>| BufReader::with_capacity(buffer, Run { file, left: left.clone() });
        let mut runs: Vec<_> = self.runs.iter().map(open).collect();
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(next(run, (Vec::new(), index, Vec::new()))?.map(Reverse));
        }
        while let Some(Reverse(head)) = heads.pop() {
            visit(&head.0, &head.2)?;
            heads.extend(next(&mut runs[head.1], head)?.map(Reverse));
        }
        Ok(())
    }
}

/// A run's first key, the run's index, and the key's value.
type Head = (Vec<u8>, usize, Vec<u8>);

fn next(run: &mut impl BufRead, (mut key, index, mut value): Head) -> io::Result<Option<Head>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    for part in [&mut key, &mut value] {
        let mut length = [0; 4];
        run.read_exact(&mut length)?;
        part.resize(u32::from_le_bytes(length) as usize, 0);
    }
    run.read_exact(&mut key)?;
    run.read_exact(&mut value)?;
    Ok(Some((key, index, value)))
}

struct Run<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min((self.left.end - self.left.start) as usize);
        let read = self.file.read_at(&mut buffer[..length], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_budget_gives_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        let pair = |n: u32| (vec![random.u8(..20); random.usize(..3)], n.to_le_bytes().to_vec());
        let pairs: Vec<_> = (0..2000).map(pair).collect();
        let mut expected = pairs.clone();
        expected.sort_by(|a, b| a.0.cmp(&b.0));
        for budget in [1, 1000, 1 << 20] {
            let mut sorter = Sorter::new(&std::env::temp_dir(), budget);
            pairs.iter().for_each(|(key, value)| sorter.push(key, value).unwrap());
            let mut sorted = Vec::new();
            sorter
                .visit(|key, value| {
                    sorted.push((key.to_vec(), value.to_vec()));
                    Ok(())
                })
                .unwrap();
            assert_eq!(sorted, expected);
        }
    }
}
