//! Reverts among other operations, checked against a twin database that never ran the transactions.
//!
//! The twin runs the other transactions' statements, which name a row by its key. Its history is
//! what the plain model makes of its own binlog, so no rule about reverts is written here.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::Value;

use crate::messages::Producer::{Canal, Debezium, MaxwellWithPositions};
use crate::messages::{Message, Sender, interleaved};
use crate::plain::Step;
use crate::rig::{Rig, invent};
use crate::source::{self, Event, Habits, Key, Place, Row, Rows, SECOND, What, instant};
use crate::{for_seeds, pick};

/// `None` stands for a span in a producer that names no transactions.
type Id = Option<String>;

struct Simulation {
    rig: Rig,
    sender: Sender,
    log: Vec<Event>,
    /// For each event, the number of its transaction.
    transactions: Vec<usize>,
    messages: Vec<Message>,
    sent: usize,
    /// The operations in force, oldest first, with the transactions that each takes out.
    operations: Vec<(&'static str, BTreeSet<usize>)>,
}

#[test]
fn a_revert_leaves_the_history_of_a_source_that_never_ran_the_transactions() {
    for_seeds(6, |rng| {
        let mut simulation = Simulation::new(rng);
        simulation.ingest(rng);
        for _ in 0..24 {
            simulation.operate(rng);
            simulation.check();
        }
        simulation.rig.run("verify --deep");
    });
}

/// A statement is what a logged change did: it sets the columns that it changed.
fn rerun(what: &What, rows: &mut Rows) -> Vec<What> {
    let &What::Change { before, after } = what else {
        match what {
            What::Truncate => rows.clear(),
            What::Snapshot { rows: stated, .. } => rows.clone_from(stated),
            _ => {}
        }
        return vec![what.clone()];
    };
    let mut set = |key: Key, change: &dyn Fn(Option<Row>) -> Option<Row>| {
        let old = rows.remove(&key);
        let (before, after) = (old.map(|row| (key, row)), change(old).map(|row| (key, row)));
        rows.extend(after);
        (before != after).then_some(What::Change { before, after })
    };
    match (before, after) {
        (Some((key, old)), Some((same, new))) if key == same => {
            let update = |row: Row| {
                std::array::from_fn(|it| if old[it] == new[it] { row[it] } else { new[it] })
            };
            Vec::from_iter(set(key, &|row| row.map(update)))
        }
        _ => {
            let delete = before.and_then(|(key, _)| set(key, &|_| None));
            delete
                .into_iter()
                .chain(after.and_then(|(key, row)| set(key, &|_| Some(row))))
                .collect()
        }
    }
}

impl Simulation {
    fn new(rng: &mut Rng) -> Simulation {
        let producer = pick(rng, &[Debezium, Debezium, MaxwellWithPositions, Canal]);
        let habits = Habits {
            keys: 3,
            events: 70,
            wait: 0,
            truncates: producer == Debezium && rng.bool(),
            whole_snapshots: producer == Debezium && rng.bool(),
            alters: rng.bool(),
            ..Habits::PLAIN
        };
        let (table, mut log) = invent(rng, habits);
        let (has_gtids, mut transactions, mut number) =
            (producer == Debezium && rng.bool(), Vec::new(), 0);
        for index in 0..log.len() {
            let is_change = |event: &Event| matches!(event.what, What::Change { .. });
            let last = index.checked_sub(1).map(|last| log[last].clone()).filter(is_change);
            let Event { time, place, what } = &mut log[index];
            let last = last
                .filter(|it| matches!(what, What::Change { .. }) && it.place.file == place.file);
            let shares_event = last.as_ref().is_some_and(|last| last.place.offset == place.offset);
            let goes_on = match last {
                Some(last) if producer == Canal => last.time == *time,
                // A statement's rows are logged at once.
                Some(last) if shares_event || (has_gtids && rng.bool()) => {
                    *time = last.time;
                    true
                }
                _ => false,
            };
            number += usize::from(!goes_on);
            place.gtid = has_gtids.then_some((1, number as u64));
            transactions.push(number);
        }
        let partitions = if producer.has_positions() { 2 } else { 1 };
        let sender =
            Sender { producer, keys: habits.keys, partitions, padding: pick(rng, &[1, 1, 900]) };
        let is_change = |message: &Message| matches!(log[message.event].what, What::Change { .. });
        let messages = sender.all(&log);
        let runs = messages.chunk_by(|a, b| a.event == b.event || (is_change(a) && is_change(b)));
        let messages = runs.flat_map(|run| interleaved(rng, run.to_vec())).collect();
        let rig = Rig::new(&table, sender.padding, true);
        Simulation { rig, sender, log, transactions, messages, sent: 0, operations: Vec::new() }
    }

