use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};
use zipper::source::kafka::embedded::Embedded;

use crate::common::events::millis;
use crate::common::eventually;
use crate::rig::{Rig, moves};

const PARTITIONS: i32 = 3;
const PLAIN: &str = "changelog.topic = 'versions'";
pub const MARKED: &str = "changelog = { topic = 'versions', mark_removals = true }";
const CATCH_UP: &str = "run --until-caught-up";

pub fn rig(settings: &str) -> Rig {
    let rig = Rig::new(settings);
    rig.broker.create_topic("versions", PARTITIONS).unwrap();
    rig
}

fn messages(broker: &Embedded) -> Vec<(String, Option<Value>)> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker.brokers())
        .set("group.id", "reader")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap();
    let mut all = TopicPartitionList::new();
    all.add_partition_range("versions", 0, PARTITIONS - 1);
    all.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&all).unwrap();
    let (mut messages, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
    while ended.len() < PARTITIONS as usize {
        match consumer.poll(Duration::from_secs(60)).expect("a record or an end") {
            Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
            record => {
                let record = record.unwrap();
                let value = record.payload().map(|value| serde_json::from_slice(value).unwrap());
                messages.push((String::from_utf8(record.key().unwrap().into()).unwrap(), value));
            }
        }
    }
    messages
}

/// The rows of a reader that deletes by tombstones. One that goes by marks must agree.
pub fn replica(broker: &Embedded) -> Vec<String> {
    let (mut rows, mut by_marks) = (BTreeMap::new(), BTreeMap::new());
    for (key, value) in messages(broker) {
        let Some(Value::Object(mut row)) = value else {
            rows.remove(&key);
            continue;
        };
        assert!(key.contains(&row.shift_remove("_table").unwrap().to_string()));
        by_marks.extend(row.shift_remove("_deleted").map(|mark| (key.clone(), mark == 0)));
        rows.insert(key, Value::Object(row).to_string());
    }
    assert!(by_marks.iter().all(|(key, &is_live)| rows.contains_key(key) == is_live));
    sorted(rows.into_values())
}

pub fn sorted(rows: impl Iterator<Item = String>) -> Vec<String> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    rows
}

fn table(rig: &Rig) -> Vec<String> {
    sorted(rig.home.rows("query db.t").iter().map(Value::to_string))
}

/// Catches up, and says whether that took reading the topic back.
#[track_caller]
fn converge(rig: &Rig) -> bool {
    let ran = rig.home.attempt(CATCH_UP);
    assert_eq!(ran.status, Some(0), "{}", ran.stderr);
    assert_eq!(replica(&rig.broker), table(rig));
    ran.stderr.contains("reading the changelog topic back")
}

pub fn ddl(time: &str, kind: &str, sql: &str) -> Value {
    let es = millis(&format!("2024-03-{time}"));
    json!({"database": "db", "table": "t", "es": es, "isDdl": true, "type": kind, "sql": sql})
}

fn travels(id: u64) -> Vec<Value> {
    moves(id, &[("01T08:00:00", "Oslo"), ("02T08:00:00", "Lima"), ("04T08:00:00", "Rome")])
}

