//! What the real Canal and Maxwell sent for the live tests' workload, against MySQL's own dumps.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::common::events::story;
use crate::common::{Home, gzipped_lines};

fn replayed(producer: &str, times: usize) -> Home {
    let broker = Embedded::start().unwrap();
    broker.create_topic("cdc", 3).unwrap();
    let publisher = Publisher::bulk(broker.brokers(), "zstd").unwrap();
    let records = gzipped_lines(&format!("recorded/{producer}.jsonl.gz"));
    for record in std::iter::repeat_n(&records, times).flatten() {
        let bytes = |name: &str| Some(BASE64_STANDARD.decode(record[name].as_str()?).unwrap());
        let (partition, key, value) =
            (record["partition"].as_i64().unwrap(), bytes("key"), bytes("value"));
        publisher
            .send("cdc", Some(partition as i32), key.as_deref(), value.as_deref(), &[])
            .unwrap();
    }
    publisher.flush().unwrap();
    let home = Home::with_config("listen = '127.0.0.1:0'\nhistory.grain = 'change'");
    home.ok(&format!("run --brokers {} --topic cdc --until-caught-up", broker.brokers()));
    home
}

/// Only the columns that the table had, with `1.0` and `1` as one number.
fn comparable(rows: &[Value], like: &Value) -> Vec<String> {
    let columns = like.as_object().unwrap();
    let cell = |row: &Value, name: &String| match row[name].as_f64() {
        Some(number) if ["c_float", "c_double"].contains(&name.as_str()) => json!(number),
        _ => row[name].clone(),
    };
    let row = |row| Value::from_iter(columns.keys().map(|name| cell(row, name))).to_string();
    let mut rows: Vec<String> = rows.iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn each_history_equals_the_dumps_even_when_all_is_sent_twice() {
    let cuts = gzipped_lines("recorded/dumps.jsonl.gz");
    assert!(cuts.len() > 10);
    for (producer, times) in [("canal", 2), ("canal-flat", 1), ("maxwell", 2)] {
        let home = replayed(producer, times);
        for cut in &cuts {
            for (table, dump) in cut["tables"].as_object().unwrap() {
                let (dump, at) = (dump.as_array().unwrap(), cut["at"].as_str().unwrap());
                let ours = home.rows(&format!("query shop.{table} --as-of {at}"));
                let like = dump.first().cloned().unwrap_or(json!({}));
                let [ours, dump] = [&ours, dump].map(|rows| comparable(rows, &like));
                assert_eq!(ours, dump, "{producer}: {table} at {at}");
            }
        }
    }
}

#[test]
fn text_that_canal_garbled_is_parked_unless_it_is_not_kept_or_is_known_to_be_utf8() {
    let garbled =
        story(&[("01T08:00:00", json!({"id": 1, "name": "\u{FFFD}\u{FFFD}"}))])[0].canal();
    for remedy in ["history.source_charset = 'utf8mb4'", "tables.'db.t'.exclude = ['name']"] {
        let home = Home::new();
        home.write("events.jsonl", garbled.to_string());
        assert_eq!(home.attempt("ingest events.jsonl").status, Some(5));
        assert!(home.ok("dead-letters list").contains("column name holds U+FFFD"));
        home.write("zipper.toml", remedy);
        home.ok("dead-letters retry");
        assert_eq!(home.rows("query db.t").len(), 1);
    }
}

#[test]
fn ddl_that_declares_what_its_producer_garbles_is_a_warning() {
    let warnings = |producer: &str, sql: &str| {
        let row = &story(&[("01T08:00:00", json!({"id": 1}))])[0];
        let mut ddl =
            json!({"database": "db", "table": "t", "sql": format!("CREATE TABLE t {sql}")});
        let (kind, time, row) = match producer {
            "canal" => ("CREATE", "es", row.canal()),
            _ => ("table-create", "ts", row.maxwell()),
        };
        (ddl["type"], ddl[time]) = (kind.into(), 1_709_251_200_000_i64.into());
        let home = Home::new();
        home.ingest(&[ddl, row]);
        home.warnings().join("\n")
    };
    assert!(warnings("canal", "(id INT, v TEXT) DEFAULT CHARSET=gbk").contains("column v is gbk"));
    assert!(warnings("canal", "(id INT, v TEXT COLLATE latin1_bin)").contains("v is latin1"));
    assert_eq!(warnings("canal", "(id INT, t TIME, v TEXT CHARSET utf8mb4) CHARSET gbk"), "");
    assert!(warnings("maxwell", "(id INT, t TIME(3))").contains("column t is a TIME"));
    let both = warnings("maxwell", "(id INT, t TIME, b BIT(9), c BIT(64))");
    assert!(both.contains("column t is a TIME") && both.contains("column b is a BIT"), "{both}");
    assert_eq!(warnings("maxwell", "(id INT, b BIT(8), v TEXT) CHARSET gbk"), "");
}
