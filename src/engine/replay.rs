//! Builds a state from a checkpoint and the deltas, without reading the live one.

use anyhow::{Context, Result};

use super::DataDir;
use super::apply::catch_up;
use crate::backup::Checkpoints;
use crate::catalog::Catalog;
use crate::deltas::Segments;
use crate::disk;
use crate::error::Damaged;
use crate::failpoint::step;
use crate::model::shard::Shards;
use crate::store::{Access, Store};

/// A state in a scratch directory, which goes when it is closed.
pub struct Replayed {
    pub store: Store,
    pub catalog: Catalog,
    /// The checkpoint that it started from, or `None` for the first frame.
    pub checkpoint: Option<u64>,
}

/// Starts from the newest sound checkpoint. Any will do for any rewind, since a checkpoint holds
/// each key's changes and not just its versions.
///
/// Of a split history it has at least the `wanted` shards, or with `None` all.
pub fn replay(
    dir: &DataDir,
    (checkpoints, segments): (&Checkpoints, &Segments),
    last: u64,
    wanted: Option<&Shards>,
    memory: usize,
) -> Result<Replayed> {
    let mut newest_first = checkpoints.sequences()?.into_iter().rev().filter(|&at| at <= last);
    let mut damage = None;
    let (scratch, checkpoint) = loop {
        let scratch = dir.scratch_state();
        let Some(sequence) = newest_first.next() else { break (scratch, None) };
        match checkpoints.unpack(sequence, &scratch, wanted) {
            Ok(()) => break (scratch, Some(sequence)),
            Err(error) => {
                let _ = std::fs::remove_dir_all(&scratch);
                let found: Damaged = error.downcast()?;
                tracing::warn!(
                    "{} is damaged, so an older checkpoint is tried: {}",
                    found.file.display(),
                    found.what
                );
                damage.get_or_insert(found);
            }
        }
    };
    let pruned = segments.all().next().map_or(last, |oldest| oldest.first - 1);
    if checkpoint.is_none() && pruned > 0 {
        let missing = || match checkpoints.files().exists() {
            true => Damaged::checkpoint(&checkpoints.manifest_path(pruned), "the file is missing"),
            false => segments.missing(1),
        };
        return Err(damage.unwrap_or_else(missing).into());
    }
    let store = Store::open(&scratch, Access::Create, memory)?;
    store.remove_when_closed();
    let mut catalog = Catalog::load(&store)?;
    catch_up(&store, &mut catalog, segments, last, memory)?;
    Ok(Replayed { store, catalog, checkpoint })
}

/// Makes a replayed state the one that the next start opens.
pub(super) fn install(dir: &DataDir, store: Store, memory: usize) -> Result<Store> {
    let (scratch, live) = (store.close()?, dir.next_state()?);
    step("state replayed");
    let renamed = std::fs::rename(scratch, &live).and_then(|()| disk::sync_dir(&dir.root));
    renamed.with_context(|| format!("cannot create {}", live.display()))?;
    step("state installed");
    Store::open(&live, Access::Write, memory)
}
