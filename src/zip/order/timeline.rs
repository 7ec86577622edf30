//! A key's changes in the source's order, and how one is added.
//!
//! ```text
//! stored   insert A (offset 100)                 C → D (offset 300)
//! new                            A → C (offset 200)                   spliced in, as late
//! new                                            C → D (offset 300)   dropped, as a repeat
//! ```

use std::cmp::Ordering;
use std::collections::VecDeque;

use super::images::continues;
use super::log::Place;
use super::twins::Twins;
use crate::model::change::Op;
use crate::model::time::Micros;
use crate::proto::{Counters, Position};
use crate::zip::entry::Entry;
use crate::zip::table_view::TableView;

/// How far from its time, in changes, before images may move a change. It bounds the work on a
/// key that changes thousands of times within the skew.
pub(super) const REACH: usize = 64;

/// The newest part of a key's timeline: at least the open row.
pub struct Timeline<'a> {
    pub(super) table_view: &'a TableView,
    pub entries: VecDeque<Entry<'a>>,
    pub(super) twins: Twins<'a>,
    pub changed: bool,
    /// Some entry may.
    pub(super) may_mislead: bool,
}

/// What the timeline holds before the entries that a change can be placed among.
#[derive(Clone, Copy)]
pub struct Lookback {
    time: Micros,
    position: Option<Position>,
}

impl Lookback {
    /// Whether nothing before `entry` matters.
    pub fn ends_at(&self, entry: &Entry) -> bool {
        let earlier_in_log = match (self.position, entry.change.position) {
            (Some(own), Some(its)) => !own.may_share_server(&its) || its.place() < own.place(),
            _ => true,
        };
        let may_be_passed = entry.is_snapshot()
            || entry.may_mislead()
            || (entry.is_loaded() && self.position.is_some());
        entry.effective < self.time && earlier_in_log && !may_be_passed
    }
}

impl<'a> Timeline<'a> {
    pub fn new(table_view: &'a TableView, entries: VecDeque<Entry<'a>>) -> Self {
        let mut twins = Twins::default();
        entries.iter().for_each(|entry| twins.note(entry));
        let may_mislead = entries.iter().any(Entry::may_mislead);
        Timeline { table_view, entries, twins, changed: false, may_mislead }
    }

    /// Adds the entry before the oldest.
    pub fn prepend(&mut self, entry: Entry<'a>) {
        self.twins.note(&entry);
        self.may_mislead |= entry.may_mislead();
        self.entries.push_front(entry);
    }

    /// Whether the change is plainly new and the newest, so that older entries need not be read.
    pub fn plainly_follows(&self, new: &Entry) -> bool {
        let Some(last) = self.entries.back() else { return true };
        let time = new.change.time;
        match self.log_order(last, new) {
            _ if new.is_implied() || last.may_mislead() => false,
            _ if new.is_loaded() => time >= last.effective,
            // The snapshot gives way, but only as far as the change before it.
            _ if last.is_snapshot() && time < last.effective => false,
            Some(order) => {
                let is_near = || {
                    time >= last.effective - self.table_view.skew
                        && self.in_one_file(last, new).is_some()
                        && (!self.may_be_copy(last, new) || self.continues(Some(last), new))
                };
                order.is_lt()
                    && !(last.is_snapshot() && self.shares_event(last, new))
                    && (time > last.effective || is_near())
            }
            None if new.is_snapshot() || last.is_snapshot() => false,
            // The log may put it before a change that the load follows.
            None if last.is_loaded() && new.change.position.is_some() => false,
            None if time - last.effective > self.table_view.skew => true,
            None => time > last.effective && last.shares_stream(new) && !last.is_loaded(),
        }
    }

