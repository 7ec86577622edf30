//! Turns encoded rows into a Parquet file.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;

use super::cells::Cells;
use super::chunk;
use crate::config::{Codec, Timestamps};
use crate::sink::export::layout::ExportColumn;
use crate::sink::export::shape::Shape;

const GROUP_ROWS: usize = 128 << 10;

/// Tells Spark and Hive that old dates are Gregorian too, as Parquet defines them. Spark goes by
/// the release that wrote a file, and refuses old dates if none is named. 3.1 took up this calendar
/// for INT96 too. The last two keep Hive from moving such a time to its own zone.
const CALENDAR: [(&str, &str); 4] = [
    ("org.apache.spark.version", "3.1.0"),
    ("writer.date.proleptic", "true"),
    ("writer.time.zone", "UTC"),
    ("writer.zone.conversion.legacy", "false"),
];

pub struct ParquetWriter<'a> {
    file: SerializedFileWriter<File>,
    codec: Codec,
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
        let properties = WriterProperties::builder().set_key_value_metadata(Some(calendar.into()));
        let file = SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))?;
        Ok(ParquetWriter { file, codec, cells, rows: 0, bytes: 0, budget })
    }

    pub fn write(&mut self, mut rows: &[u8]) -> Result<()> {
        self.bytes += rows.len();
        while !rows.is_empty() {
            rows = self.cells.iter_mut().fold(rows, |rows, cells| cells.take(rows));
            self.rows += 1;
        }
        self.cells.iter_mut().for_each(Cells::end_page_if_full);
        if self.rows >= GROUP_ROWS || self.bytes >= self.budget { self.end_group() } else { Ok(()) }
    }

    fn end_group(&mut self) -> Result<()> {
        let columns = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (cells, column) in self.cells.iter_mut().zip(&columns) {
            let (bytes, closed) = chunk::encode(cells, column, self.codec)?;
            group.append_column(&bytes, closed)?;
            cells.clear();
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
