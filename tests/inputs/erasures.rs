//! `erase`, wherever a table's life has put a row.

use serde_json::{Value, json};

use crate::common::events::{Change, millis};
use crate::common::{Home, lines};
use crate::rig::{NONE, change, ddl, debezium, keyed, of, snapshot};

pub const SECRET: &str = "+47 555 0199";
const BACKUP: &str = "backup.url = 'backup'\n";
const OTHER: [&str; 2] = ["2,a,01,01", "2,b,02,-"];

fn row(id: u64, v: &str) -> Value {
    json!({"id": id, "v": v})
}

fn two_rows() -> Vec<Change> {
    vec![
        change(1, NONE, row(1, SECRET)),
        change(1, NONE, row(2, "a")),
        change(2, row(1, SECRET), row(1, "moved")),
        change(2, row(2, "a"), row(2, "b")),
    ]
}

fn home_with(config: &str, more: &[Value]) -> Home {
    let home = Home::with_config(&format!("{BACKUP}{config}"));
    home.ingest(&[&Vec::from_iter(two_rows().iter().map(Change::debezium)), more].concat());
    home.ok("checkpoint create");
    home
}

/// Returns the receipt.
#[track_caller]
fn erase(home: &Home, arguments: &str) -> Value {
    assert!(!home.holders(SECRET).is_empty());
    let receipt = home.rows(&format!("erase {arguments} --yes")).pop().unwrap();
    home.assert_gone(SECRET);
    home.ok("verify --deep");
    receipt
}

#[test]
fn the_plan_changes_nothing_and_the_receipt_names_the_places() {
    let home = home_with("", &[]);
    let plan = home.rows("erase db.t --key 1 --key 7 --dry-run").remove(0);
    assert_eq!(["keys", "keys_found", "versions", "changes"].map(|it| &plan[it]), [2, 1, 2, 2]);
    let asked = home.refused("erase db.t --key 1 --key 7");
    assert!(asked.contains("--yes") && asked.contains("no history of the key 7"), "{asked}");
    assert_eq!(home.versions("db.t").len(), 4);
    let receipt = erase(&home, "db.t --key 1 --key 7");
    assert_eq!(receipt["versions"], 2);
    assert!(receipt["cleaned"].as_str().unwrap().contains("the backup in"));
    assert!(receipt["not_reached"].as_str().unwrap().contains("topics"));
    assert_eq!(home.versions("db.t"), OTHER);
    assert!(home.rows("changes db.t").iter().all(|it| it["key"] == "2"));
    home.refused("undo --yes");
}

#[test]
fn no_repeat_snapshot_or_extract_brings_it_back_but_a_new_row_is_kept() {
    for form in [Change::debezium, Change::canal, Change::maxwell] {
        let (home, old) = (Home::new(), Vec::from_iter(two_rows().iter().map(form)));
        home.ingest(&old);
        erase(&home, "db.t --key 1");
        home.ingest(&old);
        home.ingest(&[form(&change(3, row(1, "moved"), row(1, SECRET)))]);
        home.write("old.csv", format!("id,v\n1,{SECRET}\n2,b\n"));
        home.ok("load db.t old.csv --date 2024-03-04");
        home.ingest(&[form(&change(5, row(1, SECRET), NONE))]);
        assert_eq!(home.versions("db.t"), OTHER);
        let new = [change(6, NONE, row(1, "new")), change(7, row(1, "new"), row(1, "newer"))];
        home.ingest(&[&Vec::from_iter(new.iter().map(form))[..], &old].concat());
        assert_eq!(home.versions("db.t --key 1"), ["1,new,06,06", "1,newer,07,-"]);
        home.assert_gone(SECRET);
        home.ok("verify --deep");
    }
    let home = home_with("", &[]);
    erase(&home, "db.t --key 1");
    home.ingest(&snapshot(3, "t", [1, 2]));
    assert!(home.versions("db.t --key 1").is_empty());
}

