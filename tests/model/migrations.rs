//! Cascades, new primary keys, conversions and moves between shards, against a copy of MySQL's state.
//!
//! ```text
//! users ◀─ orders ◀─ items     orders has a rule of any kind, and items has its parent in its key
//! cards                        changes its primary key
//! seats_0, seats_1             two shards of seats
//! ```

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::messages::{Message, interleaved, with_restarts};
use crate::rig::Rig;
use crate::source::{DAY, MINUTE, SECOND, instant};
use crate::{for_seeds, pick, plain};

const TABLES: [&str; 6] = ["users", "orders", "items", "cards", "seats_0", "seats_1"];
const CONFIG: &str = "[history]\ngrain = 'change'\n[tables.'db.seats']\nsources = 'db.seats_.'";

/// `link` is the parent's id, or a card's second key. `cents` is a DECIMAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    id: u8,
    link: Option<u8>,
    cents: u32,
}

#[derive(Clone)]
struct Table {
    key: &'static [&'static str],
    scale: usize,
    /// Its foreign key's rules on delete and on update.
    rules: Option<[&'static str; 2]>,
    rows: Vec<Row>,
}

type Tables = BTreeMap<&'static str, Table>;

impl Table {
    fn image(&self, row: Option<Row>) -> Value {
        let price = |cents: u32| format!("{:.*}", self.scale, f64::from(cents) / 100.0);
        row.map_or(
            Value::Null,
            |it| json!({"id": it.id, "link": it.link, "price": price(it.cents)}),
        )
    }

    fn key_of(&self, row: Row) -> Value {
        let image = self.image(Some(row));
        Value::Object(self.key.iter().map(|&name| (name.into(), image[name].clone())).collect())
    }
}

fn parent_of(table: &str) -> Option<&'static str> {
    [("orders", "users"), ("items", "orders")].iter().find(|it| it.0 == table).map(|it| it.1)
}

#[derive(Default)]
struct Server {
    tables: Tables,
    time: i64,
    position: u64,
    /// Debezium numbers each transaction's changes.
    has_total_order: bool,
    messages: Vec<Message>,
    dumps: Vec<(i64, Tables)>,
}

impl Server {
    fn send(&mut self, table: &str, partition: i32, mut message: Value, rest: &str) {
        message["source"] = json!({
            "connector": "mysql", "ts_ms": self.time / 1000, "db": "db", "table": table,
            "server_id": 1, "file": "binlog.000001", "pos": self.position, "row": 0,
        });
        let (event, text) = (self.position as usize, format!("{message}{rest}"));
        self.messages.push(Message { event, keys: vec![0], partition, text });
    }

    fn ddl(&mut self, table: &str, sql: String) {
        self.position += 1;
        self.send(table, 99, json!({"databaseName": "db", "ddl": sql}), "");
    }

    /// Logs a change as Debezium does, in the partition of its key.
    fn log(&mut self, name: &'static str, before: Option<Row>, after: Option<Row>) {
        let table = self.tables[name].clone();
        let keys = [before, after].map(|row| row.map(|row| table.key_of(row)));
        let parts = match (&keys, before, after) {
            ([Some(old), Some(new)], ..) if old != new => {
                vec![
                    ("d", before, None, "\t__debezium.newkey"),
                    ("c", None, after, "\t__debezium.oldkey"),
                ]
            }
            (_, None, _) => vec![("c", before, after, "")],
            (.., None) => vec![("d", before, after, "")],
            _ => vec![("u", before, after, "")],
        };
        self.position += 1;
        for (nth, (op, before, after, header)) in parts.into_iter().enumerate() {
            let key = table.key_of(after.or(before).unwrap()).to_string();
            let topic = TABLES.iter().position(|&it| it == name).unwrap() as i32;
            let partition = topic * 2 + key.bytes().map(i32::from).sum::<i32>() % 2;
            let mut message =
                json!({"before": table.image(before), "after": table.image(after), "op": op});
            if self.has_total_order {
                message["transaction"] = json!({"total_order": nth + 1});
            }
            self.send(name, partition, message, &format!("\t{key}{header}"));
        }
    }

    /// Changes a row as InnoDB does, children included. `None` if a constraint refuses it.
    fn apply(
        tables: &mut Tables,
        name: &str,
        before: Option<Row>,
        after: Option<Row>,
    ) -> Option<()> {
        let table = tables.get_mut(name).unwrap();
        table.rows.retain(|&row| Some(row) != before);
        if let Some(new) = after {
            let is_keyed = new.link.is_some() || !table.key.contains(&"link");
            (is_keyed && table.rows.iter().all(|&row| table.key_of(row) != table.key_of(new)))
                .then_some(())?;
            table.rows.push(new);
        }
        let child = TABLES.into_iter().find(|&it| parent_of(it) == Some(name));
        let left = before.filter(|old| after.is_none_or(|new| new.id != old.id));
        let Some((child, old)) = child.zip(left) else { return Some(()) };
        let Table { rules: Some(rules), rows, .. } = tables[child].clone() else { return Some(()) };
        for row in rows.into_iter().filter(|row| row.link == Some(old.id)) {
            let new = match rules[usize::from(after.is_some())] {
                "CASCADE" => after.map(|new| Row { link: Some(new.id), ..row }),
                "SET NULL" => Some(Row { link: None, ..row }),
                _ => return None,
            };
            Server::apply(tables, child, Some(row), new)?;
        }
        Some(())
    }

