//! A key's states as its messages leave them, from which its implied changes are worked out.
//!
//! ```text
//! timeline   insert (customer 7) ─ implied delete ─ insert (customer 8)
//! states     customer 7, customer 8
//! implied    the delete, which follows the first
//! ```

use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::zip::entry::Entry;
use crate::zip::order::key::OrderKey;

#[derive(Default)]
pub struct Trace {
    pub states: Vec<Traced>,
    /// The stored implied changes, packed as entries, each with the anchor of what it does follow.
    pub implied: Vec<(u64, Vec<u8>)>,
    /// The foreign keys whose parents' changes are all known from some time on. Other cascades
    /// cannot be worked out again, and stay as they are.
    known: Vec<(u64, Micros)>,
    last_stored: u64,
}

pub struct Traced {
    /// `None` for a state from under a former name.
    pub at: Option<OrderKey>,
    /// That of the last entry so far.
    pub anchor: u64,
    /// The source table that holds the row.
    pub source: String,
    /// `None` once it is deleted.
    pub row: Option<Row>,
    /// The row as a change from the binlog found it.
    pub found: Option<Row>,
    pub told: Told,
}

/// How much of its row a state was told.
#[derive(Clone, Copy, PartialEq)]
pub enum Told {
    All,
    Some,
    /// It is the state before, converted.
    Nothing,
}

impl Trace {
    pub fn new(known: Vec<(u64, Micros)>) -> Trace {
        Trace { known, ..Trace::default() }
    }

    /// Returns whether the entry is one that the fold must leave out.
    pub(super) fn sets_aside(&mut self, entry: &Entry) -> bool {
        let (told, time) = (entry.change.transaction(), entry.change.time);
        let is_open = entry.is_implied_here()
            && (told.marks.has(Marks::NEW_KEY)
                || self.known.iter().any(|&(it, from)| it == told.link && from <= time));
        if is_open {
            let mut packed = Vec::new();
            entry.pack(&mut packed);
            self.implied.push((self.last_stored, packed));
        } else {
            self.last_stored = entry.anchor();
        }
        is_open
    }

    pub(super) fn last_anchor(&self) -> u64 {
        self.states.last().map_or(0, |state| state.anchor)
    }
}
