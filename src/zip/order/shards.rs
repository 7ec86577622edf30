//! Places a change among other shards' changes to its key, whose images do not lead to its own.
//!
//! ```text
//! users_0   insert 10:00 ───────────── update 10:03     its own shard's say between which two
//! users_1                 delete 10:02                  the clock says where between them
//! ```

use std::cmp::Ordering;

use super::log::Place;
use super::timeline::{REACH, Timeline};
use crate::zip::entry::Entry;

impl Timeline<'_> {
    /// As `slot`. `None` if no other shard's change is near.
    pub(super) fn slot_among_shards(&self, new: &Entry, by_time: usize) -> Option<(usize, bool)> {
        let near = by_time.saturating_sub(REACH)..self.entries.len().min(by_time + REACH);
        let is_own = |&at: &usize| !self.is_from_another_shard(&self.entries[at], new);
        let own = Vec::from_iter(near.clone().filter(is_own));
        if own.len() == near.len() {
            return None;
        }
        let alone =
            Timeline::new(self.table_view, own.iter().map(|&at| self.entries[at]).collect());
        let (slot, is_decided) = alone.slot(new);
        let first = slot.checked_sub(1).map_or(near.start, |previous| own[previous] + 1);
        let last = own.get(slot).copied().unwrap_or(near.end);

        // Two servers may have one id and one file number, so positions only break the clock's ties.
        let place = Place::from(&new.change);
        let order = |&at: &usize| {
            let (other, skew) = (&self.entries[at], self.table_view.skew);
            match other.effective.cmp(&new.change.time) {
                Ordering::Equal => Place::from(&other.change).compare(&place, skew),
                order => Some(order),
            }
        };
        let first =
            first + (first..last).take_while(|at| order(at) == Some(Ordering::Less)).count();
        let later = (first..last).rev().take_while(|at| order(at) == Some(Ordering::Greater));
        let (slot, _) = self.slot_by_images(new, by_time, first..=last - later.count());
        Some((slot, is_decided || own.is_empty()))
    }
}
