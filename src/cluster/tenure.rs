//! One node's time as the owner.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::journal::Journal;
use crate::deltas::{Deposed, Frames, Gate};

/// For this long an owner may go without an answer from the store.
const LEASE: Duration = Duration::from_secs(10);
/// Each commit is two requests, so small ones are kept this far apart.
const PACE: Duration = Duration::from_millis(200);
const SMALL: u64 = 1 << 20;
/// A standby reports every second.
const SILENT: Duration = Duration::from_secs(10);
const FORGOTTEN: Duration = Duration::from_secs(3600);

pub struct Tenure {
    journal: Arc<Journal>,
    pub term: u64,
    pub node: String,
    confirmed: Mutex<Instant>,
    /// Why it has ended. It never begins again.
    lost: Mutex<Option<String>>,
    not_before: Mutex<Instant>,
    /// Each one's last frame, and when it said so.
    standbys: Mutex<BTreeMap<String, (u64, Instant)>>,
}

pub struct Standby {
    pub node: String,
    pub frame: u64,
    pub is_silent: bool,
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
            standbys: Mutex::default(),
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

    pub fn hear(&self, node: String, frame: u64) {
        let mut standbys = self.standbys.lock();
        standbys.retain(|_, (_, heard)| heard.elapsed() < FORGOTTEN);
        standbys.insert(node, (frame, Instant::now()));
    }

    pub fn standbys(&self) -> Vec<Standby> {
        let standby = |(node, &(frame, heard)): (&String, &(u64, Instant))| Standby {
            node: node.clone(),
            frame,
            is_silent: heard.elapsed() > SILENT,
        };
        self.standbys.lock().iter().map(standby).collect()
    }
}

impl Gate for Tenure {
    fn pass(&self, frames: &mut Frames) -> Result<File> {
        std::thread::sleep(self.not_before.lock().saturating_duration_since(Instant::now()));
        let began = self.go_on().map(|()| Instant::now())?;
        // It may be in the journal, so this node cannot go on from its own log.
        let file =
            self.journal.commit(self.term, frames).map_err(|error| match error.downcast() {
                Ok(Deposed(why)) => self.lose(why),
                Err(error) => self.lose(format!("{error:#}")),
            })?;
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
