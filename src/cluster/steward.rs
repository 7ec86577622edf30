//! The owner's care of the shards.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::keeper::{Keeper, copy_manifests};
use super::placement::{Holdings, Placer};
use super::tenure::Tenure;
use crate::backup::sound_head;
use crate::engine::Node;
use crate::proto::{Action, action};
use crate::service::Instance;

const GLANCE: Duration = Duration::from_millis(100);
const SHED_EVERY: Duration = Duration::from_secs(10);

/// Splits the history if the settings ask for that, and takes the backup's checkpoints as its own.
pub fn begin(node: &Node, keeper: &Keeper) -> Result<()> {
    let (cluster, archive) =
        node.config.cluster.as_ref().zip(node.archive.as_ref()).context("there is no cluster")?;
    match node.catalog().progress.shard_count {
        None if cluster.shards == 1 => return Ok(()),
        None => {
            tracing::info!("splitting the history into {} shards", cluster.shards);
            node.writer()?.act([Action::on("", action::Kind::Split(cluster.shards))])?;
        }
        Some(count) if count != cluster.shards => tracing::warn!(
            "cluster.shards is {}, but the history has {count} shards, and keeps them\nhint: to change their \
             number, `zipper restore` the backup on one node, and make a new cluster of that",
            cluster.shards
        ),
        Some(_) => {}
    }
    node.cuts.clear();
    let _upkeep = node.upkeep.lock();
    copy_manifests(&archive.remote, &node.checkpoints())?;
    keeper.shed(&sound_head(&archive.remote)?.unwrap_or_default())
}

/// Returns once the service has been stopped.
pub fn run(instance: &Instance, tenure: &Tenure, keeper: &Keeper) {
    let (node, began) = (&instance.node, Instant::now());
    let Some((count, cluster)) =
        node.catalog().progress.shard_count.zip(node.config.cluster.as_ref())
    else {
        return;
    };
    let (mut placer, mut shed) = (Placer::new(count, cluster.replace_after.0), began);
    while !instance.is_ending() {
        let (catalog, standbys) = (node.catalog(), tenure.roster.standbys());
        // One that has yet to reach the split holds all, and does not know it.
        let present = standbys.into_iter().filter(|it| it.is_present && it.is_split);
        let mut held = Holdings::from_iter(present.map(|it| (it.node, it.shards)));
        held.insert(tenure.node.clone(), catalog.progress.held());
        let wanted = placer.round(began.elapsed(), &held, !catalog.progress.cleanings.is_empty());
        keeper.want(wanted.get(&tenure.node).cloned());
        tenure.roster.want(wanted);
        if held.values().any(|it| !it.is_disjoint(&catalog.missing)) {
            let _ = node.writer().map(|mut writer| writer.gather());
        }
        if let Some(head) = instance
            .backup
            .as_ref()
            .filter(|_| shed.elapsed() >= SHED_EVERY)
            .and_then(|it| it.head())
        {
            shed = Instant::now();
            let _ = keeper.shed(&head).inspect_err(|error| tracing::error!("{error:#}"));
        }
        std::thread::sleep(GLANCE);
    }
}
