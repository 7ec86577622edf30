//! Applies a change to a key whose row the history shows otherwise than the source has it, or is
//! about to: one that a revert or a column skip takes out.

use super::{Cause, Fold};
use crate::catalog::columns::Era;
use crate::model::change::Op;
use crate::model::row::Row;
use crate::model::transaction::Marks;
use crate::proto::table_event::Kind;
use crate::zip::damage::Spot;
use crate::zip::overlay::{Overlay, Turn, blend};

impl<'a> Fold<'a> {
    #[inline]
    pub(super) fn may_be_apart(&self, cause: Cause<'a, '_>) -> bool {
        self.table_view.has_rules
            && (self.overlay.is_some()
                || !self.filter.masking.is_empty()
                || matches!(cause, Cause::Passed(..))
                || self.has_new_key()
                || self.selecting(cause).next().is_some())
    }

    /// Its row was moved here as the history showed it.
    fn has_new_key(&self) -> bool {
        self.alive && self.previous_change.is_some_and(|(marks, _)| marks.has(Marks::NEW_KEY))
    }

    /// The places of the rules that select it. An echo shares the fate of the change it looks like.
    fn selecting(&self, cause: Cause<'a, '_>) -> impl Iterator<Item = usize> {
        let rules = self.table_view.reverts.iter().enumerate();
        let selecting = rules.filter(move |&(place, rule)| match cause {
            Cause::Entry(entry) => {
                let is_copy = |&twin: &u64| {
                    entry.change.transaction().id.is_none()
                        && entry.change.transaction().gtid.is_none()
                        && self.reverted.contains(&(twin, place))
                };
                rule.selects(&entry.change) || entry.echo.as_ref().is_some_and(is_copy)
            }
            Cause::Tombstone(tombstone) => tombstone.reverts.contains(&place),
            Cause::Passed(..) => false,
        });
        selecting.map(|(place, _)| place)
    }

    /// `op` is what happens to the source's row, with any new one in `spare`. Returns what happens
    /// to the row that is shown.
    #[cold]
    pub(super) fn keep_apart(
        &mut self,
        op: Option<Op>,
        cause: Cause<'a, '_>,
        era: Era,
    ) -> Option<Op> {
        let (row, spare) = (std::mem::take(&mut self.row), std::mem::take(&mut self.spare));
        let old = self.alive.then_some(&row);
        let new = op.map_or(old, |op| (!op.removes()).then_some(&spare));
        let mut overlay = self.overlay.take().unwrap_or_else(|| Overlay::of(old));
        let is_blurred = !matches!(op, Some(Op::Insert | Op::Update));
        let turn = Turn { old, new, is_blurred };
        let shows = match cause {
            Cause::Tombstone(it) if it.kind == Kind::Schema => {
                let columns = &self.table_view.columns;
                overlay.shown.as_mut().is_some_and(|row| it.convert(row, columns, era))
            }
            _ if op.is_none() => false,
            Cause::Passed(passed, _) if passed.overlay.is_some() || overlay.is_inherited => {
                let shown = passed.overlay.as_ref().map_or(new, |it| it.shown.as_ref());
                overlay = Overlay { shown: shown.cloned(), is_inherited: true };
                true
            }
            _ => {
                overlay.is_inherited = false;
                self.turn(&mut overlay, turn, cause, era)
            }
        };
        if let Cause::Passed(passed, _) = cause {
            self.damage = passed.damage.clone().or(self.damage.take());
        }
        let shown_op = match (&overlay.shown, op) {
            (None, _) => Op::Delete,
            (_, Some(op)) if !op.removes() => op,
            _ => Op::Update,
        };
        let is_equal = overlay.equals(new);
        // A change to a row that was never apart counts as it would have, even if it alters nothing.
        let is_plain = is_equal && op.is_some_and(|op| op.is_loaded() || op == Op::Snapshot);
        self.overlay = (!is_equal).then_some(overlay);
        (self.row, self.spare) = (row, spare);
        (shows || is_plain).then_some(shown_op)
    }

