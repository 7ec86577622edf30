//! Keeps the columns that `resume --skip … --column` named at their good values.
//!
//! ```text
//! source   Oslo    NULL (skipped)    NULL, with another column changed    Rome
//! shown    Oslo    Oslo              Oslo                                 Rome
//! ```

use super::entry::Entry;
use super::table_view::TableView;
use crate::catalog::columns::Mapping;
use crate::model::cell::Token;
use crate::model::row::{KeptValue, Row};

pub struct Masks(Vec<Mask>);

struct Mask {
    column: usize,
    /// The holds that name it.
    holds: Vec<usize>,
    /// What the column reads until the source next changes it.
    good: Option<KeptValue>,
}

/// One change to a row.
pub struct Transition<'t> {
    pub old: Option<&'t Row>,
    pub new: &'t Row,
    /// For its before image, where `old` lacks a value.
    pub entry: Option<(&'t Entry<'t>, &'t Mapping)>,
    pub is_snapshot: bool,
}

impl Masks {
    pub fn new(table_view: &TableView) -> Masks {
        let masks = (0..table_view.columns.all.len()).filter_map(|column| {
            let names_it = |name: &String| table_view.columns.named(name).contains(&column);
            let holds = (0..table_view.holds.len()).filter(|&hold| {
                table_view.holds[hold].end.iter().any(|end| end.resume.columns.iter().any(names_it))
            });
            Some(Mask { column, holds: holds.collect(), good: None })
                .filter(|mask| !mask.holds.is_empty())
        });
        Masks(masks.collect())
    }

    #[inline]
    pub fn lift(&mut self) {
        self.0.iter_mut().for_each(|mask| mask.good = None);
    }

    /// Follows a change that the holds in `masking` skip. Returns how many values they take out.
    #[inline]
    pub fn follow(&mut self, transition: Transition, masking: &[usize]) -> u64 {
        let Transition { old, new: row, entry, is_snapshot } = transition;
        let mut taken_out = 0;
        for Mask { column, holds, good } in &mut self.0 {
            let old = match old.filter(|old| !old.is_absent(*column)) {
                Some(old) => Some(old.get(*column).into()),
                None => entry.and_then(|(entry, mapping)| value_before(entry, mapping, *column)),
            };
            let new = row.get(*column);
            let unchanged =
                |old: &KeptValue| old.get().same(new) || (is_snapshot && old.get().alike(new));
            if let Some(old) = old.filter(|old| !row.is_absent(*column) && !unchanged(old)) {
                let skipped = holds.iter().any(|hold| masking.contains(hold));
                taken_out += u64::from(skipped);
                *good = good.take().or(Some(old)).filter(|_| skipped);
            }
        }
        taken_out
    }

    /// The columns that are masked now, with what they read.
    #[inline]
    pub fn good(&self) -> impl Iterator<Item = (usize, &KeptValue)> {
        self.0.iter().filter_map(|mask| Some((mask.column, mask.good.as_ref()?)))
    }

    /// Takes on a mask from the table's former name.
    pub fn inherit(&mut self, column: usize, good: KeptValue) {
        match self.0.iter_mut().find(|mask| mask.column == column) {
            Some(mask) => drop(mask.good.get_or_insert(good)),
            None => self.0.push(Mask { column, holds: Vec::new(), good: Some(good) }),
        }
    }
}

/// A column's value in an update's before image, if the update changed it.
fn value_before(entry: &Entry, mapping: &Mapping, column: usize) -> Option<KeptValue> {
    entry.change.before?.iter().find_map(|(index, cell)| {
        let (_, reading) = mapping.cells.get(index).filter(|(id, _)| *id == column)?;
        let mut text = String::new();
        let kind = reading.read_or_raw(cell, &mut text);
        (cell.token != Token::Absent).then_some(KeptValue { kind, text })
    })
}
