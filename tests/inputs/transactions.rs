//! What a change records of its transaction, and which SQL is kept.

use serde_json::{Value, json};

use crate::common::Home;
use crate::rig::{NONE, change, debezium, of};

const SQL: &str = "UPDATE t SET v = 'hunter2'";

fn origins(home: &Home, table: &str) -> Vec<Value> {
    let origin = |row: &Value| json!([row["transaction"], row["thread"], row["sql"]]);
    home.rows(&format!("changes {table}")).iter().map(origin).collect()
}

fn with_sql(mut message: Value) -> Value {
    message["source"]["gtid"] = "3e11-ca:23".into();
    message["source"]["thread"] = 7.into();
    message["source"]["query"] = SQL.into();
    message
}

#[test]
fn they_outlast_the_deltas_and_a_rebuild() {
    let home = Home::with_config("backup.retain = '0s'");
    let mut numbered = debezium(2, NONE, json!({"id": 2}));
    numbered["transaction"] = json!({"id": "file=binlog.000001,pos=157", "total_order": 1});
    let mut maxwell = change(3, NONE, json!({"id": 3})).maxwell();
    (maxwell["xid"], maxwell["thread_id"], maxwell["query"]) = (90.into(), 8.into(), "x".into());
    home.ingest(&[with_sql(debezium(1, NONE, json!({"id": 1}))), numbered, maxwell]);
    let expected =
        [json!(["3e11-ca:23", 7, SQL]), json!(["1:157", null, null]), json!(["90", 8, "x"])];
    for line in ["status", "checkpoint create", "rebuild db.t --grain change --yes"] {
        home.ok(line);
        assert_eq!(origins(&home, "db.t"), expected, "after {line}");
    }
}

#[test]
fn no_sql_is_stored_or_shown_while_any_table_excludes_a_column() {
    let excluding = |columns: &str| format!("tables.'db.t'.exclude = [{columns}]");
    let home = Home::with_config(&excluding(""));
    // As a trigger would write it.
    let audit = |day| of("audit", with_sql(debezium(day, NONE, json!({"id": day}))));
    let sql = || Vec::from_iter(origins(&home, "db.audit").iter().map(|it| it[2].clone()));
    home.ingest(&[audit(1)]);
    home.write("zipper.toml", excluding("'v'"));
    home.ingest(&[audit(2)]);
    assert_eq!(sql(), [NONE, NONE]);
    home.write("zipper.toml", excluding(""));
    assert_eq!(sql(), [SQL.into(), NONE]);

    home.write("zipper.toml", excluding("'v'"));
    home.ok("rebuild db.audit --grain change --yes");
    home.write("zipper.toml", excluding(""));
    assert_eq!(sql(), [NONE, NONE]);
}

#[test]
fn a_count_that_restarts_inside_a_transaction_still_shows_the_repeats() {
    let home = Home::with_config("history.grain = 'change'");
    let step = |row: u64, total_order: u64| {
        let image = |v: u64| json!({"id": 1, "v": v});
        let mut message = debezium(1, if row == 0 { NONE } else { image(row - 1) }, image(row));
        message["source"]["row"] = row.into();
        message["transaction"] = json!({"id": "3e11-ca:23", "total_order": total_order});
        message
    };
    home.ingest(&[step(0, 1), step(1, 2), step(2, 3), step(1, 1), step(2, 2), step(3, 3)]);
    let values = Vec::from_iter(home.rows("query db.t").iter().map(|row| row["v"].clone()));
    assert_eq!(values, [0, 1, 2, 3]);
}
