//! Sorts more pairs than fit in memory.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::packed::{Malformed, Unpacker, put_uint};

/// How many of a run's keys are kept at hand, for a reader to start at.
const MARKS: usize = 64;
const CACHED_AT_ONCE: usize = 64;

pub struct Sorter {
    dir: PathBuf,
    run_bytes: usize,
    /// How many more bytes of runs may stay in memory.
    room: usize,
    /// The pairs that are in no run yet, packed.
    bytes: Vec<u8>,
    places: Vec<Place>,
    runs: Vec<Run>,
    /// The runs that had no room, in a file that has no name and so outlives nothing.
    spill: Option<File>,
    spilled: u64,
    /// No key has more pairs than this, nor more bytes of them.
    pub most_of_a_key: (usize, usize),
}

struct Place {
    prefix: Prefix,
    start: u32,
    length: u32,
}

/// A key's first bytes, and its length or else `LONG`. They settle most comparisons without a pointer.
#[derive(Clone, Copy, Default, PartialEq)]
struct Prefix([u64; 2]);

impl Prefix {
    const LONG: usize = 16;

    #[inline]
    fn of(key: &[u8]) -> Prefix {
        let kept = key.iter().take(Self::LONG - 1).zip((1..Self::LONG).rev());
        let bytes = kept.fold(0, |all, (&byte, place)| all | u128::from(byte) << (8 * place));
        Prefix([(bytes >> 64) as u64, bytes as u64 | key.len().min(Self::LONG) as u64])
    }

    #[inline]
    fn compare<'k>(self, other: Prefix, keys: impl FnOnce() -> [&'k [u8]; 2]) -> Ordering {
        let [own, its] = [self, other].map(|it| u128::from(it.0[0]) << 64 | u128::from(it.0[1]));
        if own == its && usize::from(own as u8) == Self::LONG {
            let [own, its] = keys();
            return own.cmp(its);
        }
        own.cmp(&its)
    }
}

struct Run {
    /// Either these, or that part of the spill.
    bytes: Vec<u8>,
    spilled: Range<u64>,
    /// Keys at even steps, with where their pairs start.
    marks: Vec<(Vec<u8>, usize)>,
}

pub type Pair<'a> = (&'a [u8], &'a [u8]);

#[inline(always)]
fn unpack<'a>(packed: &mut Unpacker<'a>) -> Result<Pair<'a>, Malformed> {
    Ok((packed.bytes()?, packed.bytes()?))
}

#[inline]
fn key_at(bytes: &[u8], start: usize) -> &[u8] {
    Unpacker(&bytes[start..]).bytes().unwrap_or_default()
}

impl Sorter {
    pub fn new(dir: &Path, budget: usize) -> Sorter {
        Sorter::in_runs(dir, budget, 0)
    }

    /// Runs that fit in the processor's cache sort faster. Those beyond `room` go to a file.
    pub fn in_runs(dir: &Path, run_bytes: usize, room: usize) -> Sorter {
        let (bytes, places, runs, spill, spilled, most_of_a_key) = Default::default();
        let (dir, run_bytes) = (dir.into(), run_bytes.min(1 << 30));
        Sorter { dir, run_bytes, room, bytes, places, runs, spill, spilled, most_of_a_key }
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.push_joined([&[], key], [&[], value])
    }

    #[inline]
    pub fn push_joined(&mut self, key: [&[u8]; 2], value: [&[u8]; 2]) -> Result<()> {
        let start = self.bytes.len();
        for [front, back] in [key, value] {
            put_uint(&mut self.bytes, (front.len() + back.len()) as u64);
            self.bytes.extend_from_slice(front);
            self.bytes.extend_from_slice(back);
        }
        let (prefix, length) = (Prefix::of(key_at(&self.bytes, start)), self.bytes.len() - start);
        self.places.push(Place { prefix, start: start as u32, length: length.try_into()? });
        if self.bytes.len() + size_of_val(&self.places[..]) >= self.run_bytes {
            self.end_run()?;
        }
        Ok(())
    }

