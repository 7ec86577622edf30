//! A partition's files, as a stack of layers with one for each commit.
//!
//! A layer has new rows, and the positions of rows below it that are gone. So any number of top layers
//! can be merged into one with no look at the others. Each file's name holds the digest of the rows that
//! it adds or takes away.

use std::collections::BTreeMap;

use iceberg::spec::DataFile;

use super::batch::Batch;
use crate::sink::export::layout::Part;
use crate::sink::export::spool::Digest;

/// A layer lighter than this is not worth a file of its own.
const SLIGHT: u64 = 1000;

#[derive(Clone)]
pub struct Entry {
    pub file: DataFile,
    pub digest: Digest,
    /// The one that added it.
    pub snapshot: i64,
}

#[derive(Clone)]
pub struct Layer {
    pub batch: Batch,
    /// In order of name.
    pub data: Vec<Entry>,
    pub deletes: Option<Entry>,
}

/// Each partition's layers, oldest first.
pub type Stacks = BTreeMap<Part, Vec<Layer>>;

/// `number` is `None` for the deletes.
pub fn file_name(batch: Batch, number: Option<usize>, digest: Digest) -> String {
    let kind = number.map_or("deletes".into(), |number| format!("{number:05}"));
    format!("{batch}-{kind}-{:032x}.parquet", digest.hash())
}

pub fn digest_in_name(file: &DataFile) -> Option<Digest> {
    let (_, sum) = file.file_path().strip_suffix(".parquet")?.rsplit_once('-')?;
    Some(Digest::new(file.record_count(), u128::from_str_radix(sum, 16).ok()?))
}

impl Layer {
    pub fn empty(batch: Batch) -> Layer {
        Layer { batch, data: Vec::new(), deletes: None }
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.data.iter().chain(&self.deletes)
    }

    pub fn weight(&self) -> u64 {
        self.entries().map(|entry| entry.digest.rows).sum()
    }
}

/// Of the rows that a reader sees.
pub fn digest(stack: &[Layer]) -> Digest {
    let mut digest = Digest::default();
    for layer in stack {
        layer.data.iter().for_each(|entry| digest.add(entry.digest));
        layer.deletes.iter().for_each(|entry| digest.remove(entry.digest));
    }
    digest
}

/// How many layers stay as they are when one of weight `new` comes. The others are merged with it.
///
/// A layer is merged only with much more than itself, so a row is written a few times for each tenfold
/// growth. A past day that has stopped changing `is_settled`, and is left with two layers at most.
pub fn staying(weights: &[u64], new: u64, is_settled: bool) -> usize {
    let mut above = new + weights.iter().sum::<u64>();
    let is_due = |(depth, &weight): (usize, &u64)| {
        above -= weight;
        let is_outweighed = match (depth, is_settled) {
            // Readers pay for each deleted row of the bottom layer.
            (0, false) => above * 2 >= weight,
            (0, true) => above * 20 >= weight,
            (_, false) => above >= weight * 3,
            (_, true) => true,
        };
        above > 0 && (is_outweighed || weight < SLIGHT)
    };
    weights.iter().enumerate().position(is_due).unwrap_or(weights.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rows that are written, and the most layers.
    fn grow(weights: &mut Vec<u64>, commits: impl Iterator<Item = u64>) -> (u64, usize) {
        commits.fold((0, 0), |(written, most), new| {
            let merged = new + weights.drain(staying(weights, new, false)..).sum::<u64>();
            weights.push(merged);
            (written + merged, most.max(weights.len()))
        })
    }

    #[test]
    fn layers_stay_few_and_rows_are_seldom_written_again() {
        let mut random = fastrand::Rng::with_seed(1);
        for bottom in [1, 1_000_000, 1_000_000_000] {
            for largest in [3, 20_000, 5_000_000] {
                let commits = Vec::from_iter((0..10_000).map(|_| random.u64(1..largest)));
                let mut weights = vec![bottom];
                let (written, most) = grow(&mut weights, commits.iter().copied());
                let needed: u64 = commits.iter().map(|&it| it.max(SLIGHT)).sum();
                assert!(
                    most <= 30 && written <= 12 * needed,
                    "{bottom} {largest}: {most} {written}"
                );
                assert!(weights.len() - staying(&weights, 0, true) != 1);
                assert!(staying(&weights, 0, true) <= 1 || weights.len() == 2);
            }
        }
    }

    #[test]
    fn a_large_bottom_adds_no_work() {
        let work = |bottom| grow(&mut vec![bottom], std::iter::repeat_n(20_000, 20));
        assert_eq!(work(1_000_000), work(10_000_000));
    }
}
