//! The loop that reads Kafka.
//!
//! It runs in rounds: audit the cursors, then read from them with a new client. Whatever could
//! mean that a topic is no longer the same one (a lost connection, an offset out of range, a topic
//! that vanished) ends the round, so that no record is read past a gap.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::error::RDKafkaErrorCode;
use tracing::{info, warn};

use super::client::{Client, Event, Fault, Refused};
use super::gaps::refusal;
use super::poller::MetadataPoller;
use super::progress::{Progress, Share};
use super::settings::FetchWait;
use super::topics::{Selection, Survey, unreachable, with_remedy};
use super::watch::{PartitionView, Watch};
use crate::config::Kafka;
use crate::model::record::Chunk;
use crate::proto::Cursor;

/// How long a record waits for others to share its chunk.
const LINGER: Duration = Duration::from_millis(10);
/// How long anything waits before the order to stop is looked at.
const TICK: Duration = Duration::from_millis(50);
const NAP: Duration = Duration::from_millis(10);
/// How long after a chunk that promised more the promise is taken back.
const STALL: Duration = Duration::from_millis(500);
/// How long the last commit to the group waits for the last chunk to be stored.
const LAST_COMMIT_WAIT: Duration = Duration::from_millis(300);
const COMMIT_EVERY: Duration = Duration::from_secs(1);
const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const REPEAT_WARNING: Duration = Duration::from_secs(60);
/// How long a run that is to end when caught up bears with a problem.
const GIVE_UP: Duration = Duration::from_secs(60);
/// Events between two looks at the clock.
const BURST: usize = 256;

/// Reads the configured topics from `cursors` on, until `watch` is stopped or, if asked, until all
/// that they held at the start has been sent. librdkafka's queues use about `memory` bytes.
///
/// `send` may block. A chunk may hold only cursors. Short of an error, one that says `more` is
/// followed by another, if need be an empty one.
pub fn consume(
    kafka: &Kafka,
    memory: usize,
    cursors: &[Cursor],
    until_caught_up: bool,
    watch: &Watch,
    send: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    consume_share(kafka, memory, (cursors, Share::default()), until_caught_up, watch, send)
}

/// The same for some of the partitions. `watch` is told of all.
pub fn consume_share(
    kafka: &Kafka,
    memory: usize,
    (cursors, share): (&[Cursor], Share),
    until_caught_up: bool,
    watch: &Watch,
    send: &mut dyn FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let selection = Selection::of(kafka)?;
    let cursors: Vec<_> =
        cursors.iter().filter(|at| selection.matches(&at.topic)).cloned().collect();
    watch.begin(&cursors);
    let mut consumer = Consumer {
        kafka,
        memory: memory / share.readers.min(4) as usize,
        selection,
        until_caught_up,
        goal: None,
        watch,
        send,
        progress: Progress::new(cursors, share),
        send_at: None,
        promised_more: false,
        troubled: false,
        was_let_in: false,
        fetch_wait: FetchWait::default(),
        waited: Duration::ZERO,
        began: Instant::now(),
        well_at: Instant::now(),
        complained_at: None,
        said: HashSet::new(),
    };
    consumer.run().inspect_err(|error| watch.set_problem(Some(format!("{error:#}"))))
}

struct Consumer<'a> {
    kafka: &'a Kafka,
    memory: usize,
    selection: Selection,
    until_caught_up: bool,
    /// The ends to reach, if `until_caught_up`.
    goal: Option<Survey>,
    watch: &'a Watch,
    send: &'a mut dyn FnMut(Chunk) -> Result<()>,
    progress: Progress,
    /// When the chunk being filled is due.
    send_at: Option<Instant>,
    promised_more: bool,
    troubled: bool,
    /// The brokers have served this client, so a refusal may be a passing one.
    was_let_in: bool,
    fetch_wait: FetchWait,
    /// The time spent waiting for records since the last survey.
    waited: Duration,
    began: Instant,
    /// When there was last progress, or nothing in its way.
    well_at: Instant,
    /// When the present problem was last logged.
    complained_at: Option<Instant>,
    said: HashSet<String>,
}

