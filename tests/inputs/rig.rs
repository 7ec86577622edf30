//! Messages to order, and short ways to read the result.

use serde_json::{Value, json};
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::common::events::{Change, millis};
use crate::common::{Home, lines};

pub const NONE: Value = Value::Null;

/// A change to `db.t` at noon of a day in March 2024. Its position rises with the day.
pub fn change(day: u64, before: Value, after: Value) -> Change {
    let millis = millis(&format!("2024-03-{day:02}T12:00:00"));
    Change { table: "t".into(), millis, before, after, file: 1, position: day * 1000 }
}

pub fn debezium(day: u64, before: Value, after: Value) -> Value {
    change(day, before, after).debezium()
}

/// A record of Debezium's schema-change topic.
pub fn ddl(day: u64, sql: &str) -> Value {
    let source = debezium(day, NONE, json!({}))["source"].take();
    json!({"source": source, "databaseName": "db", "ddl": sql, "tableChanges": []})
}

/// A whole snapshot of one table.
pub fn snapshot(day: u64, table: &str, ids: impl IntoIterator<Item = u64>) -> Vec<Value> {
    let row = |id| {
        let mut message = of(table, debezium(day, NONE, json!({"id": id, "v": "a"})));
        message["op"] = "r".into();
        message["source"]["snapshot"] = "true".into();
        message["source"]["server_id"] = 0.into();
        message
    };
    let mut rows: Vec<Value> = ids.into_iter().map(row).collect();
    rows.last_mut().unwrap()["source"]["snapshot"] = "last_in_data_collection".into();
    rows
}

pub fn of(table: &str, mut debezium: Value) -> Value {
    debezium["source"]["table"] = table.into();
    debezium
}

/// Canal's message, with the types of some columns given.
pub fn canal(day: u64, before: Value, after: Value, types: &[(&str, &str)]) -> Value {
    let mut message = change(day, before, after).canal();
    types.iter().for_each(|&(column, sql_type)| message["mysqlType"][column] = sql_type.into());
    message
}

/// As `kcat -J` prints a record. Its key names the one column.
pub fn keyed(topic: &str, column: &str, message: Value) -> Value {
    let key = json!({column: 1}).to_string();
    json!({"topic": topic, "partition": 0, "offset": 0, "key": key, "payload": message.to_string()})
}

impl Home {
    /// Ingests messages that name their keys.
    #[track_caller]
    pub fn feed(&self, messages: &[Value]) {
        self.write("events.jsonl", lines(messages));
        self.ok("ingest events.jsonl");
    }

    /// A query's lines, with dates in March 2024 cut to the day, and `-` for an open end.
    #[track_caller]
    pub fn shown(&self, query: &str) -> Vec<String> {
        let csv = self.ok(&format!("query {query} --format csv"));
        let csv = csv.replace(",2024-03-", ",").replace(",9999-12-31", ",-");
        csv.lines().map(String::from).collect()
    }

    #[track_caller]
    pub fn versions(&self, query: &str) -> Vec<String> {
        self.shown(query).split_off(1)
    }

    #[track_caller]
    pub fn doubts(&self) -> Vec<String> {
        let status = self.rows("status");
        status.iter().filter_map(|row| Some(row["doubt"].as_str()?.into())).collect()
    }

    #[track_caller]
    pub fn warnings(&self) -> Vec<String> {
        let status = self.rows("status");
        status.iter().filter_map(|row| Some(row["warning"].as_str()?.into())).collect()
    }
}

pub struct Broker {
    embedded: Embedded,
    publisher: Publisher,
}

impl Broker {
    pub fn with(topics: &[(&str, i32)]) -> Broker {
        let embedded = Embedded::start().unwrap();
        topics.iter().for_each(|&(name, count)| embedded.create_topic(name, count).unwrap());
        Broker { publisher: Publisher::new(embedded.brokers(), "none").unwrap(), embedded }
    }

    pub fn address(&self) -> &str {
        self.embedded.brokers()
    }

    pub fn send_bytes(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: &[u8]) {
        self.publisher.send(topic, Some(partition), key, Some(value), &[]).unwrap();
        self.publisher.flush().unwrap();
    }

    pub fn send(&self, topic: &str, partition: i32, messages: &[Value]) {
        for message in messages {
            self.send_bytes(topic, partition, None, message.to_string().as_bytes());
        }
    }

    pub fn flags(&self) -> String {
        format!("--brokers {} --topic ^cdc.*", self.address())
    }

    pub fn catch_up(&self) -> String {
        format!("run --until-caught-up --listen 127.0.0.1:0 {}", self.flags())
    }
}
