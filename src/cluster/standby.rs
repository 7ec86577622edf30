//! A data directory that follows the owner's.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::journal::{Foreign, Journal, LARGEST, Replica};
use crate::backup::{self, Checkpoints, Download, Remote, frames_after, sound_head};
use crate::config::Config;
use crate::deltas::{Frames, Log, RawFrame, Tip};
use crate::disk;
use crate::engine::{DataDir, Mode, Node};
use crate::failpoint::step;
use crate::ops::forget::cleaner::Cleaner;
use crate::proto::action::Kind::{Cleaned, CleanedHere, CleanedUnbacked};

/// How many bytes of frames are appended before they are applied.
const TOGETHER: u64 = 256 << 20;

/// The backup no longer has the frames that this directory lacks, or not as they were.
#[derive(Debug, thiserror::Error)]
#[error("it is too far behind the cluster")]
pub struct Stale;

pub struct Standby<'a> {
    node: &'a Node,
    remote: &'a Remote,
}

/// Says that the directory is a copy of this cluster's history, and so may be emptied.
fn badge(dir: &DataDir, config: &Config) -> (PathBuf, String) {
    let (name, url) = (config.cluster.as_ref().map(|it| &it.name), config.backup.url.as_ref());
    (dir.root.join("CLUSTER"), serde_json::json!({"name": name, "backup": url}).to_string())
}

pub fn mark_as_copy(dir: &DataDir, config: &Config) -> Result<()> {
    let (path, text) = badge(dir, config);
    if is_copy(dir, config) { Ok(()) } else { disk::write_whole(&path, text.as_bytes()) }
}

pub fn is_copy(dir: &DataDir, config: &Config) -> bool {
    let (path, text) = badge(dir, config);
    std::fs::read(path).is_ok_and(|it| it == text.as_bytes())
}

/// Replaces all that the directory holds with the backup. Of a split history it takes no shard.
pub fn fill(dir: DataDir, config: &Arc<Config>, remote: &Remote) -> Result<Node> {
    tracing::info!("copying the history from {}", remote.url);
    disk::write_whole(&dir.restoring(), b"")?;
    dir.empty()?;
    let (deltas, checkpoints) = (&dir.deltas(), &Checkpoints::new(dir.checkpoints()));
    let newest = sound_head(remote)?.and_then(|it| it.checkpoints.last().copied());
    match newest
        .map(|at| backup::manifest(remote, at))
        .transpose()?
        .filter(|it| it.shard_count.is_some())
    {
        Some(manifest) => {
            checkpoints.publish(&manifest)?;
            Log::inherit(deltas, &manifest.segments, manifest.sequence)?;
        }
        None => {
            let report = &mut |text| tracing::warn!("{text}");
            Download { remote, deltas, checkpoints, up_to_damage: false, report }.run()?;
            // After an erasure, the deltas no longer follow on from the checkpoints before it.
            let promised = sound_head(remote)?.map(|it| it.checkpoints).unwrap_or_default();
            ensure!(
                checkpoints.sequences()? == promised,
                "the backup's checkpoints changed while they were being copied"
            );
        }
    }
    let node = Node::open_in(dir, Arc::clone(config), Mode::Write)?;
    node.flush()?;
    mark_as_copy(&node.dir, config)?;
    step("standby filled");
    std::fs::remove_file(node.dir.restoring())?;
    disk::sync_dir(&node.dir.root)?;
    Ok(node)
}

/// Gives a restored directory the commits that had reached the journal, and not yet the backup.
pub fn follow_journal(node: &Node, remote: Remote) -> Result<()> {
    let journal = Journal { store: remote, tmp: node.dir.tmp(), largest: LARGEST };
    let mut replica = Standby::new(node, &journal.store);
    while journal.marks()?.term > 0 {
        journal.locate(&mut replica)?;
        if journal.follow(&mut replica)?.is_some() {
            break;
        }
    }
    Ok(())
}

impl<'a> Standby<'a> {
    pub fn new(node: &'a Node, remote: &'a Remote) -> Self {
        Standby { node, remote }
    }

    /// The record of a cleaning ends with such a frame, so this directory must be clean before it.
    fn ends_cleaning(frame: &RawFrame) -> Result<bool> {
        if !frame.header.spans.is_empty() {
            return Ok(false);
        }
        let mut actions = frame.frame()?.operation.into_iter().flat_map(|it| it.actions);
        Ok(actions
            .any(|it| matches!(it.kind, Some(Cleaned(_) | CleanedHere(_) | CleanedUnbacked(_)))))
    }

    /// Puts a commit of several frames in a file, as it can have any size. `None` if its end does not come.
    fn stage(&self, first: RawFrame, rest: &mut Frames) -> Result<Option<File>> {
        let (mut out, mut tip) =
            (BufWriter::new(disk::temporary(&self.node.dir.tmp())?), self.tip());
        for frame in [Ok(first)].into_iter().chain(rest) {
            let frame = frame?;
            check(std::mem::replace(&mut tip, (&frame).into()), &frame)?;
            frame.write(&mut out)?;
            if !frame.header.continued {
                out.rewind()?;
                return Ok(Some(out.into_inner()?));
            }
        }
        Ok(None)
    }
}

fn check(tip: Tip, next: &RawFrame) -> Result<()> {
    ensure!(tip.precedes(next), Foreign);
    ensure!(next.header.original.is_none(), Stale);
    Ok(())
}

impl Replica for Standby<'_> {
    fn tip(&self) -> Tip {
        self.node.segments().1
    }

    fn take(&mut self, frames: &mut Frames) -> Result<()> {
        let (node, mut frames) = (self.node, frames.peekable());
        while let Some(first) = frames.next().transpose()? {
            let mut tip = self.tip();
            check(tip, &first)?;
            if Standby::ends_cleaning(&first)? {
                Cleaner { node, go_on: &|_| Ok(()) }.standby()?;
            }
            if first.header.continued {
                let Some(commit) = self.stage(first, &mut frames)? else { break };
                node.writer()?.follow(&mut RawFrame::all(commit))?;
                continue;
            }
            // A failure in the middle of an append would stop the writer, so it ends before anything odd.
            let (mut size, mut next) = (0, Some(first));
            node.writer()?.follow(&mut std::iter::from_fn(|| {
                let is_plain = |it: &RawFrame| {
                    check(tip, it).is_ok()
                        && !it.header.continued
                        && Standby::ends_cleaning(it).is_ok_and(|ends| !ends)
                };
                let frame = next.take().or_else(|| {
                    frames.next_if(|it| size < TOGETHER && it.as_ref().is_ok_and(is_plain))?.ok()
                })?;
                (tip, size) = (Tip::from(&frame), size + frame.size());
                Some(Ok(frame))
            }))?;
        }
        Ok(())
    }

    fn follow_backup(&mut self) -> Result<(u64, u64)> {
        let (head, tip) = (sound_head(self.remote)?.unwrap_or_default(), self.tip());
        if head.sequence > tip.sequence {
            let Some(mut frames) = frames_after(self.remote, tip.sequence)? else { bail!(Stale) };
            self.take(&mut frames)?;
        }
        Ok((head.sequence, head.checksum))
    }
}
