//! Seeded change events: the reference workload, and variations on it.

use std::fmt::Write;

const DAY: u64 = 86_400;

const NAMES: [&str; 8] = ["Wei", "Olga", "Amara", "Jonas", "Mei", "Ravi", "Lucia", "Tom"];
const CITIES: [&str; 8] =
    ["Shanghai", "Oslo", "Lima", "Chengdu", "Lagos", "Pune", "Berlin", "Xi'an"];
const STATES: [&str; 4] = ["active", "trial", "paused", "vip"];

#[derive(Clone, Copy, PartialEq)]
pub enum Producer {
    Debezium,
    DebeziumWithSchemas,
    Canal,
}

/// Inserts on one day, then updates to random keys, spread evenly over the next `days`.
#[derive(Clone, Copy)]
pub struct Workload {
    pub keys: u64,
    pub updates: u64,
    /// The first day's midnight, in seconds since 1970.
    pub start: u64,
    pub days: u64,
    /// Each key is in one of this many tables.
    pub tables: u64,
    /// Columns besides the usual eight.
    pub extra_columns: u64,
    pub string_keys: bool,
    pub producer: Producer,
}

pub const REFERENCE: Workload = Workload {
    keys: 1_000_000,
    updates: 2_000_000,
    // 2024-03-01
    start: 1_709_251_200,
    days: 30,
    tables: 1,
    extra_columns: 0,
    string_keys: false,
    producer: Producer::Debezium,
};

pub const LARGE: Workload =
    Workload { keys: REFERENCE.keys * 10, updates: REFERENCE.updates * 10, ..REFERENCE };

/// A row as some change left it.
#[derive(Clone, Copy, Default)]
pub struct State {
    pub revision: u32,
    pub second: u32,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub number: u64,
    pub key: u64,
    pub before: Option<State>,
    pub after: State,
}

fn mix(a: u64, b: u64) -> u64 {
    fastrand::Rng::with_seed(a.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ b).u64(..)
}

impl Workload {
    pub fn count(&self) -> u64 {
        self.keys + self.updates
    }

    pub fn events(self) -> impl Iterator<Item = Event> {
        let mut states = vec![State::default(); self.keys as usize];
        let mut random = fastrand::Rng::with_seed(1);
        (0..self.count()).map(move |number| {
            let (key, second) = match number.checked_sub(self.keys) {
                None => (number, number * DAY / self.keys),
                Some(update) => {
                    (random.u64(..self.keys), DAY + update * self.days * DAY / self.updates)
                }
            };
            let before = (number >= self.keys).then(|| states[key as usize]);
            let after = State {
                revision: before.map_or(0, |state| state.revision + 1),
                second: second as u32,
            };
            states[key as usize] = after;
            Event { number, key, before, after }
        })
    }

