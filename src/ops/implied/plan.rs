//! What can imply changes to one table.

use prost::Message;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::catalog::constraints::Constraint;
use crate::catalog::keys::KeyChange;
use crate::catalog::{Catalog, TableState};
use crate::model::key;
use crate::model::time::Micros;
use crate::proto::{Key, Noted};
use crate::zip::order::key::OrderKey;
use crate::zip::table_view::TableView;

pub struct Plan<'c> {
    pub state: &'c TableState,
    /// Unless the table's own serves.
    view: Option<TableView>,
    pub links: Vec<Link<'c>>,
    pub key_changes: Vec<KeyChange>,
    /// The later keys of all its names, each with its prefix.
    keys: Vec<(Vec<u8>, Key)>,
}

/// A foreign key, with the columns at both its ends.
pub struct Link<'c> {
    pub id: u64,
    pub constraint: Constraint<'c>,
    pub columns: Vec<usize>,
    pub parent: &'c TableState,
    pub parent_columns: Vec<usize>,
    /// The parent's earlier changes may have been thinned, erased, or dropped with a former table.
    pub known_from: Micros,
}

impl Link<'_> {
    pub fn holds_at(&self, at: &OrderKey) -> bool {
        let has_passed =
            |noted: &Noted| OrderKey::from(noted).precedes(at, self.parent.writing().skew);
        has_passed(self.constraint.from) && !self.constraint.until.is_some_and(has_passed)
    }
}

impl<'c> Plan<'c> {
    /// `None` if nothing can.
    pub fn of(catalog: &'c Catalog, state: &'c TableState) -> Option<Plan<'c>> {
        let table = &state.table;
        let cascades = catalog.cascades(table);
        if cascades.is_empty() && table.constraints.is_empty() && table.later_keys().is_empty() {
            return None;
        }
        let key_changes = table.key_changes(&state.writing().columns);
        if cascades.is_empty() && key_changes.is_empty() {
            return None;
        }
        // A row moves to its new key as the operator has left it. A cascade follows the source.
        let view =
            (!table.steps.is_empty() || state.reading().has_rules).then(|| match key_changes[..] {
                [] => TableView::of_source(table, &catalog.givers),
                _ => TableView::reading(&table.released(), &catalog.givers),
            });
        let later = catalog.kin(table).into_iter().flat_map(|table| table.later_keys());
        let keys = later.map(|key| (key::prefix(Some(key)), key.clone())).collect();
        let mut plan = Plan { state, view, links: Vec::new(), key_changes, keys };
        plan.links = cascades.into_iter().filter_map(|it| plan.link(catalog, it)).collect();
        Some(plan)
    }

    fn link(&self, catalog: &'c Catalog, constraint: Constraint<'c>) -> Option<Link<'c>> {
        let (key, at) = (&constraint.key, OrderKey::from(constraint.from));
        let parent =
            catalog.fed_by(&key.parent).filter(|_| !catalog.is_half_hashed(self.state, key))?.0;
        let ids = |view: &TableView, names: &[String]| -> Option<Vec<usize>> {
            names.iter().map(|name| view.columns.bearer(name, view.columns.era(&at))).collect()
        };
        let named =
            [&key.columns[..], &key.parent_columns, &[key.parent.clone(), constraint.child.into()]];
        let erased = catalog.progress.forgotten_in(parent.table.name()).and_then(|it| it.newest);
        Some(Link {
            id: xxh3_64(named.concat().join("\0").as_bytes()),
            columns: ids(self.view(), &key.columns)?,
            parent_columns: ids(parent.writing(), &key.parent_columns)?,
            known_from: (parent.table.layouts.iter().map(|seen| seen.oldest).min())
                .max(
                    parent.table.thinned.max(parent.table.horizon).max(erased).map(|time| time + 1),
                )
                .unwrap_or(Micros::MAX),
            parent,
            constraint,
        })
    }

    pub fn view(&self) -> &TableView {
        self.view.as_ref().unwrap_or_else(|| self.state.reading())
    }

    /// The later key that a row is stored under, if it is.
    pub fn key_of(&self, stored: &[u8]) -> Option<&Key> {
        self.keys.iter().find(|(prefix, _)| stored.starts_with(prefix)).map(|(_, key)| key)
    }

    /// Whether an event of the source table `its` reaches a row that `source` holds.
    pub fn reaches(&self, its: &str, source: &str) -> bool {
        its == source || source == self.state.table.name() || !self.view().is_sharded
    }

    /// A hash of all besides the keys' own changes that the implied ones depend on.
    pub fn basis(&self, catalog: &Catalog) -> u64 {
        let mut hash = Xxh3::new();
        let mut add = |bytes: Vec<u8>| hash.update(&bytes);
        for Link { constraint, parent, .. } in &self.links {
            let ends = [Some(constraint.from), constraint.until].into_iter().flatten();
            ends.for_each(|noted| add(noted.encode_to_vec()));
            add([constraint.key.encode_to_vec(), parent.table.id.encode_to_vec()].concat());
            // They say how the parent's values are read.
            parent.table.options().hash.iter().for_each(|name| add(name.encode_to_vec()));
            parent.table.schema_changes.iter().for_each(|noted| add(noted.encode_to_vec()));
        }
        for KeyChange { noted, to } in &self.key_changes {
            add([noted.encode_to_vec(), key::prefix(to.as_ref())].concat());
        }
        for table in catalog.kin(&self.state.table) {
            let events = [&table.tombstones, &table.schema_changes, &table.conversions];
            events.into_iter().flatten().for_each(|noted| add(noted.encode_to_vec()));
            table.absences.iter().for_each(|absence| add(absence.encode_to_vec()));
            add([table.id.encode_to_vec(), table.options().encode_to_vec()].concat());
        }
        let ends = self.view().holds.iter().filter_map(|hold| hold.end.as_ref());
        ends.for_each(|end| add([end.until.encode_to_vec(), end.resume.encode_to_vec()].concat()));
        self.view().reverts.iter().for_each(|rule| add(rule.revert.encode_to_vec()));
        hash.digest()
    }
}
