//! Single stories: what thinning must shrink, and what the messages cannot decide.

use jiff::tz::TimeZone;

use crate::messages::{Producer, Sender};
use crate::plain::Table;
use crate::rig::Rig;
use crate::source::{DAY, Event, Key, MINUTE, Place, Row, Rows, SECOND, What, instant};

/// 2024-03-01T00:00:00Z
const START: i64 = 19_783 * DAY;

fn table(keys: Key) -> Table {
    Table { daily: true, zone: TimeZone::UTC, ignores: false, keys }
}

fn sender(producer: Producer, keys: Key) -> Sender {
    Sender { producer, keys, partitions: 1, padding: 600 }
}

/// One key's changes, each as its time since `START` and its new value. `-` deletes.
fn story(key: Key, steps: impl IntoIterator<Item = (i64, char)>) -> Vec<Event> {
    let mut row: Option<(Key, Row)> = None;
    let events = steps.into_iter().zip(1..).map(|((time, value), nth)| {
        let after = (value != '-').then_some((key, [value; 3]));
        let what = What::Change { before: std::mem::replace(&mut row, after), after };
        let place =
            Place { server: 1, file: 1, offset: u64::from(key) * 10_000 + nth, ..Place::default() };
        Event { time: START + time, place, what }
    });
    events.collect()
}

/// Key 0's values, one for each version.
fn values(rig: &Rig) -> String {
    rig.history().get(&0).into_iter().flatten().map(|version| version.row[0]).collect()
}

/// How many changes are stored once they have been thinned.
fn thinned(rig: &mut Rig) -> usize {
    let before = rig.history();
    rig.thin();
    assert_eq!(rig.history(), before);
    rig.run("verify --deep");
    rig.stored_changes()
}

#[test]
fn thinning_leaves_a_hot_key_one_change_a_day() {
    let log = story(0, (0..300).map(|nth| (nth * DAY / 100, ['a', 'b', 'c'][nth as usize % 3])));
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&log));
    assert_eq!(rig.stored_changes(), 300);
    assert_eq!(thinned(&mut rig), 3);
    assert_eq!(values(&rig), "abc");
}

#[test]
fn thinning_empties_a_queue_table() {
    let job = |key| story(key, [(0, 'a'), (SECOND, 'b'), (2 * SECOND, '-')]);
    let log: Vec<Event> = (0..50).flat_map(job).collect();
    let mut rig = Rig::new(&table(50), 600, false);
    rig.commit(&sender(Producer::Debezium, 50).all(&log));
    assert_eq!(thinned(&mut rig), 0);
}

#[test]
fn thinning_keeps_the_first_and_last_of_unchanged_full_loads() {
    let rows: Rows = (0..5).map(|key| (key, ['a'; 3])).collect();
    let mut rig = Rig::new(&table(5), 1, false);
    for day in 1..=12 {
        let what = What::Load { rows: rows.clone(), whole: true };
        rig.load(&Event { time: START + day * DAY - 1, place: Place::default(), what });
        if day % 6 == 0 {
            assert_eq!(thinned(&mut rig), 2 * rows.len());
        }
    }
    assert_eq!(values(&rig), "a");
}

#[test]
fn thinning_keeps_ignored_columns_when_the_newest_day_goes_on() {
    let mut log = story(0, [(0, 'a'), (DAY, 'a'), (2 * DAY, 'a'), (2 * DAY + MINUTE, '-')]);
    if let What::Change { after: Some((_, row)), .. } = &mut log[1].what {
        row[crate::source::SEEN] = 'b';
    }
    let messages = sender(Producer::Debezium, 1).all(&log);
    let mut rig = Rig::new(&Table { ignores: true, ..table(1) }, 600, false);
    rig.commit(&messages[..3]);
    rig.thin();
    rig.commit(&messages[3..]);
    assert_eq!(rig.history()[&0][0].row, ['a', 'a', 'b']);
}

#[test]
fn a_full_load_that_came_first_closes_the_keys_of_older_changes() {
    let mut rig = Rig::new(&table(2), 600, false);
    let what = What::Load { rows: [(1, ['a'; 3])].into(), whole: true };
    rig.load(&Event { time: START + 3 * DAY - 1, place: Place::default(), what });
    rig.commit(&sender(Producer::Debezium, 2).all(&story(0, [(0, 'a')])));
    assert_eq!(rig.history()[&0][0].end, Some(START / DAY + 2));
}

