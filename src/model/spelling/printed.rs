//! A value's bytes as MySQL sends them to a client, made a cell of the MYSQL dialect.

use super::binary;
use super::temporal::Wall;
use crate::model::cell::Token;
use crate::model::sql_type::Family;

/// `offset` is that of the client's time zone, if it is known. `None` if text is not UTF-8.
pub fn write(bytes: &[u8], of: Option<Family>, offset: &str, out: &mut String) -> Option<Token> {
    match of {
        Some(Family::Binary | Family::Geometry | Family::Vector) => binary::write(bytes, out),
        Some(Family::Bit) => out.push_str(itoa::Buffer::new().format(binary::big_endian(bytes)?)),
        _ => out.push_str(str::from_utf8(bytes).ok()?),
    }
    if of == Some(Family::Timestamp) && !bytes.starts_with(b"0000") {
        out.push_str(offset);
    }
    Some(Token::Text)
}

pub fn is_datetime(bytes: &[u8]) -> bool {
    bytes.len() >= 19 && str::from_utf8(bytes).ok().and_then(Wall::parse).is_some()
}
