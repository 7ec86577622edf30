//! Runs the commands of docs/runbooks.md as they are written there.

use serde_json::{Value, json};

use crate::common::events::{debezium, story};
use crate::common::{Home, lines};
use crate::kafka::{Cluster, UNTIL_CAUGHT_UP};
use crate::rig::{BACKUP, day, says, table, three_days};

/// Returns all that they print.
fn follow(home: &Home, heading: &str) -> String {
    let page = include_str!("../../docs/runbooks.md");
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let commands = section.lines().filter_map(|line| line.strip_prefix("zipper "));
    commands.map(|line| home.ok(line.split(" > ").next().unwrap())).collect()
}

fn column(home: &Home, query: &str, name: &str) -> Value {
    home.rows(query).iter().map(|row| row[name].clone()).collect()
}

#[test]
fn an_update_without_where() {
    let home = Home::new();
    let row = |balance, city| json!({"id": 1, "balance": balance, "city": city});
    let mut messages = debezium(&story(&[
        ("01T08:00:00", row(10, "Oslo")),
        ("02T14:02:07", row(0, "Oslo")),
        ("03T08:00:00", row(0, "Rome")),
    ]));
    messages[1]["source"]["gtid"] = "3e11fa47-71ca-11e1-9e33-c80aa9429562:28".into();
    home.ingest(&messages);
    let printed = follow(&home, "An UPDATE");
    says(&printed, "2024-03-02T14:02:07");
    says(&printed, "UPDATE `db`.`t` SET `balance` = 10 WHERE `id` = 1 AND (`balance` <=> 0);");
    assert_eq!(column(&home, "query db.t", "balance"), json!([10, 10]));
    assert_eq!(column(&home, "query db.t", "city"), json!(["Oslo", "Rome"]));
}

#[test]
fn wrong_extracts() {
    let home = Home::new();
    for (n, wrong) in [(1, "a"), (2, "x"), (3, "y")] {
        home.write("wrong.csv", format!("id,v\n1,{wrong}\n"));
        home.ok(&format!("load db.t wrong.csv --key id --date 2024-03-0{n}"));
        home.write(&format!("2024-03-0{n}.csv"), format!("id,v\n1,right {n}\n"));
    }
    follow(&home, "Extracts");
    assert_eq!(column(&home, "query db.t", "v"), json!(["a", "right 2", "right 3"]));
}

#[test]
fn a_mistaken_rewind() {
    let home = three_days("");
    home.ok("rewind --all --to 2024-03-01 --yes --reason haste");
    home.ingest(&day(4));
    says(&follow(&home, "An operation"), "haste");
    assert_eq!(home.rows("query db.t").len(), 12);
}

#[test]
fn a_lost_disk_and_a_damaged_state() {
    let home = three_days(BACKUP);
    let whole = table(&home, "");
    std::fs::remove_dir_all(home.path("zipper-data")).unwrap();
    follow(&home, "The disk is gone");
    home.write("zipper-data/state-1/CURRENT", "rubbish");
    says(&home.refused("verify"), "state-1");
    follow(&home, "Damage");
    assert_eq!(table(&home, ""), whole);
}

#[test]
fn dead_letters() {
    let home = Home::new();
    home.write("events.jsonl", lines(&day(1)));
    home.refused("ingest events.jsonl");
    follow(&home, "Dead letters");
    assert_eq!((home.rows("query db.t").len(), home.rows("dead-letters list").len()), (3, 0));
}

#[test]
fn a_recreated_topic() {
    let [old, new] = [(); 2].map(|()| Cluster::at(None, "cdc.db.".into()));
    let home = Home::with_config(&old.config);
    old.produce(&[day(1), day(2)].concat());
    home.ok(UNTIL_CAUGHT_UP);
    home.write("zipper.toml", &new.config);
    new.produce(&day(4));
    says(&home.refused(UNTIL_CAUGHT_UP), "zipper accept-gap --topic cdc.db.t");
    follow(&home, "Kafka");
    home.ok(UNTIL_CAUGHT_UP);
    assert_eq!(column(&home, "log", "command"), json!(["accept-gap"]));
    assert_eq!(home.rows("query db.t").len(), 9);
}
