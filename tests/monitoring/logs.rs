use serde_json::Value;

use crate::common::{Home, eventually};
use crate::rig::{Rig, Scrape, five_days};

fn objects(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn a_flood_of_bad_records_takes_a_few_lines() {
    let rig = Rig::new("");
    let service = rig.serve();
    // Each wave is at least one commit.
    for wave in 1..=25 {
        rig.produce_raw((0..200).map(|number| Some(format!("bad {wave} {number}"))));
        Scrape::after(&service, wave * 200);
    }
    assert_eq!(Scrape::of(&service).sum("zipper_dead_letters"), 5000.0);
    let log = service.log();
    assert!(log.contains("dead-letters list"), "{log}");
    assert!(log.lines().count() < 15 && log.len() < 5000, "{log}");
}

#[test]
fn a_json_log_has_one_object_on_each_line() {
    let rig = Rig::new("log_format = 'json'");
    rig.produce(&five_days());
    rig.produce_raw([Some("two\nlines".into())]);
    let service = rig.serve();
    let log = eventually("the warning", || {
        Some(service.log()).filter(|log| log.contains("parked") && log.ends_with('\n'))
    });
    let lines = objects(&log);
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()));
    let warning = lines.iter().find(|line| line["cause"].is_string()).expect(&log);
    assert_eq!(warning["level"], "WARN");
}

#[test]
fn the_error_that_ends_the_service_is_json_too() {
    let home = Home::with_config("log_format = 'json'");
    let last = objects(&home.refused("run")).pop().unwrap();
    assert_eq!(last["level"], "ERROR");
    assert!(last["message"].as_str().unwrap().contains("hint: "), "{last}");
    assert!(home.refused("query db.none").lines().any(|line| line.starts_with("error: ")));
}
