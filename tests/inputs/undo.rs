//! `undo` of a drop and of a rebuild, and of one table's operation.

use serde_json::json;

use crate::common::Home;
use crate::rig::{NONE, ddl, debezium, of};

const WHOLE: [&str; 2] = ["1,a,01,01", "1,b,02,-"];

fn two_tables(config: &str) -> Home {
    let home = Home::with_config(config);
    let [a, b] = ["a", "b"].map(|v| json!({"id": 1, "v": v}));
    let life = [debezium(1, NONE, a.clone()), debezium(2, a, b)];
    home.ingest(&[life.clone(), life.map(|it| of("u", it))].concat());
    home
}

#[test]
fn a_dropped_table_comes_back_with_what_has_arrived_since() {
    let home = two_tables("");
    home.ok("drop db.t --yes");
    assert!(home.refused("query db.t").contains("zipper undo --table db.t"));
    home.ingest(&[debezium(3, json!({"id": 1, "v": "b"}), json!({"id": 1, "v": "c"}))]);
    assert_eq!(home.versions("db.t"), ["1,c,03,-"]);
    home.ok("undo --yes");
    assert_eq!(home.versions("db.t"), ["1,a,01,01", "1,b,02,02", "1,c,03,-"]);
    assert_eq!(home.rows("changes db.t").len(), 3);
    home.ok("verify --deep");
}

#[test]
fn a_restore_to_a_time_before_a_drop_has_the_table() {
    let home = two_tables("backup.url = 'backup'");
    home.ok("drop db.t --yes");
    home.ok("checkpoint create");
    std::fs::remove_dir_all(home.path("zipper-data")).unwrap();
    home.ok("restore --from backup --to 2024-03-01");
    assert_eq!(home.versions("db.t"), ["1,a,01,-"]);
    home.ok("resume --all --yes");
    assert_eq!(home.versions("db.t"), WHOLE);
}

#[test]
fn a_dropped_table_is_gone_once_retention_has_passed() {
    let home = two_tables("backup.retain = '0s'");
    home.ingest(&[ddl(3, "RENAME TABLE u TO heir")]);
    home.ok("drop db.t db.u --yes");
    home.ok("checkpoint create");
    assert!(home.refused("undo --yes").contains("there is no"));
    assert_eq!(home.versions("db.heir"), WHOLE);
    home.ok("verify --deep");
}

#[test]
fn rebuilds_are_taken_back_in_order_with_the_operations_between_them() {
    let home = two_tables("");
    home.ok("rebuild --all --time-zone Pacific/Kiritimati --yes");
    home.ok("revert --all --from 2024-03-02T12:00:00Z --to 2024-03-02T12:00:00Z --yes");
    home.ok("rebuild db.t --grain change --yes");
    let undo = || {
        Vec::from_iter(
            home.rows("undo --yes").iter().map(|it| it["undoes"].to_string()[5..11].to_owned()),
        )
    };
    assert_eq!(undo(), ["rebuil"]);
    assert_eq!(home.versions("db.t"), ["1,a,02,-"]);
    assert_eq!(undo(), ["revert", "revert"]);
    assert_eq!(undo(), ["rebuil", "rebuil"]);
    assert_eq!([home.versions("db.t"), home.versions("db.u")], [WHOLE, WHOLE]);
    home.refused("undo --yes");
}

#[test]
fn one_table_can_take_back_its_own_newest_operation() {
    let home = two_tables("");
    home.ok("revert --all --from 2024-03-02 --to 2024-03-02 --yes");
    home.ok("rewind db.u --to 2024-03-01 --yes");
    assert!(home.attempt("undo --table db.t --yes").stderr.contains("stays in force for db.u"));
    assert_eq!(home.versions("db.t"), WHOLE);
    assert!(home.attempt("query db.u").stderr.contains("is held"));
    assert!(home.refused("undo --table db.tt --yes").contains("did you mean db.t?"));
}
