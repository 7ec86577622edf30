//! The rows of a Parquet file, read a few at a time from each column.

#[cfg(test)]
mod tests;

use std::fs::File;

use anyhow::{Result, anyhow, bail, ensure};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::guard;
use super::kind::{Kind, Stored, Unfit};
use super::parts::PartSink;
use super::sink::column;
use crate::model::cell::{Cell, Token};
use crate::model::excerpt::excerpt;
use crate::model::record::MAX_RECORD_BYTES;

/// Rows are read in batches of about this many bytes, going by the batch before.
const BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_ROWS: usize = 256;

pub fn read(file: File, sink: &mut PartSink) -> Result<()> {
    let name = sink.name();
    let reader = guarded(name, || SerializedFileReader::new(file))?;
    let schema = reader.metadata().file_metadata().schema_descr();
    let mut kinds = Vec::new();
    let mut columns = Vec::new();
    for (index, leaf) in schema.columns().iter().enumerate() {
        let root = schema.get_column_root(index);
        let flat = root.is_primitive() && leaf.max_rep_level() == 0;
        let Some(kind) = Kind::of(leaf).filter(|_| flat) else {
            bail!(
                "{name}: column {} has a type that MySQL lacks, such as a list, map or struct\n\
                 hint: export it as a string, or leave it out",
                excerpt(root.name())
            );
        };
        columns.push(column(root.name(), kind.sql_type()));
        kinds.push(kind);
    }
    ensure!(!kinds.is_empty(), "{name} has no columns");
    sink.columns(name, columns)?;

    let mut number = 0;
    let mut batch_rows = 1;
    let mut batches: Vec<_> = kinds.iter().map(|_| Batch::default()).collect();
    for group in 0..reader.num_row_groups() {
        let group = guarded(name, || reader.get_row_group(group))?;
        let misplaced = |chunk: &ColumnChunkMetaData| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            start < 0 || chunk.compressed_size() < 0
        };
        if group.metadata().columns().iter().any(misplaced) {
            return Err(damaged(name, "a column has a negative offset or size"));
        }
        let readers =
            (0..kinds.len()).map(|index| guarded(name, || group.get_column_reader(index)));
        let mut readers = readers.collect::<Result<Vec<_>>>()?;
        let mut left =
            usize::try_from(group.metadata().num_rows()).map_err(|e| damaged(name, e))?;
        while left > 0 {
            let rows = left.min(batch_rows);
            for (index, (batch, reader)) in batches.iter_mut().zip(&mut readers).enumerate() {
                batch.fill(name, reader, kinds[index], rows).map_err(|error| {
                    match error.downcast::<Unfit>() {
                        Ok(Unfit(cause)) => anyhow!(
                            "{name}, row {}: column {} holds {cause}",
                            number + batch.cells.len() as u64 + 1,
                            excerpt(schema.column(index).name())
                        ),
                        Err(error) => error,
                    }
                })?;
            }
            let mut cells = Vec::new();
            for row in 0..rows {
                number += 1;
                cells.clear();
                cells.extend(batches.iter().map(|batch| batch.cell(row)));
                ensure!(
                    cells.iter().map(|cell| cell.bytes.len()).sum::<usize>() <= MAX_RECORD_BYTES,
                    "{name}, row {number}: the row is over the limit of {} MiB",
                    MAX_RECORD_BYTES >> 20
                );
                sink.row(number, &mut cells)?;
            }
            left -= rows;
            let bytes: usize = batches.iter().map(|batch| batch.text.len()).sum();
            batch_rows = (BATCH_BYTES * rows / bytes.max(1)).clamp(1, MAX_BATCH_ROWS);
        }
    }
    Ok(())
}

fn guarded<T>(name: &str, read: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    guard::guarded(read).map_err(|cause| damaged(name, cause))
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "cannot read {name} as Parquet: {cause}\n\
         hint: check that the file is complete, and compressed with Snappy, gzip, zstd or LZ4"
    )
}

/// Some rows of one column, spelt as cells.
#[derive(Default)]
struct Batch {
    text: String,
    cells: Vec<(Token, std::ops::Range<usize>)>,
}

impl Batch {
    fn cell(&self, row: usize) -> Cell<'_> {
        let (token, range) = &self.cells[row];
        Cell::new(*token, &self.text.as_bytes()[range.clone()])
    }

    fn fill(
        &mut self,
        name: &str,
        reader: &mut ColumnReader,
        kind: Kind,
        rows: usize,
    ) -> Result<()> {
        use ColumnReader::*;
        let wanted = (name, kind, rows);
        match reader {
            BoolColumnReader(r) => self.take(r, wanted, |&v| Stored::Int32(v.into())),
            Int32ColumnReader(r) => self.take(r, wanted, |&v| Stored::Int32(v)),
            Int64ColumnReader(r) => self.take(r, wanted, |&v| Stored::Int64(v)),
            Int96ColumnReader(r) => self.take(r, wanted, |v| Stored::Int96(v)),
            FloatColumnReader(r) => self.take(r, wanted, |&v| Stored::Float(v)),
            DoubleColumnReader(r) => self.take(r, wanted, |&v| Stored::Double(v)),
            ByteArrayColumnReader(r) => self.take(r, wanted, |v| Stored::Bytes(v.data())),
            FixedLenByteArrayColumnReader(r) => self.take(r, wanted, |v| Stored::Bytes(v.data())),
        }
    }

    fn take<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        (name, kind, rows): (&str, Kind, usize),
        stored: impl Fn(&T::T) -> Stored,
    ) -> Result<()> {
        self.text.clear();
        self.cells.clear();
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        guarded(name, || reader.read_records(rows, Some(&mut levels), None, &mut values))?;
        let mut values = values.iter();
        let short = || damaged(name, "a column has fewer values than there are rows");
        for row in 0..rows {
            let start = self.text.len();
            // A column that cannot be null has no levels.
            let token = match levels.get(row) {
                Some(0) => Token::Null,
                _ => kind.spell(stored(values.next().ok_or_else(short)?), &mut self.text)?,
            };
            self.cells.push((token, start..self.text.len()));
        }
        Ok(())
    }
}
