//! Exports, read back with DuckDB and with Iceberg's library.

#[path = "../common/mod.rs"]
mod common;

mod columns;
mod incremental;
mod places;
mod schedule;
mod tables;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use common::events::{debezium, story};
use common::{Home, Ran, lines};
use serde_json::{Value, json};

/// Checks that DuckDB reads `rows` from an export, and returns the types that it found. `export`
/// is a directory, its files' extension, and any columns that `rows` lack.
#[track_caller]
fn duckdb_reads(home: &Home, export: &str, rows: &str) -> Option<Value> {
    let Some(python) = std::env::var_os("ZIPPER_TEST_PYTHON") else {
        eprintln!("Skipped DuckDB: set ZIPPER_TEST_PYTHON to the output of `scripts/tool python`.");
        return None;
    };
    home.write("expected.jsonl", rows);
    let mut command = Command::new(python);
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/export/equal.py"));
    command.args(export.split(' ')).current_dir(home.path(""));
    let ran = command.stdin(File::open(home.path("expected.jsonl")).unwrap()).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    Some(serde_json::from_slice(&ran.stdout).unwrap())
}

fn killed_at(home: &Home, step: u32, line: &str) -> bool {
    let output = home.command(line).env("ZIPPER_KILL_AT", step.to_string()).output().unwrap();
    let ran = Ran::from(output);
    assert!(ran.status <= Some(0), "{}", ran.stderr);
    ran.status.is_none()
}

fn query(home: &Home, arguments: &str) -> String {
    home.ok(&format!("query {arguments} --format jsonl"))
}

/// Every file under a directory, by its path from there.
fn files(home: &Home, dir: &str) -> BTreeMap<String, Vec<u8>> {
    let root = home.path(dir);
    let all = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let read = |file: walkdir::DirEntry| {
        let path = file.path().strip_prefix(&root).unwrap();
        (path.display().to_string(), fs::read(file.path()).unwrap())
    };
    all.filter(|entry| entry.file_type().is_file()).map(read).collect()
}

/// The content of each partition of an export whose partitions have one file each.
fn texts(home: &Home, dir: &str) -> Vec<(String, String)> {
    let parts = files(home, dir).into_iter().filter_map(|(path, bytes)| {
        Some((path.split_once('/')?.0.into(), String::from_utf8(bytes).unwrap()))
    });
    parts.collect()
}

/// Key 1 moves on 1, 2 and 3 March.
fn moves() -> Vec<Value> {
    let row = |city: &str| json!({"id": 1, "city": city});
    debezium(&story(&[
        ("01T08:00:00", row("Oslo")),
        ("02T08:00:00", row("Lima")),
        ("03T20:00:00", row("Rome")),
    ]))
}
