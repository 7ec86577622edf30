//! Cascades, conversions, new keys, shards and working copies, where the simulation does not go:
//! other producers, files, and DDL in its odder forms.

use serde_json::{Value, json};

use crate::common::events::{Change, millis};
use crate::common::{Home, lines};
use crate::rig::{NONE, change, ddl, debezium, keyed, of};

fn at(table: &str, day: u64, before: Value, after: Value) -> Change {
    Change { table: table.into(), ..change(day, before, after) }
}

fn canal_ddl(day: u64, table: &str, sql: &str) -> Value {
    let time = millis(&format!("2024-03-{day:02}T12:00:00"));
    json!({"database": "db", "table": table, "es": time, "isDdl": true, "type": "ALTER", "sql": sql})
}

const CHILD: &str = "CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) \
                     ON DELETE CASCADE ON UPDATE CASCADE)";

fn family() -> Vec<Change> {
    let child = |id| at("c", 3, NONE, json!({"id": id, "p": id}));
    let parent = |id| at("p", 2, NONE, json!({"id": id}));
    let (moved, deleted) =
        (at("p", 4, json!({"id": 1}), json!({"id": 9})), at("p", 6, json!({"id": 2}), NONE));
    vec![parent(1), parent(2), child(1), child(2), moved, deleted]
}

const CASCADED: [&str; 3] = ["1,1,03,03", "1,9,04,-", "2,2,03,05"];

#[test]
fn a_cascade_is_followed_from_each_producer_in_any_order_of_files() {
    let maxwell_ddl = json!({"database": "db", "table": "c", "type": "table-create", "ts": millis("2024-03-01T12:00:00"), "sql": CHILD});
    let definitions = [canal_ddl(1, "c", CHILD), maxwell_ddl];
    for (definition, form) in definitions.into_iter().zip([Change::canal, Change::maxwell]) {
        let of_table =
            |name| Vec::from_iter(family().iter().filter(|it| it.table == name).map(form));
        let files = [vec![definition], of_table("p"), of_table("c")];
        for order in [[0, 1, 2], [0, 2, 1], [2, 1, 0], [1, 2, 0]] {
            let home = Home::new();
            order.iter().for_each(|&file| home.ingest(&files[file]));
            assert_eq!(home.versions("db.c"), CASCADED, "{order:?}");
        }
    }
}

#[test]
fn a_cascade_outlasts_its_parent_table_and_the_deltas_and_is_listed() {
    let home = Home::with_config("backup.retain = '0s'");
    let changes = family();
    home.ingest(&Vec::from_iter(
        [canal_ddl(1, "c", CHILD)].into_iter().chain(changes.iter().map(Change::canal)),
    ));
    let implied = home.rows("changes db.c").into_iter().filter(|it| it["topic"] == "implied");
    assert_eq!(Vec::from_iter(implied.map(|it| it["op"].clone())), ["update", "delete"]);
    home.ok("checkpoint create");
    home.ok("rebuild db.c --time-zone Europe/Oslo --yes");
    assert_eq!(home.versions("db.c"), CASCADED);
    home.ok("drop db.p --yes");
    assert_eq!(home.versions("db.c"), CASCADED);
    home.ok("verify --deep");
    // Its next life has parents of its own.
    home.ingest(&[at("p", 8, NONE, json!({"id": 7})).canal()]);
    assert_eq!(home.versions("db.c"), CASCADED);
}

#[test]
fn a_foreign_key_goes_with_either_tables_rename() {
    let home = Home::new();
    let rows = Vec::from_iter(family()[..4].iter().map(Change::debezium));
    let (rename, deleted) =
        (ddl(4, "RENAME TABLE p TO q, c TO d"), at("q", 6, json!({"id": 2}), NONE));
    home.ingest(&[&[ddl(1, CHILD)], &rows[..], &[rename, deleted.debezium()]].concat());
    assert_eq!(home.versions("db.d"), ["1,1,03,-", "2,2,03,05"]);
}

#[test]
fn a_child_that_turns_up_untouched_was_not_cascaded() {
    let home = Home::new();
    let rows = [ddl(1, CHILD)].into_iter().chain([1, 3, 5].map(|it| family()[it].debezium()));
    home.ingest(&Vec::from_iter(rows));
    assert_eq!(home.versions("db.c"), ["2,2,03,05"]);
    home.ingest(&[at("c", 8, json!({"id": 2, "p": 2}), json!({"id": 2, "p": 3})).debezium()]);
    assert_eq!(home.versions("db.c"), ["2,2,03,07", "2,3,08,-"]);
    assert_eq!(home.warnings(), [""; 0]);
}

