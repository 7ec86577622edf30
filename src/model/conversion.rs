//! What MySQL does to a column's stored values when it gives the column another type.
//!
//! ```text
//! 12.3456                   DECIMAL(10,2)   12.35
//! 2024-03-02 23:59:59.700   DATETIME        2024-03-03 00:00:00
//! 300                       TINYINT         127
//! ```
//!
//! In strict mode MySQL refuses an ALTER that would cut a value short. So if one ran, cutting is
//! right in either mode.

use num_bigint::{BigInt, Sign};

use super::cell::Cell;
use super::reading::Reading;
use super::spelling::binary;
use super::spelling::number::{self, Digits};
use super::spelling::temporal::{self, Wall};
use super::sql_type::{Family, SqlType};
use super::time::{Micros, SECOND, Zone};
use super::value::{KeptValue, Kind, Value};
use crate::proto::{Column, Dialect};

#[derive(Clone, Debug)]
pub struct Conversion {
    pub from: Option<SqlType>,
    pub to: SqlType,
    /// The width that ZEROFILL padded the old values to.
    pub padding: Option<u32>,
    /// The digits that a FLOAT(8,2) or a DOUBLE(8,2) rounds the new ones to.
    pub rounding: Option<u32>,
    /// What NULL becomes, if the column is NOT NULL.
    pub for_null: Option<String>,
    pub zone: Zone,
}

impl Conversion {
    /// Whether every value stays as it is.
    pub fn is_idle(&self) -> bool {
        self.for_null.is_none() && self.keeps_values()
    }

    /// The same, apart from NULL.
    pub fn keeps_values(&self) -> bool {
        let (Some(from), to) = (&self.from, &self.to) else { return false };
        let is_wider = match (from.family, to.family) {
            (Family::Integer, Family::Integer) => {
                let ((least, most), (lowest, highest)) = (range(from), range(to));
                lowest <= least && most <= highest
            }
            (Family::Text, Family::Text) => to.name != "char" && length(from) <= length(to),
            _ => false,
        };
        self.rounding.is_none() && (from == to || is_wider)
    }

    /// Whether `apply` gives just what MySQL does. If not, it gives its best guess.
    pub fn is_exact(&self) -> bool {
        use Family::*;
        let Some(from) = &self.from else { return true };
        match (from.family, self.to.family) {
            (Integer | Decimal | Float | Double | Text, Integer | Decimal | Float | Double)
            | (Bit | Year, Integer)
            | (Integer, Bit)
            | (Integer | Decimal | Year | Date | DateTime | Time | Enum | Set | Json, Text)
            | (Text, Enum | Set | Json)
            | (Date | DateTime, Date | DateTime) => true,
            // Between TIMESTAMP and the others it goes by the session's zone, which is not logged.
            (from, to) => from == to,
        }
    }

    /// `None` if the value stays as it is.
    pub fn apply(&self, value: Value) -> Option<KeptValue> {
        let printed = match value.kind {
            Kind::Absent => return None,
            Kind::Null => self.for_null.clone()?,
            _ if self.keeps_values() => return None,
            _ => self.print(value)?,
        };
        let column = Column { sql_type: Some(self.to.to_string()), ..Column::default() };
        let reading = Reading::new(Dialect::Mysql, &column, None, &self.zone);
        let mut text = String::new();
        let kind = reading.read_or_raw(Cell::text(&printed), &mut text);
        ((kind, &text[..]) != (value.kind, value.text)).then_some(KeptValue { kind, text })
    }

