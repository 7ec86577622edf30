//! Turns versions into an export's rows.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::identity::Identity;
use super::layout::{ExportColumn, Finding, Layout, Part};
use super::shape::{Shape, pack_bytes};
use super::spool::Digest;
use super::text;
use crate::config::{End, FileFormat};
use crate::model::row::Row;
use crate::model::time::{DAY, Day, Utc};
use crate::model::value::Value;
use crate::proto::Grain;
use crate::zip::versions::{Life, Tick};

/// Encodes versions one at a time: as a line of text, or for Parquet as each column's definition
/// level followed by its value. Aligned, so that two threads never write to one cache line.
#[repr(align(128))]
pub struct Encoder<'a> {
    layout: &'a Layout<'a>,
    pub findings: Vec<Finding>,
    /// Once a value has not fitted, the rows are of no use, and only the findings count.
    pub has_widened: bool,
    pub row: Vec<u8>,
    identity: Option<Identity>,
    unused: Vec<u8>,
    added: String,
}

impl<'a> Encoder<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let finding =
            |column: &ExportColumn| Finding { shape: column.shape, has_numbers_as_text: false };
        let findings = layout.columns.iter().map(finding).collect();
        let (row, unused, added) = Default::default();
        let identity = layout.is_iceberg.then(|| Identity::of(layout));
        Encoder { layout, findings, has_widened: false, row, identity, unused, added }
    }

    /// Of `row`.
    #[inline]
    pub fn digest(&self) -> Digest {
        match self.identity.as_ref().filter(|_| !self.has_widened) {
            Some(identity) => identity.take(&mut &self.row[..]),
            None => Digest::of(&self.row),
        }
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
        let Layout { table_view, grain, settings, is_iceberg, .. } = self.layout;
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
        let last = end.unwrap_or(open);
        match grain {
            Grain::Day => {
                self.added_value(first, &day(life.start).0.to_le_bytes(), day(life.start));
                if *is_iceberg {
                    self.added_value(first + 1, &last.0.to_le_bytes(), last);
                }
            }
            Grain::Change => {
                let to = life.end.unwrap_or(i64::from(open.0) * DAY);
                self.added_value(first, &life.start.to_le_bytes(), Utc(life.start));
                self.added_value(first + 1, &to.to_le_bytes(), Utc(to));
                self.added_value(first + 2, &life.seq.to_le_bytes(), life.seq);
                if *is_iceberg {
                    // Its `day` transform goes by UTC.
                    return Ok(to.div_euclid(DAY) as Part);
                }
            }
        }
        Ok(last.0)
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
