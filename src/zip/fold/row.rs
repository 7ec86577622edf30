//! Applies one change or table event to a key's row.
//!
//! ```text
//! row      id 7, city Oslo, price 1.005
//! update   city Lima, and no price sent      id 7, city Lima, price 1.005
//! MODIFY price DECIMAL(8,2)                  id 7, city Lima, price 1.01
//! ```

use anyhow::Result;

use super::shards::{Claim, Removal, Shard};
use super::trace::{Told, Traced};
use super::{Cause, Fold};
use crate::catalog::columns::{Era, Mapping};
use crate::model::cell::Token;
use crate::model::change::Op;
use crate::model::packed::Malformed;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::Grain;
use crate::proto::table_event::Kind;
use crate::zip::entry::Entry;
use crate::zip::tombstone::RangeTombstone;
use crate::zip::versions::{Emit, State, tick};
use crate::zip::visibility::{Moment, Verdict};

impl<'a> Fold<'a> {
    /// Applies a change, unless it is hidden.
    #[inline]
    pub(super) fn apply(
        &mut self,
        moment: &Moment,
        era: Era,
        cause: Cause<'a, '_>,
        emit: &mut Emit,
    ) -> Result<()> {
        let (table_view, is_change) = (self.table_view, !moment.is_tombstone);
        let (time, options) = match self.filter.judge(moment) {
            Verdict::Applied { time, options } => (time, options),
            Verdict::Hidden => {
                self.has_hidden |= matches!(cause, Cause::Entry(entry) if entry.is_logged())
                    && table_view.covered < Some(moment.time);
                return Ok(());
            }
            Verdict::Held => {
                self.held += u64::from(is_change);
                return Ok(());
            }
        };
        self.applied += u64::from(is_change);
        let tick = tick(self.grain, &table_view.zone, time);
        if self.unsettled.is_some_and(|state| {
            state.tick != tick || (self.grain == Grain::Change && !self.moves_in(state.op, cause))
        }) {
            self.settle(emit)?;
        }
        let op = match cause {
            Cause::Entry(entry) if !entry.change.op.removes() => {
                self.read(entry, table_view.columns.mapping(entry.layout, era).ok_or(Malformed)?)
            }
            Cause::Entry(entry) => self.remove(entry.change.op, cause),
            Cause::Passed(passed, _) if passed.op.removes() => Some(passed.op),
            Cause::Passed(passed, _) => {
                self.spare.copy_from(&passed.row);
                Some(passed.op)
            }
            Cause::Tombstone(tombstone) => self.meet(tombstone, era),
        };
        let shown_op = if self.may_be_apart(cause) { self.keep_apart(op, cause, era) } else { op };
        if let Some(op) = shown_op {
            self.unsettled = Some(State { tick, op, era, ignored: table_view.ignored(options) });
        }
        let Some(op) = op else { return Ok(()) };
        if !op.removes() {
            self.claim(cause, time);
            std::mem::swap(&mut self.row, &mut self.spare);
        }
        self.alive = !op.removes();
        if table_view.has_rules {
            let marks =
                if let Cause::Entry(it) = cause { it.change.marks() } else { Marks::default() };
            let shard = self.shard(cause).or(self.previous_change.and_then(|it| it.1));
            self.previous_change = Some((marks, shard));
        }
        if let Some(mut past) = self.past.take() {
            let moment = Moment { time, pulled: [None; 2], snapshot: false, echo: None, ..*moment };
            past.push(self.state(moment, era, op));
            self.past = Some(past);
        }
        if self.trace.is_some() {
            self.note(cause, era);
        }
        Ok(())
    }

