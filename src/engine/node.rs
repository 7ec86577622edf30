//! An open data directory: any number of readers, and at most one writer.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, anyhow};
use parking_lot::{Mutex, RwLock};

use super::apply::catch_up;
use super::writer::{Tail, Writer};
use super::{DataDir, replay, settings};
use crate::config::Config;
use crate::deltas::{Log, Segments, Tip};
use crate::fault::Damaged;
use crate::proto::Frame;
use crate::store::{Access, Catalog, Snapshot, Store};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Shares the directory with other readers, unless a crash has left work to do.
    Read,
    Write,
    /// Also rebuilds a state that is too damaged to open.
    Mend,
}

pub struct Node {
    pub config: Arc<Config>,
    pub(super) live: RwLock<Live>,
    pub(super) log: Option<Mutex<Tail>>,
    /// Held for reading while deltas or checkpoints are read, and for writing while they are pruned.
    pub files: RwLock<()>,
    /// Held while a checkpoint is made or old ones are pruned.
    pub(super) upkeep: Mutex<()>,
    /// Counts drops and rebuilds, after which a table's name may mean another key.
    pub(super) redefinitions: AtomicU64,
    /// Declared last, so that the lock outlasts RocksDB.
    pub dir: DataDir,
}

/// What the last whole commit left.
#[derive(Clone)]
pub(super) struct Live {
    pub store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub segments: Segments,
}

/// The history as of one commit. Nothing that is committed later shows in it.
pub struct View<'a> {
    pub catalog: &'a Catalog,
    pub snapshot: Snapshot<'a>,
    pub segments: &'a Segments,
}

impl Node {
    pub fn open(config: Arc<Config>, mode: Mode) -> Result<Node> {
        if mode == Mode::Read
            && let Some(node) = Self::open_to_read(&config)?
        {
            return Ok(node);
        }
        Self::open_in(DataDir::write(&config.data_dir)?, config, mode)
    }

    /// `None` if a writer has to tidy up first.
    fn open_to_read(config: &Arc<Config>) -> Result<Option<Node>> {
        if !config.data_dir.join("LOCK").exists() {
            return Ok(None);
        }
        let dir = DataDir::read(&config.data_dir)?;
        let tidy = !dir.restoring().exists() && dir.tmp().exists() && dir.deltas().exists();
        let Some(state) = dir.state()?.filter(|_| tidy) else { return Ok(None) };
        let store = Store::open(&state, Access::Read, config.memory)?;
        let (catalog, segments) = (Catalog::load(&store)?, Segments::find(&dir.deltas())?);
        let logged = segments.all().last().map_or(0, |segment| segment.last);
        let behind = catalog.progress.sequence < logged.max(Log::head(&dir.deltas()));
        if behind || !settings::retuned(config, &catalog).is_empty() {
            return Ok(None);
        }
        Ok(Some(Node::new(Arc::clone(config), dir, store, catalog, segments, None)))
    }

    pub fn open_in(dir: DataDir, config: Arc<Config>, mode: Mode) -> Result<Node> {
        let memory = config.memory;
        let recover = |store: Store| {
            let mut catalog = Catalog::load(&store)?;
            let log = Log::open(&dir.deltas(), Tip::from(&catalog.progress))?;
            catch_up(&store, &mut catalog, &log.segments, log.tip.sequence, memory)?;
            store.delete_tables_other_than(&catalog)?;
            anyhow::Ok((store, catalog, log))
        };
        let replayed = || {
            let segments = Segments::find(&dir.deltas())?;
            let last = segments.all().last().map_or(0, |segment| segment.last);
            let store =
                replay::replay(&dir, &segments, last.max(Log::head(&dir.deltas())), memory)?;
            let store = replay::install(&dir, store.store, memory)?;
            dir.remove_states(|path| path != store.dir)?;
            recover(store)
        };
        let opened =
            dir.state()?.map(|state| Store::open(&state, Access::Write, memory).and_then(recover));
        let (store, catalog, log) = match opened {
            Some(Err(damage)) if mode == Mode::Mend && crate::fault::is_damage(&damage) => {
                let what = damage.downcast_ref::<Damaged>().map_or("", |damage| &damage.what);
                tracing::warn!("the state cannot be opened, and is being replayed: {what}");
                replayed()?
            }
            Some(opened) => opened?,
            None => replayed()?,
        };
        let node = Node::new(config, dir, store, catalog, log.segments.clone(), Some(log));
        let tables = settings::retuned(&node.config, &node.catalog());
        if !tables.is_empty() {
            node.writer()?.commit_frame(Frame { tables, ..Frame::default() })?;
        }
        Ok(node)
    }

    fn new(
        config: Arc<Config>,
        dir: DataDir,
        store: Store,
        catalog: Catalog,
        segments: Segments,
        log: Option<Log>,
    ) -> Node {
        Node {
            config,
            live: RwLock::new(Live {
                store: Arc::new(store),
                catalog: Arc::new(catalog),
                segments,
            }),
            log: log.map(|log| Mutex::new(Tail { log, failure: None })),
            files: RwLock::new(()),
            upkeep: Mutex::new(()),
            redefinitions: AtomicU64::new(0),
            dir,
        }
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
        let Live { store, catalog, segments } = guard.clone();
        // Taken under the lock, so that a dropped table's rows are still in it.
        let snapshot = store.snapshot();
        drop(guard);
        read(&View { catalog: &catalog, snapshot, segments: &segments })
    }

    /// Waits for the writer. Ingestion stands still for as long as it is held.
    pub fn writer(&self) -> Result<Writer<'_>> {
        let log =
            self.log.as_ref().ok_or_else(|| anyhow!("the data directory is open for reading"))?;
        Writer::new(self, log.lock())
    }

    /// Why nothing more can be written, if so.
    pub fn failure(&self) -> Option<String> {
        self.log.as_ref()?.try_lock()?.failure.clone()
    }

    /// Leaves the state in order, for a command that nobody is waiting to restart.
    pub fn close(&self) -> Result<()> {
        self.flush()?;
        self.writer().map_or(Ok(()), |_writer| self.store().finish_overdue_compaction())
    }

    /// Writes the memtables out, so that the next start has nothing to replay.
    pub fn flush(&self) -> Result<()> {
        match self.writer() {
            Ok(_writer) => self.store().flush(),
            Err(_) => Ok(()),
        }
    }
}
