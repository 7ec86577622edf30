//! Random operations on a table that keeps receiving changes, checked after every one.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::messages::Producer::{Canal, Debezium, Maxwell, MaxwellWithPositions};
use crate::messages::{Message, Sender, interleaved};
use crate::order::extract;
use crate::plain::{self, History, Step};
use crate::rig::{Rig, invent};
use crate::source::{self, COLUMNS, Event, Habits, Key, SEEN, What, instant};
use crate::{for_seeds, pick};

const OPERATIONS: usize = 30;

struct Simulation {
    rig: Rig,
    log: Vec<Event>,
    messages: Vec<Message>,
    has_positions: bool,
    sent: usize,
    /// The snapshots among this many messages have been accepted.
    accepted: usize,
    steps: Vec<Step>,
    /// They came before all the operations in `steps`.
    rebuilds: usize,
    /// Whether `keep_changes` is set.
    thins: bool,
    /// The targets of the rewinds that went into the thinned past.
    into_thinned: Vec<i64>,
    /// The messages that thinning may have forgotten, and the newest time that it has reached.
    forgotten: BTreeSet<usize>,
    thinned: i64,
    /// The keys that were erased by name.
    erased: BTreeMap<Key, Afterlife>,
    /// For those and the rows' former keys, the time of the last change that was erased.
    erased_through: BTreeMap<Key, i64>,
}

#[derive(Default)]
struct Afterlife {
    /// The event that began the key's next row.
    birth: Option<usize>,
    /// The newest time among the logged changes that came before it.
    dropped: Option<i64>,
}

#[test]
fn any_sequence_of_operations_leaves_the_models_history() {
    for_seeds(4, |rng| {
        let mut simulation = Simulation::new(rng);
        simulation.ingest(rng, 12);
        simulation.accept_snapshots();
        for _ in 0..OPERATIONS {
            simulation.operate(rng);
            simulation.check();
        }
        simulation.rig.run("verify --deep");
    });
}

/// The model cannot say what a table reads while such an event has arrived only in part.
fn is_indivisible(event: &Event) -> bool {
    matches!(event.what, What::Alter | What::Swap(_) | What::Snapshot { whole: true, .. })
}

/// The partitions interleave freely between the indivisible events.
fn arrivals(rng: &mut Rng, log: &[Event], messages: Vec<Message>) -> Vec<Message> {
    let is_divisible = |message: &Message| !is_indivisible(&log[message.event]);
    let runs = messages.chunk_by(|a, b| a.event == b.event || (is_divisible(a) && is_divisible(b)));
    runs.flat_map(|run| interleaved(rng, run.to_vec())).collect()
}

impl Simulation {
    fn new(rng: &mut Rng) -> Simulation {
        let producer = pick(rng, &[Debezium, Debezium, MaxwellWithPositions, Canal, Maxwell]);
        let truncates = matches!(producer, Debezium | Canal) && rng.bool();
        let habits = Habits {
            keys: 3,
            events: 120,
            truncates,
            incremental_snapshots: producer == Debezium,
            whole_snapshots: producer == Debezium && rng.bool(),
            alters: rng.bool(),
            swaps: rng.bool(),
            changes_servers: rng.bool(),
            ..Habits::PLAIN
        };
        let (table, mut log) = invent(rng, habits);
        // Debezium can follow a failover only by GTIDs.
        if rng.bool() || (producer == Debezium && habits.changes_servers) {
            source::give_gtids(&mut log);
        }
        let (has_positions, padding) = (producer.has_positions(), pick(rng, &[1, 1, 150, 2000]));
        let partitions = if has_positions { 2 } else { 1 };
        let sender = Sender { producer, keys: habits.keys, partitions, padding };
        Simulation {
            rig: Rig::new(&table, padding, true),
            messages: arrivals(rng, &log, sender.all(&log)),
            log,
            has_positions,
            sent: 0,
            accepted: 0,
            steps: Vec::new(),
            rebuilds: 0,
            thins: rng.bool(),
            into_thinned: Vec::new(),
            forgotten: BTreeSet::new(),
            thinned: i64::MIN,
            erased: BTreeMap::new(),
            erased_through: BTreeMap::new(),
        }
    }