    fn is_sound(tables: &Tables, name: &str) -> bool {
        let has = |parent, id| tables[parent].rows.iter().any(|row| row.id == id);
        let parent = parent_of(name).filter(|_| tables[name].rules.is_some());
        tables[name].rows.iter().all(|row| parent.zip(row.link).is_none_or(|(it, id)| has(it, id)))
    }

    fn change(&mut self, name: &'static str, before: Option<Row>, after: Option<Row>) {
        let mut tables = self.tables.clone();
        if before != after
            && Server::apply(&mut tables, name, before, after).is_some()
            && Server::is_sound(&tables, name)
        {
            self.log(name, before, after);
            self.tables = tables;
        }
    }

    fn write(&mut self, rng: &mut Rng, name: &'static str) {
        let table = &self.tables[name];
        let unit = 10_u32.pow(2 - table.scale as u32);
        let new =
            Row { id: rng.u8(..4), link: Some(rng.u8(..4)), cents: rng.u32(..999) / unit * unit };
        let old = rng.choice(table.rows.clone()).filter(|_| rng.u8(..5) > 1);
        let after = match (old, rng.u8(..4)) {
            (None, _) => Some(new),
            (Some(_), 0) => None,
            (Some(old), 1) => Some(Row { id: new.id, ..old }),
            (Some(old), 2) => Some(Row { link: new.link, ..old }),
            (Some(old), _) => Some(Row { cents: new.cents, ..old }),
        };
        let is_elsewhere = |row: Row| {
            let mut others = TABLES[4..].iter().filter(|&&it| it != name);
            others.any(|it| self.tables[it].rows.iter().any(|other| other.id == row.id))
        };
        // A row that is in both shards is not written until its move has ended.
        if !name.starts_with("seats") || !old.into_iter().chain(after).any(is_elsewhere) {
            self.change(name, old, after);
        }
    }

    /// Copies a row to the other shard, or ends a move by deleting either copy.
    fn reshard(&mut self, rng: &mut Rng) {
        let [from, to] = pick(rng, &[["seats_0", "seats_1"], ["seats_1", "seats_0"]]);
        let Some(row) = rng.choice(self.tables[from].rows.clone()) else { return };
        match self.tables[to].rows.contains(&row) {
            true => self.change(from, Some(row), None),
            false => self.change(to, None, Some(row)),
        }
    }

    fn constrain(&mut self, rng: &mut Rng, name: &'static str) {
        let kinds: &[_] =
            if name == "items" { &["CASCADE"] } else { &["CASCADE", "SET NULL", "RESTRICT"] };
        let (mut tables, rules @ [delete, update]) =
            (self.tables.clone(), [(); 2].map(|()| pick(rng, kinds)));
        let table = tables.get_mut(name).unwrap();
        table.rules = table.rules.xor(Some(rules));
        let clause = match table.rules {
            None => format!("DROP FOREIGN KEY {name}_ibfk_1"),
            Some(_) => format!(
                "ADD FOREIGN KEY (link) REFERENCES {} (id) ON UPDATE {update} ON DELETE {delete}",
                parent_of(name).unwrap()
            ),
        };
        if Server::is_sound(&tables, name) {
            self.ddl(name, format!("ALTER TABLE {name} {clause}"));
            self.tables = tables;
        }
    }

    fn rekey(&mut self, rng: &mut Rng) {
        let key = pick::<&[&str]>(rng, &[&["id"], &["link", "id"], &["link"]]);
        let table = Table { key, ..self.tables["cards"].clone() };
        let keys = std::collections::BTreeSet::from_iter(
            table.rows.iter().map(|&it| table.key_of(it).to_string()),
        );
        if keys.len() == table.rows.len() {
            self.ddl(
                "cards",
                format!("ALTER TABLE cards DROP PRIMARY KEY, ADD PRIMARY KEY ({})", key.join(", ")),
            );
            self.tables.insert("cards", table);
        }
    }

