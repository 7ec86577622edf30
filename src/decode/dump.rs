//! Reads the SQL that mysqldump writes, a statement or a row at a time.
//!
//! ```text
//! CREATE TABLE `t` (…);                          a statement
//! INSERT INTO `t` VALUES (1,'a'),(2,_binary 'b');   a statement that ends at VALUES, and two rows
//! ```

use std::io::BufRead;

use anyhow::{Result, bail, ensure};

use crate::model::record::MAX_RECORD_BYTES;

pub struct Dump<R> {
    input: R,
    pub line: u64,
    /// Its first comment promises a last one, which has not come yet.
    awaits_end: bool,
    delimiter: Vec<u8>,
}

#[derive(Debug, PartialEq)]
pub enum Literal {
    Null,
    Number(String),
    Quoted(Vec<u8>),
    /// `0x0A` or `b'101'`.
    Bytes(Vec<u8>),
}

const CUT_SHORT: &str = "the dump is cut short\nhint: check that mysqldump finished";

impl<R: BufRead> Dump<R> {
    pub fn new(input: R) -> Self {
        Dump { input, line: 1, awaits_end: false, delimiter: b";".into() }
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.input.fill_buf() {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                filled => return Ok(filled?.first().copied()),
            }
        }
    }

    fn take(&mut self) -> Result<u8> {
        let Some(byte) = self.peek()? else { bail!(CUT_SHORT) };
        self.input.consume(1);
        self.line += u64::from(byte == b'\n');
        Ok(byte)
    }

    /// Adds bytes to `text` for as long as they are `wanted`.
    fn take_while(&mut self, text: &mut Vec<u8>, wanted: impl Fn(u8) -> bool) -> Result<()> {
        while self.peek()?.is_some_and(&wanted) {
            push(text, self.take()?)?;
        }
        Ok(())
    }

    fn skip_space(&mut self) -> Result<Option<u8>> {
        self.take_while(&mut Vec::new(), |byte| byte.is_ascii_whitespace())?;
        self.peek()
    }

    /// The next statement. If it comes with `true`, it is an INSERT whose rows follow.
    pub fn statement(&mut self) -> Result<Option<(String, bool)>> {
        let mut text = Vec::new();
        let is = |text: &[u8], word: &[u8]| {
            text.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word))
        };
        let has_rows = loop {
            if text.is_empty() && self.skip_space()?.is_none() {
                ensure!(!self.awaits_end, CUT_SHORT);
                return Ok(None);
            }
            let byte = self.take()?;
            push(&mut text, byte)?;
            if matches!(byte, b'\'' | b'"' | b'`') {
                let quoted = self.quoted(byte, true)?;
                text.extend(quoted.into_iter().chain([byte]));
            } else if text.ends_with(b"--") && self.peek()?.is_none_or(|it| it <= b' ') {
                let mut comment = Vec::new();
                self.take_while(&mut comment, |byte| byte != b'\n')?;
                self.awaits_end |= is(&comment, b" MySQL dump") || is(&comment, b" MariaDB dump");
                self.awaits_end &= !is(&comment, b" Dump completed");
                text.truncate(text.len() - 2);
            } else if text.ends_with(b"/*") && self.peek()? != Some(b'!') {
                while !(self.take()? == b'*' && self.peek()? == Some(b'/')) {}
                self.take()?;
                text.truncate(text.len() - 2);
            } else if text.len() == 10 && is(&text, b"delimiter ") {
                // Triggers and routines lie between two of these, and may hold INSERTs.
                text.clear();
                self.take_while(&mut text, |byte| byte != b'\n')?;
                self.delimiter = std::mem::take(&mut text).trim_ascii().into();
            } else if let Some(sql) = text.strip_suffix(&self.delimiter[..]) {
                text.truncate(sql.len());
                break false;
            } else if (is(&text, b"insert") || is(&text, b"replace"))
                && is(&text[text.len().saturating_sub(7)..], b" values")
            {
                break true;
            }
        };
        Ok(Some((String::from_utf8_lossy(&text).into_owned(), has_rows)))
    }

    /// Reads one row of an INSERT. Returns whether another follows.
    pub fn row(&mut self, row: &mut Vec<Literal>) -> Result<bool> {
        const MOST_VALUES: usize = 4096;
        row.clear();
        self.one_of(b"(")?;
        while row.is_empty() || self.one_of(b",)")? == b',' {
            ensure!(row.len() < MOST_VALUES, "the row has over {MOST_VALUES} values");
            row.push(self.literal()?);
        }
        Ok(self.one_of(b",;")? == b',')
    }

    fn one_of(&mut self, expected: &[u8]) -> Result<u8> {
        self.skip_space()?;
        let byte = self.take()?;
        ensure!(
            expected.contains(&byte),
            "the INSERT has {:?} among its values\nhint: only constants can be read, as mysqldump writes them",
            char::from(byte)
        );
        Ok(byte)
    }

    fn literal(&mut self) -> Result<Literal> {
        let mut word = Vec::new();
        self.skip_space()?;
        self.take_while(&mut word, |it| it.is_ascii_alphanumeric() || b"_.+-".contains(&it))?;
        let word = String::from_utf8(word)?;
        let quoted = match self.skip_space()? {
            Some(quote @ (b'\'' | b'"')) => {
                self.take().and_then(|_| self.quoted(quote, false)).map(Some)?
            }
            _ => None,
        };
        let literal = match (&*word.to_ascii_lowercase(), quoted) {
            ("null", None) => Some(Literal::Null),
            ("x", Some(digits)) => hex::decode(digits).ok().map(Literal::Bytes),
            ("b", Some(digits)) => (u64::from_str_radix(str::from_utf8(&digits)?, 2).ok())
                .map(|bits| Literal::Bytes(bits.to_be_bytes().into())),
            ("" | "_binary" | "_utf8" | "_utf8mb4", Some(text)) => Some(Literal::Quoted(text)),
            (hex, None) if hex.starts_with("0x") => hex::decode(&hex[2..]).ok().map(Literal::Bytes),
            (number, None) if number.parse().is_ok_and(f64::is_finite) => {
                Some(Literal::Number(number.into()))
            }
            _ => None,
        };
        literal.ok_or_else(|| match self.peek() {
            Ok(None) => anyhow::anyhow!(CUT_SHORT),
            _ => anyhow::anyhow!(
                "the INSERT has a value that is not a constant\nhint: write the file with mysqldump"
            ),
        })
    }

    /// What lies before the closing quote, with its escapes undone unless `verbatim`.
    fn quoted(&mut self, quote: u8, verbatim: bool) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        loop {
            let byte = match self.take()? {
                byte if byte == quote && self.peek()? != Some(quote) => return Ok(text),
                escape if escape == quote || (escape == b'\\' && quote != b'`') => {
                    text.extend(verbatim.then_some(escape));
                    let escaped = self.take()?;
                    if verbatim { escaped } else { unescape(escaped) }
                }
                byte => byte,
            };
            push(&mut text, byte)?;
        }
    }
}

/// What MySQL means by a backslash and this.
pub fn unescape(escaped: u8) -> u8 {
    match escaped {
        b'0' => 0,
        b'b' => 8,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'Z' => 0x1a,
        other => other,
    }
}

fn push(text: &mut Vec<u8>, byte: u8) -> Result<()> {
    ensure!(
        text.len() < MAX_RECORD_BYTES,
        "a value or a statement is over the limit of {} MiB",
        MAX_RECORD_BYTES >> 20
    );
    text.push(byte);
    Ok(())
}
