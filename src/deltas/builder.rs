//! Packs row changes and table events into a frame, and reads the changes back.

use std::collections::HashMap;

use anyhow::Result;

use super::Sealed;
use crate::model::change::Change;
use crate::model::packed::{Malformed, Unpacker, put_bytes, put_int, put_uint};
use crate::model::time::Micros;
use crate::model::transaction::text_hash;
use crate::proto::{
    Feed, Frame, Layout, Notice, Origin, Settings, Sign, TableEvent, TableSpan, Text,
    TransactionRanges, sign,
};

#[derive(Default)]
pub struct FrameBuilder {
    pub frame: Frame,
    tables: HashMap<String, u32>,
    /// The oldest and newest time of each of the frame's tables.
    spans: Vec<Option<(Micros, Micros)>>,
    transactions: Vec<TransactionRanges>,
    last_offset: i64,
    /// The texts that the frame has, by table and hash.
    texts: foldhash::HashSet<(u32, u64)>,
    scratch: Vec<u8>,
}

/// Where a record's changes began, so that a record that fails half way can be taken out whole.
#[derive(Clone, Copy)]
pub struct Savepoint {
    bytes: usize,
    changes: u64,
    notices: usize,
    texts: usize,
    last_offset: i64,
}

impl FrameBuilder {
    pub fn table(&mut self, settings: &Settings) -> u32 {
        let Some(&index) = self.tables.get(&settings.spec.name) else {
            let index = self.frame.tables.len() as u32;
            self.tables.insert(settings.spec.name.clone(), index);
            self.frame.tables.push(settings.clone());
            self.spans.push(None);
            self.transactions.push(TransactionRanges::default());
            return index;
        };
        // A table that only its DDL had announced gets its key with its first row.
        if self.frame.tables[index as usize].spec.key.is_empty() {
            self.frame.tables[index as usize] = settings.clone();
        }
        index
    }

    pub fn feed(&mut self, settings: &Settings, layout: Layout) -> u32 {
        let table = self.table(settings);
        self.frame.feeds.push(Feed { table, layout });
        self.frame.feeds.len() as u32 - 1
    }

    pub fn origin(&mut self, origin: &Origin) -> u32 {
        let known = self.frame.origins.iter().rposition(|known| known == origin);
        known.unwrap_or_else(|| {
            self.frame.origins.push(origin.clone());
            self.frame.origins.len() - 1
        }) as u32
    }

    pub fn change(&mut self, feed: u32, origin: u32, offset: i64, key: &[u8], change: &Change) {
        self.scratch.clear();
        change.pack(&mut self.scratch);
        let from = (feed.into(), origin.into(), offset.wrapping_sub(self.last_offset));
        put_change(&mut self.frame.changes, from, key, &self.scratch);
        self.last_offset = offset;
        self.frame.change_count += 1;
        let table = self.frame.feeds[feed as usize].table;
        self.widen(table, change.time);
        if let Some((id, _)) = change.transaction_id() {
            self.transactions[table as usize].add(id);
        }
    }

    /// Adds the texts that a change of this feed names, and that `find` has, if they are new here.
    #[inline]
    pub fn texts(
        &mut self,
        feed: u32,
        change: &Change,
        mut find: impl FnMut(u64) -> Option<String>,
    ) {
        let table = self.frame.feeds[feed as usize].table;
        for hash in change.ordering().texts().filter(|&hash| self.texts.insert((table, hash))) {
            self.frame.texts.extend(find(hash).map(|text| Text { table, text }));
        }
    }

    pub fn notice(&mut self, settings: &Settings, origin: u32, offset: i64, event: TableEvent) {
        let (table, after) = (self.table(settings), self.frame.change_count);
        // A snapshot's DDL has no source time, yet `rebuild` must find it.
        self.widen(table, if event.snapshot { 0 } else { event.time });
        event.transaction_ids().for_each(|(id, _)| self.transactions[table as usize].add(id));
        let previous = self.frame.notices.last().filter(|last| last.after == after);
        let event = TableEvent { nth: previous.map(|last| last.event.nth() + 1), ..event };
        self.frame.notices.push(Notice { table, origin, offset, after, event });
    }

