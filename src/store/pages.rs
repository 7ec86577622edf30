//! Timelines as pages. A change rewrites only its key's tail, which is kept short; what the tail
//! sheds goes into numbered pages that only a late change touches again.

use anyhow::Result;
use rocksdb::{DBRawIterator, ReadOptions};

use super::{Snapshot, Store, keys, scan_options};
use crate::model::packed::{Malformed, Unpacker, put_uint};
use crate::zip::entry::Entry;

const TAIL_BYTES: usize = 512;
const PAGE_BYTES: usize = 16 << 10;
/// A lookup costs about as much as this many steps of a scan.
const STEPS_PER_LOOKUP: i32 = 12;
const LOOKUPS_AT_ONCE: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Tail<'a> {
    /// The number that the key's next older page will get.
    pub next_page: u32,
    pub entries: &'a [u8],
}

impl<'a> Tail<'a> {
    #[inline]
    pub fn parse(value: &'a [u8]) -> Result<Self, Malformed> {
        let mut value = Unpacker(value);
        Ok(Tail { next_page: value.uint()? as u32, entries: value.0 })
    }

    /// Writes entries as the pages from `first_page` on, and then as a tail.
    pub fn write<'e>(
        entries: impl DoubleEndedIterator<Item = &'e Entry<'e>> + Clone,
        first_page: u32,
        buffer: &mut Vec<u8>,
        mut put: impl FnMut(Option<u32>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let bytes: usize = entries.clone().map(|entry| entry.packed.len()).sum();
        let (mut older, mut next_page) = (entries, first_page);
        let newest = older.next_back();
        if bytes > TAIL_BYTES {
            paginate(older.by_ref(), buffer, |page| {
                next_page += 1;
                put(Some(next_page - 1), page)
            })?;
        }
        buffer.clear();
        put_uint(buffer, next_page.into());
        older.chain(newest).for_each(|entry| entry.pack(buffer));
        put(None, buffer)
    }
}

pub fn paginate<'e>(
    entries: impl Iterator<Item = &'e Entry<'e>>,
    buffer: &mut Vec<u8>,
    mut put: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut entries = entries.peekable();
    buffer.clear();
    while let Some(entry) = entries.next() {
        entry.pack(buffer);
        if buffer.len() >= PAGE_BYTES || entries.peek().is_none() {
            put(buffer)?;
            buffer.clear();
        }
    }
    Ok(())
}

impl Store {
    /// A key's older pages with their numbers, newest first, up to one that is `enough`.
    pub fn older_pages(
        &self,
        table: u32,
        key: &[u8],
        enough: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(u32, Vec<u8>)>> {
        let mut cursor =
            self.db.raw_iterator_opt(scan_options(&[&keys::timelines(table), key].concat()));
        cursor.seek_to_last();
        let mut pages = Vec::new();
        while let Some((stored, page)) = cursor.item() {
            if let (_, Some(number)) = keys::split_page(stored).ok_or(Malformed)? {
                pages.push((number, page.to_vec()));
                if enough(page) {
                    break;
                }
            }
            cursor.prev();
        }
        cursor.status().map_err(|error| self.explain(error))?;
        Ok(pages)
    }
}

/// Walks a table's timelines in order of key.
pub struct Cursor<'a> {
    store: &'a Store,
    table: u32,
    cursor: DBRawIterator<'a>,
    /// Tells a cursor past the end from one that has not been placed yet.
    placed: bool,
}

