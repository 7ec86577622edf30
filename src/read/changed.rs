//! The keys that have changed, as the deltas name them. One reading serves any number of tables.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;

use crate::deltas::{RawFrame, Segments, Tip, logged};
use crate::model::change::Change;
use crate::model::packed::Malformed;
use crate::model::time::Micros;
use crate::proto::{Action, Frame, Table, TableSpan};
use crate::sorter::Sorter;

const KEY_BYTES_AT_ONCE: usize = 2 << 20;

/// Some of a table's changes.
#[derive(Clone, Copy)]
pub struct Reach {
    /// Those with a later source time,
    pub after: Micros,
    /// and those in frames from this one on.
    pub from_frame: u64,
}

impl Reach {
    const ALL: Reach = Reach { after: Micros::MIN, from_frame: 0 };
}

/// Each table is known by the number that the caller gave it.
pub struct ChangedKeys {
    /// Each key follows its table's number.
    keys: Sorter,
    tables: foldhash::HashSet<u32>,
}

#[derive(Clone, Copy)]
struct Watch {
    number: u32,
    /// Earlier frames are of another table that had the name.
    created: u64,
    reach: Reach,
}

/// By the name that the changes were sent under, which several tables' rows may have had.
struct Watched<'a>(HashMap<&'a str, Vec<Watch>>);

impl<'a> Watched<'a> {
    fn new(tables: impl IntoIterator<Item = (u32, &'a Table, Reach)>) -> Self {
        let mut watched = Watched(HashMap::default());
        for (number, table, reach) in tables {
            let watch = Watch { number, created: table.created, reach };
            watched.0.entry(table.name()).or_default().push(watch);
        }
        watched
    }

    fn all(&self) -> impl Iterator<Item = &Watch> {
        self.0.values().flatten()
    }

    fn of(&self, name: &str) -> &[Watch] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// A span with no name may be any table's.
    fn has(&self, span: &TableSpan, wanted: impl Fn(&Reach) -> bool) -> bool {
        match span.table.as_str() {
            "" => self.all().any(|watch| wanted(&watch.reach)),
            name => self.of(name).iter().any(|watch| wanted(&watch.reach)),
        }
    }
}

impl ChangedKeys {
    /// What does not fit in `memory` waits under `tmp`.
    pub fn new(tmp: &Path, memory: usize) -> Self {
        ChangedKeys { keys: Sorter::new(tmp, memory), tables: Default::default() }
    }

    /// Adds the keys with a change in their table's reach, passing over segments that have none.
    /// `on_frame` is called for each frame that is read.
    pub fn within<'a>(
        &mut self,
        segments: &Segments,
        tables: impl IntoIterator<Item = (u32, &'a Table, Reach)>,
        mut on_frame: impl FnMut(),
    ) -> Result<()> {
        let watched = Watched::new(tables);
        let least = |of: fn(&Watch) -> u64| watched.all().map(of).min().unwrap_or(u64::MAX);
        let (first, recent) = (least(|it| it.created), least(|it| it.reach.from_frame));
        let mut take = |raw: RawFrame| {
            on_frame();
            self.take(&watched, raw.header.sequence, &raw.frame()?)
        };
        let is_later = |span: &TableSpan| watched.has(span, |reach| span.newest > reach.after);
        segments.matching(first, is_later, |raw| match raw.header.sequence < recent {
            true => take(raw),
            false => Ok(()),
        })?;
        segments.matching(recent, |span| watched.has(span, |_| true), take)
    }

    /// Adds the keys changed after `tip` and up to frame `last`, which must follow on from it.
    /// `on_frame` gets the actions of each frame up to `end`, and may refuse them.
    pub fn since<'a>(
        &mut self,
        segments: &Segments,
        tables: impl IntoIterator<Item = (u32, &'a Table)>,
        (tip, last, end): (Tip, u64, u64),
        mut on_frame: impl FnMut(&[Action]) -> Result<()>,
    ) -> Result<()> {
        let watched = Watched::new(tables.into_iter().map(|(n, table)| (n, table, Reach::ALL)));
        segments.after(tip, end, |raw| {
            let (sequence, spans) = (raw.header.sequence, &raw.header.spans);
            let has_keys = sequence <= last && spans.iter().any(|span| watched.has(span, |_| true));
            // An operation's frame has no spans.
            if !has_keys && !spans.is_empty() {
                return on_frame(&[]);
            }
            let frame = raw.frame()?;
            on_frame(frame.operation.as_ref().map_or(&[], |operation| &operation.actions))?;
            if has_keys { self.take(&watched, sequence, &frame) } else { Ok(()) }
        })
    }

    fn take(&mut self, watched: &Watched, sequence: u64, frame: &Frame) -> Result<()> {
        let feeds = frame.feeds.iter().map(|feed| {
            let name = frame.tables.get(feed.table as usize).ok_or(Malformed)?.spec.name.as_str();
            Ok(watched.of(name))
        });
        let feeds: Vec<&[Watch]> = feeds.collect::<Result<_, Malformed>>()?;
        let mut numbered = Vec::new();
        for change in logged(frame) {
            let change = change?;
            for &Watch { number, created, reach } in feeds[change.feed] {
                let is_later = || Change::unpack(change.change).map(|it| it.time > reach.after);
                if created <= sequence && (sequence >= reach.from_frame || is_later()?) {
                    numbered.clear();
                    numbered.extend_from_slice(&number.to_be_bytes());
                    numbered.extend_from_slice(change.key);
                    self.keys.push(&numbered, &[])?;
                    self.tables.insert(number);
                }
            }
        }
        Ok(())
    }

    pub fn push(&mut self, number: u32, key: &[u8]) -> Result<()> {
        self.tables.insert(number);
        self.keys.push(&[&number.to_be_bytes(), key].concat(), &[])
    }

    /// The same as `visit`, many keys at a time.
    pub fn batches(self, mut visit: impl FnMut(u32, &[Vec<u8>]) -> Result<()>) -> Result<()> {
        let (mut table, mut keys, mut bytes) = (0, Vec::new(), 0);
        self.visit(|number, key| {
            if !keys.is_empty() && (number != table || bytes >= KEY_BYTES_AT_ONCE) {
                visit(table, &std::mem::take(&mut keys))?;
                bytes = 0;
            }
            (table, bytes) = (number, bytes + key.len() + size_of::<Vec<u8>>());
            keys.push(key.to_vec());
            Ok(())
        })?;
        if keys.is_empty() { Ok(()) } else { visit(table, &keys) }
    }

    pub fn has_table(&self, number: u32) -> bool {
        self.tables.contains(&number)
    }

    /// Visits each key once with its table's number, in order of both.
    pub fn visit(self, mut visit: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
        let mut last = Vec::new();
        self.keys.visit(|numbered, _| {
            if last == numbered {
                return Ok(());
            }
            numbered.clone_into(&mut last);
            let (number, key) = numbered.split_first_chunk().ok_or(Malformed)?;
            visit(u32::from_be_bytes(*number), key)
        })
    }
}
