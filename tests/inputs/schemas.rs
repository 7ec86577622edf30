//! DDL, whether it arrives in its place, before all rows or after them.

use serde_json::{Value, json};

use crate::common::Home;
use crate::rig::*;

pub fn row(key: &str, day: u64, before: Value, after: Value) -> Value {
    keyed("cdc.db.t", key, debezium(day, before, after))
}

pub fn statement(day: u64, sql: &str) -> Value {
    keyed("cdc", "databaseName", ddl(day, sql))
}

/// Checks each order of arrival, in one commit and in two. Returns the last.
#[track_caller]
pub fn in_any_order(records: &[Value], expected: &[&str]) -> Home {
    let (ddl, rows): (Vec<_>, Vec<_>) =
        records.iter().cloned().partition(|record| record["topic"] == "cdc");
    let orders = [
        vec![records.to_vec()],
        vec![[&rows[..], &ddl].concat()],
        vec![rows.clone(), ddl.clone()],
        vec![ddl, rows],
    ];
    let homes = orders.iter().enumerate().map(|(order, parts)| {
        let home = Home::new();
        parts.iter().for_each(|part| home.feed(part));
        assert_eq!(home.shown("db.t"), expected, "order {order}");
        assert_eq!(home.warnings(), [""; 0], "order {order}");
        home
    });
    Vec::from_iter(homes).pop().unwrap()
}

#[test]
fn columns_are_added_renamed_and_dropped_and_a_rewind_takes_that_back() {
    let home = in_any_order(
        &[
            statement(1, "CREATE TABLE t (id INT PRIMARY KEY, city VARCHAR(9), old INT)"),
            row("id", 2, NONE, json!({"id": 1, "city": "Oslo", "old": 5})),
            row("id", 2, NONE, json!({"id": 2, "city": "Rome", "old": 6})),
            statement(3, "ALTER TABLE t ADD tier INT NOT NULL DEFAULT 7"),
            statement(4, "ALTER TABLE t RENAME COLUMN city TO town, DROP old"),
            row(
                "id",
                5,
                json!({"id": 1, "town": "Oslo", "tier": 7}),
                json!({"id": 1, "town": "Lima", "tier": 7}),
            ),
        ],
        &[
            "id,town,old,tier,start_date,end_date",
            "1,Oslo,5,7,02,04",
            r"1,Lima,\N,7,05,-",
            "2,Rome,6,7,02,-",
        ],
    );
    let whole = home.shown("db.t");
    home.ok("rewind --table db.t --to 2024-03-02 --yes");
    assert_eq!(
        home.shown("db.t"),
        ["id,city,old,start_date,end_date", "1,Oslo,5,02,-", "2,Rome,6,02,-"]
    );
    home.ok("resume --table db.t --yes");
    assert_eq!(home.shown("db.t"), whole);
}

#[test]
fn an_excluded_column_stays_out_of_the_deltas_when_it_is_renamed() {
    let home = Home::with_config("[tables.'db.t']\nexclude = ['pin']");
    home.ingest(&[
        debezium(2, NONE, json!({"id": 1, "pin": "sesame"})),
        ddl(3, "ALTER TABLE t RENAME COLUMN pin TO code"),
        debezium(4, NONE, json!({"id": 2, "code": "sesame"})),
    ]);
    home.write("zipper.toml", "[tables.'db.t']\nexclude = []");
    home.ingest(&[debezium(5, NONE, json!({"id": 3}))]);
    assert!(!home.ok("query db.t").contains("sesame"));
}

#[test]
fn widening_opens_no_version_though_debezium_changes_its_units() {
    let (millis, micros) = (1_709_388_119_250_i64, 1_709_388_119_250_000_i64);
    // 12.34 at scales 2 and 4.
    let wide = |v: &str| json!({"id": 1, "at": micros, "sum": "AeII", "v": v});
    in_any_order(
        &[
            statement(
                1,
                "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(3), sum DECIMAL(6,2), v TEXT)",
            ),
            row("id", 2, NONE, json!({"id": 1, "at": millis, "sum": "BNI=", "v": "a"})),
            statement(3, "ALTER TABLE t MODIFY at DATETIME(6), MODIFY sum DECIMAL(9,4)"),
            row("id", 4, wide("a"), wide("a")),
            row("id", 5, wide("a"), wide("b")),
        ],
        &[
            "id,at,sum,v,start_date,end_date",
            "1,02 14:01:59.250,12.34,a,02,04",
            "1,02 14:01:59.250000,12.3400,b,05,-",
        ],
    );
}