    fn print(&self, value: Value) -> Option<String> {
        let to = &self.to;
        Some(match to.family {
            Family::Integer | Family::Bit => {
                let whole = match value.kind {
                    Kind::Single | Kind::Double => format!("{:.0}", double(value)?),
                    _ => number(value)?,
                };
                let (least, most) = range(to);
                scaled(&whole, 0)?.clamp(least.into(), most.into()).to_string()
            }
            Family::Decimal => {
                let (digits, scale) = to.precision.zip(to.scale)?;
                let most: BigInt = BigInt::from(10).pow(digits) - 1;
                let least = if to.unsigned { BigInt::ZERO } else { -most.clone() };
                format!("{}e-{scale}", scaled(&number(value)?, scale)?.clamp(least, most))
            }
            Family::Float | Family::Double => {
                let mut number = double(value)?;
                if let Some(digits) = self.rounding {
                    let unit = 10_f64.powi(digits.min(30) as i32);
                    number = ((number - number.floor()) * unit).round_ties_even() / unit
                        + number.floor();
                }
                let number = if to.unsigned { number.max(0.0) } else { number };
                match to.family {
                    Family::Float => (number as f32).clamp(f32::MIN, f32::MAX).to_string(),
                    _ => number.to_string(),
                }
            }
            Family::Date | Family::DateTime | Family::Timestamp => self.dated(value)?,
            Family::Time => {
                let time = temporal::parse_time(value.text)?;
                let (most, mut text) = ((839 * 3600 - 1) * SECOND, String::new());
                let size = rounded(time.abs(), to.precision.unwrap_or(0)).min(most);
                temporal::write_time(size * time.signum(), 0, &mut text);
                text
            }
            Family::Text => {
                let text = self.text(value)?;
                let end = match to.name {
                    "char" | "varchar" => {
                        text.char_indices().nth(length(to)).map_or(text.len(), |(at, _)| at)
                    }
                    _ => text.floor_char_boundary(length(to)),
                };
                let cut = &text[..end];
                if to.name == "char" { cut.trim_end_matches(' ') } else { cut }.into()
            }
            Family::Binary => {
                let mut bytes = match value.kind {
                    Kind::Binary => binary::from_base64(value.text)?,
                    _ => self.text(value)?.into_bytes(),
                };
                bytes.truncate(length(to));
                let mut text = String::new();
                binary::write(&bytes, &mut text);
                text
            }
            Family::Enum => self.label(value.text).unwrap_or_default().into(),
            Family::Set => {
                Vec::from_iter(value.text.split(',').filter_map(|it| self.label(it))).join(",")
            }
            Family::Json | Family::Year | Family::Geometry | Family::Vector => value.text.into(),
        })
    }

    fn dated(&self, value: Value) -> Option<String> {
        let (mut wall, offset) = Wall::parse(value.text)?;
        let stays_instant = offset.is_some() && self.to.family == Family::Timestamp;
        if offset.is_some() && !stays_instant {
            wall = wall.in_zone(&self.zone)?;
        }
        let time = rounded(wall.time, self.to.precision.unwrap_or(0));
        // Rounding up can reach the next day.
        let mut wall = Wall { time, ..wall }.in_utc(Some(0), &self.zone).unwrap_or(wall);
        if self.to.family == Family::Date {
            wall.time = 0;
        }
        let mut text = String::new();
        wall.write(' ', 0, &mut text);
        text.extend(stays_instant.then_some('Z'));
        Some(text)
    }

    fn text(&self, value: Value) -> Option<String> {
        Some(match (value.kind, self.padding) {
            (Kind::Binary, _) => String::from_utf8(binary::from_base64(value.text)?).ok()?,
            (Kind::Timestamp, _) => {
                let (wall, mut text) = (Wall::parse(value.text)?.0, String::new());
                let precision = self.from.as_ref().and_then(|from| from.precision);
                wall.in_zone(&self.zone).unwrap_or(wall).write(
                    ' ',
                    precision.unwrap_or(0),
                    &mut text,
                );
                text
            }
            (_, Some(width)) => format!("{:0>1$}", value.text, width.min(255) as usize),
            _ => value.text.into(),
        })
    }

    /// The label that a text names, which it may spell in another case or by its number.
    fn label(&self, text: &str) -> Option<&str> {
        let (text, labels) = (text.trim_end_matches(' '), &self.to.labels);
        let folded = text.to_lowercase();
        let numbered = || labels.get(text.parse::<usize>().ok()?.checked_sub(1)?);
        (labels.iter().find(|label| *label == text))
            .or_else(|| labels.iter().find(|label| label.to_lowercase() == folded))
            .or_else(|| numbered().filter(|_| self.to.family == Family::Enum))
            .map(String::as_str)
    }
}

