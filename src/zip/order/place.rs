//! Finds a change its place in its key's timeline, by comparing order keys.
//!
//! Where there are none to compare, or they are at odds with the clock, `guess` decides.
//!
//! ```text
//! stored   10:00, offset 100        10:04, offset 300
//! new      10:02, offset 200        between them, by both
//! new      10:05, offset 200        between them, unless that was a failover
//! ```

use std::cmp::Ordering;

use super::timeline::{REACH, Timeline};
use crate::zip::entry::Entry;

impl Timeline<'_> {
    /// The index to insert at, and whether the messages decided it.
    pub(super) fn slot(&self, new: &Entry) -> (usize, bool) {
        let time = new.change.time;
        // A load stands after everything else at its instant.
        let by_time = self.entries.partition_point(|entry| {
            entry.effective < time || (entry.effective == time && !entry.is_loaded())
        });
        if self.table_view.is_sharded
            && let Some(found) = self.slot_among_shards(new, by_time)
        {
            return found;
        }
        let by_position = self.slot_by_position(new, by_time);
        if self.follows_regardless(new, by_position) {
            return (self.entries.len(), true);
        }
        let Some(by_position) = by_position else {
            if self.has_waited(new, by_time) {
                return (self.entries.len(), true);
            }
            return self.slot_by_images(new, by_time, 0..=self.entries.len());
        };
        let ties =
            |index: &usize| self.log_order(&self.entries[*index], new) == Some(Ordering::Equal);
        let first =
            (0..by_position).rev().take(REACH).take_while(ties).last().unwrap_or(by_position);
        let last = (by_position..self.entries.len()).take(REACH).take_while(ties).last();
        let tied = first..=last.map_or(by_position, |index| index + 1);
        if tied.start() < tied.end() {
            return self.slot_by_images(new, by_time, tied);
        }
        if by_position == by_time {
            return (by_time, true);
        }

        self.settle_dispute(new, by_position, by_time)
    }

    /// Walks from the change's time to its position, never across an earlier failover. `None` if
    /// neither neighbour has a position to compare.
    fn slot_by_position(&self, new: &Entry, by_time: usize) -> Option<usize> {
        let streamed = |index: &usize| !self.entries[*index].is_loaded();
        let earlier = (0..by_time).rev().filter(streamed);
        let later = (by_time..self.entries.len()).filter(streamed);
        let distance = |index: Option<usize>| {
            let entry = &self.entries[index?];
            self.log_order(entry, new)?;
            Some(entry.change.position?.file.abs_diff(new.change.position?.file))
        };
        let (left, right) = (earlier.clone().next(), later.clone().next());
        distance(left).or(distance(right))?;

        let falls = |a: usize, b: usize| {
            self.log_order(&self.entries[a], &self.entries[b]) == Some(Ordering::Greater)
        };
        let at_failover = left.zip(right).is_some_and(|(left, right)| falls(left, right));
        let walk = |indexes: &mut dyn Iterator<Item = usize>, passes: Ordering| {
            let mut passed: Option<usize> = None;
            for index in indexes {
                let crosses = passed.is_some_and(|last| falls(last.min(index), last.max(index)));
                if crosses || self.log_order(&self.entries[index], new) != Some(passes) {
                    break;
                }
                passed = Some(index);
            }
            passed
        };
        let back = || walk(&mut earlier.clone(), Ordering::Greater);
        let forward = || walk(&mut later.clone(), Ordering::Less).map(|index| index + 1);
        let [to_left, to_right] = [left, right].map(|side| distance(side).unwrap_or(u64::MAX));
        let slot = match at_failover {
            true if to_left <= to_right => back(),
            true => forward(),
            false => back().or_else(forward),
        };
        Some(slot.unwrap_or(by_time))
    }
}
