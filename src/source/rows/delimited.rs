//! The rows of CSV, TSV, and MySQL, Hive and Sqoop text.

use std::cell::OnceCell;

use anyhow::{Result, anyhow, bail, ensure};

use super::fields::{Field, Fields, MAX_FIELDS, Quoting, Split};
use super::header::{self, Header};
use super::options::FileOptions;
use super::parts::PartSink;
use super::sink::column;
use super::text::Text;
use crate::catalog::lineage::same_name;
use crate::model::cell::{Cell, Token};
use crate::model::excerpt::excerpt;
use crate::model::record::MAX_RECORD_BYTES;

const QUOTE_HINT: &str = "hint: put the value in quotes and double each quote inside it; if the \
                          file does not use quotes, give --input-format hive or mysql";

pub fn read(text: Text, options: &FileOptions, sink: &mut PartSink) -> Result<()> {
    let name = sink.name();
    let header = header::find(&text, options, sink)?;
    let place = match header.in_file {
        true => format!("{name}, line {}", header.line),
        false => format!("--columns for {name}"),
    };
    let named = header.names.iter().filter(|name| !name.is_empty());
    sink.columns(&place, named.map(|name| column(name, None)).collect())?;

    let rules = Rules::new(&header, options);
    let mut totals = Totals::default();
    let mut fields = Fields::default();
    text.lines().for_each(|line| {
        if line.number <= header.line {
            return Ok(());
        }
        let split = fields.split(line, header.syntax);
        let at = fields.line;
        ensure!(
            fields.size() <= MAX_RECORD_BYTES,
            "{name}, line {at}: the row is over the limit of {} MiB\n\
             hint: look for a quote that is never closed",
            MAX_RECORD_BYTES >> 20
        );
        match split {
            Split::TextAfterQuote => bail!(
                "{name}, line {at}: field {} goes on after its closing quote, on line {}\n{QUOTE_HINT}",
                fields.count(),
                line.number
            ),
            Split::TooWide => bail!("{name}, line {at}: the row has over {MAX_FIELDS} fields"),
            Split::Whole if !fields.is_blank() => {
                let cells = rules.cells(&fields);
                let mut cells = cells.map_err(|cause| anyhow!("{name}, line {at}: {cause}"))?;
                totals.see(&fields);
                sink.row(at, &mut cells)
            }
            _ => Ok(()),
        }
    })?;
    match (fields.is_unfinished(), header.syntax.quoting, totals.line) {
        (true, Quoting::Quotes, _) => {
            bail!("{name}, line {}: a quote is never closed\n{QUOTE_HINT}", fields.line)
        }
        (true, ..) => bail!(
            "{name}, line {}: the file ends in the middle of a value\nhint: export it again",
            fields.line
        ),
        (_, _, Some(line)) if options.input_format.is_none() => bail!(
            "{name}, line {line}: the last row looks like a row of totals\n\
             hint: remove it, or give --input-format to read it as a row"
        ),
        _ => Ok(()),
    }
}

struct Rules<'a> {
    header: &'a Header,
    /// Unnamed columns at the end may be left out.
    least: usize,
    null: Option<&'a [u8]>,
    /// Sqoop, Hive's shell and `mysql -B` write NULL as a word, which is also a possible value.
    doubts_null: bool,
    warned: OnceCell<()>,
    /// Spreadsheets and MySQL both write tabs, but the one quotes and the other escapes.
    doubts_tabs: bool,
}

