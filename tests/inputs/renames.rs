//! RENAME TABLE, and the ids that outlast names.

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

use crate::common::Home;
use crate::rig::*;
use crate::schemas::{row, statement};

fn change(table: &str, day: u64, before: Value, after: Value) -> Value {
    keyed(&format!("cdc.db.{table}"), "id", of(table, debezium(day, before, after)))
}

fn user(id: u64, v: &str) -> Value {
    json!({"id": id, "v": v})
}

/// `t` has two rows and a change, becomes `u` on the 5th, and changes again.
fn renamed() -> Vec<Value> {
    vec![
        change("t", 1, NONE, user(1, "a")),
        change("t", 2, NONE, user(2, "a")),
        change("t", 3, user(1, "a"), user(1, "b")),
        statement(5, "RENAME TABLE t TO u"),
        change("u", 7, user(1, "b"), user(1, "c")),
    ]
}

const OLD: [&str; 3] = ["1,a,01,02", "1,b,03,04", "2,a,02,04"];
const NEW: [&str; 4] = ["1,a,01,02", "1,b,03,06", "1,c,07,-", "2,a,02,-"];

fn fed(config: &str, records: &[Value]) -> Home {
    let home = Home::with_config(config);
    home.feed(records);
    home
}

#[test]
fn a_new_name_carries_the_past_along_in_any_order_of_arrival() {
    let records = renamed();
    for order in [[0, 1, 2, 3, 4], [3, 4, 0, 1, 2], [4, 0, 1, 2, 3]] {
        let home = Home::new();
        order.iter().for_each(|&at| home.feed(&records[at..=at]));
        assert_eq!((home.versions("db.t"), home.versions("db.u")), (strings(&OLD), strings(&NEW)));
        assert_eq!(home.warnings(), [""; 0]);
        home.ok("verify --deep");
    }
    assert_eq!(fed("", &records[..4]).versions("db.u --key 2"), ["2,a,02,-"]);
}

fn strings(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|&line| line.into()).collect()
}

#[test]
fn a_swap_opens_versions_only_for_the_rows_that_differ() {
    let records = [
        statement(1, "CREATE TABLE t (id INT PRIMARY KEY, born DATE)"),
        change("t", 2, NONE, json!({"id": 1, "born": 0})),
        change("t", 2, NONE, json!({"id": 2, "born": 0})),
        change("t", 2, NONE, json!({"id": 3, "born": 0})),
        of("next", ddl(3, "CREATE TABLE next LIKE t")),
        of("next", ddl(4, "ALTER TABLE next ADD n INT DEFAULT 7")),
        change("next", 5, NONE, json!({"id": 1, "born": 0, "n": 7})),
        change("next", 5, NONE, json!({"id": 2, "born": 1, "n": 7})),
        change("t", 8, json!({"id": 2, "born": 1, "n": 7}), json!({"id": 2, "born": 2, "n": 7})),
    ];
    let home = fed("", &records);
    assert!(home.warnings()[0].contains("events were lost"));
    home.feed(&[statement(6, "RENAME TABLE t TO prev, next TO t")]);
    assert_eq!(
        home.versions("db.t"),
        [
            "1,1970-01-01,7,02,-",
            "2,1970-01-01,7,02,05",
            "2,1970-01-02,7,06,07",
            "2,1970-01-03,7,08,-",
            "3,1970-01-01,7,02,05"
        ]
    );
    assert_eq!(home.warnings(), [""; 0]);
    assert_eq!(home.versions("db.prev").len(), 3);
}

#[test]
fn a_swap_with_a_table_that_is_left_out_closes_nothing_and_is_told() {
    let records = [
        change("t", 1, NONE, user(1, "a")),
        change("next", 2, NONE, user(1, "a")),
        statement(3, "RENAME TABLE t TO prev"),
        statement(4, "RENAME TABLE next TO t"),
    ];
    let home = fed("[history]\nexclude_tables = ['db.next']", &records);
    assert_eq!(home.versions("db.t"), ["1,a,01,-"]);
    assert!(home.doubts()[0].contains("none of its rows has been seen"));
}

#[test]
fn either_name_can_be_dropped_or_rebuilt_and_the_other_stays_whole() {
    let home = fed("", &renamed());
    home.ok("rebuild db.t --grain change --yes");
    home.ok("rebuild db.u --time-zone Europe/Oslo --yes");
    home.feed(&[change("t", 4, user(2, "a"), user(2, "z"))]);
    let with_late = [&NEW[..3], &["2,a,02,03", "2,z,04,-"]].concat();
    assert_eq!(home.versions("db.u"), with_late);
    assert!(home.refused("rebuild db.u --key id,v --yes").contains("must keep its key"));

    home.ok("drop db.t --yes");
    home.feed(&[change("t", 9, NONE, user(2, "other"))]);
    assert_eq!(home.versions("db.u"), with_late);
    assert_eq!(home.versions("db.t"), ["2,other,09,-"]);
    home.ok("verify --deep");
    home.ok("drop db.u --yes");
    home.feed(&renamed()[4..]);
    assert_eq!(home.versions("db.u"), ["1,c,07,-"]);
}

