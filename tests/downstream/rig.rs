//! A data directory beside an embedded broker.

use serde_json::{Value, json};
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::common::events::story;
use crate::common::{Home, eventually};

pub struct Rig {
    pub home: Home,
    pub broker: Embedded,
}

impl Rig {
    /// Consumes every topic. `cdc` has two partitions.
    pub fn new(settings: &str) -> Rig {
        let rig = Rig { home: Home::new(), broker: Embedded::start().unwrap() };
        rig.broker.create_topic("cdc", 2).unwrap();
        rig.configure(settings);
        rig
    }

    pub fn configure(&self, settings: &str) {
        let kafka =
            format!("kafka = {{ brokers = '{}', topics = ['^.*'] }}", self.broker.brokers());
        let common = "listen = '127.0.0.1:0'\ntables.'db.t'.key = ['id']";
        self.home.write("zipper.toml", format!("{kafka}\n{common}\n{settings}"));
    }

    pub fn publish(&self, topic: &str, partition: i32, messages: &[Value]) {
        let publisher = Publisher::new(self.broker.brokers(), "none").unwrap();
        for message in messages {
            let value = message.to_string();
            publisher.send(topic, Some(partition), None, Some(value.as_bytes()), &[]).unwrap();
        }
        publisher.flush().unwrap();
    }

    /// A field of the service's line of `status`, or else of `db.t`'s.
    pub fn status(&self, field: &str) -> Value {
        let lines = self.home.rows("status");
        let is_ours = |line: &&Value| line["type"] == "service" || line["table"] == "db.t";
        lines.iter().filter(is_ours).find_map(|line| line.get(field).cloned()).unwrap_or_default()
    }

    pub fn await_status(&self, field: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually(&format!("{field} {expected}"), || {
            (self.status(field) == expected).then_some(())
        });
    }
}

/// One key's cities in `db.t`, from times in March 2024. An empty city deletes the row.
pub fn moves(id: u64, steps: &[(&str, &str)]) -> Vec<Value> {
    let row =
        |city: &str| if city.is_empty() { Value::Null } else { json!({"id": id, "city": city}) };
    let steps: Vec<_> = steps.iter().map(|&(time, city)| (time, row(city))).collect();
    crate::common::events::debezium(&story(&steps))
}
