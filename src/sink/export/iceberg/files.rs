//! Writes a commit's data and delete files, and reads earlier ones back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use iceberg::spec::{DataContentType, DataFileBuilder, DataFileFormat, Datum};
use parking_lot::Mutex;
use parquet::file::metadata::RowGroupMetaData;
use tempfile::NamedTempFile;

use super::batch::Batch;
use super::deletes::{self, Positions};
use super::index;
use super::layers::{Entry, file_name};
use super::schema::{Fields, Partitioning, type_of};
use super::store::{Mismatch, Store};
use crate::config::Timestamps;
use crate::failpoint::step;
use crate::parallel::in_parallel;
use crate::sink::export::columnar::{self, Cells, ParquetWriter};
use crate::sink::export::identity::Identity;
use crate::sink::export::job::Job;
use crate::sink::export::layout::Part;
use crate::sink::export::portion::Portion;
use crate::sink::export::shape::Shape;
use crate::sink::export::spool::{Digest, Spool};

pub struct Files<'a> {
    pub job: &'a Job<'a>,
    pub store: &'a Store,
    pub partitioning: &'a Partitioning,
    pub fields: Fields,
    pub identity: Identity,
    pub batch: Batch,
    pub snapshot: i64,
}

/// The name of the index of a layer's rows, or of its deletes.
pub fn index_name(part: Part, batch: Batch, content: DataContentType) -> String {
    format!("{batch}_{part}.{}", if content == DataContentType::Data { "rows" } else { "deletes" })
}

