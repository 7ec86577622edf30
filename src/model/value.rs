//! A value's meaning, apart from who spelt it.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::cell::{Cell, Token};
use super::spelling::number::{self, Digits};
use super::spelling::temporal::{self, Wall};
use super::spelling::{binary, geometry, json};
use super::time::Zone;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    /// Not sent.
    Absent,
    Null,
    /// Text, a label, or a string of unknown type.
    Text,
    Integer,
    /// A bare number of unknown type with a point or an exponent. It may be a DECIMAL.
    Float,
    /// Of a FLOAT column.
    Single,
    /// Of a DOUBLE column.
    Double,
    Decimal,
    Year,
    Date,
    Time,
    DateTime,
    Timestamp,
    Json,
    Binary,
    Geometry,
    /// The digest of a value of any kind.
    Hashed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: Kind,
    /// As it is printed. Empty for `Absent` and `Null`.
    pub text: &'a str,
}

impl Kind {
    fn is_numeric(self) -> bool {
        use Kind::*;
        matches!(self, Integer | Float | Single | Double | Decimal | Year)
    }

    fn is_dated(self) -> bool {
        matches!(self, Kind::Date | Kind::DateTime | Kind::Timestamp)
    }
}

impl<'a> Value<'a> {
    pub const ABSENT: Value<'static> = Value { kind: Kind::Absent, text: "" };
    pub const NULL: Value<'static> = Value { kind: Kind::Null, text: "" };

    /// Whether it prints as NULL.
    pub fn is_null(self) -> bool {
        matches!(self.kind, Kind::Null | Kind::Absent)
    }

    /// Whether `text` is a JSON number that prints without quotes.
    pub fn is_number(self) -> bool {
        matches!(self.kind, Kind::Integer | Kind::Float | Kind::Single | Kind::Double)
    }