#[test]
fn steps_follow_late_changes_ddl_and_operations() {
    let rig = rig("");
    let (first, second) = (travels(1), travels(2));
    rig.publish("cdc", 0, &[&first[..], &second[..1], &second[2..]].concat());
    rig.home.ok(CATCH_UP);
    rig.configure(MARKED);
    assert!(converge(&rig));
    let sent = messages(&rig.broker);
    assert_eq!(sent.len(), 5);
    let key = r#"{"table":"db.t","key":["1"],"start":"2024-03-02"}"#;
    let value = json!({
        "id": 1, "city": "Lima", "start_date": "2024-03-02", "end_date": "2024-03-03",
        "_table": "db.t", "_deleted": 0,
    });
    assert!(sent.contains(&(key.into(), Some(value))), "{sent:?}");

    // The late change shortens one version and adds one. Nothing else is sent.
    rig.publish("cdc", 1, &second[1..2]);
    assert!(!converge(&rig));
    assert_eq!(messages(&rig.broker).len(), 7);

    let add = ddl("05T08:00:00", "ALTER", "ALTER TABLE t ADD COLUMN n int DEFAULT 3");
    rig.publish("cdc", 0, &[add, ddl("06T08:00:00", "TRUNCATE", "TRUNCATE TABLE t")]);
    assert!(!converge(&rig));
    assert!(table(&rig).iter().all(|row| row.contains("\"n\"") && !row.contains("9999")));
    for operation in [
        "rewind --all --to 2024-03-01 --method history",
        "resume --all --skip 2024-03-02..2024-03-02",
        "undo",
    ] {
        rig.home.ok(&format!("{operation} --yes"));
        assert!(!converge(&rig), "{operation}");
    }
    rig.home.ok("resume --all --yes");
    rig.home.ok("rebuild db.t --grain change --yes");
    assert!(converge(&rig));
    assert_eq!(rig.status("dead_letters"), 0);
    rig.home.ok("drop db.t --yes");
    rig.home.ok(CATCH_UP);
    assert_eq!(replica(&rig.broker), [""; 0]);
}

#[test]
fn a_step_that_was_killed_is_finished_before_the_next() {
    let rig = rig(PLAIN);
    rig.publish("cdc", 0, &travels(1));
    converge(&rig);
    let mut killed_at = String::new();
    for step in 1.. {
        // The killed run may have sent removals that the undo then takes back.
        rig.home.ok("rewind --all --to 2024-03-01 --method history --yes");
        let mut run = rig.home.command(CATCH_UP);
        let ended = run.env("ZIPPER_KILL_AT", step.to_string()).output().unwrap();
        killed_at += &String::from_utf8_lossy(&ended.stderr);
        rig.home.ok("undo --yes");
        assert!(!converge(&rig));
        if ended.status.success() {
            break;
        }
    }
    assert!(killed_at.contains("step begun") && killed_at.contains("step acknowledged"));
}

#[test]
fn the_topic_alone_gives_the_table_across_a_kill_an_outage_a_rewind_and_a_restore() {
    let target = Embedded::start().unwrap();
    target.create_topic("versions", PARTITIONS).unwrap();
    let changelog = format!("{PLAIN}\nchangelog.brokers = '{}'", target.brokers());
    let rig = Rig::new(&format!("{changelog}\nbackup.url = 'backup'"));
    rig.publish("cdc", 0, &travels(1)[..1]);
    rig.home.ok(CATCH_UP);

    // From here on the backup gets nothing, so the topic runs ahead of it.
    rig.configure(&changelog);
    let equal = || eventually("the topic", || (replica(&target) == table(&rig)).then_some(()));
    let running = rig.home.serve("");
    rig.publish("cdc", 0, &(1..40).flat_map(travels).collect::<Vec<_>>());
    rig.await_status("changes", 118);
    drop(running);
    target.down().unwrap();
    let running = rig.home.serve("");
    rig.publish("cdc", 1, &travels(50));
    rig.await_status("changes", 121);
    rig.home.ok("rewind --all --to 2024-03-02 --yes");
    eventually("a problem", || rig.status("changelog_problem").as_str().map(drop));
    assert_ne!(rig.status("changelog_frames_behind"), 0);
    target.up().unwrap();
    equal();
    assert_eq!(table(&rig).len(), 80);
    rig.await_status("changelog_problem", Value::Null);
    running.stop();

    std::fs::remove_dir_all(rig.home.path("zipper-data")).unwrap();
    rig.home.ok("restore --from backup");
    rig.broker.create_topic("nothing", 1).unwrap();
    rig.home.ok("run --until-caught-up --topic nothing");
    assert_eq!((replica(&target), table(&rig).len()), (table(&rig), 1));
    rig.home.ok(CATCH_UP);
    assert_eq!((replica(&target), table(&rig).len()), (table(&rig), 120));
}

