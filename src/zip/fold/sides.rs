//! What a fold does at the two sides of a rename. Each first takes the entries that come before it.
//!
//! ```text
//! giver   insert Oslo ─ update Lima ─ handover     gives both states, or for a swap Lima alone
//! heir    takeover ─ update Rome                   applies them, and goes on
//! ```

use anyhow::Result;

use super::passed::Passed;
use super::{Cause, Fold};
use crate::catalog::columns::Era;
use crate::model::change::Op;
use crate::model::packed::Unpacker;
use crate::model::time::Micros;
use crate::zip::entry::{Entry, entries};
use crate::zip::table_view::{Rename, TableView};
use crate::zip::tombstone::RangeTombstone;
use crate::zip::versions::Emit;
use crate::zip::visibility::Moment;

impl<'a> Fold<'a> {
    /// Makes it remember this key's states, for a name that it hands its past to.
    pub fn keep_past(&mut self) {
        self.past = Some(Vec::new());
    }

    /// The key's past, or else only its open row, at the handover.
    pub fn give(
        &mut self,
        Rename { link, carried }: &Rename,
        entries: &mut &[u8],
        emit: &mut Emit,
    ) -> Result<Vec<Passed>> {
        let handover = self.run_to(link.giver.tombstone, entries, emit)?;
        let mut given = self.past.clone().filter(|_| link.carries_past).unwrap_or_default();
        if !link.carries_past && self.has_row() && self.is_in(handover) {
            let mut moment = Moment::from(&handover.order_key);
            moment.time = moment.time.max(self.filter.clock());
            let mut open =
                self.state(moment, 0, if self.alive { Op::Snapshot } else { Op::Delete });
            for row in open.rows() {
                for (column, default) in &carried.defaults {
                    if row.is_absent(*column) {
                        row.set(*column, default.get());
                    }
                }
            }
            given.push(open);
        }
        self.tombstone(handover, emit).map(|()| given)
    }

    pub fn take_over(
        &mut self,
        Rename { link, .. }: &Rename,
        mut given: Vec<Passed>,
        entries: &mut &[u8],
        emit: &mut Emit,
    ) -> Result<()> {
        let table_view = self.table_view;
        if link.carries_past {
            self.inherited = std::mem::take(&mut given).into();
        }
        let takeover = self.run_to(link.heir.tombstone, entries, emit)?;
        let moment = Moment::from(&takeover.order_key);
        let era = table_view.columns.era(&takeover.order_key);
        match given.pop() {
            Some(open) => {
                let moment = Moment { time: open.moment.time, ..moment };
                self.previous = Some((takeover.shard.as_deref().unwrap_or(&table_view.name), 0));
                self.apply(&moment, era, Cause::Passed(&open, Some(takeover)), emit)
            }
            None if link.carries_past => self.inherit_through(Micros::MAX, emit),
            None if self.is_in(takeover) => {
                self.apply(&moment, era, Cause::Tombstone(takeover), emit)
            }
            None => Ok(()),
        }
    }

    /// Forgets the key, without its last versions.
    pub fn abandon(&mut self) {
        self.waiting.clear();
        self.waiting_entries.clear();
        (self.unsettled, self.alive, self.overlay) = (None, false, None);
        let _ = self.finish(&mut |_, _| Ok(()));
    }

    pub(super) fn state(&self, moment: Moment, era: Era, op: Op) -> Passed {
        let (overlay, damage) = (self.overlay.clone(), self.damage.clone());
        Passed { moment, era, op, row: self.row.clone(), overlay, damage }
    }

    /// Rows that were loaded under the new name take their places in the past by their times.
    pub(super) fn inherit_through(&mut self, time: Micros, emit: &mut Emit) -> Result<()> {
        while let Some(passed) = self.inherited.pop_front_if(|it| it.moment.time <= time) {
            self.previous = Some((&self.table_view.name, 0));
            self.apply(&passed.moment, passed.era, Cause::Passed(&passed, None), emit)?;
        }
        Ok(())
    }

    /// Applies all that comes before the range tombstone at this place, and steps over that.
    fn run_to(
        &mut self,
        place: usize,
        unread: &mut &[u8],
        emit: &mut Emit,
    ) -> Result<&'a RangeTombstone> {
        let TableView { tombstones, skew, .. } = self.table_view;
        let mut next = None;
        while let Some(entry) = entries(unread).next().transpose()? {
            if self.counts(&entry) {
                if tombstones[place].order_key.precedes(&(&entry).into(), *skew) {
                    next = Some(entry);
                    break;
                }
                self.entry(&entry, place, emit)?;
            }
            *unread = &unread[Entry::length(Unpacker(unread))? as usize..];
        }
        self.upcoming = None;
        next.inspect(|entry| self.approach(entry));
        (self.next_tombstone..place).try_for_each(|place| self.pass(place, None, emit))?;
        self.next_tombstone = place + 1;
        let moment = Moment::from(&tombstones[place].order_key);
        if !self.filter.is_newcomer(&moment) {
            self.release(Some(moment), emit)?;
        }
        Ok(&tombstones[place])
    }
}
