//! Changes which shards a node holds. A copy of the state is edited while the live one goes on.

use anyhow::{Result, ensure};
use prost::Message;

use super::Node;
use super::apply::catch_up;
use super::replay::{Replayed, replay};
use crate::catalog::Catalog;
use crate::disk;
use crate::failpoint::step;
use crate::model::shard::{Filter, Shards};
use crate::store::{Access, Edits, Store, keys};

impl Node {
    /// A copy that shares the live state's files, and goes when it is closed.
    pub fn fork(&self, memory: usize) -> Result<(Store, Catalog)> {
        let (links, scratch) = (tempfile::tempdir_in(self.dir.tmp())?, self.dir.scratch_state());
        let linked = links.path().join("state");
        self.writer().and_then(|_writer| self.store().link_into(&linked))?;
        disk::close_to_others(&linked)?;
        std::fs::rename(linked, &scratch)?;
        let store = Store::open(&scratch, Access::Write, memory)?;
        store.remove_when_closed();
        Catalog::load(&store).map(|catalog| (store, catalog))
    }

    /// Brings a fork up to date, and puts it in the live state's place.
    pub fn rejoin(
        &self,
        (store, mut catalog): (Store, Catalog),
        memory: usize,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        // Ingestion waits only for what arrives during the last of these.
        for _ in 0..2 {
            let (segments, tip) = self.segments();
            go_on()
                .and_then(|()| catch_up(&store, &mut catalog, &segments, tip.sequence, memory))?;
        }
        self.writer()?.adopt(Replayed { store, catalog, checkpoint: None })
    }
}

/// A shard that it lacks is built from the newest checkpoint and the deltas.
pub fn hold(node: &Node, wanted: &Shards) -> Result<()> {
    let (mut cleaned, memory) = (node.cleaned.lock(), node.config.memory / 2);
    let (store, mut catalog) = node.fork(memory)?;
    let (held, count) = (catalog.progress.held(), catalog.progress.shard_count());
    let (gained, lost) = (wanted - &held, &held - wanted);
    let forgotten = catalog.progress.forgotten.clone();
    let go_on = || {
        ensure!(node.catalog().progress.forgotten == forgotten, "an erasure or a purge has begun");
        node.cluster_archive()?.go_on()
    };
    let progress = &mut catalog.progress;
    if !lost.is_empty() {
        store.remove_shards(&Filter::new(count, &lost), &go_on)?;
        progress.shards.retain(|it| wanted.contains(&it.number));
    }
    if !gained.is_empty() {
        let from = (&node.checkpoints(), &node.segments().0);
        let built = replay(&node.dir, from, progress.sequence, Some(&gained), memory)?;
        store.copy_shards(&built.store, &Filter::new(count, &gained), &go_on)?;
        progress.shards.extend(
            built.catalog.progress.shards.into_iter().filter(|it| gained.contains(&it.number)),
        );
        // The checkpoint may be from before a cleaning that is unfinished.
        *cleaned = 0;
    }
    let mut edits = Edits::small(&store);
    edits.set(keys::PROGRESS, Some(&progress.encode_to_vec()))?;
    store.commit(vec![edits])?;
    step("shards changed");
    node.rejoin((store, catalog), memory, &go_on)
}