    /// How far back the timeline must be read to place any of these changes.
    pub fn lookback<'c>(&self, changes: impl Iterator<Item = Entry<'c>> + Clone) -> Lookback {
        let last = self.entries.back();
        let one_stream =
            last.is_some_and(|last| changes.clone().all(|new| new.shares_stream(last)));
        let mut newest = last.map_or(Micros::MIN, |last| last.effective);
        let mut lookback = Lookback { time: Micros::MAX, position: None };
        for Entry { change, .. } in changes {
            newest = newest.max(change.time);
            lookback.time = lookback.time.min(match (change.op, change.position) {
                // An earlier copy of it may have been pulled back any distance.
                (Op::Snapshot, None) => Micros::MIN,
                _ if one_stream && change.time >= newest - self.table_view.skew => change.time,
                _ => change.time - self.table_view.skew,
            });
            let positions = lookback.position.into_iter().chain(change.position);
            lookback.position = positions.min_by_key(Position::place);
        }
        lookback
    }

    pub fn add(&mut self, new: Entry<'a>, counters: &mut Counters) {
        match self.may_mislead && !self.plainly_follows(&new) {
            true => self.set_aside(&new, |timeline| timeline.place(new, counters)),
            false => self.place(new, counters),
        }
    }

    #[inline]
    fn place(&mut self, mut new: Entry<'a>, counters: &mut Counters) {
        if new.is_implied() {
            return self.add_implied(new, counters);
        }
        let is_plain = self.plainly_follows(&new);
        let slot = if is_plain {
            new.effective =
                self.entries.back().map_or(new.effective, |last| last.effective.max(new.effective));
            self.twins.note(&new);
            self.entries.push_back(new);
            self.entries.len() - 1
        } else if new.is_loaded() {
            let slot = self.entries.partition_point(|entry| entry.effective <= new.change.time);
            self.entries.insert(slot, new);
            slot
        } else if let Some((proven, twin)) = self.twin(&new) {
            if !self.may_have_happened_again(&new, proven, twin.serial) {
                counters.repeats += 1;
                return;
            }
            new.echo = twin.echo.or(Some(twin.serial));
            counters.undecided += 1;
            self.splice(self.entries.len(), new)
        } else {
            let (slot, decided) = self.slot(&new);
            counters.undecided += u64::from(!decided);
            self.splice(slot, new)
        };
        self.count(slot, counters);
        if !is_plain {
            self.restore_row_order(slot, counters);
            self.restore_row_order(slot + 1, counters);
        }
        self.changed = true;
    }

    pub(super) fn last_streamed(&self) -> Option<&Entry<'a>> {
        self.entries.iter().rfind(|entry| !entry.is_loaded())
    }

    pub(super) fn continues(&self, previous: Option<&Entry>, next: &Entry) -> bool {
        continues(self.table_view, previous, next) == Some(true)
    }

    /// Their places, if one source table sent both.
    #[inline]
    pub(super) fn places(&self, a: &Entry, b: &Entry) -> Option<(Place, Place)> {
        let source = |entry: &Entry| self.table_view.source(entry.layout);
        (a.layout == b.layout || source(a) == source(b))
            .then(|| ((&a.change).into(), (&b.change).into()))
    }

    pub(super) fn in_one_file(&self, a: &Entry, b: &Entry) -> Option<(Position, Position)> {
        self.places(a, b).and_then(|(a, b)| a.in_one_file(&b))
    }

    /// Whether they are rows of one event, or of one compressed transaction.
    pub(super) fn shares_event(&self, a: &Entry, b: &Entry) -> bool {
        self.in_one_file(a, b).is_some_and(|(a, b)| a.offset == b.offset)
            && self.log_order(a, b).is_some()
    }

    /// Whether `new` is of the same transaction, came after it, and has another offset.
    pub(super) fn may_be_copy(&self, entry: &Entry, new: &Entry) -> bool {
        entry.shares_stream(new)
            && self.places(entry, new).is_some_and(|(its, own)| {
                its.by_gtid(&own) == Some(Ordering::Equal)
                    && its.in_one_file(&own).is_some_and(|(its, own)| its.offset != own.offset)
            })
    }

    /// A snapshot is taken at the position of the first change that follows it.
    #[inline]
    pub(super) fn log_order(&self, a: &Entry, b: &Entry) -> Option<Ordering> {
        let (at_a, at_b) = self.places(a, b)?;
        Some(at_a.compare(&at_b, self.table_view.skew)?.then(b.is_snapshot().cmp(&a.is_snapshot())))
    }

    /// Whether the table was emptied after the change with this serial arrived, and before `new` did.
    pub(super) fn truncated_between(&self, serial: u64, new: &Entry) -> bool {
        self.table_view.tombstones.iter().any(|tombstone| {
            tombstone.replaces_rows()
                && (serial + 1..=new.serial).contains(&tombstone.order_key.serial)
        })
    }

    /// Inserts a streamed change, and returns where it ends up. `effective` must not fall: a snapshot
    /// gives way to its successor, any other change pushes its successors forward, and a load
    /// stays at its own time while they pass it.
    pub(super) fn splice(&mut self, slot: usize, new: Entry<'a>) -> usize {
        self.twins.note(&new);
        self.entries.insert(slot, new);
        let anchor = self.entries.range(..slot).rposition(Entry::is_logged);
        let mut clock = anchor.map_or(Micros::MIN, |index| self.entries[index].effective);
        let first = anchor.map_or(0, |index| index + 1);

        // Each round takes one logged change, with the snapshots and loads before it.
        let (mut end, mut has_loads) = (first, false);
        while end < self.entries.len() {
            let start = end;
            let logged = self.entries.range(start..).position(Entry::is_logged);
            end = logged.map_or(self.entries.len(), |offset| start + offset + 1);
            let last_was = self.entries[end - 1].effective;
            let mut earliest = Micros::MAX;
            for entry in self.entries.range_mut(start..end).rev() {
                has_loads |= entry.is_loaded();
                if !entry.is_loaded() {
                    let was_moved = entry.is_moved();
                    earliest = earliest.min(entry.change.time);
                    entry.effective = earliest.max(clock);
                    if !was_moved {
                        self.twins.note_move(entry);
                    }
                }
            }
            clock = self.entries[end - 1].effective;
            if end - 1 > slot && clock == last_was {
                break;
            }
        }
        if !has_loads {
            return slot;
        }
        let disturbed = &mut self.entries.make_contiguous()[first..end];
        disturbed.sort_by_key(|entry| (entry.effective, entry.is_loaded()));
        let offset = disturbed.iter().position(|entry| entry.serial == new.serial);
        offset.map_or(slot, |offset| first + offset)
    }
}
