//! Forgets the changes past `keep_changes` that no version depends on, so that a timeline grows
//! with its key's versions. Every version stays as it was, also under any undo.
//!
//! ```text
//! stored   day 1: Oslo    day 2: Lima, Rome    day 3: Rome    day 4: Rome    day 5: Oslo
//! kept     day 1: Oslo    day 2: Rome                         day 4: Rome    day 5: Oslo
//! ```

use super::entry::Entry;
use super::order::images::unchanged;
use super::order::key::OrderKey;
use super::table_view::TableView;
use crate::model::cell::Token;
use crate::model::change::Op;
use crate::model::transaction::Marks;
use crate::proto::{Grain, Step, step};

pub struct Compactor<'a> {
    pub table_view: &'a TableView,
    pub steps: &'a [Step],
    /// Entries numbered below this have expired.
    pub before_serial: u64,
}

impl Compactor<'_> {
    /// `entries` are the oldest part of a timeline, and all of it if `whole`.
    pub fn thin<'e>(&self, entries: &[Entry<'e>], whole: bool) -> Vec<Entry<'e>> {
        // What is shown after a reverted change hangs on each one that follows.
        let is_reverted =
            |it: &Entry| self.table_view.reverts.iter().any(|rule| rule.selects(&it.change));
        if entries.iter().any(is_reverted) || self.has_reverted_tombstone(entries) {
            return entries.to_vec();
        }
        let daily = self.table_view.grain == Grain::Day;
        let entries = self.retain(entries, |previous, entry, later| {
            daily && self.is_superseded(previous, entry, &later[0])
        });
        let mut entries = self.retain(&entries, |previous, entry, later| {
            previous.is_some_and(|previous| self.is_mid_run(previous, entry, &later[0]))
                && (!daily || self.keeps_ignored_columns(&later[0], later.get(1)))
        });
        // A key that came and went within a day leaves nothing.
        let is_all = whole && self.table_view.steps.is_empty();
        if is_all && entries.len() == 1 && entries[0].change.op == Op::Delete && entries[0].opened {
            entries.clear();
        }
        entries
    }

    fn has_reverted_tombstone(&self, entries: &[Entry]) -> bool {
        let mut reverted = self.table_view.tombstones.iter().filter(|it| !it.reverts.is_empty());
        reverted.any(|it| entries.first().is_some_and(|first| first.effective <= it.order_key.time))
    }

    /// Drops each entry that `needless` picks, given the kept one before it and those after it.
    fn retain<'e>(
        &self,
        entries: &[Entry<'e>],
        needless: impl Fn(Option<&Entry>, &Entry, &[Entry]) -> bool,
    ) -> Vec<Entry<'e>> {
        let mut kept: Vec<Entry> = Vec::new();
        let mut dropped_insert = false;
        for (index, entry) in entries.iter().enumerate() {
            let later = &entries[index + 1..];
            let droppable = later.first().is_some_and(|next| self.interchangeable(entry, next))
                && !has_gap(entry, &later[0])
                && !may_be_pulled_back(entry, later)
                && !kept.last().is_some_and(is_pulled_back)
                && self.only_own_tombstones(kept.last(), entry, &later[0])
                && needless(kept.last(), entry, later);
            if !droppable {
                let ends_unseen = dropped_insert && entry.change.op == Op::Delete;
                kept.push(Entry { opened: entry.opened || ends_unseen, ..*entry });
                dropped_insert = false;
            } else if let Some(previous) = kept.last_mut() {
                let own =
                    self.table_view.tombstones.iter().filter(|tombstone| tombstone.brought(entry));
                let serials =
                    own.map(|tombstone| tombstone.order_key.serial + 1).chain([entry.confirmed]);
                previous.confirmed = serials.fold(previous.confirmed, u64::max);
            } else {
                dropped_insert |= entry.change.op == Op::Insert;
            }
        }
        kept
    }

    /// Whether no rule, setting or schema change, past or undone, can tell the two apart.
    fn interchangeable(&self, a: &Entry, b: &Entry) -> bool {
        let table_view = self.table_view;
        let plain = |entry: &Entry| {
            entry.serial < self.before_serial
                && !entry.is_moved()
                && entry.echo.is_none()
                && entry.change.marks() == Marks::default()
                && !table_view.is_strangers(entry.layout)
                // It may be what shows that its shard holds the row.
                && !(table_view.is_sharded && entry.change.op != Op::Update)
                && !matches!(entry.change.op, Op::Adopt | Op::Retire)
                && entry.change.row.iter().all(|cell| cell.token != Token::Absent)
        };
        let parts = |time| (a.effective <= time) != (b.effective <= time);
        let step_parts = |step: &Step| {
            (a.serial < step.serial) != (b.serial < step.serial)
                || matches!(step.kind, Some(step::Kind::Rewind(rewind)) if parts(rewind.to))
        };
        plain(a)
            && plain(b)
            && a.layout == b.layout
            && table_view.columns.era(&a.into()) == table_view.columns.era(&b.into())
            && std::ptr::eq(table_view.ignored(a.serial), table_view.ignored(b.serial))
            && !table_view.covered.is_some_and(parts)
            && !self.steps.iter().any(step_parts)
            && !self.is_ruled(a)
            && !self.is_ruled(b)
            && !self.changes_a_masked_column(a, b)
    }

    /// A hidden change stays, so that its repeat is still recognised.
    fn is_ruled(&self, entry: &Entry) -> bool {
        self.table_view.holds.iter().any(|hold| {
            let undone = entry.effective > hold.to && entry.serial < hold.since;
            hold.end.as_ref().map_or(undone || entry.serial >= hold.since, |end| {
                (end.resume.discard && undone) || end.skips(entry.effective)
            })
        })
    }

    fn changes_a_masked_column(&self, a: &Entry, b: &Entry) -> bool {
        let columns = &self.table_view.columns;
        let ends = self.table_view.holds.iter().filter_map(|hold| hold.end.as_ref());
        let mut masked =
            ends.flat_map(|end| &end.resume.columns).flat_map(|name| columns.named(name));
        masked.any(|masked| {
            let cells = a.change.row.iter().zip(b.change.row.iter());
            // A delete lifts the mask, and so does a snapshot or a load.
            a.change.op.removes()
                || !a.is_logged()
                || columns.mapping(a.layout, columns.era(&a.into())).is_none_or(|mapping| {
                    cells
                        .zip(&mapping.cells)
                        .any(|((a, b), (column, _))| column == masked && a != b)
                })
        })
    }

    /// Whether the range tombstones between `previous` and `next` all found the row, with `entry` or `next`.
    fn only_own_tombstones(&self, previous: Option<&Entry>, entry: &Entry, next: &Entry) -> bool {
        let tombstones = &self.table_view.tombstones;
        let before = |entry: &Entry| {
            let order_key = OrderKey::from(entry);
            tombstones.partition_point(|tombstone| {
                tombstone.order_key.precedes(&order_key, self.table_view.skew)
            })
        };
        let (from, middle) = (before(previous.unwrap_or(entry)), before(entry));
        let found_row =
            |(index, tombstone): (usize, &super::tombstone::RangeTombstone)| match index < middle {
                true => {
                    tombstone.brought(entry)
                        || previous.is_some_and(|p| tombstone.is_confirmed(p.confirmed))
                }
                false => tombstone.brought(next) || tombstone.is_confirmed(entry.confirmed),
            };
        // A range tombstone with no position can precede an entry and not its successor. Then it is the
        // entry that gives the range tombstone its place.
        middle <= before(next)
            && tombstones.iter().enumerate().take(before(next)).skip(from).all(found_row)
    }

    /// A later change of the same day leaves the same row with or without it.
    fn is_superseded(&self, previous: Option<&Entry>, entry: &Entry, next: &Entry) -> bool {
        let starts_afresh = |entry: &Entry| matches!(entry.change.op, Op::Insert | Op::Delete);
        let was_dead = previous.is_none_or(|previous| previous.change.op.removes());
        self.table_view.same_day(entry.effective, next.effective)
            && (!starts_afresh(entry) || starts_afresh(next) || was_dead)
    }

    /// A version shows the ignored columns of its last day, so `next` can stand in for its
    /// predecessor only if nothing more happens to the row on its own day.
    fn keeps_ignored_columns(&self, next: &Entry, after: Option<&Entry>) -> bool {
        let table_view = self.table_view;
        let later_that_day =
            |time| time >= next.effective && table_view.same_day(next.effective, time);
        // Only the log shows that the log has moved on.
        let ends_the_day = |after: &Entry| {
            !later_that_day(after.effective) && (after.is_logged() || next.is_loaded())
        };
        let mut tombstones =
            table_view.tombstones.iter().filter(|tombstone| !tombstone.brought(next));
        !table_view.ignored(next.serial).contains(&true)
            || (after.is_some_and(ends_the_day)
                && !tombstones.any(|tombstone| later_that_day(tombstone.order_key.time)))
    }

    /// The first and the last of a run of unchanged rows say all that the run does.
    fn is_mid_run(&self, previous: &Entry, entry: &Entry, next: &Entry) -> bool {
        [previous, entry, next].iter().all(|entry| !entry.change.op.removes())
            && entry.change.op != Op::Insert
            && self.interchangeable(previous, entry)
            && unchanged(self.table_view, previous, entry)
            && unchanged(self.table_view, entry, next)
    }
}

/// A change that is missing between them may yet come. It would take its time from `entry`, and
/// close a version that shows `entry`'s ignored columns.
fn has_gap(entry: &Entry, next: &Entry) -> bool {
    next.gap || (next.change.op == Op::Insert && !entry.change.op.removes())
}

/// A change that is still to come may pull the snapshots after `entry` back as far as its time.
fn may_be_pulled_back(entry: &Entry, later: &[Entry]) -> bool {
    entry.is_logged() && later[0].is_snapshot() && !later.iter().any(Entry::is_logged)
}

/// Such a snapshot row takes its time from the change after it.
fn is_pulled_back(entry: &Entry) -> bool {
    entry.is_snapshot() && entry.effective < entry.change.time
}