#[test]
fn a_parent_that_is_replaced_within_a_second_goes_by_the_partition_or_is_a_doubt() {
    let child = |day| at("c", day, NONE, json!({"id": 1, "p": 1}));
    let parent = |day| at("p", day, NONE, json!({"id": 1}));
    let story = [parent(2), child(3), at("p", 5, json!({"id": 1}), NONE), parent(5), child(5)];
    for (topics, doubts) in [(["one", "one"], 0), (["p", "c"], 1)] {
        let home = Home::with_config("[history]\ngrain = 'change'");
        let sent =
            story.iter().map(|it| keyed(topics[usize::from(it.table == "c")], "id", it.canal()));
        home.feed(&Vec::from_iter(
            [keyed(topics[1], "id", canal_ddl(1, "c", CHILD))].into_iter().chain(sent),
        ));
        assert_eq!(home.doubts().len(), doubts);
        assert!(doubts > 0 || home.rows("query db.c --as-of 2024-03-06").len() == 1);
    }
}

#[test]
fn a_match_in_all_but_letter_case_is_a_doubt() {
    let (home, rows) = (
        Home::new(),
        [at("c", 3, NONE, json!({"id": 1, "p": "abc"})), at("p", 4, json!({"id": "ABC"}), NONE)],
    );
    home.ingest(&[
        ddl(1, &CHILD.replace("p INT", "p CHAR(3)")),
        rows[0].debezium(),
        rows[1].debezium(),
    ]);
    assert!(home.doubts()[0].contains("collation"));
}

#[test]
fn rows_that_name_no_key_go_by_the_ddl_before_them() {
    let row = |day, tenant| debezium(day, NONE, json!({"id": 1, "tenant": tenant}));
    let create = ddl(1, "CREATE TABLE t (id INT PRIMARY KEY, tenant INT)");
    let alter = ddl(4, "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (tenant, id)");
    for messages in
        [[&create, &row(2, 7), &alter, &row(5, 8)], [&create, &alter, &row(2, 7), &row(5, 8)]]
    {
        let home = Home::new();
        home.feed(&messages.map(Value::clone));
        assert_eq!(home.versions("db.t"), ["1,7,02,03", "1,7,04,-", "1,8,05,-"]);
        home.write("before.csv", "id,tenant\n1,7\n");
        home.write("after.csv", "id,tenant\n1,7\n1,8\n");
        home.ok("compare db.t before.csv --as-of 2024-03-03");
        home.ok("compare db.t after.csv --as-of 2024-03-05");
        home.ok("load db.t after.csv --date 2024-03-06 --full");
        home.ok("rewind --all --to 2024-03-03 --yes");
        assert_eq!(home.versions("db.t"), ["1,7,02,-"]);
        home.ok("undo --yes");
        assert_eq!(home.versions("db.t").len(), 3);
    }
    let home = Home::new();
    home.feed(&[create.clone(), row(2, 7), row(5, 8)]);
    home.feed(std::slice::from_ref(&alter));
    assert!(home.doubts()[0].contains("came before the DDL"));

    let home = Home::with_config("[tables.'db.t']\nkey = ['id']");
    home.feed(&[create, row(2, 7), alter]);
    assert!(home.doubts()[0].contains("the configuration keeps it"));
}

#[test]
fn a_skipped_value_stays_out_under_the_new_key() {
    let row = |v: &str| json!({"id": 1, "uid": "x", "v": v});
    let home = Home::new();
    home.feed(&[
        ddl(1, "CREATE TABLE t (id INT PRIMARY KEY, uid CHAR(1), v CHAR(4))"),
        debezium(2, NONE, row("good")),
        debezium(3, row("good"), row("bad")),
        ddl(5, "ALTER TABLE t DROP id, ADD PRIMARY KEY (uid)"),
    ]);
    home.ok("rewind --all --to 2024-03-02 --yes");
    home.ok("resume --all --skip 2024-03-03..2024-03-03 --yes");
    assert_eq!(home.versions("db.t"), ["1,x,good,02,04", r"\N,x,good,05,-"]);
}

