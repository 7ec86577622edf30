//! However the changes arrive, the history is the source's.

use fastrand::Rng;

use crate::messages::Producer::{self, Canal, Debezium, Maxwell, MaxwellWithPositions};
use crate::messages::{Message, Sender, disordered, interleaved, with_restarts};
use crate::plain::{Step, Table};
use crate::rig::{Rig, invent};
use crate::source::{self, DAY, Event, Habits, MINUTE, Place, What, instant};
use crate::{for_seeds, pick};

const SEEDS: u64 = 8;

struct Case {
    table: Table,
    log: Vec<Event>,
    sender: Sender,
    rig: Rig,
}

impl Case {
    fn new(rng: &mut Rng, producer: Producer, partitions: u32, habits: Habits) -> Case {
        let (table, log) = invent(rng, habits);
        let padding = pick(rng, &[1, 1, 150, 2000]);
        let sender = Sender { producer, keys: habits.keys, partitions, padding };
        Case { rig: Rig::new(&table, padding, false), table, log, sender }
    }

    fn messages(&self, rng: &mut Rng) -> Vec<Message> {
        with_restarts(rng, &self.sender.all(&self.log))
    }

    fn consume_interleaved(&mut self, rng: &mut Rng, messages: Vec<Message>) {
        let messages = interleaved(rng, messages);
        self.rig.consume(rng, &messages);
    }

    fn assert_exact(&self) {
        let expected = self.table.history(&self.log, &self.table.arrivals(&self.log));
        self.rig.assert_same(&self.log, &self.rig.history(), &expected);
    }

    /// A repeat that no position proves may add zero-length versions.
    fn assert_lasting(&self) {
        let Case { table, log, rig, .. } = self;
        let expected = table.history(log, &table.arrivals(log));
        rig.assert_same(log, &table.lasting(rig.history()), &table.lasting(expected));
    }
}

/// Everything that positions from one server can put in order.
fn hostile(rng: &mut Rng, producer: Producer) -> Habits {
    let mut maybe = || producer == Debezium && rng.bool();
    let (truncates, incremental_snapshots, whole_snapshots) = (maybe(), maybe(), maybe());
    let (wait, rotates) = (pick(rng, &[4 * MINUTE, 40 * MINUTE]), rng.bool());
    let (alters, swaps) = (rng.bool(), rng.bool());
    let snapshots = Habits { incremental_snapshots, whole_snapshots, ..Habits::PLAIN };
    Habits { wait, truncates, rotates, alters, swaps, ..snapshots }
}

/// Within one partition, a position that falls while the clock goes on may be a failover.
fn scattered(rng: &mut Rng, mut messages: Vec<Message>, habits: Habits) -> Vec<Message> {
    if habits.rotates || habits.incremental_snapshots || habits.wait > 5 * MINUTE {
        messages.iter_mut().for_each(|message| message.partition = message.event as i32);
    }
    disordered(rng, messages)
}

#[test]
fn one_partition_in_any_batches_is_exact_for_every_producer() {
    for_seeds(SEEDS, |rng| {
        let producer = pick(rng, &[Debezium, Canal, Maxwell, MaxwellWithPositions]);
        let truncates = producer == Debezium || (producer == Canal && rng.bool());
        let (wait, incremental_snapshots) = (40 * MINUTE, producer == Debezium);
        let changes = Habits { alters: true, swaps: true, changes_servers: true, ..Habits::PLAIN };
        let habits = Habits { truncates, wait, incremental_snapshots, ..changes };
        let mut case = Case::new(rng, producer, 1, habits);
        case.rig.consume(rng, &case.sender.all(&case.log));
        case.assert_exact();
    });
}

#[test]
fn repeats_without_positions_add_nothing_that_lasts() {
    for_seeds(SEEDS, |rng| {
        let producer = pick(rng, &[Canal, Maxwell]);
        let habits = Habits { truncates: producer == Canal, ..Habits::PLAIN };
        let mut case = Case::new(rng, producer, 1, habits);
        let messages = case.messages(rng);
        case.rig.consume(rng, &messages);
        case.assert_lasting();
    });
}

