//! The warehouse's column types, and which values each holds exactly.
//!
//! Every column has a *ladder* of types that ends in `string`. It gets the first that holds all its
//! values, so no value is rounded or becomes NULL.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::model::spelling::digits::whole_number;
use crate::model::spelling::number::Digits;
use crate::model::spelling::temporal::Wall;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::{DAY, Day};
use crate::model::value::{Kind, Value};

/// The most digits of a DECIMAL in Hive, Spark and Trino.
const MOST_DIGITS: u8 = 38;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// Of unknown type, and NULL so far. It is written as a string.
    Empty,
    Int,
    BigInt,
    /// Digits and scale.
    Decimal(u8, u8),
    Float,
    Double,
    Date,
    DateTime,
    Timestamp,
    Binary,
    Text,
}

pub fn ladder(sql_type: Option<&SqlType>, dates_as_strings: bool) -> Vec<Shape> {
    use Shape::*;
    let decimals = |least: u32| {
        let finer = [2, 4, 6, 10, 18].into_iter().filter(move |&scale| scale > least);
        [least].into_iter().chain(finer).map(|scale| Decimal(MOST_DIGITS, scale as u8))
    };
    let integers =
        |from: usize| [Int, BigInt, Decimal(20, 0)].into_iter().skip(from).chain(decimals(0));
    let Some(of) = sql_type else {
        return vec![
            Empty,
            BigInt,
            Decimal(MOST_DIGITS, 0),
            Decimal(MOST_DIGITS, 18),
            Double,
            Text,
        ];
    };
    let mut ladder: Vec<Shape> = match of.family {
        Family::Integer => match (of.name, of.unsigned) {
            ("bigint", true) => integers(2).collect(),
            ("bigint", false) | ("int", true) => integers(1).collect(),
            _ => integers(0).collect(),
        },
        Family::Bit if of.precision == Some(64) => integers(2).collect(),
        Family::Bit => integers(1).collect(),
        Family::Year => vec![Int],
        Family::Float => vec![Float, Double],
        Family::Double => vec![Double],
        Family::Decimal => match (of.precision, of.scale.unwrap_or(0)) {
            (Some(39..), _) => Vec::new(),
            (Some(digits @ 1..=37), scale) => {
                [Decimal(digits as u8, scale as u8)].into_iter().chain(decimals(scale)).collect()
            }
            (_, scale) => decimals(scale).collect(),
        },
        Family::Date | Family::DateTime | Family::Timestamp if dates_as_strings => Vec::new(),
        Family::Date => vec![Date, DateTime],
        Family::DateTime => vec![DateTime],
        Family::Timestamp => vec![Timestamp],
        Family::Binary | Family::Geometry => vec![Binary],
        // No warehouse type holds MySQL's TIME, which runs from -838 to 838 hours.
        Family::Time | Family::Text | Family::Enum | Family::Set => Vec::new(),
        Family::Json | Family::Vector => Vec::new(),
    };
    ladder.push(Text);
    ladder
}

impl Shape {
    /// The bytes of a packed value. `None` if it has its length before it.
    pub fn width(self) -> Option<usize> {
        match self {
            Shape::Int | Shape::Float | Shape::Date => Some(4),
            Shape::BigInt | Shape::Double | Shape::DateTime | Shape::Timestamp => Some(8),
            Shape::Decimal(digits, _) => {
                Some((10u128.pow(digits.into()).ilog2() as usize + 2).div_ceil(8))
            }
            Shape::Empty | Shape::Binary | Shape::Text => None,
        }
    }

    /// The bytes that the first of these packed values takes.
    #[inline]
    pub fn length(width: Option<usize>, values: &[u8]) -> usize {
        width.unwrap_or_else(|| 4 + u32::from_le_bytes(array(values)) as usize)
    }

