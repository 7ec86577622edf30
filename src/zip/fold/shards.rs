//! Which shards hold a key's row. While it moves, two do.
//!
//! ```text
//! users_0   insert Oslo ──────────────── delete            closes nothing
//! users_1                 insert Oslo ─────────── delete   closes the row
//! ```

use crate::model::row::Row;
use crate::model::time::Micros;

/// A shard's name, or `None` for all that a file or the whole table tells.
pub type Shard<'a> = Option<&'a str>;

#[derive(Default)]
pub struct Shards<'a> {
    /// The one that changed the row last, and when.
    current: (Shard<'a>, Micros),
    others: Vec<(&'a str, Micros, Row)>,
}

/// What a shard's delete does to the history.
pub enum Removal {
    Closes,
    /// Another shard's row stands again.
    Uncovers(Row),
    Nothing,
}

/// How a shard shows that it has a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Insert,
    Update,
    /// It is part of a snapshot, which has every shard's row.
    Census,
}

impl<'a> Shards<'a> {
    pub fn clear(&mut self) {
        self.others.clear();
        self.current.0 = None;
    }

    pub fn current(&self) -> Shard<'a> {
        self.current.0
    }

    pub fn holds(&self, shard: &str) -> bool {
        self.current.0 == Some(shard) || self.others.iter().any(|other| other.0 == shard)
    }

    /// A shard's row, if another's is shown in its place.
    pub fn covered(&mut self, shard: Shard) -> impl Iterator<Item = &mut Row> {
        self.others
            .iter_mut()
            .filter(move |other| shard.is_none_or(|it| it == other.0))
            .map(|other| &mut other.2)
    }

    /// `open` is the row as it was, if there was one.
    pub fn claim(&mut self, shard: Shard<'a>, claim: Claim, time: Micros, open: Option<&Row>) {
        if open.is_none() {
            self.clear();
        }
        let Some(shard) = shard else { return };
        // A row that is found where no insert put it has moved there unseen.
        let is_copy = claim != Claim::Update || self.holds(shard);
        self.others.retain(|other| other.0 != shard);
        if let ((Some(last), since), Some(row)) = (self.current, open.filter(|_| is_copy))
            && last != shard
        {
            self.others.push((last, since, row.clone()));
        }
        self.others.retain(|other| claim != Claim::Census || other.1 >= time);
        self.current = (Some(shard), time);
    }

    pub fn remove(&mut self, shard: Shard) -> Removal {
        self.others.retain(|other| shard.is_some_and(|shard| other.0 != shard));
        if self.current.0.zip(shard).is_some_and(|(current, shard)| current != shard) {
            return Removal::Nothing;
        }
        let Some((other, since, row)) = self.others.pop() else { return Removal::Closes };
        self.current = (Some(other), since);
        Removal::Uncovers(row)
    }

    pub fn rename(&mut self, old: &str, new: &'a str) {
        let names = self.others.iter_mut().map(|other| &mut other.0).chain(&mut self.current.0);
        names.filter(|name| **name == old).for_each(|name| *name = new);
    }
}
