//! `changes --by transaction`, `revert` and `repair`, through the binary.

use serde_json::{Value, json};

use crate::common::Home;
use crate::common::events::Change;
use crate::rig::{NONE, change, ddl, debezium, of, snapshot};

const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

/// Each day has one transaction, whose GTID has its number.
fn did(day: u64, table: &str, before: Value, after: Value) -> Value {
    let mut message = of(table, debezium(day, before, after));
    message["source"]["gtid"] = format!("{UUID}:{day}").into();
    message
}

fn row(id: u64, v: &str, w: &str) -> Value {
    json!({"id": id, "v": v, "w": w})
}

fn revert(home: &Home, day: u64, flags: &str) -> Vec<Value> {
    home.rows(&format!("revert --transaction {UUID}:{day} {flags}"))
}

fn repair(home: &Home, day: u64, flags: &str) -> Vec<String> {
    let script = home.ok(&format!("repair --transaction {UUID}:{day} {flags}"));
    let changes =
        |line: &&str| ["INSERT", "UPDATE", "DELETE"].iter().any(|it| line.starts_with(it));
    script.lines().filter(changes).map(String::from).collect()
}

/// On day 2, one row is spoilt, one deleted and one inserted.
fn incident(config: &str) -> Home {
    let home = Home::with_config(config);
    home.ingest(&[
        did(1, "t", NONE, row(1, "a", "x")),
        did(1, "t", NONE, row(2, "b", "x")),
        did(2, "t", row(1, "a", "x"), row(1, "bad", "bad")),
        did(2, "t", row(2, "b", "x"), NONE),
        did(2, "t", NONE, row(3, "bad", "bad")),
    ]);
    home
}

#[test]
fn the_plan_lists_the_rows_that_were_changed_afterwards() {
    let home = incident("");
    home.ingest(&[
        did(3, "t", row(1, "bad", "bad"), row(1, "bad", "y")),
        did(4, "t", NONE, row(2, "b", "x")),
        did(5, "t", row(3, "bad", "bad"), row(3, "c", "bad")),
    ]);
    let before = home.versions("db.t");
    let plan = revert(&home, 2, "--dry-run");
    assert_eq!(home.versions("db.t"), before);
    let counts = ["changes_reverted", "rows_hit", "rows_changed_afterwards"].map(|it| &plan[0][it]);
    assert_eq!(counts, [3, 3, 2]);
    let listed = plan[1..].iter().map(|it| json!([it["key"], it["changed_afterwards"], it["by"]]));
    assert_eq!(
        Vec::from_iter(listed),
        [json!(["1", "w", format!("{UUID}:3")]), json!(["3", "v", format!("{UUID}:5")])]
    );
    revert(&home, 2, "--yes");
    assert_eq!(home.versions("db.t"), ["1,a,x,01,02", "1,a,y,03,-", "2,b,x,01,-"]);
    assert!(home.refused(&format!("revert --transaction {UUID}:2 --yes")).contains("already"));
    // The row that was put back, and the one that is in use, need no statement.
    assert_eq!(
        repair(&home, 2, ""),
        [
            "UPDATE `db`.`t` SET `v` = 'a' WHERE `id` = 1 AND (CAST(CONVERT(`v` USING utf8mb4) AS BINARY) <=> 'bad');"
        ]
    );
}

#[test]
fn a_table_whose_part_arrives_later_loses_it_too() {
    let home = incident("");
    home.ingest(&[did(1, "u", NONE, row(1, "a", "x"))]);
    revert(&home, 2, "--yes");
    home.ingest(&[did(2, "u", row(1, "a", "x"), NONE), did(2, "new", NONE, row(1, "bad", "x"))]);
    assert_eq!(home.versions("db.u"), ["1,a,x,01,-"]);
    assert!(home.versions("db.new").is_empty());
    home.ok("verify --deep");
    assert_eq!(home.rows("undo --yes").len(), 3);
    assert_eq!(home.versions("db.u"), ["1,a,x,01,01"]);
}

