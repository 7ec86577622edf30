//! A parked record holds no value of an excluded column, and is applied all the same.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::common::{Home, data, lines, stored};
use crate::producers::{avro_insert, protobuf};
use crate::rig::*;

const SECRET: &str = "Zq8Xw3Jk7Vy1";
const EXCLUDE: &str = "[backup]\nurl = 'backup'\n[tables.'db.t']\nexclude = ['pin']\n";

fn holds(bytes: &[u8], secret: &[u8]) -> bool {
    memchr::memmem::find(bytes, secret).is_some()
}

fn is_stored(dir: &Path, secret: &[u8]) -> bool {
    !stored::holders(dir, secret).is_empty()
}

/// All that `list` and `show` print, with base64 undone.
fn printed(home: &Home) -> Vec<u8> {
    let mut all = home.ok("dead-letters list --format jsonl").into_bytes();
    for letter in home.rows("dead-letters list") {
        let shown = home.rows(&format!("dead-letters show {}", letter["id"])).remove(0);
        all.extend(shown.to_string().bytes());
        all.extend(BASE64_STANDARD.decode(shown["value_base64"].as_str().unwrap_or("")).unwrap());
    }
    all
}

/// Parks records by `line` for want of a key, with the exclusion and before it, and retries them.
#[track_caller]
fn park_and_retry(config: &str, line: &str, input: &str, secret: &[u8], expected: &[&str]) {
    for is_excluded in [true, false] {
        let unexcluded = config.replace("exclude", "#");
        let home = Home::with_config(if is_excluded { config } else { &unexcluded });
        home.write("in", input);
        let ran = home.attempt(line);
        assert_eq!(ran.status, Some(5), "{}", ran.stderr);
        home.ok("checkpoint create");
        assert!(!holds(ran.stderr.as_bytes(), secret));
        assert_eq!(holds(&printed(&home), secret), !is_excluded);
        for place in ["zipper-data", "backup"] {
            assert_eq!(is_stored(&home.path(place), secret), !is_excluded, "{place}");
        }
        home.write("zipper.toml", config);
        assert!(!holds(&printed(&home), secret));
        home.ok("dead-letters retry --key id");
        assert_eq!(home.shown("db.t"), expected);
    }
}

#[test]
fn no_json_producers_letter_holds_the_value() {
    let row = |v: &str, pin: &str| json!({"id": 1, "v": v, "pin": format!("{SECRET}{pin}")});
    let changes = [
        change(2, NONE, row("a", "1")),
        change(3, row("a", "1"), row("a", "2")),
        change(4, row("a", "2"), row("b", "3")),
        change(6, row("b", "3"), NONE),
    ];
    let sql = format!("UPDATE t SET pin = '{SECRET}'");
    let messages = changes.map(|change| {
        let (mut debezium, mut canal, mut maxwell) =
            (change.debezium(), change.canal(), change.maxwell());
        debezium["source"]["query"] = sql.clone().into();
        (canal["sql"], canal["pkNames"], maxwell["query"]) = (json!(sql), NONE, json!(sql));
        let wrapped = json!({"schema": {"type": "struct", "fields": []}, "payload": debezium});
        let flattened = json!({
            "topic": "cdc.db.t", "partition": 0, "offset": 0, "key": SECRET,
            "headers": {
                "__op": debezium["op"], "__source_ts_ms": change.millis, "__query": sql, "pin": SECRET,
            },
            "payload": json!(change.row()).to_string(),
        });
        [debezium, wrapped, flattened, canal, maxwell]
    });
    for producer in 0..5 {
        let input = lines(&messages.each_ref().map(|all| all[producer].clone()));
        let expected = ["id,v,start_date,end_date", "1,a,02,03", "1,b,04,05"];
        park_and_retry(EXCLUDE, "ingest in", &input, SECRET.as_bytes(), &expected);
    }
}

