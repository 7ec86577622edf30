//! JSON's tokens, by their places in the record.
//!
//! Most of a change event is short ASCII strings and integers, for which a call into a parser
//! costs more than the reading. Those are read here, and everything else is left to `jiter`.

use std::ops::Range;

use jiter::{Jiter, JiterError};
use wide::i8x16;

use super::{Form, Item};

/// Why a record is refused. It is boxed so that a success fits in registers.
pub type Scanned<T = ()> = Result<T, Box<Fault>>;

pub struct Fault(pub String);

pub struct Tokens<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Tokens<'a> {
    /// Moves past white space, and gives the next byte. It is 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte) if byte > b' ' => return byte,
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                _ => return 0,
            }
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.bytes.get(self.at) == Some(&byte) || self.peek() == byte;
        self.at += usize::from(found);
        found
    }

    /// After a member or an element: whether another follows, or else `close` does.
    #[inline(always)]
    pub fn more(&mut self, close: u8) -> Scanned<bool> {
        match self.eat(b',') {
            true => Ok(true),
            false if self.eat(close) => Ok(false),
            false => Err(self.expected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" })),
        }
    }

    /// A member's name as it is written, and the colon after it.
    #[inline(always)]
    pub fn name(&mut self) -> Scanned<Range<usize>> {
        if self.peek() != b'"' {
            return Err(self.expected("a name"));
        }
        let start = self.at + 1;
        self.skip_string()?;
        let name = start..self.at - 1;
        if self.eat(b':') { Ok(name) } else { Err(self.expected("`:`")) }
    }

    #[inline(always)]
    pub fn skip_string(&mut self) -> Scanned {
        if self.plain_string() { Ok(()) } else { self.parse(|json| json.known_bytes().map(drop)) }
    }

    /// Reads a string. Only if it has escapes is its text appended to `kept`.
    #[inline(always)]
    pub fn string(&mut self, kept: &mut Vec<u8>) -> Scanned<Item> {
        let (start, first, record) = (self.at, kept.len(), self.bytes.as_ptr_range());
        if !self.plain_string() {
            self.parse(|json| {
                let text = json.known_str()?.as_bytes();
                if !record.contains(&text.as_ptr()) {
                    kept.extend_from_slice(text);
                }
                Ok(())
            })?;
        }
        Ok(match kept.len() > first {
            true => Item::kept(first..kept.len()),
            false => Item { form: Form::Text, start: start as u32 + 1, end: self.at as u32 - 1 },
        })
    }

    /// The string, number or word at `start`, and where it ends.
    #[inline(always)]
    pub fn scalar(bytes: &[u8], start: usize, kept: &mut Vec<u8>) -> Option<(Item, usize)> {
        let mut json = Tokens { bytes, at: start };
        let form = match *bytes.get(start)? {
            b'"' => return json.string(kept).ok().map(|item| (item, json.at)),
            peek => json.unquoted(peek).ok()?,
        };
        Some((Item { form, start: start as u32, end: json.at as u32 }, json.at))
    }

    #[inline(always)]
    pub fn unquoted(&mut self, peek: u8) -> Scanned<Form> {
        match peek {
            b'0'..=b'9' | b'-' => self.number().map(|()| Form::Number),
            b'n' => self.word("null").map(|()| Form::Null),
            b't' => self.word("true").map(|()| Form::True),
            b'f' => self.word("false").map(|()| Form::False),
            _ => Err(self.expected("a value")),
        }
    }

    /// Moves past a string if it is short and all printable ASCII.
    #[inline(always)]
    fn plain_string(&mut self) -> bool {
        // As signed numbers, the bytes past ASCII are below a space too.
        let is_special =
            |it: i8x16| it.simd_lt(each(b' ')) | it.simd_eq(each(b'"')) | it.simd_eq(each(b'\\'));
        let end = first_where(self.bytes, self.at + 1, is_special);
        end.filter(|&end| self.bytes[end] == b'"').map(|end| self.at = end + 1).is_some()
    }

    #[inline(always)]
    fn number(&mut self) -> Scanned {
        let is_other = |it: i8x16| it.simd_lt(each(b'0')) | it.simd_gt(each(b'9'));
        if let Some(end) = first_where(self.bytes, self.at, is_other)
            && (end == self.at + 1 || end > self.at && self.bytes[self.at] != b'0')
            && matches!(self.bytes[end], b',' | b'}')
        {
            self.at = end;
            return Ok(());
        }
        self.parse(|json| json.next_number_bytes().map(drop))
    }

    #[inline(always)]
    fn word(&mut self, word: &str) -> Scanned {
        if !self.bytes[self.at..].starts_with(word.as_bytes()) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(())
    }

    pub fn finish(&mut self) -> Scanned {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err(self.expected("the end")) }
    }

    // These two take no reference to it further, so that its place can stay in a register.
    #[inline(always)]
    fn parse(&mut self, read: impl FnOnce(&mut Jiter<'a>) -> Result<(), JiterError>) -> Scanned {
        parse(self.bytes, self.at, read).map(|end| self.at = end)
    }

    #[inline(always)]
    pub fn expected(&self, what: &str) -> Box<Fault> {
        expected(what, self.at, self.at == self.bytes.len())
    }
}

#[inline(always)]
fn each(byte: u8) -> i8x16 {
    i8x16::splat(byte as i8)
}

/// The place of the first byte from `start` on that passes a test, unless that is far off.
#[inline(always)]
fn first_where(bytes: &[u8], start: usize, test: impl Fn(i8x16) -> i8x16) -> Option<usize> {
    (start..start + 64).step_by(16).find_map(|at| {
        // Near the end, the last 16 bytes are looked at.
        let from = at.min(bytes.len().checked_sub(16)?);
        let block = i8x16::from_array(bytes[from..].first_chunk()?.map(|byte| byte as i8));
        let found = test(block).to_bitmask().unbounded_shr((at - from) as u32);
        (found != 0).then(|| at + found.trailing_zeros() as usize)
    })
}

/// Returns where `read` has ended.
#[inline(never)]
fn parse<'a>(
    bytes: &'a [u8],
    start: usize,
    read: impl FnOnce(&mut Jiter<'a>) -> Result<(), JiterError>,
) -> Scanned<usize> {
    let mut json = Jiter::new(&bytes[start..]);
    read(&mut json).map(|()| start + json.current_index()).map_err(|error| {
        let (cause, at) = (error.error_type, start + error.index);
        Box::new(Fault(format!("not valid JSON: {cause} at byte {at}")))
    })
}

#[cold]
fn expected(what: &str, at: usize, is_cut: bool) -> Box<Fault> {
    let cut = if is_cut { ", where the record ends" } else { "" };
    Box::new(Fault(format!("not valid JSON: expected {what} at byte {at}{cut}")))
}