#[test]
fn a_span_can_be_narrowed_to_columns_and_rows() {
    let span = "--from 2024-03-02 --to 2024-03-02 --yes";
    for (flags, expected) in [
        ("--column V", &["1,a,x,01,01", "1,a,bad,02,-", "2,b,x,01,01", "3,bad,bad,02,-"][..]),
        ("--where id>1", &["1,a,x,01,01", "1,bad,bad,02,-", "2,b,x,01,-"]),
        ("--where v='a'", &["1,a,x,01,-", "2,b,x,01,01", "3,bad,bad,02,-"]),
    ] {
        let home = incident("");
        home.ok(&format!("revert db.t {span} {flags}"));
        assert_eq!(home.versions("db.t"), expected, "{flags}");
    }
    let home = incident("");
    for (line, cause) in [
        (format!("revert {span}"), "--all"),
        (format!("revert db.t {span} --column id"), "part of the key"),
        (format!("revert db.t {span} --column vv"), "did you mean v?"),
        (format!("revert db.t {span} --where vv=1"), "did you mean v?"),
        (format!("revert db.t {span} --where id=9"), "no insert, update or delete"),
        ("revert db.t --from 2024-03-02 --to 2999-01-01 --yes".into(), "in the future"),
        (format!("revert --transaction {UUID}:9 --yes"), "no change of the transaction"),
    ] {
        assert!(home.refused(&line).contains(cause), "{line}");
    }
    assert!(home.rows("log").is_empty());
}

#[test]
fn an_id_that_is_used_again_must_be_told_apart() {
    let home = Home::new();
    let sent = |day, before, after| {
        let mut message = change(day, before, after).maxwell();
        message["xid"] = 7.into();
        message
    };
    home.ingest(&[sent(1, NONE, row(1, "a", "x")), sent(9, row(1, "a", "x"), row(1, "bad", "x"))]);
    let listed = home.rows("changes db.t --by transaction");
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it["transaction"])), ["7", "7"]);
    assert!(home.refused("revert --transaction 7 --yes").contains("several transactions"));
    home.ok("revert --transaction 7 --from 2024-03-09 --to 2024-03-09 --yes");
    assert_eq!(home.versions("db.t"), ["1,a,x,01,-"]);
}

#[test]
fn the_largest_transactions_come_with_samples_and_without_repeats() {
    let home = incident("");
    home.ok("ingest events.jsonl");
    revert(&home, 2, "--column v --yes");
    let largest = home.rows("changes --all --by transaction --largest 1 --samples 2");
    let [only] = &largest[..] else { panic!("{largest:?}") };
    assert_eq!(
        ["changes", "inserts", "updates", "deletes", "reverted"].map(|it| &only[it]),
        [3, 1, 1, 1, 1]
    );
    assert_eq!(
        only["samples"],
        json!([
            {"op": "update", "key": "1", "before": {"v": "a", "w": "x"}, "after": {"v": "bad", "w": "bad"}},
            {"op": "delete", "key": "2", "before": row(2, "b", "x"), "after": null},
        ])
    );
}

#[test]
fn a_revert_follows_its_rows_through_ddl() {
    let home = incident("");
    home.ingest(&[
        ddl(3, "ALTER TABLE t RENAME COLUMN v TO town, MODIFY w CHAR(2)"),
        ddl(4, "RENAME TABLE t TO u"),
        did(
            5,
            "u",
            json!({"id": 1, "town": "bad", "w": "ba"}),
            json!({"id": 1, "town": "bad", "w": "y"}),
        ),
    ]);
    let plan = revert(&home, 2, "--yes");
    assert_eq!((&plan[2]["table"], &plan[2]["key"]), (&json!("db.u"), &json!("1")));
    assert_eq!(home.versions("db.u"), ["1,a,x,01,04", "1,a,y,05,-", "2,b,x,01,-"]);
    assert_eq!(home.versions("db.t"), ["1,a,x,01,03", "2,b,x,01,03"]);
    let script = repair(&home, 2, "");
    assert!(
        script.len() == 3
            && script.iter().all(|it| it.contains("`db`.`u`") && it.contains("`town`"))
    );
}

