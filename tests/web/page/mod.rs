//! The page, in a real browser.

mod demo;
mod health;
mod incident;
mod past;
mod safety;
mod usability;

use std::process::Command;

use serde_json::{Value, json};

use crate::common::Home;
use crate::common::events::{Change, millis};
use crate::rig::Rig;

const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

/// Runs a command from the page as a person would: pasted into a shell, in any directory. Returns
/// that directory.
#[track_caller]
fn paste(command: &str) -> Home {
    let (elsewhere, consent) =
        (Home::new(), if command.contains(" repair ") { "" } else { "--yes" });
    let script = format!("zipper() {{ \"$0\" \"$@\"; }}; {command} {consent}");
    let mut shell = Command::new("bash");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_zipper")]).current_dir(elsewhere.path(""));
    let ran = shell.output().unwrap();
    assert!(ran.status.success(), "{command}: {}", String::from_utf8_lossy(&ran.stderr));
    elsewhere
}

/// The source of `db.t`, whose keys 1 to 200 are in Oslo with 10 from 1 March 2024. Its zone is
/// eight hours ahead of UTC.
struct Bank {
    rig: Rig,
    rows: Vec<Value>,
    position: u64,
}

impl Bank {
    fn new() -> Bank {
        let rig = Rig::new("[history]\ntime_zone = 'Asia/Shanghai'");
        let mut bank = Bank { rig, rows: vec![Value::Null; 300], position: 0 };
        bank.set("01T08:00:00", Some(100), 1..=200, json!({"city": "Oslo", "balance": 10}));
        bank
    }

    /// One statement at a time in UTC, with its transaction's number if the producer names it.
    /// `Null` deletes.
    fn set(
        &mut self,
        time: &str,
        transaction: Option<u32>,
        ids: impl IntoIterator<Item = usize>,
        values: Value,
    ) {
        let messages = Vec::from_iter(ids.into_iter().map(|id| {
            let before = self.rows[id].clone();
            let mut after = before.as_object().cloned().unwrap_or_default();
            after.insert("id".into(), id.into());
            after.extend(values.as_object().cloned().unwrap_or_default());
            self.rows[id] = if values.is_null() { Value::Null } else { after.into() };
            self.position += 1;
            let (millis, after) = (millis(&format!("2024-03-{time}")), self.rows[id].clone());
            let (table, position) = ("t".into(), self.position);
            let mut message = Change { table, millis, before, after, file: 1, position }.debezium();
            if let Some(number) = transaction {
                message["source"]["gtid"] = format!("{SERVER}:{number}").into();
                message["source"]["query"] = format!("UPDATE t SET <b>{values}</b>").into();
            } else {
                // A position would name the statement.
                (message["source"]["file"], message["source"]["pos"]) = Default::default();
            }
            message
        }));
        self.rig.home.ingest(&messages);
    }

    fn link(&self, choices: &str) -> String {
        format!("{}&{choices}", self.rig.link())
    }

    /// How many rows now have this value.
    fn count(&self, column: &str, value: impl Into<Value>) -> usize {
        let (rows, value) = (self.rig.home.rows("query db.t --as-of now"), value.into());
        rows.iter().filter(|row| row[column] == value).count()
    }
}
