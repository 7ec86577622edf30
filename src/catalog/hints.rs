//! What DDL has said of a table, for when its first row comes or another table is made like it.

use super::Catalog;
use super::lineage::{Givers, handover_of, same_name};
use super::secrecy::Secrecy;
use crate::proto::alteration::Kind;
use crate::proto::{
    Alteration, DeclaredType, Key, Noted, Settings, Table, TableEvent, TableOptions, table_event,
};
use crate::zip::order::key::OrderKey;

#[derive(Clone, Default)]
pub struct Hints {
    pub key: Vec<String>,
    /// Under every name that a column has had. Of two with one name, the later holds.
    pub types: Vec<DeclaredType>,
    /// The columns that it has now.
    pub columns: Vec<String>,
    /// In lower case.
    pub generated: Vec<String>,
    /// Old and new names, oldest first.
    pub renames: Vec<(String, String)>,
    /// Its settings under its former name.
    pub former: Option<Settings>,
    /// Those that it had under that name, or that its model had.
    pub secrets: Secrecy,
    /// The keys that it has had besides its first, under any of its names.
    pub later_keys: Vec<Key>,
}

impl Catalog {
    pub fn hints(&self, table: &str) -> Hints {
        let Some(state) = self.tables.get(table) else { return Hints::default() };
        let mut hints = Hints::of(&state.table, None, &self.givers);
        if state.table.takeovers().next().is_some()
            || state.table.schema_changes.iter().any(|it| it.event.like.is_some())
        {
            hints.secrets = state.secrecy();
        }
        let kin = state.lineage().members.into_iter();
        hints.later_keys.extend(kin.flat_map(|table| table.later_keys()).cloned());
        let giver = state.table.takeovers().find_map(|it| it.event.giver_name.as_ref());
        hints.former = giver.map(|giver| {
            let mut former = state.settings();
            former.spec.name.clone_from(giver);
            former.spec.key.iter_mut().for_each(|part| *part = hints.latest(part));
            former
        });
        hints
    }
}

impl Hints {
    /// Of the table that had `table`'s name just before some event, or has it now. It goes by DDL
    /// alone, as no rows may have come yet.
    pub fn of<'t>(mut table: &'t Table, mut until: Option<OrderKey>, givers: &'t Givers) -> Hints {
        let skew = table.options().max_clock_skew;
        let is_before = |noted: &Noted, until: Option<OrderKey>| {
            until.is_none_or(|it| OrderKey::from(noted).precedes(&it, skew))
        };
        let mut end = table.tombstones.partition_point(|noted| is_before(noted, until));
        let mut newest_first = Vec::new();
        // Renames that contradict each other could lead round in a circle.
        for _ in 0..=givers.values().map(|giver| giver.tombstones.len()).sum() {
            let giver = |noted: &Noted| {
                let giver = givers.get(&noted.event.giver?)?;
                Some((&**giver, handover_of(giver, &noted.event)?))
            };
            let begins = |&at: &usize| match table.tombstones[at].event.kind() {
                table_event::Kind::Drop => true,
                table_event::Kind::Handover => table.tombstones[at + 1..end]
                    .iter()
                    .all(|it| it.event.kind() != table_event::Kind::Takeover),
                _ => giver(&table.tombstones[at]).is_some(),
            };
            let beginning = (0..end).rfind(begins).map(|at| &table.tombstones[at]);
            let changes = table.schema_changes.iter().rev().filter(|noted| is_before(noted, until));
            newest_first.extend(
                changes.take_while(|&it| {
                    beginning.is_none_or(|first| is_before(first, Some(it.into())))
                }),
            );
            let Some(from) = beginning.and_then(giver) else { break };
            ((table, end), until) = (from, beginning.map(OrderKey::from));
        }
        let mut hints = Hints::default();
        newest_first.into_iter().rev().for_each(|noted: &Noted| hints.learn(&noted.event));
        hints
    }

    pub fn learn(&mut self, event: &TableEvent) {
        if !event.key.is_empty() {
            self.key.clone_from(&event.key);
        }
        for step in &event.alterations {
            let column = step.new_name.as_ref().unwrap_or(&step.column);
            let before = || self.type_of(&step.column).cloned();
            let sql_type = step.sql_type.clone().or_else(before);
            self.types
                .extend(sql_type.map(|sql_type| DeclaredType { column: column.clone(), sql_type }));
            let place = self.columns.iter().position(|known| same_name(known, &step.column));
            match (step.kind(), place) {
                (Kind::Drop, place) => drop(place.map(|place| self.columns.remove(place))),
                (_, Some(place)) => self.columns[place].clone_from(column),
                (_, None) => self.columns.push(column.clone()),
            }
            let was_generated = self.generated.contains(&step.column.to_lowercase());
            self.generated.retain(|name| !same_name(name, column));
            if step.is_generated() || (was_generated && step.sql_type.is_none()) {
                self.generated.push(column.to_lowercase());
            }
            self.renames.extend(step.new_name.clone().map(|new| (step.column.clone(), new)));
        }
    }

    pub fn type_of(&self, column: &str) -> Option<&String> {
        self.types.iter().rfind(|known| same_name(&known.column, column)).map(|it| &it.sql_type)
    }

    /// What a column that was `name` is called now.
    pub fn latest(&self, name: &str) -> String {
        let renames = self.renames.iter();
        renames
            .fold(name, |name, (old, new)| if same_name(old, name) { new } else { name })
            .to_owned()
    }

    /// `secrets`, also by what they have been renamed to.
    pub fn secrets(&self) -> Secrecy {
        self.secrets.with(|names| names.iter().map(|name| self.latest(name)).collect())
    }

    /// The columns and the key of a table that is made like this one.
    pub fn declarations(&self) -> (Vec<Alteration>, Vec<String>) {
        let declare = |column: &String| Alteration {
            column: column.clone(),
            sql_type: self.type_of(column).cloned(),
            is_generated: self.generated.contains(&column.to_lowercase()).then_some(true),
            ..Default::default()
        };
        let key = self.key.iter().map(|part| self.latest(part));
        (self.columns.iter().map(declare).collect(), key.collect())
    }

    /// For the table's new name. `former` may know its columns by names that they no longer have.
    pub fn bequeathed(&self, mut former: Settings) -> Hints {
        let TableOptions { exclude, hash, ignore, .. } = &mut former.options;
        for names in [exclude, hash, ignore] {
            let renamed =
                names.iter().map(|name| self.latest(name)).filter(|it| !names.contains(it));
            names.extend(Vec::from_iter(renamed));
        }
        former.spec.key.iter_mut().for_each(|part| *part = self.latest(part));
        let key = self.key.iter().map(|part| self.latest(part)).collect();
        let secrets = Secrecy::of(&former.options);
        Hints { key, secrets, former: Some(former), renames: Vec::new(), ..self.clone() }
    }
}
