//! Timelines as pages. A change rewrites only its key's tail, which is kept short; what the tail
//! sheds goes into numbered pages that only a late change touches again.

use std::sync::Arc;

use anyhow::Result;
use rocksdb::ReadOptions;

use super::gathered::Walk;
use super::page_codec::{decode_page, encode_page, split_newest};
use super::raw::Raw;
use super::{Snapshot, Store, keys, scan_options};
use crate::model::packed::{Malformed, Unpacker, put_uint};
use crate::zip::entry::Entry;

/// What a tail may hold besides its newest entry, as stored.
const TAIL_BYTES: usize = 384;
const TAIL_ENTRIES: usize = 32;
const PAGE_BYTES: usize = 16 << 10;
/// A lookup costs about as much as this many steps of a scan.
const STEPS_PER_LOOKUP: i32 = 20;
/// So many keys in order come back to no block, and would only push others out of the cache.
const PASS_KEYS: usize = 2048;
const LOOKUPS_AT_ONCE: usize = 128;

/// Some of a key's entries, whole and oldest first.
#[derive(Clone, Copy)]
pub struct Page<'a> {
    /// Its own number, or for a tail the number that the key's next older page will get.
    pub next_page: u32,
    pub entries: &'a [u8],
}

/// A key's newest entries, as stored.
#[derive(Clone, Copy, Default)]
pub struct Tail<'a> {
    /// The number that the key's next older page will get.
    pub next_page: u32,
    /// For `decode_page`.
    pub stored: &'a [u8],
}

impl<'a> Tail<'a> {
    #[inline]
    pub fn parse(value: &'a [u8]) -> Result<Self, Malformed> {
        let mut value = Unpacker(value);
        Ok(Tail { next_page: value.uint()? as u32, stored: value.0 })
    }

    /// Its newest entry, and the others unread, for `write` to carry over.
    #[inline]
    pub fn split_newest(self) -> Result<(&'a [u8], &'a [u8]), Malformed> {
        split_newest(self.stored)
    }

    pub fn pack(next_page: u32, entries: &[Entry], buffer: &mut Vec<u8>) {
        buffer.clear();
        put_uint(buffer, next_page.into());
        encode_page(entries, buffer);
    }

