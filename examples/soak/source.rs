//! A made-up database: its changes as Debezium would send them, and the history they should build.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

/// In the database `soak`. Each is named for its grain.
pub const TABLES: [&str; 2] = ["day", "change"];
pub const KEYS: u64 = 2000;

const DAY: i64 = 86_400;
/// 2000-01-01, in seconds.
const BEGINNING: i64 = 946_684_800;

/// A key's row after each change, with the change's time. `Null` is a delete.
type Life = Vec<(i64, Value)>;

pub struct Source {
    random: fastrand::Rng,
    /// The time of the newest change.
    pub clock: i64,
    /// Seconds between changes.
    pub step: i64,
    position: u64,
    lives: [BTreeMap<u64, Life>; 2],
}

#[derive(Clone)]
pub struct Message {
    pub topic: String,
    pub key: String,
    pub value: String,
}

pub fn topic(table: &str) -> String {
    format!("cdc.soak.{table}")
}

pub fn instant(seconds: i64) -> String {
    Timestamp::from_second(seconds).expect("the clock stays in range").to_string()
}

fn date(day: i64) -> String {
    instant(day * DAY)[..10].into()
}

impl Source {
    /// The clock runs fast, so that days pass, yet `changes` of them end before today.
    pub fn new(seed: u64, changes: u64) -> Source {
        let step = (20 * 365 * DAY / changes.max(1) as i64).clamp(1, 20);
        let random = fastrand::Rng::with_seed(seed);
        Source { random, clock: BEGINNING, step, position: 4, lives: Default::default() }
    }

    pub fn change(&mut self) -> Message {
        let random = &mut self.random;
        // A tenth of the changes go to ten hot keys.
        let keys = if random.u8(..10) == 0 { 10 } else { KEYS };
        let (table, id) = (random.usize(..TABLES.len()), random.u64(..keys));
        let life = self.lives[table].entry(id).or_default();
        let before = life.last().map_or(Value::Null, |(_, row)| row.clone());
        // With so few values, rows often return to what they were.
        let city = random.choice(["Oslo", "Lima", "Pune", "西安"]);
        let row = json!({"id": id, "city": city, "level": random.u8(..3)});
        let (op, after) = match before {
            Value::Null => ("c", row),
            _ if random.u8(..12) == 0 => ("d", Value::Null),
            _ => ("u", row),
        };
        self.clock += self.step;
        self.position += 100;
        life.push((self.clock, after.clone()));
        let source = json!({
            "connector": "mysql", "ts_ms": self.clock * 1000, "db": "soak", "table": TABLES[table],
            "server_id": 1, "file": "binlog.000001", "pos": self.position, "row": 0,
        });
        Message {
            topic: topic(TABLES[table]),
            key: json!({"id": id}).to_string(),
            value: json!({"before": before, "after": after, "source": source, "op": op})
                .to_string(),
        }
    }

    pub fn rows_at(&self, table: usize, time: i64) -> Vec<Value> {
        let states =
            self.lives[table].values().filter_map(|life| life.iter().rfind(|(at, _)| *at <= time));
        states.map(|(_, row)| row.clone()).filter(|row| !row.is_null()).collect()
    }

    /// What `zipper query` should print if the changes ended at `until`.
    pub fn history(&self, table: usize, key: Option<u64>, until: i64) -> Vec<Value> {
        let lives = self.lives[table].range(key.unwrap_or(0)..=key.unwrap_or(KEYS));
        let lives =
            lives.map(|(_, life)| &life[..life.partition_point(|(time, _)| *time <= until)]);
        lives.flat_map(if TABLES[table] == "day" { by_day } else { by_change }).collect()
    }
}

fn by_day(life: &[(i64, Value)]) -> Vec<Value> {
    let last_of_each_day: BTreeMap<_, _> =
        life.iter().map(|(time, row)| (time / DAY, row)).collect();
    versions(last_of_each_day.into_iter().collect(), |row, start, next| {
        row["start_date"] = date(start).into();
        row["end_date"] = next.map_or("9999-12-31".into(), |next| date(next - 1)).into();
    })
}

fn by_change(life: &[(i64, Value)]) -> Vec<Value> {
    versions(life.iter().map(|(time, row)| (*time, row)).collect(), |row, start, next| {
        row["valid_from"] = instant(start).into();
        row["valid_to"] = next.map_or("9999-12-31T00:00:00Z".into(), instant).into();
        row["valid_seq"] = 0.into();
    })
}

fn versions(mut states: Vec<(i64, &Value)>, bound: fn(&mut Value, i64, Option<i64>)) -> Vec<Value> {
    states.dedup_by_key(|(_, row)| *row);
    let present = states.iter().enumerate().filter(|(_, (_, row))| !row.is_null());
    let version = |(index, &(start, row)): (usize, &(i64, &Value))| {
        let mut row = row.clone();
        bound(&mut row, start, states.get(index + 1).map(|(next, _)| *next));
        row
    };
    present.map(version).collect()
}