    fn operate(&mut self, rng: &mut Rng) {
        match rng.u8(..31) {
            0..7 => self.ingest(rng, 1),
            7..10 => self.repeat(rng),
            10 => self.load(rng),
            11 => self.rig.crash(),
            12 => drop(self.rig.run("checkpoint create")),
            13 | 14 if self.thins => self.thin(),
            13 | 14 => self.rig.expire(),
            15 => self.rig.restore(),
            16..19 => self.undo(),
            19..24 if !self.targets().is_empty() => self.resume(rng),
            26 | 27 => self.rebuild(),
            28 => self.rig.write_files(),
            29 | 30 => self.erase(rng),
            _ => self.rewind(rng),
        }
        self.accept_snapshots();
    }

    /// A hold puts that off.
    fn accept_snapshots(&mut self) {
        let is_snapshot =
            |it: &Message| matches!(self.log[it.event].what, What::Snapshot { whole: true, .. });
        if self.targets().is_empty()
            && self.messages[self.accepted..self.sent].iter().any(is_snapshot)
        {
            self.rig.accept_snapshots();
            self.accepted = self.sent;
        }
    }

    fn check(&self) {
        let table = &self.rig.table;
        let comparable = |history: History| {
            let mut history = if self.has_positions { history } else { table.lasting(history) };
            if table.ignores && !self.into_thinned.is_empty() {
                history.values_mut().flatten().for_each(|version| version.row[SEEN] = '?');
            }
            history.retain(|&key, _| {
                !self.has_undecidable_change(key) && !self.has_undecidable_birth(key)
            });
            history
        };
        let expected = comparable(table.history(&self.log, &self.steps));
        self.rig.assert_same(&self.log, &comparable(self.rig.history()), &expected);
    }

    /// Without positions, a change that is made again in its second, after the first was skipped or
    /// discarded, sends the very message that a repeat would. It must be counted as a guess.
    fn has_undecidable_change(&self, key: Key) -> bool {
        let gone =
            if self.has_positions { Vec::new() } else { plain::gone(&self.log, &self.steps, key) };
        let sent = || self.messages[..self.sent].iter().filter(|it| it.keys.contains(&key));
        let is_like_a_gone_one = |own: &Message| {
            !gone.contains(&own.event)
                && sent().any(|it| gone.contains(&it.event) && it.text == own.text)
        };
        !gone.is_empty() && sent().any(is_like_a_gone_one) && self.rig.counter("undecided") > 0
    }

    /// Without positions, only the clock says whether a change is the erased row's or the next one's.
    fn has_undecidable_birth(&self, key: Key) -> bool {
        let Some(&Afterlife { birth: Some(birth), dropped }) = self.erased.get(&key) else {
            return false;
        };
        let (born, own) =
            (self.log[birth].time, self.messages.iter().filter(|it| it.keys.contains(&key)));
        let mut later = own.filter(|it| it.event > birth).map(|it| self.log[it.event].time);
        !self.has_positions && (dropped >= Some(born) || later.any(|time| time < born))
    }

    fn ingest(&mut self, rng: &mut Rng, at_least: usize) {
        let mut end = (self.sent + rng.usize(at_least..25)).min(self.messages.len());
        let last = self.messages[end - 1].event;
        if is_indivisible(&self.log[last]) {
            end += self.messages[end..].iter().take_while(|it| it.event == last).count();
        }
        self.ingest_up_to(rng, end);
    }

    fn ingest_up_to(&mut self, rng: &mut Rng, end: usize) {
        let messages = self.messages[std::mem::replace(&mut self.sent, end)..end].to_vec();
        self.rig.consume(rng, &messages);
        for Message { event, keys, .. } in messages {
            keys.iter().for_each(|&key| self.arrive(event, key));
        }
    }

