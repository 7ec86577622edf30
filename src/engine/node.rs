//! An open data directory: any number of readers, and at most one writer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use parking_lot::{Mutex, RwLock};

use super::DataDir;
use crate::catalog::Catalog;
use crate::config::Config;
use crate::deltas::{Gate, Log, Segments, Tip};
use crate::read::View;
use crate::store::Store;

pub struct Node {
    pub config: Arc<Config>,
    pub(super) live: RwLock<Live>,
    pub(super) log: Option<Mutex<Tail>>,
    /// Held for reading while deltas or checkpoints are read, and for writing while they are pruned.
    pub files: RwLock<()>,
    /// Held while a checkpoint is made or old ones are pruned.
    pub(super) upkeep: Mutex<()>,
    /// Held while implied changes are worked out.
    pub implying: Mutex<()>,
    /// Counts drops and rebuilds, after which a table's name may mean another key.
    pub redefinitions: AtomicU64,
    /// In a cluster.
    pub gate: RwLock<Option<Arc<dyn Gate>>>,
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
}

impl Node {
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
        let Live { store, catalog, segments } = guard.clone();
        // Taken under the lock, so that a dropped table's rows are still in it.
        let snapshot = store.snapshot();
        drop(guard);
        read(&View { catalog: &catalog, snapshot, segments: &segments })
    }

    /// Fails if another node has taken this one's place. Call it before changing what others read.
    pub fn confirm(&self) -> Result<()> {
        let gate = self.gate.read().clone();
        gate.map_or(Ok(()), |gate| gate.confirm())
    }

    pub fn is_writable(&self) -> bool {
        self.log.is_some()
    }

    /// Why nothing more can be written, if so.
    pub fn failure(&self) -> Option<String> {
        self.log.as_ref()?.try_lock()?.failure.clone()
    }
}
