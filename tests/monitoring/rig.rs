//! A broker with one topic, and a look at the service that consumes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::common::events::{debezium, story};
use crate::common::{Home, Running, eventually};

pub struct Rig {
    publisher: Publisher,
    pub broker: Embedded,
    pub home: Home,
}

impl Rig {
    pub fn new(config: &str) -> Rig {
        let broker = Embedded::start().unwrap();
        broker.create_topic("cdc", 2).unwrap();
        broker.create_topic("versions", 1).unwrap();
        let publisher = Publisher::new(broker.brokers(), "none").unwrap();
        Rig { publisher, broker, home: Home::with_config(config) }
    }

    pub fn serve(&self) -> Running {
        self.home.serve(&format!("--brokers {} --topic cdc", self.broker.brokers()))
    }

    /// All with the key 1. `None` is a tombstone.
    pub fn produce_raw(&self, values: impl IntoIterator<Item = Option<String>>) {
        for value in values {
            let value = value.as_ref().map(String::as_bytes);
            self.publisher.send("cdc", Some(0), Some(br#"{"id":1}"#), value, &[]).unwrap();
        }
        self.publisher.flush().unwrap();
    }

    pub fn produce(&self, messages: &[Value]) {
        self.produce_raw(messages.iter().map(|message| Some(message.to_string())));
    }
}

/// A row is inserted, updated on each of the next three days, and deleted.
pub fn five_days() -> Vec<Value> {
    let row = |city: &str| json!({"id": 1, "city": city});
    debezium(&story(&[
        ("01T08:00:00", row("Oslo")),
        ("02T08:00:00", row("Lima")),
        ("03T08:00:00", row("Pune")),
        ("04T08:00:00", row("Kobe")),
        ("05T08:00:00", Value::Null),
    ]))
}

pub fn client() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder().no_proxy().build().unwrap()
}

pub fn get(service: &Running, route: &str) -> (u16, String) {
    let response = client().get(format!("{}{route}", service.url)).send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

/// Each series, as it is written with its labels, and its value.
pub struct Scrape(pub BTreeMap<String, f64>);

impl Scrape {
    pub fn of(service: &Running) -> Scrape {
        let (status, text) = get(service, "/metrics");
        assert_eq!(status, 200, "{text}");
        let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            (series.to_owned(), value.parse().unwrap())
        });
        Scrape(samples.collect())
    }

    /// The first that shows this many records consumed.
    pub fn after(service: &Running, records: u32) -> Scrape {
        eventually("the records to be consumed", || {
            Some(Scrape::of(service))
                .filter(|scrape| scrape.sum("zipper_records_total") >= records.into())
        })
    }

    /// The values of the series that start so. There must be some.
    #[track_caller]
    pub fn values(&self, start: &str) -> Vec<f64> {
        let series = self.0.iter().filter(|(series, _)| series.starts_with(start));
        let values: Vec<f64> = series.map(|(_, value)| *value).collect();
        assert!(!values.is_empty(), "no {start} in {:#?}", self.0);
        values
    }

    #[track_caller]
    pub fn sum(&self, start: &str) -> f64 {
        self.values(start).iter().sum()
    }
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(project(path)).unwrap()
}

/// The first group of each match.
pub fn captures(pattern: &str, text: &str) -> Vec<String> {
    let pattern = regex::Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|found| found[1].to_owned()).collect()
}
