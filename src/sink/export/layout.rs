//! How a table's versions become an export's columns, rows and partitions.

use std::fmt::Write;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::shape::{Shape, ladder, pack_bytes};
use super::text;
use crate::catalog::columns::ids::ids;
use crate::config::{End, Export, FileFormat};
use crate::model::row::Row;
use crate::model::sql_type::Family;
use crate::model::time::{DAY, Day, Utc};
use crate::model::value::Value;
use crate::proto::Grain;
use crate::zip::table_view::TableView;
use crate::zip::versions::{Life, Tick};

/// A partition is known by the day in its name. A snapshot has the open one alone.
pub type Part = i32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExportColumn {
    pub name: String,
    /// A source column's stable id, which Parquet has as its field id.
    #[serde(default)]
    pub id: Option<u32>,
    /// Its type in MySQL, if that is known.
    pub source_type: Option<String>,
    pub shape: Shape,
    /// Whether it has no type, and holds numbers that had to be written as strings.
    pub mixed: bool,
    /// Whether zipper adds it, to date the versions.
    pub added: bool,
}

pub struct Layout<'a> {
    pub table_view: &'a TableView,
    pub grain: Grain,
    pub format: FileFormat,
    /// What the files hold: the source's columns, and then the added ones.
    pub columns: Vec<ExportColumn>,
    /// The column that the folders' names hold.
    pub partition: Option<ExportColumn>,
    pub as_of: Option<Tick>,
    pub settings: &'a Export,
    /// One for each of the source's columns.
    ladders: Vec<Vec<Shape>>,
    /// The names that added columns should have had, and those that they got.
    renamed: Vec<(String, String)>,
}

impl<'a> Layout<'a> {
    /// If `keeps_types`, a column starts with the type it has in `earlier`, so that the warehouse's
    /// DDL stays valid.
    pub fn new(job: &Job<'a>, earlier: &[ExportColumn], keeps_types: bool) -> Layout<'a> {
        let (table_view, settings) = (job.state.reading(), job.settings);
        let (mut columns, mut ladders, mut renamed) = (Vec::new(), Vec::new(), Vec::new());
        let earlier = earlier.iter().filter(|old| !old.added);
        let ids = ids(&table_view.columns, &job.state.lineage().joined());
        let shown =
            table_view.columns.shown.iter().map(|&at| (&table_view.columns.all[at], ids[at]));
        let mut sources: Vec<_> =
            shown.map(|(it, id)| (it.name.clone(), Some(id), it.shown_type())).collect();
        if sources.is_empty() {
            // Rewound to before its first row, a table shows no column, but SQL still names them.
            let sql_type = |old: &ExportColumn| old.source_type.as_ref()?.parse().ok();
            sources.extend(earlier.clone().map(|old| (old.name.clone(), old.id, sql_type(old))));
        }
        for (name, id, sql_type) in sources {
            let mut ladder = ladder(sql_type.as_ref(), settings.dates_as_strings);
            if job.format == FileFormat::Csv {
                ladder.retain(|&shape| shape != Shape::Binary);
            }
            let source_type = sql_type.as_ref().map(ToString::to_string);
            let known = earlier.clone().filter(|_| keeps_types).find(|old| {
                old.name == name && old.source_type == source_type && ladder.contains(&old.shape)
            });
            let fresh = ExportColumn {
                name,
                id,
                source_type,
                shape: ladder[0],
                mixed: false,
                added: false,
            };
            columns.push(ExportColumn { id, ..known.cloned().unwrap_or(fresh) });
            ladders.push(ladder);
        }
        let dated = |shape| if settings.dates_as_strings { Shape::Text } else { shape };
        let mut add = |set: Option<&str>, usual: &str, shape: Shape| {
            let wanted = set.unwrap_or(usual);
            let mut name = wanted.to_owned();
            while columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
                name.insert(0, '_');
            }
            renamed.extend((name != wanted).then(|| (wanted.to_owned(), name.clone())));
            columns.push(ExportColumn {
                name,
                id: None,
                source_type: None,
                shape,
                mixed: false,
                added: true,
            });
        };
        let (start, end) = (settings.start_column.as_deref(), settings.end_column.as_deref());
        match job.grain {
            _ if job.as_of.is_some() => {}
            Grain::Day => {
                add(start, "start_date", dated(Shape::Date));
                add(end, "end_date", dated(Shape::Date));
            }
            Grain::Change => {
                add(start, "valid_from", dated(Shape::Timestamp));
                add(end, "valid_to", dated(Shape::Timestamp));
                add(settings.seq_column.as_deref(), "valid_seq", Shape::BigInt);
                add(None, &format!("{}_date", end.unwrap_or("valid_to")), dated(Shape::Date));
            }
        }
        let partition = columns.pop_if(|_| job.as_of.is_none());
        let Job { grain, format, as_of, .. } = *job;
        Layout { table_view, grain, format, columns, partition, as_of, settings, ladders, renamed }
    }

