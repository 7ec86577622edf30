//! What the consumer shares with other threads: the order to stop, and how far behind it is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::PartitionId;
use super::topics::Survey;
use crate::model::time::{Micros, SECOND, now};
use crate::proto::Cursor;

/// A transaction that is open for longer is not just a producer's next batch.
const LONG_TRANSACTION: Micros = 10 * SECOND;

#[derive(Default)]
pub struct Watch {
    stopped: AtomicBool,
    state: Mutex<State>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// Why some or all of the topics are not being consumed.
    pub problem: Option<String>,
    pub partitions: Vec<PartitionView>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionView {
    pub topic: String,
    pub partition: i32,
    /// The offset after the last that is durable.
    pub stored: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<u64>,
    /// All that the partition held at this time is stored. It advances for as long as the broker
    /// answers and the consumer keeps up, whether or not records come.
    pub drained_at: Option<Micros>,
    /// When a record last arrived.
    pub last_record_at: Option<Micros>,
    /// The first offset of a transaction that has been open for long. Nothing after it can be read.
    pub open_transaction: Option<i64>,
}

impl PartitionView {
    pub fn problem(&self) -> Option<String> {
        let (PartitionView { topic, partition, .. }, offset) = (self, self.open_transaction?);
        Some(format!(
            "topic {topic} partition {partition} cannot be read past a transaction that is open at \
             offset {offset}\nhint: Kafka aborts it after the producer's transaction.timeout.ms; \
             if it does not, `kafka-transactions.sh find-hanging` shows how to end it"
        ))
    }
}

impl View {
    /// As of the broker's last answer, which is normally under a second old. To be sure of what
    /// was produced before some moment, wait until each `drained_at` has passed it.
    pub fn caught_up(&self) -> bool {
        self.problem.is_none()
            && !self.partitions.is_empty()
            && self.partitions.iter().all(|partition| partition.lag == Some(0))
    }
}

#[derive(Default)]
struct State {
    problem: Option<String>,
    partitions: BTreeMap<PartitionId, Partition>,
}

#[derive(Default)]
struct Partition {
    /// The brokers no longer have it.
    gone: bool,
    stored: Option<i64>,
    /// How far the chunks that have been sent go.
    sent: Option<i64>,
    committed: Option<i64>,
    /// The oldest end that `stored` has yet to reach. Under load it never reaches the newest.
    pursued: Option<End>,
    newest: Option<End>,
    drained_at: Option<Micros>,
    last_record_at: Option<Micros>,
    /// Where an open transaction begins, and when that was first seen.
    held_back: Option<End>,
}

#[derive(Clone, Copy)]
struct End {
    offset: i64,
    asked_at: Micros,
}

impl Partition {
    fn settle(&mut self) {
        let reached = |end: &End| self.stored >= Some(end.offset);
        if let Some(end) = self.newest.filter(reached).or(self.pursued.filter(reached)) {
            self.drained_at = Some(end.asked_at);
        }
        self.pursued = [self.pursued, self.newest].into_iter().flatten().find(|end| !reached(end));
    }
}

impl Watch {
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }

