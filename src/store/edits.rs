//! One commit's writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use rocksdb::{IngestExternalFileOptions, SstFileWriter, WriteBatch, WriteOptions};

use super::{Store, keys};
use crate::model::packed::{Malformed, Unpacker, put_bytes};

/// A file's index and filter wait in memory until it ends.
const FILE_BYTES: u64 = 256 << 20;

/// Writes in any order. `None` deletes.
pub type Records = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// Writes in rising order of key. A large commit is written straight into table files, which
/// costs a fraction of inserting it into a memtable and flushing that.
pub struct Edits<'a> {
    store: &'a Store,
    target: Target<'a>,
    key: Vec<u8>,
    /// The writes to `target`.
    count: usize,
    /// The files before it.
    finished: Vec<PathBuf>,
}

enum Target<'a> {
    /// For each write: whether it has a value, its key, and that value.
    Batch(Vec<u8>),
    File(SstFileWriter<'a>, PathBuf),
}

impl<'a> Edits<'a> {
    pub fn small(store: &'a Store) -> Self {
        Edits::to(store, Target::Batch(Vec::new()))
    }

    fn to(store: &'a Store, target: Target<'a>) -> Self {
        Edits { store, target, key: Vec::new(), count: 0, finished: Vec::new() }
    }

    pub fn large(store: &'a Store) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let path = store.tmp().join(format!("{number}.sst"));
        let file = SstFileWriter::create(&store.options);
        file.open(&path).map_err(|error| store.explain(error))?;
        Ok(Edits::to(store, Target::File(file, path)))
    }

    /// Goes on in another file, if this one is long enough.
    pub fn cut_if_long(&mut self) -> Result<()> {
        if let Target::File(file, path) = &mut self.target
            && file.file_size() >= FILE_BYTES
        {
            file.finish().map_err(|error| self.store.explain(error))?;
            self.finished.push(std::mem::take(path));
            (self.target, self.count) = (Edits::large(self.store)?.target, 0);
        }
        Ok(())
    }

    /// The bytes that wait in memory.
    pub fn size(&self) -> usize {
        match &self.target {
            Target::Batch(writes) => writes.len(),
            Target::File(..) => 0,
        }
    }

    /// Stores a value, or with `None` deletes it.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.count += 1;
        let written = match (&mut self.target, value) {
            (Target::Batch(batch), _) => {
                batch.push(value.is_some().into());
                [key].into_iter().chain(value).for_each(|bytes| put_bytes(batch, bytes));
                Ok(())
            }
            (Target::File(file, _), Some(value)) => file.put(key, value),
            (Target::File(file, _), None) => file.delete(key),
        };
        written.map_err(|error| self.store.explain(error))
    }

    pub fn set_page(
        &mut self,
        table: u32,
        key: &[u8],
        number: Option<u32>,
        page: Option<&[u8]>,
    ) -> Result<()> {
        let mut stored = std::mem::take(&mut self.key);
        stored.clear();
        keys::push_page(&mut stored, table, key, number);
        self.set(&stored, page)?;
        self.key = stored;
        Ok(())
    }
}

impl Store {
    /// Makes the edits visible at once. They are all small, or all large and without overlap.
    pub fn commit<'a>(&'a self, all: Vec<Edits<'a>>) -> Result<()> {
        let (mut batch, mut files, mut unfinished) =
            (WriteBatch::default(), Vec::new(), Vec::new());
        for Edits { target, count, finished, .. } in all {
            files.extend(finished);
            match target {
                Target::Batch(writes) => add_writes(&mut batch, Unpacker(&writes))?,
                Target::File(_, path) if count == 0 => drop(std::fs::remove_file(path)),
                Target::File(file, path) => unfinished.push((file, path)),
            }
        }
        // Each waits for its own sync.
        files.extend(crate::parallel::map(unfinished, |(mut file, path)| {
            file.finish().map(|()| path).map_err(|error| self.explain(error))
        })?);
        if files.is_empty() {
            return self.write(batch);
        }
        assert!(batch.is_empty(), "one commit has both small and large edits");
        crate::failpoint::step("table files written");
        read_back(&files);
        // The memtable holds the previous progress, so RocksDB flushes it before these files.
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        self.db.ingest_external_file_opts(&options, files).map_err(|error| self.explain(error))
    }

    pub(super) fn write(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        self.db.write_opt(batch, &options).map_err(|error| self.explain(error))
    }
}

/// RocksDB's file writer drops its files from the page cache, and the next commit would wait for
/// the disk. Nothing depends on this succeeding.
fn read_back(paths: &[PathBuf]) {
    let files: Vec<File> = paths.iter().flat_map(File::open).collect();
    let _ = std::thread::Builder::new().name("read-back".into()).spawn(move || {
        files.into_iter().try_for_each(|mut file| io::copy(&mut file, &mut io::sink()).map(drop))
    });
}

fn add_writes(batch: &mut WriteBatch, mut writes: Unpacker) -> Result<(), Malformed> {
    while !writes.is_empty() {
        match (writes.byte()?, writes.bytes()?) {
            (0, key) => batch.delete(key),
            (_, key) => batch.put(key, writes.bytes()?),
        }
    }
    Ok(())
}
