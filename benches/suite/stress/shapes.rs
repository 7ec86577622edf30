//! The inputs, and the rows that each must give.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use zipper::deltas::Segments;
use zipper::error::PARKED;

use super::events::Change;
use super::{DATA, INPUT, Shape, Trial, parse};

const fn shape(
    name: &'static str,
    (smaller, unit): (u64, &'static str),
    run: fn(&mut Trial, u64),
) -> Shape {
    Shape { name, unit, sizes: [smaller, smaller * 10], memory_mib: 512, run }
}

pub const ALL: &[Shape] = &[
    shape("One key in one second, Canal", (1000, "changes"), |trial, changes| {
        hot_key(trial, changes, 1, Change::canal)
    }),
    shape("One key in one second, Maxwell", (1000, "changes"), |trial, changes| {
        hot_key(trial, changes, 1, Change::maxwell)
    }),
    shape("One key in one second, Debezium, sent twice", (3000, "changes"), |trial, changes| {
        hot_key(trial, changes, 2, Change::debezium)
    }),
    shape("One key in one compressed transaction", (3000, "changes"), |trial, changes| {
        hot_key(trial, changes, 1, |change| {
            let mut message = change.debezium();
            message["source"]["pos"] = 4.into();
            message
        })
    }),
    shape("One key in one second, Canal, killed", (3000, "changes"), hot_key_killed),
    shape("Many tables", (200, "tables"), many_tables),
    shape("Bad lines", (500_000, "lines"), bad_lines),
    Shape { memory_mib: 64, ..shape("A CSV file, in 64 MiB", (100_000, "rows"), csv) },
    Shape {
        memory_mib: 64,
        ..shape("A CSV file after a message, in 64 MiB", (100_000, "rows"), csv_after_a_message)
    },
    shape("Large values, 50 keys", (1_000_000, "bytes each"), |trial, bytes| {
        large_values(trial, 50, bytes)
    }),
    shape("Large values, 30 KB each", (1900, "keys"), |trial, keys| {
        large_values(trial, keys, 30_000)
    }),
    // A row follows each statement and has every column so far, so the job is the square.
    Shape { sizes: [316, 1000], ..shape("`ADD COLUMN`", (0, "columns"), added_columns) },
    shape("One name added and dropped", (100, "statements"), reused_name),
    shape("A table swapped every night", (200, "nights"), nightly_swaps),
];

const DAY: i64 = 86_400_000;
/// 2024-03-01
const START: i64 = 1_709_251_200_000;

/// The `nth` change of the log, which takes a row of `db.t` from one state to another.
fn change(nth: u64, millis: i64, before: Option<Value>, after: Value) -> Change {
    let (before, position) = (before.unwrap_or_default(), 100 + nth * 100);
    Change { table: "t".into(), millis: START + millis, before, after, file: 1, position }
}

fn counting(changes: u64) -> impl Iterator<Item = Change> {
    let row = |n: u64| json!({"id": 1, "n": n});
    (0..changes).map(move |n| change(n, 0, n.checked_sub(1).map(row), row(n)))
}

fn check_counting(versions: &[Value], changes: u64) {
    let found = versions.iter().map(|version| version["n"].as_u64());
    assert!(found.eq((0..changes).map(Some)), "the {} versions are wrong", versions.len());
}

fn hot_key(trial: &mut Trial, changes: u64, copies: u64, message: fn(&Change) -> Value) {
    trial.input((0..copies).flat_map(|_| counting(changes)).map(|change| message(&change)));
    trial.ingest("--grain change", 0);
    check_counting(&trial.rows("query db.t"), changes);
}

/// The kill comes once the deltas hold every change, so the next command has them to apply.
fn hot_key_killed(trial: &mut Trial, changes: u64) {
    trial.input(counting(changes).map(|change| change.canal()));
    let mut ingest =
        trial.command("ingest - --grain change").stdin(Stdio::piped()).spawn().unwrap();
    let mut input = File::open(trial.bench.path(INPUT)).unwrap();
    std::io::copy(&mut input, ingest.stdin.as_mut().unwrap()).unwrap();
    let logged = || {
        let segments = Segments::find(&trial.bench.path(DATA).join("deltas")).ok()?;
        // Each frame takes one serial besides those of its changes.
        segments.all().last().map(|segment| segment.next_serial.saturating_sub(segment.last))
    };
    while logged() < Some(changes) {
        assert!(ingest.try_wait().unwrap().is_none(), "the ingest ended by itself");
        std::thread::sleep(Duration::from_millis(1));
    }
    ingest.kill().unwrap();
    ingest.wait().unwrap();
    check_counting(&parse(&trial.time("`query`", "query db.t --format jsonl", 0)), changes);
}

/// Twenty keys to a table, changed on each of three days. Every frame has most of the tables.
fn many_tables(trial: &mut Trial, tables: u64) {
    trial.input((0..60 * tables).map(|nth| {
        let (table, id, day) = (nth % tables, nth / tables % 20, nth / tables / 20);
        let row = |day: u64| json!({"id": id, "day": day});
        let change = change(nth, day as i64 * DAY, day.checked_sub(1).map(row), row(day));
        Change { table: format!("t{table}"), ..change }.debezium()
    }));
    trial.ingest("", 0);
    let steps = [
        ("`rewind --dry-run`", "rewind --all --to 2024-03-01 --dry-run", "versions_dropped", 60),
        ("`rewind --all`", "rewind --all --to 2024-03-01 --yes", "versions_dropped", 20),
        ("`resume --all`", "resume --all --yes", "versions_added", 60),
        ("`undo`", "undo --yes", "versions_dropped", 20),
    ];
    for (label, line, count, versions) in steps {
        let plans = parse(&trial.time(label, &format!("{line} --format jsonl"), 0));
        let left = trial.rows("verify");
        assert_eq!([plans.len(), left.len()], [tables as usize; 2], "{line}");
        assert!(plans.iter().all(|plan| plan[count] == 40), "{line}");
        assert!(left.iter().all(|table| table["versions"] == versions), "{line}");
    }
}

/// One message, then `count` lines that must all be parked.
fn parked(trial: &mut Trial, count: u64, line: fn(u64) -> String) {
    let message = counting(1).map(|change| change.debezium().to_string());
    trial.input(message.chain((0..count).map(line)));
    assert_eq!(trial.ingest("", PARKED.into())[0]["parked"], count);
    check_counting(&trial.rows("query db.t"), 1);
}

fn bad_lines(trial: &mut Trial, lines: u64) {
    parked(trial, lines, |_| "x".into());
}

fn csv_row(id: u64) -> String {
    format!("{id},user{id}@example.com,Shanghai,{}.50,2024-03-01 08:00:00", id % 9973)
}

fn csv_after_a_message(trial: &mut Trial, rows: u64) {
    parked(trial, rows, csv_row);
}

fn csv(trial: &mut Trial, rows: u64) {
    trial.input(["id,email,city,balance,seen".into()].into_iter().chain((0..rows).map(csv_row)));
    trial.ingest("", 1);
    assert!(trial.rows("dead-letters list").is_empty());
}

fn large_values(trial: &mut Trial, keys: u64, bytes: u64) {
    // Text that does not compress.
    let value = |id: u64| -> String {
        let mut random = fastrand::Rng::with_seed(id);
        (0..bytes).map(|_| random.alphanumeric()).collect()
    };
    let insert = |id| change(id, 0, None, json!({"id": id, "v": value(id)})).debezium();
    trial.input((0..keys).map(insert));
    trial.ingest("", 0);
    let table = trial.time("`query`, as a table", "query db.t", 0);
    let rows = Vec::from_iter(table.lines().skip(1));
    assert_eq!(rows.len() as u64, keys);
    for (id, row) in (0..).zip(rows) {
        let expected = [id.to_string(), value(id), "2024-03-01".into(), "9999-12-31".into()];
        assert!(row.split(' ').filter(|cell| !cell.is_empty()).eq(&expected), "key {id}");
    }
}

/// One key through a series of statements, an hour apart, with the row that follows each.
fn altered(trial: &mut Trial, steps: impl Iterator<Item = (String, Value, Value)>) {
    let first = change(0, 0, None, json!({"id": 1, "n": 0})).debezium();
    let later = (1..).zip(steps).flat_map(|(nth, (sql, before, after))| {
        let millis = nth as i64 * 3_600_000;
        let source = change(2 * nth - 1, millis, None, json!({})).debezium()["source"].take();
        let ddl = json!({"source": source, "databaseName": "db", "ddl": sql, "tableChanges": []});
        [ddl, change(2 * nth, millis + 60_000, Some(before), after).debezium()]
    });
    trial.input([first].into_iter().chain(later));
    trial.ingest("--grain change", 0);
}

fn added_columns(trial: &mut Trial, columns: u64) {
    let step = |n: u64| {
        let mut after = json!({"id": 1, "n": n});
        (1..=n).for_each(|column| after[format!("c{column}")] = column.into());
        let mut before = after.clone();
        (before["n"], before[format!("c{n}")]) = ((n - 1).into(), Value::Null);
        (format!("ALTER TABLE t ADD COLUMN c{n} INT"), before, after)
    };
    altered(trial, (1..=columns).map(step));
    let versions = parse(&trial.time("`query --key`", "query db.t --key 1 --format jsonl", 0));
    check_counting(&versions, columns + 1);
    for (n, version) in (0..).zip(&versions) {
        let is_right =
            |column| version[format!("c{column}")] == json!((column <= n).then_some(column));
        assert!((1..=columns).all(is_right), "version {n}");
    }
}

fn reused_name(trial: &mut Trial, statements: u64) {
    let step = |n: u64| match n % 2 {
        1 => (
            "ALTER TABLE t ADD COLUMN c INT".into(),
            json!({"id": 1, "n": n - 1, "c": null}),
            json!({"id": 1, "n": n, "c": n}),
        ),
        _ => (
            "ALTER TABLE t DROP COLUMN c".into(),
            json!({"id": 1, "n": n - 1}),
            json!({"id": 1, "n": n}),
        ),
    };
    altered(trial, (1..=statements).map(step));
    // Every version has every column, so all of them would be the square of the job.
    let open = parse(&trial.time("`query --as-of`", "query db.t --as-of now --format jsonl", 0));
    assert_eq!(Vec::from_iter(open.iter().map(|row| &row["n"])), [statements]);
    let (versions, columns) = (trial.rows("query db.t"), statements.div_ceil(2));
    check_counting(&versions, statements + 1);
    for column in 1..=columns {
        let name = match column {
            _ if column == columns => "c".into(),
            1 => "c_dropped".into(),
            _ => format!("c_dropped_{column}"),
        };
        assert_eq!(versions[column as usize * 2 - 1][&name], column * 2 - 1, "{name}");
    }
}

fn nightly_swaps(trial: &mut Trial, nights: u64) {
    const KEYS: u64 = 400;
    trial.input((0..nights * (KEYS + 3)).map(|nth| {
        let (night, id) = (nth / (KEYS + 3), nth % (KEYS + 3));
        let insert = change(nth, (night as i64 - 2000) * DAY, None, json!({"id": id, "n": night}));
        let mut insert = Change { table: "next".into(), ..insert }.debezium();
        let sql = match id.checked_sub(KEYS) {
            None => return insert,
            Some(0) => "RENAME TABLE t TO old, next TO t",
            Some(1) => "DROP TABLE old",
            _ => "CREATE TABLE next (id INT PRIMARY KEY, n INT)",
        };
        json!({"source": insert["source"].take(), "databaseName": "db", "ddl": sql})
    }));
    trial.ingest("", 0);
    let versions = trial.time("`query`", "query db.t --format csv", 0);
    assert_eq!(versions.lines().count() as u64, 1 + nights * KEYS);
}
