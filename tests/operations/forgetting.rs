//! An erasure in every place that zipper writes to, and one that is cut short.

use std::fs;

use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::common::events::{debezium, story};
use crate::common::relay::Relay;
use crate::common::s3::{self, S3, block_on};
use crate::common::{Home, eventually};
use crate::rig::{BACKUP, day, restored, says, table, twin};

/// It repeats itself, so that no compressed file has it as it is.
const SECRET: &str = "0199 0199 0199 0199 0199 0199 Kari";
const ERASE: &str = "erase db.t --key 7 --yes";

/// `three_days`, with a fourth row that has the secret in its second version.
fn with_a_secret(config: &str) -> Home {
    let steps = [("01T09:00:00", "a"), ("02T09:00:00", SECRET), ("03T09:00:00", "c")];
    let own = debezium(&story(&steps.map(|(time, w)| (time, json!({"id": 7, "v": 0, "w": w})))));
    let home = Home::with_config(config);
    for n in 1..=3 {
        home.ingest(&[&day(n)[..], &own[n - 1..n]].concat());
        if n < 3 {
            home.ok("checkpoint create");
        }
    }
    home
}

fn less_the_key(table: Option<String>) -> Option<String> {
    table.map(|it| it.split_inclusive('\n').filter(|line| !line.starts_with("7,")).collect())
}

fn is_unfinished(home: &Home) -> bool {
    home.rows("status").iter().any(|row| row["type"] == "unfinished")
}

fn broker() -> (Embedded, String) {
    let broker = Embedded::start().unwrap();
    broker.create_topic("cdc", 1).unwrap();
    let flags = format!("--brokers {} --topic cdc", broker.brokers());
    (broker, flags)
}

/// Copies the objects under a prefix into the folder of that name.
fn download(s3: &S3, home: &Home, prefix: &str) {
    let (store, _) = (s3.store(), fs::remove_dir_all(home.path(prefix)));
    for object in block_on(store.list(Some(&prefix.into())).try_collect::<Vec<_>>()).unwrap() {
        let bytes = block_on(async { store.get(&object.location).await?.bytes().await });
        home.write(object.location.as_ref(), bytes.unwrap());
    }
}

fn leaves_a_running_service(config: &str, fetch: impl Fn(&Home)) {
    let (home, (broker, flags)) = (with_a_secret(config), broker());
    let running = home.serve(&flags);
    let is_published = |row: &Value| row["published_through"].is_string();
    eventually("an export", || home.rows("status").iter().any(is_published).then_some(()));
    fetch(&home);
    let holders = home.holders(SECRET).join(" ");
    for place in [
        "zipper-data/state",
        "zipper-data/deltas",
        "zipper-data/checkpoints",
        "backup/deltas",
        "backup/checkpoints",
        "warehouse/db.t",
    ] {
        says(&holders, place);
    }
    let publisher = Publisher::new(broker.brokers(), "none").unwrap();
    std::thread::scope(|scope| {
        let erasing = scope.spawn(|| home.rows(ERASE));
        for message in (4..=28).flat_map(day) {
            publisher.send("cdc", None, None, Some(message.to_string().as_bytes()), &[]).unwrap();
            publisher.flush().unwrap();
        }
        says(erasing.join().unwrap()[1]["cleaned"].as_str().unwrap(), "the export in");
    });
    eventually("every day", || (home.rows("query db.t").len() == 3 * 28).then_some(()));
    running.stop();
    fetch(&home);
    home.assert_gone(SECRET);
    home.ok("verify --deep");
    assert_eq!(restored(&home), table(&home, ""));
}

#[test]
fn it_leaves_a_running_service_its_backup_and_its_export() {
    leaves_a_running_service(&format!("{BACKUP}[export]\nurl = 'warehouse'\nevery = '1d'"), |_| ());
}

#[test]
fn it_leaves_a_bucket() {
    let Some(s3) = S3::start() else { return };
    let section = |prefix| format!("url = '{}'\noptions = {}", s3.url(prefix), s3.options());
    let (backup, export) = (section("backup"), section("warehouse"));
    leaves_a_running_service(
        &format!("[backup]\n{backup}\n[export]\n{export}\nevery = '1d'"),
        |home| {
            ["backup", "warehouse"].iter().for_each(|prefix| download(&s3, home, prefix));
        },
    );
}

