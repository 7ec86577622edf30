//! Names and values as MySQL reads them under the script's own settings.

use crate::model::backquoted;
use crate::model::spelling::binary;
use crate::model::spelling::number::{self, Digits};
use crate::model::sql_type::Family;
use crate::model::value::{Kind, Value};

/// Backslashes are plain, in the client too. A 0 or a zero date is stored as it is.
pub const SETTINGS: &str = "\
SET NAMES utf8mb4;
SET time_zone = '+00:00';
SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_BACKSLASH_ESCAPES,ALLOW_INVALID_DATES';
SET foreign_key_checks = 1, unique_checks = 1;
";

/// A source table, which is known as `database.table`.
pub fn table(source: &str) -> String {
    Vec::from_iter(source.splitn(2, '.').map(backquoted)).join(".")
}

/// Whatever a client, an editor or a terminal might take for more than text goes in hex.
pub fn text(text: &str) -> String {
    let is_plain = |c: char| c != '\\' && (c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric());
    match text.chars().all(is_plain) {
        true => format!("'{}'", text.replace('\'', "''")),
        false => format!("_utf8mb4 X'{}'", hex::encode(text)),
    }
}

/// `None` if it was not sent, is a digest, or could not be read as its column's type.
pub fn literal(value: Value, family: Option<Family>) -> Option<String> {
    let is_raw = matches!(value.kind, Kind::Text | Kind::Integer | Kind::Float | Kind::Json);
    let needs_reading = matches!(
        family,
        Some(
            Family::Binary
                | Family::Geometry
                | Family::Date
                | Family::Time
                | Family::DateTime
                | Family::Timestamp
        )
    );
    Some(match value.kind {
        Kind::Absent | Kind::Hashed => return None,
        Kind::Null => "NULL".into(),
        _ if is_raw && needs_reading => return None,
        _ if family == Some(Family::Vector) => {
            format!(
                "STRING_TO_VECTOR({})",
                text(Some(value.text).filter(|it| it.starts_with('['))?)
            )
        }
        Kind::Single => format!("{:e}", f64::from(number::single(value.text)?)),
        Kind::Double => format!("{:e}", number::double(value.text)?),
        Kind::Integer | Kind::Float | Kind::Decimal | Kind::Year => {
            Digits::parse(value.text).map(|_| value.text.into())?
        }
        Kind::Text | Kind::Date | Kind::Time | Kind::DateTime => text(value.text),
        Kind::Timestamp => text(&value.text.replace('T', " ").replace('Z', "")),
        Kind::Json => format!("CAST({} AS JSON)", text(value.text)),
        Kind::Binary | Kind::Geometry => {
            format!("X'{}'", hex::encode(binary::from_base64(value.text)?))
        }
    })
}

/// Whether a column holds just that value, which a collation would not tell.
pub fn holds(column: &str, value: Value, literal: &str) -> String {
    match value.kind {
        Kind::Null => format!("{column} IS NULL"),
        Kind::Text => format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY) <=> {literal}"),
        Kind::Geometry => format!("CAST({column} AS BINARY) <=> {literal}"),
        _ => format!("{column} <=> {literal}"),
    }
}

pub fn exists(table: &str, tests: &[String]) -> String {
    format!("EXISTS (SELECT 1 FROM {table} WHERE {})", tests.join(" AND "))
}

/// The same in an UPDATE or a DELETE of that very table, which can read it only through another.
pub fn exists_in_own(table: &str, tests: &[String]) -> String {
    format!(
        "EXISTS (SELECT 1 FROM (SELECT 1 FROM {table} WHERE {} LIMIT 1) AS own)",
        tests.join(" AND ")
    )
}

/// Stops the script with a message. Outside a routine, only a bad setting can.
pub fn stop_if(condition: &str, message: &str) -> String {
    let message = text(&format!("zipper: {}", message.replace(',', "")));
    format!("SET sql_mode = IF({condition}, {message}, @@sql_mode);\n")
}
