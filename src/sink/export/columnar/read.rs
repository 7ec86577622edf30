//! Turns a Parquet file back into encoded rows.

use std::fs::File;

use anyhow::{Result, bail, ensure};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::schema::types::BasicTypeInfo;

use super::cells::Cells;
use crate::sink::export::layout::ExportColumn;
use crate::sink::export::shape::{Shape, pack_bytes, unpack_decimal};

/// How many values are decoded at a time.
const BATCH: usize = 2048;

/// Gives each row of a file, encoded for these columns. As in Iceberg, one is found by its id if it has
/// one, may have been narrower, and is NULL if the file lacks it.
pub fn read(
    file: File,
    columns: &[ExportColumn],
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let file = SerializedFileReader::new(file)?;
    (0..file.num_row_groups())
        .try_for_each(|group| read_group(&*file.get_row_group(group)?, columns, &mut visit))
}

fn read_group(
    group: &dyn RowGroupReader,
    columns: &[ExportColumn],
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    use ColumnReader::*;
    let (stored, rows) =
        (group.metadata().schema_descr().columns(), group.metadata().num_rows() as usize);
    let mut all = Cells::of(columns);
    for (column, cells) in columns.iter().zip(&mut all) {
        let is_it = |it: &BasicTypeInfo| match column.id {
            Some(id) => it.has_id() && it.id() == id as i32,
            None => it.name() == column.name,
        };
        let Some(index) = stored.iter().position(|it| is_it(it.self_type().get_basic_info()))
        else {
            cells.levels.resize(rows, 0);
            continue;
        };
        match (group.get_column_reader(index)?, cells.width) {
            (Int32ColumnReader(from), Some(4)) => {
                fill(cells, from, |it, out| out.extend(it.to_le_bytes()))
            }
            (Int32ColumnReader(from), Some(8)) => {
                fill(cells, from, |&it, out| out.extend(i64::from(it).to_le_bytes()))
            }
            (Int64ColumnReader(from), Some(8)) => {
                fill(cells, from, |it, out| out.extend(it.to_le_bytes()))
            }
            (Int96ColumnReader(from), Some(8)) => {
                fill(cells, from, |it, out| out.extend(it.to_micros().to_le_bytes()))
            }
            (FloatColumnReader(from), Some(4)) => {
                fill(cells, from, |it, out| out.extend(it.to_le_bytes()))
            }
            (FloatColumnReader(from), Some(8)) => {
                fill(cells, from, |&it, out| out.extend(f64::from(it).to_le_bytes()))
            }
            (DoubleColumnReader(from), Some(8)) => {
                fill(cells, from, |it, out| out.extend(it.to_le_bytes()))
            }
            (ByteArrayColumnReader(from), None) => {
                fill(cells, from, |it, out| pack_bytes(it.data(), out))
            }
            (FixedLenByteArrayColumnReader(from), Some(width)) => fill(cells, from, |it, out| {
                out.extend_from_slice(&unpack_decimal(it.data()).to_be_bytes()[16 - width..]);
            }),
            _ => bail!("a file has another type for {}", column.name),
        }?;
    }
    ensure!(all.iter().all(|cells| cells.levels.len() == rows), "a file's columns are uneven");
    let mut rests: Vec<&[u8]> = all.iter().map(|cells| &cells.values[..]).collect();
    let mut row = Vec::new();
    for index in 0..rows {
        row.clear();
        for (cells, rest) in all.iter().zip(&mut rests) {
            row.push(u8::from(cells.levels[index] == 1));
            if cells.levels[index] == 1 {
                let value;
                (value, *rest) = rest.split_at(Shape::length(cells.width, rest));
                row.extend_from_slice(value);
            }
        }
        visit(&row)?;
    }
    Ok(())
}

fn fill<T: DataType>(
    cells: &mut Cells,
    mut from: ColumnReaderImpl<T>,
    pack: impl Fn(&T::T, &mut Vec<u8>),
) -> Result<()> {
    let mut batch = Vec::with_capacity(BATCH);
    while from.read_records(BATCH, Some(&mut cells.levels), None, &mut batch)?.0 > 0 {
        batch.drain(..).for_each(|value| pack(&value, &mut cells.values));
    }
    Ok(())
}
