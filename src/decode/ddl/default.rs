//! What the existing rows read in a column that is added, as MySQL would print it.
//!
//! Where MySQL would round a default or guess at its form, the answer is "unknown": a warning is
//! better than a wrong value in every row.

use std::collections::HashSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use super::column::{ColumnDefinition, Filling};
use super::literal::{Literal, big_endian, fixed_point, fraction, pattern};
use crate::model::sql_type::Family;

/// `Ok(None)` is NULL. The error says why the value is unknown.
pub fn existing_value(column: &ColumnDefinition) -> Result<Option<String>, &'static str> {
    match &column.filling {
        Filling::Expression => Err("its default is an expression"),
        Filling::AutoIncrement => Err("MySQL numbers it"),
        Filling::Generated => Err("it is generated"),
        Filling::Implicit | Filling::Literal(Literal::Null) if !column.not_null => Ok(None),
        Filling::Implicit | Filling::Literal(Literal::Null) => {
            implicit(column).map(Some).ok_or("it is NOT NULL and has no default")
        }
        Filling::Literal(literal) => {
            stored(literal, column).map(Some).ok_or("MySQL converts its default")
        }
    }
}

pub fn implicit(column: &ColumnDefinition) -> Option<String> {
    let (empty, zero) = (Literal::Text(String::new()), Literal::Number("0".into()));
    match column.sql_type.family {
        Family::Enum => column.sql_type.labels.first().cloned(),
        Family::Json => Some("null".into()),
        // Zero or the current time, by the server's `explicit_defaults_for_timestamp`.
        Family::Timestamp => None,
        _ => stored(&empty, column).or_else(|| stored(&zero, column)),
    }
}

fn stored(literal: &Literal, column: &ColumnDefinition) -> Option<String> {
    let ColumnDefinition { sql_type, float_scale, .. } = column;
    let precision = sql_type.precision.unwrap_or(0) as usize;
    match (sql_type.family, literal) {
        (Family::Bit, Literal::Text(text)) => big_endian(text.as_bytes()),
        (Family::Integer | Family::Bit, _) => fixed_point(&literal.number()?, 0),
        (Family::Decimal, _) => fixed_point(&literal.number()?, sql_type.scale? as usize),
        (Family::Float | Family::Double, _) => match float_scale {
            Some(scale) => fixed_point(&literal.number()?, *scale.min(&30) as usize),
            None => literal.number().filter(|digits| digits.parse().is_ok_and(f64::is_finite)),
        },
        (Family::Year, Literal::Number(zero)) if zero == "0" => Some("0000".into()),
        (Family::Year, _) => literal.number().filter(|year| year.len() == 4),
        (Family::Date | Family::DateTime | Family::Timestamp, _) => {
            date(&literal.text()?, sql_type.family, precision)
        }
        (Family::Time, _) => time(&literal.text()?, precision),
        (Family::Text, _) if sql_type.name == "char" => {
            Some(literal.text()?.trim_end_matches(' ').into())
        }
        (Family::Text | Family::Json, _) => literal.text(),
        (Family::Binary, _) => {
            let mut bytes = literal.bytes()?;
            if sql_type.name == "binary" {
                bytes.resize(precision, 0);
            }
            Some(BASE64_STANDARD.encode(bytes))
        }
        (Family::Enum, Literal::Text(text)) => {
            let (text, labels) = (text.trim_end_matches(' '), || sql_type.labels.iter());
            let folded = text.to_lowercase();
            let exact = labels().find(|label| *label == text);
            exact.or_else(|| labels().find(|label| label.to_lowercase() == folded)).cloned()
        }
        (Family::Set, Literal::Text(text)) => {
            let text = text.to_lowercase();
            let wanted: HashSet<&str> = text.split_terminator(',').collect();
            let labels = sql_type.labels.iter().map(String::as_str);
            let found: Vec<_> = labels.filter(|l| wanted.contains(&*l.to_lowercase())).collect();
            (found.len() == wanted.len()).then(|| found.join(","))
        }
        _ => None,
    }
}

fn date(text: &str, family: Family, scale: usize) -> Option<String> {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[ T](.+:.+))?$"));
    let parts = DATE.captures(if text == "0" { "0000-00-00" } else { text })?;
    let day = format!("{}-{:0>2}-{:0>2}", &parts[1], &parts[2], &parts[3]);
    let clock = time(parts.get(4).map_or("0", |clock| clock.as_str()), scale)?;
    Some(if family == Family::Date { day } else { format!("{day} {clock}") })
}

fn time(text: &str, scale: usize) -> Option<String> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^(-?)([0-9]{1,3}):([0-9]{1,2})(?::([0-9]{1,2})(?:\.([0-9]*))?)?$")
    });
    let parts = TIME.captures(if text == "0" { "0:0" } else { text })?;
    let [sign, hours, minutes, seconds, digits] =
        [1, 2, 3, 4, 5].map(|at| parts.get(at).map_or("", |part| part.as_str()));
    Some(format!("{sign}{hours:0>2}:{minutes:0>2}:{seconds:0>2}{}", fraction(digits, scale)?))
}
