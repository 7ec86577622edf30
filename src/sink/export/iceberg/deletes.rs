//! Iceberg's files of position deletes.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parquet::basic::Encoding;
use parquet::column::reader::ColumnReader::{ByteArrayColumnReader, Int64ColumnReader};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use roaring::RoaringBitmap;

use crate::config::Codec;
use crate::sink::export::columnar::compression;

const SCHEMA: &str = "message table {
    required binary file_path (STRING) = 2147483546;
    required int64 pos = 2147483545;
}";
const GROUP_ROWS: usize = 256 << 10;

/// The numbers of the rows that are gone, by the URL of their data file.
pub type Positions = BTreeMap<String, RoaringBitmap>;

pub fn write(file: &File, positions: &Positions, codec: Codec) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(compression(codec))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_dictionary_enabled("pos".into(), false)
        .set_column_encoding("pos".into(), Encoding::PLAIN);
    let schema = Arc::new(parse_message_type(SCHEMA)?);
    let mut file = SerializedFileWriter::new(file, schema, Arc::new(properties.build()))?;
    let mut rows = positions.iter().flat_map(|(url, rows)| {
        let url = ByteArray::from(&url[..]);
        rows.iter().map(move |row| (url.clone(), i64::from(row)))
    });
    loop {
        let (urls, numbers): (Vec<_>, Vec<_>) = rows.by_ref().take(GROUP_ROWS).unzip();
        if urls.is_empty() {
            return Ok(file.close().map(drop)?);
        }
        let mut group = file.next_row_group()?;
        let mut column = group.next_column()?.context("the schema lacks a column")?;
        column.typed::<ByteArrayType>().write_batch(&urls, None, None)?;
        column.close()?;
        let mut column = group.next_column()?.context("the schema lacks a column")?;
        column.typed::<Int64Type>().write_batch(&numbers, None, None)?;
        column.close()?;
        group.close()?;
    }
}

/// Returns how many it has.
pub fn read(file: File, positions: &mut Positions) -> Result<u64> {
    let (file, mut count) = (SerializedFileReader::new(file)?, 0);
    ensure!(
        file.metadata().file_metadata().schema_descr().num_columns() == 2,
        "it has other columns"
    );
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        let (mut urls, mut numbers) = (Vec::new(), Vec::new());
        if let (ByteArrayColumnReader(mut first), Int64ColumnReader(mut second)) =
            (group.get_column_reader(0)?, group.get_column_reader(1)?)
        {
            first.read_records(GROUP_ROWS, None, None, &mut urls)?;
            second.read_records(GROUP_ROWS, None, None, &mut numbers)?;
        }
        let mut numbers = numbers.into_iter();
        for same in urls.chunk_by(|a, b| a == b) {
            let rows = positions.entry(same[0].as_utf8()?.into()).or_default();
            count +=
                numbers.by_ref().take(same.len()).filter(|&row| rows.insert(row as u32)).count()
                    as u64;
        }
    }
    Ok(count)
}
