//! Keeps a Kafka topic equal to the tables: one message for each version.
//!
//! A *step* sends the difference between two commits, both folded from the live state. It is
//! written down before it is sent, so that a crash repeats it. Whenever the earlier commit cannot
//! be folded again, or the topic is not as it was left, the topic is read back and *reconciled*.

mod address;
mod fence;
mod message;
mod reconcile;
mod step;
mod topic;
mod unknown;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::deltas::Tip;
use crate::engine::Node;
use crate::failpoint;
use crate::model::time::{Micros, now};
use crate::progress::counted;
use crate::proto::{ChangelogCursor, ChangelogMark, Table};
use crate::read::View;
use crate::{config, disk};
use fence::Fence;
use step::Step;
pub use topic::Interrupted;
use topic::{Overfull, TooLarge, Topic};
use unknown::{Unknown, unknown};

/// How often an idle changelog makes sure that the topic is as it was left.
const CHECK_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct ChangelogStatus {
    /// For how long the oldest frame that the topic lacks has waited, at most.
    pub lag: Micros,
    pub frames_behind: u64,
    pub problem: Option<String>,
}

/// What the sender shares with other threads.
pub struct Changelog {
    settings: config::Changelog,
    file: PathBuf,
    stopped: AtomicBool,
    standing: Mutex<Standing>,
}

#[derive(Clone, Default)]
struct Standing {
    /// The last frame that the topic is known to hold, and when that was the newest.
    sent: Option<(u64, Micros)>,
    /// The last frame that no step will read again.
    needless: Option<u64>,
    problem: Option<String>,
}

impl Changelog {
    pub fn open(node: &Node) -> Option<Changelog> {
        let changelog = Changelog {
            settings: node.config.changelog.clone()?,
            file: node.dir.root.join("CHANGELOG"),
            stopped: AtomicBool::new(false),
            standing: Mutex::default(),
        };
        changelog.load().inspect(|cursor| changelog.stand_at(cursor));
        Some(changelog)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// The frames after this one must not be pruned.
    pub fn copied(&self) -> u64 {
        self.standing.lock().needless.unwrap_or(u64::MAX)
    }

    pub fn has_sent(&self, sequence: u64) -> bool {
        self.standing.lock().sent.is_some_and(|(sent, _)| sent >= sequence)
    }

    pub fn status(&self, node: &Node) -> ChangelogStatus {
        let Standing { sent, problem, .. } = self.standing.lock().clone();
        let ((sequence, time), (segments, tip)) = (sent.unwrap_or_default(), node.segments());
        let waiting = segments.all().find(|segment| segment.last > sequence);
        ChangelogStatus {
            lag: waiting.map_or(0, |segment| (now() - segment.began.max(time)).max(0)),
            frames_behind: tip.sequence.saturating_sub(sequence),
            problem,
        }
    }

    /// Fails for settings that librdkafka refuses.
    pub fn sender<'a>(&'a self, node: &'a Node) -> Result<Sender<'a>> {
        let cluster = self.settings.cluster(&node.config.kafka);
        let topic = Topic::new(
            &self.settings.topic,
            cluster,
            node.config.memory,
            &self.stopped,
            Fence::of(node),
        )?;
        Ok(Sender { changelog: self, node, topic, cursor: self.load(), checked: None })
    }

    /// A file that is missing or damaged costs only a reconciliation.
    fn load(&self) -> Option<ChangelogCursor> {
        disk::unseal(&fs::read(&self.file).ok()?)
    }

    fn stand_at(&self, ChangelogCursor { sent, .. }: &ChangelogCursor) {
        let mut standing = self.standing.lock();
        (standing.sent, standing.needless) =
            (Some((sent.sequence, sent.time)), Some(sent.sequence));
    }

    fn mark(&self, view: &View, time: Micros) -> ChangelogMark {
        let Tip { epoch, sequence, checksum, next_serial } = Tip::from(&view.catalog.progress);
        let tables = view.catalog.with_rows().map(|state| &state.table);
        let tables = tables.filter(|table| self.settings.carries(table.name())).cloned().collect();
        let givers = view.catalog.givers.values().map(|table| Table::clone(table)).collect();
        ChangelogMark { epoch, sequence, checksum, next_serial, tables, time, givers }
    }
}

pub struct Sender<'a> {
    changelog: &'a Changelog,
    node: &'a Node,
    topic: Topic<'a>,
    cursor: Option<ChangelogCursor>,
    checked: Option<Instant>,
}

