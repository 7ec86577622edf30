//! The tables that one row can have been stored in.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::keys::same_columns;
use super::{Catalog, TableState};

impl Catalog {
    /// Every table that has timelines, with a name or without.
    pub fn stored(&self) -> Vec<Arc<TableState>> {
        let givers = self.givers.values().filter(|table| table.is_dropped());
        let unnamed = BTreeMap::from_iter(givers.chain(self.shelf.values()).map(|it| (it.id, it)));
        let unnamed = unnamed.values().map(|&it| TableState::new((**it).clone(), &self.givers));
        self.with_rows().cloned().chain(unnamed).collect()
    }

    /// The one that has the name, or else the last that was dropped with it and is still stored.
    pub fn table_or_dropped(&self, name: &str) -> Result<Arc<TableState>> {
        self.table(name).cloned().or_else(|error| {
            self.stored().into_iter().rfind(|state| state.table.name() == name).ok_or(error)
        })
    }

    /// The table, and then all that share rows with it through renames.
    pub fn relatives(&self, state: &Arc<TableState>) -> Vec<Arc<TableState>> {
        match self.givers.is_empty() {
            true => vec![Arc::clone(state)],
            false => self.joined(state, shares_rows),
        }
    }

    /// The same, and also the dropped tables that had one of their names and their key.
    pub fn family(&self, state: &Arc<TableState>) -> Vec<Arc<TableState>> {
        self.joined(state, |a, b| {
            let (its, own) = (&a.table.spec, &b.table.spec);
            shares_rows(a, b)
                || (its.name == own.name
                    && same_columns(&its.key, &own.key)
                    && its.hashed == own.hashed)
        })
    }

    fn joined(
        &self,
        state: &Arc<TableState>,
        are_joined: impl Fn(&TableState, &TableState) -> bool,
    ) -> Vec<Arc<TableState>> {
        let (mut all, mut others, mut next) = (vec![Arc::clone(state)], self.stored(), 0);
        others.retain(|other| other.table.id != state.table.id);
        while let Some(known) = all.get(next).cloned() {
            all.extend(others.extract_if(.., |other| are_joined(&known, other)));
            next += 1;
        }
        all
    }
}

fn shares_rows(a: &TableState, b: &TableState) -> bool {
    let takes_from = |heir: &TableState, giver: &TableState| {
        !heir.givers.is_empty()
            && heir.writing().members().any(|member| member.table == giver.table.id)
    };
    takes_from(a, b) || takes_from(b, a)
}
