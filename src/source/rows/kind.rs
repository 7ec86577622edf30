//! The types of Parquet and ORC as MySQL's, and their values as MySQL prints them.

use std::fmt::Write;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::data_type::Int96;
use parquet::schema::types::ColumnDescriptor;

use crate::model::cell::Token;
use crate::model::time::JULIAN_EPOCH;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

/// A value that no MySQL column can hold.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub &'static str);

#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Int32(i32),
    Int64(i64),
    Int96(&'a Int96),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

/// `digits` is how many decimals of a second the stored number counts.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Every value is null.
    Unknown,
    Boolean,
    Integer {
        bits: i8,
        signed: bool,
    },
    Float,
    Double,
    Decimal {
        precision: i32,
        scale: usize,
    },
    Date,
    Time {
        digits: u32,
    },
    DateTime {
        digits: u32,
    },
    Timestamp {
        digits: u32,
    },
    Text,
    Json,
    Uuid,
    Binary,
}

impl Kind {
    pub fn of(column: &ColumnDescriptor) -> Option<Kind> {
        use ConvertedType as Old;
        let digits = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 3,
            TimeUnit::MICROS => 6,
            TimeUnit::NANOS => 9,
        };
        let integer = |bits, signed| Kind::Integer { bits, signed };
        // The crate fills in the older annotation wherever the newer one has an equal.
        Some(match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) if time.is_adjusted_to_u_t_c => {
                Kind::Timestamp { digits: digits(&time.unit) }
            }
            (Some(LogicalType::Timestamp(time)), _) => {
                Kind::DateTime { digits: digits(&time.unit) }
            }
            (Some(LogicalType::Time(time)), _) => Kind::Time { digits: digits(&time.unit) },
            (Some(LogicalType::Uuid), _) => Kind::Uuid,
            (Some(LogicalType::Unknown), _) => Kind::Unknown,
            (_, Old::UTF8 | Old::ENUM) => Kind::Text,
            (_, Old::JSON) => Kind::Json,
            (_, Old::DECIMAL) => Kind::Decimal {
                precision: column.type_precision(),
                scale: usize::try_from(column.type_scale()).ok().filter(|&scale| scale <= 76)?,
            },
            (_, Old::DATE) => Kind::Date,
            (_, Old::TIME_MILLIS) => Kind::Time { digits: 3 },
            (_, Old::TIME_MICROS) => Kind::Time { digits: 6 },
            (_, Old::TIMESTAMP_MILLIS) => Kind::Timestamp { digits: 3 },
            (_, Old::TIMESTAMP_MICROS) => Kind::Timestamp { digits: 6 },
            (_, Old::INT_8) => integer(8, true),
            (_, Old::INT_16) => integer(16, true),
            (_, Old::INT_32) => integer(32, true),
            (_, Old::INT_64) => integer(64, true),
            (_, Old::UINT_8) => integer(8, false),
            (_, Old::UINT_16) => integer(16, false),
            (_, Old::UINT_32) => integer(32, false),
            (_, Old::UINT_64) => integer(64, false),
            (None, Old::NONE) => match column.physical_type() {
                Type::BOOLEAN => Kind::Boolean,
                Type::INT32 => integer(32, true),
                Type::INT64 => integer(64, true),
                Type::INT96 => Kind::Timestamp { digits: 9 },
                Type::FLOAT => Kind::Float,
                Type::DOUBLE => Kind::Double,
                Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => Kind::Binary,
            },
            _ => return None,
        })
    }

    pub fn sql_type(self) -> Option<String> {
        Some(match self {
            Kind::Unknown => return None,
            Kind::Boolean => "tinyint(1)".into(),
            Kind::Integer { bits, signed } => {
                let name = match bits {
                    8 => "tinyint",
                    16 => "smallint",
                    32 => "int",
                    _ => "bigint",
                };
                if signed { name.into() } else { format!("{name} unsigned") }
            }
            Kind::Float => "float".into(),
            Kind::Double => "double".into(),
            Kind::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            Kind::Date => "date".into(),
            Kind::Time { digits } => format!("time({})", digits.min(6)),
            Kind::DateTime { digits } => format!("datetime({})", digits.min(6)),
            Kind::Timestamp { digits } => format!("timestamp({})", digits.min(6)),
            Kind::Text => "longtext".into(),
            Kind::Json => "json".into(),
            Kind::Uuid => "char(36)".into(),
            Kind::Binary => "longblob".into(),
        })
    }

    /// Appends the value to `out`.
    pub fn spell(self, value: Stored, out: &mut String) -> Result<Token> {
        let unsigned = matches!(self, Kind::Integer { signed: false, .. });
        let number = match value {
            Stored::Int32(n) if unsigned => i128::from(n as u32),
            Stored::Int64(n) if unsigned => i128::from(n as u64),
            Stored::Int32(n) => n.into(),
            Stored::Int64(n) => n.into(),
            Stored::Int96(time) => {
                let words = time.data();
                let nanos = (u64::from(words[1]) << 32 | u64::from(words[0])) as i64;
                (i128::from(words[2] as i32) - i128::from(JULIAN_EPOCH)) * DAY + i128::from(nanos)
            }
            Stored::Float(n) => return float(n, n.is_finite(), out),
            Stored::Double(n) => return float(n, n.is_finite(), out),
            Stored::Bytes(bytes) => return self.spell_bytes(bytes, out).map(|()| Token::Text),
        };
        let nanos = |digits: u32| number * 10_i128.pow(9 - digits);
        match self {
            Kind::Decimal { scale, .. } => decimal(itoa::Buffer::new().format(number), scale, out)?,
            Kind::Date => write!(out, "{}", civil(number * DAY)?.date())?,
            Kind::Time { digits } => {
                let (sign, nanos) = (if number < 0 { "-" } else { "" }, nanos(digits).abs());
                let seconds = nanos / SECOND;
                write!(
                    out,
                    "{sign}{:02}:{:02}:{:02}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60
                )?;
                fraction((nanos % SECOND) as i32, digits, out)?;
            }
            Kind::DateTime { digits } => {
                let time = civil(nanos(digits))?;
                write!(out, "{} {:.0}", time.date(), time.time())?;
                fraction(time.subsec_nanosecond(), digits, out)?;
            }
            Kind::Timestamp { digits } => {
                let time = civil(nanos(digits))?;
                write!(out, "{time:.0}")?;
                // An open end may be written as the last nanosecond of 9999.
                let spare = if time.year() == 9999 { time.nanosecond().into() } else { 0 };
                fraction(time.subsec_nanosecond() - spare, digits, out)?;
                out.push('Z');
            }
            _ => {
                out.push_str(itoa::Buffer::new().format(number));
                return Ok(Token::Number);
            }
        }
        Ok(Token::Text)
    }

    fn spell_bytes(self, bytes: &[u8], out: &mut String) -> Result<()> {
        match self {
            Kind::Decimal { .. } if bytes.len() > 64 => {
                Err(Unfit("a decimal with too many digits"))?
            }
            Kind::Decimal { scale, .. } => {
                decimal(&BigInt::from_signed_bytes_be(bytes).to_string(), scale, out)?;
            }
            Kind::Text | Kind::Json => {
                out.push_str(str::from_utf8(bytes).map_err(|_| Unfit("text that is not UTF-8"))?);
            }
            Kind::Uuid => {
                for (index, byte) in bytes.iter().enumerate() {
                    let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
                    write!(out, "{dash}{byte:02x}")?;
                }
            }
            _ => STANDARD.encode_string(bytes, out),
        }
        Ok(())
    }
}