#[test]
fn every_restore_point_still_restores_less_the_key() {
    let home = with_a_secret(BACKUP);
    let restore = |day: u8| {
        let other = Home::new();
        other.ok(&format!("restore --from {} --to 2024-03-0{day}", home.path("backup").display()));
        other
    };
    let before = [1, 2, 3].map(|day| less_the_key(table(&restore(day), "")));
    home.ok(ERASE);
    for (day, expected) in (1..).zip(before) {
        let other = restore(day);
        assert_eq!(table(&other, ""), expected);
        other.ok("resume --all --yes");
        assert_eq!(table(&other, ""), table(&home, ""));
        other.assert_gone(SECRET);
    }
}

#[test]
fn it_waits_out_a_lost_store_and_finishes_by_itself() {
    let Some(s3) = S3::start() else { return };
    let (relay, (_broker, flags)) = (Relay::to(&s3.endpoint), broker());
    let (url, options) = (s3.url("backup"), s3::options(&relay.endpoint));
    let home = with_a_secret(&format!("[backup]\nurl = '{url}'\noptions = {options}"));
    let (expected, running) = (less_the_key(table(&home, "")), home.serve(&flags));
    relay.set(|mut it| if it.is("PUT", "deltas") { it.refuse(403) } else { it.pass() });
    says(&home.refused(ERASE), "the erasure is unfinished");
    assert!(is_unfinished(&home));
    assert_eq!(table(&home, ""), expected);
    relay.set(|it| it.pass());
    eventually("its end", || (!is_unfinished(&home)).then_some(()));
    running.stop();
    download(&s3, &home, "backup");
    home.assert_gone(SECRET);
    assert_eq!(restored(&home), expected);
}

/// Only a debug build has steps to be killed at.
#[cfg(debug_assertions)]
fn is_finished_after_any_kill(home: &Home, line: &str, after: &Option<String>) {
    let (before, mut unfinished) = (table(home, ""), 0);
    for step in 1.. {
        let home = twin(home);
        let killed = home.command(line).env("ZIPPER_KILL_AT", step.to_string()).output().unwrap();
        eprintln!("step {step}: {}", String::from_utf8_lossy(&killed.stderr));
        if killed.status.code().is_some() {
            return assert!(killed.status.success() && unfinished > 5);
        }
        let (is_begun, now) = (!home.rows("log").is_empty(), table(&home, ""));
        assert_eq!(&now, if is_begun { after } else { &before });
        assert!([&before, after].contains(&&restored(&home)));
        if is_unfinished(&home) {
            unfinished += 1;
            assert!(!home.ok("changes db.t --format jsonl").contains(SECRET));
            home.ingest(&[]);
        }
        if is_begun {
            home.assert_gone(SECRET);
            assert_eq!((is_unfinished(&home), &restored(&home)), (false, after));
        }
        home.ok("verify --deep");
    }
}

#[test]
#[cfg(debug_assertions)]
fn an_erasure_is_finished_after_any_kill() {
    let home = with_a_secret(BACKUP);
    is_finished_after_any_kill(&home, ERASE, &less_the_key(table(&home, "")));
}

#[test]
#[cfg(debug_assertions)]
fn a_purge_is_finished_after_any_kill() {
    let home = with_a_secret(BACKUP);
    home.write("zipper.toml", format!("{BACKUP}[tables.'db.t']\nexclude = ['w']"));
    home.ingest(&[]);
    is_finished_after_any_kill(&home, "purge db.t --yes", &table(&home, ""));
}

#[test]
#[cfg(debug_assertions)]
fn it_leaves_a_first_export_that_was_cut_short() {
    let s3 = S3::start();
    let in_bucket = s3.as_ref().map(|s3| (s3.url("warehouse"), s3.options()));
    for (url, options) in [("warehouse".into(), "{}".into())].into_iter().chain(in_bucket) {
        let home = with_a_secret(&format!("export = {{ url = '{url}', options = {options} }}"));
        let fetch = || {
            s3.iter().filter(|_| url.contains(':')).for_each(|s3| download(s3, &home, "warehouse"))
        };
        for step in 1.. {
            let mut export = home.command(&format!("export db.t --out {url}/db.t"));
            assert!(
                export
                    .env("ZIPPER_KILL_AT", step.to_string())
                    .output()
                    .unwrap()
                    .status
                    .code()
                    .is_none()
            );
            fetch();
            if home.holders(SECRET).iter().any(|file| file.starts_with("warehouse")) {
                break;
            }
        }
        home.ok(ERASE);
        fetch();
        home.assert_gone(SECRET);
    }
}
