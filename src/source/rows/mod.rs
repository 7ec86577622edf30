//! Rows from the files that people have, for `load` and `compare`.
//!
//! Whatever could be read in two ways is refused, with the option that settles it.

mod delimited;
mod dump;
mod fields;
mod guard;
mod header;
mod json;
mod kind;
mod options;
mod orc;
mod parquet;
mod parts;
mod sink;
mod spool;
#[cfg(test)]
mod tests;
mod text;
mod utf8;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub use self::options::{FileOptions, InputFormat};
pub use self::parts::is_hidden;
use self::parts::{Part, PartSink};
pub use self::sink::RowSink;
use self::spool::spool;
use self::text::Text;
use super::input;

/// Reads a file, a directory of part files, or standard input for `-`. Every file must have the
/// `expected` columns, in any letter case. `table` picks one from a dump of several. A fault may be found after rows have been sent.
pub fn read(
    path: &Path,
    options: &FileOptions,
    wanted: (&str, &[String]),
    sink: &mut dyn RowSink,
) -> Result<()> {
    read_copy((path, path), options, wanted, sink)
}

/// The same, for a copy of what messages call `original`.
pub fn read_copy(
    (path, original): (&Path, &Path),
    options: &FileOptions,
    (table, expected): (&str, &[String]),
    sink: &mut dyn RowSink,
) -> Result<()> {
    let mut parts = parts::list(path, expected)?;
    for part in parts.iter_mut().filter(|_| path != original) {
        part.name =
            part.name.replacen(&parts::name(path), parts::name(original).trim_end_matches('/'), 1);
    }
    let mut members = None;
    let mut empty = true;
    for part in &parts {
        let mut sink = PartSink::new(part, expected, sink);
        match open(part, options)? {
            Content::Empty => continue,
            Content::Delimited(text) => delimited::read(text, options, &mut sink)?,
            Content::Parquet(file) => parquet::read(file, &mut sink)?,
            Content::Orc(file) => orc::read(file, &options.columns, &mut sink)?,
            Content::Dump(input) => dump::read(input, table, &mut sink)?,
            Content::Json(text) if text.regular => {
                let members = match &mut members {
                    Some(members) => members,
                    None => members.insert(survey(&parts, options)?),
                };
                json::read(text, members, &mut sink)?;
            }
            Content::Json(text) => {
                let [first, second] = text.twice()?;
                let mut members = json::Members::default();
                members.survey(first)?;
                json::read(second, &members, &mut sink)?;
            }
        }
        empty = false;
    }
    ensure!(
        !empty,
        "{} is empty\nhint: check that the export finished; a table with no rows still needs \
         its header, or --columns",
        parts::name(original)
    );
    Ok(())
}

enum Content {
    Empty,
    Delimited(Text),
    Json(Text),
    Parquet(File),
    Orc(File),
    Dump(input::Input),
}

fn open(part: &Part, options: &FileOptions) -> Result<Content> {
    let name = &part.name;
    let unreadable = || format!("cannot read {name}");
    let opened = input::open(&part.path)?;
    let (magic, input) = input::peek(opened.input, 512).with_context(unreadable)?;
    let binary = magic.iter().any(|byte| matches!(byte, 0 | 2..=8 | 0x0e..=0x1f));
    let text_only = !options.columns.is_empty() || options.delimiter.is_some();
    let refuse_text_options = |format: &str| {
        ensure!(
            !text_only && options.null.is_none(),
            "{name} is {format}, which names its own columns and nulls\n\
             hint: leave out --columns, --delimiter and --null"
        );
        Ok(())
    };
    let format = options.input_format;
    let is = |wanted: InputFormat, looks_it: bool| {
        format.map_or(looks_it, |format| format == wanted && !magic.is_empty())
    };
    let file = |input| {
        let seekable = opened.regular && !opened.gzipped;
        if seekable { File::open(&part.path) } else { spool(input) }.with_context(unreadable)
    };
    if is(InputFormat::Parquet, binary && magic.starts_with(b"PAR1")) {
        refuse_text_options("Parquet")?;
        return file(input).map(Content::Parquet);
    }
    if is(InputFormat::Orc, binary && magic.starts_with(b"ORC")) {
        return file(input).map(Content::Orc);
    }
    if is(InputFormat::Mysqldump, dump::starts(&magic)) {
        refuse_text_options("a dump")?;
        return Ok(Content::Dump(input));
    }
    if let Some(kind) = foreign_format(&magic, name).filter(|_| binary) {
        bail!(
            "{name} is {kind}, which cannot be read\n\
             hint: export it as CSV, Hive text, JSON lines, Parquet or ORC, plain or gzipped"
        );
    }
    let text = Text::new(name, input, &magic, options.encoding, opened.regular)?;
    let json = !text_only && json::starts(&text.head);
    if text.is_blank() && options.columns.is_empty() {
        Ok(Content::Empty)
    } else if format.map_or(json, |format| format == InputFormat::Jsonl) {
        refuse_text_options("JSON")?;
        Ok(Content::Json(text))
    } else {
        Ok(Content::Delimited(text))
    }
}

fn foreign_format(magic: &[u8], name: &str) -> Option<&'static str> {
    Some(match magic {
        [b'S', b'E', b'Q', ..] => "a Hadoop sequence file",
        [b'O', b'b', b'j', 1, ..] => "an Avro file",
        [b'P', b'K', 3, 4, ..] => "a zip archive or an Excel workbook",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an Excel workbook",
        _ => {
            let codecs = [".snappy", ".deflate", ".bz2", ".lzo", ".lz4", ".zst", ".xz"];
            codecs.iter().find(|codec| name.ends_with(*codec))?;
            "compressed with something other than gzip"
        }
    })
}

/// The members of all the JSON among `parts`.
fn survey(parts: &[Part], options: &FileOptions) -> Result<json::Members> {
    let mut members = json::Members::default();
    for part in parts {
        if let Content::Json(text) = open(part, options)? {
            members.survey(text)?;
        }
    }
    Ok(members)
}