#[test]
fn a_load_ahead_of_the_stream_leaves_the_partitions_order_alone() {
    let log = story(0, [(0, 'a'), (DAY + 30 * SECOND, 'b'), (DAY + MINUTE, 'a'), (DAY, 'c')]);
    let mut rig = Rig::new(&table(1), 600, false);
    let what = What::Load { rows: [(0, ['d'; 3])].into(), whole: false };
    rig.load(&Event { time: START + 9 * DAY, place: Place::default(), what });
    rig.commit(&sender(Producer::Canal, 1).all(&log));
    assert_eq!(values(&rig), "acd");
}

#[test]
fn a_failover_may_come_with_a_clock_that_runs_backwards() {
    let mut log = story(0, [(0, 'a'), (DAY + MINUTE, 'b'), (DAY - MINUTE, 'c'), (2 * DAY, 'd')]);
    log[..2].iter_mut().for_each(|event| event.place.file = 40);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&log));
    assert_eq!(values(&rig), "acd");
}

#[test]
fn a_late_change_from_just_before_a_failover_stays_before_it() {
    let mut log = story(0, [(0, 'a'), (DAY, 'b'), (DAY + 10 * SECOND, 'c')]);
    log[..2].iter_mut().for_each(|event| event.place.file = 57);
    let messages = sender(Producer::Debezium, 1).all(&log);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&[0, 2, 1].map(|index| messages[index].clone()));
    assert_eq!(values(&rig), "ac");
}

#[test]
fn a_change_that_waited_past_the_skew_follows_the_row_that_it_found() {
    let log = story(0, [(0, 'a'), (DAY + 20 * MINUTE, 'b'), (DAY + MINUTE, 'c')]);
    for producer in [Producer::Canal, Producer::Maxwell, Producer::MaxwellWithPositions] {
        let mut rig = Rig::new(&table(1), 600, false);
        rig.commit(&sender(producer, 1).all(&log));
        assert_eq!((values(&rig).as_str(), rig.counter("lost_events")), ("ac", 0));
    }
}

#[test]
fn without_positions_a_change_made_twice_in_a_second_is_applied_and_counted() {
    let log = story(0, [(0, 'a'), (DAY, 'b'), (DAY, 'a'), (DAY, 'b')]);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Canal, 1).all(&log));
    assert_eq!((values(&rig).as_str(), rig.counter("undecided")), ("ab", 1));
}

#[test]
fn without_positions_a_refill_follows_the_truncate_of_its_second_whichever_is_read_first() {
    let mut log = story(0, [(0, 'a'), (DAY, '-'), (DAY, 'b')]);
    log[1].what = What::Truncate;
    let mut messages = sender(Producer::Canal, 1).all(&log);
    messages[1].partition = 1;
    for order in [[0, 1, 2], [0, 2, 1]] {
        let mut rig = Rig::new(&table(1), 600, false);
        order.iter().for_each(|&index| rig.commit(&messages[index..=index]));
        assert_eq!(values(&rig), "ab");
        assert_eq!(rig.history()[&0][1].end, None);
        assert!(rig.run("status").results.contains("canal.mq.flatMessage=false"));
    }
}

#[test]
fn a_statement_that_waited_past_the_skew_follows_a_truncate_in_the_file_before() {
    let place = Place { server: 1, file: 1, offset: 900, ..Place::default() };
    let truncate = Event { time: START + DAY + MINUTE, place, what: What::Truncate };
    let mut insert = story(0, [(DAY - 20 * MINUTE, 'a')]).remove(0);
    insert.place.file = 2;
    let log = [truncate, insert];
    for partition in [0, 1] {
        let mut messages = sender(Producer::Debezium, 1).all(&log);
        messages[1].partition = partition;
        let mut rig = Rig::new(&table(1), 600, false);
        rig.commit(&messages);
        assert_eq!(rig.history()[&0][0].end, None);
    }
}

fn at(time: i64) -> String {
    instant(START + time).to_string()
}

