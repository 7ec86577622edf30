//! The rules on one key, with no store. A script has a line for each thing that arrives:
//!
//! ```text
//! 2 10:00  1/40:200  Oslo > Lima     day in March 2024, time, server/file:offset or -, and what happened
//! ```

use std::collections::VecDeque;

use super::entry::{Entry, FIRST_PARTITION};
use super::fold::Fold;
use super::order::timeline::Timeline;
use super::table_view::TableView;
use crate::model::cell::{Cell, Cells, Differences};
use crate::model::change::{Change, Op};
use crate::model::time::{DAY, Micros, SECOND};
use crate::proto::table_event::Kind;
use crate::proto::*;

const FEBRUARY_29: Micros = 19_782 * DAY;

fn time(day: &str, clock: &str) -> Micros {
    let (hours, minutes) = clock.split_once(':').unwrap();
    let [day, hours, minutes] = [day, hours, minutes].map(|it| it.parse::<i64>().unwrap());
    FEBRUARY_29 + day * DAY + (hours * 60 + minutes) * 60 * SECOND
}

fn position(text: &str) -> Option<Position> {
    let numbers = Vec::from_iter(text.split(['/', ':']).filter_map(|it| it.parse().ok()));
    let &[server, file, offset] = &numbers[..] else { return None };
    Some(Position { server, file, offset, row: 0 })
}

fn pack(op: Op, time: Micros, position: Option<Position>, old: Option<&str>, new: &str) -> Vec<u8> {
    let (mut row, mut before, mut packed) = Default::default();
    Cell::text(new).pack(&mut row);
    old.inspect(|old| Differences::push(&mut before, 0, Cell::text(old)));
    let before = old.map(|_| Differences(&before));
    Change { op, time, position, transaction: &[], row: Cells(&row), before }.pack(&mut packed);
    packed
}

fn table(grain: Grain) -> Table {
    let seen = |dialect: Dialect| {
        let columns = vec![Column { name: "city".into(), ..Column::default() }];
        let layout =
            Layout { source: "t".into(), dialect: dialect.into(), columns, ..Layout::default() };
        SeenLayout { layout, ..SeenLayout::default() }
    };
    let options = TableOptions { max_clock_skew: 300 * SECOND, ..TableOptions::default() };
    Table {
        spec: Spec { name: "t".into(), grain: grain.into(), ..Spec::default() },
        option_history: vec![OptionsSince { serial: 0, options }],
        layouts: vec![seen(Dialect::Debezium), seen(Dialect::Mysql)],
        ..Table::default()
    }
}

/// The key's versions, and what placing its changes counted.
fn run(grain: Grain, script: &str) -> (String, Counters) {
    let (mut table, mut changes) = (table(grain), Vec::new());
    for (serial, line) in (0..).zip(script.trim().lines()) {
        let words = Vec::from_iter(line.split_whitespace());
        let (at, place) = (time(words[0], words[1]), position(words[2]));
        let mut change = |op, old, new| changes.push((serial, pack(op, at, place, old, new)));
        let mut step =
            |kind| table.steps.push(Step { serial, kind: Some(kind), ..Step::default() });
        let resume =
            |skips, discard| step::Kind::Resume(Resume { skips, columns: vec![], discard });
        match words[3..] {
            ["insert", new] => change(Op::Insert, None, new),
            [old, ">", new] => change(Op::Update, Some(old), new),
            ["delete", old] => change(Op::Delete, None, old),
            ["snapshot", row] => change(Op::Snapshot, None, row),
            ["load", row] => change(Op::Load, None, row),
            ["rewind"] => step(step::Kind::Rewind(Rewind { to: at, into_thinned: false })),
            ["skip"] => step(resume(vec![TimeSpan { from: at, to: at }], false)),
            ["discard"] => step(resume(Vec::new(), true)),
            ["truncate"] => {
                let (kind, source) = (Kind::Truncate.into(), "t".into());
                let event =
                    TableEvent { kind, source, time: at, position: place, ..Default::default() };
                table.tombstones.push(Noted {
                    event,
                    serial,
                    stream: FIRST_PARTITION + 1,
                    ..Noted::default()
                });
            }
            _ => panic!("{line}"),
        }
    }

    let [writing, reading] =
        [TableView::writing, TableView::reading].map(|view| view(&table, &Default::default()));
    let (mut timeline, mut counters) =
        (Timeline::new(&writing, VecDeque::new()), Counters::default());
    for (serial, packed) in &changes {
        let entry = Entry::new(packed, 0, FIRST_PARTITION, *serial).unwrap();
        timeline.add(Entry { layout: entry.is_loaded().into(), ..entry }, &mut counters);
    }
    let (mut page, mut versions) = (Vec::new(), Vec::new());
    timeline.entries.iter().for_each(|entry| entry.pack(&mut page));
    let show = |tick: i64| match (grain, (tick - FEBRUARY_29) / (60 * SECOND)) {
        (Grain::Day, _) => format!("{}", tick - FEBRUARY_29 / DAY),
        (Grain::Change, minute) => format!("{:02}:{:02}", minute / 60 % 24, minute % 60),
    };
    let mut emit = |life: super::versions::Life, row: &crate::model::row::Row| {
        let (start, end) = (show(life.start), life.end.map(show).unwrap_or_default());
        versions.push(format!("{} {start}..{end}", row.get(0).text));
        Ok(())
    };
    let mut fold = Fold::new(&reading, grain, u64::MAX);
    fold.page(&page, &mut emit).and_then(|()| fold.finish(&mut emit)).unwrap();
    (versions.join(", "), counters)
}

