//! Bytes, and the numbers that Debezium sends as bytes.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use num_bigint::BigInt;

use super::number::Digits;

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    let alphabet = if text.contains(['-', '_']) { &URL_SAFE } else { &STANDARD };
    alphabet.decode(text).ok()
}

/// As MySQL's clients print bytes: `0x0A0B`.
pub fn from_hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("0x")?).ok()
}

/// Canal sends one character for each byte.
pub fn from_latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|c| u8::try_from(c).ok()).collect()
}

pub fn write(bytes: &[u8], out: &mut String) {
    STANDARD.encode_string(bytes, out);
}

pub fn big_endian(bytes: &[u8]) -> Option<u64> {
    bytes.iter().try_fold(0, |n: u64, &byte| Some(n.checked_mul(256)? + u64::from(byte)))
}

/// A BIT value from its little-endian bytes.
pub fn bits(base64: &str) -> Option<u64> {
    let mut bytes = [0; 8];
    STANDARD.decode_slice(base64, &mut bytes).ok()?;
    Some(u64::from_le_bytes(bytes))
}

/// Writes a DECIMAL from the big-endian two's complement of its digits.
pub fn write_unscaled(base64: &str, scale: i32, out: &mut String) -> Option<()> {
    // 65 digits take 28 bytes.
    let mut buffer = [0; 36];
    let length = STANDARD.decode_slice(base64, &mut buffer).ok()?;
    let bytes = &buffer[..length];
    let mut write = |digits: &str| {
        Digits::parse(digits)?.scaled(scale)?.write(scale.max(0) as usize, out);
        Some(())
    };
    if length > 8 {
        return write(&BigInt::from_signed_bytes_be(bytes).to_string());
    }
    let sign = i64::from(*bytes.first()? as i8 >> 7);
    let unscaled = bytes.iter().fold(sign, |n, &byte| n << 8 | i64::from(byte));
    write(itoa::Buffer::new().format(unscaled))
}