#[test]
fn a_column_that_is_dropped_and_added_again_is_a_new_one() {
    in_any_order(
        &[
            row("id", 2, NONE, json!({"id": 1, "c": "old"})),
            statement(3, "ALTER TABLE t DROP c"),
            statement(4, "ALTER TABLE t ADD c VARCHAR(9) DEFAULT 'x'"),
            row("id", 5, json!({"id": 1, "c": "x"}), json!({"id": 1, "c": "y"})),
        ],
        &["id,c_dropped,c,start_date,end_date", "1,old,x,02,04", r"1,\N,y,05,-"],
    );
}

#[test]
fn the_columns_that_had_one_name_are_numbered_from_the_oldest() {
    let home = Home::new();
    let with = |c: Value| json!({"id": 1, "c_dropped_3": 0, "c": c});
    home.feed(&[row("id", 1, NONE, with(1.into()))]);
    for day in [4, 7, 10, 13] {
        home.feed(&[
            statement(day - 2, "ALTER TABLE t DROP c"),
            statement(day - 1, "ALTER TABLE t ADD c INT"),
            row("id", day, with(NONE), with(day.into())),
        ]);
        assert_eq!(home.rows("query db.t")[0]["c_dropped"], 1);
    }
    let versions = home.rows("query db.t");
    let names = ["c_dropped", "c_dropped_2", "c_dropped_4", "c_dropped_5", "c"];
    let values = Vec::from_iter(versions.iter().zip(names).map(|(version, name)| &version[name]));
    assert_eq!(values, [1, 4, 7, 10, 13]);
    assert!(versions.iter().all(|version| version["c_dropped_3"] == 0));
}

#[test]
fn ddl_that_is_not_understood_shows_in_status() {
    let home = Home::new();
    home.ingest(&[debezium(2, NONE, json!({"id": 1})), ddl(3, "ALTER TABLE t FROBNICATE c")]);
    let [warning] = &home.doubts()[..] else { panic!("one doubt") };
    assert!(warning.contains("FROBNICATE"), "{warning}");
    assert_eq!(home.versions("db.t"), ["1,02,-"]);
}

#[test]
fn history_runs_on_across_an_online_schema_change() {
    for (copy, old) in [("_t_gho", "_t_del"), ("_t_new", "_t_old")] {
        let about =
            |table, day, sql: String| keyed("cdc", "databaseName", of(table, ddl(day, &sql)));
        let swap = format!("RENAME TABLE db.t TO db.{old}, db.{copy} TO db.t");
        let home = in_any_order(
            &[
                row("id", 2, NONE, json!({"id": 1, "v": "a"})),
                about(copy, 3, format!("CREATE TABLE {copy} LIKE t")),
                about(copy, 4, format!("ALTER TABLE {copy} ADD n INT DEFAULT 7")),
                keyed(
                    "cdc.db.copy",
                    "id",
                    of(copy, debezium(5, NONE, json!({"id": 1, "v": "a", "n": 7}))),
                ),
                row("id", 6, json!({"id": 1, "v": "a"}), json!({"id": 1, "v": "b"})),
                about(old, 7, swap.clone()),
                about("t", 7, swap),
                about(old, 8, format!("DROP TABLE {old}")),
                row(
                    "id",
                    9,
                    json!({"id": 1, "v": "b", "n": 7}),
                    json!({"id": 1, "v": "c", "n": 7}),
                ),
            ],
            &["id,v,n,start_date,end_date", r"1,a,\N,02,05", "1,b,7,06,08", "1,c,7,09,-"],
        );
        assert_eq!(home.rows("status").iter().filter(|row| row["type"] == "table").count(), 1);
    }
}

#[test]
fn dropping_a_database_closes_each_of_its_tables() {
    let (home, mut dropped) = (Home::new(), ddl(3, "DROP DATABASE db"));
    dropped["source"]["table"] = Value::Null;
    home.ingest(&[debezium(2, NONE, json!({"id": 1})), dropped]);
    assert_eq!(home.versions("db.t"), ["1,02,02"]);
}

#[test]
fn a_repeat_that_spans_a_truncate_changes_nothing() {
    let row = |v: &str| json!({"id": 1, "v": v});
    let at = |second: i64, before: Value, after: Value| {
        let mut change = crate::rig::change(2, before, after);
        change.millis += second * 1000;
        change.canal()
    };
    let mut truncate = at(2, NONE, row("a"));
    (truncate["type"], truncate["isDdl"]) = ("TRUNCATE".into(), true.into());
    (truncate["sql"], truncate["data"]) = ("TRUNCATE TABLE t".into(), Value::Null);
    let log = [at(0, NONE, row("a")), at(1, row("a"), row("b")), truncate, at(3, NONE, row("a"))];
    let home = Home::new();
    home.ingest(&[&log[..], &log[1..]].concat());
    assert_eq!(home.versions("db.t"), ["1,a,02,-"]);
}

