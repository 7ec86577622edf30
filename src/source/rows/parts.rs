//! The files of a table's directory, and the columns that their folders add.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use percent_encoding::percent_decode;
use walkdir::{DirEntry, WalkDir};

use super::sink::{MAX_COLUMNS, RowSink, column};
use crate::catalog::lineage::same_name;
use crate::model::cell::Cell;
use crate::model::excerpt::excerpt;
use crate::proto::Column;
use crate::source::input::is_stdin;

pub struct Part {
    pub path: PathBuf,
    pub name: String,
    partitions: Vec<Partition>,
}

#[derive(Clone)]
struct Partition {
    column: String,
    value: Option<String>,
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

/// The files at or under `root`, in name order.
pub fn list(root: &Path, expected: &[String]) -> Result<Vec<Part>> {
    let directory = !is_stdin(root) && root.is_dir();
    // In `dt=2024-03-02/`, given as the day's extract, `dt` is no column of the table.
    let mut above = partitions(if directory { Some(root) } else { root.parent() })?;
    above.retain(|partition| expected.iter().any(|name| same_name(name, &partition.column)));
    if !directory {
        return Ok(vec![Part { path: root.into(), name: name(root), partitions: above }]);
    }
    if let Some(log) = ["_delta_log", ".hoodie"].iter().find(|log| root.join(log).is_dir()) {
        bail!(
            "{} has a {log} folder, so some of its files may hold rows that were replaced\n\
             hint: export the table to plain Parquet first",
            root.display()
        );
    }
    let mut parts: Vec<Part> = Vec::new();
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || holds_data(entry)) {
        let entry = entry.with_context(|| format!("cannot list {}", root.display()))?;
        if !entry.file_type().is_file() {
            continue;
        }
        let path = entry.into_path();
        ensure!(
            path.extension().is_none_or(|it| it != "_COPYING_"),
            "{} is an unfinished copy\nhint: wait for `hadoop fs -put` to end, or remove the file",
            path.strip_prefix(root)?.display()
        );
        let mut partitions = partitions(path.strip_prefix(root)?.parent())?;
        partitions.splice(..0, above.iter().cloned());
        let part = Part { name: name(&path), path, partitions };
        if let Some(first) = parts.first() {
            ensure!(
                first.partition_columns().eq(part.partition_columns()),
                "{} and {} are not partitioned by the same columns\n\
                 hint: move files that are not the table's out of its directory",
                first.name,
                part.name
            );
        }
        parts.push(part);
    }
    Ok(parts)
}

/// Whether it is one of Hadoop's markers and checksums, or unfinished output.
pub fn is_hidden(name: &str, is_folder: bool) -> bool {
    let partition = is_folder && name.contains('=');
    let hidden = name.starts_with('.') || (name.starts_with('_') && !partition);
    hidden || name.ends_with(".crc") || name.ends_with("_$folder$")
}

fn holds_data(entry: &DirEntry) -> bool {
    !is_hidden(&entry.file_name().to_string_lossy(), entry.file_type().is_dir())
}

fn partitions(folders: Option<&Path>) -> Result<Vec<Partition>> {
    let mut partitions = Vec::new();
    for folder in folders.into_iter().flatten() {
        let bytes = folder.as_encoded_bytes();
        let Some(at) = memchr::memchr(b'=', bytes).filter(|&at| at > 0) else { continue };
        let unescape = |bytes| {
            let text = percent_decode(bytes).decode_utf8();
            text.map(String::from).with_context(|| format!("the folder {folder:?} is not UTF-8"))
        };
        let value = Some(unescape(&bytes[at + 1..])?);
        partitions.push(Partition {
            column: unescape(&bytes[..at])?,
            value: value.filter(|value| value != "__HIVE_DEFAULT_PARTITION__"),
        });
    }
    Ok(partitions)
}

impl Part {
    fn partition_columns(&self) -> impl Iterator<Item = &str> {
        self.partitions.iter().map(|partition| partition.column.as_str())
    }
}

/// Passes on one file's rows, with its folders' columns after its own.
pub struct PartSink<'a> {
    part: &'a Part,
    expected: &'a [String],
    sink: &'a mut dyn RowSink,
    added: Vec<Cell<'a>>,
}

impl<'a> PartSink<'a> {
    pub fn new(part: &'a Part, expected: &'a [String], sink: &'a mut dyn RowSink) -> Self {
        PartSink { part, expected, sink, added: Vec::new() }
    }

    pub fn name(&self) -> &'a str {
        &self.part.name
    }

    pub fn is_partition(&self, name: &str) -> bool {
        self.part.partition_columns().any(|column| same_name(column, name))
    }

    /// The columns that the file itself must have.
    pub fn expected(&self) -> Vec<&'a str> {
        self.expected.iter().map(String::as_str).filter(|name| !self.is_partition(name)).collect()
    }

    /// `place` says where the names came from.
    pub fn columns(&mut self, place: &str, mut columns: Vec<Column>) -> Result<()> {
        let own = columns.len();
        for Partition { column: name, value } in &self.part.partitions {
            if !columns[..own].iter().any(|column| same_name(&column.name, name)) {
                columns.push(column(name, None));
                self.added.push(value.as_deref().map_or(Cell::NULL, Cell::text));
            }
        }
        ensure!(
            columns.len() <= MAX_COLUMNS,
            "{place}: there are more than {MAX_COLUMNS} columns, which is MySQL's limit"
        );
        let mut seen = HashSet::default();
        if let Some(twice) = columns.iter().find(|column| !seen.insert(column.name.to_lowercase()))
        {
            let twice = excerpt(&twice.name);
            bail!("{place}: two columns are named {twice}\nhint: rename or remove one of them");
        }
        if let Some(missing) =
            self.expected.iter().find(|name| !seen.contains(&name.to_lowercase()))
        {
            let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
            bail!(
                "{place}: there is no column {missing:?} among {}\n\
                 hint: check the spelling, and that this is the right file",
                excerpt(names.join(", "))
            );
        }
        self.sink.columns(&self.part.name, &columns)
    }

    #[inline]
    pub fn row<'c>(&mut self, line: u64, cells: &mut Vec<Cell<'c>>) -> Result<()>
    where
        'a: 'c,
    {
        cells.extend_from_slice(&self.added);
        self.sink.row(line, cells)
    }
}
