//! What an export is asked for, and the threads that it may use.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use crate::catalog::TableState;
use crate::config::{Export, FileFormat};
use crate::model::time::Day;
use crate::proto::Grain;
use crate::read::View;
use crate::zip::versions::Tick;

/// Fails if another node has taken this one's place. A new owner's first export always changes the
/// place, so whatever was claimed before this passed can no longer come after that.
pub type Confirm<'a> = &'a (dyn Fn() -> Result<()> + Sync);

pub struct Job<'a> {
    pub view: &'a View<'a>,
    pub state: &'a TableState,
    pub settings: &'a Export,
    pub format: FileFormat,
    pub grain: Grain,
    /// Makes it a snapshot: the source's columns alone, in no partitions.
    pub as_of: Option<Tick>,
    pub complete_through: Option<Day>,
    pub tmp: &'a Path,
    pub memory: usize,
    pub threads: usize,
    pub is_stopped: &'a AtomicBool,
    pub confirm: Confirm<'a>,
}

impl Job<'_> {
    /// What one thread may hold of one thing, such as a row group.
    pub(super) fn thread_memory(&self) -> usize {
        self.memory / 16 / self.threads
    }

    #[inline]
    pub(super) fn go_on(&self) -> Result<()> {
        ensure!(
            !self.is_stopped.load(Ordering::Relaxed),
            "`zipper run` is stopping, so the export is left as it was"
        );
        Ok(())
    }
}
