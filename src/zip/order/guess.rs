//! Places a change where order keys cannot: it has no position, shares its position with others,
//! or may be of another log.
//!
//! The order within a partition, and the before images, are then the evidence. A change belongs
//! where it found the row as its predecessor left it, and left it as its successor found it.
//!
//! ```text
//! stored   insert A    C → D
//! new      A → C                   between them: two links hold there, and none at the end
//! ```

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::log::{LONGEST_STATEMENT, LONGEST_WAIT};
use super::timeline::{REACH, Timeline};
use crate::model::time::DAY;
use crate::proto::Counters;
use crate::zip::entry::{Entry, partition};

impl Timeline<'_> {
    /// Whether it goes after the newest change of its partition although its position is lower,
    /// or its clock earlier: no walk by position crosses a failover, and in a compressed
    /// transaction each event numbers its rows afresh.
    pub(super) fn follows_regardless(&self, new: &Entry, by_position: Option<usize>) -> bool {
        let Some(last) = self.last_streamed().filter(|last| last.shares_stream(new)) else {
            return false;
        };
        let Some((its, own)) = self.places(last, new) else { return false };
        let continues = || self.continues(Some(last), new);
        if self.goes_on_from(last, new) || self.follows_around_snapshot(last, new) {
            return true;
        }
        if self.shares_event(last, new) {
            let fits_better = |slot| self.fit(new, self.entries.len()) > self.fit(new, slot);
            return last.is_logged()
                && new.is_logged()
                && new.change.time >= last.change.time
                && continues()
                && by_position.is_some_and(fits_better);
        }
        let files = its.position.zip(own.position).filter(|(its, own)| its.may_share_server(own));
        files.is_some_and(|(last, new)| last.file < new.file || !its.is_near(&own))
            && its.by_gtid(&own) != Some(Ordering::Greater)
            && new.change.time >= last.effective - self.table_view.skew
            && continues()
    }

    /// A snapshot's row names no server, and an incremental one's clock may lag any distance. So
    /// neither may seem to go on from the changes before it, but its partition's order holds.
    fn follows_around_snapshot(&self, last: &Entry, new: &Entry) -> bool {
        let is_incremental = new.is_snapshot() && !new.change.transaction().is_whole_snapshot;
        let least = if partition(new.stream).is_some() { 0 } else { LONGEST_STATEMENT };
        (is_incremental || last.is_snapshot())
            && new.change.position.is_some()
            && new.change.time - last.change.time > least
    }

    /// Whether the partition, the position and the images all put it next, whatever its clock.
    fn goes_on_from(&self, last: &Entry, new: &Entry) -> bool {
        partition(new.stream).is_some()
            && (last.is_snapshot() || self.in_one_file(last, new).is_some())
            && self.log_order(last, new) == Some(Ordering::Less)
            && self.continues(Some(last), new)
    }

    /// Whether a change with no position, which is older by the clock than the skew allows, is
    /// that of a long statement: it found the newest row, and fits no better at its own time.
    pub(super) fn has_waited(&self, new: &Entry, by_time: usize) -> bool {
        self.entries.back().is_some_and(|last| {
            let waited = last.effective - new.change.time;
            // Files may be given in any order, but a partition is never shuffled.
            let wins_tie = partition(new.stream).is_some() && waited <= LONGEST_WAIT;
            (self.table_view.skew + 1..=DAY).contains(&waited)
                && last.is_logged()
                && new.is_logged()
                && last.shares_stream(new)
                && self.continues(Some(last), new)
                && self.fit(new, self.entries.len()) + i32::from(wins_tie) > self.fit(new, by_time)
        })
    }

    /// Puts the rows of the event at `slot` in the order of their numbers, if their images agree
    /// with that and not with the order that they have. They then only arrived out of order, and
    /// were not compressed.
    pub(super) fn restore_row_order(&mut self, slot: usize, counters: &mut Counters) {
        let Some(&new) = self.entries.get(slot) else { return };
        let is_its = |&at: &usize| {
            self.entries[at].is_logged() && self.shares_event(&self.entries[at], &new)
        };
        let Some(first) = (0..=slot).rev().take(REACH).take_while(is_its).last() else { return };
        let end = (slot..self.entries.len()).take(REACH).take_while(is_its).count() + slot;
        let row = |entry: &Entry| entry.change.position.map(|at| at.row);
        if self.entries.range(first..end).is_sorted_by_key(row) {
            return;
        }
        let mut rows: Vec<Entry> = self.entries.range(first..end).copied().collect();
        let is_chain =
            |rows: &[Entry]| rows.windows(2).all(|pair| self.continues(Some(&pair[0]), &pair[1]));
        let previous = self.entries.range(..first).next_back();
        let previous = previous.filter(|it| !self.truncated_between(it.serial, &rows[0]));
        if is_chain(&rows) && self.continues(previous, &rows[0]) {
            return;
        }
        rows.sort_by_key(row);
        if is_chain(&rows) && rows.windows(2).all(|pair| row(&pair[0]) < row(&pair[1])) {
            self.entries.drain(first..end);
            for (slot, entry) in (first..).zip(rows) {
                self.splice(slot, Entry { effective: entry.change.time, ..entry });
            }
            (first..=end).for_each(|slot| self.link(slot, counters));
        }
    }

    /// The log and the clock disagree: a statement that waited, or a failover.
    pub(super) fn settle_dispute(
        &self,
        new: &Entry,
        by_position: usize,
        by_time: usize,
    ) -> (usize, bool) {
        let falls = by_position < by_time;
        let disputed = self.entries.range(by_position.min(by_time)..by_position.max(by_time));
        let streamed = disputed.filter(|entry| !entry.is_loaded());
        let Some((first, last)) = streamed.clone().next().zip(streamed.clone().next_back()) else {
            return (by_time, true);
        };
        let (furthest, skew) = (if falls { first } else { last }, self.table_view.skew);
        let apart = furthest.effective.abs_diff(new.change.time);
        let is_slight = apart <= skew as u64;
        let fit = self.fit(new, by_time).cmp(&self.fit(new, by_position));
        // The partition's order sides with whichever makes the change the newest.
        let ends_its_stream = |slot: usize| {
            let last = self.entries.iter().rposition(|entry| !entry.is_loaded());
            last.is_some_and(|last| last < slot && self.entries[last].shares_stream(new))
        };
        let looks_like_failover = match is_slight {
            true => fit.is_gt() && self.in_one_file(last, new).is_none(),
            false => fit.is_ge(),
        };
        if looks_like_failover && ends_its_stream(by_time) {
            return (by_time, !is_slight && fit.is_gt());
        }
        let places = self.places(furthest, new);
        let follows = || fit.is_eq() || self.continues(self.last_streamed(), new);
        let position_wins = self.in_one_file(furthest, new).is_some()
            || places.is_some_and(|(its, own)| its.outweighs_clock(&own, apart, skew))
            || (!falls && !is_slight && streamed.clone().all(Entry::is_snapshot))
            || (!is_slight && ends_its_stream(by_position) && follows())
            || fit.is_lt()
            || (is_slight && fit.is_eq());
        if position_wins { (by_position, true) } else { (by_time, !is_slight && fit.is_gt()) }
    }

    pub(super) fn slot_by_images(
        &self,
        new: &Entry,
        by_time: usize,
        within: RangeInclusive<usize>,
    ) -> (usize, bool) {
        let (time, skew) = (new.change.time, self.table_view.skew);
        let by_time = by_time.clamp(*within.start(), *within.end());
        let passable = |index: &usize| {
            let entry = &self.entries[*index];
            // A bootstrap's clock says nothing of the changes that it held back.
            let held_back =
                entry.is_snapshot() && entry.shares_stream(new) && self.continues(Some(entry), new);
            held_back || (!entry.is_loaded() && entry.effective.abs_diff(time) <= skew as u64)
        };
        let first = (*within.start()..by_time).rev().take(REACH).take_while(passable).last();
        let last = (by_time..*within.end()).take(REACH).take_while(passable).last();
        let (mut first, mut last) = (first.unwrap_or(by_time), last.map_or(by_time, |at| at + 1));

        let newest = self.last_streamed();
        if newest.is_some_and(|newest| time >= newest.effective - skew) {
            let own_stream = |index: &usize| {
                self.entries[*index].shares_stream(new) && !self.entries[*index].is_loaded()
            };
            first = (first..*within.end()).rfind(own_stream).map_or(first, |index| index + 1);
            last = last.max(first);
        }
        let fits: Vec<i32> = (first..=last).map(|slot| self.fit(new, slot)).collect();
        let best = fits.iter().max();
        let fittest = (first..=last).filter(|slot| Some(&fits[slot - first]) == best);
        let slot = fittest.clone().min_by_key(|slot| slot.abs_diff(by_time)).unwrap_or(by_time);
        (slot, fittest.count() == 1)
    }

    /// How many more links between before and after images hold with the change at `slot`.
    fn fit(&self, new: &Entry, slot: usize) -> i32 {
        let links = |a, b: Option<&Entry>| i32::from(b.is_some_and(|b| self.continues(a, b)));
        let previous = slot.checked_sub(1).map(|index| &self.entries[index]);
        let next = self.entries.get(slot);
        links(previous, Some(new)) + links(Some(new), next) - links(previous, next)
    }
}