    /// All that has been pushed, leaving it empty.
    pub fn take(&mut self) -> Sorter {
        let empty = Sorter::in_runs(&self.dir, self.run_bytes, self.room);
        std::mem::replace(self, empty)
    }

    /// Returns the marks.
    fn sort(&mut self) -> Vec<(Vec<u8>, usize)> {
        let key = |place: &Place| key_at(&self.bytes, place.start as usize);
        let order = |a: &Place, b: &Place| a.prefix.compare(b.prefix, || [key(a), key(b)]);
        self.places.sort_by(order);
        let (mut marks, mut start, mut most) = (Vec::new(), 0, (0, 0));
        for of_key in self.places.chunk_by(|a, b| order(a, b).is_eq()) {
            if start * MARKS >= marks.len() * self.bytes.len() {
                marks.push((key(&of_key[0]).to_vec(), start));
            }
            let bytes: usize = of_key.iter().map(|place| place.length as usize).sum();
            (start, most) = (start + bytes, (most.0.max(of_key.len()), most.1.max(bytes)));
        }
        self.most_of_a_key = (self.most_of_a_key.0 + most.0, self.most_of_a_key.1 + most.1);
        marks
    }

    fn end_run(&mut self) -> Result<()> {
        let mut run = Run { bytes: Vec::new(), spilled: 0..0, marks: self.sort() };
        let (bytes, places) = (&self.bytes, &self.places);
        if let Some(room) = self.room.checked_sub(bytes.len()) {
            self.room = room;
            run.bytes.reserve_exact(bytes.len());
            gather(bytes, places, &mut run.bytes)?;
        } else {
            let mut write = || {
                let file = self.spill.take().map_or_else(|| crate::disk::temporary(&self.dir), Ok);
                let mut out = BufWriter::with_capacity(256 << 10, self.spill.insert(file?));
                gather(bytes, places, &mut out).and_then(|()| out.flush())
            };
            let failed = || format!("cannot write a temporary file in {}", self.dir.display());
            write().with_context(failed)?;
            run.spilled = self.spilled..self.spilled + bytes.len() as u64;
            self.spilled = run.spilled.end;
        }
        self.runs.push(run);
        self.bytes.clear();
        self.places.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        // A small last run is not worth a file.
        self.room = self.room.max(self.run_bytes / 4);
        self.end_run()?;
        Ok(Sorted { runs: self.runs, spill: self.spill, buffers: self.run_bytes })
    }

    /// Visits the pairs in order of key, and those of one key in the order they were pushed.
    pub fn visit(self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.finish()?.merge(&[], None, |(key, value), _| visit(key, value))
    }
}

fn gather(bytes: &[u8], places: &[Place], out: &mut impl Write) -> io::Result<()> {
    let pair = |place: &Place| &bytes[place.start as usize..][..place.length as usize];
    places.chunks(CACHED_AT_ONCE).try_for_each(|places| {
        // They lie all over memory. Asking for many at once costs little more than for one.
        let ends = places.iter().map(pair).map(|it| it[0] ^ it[it.len() / 2] ^ it[it.len() - 1]);
        std::hint::black_box(ends.fold(0, |all, byte| all ^ byte));
        places.iter().try_for_each(|place| out.write_all(pair(place)))
    })
}

/// Several threads can read it at once.
pub struct Sorted {
    runs: Vec<Run>,
    spill: Option<File>,
    /// The bytes that a thread reads the spill through.
    buffers: usize,
}

