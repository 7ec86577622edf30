//! What puts a table in doubt, what that holds back, and what ends it.

use serde_json::{Value, json};

use crate::common::{Home, lines};
use crate::rig::{NONE, canal, ddl, debezium, keyed, of, snapshot};

fn doubted(sql: &str) -> Home {
    let home = Home::new();
    let row = |day, id| debezium(day, NONE, json!({"id": id, "v": "a"}));
    home.ingest(&[
        ddl(1, "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))"),
        row(2, 1),
        ddl(4, sql),
        row(7, 2),
    ]);
    home
}

fn state(home: &Home) -> (Value, Value) {
    let table = home.rows("status").swap_remove(1);
    (table["state"].clone(), table["complete_through"].clone())
}

#[test]
fn rows_that_change_unseen_hold_back_every_later_day() {
    for (sql, cause) in [
        ("ALTER TABLE t DROP PARTITION p0", "without any events"),
        ("ALTER TABLE t ADD made TIMESTAMP DEFAULT NOW()", "is an expression"),
        ("ALTER TABLE t MODIFY v DATE", "from varchar(9) to date"),
        ("ALTER TABLE t MODIFY id DECIMAL(4,1)", "the key column id"),
        ("ALTER TABLE t DROP PRIMARY KEY", "no primary key"),
        ("RENAME TABLE t TO _t_old", "no copy has taken its place"),
        (
            "ALTER TABLE t DROP PRIMARY KEY, ADD n INT NULL, ADD PRIMARY KEY (missing)",
            "no known value",
        ),
    ] {
        let home = doubted(sql);
        assert_eq!(state(&home), ("in doubt".into(), "2024-03-03".into()), "{sql}");
        home.ok("wait --all --day 2024-03-03");
        let refusal = home.refused("wait --all --day 2024-03-04");
        assert!(refusal.contains(cause) && refusal.contains("accept-doubt"), "{refusal}");
    }
}

#[test]
fn stating_every_row_again_ends_it_but_only_afterwards() {
    let home = doubted("ALTER TABLE t DROP PARTITION p0");
    home.write("rows.csv", "id,v\n1,a\n");
    home.ok("load db.t rows.csv --date 2024-03-03 --full");
    home.ok("load db.t rows.csv --date 2024-03-05");
    assert_eq!(state(&home).0, "in doubt");
    home.ok("load db.t rows.csv --date 2024-03-05 --full");
    assert_eq!(state(&home), ("live".into(), "2024-03-06".into()));

    for ending in [snapshot(8, "t", [1, 2]), vec![ddl(8, "TRUNCATE t")]] {
        let home = doubted("ALTER TABLE t DROP PARTITION p0");
        home.ingest(&ending);
        assert_eq!(state(&home).0, "live");
    }
}

#[test]
fn an_accepted_doubt_is_logged_and_stays_ended_through_repeats_and_rebuilds() {
    let sql = "ALTER TABLE t DROP PARTITION p0";
    let home = doubted(sql);
    home.ok("rebuild db.t --grain change --yes");
    home.refused("accept-doubt db.t");
    home.ok("accept-doubt db.t --reason empty");
    home.ingest(&[ddl(4, sql)]);
    home.ok("rebuild db.t --grain day --yes");
    assert_eq!(state(&home).0, "live");
    assert!(
        home.rows("log")
            .iter()
            .any(|it| it["command"] == "accept-doubt" && it["reason"] == "empty")
    );
    assert!(home.refused("accept-doubt db.t --reason again").contains("not in doubt"));
    home.ingest(&[ddl(8, sql)]);
    assert_eq!(state(&home).0, "in doubt");
    home.ok("verify --deep");
}