#[test]
fn with_positions_partitions_may_interleave_and_repeat() {
    for_seeds(SEEDS, |rng| {
        let producer = pick(rng, &[Debezium, Debezium, MaxwellWithPositions]);
        let habits = hostile(rng, producer);
        let mut case = Case::new(rng, producer, 3, habits);
        let messages = case.messages(rng);
        case.consume_interleaved(rng, messages);
        case.rig.accept_snapshots();
        case.assert_exact();
    });
}

#[test]
fn with_positions_changes_may_arrive_in_any_order() {
    for_seeds(SEEDS, |rng| {
        let producer = pick(rng, &[Debezium, Debezium, MaxwellWithPositions]);
        let habits = hostile(rng, producer);
        let mut case = Case::new(rng, producer, 1, habits);
        let messages = case.messages(rng);
        let messages = scattered(rng, messages, habits);
        case.rig.consume(rng, &messages);
        case.rig.accept_snapshots();
        case.assert_exact();
    });
}

#[test]
fn a_failover_moves_the_positions_and_repeats_under_new_ones() {
    for_seeds(SEEDS, |rng| {
        let habits = Habits { truncates: rng.bool(), ..Habits::PLAIN };
        let partitions = if habits.truncates { 1 } else { 3 };
        let mut case = Case::new(rng, Debezium, partitions, habits);
        let failed_at = rng.usize(10..70);
        let resumed_at = failed_at - rng.usize(..8);
        let mut messages = case.sender.all(&case.log[..failed_at]);
        // Reading from another replica leaves the server id as it was.
        let (server, first_file) = (rng.u64(1..=2), pick(rng, &[1, 500]));
        for (index, event) in case.log.iter().enumerate().skip(resumed_at) {
            let server = if index < failed_at { 1 } else { server };
            let place = Place { server, file: event.place.file - 40 + first_file, ..event.place };
            messages.extend(case.sender.send(index, &Event { place, ..event.clone() }));
        }
        case.consume_interleaved(rng, messages);
        case.assert_lasting();
    });
}

#[test]
fn with_gtids_a_failover_is_exact_whatever_the_new_positions() {
    for_seeds(SEEDS, |rng| {
        let habits = Habits { truncates: rng.bool(), ..Habits::PLAIN };
        let mut case = Case::new(rng, Debezium, if habits.truncates { 1 } else { 3 }, habits);
        source::give_gtids(&mut case.log);
        // Without these, A to B and back is like a transaction that goes on to B again.
        let is_numbered = rng.bool();
        for Event { place, .. } in &mut case.log {
            place.total_order = is_numbered.then_some(place.row + 1);
        }
        let starts = |from: usize| (0..=from).rfind(|&at| case.log[at].place.row == 0).unwrap();
        let failed_at = starts(rng.usize(10..70));
        let resumed_at = starts(failed_at - rng.usize(..8).min(failed_at));
        let mut messages = case.sender.all(&case.log[..failed_at]);
        source::move_server(rng, &mut case.log, resumed_at, 0);
        // The events that the new server had only copied keep the old one's id.
        case.log[resumed_at..failed_at].iter_mut().for_each(|event| event.place.server = 1);
        for Event { place, .. } in &mut case.log[failed_at..] {
            place.gtid = place.gtid.map(|(_, number)| (place.server, number));
        }
        for (index, event) in case.log.iter().enumerate().skip(resumed_at) {
            messages.extend(case.sender.send(index, event));
        }
        case.consume_interleaved(rng, messages);
        if is_numbered { case.assert_exact() } else { case.assert_lasting() }
    });
}

#[test]
fn months_later_a_new_server_may_reuse_any_position() {
    for_seeds(SEEDS, |rng| {
        let (truncates, whole_snapshots) = (rng.bool(), rng.bool());
        let mut case =
            Case::new(rng, Debezium, 3, Habits { truncates, whole_snapshots, ..Habits::PLAIN });
        let first =
            (rng.usize(10..70)..).find(|&at| case.log[at % 80].place.row == 0).unwrap() % 80;
        source::move_server(rng, &mut case.log, first, 180 * DAY);
        let messages = case.messages(rng);
        case.consume_interleaved(rng, messages);
        case.rig.accept_snapshots();
        case.assert_exact();
    });
}

