//! One node's time as the owner.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::intake::Intake;
use super::journal::Journal;
use super::roster::Roster;
use crate::deltas::{Deposed, Frames, Gate};
use crate::proto::Progress;

/// For this long an owner may go without an answer from the store.
const LEASE: Duration = Duration::from_secs(10);
/// Each commit is two requests, so small ones are kept this far apart.
const PACE: Duration = Duration::from_millis(200);
const SMALL: u64 = 1 << 20;

pub struct Tenure {
    journal: Arc<Journal>,
    pub term: u64,
    pub node: String,
    confirmed: Mutex<Instant>,
    /// Why it has ended. It never begins again.
    lost: Mutex<Option<String>>,
    not_before: Mutex<Instant>,
    pub roster: Arc<Roster>,
    pub intake: Intake,
}

impl Tenure {
    pub(super) fn new(journal: Arc<Journal>, term: u64, node: String) -> Tenure {
        let [confirmed, not_before] = [Instant::now(); 2].map(Mutex::new);
        Tenure {
            journal,
            term,
            node,
            confirmed,
            lost: Mutex::default(),
            not_before,
            roster: Arc::default(),
            intake: Intake::default(),
        }
    }

    /// Why it has ended, if it has.
    pub fn end(&self) -> Option<String> {
        if self.confirmed.lock().elapsed() > LEASE {
            self.lose(format!("the store has not confirmed it for {} s", LEASE.as_secs()));
        }
        self.lost.lock().clone()
    }

    fn lose(&self, why: String) -> anyhow::Error {
        Deposed(self.lost.lock().get_or_insert(why).clone()).into()
    }

    fn go_on(&self) -> Result<()> {
        self.end().map_or(Ok(()), |why| Err(Deposed(why).into()))
    }

    pub fn trim(&self, copied: u64) -> Result<()> {
        self.go_on().and_then(|()| self.journal.trim(copied))
    }

    /// By shard, how many nodes that are there hold it, given the owner's `own`.
    pub fn copies(&self, own: &Progress) -> Vec<usize> {
        let present = self.roster.standbys().into_iter().filter(|it| it.is_present);
        let held = Vec::from_iter(present.map(|it| it.shards).chain([own.held()]));
        (0..own.shard_count())
            .map(|shard| held.iter().filter(|it| it.contains(&shard)).count())
            .collect()
    }
}

impl Gate for Tenure {
    fn pass(&self, frames: &mut Frames) -> Result<File> {
        std::thread::sleep(self.not_before.lock().saturating_duration_since(Instant::now()));
        let began = self.go_on().map(|()| Instant::now())?;
        let mut last = None;
        let frames = &mut frames.inspect(|it| last = it.as_ref().ok().map(|it| it.header.sequence));
        // It may be in the journal, so this node cannot go on from its own log.
        let file =
            self.journal.commit(self.term, frames).map_err(|error| match error.downcast() {
                Ok(Deposed(why)) => self.lose(why),
                Err(error) => self.lose(format!("{error:#}")),
            })?;
        last.into_iter().for_each(|last| self.roster.announce(last));
        if file.metadata()?.len() < SMALL {
            *self.not_before.lock() = began + PACE;
        }
        Ok(file)
    }

    fn confirm(&self) -> Result<()> {
        let began = self.go_on().map(|()| Instant::now())?;
        self.journal.confirm(self.term).map_err(|error| {
            error.downcast().map_or_else(|it| it, |Deposed(why)| self.lose(why))
        })?;
        let mut confirmed = self.confirmed.lock();
        *confirmed = began.max(*confirmed);
        Ok(())
    }
}
