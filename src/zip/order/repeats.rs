//! Whether a change that looks like a stored one is a repeat.
//!
//! ```text
//! stored   A → B (offset 100)   B → A (offset 200)
//! new      A → B (offset 100)   a repeat
//! new      A → B (offset 300)   made again
//! new      A → B (no position)  either, so it is applied
//! ```

use std::cmp::Ordering;

use super::images::identical;
use super::timeline::{REACH, Timeline};
use crate::zip::entry::Entry;

impl<'a> Timeline<'a> {
    /// The newest change that this one may repeat, and whether their positions or GTIDs agree.
    pub(super) fn twin(&mut self, new: &Entry) -> Option<(bool, Entry<'a>)> {
        let candidates = self.twins.candidates(&self.entries, new).into_iter();
        let twins = candidates.filter(|entry| !entry.is_implied()).filter_map(|entry| {
            let is_proven = self.may_repeat(&entry, new)?;
            identical(self.table_view, &entry, new).then_some((is_proven, entry))
        });
        twins.max_by_key(|(proven, twin)| (*proven, twin.serial))
    }

    /// Whether the places of two changes prove a repeat. `None` if they rule one out.
    fn may_repeat(&self, entry: &Entry, new: &Entry) -> Option<bool> {
        let (its, own) = self.places(entry, new)?;
        // Before 3.7, Debezium numbers a transaction's rows afresh when it restarts within it.
        let rows = entry.change.transaction().row.zip(new.change.transaction().row);
        if self.shares_event(entry, new) && rows.is_some_and(|(its, own)| its == own) {
            return Some(true);
        }
        if rows.is_some() && its.by_gtid(&own) == Some(Ordering::Equal) {
            let numbers = [its, own].map(|place| place.position.map(|at| at.row));
            return (numbers[0] == numbers[1]).then_some(true);
        }
        // Two servers' files may have one number, so the offsets in a transaction prove nothing.
        if self.may_be_copy(entry, new) {
            return Some(false);
        }
        let is_proven = its.in_one_file(&own).is_some() || its.by_gtid(&own).is_some();
        // After a failover the same change is in a far file. In the next one it was made again.
        (!its.is_apart_from(&own) && (is_proven || !its.is_near(&own))).then_some(is_proven)
    }

    /// A to B, back, and to B again within a second looks just like a repeat. Taking it for new is
    /// safe: if it was a repeat, the rest of the repeat follows and ends on the same row.
    pub(super) fn may_have_happened_again(&self, new: &Entry, proven: bool, serial: u64) -> bool {
        let Some(last) = self.last_streamed() else {
            return false;
        };
        let in_reach = match proven {
            true if new.change.transaction().row.is_some() => false,
            // All the rows of a compressed transaction share one position.
            true => self.log_order(last, new) == Some(Ordering::Equal) || self.is_compressed(new),
            false => {
                last.echo.is_some() || new.change.time >= last.effective - self.table_view.skew
            }
        };
        let gtids = last.change.transaction().gtid.zip(new.change.transaction().gtid);
        // A TRUNCATE's repeat is dropped, so a repeat that spans one would not end on the same row.
        in_reach
            && gtids.is_none_or(|(its, own)| its == own)
            && !self.truncated_between(serial, new)
            && !new.is_snapshot()
            && last.shares_stream(new)
            && !identical(self.table_view, last, new)
            && self.continues(Some(last), new)
    }

    /// Whether the newest changes are of its event, and their rows show that it holds several.
    fn is_compressed(&self, new: &Entry) -> bool {
        let own = self.entries.iter().rev().take(REACH).take_while(|it| self.shares_event(it, new));
        let rows = own.filter(|it| it.is_logged()).filter_map(|it| it.change.position);
        !rows.is_sorted_by(|a, b| a.row > b.row)
    }
}
