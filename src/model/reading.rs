//! Gives a column's cells their meaning.
//!
//! ```text
//! Debezium  decimal(10,2)    "BNI="  ─▶  Decimal  12.34
//! Debezium  date             19784   ─▶  Date     2024-03-02
//! Canal     enum('s','m')    "2"     ─▶  Text     m
//! any       no type          19784   ─▶  Integer  19784
//! ```

use super::cell::{Cell, Token};
use super::hashing::Hasher;
use super::spelling::json::{self, Numbers};
use super::spelling::number::{self, Digits};
use super::spelling::temporal::{self, Wall};
use super::spelling::{binary, dates, geometry};
use super::sql_type::{Family, SqlType};
use super::time::{DAY, Micros, Zone};
use super::value::{KeptValue, Kind, Value};
use crate::proto::{Column, Dialect, Wire};

#[derive(Clone, Debug)]
pub struct Reading {
    column: String,
    dialect: Dialect,
    wire: Wire,
    sql_type: Option<SqlType>,
    /// Of a TIMESTAMP that has no offset.
    zone: Zone,
    /// A file has instants for wall times, which its writer shifted out of `zone`.
    is_shifted: bool,
    /// A text file may have bytes as `0x0A0B`.
    may_be_hex: bool,
    hasher: Option<Hasher>,
}

impl Reading {
    /// `declared` is the column's type at the time of its rows, from anywhere but their messages.
    pub fn new(
        dialect: Dialect,
        column: &Column,
        declared: Option<&SqlType>,
        source_zone: &Zone,
    ) -> Reading {
        let sent = column.sql_type.as_deref().and_then(|text| text.parse().ok());
        let families =
            sent.as_ref().zip(declared).map(|(a, b): (&SqlType, _)| (a.family, b.family));
        let is_file = dialect == Dialect::Mysql;
        let is_shifted = is_file
            && matches!(families, Some((Family::Timestamp, Family::DateTime | Family::Date)));
        let may_be_hex = is_file && sent.is_none() && column.wire() != Wire::String;
        let sql_type = match (sent, declared) {
            (Some(sent), Some(declared)) if !refines(dialect, declared, &sent) => Some(sent),
            (sent, declared) => declared.cloned().or(sent),
        };
        let is_utc = dialect == Dialect::Maxwell && column.wire() != Wire::Local;
        let zone = if is_utc { Zone::UTC } else { source_zone.clone() };
        let (wire, column) = (column.wire(), column.name.clone());
        Reading { column, dialect, wire, sql_type, zone, is_shifted, may_be_hex, hasher: None }
    }

    /// With a hasher, every value reads as its digest, and none fails.
    pub fn hashing(self, hasher: Option<&Hasher>) -> Reading {
        Reading { hasher: hasher.cloned(), ..self }
    }

    /// What a cell is to be stored as, unless it is as it should be.
    pub fn digest(&self, cell: Cell) -> Option<KeptValue> {
        let (hasher, mut text) = (self.hasher.as_ref().filter(|_| cell.is_plain())?, String::new());
        if let Some(digest) = hasher.stood_in(cell.bytes) {
            return Some(KeptValue { kind: Kind::Hashed, text: digest.into() });
        }
        let kind = self.typed(cell, &mut text).unwrap_or_else(|| raw(cell, &mut text));
        Some(match hasher.digest(Value { kind, text: &text }) {
            _ if kind == Kind::Null => Value::NULL.into(),
            Some(text) => KeptValue { kind: Kind::Hashed, text },
            None => Value::ABSENT.into(),
        })
    }

    pub fn sql_type(&self) -> Option<&SqlType> {
        self.sql_type.as_ref()
    }

    /// False if every cell reads.
    pub fn can_fail(&self) -> bool {
        self.sql_type.as_ref().is_some_and(|sql_type| match sql_type.family {
            _ if self.hasher.is_some() => false,
            Family::Text | Family::Vector => false,
            // A producer's numbers are the database's own, so one that does not fit is kept as sent.
            Family::Integer | Family::Float | Family::Double => self.dialect == Dialect::Mysql,
            _ => true,
        })
    }