fn days(script: &str) -> String {
    run(Grain::Day, script).0
}

fn instants(script: &str) -> String {
    run(Grain::Change, script).0
}

#[test]
fn a_days_last_change_stands_for_the_day() {
    let script = "
        1 09:00  1/1:100  insert Oslo
        3 10:00  1/1:200  Oslo > Lima
        3 17:00  1/1:300  Lima > Rome
        4 08:00  1/1:400  Rome > Lima
        4 09:00  1/1:500  Lima > Rome
        6 12:00  1/1:600  delete Rome";
    assert_eq!(days(script), "Oslo 1..3, Rome 3..6");
}

#[test]
fn the_log_decides_and_a_change_that_waited_takes_its_predecessors_time() {
    let script = "
        1 10:00  1/1:100  insert Oslo
        1 10:20  1/1:200  Oslo > Lima
        1 10:01  1/1:300  Lima > Rome";
    assert_eq!(instants(script), "Oslo 10:00..10:20, Lima 10:20..10:20, Rome 10:20..");
}

#[test]
fn a_late_change_is_spliced_in_and_fills_its_gap() {
    let script = "
        1 10:00  1/1:100  insert Oslo
        5 10:00  1/1:300  Lima > Oslo
        3 10:00  1/1:200  Oslo > Lima";
    let (versions, counters) = run(Grain::Day, script);
    assert_eq!(versions, "Oslo 1..3, Lima 3..5, Oslo 5..");
    assert_eq!((counters.late, counters.gaps, counters.open_gaps()), (1, 1, 0));
}

#[test]
fn a_repeat_changes_nothing_but_the_same_change_at_another_position_does() {
    let script = "
        1 10:00  1/1:100  insert Oslo
        1 10:01  1/1:200  Oslo > Lima
        1 10:01  1/1:300  Lima > Oslo
        1 10:01  1/1:200  Oslo > Lima";
    let (versions, counters) = run(Grain::Day, script);
    assert_eq!((&versions[..], counters.repeats), ("Oslo 1..", 1));
    assert_eq!(days(&format!("{script}\n 1 10:01  1/1:400  Oslo > Lima")), "Lima 1..");
}

#[test]
fn after_a_failover_the_position_falls_while_time_goes_on() {
    for new_log in ["2/40:50", "1/2:50", "1/40:50"] {
        let script = format!(
            "1 10:00  1/40:100  insert Oslo
             2 10:00  1/40:200  Oslo > Lima
             3 10:00  {new_log}  Lima > Rome"
        );
        assert_eq!(days(&script), "Oslo 1..2, Lima 2..3, Rome 3..", "{new_log}");
    }
}

#[test]
fn without_positions_the_partition_and_the_before_images_decide() {
    let script = "
        1 10:00  -  insert Oslo
        1 10:30  -  Oslo > Lima
        1 10:05  -  Lima > Rome";
    assert_eq!(instants(script), "Oslo 10:00..10:30, Lima 10:30..10:30, Rome 10:30..");
}

#[test]
fn a_truncate_closes_rows_that_arrive_after_it_and_not_those_that_waited_for_it() {
    let truncate = "2 10:00  1/1:500  truncate";
    assert_eq!(days(&format!("{truncate}\n 1 10:00  1/1:100  insert Oslo")), "Oslo 1..2");
    assert_eq!(instants(&format!("{truncate}\n 2 09:40  1/2:100  insert Oslo")), "Oslo 10:00..");
    // Weeks later, a lower position is another server's.
    assert_eq!(days(&format!("{truncate}\n 30 10:00  1/1:100  insert Oslo")), "Oslo 30..");
}

#[test]
fn a_lagging_snapshot_does_not_push_later_changes_forward() {
    let script = "
        1 10:00  1/1:100  insert Oslo
        9 10:00  0/1:150  snapshot Oslo
        3 10:00  1/1:200  Oslo > Lima";
    assert_eq!(days(script), "Oslo 1..3, Lima 3..");
}

#[test]
fn a_snapshot_from_a_new_server_may_reuse_an_old_position() {
    let script = "
        1 10:00   1/1:100  insert Oslo
        2 10:00   1/1:300  Oslo > Lima
        28 10:00  0/1:200  snapshot Rome";
    assert_eq!(days(script), "Oslo 1..2, Lima 2..28, Rome 28..");
}

#[test]
fn a_load_stands_before_a_statement_that_waited_for_a_later_truncate() {
    let script = "
        2 00:01  1/1:100  truncate
        1 23:58  1/1:200  insert Lima
        1 23:59  -        load Oslo";
    assert_eq!(days(script), "Oslo 1..2, Lima 2..");
}

#[test]
fn a_rewind_holds_changes_and_a_resume_decides_their_fate_for_good() {
    let held = "
        1 09:00  1/1:100  insert Oslo
        1 10:00  1/1:200  Oslo > Lima
        1 11:00  1/1:300  Lima > Rome
        1 09:30  -        rewind
        1 12:00  1/1:400  Rome > Bern";
    assert_eq!(instants(held), "Oslo 09:00..");
    let repeat = "1 10:00  1/1:200  Oslo > Lima";
    assert_eq!(
        instants(&format!("{held}\n 1 10:00  -  skip \n{repeat}")),
        "Oslo 09:00..11:00, Rome 11:00..12:00, Bern 12:00.."
    );
    assert_eq!(
        instants(&format!("{held}\n 1 13:00  -  discard \n{repeat}")),
        "Oslo 09:00..12:00, Bern 12:00.."
    );
}