impl Files<'_> {
    /// The data files of each of `parts`. That of `indexed` is indexed on the way, into that folder.
    pub fn write_rows(
        &self,
        spools: &[Spool],
        parts: impl IntoIterator<Item = Part>,
        indexed: Option<(Part, PathBuf)>,
    ) -> Result<BTreeMap<Part, Vec<Entry>>> {
        let (job, portions) = (self.job, Portion::all(spools, parts));
        let indexed = indexed.filter(|(part, _)| portions.iter().any(|it| it.part == *part));
        let index = Mutex::new(index::Builder::new(job.tmp, job.memory / 16));
        // One more than there are cores, as each waits for its file to be uploaded.
        let mut workers = Vec::from_iter(
            (0..=job.threads).map(|_| (Vec::new(), Cells::of(&self.fields.columns))),
        );
        in_parallel(&mut workers, portions.len(), |(written, cells), at| {
            let portion = &portions[at];
            let index = indexed.as_ref().filter(|it| it.0 == portion.part).map(|_| &index);
            written
                .push(((portion.part, portion.number), self.write_portion(portion, cells, index)?));
            Ok(())
        })?;
        if let Some((part, folder)) = indexed {
            index.into_inner().finish(&folder.join(index_name(
                part,
                self.batch,
                DataContentType::Data,
            )))?;
        }
        let mut files = BTreeMap::<Part, Vec<Entry>>::new();
        for ((part, _), entry) in
            BTreeMap::from_iter(workers.into_iter().flat_map(|(written, _)| written))
        {
            files.entry(part).or_default().push(entry);
        }
        Ok(files)
    }

    fn write_portion(
        &self,
        portion: &Portion,
        cells: &mut [Cells],
        index: Option<&Mutex<index::Builder>>,
    ) -> Result<Entry> {
        let (job, local) = (self.job, NamedTempFile::new_in(self.job.tmp)?);
        let encoding = (Timestamps::Int64, job.settings.compression);
        let mut writer = ParquetWriter::new(
            local.reopen()?,
            &self.fields.columns,
            encoding,
            cells,
            job.thread_memory(),
        )?;
        let (number, mut digest, mut some) =
            (u16::try_from(portion.number)?, Digest::default(), Vec::new());
        portion.visit(job, |mut rows| {
            writer.write(rows)?;
            while !rows.is_empty() {
                let row = self.identity.take(&mut rows);
                some.push((row, (number, digest.rows as u32)));
                digest.add(row);
            }
            let mut index = index.map(Mutex::lock);
            some.drain(..).try_for_each(|(row, place)| {
                index.as_mut().map_or(Ok(()), |it| it.push(row, place))
            })
        })?;
        let described = self.statistics(&writer.finish()?.1);
        self.upload(&local, described, portion.part, Some(portion.number), digest)
    }

    /// `digest` is that of the rows at these positions.
    pub fn write_deletes(
        &self,
        part: Part,
        positions: &Positions,
        digest: Digest,
    ) -> Result<Entry> {
        let local = NamedTempFile::new_in(self.job.tmp)?;
        deletes::write(local.as_file(), positions, self.job.settings.compression)?;
        self.upload(&local, DataFileBuilder::default(), part, None, digest)
    }

    fn upload(
        &self,
        local: &NamedTempFile,
        mut file: DataFileBuilder,
        part: Part,
        number: Option<usize>,
        digest: Digest,
    ) -> Result<Entry> {
        let name =
            format!("{}/{}", self.partitioning.folder(part), file_name(self.batch, number, digest));
        self.store.remote.upload(&name, local.path())?;
        step("Iceberg file written");
        file.content(number.map_or(DataContentType::PositionDeletes, |_| DataContentType::Data));
        file.file_path(self.store.url(&name)).file_format(DataFileFormat::Parquet);
        file.partition(self.partitioning.value(part)).record_count(digest.rows);
        file.file_size_in_bytes(local.as_file().metadata()?.len());
        Ok(Entry { file: file.build()?, digest, snapshot: self.snapshot })
    }

    /// What lets a reader pass over a file.
    fn statistics(&self, groups: &[RowGroupMetaData]) -> DataFileBuilder {
        let (mut values, mut nulls, mut lower, mut upper) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (at, (column, id)) in self.fields.columns.iter().zip(self.fields.ids()).enumerate() {
            let (id, chunks) = (id as i32, || groups.iter().map(|it| it.column(at)));
            values.push((id, chunks().map(|it| it.num_values() as u64).sum()));
            let counted: Option<u64> = chunks().map(|it| it.statistics()?.null_count_opt()).sum();
            nulls.extend(counted.map(|it| (id, it)));
            let datum =
                |bytes: Option<&[u8]>| Datum::try_from_bytes(bytes?, type_of(column.shape)).ok();
            let filled = chunks().filter(|it| {
                it.statistics().and_then(|it| it.null_count_opt()) != Some(it.num_values() as u64)
            });
            let bounds = filled.map(|it| {
                it.statistics()
                    .and_then(|it| datum(it.min_bytes_opt()).zip(datum(it.max_bytes_opt())))
            });
            let widest = bounds.collect::<Option<Vec<_>>>().into_iter().flatten().reduce(
                |(a, b), (low, high)| {
                    (if low < a { low } else { a }, if high > b { high } else { b })
                },
            );
            // Parquet and Iceberg order the two zeros differently.
            if let Some((low, high)) =
                widest.filter(|_| !matches!(column.shape, Shape::Float | Shape::Double))
            {
                lower.push((id, low));
                upper.push((id, high));
            }
        }
        let mut file = DataFileBuilder::default();
        file.value_counts(values.into_iter().collect())
            .null_value_counts(nulls.into_iter().collect());
        file.lower_bounds(lower.into_iter().collect()).upper_bounds(upper.into_iter().collect());
        file.split_offsets(Some(
            groups.iter().map(|it| it.column(0).byte_range().0 as i64).collect(),
        ));
        file
    }

    /// Gives each row of a data file, as this commit encodes it, with its digest and its number.
    pub fn read_rows(
        &self,
        entry: &Entry,
        mut visit: impl FnMut(&[u8], Digest, u32) -> Result<()>,
    ) -> Result<()> {
        let (file, mut read, mut visited) = (self.open(entry)?, Digest::default(), Ok(()));
        let whole = columnar::read(file, &self.fields.columns, |row| {
            let digest = self.identity.take(&mut &row[..]);
            visited = self.job.go_on().and_then(|()| visit(row, digest, read.rows as u32));
            ensure!(visited.is_ok());
            read.add(digest);
            Ok(())
        });
        visited.and(as_written(entry, whole.is_ok() && read == entry.digest))
    }

    pub fn read_deletes(&self, entry: &Entry, positions: &mut Positions) -> Result<()> {
        let count = deletes::read(self.open(entry)?, positions);
        as_written(entry, count.is_ok_and(|count| count == entry.digest.rows))
    }

    fn open(&self, entry: &Entry) -> Result<std::fs::File> {
        self.store.open(entry.file.file_path(), self.job.tmp)
    }
}

fn as_written(entry: &Entry, is_so: bool) -> Result<()> {
    ensure!(is_so, Mismatch(format!("{} is not as it was written", entry.file.file_path())));
    Ok(())
}
