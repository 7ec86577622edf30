//! Snapshots, shards and table patterns.

use serde_json::json;

use crate::common::{Home, eventually};
use crate::rig::*;

fn open(home: &Home, table: &str) -> usize {
    home.versions(&format!("{table} --as-of 2024-03-31")).len()
}

fn snapshotted_again(config: &str, kept: u64) -> Home {
    let home = Home::with_config(config);
    home.ingest(&[snapshot(2, "t", 1..=4), snapshot(5, "t", 1..=kept)].concat());
    home
}

#[test]
fn a_second_snapshot_closes_what_it_lacks_and_opens_nothing() {
    assert_eq!(
        snapshotted_again("", 3).versions("db.t"),
        ["1,a,02,-", "2,a,02,-", "3,a,02,-", "4,a,02,04"]
    );
    assert_eq!(open(&snapshotted_again("[history]\nsnapshot_closes_keys = false", 3), "db.t"), 4);
}

#[test]
fn one_that_lacks_over_half_waits_for_the_operator() {
    for (decision, left) in [("accept", 1), ("ignore", 4)] {
        let home = snapshotted_again("", 1);
        assert_eq!(open(&home, "db.t"), 4);
        assert!(home.warnings()[0].contains("zipper snapshot accept db.t"));
        assert!(home.refused(&format!("snapshot {decision} db.t")).contains("--yes"));
        home.ok(&format!("snapshot {decision} db.t --yes"));
        assert_eq!((open(&home, "db.t"), home.warnings().len()), (left, 0));
    }
}

#[test]
fn the_service_judges_a_snapshot_across_partitions() {
    let broker = Broker::with(&[("cdc.db.t", 3)]);
    let send = |rows: Vec<_>| {
        rows.chunks(1).zip(0..).for_each(|(row, nth)| broker.send("cdc.db.t", nth % 3, row));
    };
    let home = Home::with_config("[tables.'db.t']\nkey = ['id']");
    send(snapshot(2, "t", 1..=9));
    send(snapshot(4, "t", 1..=7));
    let service = home.serve(&broker.flags());
    eventually("two keys to close", || {
        let rows = home.attempt("query db.t --format csv").stdout;
        (rows.matches("9999").count() == 7 && rows.matches("2024-03-03").count() == 2).then_some(())
    });
    send(snapshot(6, "t", 1..=2));
    eventually("the question", || home.warnings().pop());
    assert_eq!(open(&home, "db.t"), 7);
    home.ok("snapshot accept db.t --yes");
    assert_eq!(open(&home, "db.t"), 2);
    service.stop();
}

const SHARDS: &str = "[tables.'all.t']\nsources = 'db\\.t_\\d+'\n";

#[test]
fn each_shards_snapshot_has_its_own_verdict() {
    let home = Home::with_config(SHARDS);
    home.ingest(&[snapshot(2, "t_0", 1..=4), snapshot(2, "t_1", 5..=8)].concat());
    home.ingest(&[snapshot(5, "t_0", 1..=1), snapshot(5, "t_1", 5..=7)].concat());
    assert_eq!(open(&home, "all.t"), 7);
    home.ok("snapshot accept all.t --yes");
    assert_eq!(open(&home, "all.t"), 4);
}

#[test]
fn shards_that_share_a_key_are_a_doubt_and_told_apart_by_source() {
    let rows = [("t_0", 2, "a"), ("t_1", 3, "b")]
        .map(|(shard, day, v)| of(shard, debezium(day, NONE, json!({"id": 1, "v": v}))));
    let apart = ["1,a,db.t_0,02,-", "1,b,db.t_1,03,-"];
    let home = Home::with_config(SHARDS);
    home.ingest(&rows);
    assert!(home.doubts()[0].contains("zipper rebuild all.t --key _source,id"));
    home.ok("rebuild all.t --key _source,id --yes");
    assert_eq!(home.versions("all.t"), apart);
    assert_eq!(home.doubts(), [""; 0]);

    let home = Home::with_config(&format!("{SHARDS}key = ['_source', 'id']"));
    home.feed(&rows);
    assert_eq!(home.versions("all.t"), apart);
    home.feed(&[of("t_0", ddl(5, "TRUNCATE t_0"))]);
    assert_eq!(home.versions("all.t"), ["1,a,db.t_0,02,04", apart[1]]);
}

#[test]
fn patterns_choose_the_tables() {
    let home =
        Home::with_config("[history]\ninclude_tables = ['db\\.a.*']\nexclude_tables = ['.*_tmp']");
    home.ingest(
        &["a", "ab", "a_tmp", "ba"].map(|table| of(table, debezium(2, NONE, json!({"id": 1})))),
    );
    let status = home.rows("status");
    assert_eq!(
        Vec::from_iter(status.iter().filter_map(|row| row["table"].as_str())),
        ["db.a", "db.ab"]
    );
    assert_eq!(status[0]["outcomes"]["filtered"], 2);
}