#[test]
fn a_key_that_is_personal_goes_too() {
    let (home, mail) = (Home::with_config(BACKUP), "kari@example.org");
    let rows =
        [mail, "ola@example.org"].map(|id| debezium(1, NONE, json!({"id": id, "v": SECRET})));
    home.ingest(&rows);
    home.ok("checkpoint create");
    assert!(home.holders(mail).iter().any(|file| file.contains("checkpoints/files")));
    home.write("keys.csv", format!("note;ID\nby post;{mail}\n"));
    home.ok("erase db.t --keys keys.csv --yes");
    home.ingest(&rows);
    home.assert_gone(mail);
    assert!(!home.ok("log --format jsonl").contains(mail));
    assert_eq!(home.versions("db.t").len(), 1);
}

#[test]
fn the_sql_that_changed_it_goes_and_other_sql_stays() {
    let told = |day, id, v: &str| {
        let mut message = debezium(day, row(id, "b"), row(id, v));
        message["source"]["query"] = format!("UPDATE t SET v = '{v}' WHERE id = {id}").into();
        message
    };
    let home = home_with("", &[told(3, 1, SECRET), told(4, 2, "c")]);
    erase(&home, "db.t --key 1");
    home.ingest(&[told(3, 1, SECRET)]);
    home.assert_gone(SECRET);
    assert!(home.ok("changes db.t --format jsonl").contains("SET v = 'c'"));
}

#[test]
fn dead_letters_that_may_hold_it_go() {
    let home = home_with("", &[]);
    let far =
        |id, v| Change { millis: millis("2124-03-01T00:00:00"), ..change(3, NONE, row(id, v)) };
    let cut = |id, v| format!("{{\"after\":{{\"id\":{id},\"v\":\"{v}\",\n");
    let whole = lines(&[far(1, SECRET).debezium(), far(2, "stays").debezium()]);
    home.write("bad", [whole, cut(1, SECRET), cut(2, "stays")].concat());
    assert_eq!(home.attempt("ingest bad").status, Some(5));
    assert_eq!(erase(&home, "db.t --key 1")["dead_letters"], 2);
    assert_eq!(home.rows("dead-letters list").len(), 2);
    home.attempt("ingest bad");
    home.assert_gone(SECRET);
    assert!(!home.holders("stays").is_empty());
}

#[test]
fn a_held_a_dropped_and_a_rebuilt_table_lose_it() {
    for (before, after) in [
        ("rewind db.t --to 2024-03-01", "resume db.t"),
        ("rewind db.t --to 2024-03-01 --method replay", "undo"),
        ("revert db.t --from 2024-03-02 --to 2024-03-02", "undo"),
        ("drop db.t", "undo"),
        ("rebuild db.t --grain change", "undo"),
    ] {
        let home = home_with("", &[]);
        home.ok(&format!("{before} --yes"));
        erase(&home, "db.t --key 1");
        home.ok(&format!("{after} --yes"));
        assert_eq!(home.versions("db.t"), OTHER, "{before}");
        home.ok("ingest events.jsonl");
        home.assert_gone(SECRET);
        home.ok("verify --deep");
    }
}

#[test]
fn it_goes_under_every_name_of_the_table() {
    for name in ["db.t", "db.u"] {
        let later = of("u", debezium(4, row(1, "moved"), row(1, SECRET)));
        let home = home_with("", &[ddl(3, "RENAME TABLE t TO u"), later]);
        erase(&home, &format!("{name} --key 1"));
        home.ok("ingest events.jsonl");
        home.assert_gone(SECRET);
        assert_eq!(home.versions("db.u"), OTHER);
        assert!(home.versions("db.t --key 1").is_empty());
    }
}