    /// Lets `consume` be called again after a stop.
    pub fn rearm(&self) {
        self.stopped.store(false, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Reports cursors that are durable.
    pub fn stored(&self, cursors: &[Cursor]) {
        let mut state = self.state.lock();
        for cursor in cursors {
            if let Some(partition) = state.partitions.get_mut(&cursor.id()) {
                partition.stored = Some(cursor.next_offset);
                partition.settle();
            }
        }
    }

    pub fn view(&self) -> View {
        let state = self.state.lock();
        let present = state.partitions.iter().filter(|(_, partition)| !partition.gone);
        let partitions = present.map(|((topic, number), partition)| {
            let end = partition.newest.map(|end| end.offset.max(partition.sent.unwrap_or(0)));
            let is_long = |since: &End| {
                partition.newest.is_some_and(|end| end.asked_at - since.asked_at > LONG_TRANSACTION)
            };
            PartitionView {
                open_transaction: partition.held_back.filter(is_long).map(|at| at.offset),
                topic: topic.clone(),
                partition: *number,
                stored: partition.stored,
                end,
                lag: end.zip(partition.stored).map(|(end, stored)| (end - stored).max(0) as u64),
                drained_at: partition.drained_at,
                last_record_at: partition.last_record_at,
            }
        });
        View { problem: state.problem.clone(), partitions: partitions.collect() }
    }

    pub(super) fn begin(&self, stored: &[Cursor]) {
        let partition = |at: &Cursor| Partition { stored: Some(at.next_offset), ..<_>::default() };
        let partitions = stored.iter().map(|cursor| (cursor.id(), partition(cursor))).collect();
        *self.state.lock() = State { problem: None, partitions };
    }

    pub fn set_problem(&self, problem: Option<String>) {
        self.state.lock().problem = problem;
    }

    pub(super) fn surveyed(&self, survey: &Survey) {
        let mut state = self.state.lock();
        for (topic, number, held) in survey.partitions() {
            let partition = state.partitions.entry((topic.into(), number)).or_default();
            let at = |offset| End { offset, asked_at: survey.asked_at };
            let written = survey.written(topic, number).unwrap_or(held.end);
            let known = partition.held_back.filter(|known| known.offset == held.end);
            partition.held_back = (written > held.end).then(|| known.unwrap_or(at(held.end)));
            partition.newest = Some(at(written));
            partition.settle();
        }
        for ((topic, number), partition) in &mut state.partitions {
            partition.gone =
                survey.held(topic, *number).is_none() && !survey.unavailable.contains_key(topic);
        }
    }

    pub fn sending(&self, cursors: &[Cursor]) {
        let (mut state, now) = (self.state.lock(), now());
        for cursor in cursors {
            let partition = state.partitions.entry(cursor.id()).or_default();
            // A cursor also moves over transaction markers.
            if cursor.last_offset.is_some()
                && cursor.last_offset >= partition.sent.or(partition.stored)
            {
                partition.last_record_at = Some(now);
            }
            partition.sent = Some(cursor.next_offset);
        }
    }

    pub(super) fn has_stored_all_sent(&self) -> bool {
        self.state.lock().partitions.values().all(|partition| partition.stored >= partition.sent)
    }

    /// The stored offsets that have moved since the last call, or all of them.
    pub(super) fn take_commits(&self, all: bool) -> Vec<Cursor> {
        let mut state = self.state.lock();
        let due = state.partitions.iter_mut().filter_map(|((topic, number), partition)| {
            let stored = partition.stored.filter(|_| !partition.gone)?;
            let moved = partition.committed.replace(stored) != Some(stored);
            (moved || all).then(|| Cursor::starting(topic, *number, stored))
        });
        due.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends_at(watch: &Watch, end: i64, asked_at: Micros) {
        watch.surveyed(&Survey { asked_at, ..Survey::of(&[("t", &[(0, end)])]) });
    }

    fn after_storing(watch: &Watch, offset: i64) -> (Option<u64>, Option<Micros>) {
        watch.stored(&[Cursor::starting("t", 0, offset)]);
        let partition = &watch.view().partitions[0];
        (partition.lag, partition.drained_at)
    }

    #[test]
    fn drained_at_advances_under_load_and_while_idle() {
        let watch = Watch::default();
        assert!(!watch.view().caught_up());
        ends_at(&watch, 10, 1);
        ends_at(&watch, 20, 2);
        assert_eq!(after_storing(&watch, 5), (Some(15), None));
        assert_eq!(after_storing(&watch, 12), (Some(8), Some(1)));
        ends_at(&watch, 30, 3);
        assert_eq!(after_storing(&watch, 25), (Some(5), Some(2)));
        assert_eq!(after_storing(&watch, 30), (Some(0), Some(3)));
        ends_at(&watch, 30, 4);
        assert_eq!(after_storing(&watch, 30), (Some(0), Some(4)));
        assert!(watch.view().caught_up());
    }

    #[test]
    fn records_behind_an_open_transaction_are_lag() {
        let watch = Watch::default();
        let held_back_at = |asked_at| {
            let held_back = [(("t".into(), 0), 25)].into();
            watch.surveyed(&Survey { asked_at, held_back, ..Survey::of(&[("t", &[(0, 10)])]) });
            watch.view().partitions[0].open_transaction
        };
        assert_eq!([held_back_at(0), held_back_at(60 * SECOND)], [None, Some(10)]);
        assert_eq!(after_storing(&watch, 10), (Some(15), None));
        ends_at(&watch, 26, 61 * SECOND);
        assert_eq!(watch.view().partitions[0].problem(), None);
    }

    #[test]
    fn a_deleted_topic_leaves_the_view() {
        let watch = Watch::default();
        watch.begin(&[Cursor::starting("t", 0, 3), Cursor::starting("deleted", 0, 9)]);
        ends_at(&watch, 3, 1);
        assert!(watch.view().caught_up());
        assert_eq!(watch.take_commits(false), [Cursor::starting("t", 0, 3)]);
        assert_eq!(watch.take_commits(false), []);
    }
}
