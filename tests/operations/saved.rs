//! A data directory and a backup in format 1, which every later build must open.

use std::fs;

use crate::common::events::story;
use crate::common::{Home, data, lines};
use crate::kafka::{Cluster, UNTIL_CAUGHT_UP};
use crate::rig::{BACKUP, copy, day, files, says, status};

fn history(home: &Home) -> String {
    let tables = ["db.t", "db.canal", "db.maxwell", "db.twice"];
    tables.map(|table| home.ok(&format!("query {table} --format csv"))).concat()
}

#[test]
fn format_1_is_opened_verified_restored_and_extended() {
    let expected = fs::read_to_string(data("format-1/history.csv")).unwrap();
    for restoring in [false, true] {
        let home = Home::with_config(BACKUP);
        copy(&data("format-1"), &home.path(""));
        if restoring {
            fs::remove_dir_all(home.path("zipper-data")).unwrap();
            home.ok("restore --from backup");
        }
        assert_eq!(history(&home), expected);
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

#[test]
#[ignore = "replaces tests/data/format-1"]
fn save() {
    let cluster = Cluster::at(None, "cdc.db.".into());
    let home = Home::with_config(&format!("{}{BACKUP}", cluster.config));
    cluster.produce(&[day(1), day(2), day(3)].concat());
    home.ok(UNTIL_CAUGHT_UP);
    let row = |v| serde_json::json!({"id": 1, "v": v});
    let mut changes = story(&[("01T08:00:00", row("茶")), ("03T08:00:00", row("b"))]);
    let mut messages = Vec::new();
    for change in &mut changes {
        change.table = "canal".into();
        messages.push(change.canal());
        change.table = "maxwell".into();
        messages.push(change.maxwell());
    }
    messages.push(serde_json::json!({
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
    home.write("history.csv", history(&home));

    let saved = data("format-1");
    let _ = fs::remove_dir_all(&saved);
    copy(&home.path(""), &saved);
    // RocksDB needs none of its own logs, which name the machine's paths.
    for file in files(&saved) {
        let name = file.file_name().unwrap().to_str().unwrap();
        if ["LOG", "LOCK", "OPTIONS", "events", "zipper.toml"].iter().any(|n| name.starts_with(n)) {
            fs::remove_file(saved.join(file)).unwrap();
        }
    }
}
