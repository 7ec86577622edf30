//! Compares MySQL's rows with a table's open ones, key by key.

use anyhow::Result;

use crate::model::cell::Cells;
use crate::model::reading::Reading;
use crate::model::row::Row;
use crate::model::sql_type::Family;
use crate::model::time::Zone;
use crate::model::value::Value;
use crate::proto::{Dialect, Grain, Layout};
use crate::read::{Reader, View};
use crate::zip::table_view::TableView;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    OnlyInMysql,
    OnlyInTable,
    /// The first column that differs.
    Column(String),
}

type Compared = (String, Option<usize>, Reading);

pub struct Comparison<'a> {
    reader: Reader<'a>,
    /// For each shard's cells, their names, columns and readings. `None` if they are not compared.
    shards: Vec<Vec<Option<Compared>>>,
    /// The last key's open row, if it had one.
    pub open: Row,
    text: String,
}

impl<'a> Comparison<'a> {
    pub fn new(view: &'a View, table_view: &'a TableView, layouts: &[Layout]) -> Self {
        let (columns, ignored) = (&table_view.columns, table_view.ignored(u64::MAX));
        let readings = |layout: &Layout| {
            let readings = layout.columns.iter().map(|column| {
                let id = columns.live(&column.name.to_lowercase());
                let reading = Reading::new(Dialect::Mysql, column, None, &Zone::UTC);
                // Producers spell a VECTOR each in their own way.
                let is_left_out = id.is_some_and(|id| ignored[id])
                    || reading.sql_type().is_some_and(|it| it.family == Family::Vector);
                (!is_left_out).then(|| (column.name.clone(), id, reading))
            });
            readings.collect()
        };
        let (reader, shards) =
            (Reader::new(view, table_view, Grain::Change), layouts.iter().map(readings).collect());
        Comparison { reader, shards, open: Row::default(), text: String::new() }
    }

    /// Goes past the keys before `key`, or all, and gives those that have an open row. Returns
    /// whether `open` let it get there.
    pub fn pass(
        &mut self,
        key: Option<&[u8]>,
        mut open: impl FnMut(&[u8]) -> Result<bool>,
    ) -> Result<bool> {
        while let Some(next) = self.reader.key()?.filter(|&next| key.is_none_or(|key| next < key)) {
            let next = next.to_vec();
            if self.reader.open_row(&mut self.open)? && !open(&next)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `theirs` is MySQL's row with its shard's place. Keys must come in order.
    pub fn key(
        &mut self,
        key: &[u8],
        theirs: Option<(usize, Cells)>,
    ) -> Result<Option<Difference>> {
        let is_there = match self.reader.key()? {
            Some(next) if next < key => self.reader.advance_to(key)?,
            next => next == Some(key),
        };
        let (shard, cells) = match (is_there && self.reader.open_row(&mut self.open)?, theirs) {
            (false, None) => return Ok(None),
            (false, Some(_)) => return Ok(Some(Difference::OnlyInMysql)),
            (true, None) => return Ok(Some(Difference::OnlyInTable)),
            (true, Some(theirs)) => theirs,
        };
        for (cell, column) in cells.iter().zip(&self.shards[shard]) {
            let Some((name, id, reading)) = column else { continue };
            let ours = id.map_or(Value::NULL, |id| self.open.get(id));
            if cell.has_value() && !ours.is_null() && ours.text.as_bytes() == cell.bytes {
                continue;
            }
            self.text.clear();
            let kind = reading.read_or_raw(cell, &mut self.text);
            let theirs = Value { kind, text: &self.text };
            if !ours.prints_as(theirs) && !theirs.prints_as(ours) {
                return Ok(Some(Difference::Column(name.clone())));
            }
        }
        Ok(None)
    }
}
