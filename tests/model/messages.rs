//! Events as each producer sends them, and the orders in which they can arrive.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::source::{COLUMNS, Event, Key, Place, RENAMED, Row, Rows, SECOND, What};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Producer {
    Debezium,
    Canal,
    Maxwell,
    MaxwellWithPositions,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub event: usize,
    /// The keys that it concerns. The last picks its partition.
    pub keys: Vec<Key>,
    pub partition: i32,
    /// A line for each record.
    pub text: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub producer: Producer,
    pub keys: Key,
    pub partitions: u32,
    /// The width of a column that never changes. Wide rows spread a key over many pages.
    pub padding: usize,
}

type Image = Option<(Key, Row)>;

impl Producer {
    pub fn has_positions(self) -> bool {
        matches!(self, Producer::Debezium | Producer::MaxwellWithPositions)
    }
}

impl Sender {
    pub fn all(&self, log: &[Event]) -> Vec<Message> {
        log.iter().enumerate().flat_map(|(index, event)| self.send(index, event)).collect()
    }

    pub fn send(&self, index: usize, event: &Event) -> Vec<Message> {
        let message = |keys: Vec<Key>, text: Value| Message {
            event: index,
            partition: (keys[keys.len() - 1] % self.partitions) as i32,
            keys,
            text: text.to_string(),
        };
        let change = |before: Image, after: Image| {
            let keys = before.into_iter().chain(after).map(|(key, _)| key).collect();
            message(keys, self.change(event, before, after))
        };
        match &event.what {
            &What::Change { before: Some(old), after: Some(new) }
                if old.0 != new.0 && self.producer == Producer::Debezium =>
            {
                vec![change(Some(old), None), change(None, Some(new))]
            }
            &What::Change { before, after } => vec![change(before, after)],
            What::Truncate => vec![message((0..self.keys).collect(), self.truncate(event))],
            What::Alter => {
                let clause = match event.place.era % 4 {
                    1 => &format!("RENAME COLUMN plan TO {RENAMED}"),
                    2 => "ADD extra CHAR DEFAULT 'x'",
                    3 => &format!("RENAME COLUMN {RENAMED} TO plan"),
                    _ => "DROP extra",
                };
                let sql = format!("ALTER TABLE t {clause}");
                vec![message((0..self.keys).collect(), self.ddl(event, "t", &sql))]
            }
            What::Swap(rows) => {
                let text = self.swap(event, rows).iter().map(|it| format!("{it}\n")).collect();
                vec![Message { text, ..message((0..self.keys).collect(), Value::Null) }]
            }
            What::Snapshot { rows, whole } => {
                let read = |(nth, (&key, &row))| {
                    let mut read = self.debezium(event, "r", None, Some((key, row)));
                    let ends = *whole && nth + 1 == rows.len();
                    let mark = if *whole { "true" } else { "incremental" };
                    read["source"]["snapshot"] = if ends { "last" } else { mark }.into();
                    read["source"]["server_id"] = 0.into();
                    let lacked = (0..self.keys).filter(|key| ends && !rows.contains_key(key));
                    message(lacked.chain([key]).collect(), read)
                };
                rows.iter().enumerate().map(read).collect()
            }
            What::Load { .. } => Vec::new(),
        }
    }

    fn image(&self, event: &Event, image: Image) -> Option<Map<String, Value>> {
        let (key, row) = image?;
        let id = if self.producer == Producer::Canal { key.to_string().into() } else { key.into() };
        let era = event.place.era % 4;
        let names =
            COLUMNS.map(|name| if name == "plan" && matches!(era, 1 | 2) { RENAMED } else { name });
        let values = names.into_iter().zip(row).chain((era >= 2).then_some(("extra", 'x')));
        let values = values.map(|(name, value)| (name, value.to_string().into()));
        let all = [("id", id)].into_iter().chain(values);
        let all = all.chain([("padding", "x".repeat(self.padding).into())]);
        Some(all.map(|(name, value)| (name.to_owned(), value)).collect())
    }

    fn change(&self, event: &Event, before: Image, after: Image) -> Value {
        let op = match (before, after) {
            (None, _) => 0,
            (_, Some(_)) => 1,
            (_, None) => 2,
        };
        let old = self.image(event, before).zip(self.image(event, after)).map(|(mut old, new)| {
            old.retain(|name, value| new[name] != *value);
            old
        });
        let data = self.image(event, after.or(before));
        let name = ["insert", "update", "delete"][op];
        match self.producer {
            Producer::Debezium => self.debezium(event, ["c", "u", "d"][op], before, after),
            Producer::Canal => json!({
                "data": [data], "old": old.map(|old| [old]), "database": "db", "table": "t",
                "es": event.time / 1000, "isDdl": false, "type": name.to_uppercase(), "pkNames": ["id"],
            }),
            Producer::Maxwell | Producer::MaxwellWithPositions => {
                let mut message = json!({
                    "database": "db", "table": "t", "type": name, "ts": event.time / SECOND, "data": data,
                });
                if let Some(old) = old {
                    message["old"] = old.into();
                }
                self.positioned(event, message)
            }
        }
    }

