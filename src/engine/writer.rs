//! A commit: append, fsync, apply, publish.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, anyhow, bail};
use parking_lot::MutexGuard;

use super::apply::{Run, catch_up};
use super::node::{Live, Node, Tail};
use super::peers;
use super::replay::{self, Replayed};
use super::sieve::Sieve;
use super::spool::Spool;
use crate::catalog::{Catalog, Rejoined};
use crate::deltas::{Deposed, Frames, Log, Sealed, Tip};
use crate::failpoint::step;
use crate::model::time::now;
use crate::progress::counted;
use crate::proto::{Action, Frame, Operation, Settings, Table, action};
use crate::store::Store;

pub struct Writer<'a> {
    node: &'a Node,
    tail: MutexGuard<'a, Tail>,
}

/// Changes were decoded for a table that has been given another key since.
#[derive(Debug, thiserror::Error)]
#[error("{0} was created or rebuilt with other settings meanwhile\nhint: run the command again")]
pub struct Redefined(String);

const AFTER_FAILURE: &str =
    "hint: nothing committed is lost; if the disk is full, make room and start again";

impl Node {
    /// Waits for the writer. Ingestion stands still for as long as it is held.
    pub fn writer(&self) -> Result<Writer<'_>> {
        let log =
            self.log.as_ref().ok_or_else(|| anyhow!("the data directory is open for reading"))?;
        self.awaiting_writer.fetch_add(1, Ordering::Relaxed);
        let tail = log.lock();
        self.awaiting_writer.fetch_sub(1, Ordering::Relaxed);
        Writer::new(self, tail)
    }

    pub fn is_writer_awaited(&self) -> bool {
        self.awaiting_writer.load(Ordering::Relaxed) > 0
    }

    /// Leaves out a table that has been rebuilt or dropped since it was looked at.
    pub(super) fn act<'t>(
        &self,
        actions: impl IntoIterator<Item = (&'t Table, action::Kind)>,
    ) -> Result<()> {
        let mut writer = self.writer()?;
        let catalog = self.catalog();
        let actions = actions.into_iter().filter_map(|(table, kind)| {
            catalog.current(table)?;
            Some(Action::on(table.name(), kind))
        });
        writer.act(actions)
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

impl<'a> Writer<'a> {
    fn new(node: &'a Node, tail: MutexGuard<'a, Tail>) -> Result<Self> {
        if let Some(failure) = &tail.failure {
            bail!("an earlier write failed: {failure}");
        }
        Ok(Writer { node, tail })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.node.catalog()
    }

    pub fn commit(&mut self, sealed: Sealed) -> Result<()> {
        self.commit_stream(vec![sealed], || None)
    }

    /// Commits frames for as long as `more` gives some and there is room. Each is logged and sorted
    /// in as it comes. If one is refused, those before it are still committed. A frame with an
    /// operation must come alone.
    pub fn commit_stream(
        &mut self,
        first: Vec<Sealed>,
        mut more: impl FnMut() -> Option<Vec<Sealed>>,
    ) -> Result<()> {
        let (node, gate, mut refusal) = (self.node, self.node.gate.read().clone(), Ok(()));
        let memory = node.config.memory;
        self.write(|log, store, catalog| {
            let (mut run, mut tip) = (Run::new(store, catalog, memory), log.tip);
            let mut batch = first.into_iter();
            sieved(node, |mut sieve| {
                let placed = std::iter::from_fn(|| {
                    let is_heavy = sieve.as_ref().is_some_and(|it| it.weight() > memory / 16);
                    if batch.len() == 0 && run.has_room() && !is_heavy {
                        batch = more()?.into_iter();
                    }
                    let sealed = batch.next()?;
                    let passed =
                        check(catalog, &sealed.frame.tables).and_then(|()| match &mut sieve {
                            Some(sieve) => sieve.pass(sealed),
                            None => Ok(sealed),
                        });
                    let Sealed { frame, packed } = passed.map_err(|it| refusal = Err(it)).ok()?;
                    let raw = tip.followed_by(packed, now(), false);
                    tip = Tip::from(&raw);
                    Some(run.take(catalog, &raw, frame).map(|()| raw))
                });
                log.append(&mut placed.fuse(), gate.as_deref())
            })?;
            run.finish(catalog)
        })?;
        refusal
    }

    pub fn commit_frame(&mut self, frame: Frame) -> Result<()> {
        self.commit(Sealed::new(frame, Vec::new())?)
    }

    /// Commits actions that no operator asked for, if there are any.
    pub fn act(&mut self, actions: impl IntoIterator<Item = Action>) -> Result<()> {
        let operation = Operation { actions: Vec::from_iter(actions), entry: None };
        if operation.actions.is_empty() { Ok(()) } else { self.operate(operation) }
    }

    pub fn operate(&mut self, mut operation: Operation) -> Result<()> {
        self.catalog().apportion(&mut operation)?;
        self.commit_frame(Frame { operation: Some(operation), ..Frame::default() })
    }

    /// Commits any number of frames, all or none. Readers see none until they can see all.
    pub fn commit_together(&mut self, spool: Spool) -> Result<()> {
        let (node, memory, gate) =
            (self.node, self.node.config.memory, self.node.gate.read().clone());
        self.write(|log, store, catalog| {
            sieved(node, |mut sieve| {
                let frames = spool.frames()?.map(|packed| match &mut sieve {
                    Some(sieve) => Ok(sieve.pass(packed?.unpack()?)?.packed),
                    None => packed,
                });
                log.append(&mut log.tip.followed_together(frames), gate.as_deref())
            })?;
            catch_up(store, catalog, &log.segments, log.tip.sequence, memory)
        })
    }

    /// Takes whole commits that another node has made.
    pub fn follow(&mut self, frames: &mut Frames) -> Result<()> {
        let memory = self.node.config.memory;
        self.write(|log, store, catalog| {
            // They are sorted in as they come, up to the first that needs another run.
            let (mut run, mut taken) = (Run::new(store, catalog, memory / 2), 0);
            let mut is_open = catalog.progress.sequence == log.tip.sequence;
            log.append_uncached(&mut frames.map(|raw| {
                let raw = raw?;
                let frame = is_open.then(|| raw.frame()).transpose()?;
                match frame.filter(|frame| run.admits(frame)) {
                    Some(frame) => run.take(catalog, &raw, frame).map(|()| taken += 1)?,
                    None => is_open = false,
                }
                Ok(raw)
            }))?;
            if taken > 0 {
                run.finish(catalog)?;
            }
            catch_up(store, catalog, &log.segments, log.tip.sequence, memory)
        })
    }

    /// Refuses changes that were keyed by other settings than their table's.
    pub fn check<'s>(&self, tables: impl IntoIterator<Item = &'s Settings>) -> Result<()> {
        check(&self.node.catalog(), tables)
    }

    /// The frames that follow belong to a restored history.
    pub fn start_epoch(&mut self) {
        self.tail.log.tip.epoch += 1;
    }

    pub fn change_log(&mut self, change: impl FnOnce(&mut Log) -> Result<()>) -> Result<()> {
        self.write(|log, _, _| change(log))
    }

    /// Puts a replayed state in place of the live one, which is not read.
    pub fn adopt(&mut self, Replayed { store, mut catalog, .. }: Replayed) -> Result<()> {
        let (log, memory) = (&self.tail.log, self.node.config.memory);
        catch_up(&store, &mut catalog, &log.segments, log.tip.sequence, memory)?;
        store.delete_tables_other_than(&catalog.ids())?;
        let (store, known) =
            (Arc::new(replay::install(&self.node.dir, store, memory)?), self.catalog());
        (catalog.settled_at, catalog.elsewhere) = (known.settled_at, Arc::clone(&known.elsewhere));
        self.publish(store, catalog).store.remove_when_closed();
        Ok(())
    }

    /// Asks the other nodes again for the shards that this one lacks.
    pub fn gather(&mut self) {
        self.publish(self.node.store(), Catalog::clone(&self.catalog()));
    }

    /// Returns what readers saw until now.
    fn publish(&self, store: Arc<Store>, mut catalog: Catalog) -> Live {
        let (node, segments) = (self.node, self.tail.log.segments.clone());
        if catalog.progress.is_split() && node.peers.get().is_none() && node.archive.is_some() {
            node.cuts.add(peers::cut(&store, &catalog));
        }
        let elsewhere = peers::gather(node.peers.get().map(Arc::as_ref), &store, &mut catalog);
        let live = Live { store, catalog: Arc::new(catalog), segments, elsewhere };
        std::mem::replace(&mut *node.live.write(), live)
    }

    fn write(
        &mut self,
        write: impl FnOnce(&mut Log, &Store, &mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let Live { store, catalog: before, .. } = self.node.live.read().clone();
        let mut catalog = Catalog::clone(&before);
        let Tail { log, failure } = &mut *self.tail;
        if let Err(error) = write(log, &store, &mut catalog) {
            let error = match crate::error::is_damage(&error)
                || error.is::<Deposed>()
                || error.is::<Rejoined>()
            {
                true => error,
                false => anyhow::anyhow!("{error:#}\n{AFTER_FAILURE}"),
            };
            *failure = Some(format!("{error:#}"));
            return Err(error);
        }
        let dropped = !Arc::ptr_eq(&before.shelf, &catalog.shelf)
            || before.with_rows().any(|old| {
                catalog.tables.get(old.table.name()).is_none_or(|new| new.table.id != old.table.id)
            });
        self.publish(Arc::clone(&store), catalog);
        if dropped {
            self.node.redefinitions.fetch_add(1, Ordering::SeqCst);
            step("table dropped");
            store.delete_tables_other_than(&self.catalog().ids())?;
        }
        Ok(())
    }
}

fn check<'s>(catalog: &Catalog, tables: impl IntoIterator<Item = &'s Settings>) -> Result<()> {
    for Settings { spec, .. } in tables.into_iter().filter(|table| !table.spec.key.is_empty()) {
        if catalog.fed(&spec.name).is_some_and(|state| state.table.spec != *spec) {
            return Err(Redefined(spec.name.clone()).into());
        }
    }
    Ok(())
}

/// There is no sieve until something has been erased.
fn sieved<T>(node: &Node, pass: impl FnOnce(Option<&mut Sieve>) -> Result<T>) -> Result<T> {
    if node.catalog().progress.forgotten.iter().all(|it| it.specs.is_empty()) {
        return pass(None);
    }
    node.read(|view| {
        let mut sieve = Sieve::new(view.catalog, view.erased()?);
        let passed = pass(Some(&mut sieve))?;
        for (table, &count) in &sieve.dropped {
            tracing::info!("{table}: left out {} of erased keys", counted(count, "old change"));
        }
        Ok(passed)
    })
}