    fn modify(&mut self, rng: &mut Rng, names: &[&'static str]) {
        let scale = rng.usize(..3);
        let unit = 10_u32.pow(2 - scale as u32);
        for name in names {
            let table = self.tables.get_mut(name).unwrap();
            table.rows.iter_mut().for_each(|row| row.cents = (row.cents + unit / 2) / unit * unit);
            table.scale = scale;
            self.ddl(name, format!("ALTER TABLE {name} MODIFY price DECIMAL(8,{scale})"));
        }
    }

    fn live(rng: &mut Rng) -> Server {
        let mut server =
            Server { time: 19_783 * DAY, has_total_order: rng.bool(), ..Server::default() };
        for name in TABLES {
            let key: &[_] = if name == "items" { &["link", "id"] } else { &["id"] };
            let columns = "id INT, link INT, price DECIMAL(8,2)";
            server.ddl(
                name,
                format!("CREATE TABLE {name} ({columns}, PRIMARY KEY ({}))", key.join(", ")),
            );
            server.tables.insert(name, Table { key, scale: 2, rules: None, rows: Vec::new() });
        }
        ["orders", "items"].into_iter().for_each(|name| server.constrain(rng, name));
        for _ in 0..200 {
            let pause = pick(rng, &[0, 0, SECOND, MINUTE, DAY]);
            if pause > 0 {
                server.dumps.push((server.time, server.tables.clone()));
            }
            server.time += pause;
            match (rng.u8(..60), pick(rng, &TABLES)) {
                (0, name @ ("orders" | "items")) => server.constrain(rng, name),
                (1 | 2, _) => server.rekey(rng),
                (3, "seats_0" | "seats_1") => server.modify(rng, &TABLES[4..]),
                (3, name) => server.modify(rng, &[name]),
                (4..10, _) => server.reshard(rng),
                (10..30, _) => {
                    let name = pick(rng, &TABLES[..3]);
                    server.write(rng, name)
                }
                (_, name) => server.write(rng, name),
            }
        }
        server.dumps.push((server.time, server.tables.clone()));
        server
    }
}

fn assert_reads_as_the_source(rig: &mut Rig, server: &Server) {
    let status = rig.rows("status");
    let doubts = Vec::from_iter(status.iter().filter(|row| row["type"] == "doubt"));
    for name in ["users", "orders", "items", "cards", "seats"] {
        let table = format!("db.{name}");
        let is_there = status.iter().any(|row| row["table"] == *table);
        let versions = if is_there { rig.rows(&format!("query {table}")) } else { Vec::new() };
        let story = || {
            let concerns = |it: &&Message| {
                let is_kin = |own| it.text.contains(own) || it.text.contains("users");
                it.text.contains(name) || parent_of(name).is_some_and(is_kin)
            };
            Vec::from_iter(server.messages.iter().filter(concerns).map(|it| &it.text[..]))
                .join("\n")
        };
        let doubt = doubts.iter().find(|it| it["table"] == *table);
        assert!(doubt.is_none(), "{}\n{doubt:?}", story());
        for (time, tables) in &server.dumps {
            let has_begun = |it: &Value| {
                it.as_str().unwrap().parse::<jiff::Timestamp>().is_ok_and(|it| it <= instant(*time))
            };
            let open = versions
                .iter()
                .filter(|it| has_begun(&it["valid_from"]) && !has_begun(&it["valid_to"]));
            let mut found = Vec::from_iter(open.map(|it| Row {
                id: it["id"].as_u64().unwrap() as u8,
                link: it["link"].as_u64().map(|link| link as u8),
                cents: (it["price"].as_str().unwrap().parse::<f64>().unwrap() * 100.0).round()
                    as u32,
            }));
            let shards = tables.iter().filter(|(own, _)| own.starts_with(name));
            let expected =
                std::collections::BTreeSet::from_iter(shards.flat_map(|(_, it)| it.rows.clone()));
            found.sort();
            if !found.iter().eq(&expected) {
                versions.iter().for_each(|version| println!("{version}"));
                for it in rig.rows(&format!("changes {table}")) {
                    println!(
                        "{}",
                        ["time", "op", "key", "topic", "position"]
                            .map(|name| it[name].to_string())
                            .join(" ")
                    );
                }
            }
            assert!(
                found.iter().eq(&expected),
                "{}\n{name} at {} ({}): {expected:?}, but {found:?}",
                story(),
                instant(*time),
                time / 1000
            );
        }
    }
}

#[test]
fn each_table_reads_as_mysqls_through_its_migrations_however_the_topics_interleave() {
    for_seeds(6, |rng| {
        let server = Server::live(rng);
        let table = plain::Table { daily: false, zone: TimeZone::UTC, ignores: false, keys: 1 };
        let mut rig = Rig::new(&table, 1, false);
        rig.configure(CONFIG);
        let messages = with_restarts(rng, &server.messages);
        let messages = interleaved(rng, messages);
        for part in messages.chunks(pick(rng, &[7, 40, 1000])) {
            rig.commit(part);
            match rng.u8(..40) {
                0 => rig.crash(),
                1..20 => rig.settle(),
                _ => {}
            }
        }
        rig.settle();
        let fed = Vec::from_iter(
            rig.rows("status").iter().filter_map(|it| it["table"].as_str().map(String::from)),
        );
        let any = rng.choice(fed).unwrap();
        match rng.u8(..8) {
            0 => drop(rig.run("verify --deep")),
            1 => drop(rig.run(&format!("rebuild {any} --yes"))),
            2 => {
                rig.run(&format!(
                    "rewind --all --yes --to {}",
                    instant(rng.choice(&server.dumps).unwrap().0)
                ));
                rig.run("resume --all --yes");
            }
            _ => {}
        }
        assert_reads_as_the_source(&mut rig, &server);
    });
}
