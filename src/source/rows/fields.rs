//! Splits the lines of a text file into the fields of its rows.
//!
//! The `csv` crate will not do here: it cannot say whether a field was quoted, which is all that
//! tells `"\N"` from NULL, and it reads past a misplaced quote without a word.

use memchr::{memchr, memchr2};

use crate::decode::dump::unescape;
use crate::source::input::Line;

/// A spreadsheet may write this many, most of them empty.
pub const MAX_FIELDS: usize = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    /// `"a ""b"""`, as in RFC 4180.
    Quotes,
    /// `a\tb`, as MySQL writes.
    Backslashes,
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Syntax {
    pub delimiter: u8,
    pub line_end: u8,
    pub quoting: Quoting,
    /// A space after a delimiter belongs to the delimiter.
    pub spaced: bool,
    /// A carriage return at the end of a line belongs to the last value.
    pub keeps_return: bool,
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub bytes: &'a [u8],
    /// It was quoted or escaped, so it cannot be the word for NULL.
    pub literal: bool,
}

impl<'a> Field<'a> {
    /// The field as a column's name.
    pub fn name(self) -> &'a str {
        str::from_utf8(self.bytes).unwrap_or("\u{fffd}").trim_start_matches('\u{feff}').trim()
    }

    pub fn is_blank(self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Split {
    Whole,
    /// A value goes on in the next line.
    Unfinished,
    TextAfterQuote,
    TooWide,
}

/// The fields of one row.
#[derive(Default)]
pub struct Fields {
    /// Where the row starts.
    pub line: u64,
    bytes: Vec<u8>,
    /// Where each field ends, and whether it is literal.
    ends: Vec<(u32, bool)>,
    unfinished: bool,
}

impl Fields {
    /// Starts a row with `line`, or goes on with an unfinished one.
    pub fn split(&mut self, line: Line, syntax: Syntax) -> Split {
        if !self.unfinished {
            self.line = line.number;
            self.bytes.clear();
            self.ends.clear();
        }
        let text = if syntax.keeps_return { line.bytes } else { line.without_return() };
        let mut rest = text;
        loop {
            let resumed = std::mem::take(&mut self.unfinished);
            let (after, literal) = match syntax.quoting {
                Quoting::Quotes if resumed => (self.quoted(rest), true),
                Quoting::Quotes if rest.starts_with(b"\"") => (self.quoted(&rest[1..]), true),
                Quoting::Backslashes => self.escaped(rest, syntax.delimiter, resumed),
                _ => {
                    let end = rest.iter().position(|&byte| byte == syntax.delimiter);
                    let (field, after) = rest.split_at(end.unwrap_or(rest.len()));
                    self.bytes.extend_from_slice(field);
                    (Some(after), false)
                }
            };
            let Some(mut after) = after else {
                self.bytes.extend_from_slice(&line.bytes[text.len()..]);
                self.bytes.push(syntax.line_end);
                self.unfinished = true;
                return Split::Unfinished;
            };
            if self.ends.len() == MAX_FIELDS {
                return Split::TooWide;
            }
            self.ends.push((self.bytes.len() as u32, literal));
            while let ([b' ', next @ ..], false) = (after, syntax.delimiter == b' ') {
                after = next;
            }
            rest = match after {
                [] => return Split::Whole,
                [first, ..] if *first != syntax.delimiter => return Split::TextAfterQuote,
                [_, b' ', next @ ..] if syntax.spaced => next,
                [_, next @ ..] => next,
            };
        }
    }

    /// Takes text up to the closing quote, and returns what follows if there is one.
    fn quoted<'a>(&mut self, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        while let Some(quote) = memchr(b'"', rest) {
            self.bytes.extend_from_slice(&rest[..quote]);
            let Some(next) = rest[quote + 1..].strip_prefix(b"\"") else {
                return Some(&rest[quote + 1..]);
            };
            self.bytes.push(b'"');
            rest = next;
        }
        self.bytes.extend_from_slice(rest);
        None
    }

    /// Takes one field, and returns what follows unless the line's end is escaped.
    fn escaped<'a>(
        &mut self,
        mut rest: &'a [u8],
        delimiter: u8,
        mut literal: bool,
    ) -> (Option<&'a [u8]>, bool) {
        if let Some(after) = rest.strip_prefix(br"\N")
            && !literal
            && after.first().is_none_or(|&next| next == delimiter)
        {
            self.bytes.extend_from_slice(br"\N");
            return (Some(after), false);
        }
        loop {
            let (plain, after) =
                rest.split_at(memchr2(delimiter, b'\\', rest).unwrap_or(rest.len()));
            self.bytes.extend_from_slice(plain);
            let (escape, next) = match after {
                [b'\\'] => return (None, true),
                [b'\\', escape, next @ ..] => (*escape, next),
                _ => return (Some(after), literal),
            };
            self.bytes.push(unescape(escape));
            (rest, literal) = (next, true);
        }
    }

    pub fn is_unfinished(&self) -> bool {
        self.unfinished
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> + Clone {
        self.ends.iter().scan(0, |start, &(end, literal)| {
            let range = std::mem::replace(start, end as usize)..end as usize;
            Some(Field { bytes: &self.bytes[range], literal })
        })
    }
}
