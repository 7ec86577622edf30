//! From a row's two lists of columns to cells in the order of a shape.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::messages::{ColumnValue, RowData, damaged};
use crate::decode::rows::MAX_NAME_BYTES;
use crate::decode::{Failure, Shape};
use crate::model::cell::Cell;
use crate::model::change::Op;
use crate::model::packed::put_bytes;
use crate::model::sql_type::SqlType;
use crate::proto::{self, Dialect, Layout};

pub struct Row<'a> {
    columns: Vec<&'a ColumnValue>,
    pub cells: Vec<Cell<'a>>,
    before: Vec<Cell<'a>>,
}

impl<'a> Row<'a> {
    pub fn new(data: &'a RowData, op: Op) -> Result<Self, Failure> {
        let new = if op == Op::Delete { &data.before } else { &data.after };
        let old = if op == Op::Update { &data.before[..] } else { &[] };
        let mut columns = Vec::from_iter(new);
        let mut before = cells(old.iter())?;
        if !old.is_empty() && !old.iter().map(|it| &it.name).eq(new.iter().map(|it| &it.name)) {
            // The images are partial. A column that only the before image has was not assigned, and
            // under `binlog_row_image=MINIMAL` that is where the key is.
            let assigned: HashSet<_> = new.iter().map(|it| &it.name).collect();
            columns.extend(old.iter().filter(|it| !assigned.contains(&it.name)));
            columns.sort_by_key(|column| column.index);
            let old: HashMap<_, _> = old.iter().map(|it| &it.name).zip(before).collect();
            before = columns.iter().map(|it| *old.get(&it.name).unwrap_or(&Cell::ABSENT)).collect();
        }
        Ok(Row { cells: cells(columns.iter().copied())?, columns, before })
    }

    pub fn before(&self) -> Option<&[Cell<'a>]> {
        (!self.before.is_empty()).then_some(&self.before)
    }

    pub fn key_values(&self) -> impl Iterator<Item = Bytes> {
        self.columns.iter().filter(|column| column.is_key).map(|column| column.value.clone())
    }
}

fn cells<'a>(columns: impl Iterator<Item = &'a ColumnValue>) -> Result<Vec<Cell<'a>>, Failure> {
    let cell = |column: &'a ColumnValue| match column.is_null {
        true => Ok(Cell::NULL),
        false => str::from_utf8(&column.value).map(Cell::text).map_err(damaged),
    };
    columns.map(cell).collect()
}

#[derive(Clone)]
pub struct Shapes {
    /// By everything that a shape is made from, strung together.
    known: HashMap<Box<[u8]>, Arc<Shape>>,
    signature: Vec<u8>,
    bytes: usize,
    budget: usize,
}

impl Shapes {
    pub fn new(budget: usize) -> Shapes {
        Shapes { known: HashMap::default(), signature: Vec::new(), bytes: 0, budget }
    }

    pub(super) fn of(&mut self, source: &str, row: &Row) -> Result<&Arc<Shape>, Failure> {
        self.signature.clear();
        put_bytes(&mut self.signature, source.as_bytes());
        for column in &row.columns {
            put_bytes(&mut self.signature, column.name.as_bytes());
            put_bytes(&mut self.signature, column.mysql_type.as_bytes());
            self.signature.push(column.is_key.into());
        }
        if !self.known.contains_key(&*self.signature) {
            if self.bytes > self.budget {
                (self.known, self.bytes) = Default::default();
            }
            self.known.insert(self.signature[..].into(), Arc::new(shape(source, &row.columns)?));
            self.bytes += 256 + 2 * self.signature.len() + 96 * row.columns.len();
        }
        Ok(&self.known[&*self.signature])
    }
}

fn shape(source: &str, columns: &[&ColumnValue]) -> Result<Shape, Failure> {
    let mut names = HashSet::default();
    let mut is_named = |name| (1..=MAX_NAME_BYTES).contains(&str::len(name)) && names.insert(name);
    if columns.is_empty() || !columns.iter().all(|column| is_named(&*column.name)) {
        let cause = "the row has no columns, or their names are missing, too long or repeated";
        return Err(Failure::Park(format!("{source}: {cause}")));
    }
    let describe = |column: &&ColumnValue| proto::Column {
        name: column.name.clone(),
        // Printed anew, since letter case and display width vary for one column.
        sql_type: column.mysql_type.parse::<SqlType>().ok().map(|sql_type| sql_type.to_string()),
        ..proto::Column::default()
    };
    let layout = Layout {
        source: source.into(),
        dialect: Dialect::Canal.into(),
        columns: columns.iter().map(describe).collect(),
        ..Layout::default()
    };
    let key = columns.iter().filter(|column| column.is_key).map(|column| column.name.clone());
    Ok(Shape { layout, key: key.collect() })
}
