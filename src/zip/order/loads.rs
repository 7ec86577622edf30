//! Moves streamed changes past loaded rows, where a table event shows that they belong there.
//!
//! A timeline is stored without regard to table events, as those may come later. But a TRUNCATE
//! holds up the statement that waits for it, and dates an incremental snapshot that it follows.
//!
//! ```text
//! stored   insert 23:58    load 23:59        and a TRUNCATE at 00:01 that the insert waited for
//! read     load 23:59      insert 00:01
//! ```

use std::collections::VecDeque;

use super::key::OrderKey;
use super::log::LONGEST_LAG;
use crate::model::packed::Malformed;
use crate::model::time::Micros;
use crate::zip::entry::{Entry, entries};
use crate::zip::table_view::TableView;

pub struct LoadMerger {
    /// The events that emptied the table or put another in its place.
    events: Vec<OrderKey>,
    skew: Micros,
    /// Streamed changes that a load may yet pass, and loads that a snapshot may yet pass.
    delayed: Queue,
    loads: Queue,
}

/// Packed entries, each with its time.
#[derive(Default)]
struct Queue(VecDeque<(Micros, Vec<u8>)>);

impl Queue {
    fn push(&mut self, entry: &Entry) {
        let mut packed = Vec::new();
        entry.pack(&mut packed);
        self.0.push_back((entry.effective, packed));
    }

    fn release_through(&mut self, time: Micros, out: &mut Vec<u8>) {
        while let Some((_, packed)) = self.0.pop_front_if(|(own, _)| *own <= time) {
            out.extend(packed);
        }
    }
}

impl LoadMerger {
    /// `None` if the table has no need of one.
    pub fn new(table_view: &TableView) -> Option<LoadMerger> {
        let open_hold = table_view.holds.last().filter(|hold| hold.end.is_none());
        let events = table_view.tombstones.iter().filter(|it| it.replaces_rows());
        let events = events.map(|it| it.order_key);
        let events =
            Vec::from_iter(events.filter(|it| open_hold.is_none_or(|hold| it.serial < hold.since)));
        let (delayed, loads) = Default::default();
        (table_view.has_loads && !events.is_empty()).then_some(LoadMerger {
            events,
            skew: table_view.skew,
            delayed,
            loads,
        })
    }

    /// Appends to `out` those of the key's entries so far that no later one can come before.
    pub fn page(&mut self, page: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        entries(page).try_for_each(|entry| entry.map(|entry| self.entry(entry, out)))
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.loads.release_through(Micros::MAX, out);
        self.delayed.release_through(Micros::MAX, out);
    }

    fn entry(&mut self, mut entry: Entry, out: &mut Vec<u8>) {
        let stored = entry.effective;
        self.delayed.release_through(stored, out);
        if entry.is_loaded() {
            let last = self.events[..self.events.partition_point(|it| it.time <= stored)].last();
            if self.delayed.0.is_empty() && last.is_some_and(|it| stored - it.time <= LONGEST_LAG) {
                return self.loads.push(&entry);
            }
            self.loads.release_through(Micros::MAX, out);
            return entry.pack(out);
        }
        let order_key = OrderKey::from(&entry);
        let next = self.events.partition_point(|it| it.precedes(&order_key, self.skew));
        let ceiling = self.events.get(next).filter(|_| entry.is_snapshot());
        let floor = self.events[..next].last().map_or(Micros::MIN, |it| it.time);
        entry.effective = ceiling.map_or(stored, |it| it.time.min(stored)).max(floor);
        // A load stands after everything else at its instant.
        self.loads.release_through(entry.effective - 1, out);
        match entry.effective > stored || !self.delayed.0.is_empty() {
            true => self.delayed.push(&entry),
            false => entry.pack(out),
        }
    }
}
