//! Finds where an erased key's next row begins, in the state or in the commit that is being made.

use std::cmp::Ordering;
use std::collections::HashMap;

use anyhow::Result;

use crate::catalog::Catalog;
use crate::model::change::{Change, Op};
use crate::model::time::Micros;
use crate::store::Snapshot;
use crate::zip::entry::entries;
use crate::zip::order::log::Place;

/// A key's first change since its erasure.
#[derive(Clone, Copy)]
struct Birth {
    place: Place,
    time: Micros,
    is_insert: bool,
}

impl Birth {
    fn of(change: &Change) -> Option<Birth> {
        let is_insert = change.op == Op::Insert;
        (!change.op.removes()).then(|| Birth { place: change.into(), time: change.time, is_insert })
    }

    fn order(&self, place: &Place, time: Micros, skew: Micros) -> Ordering {
        self.place.compare(place, skew).unwrap_or(Ordering::Equal).then(self.time.cmp(&time))
    }

    fn first(self, other: Birth, skew: Micros) -> Birth {
        if self.order(&other.place, other.time, skew).is_le() { self } else { other }
    }
}

#[derive(PartialEq)]
pub enum Age {
    /// It may be a repeat of the update that began the life, whose before image is the erased row.
    Newborn,
    Grown,
}

pub struct Lives<'a> {
    catalog: &'a Catalog,
    snapshot: &'a Snapshot<'a>,
    /// By table and key, those of this commit.
    births: HashMap<(String, Vec<u8>), Birth>,
    /// By table id and key, those that the state has been asked for.
    stored: HashMap<(u32, Vec<u8>), Option<Birth>>,
    /// By table, those that this commit renames to its name.
    givers: HashMap<String, Vec<String>>,
}

impl<'a> Lives<'a> {
    pub fn new(catalog: &'a Catalog, snapshot: &'a Snapshot<'a>) -> Self {
        let (births, stored, givers) = Default::default();
        Lives { catalog, snapshot, births, stored, givers }
    }

    /// About the memory that it takes.
    pub fn weight(&self) -> usize {
        (self.births.len() + self.stored.len()) * 256
    }

    pub fn note_rename(&mut self, giver: &str, taker: &str) {
        self.givers.entry(taker.into()).or_default().push(giver.into());
    }

    pub fn note(&mut self, name: &str, key: &[u8], change: &Change, skew: Micros) {
        if let Some(birth) = Birth::of(change) {
            let known = self.births.entry((name.into(), key.into())).or_insert(birth);
            *known = known.first(birth, skew);
        }
    }

    /// The table's own, and those under which its rows may have been stored.
    pub fn names(&self, name: &str) -> Vec<String> {
        let (mut names, mut next) = (vec![name.to_owned()], 0);
        while let Some(name) = names.get(next).cloned() {
            next += 1;
            let state = self.catalog.tables.get(&name);
            let kin = state.iter().flat_map(|it| self.catalog.kin(&it.table)).map(|it| it.name());
            for other in kin.chain(self.givers.get(&name).into_iter().flatten().map(|it| &it[..])) {
                names.extend(names.iter().all(|it| it != other).then(|| other.into()));
            }
        }
        names
    }

    /// `None` if the change is from before the key's next row, or there has been none.
    pub fn since_birth(
        &mut self,
        name: &str,
        key: &[u8],
        change: &Change,
        skew: Micros,
    ) -> Result<Option<Age>> {
        let (catalog, mut births) = (self.catalog, Vec::new());
        for name in self.names(name) {
            for table in catalog.tables.get(&name).iter().flat_map(|it| catalog.kin(&it.table)) {
                births.extend(self.stored_birth(table.id, key)?);
            }
            births.extend(self.births.get(&(name, key.into())));
        }
        let birth = births.into_iter().reduce(|a, b| a.first(b, skew));
        Ok(birth.and_then(|birth| match birth.order(&change.into(), change.time, skew) {
            Ordering::Greater => None,
            Ordering::Equal if !birth.is_insert => Some(Age::Newborn),
            _ => Some(Age::Grown),
        }))
    }

    fn stored_birth(&mut self, table: u32, key: &[u8]) -> Result<Option<Birth>> {
        let id = (table, key.to_vec());
        if let Some(&birth) = self.stored.get(&id) {
            return Ok(birth);
        }
        let mut cursor = self.snapshot.timelines(table);
        cursor.expect(std::slice::from_ref(&id.1));
        let timeline = cursor.whole(key)?.entries;
        let birth = entries(&timeline).flatten().find_map(|entry| Birth::of(&entry.change));
        Ok(*self.stored.entry(id).or_insert(birth))
    }
}
