//! Any mix of changes, table events, operations and expiry leaves the topic equal to the table.

use std::io::Write;
use std::sync::Arc;

use clap::Parser;
use fastrand::Rng;
use serde_json::{Value, json};
use zipper::commands::out::{Channel, Format, Out};
use zipper::commands::{Command, Request};
use zipper::config::Config;
use zipper::engine::{Mode, upkeep};
use zipper::service::Instance;
use zipper::sink::changelog::Changelog;

use crate::changelog::{MARKED, ddl, replica, rig, sorted};
use crate::common::events::{Change, millis};
use crate::common::lines;

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

fn execute(instance: &Instance, line: &str, input: &str) -> anyhow::Result<String> {
    let command = Line::parse_from(["zipper"].into_iter().chain(line.split(' '))).command;
    let (request, mut results) =
        (Request { command, format: Format::Jsonl, user: "test".into() }, Vec::new());
    let mut sink = |channel, bytes: &[u8]| match channel {
        Channel::Results => results.write_all(bytes),
        Channel::Notes => Ok(()),
    };
    instance.execute(&request, &mut input.as_bytes(), &mut Out::new(Format::Jsonl, &mut sink))?;
    Ok(String::from_utf8(results)?)
}

/// Of every table.
fn versions(instance: &Instance) -> Vec<String> {
    let catalog = instance.node.catalog();
    let query = |name| execute(instance, &format!("query {name}"), "").unwrap();
    let all: String = catalog.with_rows().map(|state| query(state.table.name())).collect();
    sorted(all.lines().map(String::from))
}

/// Near a midnight, where a small move changes the day.
fn time(random: &mut Rng) -> String {
    let clock = ["00:00:10", "00:01:00", "12:00:00", "23:59:00", "23:59:50"];
    format!("{:02}T{}", random.u8(1..=5), random.choice(clock).unwrap())
}

fn change(random: &mut Rng) -> Value {
    let (id, kind) = (random.u8(..4), random.u8(..8));
    let mut row = || json!({"id": id, "city": random.choice(["Oslo", "Lima", "Rome"])});
    let before = if kind < 2 { Value::Null } else { row() };
    let after = if kind == 2 { Value::Null } else { row() };
    let millis = millis(&format!("2024-03-{}", time(random)));
    // The log's order strays from the clock's by up to three minutes.
    let position = millis as u64 / 1000 + random.u64(..180);
    let table = random.choice(["t", "t", "t", "u"]).unwrap().into();
    let mut message = Change { table, millis, before, after, file: 1, position }.debezium();
    if kind == 0 {
        (message["op"], message["source"]["snapshot"]) = (json!("r"), json!("true"));
    }
    message
}

fn disturb(instance: &Instance, changelog: &Changelog, random: &mut Rng) {
    let ingest = |messages: &[Value]| {
        drop(execute(instance, "ingest - --key id", &lines(messages)).unwrap())
    };
    let day = format!("2024-03-{:02}", random.u8(1..=5));
    let add = format!("ALTER TABLE t ADD COLUMN c{} int DEFAULT 1", random.u16(..));
    let operation = match random.u8(..26) {
        0 => return ingest(&[ddl(&time(random), "TRUNCATE", "TRUNCATE TABLE t")]),
        1 => return ingest(&[ddl(&time(random), "ALTER", &add)]),
        10 => {
            let moves = ["t TO old, u TO t", "t TO u", "u TO new"];
            let sql = format!("RENAME TABLE {}", random.choice(moves).unwrap());
            return ingest(&[ddl(&time(random), "RENAME", &sql)]);
        }
        2 | 3 => {
            upkeep::checkpoint(&instance.node).unwrap();
            let before = versions(instance);
            upkeep::prune(&instance.node, changelog.copied()).unwrap();
            return assert_eq!(versions(instance), before);
        }
        4 => format!("rewind --all --to {day} --method history"),
        5 => "resume --all".into(),
        6 => format!("resume --all --skip {day}..{day}"),
        7 => format!("resume --all --skip {day}..{day} --column city"),
        8 => "resume --all --discard".into(),
        9 | 11 => "undo".into(),
        12 | 13 => format!("revert db.t --from {day} --to {day}"),
        14 => format!("revert --all --from {day} --to {day} --column city"),
        15 => "drop db.u".into(),
        _ => return ingest(&[change(random), change(random), change(random)]),
    };
    // Some are refused, as a resume is with no hold.
    let _ = execute(instance, &format!("{operation} --yes"), "");
}

#[test]
fn the_topic_follows_any_history() {
    for seed in 0..2 {
        let grain = ["day", "change"][seed as usize % 2];
        let rig = rig(&format!("{MARKED}\nhistory.grain = '{grain}'\nbackup.retain = '1ms'"));
        let config = Config::load(Some(&rig.home.path("zipper.toml"))).unwrap();
        let config = Config { data_dir: rig.home.path("zipper-data"), ..config };
        let (instance, mut random) =
            (Instance::open(Arc::new(config), Mode::Write).unwrap(), Rng::with_seed(seed));
        let changelog = Changelog::open(&instance.node).unwrap();
        let mut sender = changelog.sender(&instance.node).unwrap();
        execute(&instance, "ingest - --key id", &lines(&[change(&mut random)])).unwrap();
        for round in 0..25 {
            (0..random.u8(1..5)).for_each(|_| disturb(&instance, &changelog, &mut random));
            sender.catch_up().unwrap();
            assert_eq!(replica(&rig.broker), versions(&instance), "seed {seed}, round {round}");
        }
    }
}
