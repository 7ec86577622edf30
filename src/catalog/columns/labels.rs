//! A table's columns through its DDL. A name is a label that a column bears for a span.
//!
//! Each schema change starts an *era*, and spans are counted in eras.
//!
//! ```text
//! era            0       1: RENAME city TO town    2: ADD city
//! first column   city    town                      town
//! second column                                    city
//! ```

use std::collections::HashMap;

use crate::model::cell::Cell;
use crate::model::hashing::Hasher;
use crate::model::reading::Reading;
use crate::model::sql_type::SqlType;
use crate::model::time::{Micros, Zone};
use crate::model::value::{KeptValue, Value};
use crate::proto::alteration::Kind;
use crate::proto::{self, Alteration, Dialect, Layout, Noted, SeenLayout};
use crate::zip::order::key::OrderKey;

pub type Era = usize;

#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    /// Its newest known type.
    pub sql_type: Option<SqlType>,
    /// The era that added it, and what the rows that were open then read.
    pub default: Option<(Era, KeptValue)>,
    pub added: bool,
    pub is_generated: bool,
    pub dropped: Option<Era>,
    pub is_excluded: bool,
    /// If it is in `hash`.
    pub hasher: Option<Hasher>,
    /// Lower-case names, each with the era from which it held.
    names: Vec<(Era, String)>,
    /// The last era whose DDL named it.
    mentioned: Era,
    /// What DDL declared, each with the era from which it held.
    pub(super) declared: Vec<(Era, SqlType)>,
    pub(super) configured: Option<SqlType>,
    /// It takes the cells that no other column can.
    pub(super) is_spare: bool,
}

/// A lower-case name, with the era from which it held and the first in which it did not.
pub type Span<'a> = (&'a str, Era, Option<Era>);

impl Column {
    pub fn spans(&self) -> impl Iterator<Item = Span<'_>> {
        let ends = self.names.iter().skip(1).map(|&(next, _)| Some(next)).chain([self.dropped]);
        self.names.iter().zip(ends).map(|((from, name), until)| (&name[..], *from, until))
    }

    /// How many eras lie between `era` and the nearest in which the column had this name.
    pub(super) fn distance(&self, name: &str, era: Era) -> usize {
        let distances = self.spans().filter(|span| span.0 == name).map(|(_, from, until)| {
            from.saturating_sub(era).max(until.map_or(0, |until| (era + 1).saturating_sub(until)))
        });
        distances.min().unwrap_or(usize::MAX)
    }

    /// What a row that was stored without it reads in an era.
    pub fn value_by_default(&self, era: Era) -> Value<'_> {
        let default = self.default.as_ref().filter(|(added, _)| *added <= era);
        default.map_or(Value::NULL, |(_, value)| value.get())
    }

    /// Its lower-case name in an era, unless the table did not have it then.
    pub fn name_in(&self, era: Era) -> Option<&str> {
        let holds = |(_, from, until): &Span| *from <= era && until.is_none_or(|until| era < until);
        self.spans().find(holds).filter(|_| !self.is_spare).map(|(name, ..)| name)
    }

    fn declare(&mut self, era: Era, sql_type: Option<SqlType>) {
        let new = sql_type.filter(|sql_type| self.declared_type() != Some(sql_type));
        self.declared.extend(new.map(|sql_type| (era, sql_type)));
    }

    /// That of the values which it shows.
    pub fn shown_type(&self) -> Option<SqlType> {
        if self.hasher.is_some() { "char(64)".parse().ok() } else { self.sql_type.clone() }
    }

    /// The newest type that DDL gave it.
    pub fn declared_type(&self) -> Option<&SqlType> {
        self.declared.last().map(|(_, sql_type)| sql_type)
    }

    pub fn type_in(&self, era: Era, untyped: bool) -> Option<&SqlType> {
        let then = self.declared.iter().rfind(|&&(from, _)| from <= era);
        let declared = then.or(self.declared.first().filter(|_| untyped)).map(|(_, known)| known);
        self.configured.as_ref().or(declared).or(self.sql_type.as_ref().filter(|_| untyped))
    }
}

pub struct Present {
    pub column: Column,
    /// False if only an earlier table of the same name is known to have had it.
    pub is_sure: bool,
}

