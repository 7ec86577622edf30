//! The owner's questions to the nodes that hold the shards which it lacks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use prost::Message;

use super::link::{CLEAN, Link, SAVE, SCAN};
use super::roster::Roster;
use crate::engine::peers::Peers;
use crate::error::Incomplete;
use crate::model::shard::{Shards, shard_of, show};
use crate::proto::{CheckpointFile, Parts, PartsWanted, Scan, Scanned, Shard};
use crate::store::{Cut, Elsewhere, merge};

/// How long a question waits for a shard that no node answers for.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Scatter {
    pub roster: Arc<Roster>,
    pub link: Link,
}

impl Scatter {
    /// Gets answers that cover each shard once. `meanwhile` runs while the first are on their way.
    fn ask<Q: Message, A: Message + Default>(
        &self,
        (name, frame, mut left): (&str, u64, Shards),
        question: impl Fn(&Shards) -> Q,
        mut meanwhile: Option<&mut dyn FnMut() -> Result<()>>,
    ) -> Result<Vec<A>> {
        let (mut answers, mut shunned, mut cause, mut since) = (Vec::new(), Vec::new(), None, None);
        loop {
            let cover = self.roster.cover(frame, &left, &shunned);
            let calls =
                cover.iter().map(|(to, shards)| self.link.call(&to.url, name, &question(shards)));
            let calls = calls.collect::<Result<Vec<_>>>()?;
            meanwhile.take().map_or(Ok(()), |work| work())?;
            for ((to, shards), call) in cover.iter().zip(calls) {
                match call.answer(&|| self.roster.has_lost(to)) {
                    Ok(answer) => {
                        answers.push(answer);
                        left = &left - shards;
                    }
                    Err(error) => {
                        shunned.push(to.process);
                        let whose = format!(
                            "shard {} cannot be had from {} at {}",
                            show(shards),
                            to.node,
                            to.url
                        );
                        cause = Some((to.clone(), error.context(whose)));
                    }
                }
            }
            if left.is_empty() {
                return Ok(answers);
            } else if cover.is_empty() {
                if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
                    || self.roster.is_closed()
                {
                    let refusal = cause.filter(|(node, _)| !self.roster.has_lost(node));
                    return Err(
                        refusal.map_or_else(|| Incomplete(show(&left)).into(), |(_, error)| error)
                    );
                }
                shunned.clear();
                std::thread::sleep(RETRY_AFTER);
            }
        }
    }
}

impl Peers for Scatter {
    fn gather(&self, own: Cut) -> (Vec<Shard>, Arc<dyn Elsewhere>) {
        let (_pin, all) = (self.roster.pin(own.frame), Shards::from_iter(0..own.count));
        let counts = self.roster.await_frame(own.frame, &(&all - &own.shards));
        (counts, Arc::new(Gathered { scatter: self.clone(), own, all, _pin }))
    }

    fn save(&self, frame: u64, shards: &Shards, cleaned: u64) -> Result<Vec<CheckpointFile>> {
        let question = |shards: &Shards| PartsWanted {
            frame,
            shards: shards.iter().copied().collect(),
            cleaned,
        };
        let answers: Vec<Parts> = self.ask((SAVE, frame, shards.clone()), question, None)?;
        Ok(answers.into_iter().flat_map(|it| it.files).collect())
    }

    fn clean(&self, last: u64) {
        self.roster.cleaned.lock().clear();
        let present = self.roster.standbys().into_iter().filter(|it| it.is_present);
        for (call, to) in
            Vec::from_iter(present.map(|to| (self.link.call(&to.url, CLEAN, &last), to)))
        {
            match call.and_then(|it| it.answer(&|| self.roster.has_lost(&to))) {
                Ok(()) => self.roster.cleaned.lock().push(to.node),
                Err(error) => tracing::warn!(
                    "{} will clean its files when it is back: {error:#}",
                    to.node.escape_debug()
                ),
            }
        }
    }
}

struct Gathered {
    scatter: Scatter,
    own: Cut,
    all: Shards,
    _pin: Arc<u64>,
}

impl Elsewhere for Gathered {
    fn scan(&self, scan: Scan) -> Result<Scanned> {
        let Cut { frame, count, shards: own, .. } = &self.own;
        let keyed = Shards::from_iter(scan.keys.iter().map(|key| shard_of(key, *count)));
        let shards = if keyed.is_empty() { &self.all } else { &keyed };
        let question = |its: &Shards| Scan {
            frame: *frame,
            shards: its.iter().copied().collect(),
            table: scan.table,
            from: scan.from.clone(),
            // So that all get about as far.
            budget: scan.budget * its.len() as u64 / shards.len() as u64,
            keys: scan
                .keys
                .iter()
                .filter(|key| its.contains(&shard_of(key, *count)))
                .cloned()
                .collect(),
        };
        let (here, mut answer) = (shards & own, None);
        let mut read_own = || {
            answer = (!here.is_empty()).then(|| self.own.scan(&question(&here))).transpose()?;
            Ok(())
        };
        let answers =
            self.scatter.ask((SCAN, *frame, shards - own), question, Some(&mut read_own))?;
        merge(answers.into_iter().chain(answer).collect())
    }
}