    /// Appends a definition level and what `pack` would, if the value is of the commonest sorts.
    #[inline(always)]
    pub fn pack_common(self, (kind, text): (Kind, &[u8]), out: &mut Vec<u8>) -> Option<()> {
        match (self, kind) {
            (_, Kind::Null) => out.push(0),
            (Shape::Text, Kind::Text) => {
                let [a, b, c, d] = (text.len() as u32).to_le_bytes();
                out.extend_from_slice(&[1, a, b, c, d]);
                out.extend_from_slice(text);
            }
            (Shape::Int, Kind::Integer) => {
                let [a, b, c, d] = i32::try_from(whole_number(text)?).ok()?.to_le_bytes();
                out.extend_from_slice(&[1, a, b, c, d]);
            }
            (Shape::BigInt, Kind::Integer) => {
                let number = i64::try_from(whole_number(text)?).ok()?;
                out.push(1);
                out.extend_from_slice(&number.to_le_bytes());
            }
            _ => return None,
        }
        Some(())
    }

    /// Appends a value that is not NULL, in Parquet's plain encoding. `None` if it does not fit.
    pub fn pack(self, value: Value, out: &mut Vec<u8>) -> Option<()> {
        let Value { kind, text } = value;
        let is_numeric = || value.is_number() || matches!(kind, Kind::Decimal | Kind::Year);
        match self {
            Shape::Text => pack_bytes(text.as_bytes(), out),
            Shape::Int if is_numeric() => out.extend(text.parse::<i32>().ok()?.to_le_bytes()),
            Shape::BigInt if is_numeric() => out.extend(text.parse::<i64>().ok()?.to_le_bytes()),
            Shape::Decimal(digits, scale) if is_numeric() => {
                let bytes = unscaled(text, digits, scale)?.to_be_bytes();
                out.extend_from_slice(&bytes[16 - self.width()?..]);
            }
            Shape::Float if is_numeric() => {
                let number = text.parse::<f32>().ok()?;
                (kind == Kind::Single || prints_as(number, text)).then_some(())?;
                out.extend(number.to_le_bytes());
            }
            Shape::Double if is_numeric() => {
                let number = text.parse::<f64>().ok()?;
                (kind == Kind::Double || prints_as(number, text)).then_some(())?;
                out.extend(number.to_le_bytes());
            }
            Shape::Date if kind == Kind::Date => {
                out.extend(((micros(text)? / DAY) as i32).to_le_bytes());
            }
            Shape::DateTime if matches!(kind, Kind::Date | Kind::DateTime) => {
                out.extend(micros(text)?.to_le_bytes());
            }
            Shape::Timestamp if kind == Kind::Timestamp => out.extend(micros(text)?.to_le_bytes()),
            Shape::Binary if matches!(kind, Kind::Binary | Kind::Geometry) => {
                let start = out.len() + 4;
                out.extend([0; 4]);
                STANDARD.decode_vec(text, out).ok()?;
                let length = (out.len() - start) as u32;
                out[start - 4..start].copy_from_slice(&length.to_le_bytes());
            }
            _ => return None,
        }
        Some(())
    }
}

#[inline]
pub fn array<const N: usize>(values: &[u8]) -> [u8; N] {
    *values.first_chunk().expect("rows are encoded by the layout that reads them")
}

/// A packed decimal's digits, as one number.
pub fn unpack_decimal(bytes: &[u8]) -> i128 {
    let sign = bytes.first().map_or(0, |&first| i128::from(first as i8 >> 7));
    bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte))
}

#[inline]
pub fn pack_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

fn prints_as(number: impl fmt::LowerExp, text: &str) -> bool {
    let shortest = format!("{number:e}");
    Digits::parse(&shortest).is_some_and(|digits| Some(digits) == Digits::parse(text))
}

/// A number in plain digits, times ten to the `scale`.
fn unscaled(text: &str, digits: u8, scale: u8) -> Option<i128> {
    let plain = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    let padding = usize::from(scale).checked_sub(fraction.len())?;
    (whole.len() <= usize::from(digits - scale)).then_some(())?;
    let number = whole.bytes().chain(fraction.bytes()).try_fold(0i128, |number, digit| {
        digit.is_ascii_digit().then(|| number * 10 + i128::from(digit - b'0'))
    })?;
    Some(number * 10i128.pow(padding as u32) * if plain.len() < text.len() { -1 } else { 1 })
}