/// Code knows a column by its index in `all`, which holds for one reading of the catalog.
#[derive(Clone)]
pub struct Labels {
    pub all: Vec<Column>,
    by_name: HashMap<String, Vec<usize>>,
    /// What started each era but the first.
    pub changes: Vec<OrderKey>,
    pub(super) source_zone: Zone,
}

impl Labels {
    pub fn new(source_zone: Zone) -> Labels {
        Labels { all: Vec::new(), by_name: HashMap::new(), changes: Vec::new(), source_zone }
    }

    pub fn follow(&mut self, change: &Noted) {
        self.changes.push(change.into());
        change.event.alterations.iter().for_each(|step| self.alter(step, self.last_era()));
    }

    /// Drops the columns that the last statement did not name.
    pub fn drop_unmentioned(&mut self) {
        let era = self.last_era();
        for column in self.all.iter_mut().filter(|it| it.mentioned != era) {
            column.dropped.get_or_insert(era);
        }
    }

    fn alter(&mut self, alteration: &Alteration, era: Era) {
        let name = alteration.column.to_lowercase();
        let live = self.live(&name);
        let id = live.unwrap_or_else(|| match alteration.kind() {
            Kind::Add => self.create(&alteration.column, era),
            _ => self.discover(&alteration.column),
        });
        let sql_type = alteration.sql_type.as_ref().and_then(|text| text.parse::<SqlType>().ok());
        match alteration.kind() {
            Kind::Declare => {}
            Kind::Add => {
                let default = alteration
                    .default
                    .as_deref()
                    .filter(|_| live.is_none_or(|id| self.all[id].mentioned == 0));
                if let Some(default) = default {
                    let value = self.read_text(default, sql_type.as_ref());
                    self.all[id].default = Some((era, value));
                }
                self.all[id].added = true;
            }
            Kind::Drop => self.all[id].dropped = Some(era),
            Kind::Rename => {
                let new_name = alteration.new_name().to_lowercase();
                if let Some(replaced) = self.live(&new_name).filter(|&other| other != id) {
                    self.all[replaced].dropped = Some(era);
                }
                self.by_name.entry(new_name.clone()).or_default().push(id);
                self.all[id].names.push((era, new_name));
                self.all[id].name = alteration.new_name().into();
            }
        }
        if alteration.sql_type.is_some() {
            self.all[id].is_generated = alteration.is_generated();
        }
        self.all[id].declare(era, sql_type);
        self.all[id].mentioned = era;
    }

    /// The columns that the table may have at `now`: those that DDL has left, and those that only rows
    /// have named. Another table had the name until `since`.
    pub fn present(
        &self,
        layouts: &[&SeenLayout],
        since: Option<(OrderKey, Micros)>,
        now: Micros,
    ) -> Vec<Present> {
        let mut all = Labels::new(Zone::UTC);
        (all.all, all.by_name) = (self.all.clone(), self.by_name.clone());
        let is_recent = |column: &Column| {
            let mention = column.mentioned.checked_sub(1).map(|era| &self.changes[era]);
            mention.is_some_and(|it| since.is_none_or(|(since, skew)| since.precedes(it, skew)))
        };
        let mut are_sure = Vec::from_iter(self.all.iter().map(is_recent));
        for SeenLayout { layout, oldest, .. } in layouts {
            for sent in &layout.columns {
                if all.named(&sent.name).is_empty() {
                    all.create(&sent.name, 0);
                    are_sure.push(false);
                }
                let Some(id) = all.live(&sent.name.to_lowercase()) else { continue };
                are_sure[id] |=
                    *oldest < now && since.is_none_or(|(since, _)| since.time < *oldest);
                all.all[id].sql_type = self.type_sent(layout, sent).or(all.all[id].sql_type.take());
            }
        }
        let all = all.all.into_iter().zip(are_sure).filter(|(column, _)| column.dropped.is_none());
        all.map(|(column, is_sure)| Present { column, is_sure }).collect()
    }

