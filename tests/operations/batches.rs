//! Work that is done many at a time: commits that fill the memory budget, and plans of many tables.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use crate::common::Home;
use crate::common::events::{Change, debezium, story};
use crate::rig::status;

const CHANGES: u64 = 180_000;

#[test]
fn a_backlog_larger_than_memory_gives_each_key_its_changes_in_order() {
    let home = Home::with_config("memory = '64MiB'");
    let (mut random, padding) = (fastrand::Rng::with_seed(1), " and so on".repeat(40));
    let (mut events, mut expected) = (String::new(), BTreeMap::<String, Vec<u64>>::new());
    for n in 0..CHANGES {
        // Keys of many lengths that start alike, and one that lies across any split of the others.
        let key = match random.u8(..10) {
            0 => "k".repeat(8),
            _ => format!("{}{}", "k".repeat(random.usize(..16)), random.u32(..2000)),
        };
        let versions = expected.entry(key.clone()).or_default();
        // With no position and no before image, only their arrival orders one second's changes.
        let (op, time) = (if versions.is_empty() { 'c' } else { 'u' }, 1_709_251_200 + n / 500);
        let source = format!(r#"{{"db":"db","table":"t","ts_ms":{time}000}}"#);
        let row = format!(r#"{{"id":"{key}","n":{n},"note":"{padding}"}}"#);
        writeln!(events, r#"{{"op":"{op}","after":{row},"source":{source}}}"#).unwrap();
        versions.push(n);
    }
    home.write("events.jsonl", events);
    home.ok("ingest events.jsonl --key id --grain change");

    let mut found = BTreeMap::<String, Vec<u64>>::new();
    for line in home.ok("query db.t --format csv").lines().skip(1) {
        let mut fields = line.split(',');
        let versions = found.entry(fields.next().unwrap().into()).or_default();
        versions.push(fields.next().unwrap().parse().unwrap());
    }
    assert!(found == expected);
}

#[test]
fn large_values_and_dead_letters_that_outweigh_memory_are_all_kept() {
    let home = Home::with_config("memory = '32MiB'");
    let value = |id: usize| id.to_string().repeat(if id.is_multiple_of(4) { 9 << 20 } else { 1 });
    let mut events = String::new();
    for id in 0..9 {
        events +=
            &debezium(&story(&[("01T08:00:00", json!({"id": id, "v": value(id)}))]))[0].to_string();
        events += &"\nx".repeat(3000);
        events += "\n";
    }
    home.write("events.jsonl", events);
    assert_eq!(home.attempt("ingest events.jsonl --key id").status, Some(5));
    assert!(
        home.rows("query db.t").into_iter().map(|mut row| row["v"].take()).eq((0..9).map(value))
    );
    assert_eq!(status(&home)["dead_letters"], 27_000);
}

/// The tables share frames and key values, and each has changes of its own in reach.
#[test]
fn tables_that_are_planned_together_each_get_the_plan_that_they_would_alone() {
    let home = Home::new();
    let of_key = |table: usize, id: usize| {
        let steps = [("01T08:00:00", 0), ("02T08:00:00", 1), ("03T08:00:00", 2)];
        let steps = steps.map(|(time, v)| (time, json!({"id": id, "v": v})));
        let changes = story(&steps[..if id < table { 3 } else { 1 }]).into_iter();
        changes.map(move |change| Change { table: format!("t{table}"), ..change }.debezium())
    };
    home.ingest(&Vec::from_iter(
        (0..4).flat_map(|id| (0..4).flat_map(move |table| of_key(table, id))),
    ));
    // A full load reaches every key, so this table is read whole.
    home.write("full.csv", "id,v\n0,2\n");
    home.ok("load db.t2 full.csv --date 2024-03-04 --full --yes");
    let check = |command: &str, count: &str, expected: [u64; 4]| {
        let alone = |table| home.rows(&format!("{command} --table db.t{table} --dry-run"));
        let together = home.rows(&format!("{command} --all --dry-run"));
        assert_eq!(together, Vec::from_iter((0..4).flat_map(alone)));
        assert_eq!(Vec::from_iter(together.iter().map(|plan| &plan[count])), expected);
    };
    check("rewind --to 2024-03-01", "versions_dropped", [0, 2, 4, 6]);
    home.ok("rewind --table db.t0 --table db.t1 --to 2024-03-01 --yes");
    home.ok("rewind --table db.t2 --table db.t3 --to 2024-03-02 --yes");
    // Held because of when it arrives, and not of its time.
    let late = story(&[("01T09:00:00", json!({"id": 9, "v": 0}))]).remove(0);
    home.ingest(&[Change { table: "t0".into(), ..late }.debezium()]);
    check("resume", "versions_added", [1, 2, 2, 3]);
}

#[test]
fn a_busy_key_reads_at_day_grain_as_each_days_last_change_leaves_it() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut steps, mut expected) = (Vec::<(String, Value)>::new(), Vec::<Value>::new());
        for day in (1..=12).filter(|day| day % 5 != 0) {
            let count = [1, 2, 40, 900, 3000][random.usize(..5)];
            for second in (0..count).map(|nth| nth * 86_399 / (count - 1).max(1)) {
                let time = format!(
                    "{day:02}T{:02}:{:02}:{:02}",
                    second / 3600,
                    second / 60 % 60,
                    second % 60
                );
                let is_alive = steps.last().is_some_and(|(_, row)| !row.is_null());
                let row = json!({"id": 1, "n": random.u8(..3)});
                steps.push((time, if is_alive && random.u8(..4) == 0 { Value::Null } else { row }));
            }
            let (n, date) = (&steps[steps.len() - 1].1["n"], |day| format!("2024-03-{day:02}"));
            let open = expected.last_mut().filter(|it| it["end_date"] == "9999-12-31");
            if open.as_ref().is_none_or(|open| open["n"] != *n) {
                open.into_iter().for_each(|open| open["end_date"] = date(day - 1).into());
                let version =
                    json!({"id": 1, "n": n, "start_date": date(day), "end_date": "9999-12-31"});
                expected.extend((!n.is_null()).then_some(version));
            }
        }
        let changes =
            story(&Vec::from_iter(steps.iter().map(|(time, row)| (&**time, row.clone()))));
        let (home, messages) = (Home::new(), debezium(&changes));
        // The late ones rewrite older pages.
        let (late, early): (Vec<_>, _) = messages.into_iter().partition(|_| random.u8(..50) == 0);
        [early, late].iter().for_each(|messages| home.ingest(messages));
        assert_eq!(home.rows("query db.t"), expected, "seed {seed}");
    }
}
