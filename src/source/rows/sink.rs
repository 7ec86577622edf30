//! What every reader of a file produces: columns, and then rows.

use anyhow::Result;

use crate::model::cell::Cell;
use crate::proto::{Column, Wire};

/// MySQL's own limit.
pub const MAX_COLUMNS: usize = 4096;

pub trait RowSink {
    /// Called before the rows of each file.
    fn columns(&mut self, file: &str, columns: &[Column]) -> Result<()>;
    /// One cell for each column, in the MYSQL dialect. In Parquet, `line` counts rows.
    fn row(&mut self, line: u64, cells: &[Cell]) -> Result<()>;
}

pub fn column(name: &str, sql_type: Option<String>) -> Column {
    Column { name: name.into(), sql_type, wire: Wire::Usual.into() }
}