#[test]
fn each_shard_is_repaired_under_its_own_name() {
    let home = Home::with_config("[tables.'db.t']\nsources = 'db\\.t_\\d'");
    home.ingest(&[
        did(1, "t_0", NONE, row(1, "a", "x")),
        did(1, "t_1", NONE, row(2, "b", "x")),
        did(2, "t_0", row(1, "a", "x"), NONE),
        did(2, "t_1", row(2, "b", "x"), row(2, "bad", "x")),
    ]);
    revert(&home, 2, "--yes");
    assert_eq!(home.versions("db.t"), ["1,a,x,01,-", "2,b,x,01,-"]);
    let script = repair(&home, 2, "");
    assert!(
        script[0].starts_with("UPDATE `db`.`t_1`")
            && script[1].starts_with("INSERT INTO `db`.`t_0`")
    );
}

#[test]
fn a_snapshot_ends_a_revert_but_the_source_still_needs_its_repair() {
    let home = Home::new();
    home.ingest(&[
        did(1, "t", NONE, json!({"id": 1, "v": "good"})),
        did(2, "t", json!({"id": 1, "v": "good"}), json!({"id": 1, "v": "a"})),
    ]);
    revert(&home, 2, "--yes");
    home.ingest(&snapshot(5, "t", [1]));
    assert_eq!(home.versions("db.t"), ["1,good,01,04", "1,a,05,-"]);
    assert!(repair(&home, 2, "")[0].contains("SET `v` = 'good'"));
}

#[test]
fn one_repair_goes_back_through_an_earlier_revert_of_the_same_column() {
    let home = incident("");
    home.ingest(&[did(3, "t", row(1, "bad", "bad"), row(1, "worse", "bad"))]);
    revert(&home, 2, "--yes");
    let script = repair(&home, 3, "");
    assert!(
        script.len() == 1
            && script[0].contains("SET `v` = 'a' WHERE")
            && script[0].contains("'worse'")
    );
}

#[test]
fn a_later_skip_does_not_lift_a_revert() {
    let home = incident("");
    revert(&home, 2, "--yes");
    home.ingest(&[
        did(3, "t", row(1, "bad", "bad"), row(1, "worse", "bad")),
        did(4, "t", row(1, "worse", "bad"), row(1, "worse", "y")),
    ]);
    home.ok("rewind db.t --to 2024-03-02 --yes");
    home.ok("resume db.t --skip 2024-03-03..2024-03-03 --yes");
    assert_eq!(home.versions("db.t --key 1"), ["1,a,x,01,03", "1,a,y,04,-"]);
}

#[test]
fn a_repair_writes_no_value_that_is_not_held() {
    let home = incident("[tables.'db.t']\nexclude = ['w']");
    let refused = home.attempt(&format!("repair --transaction {UUID}:2"));
    assert_eq!((refused.status, &*refused.stdout), (Some(1), ""));
    assert!(refused.stderr.contains("the row 2 of db.t needs a value for w"), "{}", refused.stderr);
    assert!(
        repair(&home, 2, "--leave-out w")[1]
            .starts_with("INSERT INTO `db`.`t` (`id`, `v`) SELECT 2, 'b'")
    );
    let narrowed = home.attempt(&format!("repair --transaction {UUID}:2 --where id=1"));
    assert!(
        narrowed.stdout.contains("UPDATE") && narrowed.stderr.contains("nothing is known of w")
    );
}

#[test]
fn a_revert_outlasts_the_deltas_and_thinning() {
    let home = incident("backup.retain = '0s'");
    home.ingest(&[
        did(3, "t", row(1, "bad", "bad"), row(1, "c", "bad")),
        did(3, "t", row(1, "c", "bad"), row(1, "bad", "bad")),
    ]);
    home.ok("checkpoint create");
    revert(&home, 2, "--yes");
    let expected = ["1,a,x,01,02", "1,bad,x,03,-", "2,b,x,01,-"];
    assert_eq!(home.versions("db.t"), expected);
    home.write("zipper.toml", "backup.retain = '0s'\nhistory.keep_changes = '0s'");
    home.ok("checkpoint create");
    assert_eq!(home.versions("db.t"), expected);
    assert!(home.refused(&format!("revert --transaction {UUID}:3 --yes")).contains("thinned"));
}

