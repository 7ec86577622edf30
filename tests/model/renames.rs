//! Tables that are renamed, swapped, dropped and altered, against a copy of MySQL's state.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::messages::{Message, interleaved, with_restarts};
use crate::plain;
use crate::rig::{NAMES, Rig};
use crate::source::{DAY, MINUTE, SECOND, instant};
use crate::{for_seeds, pick};

const KEYS: u32 = 3;

#[derive(Clone, Default)]
struct Table {
    columns: Vec<String>,
    rows: BTreeMap<u32, Vec<char>>,
}

impl Table {
    fn image(&self, key: u32) -> Value {
        let Some(row) = self.rows.get(&key) else { return Value::Null };
        let values = self.columns.iter().cloned().zip(row.iter().map(|it| it.to_string().into()));
        Value::Object([("id".into(), key.into())].into_iter().chain(values).collect())
    }
}

type Tables = BTreeMap<&'static str, Table>;

#[derive(Default)]
struct Server {
    tables: Tables,
    time: i64,
    position: u64,
    messages: Vec<Message>,
    /// The tables at some instants.
    dumps: Vec<(i64, Tables)>,
}

impl Server {
    fn send(&mut self, table: &str, partition: i32, mut message: Value) {
        message["source"] = json!({
            "connector": "mysql", "ts_ms": self.time / 1000, "db": "db", "table": table,
            "server_id": 1, "file": "binlog.000001", "pos": self.position, "row": 0,
        });
        let (event, text) = (self.position as usize, message.to_string());
        self.messages.push(Message { event, keys: vec![0], partition, text });
    }

    fn ddl(&mut self, table: &str, sql: String) {
        self.position += 1;
        self.send(table, 99, json!({"databaseName": "db", "ddl": sql}));
    }

    fn change(&mut self, rng: &mut Rng, name: &'static str) {
        let (table, key) = (self.tables.get_mut(name).unwrap(), rng.u32(..KEYS));
        let before = table.image(key);
        if table.rows.remove(&key).is_none() || rng.u8(..5) > 0 {
            table.rows.insert(key, table.columns.iter().map(|_| rng.char('a'..='b')).collect());
        }
        let after = table.image(key);
        let op = if before.is_null() { "c" } else { ["u", "d"][usize::from(after.is_null())] };
        let topic = NAMES.iter().position(|&it| it == name).unwrap() as u32;
        self.position += 1;
        let message = json!({"before": before, "after": after, "op": op});
        self.send(name, (topic * 2 + key % 2) as i32, message);
    }

    fn create(&mut self, rng: &mut Rng, name: &'static str) {
        let table = match rng.choice(self.tables.clone()).filter(|_| rng.bool()) {
            Some((model, Table { columns, .. })) => {
                self.ddl(name, format!("CREATE TABLE {name} LIKE {model}"));
                Table { columns, ..Table::default() }
            }
            None => {
                self.ddl(name, format!("CREATE TABLE {name} (id INT PRIMARY KEY, v CHAR)"));
                Table { columns: vec!["v".into()], ..Table::default() }
            }
        };
        self.tables.insert(name, table);
        // A table that has never sent a row cannot be told from one that is filtered out.
        self.change(rng, name);
    }

    fn alter(&mut self, rng: &mut Rng, name: &'static str) {
        let (table, new) = (self.tables.get_mut(name).unwrap(), format!("c{}", self.position));
        let place = rng.usize(..table.columns.len());
        let clause = match rng.u8(..3) {
            0 if table.columns.len() > 1 => {
                table.rows.values_mut().for_each(|row| _ = row.remove(place));
                format!("DROP {}", table.columns.remove(place))
            }
            1 => {
                let old = std::mem::replace(&mut table.columns[place], new.clone());
                format!("RENAME COLUMN {old} TO {new}")
            }
            _ => {
                table.rows.values_mut().for_each(|row| row.push('a'));
                table.columns.push(new.clone());
                format!("ADD {new} CHAR DEFAULT 'a'")
            }
        };
        self.ddl(name, format!("ALTER TABLE {name} {clause}"));
    }

    /// One statement, in which each table moves at most once, but for one that steps aside first.
    fn rename(&mut self, rng: &mut Rng, free: &'static str) {
        if rng.u8(..4) == 0 {
            self.ddl(free, format!("DROP TABLE IF EXISTS {free}"));
        }
        let mut taken = Vec::from_iter(self.tables.keys().copied());
        rng.shuffle(&mut taken);
        taken.truncate(rng.usize(1..=3));
        let names = [&[free][..], &taken].concat();
        let mut moves = Vec::from_iter(names.windows(2).map(|pair| (pair[1], pair[0])));
        moves.extend((taken.len() > 1 && rng.bool()).then(|| (free, taken[taken.len() - 1])));
        for (from, to) in &moves {
            let table = self.tables.remove(from).unwrap();
            self.tables.insert(to, table);
        }
        let parts = Vec::from_iter(moves.iter().map(|(from, to)| format!("{from} TO {to}")));
        // Debezium sends the parts one by one, and its older releases the whole for each.
        let is_split = rng.bool();
        self.position += 1;
        for (part, (_, to)) in parts.iter().zip(moves) {
            let sql = if is_split { part.clone() } else { parts.join(", ") };
            self.send(to, 99, json!({"databaseName": "db", "ddl": format!("RENAME TABLE {sql}")}));
        }
    }