    pub fn open_part(&self) -> Part {
        self.settings.open_end.day.0
    }

    pub fn folder(&self, part: Part) -> String {
        self.partition.as_ref().map_or(String::new(), |by| format!("{}={}", by.name, Day(part)))
    }

    /// Two exports that agree in this give equal rows equal bytes.
    pub fn describe(&self) -> String {
        let columns = self.columns.iter().chain(&self.partition);
        let columns: Vec<_> =
            columns.map(|column| (&column.name, column.id, column.shape)).collect();
        let Export { open_end, end, .. } = self.settings;
        format!("{:?}", (columns, self.format, self.grain, open_end.day, end))
    }

    /// Takes on the types that an encoder found a need for, and says whether any is new.
    pub fn widen(&mut self, findings: &[Finding]) -> bool {
        let mut widened = false;
        for ((column, ladder), found) in self.columns.iter_mut().zip(&self.ladders).zip(findings) {
            let rung = |wanted: Shape| ladder.iter().position(|&shape| shape == wanted);
            if rung(found.shape) > rung(column.shape) {
                (column.shape, widened) = (found.shape, true);
            }
            column.mixed |= found.has_numbers_as_text && column.source_type.is_none();
        }
        widened
    }

    /// Tells of each column that has not got the type or the name that one would expect.
    pub fn notes(&self) -> Vec<String> {
        let sources =
            self.table_view.columns.shown.iter().map(|&id| &self.table_view.columns.all[id]);
        let notes = self.columns.iter().zip(&self.ladders).zip(sources).filter_map(|found| {
            let ((ExportColumn { name, shape, mixed, .. }, ladder), source) = found;
            let why = match &source.sql_type {
                None if *mixed => {
                    "it has no declared type, and no one type holds its values".into()
                }
                Some(of) if *shape != ladder[0] => {
                    format!("it is {of} in the source, but has had values that do not fit that")
                }
                Some(of) if of.family == Family::Decimal && *shape == Shape::Text => {
                    format!("it is {of} in the source, and a warehouse's decimal has 38 digits")
                }
                _ => return None,
            };
            Some(format!("column {name} is exported as {shape}: {why}"))
        });
        let renamed = self.renamed.iter().map(|(wanted, name)| {
            format!("the table has a column {wanted} of its own, so the added one is named {name}")
        });
        notes.chain(renamed).collect()
    }
}

/// What one column's values have turned out to need.
#[derive(Clone, Copy)]
pub struct Finding {
    shape: Shape,
    has_numbers_as_text: bool,
}

/// Encodes versions one at a time: as a line of text, or for Parquet as each column's definition
/// level followed by its value. Aligned, so that two threads never write to one cache line.
#[repr(align(128))]
pub struct Encoder<'a> {
    layout: &'a Layout<'a>,
    pub findings: Vec<Finding>,
    /// Once a value has not fitted, the rows are of no use, and only the findings count.
    pub has_widened: bool,
    pub row: Vec<u8>,
    unused: Vec<u8>,
    added: String,
}

