//! What `zipper run` publishes.

use zipper::source::kafka::embedded::{Embedded, Publisher};

use super::common::eventually;
use super::*;

pub fn broker() -> (Embedded, impl Fn(&[Value])) {
    let broker = Embedded::start().unwrap();
    broker.create_topic("cdc", 1).unwrap();
    let publisher = Publisher::new(broker.brokers(), "none").unwrap();
    let send = move |messages: &[Value]| {
        for message in messages.iter().map(Value::to_string) {
            publisher
                .send("cdc", None, Some(br#"{"id":1}"#), Some(message.as_bytes()), &[])
                .unwrap();
        }
        publisher.flush().unwrap();
    };
    (broker, send)
}

pub fn export_status(home: &Home) -> Option<Value> {
    home.rows("status").into_iter().find(|row| row["type"] == "export")
}

#[test]
fn run_publishes_each_complete_day_and_follows_every_operation() {
    let (broker, send) = broker();
    let home = Home::with_config("[export]\nurl = 'warehouse'\nevery = '1d'");
    send(&moves()[..2]);
    let running = home.serve(&format!("--brokers {} --topic cdc", broker.brokers()));
    let published = |day: &str| {
        eventually(day, || export_status(&home).filter(|row| row["published_through"] == day))
    };
    published("2024-03-01");
    send(&moves()[2..]);
    assert_eq!(published("2024-03-02")["export_lag_seconds"], 0);
    for (operation, has_the_third_day) in [
        ("rewind --all --to 2024-03-02 --yes", false),
        ("undo --yes", true),
        ("rewind --all --to 2024-03-02 --yes", false),
        ("resume --all --yes", true),
        ("revert --all --from 2024-03-03 --to 2024-03-03 --yes", false),
        ("undo --yes", true),
    ] {
        home.ok(operation);
        published("2024-03-02");
        assert_eq!(home.path("warehouse/db.t/end_date=2024-03-02").exists(), has_the_third_day);
    }
    duckdb_reads(&home, "warehouse/db.t parquet", &query(&home, "db.t"));

    fs::create_dir(home.path("elsewhere")).unwrap();
    let mut command = home.command("export db.t --out here --data-dir ../zipper-data");
    assert!(command.current_dir(home.path("elsewhere")).output().unwrap().status.success());
    assert!(home.path("elsewhere/here/_SUCCESS").exists());
    running.stop();
    assert_eq!(export_status(&home).unwrap()["published_through"], "2024-03-02");
}

#[test]
fn a_failed_publication_is_shown_and_tried_again() {
    let (broker, send) = broker();
    let home = Home::with_config("[export]\nurl = 'warehouse'\nevery = '200ms'");
    home.write("warehouse/db.t/notes.txt", "mine");
    send(&moves());
    let flags = format!("--brokers {} --topic cdc", broker.brokers());
    let failure = home.refused(&format!("run --listen 127.0.0.1:0 --until-caught-up {flags}"));
    assert!(failure.contains("cannot publish db.t"), "{failure}");

    let _running = home.serve(&flags);
    let has_problem = || export_status(&home).map(|row| row["export_problem"].is_string());
    eventually("the problem", || has_problem().filter(|&has| has));
    fs::remove_file(home.path("warehouse/db.t/notes.txt")).unwrap();
    eventually("a publication", || has_problem().filter(|&has| !has));
    assert!(home.path("warehouse/db.t/_SUCCESS").exists());
}
