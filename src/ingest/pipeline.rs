//! From a source of records to commits:
//!
//! ```text
//! source ─▶ chunks ─▶ workers decode ─▶ frames, in order ─▶ commit
//! ```
//!
//! A commit takes all the frames that are ready, so batches are small when the source is slow and
//! as large as `memory` allows when it is fast.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};

use super::router::Router;
use super::worker::DecodeWorker;
pub use super::worker::{CHANGES, PARKED, Stopped};
use crate::catalog::add_counts;
use crate::catalog::settings::Overrides;
use crate::decode::Decoder;
use crate::deltas::Sealed;
use crate::engine::Node;
use crate::engine::apply::{frame_budget, weight};
use crate::model::record::Chunk;
use crate::proto::{Count, Cursor, DeadLetter};

/// How long a commit waits for a source that has more.
const LINGER: Duration = Duration::from_secs(5);

pub struct Pipeline<'a> {
    pub node: &'a Node,
    pub overrides: &'a Overrides,
    pub is_stopped: &'a (dyn Fn() -> bool + Sync),
    /// Called when nothing more will be committed, to end a source that is waiting for records.
    pub interrupt: &'a dyn Fn(),
}

/// What one commit held.
#[derive(Default)]
pub struct Commit {
    pub outcomes: Vec<Count>,
    /// The first few, without their bytes.
    pub dead_letters: Vec<DeadLetter>,
    pub took: Duration,
}

pub type Send<'s> = dyn FnMut(Chunk) -> Result<()> + 's;

pub enum Work {
    Records(Chunk),
    Decoded(Box<Decoded>),
}

/// A chunk that another node has decoded. It counts only if this one could have made the same of it
/// just after a restart, so DDL and new tables are always decoded here, in their order.
pub struct Decoded {
    pub sealed: Sealed,
    /// The last frame that its decoder knew of.
    pub basis: u64,
    pub more: bool,
    /// Is told whether it counts.
    pub verdict: crossbeam_channel::Sender<bool>,
}

impl Work {
    fn excess(&self) -> usize {
        if let Work::Records(chunk) = self { chunk.excess() } else { 0 }
    }

    pub fn cursors(&self) -> &[Cursor] {
        match self {
            Work::Records(chunk) => &chunk.cursors,
            Work::Decoded(decoded) => &decoded.sealed.frame.cursors,
        }
    }

    pub fn more(&mut self) -> &mut bool {
        match self {
            Work::Records(chunk) => &mut chunk.more,
            Work::Decoded(decoded) => &mut decoded.more,
        }
    }
}

#[derive(Default)]
struct Queue {
    /// The number of the chunk whose frame is next.
    turn: u64,
    frames: Vec<Sealed>,
    weight: usize,
    /// The weight of the frames that are being committed.
    committing: usize,
    /// That of the chunks whose frames are not in the queue yet.
    excess: usize,
    /// Whether the queue, and the commit under way, have a frame that is not routine.
    unsettles: [bool; 2],
    more: bool,
    since: Option<Instant>,
    workers: usize,
    failure: Option<anyhow::Error>,
}

impl Pipeline<'_> {
    /// Runs `source` on a thread of its own, and commits on this one. What the source sent before
    /// it failed is still committed.
    pub fn run(
        &self,
        source: impl FnOnce(&mut Send) -> Result<()> + std::marker::Send,
        committed: impl FnMut(Commit),
    ) -> Result<()> {
        self.run_shared(|send| source(&mut |chunk| send(Work::Records(chunk))), committed)
    }

    /// The same for a source that has several threads.
    pub fn run_shared(
        &self,
        source: impl FnOnce(&(dyn Fn(Work) -> Result<()> + Sync)) -> Result<()> + std::marker::Send,
        mut committed: impl FnMut(Commit),
    ) -> Result<()> {
        let &Pipeline { node, overrides, is_stopped, interrupt } = self;
        let router = Router { node, overrides, is_stopped, pending: Mutex::default() };
        let decoder = Decoder::new(&node.config)?;
        let workers = super::worker::count();
        let shared = Shared {
            queue: Mutex::new(Queue { workers, ..Queue::default() }),
            changed: Condvar::new(),
            budget: frame_budget(node.config.memory),
        };
        let (chunks_in, chunks) = crossbeam_channel::bounded(workers);

        std::thread::scope(|scope| {
            for _ in 0..workers {
                let (chunks, worker) =
                    (chunks.clone(), DecodeWorker::new(&router, decoder.clone()));
                scope.spawn(|| shared.work(node, worker, chunks));
            }
            drop(chunks);
            let shared = &shared;
            let source = scope.spawn(move || {
                let numbers = Mutex::new(0..);
                source(&|work| {
                    let mut numbers = numbers.lock();
                    shared.admit(work.excess());
                    let number = numbers.next().unwrap_or_default();
                    chunks_in.send((number, work)).map_err(|_| anyhow!("the pipeline has stopped"))
                })
            });
            while let Some(frames) = shared.next_batch() {
                match commit(node, frames) {
                    Ok(commit) => committed(commit),
                    Err(error) => shared.abandon(error),
                }
            }
            interrupt();
            let ended = source.join().map_err(|_| anyhow!("the source's thread panicked"))?;
            shared.queue.lock().failure.take().map_or(ended, Err)
        })
    }
}

