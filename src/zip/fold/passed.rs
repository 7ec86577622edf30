//! A state of a row on its way from one of its table's names to the next.
//!
//! ```text
//! the giver's columns   id 7    city Oslo    old 1
//! the heir's            id 7    tier absent  city Oslo
//! ```

use crate::catalog::columns::Era;
use crate::model::change::Op;
use crate::model::row::{KeptValue, Row};
use crate::zip::visibility::Moment;

#[derive(Clone)]
pub struct Passed {
    pub moment: Moment,
    pub era: Era,
    pub op: Op,
    pub row: Row,
    /// The masked columns, with what they read.
    pub good: Vec<(usize, KeptValue)>,
}

impl Passed {
    /// From the giver's columns to the heir's.
    pub fn translate(&mut self, columns: &[(usize, usize)], width: usize) {
        let mut row = Row::default();
        row.reset(width);
        for &(from, to) in columns.iter().filter(|_| !self.op.removes()) {
            if !self.row.is_absent(from) {
                row.set(to, self.row.get(from));
            }
        }
        self.row = row;
        self.good.retain_mut(|(column, _)| {
            columns.iter().find(|(from, _)| from == column).map(|&(_, to)| *column = to).is_some()
        });
    }
}