#[test]
fn a_compressed_transaction_has_one_position_for_all_its_changes() {
    for_seeds(SEEDS, |rng| {
        let mut case = Case::new(rng, Debezium, 3, Habits::PLAIN);
        let is_numbered = rng.bool();
        let mut rest = &mut case.log[..];
        while !rest.is_empty() {
            let transaction = rest.split_off_mut(..rng.usize(1..12).min(rest.len())).unwrap();
            let Event { time, place, .. } = transaction[0];
            for nth in 0..transaction.len() {
                let (earlier, [event, ..]) = transaction.split_at_mut(nth) else { unreachable!() };
                let total_order = is_numbered.then_some(nth as u64 + 1);
                // Each statement in it numbers its rows from 0.
                let (offset, row) = (place.offset + place.row, rng.u64(..3));
                (event.time, event.place) = (time, Place { offset, row, total_order, ..place });
                while !is_numbered && is_like_a_repeat(earlier, event) {
                    event.place.row += 1;
                }
            }
        }
        // Only the numbers can prove a repeat.
        let messages = if is_numbered { case.messages(rng) } else { case.sender.all(&case.log) };
        case.consume_interleaved(rng, messages);
        if is_numbered { case.assert_exact() } else { case.assert_lasting() }
    });
}

/// Whether a restart within an uncompressed event would have sent the very same messages.
fn is_like_a_repeat(earlier: &[Event], event: &Event) -> bool {
    (0..Habits::PLAIN.keys).filter(|&key| event.story(key).is_some()).any(|key| {
        let own = || earlier.iter().filter(|it| it.story(key).is_some());
        own().any(|it| it.story(key) == event.story(key))
            && own().is_sorted_by(|a, b| a.place.row < b.place.row)
    })
}

/// An extract of the table at a moment that has none yet. A later one than `strays_after` has a
/// change that the log lacks.
pub fn extract(rng: &mut Rng, table: &Table, log: &[Event], strays_after: i64) -> Option<Event> {
    let time = source::moment(rng, log, &table.zone);
    let mut rows = table.rows_at(log, time);
    if time > strays_after {
        source::change(rng, &mut rows, table.keys);
    }
    let is_taken = |event: &Event| event.time == time && matches!(event.what, What::Load { .. });
    let fits = !rows.is_empty() && !log.iter().any(is_taken);
    let what = What::Load { rows, whole: rng.bool() };
    fits.then_some(Event { time, place: Place::default(), what })
}

#[test]
fn loads_stand_at_their_time_whenever_they_are_made() {
    for_seeds(SEEDS, |rng| {
        let habits = hostile(rng, Debezium);
        let mut case = Case::new(rng, Debezium, 2, habits);
        let messages = case.messages(rng);
        let messages =
            if rng.bool() { scattered(rng, messages, habits) } else { interleaved(rng, messages) };
        for some in messages.chunks(messages.len() / 6) {
            let load = extract(rng, &case.table, &case.log, i64::MIN);
            load.iter().for_each(|load| drop(case.rig.load(load)));
            case.log.extend(load);
            case.rig.consume(rng, some);
        }
        case.rig.accept_snapshots();
        case.assert_exact();
    });
}

#[test]
fn a_rewind_leaves_the_changes_effective_by_then_and_resume_brings_back_the_rest() {
    for_seeds(SEEDS, |rng| {
        let habits = hostile(rng, Debezium);
        let mut case = Case::new(rng, Debezium, 3, habits);
        let messages = case.messages(rng);
        let messages = interleaved(rng, messages);
        let (early, late) = messages.split_at(rng.usize(5..messages.len()));
        case.rig.consume(rng, early);
        case.rig.run("checkpoint create");
        case.rig.consume(rng, late);
        case.rig.accept_snapshots();
        for method in ["history", "replay"] {
            let to = source::moment(rng, &case.log, &case.table.zone);
            let line = format!("rewind --all --yes --method {method} --to {}", instant(to));
            case.rig.run(&line);
            let steps = [case.table.arrivals(&case.log), vec![Step::Rewind(to)]].concat();
            let expected = case.table.history(&case.log, &steps);
            case.rig.assert_same(&case.log, &case.rig.history(), &expected);
            case.rig.run("resume --all --yes");
            case.assert_exact();
        }
    });
}
