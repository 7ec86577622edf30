//! Opens a data directory, finishing whatever a crash left undone.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};

use super::apply::catch_up;
use super::node::{Live, Node, Tail};
use super::peers::{self, Cuts};
use super::{DataDir, replay};
use crate::backup::{Archive, Checkpoints, Remote};
use crate::catalog::{Catalog, settings};
use crate::config::Config;
use crate::deltas::{Log, Segments, Shut, Tip};
use crate::error::Damaged;
use crate::model::shard::Shards;
use crate::proto::Frame;
use crate::store::{Access, Store};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Shares the directory with other readers, unless a crash has left work to do.
    Read,
    Write,
    /// Also rebuilds a state that is too damaged to open.
    Mend,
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
        check_is_all_here(&dir, config, &catalog)?;
        let behind = catalog.progress.sequence < logged.max(Log::head(&dir.deltas()));
        if behind || !settings::reconfigured(config, &catalog).is_empty() {
            return Ok(None);
        }
        Ok(Some(Node::new(Arc::clone(config), dir, store, catalog, segments, None, None)))
    }

    pub fn open_in(dir: DataDir, config: Arc<Config>, mode: Mode) -> Result<Node> {
        let (memory, url) =
            (config.memory, config.backup.url.as_ref().filter(|_| config.cluster.is_some()));
        let archive = url.map(|url| Remote::new(url, &config.backup.options)).transpose()?;
        let archive = archive.map(|it| Arc::new(Archive::new(it)));
        let recover = |store: Store| {
            let mut catalog = Catalog::load(&store)?;
            let mut log = Log::open(&dir.deltas(), Tip::from(&catalog.progress))?;
            log.segments.archive = archive.clone().map(|it| it as _);
            catch_up(&store, &mut catalog, &log.segments, log.tip.sequence, memory)?;
            store.delete_tables_other_than(&catalog.ids())?;
            anyhow::Ok((store, catalog, log))
        };
        let replayed = || {
            let segments = Segments::find(&dir.deltas())?;
            let last = segments.all().last().map_or(0, |segment| segment.last);
            let (last, mut checkpoints) =
                (last.max(Log::head(&dir.deltas())), Checkpoints::new(dir.checkpoints()));
            checkpoints.elsewhere = archive.clone().map(|it| it as _);
            // A cluster's node waits to be given its shards.
            let wanted = archive.as_ref().map(|_| Shards::new());
            let store =
                replay::replay(&dir, (&checkpoints, &segments), last, wanted.as_ref(), memory)?;
            let store = replay::install(&dir, store.store, memory)?;
            dir.remove_states(|path| path != store.dir)?;
            recover(store)
        };
        let opened =
            dir.state()?.map(|state| Store::open(&state, Access::Write, memory).and_then(recover));
        let (store, catalog, log) = match opened {
            Some(Err(damage)) if mode == Mode::Mend && crate::error::is_damage(&damage) => {
                let what = damage.downcast_ref::<Damaged>().map_or("", |damage| &damage.what);
                tracing::warn!("the state cannot be opened, and is being replayed: {what}");
                replayed()?
            }
            Some(opened) => opened?,
            None => replayed()?,
        };
        check_is_all_here(&dir, &config, &catalog)?;
        let node = Node::new(config, dir, store, catalog, log.segments.clone(), Some(log), archive);
        // A cluster's settings are its owner's, and a restore may have more frames to take first.
        if node.config.cluster.is_none() && !node.dir.restoring().exists() {
            node.take_on_settings()?;
        }
        Ok(node)
    }

    /// Logs how the configuration now differs for the tables.
    pub fn take_on_settings(&self) -> Result<()> {
        let tables = settings::reconfigured(&self.config, &self.catalog());
        if tables.is_empty() {
            Ok(())
        } else {
            self.writer()?.commit_frame(Frame { tables, ..Frame::default() })
        }
    }

    fn new(
        config: Arc<Config>,
        dir: DataDir,
        store: Store,
        mut catalog: Catalog,
        segments: Segments,
        log: Option<Log>,
        archive: Option<Arc<Archive>>,
    ) -> Node {
        let (store, cuts) = (Arc::new(store), Cuts::default());
        if catalog.progress.is_split() && archive.is_some() {
            cuts.add(peers::cut(&store, &catalog));
        }
        let elsewhere = peers::gather(None, &store, &mut catalog);
        Node {
            gate: RwLock::new(config.cluster.as_ref().map(|_| Arc::new(Shut) as _)),
            config,
            live: RwLock::new(Live { store, catalog: Arc::new(catalog), segments, elsewhere }),
            archive,
            peers: OnceLock::new(),
            cuts,
            cleaned: Mutex::new(0),
            log: log.map(|log| Mutex::new(Tail { log, failure: None })),
            files: RwLock::new(()),
            upkeep: Mutex::new(()),
            implying: Mutex::new(()),
            awaiting_writer: AtomicU64::new(0),
            redefinitions: AtomicU64::new(0),
            dir,
        }
    }
}

fn check_is_all_here(dir: &DataDir, config: &Config, catalog: &Catalog) -> Result<()> {
    anyhow::ensure!(
        !catalog.progress.is_split() || config.cluster.is_some() || dir.restoring().exists(),
        "{} holds only a part of a cluster's history\nhint: give it its [cluster] again. For all of the history on one \
         node, `zipper restore` the backup into an empty --data-dir",
        dir.root.display()
    );
    Ok(())
}
