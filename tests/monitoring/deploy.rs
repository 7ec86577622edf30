//! The files under `deploy/` agree with the program and with the manual.

use regex::Regex;
use zipper::config::Config;

use crate::rig::{captures, project, read};

#[test]
fn every_configuration_parses() {
    let files = walkdir::WalkDir::new(project("deploy")).into_iter().map(Result::unwrap);
    let files: Vec<_> = files.filter(|file| file.file_name() == "zipper.toml").collect();
    assert!(!files.is_empty());
    // A setting that is shown in a comment must be right too.
    let commented = Regex::new(r"(?m)^# (\w+ = )").unwrap();
    for file in files {
        let text = std::fs::read_to_string(file.path()).unwrap();
        for text in [&text, &*commented.replace_all(&text, "$1")] {
            let parsed = Config::parse(text, &|name| Some(format!("made-up-for-{name}")));
            parsed.unwrap_or_else(|error| panic!("{}: {error:#}", file.path().display()));
        }
    }
}

#[test]
fn every_alert_has_a_runbook_and_a_test() {
    let (rules, manual) = (read("deploy/prometheus/alerts.yml"), read("docs/monitoring.md"));
    let alerts = captures(r"- alert: (\w+)", &rules);
    assert_eq!(alerts, captures(r"(?m)^### (Zipper\w+)$", &manual));
    assert_eq!(alerts, captures(r"- alertname: (\w+)", &read("deploy/prometheus/alerts.test.yml")));
    let anchors: Vec<_> = alerts.iter().map(|alert| alert.to_lowercase()).collect();
    assert_eq!(anchors, captures(r"runbook: docs/monitoring\.md#(\w+)", &rules));
    assert!(!alerts.is_empty());
}
