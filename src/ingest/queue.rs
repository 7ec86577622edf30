//! Deals chunks out to the workers, and gives their frames back in order, within a budget of memory.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::{Condvar, Mutex};

use super::work::{Decoded, Work};
use super::worker::DecodeWorker;
use crate::deltas::Sealed;
use crate::engine::Node;
use crate::engine::apply::weight_beside_changes;
use crate::model::record::Chunk;

const FEEDS_PER_CHUNK: usize = 32;
const GLANCE: Duration = Duration::from_millis(100);

/// What one frame is made from.
pub enum Task {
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
pub struct Dealer<'a> {
    shared: &'a Shared,
    tasks: crossbeam_channel::Sender<(u64, Task)>,
    dealt: u64,
    held: Vec<Chunk>,
    most_held: usize,
}

impl<'a> Dealer<'a> {
    pub fn new(
        shared: &'a Shared,
        tasks: crossbeam_channel::Sender<(u64, Task)>,
        most_held: usize,
    ) -> Self {
        Dealer { shared, tasks, dealt: 0, held: Vec::new(), most_held }
    }

    pub fn take(&mut self, work: Work) -> Result<()> {
        let chunk = match work {
            Work::Records(chunk) => chunk,
            Work::Decoded(it) => return self.flush().and_then(|()| self.deal(Task::Decoded(it))),
        };
        let may_wait = chunk.more && chunk.excess() == 0;
        self.held.push(chunk);
        let wanted = (self.shared.queue.lock().feeds / FEEDS_PER_CHUNK).min(self.most_held);
        if may_wait && self.held.len() < wanted { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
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

pub struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// For the queue and the frames that have just left it.
    budget: usize,
}

impl Shared {
    pub fn new(workers: usize, budget: usize) -> Shared {
        let queue = Mutex::new(Queue { workers, ..Queue::default() });
        Shared { queue, changed: Condvar::new(), budget }
    }

    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.queue.lock().failure.take()
    }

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

    pub fn work(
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
    pub fn first_batch(&self, linger: Duration) -> Option<Vec<Sealed>> {
        let (mut queue, free_since) = (self.queue.lock(), Instant::now());
        (queue.committing, queue.unsettles[1]) = (0, false);
        self.changed.notify_all();
        loop {
            // The writer is left to others until the queue needs emptying.
            let is_due = queue.is_last() || queue.weight >= self.budget / 8;
            match queue.since.map(|since| since.max(free_since) + linger) {
                None if queue.has_ended() => return None,
                None => self.changed.wait(&mut queue),
                Some(due) if is_due || due <= Instant::now() => return Some(queue.take()),
                Some(due) => drop(self.changed.wait_until(&mut queue, due)),
            }
        }
    }

    /// `None` if the commit should end.
    pub fn next_batch(&self, is_due: impl Fn() -> bool) -> Option<Vec<Sealed>> {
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

    /// Nothing may be committed after a commit that failed.
    pub fn abandon(&self, error: anyhow::Error) {
        let mut queue = self.queue.lock();
        (queue.frames, queue.since, queue.failure) = (Vec::new(), None, Some(error));
        self.changed.notify_all();
    }
}
