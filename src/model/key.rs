//! A row's key as bytes that sort by value and never run together.
//!
//! A part that reads as an integer is stored as one whatever its type, so `7` and `"7"` are one
//! key, and `"007"` is another. Integers sort before text.

use crate::proto::Key;

/// The tag of zero. Other integers add or subtract their length in bytes.
const ZERO: u8 = 0x40;
const TEXT: u8 = 0x80;
const LATER: &str = "@key=";

/// A longer key is refused. MySQL's own limit is 3,072 bytes.
pub const MAX_KEY_BYTES: usize = 16 << 10;

/// Appends one key column, given as `Value::key_text` spells it.
pub fn push_part(key: &mut Vec<u8>, text: &str) {
    match integer(text) {
        Some(n) => {
            let length = 16 - n.unsigned_abs().leading_zeros() as usize / 8;
            let (tag, bits) = match n < 0 {
                true => (ZERO - length as u8, !n.unsigned_abs()),
                false => (ZERO + length as u8, n as u128),
            };
            key.push(tag);
            key.extend_from_slice(&bits.to_be_bytes()[16 - length..]);
        }
        None => {
            key.push(TEXT);
            // UTF-8 never uses the top byte values, so adding 1 frees 0 to end the part.
            key.extend(text.bytes().map(|byte| byte + 1));
            key.push(0);
        }
    }
}

fn integer(text: &str) -> Option<i128> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if !matches!(digits.as_bytes(), [b'1'..=b'9', ..]) && text != "0" {
        return None;
    }
    text.parse::<i64>().map(i128::from).or_else(|_| text.parse()).ok()
}

/// The key's parts as text.
pub fn parts(mut key: &[u8]) -> Vec<String> {
    let mut parts = Vec::new();
    while let Some(&tag) = key.split_off_first() {
        if tag == TEXT {
            let text: Vec<u8> = key.iter().map_while(|byte| byte.checked_sub(1)).collect();
            key = key.get(text.len() + 1..).unwrap_or_default();
            parts.push(String::from_utf8_lossy(&text).into_owned());
        } else {
            let bytes = key.split_off(..usize::from(tag.abs_diff(ZERO))).unwrap_or_default();
            let (sign, flip) = if tag < ZERO { ("-", 0xff) } else { ("", 0) };
            let size = bytes.iter().fold(0u128, |n, byte| n << 8 | u128::from(byte ^ flip));
            parts.push(format!("{sign}{size}"));
        }
    }
    parts
}

/// Those of its parts that are columns' values.
pub fn values(key: &[u8]) -> Vec<String> {
    let mut parts = parts(key);
    parts.split_off(usize::from(parts.len() > 1 && parts[0].starts_with(LATER)))
}

/// The key as messages show it.
pub fn show(key: &[u8]) -> String {
    match &values(key)[..] {
        [only] => only.clone(),
        several => format!("({})", several.join(", ")),
    }
}

/// What a row's key starts with under a primary key other than the table's first.
pub fn prefix(later: Option<&Key>) -> Vec<u8> {
    let mut prefix = Vec::new();
    later.inspect(|key| {
        push_part(&mut prefix, &format!("{LATER}{}", key.columns.join(",").to_lowercase()))
    });
    prefix
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(texts: &[&str]) -> Vec<u8> {
        let mut key = Vec::new();
        texts.iter().for_each(|text| push_part(&mut key, text));
        key
    }

    #[test]
    fn keys_sort_by_value_and_read_back() {
        let ascending = [
            "-9223372036854775808",
            "-256",
            "-255",
            "-1",
            "0",
            "7",
            "255",
            "256",
            "18446744073709551615",
            "",
            "\0",
            "+7",
            "-0",
            "007",
            "a",
            "a\0",
            "ab",
            "茶",
        ];
        assert!(ascending.map(|text| key(&[text])).is_sorted_by(|a, b| a < b));
        assert_eq!(parts(&key(&ascending)), ascending);
    }

    #[test]
    fn parts_do_not_run_together() {
        assert!(key(&["4", "56"]) < key(&["45", "6"]));
        assert!(key(&["a", "z"]) < key(&["a\0", "a"]));
    }
}
