//! `keep_history`.

use serde_json::{Value, json};

use crate::common::Home;
use crate::common::events::Change;
use crate::erasures::SECRET;
use crate::rig::NONE;

const KEEP: &str = "backup = { url = 'backup', retain = '0s' }\nhistory.keep_history = '30d'";

/// One key's values, each from so many days ago. An empty one deletes the row.
fn life(id: u64, steps: &[(i64, &str)]) -> Vec<Value> {
    let (now, mut last) = (jiff::Timestamp::now().as_second() * 1000, NONE);
    let changes = steps.iter().map(|&(days, v)| {
        let after = if v.is_empty() { NONE } else { json!({"id": id, "v": v}) };
        let before = std::mem::replace(&mut last, after.clone());
        let (millis, position) = (now - days * 86_400_000, (1000 - days) as u64 * 100 + id);
        Change { table: "t".into(), millis, before, after, file: 1, position }.debezium()
    });
    changes.collect()
}

fn lives() -> Vec<Value> {
    [
        life(1, &[(90, SECRET), (60, "b"), (5, "c")]),
        life(2, &[(90, SECRET), (60, "")]),
        life(3, &[(400, "old but open")]),
        life(4, &[(90, "ended lately"), (10, "")]),
    ]
    .concat()
}

#[test]
fn versions_that_ended_long_ago_go_and_the_others_stay_as_they_were() {
    let home = Home::with_config("backup.url = 'backup'");
    home.ingest(&lives());
    let mut kept = home.rows("query db.t");
    kept.retain(|version| version["v"] != SECRET);
    assert_eq!(kept.len(), 4);
    home.write("zipper.toml", KEEP);
    home.ok("checkpoint create");
    assert_eq!(home.rows("query db.t"), kept);
    assert!(!home.ok("changes db.t --format jsonl").contains(SECRET));
    home.ok("verify --deep");

    // A longer period brings nothing back, and neither does a repeat.
    home.write("zipper.toml", KEEP.replace("30d", "2y"));
    home.ingest(&lives());
    home.ok("checkpoint create");
    assert_eq!(home.rows("query db.t"), kept);
}

#[test]
fn their_values_leave_the_files_as_the_deltas_and_checkpoints_expire() {
    let home = Home::with_config(KEEP);
    home.ingest(&lives());
    assert!(!home.holders(SECRET).is_empty());
    home.ok("checkpoint create");
    home.ok("checkpoint create");
    home.assert_gone(SECRET);
}

#[test]
fn the_table_is_not_read_or_rewound_as_of_a_time_that_it_has_forgotten() {
    let home = Home::with_config(KEEP);
    home.ingest(&lives());
    home.ok("checkpoint create");
    let then = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(70 * 24);
    for line in ["query db.t --as-of T", "rewind db.t --yes --to T", "diff db.t --from T --to now"]
    {
        let message = home.refused(&line.replace('T', &then.to_string()));
        assert!(message.contains("keep_history"), "{line}: {message}");
    }
}
