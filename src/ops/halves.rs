//! Keeps a condition from selecting one half of a change of key without the other. A fold sees only
//! one key, so the revert names the halves that do not meet it themselves.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::TableState;
use crate::model::cell::Cells;
use crate::model::change::Op;
use crate::model::key;
use crate::model::transaction::Marks;
use crate::read::changes::{Found, What};
use crate::zip::condition::{Bound, Condition};
use crate::zip::entry::Half;

/// Whether a delete and an insert without marks, at one position, are the halves of a change of key.
/// The rows of a compressed transaction share positions too, but seldom most of their values.
pub fn is_one_row(a: Cells, b: Cells, key_width: usize) -> bool {
    let equal = a.iter().zip(b.iter()).filter(|(a, b)| a.bytes == b.bytes).count();
    equal * 2 > a.iter().count().saturating_sub(key_width)
}

#[derive(Clone, Copy)]
struct Seen {
    op: Op,
    anchor: u64,
    meets: bool,
}

pub struct Halves {
    /// For each table of the search.
    conditions: Vec<Option<Bound>>,
    /// By table id, those whose other half has not been found yet.
    alone: HashMap<(u32, Half), Seen>,
    /// The change before and its row, if it is a delete that could be a half without a mark.
    previous: Option<((u32, Half), Seen, Vec<u8>)>,
    named: BTreeMap<u32, BTreeSet<u64>>,
}

impl Halves {
    pub fn new(tables: &[&TableState], condition: Option<&Condition>) -> Halves {
        let views = tables.iter().map(|state| state.writing());
        let conditions =
            views.map(|view| condition?.bind_to(&view.columns, &view.zone).ok()).collect();
        let (alone, previous, named) = Default::default();
        Halves { conditions, alone, previous, named }
    }

    pub fn add(&mut self, found: &Found) -> Result<()> {
        let (What::Row(key, entry), Some(condition)) = (found.what, &self.conditions[found.table])
        else {
            return Ok(());
        };
        let (table, change, [before, after]) =
            (found.table_view.table, entry.change, found.images()?);
        let own = Seen {
            op: change.op,
            anchor: entry.anchor(),
            meets: condition.holds_in([before.as_ref(), after.as_ref()]),
        };
        let cascaded = change.marks().has(Marks::MOVES_KEY).then(|| {
            let follows = change.transaction().follows;
            (change.time, 0, 0, if own.op == Op::Delete { follows ^ xxh3_64(key) } else { follows })
        });
        let dialect = || found.table_view.columns.layout(entry.layout).map(|it| it.dialect());
        let place = entry.unmarked_half(dialect).map(|half| (table, half));
        let deleted =
            place.filter(|_| own.op == Op::Delete).map(|at| (at, own, change.row.0.into()));
        let previous = std::mem::replace(&mut self.previous, deleted);
        let other = match entry.half().or(cascaded) {
            Some(half) => self.alone.insert((table, half), own).filter(|it| it.op != own.op),
            None => previous.and_then(|(at, other, row)| {
                let is_its = own.op == Op::Insert && Some(at) == place;
                (is_its && is_one_row(Cells(&row), change.row, key::values(key).len()))
                    .then_some(other)
            }),
        };
        if let Some(other) = other.filter(|other| other.meets != own.meets) {
            self.named.entry(table).or_default().insert(if own.meets {
                other.anchor
            } else {
                own.anchor
            });
        }
        Ok(())
    }

    pub fn of(&mut self, state: &TableState) -> Vec<u64> {
        self.named.remove(&state.table.id).into_iter().flatten().collect()
    }
}
