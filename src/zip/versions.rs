//! Zips one key's successive states into versions.
//!
//! ```text
//! day 1  Oslo          [1, 3) Oslo
//! day 3  Lima, Rome    [3, open) Rome     a day's last state stands for the day
//! day 4  Lima, Rome                       and this day ends as it began
//! ```

use anyhow::Result;

use super::table_view::TableView;
use crate::catalog::columns::Era;
use crate::model::change::Op;
use crate::model::row::Row;
use crate::model::time::{Micros, Zone};
use crate::model::value::{Kind, Value};
use crate::proto::Grain;

/// A day's number at day grain, and an instant at change grain.
pub type Tick = i64;

pub fn tick(grain: Grain, zone: &Zone, time: Micros) -> Tick {
    match grain {
        Grain::Day => zone.day_of(time).0.into(),
        Grain::Change => time,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub start: Tick,
    /// Exclusive. `None` while the version is open.
    pub end: Option<Tick>,
    /// Numbers the versions that start at one instant.
    pub seq: u64,
}

impl Life {
    pub fn holds_at(&self, tick: Tick) -> bool {
        self.start <= tick && self.end.is_none_or(|end| tick < end)
    }
}

pub type Emit<'e> = dyn FnMut(Life, &Row) -> Result<()> + 'e;

/// How a key came to be in its current state.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub tick: Tick,
    pub op: Op,
    pub era: Era,
    pub ignored: &'a [bool],
}

pub struct Zipper<'a> {
    table_view: &'a TableView,
    grain: Grain,
    row: Row,
    spare: Row,
    /// The open version, and what opened it.
    open: Option<(Life, Op, Era)>,
    last_start: Option<Life>,
    /// The column that last told two rows apart, and so is likely to again.
    telling: usize,
    /// A version that has ended by then is not shown.
    horizon: Option<Tick>,
}

impl<'a> Zipper<'a> {
    pub fn new(table_view: &'a TableView, grain: Grain) -> Self {
        let (row, spare) = (Row::default(), Row::default());
        let horizon = table_view.horizon.map(|time| tick(grain, &table_view.zone, time));
        Zipper { table_view, grain, row, spare, open: None, last_start: None, telling: 0, horizon }
    }

    /// Takes the state that stands for a tick. `row` is ignored if the state is a removal.
    pub fn settle(&mut self, state: State, row: &Row, emit: &mut Emit) -> Result<()> {
        if let Some((_, opened_by, _)) = self.open {
            // An adopted table keeps its own versions, even equal neighbours.
            let adopted = state.op == Op::Adopt && opened_by == Op::Adopt;
            let kept_apart = adopted && self.grain == self.table_view.grain;
            if !state.op.removes() && !kept_apart && !self.differs(state, row) {
                self.refresh(state, row);
                return Ok(());
            }
            self.close(Some(state.tick), state.era, emit)?;
        }
        if !state.op.removes() {
            let same_instant = self.last_start.filter(|last| last.start == state.tick);
            let seq = same_instant.map_or(0, |last| last.seq + 1);
            let life = Life { start: state.tick, end: None, seq };
            (self.open, self.last_start) = (Some((life, state.op, state.era)), Some(life));
            self.row.copy_from(row);
        }
        Ok(())
    }

    pub fn finish(&mut self, emit: &mut Emit) -> Result<()> {
        self.last_start = None;
        self.close(None, self.table_view.columns.last_era(), emit)
    }

    fn differs(&mut self, state: State, row: &Row) -> bool {
        let found = (self.telling..row.width()).chain(0..self.telling).find(|&column| {
            let is_identical = || self.row.bytes(column) == row.bytes(column);
            if state.ignored[column] || row.is_absent(column) || is_identical() {
                return false;
            }
            let (old, new) = (self.held(column), row.get(column));
            !match state.op {
                Op::Snapshot => old.alike(new),
                Op::Load => old.prints_as(new),
                _ => old.same(new),
            }
        });
        self.telling = found.unwrap_or(self.telling);
        found.is_some()
    }

    /// What the open version reads in a column that the source has.
    fn held(&self, column: usize) -> Value<'_> {
        match (self.row.get(column), &self.table_view.columns.all[column].default) {
            (Value { kind: Kind::Absent, .. }, Some((_, default))) => default.get(),
            (Value { kind: Kind::Absent, .. }, None) => Value::NULL,
            (value, _) => value,
        }
    }

    /// A version shows the last values that its ignored columns had.
    fn refresh(&mut self, state: State, row: &Row) {
        let takes = |column: usize| {
            !row.is_absent(column) && (state.ignored[column] || self.row.is_absent(column))
        };
        if (0..row.width()).any(takes) {
            self.spare.reset(row.width());
            for column in 0..row.width() {
                let from = if takes(column) { row } else { &self.row };
                self.spare.set(column, from.get(column));
            }
            std::mem::swap(&mut self.row, &mut self.spare);
        }
    }

    fn close(&mut self, end: Option<Tick>, era: Era, emit: &mut Emit) -> Result<()> {
        let Some((life, _, opened)) = self.open.take() else { return Ok(()) };
        if end.is_some() && end <= self.horizon {
            return Ok(());
        }
        for (id, column) in self.table_view.columns.all.iter().enumerate() {
            if self.row.is_absent(id) {
                let was_gone = column.dropped.is_some_and(|dropped| dropped <= opened);
                self.row.set(id, if was_gone { Value::NULL } else { column.value_by_default(era) });
            }
        }
        emit(Life { end, ..life }, &self.row)
    }
}
