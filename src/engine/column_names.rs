//! Finds the columns that a table's settings name in a row, which may have them under other names.

use super::settings::same_name;
use crate::decode::Shape;
use crate::proto::{Column, Layout, Spec};
use crate::zip::columns::Columns;

/// What a pipeline has seen of a table, which the catalog may not hold yet.
#[derive(Clone, Default)]
pub struct Recent {
    /// The layout of the row that created the table.
    pub first: Option<Layout>,
    /// Columns' old and new names, oldest first.
    pub renames: Vec<(String, String)>,
}

impl Recent {
    /// What the column that was `name` has been called since, oldest first.
    fn later_names<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let mut current = name;
        self.renames.iter().filter_map(move |(old, new)| {
            current = same_name(old, current).then_some(new)?;
            Some(current)
        })
    }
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
            || self.recent.later_names(name).any(|later| same_name(later, &column.name))
    }

    /// Whether the column at `place` has, or has had, the name of one of the key's.
    pub fn bears_key(&self, spec: &Spec, sent: &[Column], place: usize) -> bool {
        let bears = |name: &String| {
            self.means(name, &sent[place]) || self.successor(name, sent) == Some(place)
        };
        spec.key.iter().any(bears)
    }

    pub fn key_column(&self, spec: &Spec, part: usize, shape: &Shape) -> Option<KeyColumn> {
        let (name, sent) = (&spec.key[part], &shape.layout.columns);
        let is_sources_key =
            |&place: &usize| shape.key.iter().any(|part| same_name(part, &sent[place].name));
        let successor = self.successor(name, sent);
        if let Some(place) = successor.filter(is_sources_key) {
            return Some(KeyColumn { place, rival: None });
        }
        if let Some(place) = place_of(&shape.layout, name) {
            return Some(KeyColumn { place, rival: successor });
        }
        let find = |name: &str| sent.iter().position(|column| self.means(name, column));
        let unannounced = || find(self.unannounced_name(spec, part, shape)?);
        Some(KeyColumn { place: find(name).or(successor).or_else(unannounced)?, rival: None })
    }

    /// The column that was `name` when the table began, if it now has another name.
    fn successor(&self, name: &str, sent: &[Column]) -> Option<usize> {
        let (first, newest) = (self.first()?, self.recent.later_names(name).last());
        let was_renamed = |to: &str| match newest {
            Some(newest) => same_name(newest, to),
            None => self.known.is_some_and(|known| known.was_called(to, name)),
        };
        sent.iter().position(|Column { name: to, .. }| {
            !same_name(to, name) && was_renamed(to) && place_of(first, to).is_none()
        })
    }

    /// A key column may have been renamed by DDL that has not arrived yet. Then its old and new
    /// names have never been in one row.
    fn unannounced_name<'s>(&self, spec: &Spec, part: usize, shape: &'s Shape) -> Option<&'s str> {
        let (old, new, first) = (&spec.key[part], shape.key.get(part)?, self.first()?);
        let has_both = |layout| [old, new].iter().all(|name| place_of(layout, name).is_some());
        let was_dropped =
            |known: &Columns| known.find(old).is_some_and(|id| known.all[id].dropped.is_some());
        let mut layouts = self.known.into_iter().flat_map(Columns::layouts).chain([first]);
        let is_renamed = shape.key.len() == spec.key.len()
            && !layouts.any(has_both)
            && !self.known.is_some_and(was_dropped);
        is_renamed.then_some(new)
    }
}

fn place_of(layout: &Layout, name: &str) -> Option<usize> {
    layout.columns.iter().position(|column| same_name(&column.name, name))
}
