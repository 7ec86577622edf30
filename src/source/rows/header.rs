//! Works out a text file's delimiter and column names from its first lines.

use anyhow::{Result, bail, ensure};

use super::fields::{Field, Fields, Quoting, Split, Syntax};
use super::options::{FileOptions, InputFormat};
use super::parts::PartSink;
use super::text::Text;
use crate::catalog::lineage::same_name;
use crate::model::excerpt::excerpt;
use crate::source::input::Line;

const HIVE: u8 = 1;
/// How far down the header is looked for.
const MAX_TITLE_LINES: usize = 30;

pub struct Header {
    pub syntax: Syntax,
    /// One for each field. Empty where a column has no name.
    pub names: Vec<String>,
    /// The rows start after this line.
    pub line: u64,
    /// The names are in the file, not from `--columns`.
    pub in_file: bool,
    pub quoted: bool,
}

pub fn find(text: &Text, options: &FileOptions, sink: &PartSink) -> Result<Header> {
    let mut lines = text.head_lines().filter(|line| !line.bytes.trim_ascii().is_empty()).peekable();
    let declared = lines.peek().and_then(|line| declared_delimiter(line.bytes));
    let skipped = declared.and_then(|_| lines.next()).map_or(0, |line| line.number);
    let delimiters = match (options.delimiter.or(declared), options.input_format) {
        (Some(delimiter), _) => vec![delimiter],
        (None, Some(InputFormat::Tsv | InputFormat::Mysql)) => vec![b'\t'],
        (None, Some(InputFormat::Hive)) => vec![HIVE, b'\t', b',', b';', b'|'],
        (None, _) => vec![b',', b'\t', b';', b'|', HIVE],
    };
    let crlf = lines.peek().is_some_and(|line| line.bytes.ends_with(b"\r"));
    let line_end = text.line_end();
    let syntax = |delimiter| {
        let quoting = match options.input_format {
            Some(InputFormat::Mysql) => Quoting::Backslashes,
            Some(InputFormat::Hive) => Quoting::None,
            None if delimiter == HIVE => Quoting::None,
            _ => Quoting::Quotes,
        };
        // MySQL does not escape a carriage return.
        let keeps_return = quoting == Quoting::Backslashes && !crlf;
        Syntax { delimiter, line_end, quoting, spaced: false, keeps_return }
    };
    let syntaxes: Vec<_> = delimiters.into_iter().map(syntax).collect();
    if options.columns.is_empty() {
        let lines: Vec<_> = lines.take(MAX_TITLE_LINES).collect();
        search(text, &lines, &syntaxes, &sink.expected())
    } else {
        given(text, skipped, &syntaxes, &options.columns, sink)
    }
}

