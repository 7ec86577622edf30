//! The rows of an ORC file. One stripe is in memory at a time, still compressed.

use std::fs::File;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, types};
use arrow_schema::DataType;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};

use super::guard::guarded;
use super::kind::{Kind, Stored};
use super::parts::PartSink;
use super::sink::column;
use crate::model::cell::{Cell, Token};
use crate::model::excerpt::excerpt;

const BATCH_ROWS: usize = 128;

/// `names` take the place of the file's own, if any are given.
pub fn read(file: File, names: &[String], sink: &mut PartSink) -> Result<()> {
    let name = sink.name();
    let damaged =
        |cause| anyhow!("cannot read {name} as ORC: {cause}\nhint: check that it is complete");
    let (schema, mut batches) = guarded(|| {
        // Nanoseconds cannot count up to the year 9999.
        let builder = ArrowReaderBuilder::try_new(file)?
            .with_timestamp_precision(TimestampPrecision::Microsecond)
            .with_batch_size(BATCH_ROWS);
        Ok::<_, orc_rust::error::OrcError>((builder.schema(), builder.build()))
    })
    .map_err(damaged)?;
    let fields = schema.fields();
    ensure!(
        fields.find("originalTransaction").is_none(),
        "{name} is part of a transactional Hive table, so it may hold rows that were replaced\n\
         hint: copy the table to an external one first"
    );
    ensure!(
        names.len() == fields.len() || (names.is_empty() && fields.find("_col0").is_none()),
        "{name} has {} columns, and Hive before 2.0 does not store their names\n\
         hint: name them all with --columns",
        fields.len()
    );
    let (mut kinds, mut columns) = (Vec::new(), Vec::new());
    for (index, field) in fields.iter().enumerate() {
        let kind = kind_of(field.data_type()).with_context(|| {
            format!(
                "{name}: column {} has a type that MySQL lacks, such as a list, map or struct\n\
                 hint: export it as a string, or leave it out",
                excerpt(field.name())
            )
        })?;
        columns.push(column(names.get(index).unwrap_or(field.name()), kind.sql_type()));
        kinds.push(kind);
    }
    sink.columns(name, columns)?;

    let (mut number, mut text, mut ends) = (0, String::new(), Vec::new());
    while let Some(batch) = guarded(|| batches.next().transpose()).map_err(damaged)? {
        for row in 0..batch.num_rows() {
            number += 1;
            text.clear();
            for ((array, kind), field) in batch.columns().iter().zip(&kinds).zip(fields) {
                let start = text.len();
                let token = spell(*kind, array, row, &mut text).map_err(|cause| {
                    anyhow!("{name}, row {number}: column {} holds {cause}", excerpt(field.name()))
                })?;
                ends.push((token, start..text.len()));
            }
            let cells = ends.drain(..).map(|(token, at)| Cell::new(token, &text.as_bytes()[at]));
            sink.row(number, &mut cells.collect())?;
        }
    }
    Ok(())
}

fn kind_of(of: &DataType) -> Option<Kind> {
    let integer = |bits| Kind::Integer { bits, signed: true };
    Some(match *of {
        DataType::Boolean => Kind::Boolean,
        DataType::Int8 => integer(8),
        DataType::Int16 => integer(16),
        DataType::Int32 => integer(32),
        DataType::Int64 => integer(64),
        DataType::Float32 => Kind::Float,
        DataType::Float64 => Kind::Double,
        DataType::Decimal128(precision, scale) => {
            Kind::Decimal { precision: precision.into(), scale: scale.try_into().ok()? }
        }
        DataType::Date32 => Kind::Date,
        DataType::Timestamp(_, None) => Kind::DateTime { digits: 6 },
        DataType::Timestamp(_, Some(_)) => Kind::Timestamp { digits: 6 },
        DataType::Utf8 => Kind::Text,
        DataType::Binary => Kind::Binary,
        _ => return None,
    })
}

fn spell(kind: Kind, array: &dyn Array, row: usize, out: &mut String) -> Result<Token> {
    macro_rules! value {
        ($of:ident) => {
            array.as_primitive::<types::$of>().value(row)
        };
    }
    let unscaled;
    let stored = match array.data_type() {
        _ if array.is_null(row) => return Ok(Token::Null),
        DataType::Boolean => Stored::Int32(array.as_boolean().value(row).into()),
        DataType::Int8 => Stored::Int32(value!(Int8Type).into()),
        DataType::Int16 => Stored::Int32(value!(Int16Type).into()),
        DataType::Int32 => Stored::Int32(value!(Int32Type)),
        DataType::Int64 => Stored::Int64(value!(Int64Type)),
        DataType::Float32 => Stored::Float(value!(Float32Type)),
        DataType::Float64 => Stored::Double(value!(Float64Type)),
        DataType::Date32 => Stored::Int32(value!(Date32Type)),
        DataType::Timestamp(..) => Stored::Int64(value!(TimestampMicrosecondType)),
        DataType::Decimal128(..) => {
            unscaled = value!(Decimal128Type).to_be_bytes();
            Stored::Bytes(&unscaled)
        }
        DataType::Utf8 => Stored::Bytes(array.as_string::<i32>().value(row).as_bytes()),
        _ => Stored::Bytes(array.as_binary::<i32>().value(row)),
    };
    kind.spell(stored, out)
}
