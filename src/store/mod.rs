//! The state in RocksDB: every key's timeline, and the catalog.
//!
//! It is one column family, written without RocksDB's own log. Each commit stores its timelines
//! and the number of the frame they reflect in one atomic write, so whatever survives a crash is
//! the state as of some frame, and the deltas supply the rest.

mod cut;
mod edits;
mod gathered;
mod index;
pub mod keys;
mod options;
mod page_codec;
mod pages;
mod raw;
mod transfer;

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use prost::Message;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::perf::{self, PerfStatsLevel};
use rocksdb::{
    BottommostLevelCompaction, ColumnFamily, ColumnFamilyDescriptor, CompactOptions, DB, ErrorKind,
    Options, ReadOptions,
};

pub use cut::Cut;
pub use edits::{Edits, Records};
pub use gathered::{Elsewhere, merge};
pub use index::Index;
pub use page_codec::{decode_page, encode_page};
pub use pages::{Cursor, Page, Tail, Whole, paginate};

use crate::error::Damaged;
use gathered::Batch;

/// The state as of one moment.
pub struct Snapshot<'a> {
    store: &'a Store,
    snapshot: rocksdb::Snapshot<'a>,
    /// Where the timelines are, if not all in `store`.
    elsewhere: Option<Arc<dyn Elsewhere>>,
    /// What `each_tail` has last fetched from there.
    fetched: Mutex<Arc<Batch>>,
}

pub struct Store {
    db: DB,
    pub dir: PathBuf,
    options: Options,
    /// Makes even a small commit write table files, so that tests can reach that path quickly.
    pub always_writes_files: AtomicBool,
    /// Declared after `db`, so that it acts once RocksDB has closed.
    disposal: Disposal,
}

/// The directory to remove when the last reader has let go of a state.
#[derive(Default)]
struct Disposal(OnceLock<PathBuf>);

impl Drop for Disposal {
    fn drop(&mut self) {
        // Whatever is left goes at the next start.
        let _ = self.0.get().map(std::fs::remove_dir_all);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Create,
    Write,
    /// Only while no writer has the directory open.
    Read,
}

const TMP: &str = "tmp";

impl Store {
    pub fn open(dir: &Path, access: Access, memory: usize) -> Result<Store> {
        let mut options = options::sized_for(memory);
        options.create_if_missing(access == Access::Create);
        if access == Access::Create {
            for dir in [dir, &dir.with_file_name(TMP)] {
                DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            }
        }
        let family = [ColumnFamilyDescriptor::new("default", options.clone())];
        let opened = match access {
            Access::Read => DB::open_cf_descriptors_read_only(&options, dir, family, false),
            _ => DB::open_cf_descriptors(&options, dir, family),
        };
        let db = opened.map_err(|error| explain(dir, error))?;
        let (always_writes_files, disposal) = Default::default();
        Ok(Store { db, dir: dir.into(), options, always_writes_files, disposal })
    }

    /// For files that are on their way to it.
    pub fn tmp(&self) -> PathBuf {
        self.dir.with_file_name(TMP)
    }

    pub fn remove_when_closed(&self) {
        self.disposal.0.get_or_init(|| self.dir.clone());
    }

    /// Closes it, and keeps its files.
    pub fn close(mut self) -> Result<PathBuf> {
        self.flush()?;
        self.disposal.0.take();
        Ok(self.dir)
    }

    fn family(&self) -> &ColumnFamily {
        self.db.cf_handle("default").expect("it was opened by name")
    }

    fn explain(&self, error: rocksdb::Error) -> anyhow::Error {
        explain(&self.dir, error)
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        self.snapshot_with(None)
    }

    pub fn snapshot_with(&self, elsewhere: Option<Arc<dyn Elsewhere>>) -> Snapshot<'_> {
        Snapshot { store: self, snapshot: self.db.snapshot(), elsewhere, fetched: Mutex::default() }
    }

    pub fn flush(&self) -> Result<()> {
        self.db.flush().map_err(|error| self.explain(error))
    }

    /// Closing abandons a compaction. So that a series of short commands cannot put it off for
    /// ever, this waits for one that is overdue.
    pub fn finish_overdue_compaction(&self) -> Result<()> {
        if self.figure("rocksdb.num-files-at-level0") < options::COMPACT_AT_FILES as u64 * 3 / 2 {
            return Ok(());
        }
        tracing::info!("compacting the state");
        let waited = self.db.wait_for_compact(&rocksdb::WaitForCompactOptions::default());
        waited.map_err(|error| self.explain(error))
    }