/// Why a round ends.
enum Outcome {
    Done,
    Doubt(String),
}

impl Consumer<'_> {
    fn run(&mut self) -> Result<()> {
        loop {
            let began = Instant::now();
            let cursors = self.progress.cursors().chain(self.progress.others()).cloned().collect();
            let poller = MetadataPoller::start(self.kafka, self.selection.clone(), cursors)?;
            let Some(survey) = self.await_audit(&poller)? else { return Ok(()) };

            let client = Client::new(self.kafka, self.memory, self.fetch_wait)?;
            let outcome = self.read(&client, &poller, survey)?;
            drop(poller);
            self.finish_chunk()?;
            match outcome {
                Outcome::Done => {
                    let watch = self.watch;
                    wait_until(Instant::now() + LAST_COMMIT_WAIT, || watch.has_stored_all_sent());
                    self.commit(&client, false);
                    return Ok(());
                }
                Outcome::Doubt(cause) => self.complain(cause)?,
            }
            drop(client);
            self.progress.unassign();
            wait_until(began + SHORTEST_ROUND, || self.watch.is_stopped());
        }
    }

    /// `None` if stopped first.
    fn await_audit(&mut self, poller: &MetadataPoller) -> Result<Option<Survey>> {
        while !self.watch.is_stopped() {
            let mut report = poller.report()?;
            if let Some(Ok((_, audit))) = &mut report {
                audit.gaps.retain(|gap| self.progress.reads(&gap.resume.id()));
            }
            match report {
                Some(Ok((survey, audit))) if audit.gaps.is_empty() => {
                    self.was_let_in = true;
                    self.progress.transactional.extend(audit.transactional);
                    return Ok(Some(survey));
                }
                Some(Ok((_, audit))) => return Err(refusal(&audit.gaps)),
                Some(Err(cause)) if cause.is::<Refused>() && !self.was_let_in => {
                    bail!(unreachable(self.kafka, &cause))
                }
                Some(Err(cause)) => self.complain(unreachable(self.kafka, &cause))?,
                None => thread::sleep(NAP),
            }
        }
        Ok(None)
    }

    fn read(
        &mut self,
        client: &Client,
        poller: &MetadataPoller,
        mut survey: Survey,
    ) -> Result<Outcome> {
        self.follow(client, &survey)?;
        self.commit(client, true);
        let mut commit_at = Instant::now() + COMMIT_EVERY;
        loop {
            let at_goal = self.goal.as_ref().is_some_and(|goal| self.progress.has_read(goal));
            // A topic that is unavailable is not being read, so it has no say in `at_goal`.
            if self.watch.is_stopped() || at_goal && !self.troubled {
                return Ok(Outcome::Done);
            }
            match poller.report()? {
                Some(Ok((newer, _))) => {
                    if let Some(doubt) = self.doubt(&survey, &newer) {
                        return Ok(Outcome::Doubt(doubt));
                    }
                    survey = newer;
                    self.follow(client, &survey)?;
                    self.check_transactions()?;
                    if !self.troubled {
                        self.recover();
                    }
                }
                Some(Err(cause)) => return Ok(Outcome::Doubt(unreachable(self.kafka, &cause))),
                None => {}
            }

            let now = Instant::now();
            if now >= commit_at {
                self.commit(client, false);
                commit_at = now + COMMIT_EVERY;
            }
            let wait = self.send_at.map_or(TICK, |due| due.saturating_duration_since(now));
            if let Some(doubt) = self.take_events(client, wait.min(TICK))? {
                return Ok(Outcome::Doubt(doubt));
            }
            self.send_if_due()?;
        }
    }

    /// What a newer survey gives cause to start another round for.
    fn doubt(&mut self, survey: &Survey, newer: &Survey) -> Option<String> {
        if let Some(topic) = newer.shrunk_since(survey) {
            return Some(format!("topic {topic} has vanished or shrunk"));
        }
        if let Some(topic) = self.progress.returned(newer).or(self.progress.replaced(newer)) {
            return Some(format!("topic {topic} is back"));
        }
        let waited = std::mem::take(&mut self.waited);
        let Cursor { topic, partition, next_offset, .. } =
            self.progress.starved(waited, self.fetch_wait.patience())?;
        let problem =
            format!("topic {topic} partition {partition} does not send offset {next_offset}");
        match self.fetch_wait.longer() {
            Some(longer) => {
                self.fetch_wait = longer;
                Some(format!("{problem}, so the broker gets longer to fetch it"))
            }
            // A slow fetch that is always cut short would never end.
            None => {
                self.warn_once(format!(
                    "{problem}; if it is in tiered storage, raise fetch.wait.max.ms"
                ));
                None
            }
        }
    }

    /// An open transaction holds up only its own partition, so the round goes on.
    fn check_transactions(&mut self) -> Result<()> {
        for partition in self.watch.view().partitions {
            let Some(problem) = partition.problem() else { continue };
            let PartitionView { topic, partition, open_transaction, .. } = partition;
            let goal = self.goal.as_ref().and_then(|goal| goal.written(&topic, partition));
            if goal > open_transaction && self.began.elapsed() >= GIVE_UP {
                bail!("gave up after {} s: {problem}", self.began.elapsed().as_secs());
            }
            self.warn_once(problem);
        }
        Ok(())
    }

    /// Takes a burst of events, waiting only for the first. Returns what casts doubt on the topics.
    fn take_events(&mut self, client: &Client, mut wait: Duration) -> Result<Option<String>> {
        for _ in 0..BURST {
            let asked = (!wait.is_zero()).then(Instant::now);
            let event = client.poll(std::mem::take(&mut wait));
            self.waited += asked.map_or(Duration::ZERO, |asked| asked.elapsed());
            let Some(event) = event else { break };
            match event {
                Event::Record(message) => {
                    if !self.progress.push(&message)? {
                        let (topic, partition) = (message.topic(), message.partition());
                        return Ok(Some(format!(
                            "topic {topic} partition {partition} skips offsets"
                        )));
                    }
                    if self.progress.is_full() {
                        break;
                    }
                }
                Event::End(end) => self.progress.reach_end(&end),
                Event::Disconnected(cause) => {
                    return Ok(Some(unreachable(self.kafka, &anyhow!(cause))));
                }
                Event::Error(fault) => {
                    if let Some(doubt) = self.weigh(fault)? {
                        return Ok(Some(doubt));
                    }
                }
                Event::CommitFailed(code) => self.commit_failed(code),
                Event::Other => {}
            }
        }
        Ok(None)
    }

    /// After some errors librdkafka skips the batch, so no partition is read on past any of them.
    fn weigh(&mut self, fault: Fault) -> Result<Option<String>> {
        use RDKafkaErrorCode::*;
        let Some(at) = fault.at else {
            if fault.code == GroupAuthorizationFailed {
                self.commit_failed(fault.code);
            }
            // The poller reports the brokers that matter.
            return Ok(fault.fatal.then_some(fault.text));
        };
        let cause =
            format!("cannot read topic {} partition {}: {}", at.topic, at.partition, fault.text);
        match fault.code {
            TopicAuthorizationFailed => bail!(Refused::topic(&at.topic)),
            BadMessage | BadCompression | InvalidMessage | NotImplemented => bail!(
                "{cause}\nhint: nothing was skipped, and a restart fetches it again. If it fails \
                 again, the broker's copy is damaged: make another replica the leader"
            ),
            _ => Ok(Some(cause)),
        }
    }

    /// Starts on the partitions that are new in `survey`, and says what is missing from it.
    fn follow(&mut self, client: &Client, survey: &Survey) -> Result<()> {
        let uptake = self.progress.take_up(survey);
        if !uptake.assign.is_empty() {
            client.assign(&uptake.assign)?;
            let mut topics: Vec<_> = uptake.assign.iter().map(|at| at.topic.as_str()).collect();
            topics.dedup();
            for topic in topics {
                if self.said.insert(topic.into()) {
                    info!("reading topic {topic}");
                }
            }
        }
        for warning in uptake.warnings {
            self.warn_once(warning);
        }
        self.watch.surveyed(survey);

        let read_before = self.progress.cursors().map(|cursor| &cursor.topic);
        let missing: Vec<_> = (self.selection.names.iter().chain(read_before))
            .filter(|topic| !survey.exists(topic))
            .map(|topic| format!("topic {topic} does not exist, or this user may not see it"))
            .collect();
        if let Some(problem) = survey.unavailable_topic() {
            return self.complain(problem);
        }
        if survey.topics.is_empty() {
            let (brokers, selection) = (&self.kafka.brokers, &self.selection);
            let problem =
                format!("no topic at {brokers} matches {selection}, or this user may not see it");
            if self.until_caught_up {
                bail!("{problem}\nhint: check kafka.topics or --topic, and this user's rights");
            }
            return self.complain(problem);
        }
        for warning in missing {
            self.warn_once(warning);
        }
        if self.until_caught_up && self.goal.is_none() {
            self.goal = Some(survey.clone());
        }
        self.troubled = false;
        self.watch.set_problem(None);
        Ok(())
    }

    fn send_if_due(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.progress.has_moved() {
            self.send_at = Some(self.send_at.map_or(now + LINGER, |due| due.min(now + LINGER)));
        }
        if self.progress.is_full() || self.send_at.is_some_and(|due| now >= due) {
            let mut chunk = self.progress.take_chunk();
            // A backlog that cannot be fetched is no reason to put off a commit.
            chunk.more &= !chunk.is_empty() && !self.troubled;
            self.deliver(chunk)?;
        }
        Ok(())
    }

    fn finish_chunk(&mut self) -> Result<()> {
        if self.progress.has_moved() || self.promised_more {
            let mut chunk = self.progress.take_chunk();
            chunk.more = false;
            self.deliver(chunk)?;
        }
        Ok(())
    }

    fn deliver(&mut self, chunk: Chunk) -> Result<()> {
        self.watch.sending(&chunk.cursors);
        self.promised_more = chunk.more;
        (self.send)(chunk)?;
        self.well_at = Instant::now();
        self.send_at = self.promised_more.then(|| self.well_at + STALL);
        Ok(())
    }

    /// Tells the group what is stored, for the sake of tools that watch its lag.
    fn commit(&mut self, client: &Client, all: bool) {
        let stored = self.watch.take_commits(all);
        if !stored.is_empty()
            && self.progress.share.place == 0
            && let Err(error) = client.commit(&stored)
        {
            self.commit_failed(error);
        }
    }

    fn commit_failed(&mut self, cause: impl std::fmt::Display) {
        let group = &self.kafka.group;
        self.warn_once(format!(
            "cannot commit offsets to group {group}, which only serve monitoring: {cause}"
        ));
    }

    fn warn_once(&mut self, warning: String) {
        if !self.said.contains(&warning) {
            warn!("{warning}");
            self.said.insert(warning);
        }
    }

    fn complain(&mut self, problem: String) -> Result<()> {
        if self.until_caught_up && self.well_at.elapsed() >= GIVE_UP {
            return Err(with_remedy(format!("gave up after {} s: {problem}", GIVE_UP.as_secs())));
        }
        if self.complained_at.is_none_or(|at| at.elapsed() >= REPEAT_WARNING) {
            warn!("trying again: {problem}");
            self.complained_at = Some(Instant::now());
        }
        self.troubled = true;
        self.watch.set_problem(Some(problem));
        Ok(())
    }

    /// A round has lasted from one survey to the next.
    fn recover(&mut self) {
        self.well_at = Instant::now();
        if self.complained_at.take().is_some() {
            info!("reading from Kafka again");
        }
    }
}

fn wait_until(deadline: Instant, done: impl Fn() -> bool) {
    while !done() && Instant::now() < deadline {
        thread::sleep(NAP);
    }
}
