//! Turns encoded rows into a Parquet file, and such a file back into rows.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType, Int96};
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{BasicTypeInfo, Type};

use super::layout::ExportColumn;
use super::shape::{Shape, pack_bytes, unpack_decimal};
use crate::config::{Codec, Timestamps};
use crate::model::time::{DAY, Micros};

const GROUP_ROWS: usize = 128 << 10;
/// How many values are handed to the encoder at a time.
const BATCH: usize = 2048;

/// Tells Spark and Hive that old dates are Gregorian too, as Parquet defines them. Spark goes by
/// the release that wrote a file, and refuses old dates if none is named. 3.1 took up this calendar
/// for INT96 too. The last two keep Hive from moving such a time to its own zone.
const CALENDAR: [(&str, &str); 4] = [
    ("org.apache.spark.version", "3.1.0"),
    ("writer.date.proleptic", "true"),
    ("writer.time.zone", "UTC"),
    ("writer.zone.conversion.legacy", "false"),
];
/// The Julian day of 1970-01-01.
const EPOCH_DAY: i64 = 2_440_588;

/// The nanoseconds of its day, and then the Julian day.
fn int96(time: Micros) -> Int96 {
    let (day, nanos) = (time.div_euclid(DAY) + EPOCH_DAY, time.rem_euclid(DAY) * 1000);
    let mut packed = Int96::new();
    packed.set_data(nanos as u32, (nanos >> 32) as u32, day as u32);
    packed
}

pub fn compression(codec: Codec) -> Compression {
    match codec {
        Codec::Snappy => Compression::SNAPPY,
        Codec::Zstd => Compression::ZSTD(ZstdLevel::default()),
    }
}

/// Some rows of one column.
pub struct Cells {
    width: Option<usize>,
    /// 0 for NULL, and otherwise 1.
    levels: Vec<i16>,
    values: Vec<u8>,
}

impl Cells {
    pub fn of(columns: &[ExportColumn]) -> Vec<Cells> {
        let cells = |width| Cells { width, levels: Vec::new(), values: Vec::new() };
        columns.iter().map(|column| cells(column.shape.width())).collect()
    }

    /// Adds the value that `row` starts with, and returns the rest.
    #[inline(always)]
    fn take<'r>(&mut self, row: &'r [u8], length: usize) -> &'r [u8] {
        let (value, rest) = row.split_at(length);
        self.values.extend_from_slice(value);
        rest
    }
}

pub struct ParquetWriter<'a> {
    file: SerializedFileWriter<File>,
    cells: &'a mut [Cells],
    rows: usize,
    bytes: usize,
    /// The most bytes of a row group before it is compressed.
    budget: usize,
}

impl<'a> ParquetWriter<'a> {
    /// `cells` are those of the columns. `finish` leaves them empty, with their room for the next file.
    pub fn new(
        file: File,
        columns: &[ExportColumn],
        (timestamps, codec): (Timestamps, Codec),
        cells: &'a mut [Cells],
        budget: usize,
    ) -> Result<Self> {
        let fields = columns.iter().map(|column| field(column, timestamps).map(Arc::new));
        let fields = fields.collect::<Result<_>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let calendar = CALENDAR.map(|(key, value)| KeyValue::new(key.into(), value.to_owned()));
        let properties = WriterProperties::builder()
            .set_key_value_metadata(Some(calendar.into()))
            .set_compression(compression(codec))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            // A column with many distinct values then gives up on its dictionary early.
            .set_dictionary_page_size_limit(32 << 10);
        // Under that order INT96 has no minimum or maximum.
        let unordered =
            schema.get_fields().iter().filter(|it| it.get_physical_type() == Physical::INT96);
        let properties = unordered.fold(properties, |properties, field| {
            properties.set_column_statistics_enabled(field.name().into(), EnabledStatistics::None)
        });
        let properties = properties.build();
        let file = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))?;
        Ok(ParquetWriter { file, cells, rows: 0, bytes: 0, budget })
    }

    pub fn write(&mut self, mut rows: &[u8]) -> Result<()> {
        self.bytes += rows.len();
        while !rows.is_empty() {
            for cells in self.cells.iter_mut() {
                let (level, rest) = (rows[0], &rows[1..]);
                cells.levels.push(level.into());
                // A copy of a known length needs no call.
                rows = match (level, cells.width) {
                    (0, _) => rest,
                    (_, Some(4)) => cells.take(rest, 4),
                    (_, Some(8)) => cells.take(rest, 8),
                    (_, width) => cells.take(rest, Shape::length(width, rest)),
                };
            }
            self.rows += 1;
        }
        if self.rows >= GROUP_ROWS || self.bytes >= self.budget { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for cells in self.cells.iter_mut() {
            let mut column = group.next_column()?.context("the schema lacks a column")?;
            let values = Bytes::from(std::mem::take(&mut cells.values));
            let slice = |from: usize, to: usize| ByteArray::from(values.slice(from..to));
            let source = Source { cells, values: &values };
            match column.untyped() {
                ColumnWriter::Int32ColumnWriter(to) => source.numbers(to, i32::from_le_bytes)?,
                ColumnWriter::Int64ColumnWriter(to) => source.numbers(to, i64::from_le_bytes)?,
                ColumnWriter::Int96ColumnWriter(to) => {
                    source.numbers(to, |time| int96(Micros::from_le_bytes(time)))?;
                }
                ColumnWriter::FloatColumnWriter(to) => source.numbers(to, f32::from_le_bytes)?,
                ColumnWriter::DoubleColumnWriter(to) => source.numbers(to, f64::from_le_bytes)?,
                ColumnWriter::ByteArrayColumnWriter(to) => {
                    source.write(to, |start, end| slice(start + 4, end))?;
                }
                ColumnWriter::FixedLenByteArrayColumnWriter(to) => {
                    source.write(to, |start, end| slice(start, end).into())?;
                }
                _ => unreachable!("`field` gives no other type"),
            }
            column.close()?;
            cells.levels.clear();
            cells.values = values.try_into_mut().map(Vec::from).unwrap_or_default();
            cells.values.clear();
        }
        (self.rows, self.bytes) = (0, 0);
        Ok(group.close().map(drop)?)
    }

    pub fn finish(mut self) -> Result<(File, Vec<RowGroupMetaData>)> {
        if self.rows > 0 {
            self.end_group()?;
        }
        let groups = self.file.flushed_row_groups().to_vec();
        let mut file = self.file.into_inner()?;
        declare_type_order(&mut file, self.cells.len())?;
        Ok((file, groups))
    }
}

