//! A table's rows, a chunk at a time in the order of its key, or by their keys.
//!
//! MySQL orders text by collation and zipper by bytes, so each chunk begins after the last row that
//! MySQL gave.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::connection::{Connection, bytes};
use super::table::SourceTable;
use crate::model::backquoted;
use crate::model::cell::{Cell, Cells};
use crate::model::spelling::printed;
use crate::model::sql_type::Family;

/// A chunk is sized to take about this long, and to hold no more bytes than this.
const CHUNK_TIME: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 2 << 20;

/// Rows of cells in the MYSQL dialect.
#[derive(Default)]
pub struct Batch {
    packed: Vec<u8>,
    ends: Vec<usize>,
}

impl Batch {
    pub fn rows(&self) -> impl ExactSizeIterator<Item = Cells<'_>> {
        let start = |nth: usize| nth.checked_sub(1).map_or(0, |before| self.ends[before]);
        (0..self.ends.len()).map(move |nth| Cells(&self.packed[start(nth)..self.ends[nth]]))
    }
}

pub struct Scan<'t> {
    table: &'t SourceTable,
    /// The places of the columns that are read, and of those that order the rows.
    columns: &'t [usize],
    order: Vec<usize>,
    /// The last row's values in those, as SQL.
    pub after: Vec<String>,
    limit: usize,
    is_done: bool,
}

impl<'t> Scan<'t> {
    pub fn new(table: &'t SourceTable, columns: &'t [usize], order: Vec<usize>) -> Self {
        Scan { table, columns, order, after: Vec::new(), limit: 16, is_done: false }
    }

    /// `None` after the last.
    pub fn next(&mut self, connection: &mut Connection) -> Result<Option<Batch>> {
        if self.is_done {
            return Ok(None);
        }
        let names = Vec::from_iter(
            self.order.iter().map(|&place| backquoted(&self.table.columns[place].0)),
        );
        // Written out, as MySQL does not use the index for `(a, b) > (1, 2)`.
        let bounds =
            names.iter().zip(&self.after).rfold(
                String::new(),
                |rest, (name, value)| match &*rest {
                    "" => format!("{name} > {value}"),
                    _ => format!("{name} > {value} OR ({name} = {value} AND ({rest}))"),
                },
            );
        let clauses = format!(
            "WHERE {} ORDER BY {} LIMIT {}",
            if bounds.is_empty() { "TRUE" } else { &bounds },
            names.join(", "),
            self.limit
        );
        let started = Instant::now();
        let (batch, last) = self.select(connection, &clauses)?;
        self.is_done = batch.ends.len() < self.limit;
        self.after = last.unwrap_or(std::mem::take(&mut self.after));
        let room = CHUNK_TIME
            .div_duration_f64(started.elapsed())
            .min(CHUNK_BYTES as f64 / batch.packed.len() as f64);
        self.limit = ((self.limit as f64 * room.min(8.0)) as usize).max(1);
        Ok(Some(batch))
    }

    /// The rows whose ordering columns have some values, given as SQL.
    pub fn find(&self, connection: &mut Connection, keys: &[Vec<String>]) -> Result<Batch> {
        let names = self.order.iter().map(|&place| backquoted(&self.table.columns[place].0));
        let is_it = |values: &Vec<String>| {
            Vec::from_iter(
                names.clone().zip(values).map(|(name, value)| format!("{name} = {value}")),
            )
            .join(" AND ")
        };
        let any = Vec::from_iter(keys.iter().map(is_it)).join(" OR ");
        Ok(self.select(connection, &format!("WHERE {any}"))?.0)
    }

    fn select(
        &self,
        connection: &mut Connection,
        clauses: &str,
    ) -> Result<(Batch, Option<Vec<String>>)> {
        let table = self.table;
        let mut selected = Vec::from_iter(self.columns.iter().map(|&place| table.selected(place)));
        // These are ordered by their numbers.
        let is_numbered =
            |place: usize| matches!(table.columns[place].1.family, Family::Enum | Family::Set);
        let bounds = Vec::from_iter(self.order.iter().map(|&place| {
            let known = self.columns.iter().position(|&it| it == place && !is_numbered(place));
            known.unwrap_or_else(|| {
                selected.push(table.selected(place) + if is_numbered(place) { " + 0" } else { "" });
                selected.len() - 1
            })
        }));
        let sql = format!("SELECT {} FROM {} {clauses}", selected.join(", "), table.quoted);
        let (mut batch, mut text) = (Batch::default(), String::new());
        let mut last = vec![Vec::new(); bounds.len()];
        let spell = |bytes: &[u8], place: usize, text: &mut String| {
            let (name, of) = &table.columns[place];
            text.clear();
            let token = printed::write(bytes, Some(of.family), "Z", text);
            token.with_context(|| {
                format!("column {name} of {} holds text that is not UTF-8", table.source)
            })
        };
        connection.each(&sql, |row| {
            for (index, &place) in self.columns.iter().enumerate() {
                let cell = match bytes(row, index) {
                    Some(bytes) => Cell::new(spell(bytes, place, &mut text)?, text.as_bytes()),
                    None => Cell::NULL,
                };
                cell.pack(&mut batch.packed);
            }
            batch.ends.push(batch.packed.len());
            last.iter_mut()
                .zip(&bounds)
                .for_each(|(last, &index)| bytes(row, index).unwrap_or_default().clone_into(last));
            Ok(())
        })?;
        let literal = |(bytes, &place): (&Vec<u8>, &usize)| {
            spell(bytes, place, &mut text)?;
            let is_number = is_numbered(place) && text.bytes().all(|it| it.is_ascii_digit());
            Ok(if is_number { text.clone() } else { table.literal(place, &text) })
        };
        let last = (!batch.ends.is_empty())
            .then(|| last.iter().zip(&self.order).map(literal).collect::<Result<_>>());
        Ok((batch, last.transpose()?))
    }
}