    fn shard(&self, cause: Cause<'a, '_>) -> Shard<'a> {
        match cause {
            Cause::Entry(entry) => {
                let source = self.table_view.source(entry.layout);
                Some(source).filter(|&it| !entry.is_loaded() || it != self.table_view.name)
            }
            Cause::Passed(_, takeover) => takeover?.shard.as_deref(),
            Cause::Tombstone(tombstone) => tombstone.shard.as_deref(),
        }
    }

    /// Whether a row that one shard has deleted comes to another, which at one instant is no change.
    #[inline]
    fn moves_in(&self, last: Op, cause: Cause<'a, '_>) -> bool {
        self.table_view.is_sharded
            && last == Op::Delete
            && matches!(cause, Cause::Entry(entry) if entry.change.op == Op::Insert)
            && self.shard(cause) != self.shards.current()
    }

    #[inline]
    fn claim(&mut self, cause: Cause<'a, '_>, time: Micros) {
        let claim = match cause {
            _ if !self.table_view.is_sharded => return,
            Cause::Entry(entry) if entry.change.op.removes() => return,
            Cause::Tombstone(_) => return,
            Cause::Entry(entry) if entry.change.op == Op::Update => Claim::Update,
            Cause::Entry(entry) if entry.change.ordering().is_whole_snapshot => Claim::Census,
            _ => Claim::Insert,
        };
        self.shards.claim(self.shard(cause), claim, time, self.alive.then_some(&self.row));
    }

    /// The next three leave any new row in `spare`, and give `None` if nothing happens.
    fn remove(&mut self, op: Op, cause: Cause<'a, '_>) -> Option<Op> {
        if !self.table_view.is_sharded || !self.alive {
            return Some(op);
        }
        match self.shards.remove(self.shard(cause)) {
            Removal::Closes => Some(op),
            Removal::Nothing => None,
            Removal::Uncovers(row) => {
                self.spare = row;
                Some(Op::Update)
            }
        }
    }

    fn meet(&mut self, tombstone: &'a RangeTombstone, era: Era) -> Option<Op> {
        if let Some(new) = &tombstone.renamed_to {
            self.shards.rename(tombstone.shard.as_ref().unwrap_or(&self.table_view.name), new);
            return None;
        }
        if tombstone.kind != Kind::Schema {
            let (op, was_open) = (self.remove(Op::Delete, Cause::Tombstone(tombstone)), self.alive);
            if let Some(census) =
                self.census.as_mut().filter(|_| was_open && op == Some(Op::Delete))
            {
                census.lacked += u64::from(census.serial == tombstone.order_key.serial);
            }
            return op;
        }
        let (columns, shard) = (&self.table_view.columns, tombstone.shard.as_deref());
        let convert = |row: &mut Row| tombstone.convert(row, columns, era);
        self.shards.covered(shard).for_each(|row| _ = convert(row));
        let is_its = self.shards.current().zip(shard).is_none_or(|(current, its)| current == its);
        self.spare.copy_from(&self.row);
        (self.alive && is_its && convert(&mut self.spare)).then_some(Op::Update)
    }

    /// What was not sent stays as it was.
    #[inline]
    fn read(&mut self, entry: &Entry, mapping: &Mapping) -> Option<Op> {
        let (old, new) = (&self.row, &mut self.spare);
        if !new.take_as_sent(self.table_view.columns.all.len(), entry.change.row, &mapping.cells) {
            for (cell, (column, reading)) in entry.change.row.iter().zip(&mapping.cells) {
                match cell.token {
                    _ if !new.is_absent(*column) => {}
                    Token::Absent if self.alive => new.set(*column, old.get(*column)),
                    Token::Absent => {}
                    _ => new.write(*column, |text| reading.read_or_raw(cell, text)),
                }
            }
        }
        if self.alive && entry.change.op != Op::Insert {
            mapping.unsent.iter().for_each(|&column| new.set(column, old.get(column)));
        }
        let is_known = entry.change.marks().has(Marks::FILLS) && self.last_streamed.is_some();
        if (is_known || entry.is_implied_here()) && !self.alive {
            return None;
        }
        if is_known {
            let told = (0..old.width()).filter(|&column| !old.is_absent(column));
            told.for_each(|column| new.set(column, old.get(column)));
        }
        Some(entry.change.op)
    }

    pub(super) fn settle(&mut self, emit: &mut Emit) -> Result<()> {
        let Some(state) = self.unsettled.take() else { return Ok(()) };
        let shown = self.overlay.as_ref().and_then(|overlay| overlay.shown.as_ref());
        self.zipper.settle(state, shown.unwrap_or(&self.row), emit)
    }

    #[cold]
    fn note(&mut self, cause: Cause<'a, '_>, era: Era) {
        let (view, row) = (self.table_view, self.shown().cloned());
        let holder = if view.is_sharded { self.shards.current() } else { self.shard(cause) };
        let Some(trace) = &mut self.trace else { return };
        let (at, anchor, found, told) = match cause {
            Cause::Entry(entry) => {
                let is_whole = !entry.is_logged() || entry.change.op == Op::Insert;
                let told =
                    if is_whole || view.states_whole_row(entry) { Told::All } else { Told::Some };
                let found = view.found_by(entry, era);
                (Some(entry.into()), entry.anchor(), found, told)
            }
            Cause::Passed(_, at) => {
                (at.map(|it| it.order_key), trace.last_anchor(), None, Told::All)
            }
            Cause::Tombstone(it) => (Some(it.order_key), trace.last_anchor(), None, Told::Nothing),
        };
        let source = holder.unwrap_or(&view.name).into();
        trace.states.push(Traced { at, anchor, source, row, found, told });
    }
}