/// The library gives floats a newer sort order, at which Hive 3 and 4 refuse the whole file, and has
/// no option for it. With no NaN, the statistics hold under the older order too.
fn declare_type_order(file: &mut File, columns: usize) -> io::Result<()> {
    // The orders end the footer. After them come its stop byte, its length and `PAR1`.
    const TYPE_ORDER: [u8; 3] = [0x1c, 0, 0];
    let orders = TYPE_ORDER.repeat(columns);
    file.seek(SeekFrom::End(-(orders.len() as i64 + 9)))?;
    file.write_all(&orders)?;
    file.seek(SeekFrom::End(0)).map(drop)
}

struct Source<'a> {
    cells: &'a Cells,
    values: &'a [u8],
}

impl Source<'_> {
    fn numbers<T: DataType, const N: usize>(
        &self,
        to: &mut ColumnWriterImpl<T>,
        read: impl Fn([u8; N]) -> T::T,
    ) -> Result<()> {
        let mut values = self.values.as_chunks().0;
        self.in_batches(to, |count, batch| {
            let some = values.split_off(..count).unwrap_or_default();
            batch.extend(some.iter().map(|&bytes| read(bytes)));
        })
    }

    /// `value` makes a value from its place.
    fn write<T: DataType>(
        &self,
        to: &mut ColumnWriterImpl<T>,
        value: impl Fn(usize, usize) -> T::T,
    ) -> Result<()> {
        let mut end = 0;
        self.in_batches(to, |count, batch| {
            batch.extend((0..count).map(|_| {
                let start = end;
                end += Shape::length(self.cells.width, &self.values[start..]);
                value(start, end)
            }));
        })
    }

    /// `fill` adds so many more values to a batch.
    fn in_batches<T: DataType>(
        &self,
        to: &mut ColumnWriterImpl<T>,
        mut fill: impl FnMut(usize, &mut Vec<T::T>),
    ) -> Result<()> {
        let mut batch = Vec::with_capacity(BATCH);
        for levels in self.cells.levels.chunks(BATCH) {
            batch.clear();
            fill(levels.iter().sum::<i16>() as usize, &mut batch);
            to.write_batch(&batch, Some(levels), None)?;
        }
        Ok(())
    }
}

fn field(
    ExportColumn { name, id, shape, .. }: &ExportColumn,
    timestamps: Timestamps,
) -> Result<Type> {
    let of = |physical, logical| {
        let field = Type::primitive_type_builder(name, physical);
        field.with_repetition(Repetition::OPTIONAL).with_logical_type(logical)
    };
    let timestamp = |is_utc| Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS));
    let field = match *shape {
        Shape::Empty | Shape::Text => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Shape::Binary => of(Physical::BYTE_ARRAY, None),
        Shape::Int => of(Physical::INT32, None),
        Shape::BigInt => of(Physical::INT64, None),
        Shape::Float => of(Physical::FLOAT, None),
        Shape::Double => of(Physical::DOUBLE, None),
        Shape::Date => of(Physical::INT32, Some(LogicalType::Date)),
        Shape::DateTime | Shape::Timestamp if timestamps == Timestamps::Int96 => {
            of(Physical::INT96, None)
        }
        Shape::DateTime => of(Physical::INT64, timestamp(false)),
        Shape::Timestamp => of(Physical::INT64, timestamp(true)),
        // The form in which Hive writes its own.
        Shape::Decimal(digits, scale) => {
            let (digits, scale) = (digits.into(), scale.into());
            of(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, digits)))
                .with_length(shape.width().unwrap_or(16) as i32)
                .with_precision(digits)
                .with_scale(scale)
        }
    };
    Ok(field.with_id(id.map(|id| id as i32)).build()?)
}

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