#[test]
fn a_rebuild_keeps_what_a_condition_goes_by() {
    let home = incident("");
    home.ok("revert db.t --from 2024-03-02 --to 2024-03-02 --where w='bad' --yes");
    home.write("zipper.toml", "[tables.'db.t']\nexclude = ['w']");
    assert!(home.refused("rebuild db.t --grain change --yes").contains("now excluded"));
    assert_eq!(home.versions("db.t"), ["1,a,01,-", "2,b,01,01"]);
}

#[test]
fn a_mask_outlasts_a_change_of_primary_key() {
    let home = Home::new();
    let keyed = |column, message| crate::rig::keyed("cdc", column, message);
    let row = |v, w| json!({"id": 1, "code": 7, "v": v, "w": w});
    home.feed(&[
        keyed("id", did(1, "t", NONE, row("a", "x"))),
        keyed("id", did(2, "t", row("a", "x"), row("bad", "x"))),
        keyed("databaseName", ddl(3, "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (code)")),
        keyed("code", did(4, "t", row("bad", "x"), row("bad", "y"))),
    ]);
    revert(&home, 2, "--yes");
    let values = home.rows("query db.t").into_iter().map(|it| json!([it["v"], it["w"]]));
    assert_eq!(Value::from_iter(values), json!([["a", "x"], ["a", "x"], ["a", "y"]]));
    assert!(home.refused(&format!("repair --transaction {UUID}:2")).contains("primary key"));
}

/// On day 2, an UPDATE gives row 1 the key 9, and changes row 2.
fn change_of_key(form: fn(&Change) -> Value) -> Home {
    let (home, [a, b]) = (Home::new(), [row(1, "a", "x"), row(2, "b", "x")]);
    let moved = match form(&change(2, a.clone(), NONE)).get("op") {
        Some(_) => vec![change(2, a.clone(), NONE), change(2, NONE, row(9, "a", "x"))],
        None => vec![change(2, a.clone(), row(9, "a", "x"))],
    };
    let other = Change { position: 2001, ..change(2, b.clone(), row(2, "bad", "x")) };
    let all = [vec![change(1, NONE, a), change(1, NONE, b)], moved, vec![other]].concat();
    home.ingest(&Vec::from_iter(all.iter().map(form)));
    home
}

#[test]
fn a_condition_takes_both_halves_of_a_change_of_key() {
    for form in [Change::debezium, Change::canal, Change::maxwell] {
        for id in [1, 9] {
            let home = change_of_key(form);
            home.ok(&format!(
                "revert db.t --from 2024-03-02 --to 2024-03-02 --where id={id} --yes"
            ));
            assert_eq!(home.versions("db.t"), ["1,a,x,01,-", "2,b,x,01,01", "2,bad,x,02,-"]);
            home.ok("verify --deep");
        }
    }
}

#[test]
fn a_row_that_moved_away_afterwards_is_listed() {
    let (home, bad) = (Home::new(), row(1, "bad", "x"));
    let changes = [
        change(1, NONE, row(1, "a", "x")),
        change(2, row(1, "a", "x"), bad.clone()),
        change(3, bad, row(9, "bad", "x")),
    ];
    home.ingest(&changes.each_ref().map(Change::canal));
    let plan = home.rows("revert db.t --from 2024-03-02 --to 2024-03-02 --dry-run");
    assert_eq!((&plan[0]["rows_changed_afterwards"], &plan[1]["key"]), (&json!(1), &json!("1")));
}

#[test]
fn a_table_that_a_condition_passes_over_is_named() {
    let home = incident("");
    home.ingest(&[did(2, "u", NONE, json!({"id": 1, "n": 1}))]);
    let ran = home.attempt(&format!("revert --transaction {UUID}:2 --where v='bad' --yes"));
    assert!(ran.status == Some(0) && ran.stderr.contains("db.u"), "{}", ran.stderr);
    assert_eq!(home.versions("db.u"), ["1,1,02,-"]);
    assert!(home.refused(&format!("repair --transaction {UUID}:2 --leave-out vv")).contains("vv"));
}