fn commit(node: &Node, frames: Vec<Sealed>) -> Result<Commit> {
    let (started, mut commit) = (Instant::now(), Commit::default());
    frames.iter().for_each(|sealed| add_counts(&mut commit.outcomes, &sealed.frame.outcomes));
    let letters = frames.iter().flat_map(|sealed| &sealed.frame.dead_letters).take(5);
    commit.dead_letters.extend(letters.map(|letter| DeadLetter {
        origin: letter.origin.clone(),
        offset: letter.offset,
        cause: letter.cause.clone(),
        table: letter.table.clone(),
        ..DeadLetter::default()
    }));
    node.writer()?.commit(frames)?;
    Ok(Commit { took: started.elapsed(), ..commit })
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// For the queue and the commit under way together.
    budget: usize,
}

impl Shared {
    /// The channel bounds how many chunks are under way. Decoding copies a record several times,
    /// so large ones must also wait for each other.
    fn admit(&self, excess: usize) {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| {
            let fits = queue.excess == 0 || queue.excess + excess <= self.budget / 64;
            !fits && queue.failure.is_none()
        });
        queue.excess += excess;
    }

    fn work(
        &self,
        node: &Node,
        mut worker: DecodeWorker,
        chunks: crossbeam_channel::Receiver<(u64, Work)>,
    ) {
        for (number, mut work) in chunks {
            let take_turn = || {
                let waits = |queue: &mut Queue| queue.turn != number && queue.failure.is_none();
                self.changed.wait_while(&mut self.queue.lock(), waits);
            };
            let (more, excess) = (*work.more(), work.excess());
            let (frame, offer) = match work {
                Work::Records(chunk) => (worker.frame(&chunk, &take_turn), None),
                Work::Decoded(decoded) => {
                    let Decoded { sealed, basis, verdict, .. } = *decoded;
                    (Ok(sealed), Some((basis, verdict)))
                }
            };
            let weight =
                frame.as_ref().map_or(0, |sealed| weight(&sealed.frame) + sealed.packed.body.len());
            let mut queue = self.queue.lock();
            self.changed.wait_while(&mut queue, |queue| {
                let is_full = queue.weight + queue.committing >= self.budget;
                (queue.turn != number || is_full) && queue.failure.is_none()
            });
            match frame {
                _ if queue.failure.is_some() => break,
                Err(error) => queue.failure = Some(error),
                Ok(sealed) => {
                    let catalog = node.catalog();
                    let is_routine =
                        catalog.progress.is_split() && catalog.is_routine(&sealed.frame);
                    let counts = offer.is_none_or(|(basis, verdict)| {
                        let counts = is_routine
                            && queue.unsettles == [false; 2]
                            && basis >= catalog.settled_at;
                        verdict.send(counts).is_ok() && counts
                    });
                    (queue.turn, queue.excess) = (number + 1, queue.excess - excess);
                    if counts {
                        queue.frames.push(sealed);
                        queue.unsettles[0] |= !is_routine;
                        queue.since.get_or_insert_with(Instant::now);
                        (queue.weight, queue.more) = (queue.weight + weight, more);
                    }
                }
            }
            self.changed.notify_all();
            if queue.failure.is_some() {
                break;
            }
        }
        self.queue.lock().workers -= 1;
        self.changed.notify_all();
    }

    /// `None` once everything has been committed.
    fn next_batch(&self) -> Option<Vec<Sealed>> {
        // A commit costs a pass over the keys that it falls among, so the larger the better. What
        // it leaves of the budget keeps the workers busy while it waits for the disk.
        let enough = self.budget / 8 * 7;
        let (mut queue, free_since) = (self.queue.lock(), Instant::now());
        (queue.committing, queue.unsettles[1]) = (0, false);
        self.changed.notify_all();
        loop {
            let ended = queue.workers == 0 || queue.failure.is_some();
            match queue.since.map(|since| since.max(free_since) + LINGER) {
                None if ended => return None,
                None => self.changed.wait(&mut queue),
                Some(due)
                    if ended || !queue.more || queue.weight >= enough || due <= Instant::now() =>
                {
                    break;
                }
                Some(due) => drop(self.changed.wait_until(&mut queue, due)),
            }
        }
        (queue.committing, queue.weight, queue.since) = (queue.weight, 0, None);
        queue.unsettles = [false, queue.unsettles[0]];
        Some(std::mem::take(&mut queue.frames))
    }

    /// Nothing may be committed after a commit that failed.
    fn abandon(&self, error: anyhow::Error) {
        let mut queue = self.queue.lock();
        (queue.frames, queue.since, queue.failure) = (Vec::new(), None, Some(error));
        self.changed.notify_all();
    }
}