    /// Of one producer's source times, only the newest is kept.
    pub fn sign(&mut self, sign: Sign) {
        let is_alike = |known: &&mut Sign| {
            (known.origin, known.server, known.kind, &known.connector)
                == (sign.origin, sign.server, sign.kind, &sign.connector)
                && sign.kind() != sign::Kind::Heartbeat
        };
        match self.frame.signs.iter_mut().rev().take(8).find(is_alike) {
            Some(known) => known.time = known.time.max(sign.time),
            None => self.frame.signs.push(sign),
        }
    }

    fn widen(&mut self, table: u32, time: Micros) {
        let span = self.spans[table as usize].get_or_insert((time, time));
        *span = (span.0.min(time), span.1.max(time));
    }

    pub fn savepoint(&self) -> Savepoint {
        let Frame { changes, change_count, notices, texts, .. } = &self.frame;
        let last_offset = self.last_offset;
        Savepoint {
            bytes: changes.len(),
            changes: *change_count,
            notices: notices.len(),
            texts: texts.len(),
            last_offset,
        }
    }

    pub fn roll_back(&mut self, to: Savepoint) {
        self.frame.changes.truncate(to.bytes);
        self.frame.notices.truncate(to.notices);
        for Text { table, text } in self.frame.texts.drain(to.texts..) {
            self.texts.remove(&(table, text_hash(&text)));
        }
        (self.frame.change_count, self.last_offset) = (to.changes, to.last_offset);
    }

    pub fn is_full(&self) -> bool {
        self.frame.changes.len() >= 1 << 20
    }

    pub fn seal(mut self) -> Result<Sealed> {
        self.frame.changes.shrink_to_fit();
        let spans = self.frame.tables.iter().zip(self.spans).zip(self.transactions);
        let spans = spans.filter_map(|((settings, span), ranges)| {
            let ((oldest, newest), transactions) = (span?, ranges.bounded());
            Some(TableSpan { table: settings.spec.name.clone(), oldest, newest, transactions })
        });
        let spans = spans.collect();
        Sealed::new(self.frame, spans)
    }
}

/// `step` is how far its offset is past that of the change before.
#[inline]
pub(super) fn put_change(
    out: &mut Vec<u8>,
    (feed, origin, step): (u64, u64, i64),
    key: &[u8],
    change: &[u8],
) {
    put_uint(out, feed);
    put_uint(out, origin);
    put_int(out, step);
    put_bytes(out, key);
    put_bytes(out, change);
}

/// A row change as a frame holds it.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    /// Its place in the frame.
    pub nth: u64,
    /// Indexes into the frame's feeds and origins.
    pub feed: usize,
    pub origin: usize,
    pub offset: i64,
    pub key: &'a [u8],
    /// For `Change::unpack`.
    pub change: &'a [u8],
}

pub fn logged(frame: &Frame) -> impl Iterator<Item = Result<Logged<'_>, Malformed>> {
    logged_or_blank(frame).filter(|it| !it.as_ref().is_ok_and(Logged::is_blank))
}

impl Logged<'_> {
    /// It only keeps the place of a change that was erased.
    pub fn is_blank(&self) -> bool {
        self.key.is_empty()
    }
}

pub fn logged_or_blank(frame: &Frame) -> impl Iterator<Item = Result<Logged<'_>, Malformed>> {
    let (mut packed, mut offset) = (Unpacker(&frame.changes), 0i64);
    (0..frame.change_count).map(move |nth| {
        let (feed, origin) = (packed.uint()? as usize, packed.uint()? as usize);
        offset = offset.wrapping_add(packed.int()?);
        let (key, change) = (packed.bytes()?, packed.bytes()?);
        let known = feed < frame.feeds.len() && origin < frame.origins.len();
        known.then_some(Logged { nth, feed, origin, offset, key, change }).ok_or(Malformed)
    })
}
