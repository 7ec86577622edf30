//! The changes that MySQL makes to a row without logging them: a foreign key's cascade, and the move
//! to a new primary key.
//!
//! ```text
//! order 1      insert, customer 7 ───────────────────────── update, found with customer 9
//! customer 7                        key changed to 9
//! implied                           update, customer 9
//! ```
//!
//! They depend only on the key's states and their causes, and so not on which arrived first.

use anyhow::Result;

use super::entry::NO_STREAM;
use super::fold::{Told, Traced};
use super::order::key::OrderKey;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::Transaction;
use crate::model::value::KeptValue;
use crate::proto::Key;

#[derive(Clone)]
pub struct Cause {
    pub at: OrderKey,
    pub transaction: Transaction,
    /// The table that has the text of its GTID.
    pub table: u32,
    pub effect: Effect,
    /// The foreign key's columns.
    pub columns: Vec<usize>,
    /// Why it may not reach the row, if that is unsure.
    pub doubt: Option<String>,
    /// The same, if only their clocks order it and a change of the same second.
    pub doubt_in_a_tie: Option<String>,
}

#[derive(Clone)]
pub enum Effect {
    Delete,
    /// Gives the foreign key's columns these values.
    Set(Vec<KeptValue>),
    /// `is_final` unless the row's present key comes back into use.
    Rekey {
        to: Option<Key>,
        is_final: bool,
    },
}

pub struct Implied {
    pub cause: Cause,
    pub anchor: u64,
    pub source: String,
    pub before: Row,
    /// `None` for a delete.
    pub after: Option<Row>,
}

/// What may happen to a row that some source table holds.
pub type Causes<'c> = dyn FnMut(&str, &Row) -> Result<Vec<Cause>> + 'c;

pub struct Rules<'r> {
    pub key_columns: &'r [usize],
    pub skew: Micros,
    /// What could not be settled, with its time.
    pub doubts: Vec<(Micros, String)>,
    /// The time of the last cause that reached the row, even if a later change spoke against it.
    pub reached: Option<Micros>,
}

const OVERTAKEN: &str =
    "rows came before the DDL that changed their key, and were stored under the old one";