    fn operate(&mut self, rng: &mut Rng) {
        match rng.u8(..24) {
            0..6 => self.ingest(rng),
            6 | 7 => self.rig.commit(&self.messages[rng.usize(..=self.sent)..self.sent]),
            8 => self.rig.crash(),
            9 => self.rig.expire(),
            10 => self.rig.restore(),
            11 => {
                self.rig.run("rebuild db.t --yes");
                self.operations.push(("rebuild", BTreeSet::new()));
            }
            12 => {
                self.rig.run("drop db.t --yes");
                match rng.u8(..4) {
                    0 => self.rig.crash(),
                    1 => self.rig.restore(),
                    2 => self.send(rng),
                    _ => {}
                }
                self.rig.run("undo --table db.t --yes");
                self.rig.accept_snapshots();
            }
            13 => {
                let to = instant(source::moment(rng, &self.log, &self.rig.table.zone));
                let method = pick(rng, &["history", "replay"]);
                self.rig.run(&format!("rewind db.t --to {to} --method {method} --yes"));
                self.rig.run("resume db.t --yes");
                self.operations.push(("resume", BTreeSet::new()));
            }
            14..17 => match self.operations.pop() {
                Some((command, _)) => {
                    assert!(
                        self.rig.run("undo --yes").results.contains(&format!("the {command} of"))
                    );
                    (command == "resume").then(|| self.rig.run("undo --yes"));
                }
                None => assert!(self.rig.attempt("undo --yes").is_err()),
            },
            _ => self.revert(rng),
        }
    }

    fn send(&mut self, rng: &mut Rng) {
        let mut end = (self.sent + rng.usize(6..20)).min(self.messages.len());
        let last = self.messages[end - 1].event;
        end += self.messages[end..].iter().take_while(|it| it.event == last).count();
        self.rig.consume(rng, &self.messages[std::mem::replace(&mut self.sent, end)..end]);
    }

    fn ingest(&mut self, rng: &mut Rng) {
        self.send(rng);
        self.rig.accept_snapshots();
    }

    fn id(&self, event: usize) -> Id {
        let Place { file, offset, gtid, .. } = self.log[event].place;
        let gtid = gtid.map(|(source, number)| format!("uuid-of-{source}:{number}"));
        self.sender.producer.has_positions().then(|| gtid.unwrap_or(format!("{file}:{offset}")))
    }

    /// The rest of the transaction may be on its way.
    fn revert(&mut self, rng: &mut Rng) {
        let can_be =
            |&event: &usize| matches!(self.log[event].what, What::Change { .. } | What::Truncate);
        let arrived =
            Vec::from_iter(self.messages[..self.sent].iter().map(|it| it.event).filter(can_be));
        let Some(&event) = rng.choice(&arrived) else { return };
        let (from, mut taken) = (self.log[event].time, BTreeSet::from([self.transactions[event]]));
        let selection = match self.id(event).filter(|_| rng.u8(..4) > 0) {
            Some(id) => {
                let listed = self.rig.rows("changes db.t --by transaction");
                assert!(
                    listed.iter().any(|row: &Value| row["transaction"] == id),
                    "{id}: {listed:?}"
                );
                format!("--transaction {id}")
            }
            None => {
                let to = from + pick(rng, &[0, 100 * SECOND]);
                let within = (0..self.log.len())
                    .filter(can_be)
                    .filter(|&it| (from..=to).contains(&self.log[it].time));
                taken = within.map(|event| self.transactions[event]).collect();
                format!("db.t --from {} --to {}", instant(from), instant(to))
            }
        };
        match self.rig.attempt(&format!("revert {selection} --yes")) {
            Ok(_) => self.operations.push(("revert", taken)),
            Err(error) => {
                let is_idle = matches!(self.log[event].what, What::Truncate);
                assert!(is_idle || self.is_reverted(event), "{error:#}");
            }
        }
    }

    fn is_reverted(&self, event: usize) -> bool {
        self.operations.iter().any(|(_, taken)| taken.contains(&self.transactions[event]))
    }

    /// Only the keys whose changes have arrived with no hole between them have a history to compare.
    fn check(&self) {
        let (table, mut rows) = (&self.rig.table, Rows::new());
        let (mut twin, mut steps, mut waiting, mut holed) =
            (Vec::new(), Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (index, event) in self.log.iter().enumerate() {
            let keys = |messages: &[Message]| {
                BTreeSet::from_iter(
                    messages.iter().filter(|it| it.event == index).flat_map(|it| it.keys.clone()),
                )
            };
            let arrived = keys(&self.messages[..self.sent]);
            holed.extend(arrived.intersection(&waiting).copied());
            waiting.extend(keys(&self.messages[self.sent..]));
            for what in
                if self.is_reverted(index) { Vec::new() } else { rerun(&event.what, &mut rows) }
            {
                steps.extend(arrived.iter().map(|&key| Step::Arrive(twin.len(), key)));
                twin.push(Event { what, ..event.clone() });
            }
        }
        let [found, expected] =
            [self.rig.history(), table.history(&twin, &steps)].map(|mut history| {
                history.retain(|key, _| !holed.contains(key));
                if self.sender.producer.has_positions() { history } else { table.lasting(history) }
            });
        self.rig.assert_same(&self.log, &found, &expected);
    }
}
