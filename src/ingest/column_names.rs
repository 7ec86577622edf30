//! Finds the columns that a table's settings name in a row, which may have them under other names.

use std::collections::HashSet;

use crate::catalog::columns::Columns;
use crate::catalog::settings::{place_of, same_name};
use crate::decode::Shape;
use crate::model::reading::Reading;
use crate::model::sql_type::SqlType;
use crate::model::time::Zone;
use crate::proto::{Column, DeclaredType, Dialect, Layout, Spec, TableOptions};

/// What a pipeline has seen of a table, which the catalog may not hold yet.
#[derive(Clone, Default)]
pub struct Recent {
    /// The layout of the row that created the table.
    pub first: Option<Layout>,
    /// Columns' old and new names, oldest first.
    pub renames: Vec<(String, String)>,
    /// As in `Hints`, if the table has hashed columns.
    pub types: Vec<DeclaredType>,
    /// In lower case, each of the key's names with those that have been in one row with it.
    pub(super) beside_key: HashSet<[String; 2]>,
}

impl Recent {
    pub fn see(&mut self, key: &[String], sent: &Layout) {
        for part in key.iter().filter(|part| place_of(sent, part).is_some()) {
            let pairs = sent.columns.iter().map(|it| [part.to_lowercase(), it.name.to_lowercase()]);
            self.beside_key.extend(pairs);
        }
    }

    /// Notes the table's first row, as it was sent and as it is kept.
    pub fn begin(&mut self, sent: &Layout, first: Layout) {
        // A row with both names came after the rename, and after the old name's reuse.
        let is_past = |at: &usize| {
            let old = &self.renames[*at].0;
            later_names(&self.renames[*at..], old)
                .last()
                .is_some_and(|new| has_both(sent, old, new))
        };
        let kept = (0..self.renames.len()).filter(|at| !is_past(at));
        self.renames = kept.map(|at| self.renames[at].clone()).collect();
        self.first = Some(first);
    }
}

/// What the column that was `name` has been called since, oldest first.
fn later_names<'a>(
    renames: &'a [(String, String)],
    name: &'a str,
) -> impl Iterator<Item = &'a str> {
    let mut current = name;
    renames.iter().filter_map(move |(old, new)| {
        current = same_name(old, current).then_some(new)?;
        Some(current)
    })
}

pub struct Names<'a> {
    pub known: Option<&'a Columns>,
    pub recent: &'a Recent,
}

/// Places in a shape.
#[derive(Clone, Copy)]
pub struct KeyColumn {
    pub place: usize,
    /// The column that was the key before a rename gave its name to the one at `place`.
    pub rival: Option<usize>,
}

impl Names<'_> {
    pub fn first(&self) -> Option<&Layout> {
        self.known.and_then(|known| known.layout(0)).or(self.recent.first.as_ref())
    }

    pub fn means(&self, name: &str, column: &Column) -> bool {
        same_name(name, &column.name)
            || self.known.is_some_and(|known| known.also_names(name, &column.name))
            || later_names(&self.recent.renames, name).any(|later| same_name(later, &column.name))
    }

    /// A digest is made once, so it takes the best type that is known by then.
    pub fn hashing(&self, options: &TableOptions, dialect: Dialect, column: &Column) -> Reading {
        let mut declared = options.types.iter().chain(self.recent.types.iter().rev());
        let declared = declared.find(|it| self.means(&it.column, column));
        let learnt = || self.known.and_then(|it| it.all[it.find(&column.name)?].sql_type.clone());
        let sql_type = declared.and_then(|it| it.sql_type.parse::<SqlType>().ok()).or_else(learnt);
        let zone = Zone::named(&options.source_time_zone).unwrap_or(Zone::UTC);
        Reading::new(dialect, column, sql_type.as_ref(), &zone).hashing(Some(&options.hasher()))
    }

    /// The place of the column that was `name` at the table's first row.
    pub fn original(&self, name: &str, layout: &Layout) -> Option<usize> {
        let namesake = || place_of(layout, name).or_else(|| self.find(name, layout));
        self.successor(name, layout).or_else(namesake)
    }

    pub fn key_column(&self, spec: &Spec, part: usize, shape: &Shape) -> Option<KeyColumn> {
        let (name, layout) = (&spec.key[part], &shape.layout);
        let is_in = |key: &[String], name: &str| key.iter().any(|part| same_name(part, name));
        let successor = self.successor(name, layout);
        // A row from before the rename can have the new name too, if the first row had it.
        let is_still_key = |&place: &usize| {
            let renamed = &layout.columns[place].name;
            is_in(&shape.key, renamed) && (self.is_new(renamed) || is_in(&spec.source_key, name))
        };
        if let Some(place) = successor.filter(is_still_key) {
            return Some(KeyColumn { place, rival: None });
        }
        if let Some(place) = place_of(layout, name) {
            return Some(KeyColumn { place, rival: successor });
        }
        let unannounced = || self.find(self.unannounced_name(spec, part, shape)?, layout);
        let place = self.find(name, layout).or(successor).or_else(unannounced)?;
        Some(KeyColumn { place, rival: None })
    }

    fn find(&self, name: &str, layout: &Layout) -> Option<usize> {
        // Of two columns that have had the name, it means the later.
        let renames = &self.recent.renames;
        let last = renames.iter().rposition(|(old, _)| same_name(old, name));
        let newest = last.and_then(|at| later_names(&renames[at..], name).last());
        (newest.and_then(|newest| place_of(layout, newest)))
            .or_else(|| layout.columns.iter().position(|column| self.means(name, column)))
    }

    fn is_new(&self, name: &str) -> bool {
        self.first().is_some_and(|first| place_of(first, name).is_none())
    }

    /// The column that was `name` at the table's first row, if it may have another name in this one.
    fn successor(&self, name: &str, layout: &Layout) -> Option<usize> {
        let newest = later_names(&self.recent.renames, name).last();
        let is_called = |today: &str| match (newest, self.known) {
            (Some(newest), _) => same_name(newest, today),
            (None, Some(known)) => {
                known.original(name).is_some_and(|id| known.live(&today.to_lowercase()) == Some(id))
            }
            (None, None) => false,
        };
        let is_renamed = |Column { name: to, .. }: &Column| !same_name(to, name) && is_called(to);
        let place = layout.columns.iter().position(is_renamed)?;
        // Only DDL that the catalog holds tells whether a column was added under the old name.
        let may_be_reused = self.is_new(&layout.columns[place].name)
            || self.known.is_some_and(|known| known.is_reused(name))
            || newest.is_some();
        (may_be_reused || place_of(layout, name).is_none()).then_some(place)
    }

    /// A key column may have been renamed by DDL that has not arrived yet. Then its old and new
    /// names have never been in one row.
    fn unannounced_name<'s>(&self, spec: &Spec, part: usize, shape: &'s Shape) -> Option<&'s str> {
        let (old, new, first) = (&spec.key[part], shape.key.get(part)?, self.first()?);
        let was_dropped =
            |known: &Columns| known.find(old).is_some_and(|id| known.all[id].dropped.is_some());
        let mut layouts = self.known.into_iter().flat_map(Columns::layouts).chain([first]);
        let is_renamed = shape.key.len() == spec.key.len()
            && !self.recent.beside_key.contains(&[old.to_lowercase(), new.to_lowercase()])
            && !layouts.any(|layout| has_both(layout, old, new))
            && !self.known.is_some_and(was_dropped);
        is_renamed.then_some(new)
    }
}

fn has_both(layout: &Layout, a: &str, b: &str) -> bool {
    [a, b].iter().all(|name| place_of(layout, name).is_some())
}
