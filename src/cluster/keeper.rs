//! Keeps a node of a split history holding the shards that it should, and no more files than it needs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use crate::backup::{self, Checkpoints, Remote, sound_head};
use crate::disk;
use crate::engine::{Node, reshape};
use crate::error::is_damage;
use crate::model::shard::{Shards, show};
use crate::proto::BackupHead;
use crate::service::Instance;

const GLANCE: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// Dropping it ends its thread.
pub struct Keeper {
    wanted: Arc<Mutex<Option<Shards>>>,
    instance: Arc<Instance>,
    /// The backup's first frame, and that of the newest segment, when the state was last flushed.
    flushed: Mutex<(u64, u64)>,
}

impl Keeper {
    pub fn start(instance: &Arc<Instance>) -> Keeper {
        let keeper = Keeper {
            wanted: Arc::default(),
            instance: Arc::clone(instance),
            flushed: Mutex::default(),
        };
        let (orders, instance) = (Arc::downgrade(&keeper.wanted), Arc::clone(instance));
        std::thread::spawn(move || {
            let (node, mut failed) = (&instance.node, None::<(Instant, String)>);
            while let Some(wanted) = orders.upgrade().map(|it| it.lock().clone()) {
                let is_due = failed.as_ref().is_none_or(|(when, _)| when.elapsed() >= RETRY_AFTER);
                let progress = &node.catalog().progress;
                if let Some(wanted) =
                    wanted.filter(|it| is_due && progress.is_split() && *it != progress.held())
                {
                    let last = failed.take().map(|(_, problem)| problem);
                    failed = hold(node, &wanted)
                        .err()
                        .map(|error| (Instant::now(), format!("{error:#}")));
                    if let Some((_, problem)) = failed
                        .as_ref()
                        .filter(|it| Some(&it.1) != last.as_ref() && node.failure().is_none())
                    {
                        tracing::warn!(
                            "cannot come to hold shards {}, and tries again: {problem}",
                            show(&wanted)
                        );
                    }
                }
                std::thread::sleep(GLANCE);
            }
        });
        keeper
    }

    pub fn want(&self, wanted: Option<Shards>) {
        *self.wanted.lock() = wanted;
    }

    /// Leaves to the backup the deltas that it has. The node must have every frame that `head` tells of.
    pub fn shed(&self, head: &BackupHead) -> Result<()> {
        let node = &self.instance.node;
        let mut writer = node.writer()?;
        let now = (head.first, node.segments().0.all().last().map_or(0, |it| it.first));
        // A restart must need none of those that go.
        if *self.flushed.lock() != now {
            node.store().flush()?;
            *self.flushed.lock() = now;
        }
        writer.change_log(|log| log.leave_to_archive(head.first, head.sequence))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.instance.node.archive.iter().for_each(|it| it.close());
    }
}

fn hold(node: &Node, wanted: &Shards) -> Result<()> {
    let gained = wanted - &node.catalog().progress.held();
    if !gained.is_empty() {
        tracing::info!("fetching shards {}", show(&gained));
        // The owner's list is the one that the backup's follows.
        let upkeep = node.upkeep.lock();
        if node.peers.get().is_none() {
            copy_manifests(&node.cluster_archive()?.remote, &node.checkpoints())?;
        }
        drop(upkeep);
    }
    reshape::hold(node, wanted)?;
    tracing::info!(
        "this node holds shards {}",
        if wanted.is_empty() { "none".into() } else { show(wanted) }
    );
    Ok(())
}

/// Makes these checkpoints the backup's, with none of their files.
pub fn copy_manifests(remote: &Remote, checkpoints: &Checkpoints) -> Result<()> {
    let there = sound_head(remote)?.unwrap_or_default().checkpoints;
    for &at in &there {
        let manifest = match backup::manifest(remote, at) {
            // The remedy is a newer checkpoint, which it must not hold up.
            Err(damage) if is_damage(&damage) => continue,
            manifest => manifest?,
        };
        if checkpoints.manifest(at).ok().as_ref() != Some(&manifest) {
            checkpoints.publish(&manifest)?;
        }
    }
    checkpoints.remove(&Vec::from_iter(
        checkpoints.sequences()?.into_iter().filter(|at| !there.contains(at)),
    ))?;
    disk::remove_dir(&checkpoints.files())
}