#[test]
fn it_goes_under_every_primary_key() {
    let row = |id: u64, v: &str| json!({"id": id, "code": id * 10, "v": v});
    let events = [
        keyed("cdc", "id", debezium(1, NONE, row(1, SECRET))),
        keyed("cdc", "id", debezium(1, NONE, row(2, "a"))),
        keyed(
            "cdc",
            "databaseName",
            ddl(3, "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (code)"),
        ),
        keyed("cdc", "code", debezium(4, row(1, SECRET), row(1, "moved"))),
    ];
    for key in ["code\n10", "id\n1"] {
        let home = Home::new();
        home.feed(&events);
        home.write("keys.csv", key);
        erase(&home, "db.t --keys keys.csv");
        home.feed(&events);
        home.assert_gone(SECRET);
        let rows = home.rows("query db.t");
        assert!(!rows.is_empty() && rows.iter().all(|it| it["id"] == 2), "{rows:?}");
    }
}

/// On day 3, an UPDATE gives row 1 the key 9.
fn move_of_key() -> [Vec<Value>; 3] {
    let moved = change(3, row(1, "moved"), row(9, "moved"));
    let halves = [debezium(3, row(1, "moved"), NONE), debezium(3, NONE, row(9, "moved"))];
    let all = |form: fn(&Change) -> Value, last: &[Value]| {
        [&Vec::from_iter(two_rows().iter().map(form)), last].concat()
    };
    [
        all(Change::canal, &[moved.canal()]),
        all(Change::maxwell, &[moved.maxwell()]),
        all(Change::debezium, &halves),
    ]
}

#[test]
fn it_goes_under_a_key_that_an_update_took_from_it() {
    for (events, retain) in move_of_key().iter().flat_map(|it| [(it, "35d"), (it, "0s")]) {
        let home = Home::with_config(&format!("backup.retain = '{retain}'"));
        home.ingest(events);
        home.ok("checkpoint create");
        assert_eq!(erase(&home, "db.t --key 9")["former_keys"], 1);
        home.ingest(events);
        home.assert_gone(SECRET);
        assert_eq!(home.versions("db.t"), OTHER);
    }
}

#[test]
fn a_former_key_that_another_row_has_had_is_left_and_named() {
    let ([events, ..], home) = (move_of_key(), Home::new());
    home.ingest(&[events, vec![change(5, NONE, row(1, "another")).canal()]].concat());
    let ran = home.attempt("erase db.t --key 9 --yes");
    assert!(ran.stderr.contains("have had the key 1"), "{}", ran.stderr);
    assert!(home.versions("db.t --key 1").contains(&"1,another,05,-".into()));
}

#[test]
fn a_delete_and_an_insert_of_other_rows_are_no_change_of_key() {
    let home = home_with("", &[debezium(3, row(2, "b"), NONE), debezium(3, NONE, row(9, "new"))]);
    home.ok("erase db.t --key 9 --yes");
    assert_eq!(home.versions("db.t --key 2"), ["2,a,01,01", "2,b,02,02"]);
}

#[test]
fn its_children_still_go_with_its_delete() {
    let create = "CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE)";
    let child = of("c", debezium(2, NONE, json!({"id": 5, "p": 1})));
    let delete = [debezium(4, row(1, SECRET), NONE)];
    for is_deleted_first in [true, false] {
        let home = home_with("", &[ddl(1, create), child.clone()]);
        home.ingest(if is_deleted_first { &delete } else { &[] });
        erase(&home, "db.t --key 1");
        home.ingest(&delete);
        home.assert_gone(SECRET);
        assert_eq!(home.versions("db.c"), ["5,1,02,03"]);
        assert_eq!(home.versions("db.t"), OTHER);
        home.ok("verify --deep");
    }
}

#[test]
fn it_goes_from_every_shard() {
    let home = Home::with_config("[tables.'db.t']\nsources = 'db\\.t_\\d'");
    home.ingest(&[
        of("t_0", debezium(1, NONE, row(1, SECRET))),
        of("t_0", debezium(2, row(1, SECRET), NONE)),
        of("t_1", debezium(2, NONE, row(1, SECRET))),
        of("t_1", debezium(2, NONE, row(2, "a"))),
    ]);
    erase(&home, "db.t --key 1");
    home.ok("ingest events.jsonl");
    home.assert_gone(SECRET);
    assert_eq!(home.versions("db.t"), ["2,a,02,-"]);
}