/// `None` for a date that no calendar has, and for the year 0, which engines print differently.
fn micros(text: &str) -> Option<i64> {
    let (Wall { date: (year, month, day), time }, _) = Wall::parse(text)?;
    let date = jiff::civil::Date::new(year, month, day).ok().filter(|_| year > 0)?;
    Some(i64::from(Day::from(date).0) * DAY + time)
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Shape::Empty | Shape::Text => "string",
            Shape::Int => "int",
            Shape::BigInt => "bigint",
            Shape::Decimal(digits, scale) => return write!(f, "decimal({digits},{scale})"),
            Shape::Float => "float",
            Shape::Double => "double",
            Shape::Date => "date",
            Shape::DateTime | Shape::Timestamp => "timestamp",
            Shape::Binary => "binary",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_gets_the_first_type_that_holds_it_exactly() {
        for (sql_type, kind, text, expected) in [
            ("int", Kind::Integer, "-2147483648", "int"),
            ("int", Kind::Integer, "2147483648", "bigint"),
            ("int", Kind::Text, "007", "string"),
            ("int", Kind::Decimal, "1.50", "decimal(38,2)"),
            ("bigint unsigned", Kind::Integer, "18446744073709551615", "decimal(20,0)"),
            ("decimal(4,2)", Kind::Decimal, "-99.99", "decimal(4,2)"),
            ("decimal(4,2)", Kind::Decimal, "100.00", "decimal(38,2)"),
            ("decimal(4,2)", Kind::Decimal, "0.001", "decimal(38,4)"),
            ("decimal(65,30)", Kind::Decimal, "1.0", "string"),
            ("float", Kind::Double, "0.1234567890123", "double"),
            ("double", Kind::Integer, "9007199254740993", "string"),
            ("date", Kind::Date, "0000-00-00", "string"),
            ("date", Kind::Date, "2024-02-30", "string"),
            ("date", Kind::DateTime, "2024-03-02 08:00:00", "timestamp"),
            ("timestamp", Kind::DateTime, "2024-03-02 08:00:00", "string"),
            ("blob", Kind::Text, "abcd", "string"),
            ("", Kind::Float, "0.1", "decimal(38,18)"),
            ("", Kind::Float, "1e300", "double"),
            ("", Kind::Float, "1e999", "string"),
            ("", Kind::Text, "7", "string"),
        ] {
            let holds = |shape: &Shape| shape.pack(Value { kind, text }, &mut Vec::new()).is_some();
            let shape = ladder(sql_type.parse().ok().as_ref(), false).into_iter().find(holds);
            assert_eq!(shape.unwrap().to_string(), expected, "{text} as {sql_type}");
        }
    }

    #[test]
    fn the_commonest_values_are_packed_as_any_other() {
        let edges = [0, 1 << 31, 1 << 63, 1 << 64, 10i128.pow(8), 10i128.pow(18), 10i128.pow(20)];
        let numbers = edges.iter().flat_map(|edge| [edge - 1, *edge, -edge, -edge - 1]);
        let texts = numbers.map(|n| n.to_string()).chain(["", "-", "1.0", "拉链"].map(Into::into));
        let mut taken = Vec::new();
        for text in &Vec::from_iter(texts) {
            for shape in [Shape::Empty, Shape::Int, Shape::BigInt, Shape::Double, Shape::Text] {
                for kind in [Kind::Integer, Kind::Text, Kind::Decimal] {
                    let (mut quick, mut general) = (Vec::new(), Vec::new());
                    if shape.pack_common((kind, text.as_bytes()), &mut quick).is_some() {
                        general.push(1);
                        shape.pack(Value { kind, text }, &mut general).unwrap();
                        taken.push(shape);
                    }
                    assert_eq!(quick, general, "{text} as {shape}");
                }
            }
        }
        assert!([Shape::Int, Shape::BigInt, Shape::Text].iter().all(|it| taken.contains(it)));
    }

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_hold_it() {
        for digits in 1..=MOST_DIGITS {
            let largest = num_bigint::BigInt::from(10i128.pow(digits.into()) - 1);
            assert_eq!(Shape::Decimal(digits, 0).width(), Some(largest.to_signed_bytes_be().len()));
        }
    }
}
