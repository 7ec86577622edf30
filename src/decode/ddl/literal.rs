//! A constant in a statement, as text, a number or bytes.

use std::sync::LazyLock;

use regex::Regex;
use sqlparser::tokenizer::Token;

use super::tokens::Tokens;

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

    pub fn bytes(&self) -> Option<Vec<u8>> {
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

    pub fn number(&self) -> Option<String> {
        match self {
            Literal::Null => None,
            Literal::Number(digits) | Literal::Text(digits) => Some(digits.trim().into()),
            Literal::Bits(bytes) => big_endian(bytes),
        }
    }
}

pub fn fixed_point(number: &str, scale: usize) -> Option<String> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\+?(-?)0*([0-9]*)\.?([0-9]*)$"));
    let (_, [sign, whole, digits]) = NUMBER.captures(number)?.extract();
    let is_zero = whole.is_empty() && digits.bytes().all(|digit| digit == b'0');
    let sign = if is_zero { "" } else { sign };
    let text = format!("{sign}{whole:0>1}{}", fraction(digits, scale)?);
    number.bytes().any(|byte| byte.is_ascii_digit()).then_some(text)
}

pub fn big_endian(bytes: &[u8]) -> Option<String> {
    crate::model::spelling::binary::big_endian(bytes).map(|n| n.to_string())
}

/// A point and `scale` digits, unless that would round.
pub fn fraction(digits: &str, scale: usize) -> Option<String> {
    let digits = digits.trim_end_matches('0');
    let zeros = "0".repeat(scale.checked_sub(digits.len())?);
    Some(if scale == 0 { String::new() } else { format!(".{digits}{zeros}") })
}

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}