#[test]
fn a_canal_packet_loses_each_tables_own_columns() {
    let entry = |table: &str, pin: &str| {
        let column =
            |name: &str, value: &str| protobuf(&[], &[(3, name.as_bytes()), (8, value.as_bytes())]);
        let row = protobuf(&[], &[(2, &column("id", "1")), (2, &column("pin", pin))]);
        let rows = protobuf(&[(2, 1)], &[(11, SECRET.as_bytes()), (12, &row)]);
        let header =
            protobuf(&[(6, change(2, NONE, NONE).millis)], &[(8, b"db"), (9, table.as_bytes())]);
        protobuf(&[(2, 2)], &[(1, &header), (3, &rows)])
    };
    let entries = [entry("u", "open"), entry("t", SECRET), entry("_t_gho", SECRET)];
    let body = protobuf(&[], &entries.each_ref().map(|entry| (2, &entry[..])));
    let broker = Broker::with(&[("cdc", 1)]);
    broker.send_bytes("cdc", 0, None, &protobuf(&[(3, 7)], &[(5, &body)]));
    let expected = ["id,start_date,end_date", "1,02,-"];
    park_and_retry(EXCLUDE, &broker.catch_up(), "", SECRET.as_bytes(), &expected);

    let home = Home::with_config(EXCLUDE);
    home.refused(&broker.catch_up());
    home.ok("dead-letters retry --key id");
    assert_eq!(home.versions("db.u"), ["1,open,02,-"]);
}

#[test]
fn avro_is_redacted_once_its_schema_is_at_hand() {
    let schema = std::fs::read_to_string(data("envelope.avsc")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let registry =
        format!("[schema_registry]\nurl = 'http://{}'\n", listener.local_addr().unwrap());
    let answer = json!({"schema": schema});
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            head.take_while(|line| !line.is_empty()).for_each(drop);
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{answer}");
        }
    });
    let broker = Broker::with(&[("cdc.db.t", 1)]);
    broker.send_bytes("cdc.db.t", 0, None, &avro_insert(&schema));
    let exclude = EXCLUDE.replace("pin", "price");
    // The price as Avro has it, after its length, and as JSON.
    let is_shown =
        |home: &Home| [&b"\x04\x04\xd2"[..], b"BNI="].iter().any(|it| holds(&printed(home), it));

    let home = Home::new();
    home.refused(&broker.catch_up());
    assert!(is_shown(&home));
    for config in [exclude.clone(), registry.clone() + &exclude] {
        home.write("zipper.toml", config);
        assert!(!is_shown(&home));
    }

    let home = Home::with_config(&(registry + &exclude));
    home.refused(&broker.catch_up());
    home.write("zipper.toml", "");
    assert!(!is_shown(&home) && holds(&printed(&home), b"19784"));
    home.write("zipper.toml", exclude);
    home.ok("dead-letters retry --key id");
    assert_eq!(home.shown("db.t"), ["id,day,start_date,end_date", "1,02,02,-"]);
}

#[test]
fn a_cause_stops_quoting_a_value_once_it_is_excluded() {
    let home = Home::with_config("[tables.'db.t']\ntypes = { pin = 'date' }");
    home.write("in", debezium(2, NONE, json!({"id": 1, "pin": SECRET})).to_string());
    assert!(home.refused("ingest in --key id").contains(SECRET));
    home.write("zipper.toml", EXCLUDE);
    assert!(!holds(&printed(&home), SECRET.as_bytes()));
    home.ok("dead-letters retry --key id");
    assert_eq!(home.versions("db.t"), ["1,02,-"]);
}

#[test]
fn a_renamed_column_a_shard_the_sources_key_and_a_broken_line_hold_no_value() {
    let home = Home::with_config(&format!("{EXCLUDE}sources = 'db\\.t_1'\nkey = ['id']"));
    let too_late = |mut message: Value| {
        message["source"]["ts_ms"] = json!(4_900_000_000_000_i64);
        let key = json!({"code": SECRET}).to_string();
        json!({"topic": "cdc", "partition": 0, "offset": 0, "key": key, "payload": of("t_1", message).to_string()})
    };
    let first = of("t_1", debezium(2, NONE, json!({"id": 1, "pin": SECRET})));
    let records = [
        first.clone(),
        ddl(3, "ALTER TABLE t_1 RENAME COLUMN pin TO code"),
        too_late(debezium(4, NONE, json!({"id": 2, "code": SECRET}))),
    ];
    home.write("in", lines(&records) + &first.to_string()[..80]);
    assert!(home.refused("ingest in").contains("2 records parked"));
    assert!(!is_stored(&home.path("zipper-data"), SECRET.as_bytes()));
}

#[test]
fn a_key_that_was_excluded_by_mistake_is_kept_for_the_retry() {
    let home = Home::with_config(EXCLUDE);
    home.write("in", lines(&[keyed("cdc.db.t", "pin", debezium(2, NONE, json!({"pin": 7})))]));
    assert!(home.refused("ingest in").contains("pin is a key column"));
    home.write("zipper.toml", "");
    home.ok("dead-letters retry");
    assert_eq!(home.versions("db.t"), ["7,02,-"]);
}