    fn live(rng: &mut Rng) -> Server {
        let mut server = Server { time: 19_783 * DAY, ..Server::default() };
        server.create(rng, "t");
        for _ in 0..50 {
            let pause = pick(rng, &[0, SECOND, MINUTE, DAY]);
            if pause > 0 {
                server.dumps.push((server.time, server.tables.clone()));
            }
            server.time += pause;
            let free = rng.choice(Vec::from_iter(
                NAMES.into_iter().filter(|it| !server.tables.contains_key(it)),
            ));
            let name = *rng.choice(server.tables.keys()).unwrap();
            match (rng.u8(..16), free) {
                (0 | 1, Some(free)) => server.create(rng, free),
                (2..5, Some(free)) => server.rename(rng, free),
                (5, _) if server.tables.len() > 1 => {
                    server.tables.remove(name);
                    server.ddl(name, format!("DROP TABLE {name}"));
                }
                (6, _) => server.alter(rng, name),
                _ => server.change(rng, name),
            }
        }
        server.dumps.push((server.time, server.tables.clone()));
        server
    }
}

/// Each open row's values, whatever their columns are called by now.
fn assert_reads_as_the_source(rig: &mut Rig, server: &Server) {
    let story = || Vec::from_iter(server.messages.iter().map(|it| &it.text[..])).join("\n");
    for name in NAMES {
        let dumps = server.dumps.iter().skip_while(|(_, tables)| !tables.contains_key(name));
        if dumps.clone().next().is_none() {
            continue;
        }
        let versions = rig.rows(&format!("query db.{name}"));
        let spans = rig.rows(&format!("names db.{name}"));
        let today = |column: &str| {
            let ids = spans.iter().filter(|it| it["of"] == "column" && it["name"] == column);
            let names = ids.map(|own| spans.iter().rfind(|it| it["id"] == own["id"]).unwrap());
            Vec::from_iter(names.map(|span| span["name"].as_str().unwrap()))
        };
        for (time, tables) in dumps {
            let has_begun = |it: &Value| {
                it.as_str().unwrap().parse::<jiff::Timestamp>().is_ok_and(|it| it <= instant(*time))
            };
            let open = versions
                .iter()
                .filter(|it| has_begun(&it["valid_from"]) && !has_begun(&it["valid_to"]));
            let Table { columns, rows } = tables.get(name).cloned().unwrap_or_default();
            let is_right = |(version, (key, row)): (&Value, (&u32, &Vec<char>))| {
                let has = |(column, value): (&String, &char)| {
                    // A name that was dropped and came back with another table is two columns.
                    let is_its = |it: &str| {
                        today(column)
                            .iter()
                            .any(|own| it.split("_dropped").next() == own.split("_dropped").next())
                    };
                    version
                        .as_object()
                        .unwrap()
                        .iter()
                        .any(|(it, held)| is_its(it) && *held == value.to_string())
                };
                version["id"] == *key && columns.iter().zip(row).all(has)
            };
            assert!(
                open.clone().count() == rows.len() && open.clone().zip(&rows).all(is_right),
                "{}\n{name} at {}: {columns:?} {rows:?}, but {:?}",
                story(),
                instant(*time),
                Vec::from_iter(open.map(Value::to_string))
            );
        }
    }
}

#[test]
fn each_name_reads_as_the_table_that_had_it_however_the_topics_interleave() {
    for_seeds(8, |rng| {
        let server = Server::live(rng);
        let table = plain::Table { daily: false, zone: TimeZone::UTC, ignores: false, keys: KEYS };
        let mut rig = Rig::new(&table, 1, false);
        let messages = with_restarts(rng, &server.messages);
        let messages = interleaved(rng, messages);
        rig.consume(rng, &messages);
        let fed = Vec::from_iter(
            rig.rows("status").iter().filter_map(|it| it["table"].as_str().map(String::from)),
        );
        match rng.u8(..8) {
            0 => drop(rig.run("verify --deep")),
            1 => drop(rig.run(&format!("rebuild {} --yes", rng.choice(fed).unwrap()))),
            2 => rig.reopen(),
            _ => {}
        }
        assert_reads_as_the_source(&mut rig, &server);
    });
}
