//! What every format has: a long life of loads, snapshots, thinning, rewinds and holds.

use serde_json::{Value, json};

use super::{histories, keep, opened, text};
use crate::common::events::{Change, debezium, story};
use crate::common::{Home, lines};
use crate::kafka::{Cluster, UNTIL_CAUGHT_UP};
use crate::rig::{BACKUP, EXPIRING, day, says, status, twin};

const FIRST: &str = "t canal maxwell twice";

#[test]
fn format_1_is_opened_verified_restored_and_extended() {
    for home in opened("format-1", BACKUP) {
        assert_eq!(histories(&home, FIRST), text(&home, "history.csv"));
        home.ok("verify --deep");
        assert_eq!(status(&home)["dead_letters"], 1);
        says(&home.ok("status"), "cdc.db.t");
        home.ok("resume --table db.canal --yes");
        home.ingest(&day(5));
        home.ok("checkpoint create");
        home.ok("verify --deep");
        assert_eq!([home.rows("query db.t").len(), home.rows("query db.canal").len()], [12, 2]);
    }
}

fn all_histories(home: &Home) -> String {
    histories(home, &format!("{FIRST} thinned loaded snapped truncated masked held"))
}

/// One key's life, from times and the values of `a` and `b`.
fn life(table: &str, id: u64, steps: &[(&str, &str)]) -> Vec<Value> {
    let row = |values: &str| json!({"id": id, "a": &values[..1], "b": &values[1..]});
    let changes = story(&Vec::from_iter(steps.iter().map(|&(time, values)| (time, row(values)))));
    debezium(&Vec::from_iter(changes.into_iter().map(|it| Change { table: table.into(), ..it })))
}

const MASKED: [(&str, &str); 4] =
    [("01T08:00:00", "aa"), ("02T08:00:00", "!a"), ("03T08:00:00", "!b"), ("05T08:00:00", "!c")];

/// Work whose outcome depends on all that was stored.
fn extend(home: &Home) {
    home.ok("resume --table db.held --yes");
    home.ok("rewind --table db.thinned --to 2024-03-01 --yes");
    let late = |table| life(table, 9, &[("01T09:00:00", "ll")]);
    let late = ["loaded", "snapped", "truncated"].map(late);
    home.ingest(&[late.concat(), life("masked", 1, &MASKED)].concat());
    home.ok("checkpoint create");
}

#[test]
fn a_long_life_reads_and_goes_on_as_it_did() {
    for home in ["format-1-aged", "format-2-aged"].into_iter().flat_map(|it| opened(it, BACKUP)) {
        assert_eq!(all_histories(&home), text(&home, "history.csv"));
        says(&home.refused("rebuild db.thinned --grain change --yes"), "thinned");
        extend(&home);
        assert_eq!(all_histories(&home), text(&home, "extended.csv"));
        home.ok("verify --deep");
        assert_eq!(text(&home, "zipper-data/FORMAT").trim(), "zipper 2");
    }
}

fn age(home: &Home) {
    let days = [("01T08:00:00", "aa"), ("02T08:00:00", "ba"), ("02T09:00:00", "ca")];
    home.ingest(&life("thinned", 1, &days));
    home.write("zipper.toml", format!("history.keep_changes = '0s'\n{EXPIRING}"));
    home.ok("checkpoint create");
    home.write("zipper.toml", BACKUP);

    for (date, rows) in [("01", "1,a,a\n2,a,a\n3,a,a"), ("03", "1,b,a\n3,a,a")] {
        home.write("events.csv", format!("id,a,b\n{rows}\n"));
        home.ok(&format!("load db.loaded events.csv --key id --date 2024-03-{date} --full --yes"));
    }
    for (time, keys) in [("01T10:00:00", 3), ("03T10:00:00", 2)] {
        let mut rows =
            Vec::from_iter((1..=keys).flat_map(|id| life("snapped", id, &[(time, "aa")])));
        for (row, id) in rows.iter_mut().zip(1..) {
            (row["op"], row["source"]["server_id"]) = ("r".into(), 0.into());
            row["source"]["snapshot"] = if id == keys { "last" } else { "true" }.into();
        }
        home.ingest(&rows);
    }
    let mut truncated = life("truncated", 1, &days[..2]);
    (truncated[1]["op"], truncated[1]["before"], truncated[1]["after"]) =
        ("t".into(), Value::Null, Value::Null);
    home.ingest(&[truncated, life("truncated", 1, &[("04T08:00:00", "dd")])].concat());

    home.ingest(&[life("masked", 1, &MASKED[..3]), life("held", 1, &days)].concat());
    home.ok("rewind --table db.masked --table db.held --to 2024-03-01 --yes");
    home.ok("resume --table db.masked --skip 2024-03-02..2024-03-02 --column a --yes");
    home.ingest(&life("held", 2, &[("04T08:00:00", "hh")]));
}

#[test]
#[ignore = "replaces a directory in tests/data"]
fn save() {
    let cluster = Cluster::at(None, "cdc.db.".into());
    let home = Home::with_config(BACKUP);
    age(&home);
    home.write("zipper.toml", format!("{}{BACKUP}", cluster.config));
    cluster.produce(&[day(1), day(2), day(3)].concat());
    home.ok(UNTIL_CAUGHT_UP);
    let row = |v| json!({"id": 1, "v": v});
    let mut changes = story(&[("01T08:00:00", row("茶")), ("03T08:00:00", row("b"))]);
    let mut messages = Vec::new();
    for change in &mut changes {
        change.table = "canal".into();
        messages.push(change.canal());
        change.table = "maxwell".into();
        messages.push(change.maxwell());
    }
    messages.push(json!({
        "database": "db", "table": "canal", "es": changes[1].millis + 1000, "isDdl": true,
        "type": "ALTER", "sql": "ALTER TABLE canal RENAME COLUMN v TO w", "data": null,
    }));
    // With no position to go by, the last of these is stored as a possible repeat.
    let (first, second) = ("01T08:00:00", "02T08:00:00");
    let twice = [(first, "a"), (second, "b"), (second, "a"), (second, "b")];
    for mut change in story(&twice.map(|(time, v)| (time, row(v)))) {
        change.table = "twice".into();
        messages.push(change.canal());
    }
    home.write("events.jsonl", lines(&messages) + "not JSON\n");
    home.refused("ingest events.jsonl --key id");
    home.ok("rewind --table db.t --to 2024-03-01 --yes");
    home.ok("resume --table db.t --skip 2024-03-02..2024-03-02 --yes");
    home.ok("checkpoint create");
    home.ingest(&day(4));
    home.ok("rewind --table db.canal --to 2024-03-02 --yes");
    home.write("history.csv", all_histories(&home));
    let later = twin(&home);
    extend(&later);
    home.write("extended.csv", all_histories(&later));
    keep(&home, "aged");
}
