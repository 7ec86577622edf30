use serde_json::json;

use crate::common::eventually;
use crate::rig::{Rig, Scrape, five_days, get};

#[test]
fn every_record_produced_has_one_outcome_and_the_counts_survive_a_kill() {
    let (rig, days) = (Rig::new(""), five_days());
    // The second day comes late, and the delete twice.
    rig.produce(&[0, 2, 3, 1, 4, 4].map(|day| days[day].clone()));
    rig.produce(&[json!({"ts_ms": 1}), json!({"ts_ms": 2}), json!({"of": "no producer"})]);
    rig.produce_raw([None, Some("not JSON".into()), Some("{".into())]);

    for is_restart in [false, true] {
        let service = rig.serve();
        let scrape = Scrape::after(&service, 12);
        for (series, value) in [
            ("zipper_records_total", 12),
            (r#"zipper_records_total{outcome="changes"}"#, 6),
            (r#"zipper_records_total{outcome="heartbeat"}"#, 2),
            (r#"zipper_records_total{outcome="tombstone"}"#, 1),
            (r#"zipper_records_total{outcome="parked"}"#, 3),
            (r#"zipper_records_total{outcome="ddl"}"#, 0),
            ("zipper_dead_letters", 3),
            ("zipper_events_total", 6),
            (r#"zipper_events_total{op="update",table="db.t"}"#, 3),
            (r#"zipper_events_skipped_total{reason="repeat",table="db.t"}"#, 1),
            ("zipper_late_changes_total", 1),
            ("zipper_versions_opened_total", 4),
            ("zipper_versions_closed_total", 4),
            ("zipper_lost_events", 0),
            ("zipper_newest_change_timestamp_seconds", 1_709_625_600),
        ] {
            assert_eq!(scrape.sum(series), f64::from(value), "{series}");
        }
        eventually("the lag to end, and commits to be timed", || {
            let (ready, scrape) = (get(&service, "/readyz").0 == 200, Scrape::of(&service));
            let timed = is_restart || scrape.sum("zipper_commit_duration_seconds_sum") > 0.0;
            (ready && timed && scrape.sum("zipper_lag_records") == 0.0).then_some(())
        });
    }
}

#[test]
fn lost_events_holds_and_checkpoints_show() {
    let (rig, days) = (Rig::new(""), five_days());
    rig.produce(&[days[0].clone(), days[2].clone()]);
    let service = rig.serve();
    let scrape = Scrape::after(&service, 2);
    assert_eq!(scrape.sum("zipper_lost_events"), 1.0);
    assert!(scrape.sum("zipper_checkpoint_lag_frames") > 0.0);

    rig.home.ok("rewind --all --to 2024-03-01 --yes");
    rig.produce(&days[3..]);
    let scrape = Scrape::after(&service, 4);
    assert_eq!(scrape.sum("zipper_held{"), 1.0);
    assert_eq!(scrape.sum("zipper_held_changes_total"), 2.0);
    assert!(scrape.sum("zipper_hold_age_seconds") > 0.0);

    rig.home.ok("resume --all --yes");
    rig.home.ok("checkpoint create");
    let scrape = Scrape::of(&service);
    for series in ["zipper_held{", "zipper_hold_age_seconds", "zipper_checkpoint_lag_frames"] {
        assert_eq!(scrape.sum(series), 0.0, "{series}");
    }
    assert!(scrape.sum(r#"zipper_disk_used_bytes{part="checkpoints"}"#) > 0.0);
    assert!(scrape.sum(r#"zipper_rocksdb_memory_bytes{part="memtables"}"#) > 0.0);
}

#[test]
fn tables_past_the_limit_share_a_label_and_are_still_counted() {
    let (rig, insert) = (Rig::new(""), five_days().remove(0));
    let inserts = (0..510).map(|number| {
        let mut insert = insert.clone();
        insert["source"]["table"] = format!("a\"}} 1\n\\{number}").into();
        insert
    });
    rig.produce(&inserts.collect::<Vec<_>>());
    let scrape = Scrape::after(&rig.serve(), 510);
    assert_eq!(scrape.sum("zipper_tables"), 510.0);
    assert_eq!(scrape.values("zipper_versions_opened_total").len(), 501);
    assert_eq!(scrape.sum(r#"zipper_versions_opened_total{table="(others)"}"#), 10.0);
}

#[test]
fn readiness_follows_the_broker_and_says_why() {
    let rig = Rig::new("");
    let service = rig.serve();
    let answer = |status: u16| {
        eventually("/readyz to change", || {
            Some(get(&service, "/readyz")).filter(|it| it.0 == status)
        })
    };
    assert_eq!(answer(200).1, "ready\n");
    // A process that starts now must not keep the first one's connections open.
    let other = Rig::new("");
    let _other = other.serve();

    rig.broker.down().unwrap();
    let (_, reason) = answer(503);
    assert!(reason.starts_with("not ready: ") && reason.contains(rig.broker.brokers()), "{reason}");
    assert_eq!(Scrape::of(&service).sum("zipper_ready"), 0.0);
    assert_eq!(get(&service, "/healthz").0, 200, "a restart would not help");

    rig.broker.up().unwrap();
    answer(200);
    assert_eq!(Scrape::of(&service).sum("zipper_ready"), 1.0);
}

#[test]
fn a_service_with_no_topic_is_not_ready() {
    let rig = Rig::new("");
    let service = rig.home.serve(&format!("--brokers {} --topic ^typo", rig.broker.brokers()));
    let (status, reason) = eventually("the reason", || {
        Some(get(&service, "/readyz")).filter(|(_, reason)| reason.contains("no topic"))
    });
    assert_eq!(status, 503);
    assert!(reason.contains("^typo"), "{reason}");
}
