//! A change in its key's timeline, and the pages that timelines are stored in.
//!
//! ```text
//! serial  time   effective
//! 7       10:05  10:05       Oslo → Lima
//! 9       10:02  10:05       Lima → Rome    it waited for a lock, so it takes its predecessor's time
//! ```

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::change::{Change, Op};
use crate::model::packed::{Malformed, Unpacker, put_int, put_uint};
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::Dialect;

/// Changes from one stream arrive in the source's order: a Kafka partition, its dump, or all
/// other ingested files.
pub type Stream = u32;
/// A retried dead letter has lost its place in its stream.
pub const NO_STREAM: Stream = 0;
pub const FILES: Stream = 1;
pub const FIRST_PARTITION: Stream = 2;
/// A dumped partition's is this plus a hash of its name.
pub const FIRST_DUMP: Stream = 1 << 27;

/// The place in `Progress.cursors` of a stream that was read from Kafka.
pub fn partition(stream: Stream) -> Option<u32> {
    stream.checked_sub(FIRST_PARTITION).filter(|_| stream < FIRST_DUMP)
}

pub type Half = (Micros, u64, u64, u64);

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub change: Change<'a>,
    /// `change` as stored.
    pub packed: &'a [u8],
    /// Its place in the table's layouts.
    pub layout: u32,
    pub stream: Stream,
    /// Its number in the order of arrival.
    pub serial: u64,
    /// Its effective time among the key's changes, hidden ones included. Never falls.
    pub effective: Micros,
    /// Full loads and snapshots below this serial found the row as it is; their rows were thinned.
    pub confirmed: u64,
    /// The serial of the first change that it looks like, when nothing proves it a repeat.
    pub echo: Option<u64>,
    /// For an implied change, the serial of the change that took it back.
    pub withdrawn: Option<u64>,
    /// Its before image is not its predecessor's row.
    pub gap: bool,
    /// Its predecessor is another shard's open row, and has other values.
    pub contests: bool,
    /// It, or an earlier change of its day, opened a version.
    pub opened: bool,
}