impl<'a> Encoder<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let finding =
            |column: &ExportColumn| Finding { shape: column.shape, has_numbers_as_text: false };
        let findings = layout.columns.iter().map(finding).collect();
        let (row, unused, added) = Default::default();
        Encoder { layout, findings, has_widened: false, row, unused, added }
    }

    /// Leaves the version in `row`, and returns its partition. `None` if the export leaves it out.
    pub fn encode(&mut self, life: Life, row: &Row) -> Result<Option<Part>> {
        let layout = self.layout;
        if layout.as_of.is_some_and(|tick| !life.holds_at(tick)) {
            return Ok(None);
        }
        ensure!(
            !layout.table_view.columns.shown.is_empty(),
            "every column of the table is in `exclude`\nhint: take its key columns out of that"
        );
        self.row.clear();
        let is_parquet = layout.format == FileFormat::Parquet;
        for (index, &id) in layout.table_view.columns.shown.iter().enumerate() {
            let shape = self.findings[index].shape;
            if !is_parquet || shape.pack_common(row.bytes(id), &mut self.row).is_none() {
                self.source_value(index, row.get(id));
            }
        }
        let part = match layout.as_of {
            Some(_) => layout.open_part(),
            None => self.life(life)?,
        };
        if layout.format != FileFormat::Parquet {
            self.row.pop();
            self.row.push(b'\n');
        }
        Ok(Some(part))
    }

    fn source_value(&mut self, index: usize, value: Value) {
        let (format, finding) = (self.layout.format, &mut self.findings[index]);
        let is_null = value.is_null();
        let packed = if format == FileFormat::Parquet {
            self.row.push(u8::from(!is_null));
            &mut self.row
        } else {
            text::field(format, finding.shape, (!is_null).then_some(value.text), &mut self.row);
            self.unused.clear();
            &mut self.unused
        };
        while !is_null && finding.shape.pack(value, packed).is_none() {
            let mut wider = self.layout.ladders[index].iter().skip_while(|&&s| s != finding.shape);
            finding.shape = wider.nth(1).copied().unwrap_or(Shape::Text);
            self.has_widened = true;
        }
        finding.has_numbers_as_text |= finding.shape == Shape::Text && value.is_number();
    }

    fn life(&mut self, life: Life) -> Result<Part> {
        let Layout { table_view, grain, settings, .. } = self.layout;
        let (first, open) = (self.layout.ladders.len(), settings.open_end.day);
        let day = |tick: Tick| match grain {
            Grain::Day => Day(tick as i32),
            Grain::Change => table_view.zone.day_of(tick),
        };
        let back = i32::from(*grain == Grain::Day && settings.end == End::Inclusive);
        let end = life.end.map(|end| Day(day(end).0 - back));
        let latest = end.unwrap_or_else(|| day(life.start));
        ensure!(
            latest < open,
            "a version is dated {latest}, which is not before the open end date {open}\nhint: set \
             a later `open_end` under [export]"
        );
        match grain {
            Grain::Day => {
                self.added_value(first, &day(life.start).0.to_le_bytes(), day(life.start))
            }
            Grain::Change => {
                let to = life.end.unwrap_or(i64::from(open.0) * DAY);
                self.added_value(first, &life.start.to_le_bytes(), Utc(life.start));
                self.added_value(first + 1, &to.to_le_bytes(), Utc(to));
                self.added_value(first + 2, &life.seq.to_le_bytes(), life.seq);
            }
        }
        Ok(end.unwrap_or(open).0)
    }

    fn added_value(&mut self, index: usize, packed: &[u8], printed: impl std::fmt::Display) {
        let (format, shape) = (self.layout.format, self.layout.columns[index].shape);
        self.row.extend((format == FileFormat::Parquet).then_some(1));
        if format == FileFormat::Parquet && shape != Shape::Text {
            return self.row.extend_from_slice(packed);
        }
        self.added.clear();
        // Writing to a string cannot fail.
        let _ = write!(self.added, "{printed}");
        match format {
            FileFormat::Parquet => pack_bytes(self.added.as_bytes(), &mut self.row),
            _ => text::field(format, shape, Some(&self.added), &mut self.row),
        }
    }
}
