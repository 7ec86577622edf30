use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use zipper::model::time::now;
use zipper::source::kafka::embedded::Publisher;

use super::Bank;
use crate::browser::Browser;
use crate::common::events::Change;
use crate::rig::Rig;

/// Sends a row of `db.t` through Kafka, which changed so many seconds ago.
fn produce(rig: &Rig, id: u64, ago: i64) {
    let (millis, after) = (now() / 1000 - ago * 1000, json!({"id": id}));
    let change =
        Change { table: "t".into(), millis, before: Value::Null, after, file: 1, position: id };
    let (key, message) = (change.after.to_string(), change.debezium().to_string());
    let publisher = Publisher::new(rig.broker.brokers(), "none").unwrap();
    publisher.send("cdc", None, Some(key.as_bytes()), Some(message.as_bytes()), &[]).unwrap();
    publisher.flush().unwrap();
}

/// Waits until every place that tells of `db.t`'s health agrees, and `status` does too.
#[track_caller]
fn becomes(page: &mut Browser, rig: &Rig, tone: &str, health: &str) {
    page.shows(&format!("#tables .badge.{tone}"), health);
    page.shows(&format!("h1 .badge.{tone}"), health);
    page.shows(&format!("#verdict.{tone}"), health);
    assert_eq!(page.run("document.title.startsWith('⚠')"), health != "live");
    let status = rig.home.ok("status");
    let line = status.lines().find_map(|line| line.strip_prefix("db.t ")).unwrap();
    assert!(line.trim_start().starts_with(health), "{status}");
    let table = rig.home.rows("status").swap_remove(1);
    assert_eq!([&table["state"], &table["health"]], ["live", health]);
}

#[test]
fn a_table_is_not_live_while_its_producer_is_silent_or_its_broker_is_down() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("");
    page.open(&rig.link());
    produce(&rig, 1, 3 * 3600);
    becomes(&mut page, &rig, "warning", "silent");
    produce(&rig, 2, 0);
    becomes(&mut page, &rig, "good", "live");
    rig.broker.down().unwrap();
    becomes(&mut page, &rig, "error", "stalled");
    page.shows("#problem", rig.broker.brokers());
    rig.broker.up().unwrap();
    becomes(&mut page, &rig, "good", "live");

    let Rig { service, home, .. } = rig;
    service.stop();
    assert_eq!(home.rows("status")[1]["health"], "stopped");
    page.shows("#verdict.error", "The service is not answering");
}

#[test]
fn a_table_whose_export_fails_is_not_live() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("[export]\nurl = 'warehouse'\nevery = '200ms'");
    rig.home.write("warehouse/db.t/notes.txt", "mine");
    produce(&rig, 1, 0);
    page.open(&rig.link());
    becomes(&mut page, &rig, "error", "export failing");
    page.shows("#top .error", "cannot publish db.t");
    fs::remove_file(rig.home.path("warehouse/db.t/notes.txt")).unwrap();
    becomes(&mut page, &rig, "good", "live");
}

#[test]
fn a_table_that_lags_is_not_live() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("");
    produce(&rig, 1, 0);
    page.open(&rig.link());
    becomes(&mut page, &rig, "good", "live");
    // No test can keep the consumer behind for long, so this is the status that lag would give.
    page.run(
        r#"const real = fetch;
        window.fetch = async (...request) => {
          const answer = await real(...request);
          return new Response((await answer.text()).replace('"health":"live","lag_records":0', '"health":"lagging","lag_records":4200'), answer);
        }"#,
    );
    page.shows("#tables .badge.warning", "lagging");
    page.shows("#verdict.warning", "db.t: lagging");
    page.shows("#top .facts", "Unread 4,200");
}

#[test]
fn a_hung_service_is_told_of_wherever_the_page_is_scrolled() {
    let Some(mut page) = Browser::start() else { return };
    let bank = Bank::new();
    let signal = |signal| kill_process(Pid::from_child(&bank.rig.service.child), signal).unwrap();
    page.open(&bank.link(""));
    signal(Signal::STOP);
    page.shows("#verdict.error", "did not answer");
    assert_eq!(page.texts("#tables .badge, h1 .badge"), ["unknown", "unknown"]);
    for width in [1400, 400] {
        page.resize(width, 400);
        let is_in_sight = page.run(
            "scrollTo(0, 1e6);
             scrollY > 200 && find('#verdict').contains(document.elementFromPoint(innerWidth - 40, 10))",
        );
        assert_eq!(is_in_sight, true, "{width}");
    }
    signal(Signal::CONT);
    page.shows("#verdict.good", "Every table is live");
}
