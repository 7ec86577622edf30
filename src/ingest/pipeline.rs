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
use parking_lot::Mutex;

use super::queue::{Dealer, Shared};
use super::router::Router;
use super::work::{SendChunk, Work};
use super::worker::DecodeWorker;
pub use super::worker::{CHANGES, PARKED, Stopped};
use crate::catalog::add_counts;
use crate::catalog::settings::Overrides;
use crate::decode::Decoder;
use crate::deltas::Sealed;
use crate::engine::Node;
use crate::proto::{Count, DeadLetter};

/// How long a commit goes on taking frames from a source that has more. It costs a pass over the keys
/// that it falls among, so the longer the last pass took, the longer the next is put off.
const LINGER: Duration = Duration::from_secs(5);
const LONGEST_LINGER: Duration = Duration::from_secs(30);
const LINGER_PER_PASS: u32 = 12;
/// The same while something else is waiting to write.
const HURRIED_LINGER: Duration = Duration::from_secs(2);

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

impl Pipeline<'_> {
    /// Runs `source` on a thread of its own, and commits on this one. What the source sent before
    /// it failed is still committed.
    pub fn run(
        &self,
        source: impl FnOnce(&mut SendChunk) -> Result<()> + Send,
        report: impl FnMut(Step),
    ) -> Result<()> {
        self.run_shared(|send| source(&mut |chunk| send(Work::Records(chunk))), report)
    }

    /// The same for a source that has several threads.
    pub fn run_shared(
        &self,
        source: impl FnOnce(&(dyn Fn(Work) -> Result<()> + Sync)) -> Result<()> + Send,
        mut report: impl FnMut(Step),
    ) -> Result<()> {
        let &Pipeline { node, overrides, is_stopped, interrupt } = self;
        let router = Router { node, overrides, is_stopped, pending: Mutex::default() };
        let decoder = Decoder::new(&node.config)?;
        let workers = crate::parallel::threads(node.config.memory);
        let shared = Shared::new(workers, node.config.memory / 8);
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
                let dealer = Mutex::new(Dealer::new(shared, chunks_in, most_held));
                let ended = source(&|work| dealer.lock().take(work));
                ended.and(dealer.into_inner().flush())
            });
            let mut linger = LINGER;
            while let Some(frames) = shared.first_batch(LINGER) {
                match self.commit(shared, frames, linger, &mut report) {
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
            shared.take_failure().map_or(ended, Err)
        })
    }

    fn commit(
        &self,
        shared: &Shared,
        first: Vec<Sealed>,
        linger: Duration,
        report: &mut impl FnMut(Step),
    ) -> Result<Commit> {
        let (node, mut commit, began) = (self.node, Commit::default(), Instant::now());
        let mut last_taken = began;
        report(Step::Taken(commit.add(&first)));
        let is_due =
            || began.elapsed() >= if node.is_writer_awaited() { HURRIED_LINGER } else { linger };
        node.writer()?.commit_stream(first, || {
            let frames = shared.next_batch(is_due);
            last_taken = Instant::now();
            frames.inspect(|frames| report(Step::Taken(commit.add(frames))))
        })?;
        Ok(Commit { took: last_taken.elapsed(), ..commit })
    }
}
