//! From a source of records to commits:
//!
//! ```text
//! source ─▶ chunks ─▶ workers decode ─▶ frames, in order ─▶ commit
//! ```
//!
//! A commit takes frames for as long as the source has more ready, so it is small when the source
//! is slow and large when it is behind.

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
use crate::engine::apply::weight_beside_changes;
use crate::model::record::Chunk;
use crate::proto::{Count, Cursor, DeadLetter};

/// How long a commit goes on taking frames from a source that has more. It costs a pass over the keys
/// that it falls among, so the longer the last pass took, the longer the next is put off.
const LINGER: Duration = Duration::from_secs(5);
const LONGEST_LINGER: Duration = Duration::from_secs(30);
const LINGER_PER_PASS: u32 = 12;
/// The same while something else is waiting to write.
const HURRIED_LINGER: Duration = Duration::from_secs(2);
const FEEDS_PER_CHUNK: usize = 32;
const GLANCE: Duration = Duration::from_millis(100);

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
    /// From its last frame until it could be read.
    pub took: Duration,
}

impl Commit {
    /// Returns how many records the frames are of.
    fn add(&mut self, frames: &[Sealed]) -> u64 {
        frames.iter().for_each(|sealed| add_counts(&mut self.outcomes, &sealed.frame.outcomes));
        let letters = frames.iter().flat_map(|sealed| &sealed.frame.dead_letters);
        self.dead_letters.extend(letters.take(5 - self.dead_letters.len()).map(|letter| {
            DeadLetter {
                origin: letter.origin.clone(),
                offset: letter.offset,
                cause: letter.cause.clone(),
                table: letter.table.clone(),
                ..DeadLetter::default()
            }
        }));
        frames.iter().flat_map(|sealed| &sealed.frame.outcomes).map(|it| it.count).sum()
    }
}

pub enum Step {
    /// So many more records are in the commit under way.
    Taken(u64),
    Committed(Commit),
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

/// What one frame is made from.
enum Task {
    Records(Vec<Chunk>),
    Decoded(Box<Decoded>),
}

impl Task {
    fn excess(&self) -> usize {
        if let Task::Records(chunks) = self { chunks.iter().map(Chunk::excess).sum() } else { 0 }
    }
}

/// Numbers the source's work. A frame describes each of its tables, so with many tables it is made
/// from several chunks.
struct Dealer<'a> {
    shared: &'a Shared,
    tasks: crossbeam_channel::Sender<(u64, Task)>,
    dealt: u64,
    held: Vec<Chunk>,
    most_held: usize,
}

impl Dealer<'_> {
    fn take(&mut self, work: Work) -> Result<()> {
        let chunk = match work {
            Work::Records(chunk) => chunk,
            Work::Decoded(it) => return self.flush().and_then(|()| self.deal(Task::Decoded(it))),
        };
        let may_wait = chunk.more && chunk.excess() == 0;
        self.held.push(chunk);
        let wanted = (self.shared.queue.lock().feeds / FEEDS_PER_CHUNK).min(self.most_held);
        if may_wait && self.held.len() < wanted { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let chunks = std::mem::take(&mut self.held);
        if chunks.is_empty() { Ok(()) } else { self.deal(Task::Records(chunks)) }
    }

    fn deal(&mut self, task: Task) -> Result<()> {
        self.shared.admit(task.excess());
        self.dealt += 1;
        self.tasks.send((self.dealt - 1, task)).map_err(|_| anyhow!("the pipeline has stopped"))
    }
}

#[derive(Default)]
struct Queue {
    /// The number of the chunk whose frame is next.
    turn: u64,
    frames: Vec<Sealed>,
    weight: usize,
    /// The weight of the frames that the commit under way took last.
    committing: usize,
    /// That of the chunks whose frames are not in the queue yet.
    excess: usize,
    /// Whether the queue, and the commit under way, have a frame that is not routine.
    unsettles: [bool; 2],
    more: bool,
    /// How many the last frame had.
    feeds: usize,
    since: Option<Instant>,
    workers: usize,
    failure: Option<anyhow::Error>,
}

impl Queue {
    fn has_ended(&self) -> bool {
        self.workers == 0 || self.failure.is_some()
    }

    /// Whether no other frame is worth waiting for.
    fn is_last(&self) -> bool {
        self.has_ended() || !self.more
    }

    fn take(&mut self) -> Vec<Sealed> {
        (self.committing, self.weight, self.since) = (self.weight, 0, None);
        self.unsettles = [false, self.unsettles != [false; 2]];
        std::mem::take(&mut self.frames)
    }
}

