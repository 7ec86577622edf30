//! Kills, lost answers, other writers, damage and outages.

use std::sync::atomic::{AtomicBool, Ordering};

use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention};

use super::*;
use crate::common::eventually;
use crate::schedule::{broker, export_status};

fn started(settings: &str) -> Lake {
    let mut lake = Lake::new(settings);
    lake.put(0..2000, "Oslo");
    lake.export();
    lake.next_day();
    lake
}

#[test]
fn a_kill_at_any_step_leaves_one_whole_table() {
    let mut lake = Lake::new("keep = '0s'");
    lake.put(0..2000, "Oslo");
    for round in 0..3 {
        let (mut before, mut kills) = (Vec::new(), 0);
        if round > 0 {
            before = read(lake.table());
            lake.next_day();
            lake.put(0..5, &format!("day {round}"));
        }
        let (after, tables) = (lake.queried(""), lake.catalog.tables.lock().clone());
        let stored = if round > 0 { files(&lake.home, "warehouse") } else { BTreeMap::new() };
        while killed_at(&lake.home, kills + 1, EXPORT) {
            kills += 1;
            let found = lake.catalog.tables.lock().get(NAME).cloned().map(read).unwrap_or_default();
            assert!(found == before || found == after, "round {round}, step {kills}");
            // The orphans stay, and all else is put back.
            *lake.catalog.tables.lock() = tables.clone();
            stored
                .iter()
                .for_each(|(name, bytes)| lake.home.write(&format!("warehouse/{name}"), bytes));
            if round == 0 {
                let _ = fs::remove_dir_all(lake.home.path("warehouse"));
            }
        }
        assert!(kills >= 6, "{kills}");
        lake.export();
        let kept = lake.files("").into_iter().filter(|it| it.contains("/data/"));
        assert_eq!(kept.count() as u64, lake.total("data-files") + lake.total("delete-files"));
    }
}

#[test]
fn a_lost_answer_repeats_nothing() {
    let mut lake = Lake::new("");
    lake.catalog
        .set(|request| if request.body.is_empty() { Fate::Served } else { Fate::AnswerLost });
    for round in 1..=2 {
        lake.put(0..2000 / round / round / round, &format!("round {round}"));
        lake.export();
        assert_eq!(lake.table().snapshots().len() as u32, round);
    }
    // Then the catalog is away too, so zipper cannot learn that it has won.
    let is_away = AtomicBool::new(false);
    lake.catalog.set(move |request| {
        match is_away.fetch_or(request.is_commit(), Ordering::SeqCst) {
            true => Fate::Refused(503),
            false if request.is_commit() => Fate::AnswerLost,
            false => Fate::Served,
        }
    });
    lake.put(0..5, "Lima");
    assert!(lake.home.refused(EXPORT).contains("has not answered"));
    lake.catalog.set(|_| Fate::Served);
    lake.export();
    assert_eq!(lake.table().snapshots().len(), 3);
}

#[test]
fn a_writer_that_loses_a_race_starts_from_the_winner() {
    let mut lake = started("keep = '0s'");
    lake.put(0..10, "Lima");
    assert!(
        Command::new("cp")
            .args(["-r", "zipper-data", "twin"])
            .current_dir(lake.home.path(""))
            .status()
            .unwrap()
            .success()
    );
    lake.put(5..20, "Rome");
    let twin =
        parking_lot::Mutex::new(Some(lake.home.command(&format!("{EXPORT} --data-dir twin"))));
    lake.catalog.set(move |request| {
        let first = twin.lock().take_if(|_| request.is_commit());
        assert!(first.is_none_or(|mut it| it.output().unwrap().status.success()));
        Fate::Served
    });
    assert_eq!(lake.export()["read"], "changed keys");
    assert_eq!(lake.table().last_sequence_number(), 3);
}

#[test]
fn what_others_do_to_the_table_is_put_right() {
    let mut lake = started("");
    let first = lake.table().current_snapshot_id().unwrap();
    lake.put(0..10, "Lima");
    lake.export();
    let reference = SnapshotReference::new(first, SnapshotRetention::branch(None, None, None));
    lake.catalog.change(NAME, |it| it.set_ref(MAIN_BRANCH, reference));
    assert_eq!(lake.export()["read"], "all keys");

    for (round, victim) in
        ["=9999-12-31/", "-m0.avro", "snap-", "-deletes-"].into_iter().enumerate()
    {
        for is_gone in [true, false] {
            lake.put(0..3, &format!("{round} {is_gone}"));
            lake.export();
            for name in lake.files("").iter().filter(|it| it.contains(victim)) {
                let path = lake.home.path("warehouse").join(name);
                match is_gone {
                    true => fs::remove_file(path).unwrap(),
                    false => fs::write(&path, vec![0; fs::metadata(&path).unwrap().len() as usize])
                        .unwrap(),
                }
            }
            lake.put(0..3, "Rome");
            assert_eq!(lake.export()["read"], "all keys", "{victim}");
        }
    }
}

#[test]
fn an_outage_stops_no_ingestion_and_is_shown_and_caught_up() {
    let (broker, send) = broker();
    let lake = Lake::new("file_format = 'iceberg'\nevery = '1s'");
    lake.catalog.set(|_| Fate::Refused(503));
    let mut messages = moves();
    messages.iter_mut().for_each(|it| it["source"]["file"] = "binlog.000002".into());
    send(&messages[..2]);
    let running = lake.home.serve(&format!("--brokers {} --topic cdc", broker.brokers()));
    eventually("the problem", || {
        export_status(&lake.home).filter(|it| it.to_string().contains("not today"))
    });
    send(&messages[2..]);
    lake.home.ok("wait db.t --day 2024-03-02 --timeout 60s");
    lake.catalog.set(|_| Fate::Served);
    lake.home.ok("wait db.t --day 2024-03-02 --published --timeout 60s");
    assert_eq!(lake.table().properties()["zipper.complete-through"], "2024-03-02");
    lake.check();
    running.stop();
    assert_eq!(export_status(&lake.home).unwrap()["published_through"], "2024-03-02");
}
