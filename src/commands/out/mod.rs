//! Prints results as a table, JSON lines, CSV or TSV.

mod escape;

use std::io;

use anyhow::Result;
use unicode_width::UnicodeWidthStr;

pub use escape::for_terminal;

use crate::model::time::{Micros, Utc};
use crate::model::to_json::json;
use crate::model::value::{Kind, Value};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Table,
    Jsonl,
    Csv,
    Tsv,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Results = 1,
    Notes = 2,
}

pub type Sink<'a> = dyn FnMut(Channel, &[u8]) -> io::Result<()> + 'a;

/// A table's columns are sized by its first rows, so that a long one streams.
const SIZING_ROWS: usize = 500;
const SIZING_BYTES: usize = 4 << 20;
const WIDEST: usize = 60;

pub struct Out<'a> {
    pub format: Format,
    sink: &'a mut Sink<'a>,
    buffer: Vec<u8>,
    names: Vec<String>,
    /// `"name":` for each column.
    members: Vec<Vec<u8>>,
    unsized_rows: Vec<Vec<String>>,
    unsized_bytes: usize,
    widths: Vec<usize>,
}

/// One value of a report.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Field {
    Text(String),
    Number(String),
    Json(String),
    None,
}

impl<'a> Out<'a> {
    pub fn new(format: Format, sink: &'a mut Sink<'a>) -> Self {
        let (buffer, names, members, unsized_rows, widths) = Default::default();
        Out { format, sink, buffer, names, members, unsized_rows, unsized_bytes: 0, widths }
    }

    /// Starts a table.
    pub fn header<S: AsRef<str>>(&mut self, names: impl IntoIterator<Item = S>) -> Result<()> {
        self.end_table();
        self.names = names.into_iter().map(|name| name.as_ref().into()).collect();
        let member =
            |name: &String| [serde_json::to_vec(name).unwrap_or_default(), b":".into()].concat();
        self.members = self.names.iter().map(member).collect();
        let names = self.names.clone();
        match self.format {
            Format::Jsonl => Ok(()),
            _ => self.row(names.iter().map(|text| Value { kind: Kind::Text, text })),
        }
    }

    pub fn row<'v>(&mut self, values: impl Iterator<Item = Value<'v>>) -> Result<()> {
        self.row_with(values.map(|value| (value, false)))
    }

    /// Each value comes with whether it is JSON to be nested as it is.
    pub fn row_with<'v>(&mut self, values: impl Iterator<Item = (Value<'v>, bool)>) -> Result<()> {
        let out = &mut self.buffer;
        match self.format {
            Format::Table => {
                let row: Vec<String> = values.map(|(value, _)| escape::cell(value)).collect();
                self.unsized_bytes +=
                    size_of_val(&row[..]) + row.iter().map(String::len).sum::<usize>();
                self.unsized_rows.push(row);
                let is_enough =
                    self.unsized_rows.len() >= SIZING_ROWS || self.unsized_bytes >= SIZING_BYTES;
                if !self.widths.is_empty() || is_enough {
                    self.align();
                }
            }
            Format::Jsonl => {
                out.push(b'{');
                for (index, ((value, nested), member)) in values.zip(&self.members).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    out.extend_from_slice(member);
                    if nested {
                        out.extend_from_slice(value.text.as_bytes())
                    } else {
                        json(value, out)
                    }
                }
                out.extend_from_slice(b"}\n");
            }
            Format::Csv | Format::Tsv => {
                let csv = self.format == Format::Csv;
                for (index, (value, _)) in values.enumerate() {
                    out.extend((index > 0).then_some(if csv { b',' } else { b'\t' }));
                    if csv { escape::csv(value, out) } else { escape::tsv(value, out) }
                }
                out.push(b'\n');
            }
        }
        if self.buffer.len() >= 64 << 10 { self.flush() } else { Ok(()) }
    }

    /// A row of a report, which starts a table if its names are new.
    pub fn fields(&mut self, fields: &[(&str, Field)]) -> Result<()> {
        let names = fields.iter().map(|(name, _)| *name);
        if !names.clone().eq(&self.names) {
            self.header(names)?;
        }
        let blank = self.format == Format::Table;
        self.row_with(fields.iter().map(|(_, field)| match field {
            Field::None if blank => (Value { kind: Kind::Text, text: "-" }, false),
            field => field.value(),
        }))
    }

    /// The same, but in a table it is printed one field to a line.
    pub fn card(&mut self, fields: &[(&str, Field)]) -> Result<()> {
        if self.format != Format::Table {
            return self.fields(fields);
        }
        let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, field) in fields.iter().filter(|(_, field)| !matches!(field, Field::None)) {
            self.say(format!(
                "{:width$}  {}",
                name.replace('_', " "),
                escape::cell(field.value().0)
            ))?;
        }
        self.say("")
    }

    /// A sentence of the result. A program that reads another format gets it as a note.
    pub fn say(&mut self, text: impl AsRef<str>) -> Result<()> {
        if self.format != Format::Table {
            return if text.as_ref().is_empty() { Ok(()) } else { self.note(text) };
        }
        self.end_table();
        self.buffer.extend_from_slice(for_terminal(text.as_ref()).as_bytes());
        self.buffer.push(b'\n');
        Ok(())
    }

    /// A line of a script, whatever the format. It must have no control character.
    pub fn script(&mut self, line: &str) -> Result<()> {
        self.buffer.extend_from_slice(line.as_bytes());
        self.buffer.push(b'\n');
        if self.buffer.len() >= 64 << 10 { self.flush() } else { Ok(()) }
    }

    /// Progress or a warning.
    pub fn note(&mut self, text: impl AsRef<str>) -> Result<()> {
        self.align();
        self.flush()?;
        Ok((self.sink)(Channel::Notes, (for_terminal(text.as_ref()) + "\n").as_bytes())?)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.end_table();
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        let written = if self.buffer.is_empty() {
            Ok(())
        } else {
            (self.sink)(Channel::Results, &self.buffer)
        };
        self.buffer.clear();
        Ok(written?)
    }

    fn end_table(&mut self) {
        self.align();
        (self.names, self.widths) = Default::default();
    }

    fn align(&mut self) {
        if self.widths.is_empty() && !self.unsized_rows.is_empty() {
            let width = |column: usize| {
                self.unsized_rows.iter().filter_map(|row| Some(row.get(column)?.width())).max()
            };
            self.widths = (0..self.names.len())
                .map(|column| width(column).unwrap_or(0).min(WIDEST))
                .collect();
        }
        self.unsized_bytes = 0;
        for row in self.unsized_rows.drain(..) {
            let mut padding = 0;
            for (cell, width) in row.iter().zip(&self.widths) {
                self.buffer.resize(self.buffer.len() + padding, b' ');
                self.buffer.extend_from_slice(cell.as_bytes());
                padding = width.saturating_sub(cell.width()) + 2;
            }
            self.buffer.push(b'\n');
        }
    }
}

