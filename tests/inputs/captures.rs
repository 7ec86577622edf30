//! Real Debezium output, with its topics in other orders than they were written in.

use serde_json::Value;

use crate::common::{Home, gzipped_lines};

const SHOP: [&str; 3] = ["shop.customers", "shop.order_items", "shop.products"];

fn events(capture: &str) -> Vec<Value> {
    gzipped_lines(&format!("debezium/{capture}/events.jsonl.gz"))
}

/// As captured, then with the schema topic first, and last. Each part is one commit.
fn orders(capture: &str) -> [Vec<Vec<Value>>; 3] {
    let (schemas, rows): (Vec<_>, Vec<_>) =
        events(capture).into_iter().partition(|line| line["topic"] == "cdc");
    [vec![events(capture)], vec![schemas.clone(), rows.clone()], vec![rows, schemas]]
}

fn fed(parts: &[Vec<Value>]) -> Home {
    let home = Home::with_config("[history]\ngrain = 'change'");
    parts.iter().for_each(|part| home.feed(part));
    home
}

fn same_in_any_order(capture: &str, tables: &[&str]) -> Home {
    let [first, others @ ..] = orders(capture).map(|parts| fed(&parts));
    assert_eq!(first.warnings(), [""; 0], "{capture}");
    let histories: Vec<_> = tables.iter().map(|table| first.shown(table)).collect();
    for (other, order) in others.iter().zip(["first", "last"]) {
        assert_eq!(other.warnings(), [""; 0], "{capture}, schemas {order}");
        for (table, history) in tables.iter().zip(&histories) {
            assert_eq!(&other.shown(table), history, "{capture}, schemas {order}");
        }
    }
    first
}

#[test]
fn the_shop_does_not_depend_on_when_its_ddl_arrives_and_raises_no_alarm() {
    for capture in ["shop-plain", "shop-schemas", "shop-gtid", "shop-redeliver", "shop-resnapshot"]
    {
        same_in_any_order(capture, &SHOP);
    }
}

#[test]
fn a_transaction_over_midnight_raises_no_alarm() {
    for capture in ["clock-plain", "clock-gtid"] {
        assert_eq!(fed(&[events(capture)]).warnings(), [""; 0], "{capture}");
    }
}

#[test]
fn a_lost_update_raises_the_alarm() {
    let mut events = events("shop-plain");
    let is_update =
        |line: &Value| line["payload"].as_str().is_some_and(|text| text.contains(r#""op":"u""#));
    let lost = (0..events.len()).find(|&at| {
        let next = events[at + 1..].iter().find(|next| next["key"] == events[at]["key"]);
        is_update(&events[at]) && next.is_some_and(is_update)
    });
    events.remove(lost.unwrap());
    let [warning] = &fed(&[events]).warnings()[..] else { panic!("one warning") };
    assert!(warning.starts_with("1 update had a before image unlike"), "{warning}");
}

#[test]
fn every_type_reads_as_mysql_prints_it() {
    let truth = gzipped_lines("debezium/types-plain/truth.jsonl.gz");
    let dump = truth.iter().rfind(|dump| dump["zone"] == "UTC").unwrap();
    let table = dump["table"].as_str().unwrap();
    let read = ["types-plain", "types-schemas"].map(|capture| {
        same_in_any_order(capture, &[table])
            .rows(&format!("query {table} --as-of {}", dump["day"].as_str().unwrap()))
    });
    assert_eq!(read[0], read[1]);
    assert_eq!(read[0].len(), dump["rows"].as_array().unwrap().len());
    // The decoders' own tests cover the types that the dump has in hex, or that Debezium damages.
    let exact = [
        "int",
        "bigint",
        "smallint",
        "tinyint",
        "mediumint",
        "decimal",
        "time",
        "enum",
        "set",
        "json",
        "char",
    ];
    let mut compared = 0;
    for (column, sql_type) in dump["columns"].as_object().unwrap() {
        if !exact.contains(&sql_type.as_str().unwrap().split(['(', ' ']).next().unwrap()) {
            continue;
        }
        for (ours, theirs) in read[0].iter().zip(dump["rows"].as_array().unwrap()) {
            let ours =
                ours[column].as_number().map_or(ours[column].clone(), |n| n.to_string().into());
            assert_eq!(ours, theirs[column], "{column} of {}", theirs["id"]);
            compared += 1;
        }
    }
    assert!(compared > 100, "{compared}");
}

#[test]
fn our_own_csv_loads_back_and_compares_equal() {
    for (capture, table) in [("types-schemas", None), ("shop-plain", Some(SHOP[0]))] {
        let home = fed(&[events(capture)]);
        let status = home.rows("status");
        let table = table.unwrap_or(status[1]["table"].as_str().unwrap());
        for format in ["csv", "jsonl"] {
            let printed = home.ok(&format!("query {table} --format {format}"));
            home.write("out", &printed);
            home.ok(&format!("compare {table} out --history"));
            home.ok(&format!("load copy.{format} out --key id --history"));
            assert_eq!(home.ok(&format!("query copy.{format} --format {format}")), printed);
        }
    }
}
