//! Writes the spooled partitions' files, and carries over the others'.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use anyhow::Result;

use super::columnar::{self, Cells};
use super::job::Job;
use super::layout::{Layout, Part};
use super::manifest::Partition;
use super::spool::Spool;
use super::target::Target;
use super::text;
use crate::config::FileFormat;
use crate::failpoint::step;
use crate::parallel::in_parallel;

/// A partition with this many rows is written as a file for each thread.
const ROWS_WORTH_SHARING: u64 = 200_000;
/// The bytes of rows in one file, well below the 5 GiB that S3 copies in one request.
const FILE_BYTES: u64 = 2 << 30;

/// The rows of one file: those that start in the `nth` stretch of `FILE_BYTES` of these spools.
struct Portion<'a> {
    part: Part,
    spools: &'a [Spool<'a>],
    nth: u64,
    bytes: u64,
    name: String,
}

/// Gives files to each of `partitions` that has none.
pub fn write(
    job: &Job,
    layout: &Layout,
    spools: &[Spool],
    partitions: &mut BTreeMap<Part, Partition>,
    target: &dyn Target,
) -> Result<()> {
    let kept: Vec<String> = partitions.values().flat_map(Partition::paths).collect();
    in_parallel(&mut vec![(); job.threads], kept.len(), |(), file| {
        job.go_on()?;
        target.keep(&kept[file])
    })?;
    step("export's unchanged files carried over");

    let extension = match layout.format {
        FileFormat::Parquet => "parquet",
        FileFormat::Csv => "csv",
        FileFormat::HiveText => "txt",
    };
    // A name never comes back with other content, as engines cache files by name.
    let (token, mut portions) = (fastrand::u64(..), Vec::new());
    for (&part, partition) in partitions.iter().filter(|(_, new)| new.files.is_empty()) {
        let together = if partition.digest.rows < ROWS_WORTH_SHARING { spools.len() } else { 1 };
        let first = portions.len();
        for spools in spools.chunks(together) {
            let shares = spools.iter().filter_map(|spool| spool.shares.get(&part));
            let bytes: u64 = shares.map(|share| share.bytes).sum();
            for nth in 0..bytes.div_ceil(FILE_BYTES).max((partition.digest.rows == 0).into()) {
                let name = format!("part-{:05}-{token:016x}.{extension}", portions.len() - first);
                portions.push(Portion { part, spools, nth, bytes, name });
            }
        }
    }
    portions.sort_by_key(|portion| Reverse(portion.bytes));
    // One more than there are cores, as each waits for its file to be synced or uploaded.
    let mut workers: Vec<_> = (0..=job.threads).map(|_| (Vec::new(), None)).collect();
    in_parallel(&mut workers, portions.len(), |(written, cells), index| {
        let cells = cells.get_or_insert_with(|| Cells::of(&layout.columns));
        let portion = &portions[index];
        let path = partitions[&portion.part].path(&portion.name);
        let size =
            target.add(&path, job.tmp, &mut |file| portion.write(job, layout, cells, file))?;
        step("export file written");
        written.push((portion, size));
        Ok(())
    })?;
    for (portion, size) in workers.into_iter().flat_map(|(written, _)| written) {
        if let Some(partition) = partitions.get_mut(&portion.part) {
            partition.files.insert(portion.name.clone(), size);
        }
    }
    Ok(())
}

impl Portion<'_> {
    fn write(
        &self,
        job: &Job,
        layout: &Layout,
        cells: &mut [Cells],
        mut file: File,
    ) -> Result<File> {
        if layout.format == FileFormat::Parquet {
            let budget = job.memory / 16 / job.threads;
            let mut writer = columnar::ParquetWriter::new(file, layout, cells, budget)?;
            self.visit(job, |rows| writer.write(rows))?;
            return writer.finish();
        }
        file.write_all(&text::header(layout.format, layout.columns.iter().map(|it| &*it.name)))?;
        self.visit(job, |rows| Ok(file.write_all(rows)?))?;
        Ok(file)
    }

    fn visit(&self, job: &Job, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut start = 0;
        let mut is_wanted = |length: u64| {
            start += length;
            (start - length) / FILE_BYTES == self.nth
        };
        self.spools.iter().try_for_each(|spool| {
            spool.visit(self.part, &mut is_wanted, |rows| job.go_on().and_then(|()| visit(rows)))
        })
    }
}