impl Field {
    pub fn time(time: impl Into<Option<Micros>>) -> Field {
        time.into().map(|time| Utc(time).to_string()).into()
    }

    /// A wall-clock time, of which the fraction would only be noise.
    pub fn clock(time: impl Into<Option<Micros>>) -> Field {
        Field::time(time.into().map(|time| time - time.rem_euclid(crate::model::time::SECOND)))
    }

    pub fn list<S: ToString>(items: impl IntoIterator<Item = S>) -> Field {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        Some(items.join(", ")).filter(|_| !items.is_empty()).into()
    }

    pub fn value(&self) -> (Value<'_>, bool) {
        match self {
            Field::Text(text) => (Value { kind: Kind::Text, text }, false),
            Field::Number(text) => (Value { kind: Kind::Integer, text }, false),
            Field::Json(text) => (Value { kind: Kind::Json, text }, true),
            Field::None => (Value::NULL, false),
        }
    }
}

impl From<String> for Field {
    fn from(text: String) -> Field {
        Field::Text(text)
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Field {
        Field::Text(text.into())
    }
}

impl From<bool> for Field {
    fn from(flag: bool) -> Field {
        Field::Json(flag.to_string())
    }
}

impl From<u64> for Field {
    fn from(number: u64) -> Field {
        Field::Number(number.to_string())
    }
}

impl From<i64> for Field {
    fn from(number: i64) -> Field {
        Field::Number(number.to_string())
    }
}

impl<T: Into<Field>> From<Option<T>> for Field {
    fn from(value: Option<T>) -> Field {
        value.map_or(Field::None, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_table_of_large_rows_is_printed_as_they_come() {
        let (printed, text) = (Cell::new(0), "x".repeat(SIZING_BYTES));
        let sink = &mut |_, bytes: &[u8]| {
            printed.set(printed.get() + bytes.iter().filter(|&&byte| byte == b'\n').count());
            Ok(())
        };
        let mut out = Out::new(Format::Table, sink);
        out.header(["v"]).unwrap();
        for lines in 2..4 {
            out.row([Value { kind: Kind::Text, text: &text }].into_iter()).unwrap();
            assert_eq!(printed.get(), lines);
        }
    }
}