    /// Another table takes this one's place. Its columns go on from those of the same names.
    pub fn swap_in(&mut self, at: OrderKey, columns: &[Present], was_sent: impl Fn(&str) -> bool) {
        self.changes.push(at);
        let era = self.last_era();
        for Present { column: other, is_sure } in columns {
            if !is_sure && !self.named(&other.name).is_empty() {
                continue;
            }
            // A copy that was made with this table's columns may have renamed one.
            let (name, former) = (other.name.to_lowercase(), &other.names[0].1);
            let is_gone = !columns.iter().any(|it| it.column.name.to_lowercase() == *former);
            let has =
                |name| self.live(name).is_some() || (self.named(name).is_empty() && was_sent(name));
            if is_gone && !has(&name) && has(former) {
                let (column, new_name) = (former.clone(), Some(other.name.clone()));
                let kind = Kind::Rename.into();
                self.alter(&Alteration { kind, column, new_name, ..Default::default() }, era);
            }
            let id = self.live(&name).unwrap_or_else(|| {
                let id = self.discover(&other.name);
                self.all[id].default = other.default.clone().map(|(_, value)| (era, value));
                id
            });
            let column = &mut self.all[id];
            column.added = true;
            column.is_generated = other.is_generated;
            column.mentioned = if *is_sure { era } else { 0 };
            column.sql_type = other.sql_type.clone().or(column.sql_type.take());
            column.declare(era, other.declared_type().cloned());
        }
    }

    /// A column that no ADD announced was always there, unless another had its name.
    fn discover(&mut self, name: &str) -> usize {
        self.create(name, if self.named(name).is_empty() { 0 } else { self.last_era() })
    }

    pub(super) fn create(&mut self, name: &str, era: Era) -> usize {
        let (id, lower) = (self.all.len(), name.to_lowercase());
        self.by_name.entry(lower.clone()).or_default().push(id);
        self.all.push(Column { name: name.into(), names: vec![(era, lower)], ..Column::default() });
        id
    }

    pub fn last_era(&self) -> Era {
        self.changes.len()
    }

    /// The column that the source now has under this lower-case name.
    pub fn live(&self, name: &str) -> Option<usize> {
        self.by_name.get(name)?.iter().copied().find(|&id| {
            let Column { dropped, names, .. } = &self.all[id];
            dropped.is_none() && names.last().is_some_and(|(_, last)| last == name)
        })
    }

    /// The columns that have, or once had, this name in any letter case.
    pub fn named(&self, name: &str) -> &[usize] {
        self.by_name.get(&name.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// `named`, less the spares.
    pub(super) fn bearers(&self, name: &str) -> impl DoubleEndedIterator<Item = usize> {
        self.named(name).iter().copied().filter(|&id| !self.all[id].is_spare)
    }

    /// The column that had this name in `era`, or else nearest to then.
    pub fn bearer(&self, name: &str, era: Era) -> Option<usize> {
        let lower = name.to_lowercase();
        self.bearers(name).min_by_key(|&id| self.all[id].distance(&lower, era))
    }

    /// Whether more than one column has had this name.
    pub fn is_reused(&self, name: &str) -> bool {
        self.bearers(name).min() != self.bearers(name).max()
    }

    /// For each column, whether it is one of `names`.
    pub fn select(&self, names: &[String]) -> Vec<bool> {
        let mut selected = vec![false; self.all.len()];
        names.iter().flat_map(|name| self.named(name)).for_each(|&id| selected[id] = true);
        selected
    }

    /// `names`, and every other that their columns have had.
    pub fn all_names(&self, names: &[String]) -> Vec<String> {
        let columns = names.iter().flat_map(|name| self.named(name)).map(|&id| &self.all[id]);
        let others = columns.flat_map(Column::spans).map(|(name, ..)| name.to_owned());
        names.iter().cloned().chain(others).collect()
    }

    pub fn type_sent(&self, layout: &Layout, sent: &proto::Column) -> Option<SqlType> {
        Reading::new(layout.dialect(), sent, None, &self.source_zone).sql_type().cloned()
    }

    fn read_text(&self, text: &str, sql_type: Option<&SqlType>) -> KeptValue {
        let untyped = proto::Column::default();
        let reading = Reading::new(Dialect::Mysql, &untyped, sql_type, &self.source_zone);
        let mut read = String::new();
        KeptValue { kind: reading.read_or_raw(Cell::text(text), &mut read), text: read }
    }
}