#[test]
fn thinned_changes_cannot_be_skipped_after_an_undo() {
    let log = story(0, [(0, 'a'), (DAY, 'b'), (DAY + MINUTE, 'c')]);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&log));
    rig.run("rewind --all --yes --to 2024-03-01");
    rig.run("resume --all --yes");
    assert_eq!(thinned(&mut rig), 2);
    rig.run("undo --yes");
    let skip = format!("resume --all --yes --skip {0}..{0}", at(DAY + MINUTE));
    assert!(rig.attempt(&skip).is_err_and(|error| error.to_string().contains("thinned")));
    rig.run("resume --all --yes");
    assert_eq!(values(&rig), "ac");
}

#[test]
fn thinning_keeps_the_delete_that_lifts_a_mask() {
    let log = story(0, [(0, 'a'), (DAY, 'b'), (2 * DAY, '-'), (2 * DAY + MINUTE, 'b')]);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&log));
    rig.run("rewind --all --yes --to 2024-03-01");
    rig.run("resume --all --yes --skip 2024-03-02..2024-03-02 --column city");
    thinned(&mut rig);
    assert_eq!(values(&rig), "aab");
}

#[test]
fn a_possible_repeat_of_a_change_that_was_kept_is_kept() {
    let log = story(0, [(0, 'a'), (DAY, '-'), (DAY, 'b'), (DAY, '-'), (DAY, 'b')]);
    let messages = sender(Producer::Canal, 1).all(&log);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&messages[..2]);
    rig.run("rewind --all --yes --to 2024-03-01");
    rig.commit(&messages[2..]);
    rig.run("resume --all --yes --discard");
    assert_eq!(values(&rig), "ab");
}

/// A row, a snapshot of it by a connector that is two days behind, and two changes after that.
fn behind_a_snapshot(change: i64) -> Vec<Event> {
    let mut log = story(0, [(0, 'a'), (3 * DAY, 'a'), (change, 'b'), (change + MINUTE, 'c')]);
    log[1].what = What::Snapshot { rows: [(0, ['a'; 3])].into(), whole: false };
    log
}

fn load_of(value: char, time: i64) -> Event {
    let what = What::Load { rows: [(0, [value; 3])].into(), whole: false };
    Event { time: START + time, place: Place::default(), what }
}

#[test]
fn a_change_that_arrives_in_a_hold_does_not_move_a_snapshot_past_a_load() {
    let messages = sender(Producer::Debezium, 1).all(&behind_a_snapshot(DAY));
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&messages[..2]);
    rig.load(&load_of('d', 2 * DAY));
    rig.run("rewind --all --yes --to 2024-03-09");
    let held = rig.history();
    assert_eq!(values(&rig), "ada");
    rig.commit(&messages[2..]);
    assert_eq!(rig.history(), held);
}

#[test]
fn a_late_change_after_a_snapshot_does_not_get_earlier_ones_discarded() {
    let messages = sender(Producer::Debezium, 1).all(&behind_a_snapshot(DAY));
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&[0, 1, 3].map(|index| messages[index].clone()));
    rig.run("rewind --all --yes --to 2024-03-02");
    rig.commit(&messages[2..3]);
    assert_eq!(values(&rig), "ac");
    rig.run("resume --all --yes --discard");
    assert_eq!(values(&rig), "ac");
}

#[test]
fn a_load_into_the_thinned_past_is_warned_of() {
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&story(0, [(0, 'a'), (2 * DAY, 'b')])));
    rig.thin();
    assert!(rig.load(&load_of('c', DAY)).notes.contains("thinned"));
    assert!(!rig.load(&load_of('d', 3 * DAY)).notes.contains("thinned"));
    rig.run("rewind --all --yes --to 2024-03-01");
    rig.run("resume --all --yes --discard");
    assert!(!rig.load(&load_of('e', DAY + MINUTE)).notes.contains("thinned"));
}

#[test]
fn a_load_ahead_of_the_stream_does_not_hide_a_change_made_twice() {
    let log = story(0, [(0, 'a'), (DAY, 'b'), (DAY, 'a'), (DAY, 'b')]);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.load(&load_of('d', 9 * DAY));
    sender(Producer::Canal, 1).all(&log).chunks(1).for_each(|message| rig.commit(message));
    assert_eq!(values(&rig), "abd");
}

#[test]
fn thinning_keeps_the_change_before_a_gap() {
    let steps = [(0, 'a'), (2 * DAY, 'b'), (2 * DAY - MINUTE, '-'), (2 * DAY + MINUTE, 'c')];
    let messages = sender(Producer::Debezium, 1).all(&story(0, steps));
    let (deletes, others): (Vec<_>, Vec<_>) = messages.into_iter().partition(|it| it.event == 2);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&others);
    rig.thin();
    rig.commit(&deletes);
    assert_eq!(rig.history()[&0][0].end, Some(START / DAY + 2));
}

