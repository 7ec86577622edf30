//! The backup as a cluster's nodes read it. Once a history is split, nothing else has its older deltas
//! and its checkpoints.

use std::collections::HashSet;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::checkpoints::Files;
use super::download::{frames_of, objects, read_file};
use super::names::FILES;
use super::remote::Remote;
use crate::deltas::{self, RawFrame};
use crate::proto::CheckpointFile;

pub struct Archive {
    pub remote: Remote,
    /// The first frames of its objects, as last listed. A listing can take a hundred requests.
    firsts: Mutex<Vec<u64>>,
    is_closed: AtomicBool,
}

impl Archive {
    pub fn new(remote: Remote) -> Archive {
        Archive { remote, firsts: Mutex::default(), is_closed: AtomicBool::new(false) }
    }

    /// Ends the long reads that are under way.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    pub fn go_on(&self) -> Result<()> {
        ensure!(
            !self.is_closed.load(Ordering::SeqCst),
            "this node is stopping, or changing its role"
        );
        Ok(())
    }

    /// The first frame of the object that has this one.
    fn object_of(&self, frame: u64) -> Result<u64> {
        let mut firsts = self.firsts.lock();
        if firsts.last().is_none_or(|&newest| newest < frame) {
            *firsts = objects(&self.remote)?;
        }
        Ok(firsts[..firsts.partition_point(|&it| it <= frame)].last().copied().unwrap_or(frame))
    }
}

impl deltas::Archive for Archive {
    fn frames(
        &self,
        first: u64,
        last: u64,
        visit: &mut dyn FnMut(RawFrame) -> Result<()>,
    ) -> Result<()> {
        let mut next = self.object_of(first)?;
        while next <= last {
            self.go_on()?;
            for frame in frames_of(&self.remote, next)? {
                next = frame.header.sequence + 1;
                if (first..=last).contains(&frame.header.sequence) {
                    visit(frame)?;
                }
            }
        }
        Ok(())
    }
}

impl Files for Archive {
    fn read(&self, file: &CheckpointFile, mut out: &mut dyn Write) -> Result<()> {
        self.go_on().and_then(|()| read_file(&self.remote, file, &mut out))
    }

    fn hashes(&self) -> Result<HashSet<String>> {
        Ok(self.remote.list(FILES)?.into_iter().collect())
    }
}
