//! Shares numbered tasks out among threads.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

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
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            workers.iter_mut().map(|worker| scope.spawn(|| run(worker))).collect();
        threads.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
