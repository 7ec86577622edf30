//! `zipper run`: the consumer, and the upkeep that goes on beside it.

use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::audits::Auditor;
use super::reporter::Reporter;
use super::watermark::Watermarker;
use super::{Instance, changelog};
use crate::backup::is_refusal;
use crate::catalog::settings::Overrides;
use crate::engine::Redefined;
use crate::error::Parked;
use crate::ingest::pipeline::{Pipeline, Step, Stopped};
use crate::ingest::work::Work;
use crate::model::time::{Micros, now};
use crate::ops::{implied, snapshots};
use crate::proto::Noted;
use crate::source::kafka::{self, Watch};

/// How long a failed checkpoint or prune waits before it is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// How long a cluster's owner waits before it tries again to consume.
const HALT: Duration = Duration::from_secs(10);

/// The longest that implied changes wait for a consumer that is behind.
const MOST_DELAY: Duration = Duration::from_secs(30);

pub struct Service<'a> {
    instance: &'a Instance,
    watch: &'a Watch,
    /// What made a task stop the service.
    fatal: Mutex<Option<anyhow::Error>>,
}

impl<'a> Service<'a> {
    /// Consumes until the service is stopped, has caught up if asked to, or fails.
    pub fn run(instance: &'a Instance, until_caught_up: bool) -> Result<()> {
        let watch = instance
            .watch
            .as_ref()
            .ok_or_else(|| anyhow::anyhow!("the directory was not opened as a service"))?;
        let service = Service { instance, watch, fatal: Mutex::new(None) };
        let parked_before = instance.node.catalog().progress.last_dead_letter;
        let mut sender =
            instance.changelog.as_ref().map(|log| log.sender(&instance.node)).transpose()?;
        let mut is_caught_up = false;
        let mut watermarker = Watermarker::new(instance);
        let consumed = std::thread::scope(|scope| {
            scope.spawn(|| service.keep_up());
            scope.spawn(|| service.keep_copying());
            scope.spawn(|| service.keep_implying());
            scope.spawn(|| service.keep_cleaning(until_caught_up));
            scope.spawn(|| {
                let mut auditor = Auditor::default();
                while !until_caught_up && service.pause(Duration::from_secs(1)) {
                    while auditor.next(instance) {}
                }
            });
            scope.spawn(|| service.keep_completing(&mut watermarker));
            if let Some(sender) = &mut sender {
                scope.spawn(|| changelog::keep_sending(sender, |rest| service.pause(rest)));
            }
            scope.spawn(|| {
                while !until_caught_up && service.pause(Duration::from_millis(250)) {
                    instance.publish_due();
                }
            });
            let consumed = service.consume(until_caught_up);
            is_caught_up = until_caught_up && consumed.is_ok() && !instance.is_ending();
            match is_caught_up {
                true => instance.wind_down(),
                false => instance.stop(),
            }
            consumed
        });
        let consumed = service.fatal.lock().take().map_or(consumed, Err);
        if instance.node.failure().is_some() {
            return consumed;
        }
        let is_caught_up = is_caught_up && consumed.is_ok();
        let reviewed = match is_caught_up {
            true => snapshots::review(&instance.node, &snapshots::unreviewed(&instance.node))
                .map(log_all)
                .and_then(|()| instance.settle())
                .and_then(|()| watermarker.last_round())
                .and_then(|()| instance.keep_up_if_due())
                .and_then(|()| instance.publish_all()),
            false => Ok(()),
        };
        let copied = instance
            .back_up(true)
            .map_err(|error| anyhow::anyhow!("the backup is behind: {error:#}"));
        let sender = sender.as_mut().filter(|_| is_caught_up);
        let sent = sender.map_or(Ok(()), changelog::finish);
        let sent = sent.and(if is_caught_up { instance.finish_cleaning() } else { Ok(()) });
        let closed = if until_caught_up { instance.node.close() } else { instance.node.flush() };
        consumed.and(reviewed).and(closed).and(copied).and(sent)?;
        let parked = instance.node.catalog().progress.last_dead_letter - parked_before;
        anyhow::ensure!(!until_caught_up || parked == 0, Parked(parked));
        Ok(())
    }

    fn consume(&self, until_caught_up: bool) -> Result<()> {
        let (node, watch) = (&self.instance.node, self.watch);
        let mut reporter = Reporter::new(self.instance);
        let mut halted = String::new();
        loop {
            let cursors = node.catalog().progress.cursors.clone();
            let pipeline = Pipeline {
                node,
                overrides: &Overrides::default(),
                is_stopped: &|| watch.is_stopped(),
                interrupt: &|| watch.stop(),
            };
            let queues = node.config.memory / 8;
            let tenure = self.instance.tenure.get().filter(|_| node.catalog().progress.is_split());
            let consumed = pipeline.run_shared(
                |send| match tenure {
                    Some(tenure) => {
                        tenure.intake.consume((node, &tenure.roster, watch), &cursors, send)
                    }
                    None => {
                        let send = &mut |chunk| send(Work::Records(chunk));
                        kafka::consume(
                            &node.config.kafka,
                            queues,
                            &cursors,
                            until_caught_up,
                            watch,
                            send,
                        )
                    }
                },
                |step| {
                    let Step::Committed(commit) = step else { return };
                    watch.stored(&node.catalog().progress.cursors);
                    self.instance.meters.committed(&commit);
                    reporter.report(&commit);
                },
            );
            let is_restarted = match &consumed {
                // What was decoded for the old table is read again for the new.
                Err(error) if error.is::<Redefined>() => true,
                // A session ends when the partitions are to be shared out anew.
                _ => {
                    tenure.is_some()
                        && consumed.as_ref().err().is_none_or(anyhow::Error::is::<Stopped>)
                }
            };
            match consumed {
                _ if is_restarted => {
                    watch.rearm();
                    if self.instance.is_ending() {
                        return Ok(());
                    }
                }
                Err(error) if error.is::<Stopped>() => return Ok(()),
                // Its remedy is often a command, which only a running owner can take.
                Err(error)
                    if node.config.cluster.is_some()
                        && node.failure().is_none()
                        && !self.instance.is_ending() =>
                {
                    self.instance.halt(&error, &mut halted);
                    watch.rearm();
                    if !self.pause(HALT) {
                        return Ok(());
                    }
                }
                consumed => return consumed,
            }
        }
    }

