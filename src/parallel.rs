//! Shares numbered tasks out among threads.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::ScopedJoinHandle;

use anyhow::Result;

pub fn cores() -> usize {
    // Each asking reads the control groups' files.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// How many threads a job may use, each of which needs buffers of its own.
pub fn threads(memory: usize) -> usize {
    cores().min(memory >> 24).max(1)
}

/// Does the tasks numbered below `tasks`, each worker taking the next when it is free.
pub fn in_parallel<W: Send>(
    workers: &mut [W],
    tasks: usize,
    work: impl Fn(&mut W, usize) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < tasks);
    let run = |worker: &mut W| {
        let done = std::iter::from_fn(take).try_for_each(|task| work(worker, task));
        done.inspect_err(|_| next.store(tasks, Ordering::Relaxed))
    };
    let Some((own, others)) = workers.split_first_mut() else { return Ok(()) };
    std::thread::scope(|scope| {
        let others = others.iter_mut().take(tasks.saturating_sub(1));
        let threads = Vec::from_iter(others.map(|worker| scope.spawn(|| run(worker))));
        threads.into_iter().fold(run(own), |done, thread| done.and(join(thread)))
    })
}

/// Works on every item at once, each but the first on a thread of its own, and keeps their order.
pub fn map<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (mut items, work) = (items.into_iter(), &work);
    let own = items.next();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(items.map(|item| scope.spawn(move || work(item))));
        own.map(work).into_iter().chain(threads.into_iter().map(join)).collect()
    })
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
