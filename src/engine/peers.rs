//! What the writer of a split history needs of the other nodes, and keeps for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use crate::catalog::Catalog;
use crate::error::Incomplete;
use crate::model::shard::{Shards, show};
use crate::proto::{CheckpointFile, Holding, Scan, Scanned, Shard};
use crate::store::{Cut, Elsewhere, Store};

/// For this long older cuts are kept for an owner that has fallen silent.
const UNCLAIMED: Duration = Duration::from_secs(15);

pub trait Peers: Send + Sync {
    /// Waits until the shards that `own` lacks have got as far. Returns the counts of those that have,
    /// and the way to read all, which keeps the frame readable on every node.
    fn gather(&self, own: Cut) -> (Vec<Shard>, Arc<dyn Elsewhere>);

    /// Has those shards' parts of a checkpoint put in the backup.
    fn save(&self, frame: u64, shards: &Shards, cleaned: u64) -> Result<Vec<CheckpointFile>>;

    /// Has the nodes that answer finish the cleanings up to this frame. The others do when they return.
    fn clean(&self, last: u64);
}

/// Keeps a part of a table from being read as if it were all of it.
struct Nowhere(Shards);

impl Elsewhere for Nowhere {
    fn scan(&self, _: Scan) -> Result<Scanned> {
        Err(Incomplete(show(&self.0)).into())
    }
}

pub fn cut(store: &Arc<Store>, catalog: &Catalog) -> Cut {
    let progress = &catalog.progress;
    Cut::new(Arc::clone(store), progress.sequence, progress.shard_count(), progress.held())
}

/// Completes the catalog of a commit, and returns where its timelines are if not in the store.
pub(super) fn gather(
    peers: Option<&dyn Peers>,
    store: &Arc<Store>,
    catalog: &mut Catalog,
) -> Option<Arc<dyn Elsewhere>> {
    let lacking = catalog.progress.lacking();
    let gathered = peers.filter(|_| !lacking.is_empty()).map(|it| it.gather(cut(store, catalog)));
    let (mut counts, elsewhere) =
        gathered.map_or((Vec::new(), None), |(counts, it)| (counts, Some(it)));
    catalog.missing = &lacking - &counts.iter().map(|it| it.number).collect();
    // Old counts spare the metrics a dip.
    counts.extend(
        catalog.elsewhere.iter().filter(|it| catalog.missing.contains(&it.number)).cloned(),
    );
    catalog.elsewhere = Arc::new(counts);
    if catalog.missing.is_empty() {
        elsewhere
    } else {
        Some(Arc::new(Nowhere(catalog.missing.clone())))
    }
}

#[derive(Default)]
pub struct Cuts {
    /// Oldest first.
    all: Mutex<Vec<Arc<Cut>>>,
    claimed: Mutex<Option<Instant>>,
}

impl Cuts {
    pub(super) fn add(&self, cut: Cut) {
        let (is_read, mut all) =
            (self.claimed.lock().is_some_and(|it| it.elapsed() < UNCLAIMED), self.all.lock());
        all.retain(|it| is_read && it.frame != cut.frame);
        all.push(Arc::new(cut));
    }

    /// The owner has `pinned` these frames, and will never ask for an earlier one than the newest of them.
    pub fn claim(&self, pinned: &[u64]) {
        *self.claimed.lock() = Some(Instant::now());
        let mut all = self.all.lock();
        let newest = all.last().map(|it| it.frame);
        let least = pinned.iter().copied().max().or(newest).min(newest);
        all.retain(|it| pinned.contains(&it.frame) || Some(it.frame) >= least);
    }

    pub fn clear(&self) {
        self.all.lock().clear();
    }

    pub fn at(&self, frame: u64) -> Result<Arc<Cut>> {
        let found = self.all.lock().iter().find(|it| it.frame == frame).cloned();
        found.ok_or_else(|| anyhow::anyhow!("this node cannot be read at frame {frame}"))
    }

    pub fn list(&self) -> Vec<Holding> {
        let holding =
            |cut: &Cut| Holding { frame: cut.frame, shards: cut.shards.iter().copied().collect() };
        self.all.lock().iter().map(|cut| holding(cut)).collect()
    }
}