    /// Appends an event's message.
    pub fn write(&self, Event { number, key, before, after }: Event, out: &mut String) {
        let table = match self.tables {
            1 => "users".into(),
            tables => format!("users_{}", key % tables),
        };
        let millis = (self.start + u64::from(after.second)) * 1000;
        if self.producer == Producer::Canal {
            out.push_str(r#"{"data":["#);
            self.row(key, after, out);
            write!(out, r#"],"database":"shop","es":{millis},"id":{number},"isDdl":false,"mysqlType":{{"id":"bigint","name":"varchar(64)","email":"varchar(64)","city":"varchar(32)","status":"varchar(16)","points":"int","balance":"decimal(12,2)","updated_at":"bigint"}},"old":"#).unwrap();
            match before {
                Some(before) => {
                    out.push('[');
                    self.row(key, before, out);
                    out.push(']');
                }
                None => out.push_str("null"),
            }
            let op = if before.is_some() { "UPDATE" } else { "INSERT" };
            write!(
                out,
                r#","pkNames":["id"],"sql":"","table":"{table}","ts":{},"type":"{op}"}}"#,
                millis + 412
            )
            .unwrap();
            return;
        }
        let with_schema = self.producer == Producer::DebeziumWithSchemas;
        if with_schema {
            write!(out, r#"{{"schema":{},"payload":"#, *SCHEMA).unwrap();
        }
        out.push_str(r#"{"before":"#);
        match before {
            Some(before) => self.row(key, before, out),
            None => out.push_str("null"),
        }
        out.push_str(r#","after":"#);
        self.row(key, after, out);
        let (file, position) =
            (1 + number / 2_500_000, 157 + number % 2_500_000 * 410 + mix(number, 0) % 90);
        write!(
            out,
            r#","source":{{"version":"3.6.3.Final","connector":"mysql","name":"cdc","ts_ms":{millis},"snapshot":"false","db":"shop","table":"{table}","server_id":1,"gtid":null,"file":"binlog.{file:06}","pos":{position},"row":0,"thread":18,"query":null}},"transaction":null,"op":"{}","ts_ms":{}}}"#,
            if before.is_some() { 'u' } else { 'c' },
            millis + mix(number, 1) % 900,
        )
        .unwrap();
        out.extend(with_schema.then_some('}'));
    }

    fn row(&self, key: u64, State { revision, second }: State, out: &mut String) {
        let (own, now) = (mix(key, 0) as usize, mix(key, 1 + u64::from(revision)));
        let q = if self.producer == Producer::Canal { "\"" } else { "" };
        match self.string_keys {
            true => write!(out, r#"{{"id":"{:016x}{:016x}""#, mix(key, 1 << 40), mix(key, 1 << 41)),
            false => write!(out, r#"{{"id":{q}{}{q}"#, key + 1),
        }
        .unwrap();
        let (name, city) = (NAMES[own % 8], CITIES[(own / 8 + revision as usize / 3) % 8]);
        write!(
            out,
            r#","name":"{name} {:05x}","email":"{}{}@example.com","city":"{city}","status":"{}","points":{q}{}{q},"balance":"{}.{:02}","updated_at":{q}{}{q}"#,
            own >> 44,
            name.to_lowercase(),
            key + 1,
            STATES[own / 64 % 4],
            u64::from(revision) * 100 + now % 100,
            (now >> 8) % 10_000,
            (now >> 32) % 100,
            (self.start + u64::from(second)) * 1000,
        )
        .unwrap();
        for column in 0..self.extra_columns {
            write!(out, r#","c{column}":{}"#, mix(key, 1 << 32 | column) % 10_000).unwrap();
        }
        out.push('}');
    }
}

static SCHEMA: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    use serde_json::{Value, json};
    let field = |kind: &str, name: &str| json!({"type": kind, "optional": true, "field": name});
    let fields = |typed: &[(&str, &str)]| -> Vec<Value> {
        typed
            .iter()
            .flat_map(|(kind, names)| names.split(' ').map(|name| field(kind, name)))
            .collect()
    };
    let record = |name: &str, fields: &[Value], field: &str| json!({"type": "struct", "fields": fields, "optional": true, "name": name, "field": field});
    let mut row = fields(&[
        ("int64", "id"),
        ("string", "name email city status"),
        ("int32", "points"),
        ("string", "balance"),
    ]);
    row.push(json!({"type": "int64", "optional": true, "name": "io.debezium.time.Timestamp", "version": 1, "field": "updated_at"}));
    let source = fields(&[
        ("string", "version connector name snapshot db sequence table gtid file query"),
        ("int64", "ts_ms server_id pos row thread"),
    ]);
    let envelope = [
        record("cdc.shop.users.Value", &row, "before"),
        record("cdc.shop.users.Value", &row, "after"),
        record("io.debezium.connector.mysql.Source", &source, "source"),
        field("string", "op"),
        field("int64", "ts_ms"),
    ];
    json!({"type": "struct", "fields": envelope, "optional": false, "name": "cdc.shop.users.Envelope"}).to_string()
});
