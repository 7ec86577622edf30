//! What one revert's changes did to a key, and what others have done there since.
//!
//! ```text
//! source   Oslo 10    Rome 0 (in question)    Rome 7    Rome 7, and another column changed
//! hit                 city, balance           city      city
//! since                                       balance
//! ```

use super::entry::Half;
use super::overlay::{Overlay, Turn};
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::model::transaction_id::Named;
use crate::proto::Position;

/// Where a change stands in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spot {
    pub time: Micros,
    pub position: Option<Position>,
    pub serial: u64,
    pub marks: Marks,
    pub transaction: Option<Named>,
    pub half: Option<Half>,
}

#[derive(Clone, Default)]
pub struct Damage {
    pub first: Spot,
    pub last: Spot,
    /// How many changes there are, and how many of them no other revert has taken out.
    pub changes: u64,
    pub new_changes: u64,
    /// The columns that still hold what they did.
    pub hit: Vec<bool>,
    /// The row is there, or is missing, through them.
    pub is_whole: bool,
    /// The row as the last of them left it.
    pub left: Option<Row>,
    /// The first change to undo any of that otherwise than a repair would, and all their columns.
    pub since: Option<(Spot, Vec<bool>)>,
    /// An update came with nothing that tells the row before it, so it stays in.
    pub is_blind: bool,
    /// The last change of key among them.
    pub half: Option<Half>,
    /// The change of key that has brought the row back as it was, as a repair does.
    pub moved_back: Option<Half>,
    /// `since` took the row away, with what they did: to another key, or from one that they gave it.
    pub has_left: bool,
    /// When a snapshot or a load first stated the row again, which ends a revert.
    pub restated: Option<Micros>,
}

impl Damage {
    /// Notes one of the changes in question. It took out the columns that are `kept`.
    pub fn note(&mut self, spot: Spot, turn: Turn, kept: impl Fn(usize) -> bool, is_new: bool) {
        if self.changes == 0 {
            self.first = spot;
        }
        (self.last, self.left) = (spot, turn.new.cloned());
        self.half = spot.half.or(self.half);
        self.changes += 1;
        self.new_changes += u64::from(is_new);
        let is_whole = turn.old.is_none() || turn.new.is_none();
        self.is_whole |= is_whole;
        self.hit.resize(turn.old.or(turn.new).map_or(self.hit.len(), Row::width), false);
        for (column, hit) in self.hit.iter_mut().enumerate() {
            *hit |= is_whole || (turn.alters(column) && kept(column));
        }
    }

    /// Notes a change that stays, before `overlay` follows it.
    pub fn outlive(&mut self, spot: Spot, turn: Turn, overlay: &Overlay) {
        let Some(new) = turn.new else {
            let is_moved = spot.half.is_some() || (self.is_whole && self.half.is_some());
            if is_moved && self.is_in_source() && !overlay.equals(turn.old) {
                (self.since, self.has_left) = (Some((spot, self.hit.clone())), true);
            }
            self.hit.fill(false);
            self.is_whole = false;
            return;
        };
        for column in 0..self.hit.len() {
            if !self.hit[column] || !(turn.old.is_none() || turn.alters(column)) {
                continue;
            }
            let was_wrong =
                turn.old.is_none_or(|old| !old.is_absent(column) && overlay.is_apart(column, old));
            if was_wrong && overlay.is_apart(column, new) && !new.is_absent(column) {
                self.since.get_or_insert_with(|| (spot, vec![false; new.width()])).1[column] = true;
            }
            self.hit[column] = false;
        }
        if turn.old.is_none() && self.since.is_none() {
            self.moved_back = self.moved_back.or(spot.half);
        }
        self.is_whole &= turn.old.is_some();
    }

    /// Whether the source still has any of it.
    pub fn is_in_source(&self) -> bool {
        self.is_whole || self.hit.contains(&true)
    }
}
