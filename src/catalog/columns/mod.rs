//! A table's columns: which there are (`labels`), their stable ids (`ids`), and here, which column
//! each cell of a row belongs to.

pub mod ids;
pub mod labels;

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use self::labels::Labels;
pub use self::labels::{Column, Era};
use crate::config::nearest;
use crate::model::cell::Cell;
use crate::model::reading::Reading;
use crate::model::row::Row;
use crate::model::sql_type::SqlType;
use crate::model::time::Micros;
use crate::model::value::{KeptValue, Kind, Value};
use crate::proto::{Dialect, Layout, SeenLayout, Spec, TableOptions};
use crate::zip::order::key::OrderKey;

/// How one layout's cells become a row, in one era.
pub struct Mapping {
    /// For each cell, its column and how to read it.
    pub cells: Vec<(usize, Reading)>,
    /// The columns that the layout lacks and that an update leaves as they were.
    pub unsent: Vec<usize>,
}

impl Mapping {
    /// The values of some cells, in a row of the table's `width`.
    pub fn row<'c>(&self, width: usize, cells: impl Iterator<Item = Cell<'c>>) -> Row {
        let mut row = Row::default();
        row.reset(width);
        for (cell, (column, reading)) in cells.zip(&self.cells) {
            row.write(*column, |text| reading.read_or_raw(cell, text));
        }
        row
    }
}

/// A layout's mappings, made when first needed: it is met in few of the eras. They form a tree that
/// branches on the bits of the era, which grows without a lock on reading it.
#[derive(Default)]
struct Mappings(OnceLock<Box<(Era, Mapping, [Mappings; 2])>>);

impl Mappings {
    #[inline]
    fn get(&self, era: Era, make: impl Fn() -> Mapping) -> &Mapping {
        let (mut node, mut path) = (self, era);
        loop {
            let (own, mapping, branches) =
                &**node.0.get_or_init(|| Box::new((era, make(), Default::default())));
            if *own == era {
                return mapping;
            }
            (node, path) = (&branches[path & 1], path >> 1);
        }
    }
}

pub struct Columns {
    labels: Labels,
    /// The columns that a query shows, in the source's order.
    pub shown: Vec<usize>,
    /// By name as sent: where a cell goes if another cell of its row has the better claim to its
    /// column. That takes DDL that is missing, such as the ADD that reused a renamed column's name.
    spares: HashMap<String, usize>,
    /// That of the table's first row.
    first_era: Era,
    layouts: Vec<Layout>,
    /// For each layout.
    mappings: Vec<Mappings>,
    skew: Micros,
}

impl std::ops::Deref for Columns {
    type Target = Labels;

    fn deref(&self) -> &Labels {
        &self.labels
    }
}

impl Columns {
    /// Each layout comes with whether a reader sees any row that was sent with it.
    pub fn new(
        labels: Labels,
        layouts: &[(&SeenLayout, bool)],
        spec: &Spec,
        options: &TableOptions,
    ) -> Columns {
        let mut columns = Columns {
            labels,
            shown: Vec::new(),
            spares: HashMap::new(),
            first_era: 0,
            layouts: layouts.iter().map(|(seen, _)| seen.layout.clone()).collect(),
            mappings: layouts.iter().map(|_| Mappings::default()).collect(),
            skew: options.max_clock_skew,
        };
        columns.first_era = layouts.first().map_or(0, |(first, _)| columns.era_at(first.oldest));
        // The newest layout from the stream gives the order, and the spelling of the names.
        let mut newest_first = layouts.to_vec();
        newest_first.sort_by_key(|&(seen, visible)| {
            let streamed = seen.layout.dialect() != Dialect::Mysql;
            std::cmp::Reverse((visible, streamed, seen.oldest))
        });
        for (seen, visible) in newest_first {
            columns.learn(&seen.layout, visible);
        }
        layouts.iter().for_each(|&(seen, visible)| columns.keep_apart(seen, visible));
        columns.finish(spec, options);
        columns
    }

    /// Adds a layout's columns, each after its neighbour.
    fn learn(&mut self, layout: &Layout, visible: bool) {
        let mut next = 0;
        for sent in &layout.columns {
            let ids = Some(self.named(&sent.name).to_vec()).filter(|ids| !ids.is_empty());
            for id in ids.unwrap_or_else(|| vec![self.labels.create(&sent.name, 0)]) {
                if visible && self.all[id].sql_type.is_none() {
                    self.labels.all[id].sql_type = self.type_sent(layout, sent);
                }
                // It is usually the very next.
                let mut places = (next..self.shown.len()).chain(0..next);
                let place = places.find(|&place| self.shown[place] == id);
                if place.is_none() && visible {
                    self.shown.insert(next, id);
                }
                next = place.unwrap_or(next) + usize::from(visible);
            }
        }
    }

