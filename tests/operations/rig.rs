//! A small history, and ways to copy and compare it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::common::Home;
use crate::common::events::{debezium, story};

pub const BACKUP: &str = "[backup]\nurl = \"backup\"\n";
pub const EXPIRING: &str = "[backup]\nurl = \"backup\"\nretain = \"0s\"\n";

/// Three keys of `db.t`, inserted on 1 March 2024 and changed on each later day.
pub fn day(day: usize) -> Vec<Value> {
    let change = |id: usize| {
        let time = |day| format!("{day:02}T08:00:0{id}");
        let steps: Vec<_> = (1..=day).map(|d| (time(d), json!({"id": id, "v": d}))).collect();
        let steps: Vec<_> = steps.iter().map(|(time, row)| (&**time, row.clone())).collect();
        debezium(&story(&steps)).pop().unwrap()
    };
    (1..=3).map(change).collect()
}

/// Three days, with a checkpoint after each but the last.
pub fn three_days(config: &str) -> Home {
    let home = Home::with_config(config);
    for n in 1..=3 {
        home.ingest(&day(n));
        if n < 3 {
            home.ok("checkpoint create");
        }
    }
    home
}

/// The versions of `db.t`, or `None` if there is no such table.
#[track_caller]
pub fn table(home: &Home, flags: &str) -> Option<String> {
    let ran = home.attempt(&format!("query db.t --format csv {flags}"));
    assert!(ran.status == Some(0) || ran.stderr.contains("there is no table"), "{}", ran.stderr);
    (ran.status == Some(0)).then_some(ran.stdout)
}

/// What a restore gives. With no `backup.url`, it leaves the backup as it is.
#[track_caller]
pub fn restored(home: &Home) -> Option<String> {
    let other = Home::new();
    other.ok(&format!("restore --from {}", home.path("backup").display()));
    table(&other, "")
}

/// Relative to `dir`.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let all = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().flatten();
    let files = all.filter(|entry| entry.file_type().is_file());
    files.map(|entry| entry.path().strip_prefix(dir).unwrap().into()).collect()
}

pub fn copy(from: &Path, to: &Path) {
    for file in files(from) {
        fs::create_dir_all(to.join(&file).parent().unwrap()).unwrap();
        fs::copy(from.join(&file), to.join(&file)).unwrap();
    }
}

pub fn twin(home: &Home) -> Home {
    let twin = Home::new();
    copy(&home.path(""), &twin.path(""));
    twin
}

pub fn flip(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x10;
    fs::write(path, bytes).unwrap();
}

pub fn status(home: &Home) -> Value {
    home.rows("status").swap_remove(0)
}

#[track_caller]
pub fn says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}
