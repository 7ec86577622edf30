//! What format 2 added, in a directory, in its backup, and in the backup of a split history.

use serde_json::{Value, json};

use super::{histories, keep, opened, text};
use crate::common::cluster::Cluster;
use crate::common::events::{Change, millis};
use crate::common::{Home, eventually, lines};
use crate::rig::{BACKUP, copy, says, twin};

const HASHED: &str =
    "history.hash_key = 'known to all who test'\ntables.'db.people'.hash = ['v']\n";
const TABLES: &str = "reverted renamed parent child rekeyed people doubted busy";
const NONE: Value = Value::Null;

/// At noon of a day in March 2024, in that day's transaction.
fn change(table: &str, day: u64, before: Value, after: Value) -> Value {
    let millis = millis(&format!("2024-03-{day:02}T12:00:00"));
    let change =
        Change { table: table.into(), millis, before, after, file: 1, position: day << 20 };
    let mut message = change.debezium();
    message["source"]["gtid"] = transaction(day).into();
    message
}

fn transaction(day: u64) -> String {
    format!("00000000-0000-0000-0000-000000000001:{day}")
}

fn ddl(table: &str, day: u64, sql: &str) -> Value {
    let source = change(table, day, NONE, json!({}))["source"].take();
    json!({"source": source, "databaseName": "db", "ddl": sql, "tableChanges": []})
}

fn row(id: u64, v: &str) -> Value {
    json!({"id": id, "v": v})
}

fn people() -> [Value; 2] {
    [1, 2].map(|id| change("people", 2, NONE, row(id, "a secret")))
}

fn live(home: &Home) {
    let child = "CREATE TABLE child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent \
                 (id) ON DELETE CASCADE)";
    let mut messages = vec![
        ddl("child", 1, child),
        ddl("rekeyed", 1, "CREATE TABLE rekeyed (id INT PRIMARY KEY, v VARCHAR(9))"),
    ];
    for id in 1..=2 {
        let tables = ["reverted", "old", "parent", "rekeyed", "doubted"];
        messages.extend(tables.map(|it| change(it, 2, NONE, row(id, &format!("v{id}")))));
        messages.push(change("child", 2, NONE, json!({"id": id, "p": id})));
    }
    messages.extend(people());
    messages.extend([
        change("reverted", 3, row(1, "v1"), row(1, "bad")),
        change("parent", 4, row(1, "v1"), NONE),
        ddl("renamed", 5, "RENAME TABLE old TO renamed"),
        ddl("renamed", 6, "ALTER TABLE renamed RENAME COLUMN v TO w"),
        ddl("rekeyed", 7, "ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (v)"),
        ddl("doubted", 8, "ALTER TABLE doubted TRUNCATE PARTITION p0"),
    ]);
    // Enough for one key to take several pages.
    let busy = |nth: u64| row(1, &format!("{nth:050}"));
    messages.extend((0..400u64).map(|nth| {
        let before = nth.checked_sub(1).map_or(NONE, busy);
        let mut message = change("busy", 10 + nth / 200, before, busy(nth));
        message["source"]["row"] = nth.into();
        message
    }));
    home.ingest(&messages);
    home.ok("erase db.people --key 1 --yes");
    home.ok(&format!("revert --transaction {} --yes", transaction(3)));
}

/// Each step depends on something stored that no query shows.
fn go_on(home: &Home) {
    let mut messages = vec![
        change("reverted", 3, row(2, "v2"), row(2, "bad and late")),
        change("parent", 12, row(2, "v2"), NONE),
        change("renamed", 12, json!({"id": 1, "w": "v1"}), json!({"id": 1, "w": "later"})),
        change("rekeyed", 12, row(1, "v1"), row(7, "v1")),
    ];
    messages.extend(people());
    home.write("events.jsonl", lines(&messages));
    home.ok("ingest events.jsonl");
    home.ok("rewind db.busy --to 2024-03-10 --yes");
    home.ok("checkpoint create");
}

fn shown(home: &Home) -> String {
    histories(home, TABLES) + &home.ok("changes db.reverted db.child --format csv")
}

#[test]
fn all_that_format_2_added_reads_and_goes_on_as_it_did() {
    let [direct, restored] = opened("format-2-eventful", &format!("{HASHED}{BACKUP}"));
    let (expected, extended) = (text(&direct, "history.csv"), text(&direct, "extended.csv"));
    let joined = Home::with_config(HASHED);
    joined.ok(&format!("restore --from {}", direct.path("split").display()));
    assert_eq!(
        histories(&joined, "journaled"),
        "id,start_date,end_date\n1,2024-03-01,9999-12-31\n"
    );
    for home in [direct, restored, joined] {
        assert_eq!(shown(&home), expected);
        says(&home.ok("status db.doubted"), "in doubt");
        go_on(&home);
        assert_eq!(shown(&home), extended);
        home.ok("verify --deep");
    }
}

#[test]
#[ignore = "replaces a directory in tests/data"]
fn save() {
    let home = Home::with_config(&format!("{HASHED}{BACKUP}"));
    live(&home);
    home.write("history.csv", shown(&home));
    let later = twin(&home);
    go_on(&later);
    home.write("extended.csv", shown(&later));

    let cluster = Cluster::new(&format!("{HASHED}cluster.shards = 3\nbackup.upload_every = '1h'"));
    let node = cluster.node("one");
    copy(&home.path("zipper-data"), &node.path("zipper-data"));
    let running = node.serve("");
    eventually("the split", || running.log().contains("made a checkpoint").then_some(()));
    node.write("day.csv", "id\n1\n");
    node.ok("load db.journaled day.csv --key id --date 2024-03-01");
    // Killed, so that its journal stays.
    drop(running);
    copy(&cluster.shared.path("backup"), &home.path("split"));
    keep(&home, "eventful");
}