    /// The whole log is older than any erasure, so an erased key is back only with a new row.
    fn arrive(&mut self, event: usize, key: Key) {
        if let Event { time, what: What::Load { rows, .. }, .. } = &mut self.log[event] {
            rows.retain(|it, _| self.erased_through.get(it) < Some(time));
        }
        if let Some(Afterlife { birth, dropped }) = self.erased.get_mut(&key) {
            let born = birth.map(|birth| self.log[birth].time);
            let Event { time, what, .. } = &mut self.log[event];
            let is_own = |image: &Option<(Key, _)>| image.is_some_and(|it| it.0 == key);
            match what {
                What::Load { rows, .. } if born.is_none_or(|born| *time < born) => {
                    _ = rows.remove(&key)
                }
                What::Change { before, after } if is_own(after) && !is_own(before) => {
                    _ = birth.get_or_insert(event)
                }
                What::Swap(rows) if rows.contains_key(&key) => _ = birth.get_or_insert(event),
                What::Snapshot { rows, .. } if birth.is_none() => _ = rows.remove(&key),
                What::Change { .. } if birth.is_none() => {
                    return *dropped = Some(*time).max(*dropped);
                }
                _ => {}
            }
        }
        self.steps.push(Step::Arrive(event, key));
    }

    /// It first takes in all that is no newer than what has come, as `erase` waits for Kafka.
    fn erase(&mut self, rng: &mut Rng) {
        let time = |message: &Message| self.log[message.event].time;
        let (mut end, mut newest) = (self.sent, self.newest());
        while let Some(last) = self.messages[end..].iter().rposition(|it| Some(time(it)) <= newest)
        {
            end += last + 1;
            newest = newest.max(self.messages[..end].iter().map(time).max());
        }
        self.ingest_up_to(rng, end);
        self.accept_snapshots();
        let (key, before) = (rng.u32(..self.rig.table.keys), self.rig.stored_keys());
        self.rig.run(&format!("erase db.t --key {key} --yes"));
        let after = self.rig.stored_keys();
        assert!(!after.contains_key(&key));
        let gone =
            BTreeMap::from_iter(before.into_iter().filter(|(it, _)| !after.contains_key(it)));
        let has_moved = |other: Key| {
            self.arrived().iter().any(|it| match it.what {
                What::Change { before: Some((a, _)), after: Some((b, _)) } => {
                    a != b && (a == other || b == other)
                }
                _ => false,
            })
        };
        assert!(gone.keys().all(|&other| other == key || has_moved(other)));
        for &gone in gone.keys().chain([&key]) {
            self.erased.entry(gone).and_modify(|it| *it = Afterlife::default());
            self.steps.push(Step::Erase(gone));
        }
        self.erased_through.extend(gone);
        self.erased.insert(key, Afterlife::default());
    }

    /// The producer restarts. It goes back into the thinned past only for skipped and discarded changes.
    fn repeat(&mut self, rng: &mut Rng) {
        let oldest = self.forgotten.last().filter(|_| !self.has_positions).map_or(0, |at| at + 1);
        let again = (rng.usize(oldest..=self.sent)..self.sent)
            .filter(|index| !self.forgotten.contains(index))
            .map(|index| self.messages[index].clone());
        self.rig.commit(&again.collect::<Vec<_>>());
    }

    /// In the thinned past only a true extract is exact, and only at the end of a tick, once every
    /// change before it has come.
    fn load(&mut self, rng: &mut Rng) {
        let Some(load) = extract(rng, &self.rig.table, &self.log, self.thinned) else { return };
        let table = &self.rig.table;
        let is_earlier = |message: &Message| self.log[message.event].time <= load.time;
        let is_inexact = table.tick(load.time) == table.tick(load.time + 1)
            || self.messages[self.sent..].iter().any(is_earlier);
        if load.time <= self.thinned && is_inexact {
            return;
        }
        self.rig.load(&load);
        self.log.push(load);
        (0..self.rig.table.keys).for_each(|key| self.arrive(self.log.len() - 1, key));
    }

    fn thin(&mut self) {
        self.rig.thin();
        let gone = (0..self.rig.table.keys).map(|key| plain::gone(&self.log, &self.steps, key));
        let gone: Vec<_> = gone.collect();
        for (index, Message { event, keys, .. }) in self.messages[..self.sent].iter().enumerate() {
            if !keys.iter().all(|&key| gone[key as usize].contains(event)) {
                self.forgotten.insert(index);
            }
        }
        self.thinned = self.newest().unwrap();
    }