    /// Appends the cell's canonical text. On an error `out` is unchanged.
    #[inline]
    pub fn read(&self, cell: Cell, out: &mut String) -> Result<Kind, String> {
        match self.shown(cell, out) {
            Some(kind) => Ok(kind),
            None if self.can_fail() => Err(self.cause(cell)),
            None => Ok(raw(cell, out)),
        }
    }

    /// Like `read`, but a cell that does not fit the type reads as if it had none.
    #[inline]
    pub fn read_or_raw(&self, cell: Cell, out: &mut String) -> Kind {
        self.shown(cell, out).unwrap_or_else(|| raw(cell, out))
    }

    #[inline]
    fn shown(&self, cell: Cell, out: &mut String) -> Option<Kind> {
        match self.hasher.as_ref().and_then(|_| self.digest(cell)) {
            Some(KeptValue { kind, text }) => Some(put(kind, &text, out)),
            None => self.typed(cell, out),
        }
    }

    /// The kind of a cell that is already spelt canonically, as most are.
    #[inline(always)]
    pub fn as_sent(&self, cell: Cell) -> Option<Kind> {
        let is_natural = || number::is_natural(cell.bytes);
        Some(match (cell.token, self.sql_type.as_ref().map(|of| of.family)) {
            (Token::Null, _) => Kind::Null,
            (Token::Hashed, _) => Kind::Hashed,
            _ if self.hasher.is_some() => return None,
            (Token::Text, None | Some(Family::Text)) => Kind::Text,
            (Token::Number, None | Some(Family::Integer)) if is_natural() => Kind::Integer,
            (Token::Text, Some(Family::Integer)) if self.wire != Wire::Unscaled && is_natural() => {
                Kind::Integer
            }
            _ => return None,
        })
    }