impl Sorted {
    /// The first keys of at most `count` ranges of about equal size.
    pub fn starts(&self, count: usize) -> Vec<&[u8]> {
        let mut marks = Vec::new();
        for Run { bytes, spilled, marks: own } in &self.runs {
            let ends = own.iter().skip(1).map(|it| it.1);
            let ends = ends.chain([bytes.len() + (spilled.end - spilled.start) as usize]);
            marks.extend(own.iter().zip(ends).map(|((key, start), end)| (&key[..], end - start)));
        }
        marks.sort_unstable();
        let (total, mut passed) = (marks.iter().map(|it| it.1).sum::<usize>(), 0);
        let mut starts = vec![&[][..]];
        for (key, bytes) in marks {
            if passed * count >= starts.len() * total && starts.last() != Some(&key) {
                starts.push(key);
            }
            passed += bytes;
        }
        starts
    }

    /// Visits a range's pairs, about `bytes` of them at a time. Those of one key come together.
    pub fn batches(
        &self,
        (from, to): (&[u8], Option<&[u8]>),
        bytes: usize,
        mut visit: impl FnMut(&[Pair]) -> Result<()>,
    ) -> Result<()> {
        let mut flush = |batch: &mut Vec<u8>| {
            let mut rest = Unpacker(batch);
            let pairs = std::iter::from_fn(|| unpack(&mut rest).ok());
            visit(&Vec::from_iter(pairs)).map(|()| batch.clear())
        };
        let (mut batch, mut last) = (Vec::new(), 0);
        self.merge(from, to, |(key, _), packed| {
            if batch.len() >= bytes && key != key_at(&batch, last) {
                flush(&mut batch)?;
            }
            last = batch.len();
            batch.extend_from_slice(packed);
            Ok(())
        })?;
        flush(&mut batch)
    }

    /// Gives each pair with its packed form.
    fn merge(
        &self,
        from: &[u8],
        to: Option<&[u8]>,
        mut visit: impl FnMut(Pair, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut heads = BinaryHeap::new();
        for (number, Run { bytes, spilled, marks }) in self.runs.iter().enumerate() {
            let start = marks.iter().rfind(|it| *it.0 <= *from).map_or(0, |it| it.1);
            let mut reader = Box::new(Reader {
                number,
                bytes: bytes.get(start..).unwrap_or_default().into(),
                pair: 0..0,
                file: self.spill.as_ref(),
                unread: spilled.start + start as u64..spilled.end,
                step: (self.buffers / self.runs.len()).clamp(4 << 10, 256 << 10),
            });
            while let Some(key) = reader.advance()? {
                if key >= from {
                    heads.push(Head(Prefix::of(key), reader));
                    break;
                }
            }
        }
        let end = to.map(|to| (Prefix::of(to), to));
        while let Some(mut head) = heads.peek_mut() {
            let packed = &head.1.bytes[head.1.pair.clone()];
            let pair = unpack(&mut Unpacker(packed))?;
            if end.is_some_and(|(end, to)| head.0.compare(end, || [pair.0, to]).is_ge()) {
                break;
            }
            visit(pair, packed)?;
            match head.1.advance()?.map(Prefix::of) {
                Some(prefix) => head.0 = prefix,
                None => drop(PeekMut::pop(head)),
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    /// Its run's.
    number: usize,
    bytes: Cow<'a, [u8]>,
    pair: Range<usize>,
    file: Option<&'a File>,
    unread: Range<u64>,
    step: usize,
}

impl Reader<'_> {
    /// Moves to the next pair, and returns its key.
    #[inline]
    fn advance(&mut self) -> Result<Option<&[u8]>> {
        loop {
            let start = self.pair.end;
            if let Ok(pair) = Unpacker(&self.bytes[start..]).span(unpack) {
                self.pair = start..start + pair.len();
                return Ok(Some(key_at(&self.bytes, start)));
            }
            let Some(file) = self.file.filter(|_| !self.unread.is_empty()) else { return Ok(None) };
            self.refill(file).context("cannot read a temporary file")?;
        }
    }

    fn refill(&mut self, file: &File) -> io::Result<()> {
        let bytes = self.bytes.to_mut();
        bytes.copy_within(self.pair.end.., 0);
        let kept = bytes.len() - self.pair.end;
        let more = (self.step.max(2 * kept) - kept).min((self.unread.end - self.unread.start) as _);
        bytes.resize(kept + more, 0);
        bytes.shrink_to_fit();
        file.read_exact_at(&mut bytes[kept..], self.unread.start)?;
        (self.pair, self.unread.start) = (0..0, self.unread.start + more as u64);
        Ok(())
    }
}

/// The greatest is the one whose pair comes first.
struct Head<'a>(Prefix, Box<Reader<'a>>);

impl Ord for Head<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let keys = || [other, self].map(|Head(_, it)| key_at(&it.bytes, it.pair.start));
        other.0.compare(self.0, keys).then_with(|| other.1.number.cmp(&self.1.number))
    }
}