    /// Of all that has been sent or loaded, even if an erasure has kept it out.
    fn newest(&self) -> Option<i64> {
        let sent = self.messages[..self.sent].iter().map(|it| self.log[it.event].time);
        self.arrived().iter().map(|event| event.time).chain(sent).max()
    }

    /// Under the same settings it must change nothing, however old the changes.
    fn rebuild(&mut self) {
        let is_operated = self.steps.iter().any(|step| step.can_be_undone());
        if !is_operated && self.thinned == i64::MIN {
            self.rig.run("rebuild db.t --key id --yes");
            self.rebuilds += 1;
        }
    }

    fn arrived(&self) -> Vec<Event> {
        let events = self.steps.iter().filter_map(|step| match step {
            Step::Arrive(event, _) => Some(self.log[*event].clone()),
            _ => None,
        });
        events.collect()
    }

    /// Of the rewinds that make up the open hold.
    fn targets(&self) -> Vec<i64> {
        let operations = self.steps.iter().rev().filter(|step| step.can_be_undone());
        operations
            .map_while(|step| if let Step::Rewind(to) = step { Some(*to) } else { None })
            .collect()
    }

    fn recent_moment(&self, rng: &mut Rng) -> i64 {
        let arrived = self.arrived();
        source::moment(rng, &arrived[arrived.len().saturating_sub(50)..], &self.rig.table.zone)
    }

    fn rewind(&mut self, rng: &mut Rng) {
        let (to, method) = (self.recent_moment(rng), pick(rng, &["auto", "history", "replay"]));
        let goes_forward = self.targets().iter().any(|&held_at| held_at < to);
        let table = &self.rig.table;
        let is_within_tick = table.tick(to) == table.tick(to + 1);
        match self
            .rig
            .attempt(&format!("rewind --table db.t --yes --method {method} --to {}", instant(to)))
        {
            Ok(printed) => {
                assert!(!goes_forward);
                self.steps.push(Step::Rewind(to));
                if printed.notes.contains("thinned") {
                    assert!(to < self.thinned && !is_within_tick);
                    self.into_thinned.push(to);
                }
            }
            Err(error) => {
                let says = |cause| error.to_string().contains(cause);
                let is_thinned = is_within_tick && to < self.thinned;
                assert!(
                    goes_forward && says("already held") || is_thinned && says("thinned"),
                    "{error:#}"
                );
            }
        }
    }

    fn resume(&mut self, rng: &mut Rng) {
        let (a, b) = (self.recent_moment(rng), self.recent_moment(rng));
        let (skip, column) = ((a.min(b), a.max(b)), rng.usize(..3));
        let span = format!(" --skip {}..{}", instant(skip.0), instant(skip.1));
        let (flags, step) = match rng.u8(..6) {
            0 => (String::new(), Step::Resume { skip: None, column: None }),
            1 | 2 => (span, Step::Resume { skip: Some(skip), column: None }),
            3 => (
                format!("{span} --column {}", COLUMNS[column]),
                Step::Resume { skip: Some(skip), column: Some(column) },
            ),
            _ => (" --discard".into(), Step::Discard),
        };
        match self.rig.attempt(&format!("resume --table db.t --yes{flags}")) {
            Ok(_) => self.steps.push(step),
            Err(error) => {
                assert!(error.to_string().contains("thinned"), "{error:#}");
                assert!(matches!(step, Step::Resume { skip: Some(_), .. }), "{error:#}");
                assert!(skip.0 <= self.thinned, "{error:#}");
            }
        }
    }

    fn undo(&mut self) {
        let newest = self.steps.iter().rposition(|step| step.can_be_undone());
        let is_undone = self.rig.attempt("undo --yes").is_ok();
        if newest.is_none() && self.rebuilds > 0 {
            // A hold may have kept the changes from being thinned.
            assert!(is_undone || self.thinned > i64::MIN);
            self.rebuilds -= usize::from(is_undone);
        } else {
            assert_eq!(is_undone, newest.is_some());
        }
        if let Some(Step::Rewind(to)) = newest.map(|index| self.steps.remove(index)) {
            let listed = self.into_thinned.iter().position(|&target| target == to);
            listed.map(|index| self.into_thinned.remove(index));
        }
    }
}