/// The least and the most of an integer or a BIT.
fn range(of: &SqlType) -> (i128, i128) {
    let bits = match of.name {
        "bit" => return (0, (1 << of.precision.unwrap_or(64)) - 1),
        "tinyint" => 8,
        "smallint" => 16,
        "mediumint" => 24,
        "int" => 32,
        _ => 64,
    };
    if of.unsigned { (0, (1 << bits) - 1) } else { (-(1 << (bits - 1)), (1 << (bits - 1)) - 1) }
}

fn length(of: &SqlType) -> usize {
    match of.name {
        "tinytext" | "tinyblob" => 255,
        "text" | "blob" if of.precision.is_none() => 65_535,
        "char" | "varchar" | "binary" | "varbinary" => of.precision.unwrap_or(u32::MAX) as usize,
        "longtext" | "longblob" => usize::MAX,
        _ => (1 << 24) - 1,
    }
}

/// A value's digits. Text counts as far as it is a number, and a FLOAT is widened first.
fn number(value: Value) -> Option<String> {
    if value.kind == Kind::Single {
        return Some(f64::from(number::single(value.text)?).to_string());
    }
    let text = value.text.trim_start();
    let most = text.bytes().take(500).take_while(|it| b"+-.eE0123456789".contains(it)).count();
    let mut heads = (1..=most).rev().map(|end| &text[..end]);
    Some(heads.find(|head| Digits::parse(head).is_some()).unwrap_or("0").into())
}

fn double(value: Value) -> Option<f64> {
    number::double(&number(value)?)
}

/// A number times 10^`scale`, with a half rounded away from zero.
fn scaled(number: &str, scale: u32) -> Option<BigInt> {
    let mut plain = String::new();
    Digits::parse(number)?.scaled(-(scale as i32))?.write(1, &mut plain);
    let (whole, fraction) = plain.split_once('.')?;
    let size = whole.trim_start_matches('-').parse::<BigInt>().ok()? + u8::from(fraction >= "5");
    let sign = if whole.starts_with('-') { Sign::Minus } else { Sign::Plus };
    Some(BigInt::from_biguint(sign, size.into_parts().1))
}

fn rounded(time: Micros, digits: u32) -> Micros {
    let unit = 10_i64.pow(6 - digits.min(6));
    (time + unit / 2) / unit * unit
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_change_as_in_mysql() {
        for (from, old, to, new) in [
            ("decimal(12,4)", "12.3450", "decimal(10,2)", "12.35"),
            ("decimal(12,4)", "-0.0049", "decimal(10,2)", "0.00"),
            ("decimal(12,4)", "-999.9950", "decimal(5,2)", "-999.99"),
            ("decimal(3,1)", "-2.5", "int", "-3"),
            ("double", "2.5", "int", "2"),
            ("int", "300", "tinyint", "127"),
            ("int", "-1", "int unsigned", "0"),
            ("float", "0.1", "double", "0.10000000149011612"),
            ("varchar(9)", " 12.5kg", "int", "13"),
            ("varchar(9)", "茶水 间", "char(3)", "茶水"),
            ("datetime(3)", "2024-03-02 23:59:59.700", "datetime", "2024-03-03 00:00:00"),
            ("datetime", "2024-03-02 23:59:59", "date", "2024-03-02"),
            ("time(3)", "-10:00:00.500", "time", "-10:00:01"),
            ("enum('a','b')", "b", "enum('B','c')", "B"),
            ("enum('a','b')", "a", "enum('B','c')", ""),
            ("set('a','b','c')", "a,b,c", "set('c','a')", "c,a"),
            ("varbinary(4)", "AQID", "binary(2)", "AQI="),
        ] {
            let (from, to): (SqlType, _) = (from.parse().unwrap(), to.parse().unwrap());
            let reading = Reading::new(Dialect::Mysql, &Column::default(), Some(&from), &Zone::UTC);
            let (mut text, zone) = (String::new(), Zone::UTC);
            let kind = reading.read(Cell::text(old), &mut text).unwrap();
            let (from, padding, rounding, for_null) = (Some(from), None, None, None);
            let conversion = Conversion { from, to, padding, rounding, for_null, zone };
            assert!(conversion.is_exact());
            assert_eq!(conversion.apply(Value { kind, text: &text }).unwrap().text, new, "{old}");
        }
    }
}
