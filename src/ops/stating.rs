//! Puts rows that zipper itself states into frames, and commits them.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use crate::catalog::TableState;
use crate::catalog::columns::{Columns, Era};
use crate::deltas::FrameBuilder;
use crate::engine::Writer;
use crate::model::cell::{Cell, Differences};
use crate::model::change::Change;
use crate::model::row::Row;
use crate::proto::{Column, Dialect, Key, Layout, Operation, Origin, Settings, Table, origin};
use crate::read::frames::NO_OFFSET;

/// A layout for a table's rows as the fold reads them in one era.
pub struct Stated {
    pub layout: Layout,
    ids: Vec<usize>,
}

impl Stated {
    /// Nothing that is learnt of later eras alters it.
    pub fn new(
        kin: &[&Table],
        columns: &Columns,
        source: &str,
        era: Era,
        key: Option<&Key>,
    ) -> Stated {
        let sent_type = |id: usize| {
            let layouts = kin.iter().flat_map(|table| &table.layouts);
            let typed = layouts.filter_map(|seen| {
                let sent =
                    seen.layout.columns.iter().find(|it| columns.named(&it.name).contains(&id))?;
                let is_file = seen.layout.dialect() == Dialect::Mysql;
                Some(((is_file, seen.oldest), columns.type_sent(&seen.layout, sent)?))
            });
            typed.min_by_key(|(rank, _)| *rank).map(|(_, sql_type)| sql_type)
        };
        let present = columns.shown.iter().filter_map(|&id| {
            let column = &columns.all[id];
            let sql_type = column.type_in(era, false).cloned().or_else(|| sent_type(id));
            let (name, sql_type) = (column.name_in(era)?.into(), sql_type.map(|it| it.to_string()));
            Some((Column { name, sql_type, ..Column::default() }, id))
        });
        let mut present = Vec::from_iter(present);
        present.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        let (columns, ids) = present.into_iter().unzip();
        let (source, dialect) = (source.into(), Dialect::Mysql.into());
        Stated {
            layout: Layout { source, dialect, columns, key: key.cloned(), ..Layout::default() },
            ids,
        }
    }

    pub fn cells(&self, row: &Row) -> Vec<u8> {
        let mut packed = Vec::new();
        self.ids.iter().for_each(|&id| row.get(id).cell().pack(&mut packed));
        packed
    }

    pub fn differences(&self, before: &Row, after: &Row) -> Vec<u8> {
        let mut packed = Vec::new();
        for (index, &id) in self.ids.iter().enumerate() {
            let [old, new]: [Cell; 2] = [before, after].map(|row| row.get(id).cell());
            if old != new {
                Differences::push(&mut packed, index, old);
            }
        }
        packed
    }
}

/// One table's changes on their way to a commit.
pub struct Stater {
    pub settings: Settings,
    /// The table's id, unless it is new.
    table: Option<u32>,
    /// What `zipper changes` shows as their topic.
    origin: &'static str,
    pub builder: FrameBuilder,
    feeds: HashMap<Vec<u8>, u32>,
    last: Option<u32>,
}

impl Stater {
    pub fn new(state: Option<&TableState>, settings: Settings, origin: &'static str) -> Stater {
        let (builder, feeds, last) = Default::default();
        Stater { settings, table: state.map(|it| it.table.id), origin, builder, feeds, last }
    }

    pub fn origin(&mut self) -> u32 {
        let (kind, topic) = (origin::Kind::Implied.into(), self.origin.into());
        self.builder.origin(&Origin { kind, topic, partition: -1 })
    }

    /// Returns its feed.
    pub fn change(&mut self, layout: &Layout, key: &[u8], change: &Change) -> u32 {
        let feeds = &self.builder.frame.feeds;
        let feed =
            self.last.filter(|&last| feeds[last as usize].layout == *layout).unwrap_or_else(|| {
                let feed = self.feeds.entry(prost::Message::encode_to_vec(layout));
                *feed.or_insert_with(|| self.builder.feed(&self.settings, layout.clone()))
            });
        let origin = if self.last.replace(feed).is_some() { 0 } else { self.origin() };
        self.builder.change(feed, origin, NO_OFFSET, key, change);
        feed
    }

    pub fn is_empty(&self) -> bool {
        self.builder.frame.change_count == 0 && self.builder.frame.notices.is_empty()
    }

    pub fn commit(&mut self, writer: &mut Writer, operation: Option<Operation>) -> Result<()> {
        let name = &self.settings.spec.name;
        let stored = writer.catalog().tables.get(name).cloned();
        ensure!(
            self.table.is_none_or(|id| stored.as_ref().is_some_and(|it| it.table.id == id)),
            "{name} was dropped or rebuilt meanwhile\nhint: run the command again"
        );
        let mut builder = std::mem::take(&mut self.builder);
        (self.feeds, self.last) = Default::default();
        // Settings that have changed since must not be put back.
        if let Some(stored) = stored.filter(|it| it.is_fed()) {
            builder
                .frame
                .tables
                .iter_mut()
                .for_each(|it| it.options = stored.table.options().clone());
        }
        builder.frame.operation = operation;
        builder.frame.operation.iter_mut().try_for_each(|it| writer.catalog().apportion(it))?;
        writer.commit(builder.seal()?)
    }
}
