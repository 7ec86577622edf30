//! How a table's versions become an export's columns and partitions.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::job::Job;
use super::names::{Dialect, misleads_hive};
use super::shape::{Shape, ladder};
use crate::catalog::columns::ids::ids;
use crate::config::{Export, FileFormat};
use crate::model::sql_type::Family;
use crate::model::time::Day;
use crate::proto::Grain;
use crate::zip::table_view::TableView;
use crate::zip::versions::Tick;

/// A partition is known by the day in its name. A snapshot has the open one alone.
pub type Part = i32;

/// In an Iceberg table the added columns have ids too, from here on.
const ADDED: u32 = 1 << 30;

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
    /// That of the files, so never Iceberg.
    pub format: FileFormat,
    /// Then no column is left to the folders' names.
    pub is_iceberg: bool,
    /// What the files hold: the source's columns, and then the added ones.
    pub columns: Vec<ExportColumn>,
    /// The column that the folders' names hold.
    pub partition: Option<ExportColumn>,
    pub as_of: Option<Tick>,
    pub settings: &'a Export,
    /// One for each of the source's columns.
    pub ladders: Vec<Vec<Shape>>,
    /// The names that columns should have had, and those that they got.
    renamed: Vec<(String, String)>,
}

impl<'a> Layout<'a> {
    /// If `keeps_types`, a column starts with the type it has in `earlier`, so that the warehouse's
    /// DDL stays valid.
    pub fn new(
        job: &Job<'a>,
        earlier: &[ExportColumn],
        keeps_types: bool,
        dialect: Dialect,
    ) -> Result<Layout<'a>> {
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
        ensure!(
            !sources.is_empty(),
            "{} has no row yet, so its columns are not known\nhint: export it once it has one, or after `zipper resume` if it is held",
            job.state.table.name()
        );
        for at in 0..sources.len() {
            let others = sources.iter().enumerate().filter(|(other, _)| *other != at);
            let name =
                dialect.fit(&sources[at].0, &Vec::from_iter(others.map(|(_, it)| &it.0[..])));
            let wanted = std::mem::replace(&mut sources[at].0, name.clone());
            renamed.extend((name != wanted).then_some((wanted, name)));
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
        let (is_iceberg, mut added_ids) = (dialect == Dialect::Iceberg, ADDED..);
        let mut add = |set: Option<&str>, usual: &str, shape: Shape| {
            let wanted = set.unwrap_or(usual);
            let name = dialect.fit(wanted, &Vec::from_iter(columns.iter().map(|it| &it.name[..])));
            renamed.extend((name != wanted).then(|| (wanted.to_owned(), name.clone())));
            columns.push(ExportColumn {
                name,
                id: added_ids.next().filter(|_| is_iceberg),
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
                if !is_iceberg {
                    add(None, &format!("{}_date", end.unwrap_or("valid_to")), dated(Shape::Date));
                }
            }
        }
        let partition = columns.pop_if(|_| job.as_of.is_none() && !is_iceberg);
        let Job { grain, as_of, .. } = *job;
        let format = if is_iceberg { FileFormat::Parquet } else { job.format };
        Ok(Layout {
            table_view,
            grain,
            format,
            is_iceberg,
            columns,
            partition,
            as_of,
            settings,
            ladders,
            renamed,
        })
    }

    /// Where the column that ends a version is, in an Iceberg table of the history.
    pub fn end_column(&self) -> Option<usize> {
        self.as_of.is_none().then_some(self.ladders.len() + 1)
    }

    pub fn open_part(&self) -> Part {
        self.settings.open_end.day.0
    }

    pub fn folder(&self, part: Part) -> String {
        self.partition.as_ref().map_or(String::new(), |by| format!("{}={}", by.name, Day(part)))
    }

    /// Two exports that agree in this give equal rows equal bytes.
    pub fn hash(&self) -> u64 {
        let columns = self.columns.iter().chain(&self.partition);
        let columns: Vec<_> =
            columns.map(|column| (&column.name, column.id, column.shape)).collect();
        let Export { open_end, end, .. } = self.settings;
        xxh3_64(format!("{:?}", (columns, self.format, self.grain, open_end.day, end)).as_bytes())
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
            match self.columns.iter().any(|it| !it.added && it.name == *name) {
                true => format!(
                    "column {wanted} is exported as {name}, as engines would misread its own name"
                ),
                false => format!(
                    "the table has a column {wanted} of its own, so the added one is named {name}"
                ),
            }
        });
        let misread = self.columns.iter().filter(|it| !self.is_iceberg && misleads_hive(&it.name)).map(|it| {
            format!("Hive misreads a table with a column named {:?}, though Spark does not; --register renames it", it.name)
        });
        notes.chain(renamed).chain(misread).collect()
    }
}

/// What one column's values have turned out to need.
#[derive(Clone, Copy)]
pub struct Finding {
    pub shape: Shape,
    pub has_numbers_as_text: bool,
}