    /// Writes entries as the pages from `first_page` on, and then as a tail. `carried` is what
    /// `split_newest` left of a tail whose newest entry is the first of these.
    pub fn write(
        entries: &[Entry],
        mut carried: &[u8],
        first_page: u32,
        buffer: &mut Vec<u8>,
        mut put: impl FnMut(Option<u32>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (older, newest) = entries.split_at(entries.len().saturating_sub(1));
        if entries.len() <= TAIL_ENTRIES {
            Tail::pack(first_page, entries, buffer);
            buffer.extend_from_slice(carried);
            let room = TAIL_BYTES + newest.first().map_or(0, |entry| entry.packed.len());
            if older.is_empty() || buffer.len() <= room {
                return put(None, buffer);
            }
        }
        let mut next_page = first_page;
        for page in paginate(older) {
            buffer.clear();
            encode_page(page, buffer);
            buffer.extend_from_slice(std::mem::take(&mut carried));
            put(Some(next_page), buffer)?;
            next_page += 1;
        }
        Tail::pack(next_page, newest, buffer);
        put(None, buffer)
    }
}

pub fn paginate<'s, 'e>(mut entries: &'s [Entry<'e>]) -> impl Iterator<Item = &'s [Entry<'e>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let last = entries.iter().position(|entry| {
            bytes += entry.packed.len();
            bytes >= PAGE_BYTES
        });
        entries.split_off(..=last.or(entries.len().checked_sub(1))?)
    })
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
        let (mut pages, mut buffer) = (Vec::new(), Vec::new());
        while let Some((stored, page)) = cursor.item() {
            if let (_, Some(number)) = keys::split_page(stored).ok_or(Malformed)? {
                let page = decode_page(page, &mut buffer)?;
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
    table: u32,
    cursor: Raw<'a>,
    /// Tells a cursor past the end from one that has not been placed yet.
    placed: bool,
    buffer: Vec<u8>,
}

impl Snapshot<'_> {
    pub fn timelines(&self, table: u32) -> Cursor<'_> {
        let cursor = match &self.elsewhere {
            Some(elsewhere) => Raw::Elsewhere(Walk::new(&**elsewhere, table, None)),
            None => Raw::Here(
                self.store,
                self.snapshot.raw_iterator_opt(scan_options(&keys::timelines(table))),
            ),
        };
        Cursor { table, cursor, placed: false, buffer: Vec::new() }
    }

    /// One of a key's older pages, for `decode_page`. Thinning may have left none.
    pub fn older_page(&self, table: u32, key: &[u8], number: u32) -> Result<Option<Vec<u8>>> {
        let stored = keys::page(table, key, Some(number));
        let Some(elsewhere) = &self.elsewhere else {
            return self.snapshot.get(stored).map_err(|it| self.store.explain(it));
        };
        if let Some(page) = self.fetched.lock().get(&stored) {
            return Ok(Some(page.into()));
        }
        let mut walk = Walk::new(&**elsewhere, table, Some([key.into()].into()));
        walk.seek(&stored);
        walk.status().map(|()| walk.batch.get(&stored).map(Vec::from))
    }

    /// That page's newest entry. Where it would take a call to another node, `None` too.
    pub fn newest_of_older(&self, table: u32, key: &[u8], number: u32) -> Result<Option<Vec<u8>>> {
        if self.elsewhere.is_some() {
            return Ok(None);
        }
        let page = self.snapshot.get_pinned(keys::page(table, key, Some(number)));
        let page = page.map_err(|error| self.store.explain(error))?;
        Ok(page.map(|page| split_newest(&page).map(|it| it.0.to_vec())).transpose()?)
    }

    /// Visits the tails of some keys, which must be in order. Keys that lie close together are
    /// found by scanning, which is several times cheaper than looking each one up.
    pub fn each_tail<'k, T: 'k>(
        &self,
        table: u32,
        keys: impl Iterator<Item = (&'k [u8], T)>,
        mut visit: impl FnMut(&[u8], T, Option<Tail>) -> Result<()>,
    ) -> Result<()> {
        if let Some(elsewhere) = &self.elsewhere {
            let all = Vec::from_iter(keys);
            let mut walk =
                Walk::new(&**elsewhere, table, Some(all.iter().map(|it| it.0.to_vec()).collect()));
            for (key, item) in all {
                walk.seek(&[&keys::timelines(table), key].concat());
                let stored = keys::page(table, key, None);
                while walk.item().is_some_and(|it| it.0 < &stored[..]) {
                    walk.next();
                }
                walk.status()?;
                *self.fetched.lock() = Arc::clone(&walk.batch);
                visit(key, item, walk.batch.get(&stored).map(Tail::parse).transpose()?)?;
            }
            return Ok(());
        }
        let is_pass = keys.size_hint().1.is_none_or(|most| most >= PASS_KEYS);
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
        options.fill_cache(!is_pass);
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

/// All of one key's pages.
#[derive(Clone, Default)]
pub struct Whole {
    pub entries: Vec<u8>,
    /// What they are stored under.
    pub stored: Vec<Vec<u8>>,
}

impl Cursor<'_> {
    /// Says that only these keys, which are in order, will be asked for next. It may then pass over
    /// the others, and has to be moved before it is read.
    pub fn expect(&mut self, keys: &[Vec<u8>]) {
        if let Raw::Elsewhere(walk) = &mut self.cursor {
            (*walk, self.placed) = (walk.over(keys.into()), false);
        }
    }

    /// Keys must come in rising order. One that the table lacks has no pages.
    pub fn whole(&mut self, key: &[u8]) -> Result<Whole> {
        let (mut whole, table) = (Whole::default(), self.table);
        self.advance_to(key);
        if self.key()? == Some(key) {
            self.pages(|number, page| {
                whole.entries.extend_from_slice(page.entries);
                whole.stored.push(keys::page(table, key, number));
                Ok(())
            })?;
        }
        Ok(whole)
    }

    /// Moves to the next timeline, leaving this one unread.
    pub fn skip(&mut self) {
        while let Some((_, number)) = self.cursor.key().and_then(keys::split_page) {
            self.cursor.next();
            if number.is_none() {
                return;
            }
        }
    }

    /// Moves to the first timeline whose key is not below `key`.
    pub fn seek(&mut self, key: &[u8]) {
        self.placed = true;
        self.cursor.seek(&[&keys::timelines(self.table), key].concat());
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
            None => self.cursor.status().map(|()| None),
        }
    }

    /// The number of the older page that it is at, and that page's newest entry. `None` at a tail.
    #[inline]
    pub fn older(&self) -> Result<Option<(u32, &[u8])>> {
        let Some((stored, page)) = self.cursor.item() else { return Ok(None) };
        let (_, Some(number)) = keys::split_page(stored).ok_or(Malformed)? else { return Ok(None) };
        Ok(Some((number, split_newest(page)?.0)))
    }

    /// Visits that page's entries, and moves to the next page.
    pub fn take_older(&mut self, visit: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let (_, page) = self.cursor.item().ok_or(Malformed)?;
        visit(decode_page(page, &mut self.buffer)?)?;
        self.cursor.next();
        Ok(())
    }

    /// Moves on from an older page to the one after page `number` of the same timeline.
    pub fn pass_older(&mut self, key: &[u8], number: u32) {
        match self.cursor.key().and_then(keys::split_page) {
            Some((_, at)) if at == Some(number) => self.cursor.next(),
            _ => self.cursor.seek(&keys::page(self.table, key, number.checked_add(1))),
        }
    }

    /// Visits the current timeline's pages, oldest first, and moves to the next timeline.
    /// Each comes with its number, or with `None` and the tail's `next_page`.
    #[inline]
    pub fn pages(&mut self, mut visit: impl FnMut(Option<u32>, Page) -> Result<()>) -> Result<()> {
        while let Some((stored, page)) = self.cursor.item() {
            let (_, number) = keys::split_page(stored).ok_or(Malformed)?;
            let Tail { next_page, stored } = match number {
                Some(next_page) => Tail { next_page, stored: page },
                None => Tail::parse(page)?,
            };
            visit(number, Page { next_page, entries: decode_page(stored, &mut self.buffer)? })?;
            self.cursor.next();
            if number.is_none() {
                return Ok(());
            }
        }
        self.key().and(Err(Malformed.into()))
    }
}
