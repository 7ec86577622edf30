use serde_json::{Value, json};

use crate::common::Home;
use crate::rig::*;

fn of_type<'a>(rows: &'a [Value], kind: &str) -> Vec<&'a Value> {
    rows.iter().filter(|row| row["type"] == kind).collect()
}

#[test]
fn it_names_producers_keys_and_types_and_stores_nothing() {
    let broker = Broker::with(&[("cdc.canal", 2), ("cdc.rows", 1), ("cdc.schemas", 1)]);
    broker.send(
        "cdc.canal",
        1,
        &[canal(2, NONE, json!({"id": 1, "d": "1.50"}), &[("d", "decimal(4,2)")])],
    );
    let row = of("u", debezium(2, NONE, json!({"no": 1, "born": 19784, "extra": 1})));
    broker.send("cdc.rows", 0, &[row]);
    let create = of("u", ddl(1, "CREATE TABLE u (no INT PRIMARY KEY, born DATE)"));
    broker.send("cdc.schemas", 0, &[create]);
    let home = Home::new();
    let rows = home.rows(&format!("check {}", broker.flags()));

    let topics = of_type(&rows, "topic");
    assert_eq!(
        (&topics[0]["producer"], &topics[0]["partitions"]),
        (&json!("Canal flat JSON"), &json!(2))
    );
    let tables = of_type(&rows, "table");
    let tables: Vec<_> = tables
        .iter()
        .map(|row| ["table", "key", "columns"].map(|name| row[name].as_str().unwrap()))
        .collect();
    assert_eq!(
        tables,
        [["db.t", "id", "id bigint, d decimal(4,2)"], ["db.u", "no", "no int, born date, extra ?"]]
    );
    let [position, types] = &of_type(&rows, "warning")[..] else { panic!("{rows:?}") };
    assert!(
        position["about"] == "db.t" && position.to_string().contains("1 change had no position")
    );
    assert!(types["about"] == "db.u" && types.to_string().contains("no type for extra,"));
    assert_eq!(std::fs::read_dir(home.path(".")).unwrap().count(), 0);
}

#[test]
fn it_fails_if_records_would_be_parked() {
    let broker = Broker::with(&[("cdc.junk", 1), ("cdc.rows", 1)]);
    broker.send_bytes("cdc.junk", 0, None, b"hello");
    broker.send("cdc.rows", 0, &[change(2, NONE, json!({"id": 1})).maxwell()]);
    let ran = Home::new().attempt(&format!("check {}", broker.flags()));
    assert_eq!(ran.status, Some(1));
    assert!(ran.stderr.contains("2 records of the sample would be parked"), "{}", ran.stderr);
    for warning in [
        "cdc.junk: 1 record would be parked, such as partition 0 offset 0",
        "db.t: it has no usable key",
    ] {
        assert!(ran.stdout.contains(warning), "{}", ran.stdout);
    }

    let home = Home::with_config("[tables.'db.t']\nkey = ['id']");
    home.ok(&format!("check --brokers {} --topic cdc.rows", broker.address()));
    assert!(
        home.refused(&format!("check --brokers {} --topic ^none.*", broker.address()))
            .contains("^none.*")
    );
    assert!(home.refused("check").contains("--topic"));
    assert!(Home::with_config("[history]\ngrian = 'day'").refused("check").contains("grain"));
}
