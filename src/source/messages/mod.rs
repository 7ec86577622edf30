//! Records from a file of messages, for `ingest`.

mod kcat;
mod origin;
#[cfg(test)]
mod tests;

use std::io::{ErrorKind, Read};
use std::mem::take;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::documents::Documents;
use super::input::{self, Lines, ReadAhead};
use crate::model::record::{Chunk, Record};
use crate::proto::Origin;
use origin::file_origin;

/// Opens a file, or standard input for `-`, and undoes gzip.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    let opened = input::open_once(path)?;
    if opened.regular && !opened.gzipped {
        return Ok(opened.input);
    }
    Ok(Box::new(ReadAhead::new(opened.input)?))
}

/// Sends every record, a broken one as it is. The last chunk has `more` unset, and so has the one
/// sent whenever an input from [`open`] keeps us waiting. A file of rows is refused.
pub fn read(input: impl Read, name: &str, send: &mut dyn FnMut(Chunk) -> Result<()>) -> Result<()> {
    let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut lines = Lines::new(input, b'\n');
    let mut documents = Documents::default();
    let mut out = Records {
        file: file_origin(name, -1),
        dump: kcat::Dump::default(),
        chunks: Chunks { chunk: Chunk::default(), unjudged: Some(name), send },
    };
    let ended = loop {
        let line = match lines.read() {
            Ok(Some(line)) => line,
            Ok(None) => break documents.finish(name, &mut |line, text| out.document(line, text)),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                // The first few lines from a slow writer are too little to go by.
                out.chunks.unjudged.take_if(|_| !out.chunks.chunk.is_empty());
                out.chunks.flush(false)?;
                continue;
            }
            Err(error) => {
                documents.break_off(&mut |line, text| out.document(line, text))?;
                let whole = lines.count();
                break Err(anyhow!(
                    "cannot read {name} past line {whole}: {error}\n\
                     hint: the lines up to there were taken; ingest a whole copy to get the rest"
                ));
            }
        };
        match keyed(line.bytes).filter(|_| !documents.in_comment() && !line.is_too_long()) {
            Some((key, value)) => {
                documents.break_off(&mut |line, text| out.document(line, text))?;
                out.message(line.number, key, value)?;
            }
            None => documents.line(line, &mut |line, text| out.document(line, text))?,
        }
    };
    out.chunks.flush(false)?;
    ended
}

/// The key and value on a line from kafka-console-consumer, which puts tabs between its fields.
#[inline]
fn keyed(line: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    const LABELS: [&str; 6] =
        ["CreateTime:", "LogAppendTime:", "NO_TIMESTAMP", "Partition:", "Offset:", "NO_HEADERS"];
    memchr::memchr(b'\t', line)?;
    let mut fields = line.trim_ascii().split(|&byte| byte == b'\t');
    let value = fields.next_back().filter(|value| *value == b"null" || value.starts_with(b"{"))?;
    let mut fields = fields.peekable();
    fields.peek()?;
    let mut fields =
        fields.skip_while(|field| LABELS.iter().any(|label| field.starts_with(label.as_bytes())));
    let key = fields.next();
    // A tab may also be white space inside one document, or inside a comment.
    let whole = |key: &[u8]| match key {
        [b'{' | b'[' | b'"' | b'}' | b']' | b',' | b'/', ..] => {
            serde_json::from_slice::<serde::de::IgnoredAny>(key).is_ok()
        }
        _ => true,
    };
    (fields.next().is_none() && key.is_none_or(whole)).then_some((key, value))
}

/// Whether a file's first records hold no message, and start with two lines that are split alike.
fn holds_rows(chunk: &Chunk) -> bool {
    let may_be_message = |record: Record| {
        record.origin.partition >= 0 || record.value.is_some_and(|value| value.starts_with(b"{"))
    };
    let mut lines = chunk.records().filter_map(|record| record.value);
    let Some((first, second)) = lines.next().zip(lines.next()) else { return false };
    b",;\t|\x01".iter().any(|delimiter| first.contains(delimiter) && second.contains(delimiter))
        && !chunk.records().any(may_be_message)
}

struct Records<'a> {
    file: Arc<Origin>,
    dump: kcat::Dump,
    chunks: Chunks<'a>,
}

impl Records<'_> {
    #[inline]
    fn document(&mut self, line: u64, text: &[u8]) -> Result<()> {
        match self.dump.record(text) {
            Some(record) => self.chunks.push(record),
            None => self.message(line, None, text),
        }
    }

    #[inline]
    fn message(&mut self, line: u64, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        self.chunks.push(Record {
            origin: &self.file,
            offset: line as i64,
            timestamp: None,
            key: key.filter(|key| *key != b"null"),
            value: Some(value).filter(|value| *value != b"null"),
            headers: &[],
        })
    }
}

struct Chunks<'a> {
    chunk: Chunk,
    /// The file's name, until its first chunk is sent.
    unjudged: Option<&'a str>,
    send: &'a mut dyn FnMut(Chunk) -> Result<()>,
}

impl Chunks<'_> {
    /// A full chunk waits for the next record, so that `more` is never an empty promise.
    #[inline]
    fn push(&mut self, record: Record) -> Result<()> {
        if self.chunk.is_full() {
            self.flush(true)?;
        }
        self.chunk.push(record);
        Ok(())
    }

    fn flush(&mut self, more: bool) -> Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        if let Some(name) = self.unjudged.take() {
            ensure!(
                !holds_rows(&self.chunk),
                "{name} holds delimited rows, and `ingest` reads change messages\n\
                 hint: nothing of it was taken; `zipper load TABLE FILE --date D` reads rows"
            );
        }
        self.chunk.more = more;
        (self.send)(take(&mut self.chunk))
    }
}