impl<'a> Rules<'a> {
    fn new(header: &'a Header, options: &'a FileOptions) -> Self {
        let tabs = header.syntax.delimiter == b'\t';
        let plain_csv = header.in_file && !tabs && header.syntax.quoting == Quoting::Quotes;
        Rules {
            header,
            least: header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1),
            null: options.null.as_deref().map(str::as_bytes),
            doubts_null: !plain_csv,
            warned: OnceCell::new(),
            doubts_tabs: options.input_format.is_none() && tabs && !header.quoted,
        }
    }

    fn cells<'f>(&self, fields: &'f Fields) -> Result<Vec<Cell<'f>>> {
        let names = &self.header.names;
        if !(self.least..=names.len()).contains(&fields.count()) {
            return Err(self.ragged(fields.count()));
        }
        ensure!(
            !fields.iter().zip(names).all(|(field, name)| same_name(field.name(), name)),
            "the header is repeated\n\
             hint: remove the line, or put the files that were joined in a directory and give that"
        );
        // Where everything is quoted, as by Hive's OpenCSVSerde, quotes set no value apart.
        let all_quoted = self.header.syntax.quoting == Quoting::Quotes
            && (self.header.quoted || !self.header.in_file)
            && fields.iter().all(|field| field.literal);
        let mut cells = Vec::with_capacity(names.len() + 4);
        for (index, (field, name)) in fields.iter().zip(names).enumerate() {
            if !name.is_empty() {
                cells.push(self.cell(field, name, all_quoted)?);
            } else if !field.is_blank() {
                bail!(
                    "field {} holds {}, but its column has no name\n\
                     hint: name the column in the header, or remove it",
                    index + 1,
                    excerpt(field.bytes)
                );
            }
        }
        Ok(cells)
    }

    #[inline]
    fn cell<'f>(&self, field: Field<'f>, column: &str, all_quoted: bool) -> Result<Cell<'f>> {
        let Field { bytes, literal } = field;
        let bare = !literal || (all_quoted && !bytes.is_empty());
        if bare && (bytes == br"\N" || Some(bytes) == self.null) {
            return Ok(Cell::NULL);
        }
        if self.null.is_none() && !literal && matches!(bytes, b"null" | b"NULL") {
            let word = bytes.escape_ascii();
            ensure!(
                !self.doubts_null,
                "{word} in column {column:?} could be NULL or text\n\
                 hint: give --null {word} if it is NULL, or --null '\\N' if it is text"
            );
            self.warned.get_or_init(|| {
                tracing::warn!(
                    "{word} in column {column:?} is read as text; --null {word} makes it NULL"
                );
            });
        }
        ensure!(
            !(self.doubts_tabs && reads_two_ways(field)),
            "column {column:?} holds {}, which depends on what wrote the file\n\
             hint: give --input-format tsv (quotes wrap values), mysql (backslashes escape) or \
             hive (neither does)",
            excerpt(bytes)
        );
        Ok(Cell::new(Token::Text, bytes))
    }

    fn ragged(&self, count: usize) -> anyhow::Error {
        let Header { syntax, names, line, in_file, .. } = self.header;
        let source =
            if *in_file { format!("the header on line {line}") } else { "--columns".into() };
        let hint = match syntax.quoting {
            Quoting::Quotes if syntax.delimiter != b'\t' => {
                "put quotes around a value that holds the delimiter or a line break"
            }
            _ => {
                "a value may hold the delimiter or a line break: give --input-format mysql if \
                 backslashes escape them, or export as Parquet"
            }
        };
        anyhow!(
            "the row has {count} field{} separated by {:?}, but {source} has {}\nhint: {hint}",
            if count == 1 { "" } else { "s" },
            char::from(syntax.delimiter),
            names.len()
        )
    }
}

/// Quotes that may be part of the value, or one of MySQL's escapes.
fn reads_two_ways(field: Field) -> bool {
    if field.literal {
        let [tab, line_feed, quote] = b"\t\n\"".map(|byte| field.bytes.contains(&byte));
        // With both, a quote in one row may have been closed by a quote in a later one.
        return (tab && line_feed) || !(tab || line_feed || quote);
    }
    memchr::memchr_iter(b'\\', field.bytes)
        .any(|at| field.bytes.get(at + 1).is_none_or(|next| b"0nrt\\".contains(next)))
}

/// Notices a spreadsheet's last row: a word for "total" under a column of numbers.
#[derive(Default)]
struct Totals {
    numbers: bool,
    words: bool,
    line: Option<u64>,
}

impl Totals {
    fn see(&mut self, fields: &Fields) {
        const WORDS: [&str; 6] = ["total", "totals", "grand total", "sum", "合计", "总计"];
        self.line = None;
        let Some(first) = fields.iter().next().filter(|_| !self.words) else { return };
        if first.bytes.first().is_some_and(u8::is_ascii_digit) {
            self.numbers = true;
            return;
        }
        self.words = true;
        let total = WORDS.iter().any(|word| same_name(word, first.name().trim_end_matches(':')));
        self.line = (self.numbers && total).then_some(fields.line);
    }
}