#[test]
fn a_second_repeat_shares_the_fate_of_the_changes_and_not_of_the_first_repeat() {
    let steps =
        [0, 30, 60, 120].map(|second| DAY + second * SECOND).into_iter().zip("baca".chars());
    let messages = sender(Producer::Canal, 1).all(&story(0, [(0, 'a')].into_iter().chain(steps)));
    for ending in ["--discard".into(), format!("--skip {0}..{0}", at(DAY + 2 * MINUTE))] {
        let mut rig = Rig::new(&table(1), 600, false);
        rig.commit(&messages);
        rig.commit(&messages[3..]);
        rig.run(&format!("rewind --all --yes --to {}", at(DAY + 119 * SECOND)));
        rig.run(&format!("resume --all --yes {ending}"));
        rig.commit(&messages[1..]);
        assert_eq!(values(&rig), "ac");
    }
}

#[test]
fn a_repeat_of_a_thinned_change_is_discarded_with_it() {
    let log = story(0, [(0, 'a'), (DAY, 'b'), (DAY + 30 * SECOND, 'a')]);
    let messages = sender(Producer::Canal, 1).all(&log);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&messages);
    rig.run("rewind --all --yes --to 2024-03-01");
    rig.run("resume --all --yes");
    rig.commit(&messages[1..]);
    rig.thin();
    rig.run("undo --yes");
    rig.run("resume --all --yes --discard");
    assert_eq!(values(&rig), "a");
}

#[test]
fn a_snapshot_closes_a_key_that_is_inserted_again_at_its_position() {
    let mut log = story(0, [(0, 'a'), (DAY, '-'), (3 * DAY, 'b')]);
    let what = What::Snapshot { rows: [(1, ['x'; 3])].into(), whole: true };
    log[1] = Event { time: START + DAY, place: log[2].place, what };
    let mut rig = Rig::new(&table(2), 600, false);
    rig.commit(&sender(Producer::Debezium, 2).all(&log));
    rig.accept_snapshots();
    assert_eq!(values(&rig), "ab");
    assert_eq!(rig.history()[&0][0].end, Some(START / DAY + 1));
}

#[test]
fn an_insert_after_a_failover_and_a_truncate_may_be_older_by_the_clock() {
    let late = 2 * DAY + 2 * MINUTE;
    let mut log = story(0, [(0, 'a'), (DAY, 'b'), (late, 'c'), (late, '-'), (late - MINUTE, 'd')]);
    log[3].what = What::Truncate;
    log[..3].iter_mut().for_each(|event| event.place.file = 40);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&log));
    assert_eq!(values(&rig), "abd");
}

#[test]
fn thinning_keeps_the_end_of_a_run_that_a_missing_delete_follows() {
    let mut log = story(0, [(0, 'a'), (DAY, 'a'), (2 * DAY, '-'), (3 * DAY, 'a')]);
    let (before, after) = (Some((0, ['a'; 3])), Some((0, ['a', 'a', 'b'])));
    log[1].what = What::Change { before, after };
    log[2].what = What::Change { before: after, after: None };
    let messages = sender(Producer::Debezium, 1).all(&log);
    let (deletes, others): (Vec<_>, Vec<_>) = messages.into_iter().partition(|it| it.event == 2);
    let mut rig = Rig::new(&Table { daily: false, ignores: true, ..table(1) }, 600, false);
    rig.commit(&others);
    rig.thin();
    rig.commit(&deletes);
    assert_eq!(rig.history()[&0][0].row, ['a', 'a', 'b']);
}

#[test]
fn a_rotation_just_after_a_failover_may_come_with_a_clock_that_runs_backwards() {
    let late = DAY + 3 * MINUTE;
    let mut log = story(0, [(0, 'a'), (late, 'b'), (late + SECOND, 'c'), (late - MINUTE, 'd')]);
    log.iter_mut().zip([40, 40, 1, 2]).for_each(|(event, file)| event.place.file = file);
    let mut rig = Rig::new(&table(1), 600, false);
    rig.commit(&sender(Producer::Debezium, 1).all(&log));
    assert_eq!(values(&rig), "ad");
}
