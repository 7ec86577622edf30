//! Walks a table's timelines in order of key, with those that it has under its former names.

use std::borrow::Cow;

use anyhow::Result;

use super::View;
use crate::model::packed::Unpacker;
use crate::proto::Grain;
use crate::store::{Cursor, Snapshot, Tail, decode_page};
use crate::zip::entry::{Entry, entries};
use crate::zip::fold::Fold;
use crate::zip::renames::Relay;
use crate::zip::skimming::Skimming;
use crate::zip::table_view::TableView;
use crate::zip::versions::Emit;

/// A seek reads a block of every file, so up to this many pages are looked up instead.
const LOOKED_UP: u32 = 4;

pub struct Timelines<'a> {
    snapshot: &'a Snapshot<'a>,
    table: u32,
    /// One for each member of the lineage.
    cursors: Vec<Cursor<'a>>,
    /// The last key's entries under each, if there are several.
    entries: Vec<Vec<u8>>,
}

/// A table's fold, with its givers'.
pub struct Folds<'a> {
    pub own: Fold<'a>,
    relay: Option<Relay<'a>>,
}

impl<'a> Folds<'a> {
    /// Changes from the serial `horizon` on are left out.
    pub fn new(table_view: &'a TableView, grain: Grain, horizon: u64) -> Self {
        let relay = (!table_view.steps.is_empty()).then(|| Relay::new(table_view, horizon));
        Folds { own: Fold::new(table_view, grain, horizon), relay }
    }

    /// Folds one key, given all its entries under each member of the lineage.
    pub fn whole(&mut self, timelines: &[Vec<u8>], emit: &mut Emit) -> Result<()> {
        match &mut self.relay {
            Some(relay) => relay.key(&mut self.own, timelines, emit),
            None => self.own.page(&timelines[0], emit).and_then(|()| self.own.finish(emit)),
        }
    }

    /// How many changes have been held, applied and taken out so far.
    pub fn counts(&self) -> [u64; 3] {
        let givers = self.relay.iter().flat_map(|relay| &relay.givers);
        let taken_out = self.own.taken_out + givers.map(|fold| fold.taken_out).sum::<u64>();
        [self.own.held, self.own.applied, taken_out]
    }
}

/// Folds, and what takes their versions.
pub type Folding<'f, 'v, 'e> = (&'f mut Folds<'v>, &'f mut Emit<'e>);

impl<'a> Timelines<'a> {
    /// It starts at the first key that is not below `key`.
    pub fn new(view: &'a View, table_view: &TableView, key: &[u8]) -> Self {
        let cursors = table_view.members().map(|member| view.snapshot.timelines(member.table));
        let cursors: Vec<_> = cursors.collect();
        let (snapshot, entries) = (&view.snapshot, vec![Vec::new(); cursors.len()]);
        let mut timelines = Timelines { snapshot, table: table_view.table, cursors, entries };
        timelines.seek(key);
        timelines
    }

    pub fn seek(&mut self, key: &[u8]) {
        self.cursors.iter_mut().for_each(|cursor| cursor.seek(key));
    }

    /// As `Cursor::expect`.
    pub fn expect(&mut self, keys: &[Vec<u8>]) {
        self.cursors.iter_mut().for_each(|cursor| cursor.expect(keys));
    }

    /// The next key, or `None` after the last.
    #[inline]
    pub fn key(&self) -> Result<Option<&[u8]>> {
        self.cursors[1..].iter().try_fold(self.cursors[0].key()?, |least, cursor| {
            Ok(least.into_iter().chain(cursor.key()?).min())
        })
    }

    /// Skips to `key`, and says whether it is there.
    pub fn advance_to(&mut self, key: &[u8]) -> Result<bool> {
        self.cursors.iter_mut().for_each(|cursor| cursor.advance_to(key));
        Ok(self.key()? == Some(key))
    }

    /// Folds the next key in each of some ways, whose views must have one lineage.
    #[inline]
    pub fn fold(&mut self, ways: &mut [Folding]) -> Result<()> {
        if ways.iter().all(|(folds, _)| folds.relay.is_none()) {
            self.cursors[0].pages(|_, page| fold_page(ways, page.entries))?;
            return finish(ways);
        }
        let key = self.key()?.unwrap_or_default().to_vec();
        for (cursor, entries) in self.cursors.iter_mut().zip(&mut self.entries) {
            entries.clear();
            if cursor.key()? == Some(&key) {
                cursor.pages(|_, page| {
                    entries.extend_from_slice(page.entries);
                    Ok(())
                })?;
            }
        }
        ways.iter_mut().try_for_each(|(folds, emit)| folds.whole(&self.entries, emit))
    }