    /// The value of such a cell, without a copy.
    #[inline]
    pub fn borrow<'c>(&self, cell: Cell<'c>) -> Option<Value<'c>> {
        Some(Value { kind: self.as_sent(cell)?, text: str::from_utf8(cell.bytes).ok()? })
    }

    fn typed(&self, cell: Cell, out: &mut String) -> Option<Kind> {
        let (Some(sql_type), Token::Number | Token::Text | Token::Nested) =
            (&self.sql_type, cell.token)
        else {
            return Some(raw(cell, out));
        };
        let (start, text) = (out.len(), str::from_utf8(cell.bytes).ok()?);
        let kind = match self.as_sent(cell) {
            Some(kind) => Some(put(kind, text, out)),
            None => self.convert(sql_type, cell.token, text, out),
        };
        if kind.is_none() {
            out.truncate(start);
        }
        kind
    }

    fn convert(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        let may_be_empty =
            matches!(of.family, Family::Text | Family::Binary | Family::Enum | Family::Set);
        match of.family {
            // As Hive reads it.
            _ if text.is_empty() && self.dialect == Dialect::Mysql && !may_be_empty => {
                Some(Kind::Null)
            }
            Family::Text => Some(put(Kind::Text, text, out)),
            Family::Integer => self.integer(of, token, text.trim(), out),
            Family::Bit => self.bit(token, text, out),
            Family::Float | Family::Double => float(of, text.trim(), out),
            Family::Decimal => self.decimal(of, token, text, out).map(|()| Kind::Decimal),
            Family::Year => self.year(text.trim(), out),
            Family::Time => self.time(of, token, text, out),
            Family::Date | Family::DateTime | Family::Timestamp => self.dated(of, token, text, out),
            Family::Enum => self.label(of, text, out),
            Family::Set => self.labels(of, token, text, out),
            Family::Json => self.json(token, text, out).map(|()| Kind::Json),
            Family::Binary | Family::Geometry => self.bytes(of, token, text, out),
            Family::Vector => None,
        }
    }

    fn integer(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        let wraps = self.dialect == Dialect::Debezium && of.unsigned && of.name == "bigint";
        if let (true, Token::Number, Ok(signed)) = (wraps, token, text.parse::<i64>()) {
            return Some(put(Kind::Integer, itoa::Buffer::new().format(signed as u64), out));
        }
        // Told to be precise, Debezium sends it as a DECIMAL.
        if token == Token::Text && (wraps || self.wire == Wire::Unscaled) {
            return binary::write_unscaled(text, 0, out).map(|()| Kind::Integer);
        }
        let text = if of.name == "tinyint" { truth(text) } else { text };
        Digits::parse(text).filter(|digits| digits.is_whole())?.write(0, out);
        Some(Kind::Integer)
    }

    fn bit(&self, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        let bits = if (self.dialect, token) == (Dialect::Debezium, Token::Text) {
            binary::bits(text)?
        } else if let Some(digits) = text.strip_prefix("0x") {
            u64::from_str_radix(digits, 16).ok()?
        } else if let Some(digits) = text.strip_prefix("b'") {
            u64::from_str_radix(digits.strip_suffix('\'')?, 2).ok()?
        } else {
            self.mask(truth(text.trim()))?
        };
        Some(put(Kind::Integer, itoa::Buffer::new().format(bits), out))
    }

    /// Java has no unsigned numbers, so a producer's 64th bit may come as a sign.
    fn mask(&self, text: &str) -> Option<u64> {
        let signed = || text.parse::<i64>().ok().filter(|_| self.dialect != Dialect::Mysql);
        text.parse().ok().or_else(|| Some(signed()? as u64))
    }

    fn decimal(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<()> {
        if token == Token::Nested {
            #[derive(serde::Deserialize)]
            struct VariableScale {
                scale: i32,
                value: String,
            }
            let VariableScale { scale, value } = serde_json::from_str(text).ok()?;
            return binary::write_unscaled(&value, scale, out);
        }
        let base64 = match (self.dialect, token, self.wire) {
            (_, Token::Text, Wire::Unscaled) => true,
            // In digits Debezium writes the whole scale, so a point is missing only if that is 0.
            (Dialect::Debezium, Token::Text, Wire::Usual) => {
                text.len().is_multiple_of(4)
                    && !text.contains(['.', '-'])
                    && (of.scale > Some(0) || !number::is_integer(text))
            }
            _ => false,
        };
        if base64 {
            return binary::write_unscaled(text, of.scale? as i32, out);
        }
        let digits = Digits::parse(text.trim())?;
        digits.write(of.scale.map_or(digits.scale(), |scale| scale as usize), out);
        Some(())
    }

    fn year(&self, text: &str, out: &mut String) -> Option<Kind> {
        // Sqoop writes a YEAR as its first day.
        let year = match text.strip_suffix("-01-01").unwrap_or(text).parse().ok()? {
            // The binlog holds years since 1900, and 0 for the year 0000.
            1900 if self.dialect != Dialect::Mysql => 0,
            year @ (0 | 1901..=2155) => year,
            _ => return None,
        };
        temporal::pad(year, 4, out);
        Some(Kind::Year)
    }

    /// The microseconds that one of Debezium's counts stands for.
    fn count(&self, of: &SqlType, text: &str) -> Option<Micros> {
        let count: i64 = text.parse().ok()?;
        match (self.wire, of.family) {
            (Wire::Nanos, _) => Some(count.div_euclid(1000)),
            (Wire::Micros, _) => Some(count),
            (Wire::Millis, _) => count.checked_mul(1000),
            (Wire::Days, _) | (_, Family::Date) => count.checked_mul(DAY),
            (_, Family::Time) => Some(count),
            _ if of.precision > Some(3) => Some(count),
            _ => count.checked_mul(1000),
        }
    }

    fn precision(&self, of: &SqlType, text: &str) -> u32 {
        // TiCDC leaves the precision out of the type, but pads the value to it.
        let written = || text.rsplit_once('.').map_or(0, |(_, digits)| digits.len().min(6) as u32);
        of.precision.unwrap_or_else(|| if self.dialect == Dialect::Canal { written() } else { 0 })
    }

    fn time(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        let time = match token {
            Token::Number if self.dialect == Dialect::Debezium => self.count(of, text)?,
            Token::Nested => temporal::time_from_members(text)?,
            _ => temporal::parse_time(text)?,
        };
        (time.unsigned_abs() <= 35 * DAY as u64).then_some(())?;
        temporal::write_time(time, self.precision(of, text), out);
        Some(Kind::Time)
    }

    fn dated(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        let (wall, offset) = match token {
            Token::Number if self.dialect == Dialect::Debezium => {
                (Wall::from_epoch(self.count(of, text)?)?, Some(0))
            }
            Token::Nested => Wall::from_members(text)?,
            _ if self.dialect == Dialect::Mysql => {
                Wall::parse(text).or_else(|| dates::wall(text))?
            }
            _ => Wall::parse(text)?,
        };
        // The end of time is no instant.
        let wall =
            if self.is_shifted && wall.date.0 < 9999 { wall.in_zone(&self.zone)? } else { wall };
        // A server can be told to store 30 February, but in a file it is a mistake.
        if self.dialect == Dialect::Mysql && !wall.has_zero_part() {
            wall.civil()?;
        }
        let precision = self.precision(of, text);
        match of.family {
            Family::Timestamp if wall.date == (0, 0, 0) => wall.write(' ', precision, out),
            Family::Timestamp => {
                wall.in_utc(offset, &self.zone)?.write('T', precision, out);
                out.push('Z');
            }
            _ if offset.is_some_and(|offset| offset != 0) => return None,
            Family::Date if wall.time != 0 => return None,
            Family::Date => wall.write_date(out),
            _ => wall.write(' ', precision, out),
        }
        Some(match of.family {
            Family::Date => Kind::Date,
            Family::Timestamp => Kind::Timestamp,
            _ => Kind::DateTime,
        })
    }

    fn label(&self, of: &SqlType, text: &str, out: &mut String) -> Option<Kind> {
        match (self.dialect, text.parse::<usize>()) {
            (Dialect::Canal, Ok(0)) => {}
            (Dialect::Canal, Ok(_)) if of.labels.is_empty() => out.push_str(text),
            (Dialect::Canal, Ok(index)) => out.push_str(of.labels.get(index - 1)?),
            // From the binlog, though not from a snapshot, Debezium escapes a label's commas.
            (Dialect::Debezium, _)
                if text.contains(r"\,") && !of.labels.iter().any(|l| l == text) =>
            {
                out.push_str(&text.replace(r"\,", ","));
            }
            _ => out.push_str(text),
        }
        Some(Kind::Text)
    }

    fn labels(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        match self.mask(text).filter(|_| self.dialect == Dialect::Canal) {
            Some(mask) if mask == 0 || !of.labels.is_empty() => {
                for (nth, bit) in (0..64).filter(|bit| mask >> bit & 1 == 1).enumerate() {
                    out.push_str(if nth == 0 { "" } else { "," });
                    out.push_str(of.labels.get(bit)?);
                }
            }
            _ if token == Token::Nested => {
                out.push_str(&serde_json::from_str::<Vec<String>>(text).ok()?.join(","));
            }
            // MySQL prints members in the order of their declaration, whatever order a file has.
            _ if text.split(',').all(|member| of.labels.iter().any(|label| label == member)) => {
                let is_member = |label: &&String| text.split(',').any(|member| member == *label);
                let members = of.labels.iter().filter(is_member).map(String::as_str);
                out.push_str(&members.collect::<Vec<_>>().join(","));
            }
            _ => out.push_str(text),
        }
        Some(Kind::Text)
    }

    fn json(&self, token: Token, text: &str, out: &mut String) -> Option<()> {
        match (self.dialect, token) {
            // Maxwell embeds the document, so this one is a JSON string.
            (Dialect::Maxwell, Token::Text) => json::write_string(text, out),
            // MySQL reads an empty document, which lax modes can store, as JSON's null.
            (Dialect::Canal | Dialect::Debezium, _) if text.is_empty() => out.push_str("null"),
            _ => json::write(text, Numbers::Printed, out)?,
        }
        Some(())
    }

    fn bytes(&self, of: &SqlType, token: Token, text: &str, out: &mut String) -> Option<Kind> {
        let shape = of.family == Family::Geometry;
        let mut bytes = match (self.dialect, token) {
            (_, Token::Nested) if shape => geometry::from_members(text)?,
            (Dialect::Canal, Token::Text) => binary::from_latin1(text)?,
            (_, Token::Text) if shape && text.contains(['(', ' ']) => geometry::from_wkt(text)?,
            (_, Token::Text) => (self.may_be_hex.then(|| binary::from_hex(text)).flatten())
                .or_else(|| binary::from_base64(text))?,
            _ => return None,
        };
        // The binlog leaves out a BINARY's padding.
        if let ("binary", Some(length)) = (of.name, of.precision) {
            bytes.resize(bytes.len().max(length as usize), 0);
        }
        binary::write(&bytes, out);
        Some(if shape { Kind::Geometry } else { Kind::Binary })
    }

    #[cold]
    fn cause(&self, cell: Cell) -> String {
        let text = String::from_utf8_lossy(cell.bytes);
        let mut shown: String = text.chars().take(40).collect();
        shown.push_str(if shown.len() < text.len() { "…" } else { "" });
        let Some(of) = &self.sql_type else { return format!("{shown:?} is not UTF-8") };
        let hint = match (self.dialect, of.family) {
            (Dialect::Canal, Family::Json) if text.starts_with("JSON_") => {
                "it is a partial update: set binlog_row_value_options='' in MySQL"
            }
            (Dialect::Debezium, Family::Decimal) if of.scale.is_none() => {
                "give its scale in `types`, as in decimal(12,2)"
            }
            (Dialect::Debezium, Family::Date | Family::Time | Family::DateTime) => {
                "give its type with its precision in `types`, or set schemas.enable=true"
            }
            (Dialect::Mysql, Family::Date) => "write the year first, as in 2024-03-02",
            (Dialect::Mysql, Family::DateTime | Family::Timestamp) => {
                "write the year first, as in 2024-03-02 14:01:59"
            }
            (Dialect::Mysql, Family::Binary | Family::Geometry) => {
                "write it in base64, or in hex as 0x0A0B"
            }
            _ => "if that is not the column's type, give the right one in `types`",
        };
        let column = Some(&self.column).filter(|name| !name.is_empty());
        let column = column.map_or(String::new(), |name| format!("column {name:?}: "));
        format!("{column}{shown:?} is not a valid {}\nhint: {hint}", of.name)
    }
}

