//! What a standby does for its own files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::keeper::{Keeper, copy_manifests};
use crate::backup::{Remote, sound_head};
use crate::deltas::Log;
use crate::engine::{Node, upkeep};
use crate::model::time::now;
use crate::service::Instance;

const UPKEEP_EVERY: Duration = Duration::from_secs(10);

/// A standby's checkpoints are made beside its following, so that they hold up no takeover.
#[derive(Default)]
pub struct Upkeep {
    running: Option<JoinHandle<()>>,
    looked: Option<Instant>,
}

impl Upkeep {
    /// `catch_up` takes the frames that the journal has.
    pub fn start_if_due(
        &mut self,
        instance: &Arc<Instance>,
        (keeper, store): (&Keeper, &Remote),
        catch_up: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_busy = self.running.as_ref().is_some_and(|it| !it.is_finished());
        let every = UPKEEP_EVERY.min(instance.node.config.backup.checkpoint_every.0);
        if is_busy || self.looked.is_some_and(|it| it.elapsed() < every) {
            return Ok(());
        }
        self.looked = Some(Instant::now());
        let (node, head) = (&instance.node, sound_head(store)?.unwrap_or_default());
        // The frames that say what has expired come first.
        catch_up()?;
        if node.catalog().progress.is_split() {
            keeper.shed(&head)?;
            if node.checkpoints().has_files() {
                node.upkeep
                    .try_lock()
                    .map_or(Ok(()), |_upkeep| copy_manifests(store, &node.checkpoints()))?;
            }
        }
        if is_due(node)? {
            let (pruned, instance) = (head.first.saturating_sub(1), Arc::clone(instance));
            self.running = Some(std::thread::spawn(move || {
                if let Err(error) = keep_up(&instance.node, pruned) {
                    tracing::error!("{error:#}");
                }
            }));
        }
        Ok(())
    }
}

fn is_due(node: &Node) -> Result<bool> {
    if !node.catalog().progress.is_split() {
        return upkeep::checkpoint_is_due(node);
    }
    let age = node.segments().0.open().map(|it| now() - it.began);
    Ok(age >= Some(node.config.backup.checkpoint_every.micros()))
}

/// Does here what the owner does with each checkpoint. It has let the deltas up to frame `pruned` expire.
fn keep_up(node: &Node, pruned: u64) -> Result<()> {
    let catalog = node.catalog();
    let trimmed = BTreeSet::from_iter(
        catalog.stored().iter().filter(|it| it.table.horizon.is_some()).map(|it| it.table.id),
    );
    if !trimmed.is_empty() {
        node.store().rewrite_files(&(&catalog.ids() - &trimmed))?;
    }
    if catalog.progress.is_split() {
        return node.writer()?.change_log(Log::finish_segment);
    }
    upkeep::checkpoint(node)?;
    upkeep::prune_files(node, pruned, |_, _, _| Ok(())).map(drop)
}
