//! Numbers as digits, so that none is rounded on the way.

use std::cmp::Ordering;
use std::fmt::{Display, LowerExp, Write};

use super::digits::are_digits;

/// A number in decimal notation, with or without an exponent.
#[derive(Clone, Copy, Debug)]
pub struct Digits<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i32,
}

/// Past any DOUBLE. It bounds the zeros that a short text can stand for.
const MAX_EXPONENT: u32 = 400;

pub fn all_digits(text: &str) -> bool {
    are_digits(text.as_bytes())
}

/// Whether `text` is an integer as JSON writes one.
#[inline]
pub fn is_integer(text: &str) -> bool {
    is_natural(text.strip_prefix('-').unwrap_or(text).as_bytes())
}

/// The same, with no sign.
#[inline(always)]
pub fn is_natural(digits: &[u8]) -> bool {
    matches!(digits, [b'0'] | [b'1'..=b'9', ..]) && are_digits(digits)
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let negative = text.starts_with('-');
        let text = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (text, exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
            Some(at) => (&text[..at], text[at + 1..].parse::<i32>().ok()?),
            None => (text, 0),
        };
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let sound = all_digits(whole) && all_digits(fraction) && whole.len() + fraction.len() > 0;
        let digits = Digits { negative, whole, fraction, exponent };
        (sound && exponent.unsigned_abs() <= MAX_EXPONENT).then_some(digits)
    }

    /// Like `parse`, for text that may not be a number at all: `007` is a code.
    pub fn parse_plain(text: &'a str) -> Option<Self> {
        Digits::parse(text).filter(|digits| is_integer(digits.whole) && !text.starts_with('+'))
    }

    /// The number `self` × 10^-`scale`.
    pub fn scaled(self, scale: i32) -> Option<Self> {
        let exponent = self.exponent.checked_sub(scale)?;
        (exponent.unsigned_abs() <= MAX_EXPONENT).then_some(Digits { exponent, ..self })
    }

    /// The digits from the first to the last that is not 0, and how many precede the point.
    fn significant(self) -> (impl Iterator<Item = u8> + Clone, i64) {
        let whole = self.whole.trim_start_matches('0');
        let mut fraction = self.fraction.trim_end_matches('0');
        let mut point = whole.len() as i64 + i64::from(self.exponent);
        if whole.is_empty() {
            let trimmed = fraction.trim_start_matches('0');
            point -= (fraction.len() - trimmed.len()) as i64;
            fraction = trimmed;
        }
        let whole = if fraction.is_empty() { whole.trim_end_matches('0') } else { whole };
        let zero = whole.is_empty() && fraction.is_empty();
        (whole.bytes().chain(fraction.bytes()), if zero { 0 } else { point })
    }

    pub fn order(self, other: Digits) -> Ordering {
        let sign = |it: Digits| i8::from(it.precision() > 0) * if it.negative { -1 } else { 1 };
        let ((ours, our_point), (theirs, their_point)) = (self.significant(), other.significant());
        let size = our_point.cmp(&their_point).then_with(|| ours.cmp(theirs));
        sign(self).cmp(&sign(other)).then(if self.negative { size.reverse() } else { size })
    }

    pub fn precision(self) -> usize {
        self.significant().0.count()
    }

    /// Whether the fraction is padded with zeros, as a DECIMAL's can be and a float's never is.
    pub fn is_padded(self) -> bool {
        self.fraction.len() > 1 && self.fraction.ends_with('0')
    }

    pub fn is_whole(self) -> bool {
        self.precision() as i64 <= self.significant().1
    }

    /// Writes it with no exponent and at least `scale` fraction digits. No digit is dropped.
    pub fn write(self, scale: usize, out: &mut String) {
        let (mut digits, point) = self.significant();
        let count = self.precision() as i64;
        if self.negative && count > 0 {
            out.push('-');
        }
        let mut next = || char::from(digits.next().unwrap_or(b'0'));
        if point <= 0 {
            out.push('0');
        }
        out.extend((0..point).map(|_| next()));
        let end = count.max(point + scale as i64);
        if end > point {
            out.push('.');
            out.extend((point..end).map(|place| if place < 0 { '0' } else { next() }));
        }
    }

    /// Writes one text for each number, which unlike `write`'s is never much longer than its own.
    pub fn write_normal(self, out: &mut String) {
        let point = self.significant().1;
        if point.abs() <= 20 {
            return self.write(0, out);
        }
        out.push_str(if self.negative { "-0." } else { "0." });
        out.extend(self.significant().0.map(char::from));
        let _ = write!(out, "e{point}");
    }

    /// The scale that it was written with.
    pub fn scale(self) -> usize {
        if self.exponent == 0 { self.fraction.len() } else { 0 }
    }
}

impl PartialEq for Digits<'_> {
    fn eq(&self, other: &Self) -> bool {
        let ((ours, our_point), (theirs, their_point)) = (self.significant(), other.significant());
        our_point == their_point
            && ours.eq(theirs)
            && (self.negative == other.negative || self.precision() == 0)
    }
}

/// Writes the shortest text that reads back as `float`, with an exponent where MySQL uses one.
pub fn write_float<F: Copy + Display + LowerExp + Into<f64>>(float: F, out: &mut String) {
    let size = float.into().abs();
    let _ = match size == 0.0 || (1e-15..1e15).contains(&size) {
        true => write!(out, "{float}"),
        false => write!(out, "{float:e}"),
    };
}

/// The FLOAT that `text` spells, either in a FLOAT's own few digits or widened to a DOUBLE.
pub fn single(text: &str) -> Option<f32> {
    let digits = Digits::parse(text)?;
    let single = text.parse::<f32>().ok().filter(|single| single.is_finite())?;
    let short = digits.precision() <= 9 && (single == 0.0) == (digits.precision() == 0);
    (short || text.parse() == Ok(f64::from(single))).then_some(single)
}

pub fn double(text: &str) -> Option<f64> {
    text.parse::<f64>().ok().filter(|double| double.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_padded_but_never_dropped() {
        for (text, scale, written) in [
            ("12.5", 2, "12.50"),
            ("12.5000", 2, "12.50"),
            ("12.567", 2, "12.567"),
            ("-0.00", 1, "0.0"),
            ("+007", 0, "7"),
            ("-1E-3", 0, "-0.001"),
            (".05", 4, "0.0500"),
            ("1.2e3", 1, "1200.0"),
            ("100", 0, "100"),
            ("0E-30", 2, "0.00"),
        ] {
            let mut out = String::new();
            Digits::parse(text).unwrap().write(scale, &mut out);
            assert_eq!(out, written);
        }
        for bad in ["", ".", "-", "1e", "1e999999", "1.2.3", "1,5", "NaN"] {
            assert!(Digits::parse(bad).is_none(), "{bad}");
        }
    }
}