    /// Makes spares for the names of a layout that could mean one column, and shows those it needs.
    fn keep_apart(&mut self, SeenLayout { layout, oldest, .. }: &SeenLayout, visible: bool) {
        let claims = self.claims(layout, 0);
        let mut claimants = vec![0; self.all.len()];
        claims.iter().for_each(|&(_, _, id)| claimants[id] += 1);
        let contested = claims.iter().filter(|&&(_, _, id)| claimants[id] > 1);
        let contested: Vec<&String> =
            contested.map(|&(_, cell, _)| &layout.columns[cell].name).collect();
        for &name in &contested {
            if !self.spares.contains_key(name) {
                let dropped = self.live(&name.to_lowercase()).map(|_| self.last_era());
                let id = self.labels.create(name, 0);
                let spare = &mut self.labels.all[id];
                (spare.dropped, spare.is_spare) = (dropped, true);
                self.spares.insert(name.clone(), id);
            }
        }
        let fits = |era| !self.assign(layout, era).contains(&None);
        if !visible || contested.is_empty() || (0..=self.last_era()).any(fits) {
            return;
        }
        let era = self.era_at(*oldest);
        for (sent, _) in
            layout.columns.iter().zip(self.assign(layout, era)).filter(|it| it.1.is_none())
        {
            let spare = self.spares.get(&sent.name).filter(|id| !self.shown.contains(id));
            self.shown.extend(spare);
        }
    }

    /// By the clock alone.
    fn era_at(&self, time: Micros) -> Era {
        self.changes.iter().rposition(|change| change.time < time).map_or(0, |at| at + 1)
    }

    /// Every column that a cell could be of, as distance in eras, cell and column, nearest first.
    fn claims(&self, layout: &Layout, era: Era) -> Vec<(usize, usize, usize)> {
        let mut claims = Vec::new();
        for (cell, sent) in layout.columns.iter().enumerate() {
            let name = sent.name.to_lowercase();
            claims.extend(
                self.bearers(&name).map(|id| (self.all[id].distance(&name, era), cell, id)),
            );
        }
        claims.sort_by_key(|&(distance, ..)| distance);
        claims
    }

    /// A column of its own for each cell that can have one. DDL from another partition can be placed
    /// a moment early or late, so a cell takes the column that bore its name nearest to the era.
    fn assign(&self, layout: &Layout, era: Era) -> Vec<Option<usize>> {
        let (mut ids, mut is_taken) =
            (vec![None; layout.columns.len()], vec![false; self.all.len()]);
        for (_, cell, id) in self.claims(layout, era) {
            if ids[cell].is_none() && !is_taken[id] {
                (ids[cell], is_taken[id]) = (Some(id), true);
            }
        }
        ids
    }

    fn finish(&mut self, spec: &Spec, options: &TableOptions) {
        for declared in &options.types {
            for id in self.named(&declared.column).to_vec() {
                self.labels.all[id].configured = declared.sql_type.parse().ok();
            }
        }
        for (id, column) in self.labels.all.iter_mut().enumerate() {
            let known = column.configured.as_ref().or(column.declared_type()).cloned();
            column.sql_type = known.or(column.sql_type.take());
            if column.added && !self.shown.contains(&id) {
                self.shown.push(id);
            }
        }
        self.keep_secrets(spec, options);
        self.tell_namesakes_apart();
    }

    fn keep_secrets(&mut self, spec: &Spec, options: &TableOptions) {
        let (mut excluded, mut hashed) =
            (self.select(&options.exclude), self.select(&options.hash));
        // A rename can give a key column a secret's name.
        for (part, id) in spec.key.iter().map(|name| self.original(name)).enumerate() {
            id.inspect(|&id| (excluded[id], hashed[id]) = (false, spec.is_hashed(part)));
        }
        self.shown.retain(|&id| !excluded[id]);
        for (id, column) in self.labels.all.iter_mut().enumerate() {
            (column.is_excluded, column.hasher) =
                (excluded[id], hashed[id].then(|| options.hasher()));
            let default = column.default.as_mut().filter(|(_, value)| !value.get().is_null());
            if let Some(((_, value), hasher)) = default.zip(column.hasher.as_ref()) {
                let digest = hasher.digest(value.get());
                *value = digest
                    .map_or(Value::NULL.into(), |text| KeptValue { kind: Kind::Hashed, text });
            }
        }
    }

