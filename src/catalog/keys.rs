//! A table through changes of its primary key.
//!
//! A row is stored under the key that its message names. Under any but the table's first, that
//! starts with a prefix, so no two keys' rows can meet. At the change, each open row moves to its
//! new key by an implied delete and insert.
//!
//! ```text
//! 7                    insert ─ update ─ implied delete
//! @key=tenant,id 1 7                     implied insert ─ update
//! ```

use std::collections::BTreeSet;

use super::columns::Columns;
use super::lineage::{SOURCE_COLUMN, same_name};
use crate::model::time::Micros;
use crate::proto::{Dialect, Key, Noted, Spec, Table, TableEvent};

pub struct KeyChange {
    /// The DDL, or without any the moment before the first row under the new key.
    pub noted: Noted,
    /// `None` is the table's first key.
    pub to: Option<Key>,
}

impl Spec {
    /// With a later key in place of the first.
    pub fn under(&self, later: Option<&Key>) -> Spec {
        let Some(Key { columns, types }) = later.cloned() else { return self.clone() };
        Spec {
            source_key: columns.clone(),
            key: columns,
            key_types: types,
            hashed: Vec::new(),
            ..self.clone()
        }
    }

    /// Whether the table is keyed by just these columns, and perhaps by shard.
    pub fn is_keyed_by(&self, named: &[String]) -> bool {
        same_columns(&self.key, named)
    }

    /// A key of the source as the table's: if the table tells shards apart, it goes on doing so.
    pub fn later_key(&self, named: &[String], type_of: impl Fn(&str) -> Option<String>) -> Key {
        let shard = self.key.iter().filter(|part| *part == SOURCE_COLUMN);
        let columns = Vec::from_iter(shard.chain(named).cloned());
        Key {
            types: columns.iter().map(|name| type_of(name).unwrap_or_default()).collect(),
            columns,
        }
    }
}

pub fn same_columns(a: &[String], b: &[String]) -> bool {
    let set = |key: &[String]| {
        BTreeSet::from_iter(
            key.iter().filter(|it| *it != SOURCE_COLUMN).map(|it| it.to_lowercase()),
        )
    };
    set(a) == set(b)
}

impl Table {
    /// The source tables that have sent it rows.
    pub fn shards(&self) -> BTreeSet<&str> {
        let layouts = self.layouts.iter().map(|seen| &seen.layout);
        let sent = layouts.filter(|it| it.dialect() != Dialect::Mysql || it.source != self.name());
        sent.map(|layout| layout.source.as_str()).collect()
    }

    pub fn later_keys(&self) -> Vec<&Key> {
        let mut keys = Vec::new();
        for key in self.layouts.iter().filter_map(|seen| seen.layout.key.as_ref()) {
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        keys
    }

    /// Whether its key is one that the source has had, and not one that an operator preferred.
    pub fn has_sources_key(&self) -> bool {
        let named = self.layouts.iter().map(|seen| &seen.layout.source_key);
        let declared = self.constraints.iter().chain(&self.schema_changes).map(|it| &it.event.key);
        let mut known = named.chain(declared).chain([&self.spec.source_key]);
        known.any(|key| !key.is_empty() && self.spec.is_keyed_by(key))
    }

    pub fn follows_key(&self) -> bool {
        !self.later_keys().is_empty() || (!self.options().keeps_key() && self.has_sources_key())
    }

    /// The columns of one of its keys.
    pub fn key_columns(&self, columns: &Columns, later: Option<&Key>) -> Vec<Option<usize>> {
        match later {
            Some(key) => key.columns.iter().map(|name| columns.find(name)).collect(),
            None => self.spec.key.iter().map(|name| columns.original(name)).collect(),
        }
    }

    /// The ALTERs that give a source table a primary key, each with what its rows are then stored under.
    pub fn declared_keys(&self, columns: &Columns) -> Vec<KeyChange> {
        let alters = self.constraints.iter().filter(|it| !it.event.creates() && !it.event.snapshot);
        let changes = alters.filter(|noted| !noted.event.key.is_empty()).map(|noted| {
            let (era, named) = (columns.era(&noted.into()), &noted.event.key);
            let ids = Vec::from_iter(named.iter().map(|name| columns.bearer(name, era)));
            let own = |later| self.key_columns(columns, later);
            let is_live =
                |id: &Option<usize>| id.is_some_and(|id| columns.all[id].name_in(era).is_some());
            // A key that has all of the source's columns still tells its rows apart.
            let is_covered =
                ids.iter().all(|id| own(None).contains(id)) && own(None).iter().all(is_live);
            let shard = usize::from(self.spec.key.iter().any(|it| same_name(it, SOURCE_COLUMN)));
            let known = self.later_keys().into_iter().find(|&key| {
                key.columns.len() == ids.len() + shard
                    && ids.iter().all(|id| own(Some(key)).contains(id))
            });
            let type_of = |name: &str| {
                Some(columns.all[columns.bearer(name, era)?].type_in(era, true)?.to_string())
            };
            let later = || known.cloned().unwrap_or_else(|| self.spec.later_key(named, type_of));
            KeyChange { noted: noted.clone(), to: (!is_covered).then(later) }
        });
        changes.collect()
    }

    /// Each shard's in order.
    pub fn key_changes(&self, columns: &Columns) -> Vec<KeyChange> {
        let has_alter =
            || self.constraints.iter().any(|it| !it.event.creates() && !it.event.key.is_empty());
        if (self.later_keys().is_empty() && !has_alter()) || !self.follows_key() {
            return Vec::new();
        }
        let mut changes = self.declared_keys(columns);
        let mut sent =
            Vec::from_iter(self.layouts.iter().filter(|it| it.layout.dialect() != Dialect::Mysql));
        sent.sort_by_key(|seen| seen.oldest);
        let mut first_keys = Vec::new();
        for seen in sent {
            let (source, to) = (&seen.layout.source, &seen.layout.key);
            let is_first = !first_keys.iter().any(|(known, _)| *known == source);
            // A file may have been loaded under the first key.
            let is_loaded = self.layouts.iter().any(|it| {
                it.oldest < seen.oldest
                    && it.layout.dialect() == Dialect::Mysql
                    && it.layout.key != *to
            });
            first_keys.extend(is_first.then_some((source, if is_loaded { &None } else { to })));
            let is_declared =
                changes.iter().any(|it| it.noted.event.source == *source && it.to == *to);
            if !is_declared && !first_keys.contains(&(source, to)) {
                let event = TableEvent {
                    source: source.clone(),
                    time: seen.oldest - 1,
                    ..Default::default()
                };
                let place = changes.partition_point(|it| it.noted.event.time < seen.oldest);
                changes.insert(
                    place,
                    KeyChange { noted: Noted { event, ..Noted::default() }, to: to.clone() },
                );
            }
        }
        let is_idle = changes.iter().all(|it| it.to.is_none()) && self.later_keys().is_empty();
        if is_idle { Vec::new() } else { changes }
    }

    /// What its rows were stored under at a source time.
    pub fn key_at(&self, columns: &Columns, time: Micros) -> Option<Key> {
        let changes = self.key_changes(columns);
        let oldest = self.layouts.iter().min_by_key(|seen| seen.oldest);
        let last = changes.into_iter().rfind(|change| change.noted.event.time <= time);
        last.map_or_else(|| oldest?.layout.key.clone(), |change| change.to)
    }
}