#[test]
fn a_working_copy_brings_its_conversions_and_its_key() {
    let named = |table: &str, day, sql| of(table, ddl(day, sql));
    let home = Home::new();
    home.feed(&[
        ddl(1, "CREATE TABLE t (id INT PRIMARY KEY, n INT NULL, price DECIMAL(6,2))"),
        debezium(2, NONE, json!({"id": 1, "n": null, "price": "1.55"})),
        named("_t_gho", 3, "CREATE TABLE _t_gho LIKE t"),
        named("_t_gho", 4, "ALTER TABLE _t_gho MODIFY price DECIMAL(6,1), MODIFY n INT NOT NULL"),
        ddl(6, "RENAME TABLE t TO _t_del, _t_gho TO t"),
    ]);
    assert_eq!(home.versions("db.t"), [r"1,\N,1.55,02,05", "1,0,1.6,06,-"]);
    assert_eq!(home.doubts(), [""; 0]);
}

#[test]
fn a_copy_of_any_name_keeps_the_secrets_and_brings_its_renames() {
    let home = Home::with_config("[tables.'db.t']\nexclude = ['pin']");
    home.ingest(&[
        debezium(2, NONE, json!({"id": 1, "city": "Oslo", "pin": "hunter2"})),
        of("lhmn_t", ddl(3, "CREATE TABLE lhmn_t (id INT PRIMARY KEY, city TEXT, pin TEXT)")),
        of("lhmn_t", ddl(4, "ALTER TABLE lhmn_t RENAME COLUMN city TO town")),
        of("lhmn_t", debezium(5, NONE, json!({"id": 1, "town": "Oslo", "pin": "hunter2"}))),
        ddl(6, "RENAME TABLE t TO lhma_t, lhmn_t TO t"),
    ]);
    assert_eq!(home.shown("db.t"), ["id,town,start_date,end_date", "1,Oslo,02,-"]);
    assert!(!home.ok("query db.lhmn_t").contains("hunter2"));
    assert_eq!(home.rows("status").iter().filter(|it| it["type"] == "table").count(), 1);
}

#[test]
fn a_shard_closes_only_what_it_holds_under_whatever_name() {
    let config = "[tables.'all.t']\nsources = 'db\\.t_.'\ngrain = 'change'";
    let (row, count) = (json!({"id": 1, "v": "a"}), |home: &Home| {
        home.rows("query all.t --as-of 2024-03-20").len()
    });
    let insert = |shard, day| at(shard, day, NONE, row.clone()).debezium();
    let home = Home::with_config(config);
    home.ingest(&[insert("t_0", 2), insert("t_1", 3), of("t_0", ddl(4, "TRUNCATE t_0"))]);
    home.ingest(&[of("t_1", ddl(5, "RENAME TABLE t_1 TO t_2"))]);
    assert_eq!((home.versions("all.t").len(), count(&home)), (1, 1));
    home.ingest(&[at("t_2", 6, row.clone(), NONE).debezium()]);
    assert_eq!(count(&home), 0);

    // One transaction takes it out of one and puts it in the other.
    let home = Home::with_config(config);
    let moved = Change { position: 4001, ..at("t_1", 4, NONE, row.clone()) };
    home.write(
        "in",
        lines(&[insert("t_0", 2), at("t_0", 4, row.clone(), NONE).debezium(), moved.debezium()]),
    );
    home.ok("ingest in --key id");
    assert_eq!((home.versions("all.t").len(), count(&home)), (1, 1));
}

#[test]
fn ddl_finds_its_table_in_any_letter_case_from_one_run_to_the_next() {
    let home = Home::new();
    let row = |day, id| at("orders", day, NONE, json!({"id": id})).maxwell();
    home.feed(&[canal_ddl(1, "Orders", "CREATE TABLE Orders (id INT PRIMARY KEY)")]);
    home.feed(&[row(2, 1)]);
    home.feed(&[canal_ddl(1, "Orders", "CREATE TABLE Orders (id INT PRIMARY KEY)")]);
    home.feed(&[canal_ddl(4, "ORDERS", "TRUNCATE DB.ORDERS"), row(5, 2)]);
    // Only a server that minds case can make another.
    home.feed(&[canal_ddl(6, "Orders", "CREATE TABLE Orders (id INT PRIMARY KEY)")]);
    home.feed(&[canal_ddl(7, "Orders", "TRUNCATE Orders")]);
    assert_eq!(home.versions("db.orders"), ["1,02,03", "2,05,-"]);
}

