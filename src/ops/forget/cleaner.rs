//! Takes what has been erased or purged out of the data directory and the backup.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::frames::Scrubber;
use super::state;
use crate::backup::Copy;
use crate::deltas::Log;
use crate::engine::{Node, upkeep};
use crate::failpoint::step;
use crate::parallel::in_parallel;
use crate::proto::{Action, Operation, action};

/// How long the readers of the old state are given, before its files go from under them.
const READERS_PATIENCE: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(100);

/// No other operation may run meanwhile.
pub struct Cleaner<'a> {
    pub node: &'a Node,
    /// Is told what is being done, and may stop it.
    pub go_on: &'a (dyn Fn(&'static str) -> Result<()> + Sync),
}

impl Cleaner<'_> {
    pub fn data_directory(&self) -> Result<()> {
        let catalog = self.node.catalog();
        let cleanings = &catalog.progress.cleanings;
        let due = cleanings.iter().rfind(|it| it.done_here != Some(catalog.progress.epoch));
        let Some(last) = due.map(|cleaning| cleaning.sequence()) else { return Ok(()) };
        let node = self.node;
        std::thread::scope(|scope| {
            let others = scope.spawn(|| node.peers.get().map(|peers| peers.clean(last)));
            self.files(last, || {
                while !others.is_finished() {
                    (self.go_on)("waiting for the other nodes")?;
                    std::thread::sleep(GLANCE);
                }
                node.writer()?.operate(Operation::default())?;
                upkeep::checkpoint(node).map(|it| it.sequence)
            })
        })?;
        self.record(action::Kind::CleanedHere(last))
    }

    /// Finishes the cleanings in a directory that takes no frame of its own.
    pub fn standby(&self) -> Result<()> {
        let node = self.node;
        let last = node.catalog().progress.cleanings.last().map_or(0, |it| it.sequence());
        if last <= *node.cleaned.lock() {
            return Ok(());
        }
        tracing::info!("finishing an erasure or a purge in this node's files");
        // Those are left from when it was the owner.
        let catalog = node.catalog();
        let mut tables = catalog.progress.cleanings.iter().flat_map(|it| &it.tables);
        tables.try_for_each(|table| crate::disk::remove_dir(&node.dir.row_indexes(table)))?;
        self.files(last, || {
            upkeep::remove_checkpoints_before(node, u64::MAX)?;
            match node.catalog().progress.is_split() {
                true => node.writer()?.change_log(Log::finish_segment).map(|()| 0),
                false => upkeep::checkpoint(node).map(|it| it.sequence),
            }
        })
    }

    /// Finishes here the cleanings up to frame `last`. `renew` makes the one checkpoint that is kept. That
    /// is known by its frame, so it must see to it that the old state has none at the newest.
    fn files(&self, last: u64, renew: impl FnOnce() -> Result<u64>) -> Result<()> {
        let node = self.node;
        let mut cleaned = node.cleaned.lock();
        let old = node.store();
        (self.go_on)("rewriting the state")?;
        state::replace(node, &|| (self.go_on)("rewriting the state"))?;
        let replaced = Instant::now();
        (self.go_on)("making a checkpoint")?;
        let kept = renew()?;
        while Arc::strong_count(&old) > 1 && replaced.elapsed() < READERS_PATIENCE {
            (self.go_on)("waiting for a command that is reading")?;
            std::thread::sleep(GLANCE);
        }
        drop(old);
        self.remove_older(kept)?;

        node.read(|view| {
            let (scrubber, tmp) = (Scrubber::new(&node.config, view)?, node.dir.tmp());
            let segments = Vec::from_iter(view.segments.all().filter(|it| it.first <= last));
            let cores = crate::parallel::cores();
            in_parallel(&mut vec![(); cores.min(4)], segments.len(), |(), nth| {
                (self.go_on)("rewriting the deltas")?;
                view.segments.rewrite(segments[nth], &tmp, &|frame| scrubber.scrub(frame))
            })
        })?;
        *cleaned = last;
        Ok(())
    }

    fn remove_older(&self, kept: u64) -> Result<()> {
        let node = self.node;
        let _files = loop {
            match node.files.try_write_for(GLANCE) {
                Some(files) => break files,
                None => (self.go_on)("waiting for a command that is reading")?,
            }
        };
        node.dir.remove_states(|path| path != node.store().dir)?;
        upkeep::remove_checkpoints_before(node, kept)?;
        step("old checkpoints removed");
        Ok(())
    }

    pub fn backup(&self, backup: &Copy) -> Result<()> {
        let (node, go_on) = (self.node, || (self.go_on)("rewriting the backup"));
        let _files = node.files.read_recursive();
        go_on().and_then(|()| node.confirm())?;
        backup.upload_deltas(|| node.segments())?;
        upkeep::mirror(node, backup)?;
        node.read(|view| {
            let scrubber = Scrubber::new(&node.config, view)?;
            backup.rewrite_deltas(scrubber.last, &|frame| scrubber.scrub(frame), &go_on)
        })
    }

    pub fn record(&self, done: action::Kind) -> Result<()> {
        self.node.writer()?.act([Action::on("", done)])
    }
}
