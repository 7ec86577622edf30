//! Keeps a condition from selecting one half of a change of key without the other. A fold sees only
//! one key, so the revert names the halves that do not meet it themselves.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::catalog::TableState;
use crate::model::change::Op;
use crate::model::transaction::Marks;
use crate::proto::Position;
use crate::read::changes::{Found, What};
use crate::zip::condition::{Bound, Condition};
use crate::zip::entry::Half;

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
    /// The change before, if it is a delete.
    previous: Option<((u32, Position), Seen)>,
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
        // In a file, Debezium's halves have no marks, and only their place joins them.
        let place = change.position.filter(|at| at.file > 0).map(|at| (table, at));
        let previous =
            std::mem::replace(&mut self.previous, place.zip((own.op == Op::Delete).then_some(own)));
        let other = match entry.half().or(cascaded) {
            Some(half) => self.alone.insert((table, half), own).filter(|it| it.op != own.op),
            None => {
                previous.filter(|(at, _)| Some(*at) == place && own.op == Op::Insert).map(|it| it.1)
            }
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