#[test]
fn a_doubt_goes_with_a_renamed_table_and_an_empty_one_has_none() {
    let home = doubted("ALTER TABLE t DROP PARTITION p0");
    home.ingest(&[ddl(8, "RENAME TABLE t TO u")]);
    let doubted = home.rows("status").into_iter().filter(|it| it["type"] == "doubt");
    assert_eq!(Vec::from_iter(doubted.map(|it| it["table"].clone())), ["db.u"]);

    let home = Home::new();
    home.ingest(&[
        ddl(1, "ALTER TABLE t ADD n INT AUTO_INCREMENT"),
        debezium(2, NONE, json!({"id": 1})),
    ]);
    assert_eq!(home.doubts(), [""; 0]);
}

#[test]
fn a_rolled_back_xa_transaction_may_have_been_in_any_table() {
    let (home, row) = (Home::new(), canal(2, NONE, json!({"id": 1}), &[]));
    let (mut other, mut rollback) = (row.clone(), row.clone());
    (other["table"], rollback["type"], rollback["data"]) = ("u".into(), "XAROLLBACK".into(), NONE);
    home.feed(&[row, other, rollback]);
    assert_eq!(home.doubts().iter().filter(|it| it.contains("rolled back")).count(), 2);
}

#[test]
fn a_second_server_is_not_read_until_sources_says_what_to_do_with_it() {
    let row = |v: &str| json!({"id": 1, "v": v});
    let sent = |topic, day, before, after| keyed(topic, "id", canal(day, before, row(after), &[]));
    let records = [
        sent("east", 1, NONE, "e1"),
        sent("west", 2, NONE, "w1"),
        sent("east", 3, row("e1"), "e2"),
        sent("west", 4, row("w1"), "w2"),
    ];
    for order in [[0, 1, 2, 3], [1, 3, 0, 2]] {
        let home = Home::new();
        home.write("in", lines(&order.map(|it| records[it].clone())));
        assert!(home.refused("ingest in").contains("sources = 'west:db\\.t'"));
        assert_eq!(home.versions("db.t"), ["1,e1,01,02", "1,e2,03,-"]);
        assert_eq!(home.rows("status")[1]["state"], "in doubt");
    }
    let home = Home::with_config("[tables.'west.t']\nsources = 'west:db\\.t'");
    home.feed(&records);
    assert_eq!(
        [home.versions("db.t"), home.versions("west.t")],
        [["1,e1,01,02", "1,e2,03,-"], ["1,w1,02,03", "1,w2,04,-"]]
    );

    // A topic that takes over from another is the same table.
    let home = Home::new();
    home.feed(&[records[0].clone(), sent("west", 2, row("e1"), "e2")]);
    assert_eq!((home.versions("db.t").len(), home.doubts().len()), (2, 0));
}

#[test]
fn a_warning_can_be_cleared_until_there_is_news() {
    let home = Home::with_config("[tables.'db.t']\nignore = ['typo']");
    let lost = |day| debezium(day, json!({"id": 1, "v": "unseen"}), json!({"id": 1, "v": day}));
    home.ingest(&[debezium(2, NONE, json!({"id": 1, "v": "a"})), lost(3)]);
    assert_eq!(home.warnings().len(), 2);
    home.ok("clear-warnings --all");
    assert_eq!(
        (home.warnings().len(), home.rows("status")[1]["lost_events"].clone()),
        (0, 0.into())
    );
    home.ingest(&[lost(4)]);
    assert_eq!(home.warnings().len(), 1);
}

#[test]
fn status_names_a_table_that_waits_for_its_key_and_speaks_in_the_tables_zone() {
    let home = Home::with_config("[history]\ntime_zone = 'Asia/Shanghai'");
    home.ingest(&[debezium(2, NONE, json!({"id": 1}))]);
    home.write("in", lines(&[of("u", debezium(2, NONE, json!({"id": 1})))]));
    home.refused("ingest in");
    let status = home.ok("status");
    assert!(
        status.contains("2024-03-02T20:00:00+08:00") && status.contains("waiting: db.u"),
        "{status}"
    );
}
