//! What the existing rows read in a column that is added, as MySQL would print it.
//!
//! Where MySQL would round a default or guess at its form, the answer is "unknown": a warning is
//! better than a wrong value in every row.

use std::collections::HashSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use sqlparser::tokenizer::Token;

use super::column::{Column, Filling};
use super::tokens::Tokens;
use crate::model::sql_type::Family;

pub enum Literal {
    Null,
    Number(String),
    Text(String),
    /// `0x1f` or `b'101'`, which are numbers or bytes as the column needs.
    Bits(Vec<u8>),
}

impl Literal {
    pub fn parse(tokens: &mut Tokens) -> Option<Literal> {
        // TEXT and JSON columns take a default only in brackets.
        match tokens.group() {
            Some(mut inside) => Literal::bare(&mut inside).filter(|_| inside.is_empty()),
            None => Literal::bare(tokens),
        }
    }

    fn bare(tokens: &mut Tokens) -> Option<Literal> {
        tokens.eat_any("_utf8|_utf8mb3|_utf8mb4|_ascii|_binary|date|timestamp|time");
        if let Some(mut text) = tokens.string() {
            text.extend(std::iter::from_fn(|| tokens.string()));
            return Some(Literal::Text(text));
        }
        tokens.eat_token(&Token::Plus);
        let sign = if tokens.eat_token(&Token::Minus) { "-" } else { "" };
        match (sign, tokens.take()?) {
            (_, Token::Number(digits, _)) => Some(Literal::Number(format!("{sign}{digits}"))),
            ("", Token::HexStringLiteral(digits)) => Literal::bits(digits, 16),
            ("", Token::SingleQuotedByteStringLiteral(digits)) => Literal::bits(digits, 2),
            ("", Token::Word(word)) if word.quote_style.is_none() => {
                match word.value.to_ascii_lowercase().as_str() {
                    "null" => Some(Literal::Null),
                    "true" => Some(Literal::Number("1".into())),
                    "false" => Some(Literal::Number("0".into())),
                    word => Literal::bits(word.strip_prefix("0b")?, 2),
                }
            }
            _ => None,
        }
    }

    fn bits(digits: &str, radix: u32) -> Option<Literal> {
        let per_byte = 8 / radix.ilog2() as usize;
        let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let bytes: Option<_> = digits.as_bytes().rchunks(per_byte).rev().map(byte).collect();
        bytes.map(Literal::Bits)
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Literal::Null => None,
            Literal::Number(digits) => {
                let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                fixed_point(digits, scale).map(String::into_bytes)
            }
            Literal::Text(text) => Some(text.clone().into_bytes()),
            Literal::Bits(bytes) => Some(bytes.clone()),
        }
    }

    pub fn text(&self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    fn number(&self) -> Option<String> {
        match self {
            Literal::Null => None,
            Literal::Number(digits) | Literal::Text(digits) => Some(digits.trim().into()),
            Literal::Bits(bytes) => big_endian(bytes),
        }
    }
}

/// `Ok(None)` is NULL. The error says why the value is unknown.
pub fn existing_value(column: &Column) -> Result<Option<String>, &'static str> {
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

fn implicit(column: &Column) -> Option<String> {
    let (empty, zero) = (Literal::Text(String::new()), Literal::Number("0".into()));
    match column.sql_type.family {
        Family::Enum => column.sql_type.labels.first().cloned(),
        Family::Json => Some("null".into()),
        // Zero or the current time, by the server's `explicit_defaults_for_timestamp`.
        Family::Timestamp => None,
        _ => stored(&empty, column).or_else(|| stored(&zero, column)),
    }
}

fn stored(literal: &Literal, column: &Column) -> Option<String> {
    let Column { sql_type, float_scale, .. } = column;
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

fn big_endian(bytes: &[u8]) -> Option<String> {
    let push = |n: u64, &byte: &u8| Some(n.checked_mul(256)? + u64::from(byte));
    bytes.iter().try_fold(0, push).map(|n| n.to_string())
}

/// A point and `scale` digits, unless that would round.
fn fraction(digits: &str, scale: usize) -> Option<String> {
    let digits = digits.trim_end_matches('0');
    let zeros = "0".repeat(scale.checked_sub(digits.len())?);
    Some(if scale == 0 { String::new() } else { format!(".{digits}{zeros}") })
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

fn fixed_point(number: &str, scale: usize) -> Option<String> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\+?(-?)0*([0-9]*)\.?([0-9]*)$"));
    let (_, [sign, whole, digits]) = NUMBER.captures(number)?.extract();
    let is_zero = whole.is_empty() && digits.bytes().all(|digit| digit == b'0');
    let sign = if is_zero { "" } else { sign };
    let text = format!("{sign}{whole:0>1}{}", fraction(digits, scale)?);
    number.bytes().any(|byte| byte.is_ascii_digit()).then_some(text)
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
