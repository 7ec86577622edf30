//! The catalog's tables while one commit edits them, and what must then follow in other tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;

use super::hints::Hints;
use super::lineage::Givers;
use super::state::find;
use super::{Catalog, Shelf, TableState};
use crate::model::packed::Malformed;
use crate::model::time::Micros;
use crate::proto::{Absence, Counters, Shard, Shelved, Table};
use crate::store::keys;
use crate::zip::order::key::OrderKey;

pub struct Tables {
    kept: BTreeMap<String, Arc<TableState>>,
    pub(super) edited: BTreeMap<String, Table>,
    dropped: Vec<u32>,
    givers: Arc<Givers>,
    shelf: Arc<Shelf>,
    /// A table has lost its name, so some giver may no longer be needed.
    pub(super) may_forget: bool,
    /// The tables that have been made LIKE another, once that is needed.
    has_models: Option<BTreeSet<String>>,
    /// The tables that have only DDL, by their names in lower case, once that is needed.
    pub(super) rowless: Option<BTreeMap<String, Vec<String>>>,
}

impl Tables {
    pub fn new(catalog: &Catalog) -> Tables {
        Tables {
            kept: catalog.tables.clone(),
            edited: BTreeMap::new(),
            dropped: Vec::new(),
            givers: Arc::clone(&catalog.givers),
            shelf: Arc::clone(&catalog.shelf),
            may_forget: false,
            has_models: None,
            rowless: None,
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Table> {
        self.edited.get(name).or_else(|| Some(&self.kept.get(name)?.table))
    }

    pub fn id(&self, name: &str) -> Result<u32, Malformed> {
        self.get(name).map(|table| table.id).ok_or(Malformed)
    }

    pub(super) fn edit(&mut self, name: &str) -> Option<&mut Table> {
        if let Some((name, state)) = self.kept.remove_entry(name) {
            self.edited.insert(name, state.table.clone());
        }
        self.edited.get_mut(name)
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.edit(name);
        let Some(table) = self.edited.remove(name) else { return };
        if table.has_handed_over() {
            let table = Arc::new(Table { is_dropped: Some(true), ..table });
            Arc::make_mut(&mut self.givers).insert(table.lasting_id(), table);
        } else {
            self.dropped.push(table.id);
        }
    }

    /// The same, but its timelines stay until it is forgotten.
    pub(super) fn shelve(&mut self, name: &str, shelved: Shelved) {
        let Some(table) = self.get(name).cloned() else { return };
        self.remove(name);
        let table = Table { is_dropped: Some(true), shelved: Some(shelved), ..table };
        Arc::make_mut(&mut self.shelf).insert(table.id, Arc::new(table));
    }

    /// Gives it its name again in the frame `back`, and returns its counters.
    pub(super) fn unshelve(&mut self, id: u32, back: u64) -> Option<Counters> {
        let mut table = Arc::unwrap_or_clone(Arc::make_mut(&mut self.shelf).remove(&id)?);
        let Shelved { stamp, counters } = table.shelved.take()?;
        table.is_dropped = None;
        table.absences.push(Absence { dropped: stamp.sequence, back });
        self.edited.insert(table.name().into(), table);
        Some(counters)
    }

    /// The shards are about to be no more, and `undo` needs what they have counted of a dropped table.
    pub(super) fn shelve_counts(&mut self, shards: &[Shard]) {
        for (&id, table) in Arc::make_mut(&mut self.shelf) {
            let Some(Shelved { counters, .. }) = &mut Arc::make_mut(table).shelved else {
                continue;
            };
            shards.iter().for_each(|shard| counters.add(&find(&shard.table_counters, id)));
            // So that it is stored again.
            self.dropped.push(id);
        }
    }

    pub(super) fn forget(&mut self, id: u32) {
        self.dropped.extend(Arc::make_mut(&mut self.shelf).remove(&id).map(|table| table.id));
        // If it is a giver, that is now all that is to be stored of it.
        Arc::make_mut(&mut self.givers);
        self.may_forget = true;
    }

    /// Adds the edits to the commit's `records`.
    pub fn finish(
        mut self,
        before: &Catalog,
        records: &mut BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    ) -> (BTreeMap<String, Arc<TableState>>, Arc<Givers>, Arc<Shelf>) {
        self.pass_keys_on();
        if self.may_forget {
            self.forget_givers();
        }
        let key = |id: u32| keys::numbered(keys::TABLE, id.into());
        records.extend(self.dropped.iter().map(|&id| (key(id), None)));
        if !Arc::ptr_eq(&before.givers, &self.givers) {
            let unnamed = |givers: &Givers| {
                Vec::from_iter(givers.values().filter(|table| table.is_dropped()).cloned())
            };
            records.extend(unnamed(&before.givers).iter().map(|table| (key(table.id), None)));
            for table in unnamed(&self.givers) {
                records.insert(key(table.id), Some(table.encode_to_vec()));
            }
            for heir in self.kept.values_mut().filter(|it| it.table.takeovers().next().is_some()) {
                *heir = TableState::new(heir.table.clone(), &self.givers);
            }
        }
        for (&id, table) in self.shelf.iter() {
            records.entry(key(id)).and_modify(|record| *record = Some(table.encode_to_vec()));
            if !before.shelf.contains_key(&id) {
                records.insert(key(id), Some(table.encode_to_vec()));
            }
        }
        for (name, table) in self.edited {
            records.insert(key(table.id), Some(table.encode_to_vec()));
            self.kept.insert(name, TableState::new(table, &self.givers));
        }
        (self.kept, self.givers, self.shelf)
    }

    fn all(&self) -> impl Iterator<Item = &Table> {
        self.edited.values().chain(self.kept.values().map(|state| &state.table))
    }

    /// The other tables of this name in any letter case that have had no rows.
    pub(super) fn rowless_namesakes(&mut self, name: &str) -> Vec<String> {
        let is_rowless = |table: &&Table| table.layouts.is_empty();
        let rowless = self.rowless.take().unwrap_or_else(|| {
            let mut rowless: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for table in self.all().filter(is_rowless) {
                rowless
                    .entry(table.name().to_lowercase())
                    .or_default()
                    .push(table.name().to_owned());
            }
            rowless
        });
        let mut names =
            self.rowless.insert(rowless).get(&name.to_lowercase()).cloned().unwrap_or_default();
        names.retain(|other| {
            other != name
                && self.get(other).is_some_and(|it| {
                    is_rowless(&it) && (it.spec.key.is_empty() || it.takeovers().next().is_some())
                })
        });
        names
    }

    /// Brings the givers up to date. Until its own first row, an heir has its giver's key.
    fn pass_keys_on(&mut self) {
        let mut changed: Vec<String> = self.edited.keys().cloned().collect();
        while !changed.is_empty() {
            let edited = changed.iter().map(|name| &self.edited[name]);
            for table in edited.filter(|table| table.has_handed_over()) {
                Arc::make_mut(&mut self.givers).insert(table.lasting_id(), Arc::new(table.clone()));
            }
            let unkeyed = self.all().filter(|table| table.spec.key.is_empty());
            let keys = unkeyed.filter_map(|heir| {
                let mut givers =
                    heir.takeovers().filter_map(|it| self.givers.get(&it.event.giver?));
                let giver = givers.find(|giver| !giver.spec.key.is_empty())?;
                Some((heir.name().to_owned(), Arc::clone(giver)))
            });
            changed.clear();
            for (name, giver) in Vec::from_iter(keys) {
                let Some(Table { spec, .. }) = self.edit(&name) else { continue };
                (spec.key, spec.key_types) = (giver.spec.key.clone(), giver.spec.key_types.clone());
                changed.push(name);
            }
        }
    }

    /// Lets go of the dropped tables that no other has taken rows from.
    fn forget_givers(&mut self) {
        let (mut needed, mut heirs) = (BTreeSet::new(), Vec::from_iter(self.all()));
        heirs.extend(self.shelf.values().map(Arc::as_ref));
        while let Some(heir) = heirs.pop() {
            let ids = heir.takeovers().filter_map(|it| it.event.giver);
            heirs.extend(
                ids.filter(|&id| needed.insert(id))
                    .filter_map(|id| self.givers.get(&id).map(|it| &**it)),
            );
        }
        let needless =
            self.givers.iter().filter(|(id, it)| it.is_dropped() && !needed.contains(id));
        for (lasting_id, id) in Vec::from_iter(needless.map(|(&key, table)| (key, table.id))) {
            Arc::make_mut(&mut self.givers).remove(&lasting_id);
            self.dropped.push(id);
        }
    }

    /// Gives its columns to each CREATE TABLE … LIKE from `at` on, as DDL may arrive late.
    pub(super) fn copy_models(&mut self, at: OrderKey, copy: Option<&str>, skew: Micros) {
        let mut has_models = self.has_models.take().unwrap_or_else(|| {
            let has_model =
                |table: &&Table| table.schema_changes.iter().any(|it| it.event.like.is_some());
            self.all().filter(has_model).map(|table| table.name().to_owned()).collect()
        });
        has_models.extend(copy.map(String::from));
        let mut copies = Vec::new();
        for table in has_models.iter().filter_map(|name| self.get(name)) {
            let changes = table.schema_changes.iter().enumerate().rev();
            let later = changes.take_while(|(_, noted)| at.precedes(&(*noted).into(), skew));
            copies.extend(later.filter_map(|(place, noted)| {
                Some((
                    noted.event.like.clone()?,
                    OrderKey::from(noted),
                    table.name().to_owned(),
                    place,
                ))
            }));
        }
        self.has_models = Some(has_models);
        copies.sort_by_key(|(_, at, ..)| (at.time, at.place.position.map(|it| it.place())));
        for (model, at, name, place) in copies {
            self.pass_keys_on();
            let Some(model) = self.get(&model) else { continue };
            let declarations = Hints::of(model, Some(at), &self.givers).declarations();
            if let Some(table) = self.edit(&name).filter(|_| !declarations.0.is_empty()) {
                let event = &mut table.schema_changes[place].event;
                (event.alterations, event.key) = declarations;
            }
        }
    }
}