impl Pipeline<'_> {
    /// Runs `source` on a thread of its own, and commits on this one. What the source sent before
    /// it failed is still committed.
    pub fn run(
        &self,
        source: impl FnOnce(&mut Send) -> Result<()> + std::marker::Send,
        report: impl FnMut(Step),
    ) -> Result<()> {
        self.run_shared(|send| source(&mut |chunk| send(Work::Records(chunk))), report)
    }

    /// The same for a source that has several threads.
    pub fn run_shared(
        &self,
        source: impl FnOnce(&(dyn Fn(Work) -> Result<()> + Sync)) -> Result<()> + std::marker::Send,
        mut report: impl FnMut(Step),
    ) -> Result<()> {
        let &Pipeline { node, overrides, is_stopped, interrupt } = self;
        let router = Router { node, overrides, is_stopped, pending: Mutex::default() };
        let decoder = Decoder::new(&node.config)?;
        let workers = crate::parallel::threads(node.config.memory);
        let shared = Shared {
            queue: Mutex::new(Queue { workers, ..Queue::default() }),
            changed: Condvar::new(),
            budget: node.config.memory / 8,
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
                let most_held = (node.config.memory / 16 / workers) >> 20;
                let dealer =
                    Dealer { shared, tasks: chunks_in, dealt: 0, held: Vec::new(), most_held };
                let dealer = Mutex::new(dealer);
                let ended = source(&|work| dealer.lock().take(work));
                ended.and(dealer.into_inner().flush())
            });
            let mut linger = LINGER;
            while let Some(frames) = shared.first_batch() {
                match shared.commit(node, frames, linger, &mut report) {
                    Ok(commit) => {
                        // A standby that takes over must first apply the last commit.
                        let longest =
                            if node.config.cluster.is_some() { LINGER } else { LONGEST_LINGER };
                        linger = (commit.took * LINGER_PER_PASS).clamp(LINGER, longest);
                        report(Step::Committed(commit));
                    }
                    Err(error) => shared.abandon(error),
                }
            }
            interrupt();
            let ended = source.join().map_err(|_| anyhow!("the source's thread panicked"))?;
            shared.queue.lock().failure.take().map_or(ended, Err)
        })
    }
}

/// What a frame takes in memory while it waits.
fn weight(Sealed { frame, packed }: &Sealed) -> usize {
    let columns: usize = frame.feeds.iter().map(|feed| feed.layout.columns.len()).sum();
    let settings = frame.tables.len() + frame.feeds.len() + 1;
    frame.changes.len()
        + packed.body.len()
        + weight_beside_changes(frame)
        + columns * 128
        + settings * 1024
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// For the queue and the frames that have just left it.
    budget: usize,
}

impl Shared {
    /// The channel bounds how many chunks are under way. Decoding copies a record several times,
    /// so large ones must also wait for each other.
    fn admit(&self, excess: usize) {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| {
            let fits = queue.excess == 0 || queue.excess + excess <= self.budget / 10;
            !fits && queue.failure.is_none()
        });
        queue.excess += excess;
    }

    fn work(
        &self,
        node: &Node,
        mut worker: DecodeWorker,
        chunks: crossbeam_channel::Receiver<(u64, Task)>,
    ) {
        for (number, task) in chunks {
            let take_turn = || {
                let waits = |queue: &mut Queue| queue.turn != number && queue.failure.is_none();
                self.changed.wait_while(&mut self.queue.lock(), waits);
            };
            let excess = task.excess();
            let (frame, more, offer) = match task {
                Task::Records(chunks) => (
                    worker.frame(&chunks, &take_turn),
                    chunks.last().is_some_and(|it| it.more),
                    None,
                ),
                Task::Decoded(decoded) => {
                    let Decoded { sealed, basis, more, verdict } = *decoded;
                    (Ok(sealed), more, Some((basis, verdict)))
                }
            };
            let weight = frame.as_ref().map_or(0, weight);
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
                        queue.feeds = sealed.frame.feeds.len();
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

    /// Those that a commit begins with. `None` once everything has been committed.
    fn first_batch(&self) -> Option<Vec<Sealed>> {
        let (mut queue, free_since) = (self.queue.lock(), Instant::now());
        (queue.committing, queue.unsettles[1]) = (0, false);
        self.changed.notify_all();
        loop {
            // The writer is left to others until the queue needs emptying.
            let is_due = queue.is_last() || queue.weight >= self.budget / 8;
            match queue.since.map(|since| since.max(free_since) + LINGER) {
                None if queue.has_ended() => return None,
                None => self.changed.wait(&mut queue),
                Some(due) if is_due || due <= Instant::now() => return Some(queue.take()),
                Some(due) => drop(self.changed.wait_until(&mut queue, due)),
            }
        }
    }

    /// `None` if the commit should end.
    fn next_batch(&self, is_due: impl Fn() -> bool) -> Option<Vec<Sealed>> {
        let mut queue = self.queue.lock();
        queue.committing = 0;
        self.changed.notify_all();
        while !is_due() {
            if !queue.frames.is_empty() {
                return Some(queue.take());
            }
            if queue.is_last() {
                break;
            }
            self.changed.wait_for(&mut queue, GLANCE);
        }
        None
    }

    fn commit(
        &self,
        node: &Node,
        first: Vec<Sealed>,
        linger: Duration,
        report: &mut impl FnMut(Step),
    ) -> Result<Commit> {
        let (mut commit, began) = (Commit::default(), Instant::now());
        let mut last_taken = began;
        report(Step::Taken(commit.add(&first)));
        let is_due =
            || began.elapsed() >= if node.is_writer_awaited() { HURRIED_LINGER } else { linger };
        node.writer()?.commit_stream(first, || {
            let frames = self.next_batch(is_due);
            last_taken = Instant::now();
            frames.inspect(|frames| report(Step::Taken(commit.add(frames))))
        })?;
        Ok(Commit { took: last_taken.elapsed(), ..commit })
    }

    /// Nothing may be committed after a commit that failed.
    fn abandon(&self, error: anyhow::Error) {
        let mut queue = self.queue.lock();
        (queue.frames, queue.since, queue.failure) = (Vec::new(), None, Some(error));
        self.changed.notify_all();
    }
}
