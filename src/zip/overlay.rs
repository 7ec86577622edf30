//! A key's row as the history shows it, while a revert or a column skip keeps it apart from the source's.
//!
//! ```text
//! source   Oslo 10   Oslo 0 (reverted)   Lima 0    Lima 7    deleted (reverted)   inserted: Rome 1
//! shown    Oslo 10   Oslo 10             Lima 10   Lima 7    Lima 7               Rome 1
//! ```
//!
//! What the source changes is changed, and all else stays. Once the two are equal, it is dropped.

use crate::model::row::Row;
use crate::model::value::Value;

#[derive(Clone)]
pub struct Overlay {
    /// `None` if the key has no row.
    pub shown: Option<Row>,
    /// It came with the table's past, from under a former name.
    pub is_inherited: bool,
}

/// One step of the source's row.
#[derive(Clone, Copy)]
pub struct Turn<'t> {
    pub old: Option<&'t Row>,
    pub new: Option<&'t Row>,
    /// One side may have been read by a snapshot, which blurs some values.
    pub is_blurred: bool,
}

impl Turn<'_> {
    /// Whether it changes a column of a row that is there on both sides.
    pub fn alters(&self, column: usize) -> bool {
        self.old.zip(self.new).is_some_and(|(old, new)| {
            let (old, new) = (old.get(column), new.get(column));
            !(old.same(new) || (self.is_blurred && old.alike(new)))
        })
    }
}

/// A row with each value from `pick`.
pub fn blend<'r>(width: usize, pick: impl Fn(usize) -> Value<'r>) -> Row {
    let mut row = Row::default();
    row.reset(width);
    (0..width).for_each(|column| row.set(column, pick(column)));
    row
}

impl Overlay {
    pub fn of(row: Option<&Row>) -> Overlay {
        Overlay { shown: row.cloned(), is_inherited: false }
    }

    /// Follows the source, except in the columns that are `kept`. Returns whether that may show.
    pub fn follow(&mut self, turn: Turn, kept: impl Fn(usize) -> bool) -> bool {
        let (Some(_), Some(new)) = (turn.old, turn.new) else {
            return std::mem::replace(&mut self.shown, turn.new.cloned()).is_some()
                || turn.new.is_some();
        };
        let Some(shown) = &mut self.shown else { return false };
        let takes = |column| turn.alters(column) && !kept(column);
        let shows = (0..new.width()).any(|id| takes(id) && !shown.get(id).same(new.get(id)));
        *shown = blend(new.width(), |id| if takes(id) { new.get(id) } else { shown.get(id) });
        shows
    }

    /// Takes in the row as a change found it, which is exact where a snapshot's was not, and has
    /// what lost changes did. Returns whether that may show.
    pub fn find(&mut self, known: Option<&Row>, found: &Row) -> bool {
        let turn = Turn { old: known, new: Some(found), is_blurred: true };
        let shows = self.follow(turn, |_| false);
        self.follow(Turn { is_blurred: false, ..turn }, |_| false);
        shows
    }

    pub fn is_apart(&self, column: usize, source: &Row) -> bool {
        self.shown.as_ref().is_none_or(|shown| !shown.get(column).same(source.get(column)))
    }

    pub fn equals(&self, source: Option<&Row>) -> bool {
        match source {
            Some(source) => !(0..source.width()).any(|column| self.is_apart(column, source)),
            None => self.shown.is_none(),
        }
    }
}