impl Rules<'_> {
    pub fn imply(&mut self, states: &[Traced], causes: &mut Causes) -> Result<Vec<Implied>> {
        let (mut all, mut carried): (_, Option<Row>) = (Vec::new(), None);
        let last_told = states.iter().rposition(|state| state.told != Told::Nothing);
        for (nth, state) in states.iter().enumerate() {
            // What a state was not told again stays as the implied changes left it.
            let previous = nth.checked_sub(1).and_then(|nth| states[nth].row.as_ref());
            carried = match (state.row.clone(), previous.zip(carried.take()), state.told) {
                (Some(mut row), Some((untouched, touched)), Told::Some | Told::Nothing) => {
                    for column in 0..row.width() {
                        if row.bytes(column) == untouched.bytes(column) {
                            row.set(column, touched.get(column));
                        }
                    }
                    Some(row)
                }
                (_, None, Told::Nothing) => None,
                (row, ..) => row,
            };
            let Some(row) = &carried else { continue };
            let (next, is_last) = (states.get(nth + 1), last_told <= Some(nth));
            let mut implied = self.between((state, is_last), row.clone(), next, causes)?;
            // With foreign_key_checks off nothing cascades, and from 9.6 on MySQL logs it.
            let found = next.and_then(|next| next.found.as_ref());
            let has_fitted = |row: &Row| {
                let mut columns = implied.iter().flat_map(|it| &it.cause.columns);
                found.is_some_and(|found| columns.all(|&id| found.get(id).same(row.get(id))))
            };
            let Some(last) = implied.last() else { continue };
            self.reached = self.reached.max(Some(last.cause.at.time));
            let end = last.after.as_ref().filter(|_| !last.cause.columns.is_empty());
            let is_cascade = !implied[0].cause.columns.is_empty();
            let moved = implied.iter().position(|it| self.moves(it));
            // After a move, another row may have been moved to its key.
            let is_another = moved.and(found).is_some_and(|found| {
                let mut told =
                    (0..row.width()).filter(|&id| !row.is_absent(id) && !found.is_absent(id));
                told.any(|id| !found.get(id).alike(row.get(id)))
            });
            if !is_cascade || is_another || !has_fitted(row) || end.is_some_and(has_fitted) {
                // What follows a move is another key's to state.
                carried = end.filter(|_| moved.is_none()).cloned();
                implied.truncate(moved.map_or(usize::MAX, |place| place + 1));
                all.extend(implied);
            }
        }
        Ok(all)
    }

    fn moves(&self, Implied { cause, .. }: &Implied) -> bool {
        matches!(cause.effect, Effect::Rekey { .. })
            || cause.columns.iter().any(|column| self.key_columns.contains(column))
    }

    /// `is_last` if only table events follow the state.
    fn between(
        &mut self,
        (state, is_last): (&Traced, bool),
        mut row: Row,
        next: Option<&Traced>,
        causes: &mut Causes,
    ) -> Result<Vec<Implied>> {
        let mut all: Vec<Implied> = Vec::new();
        let mut doubted = Vec::new();
        loop {
            let is_due = |cause: &Cause| {
                let has_begun = match cause.effect {
                    Effect::Rekey { is_final: true, .. } => is_last,
                    _ => !self.precedes(cause, state),
                };
                has_begun && next.is_none_or(|next| self.precedes(cause, next))
            };
            // One removal can act through two foreign keys.
            let is_new = |cause: &Cause| {
                let is_it = |it: &Implied| {
                    it.cause.at.serial == cause.at.serial && it.cause.columns == cause.columns
                };
                let last = all.last().filter(|last| last.cause.at.serial != cause.at.serial);
                !all.iter().any(is_it)
                    && !doubted.contains(&cause.at.serial)
                    && last.is_none_or(|last| {
                        cause.columns.is_empty() || last.cause.at.precedes(&cause.at, self.skew)
                    })
            };
            let due =
                causes(&state.source, &row)?.into_iter().filter(|it| is_due(it) && is_new(it));
            let first = due.reduce(|a, b| {
                if a.at.serial != b.at.serial && b.at.precedes(&a.at, self.skew) { b } else { a }
            });
            let Some(mut cause) = first else { return Ok(all) };
            if let Some(doubt) = cause.doubt.take() {
                self.doubts.push((cause.at.time, doubt));
                doubted.push(cause.at.serial);
                continue;
            }
            let tie = cause
                .doubt_in_a_tie
                .take()
                .filter(|_| state.at.is_some_and(|at| is_tie(&cause.at, &at)));
            self.doubts.extend(tie.map(|doubt| (cause.at.time, doubt)));
            let mut after = Some(row.clone());
            match (&cause.effect, &mut after) {
                (Effect::Set(values), Some(after)) => {
                    cause
                        .columns
                        .iter()
                        .zip(values)
                        .for_each(|(&id, value)| after.set(id, value.get()));
                }
                (Effect::Rekey { .. }, _) => {
                    // Without DDL there is no telling.
                    let is_overtaken = cause.at.stream != NO_STREAM && self.precedes(&cause, state);
                    self.doubts.extend(is_overtaken.then(|| (cause.at.time, OVERTAKEN.into())));
                }
                _ => after = None,
            }
            let (anchor, source) = (state.anchor, state.source.clone());
            let implied = Implied { cause, anchor, source, before: row, after };
            // A cascade may move the row away and back before its next change.
            let goes_on = !self.moves(&implied) || next.is_some_and(|next| next.found.is_some());
            let next_row =
                implied.after.clone().filter(|_| goes_on && !implied.cause.columns.is_empty());
            all.push(implied);
            let Some(next_row) = next_row else { return Ok(all) };
            row = next_row;
        }
    }

    /// A row cannot point at a parent that is gone, so in a tie the row came first.
    fn precedes(&self, cause: &Cause, state: &Traced) -> bool {
        state.at.is_some_and(|at| {
            let is_one_statement = state.told == Told::Nothing
                && (at.serial, at.time) == (cause.at.serial, cause.at.time);
            let is_tied = is_tie(&cause.at, &at) && !cause.columns.is_empty();
            let found_it_done = || {
                let (Effect::Set(values), Some(found)) = (&cause.effect, &state.found) else {
                    return false;
                };
                cause.columns.iter().zip(values).all(|(&id, value)| found.get(id).same(value.get()))
            };
            !is_one_statement
                && if is_tied { found_it_done() } else { cause.at.precedes(&at, self.skew) }
        })
    }
}

/// Whether nothing says which of the two came first.
fn is_tie(a: &OrderKey, b: &OrderKey) -> bool {
    let has_positions = a.place.position.is_some() && b.place.position.is_some();
    a.time == b.time
        && !has_positions
        && !b.loaded
        && (a.stream != b.stream || a.stream == NO_STREAM)
}