/// Whether `declared` says more about a column than its message did, without contradicting it.
pub fn refines(dialect: Dialect, declared: &SqlType, sent: &SqlType) -> bool {
    let bare = sent.precision.is_none() && sent.labels.is_empty();
    match (sent.family, declared.family) {
        // A Debezium schema names only the Java type that carries the value.
        (Family::Integer, Family::Integer | Family::Bit | Family::Year)
        | (Family::Double, Family::Float | Family::Decimal)
        | (Family::Time, Family::Time)
        | (Family::DateTime, Family::DateTime)
            if dialect == Dialect::Debezium =>
        {
            true
        }
        // Parquet and ORC say how a time is stored, and not what the column is.
        (Family::Timestamp, Family::DateTime | Family::Date)
        | (Family::DateTime, Family::Timestamp)
            if dialect == Dialect::Mysql =>
        {
            true
        }
        (Family::Decimal, Family::Integer) => dialect == Dialect::Debezium && sent.scale == Some(0),
        (Family::Integer, _) => false,
        (sent, declared) => sent == declared && bare,
    }
}

#[inline]
fn put(kind: Kind, text: &str, out: &mut String) -> Kind {
    out.push_str(text);
    kind
}

/// What a cell means with no type to go by.
fn raw(cell: Cell, out: &mut String) -> Kind {
    let Ok(text) = str::from_utf8(cell.bytes) else {
        return put(Kind::Text, &String::from_utf8_lossy(cell.bytes), out);
    };
    match cell.token {
        Token::Absent => Kind::Absent,
        Token::Null => Kind::Null,
        Token::Text => put(Kind::Text, text, out),
        Token::Hashed => put(Kind::Hashed, text, out),
        Token::Number if number::is_integer(text) => put(Kind::Integer, text, out),
        Token::Number => put(Kind::Float, text, out),
        Token::Nested => {
            let start = out.len();
            if json::write(text, Numbers::Printed, out).is_none() {
                out.replace_range(start.., text);
            }
            Kind::Json
        }
    }
}

fn truth(text: &str) -> &str {
    match text {
        _ if text.eq_ignore_ascii_case("true") => "1",
        _ if text.eq_ignore_ascii_case("false") => "0",
        _ => text,
    }
}

fn float(of: &SqlType, text: &str, out: &mut String) -> Option<Kind> {
    if let Some(single) = (of.family == Family::Float).then(|| number::single(text)).flatten() {
        number::write_float(single, out);
        return Some(Kind::Single);
    }
    number::write_float(number::double(text)?, out);
    Some(Kind::Double)
}
