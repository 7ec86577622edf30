//! Commits that fill the memory budget, and are written as table files by several threads.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::common::Home;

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