impl Snapshot<'_> {
    pub fn timelines(&self, table: u32) -> Cursor<'_> {
        let cursor = self.snapshot.raw_iterator_opt(scan_options(&keys::timelines(table)));
        Cursor { store: self.store, table, cursor, placed: false }
    }

    /// Visits the tails of some keys, which must be in order. Keys that lie close together are
    /// found by scanning, which is several times cheaper than looking each one up.
    pub fn each_tail<'k, T: 'k>(
        &self,
        table: u32,
        keys: impl Iterator<Item = (&'k [u8], T)>,
        mut visit: impl FnMut(&[u8], T, Option<Tail>) -> Result<()>,
    ) -> Result<()> {
        let (mut keys, mut stored) = (keys.peekable(), Vec::new());
        let mut scan = self.timelines(table);
        keys.peek().into_iter().for_each(|(first, _)| scan.seek(first));
        let mut credit = STEPS_PER_LOOKUP * 4;
        while let Some((key, item)) = keys.next_if(|_| credit > 0) {
            stored.clear();
            keys::push_page(&mut stored, table, key, None);
            let cursor = &mut scan.cursor;
            credit = (credit + STEPS_PER_LOOKUP).min(STEPS_PER_LOOKUP * 64);
            while cursor.key().is_some_and(|at| at < &stored[..]) {
                credit -= 1;
                if credit > 0 { cursor.next() } else { cursor.seek(&stored) }
            }
            let tail = scan.cursor.item().filter(|(at, _)| *at == stored).map(|(_, tail)| tail);
            if tail.is_none() {
                scan.key()?;
            }
            visit(key, item, tail.map(Tail::parse).transpose()?)?;
        }

        let mut options = ReadOptions::default();
        options.set_snapshot(&self.snapshot);
        while keys.peek().is_some() {
            let group: Vec<_> = keys.by_ref().take(LOOKUPS_AT_ONCE).collect();
            let mut ends = vec![0];
            stored.clear();
            for (key, _) in &group {
                keys::push_page(&mut stored, table, key, None);
                ends.push(stored.len());
            }
            let wanted = ends.windows(2).map(|ends| &stored[ends[0]..ends[1]]);
            let Store { db, .. } = self.store;
            let found = db.batched_multi_get_cf_opt(self.store.family(), wanted, true, &options);
            for ((key, item), tail) in group.into_iter().zip(found) {
                let tail = tail.map_err(|error| self.store.explain(error))?;
                visit(key, item, tail.as_deref().map(Tail::parse).transpose()?)?;
            }
        }
        Ok(())
    }
}

impl Cursor<'_> {
    /// Moves to the first timeline whose key is not below `key`.
    pub fn seek(&mut self, key: &[u8]) {
        self.placed = true;
        self.cursor.seek([&keys::timelines(self.table), key].concat());
    }

    /// The same, for a key above the last one asked for: a few steps cost less than a seek.
    pub fn advance_to(&mut self, key: &[u8]) {
        for _ in 0..32 {
            match self.cursor.key().and_then(keys::split_page) {
                Some((at, _)) if at < key => self.cursor.next(),
                None if !self.placed => break,
                _ => return,
            }
        }
        self.seek(key);
    }

    /// The key of the current timeline, or `None` after the last.
    #[inline]
    pub fn key(&self) -> Result<Option<&[u8]>> {
        match self.cursor.key() {
            Some(stored) => Ok(Some(keys::split_page(stored).ok_or(Malformed)?.0)),
            None => self.cursor.status().map(|()| None).map_err(|error| self.store.explain(error)),
        }
    }

    /// Visits the current timeline's pages, oldest first, and moves to the next timeline.
    /// Each comes with its number, or with `None` and the tail's `next_page`.
    #[inline]
    pub fn pages(&mut self, mut visit: impl FnMut(Option<u32>, Tail) -> Result<()>) -> Result<()> {
        while let Some((stored, page)) = self.cursor.item() {
            let (_, number) = keys::split_page(stored).ok_or(Malformed)?;
            match number {
                Some(next_page) => visit(number, Tail { next_page, entries: page })?,
                None => visit(None, Tail::parse(page)?)?,
            }
            self.cursor.next();
            if number.is_none() {
                return Ok(());
            }
        }
        self.key().and(Err(Malformed.into()))
    }
}