fn named(table: &str, day: u64, sql: &str) -> Value {
    crate::rig::of(table, ddl(day, sql))
}

#[test]
fn a_real_table_with_a_copys_name_keeps_its_history_when_dropped() {
    let home = Home::with_config("[tables.'db._t_old']");
    let insert = crate::rig::of("_t_old", debezium(2, NONE, json!({"id": 1})));
    home.ingest(&[insert, named("_t_old", 4, "DROP TABLE _t_old")]);
    assert_eq!(home.versions("db._t_old"), ["1,02,03"]);
}

#[test]
fn a_copy_that_was_dropped_first_still_brings_its_ddl_and_a_missing_one_is_told() {
    let swap = |day| named("t", day, "RENAME TABLE t TO _t_del, _t_gho TO t");
    let home = Home::new();
    home.ingest(&[
        debezium(2, NONE, json!({"id": 1})),
        named("_t_gho", 3, "DROP TABLE IF EXISTS _t_gho"),
        named("_t_gho", 4, "ALTER TABLE _t_gho ADD x INT DEFAULT 7"),
        swap(5),
        swap(5),
    ]);
    assert_eq!((home.versions("db.t"), home.doubts()), (vec!["1,7,02,-".into()], vec![]));
    home.ingest(&[swap(6)]);
    assert!(home.doubts()[0].contains("before its DDL"));
}

#[test]
fn a_wider_primary_key_is_followed_by_the_messages_alone() {
    let insert = |day, v: &str, key: Value| {
        let mut message = crate::rig::change(day, NONE, json!({"id": 1, "v": v})).canal();
        message["pkNames"] = key;
        message
    };
    let home = Home::new();
    home.write(
        "in",
        crate::common::lines(&[insert(2, "a", json!(["id"])), insert(3, "b", json!(["id", "v"]))]),
    );
    home.ok("ingest in");
    assert_eq!(home.versions("db.t"), ["1,a,02,02", "1,a,03,-", "1,b,03,-"]);
    assert_eq!(home.versions("db.t --key 1 --key a"), ["1,a,02,02", "1,a,03,-"]);
    home.ok("rebuild db.t --key id,v --yes");
    assert_eq!(home.versions("db.t"), ["1,a,02,-", "1,b,03,-"]);
    assert!(home.refused("rebuild db.t --key id --yes").contains("id is not unique"));
}

#[test]
fn a_key_change_that_lacks_values_is_told() {
    let home = Home::new();
    let insert = crate::rig::change(2, NONE, json!({"id": 1, "v": "a"}));
    let moved = crate::rig::change(3, json!({"id": 1}), json!({"id": 2}));
    home.ingest(&[insert.maxwell(), moved.maxwell()]);
    assert!(home.doubts()[0].contains("full row images"));
}

#[test]
fn two_names_in_one_row_stay_two_columns_when_only_a_renames_ddl_is_seen() {
    // The ADD COLUMN a is missing.
    in_any_order(
        &[
            row("id", 1, Value::Null, json!({"id": 1, "a": 1})),
            statement(2, "ALTER TABLE t RENAME COLUMN a TO b"),
            row("id", 3, Value::Null, json!({"id": 2, "b": 3, "a": -5})),
        ],
        &["id,b,a,start_date,end_date", r"1,1,\N,01,-", "2,3,-5,03,-"],
    );
    // The DROP COLUMN a is missing.
    in_any_order(
        &[
            row("id", 1, Value::Null, json!({"id": 1, "a": 1, "b": -2})),
            statement(2, "ALTER TABLE t RENAME COLUMN b TO a"),
            row("id", 3, Value::Null, json!({"id": 2, "a": 7})),
        ],
        &["id,a,a_dropped,start_date,end_date", "1,-2,1,01,-", r"2,7,\N,03,-"],
    );
}

#[test]
fn a_new_servers_snapshot_may_have_the_very_position_of_an_old_one() {
    let home = Home::new();
    let mut later = snapshot(1, "t", 1..=2);
    later.iter_mut().for_each(|row| row["source"]["ts_ms"] = 1_726_000_000_000_u64.into());
    home.ingest(&[snapshot(1, "t", 1..=3), later].concat());
    assert_eq!(home.versions("db.t"), ["1,a,01,-", "2,a,01,-", "3,a,01,2024-09-09"]);
}
