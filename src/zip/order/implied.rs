//! Adds an implied change to its timeline, or takes one back. It was worked out from that
//! timeline, so it names the change that it follows.
//!
//! ```text
//! stored   insert 10:00    insert 10:00
//! new      delete 10:00, after the first     between them, though nothing else says so
//! ```

use super::timeline::Timeline;
use crate::model::transaction::Marks;
use crate::proto::Counters;
use crate::zip::entry::Entry;

impl<'a> Timeline<'a> {
    pub(super) fn add_implied(&mut self, new: Entry<'a>, counters: &mut Counters) {
        let identity = |Entry { change, .. }: &Entry| {
            (change.op, change.time, change.position, change.transaction().follows)
        };
        let slot = if new.change.marks().has(Marks::WITHDRAWS) {
            let is_it = |entry: &Entry| {
                entry.is_implied() && entry.withdrawn.is_none() && identity(entry) == identity(&new)
            };
            let Some(slot) = self.entries.iter().rposition(is_it) else { return };
            // It stays, for the readers that began before now.
            self.entries[slot].withdrawn = Some(new.serial);
            slot
        } else {
            let slot =
                if new.is_implied_here() { self.slot_by_anchor(&new) } else { self.slot(&new).0 };
            let slot = self.splice(slot, new);
            counters.after_complete += u64::from(Some(new.change.time) <= self.table_view.complete);
            slot
        };
        let next = (slot + 1..self.entries.len()).find(|&at| self.entries[at].withdrawn.is_none());
        next.inspect(|&next| self.link(next, counters));
        self.changed = true;
    }

    fn slot_by_anchor(&self, new: &Entry) -> usize {
        let follows = new.change.transaction().follows;
        let is_anchor = |entry: &Entry| entry.withdrawn.is_none() && entry.anchor() == follows;
        // One that is not in view is older.
        let by_time = || self.entries.partition_point(|entry| entry.effective < new.change.time);
        let slot = self.entries.iter().rposition(is_anchor).map_or_else(by_time, |at| at + 1);
        let is_passed = |entry: &&Entry| entry.is_implied_here() || entry.withdrawn.is_some();
        slot + self.entries.range(slot..).take_while(is_passed).count()
    }
}