    /// A dropped column yields its name to a later one. The first to do so is `NAME_dropped` and
    /// the next `NAME_dropped_2`, so that a further drop renames neither.
    fn tell_namesakes_apart(&mut self) {
        let (mut taken, mut yielding) = (HashSet::new(), self.shown.clone());
        yielding.sort_by_key(|&id| self.all[id].dropped.map(std::cmp::Reverse));
        yielding.retain(|&id| !taken.insert(self.all[id].name.to_lowercase()));
        let mut counts = HashMap::new();
        for id in yielding.into_iter().rev() {
            let name = &mut self.labels.all[id].name;
            let count = counts.entry(name.to_lowercase()).or_insert(0);
            *name = loop {
                *count += 1;
                let free = match *count {
                    1 => format!("{name}_dropped"),
                    count => format!("{name}_dropped_{count}"),
                };
                if taken.insert(free.to_lowercase()) {
                    break free;
                }
            };
        }
    }

    /// The column that a person means by this name today.
    pub fn find(&self, name: &str) -> Option<usize> {
        let lower = name.to_lowercase();
        let shown = self.shown.iter().find(|&&id| self.all[id].name.to_lowercase() == lower);
        shown.copied().or(self.bearers(name).next_back())
    }

    /// The one that a person meant by it at some time.
    pub fn meant(&self, name: &str, time: Micros) -> Option<usize> {
        self.bearer(name, self.era_at(time)).or_else(|| self.find(name))
    }

    /// The same as `find`, for a column that may be read. The error names the nearest.
    pub fn find_shown(&self, name: &str) -> Result<usize, String> {
        self.find(name.trim()).filter(|id| self.shown.contains(id)).ok_or_else(|| {
            let guess = nearest(name, self.shown.iter().map(|&id| self.all[id].name.as_str()));
            format!("there is no column {name}: did you mean {}?", guess.unwrap_or(""))
        })
    }

    /// Whether the column that `name` means today has ever gone by `other`.
    pub fn also_names(&self, name: &str, other: &str) -> bool {
        self.find(name).is_some_and(|id| self.named(other).contains(&id))
    }

    /// The column that had this name at the table's first row, or else nearest to then.
    pub fn original(&self, name: &str) -> Option<usize> {
        self.bearer(name, self.first_era)
    }

    #[inline]
    pub fn era(&self, order_key: &OrderKey) -> Era {
        // A snapshot's DDL may stand out of order, so the newest are tried one by one.
        const TRIED: usize = 16;
        let precedes = |change: &OrderKey| change.precedes(order_key, self.skew);
        let (older, newest) = self.changes.split_at(self.changes.len().saturating_sub(TRIED));
        let last = newest.iter().rposition(precedes);
        last.map_or_else(|| older.partition_point(precedes), |index| older.len() + index + 1)
    }

    /// What DDL under a former name, or the configuration, said of a column before a statement.
    pub fn type_before(&self, column: usize, statement: &OrderKey) -> Option<SqlType> {
        self.all[column].type_in(self.era(statement).saturating_sub(1), false).cloned()
    }

    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    pub fn layout(&self, layout: u32) -> Option<&Layout> {
        self.layouts.get(layout as usize)
    }

    #[inline]
    pub fn mapping(&self, layout: u32, era: Era) -> Option<&Mapping> {
        let sent = self.layout(layout)?;
        Some(self.mappings[layout as usize].get(era, || self.map(sent, era)))
    }

    fn map(&self, layout: &Layout, era: Era) -> Mapping {
        let mut is_sent = vec![false; self.all.len()];
        let cells = layout.columns.iter().zip(self.assign(layout, era)).map(|(sent, id)| {
            let id = id.or_else(|| self.spares.get(&sent.name).copied()).unwrap_or(0);
            is_sent[id] = true;
            let is_files_time = layout.dialect() == Dialect::Mysql
                && ["timestamp", "datetime"].iter().any(|it| sent.sql_type().starts_with(it));
            let declared = self.all[id].type_in(era, sent.sql_type.is_none() || is_files_time);
            let reading = Reading::new(layout.dialect(), sent, declared, &self.source_zone);
            (id, reading.hashing(self.all[id].hasher.as_ref()))
        });
        let cells = cells.collect();
        // Debezium sends every column, so one that it lacks is gone.
        let partial = layout.dialect() != Dialect::Debezium;
        let exists = |id: usize| self.all[id].dropped.is_none_or(|dropped| era < dropped);
        let unsent = (0..self.all.len()).filter(|&id| partial && !is_sent[id] && exists(id));
        Mapping { cells, unsent: unsent.collect() }
    }
}