    /// As a cell of the MYSQL dialect.
    pub fn cell(self) -> Cell<'a> {
        match self.kind {
            Kind::Absent => Cell::ABSENT,
            Kind::Null => Cell::NULL,
            Kind::Hashed => Cell::hashed(self.text),
            Kind::Json => Cell::new(Token::Nested, self.text.as_bytes()),
            _ if self.is_number() => Cell::number(self.text),
            _ => Cell::text(self.text),
        }
    }

    /// Whether both mean one value. Text of unknown type is read as the other's type.
    #[inline]
    pub fn same(self, other: Value) -> bool {
        match (self.kind, other.kind) {
            (Kind::Absent | Kind::Null, _) | (_, Kind::Absent | Kind::Null) => {
                self.kind == other.kind
            }
            _ if self.text == other.text => true,
            (Kind::Text, Kind::Text) => false,
            // Only zero has two spellings.
            (Kind::Integer, Kind::Integer) if self.text.len().max(other.text.len()) > 2 => false,
            _ => self.same_spelt_differently(other),
        }
    }

    /// `None` if either is NULL, or is no value of the other's type.
    pub fn order(self, other: Value) -> Option<Ordering> {
        let either = |test: fn(Kind) -> bool| test(self.kind) || test(other.kind);
        if self.is_null() || other.is_null() {
            None
        } else if self.same(other) {
            Some(Ordering::Equal)
        } else if either(Kind::is_numeric) {
            Some(Digits::parse(self.text)?.order(Digits::parse(other.text)?))
        } else if either(Kind::is_dated) {
            Some(self.wall()?.cmp(&other.wall()?))
        } else if either(|kind| kind == Kind::Time) {
            Some(temporal::parse_time(self.text)?.cmp(&temporal::parse_time(other.text)?))
        } else if either(|kind| kind == Kind::Binary) {
            Some(binary::from_base64(self.text)?.cmp(&binary::from_base64(other.text)?))
        } else {
            Some(self.text.cmp(other.text))
        }
    }

    fn same_spelt_differently(self, other: Value) -> bool {
        let either = |test: fn(Kind) -> bool| test(self.kind) || test(other.kind);
        if either(|kind| kind == Kind::Json) {
            // Maxwell sends a JSON string as a plain one.
            let quoted = |plain: Value, document: Value| {
                plain.kind == Kind::Text
                    && serde_json::from_str::<String>(document.text).is_ok_and(|s| s == plain.text)
            };
            equal(self, other, |value| json::normal(value.text))
                || quoted(self, other)
                || quoted(other, self)
        } else if either(Kind::is_numeric) {
            self.same_number(other)
        } else if either(Kind::is_dated) {
            equal(self, other, Value::wall)
        } else {
            either(|kind| kind == Kind::Time)
                && equal(self, other, |value| temporal::parse_time(value.text))
        }
    }

    fn same_number(self, other: Value) -> bool {
        let (Some(ours), Some(theirs)) = (self.digits(), other.digits()) else { return false };
        let exact = |value: Value| matches!(value.kind, Kind::Integer | Kind::Decimal | Kind::Year);
        let either = |kind| self.kind == kind || other.kind == kind;
        if ours == theirs {
            true
        } else if exact(self) || exact(other) {
            false
        } else if either(Kind::Single) {
            // A DOUBLE equals a FLOAT only if it is that FLOAT widened.
            equal(self, other, |value| match value.kind {
                Kind::Double => number::double(value.text),
                _ => number::single(value.text).map(f64::from),
            })
        } else {
            either(Kind::Double) && equal(self, other, |value| number::double(value.text))
        }
    }

    fn digits(self) -> Option<Digits<'a>> {
        match self.kind {
            Kind::Text => Digits::parse_plain(self.text),
            kind => Digits::parse(self.text).filter(|_| kind.is_numeric()),
        }
    }

    fn wall(self) -> Option<Wall> {
        (self.kind.is_dated() || self.kind == Kind::Text).then_some(())?;
        match Wall::parse(self.text)? {
            (wall, None) => Some(wall),
            (wall, offset) => wall.in_utc(offset, &Zone::UTC),
        }
    }

    /// Whether both may be one stored value: they are the `same`, or differ only as a snapshot's
    /// and a binlog's reading of one value are known to.
    #[inline]
    pub fn alike(self, other: Value) -> bool {
        self.same(other) || self.blurs_to(other) || other.blurs_to(self)
    }

    /// Whether a file shows this stored value as `printed`. MySQL prints a FLOAT with six digits.
    #[inline]
    pub fn prints_as(self, printed: Value) -> bool {
        self.same(printed) || (self.kind == Kind::Single && self.alike(printed))
    }

    /// Whether some producer sends `blurred` for a column that holds `self`.
    fn blurs_to(self, blurred: Value) -> bool {
        match (self.kind, blurred.kind) {
            (Kind::Absent | Kind::Null, _) | (_, Kind::Absent) => false,
            (Kind::Single | Kind::Float | Kind::Double, _) => self.float_blurs_to(blurred),
            (Kind::Year, _) => self.text == "0000" && blurred.text == "2000",
            (Kind::Geometry, Kind::Geometry) => {
                geometry::same_but_for_srid(self.text, blurred.text)
            }
            (Kind::Text, Kind::Text) => {
                // JSON, TIMESTAMP and ENUM columns whose type is not known.
                (self.text.starts_with(['{', '['])
                    && equal(self, blurred, |v| json::normal(v.text)))
                    || (self.text.ends_with('Z')
                        && blurred.text.ends_with('Z')
                        && equal(self, blurred, Value::wall))
                    || (blurred.text.contains(r"\,")
                        && blurred.text.replace(r"\,", ",") == self.text)
            }
            (kind, _) if kind.is_dated() => self.wall().is_some_and(|wall| {
                let sent = blurred.wall();
                let (year, month, day) = wall.date;
                // Debezium has no zero dates, and its snapshots lack the days that 1582 skipped.
                if wall.has_zero_part() {
                    blurred.kind == Kind::Null || sent == Wall::from_epoch(0)
                } else {
                    (year, month) == (1582, 10)
                        && (5..15).contains(&day)
                        && sent == Some(Wall { date: (year, month, day + 10), ..wall })
                }
            }),
            _ => false,
        }
    }

    /// A snapshot rounds a FLOAT to six digits, and old releases widen it to a DOUBLE.
    fn float_blurs_to(self, blurred: Value) -> bool {
        let (Some(ours), Some(theirs)) = (self.digits(), blurred.digits()) else { return false };
        let Some(single) = number::single(self.text) else { return false };
        let widened = number::double(self.text) == Some(f64::from(single));
        let spells = |digits, text: String| Digits::parse(&text).is_some_and(|d| d == digits);
        let could_be_float = self.kind == Kind::Single
            || matches!(blurred.kind, Kind::Single | Kind::Float | Kind::Double)
                && !(ours.is_padded() || theirs.is_padded())
                && (widened || self.kind == Kind::Float && might_print(single, ours));
        could_be_float
            && (spells(theirs, format!("{single:.5e}")) || spells(theirs, format!("{single:e}")))
    }

    /// One text for each meaning.
    pub fn key_text(self) -> Cow<'a, str> {
        let text = self.text;
        match self.kind {
            Kind::Float | Kind::Single | Kind::Double | Kind::Decimal => {
                let Some(digits) = Digits::parse(text) else { return text.into() };
                let mut plain = String::new();
                digits.write(0, &mut plain);
                plain.into()
            }
            Kind::Integer if text == "-0" => "0".into(),
            Kind::Time | Kind::DateTime | Kind::Timestamp if text.contains('.') => {
                let trimmed = text.trim_end_matches(['Z', '0']).trim_end_matches('.');
                if text.ends_with('Z') { format!("{trimmed}Z").into() } else { trimmed.into() }
            }
            Kind::Json => json::normal(text).map_or(text.into(), Cow::Owned),
            _ => text.into(),
        }
    }
}

/// Whether `digits` is `single` rounded correctly, as any printer of floats would give it.
fn might_print(single: f32, digits: Digits) -> bool {
    let rounded = format!("{single:.*e}", digits.precision().saturating_sub(1));
    Digits::parse(&rounded).is_some_and(|rounded| rounded == digits)
}

fn equal<'a, T: PartialEq>(
    a: Value<'a>,
    b: Value<'a>,
    meaning: fn(Value<'a>) -> Option<T>,
) -> bool {
    meaning(a).is_some_and(|ours| Some(ours) == meaning(b))
}

/// A value that outlives its row.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct KeptValue {
    pub kind: Kind,
    pub text: String,
}

impl KeptValue {
    pub fn get(&self) -> Value<'_> {
        Value { kind: self.kind, text: &self.text }
    }
}

impl From<Value<'_>> for KeptValue {
    fn from(value: Value) -> Self {
        KeptValue { kind: value.kind, text: value.text.into() }
    }
}