    /// Returns whether it may show.
    fn turn(&mut self, overlay: &mut Overlay, turn: Turn, cause: Cause<'a, '_>, era: Era) -> bool {
        let view = self.table_view;
        let image = self.image(cause, era);
        let [by_image, by_row] =
            [[image.as_ref(), turn.old], [turn.old, image.as_ref()]].map(first_known);
        // What it did itself, and what has happened since the last change that was applied.
        let [own, since] = [&by_image, &by_row].map(|old| Turn { old: old.as_ref(), ..turn });
        let mut places = Vec::from_iter(self.selecting(cause));
        let entry = if let Cause::Entry(entry) = cause { Some(entry) } else { None };
        places.retain(|&place| view.reverts[place].applies(entry, own.old, own.new));
        let rules = Vec::from_iter(places.iter().map(|&place| &view.reverts[place]));
        let watched = rules.iter().find(|rule| Some(rule.sequence) == view.watched);
        if own.old.is_none() && matches!(cause, Cause::Entry(it) if it.change.op == Op::Update) {
            if watched.is_some() {
                self.damage.get_or_insert_default().is_blind = true;
            }
            return overlay.follow(turn, |_| false);
        }
        let is_skipped = |column: usize| {
            since.alters(column)
                && self.filter.masking.iter().any(|&it| view.holds[it].masks(&view.columns, column))
        };
        let skipped = Vec::from_iter((0..view.columns.all.len()).map(is_skipped));
        // What a hidden change did to a column does not end its mask.
        let stays = Vec::from_iter((0..skipped.len()).map(|column| {
            let is_apart = turn.old.is_some_and(|old| overlay.is_apart(column, old));
            self.has_hidden && is_apart && !own.alters(column)
        }));
        // Under a new key, only the image tells what the source had.
        let turn = if self.has_new_key() { own } else { turn };
        if rules.is_empty() && !skipped.contains(&true) {
            return self.keep(overlay, turn, cause, &stays);
        }

        if let Some(rule) = watched {
            let is_new = !rules.iter().any(|it| it.sequence != rule.sequence && it.covers(rule));
            self.damage.get_or_insert_default().note(spot(cause), own, |it| rule.takes(it), is_new);
        }
        if let Some(entry) = entry {
            self.reverted.extend(places.iter().map(|&place| (entry.serial, place)));
        }
        self.taken_out += rules.len() as u64;
        self.skipped_values += skipped.iter().filter(|&&is| is).count() as u64;
        let before = match rules.is_empty() || self.has_hidden {
            true if !self.has_new_key() => since,
            _ => own,
        };
        let shows = before.old.is_some_and(|found| overlay.find(turn.old, found));
        let is_kept =
            |it: usize| skipped[it] || stays[it] || rules.iter().any(|rule| rule.takes(it));
        (rules.iter().all(|rule| rule.columns.is_some()) && overlay.follow(before, is_kept))
            || shows
    }

    /// The source's row before an update or a delete, as the change itself tells it.
    fn image(&self, cause: Cause<'a, '_>, era: Era) -> Option<Row> {
        let Cause::Entry(entry) = cause else { return None };
        // A delete that finds no row is the key's first change, or else did nothing.
        let is_void = entry.change.op.removes() && !self.alive && self.previous_change.is_some();
        self.table_view.found_by(entry, era).filter(|_| !is_void)
    }

    /// Follows a change that stays in the history. Returns whether it may show.
    fn keep(
        &mut self,
        overlay: &mut Overlay,
        turn: Turn,
        cause: Cause<'a, '_>,
        stays: &[bool],
    ) -> bool {
        // The source is as wrong after a snapshot as before, which is what a watcher wants to know.
        let may_state = self.table_view.watched.is_none();
        let is_void = turn.old.is_none() && turn.new.is_none();
        let (states_row, closes_shown) = match cause {
            Cause::Entry(entry) => {
                let is_asked = !entry.change.marks().has(Marks::FILLS.and(Marks::UNASKED));
                let states_row = may_state && is_asked && !entry.is_logged();
                if let Some(damage) =
                    self.damage.as_mut().filter(|_| is_asked && !entry.is_logged())
                {
                    damage.restated.get_or_insert(entry.effective);
                }
                (states_row, states_row || entry.change.marks().has(Marks::NEW_KEY))
            }
            Cause::Passed(passed, takeover) => {
                let is_read = passed.op == Op::Snapshot || passed.op.is_loaded();
                (may_state && takeover.is_none() && is_read, false)
            }
            Cause::Tombstone(it) => match it.kind {
                Kind::FullLoad | Kind::SnapshotEnd => (false, may_state),
                kind => (false, kind != Kind::Takeover),
            },
        };
        if is_void && !closes_shown {
            return false;
        }
        if let Some(damage) = &mut self.damage {
            damage.outlive(spot(cause), turn, overlay);
        }
        overlay.follow(if states_row { Turn { old: None, ..turn } } else { turn }, |it| stays[it])
    }
}

/// Each value from the first of the rows that has one.
fn first_known([first, second]: [Option<&Row>; 2]) -> Option<Row> {
    let (Some(first), Some(second)) = (first, second) else { return first.or(second).cloned() };
    Some(blend(
        first.width(),
        |id| if first.is_absent(id) { second.get(id) } else { first.get(id) },
    ))
}

fn spot(cause: Cause) -> Spot {
    match cause {
        Cause::Entry(entry) => Spot {
            time: entry.effective,
            position: entry.change.position,
            serial: entry.serial,
            marks: entry.change.marks(),
            transaction: entry.change.transaction_id(),
            half: entry.half(),
        },
        Cause::Tombstone(it) => {
            let at = it.order_key;
            Spot {
                time: at.time,
                position: at.place.position,
                serial: at.serial,
                ..Spot::default()
            }
        }
        Cause::Passed(passed, _) => Spot { time: passed.moment.time, ..Spot::default() },
    }
}