#[test]
fn a_new_key_that_stood_beside_the_old_one_is_not_taken_for_its_new_name() {
    let (old, both) = (json!({"id": 1}), json!({"id": 1, "uid": "a"}));
    let rows = [
        keyed("cdc.db.t", "id", debezium(2, NONE, old.clone())),
        keyed("cdc.db.t", "id", debezium(3, json!({"id": 1, "uid": null}), both)),
        keyed("cdc.db.t", "uid", debezium(6, json!({"uid": "a"}), NONE)),
    ];
    let home = Home::new();
    home.feed(&rows);
    home.feed(&[ddl(4, "ALTER TABLE t DROP id, ADD PRIMARY KEY (uid)")]);
    assert_eq!(home.versions("db.t"), ["1,\\N,02,02", "1,a,03,03", "\\N,a,04,05"]);
    assert_eq!(home.doubts(), [""; 0]);
}

#[test]
fn a_columns_default_goes_with_it_or_with_its_table() {
    let again = "CREATE TABLE t (id INT PRIMARY KEY)";
    for statements in [
        ["DROP TABLE t", again],
        ["RENAME TABLE t TO u", again],
        ["TRUNCATE t", "ALTER TABLE t DROP v"],
    ] {
        let home = Home::new();
        home.feed(&[
            ddl(1, "CREATE TABLE t (id INT PRIMARY KEY)"),
            debezium(2, NONE, json!({"id": 1})),
            ddl(3, "ALTER TABLE t ADD v INT DEFAULT 3"),
            ddl(4, statements[0]),
            ddl(5, statements[1]),
            debezium(6, NONE, json!({"id": 2})),
        ]);
        assert_eq!(home.versions("db.t"), ["1,3,02,03", "2,\\N,06,-"]);
    }
}

#[test]
fn a_dump_without_headers_pairs_the_halves_of_a_change_of_key() {
    let record = |partition: u64, change: Change| {
        let mut record = keyed(&format!("cdc.db.{}", change.table), "id", change.debezium());
        record["partition"] = partition.into();
        record
    };
    let rows = family().into_iter().take(4).map(|change| record(0, change));
    let halves = [
        record(0, at("p", 4, json!({"id": 1}), NONE)),
        record(1, at("p", 4, NONE, json!({"id": 9}))),
    ];
    for order in [[0, 1], [1, 0]] {
        let home = Home::new();
        home.feed(&Vec::from_iter([ddl(1, CHILD)].into_iter().chain(rows.clone())));
        order.iter().for_each(|&half| home.feed(&halves[half..=half]));
        assert_eq!(home.versions("db.c"), ["1,1,03,03", "1,9,04,-", "2,2,03,-"]);
    }
}

#[test]
fn only_innodb_cascades_and_a_black_hole_is_a_doubt() {
    let home = Home::new();
    let child = canal_ddl(1, "c", &format!("{CHILD} ENGINE = MyISAM"));
    home.ingest(&Vec::from_iter([child].into_iter().chain(family().iter().map(Change::canal))));
    assert_eq!(home.versions("db.c"), ["1,1,03,-", "2,2,03,-"]);
    assert_eq!(home.doubts(), [""; 0]);
    home.ingest(&[canal_ddl(7, "c", "ALTER TABLE c ENGINE=BLACKHOLE")]);
    assert_eq!(home.doubts().len(), 1);
}

#[test]
fn a_copy_made_by_hand_under_a_tools_name_is_a_doubt() {
    for (create, doubts) in [("_t_new LIKE t", 1), ("`db`.`_t_new` (id INT PRIMARY KEY)", 0)] {
        let home = Home::new();
        home.feed(&[
            ddl(1, "CREATE TABLE t (id INT PRIMARY KEY)"),
            debezium(2, NONE, json!({"id": 1})),
            ddl(3, &format!("CREATE TABLE {create}")),
            ddl(4, "RENAME TABLE t TO _t_old, _t_new TO t"),
        ]);
        assert_eq!(home.doubts().len(), doubts, "{create}");
    }
}
