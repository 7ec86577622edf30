//! Walks timelines that lie on several nodes as if they were here, a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::keys;
use crate::error::Incomplete;
use crate::model::packed::{Malformed, Unpacker, put_bytes};
use crate::proto::{Scan, Scanned};

/// A seek may want only one key, and a scan soon shows that it wants all.
const FIRST_BUDGET: u64 = 8 << 10;
const LAST_BUDGET: u64 = 1 << 20;
const KEYS_AT_ONCE: usize = 2048;

/// All the shards, as of one frame.
pub trait Elsewhere: Send + Sync {
    /// It fills in the frame and the shards.
    fn scan(&self, scan: Scan) -> Result<Scanned>;
}

#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Where each page's key and value are.
    pages: Vec<[Range<usize>; 2]>,
    /// It has all from here on, and up to `next`.
    from: Vec<u8>,
    next: Option<Vec<u8>>,
}

impl Batch {
    fn new(from: Vec<u8>, Scanned { pages: bytes, next }: Scanned) -> Result<Batch, Malformed> {
        let (mut rest, mut pages) = (Unpacker(&bytes), Vec::new());
        while !rest.is_empty() {
            let mut place = || {
                let length = rest.bytes()?.len();
                Ok(bytes.len() - rest.0.len() - length..bytes.len() - rest.0.len())
            };
            pages.push([place()?, place()?]);
        }
        Ok(Batch { bytes, pages, from, next })
    }

    #[inline]
    fn page(&self, place: usize) -> Option<(&[u8], &[u8])> {
        let [key, value] = self.pages.get(place)?.clone();
        Some((&self.bytes[key], &self.bytes[value]))
    }

    fn place_of(&self, stored: &[u8]) -> usize {
        self.pages.partition_point(|[key, _]| &self.bytes[key.clone()] < stored)
    }

    pub fn get(&self, stored: &[u8]) -> Option<&[u8]> {
        self.page(self.place_of(stored)).filter(|it| it.0 == stored).map(|it| it.1)
    }

    fn covers(&self, stored: &[u8]) -> bool {
        !self.from.is_empty()
            && &self.from[..] <= stored
            && self.next.as_deref().is_none_or(|next| stored < next)
    }
}

/// Joins the answers of nodes with different shards, as far as all of them go.
pub fn merge(mut answers: Vec<Scanned>) -> Result<Scanned> {
    if answers.len() == 1 {
        return Ok(answers.remove(0));
    }
    let next = answers.iter().filter_map(|it| it.next.clone()).min();
    let batches =
        answers.into_iter().map(|it| Batch::new(Vec::new(), it)).collect::<Result<Vec<_>, _>>()?;
    let mut all = Vec::new();
    for batch in &batches {
        let end = next.as_ref().map_or(batch.pages.len(), |next| batch.place_of(next));
        all.extend((0..end).filter_map(|place| batch.page(place)));
    }
    // This sort finds the runs, and only merges them.
    all.sort_by_key(|(key, _)| *key);
    let mut pages = Vec::with_capacity(batches.iter().map(|it| it.bytes.len()).sum());
    all.into_iter().flat_map(<[_; 2]>::from).for_each(|bytes| put_bytes(&mut pages, bytes));
    Ok(Scanned { pages, next })
}

/// It moves as RocksDB's iterator does.
pub struct Walk<'a> {
    elsewhere: &'a dyn Elsewhere,
    table: u32,
    /// In order. It passes over all others.
    only: Option<Arc<[Vec<u8>]>>,
    pub batch: Arc<Batch>,
    place: usize,
    budget: u64,
    failure: Option<anyhow::Error>,
}

impl<'a> Walk<'a> {
    pub fn new(elsewhere: &'a dyn Elsewhere, table: u32, only: Option<Arc<[Vec<u8>]>>) -> Self {
        Walk {
            elsewhere,
            table,
            only,
            batch: Arc::default(),
            place: 0,
            budget: FIRST_BUDGET,
            failure: None,
        }
    }

    /// Another walk of the table, over these keys alone.
    pub fn over(&self, keys: Arc<[Vec<u8>]>) -> Self {
        Walk::new(self.elsewhere, self.table, Some(keys))
    }

    #[inline]
    pub fn item(&self) -> Option<(&[u8], &[u8])> {
        self.batch.page(self.place)
    }

    pub fn next(&mut self) {
        self.place += 1;
        self.go_on();
    }

    pub fn seek(&mut self, stored: &[u8]) {
        if !self.batch.covers(stored) {
            // One that has used up its batch is as good as scanning.
            let is_dense = self.place * 4 > self.batch.pages.len() * 3;
            self.budget = if is_dense { (self.budget * 2).min(LAST_BUDGET) } else { FIRST_BUDGET };
            self.fetch(stored.into());
        }
        self.place = self.batch.place_of(stored);
        self.go_on();
    }

    pub fn status(&self) -> Result<()> {
        let Some(failure) = &self.failure else { return Ok(()) };
        Err(failure
            .downcast_ref::<Incomplete>()
            .map_or_else(|| anyhow!("{failure:#}"), |it| it.clone().into()))
    }

    fn go_on(&mut self) {
        while let Some(next) =
            self.batch.next.as_ref().filter(|_| self.place >= self.batch.pages.len())
        {
            self.budget = (self.budget * 4).min(LAST_BUDGET);
            self.fetch(next.clone());
        }
    }

    fn fetch(&mut self, from: Vec<u8>) {
        self.place = 0;
        self.batch = Arc::new(self.ask(from).unwrap_or_else(|error| {
            self.failure = Some(error);
            Batch::default()
        }));
    }

    fn ask(&self, from: Vec<u8>) -> Result<Batch> {
        self.status()?;
        let scan =
            Scan { table: self.table, from: from.clone(), budget: self.budget, ..Scan::default() };
        let Some(only) = &self.only else {
            return Ok(Batch::new(from, self.elsewhere.scan(scan)?)?);
        };
        let rest = &only[only.partition_point(|key| keys::page(self.table, key, None) < from)..];
        let (keys, later) = rest.split_at(rest.len().min(KEYS_AT_ONCE));
        let mut scanned = match keys {
            [] => Scanned::default(),
            keys => self.elsewhere.scan(Scan { keys: keys.into(), budget: LAST_BUDGET, ..scan })?,
        };
        let after = later.first().map(|key| [&keys::timelines(self.table)[..], key].concat());
        scanned.next = scanned.next.or(after);
        Ok(Batch::new(from, scanned)?)
    }
}