/// From Excel's `sep=;`.
fn declared_delimiter(line: &[u8]) -> Option<u8> {
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let (word, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (&delimiter, padding) = rest.split_first()?;
    let padded = padding.iter().all(|&byte| byte == delimiter || byte == b'"');
    (word.eq_ignore_ascii_case(b"sep=") && delimiter.is_ascii() && padded).then_some(delimiter)
}

fn holds(fields: &Fields, names: &[&str]) -> bool {
    names.iter().all(|name| fields.iter().any(|field| same_name(field.name(), name)))
}

/// The header is the first line that has the expected names.
fn search(text: &Text, lines: &[Line], syntaxes: &[Syntax], expected: &[&str]) -> Result<Header> {
    let name = &text.name;
    for (index, &line) in lines.iter().enumerate() {
        let mut readings: Vec<_> = syntaxes.iter().filter_map(|&s| as_header(line, s)).collect();
        if readings.iter().any(|(_, fields)| fields.is_blank()) {
            continue;
        }
        readings.retain(|(_, fields)| holds(fields, expected));
        readings.sort_by_key(|(_, fields)| std::cmp::Reverse(fields.count()));
        let Some((syntax, fields)) = readings.first() else { continue };
        text.check(line)?;
        if let Some((other, _)) = readings.get(1).filter(|(_, other)| other.count() > 1) {
            return Err(two_delimiters(name, line.number, syntax, other));
        }
        let named = fields.iter().filter(|field| !field.is_blank()).count();
        if let Some(row) = lines[..index].iter().find(|&&above| is_row(above, *syntax, named)) {
            bail!(
                "{name}, line {}: this looks like a row, but the header comes later, on line {}\n\
                 hint: move the header to the top, or remove the lines above it",
                row.number,
                line.number
            );
        }
        return Ok(Header {
            syntax: *syntax,
            names: fields.iter().map(|field| field.name().into()).collect(),
            line: line.number,
            in_file: true,
            quoted: fields.iter().any(|field| field.literal),
        });
    }
    let Some(&first) = lines.first() else { bail!("{name} has no header") };
    text.check(first)?;
    let wanted = if expected.is_empty() { "column names".into() } else { expected.join(", ") };
    bail!(
        "{name}: found no header with {wanted}; line {} is {}\n\
         hint: check the names; give --columns if the file has no header, or --delimiter or \
         --encoding if it has an unusual one",
        first.number,
        excerpt(first.without_return())
    )
}

fn as_header(line: Line, mut syntax: Syntax) -> Option<(Syntax, Fields)> {
    let mut fields = Fields::default();
    fields.split(line, Syntax { quoting: Quoting::None, ..syntax });
    let later = || fields.iter().skip(1).filter(|field| !field.is_blank());
    syntax.spaced = later().count() > 0 && later().all(|field| field.bytes.starts_with(b" "));
    (fields.split(line, syntax) == Split::Whole).then_some((syntax, fields))
}

/// A title fills a cell or two, and a row most of them.
fn is_row(line: Line, syntax: Syntax, columns: usize) -> bool {
    let mut fields = Fields::default();
    fields.split(line, syntax);
    let filled = fields.iter().filter(|field| !field.is_blank()).count();
    fields.count() >= columns && filled * 2 > columns
}

/// With `--columns`, the delimiter is the one that gives the first row that many fields.
fn given(
    text: &Text,
    skipped: u64,
    syntaxes: &[Syntax],
    columns: &[String],
    sink: &PartSink,
) -> Result<Header> {
    let name = &text.name;
    let all: Vec<String> = columns.iter().map(|column| column.trim().into()).collect();
    // Hive lists partition columns with the rest, though its files do not hold them.
    let own: Vec<_> = all.iter().filter(|column| !sink.is_partition(column)).cloned().collect();
    let mut readings: Vec<_> = syntaxes.iter().map(|&s| (s, first_row(text, skipped, s))).collect();
    // Only Hive writes \001, so where it occurs it is the delimiter.
    if let Some(hive) = readings.iter().position(|(s, row)| s.delimiter == HIVE && row.count() > 1)
    {
        readings = vec![readings.swap_remove(hive)];
    }
    let fits = |row: &Fields| row.count() == own.len() || row.count() == all.len();
    readings.sort_by_key(|(_, row)| (!fits(row), std::cmp::Reverse(row.count())));
    let (syntax, row) = &readings[0];
    if let Some((other, _)) = readings.get(1).filter(|(_, row)| fits(row) && row.count() > 1) {
        return Err(two_delimiters(name, row.line, syntax, other));
    }
    let names = if row.count() == all.len() { all } else { own };
    let named = |(field, name): (Field, &String)| same_name(field.name(), name);
    let is_header = row.count() == names.len() && row.iter().zip(&names).all(named);
    let expected = sink.expected();
    ensure!(
        is_header || expected.is_empty() || !holds(row, &expected),
        "{name}, line {}: this looks like a header, and it differs from --columns\n\
         hint: leave out --columns, or remove the line",
        row.line
    );
    let line = if is_header { row.line } else { skipped };
    Ok(Header { syntax: *syntax, names, line, in_file: false, quoted: false })
}

fn first_row(text: &Text, skipped: u64, syntax: Syntax) -> Fields {
    let mut fields = Fields::default();
    for line in text.head_lines().skip(skipped as usize) {
        if fields.split(line, syntax) != Split::Unfinished && !fields.is_blank() {
            break;
        }
    }
    fields
}

fn two_delimiters(name: &str, line: u64, one: &Syntax, other: &Syntax) -> anyhow::Error {
    anyhow::anyhow!(
        "{name}, line {line}: the delimiter could be {:?} or {:?}\nhint: give it with --delimiter",
        char::from(one.delimiter),
        char::from(other.delimiter)
    )
}
