//! A table's changes in the order that they arrived, at any age.
//!
//! The recent ones come from the deltas. Those that have left the deltas are gathered from the
//! timelines into frames again, without their offsets, their files' names or their repeats.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::View;
use crate::deltas::FrameBuilder;
use crate::model::packed::{Malformed, Unpacker, put_bytes};
use crate::model::time::Micros;
use crate::proto::{Frame, Noted, Origin, Settings, Table, TableSpan, origin};
use crate::sorter::Sorter;
use crate::zip::entry::{Entry, FILES, FIRST_DUMP, Stream, entries, partition};

pub const NO_OFFSET: i64 = -1;

/// Frames that hold at least the table's changes within some times and keys.
pub struct Frames<'a> {
    pub view: &'a View<'a>,
    pub table: &'a Table,
    pub times: (Micros, Micros),
    pub key_prefix: &'a [u8],
    pub tmp: &'a Path,
    pub memory: usize,
}

/// Takes a frame and the serial of its first change. No operation or change of settings came
/// between any two of its changes.
pub type Visit<'v> = dyn FnMut(&Frame, u64) -> Result<()> + 'v;

impl Frames<'_> {
    pub fn each(&self, visit: &mut Visit) -> Result<()> {
        let (table, (from, to)) = (self.table, self.times);
        self.expired(visit)?;
        let wanted =
            |span: &TableSpan| span.is_of(table.name()) && span.oldest <= to && span.newest >= from;
        self.view.segments.matching(table.created, wanted, |raw| {
            match table.owns_frame(raw.header.sequence) {
                true => visit(&self.view.frame(&raw)?, raw.header.first_serial),
                false => Ok(()),
            }
        })
    }

    /// Only those that have left the deltas, which takes a pass over the table.
    pub fn expired(&self, visit: &mut Visit) -> Result<()> {
        if self.table.expired() < Some(self.times.0) {
            return Ok(());
        }
        let retained = self.view.segments.first_serial()?;
        self.gather(retained.unwrap_or(self.view.catalog.progress.next_serial), visit)
    }

    fn gather(&self, before_serial: u64, visit: &mut Visit) -> Result<()> {
        let table = self.table;
        let mut arrivals = Sorter::new(self.tmp, self.memory / 4);
        let (mut cursor, mut packed) = (self.view.snapshot.timelines(table.id), Vec::new());
        cursor.seek(self.key_prefix);
        while let Some(key) = cursor.key()?.filter(|key| key.starts_with(self.key_prefix)) {
            let key = key.to_vec();
            cursor.pages(|_, page| {
                for entry in entries(page.entries) {
                    let entry = entry?;
                    let is_wanted = (self.times.0..=self.times.1).contains(&entry.change.time);
                    if is_wanted && entry.stands_at(before_serial) {
                        packed.clear();
                        put_bytes(&mut packed, &key);
                        entry.pack(&mut packed);
                        arrivals.push(&entry.serial.to_be_bytes(), &packed)?;
                    }
                }
                Ok(())
            })?;
        }

        let mut events: Vec<&Noted> = [
            &table.schema_changes,
            &table.conversions,
            &table.constraints,
            &table.tombstones,
            &table.covers,
        ]
        .into_iter()
        .flatten()
        .filter(|noted| noted.serial < before_serial)
        .collect();
        events.sort_by_key(|noted| (noted.serial, noted.event.nth));
        // One statement can be in several of those lists.
        events.dedup_by(|b, a| {
            let (its, own) = (&a.event, &b.event);
            own.creates.is_some()
                && (a.serial, its.nth, its.time, its.position)
                    == (b.serial, own.nth, own.time, own.position)
        });
        let steps = table.steps.iter().map(|step| step.serial);
        let mut breaks: Vec<u64> =
            steps.chain(table.option_history.iter().map(|it| it.serial)).collect();
        breaks.sort_unstable();
        let mut framer = Framer {
            frames: self,
            settings: Settings { spec: table.spec.clone(), options: table.options().clone() },
            events: &events,
            breaks: &breaks,
            builder: FrameBuilder::default(),
            first_serial: None,
            feeds: HashMap::new(),
            visit,
        };
        arrivals.visit(|_, packed| {
            let mut packed = Unpacker(packed);
            let key = packed.bytes()?;
            framer.change(key, &entries(packed.0).next().ok_or(Malformed)??)
        })?;
        framer.events_through(u64::MAX)?;
        framer.finish()
    }

    fn origin(&self, stream: Stream, is_loaded: bool) -> Origin {
        let cursors = &self.view.catalog.progress.cursors;
        if let Some(sum) = stream.checked_sub(FIRST_DUMP) {
            let kind = origin::Kind::Dump.into();
            return Origin { kind, topic: String::new(), partition: sum as i32 };
        }
        let cursor = partition(stream).and_then(|at| cursors.get(at as usize));
        let kind = match (cursor, stream) {
            (Some(_), _) => origin::Kind::Kafka,
            (_, FILES) => origin::Kind::File,
            _ if is_loaded => origin::Kind::Load,
            _ => origin::Kind::Retry,
        };
        let (topic, partition) = cursor.map_or(("", -1), |at| (at.topic.as_str(), at.partition));
        Origin { kind: kind.into(), topic: topic.into(), partition }
    }
}

struct Framer<'a, 'v> {
    frames: &'a Frames<'a>,
    settings: Settings,
    /// The table events and the serials of operations that are still to come.
    events: &'a [&'a Noted],
    breaks: &'a [u64],
    builder: FrameBuilder,
    first_serial: Option<u64>,
    /// The frame's feed for each layout.
    feeds: HashMap<u32, u32>,
    visit: &'a mut Visit<'v>,
}

impl Framer<'_, '_> {
    fn change(&mut self, key: &[u8], entry: &Entry) -> Result<()> {
        self.events_through(entry.serial)?;
        self.make_room(entry.serial)?;
        let seen = self.frames.table.layouts.get(entry.layout as usize).ok_or(Malformed)?;
        let feed = *(self.feeds.entry(entry.layout))
            .or_insert_with(|| self.builder.feed(&self.settings, seen.layout.clone()));
        let origin = self
            .builder
            .origin(&self.frames.origin(entry.stream, entry.is_loaded() || entry.is_implied()));
        self.builder.change(feed, origin, NO_OFFSET, key, &entry.change);
        Ok(())
    }

    /// A table event has the serial of the change that arrived next, which then starts a frame.
    fn events_through(&mut self, serial: u64) -> Result<()> {
        while let Some((noted, rest)) = self.events.split_first().filter(|it| it.0.serial <= serial)
        {
            self.events = rest;
            self.finish()?;
            self.make_room(noted.serial)?;
            let origin = self.builder.origin(&self.frames.origin(noted.stream, true));
            self.builder.notice(&self.settings, origin, NO_OFFSET, noted.event.clone());
        }
        Ok(())
    }

    fn make_room(&mut self, serial: u64) -> Result<()> {
        let passed = self.breaks.partition_point(|&at| at <= serial);
        if passed > 0 || self.builder.is_full() {
            self.breaks = &self.breaks[passed..];
            self.finish()?;
        }
        self.first_serial.get_or_insert(serial);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.feeds.clear();
        let frame = std::mem::take(&mut self.builder).frame;
        self.first_serial.take().map_or(Ok(()), |serial| (self.visit)(&frame, serial))
    }
}