impl PartialOrd for Head<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Head<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    type Owned = (Vec<u8>, Vec<u8>);

    /// Many keys are equal, or alike for as far as a prefix goes, and a few values outgrow a buffer.
    fn pairs(random: &mut fastrand::Rng, count: u32) -> Vec<Owned> {
        let pair = |n: u32| {
            let mut key = vec![7; [0, 12][random.usize(..2)]];
            key.extend((0..random.usize(..6)).map(|_| [0, 1, 255][random.usize(..3)]));
            (key, n.to_le_bytes().repeat(if n % 300 == 299 { 5000 } else { 1 }))
        };
        (0..count).map(pair).collect()
    }

    /// With what it should give.
    fn filled(mut pairs: Vec<Owned>, (run_bytes, room): (usize, usize)) -> (Sorter, Vec<Owned>) {
        let mut sorter = Sorter::in_runs(&std::env::temp_dir(), run_bytes, room);
        pairs.iter().for_each(|(key, value)| sorter.push(key, value).unwrap());
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        (sorter, pairs)
    }

    const BUDGETS: [(usize, usize); 5] =
        [(1, 0), (1000, 0), (30_000, 40_000), (1000, 1 << 20), (1 << 20, 0)];

    #[test]
    fn any_budget_gives_a_stable_sort() {
        for budget in BUDGETS {
            let (sorter, expected) = filled(pairs(&mut fastrand::Rng::with_seed(1), 2000), budget);
            let mut sorted = Vec::new();
            let keep = |key: &[u8], value: &[u8]| {
                sorted.push((key.to_vec(), value.to_vec()));
                Ok(())
            };
            sorter.visit(keep).unwrap();
            assert!(sorted == expected, "{budget:?}");
        }
    }

    #[test]
    fn ranges_and_batches_give_every_pair_once_and_never_part_a_key() {
        let mut random = fastrand::Rng::with_seed(2);
        for (round, budget) in BUDGETS.into_iter().cycle().take(100).enumerate() {
            let (sorter, expected) = filled(pairs(&mut random, [0, 1, 30, 900][round % 4]), budget);
            let (sorted, count) = (sorter.finish().unwrap(), random.usize(1..20));
            let (starts, mut batches) = (sorted.starts(count), Vec::<Vec<Owned>>::new());
            assert!(starts.len() <= count);
            for (nth, &from) in starts.iter().enumerate() {
                let keep = |pairs: &[Pair]| {
                    batches.push(pairs.iter().map(|it| (it.0.into(), it.1.into())).collect());
                    Ok(())
                };
                sorted.batches((from, starts.get(nth + 1).copied()), 200, keep).unwrap();
            }
            assert!(batches.concat() == expected, "round {round}");
            batches.retain(|batch| !batch.is_empty());
            assert!(batches.windows(2).all(|it| it[0].last().unwrap().0 < it[1][0].0));
        }
    }

    #[test]
    fn it_knows_how_much_one_key_may_have() {
        let pairs = (0..1000u32).map(|n| ((n % 2 * n).to_le_bytes().into(), vec![0; 94]));
        let (sorter, _) = filled(pairs.collect(), (12_400, 0));
        assert_eq!(sorter.most_of_a_key, (500, 50_000));
    }
}