    fn swap(&self, event: &Event, rows: &Rows) -> Vec<Value> {
        // They share the room before the event's own position.
        let nth = |nth: u64| {
            let Place { offset, gtid, .. } = event.place;
            let gtid = gtid.map(|(source, number)| (source, number - 9 + nth));
            Event {
                place: Place { offset: offset - 9 + nth, gtid, ..event.place },
                ..event.clone()
            }
        };
        let mut sent = vec![self.ddl(&nth(0), "next", "CREATE TABLE next LIKE t")];
        for (&key, &row) in rows {
            let mut insert = self.change(&nth(1 + u64::from(key)), None, Some((key, row)));
            *insert
                .pointer_mut(
                    ["/table", "/source/table"][usize::from(self.producer == Producer::Debezium)],
                )
                .unwrap() = "next".into();
            sent.push(insert);
        }
        sent.push(self.ddl(&nth(8), "t", "RENAME TABLE t TO old, next TO t"));
        sent.push(self.ddl(event, "old", "DROP TABLE old"));
        sent
    }

    fn ddl(&self, event: &Event, table: &str, sql: &str) -> Value {
        match self.producer {
            Producer::Debezium => {
                let mut source = self.debezium(event, "", None, None)["source"].take();
                source["table"] = table.into();
                json!({"source": source, "databaseName": "db", "ddl": sql})
            }
            Producer::Canal => json!({
                "data": null, "database": "db", "table": table, "es": event.time / 1000,
                "isDdl": true, "type": sql.split(' ').next(), "sql": sql,
            }),
            Producer::Maxwell | Producer::MaxwellWithPositions => self.positioned(event, json!({
                "database": "db", "table": table, "type": "table-alter", "ts": event.time / 1000, "sql": sql,
            })),
        }
    }

    fn positioned(&self, event: &Event, mut maxwell: Value) -> Value {
        if self.producer.has_positions() {
            let Place { server, file, offset, row, .. } = event.place;
            maxwell["position"] = format!("binlog.{file:06}:{offset}").into();
            maxwell["server_id"] = server.into();
            maxwell["xoffset"] = row.into();
        }
        maxwell
    }

    /// Maxwell does not report it.
    fn truncate(&self, event: &Event) -> Value {
        match self.producer {
            Producer::Canal => self.ddl(event, "t", "TRUNCATE TABLE t"),
            _ => self.debezium(event, "t", None, None),
        }
    }

    fn debezium(&self, event: &Event, op: &str, before: Image, after: Image) -> Value {
        let Place { server, file, offset, row, gtid, total_order, .. } = event.place;
        let transaction = total_order.map(|number| json!({"id": "x", "total_order": number}));
        let source = json!({
            "connector": "mysql", "ts_ms": event.time / 1000, "snapshot": "false", "db": "db", "table": "t",
            "server_id": server, "file": format!("binlog.{file:06}"), "pos": offset, "row": row,
            "gtid": gtid.map(|(source, number)| format!("uuid-of-{source}:{number}")),
        });
        json!({
            "before": self.image(event, before), "after": self.image(event, after), "source": source, "op": op,
            "transaction": transaction,
        })
    }
}

/// Now and then the producer restarts, and sends its last messages again: A, B, C, B, C.
pub fn with_restarts(rng: &mut Rng, messages: &[Message]) -> Vec<Message> {
    let mut sent = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        sent.push(message.clone());
        if rng.u8(..12) == 0 {
            let back = if rng.u8(..4) == 0 { rng.usize(..=index) } else { rng.usize(..8) };
            sent.extend_from_slice(&messages[index.saturating_sub(back)..=index]);
        }
    }
    sent
}

/// Each partition keeps its order, and some fall far behind.
pub fn interleaved(rng: &mut Rng, mut messages: Vec<Message>) -> Vec<Message> {
    let mut read = Vec::new();
    while !messages.is_empty() {
        let partition = messages[rng.usize(..messages.len())].partition;
        let own = messages.extract_if(.., |message| message.partition == partition);
        read.extend(own.take(rng.usize(1..20)));
    }
    read
}

/// Late blocks, reverse arrival, or no order at all.
pub fn disordered(rng: &mut Rng, mut messages: Vec<Message>) -> Vec<Message> {
    match rng.u8(..3) {
        0 => messages.reverse(),
        1 => rng.shuffle(&mut messages),
        _ => {
            let mut blocks: Vec<_> = messages.chunks(rng.usize(2..20)).collect();
            rng.shuffle(&mut blocks);
            return blocks.concat();
        }
    }
    messages
}