    /// False once the service has been stopped.
    fn pause(&self, period: Duration) -> bool {
        let until = Instant::now() + period;
        while !self.instance.is_ending() && Instant::now() < until {
            std::thread::sleep(Duration::from_millis(20).min(period));
        }
        !self.instance.is_ending()
    }

    fn fail(&self, error: anyhow::Error) {
        self.fatal.lock().get_or_insert(error);
        self.instance.stop();
    }

    fn keep_up(&self) {
        let instance = self.instance;
        let mut noticed: Option<(Micros, Vec<(String, Noted)>)> = None;
        let mut not_before = Instant::now();
        while self.pause(Duration::from_millis(250)) {
            if let Some(failure) = instance.node.failure() {
                return self.fail(anyhow::Error::msg(failure));
            }
            // A snapshot's last row can overtake the others, which are in other partitions.
            if let Some((_, waiting)) = noticed.take_if(|(since, _)| instance.is_drained(*since)) {
                snapshots::review(&instance.node, &waiting)
                    .map_or_else(|error| tracing::error!("{error:#}"), log_all);
            }
            noticed = noticed.or_else(|| {
                Some((now(), snapshots::unreviewed(&instance.node)))
                    .filter(|(_, waiting)| !waiting.is_empty())
            });

            if Instant::now() >= not_before {
                let kept = instance.keep_up_if_due().and_then(|()| {
                    let sequences = instance.node.checkpoints().sequences()?;
                    let lacks =
                        instance.backup.as_ref().is_some_and(|b| !b.has_mirrored(&sequences));
                    if lacks && instance.back_up(true).is_err() {
                        not_before = Instant::now() + instance.node.config.backup.upload_every.0;
                    }
                    Ok(())
                });
                if let Err(error) = kept {
                    tracing::error!("{error:#}");
                    not_before = Instant::now() + RETRY_AFTER;
                }
            }
        }
    }

    fn keep_cleaning(&self, until_caught_up: bool) {
        let mut rest = Duration::ZERO;
        while !until_caught_up && self.pause(rest.max(Duration::from_millis(250))) {
            let done = self.instance.finish_cleaning().inspect_err(|error| {
                tracing::warn!("an erasure or a purge is unfinished, and is tried again: {error:#}")
            });
            let retry_after = self.instance.node.config.backup.upload_every.0.min(RETRY_AFTER);
            rest = done.map_or(retry_after, |()| Duration::ZERO);
        }
    }

    fn keep_implying(&self) {
        let (instance, mut rest) = (self.instance, Duration::ZERO);
        while self.pause(rest.max(Duration::from_millis(100))) {
            // What is on its way in another partition would only have to be made up for.
            let (since, waiting) = (now(), Instant::now());
            while !instance.is_drained(since) && waiting.elapsed() < MOST_DELAY {
                if !self.pause(Duration::from_millis(50)) {
                    return;
                }
            }
            let started = Instant::now();
            let done = implied::settle(&instance.node, &|| instance.is_ending());
            let done = done.inspect_err(|error| tracing::error!("{error:#}"));
            rest = done.map_or(RETRY_AFTER, |()| (started.elapsed() * 2).min(MOST_DELAY));
        }
    }

    fn keep_completing(&self, watermarker: &mut Watermarker) {
        let mut rest = Duration::ZERO;
        while self.pause(rest.max(Duration::from_millis(250))) {
            let started = Instant::now();
            let done = watermarker.round().inspect_err(|error| tracing::error!("{error:#}"));
            // A round may have to read many dead letters.
            rest = done.map_or(RETRY_AFTER, |()| started.elapsed() * 10);
        }
    }

    fn keep_copying(&self) {
        let (instance, mut failing) = (self.instance, false);
        while instance.backup.is_some() {
            // Standbys have had a round in which to read what the backup had before this one.
            let copied = instance.backup.as_ref().and_then(|it| it.status().sequence);
            let trim = |()| {
                instance.tenure.get().zip(copied).map_or(Ok(()), |(it, copied)| it.trim(copied))
            };
            match instance.back_up(false).and_then(trim) {
                Err(error) if is_refusal(&error) => return self.fail(error),
                Err(error) if !std::mem::replace(&mut failing, true) => {
                    tracing::warn!("the backup is behind, and ingestion goes on: {error:#}");
                }
                Ok(()) if std::mem::take(&mut failing) => {
                    tracing::info!("the backup has caught up")
                }
                _ => {}
            }
            if !self.pause(instance.node.config.backup.upload_every.0) {
                break;
            }
        }
    }
}

fn log_all(notes: Vec<String>) {
    notes.iter().for_each(|note| tracing::warn!("{}", note.trim_start_matches("warning: ")));
}
