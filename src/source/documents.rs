//! Finds where JSON documents start and end: one to a line, indented, or in an array.
//!
//! It counts brackets and does not parse, so a broken document comes out as it is, for its reader
//! to refuse. A line that cannot continue the open document starts the next one:
//!
//! ```text
//! {"op": "u", "after": {      one broken document
//! {"op": "d", "before": {}}   one whole document
//! ```

use std::mem::take;

use anyhow::{Result, bail};

use super::input::Line;
use crate::model::record::MAX_RECORD_BYTES;

/// Takes a document and the number of its first line.
pub trait Emit: FnMut(u64, &[u8]) -> Result<()> {}
impl<F: FnMut(u64, &[u8]) -> Result<()>> Emit for F {}

#[derive(Default)]
pub struct Documents {
    open: Option<Open>,
    /// The line of the `[` around the documents.
    array: Option<u64>,
    /// A document in the array was broken, which may be why its `]` is missing.
    array_broken: bool,
    /// The line of the `/*` that has not been closed.
    comment: Option<u64>,
    past_comments: bool,
}

#[derive(Default)]
struct Open {
    line: u64,
    indent: usize,
    depth: usize,
    text: Vec<u8>,
    /// The last byte that is not white space.
    last: u8,
}

impl Documents {
    #[inline]
    pub fn line(&mut self, line: Line, emit: &mut impl Emit) -> Result<()> {
        if line.is_too_long() {
            self.break_off(emit)?;
            return emit(line.number, &line.bytes[..=MAX_RECORD_BYTES]);
        }
        let text = line.without_return();
        let between = self.past_comments && self.open.is_none() && self.array.is_none();
        match text {
            [b'{', .., b'}'] if between => emit(line.number, text),
            _ => self.scan(line.number, text, emit),
        }
    }

    pub fn in_comment(&self) -> bool {
        self.comment.is_some()
    }

    /// Gives up on the open document, because something else starts here.
    pub fn break_off(&mut self, emit: &mut impl Emit) -> Result<()> {
        self.past_comments = true;
        let Some(open) = self.open.take() else { return Ok(()) };
        self.array_broken = true;
        emit(open.line, &open.text)
    }

    pub fn finish(mut self, name: &str, emit: &mut impl Emit) -> Result<()> {
        if let Some(line) = self.comment {
            bail!("{name}, line {line}: the comment is never closed\nhint: end it with */");
        }
        self.break_off(emit)?;
        match self.array {
            // The file was cut short between two documents.
            Some(line) if !self.array_broken => emit(line, b"["),
            _ => Ok(()),
        }
    }

    fn scan(&mut self, number: u64, text: &[u8], emit: &mut impl Emit) -> Result<()> {
        // Files joined by `cat` keep their byte-order marks.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let indent = text.len() - text.trim_ascii_start().len();
        let mut rest = self.after_comments(number, text.trim_ascii());
        let Some(&first) = rest.first() else { return Ok(()) };
        if !self.open.as_ref().is_some_and(|open| open.continues_with(first, indent)) {
            self.break_off(emit)?;
        }
        while let Some((&first, after)) = rest.split_first() {
            let after = after.trim_ascii_start();
            if let Some(open) = &mut self.open {
                rest = open.extend(rest).trim_ascii_start();
                if let Some(whole) = self.open.take_if(|open| open.depth == 0) {
                    emit(whole.line, &whole.text)?;
                    rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
                }
                continue;
            }
            match (first, self.array) {
                (b'{', _) => self.open = Some(Open { line: number, indent, ..Open::default() }),
                (b'[', None) if matches!(after.first(), None | Some(b'{' | b']')) => {
                    (self.array, self.array_broken, rest) = (Some(number), false, after);
                }
                (b']', Some(_)) => (self.array, rest) = (None, after),
                (b',', Some(_)) => rest = after,
                (b'n', Some(_)) if rest.starts_with(b"null") => {
                    emit(number, b"null")?;
                    rest = rest[4..].trim_ascii_start();
                }
                _ => emit(number, take(&mut rest))?,
            }
        }
        Ok(())
    }

    fn after_comments<'a>(&mut self, number: u64, mut text: &'a [u8]) -> &'a [u8] {
        loop {
            if self.comment.is_some() {
                let Some(end) = memchr::memmem::find(text, b"*/") else { return b"" };
                (self.comment, text) = (None, text[end + 2..].trim_ascii_start());
            }
            match text.strip_prefix(b"/*") {
                Some(inside) if !self.past_comments => {
                    (self.comment, text) = (Some(number), inside)
                }
                _ => return text,
            }
        }
    }
}

impl Open {
    fn continues_with(&self, first: u8, indent: usize) -> bool {
        match first {
            b'"' | b'}' | b']' | b',' => true,
            b'{' => indent > self.indent && matches!(self.last, b'[' | b',' | b':'),
            _ => indent > self.indent,
        }
    }

    /// Takes what belongs to the document from a line, and returns the rest.
    fn extend<'a>(&mut self, text: &'a [u8]) -> &'a [u8] {
        let (mut quoted, mut escaped) = (false, false);
        let end = text.iter().position(|&byte| {
            match byte {
                _ if escaped => escaped = false,
                b'\\' if quoted => escaped = true,
                b'"' => quoted = !quoted,
                b'{' | b'[' if !quoted => self.depth += 1,
                b'}' | b']' if !quoted => self.depth -= 1,
                _ => {}
            }
            self.depth == 0
        });
        let (own, rest) = text.split_at(end.map_or(text.len(), |end| end + 1));
        if !self.text.is_empty() {
            self.text.push(b'\n');
        }
        self.text.extend_from_slice(own);
        self.text.truncate(MAX_RECORD_BYTES + 1);
        self.last = own.last().copied().unwrap_or(self.last);
        rest
    }
}
