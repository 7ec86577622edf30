//! An open data directory: any number of readers, and at most one writer.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};

use super::DataDir;
use super::peers::{Cuts, Peers};
use crate::backup::{Archive, Checkpoints};
use crate::catalog::Catalog;
use crate::config::Config;
use crate::deltas::{Gate, Log, Segments, Tip};
use crate::read::View;
use crate::store::{Elsewhere, Store};

pub struct Node {
    pub config: Arc<Config>,
    pub(super) live: RwLock<Live>,
    pub(super) log: Option<Mutex<Tail>>,
    /// How many threads are waiting for `log`.
    pub(super) awaiting_writer: AtomicU64,
    /// Held for reading while deltas or checkpoints are read, and for writing while they are pruned.
    pub files: RwLock<()>,
    /// Held while a checkpoint is made or old ones are pruned.
    pub upkeep: Mutex<()>,
    /// Held while another state is built to replace the live one. It has the last cleaning that this
    /// process has finished here.
    pub cleaned: Mutex<u64>,
    /// Held while implied changes are worked out.
    pub implying: Mutex<()>,
    /// Counts drops and rebuilds, after which a table's name may mean another key.
    pub redefinitions: AtomicU64,
    /// In a cluster.
    pub gate: RwLock<Option<Arc<dyn Gate>>>,
    pub archive: Option<Arc<Archive>>,
    /// Once it is the owner.
    pub peers: OnceLock<Arc<dyn Peers>>,
    /// Until then, what the owner may read here.
    pub cuts: Cuts,
    /// Declared last, so that the lock outlasts RocksDB.
    pub dir: DataDir,
}

pub(super) struct Tail {
    pub log: Log,
    /// After a failed write, only a restart can tell what reached the disk.
    pub failure: Option<String>,
}

/// What the last whole commit left.
#[derive(Clone)]
pub(super) struct Live {
    pub store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub segments: Segments,
    /// Where the timelines are, if the state lacks some shards.
    pub elsewhere: Option<Arc<dyn Elsewhere>>,
}

impl Node {
    pub fn cluster_archive(&self) -> Result<&Archive> {
        self.archive.as_deref().ok_or_else(|| anyhow::anyhow!("there is no cluster"))
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.live.read().catalog)
    }

    pub fn store(&self) -> Arc<Store> {
        Arc::clone(&self.live.read().store)
    }

    /// The log, and the last frame of it that has been applied.
    pub fn segments(&self) -> (Segments, Tip) {
        let live = self.live.read();
        (live.segments.clone(), Tip::from(&live.catalog.progress))
    }

    pub fn read<T>(&self, read: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let guard = self.live.read();
        let Live { store, catalog, segments, elsewhere } = guard.clone();
        // Taken under the lock, so that a dropped table's rows are still in it.
        let snapshot = store.snapshot_with(elsewhere);
        drop(guard);
        read(&View { catalog: &catalog, snapshot, segments: &segments })
    }

    /// Fails if another node has taken this one's place. Call it before changing what others read.
    pub fn confirm(&self) -> Result<()> {
        let gate = self.gate.read().clone();
        gate.map_or(Ok(()), |gate| gate.confirm())
    }

    pub fn checkpoints(&self) -> Checkpoints {
        let mut checkpoints = Checkpoints::new(self.dir.checkpoints());
        checkpoints.elsewhere =
            self.archive.clone().filter(|_| self.catalog().progress.is_split()).map(|it| it as _);
        checkpoints
    }

    /// Gives the nodes a moment to answer for every shard.
    pub fn await_shards(&self, patience: Duration) -> Result<()> {
        let began = Instant::now();
        while !self.catalog().missing.is_empty() && began.elapsed() < patience {
            self.confirm()?;
            std::thread::sleep(Duration::from_millis(100));
        }
        self.catalog().check_is_whole()
    }

    pub fn is_writable(&self) -> bool {
        self.log.is_some()
    }

    /// Why nothing more can be written, if so.
    pub fn failure(&self) -> Option<String> {
        self.log.as_ref()?.try_lock()?.failure.clone()
    }
}