impl Sender<'_> {
    /// Brings the topic up to the newest commit.
    pub fn catch_up(&mut self) -> Result<()> {
        let expired = self.topic.expires;
        let mut done = match self.take_steps() {
            Err(error) if error.is::<Unknown>() || error.is::<TooLarge>() => self.reconcile(&error),
            done => done,
        };
        while let Err(error) = &done
            && error.is::<Overfull>()
        {
            done = self.reconcile(error);
        }
        if done.is_err() {
            self.topic.abandon();
            self.checked = None;
        }
        if !done.as_ref().is_err_and(anyhow::Error::is::<Interrupted>) {
            let expiry = self.topic.expires.then(|| {
                format!(
                    "topic {} deletes old versions, which a reader misses until they are sent \
                     again\nhint: give it cleanup.policy=compact",
                    self.changelog.settings.topic
                )
            });
            expiry.iter().filter(|_| !expired).for_each(|problem| tracing::warn!("{problem}"));
            let failure = done.as_ref().err().map(|error| format!("{error:#}"));
            self.changelog.standing.lock().problem = failure.or(expiry);
        }
        done
    }

    fn take_steps(&mut self) -> Result<()> {
        let Some(cursor) = &self.cursor else { return Err(unknown("there is no record of it")) };
        let (time, (_, tip)) = (now(), self.node.segments());
        let is_idle = cursor.sending.is_none() && Tip::from(&cursor.sent).checksum == tip.checksum;
        if is_idle {
            self.changelog.standing.lock().sent = Some((tip.sequence, time));
            if self.checked.is_some_and(|checked| checked.elapsed() < CHECK_EVERY) {
                return Ok(());
            }
        }
        let (mut cursor, held) = (cursor.clone(), self.topic.held()?);
        if !is_as_left(&cursor, &held) {
            return Err(unknown("it does not start and end where it was left"));
        }
        self.checked = Some(Instant::now());
        self.topic.spread = cursor.spread;
        if cursor.sending.is_some() {
            cursor = self.step(cursor)?;
        }
        self.step(cursor).map(drop)
    }

    /// Finishes the step that was begun, or else takes one to the newest commit.
    fn step(&mut self, mut cursor: ChangelogCursor) -> Result<ChangelogCursor> {
        let (changelog, node, time) = (self.changelog, self.node, now());
        node.read(|view| {
            if cursor.basis != self.basis() {
                return Err(unknown("its settings have changed, or the state was replayed"));
            }
            let (from, begun) = (cursor.sent.clone(), cursor.sending.clone());
            let to = begun.unwrap_or_else(|| changelog.mark(view, time));
            if (from.sequence, from.checksum) == (to.sequence, to.checksum) {
                return Ok(cursor);
            }
            let step = Step::plan(node, view, &from, &to)?;
            if !step.is_empty() {
                cursor.sending = Some(to.clone());
                self.save(&cursor)?;
                failpoint::step("changelog step begun");
                step.send(&mut self.topic, changelog.settings.mark_removals)?;
                cursor.ends = self.topic.settle()?;
                failpoint::step("changelog step acknowledged");
            }
            (cursor.sent, cursor.sending) = (to, None);
            self.save(&cursor)?;
            Ok(cursor)
        })
    }

    fn reconcile(&mut self, cause: &anyhow::Error) -> Result<()> {
        let (changelog, node) = (self.changelog, self.node);
        // What it sends is part of no step, so until it is done there is no step to go back to.
        self.forget()?;
        // What a step has queued must land before the topic is read.
        match self.topic.flush() {
            Err(error) if !error.is::<TooLarge>() && !error.is::<Overfull>() => return Err(error),
            _ => self.topic.abandon(),
        }
        let starts: Vec<i64> = self.topic.held()?.iter().map(|held| held.start).collect();
        if changelog.standing.lock().problem.is_none() {
            tracing::info!("reading the changelog topic back: {cause}");
        }
        let held = reconcile::read_back(node, &mut self.topic, starts.len(), &changelog.settings)?;
        let (basis, time, before) = (self.basis(), now(), self.topic.sent);
        let sent = node.read(|view| {
            let mark = changelog.mark(view, time);
            changelog.standing.lock().needless = Some(mark.sequence);
            reconcile::send(view, &mark, held, &mut self.topic, &changelog.settings)?;
            Ok(mark)
        })?;
        let (ends, spread) = (self.topic.settle()?, self.topic.spread);
        failpoint::step("changelog reconciled");
        self.save(&ChangelogCursor { basis, starts, ends, spread, sent, sending: None })?;
        let messages = counted(self.topic.sent - before, "message");
        tracing::info!("the changelog topic equals the tables, after {messages}");
        Ok(())
    }

    /// A replay may have mended rows that were sent, and it leaves a state of another name.
    fn basis(&self) -> u64 {
        let config::Changelog { topic, mark_removals, .. } = &self.changelog.settings;
        let patterns: Vec<_> = self.changelog.settings.tables.iter().map(|p| p.as_str()).collect();
        let store = self.node.store();
        let state = store.dir.file_name().unwrap_or_default().to_string_lossy();
        xxh3_64(serde_json::json!([topic, mark_removals, patterns, state]).to_string().as_bytes())
    }

    fn save(&mut self, cursor: &ChangelogCursor) -> Result<()> {
        disk::write_whole(&self.changelog.file, &disk::seal(cursor))?;
        self.changelog.stand_at(self.cursor.insert(cursor.clone()));
        Ok(())
    }

    fn forget(&mut self) -> Result<()> {
        let removed = fs::remove_file(&self.changelog.file);
        ensure!(
            removed.is_ok() || removed.is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
            "cannot remove {}",
            self.changelog.file.display()
        );
        (self.cursor, self.changelog.standing.lock().needless) = (None, None);
        Ok(disk::sync_dir(&self.node.dir.root)?)
    }
}

/// False for a topic that was recreated, that has lost records or that another wrote to, and for
/// a data directory that was put back from an older copy.
fn is_as_left(cursor: &ChangelogCursor, held: &[Range<i64>]) -> bool {
    let left = |offsets: &[i64], partition: usize| offsets.get(partition).copied().unwrap_or(0);
    let fits = |(partition, held): (usize, &Range<i64>)| {
        let (start, end) = (left(&cursor.starts, partition), left(&cursor.ends, partition));
        held.start == start && (held.end == end || cursor.sending.is_some() && held.end > end)
    };
    held.len() >= cursor.ends.len() && held.iter().enumerate().all(fits)
}

impl From<&ChangelogMark> for Tip {
    fn from(&ChangelogMark { epoch, sequence, checksum, next_serial, .. }: &ChangelogMark) -> Tip {
        Tip { epoch, sequence, checksum, next_serial }
    }
}