#[test]
fn a_request_that_cannot_be_read_changes_nothing() {
    let home = home_with("", &[]);
    for (file, cause) in
        [("name\nKari\n", "id"), ("id,name\n1,Kari\n,Ola\n", "line 3"), ("id\n", "no keys")]
    {
        home.write("keys.csv", file);
        let message = home.refused("erase db.t --keys keys.csv --yes");
        assert!(message.contains(cause), "{message}");
    }
    assert!(home.refused("erase db.tt --key 1 --yes").contains("db.t?"));
    assert_eq!(home.versions("db.t").len(), 4);
}

#[test]
fn it_stays_out_of_a_name_or_a_key_that_the_table_is_given_later() {
    let late = |day, after| debezium(day, row(1, SECRET), after);
    let rekey = ddl(3, "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (v)");
    for (table, column, statement) in
        [("u", "id", ddl(3, "RENAME TABLE t TO u")), ("t", "v", rekey)]
    {
        for is_one_commit in [true, false] {
            let home = Home::new();
            home.feed(&Vec::from_iter(
                two_rows().iter().map(|it| keyed("cdc", "id", it.debezium())),
            ));
            erase(&home, "db.t --key 1");
            let rows = [late(4, row(1, SECRET)), late(5, NONE)]
                .map(|it| keyed("cdc", column, of(table, it)));
            let all = [&[keyed("cdc", "databaseName", statement.clone())][..], &rows].concat();
            all.chunks(if is_one_commit { 3 } else { 1 }).for_each(|it| home.feed(it));
            home.assert_gone(SECRET);
            assert!(home.rows(&format!("query db.{table}")).iter().all(|it| it["id"] == 2));
        }
    }
}

#[test]
fn a_row_that_lives_on_under_the_former_name_is_not_erased_unasked() {
    let rotation = [ddl(3, "RENAME TABLE t TO u"), ddl(4, "CREATE TABLE t LIKE u")];
    let home = home_with("", &[&rotation[..], &[debezium(5, NONE, row(1, "another"))]].concat());
    assert!(home.refused("erase db.u --key 1 --yes").contains("erase it from db.t"));
    home.write("zipper.toml", format!("{BACKUP}[tables.'db.u']\nexclude = ['v']"));
    assert!(home.refused("purge db.u --yes").contains("db.t, which keeps the values of v"));
    assert_eq!(erase(&home, "db.t --key 1")["versions"], 3);
}

#[test]
fn a_backup_that_was_not_configured_is_cleaned_once_it_is() {
    let home = home_with("", &[]);
    home.write("none.toml", "");
    home.ok("erase db.t --key 1 --yes --config none.toml");
    assert!(!home.holders(SECRET).is_empty());
    home.ingest(&[]);
    home.assert_gone(SECRET);
    home.ok("verify --deep");
}

#[test]
fn an_export_that_has_left_the_schedule_is_cleaned() {
    let home = home_with("export = { url = 'warehouse', tables = ['db.u'] }", &[]);
    home.ok("export db.t --out warehouse/db.t");
    assert!(home.holders(SECRET).iter().any(|file| file.starts_with("warehouse")));
    erase(&home, "db.t --key 1");
}

#[test]
fn a_table_that_has_lost_every_row_outlasts_a_rebuild() {
    let home = home_with("", &[]);
    erase(&home, "db.t --key 1 --key 2");
    home.ok("rebuild db.t --grain change --yes");
    home.ok("undo --yes");
    assert_eq!(home.shown("db.t"), ["id,v,start_date,end_date"]);
    home.ok("verify --deep");
}