#[test]
fn pruning_waits_for_the_topic_and_thinning_changes_nothing() {
    let brief = "backup = { retain = '1ms', checkpoint_every = '1ms' }";
    let rig = rig(&format!("{PLAIN}\n{brief}"));
    let day =
        moves(1, &[("01T08:00:00", "Oslo"), ("01T09:00:00", "Lima"), ("01T10:00:00", "Rome")]);
    rig.home.ingest(&day[..2]);
    converge(&rig);
    rig.home.ingest(&day[2..]);
    rig.home.ingest(&travels(2));
    assert!(!converge(&rig));

    // Without the section nothing waits for it.
    rig.configure(brief);
    rig.home.ingest(&travels(3));
    rig.configure(PLAIN);
    assert!(converge(&rig));
}

#[test]
fn thinning_keeps_the_change_that_gives_a_truncate_its_place() {
    let rig = rig(PLAIN);
    let day =
        moves(1, &[("03T12:00:00", "Oslo"), ("03T23:59:00", "Lima"), ("03T23:59:50", "Rome")]);
    let truncate = ddl("04T00:01:00", "TRUNCATE", "TRUNCATE TABLE t");
    rig.home.ingest(&[day[0].clone(), day[2].clone(), truncate, day[1].clone()]);
    let before = table(&rig);
    rig.configure(
        "backup = { retain = '1ms', checkpoint_every = '1ms' }\nhistory.keep_changes = '0s'",
    );
    rig.home.ok("checkpoint create");
    assert!(rig.home.refused("rebuild db.t --grain change --yes").contains("thinned"));
    assert_eq!(table(&rig), before);
}

#[test]
fn a_change_that_a_late_one_moves_past_a_truncate_is_followed() {
    let rig = rig(PLAIN);
    let mut changes = moves(1, &[("02T00:00:30", "Oslo"), ("01T23:59:30", "Lima")]);
    changes[0]["source"]["pos"] = json!(4);
    rig.publish("cdc", 0, &changes[1..]);
    rig.publish("cdc", 1, &[ddl("02T00:00:00", "TRUNCATE", "TRUNCATE TABLE t")]);
    converge(&rig);
    assert!(table(&rig)[0].contains("2024-03-01"));
    rig.publish("cdc", 0, &changes[..1]);
    converge(&rig);
    assert!(!table(&rig).concat().contains("2024-03-01"));
}

#[test]
fn a_row_that_is_too_large_is_named_and_holds_up_no_other() {
    let small = format!("{PLAIN}\nchangelog.options.'message.max.bytes' = 2000");
    let rig = rig(&small);
    rig.publish("cdc", 0, &travels(1));
    converge(&rig);
    rig.publish("cdc", 0, &[moves(2, &[("01T08:00:00", &"x".repeat(5000))]), travels(3)].concat());
    let refusal = rig.home.refused(CATCH_UP);
    assert!(refusal.contains("db.t key 2 from 2024-03-01 is too large"), "{refusal}");
    assert_eq!(replica(&rig.broker).len(), 6);
    rig.configure(PLAIN);
    converge(&rig);
}

#[test]
fn a_topic_that_is_missing_consumed_or_anothers_is_refused() {
    let rig = Rig::new(PLAIN);
    rig.publish("cdc", 0, &travels(1));
    assert!(rig.home.refused(CATCH_UP).contains("there is no topic versions"));
    assert_eq!(table(&rig).len(), 3);
    rig.broker.create_topic("versions", PARTITIONS).unwrap();
    converge(&rig);
    assert!(rig.home.refused("run --topic versions").contains("cannot be consumed"));
    rig.publish("versions", 1, &[json!({"id": 1})]);
    assert!(rig.home.refused(CATCH_UP).contains("not zipper's, in partition 1"));
}

#[test]
fn an_erased_key_is_left_with_tombstones_alone() {
    for settings in [PLAIN, MARKED] {
        let rig = rig(settings);
        rig.publish("cdc", 0, &[travels(1), travels(2)].concat());
        converge(&rig);
        let sent = messages(&rig.broker);
        rig.home.ok("erase db.t --key 1 --yes");
        assert_eq!(replica(&rig.broker), table(&rig));
        assert_eq!(table(&rig).len(), 3);
        let mut new = messages(&rig.broker).into_iter().filter(|it| !sent.contains(it));
        assert!(new.all(|(_, value)| value.is_none_or(|row| row["city"].is_null())));
    }
}
