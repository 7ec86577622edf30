//! Where a table event stands among a key's changes, or among other table events.
//!
//! ```text
//! TRUNCATE at 10:00, file 7 offset 500
//! insert   at 09:58, file 7 offset 600     after it: the statement waited
//! insert   at 09:58, another server        before it, unless their partition says otherwise
//! ```

use std::cmp::Ordering;

use super::log::{LONGEST_WAIT, Place};
use crate::model::change::Op;
use crate::model::time::Micros;
use crate::proto::Noted;
use crate::proto::table_event::Kind;
use crate::zip::entry::{Entry, NO_STREAM, Stream, partition};

/// What is known of when something happened.
#[derive(Clone, Copy, Debug)]
pub struct OrderKey {
    pub time: Micros,
    pub place: Place,
    pub stream: Stream,
    pub serial: u64,
    /// A table event takes the serial of the change that arrived next, and this orders them.
    nth: u32,
    pub snapshot: bool,
    pub loaded: bool,
    /// For a snapshot, which names no server: the times between which its server was the newest.
    log: (Micros, Micros),
    /// An update or a delete, which shows that its row was still there.
    found_row: bool,
    /// A snapshot's DDL carries the connector's clock.
    timeless: bool,
    /// A TRUNCATE, which an insert of the same second more often follows than precedes.
    empties: bool,
}

impl From<&Entry<'_>> for OrderKey {
    fn from(entry: &Entry) -> OrderKey {
        OrderKey {
            time: entry.effective,
            place: Place::from(&entry.change),
            stream: entry.stream,
            serial: entry.serial,
            nth: u32::MAX,
            snapshot: entry.is_snapshot(),
            loaded: entry.is_loaded(),
            log: (Micros::MIN, Micros::MAX),
            found_row: matches!(entry.change.op, Op::Update | Op::Delete),
            timeless: false,
            empties: false,
        }
    }
}

impl From<&Noted> for OrderKey {
    fn from(Noted { event, serial, stream, .. }: &Noted) -> OrderKey {
        OrderKey {
            time: event.time,
            place: Place::from(event),
            stream: *stream,
            serial: *serial,
            nth: event.nth(),
            snapshot: event.snapshot || event.kind() == Kind::SnapshotEnd,
            loaded: event.kind() == Kind::FullLoad,
            log: (Micros::MIN, Micros::MAX),
            found_row: false,
            timeless: event.snapshot && event.kind() == Kind::Schema,
            empties: event.kind() == Kind::Truncate,
        }
    }
}

impl OrderKey {
    pub fn in_log(self, log: (Micros, Micros)) -> OrderKey {
        OrderKey { log, ..self }
    }

    /// Whether this table event came before `other` in the source.
    pub fn precedes(&self, other: &OrderKey, skew: Micros) -> bool {
        let arrived_first = (self.serial, self.nth) <= (other.serial, other.nth);
        if self.loaded || other.loaded {
            let order = (self.time, self.loaded).cmp(&(other.time, other.loaded));
            return self.timeless || order.is_lt() || (order.is_eq() && arrived_first);
        }
        if !(self.log.0..self.log.1).contains(&other.time) {
            return other.time >= self.log.1;
        }
        let timeless = self.timeless || other.timeless;
        let apart = if timeless { 0 } else { self.time.abs_diff(other.time) };
        let one_stream = self.stream == other.stream && self.stream != NO_STREAM;
        let (own, others) = (&self.place, &other.place);
        let is_partition = one_stream && partition(self.stream).is_some();
        // A snapshot names no server, so its position may be another log's.
        let is_unsure = match self.snapshot {
            true => !timeless && own.in_one_file(others).is_none(),
            false => other.snapshot,
        };
        let by_clock = self.time.cmp(&other.time);
        if is_partition && is_unsure && by_clock.is_ne() && by_clock.is_lt() == arrived_first {
            return arrived_first;
        }
        let is_borne_out = |order: &Ordering| {
            timeless
                || own.outweighs_clock(others, apart, skew)
                || (one_stream && arrived_first == order.is_lt())
        };
        if let Some(order) = own.compare(others, skew).filter(is_borne_out) {
            return match order {
                Ordering::Equal => self.snapshot || (!other.snapshot && arrived_first),
                order => order.is_lt(),
            };
        }
        // Files may be given in any order, but a partition is never shuffled.
        let reach =
            if is_partition && own.position.is_none() { skew.max(LONGEST_WAIT) } else { skew };
        if timeless || (one_stream && apart <= reach as u64) {
            return arrived_first;
        }
        let wins_tie = arrived_first || (self.empties && !other.empties && !other.snapshot);
        self.time < other.time || (self.time == other.time && wins_tie && !other.found_row)
    }
}