fn float(number: impl std::fmt::Debug, finite: bool, out: &mut String) -> Result<Token> {
    if !finite {
        Err(Unfit("NaN or infinity, which MySQL cannot store\nhint: export it as NULL"))?;
    }
    // Debug is the shortest form that reads back the same, with an exponent where that is shorter.
    write!(out, "{number:?}")?;
    if out.ends_with(".0") {
        out.truncate(out.len() - 2);
    }
    Ok(Token::Number)
}

fn decimal(unscaled: &str, scale: usize, out: &mut String) -> std::fmt::Result {
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    write!(out, "{sign}{digits:0>width$}", width = scale + 1)?;
    if scale > 0 {
        out.insert(out.len() - scale, '.');
    }
    Ok(())
}

fn civil(nanos: i128) -> Result<DateTime, Unfit> {
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let seconds = i64::try_from(nanos / SECOND).ok();
    let since = seconds.map(|seconds| SignedDuration::new(seconds, (nanos % SECOND) as i32));
    let time = since.and_then(|since| epoch.checked_add(since).ok());
    time.filter(|time| time.year() >= 0).ok_or(Unfit("a date outside the years 0 to 9999"))
}

fn fraction(nanos: i32, digits: u32, out: &mut String) -> Result<()> {
    if nanos % 1000 != 0 {
        Err(Unfit("a time finer than MySQL's microseconds\nhint: export it in microseconds"))?;
    }
    let digits = digits.min(6);
    Ok(write!(out, ".{:0width$}", nanos / 10_i32.pow(9 - digits), width = digits as usize)?)
}
