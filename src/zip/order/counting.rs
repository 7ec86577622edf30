//! Counts what a change does as it joins its timeline.
//!
//! ```text
//! stored   insert Oslo
//! new      Lima → Rome     a gap, as no change gave Lima; one version closed and one opened
//! new      Oslo → Lima     late, and the gap is filled
//! ```

use super::images::{differs_from_open, is_gap, unchanged};
use super::timeline::Timeline;
use crate::model::change::Op;
use crate::model::transaction::Marks;
use crate::proto::{Counters, Grain};
use crate::zip::entry::Entry;
use crate::zip::table_view::TableView;

impl Timeline<'_> {
    fn is_covered(&self, entry: &Entry) -> bool {
        !entry.is_loaded() && Some(entry.effective) <= self.table_view.covered
    }

    /// Whether `next` should have found the row just as `previous` shows it.
    fn is_witness(&self, previous: &Entry, next: &Entry) -> bool {
        let is_bootstrap = previous.is_snapshot() && previous.change.position.is_none();
        !is_bootstrap
            && !previous.change.marks().has(Marks::FILLS)
            && !self.is_from_another_shard(previous, next)
    }

    #[inline]
    pub(super) fn is_from_another_shard(&self, a: &Entry, b: &Entry) -> bool {
        let view = self.table_view;
        a.layout != b.layout
            && !a.is_loaded()
            && !b.is_loaded()
            && (view.source(a.layout) != view.source(b.layout)
                || view.is_strangers(a.layout) != view.is_strangers(b.layout))
    }

    /// Notes whether the before image at `slot` is unlike its predecessor's row.
    #[inline]
    pub(super) fn link(&mut self, slot: usize, counters: &mut Counters) {
        let Some(entry) = self.entries.get(slot) else { return };
        let previous = self.entries.range(..slot).rfind(|it| it.withdrawn.is_none());
        let gap = previous.is_some_and(|previous| {
            is_gap(self.table_view, previous, entry)
                && !self.is_covered(entry)
                && !entry.is_implied()
                && self.is_witness(previous, entry)
        });
        // A row that is moving between shards is the same in both.
        let contests = self.table_view.is_sharded
            && matches!(entry.change.op, Op::Insert | Op::Snapshot)
            && previous.is_some_and(|it| {
                self.is_from_another_shard(it, entry)
                    && differs_from_open(self.table_view, it, entry)
            });
        if contests != entry.contests {
            counters.contested += u64::from(contests);
            *counters.open_contests.get_or_insert(0) += if contests { 1 } else { -1 };
            counters.contested_since = counters
                .contested_since
                .into_iter()
                .chain(contests.then_some(entry.effective))
                .min();
            self.entries[slot].contests = contests;
        }
        let was = std::mem::replace(&mut self.entries[slot].gap, gap);
        counters.gaps += u64::from(gap && !was);
        counters.gaps_filled += u64::from(was && !gap);
    }

    /// Links the new entry at `slot` to its neighbours, and counts it.
    pub(super) fn count(&mut self, slot: usize, counters: &mut Counters) {
        self.link(slot, counters);
        self.link(slot + 1, counters);
        let (table_view, new) = (self.table_view, &self.entries[slot]);
        let previous = slot.checked_sub(1).map(|index| &self.entries[index]);
        let (is_covered, mut opened) = (self.is_covered(new), new.opened);
        let confirmed = previous.unwrap_or(new).confirmed;
        counters.late +=
            u64::from(slot + 1 < self.entries.len() && !new.is_loaded() && !is_covered);
        counters.after_complete +=
            u64::from(Some(new.effective) <= table_view.complete && !is_covered);
        if is_covered {
            counters.covered += 1;
        } else if table_view.is_held() {
            counters.held += 1;
        } else {
            opened |= count_versions(table_view, previous, new, counters);
        }
        let new = &mut self.entries[slot];
        (new.confirmed, new.opened) = (confirmed, opened);
    }
}

/// Counts the versions that a change opens and closes as it arrives. One that a later change of
/// the same day takes back has still been opened. Returns its `opened`.
fn count_versions(
    table_view: &TableView,
    previous: Option<&Entry>,
    new: &Entry,
    counters: &mut Counters,
) -> bool {
    let alive = previous.filter(|previous| !previous.change.op.removes());
    let opened_today = alive.is_some_and(|previous| {
        table_view.grain == Grain::Day
            && previous.opened
            && table_view.same_day(previous.effective, new.effective)
    });
    if new.change.op.removes() {
        counters.closed += u64::from(alive.is_some());
        return false;
    }
    let opens = !opened_today && !alive.is_some_and(|it| unchanged(table_view, it, new));
    counters.opened += u64::from(opens);
    counters.closed += u64::from(opens && alive.is_some());
    opened_today || opens
}
