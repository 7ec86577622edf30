//! Finds where in a partition's files the rows are that have gone.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use iceberg::spec::DataContentType::{self, Data, PositionDeletes};

use super::deletes::Positions;
use super::files::{Files, index_name};
use super::index::{Builder, Index};
use super::layers::{Layer, Stacks};
use super::store::Mismatch;
use crate::sink::export::layout::Part;
use crate::sink::export::spool::Digest;

/// A past day seldom loses a row, so its indexes are not kept for longer.
const CLOSED_LIFE: Duration = Duration::from_secs(2 * 86_400);

/// How a position is known in the index of a delete file.
fn position(url: &str, row: u32) -> Digest {
    Digest::of(&[url.as_bytes(), &row.to_le_bytes()].concat())
}

pub struct Finder<'a> {
    files: &'a Files<'a>,
    folder: &'a Path,
    part: Part,
    stack: &'a [Layer],
    /// For each layer, that of its rows and that of its deletes.
    indexes: Vec<[OnceCell<Index>; 2]>,
}

impl<'a> Finder<'a> {
    pub fn new(files: &'a Files<'a>, folder: &'a Path, part: Part, stack: &'a [Layer]) -> Self {
        Finder {
            files,
            folder,
            part,
            stack,
            indexes: stack.iter().map(|_| Default::default()).collect(),
        }
    }

    /// Adds to `gone` a place of the row that neither it nor the table has deleted yet.
    pub fn take(&self, row: Digest, gone: &mut Positions) -> Result<()> {
        for (depth, layer) in
            self.stack.iter().enumerate().rev().filter(|(_, it)| !it.data.is_empty())
        {
            let url = |file: u16| layer.data.get(usize::from(file)).map(|it| it.file.file_path());
            let is_live = |(file, number)| match url(file) {
                Some(url) if !gone.get(url).is_some_and(|it| it.contains(number)) => {
                    Ok(!self.is_deleted(depth, position(url, number))?)
                }
                _ => Ok(false),
            };
            if let Some((file, number)) = self.index(depth, Data)?.find(row, is_live)? {
                gone.entry(url(file).unwrap_or_default().into()).or_default().insert(number);
                return Ok(());
            }
        }
        Err(Mismatch("the table lacks a row that it was given".into()).into())
    }

    fn is_deleted(&self, depth: usize, position: Digest) -> Result<bool> {
        for above in (depth + 1..self.stack.len()).filter(|&it| self.stack[it].deletes.is_some()) {
            if self.index(above, PositionDeletes)?.find(position, |_| Ok(true))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn index(&self, depth: usize, content: DataContentType) -> Result<&Index> {
        let (layer, cell) =
            (&self.stack[depth], &self.indexes[depth][usize::from(content != Data)]);
        if let Some(index) = cell.get() {
            return Ok(index);
        }
        let path = self.folder.join(index_name(self.part, layer.batch, content));
        let index = Index::open(&path).or_else(|_| {
            self.build(layer, content)?
                .finish(&path)
                .with_context(|| format!("cannot write {}", path.display()))?;
            anyhow::Ok(Index::open(&path)?)
        })?;
        Ok(cell.get_or_init(|| index))
    }

    fn build(&self, layer: &Layer, content: DataContentType) -> Result<Builder<'a>> {
        let mut builder = Builder::new(self.files.job.tmp, self.files.job.thread_memory());
        if content == Data {
            for (entry, file) in layer.data.iter().zip(0..) {
                self.files.read_rows(entry, |_, row, number| builder.push(row, (file, number)))?;
            }
            return Ok(builder);
        }
        let mut positions = Positions::new();
        layer
            .deletes
            .iter()
            .try_for_each(|entry| self.files.read_deletes(entry, &mut positions))?;
        for (url, rows) in &positions {
            rows.iter().try_for_each(|row| builder.push(position(url, row), (0, 0)))?;
        }
        Ok(builder)
    }
}

/// Removes all but the indexes that the next commit may need.
pub fn remove_unused(folder: &Path, stacks: &Stacks, open: Part) -> std::io::Result<()> {
    for file in fs::read_dir(folder)? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        let part = name.split(['_', '.']).nth(1).and_then(|it| it.parse().ok());
        let is_its = |part, it: &Layer| {
            [Data, PositionDeletes].iter().any(|&kind| index_name(part, it.batch, kind) == name)
        };
        let is_live = part
            .is_some_and(|part| stacks.get(&part).into_iter().flatten().any(|it| is_its(part, it)));
        let is_old = file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > CLOSED_LIFE);
        if !is_live || (is_old && part != Some(open)) {
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