    /// Hard-links the state into a new directory.
    pub fn link_into(&self, dir: &Path) -> Result<()> {
        self.flush()?;
        let linked = Checkpoint::new(&self.db).and_then(|linker| linker.create_checkpoint(dir));
        linked.map_err(|error| self.explain(error))
    }

    /// Reads every block, which checks it against its checksum.
    pub fn read_through(&self) -> Result<()> {
        self.snapshot().each(&[], |_, _| Ok(()))
    }

    /// Deletes the timelines of tables that have been dropped. `kept` are the others' ids.
    pub fn delete_tables_other_than(&self, kept: &BTreeSet<u32>) -> Result<()> {
        let mut cursor = self.db.raw_iterator();
        cursor.seek(keys::timelines(0));
        while let Some(table) = cursor.key().and_then(keys::table_of) {
            if !kept.contains(&table) {
                for (from, to) in keys::ranges(table) {
                    let mut batch = rocksdb::WriteBatch::default();
                    batch.delete_range(from, to);
                    self.write(batch)?;
                    self.db.compact_range(Some(from), Some(to));
                }
            }
            cursor.seek(keys::timelines(table + 1));
        }
        cursor.status().map_err(|error| self.explain(error))
    }

    /// Rewrites every file that holds more than the timelines of the `spared` tables, so that none
    /// has what was deleted or replaced, unless an open snapshot still reads that.
    pub fn rewrite_files(&self, spared: &BTreeSet<u32>) -> Result<()> {
        self.flush()?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        let mut from = 0;
        for &table in spared {
            if from < table {
                let (from, to) = (keys::timelines(from), keys::timelines(table));
                self.db.compact_range_opt(Some(from), Some(to), &options);
            }
            from = table + 1;
        }
        self.db.compact_range_opt(Some(keys::timelines(from)), None::<&[u8]>, &options);
        // A compaction reports a failure in no other way.
        ensure!(
            self.figure("rocksdb.background-errors") == 0,
            "cannot rewrite the files in {}\nhint: the disk needs room for a second copy of the table",
            self.dir.display()
        );
        Ok(())
    }

    /// One of RocksDB's own figures, such as `rocksdb.is-write-stopped`.
    pub fn figure(&self, name: &str) -> u64 {
        self.db.property_int_value(name).ok().flatten().unwrap_or(0)
    }
}

impl Snapshot<'_> {
    pub fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        let value = self.snapshot.get_pinned(key).map_err(|error| self.store.explain(error))?;
        value.map(|value| self.decode(&value)).transpose()
    }

    /// Visits the messages whose keys start with `prefix`, each with the number that ends its key.
    pub fn each_numbered<M: Message + Default>(
        &self,
        prefix: u8,
        mut visit: impl FnMut(u64, M) -> Result<()>,
    ) -> Result<()> {
        self.each(&[prefix], |key, value| visit(keys::number_in(key), self.decode(value)?))
    }

    fn decode<M: Message + Default>(&self, value: &[u8]) -> Result<M> {
        Ok(M::decode(value).map_err(|error| Damaged::state(&self.store.dir, error))?)
    }

    pub fn each(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut cursor = self.snapshot.raw_iterator_opt(scan_options(prefix));
        cursor.seek(prefix);
        while let Some((key, value)) = cursor.item() {
            visit(key, value)?;
            cursor.next();
        }
        cursor.status().map_err(|error| self.store.explain(error))
    }
}

fn scan_options(prefix: &[u8]) -> ReadOptions {
    // Otherwise RocksDB counts this thread's every step and comparison, for nobody.
    perf::set_perf_stats(PerfStatsLevel::Disable);
    let mut options = ReadOptions::default();
    options.set_iterate_range(rocksdb::PrefixRange(prefix));
    options.fill_cache(false);
    options
}

fn explain(dir: &Path, error: rocksdb::Error) -> anyhow::Error {
    let text = error.to_string();
    let gone = text.contains("No such file") || text.contains("does not exist");
    if error.kind() == ErrorKind::Corruption || gone {
        return Damaged::state(dir, text).into();
    }
    anyhow::anyhow!("RocksDB in {}: {text}", dir.display())
}
