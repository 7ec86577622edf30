//! The keys in a file of rows. Its other columns are not looked at.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};

use super::row_stream;
use crate::catalog::TableState;
use crate::catalog::settings::same_name;
use crate::model::cell::Cell;
use crate::progress::grouped;
use crate::proto::Column;
use crate::source::rows::RowSink;

/// They are all held in memory, and logged in one frame.
const MOST_KEYS: usize = 100_000;

struct KeyFile<'a> {
    state: &'a TableState,
    key: &'a [String],
    file: String,
    /// The places and names of the file's key columns.
    columns: Vec<(usize, String)>,
    keys: Vec<Vec<String>>,
}

/// Each row's values in the columns of `key`, or else of a key that the table has had before.
pub fn read(
    input: &mut dyn BufRead,
    state: &TableState,
    key: &[String],
) -> Result<Vec<Vec<String>>> {
    let (file, columns, keys) = Default::default();
    let mut sink = KeyFile { state, key, file, columns, keys };
    row_stream::receive(input, &mut sink)?;
    ensure!(
        !sink.keys.is_empty(),
        "the file has no keys\nhint: it needs a header that names {}, and a row for each key",
        key.join(",")
    );
    Ok(sink.keys)
}

impl RowSink for KeyFile<'_> {
    fn columns(&mut self, file: &str, columns: &[Column]) -> Result<()> {
        let (table, known) = (&self.state.table, &self.state.writing().columns);
        let find = |part: &String| {
            let mut names = columns.iter().map(|column| &column.name);
            let place = names.clone().position(|name| same_name(name, part));
            Some((
                place.or_else(|| names.position(|name| known.also_names(part, name)))?,
                part.clone(),
            ))
        };
        let earlier = table.later_keys().into_iter().rev().map(|key| &key.columns[..]);
        let mut keys = [self.key].into_iter().chain(earlier).chain([&table.spec.key[..]]);
        self.columns = keys.find_map(|key| key.iter().map(find).collect()).with_context(|| {
            format!(
                "{file} lacks the key of {}\nhint: its header must name {}",
                table.name(),
                self.key.join(",")
            )
        })?;
        self.file = file.into();
        Ok(())
    }

    fn row(&mut self, line: u64, cells: &[Cell]) -> Result<()> {
        ensure!(
            self.keys.len() < MOST_KEYS,
            "{} has more than {} keys\nhint: nothing was changed; split it",
            self.file,
            grouped(MOST_KEYS as u64)
        );
        let values = self.columns.iter().map(|(place, name)| {
            let cell = cells.get(*place).filter(|cell| cell.has_value() && !cell.bytes.is_empty());
            let cell = cell.with_context(|| {
                format!("{} line {line}: the key column {name} has no value\nhint: nothing was changed; fill it in, or remove the row", self.file)
            })?;
            Ok(String::from_utf8_lossy(cell.bytes).into())
        });
        self.keys.push(values.collect::<Result<_>>()?);
        Ok(())
    }
}