    /// The same in one way, passing over the pages that lie within a day.
    #[inline]
    pub fn skim(&mut self, skimming: Skimming, way: Folding) -> Result<()> {
        // The newest entry that has been folded.
        let mut last = Vec::new();
        while let Some((number, newest)) = self.cursors[0].older()? {
            let (newest, fold) = (newest.to_vec(), &mut way.0.own);
            let may_leap = |to: &[u8]| match (entries(&last).next(), entries(to).next()) {
                (Some(Ok(from)), Some(Ok(to))) => skimming.may_leap(&from, &to),
                _ => false,
            };
            if !may_leap(&newest) {
                self.cursors[0].take_older(|page| fold.page(page, way.1))?;
                last = newest;
                continue;
            }
            let key = self.key()?.unwrap_or_default().to_vec();
            let (number, newest) = furthest((number, newest), |number| {
                Ok(self
                    .snapshot
                    .newest_of_older(self.table, &key, number)?
                    .filter(|it| may_leap(it)))
            })?;
            fold.page(&newest, way.1)?;
            self.cursors[0].pass_older(&key, number);
            last = newest;
        }
        self.fold(&mut [way])
    }

    /// The same as `fold` for a key whose own tail has been looked up, which may spare a seek. The fold
    /// begins at the last entry that `may_begin`, if there is one.
    pub fn fold_at(
        &mut self,
        (key, tail): (&[u8], Option<Tail>),
        may_begin: impl Fn(&Entry) -> bool,
        ways: &mut [Folding],
    ) -> Result<()> {
        match (tail, &mut self.entries[..]) {
            (None, [_]) => Ok(()),
            (Some(Tail { next_page: older @ ..=LOOKED_UP, stored }), [buffer]) => {
                let tail = decode_page(stored, buffer)?;
                let mut pages = vec![Cow::from(tail)];
                let mut start = beginning(tail, &may_begin)?;
                for number in (0..older).rev() {
                    if start.is_none()
                        && let Some(page) = self.snapshot.older_page(self.table, key, number)?
                    {
                        let page = decode_page(&page, &mut Vec::new())?.to_vec();
                        start = beginning(&page, &may_begin)?;
                        pages.push(page.into());
                    }
                }
                for page in pages.iter().rev() {
                    fold_page(ways, &page[start.take().unwrap_or(0)..])?;
                }
                finish(ways)
            }
            _ => {
                self.seek(key);
                if self.key()? == Some(key) { self.fold(ways) } else { Ok(()) }
            }
        }
    }
}

/// The highest number that `find` gives something for, as far as a binary search tells, with that.
fn furthest<T>(mut best: (u32, T), find: impl Fn(u32) -> Result<Option<T>>) -> Result<(u32, T)> {
    let (mut step, mut is_growing) = (1u32, true);
    while step > 0 {
        let number = best.0.saturating_add(step);
        match find(number)?.filter(|_| number > best.0) {
            Some(found) => best = (number, found),
            None => is_growing = false,
        }
        step = if is_growing { step.saturating_mul(4) } else { step / 2 };
    }
    Ok(best)
}

/// Where in a page the last entry that `may_begin` is.
fn beginning(page: &[u8], may_begin: impl Fn(&Entry) -> bool) -> Result<Option<usize>> {
    let (mut starts, mut next) = (Vec::with_capacity(8), 0);
    while next < page.len() {
        starts.push(next);
        next += Entry::length(Unpacker(&page[next..]))? as usize;
    }
    let is_it = |&at: &usize| {
        entries(&page[at..]).next().is_some_and(|it| it.is_ok_and(|it| may_begin(&it)))
    };
    Ok(starts.into_iter().rfind(is_it))
}

fn fold_page(ways: &mut [Folding], page: &[u8]) -> Result<()> {
    ways.iter_mut().try_for_each(|(folds, emit)| folds.own.page(page, emit))
}

fn finish(ways: &mut [Folding]) -> Result<()> {
    ways.iter_mut().try_for_each(|(folds, emit)| folds.own.finish(emit))
}