#[test]
fn a_rewind_and_a_skip_reach_the_changes_from_before_the_rename() {
    let home = fed("", &renamed());
    let plan = home.ok("rewind --table db.u --to 2024-03-02 --yes --format jsonl");
    assert!(plan.contains(r#""versions_dropped":2"#), "{plan}");
    assert_eq!(home.versions("db.u"), ["1,a,01,-", "2,a,02,-"]);
    home.ok("resume --table db.u --skip 2024-03-03..2024-03-03 --yes");
    assert_eq!(home.versions("db.u --key 1"), ["1,a,01,06", "1,c,07,-"]);
    assert_eq!(home.versions("db.t"), OLD);
    assert!(home.refused("rebuild db.t --grain change --yes").contains("has been rewound"));
}

#[test]
fn a_column_skip_outlasts_the_rename() {
    let with = |v: &str, n: u64| json!({"id": 1, "v": v, "n": n});
    let home = fed(
        "",
        &[change("t", 1, NONE, with("good", 1)), change("t", 2, with("good", 1), with("bad", 1))],
    );
    home.ok("rewind --all --to 2024-03-01 --yes");
    home.ok("resume --all --skip 2024-03-02..2024-03-02 --column v --yes");
    home.feed(&[
        statement(3, "RENAME TABLE t TO u"),
        change("u", 4, with("bad", 1), with("bad", 2)),
        change("u", 5, with("bad", 2), with("new", 2)),
    ]);
    assert_eq!(home.versions("db.u"), ["1,good,1,01,03", "1,good,2,04,04", "1,new,2,05,-"]);
}

#[test]
fn the_settings_and_the_secrets_go_with_the_table() {
    let config = "[tables.'db.t']\nexclude = ['pin']\ngrain = 'change'";
    let records = [
        change("t", 1, NONE, json!({"id": 1, "pin": "sesame"})),
        statement(2, "ALTER TABLE t RENAME COLUMN pin TO code"),
        statement(3, "ALTER TABLE t RENAME TO u"),
        change("u", 4, NONE, json!({"id": 2, "code": "sesame"})),
    ];
    for split in 1..=4 {
        let home = fed(config, &records[..split]);
        records.get(split).inspect(|_| home.feed(&records[split..]));
        assert_eq!(home.shown("db.u")[0], "id,valid_from,valid_to,valid_seq", "{split}");
        home.write("zipper.toml", "[tables.'db.t']\nexclude = []\n[tables.'db.u']\nexclude = []");
        assert!(!home.ok("query db.u").contains("sesame"), "{split}");
    }
    let overtaken = fed(config, &[&records[3..], &records[..3]].concat());
    assert!(!overtaken.ok("query db.u").contains("sesame"));
}

fn ids(home: &Home, table: &str) -> Vec<String> {
    let day = |time: &Value| time.as_str().map_or("", |time| &time[8..10]).to_owned();
    let show = |it: &Value| {
        format!(
            "{} {} {}..{}",
            it["id"],
            it["name"].as_str().unwrap(),
            day(&it["from"]),
            day(&it["until"])
        )
    };
    home.rows(&format!("names {table}")).iter().map(show).collect()
}

#[test]
fn ids_outlast_renames_late_ddl_rewinds_and_rebuilds() {
    let home = fed("", &[row("id", 1, NONE, json!({"id": 1, "city": "Oslo", "n": 1}))]);
    home.feed(&[row("id", 4, NONE, json!({"id": 2, "town": "Rome", "n": 1}))]);
    home.feed(&[
        statement(3, "ALTER TABLE t RENAME COLUMN city TO town"),
        statement(5, "ALTER TABLE t ADD city INT"),
        statement(6, "RENAME TABLE t TO u"),
    ]);
    let all = [
        "0 db.t ..06",
        "0 db.u 06..",
        "1 id ..",
        "2 city ..03",
        "2 town 03..",
        "5 city 05..",
        "3 n ..",
    ];
    let sorted = |mut ids: Vec<String>| (ids.sort(), ids).1;
    assert_eq!(sorted(ids(&home, "db.u")), sorted(strings(&all)));
    home.feed(&[change("u", 7, NONE, json!({"n": 1, "id": 3, "city": 1, "town": "Bern"}))]);
    home.ok("rebuild db.t --grain change --yes");
    assert_eq!(sorted(ids(&home, "db.u")), sorted(strings(&all)));

    home.ok("export db.u --out out");
    let file =
        walkdir::WalkDir::new(home.path("out")).into_iter().flatten().map(|it| it.into_path());
    let file =
        file.filter(|path| path.extension().is_some_and(|it| it == "parquet")).last().unwrap();
    let file = SerializedFileReader::new(std::fs::File::open(file).unwrap()).unwrap();
    let fields = file.metadata().file_metadata().schema().get_fields();
    let id = |name| fields.iter().find(|it| it.name() == name).unwrap().get_basic_info().id();
    assert_eq!(["id", "town", "n", "city"].map(id), [1, 2, 3, 5]);

    home.ok("rewind --table db.u --to 2024-03-02 --yes");
    assert_eq!(ids(&home, "db.u")[2..], ["1 id ..", "2 city ..", "3 n .."]);
}

#[test]
fn an_export_of_the_new_name_takes_in_a_late_change_under_the_old() {
    let home = fed("", &renamed());
    home.ok("export db.u --out out");
    home.feed(&[change("t", 4, user(2, "a"), user(2, "z"))]);
    home.ok("export db.u --out out");
    assert_eq!(home.versions("db.u").len(), 5);
    home.ok("compare db.u out --history");
}

#[test]
fn a_table_that_moves_to_another_database_is_found_unless_it_has_a_namesake() {
    let in_database = |database: &str, mut message: Value| {
        message["source"]["db"] = database.into();
        message.get_mut("databaseName").into_iter().for_each(|it| *it = database.into());
        message
    };
    // Debezium names the database that the table goes to.
    let moved = in_database("new", ddl(3, "ALTER TABLE t ADD n INT DEFAULT 7, RENAME TO new.t"));
    let home = Home::new();
    home.ingest(&[debezium(2, NONE, user(1, "a")), moved.clone(), moved.clone()]);
    assert_eq!([home.versions("db.t"), home.versions("new.t")], [["1,a,7,02,02"], ["1,a,7,02,-"]]);

    let home = Home::new();
    let insert = |database, day| in_database(database, debezium(day, NONE, user(day, "a")));
    home.ingest(&[insert("db", 1), insert("other", 2), moved, insert("new", 4)]);
    assert_eq!([home.versions("db.t"), home.versions("new.t")], [["1,a,01,-"], ["4,a,04,-"]]);
    assert!(home.doubts()[0].contains("from which database"));
}

#[test]
fn what_was_done_to_an_empty_name_is_not_done_to_the_past_that_it_takes_on() {
    let mut records = renamed();
    records.insert(3, of("u", ddl(4, "DROP TABLE IF EXISTS u")));
    assert_eq!(fed("", &records).versions("db.u"), NEW);
    records.insert(2, of("u", ddl(3, "CREATE TABLE u LIKE t")));
    assert_eq!(fed("", &records).versions("db.u"), ["1,b,05,06", "1,c,07,-", "2,a,05,-"]);
}

#[test]
fn in_a_dump_the_clock_orders_a_rename_and_the_rows_of_other_partitions() {
    let dumped = |partition: u8, message: Value| json!({"topic": "c", "partition": partition, "offset": 0, "payload": message.to_string()});
    let insert = |id, second: i64| {
        let mut insert = crate::rig::change(5, NONE, user(id, "a"));
        insert.millis += second * 1000;
        dumped(1, insert.canal())
    };
    let time = crate::rig::change(5, NONE, NONE).millis;
    let sql = "RENAME TABLE t TO u";
    let rename = json!({"database": "db", "table": "u", "es": time, "isDdl": true, "type": "RENAME", "sql": sql});
    let home = fed("", &[dumped(0, rename), insert(1, -20), insert(2, 20)]);
    assert_eq!([home.versions("db.u"), home.versions("db.t")], [["1,a,05,-"], ["2,a,05,-"]]);
}

#[test]
fn a_secret_stays_out_of_a_copy_and_out_of_the_name_that_the_copy_takes() {
    let home = fed(
        "[tables.'db.t']\nexclude = ['pin']",
        &[
            change("t", 1, NONE, json!({"id": 1, "pin": "sesame"})),
            of("next", ddl(2, "CREATE TABLE next LIKE t")),
            of("next", ddl(3, "ALTER TABLE next RENAME COLUMN pin TO code")),
            change("next", 4, NONE, json!({"id": 1, "code": "sesame"})),
            statement(5, "RENAME TABLE t TO prev, next TO t"),
            change("t", 6, NONE, json!({"id": 2, "code": "sesame"})),
        ],
    );
    for table in ["t", "next", "prev"] {
        assert!(!home.ok(&format!("query db.{table}")).contains("sesame"), "{table}");
    }
}

#[test]
fn a_snapshot_that_overtakes_a_rename_is_judged_again() {
    let home = Home::new();
    home.ingest(&[snapshot(1, "t", 1..=6), snapshot(6, "u", [1])].concat());
    home.ingest(&[ddl(5, "RENAME TABLE t TO u")]);
    assert_eq!(home.versions("db.u --as-of 2024-03-09").len(), 6);
    assert!(home.warnings()[0].contains("lacks more than half"));
}