const MOVED: u8 = 1;
const CONFIRMED: u8 = 2;
const ECHO: u8 = 4;
const GAP: u8 = 8;
const OPENED: u8 = 16;
const WITHDRAWN: u8 = 32;
const CONTESTS: u8 = 64;

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn new(
        packed: &'a [u8],
        layout: u32,
        stream: Stream,
        serial: u64,
    ) -> Result<Self, Malformed> {
        let change = Change::unpack(packed)?;
        let (effective, confirmed, echo, gap, opened) = (change.time, 0, None, false, false);
        Ok(Entry {
            change,
            packed,
            layout,
            stream,
            serial,
            effective,
            confirmed,
            echo,
            withdrawn: None,
            contests: false,
            gap,
            opened,
        })
    }

    /// In the same place, with other values.
    pub fn with_change<'c>(&self, packed: &'c [u8]) -> Result<Entry<'c>, Malformed> {
        let Entry { effective, confirmed, echo, withdrawn, gap, contests, opened, .. } = *self;
        let new = Entry::new(packed, self.layout, self.stream, self.serial)?;
        Ok(Entry { effective, confirmed, echo, withdrawn, gap, contests, opened, ..new })
    }

    pub fn is_snapshot(&self) -> bool {
        self.change.op == Op::Snapshot
    }

    pub fn is_loaded(&self) -> bool {
        self.change.op.is_loaded()
    }

    /// It is a change from the binlog, and not a row that was read from the table.
    pub fn is_logged(&self) -> bool {
        !self.is_loaded() && !self.is_snapshot()
    }

    #[inline]
    pub fn is_implied(&self) -> bool {
        self.change.marks().has(Marks::IMPLIED)
    }

    /// It is implied, and it is not the arrival of another key's row.
    pub fn is_implied_here(&self) -> bool {
        self.is_implied() && self.change.op != Op::Insert
    }

    /// Whether it counts for a reader that began before the serial `horizon` arrived.
    #[inline]
    pub fn stands_at(&self, horizon: u64) -> bool {
        self.serial < horizon && self.withdrawn.is_none_or(|serial| serial >= horizon)
    }

    /// Names it to the implied change that follows it. Unlike a serial, this outlasts a rebuild.
    pub fn anchor(&self) -> u64 {
        let Change { op, time, position, row, .. } = self.change;
        let seed = position.map_or(0, |at| at.offset.rotate_left(32) ^ at.row);
        xxh3_64_with_seed(row.0, seed ^ (time as u64) << 3 ^ op as u64)
    }

    /// What it has in common with the other half, if it is the delete or the insert of a change of key.
    pub fn half(&self) -> Option<Half> {
        let marks = self.change.marks();
        (marks.has(Marks::MOVES_KEY) && !marks.has(Marks::IMPLIED)).then(|| self.as_half())
    }

    /// The same, if it could be one that lacks the mark: a file of Debezium's messages has no headers.
    pub fn unmarked_half(&self, dialect: impl FnOnce() -> Option<Dialect>) -> Option<Half> {
        let could_be = matches!(self.change.op, Op::Insert | Op::Delete)
            && partition(self.stream).is_none()
            && self.change.position.is_some_and(|at| at.file > 0)
            && !self.change.marks().has(Marks::MOVES_KEY)
            && !self.is_implied()
            && dialect() == Some(Dialect::Debezium);
        could_be.then(|| self.as_half())
    }

    fn as_half(&self) -> Half {
        let change = &self.change;
        match change.position.filter(|at| at.file > 0) {
            // With `total_order`, each has a number of its own, and their row is in the transaction.
            Some(at) => {
                (change.time, at.file, at.offset, change.transaction().row.unwrap_or(at.row))
            }
            None => (change.time, 0, 0, self.serial + u64::from(change.op == Op::Delete)),
        }
    }

    /// It takes effect at another time than its own.
    pub fn is_moved(&self) -> bool {
        self.effective != self.change.time
    }

    pub fn shares_stream(&self, other: &Entry) -> bool {
        self.stream == other.stream && self.stream != NO_STREAM
    }

    pub fn pack(&self, page: &mut Vec<u8>) {
        self.pack_front(page);
        page.extend_from_slice(self.change.row.0);
    }

    /// Packs all but the row, with which an entry ends.
    #[inline]
    pub fn pack_front(&self, page: &mut Vec<u8>) {
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        page.push(
            flag(self.is_moved(), MOVED)
                | flag(self.confirmed > 0, CONFIRMED)
                | flag(self.echo.is_some(), ECHO)
                | flag(self.withdrawn.is_some(), WITHDRAWN)
                | flag(self.contests, CONTESTS)
                | flag(self.gap, GAP)
                | flag(self.opened, OPENED),
        );
        put_uint(page, self.layout.into());
        put_uint(page, self.stream.into());
        put_uint(page, self.serial);
        if self.is_moved() {
            put_int(page, self.effective.wrapping_sub(self.change.time));
        }
        if self.confirmed > 0 {
            put_uint(page, self.confirmed);
        }
        if let Some(twin) = self.echo {
            put_uint(page, twin);
        }
        if let Some(serial) = self.withdrawn {
            put_uint(page, serial);
        }
        put_uint(page, self.packed.len() as u64);
        page.extend_from_slice(&self.packed[..self.packed.len() - self.change.row.0.len()]);
    }

    /// The bytes of the entry that `page` starts with, which its front is enough to tell.
    #[inline]
    pub fn length(page: Unpacker) -> Result<u64, Malformed> {
        let mut rest = page;
        let optional = (rest.byte()? & (MOVED | CONFIRMED | ECHO | WITHDRAWN)).count_ones();
        (0..3 + optional).try_for_each(|_| rest.uint().map(drop))?;
        rest.uint()?.checked_add((page.0.len() - rest.0.len()) as u64).ok_or(Malformed)
    }

    #[inline(always)]
    pub fn unpack(page: &mut Unpacker<'a>) -> Result<Self, Malformed> {
        let flags = page.byte()?;
        let (layout, stream, serial) = (page.uint()? as u32, page.uint()? as u32, page.uint()?);
        let moved = if flags & MOVED == 0 { 0 } else { page.int()? };
        let confirmed = if flags & CONFIRMED == 0 { 0 } else { page.uint()? };
        let echo = if flags & ECHO == 0 { None } else { Some(page.uint()?) };
        let withdrawn = if flags & WITHDRAWN == 0 { None } else { Some(page.uint()?) };
        let entry = Entry::new(page.bytes()?, layout, stream, serial)?;
        Ok(Entry {
            effective: entry.effective.wrapping_add(moved),
            confirmed,
            echo,
            withdrawn,
            contests: flags & CONTESTS != 0,
            gap: flags & GAP != 0,
            opened: flags & OPENED != 0,
            ..entry
        })
    }
}

/// A page's entries, oldest first.
#[inline]
pub fn entries(page: &[u8]) -> impl Iterator<Item = Result<Entry<'_>, Malformed>> {
    let mut page = Unpacker(page);
    std::iter::from_fn(move || {
        let entry = (!page.is_empty()).then(|| Entry::unpack(&mut page))?;
        Some(entry.inspect_err(|_| page.0 = &[]))
    })
}
