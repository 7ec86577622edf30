//! Writes the spooled partitions' files, and carries over the others'.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use anyhow::Result;

use super::columnar::{Cells, ParquetWriter};
use super::job::Job;
use super::layout::{Layout, Part};
use super::manifest::Partition;
use super::portion::Portion;
use super::spool::Spool;
use super::target::Target;
use super::text;
use crate::config::FileFormat;
use crate::failpoint::step;
use crate::parallel::in_parallel;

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
        FileFormat::Parquet | FileFormat::Iceberg => "parquet",
        FileFormat::Csv => "csv",
        FileFormat::HiveText => "txt",
    };
    // A name never comes back with other content, as engines cache files by name.
    let token = fastrand::u64(..);
    let new = partitions.iter().filter(|(_, new)| new.files.is_empty());
    let portions = Portion::all(spools, new.map(|(&part, _)| part));
    // One more than there are cores, as each waits for its file to be synced or uploaded.
    let mut workers: Vec<_> = (0..=job.threads).map(|_| (Vec::new(), None)).collect();
    in_parallel(&mut workers, portions.len(), |(written, cells), index| {
        let cells = cells.get_or_insert_with(|| Cells::of(&layout.columns));
        let portion = &portions[index];
        let name = format!("part-{:05}-{token:016x}.{extension}", portion.number);
        let path = partitions[&portion.part].path(&name);
        let size =
            target.add(&path, job.tmp, &mut |file| fill(job, layout, portion, cells, file))?;
        step("export file written");
        written.push((portion.part, name, size));
        Ok(())
    })?;
    for (part, name, size) in workers.into_iter().flat_map(|(written, _)| written) {
        if let Some(partition) = partitions.get_mut(&part) {
            partition.files.insert(name, size);
        }
    }
    Ok(())
}

fn fill(
    job: &Job,
    layout: &Layout,
    portion: &Portion,
    cells: &mut [Cells],
    mut file: File,
) -> Result<File> {
    if layout.format == FileFormat::Parquet {
        let encoding = (job.settings.timestamps, job.settings.compression);
        let mut writer =
            ParquetWriter::new(file, &layout.columns, encoding, cells, job.thread_memory())?;
        portion.visit(job, |rows| writer.write(rows))?;
        return Ok(writer.finish()?.0);
    }
    file.write_all(&text::header(layout.format, layout.columns.iter().map(|it| &*it.name)))?;
    portion.visit(job, |rows| Ok(file.write_all(rows)?))?;
    Ok(file)
}
