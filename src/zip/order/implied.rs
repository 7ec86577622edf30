//! Adds an implied change to its timeline, or takes one back. It was worked out from that
//! timeline, so it names the change that it follows.
//!
//! ```text
//! stored   insert 10:00    insert 10:00
//! new      delete 10:00, after the first     between them, though nothing else says so
//! ```

use std::cmp::Ordering;
use std::collections::HashMap;

use super::timeline::Timeline;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::Counters;
use crate::zip::entry::Entry;

impl Entry<'_> {
    /// Whether it is no evidence of another's place: it has been withdrawn, or it is a move to a new
    /// primary key, which follows the key's last change even if that overtook the DDL.
    pub(super) fn may_mislead(&self) -> bool {
        self.withdrawn.is_some()
            || (self.is_implied_here() && self.change.marks().has(Marks::NEW_KEY))
    }
}

impl<'a> Timeline<'a> {
    /// Places a change without the entries that may mislead, and then puts them back.
    pub(super) fn set_aside(&mut self, new: &Entry, place: impl FnOnce(&mut Self)) {
        let (mut aside, mut previous) = (HashMap::<_, Vec<Entry>>::new(), None);
        let names_its_place = new.is_implied_here() || new.change.marks().has(Marks::WITHDRAWS);
        self.entries.retain(|entry| {
            let is_aside = entry.withdrawn.is_some() || (entry.may_mislead() && !names_its_place);
            match is_aside {
                true => aside.entry(previous).or_default().push(*entry),
                false => previous = Some(entry.serial),
            }
            !is_aside
        });
        place(self);
        let mut previous: Option<Entry> = None;
        for next in std::mem::take(&mut self.entries).into_iter().map(Some).chain([None]) {
            let least = previous.map_or(Micros::MIN, |it| it.effective);
            let most = next.map_or(Micros::MAX, |it| it.effective);
            let mut between = aside.remove(&previous.map(|it| it.serial)).unwrap_or_default();
            if next.is_some_and(|it| it.serial == new.serial) {
                let is_later = |it: &Entry| {
                    it.change.time > new.change.time
                        || self.log_order(it, new) == Some(Ordering::Greater)
                };
                let first = between.iter().position(is_later).unwrap_or(between.len());
                aside.insert(Some(new.serial), between.split_off(first));
            }
            let fitted =
                |it: Entry<'a>| Entry { effective: it.effective.min(most).max(least), ..it };
            self.entries.extend(between.into_iter().map(fitted).chain(next));
            previous = next;
        }
    }

    pub(super) fn add_implied(&mut self, new: Entry<'a>, counters: &mut Counters) {
        let identity = |Entry { change, .. }: &Entry| {
            (change.op, change.time, change.position, change.transaction().follows)
        };
        let slot = if new.change.marks().has(Marks::WITHDRAWS) {
            let is_it = |entry: &Entry| entry.is_implied() && identity(entry) == identity(&new);
            let Some(slot) = self.entries.iter().rposition(is_it) else { return };
            // It stays, for the readers that began before now.
            self.entries[slot].withdrawn = Some(new.serial);
            self.may_mislead = true;
            slot
        } else {
            let slot =
                if new.is_implied_here() { self.slot_by_anchor(&new) } else { self.slot(&new).0 };
            let slot = self.splice(slot, new);
            self.may_mislead |= new.may_mislead();
            counters.after_complete += u64::from(Some(new.change.time) <= self.table_view.complete);
            slot
        };
        self.link(slot + 1, counters);
        self.changed = true;
    }

    fn slot_by_anchor(&self, new: &Entry) -> usize {
        let follows = new.change.transaction().follows;
        let is_anchor = |entry: &Entry| entry.anchor() == follows;
        // One that is not in view is older.
        let by_time = || self.entries.partition_point(|entry| entry.effective < new.change.time);
        let slot = self.entries.iter().rposition(is_anchor).map_or_else(by_time, |at| at + 1);
        slot + self.entries.range(slot..).take_while(|entry| entry.is_implied_here()).count()
    }
}
