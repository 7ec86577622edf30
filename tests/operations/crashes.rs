//! Kills each command at every step between two writes. Only a debug build has such steps.
#![cfg(debug_assertions)]

use crate::common::{Home, Ran, lines};
use crate::rig::{BACKUP, EXPIRING, day, restored, table, three_days, twin};

const REWIND: &str = "rewind --all --to 2024-03-01 --yes";

fn kill_at_every_step(home: &Home, line: &str, check: impl Fn(&Home, &Option<String>)) {
    let (before, mut seen) = (table(home, ""), Vec::new());
    for step in 1.. {
        let home = twin(home);
        let killed = home.command(line).env("ZIPPER_KILL_AT", step.to_string()).output();
        let ran = Ran::from(killed.unwrap());
        eprintln!("step {step}: {}", ran.stderr);
        let after = table(&home, "");
        if ran.status.is_some() {
            assert_eq!((ran.status, step > 1), (Some(0), true));
            assert!(seen.iter().all(|state| [&before, &after].contains(&state)), "{seen:#?}");
            assert_eq!(restored(&home), after);
            return;
        }
        check(&home, &after);
        seen.push(after);
    }
}

fn survives(home: &Home, line: &str) {
    let before = table(home, "");
    kill_at_every_step(home, line, |home, now| {
        home.ok("verify --deep");
        assert!([&before, now].contains(&&restored(home)));
    });
}

#[test]
fn ingest_and_load() {
    let home = three_days(BACKUP);
    home.write("more.jsonl", lines(&day(4)));
    survives(&home, "ingest more.jsonl");
    home.write("all.csv", "id,v\n1,9\n7,9\n");
    survives(&home, "load db.t all.csv --date 2024-03-05 --full --yes");
}

#[test]
fn checkpoint_upload_and_prune() {
    let home = three_days(BACKUP);
    home.write("zipper.toml", EXPIRING);
    survives(&home, "checkpoint create");
}

#[test]
fn rewind_by_both_methods() {
    let home = three_days(BACKUP);
    survives(&home, &format!("{REWIND} --method history"));
    survives(&home, &format!("{REWIND} --method replay"));
}

#[test]
fn resume_and_undo() {
    let home = three_days(BACKUP);
    home.ok(REWIND);
    survives(&home, "resume --all --skip 2024-03-02..2024-03-02 --yes");
    survives(&home, "undo --yes");
}

#[test]
fn rebuild_and_drop() {
    let home = three_days(BACKUP);
    survives(&home, "rebuild db.t --grain change --yes");
    survives(&home, "drop db.t --yes");
}

#[test]
fn revert_and_the_undo_of_a_drop() {
    let home = three_days(BACKUP);
    survives(&home, "revert db.t --from 2024-03-02 --to 2024-03-02 --yes");
    home.ok("drop db.t --yes");
    home.ingest(&day(4));
    survives(&home, "undo --yes");
}

#[test]
fn restore() {
    let home = three_days(BACKUP);
    std::fs::remove_dir_all(home.path("zipper-data")).unwrap();
    let line = "restore --from backup --to 2024-03-02";
    kill_at_every_step(&home, line, |home, now| {
        if now.is_none() {
            home.ok(line);
        }
        home.ok("verify --deep");
    });
}
