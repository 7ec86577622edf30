//! A key column that is renamed, dropped or excluded, or whose name another column takes.

use serde_json::{Value, json};

use crate::common::{Home, lines};
use crate::rig::*;
use crate::schemas::{in_any_order, row, statement};

#[test]
fn a_key_column_is_renamed() {
    in_any_order(
        &[
            row("id", 2, NONE, json!({"id": 1, "v": "a"})),
            statement(3, "ALTER TABLE t CHANGE id uid BIGINT"),
            row("uid", 4, json!({"uid": 1, "v": "a"}), json!({"uid": 1, "v": "b"})),
        ],
        &["uid,v,start_date,end_date", "1,a,02,03", "1,b,04,-"],
    );
}

#[test]
fn a_renamed_key_needs_neither_a_kafka_key_nor_one_run() {
    let home = Home::new();
    home.ingest(&[
        debezium(2, NONE, json!({"id": 1, "v": "a"})),
        ddl(3, "ALTER TABLE t RENAME COLUMN id TO uid"),
        debezium(4, json!({"uid": 1, "v": "a"}), json!({"uid": 1, "v": "b"})),
    ]);
    assert_eq!(home.versions("db.t"), ["1,a,02,03", "1,b,04,-"]);

    let home = Home::new();
    for (key, day) in [("id", 2), ("uid", 4), ("uid", 5)] {
        home.feed(&[row(key, day, NONE, json!({key: day}))]);
    }
    home.feed(&[statement(3, "ALTER TABLE t RENAME COLUMN id TO uid")]);
    assert_eq!(home.versions("db.t"), ["2,02,-", "4,04,-", "5,05,-"]);
}

#[test]
fn a_dropped_key_column_is_not_taken_for_a_renamed_one() {
    let home = Home::with_config("[tables.'db.t']\nkey = ['mail']");
    let rows =
        [row("id", 2, NONE, json!({"id": 1, "mail": "a"})), row("id", 4, NONE, json!({"id": 2}))];
    home.write("events", lines(&rows));
    assert!(home.refused("ingest events").contains("lacks db.t's key column mail"));
}

#[test]
fn excluding_a_key_column_by_any_of_its_names_is_refused_and_not_stored() {
    let home = Home::new();
    home.feed(&[
        row("id", 2, NONE, json!({"id": 1, "v": "a"})),
        statement(3, "ALTER TABLE t RENAME COLUMN id TO uid"),
        row("uid", 4, NONE, json!({"uid": 2, "v": "b"})),
    ]);
    let history = home.ok("query db.t");
    home.write("in", lines(&[row("uid", 5, NONE, json!({"uid": 3, "v": "c"}))]));
    for name in ["id", "UID"] {
        home.write("zipper.toml", format!("[tables.'db.t']\nexclude = ['v', '{name}']"));
        for line in ["query db.t", "ingest in", "rebuild db.t --yes"] {
            assert!(home.refused(line).contains(&format!("{name} is a key column of db.t")));
        }
        home.write("zipper.toml", "");
        assert_eq!(home.ok("query db.t"), history);
    }
}

#[test]
fn a_key_column_that_is_renamed_to_an_excluded_name_stays() {
    let home = Home::with_config("[tables.'db.t']\nexclude = ['uid', 'v']");
    home.feed(&[
        row("id", 2, NONE, json!({"id": 1, "v": "a"})),
        statement(3, "ALTER TABLE t RENAME COLUMN id TO uid"),
        row("uid", 4, NONE, json!({"uid": 2, "v": "b"})),
    ]);
    home.write("zipper.toml", "");
    home.feed(&[row("uid", 5, NONE, json!({"uid": 3, "v": "c"}))]);
    assert_eq!(home.shown("db.t"), ["uid,start_date,end_date", "1,02,-", "2,04,-", "3,05,-"]);
}

#[test]
fn a_new_table_is_refused_if_the_shards_name_is_in_its_key_and_excluded() {
    let home = Home::with_config("[tables.'db.t']\nkey = ['_source', 'id']\nexclude = ['_source']");
    home.write("in", lines(&[row("id", 2, NONE, json!({"id": 1}))]));
    assert!(home.refused("ingest in").contains("_source is a key column of db.t"));
}

/// A row keyed by `id`, and DDL that renames that to `old` and adds another `id`.
fn name_reused() -> Vec<Value> {
    vec![
        row("id", 2, NONE, json!({"id": 1, "v": "a"})),
        statement(3, "ALTER TABLE t RENAME COLUMN id TO old, ADD id INT FIRST"),
    ]
}

/// Ingests `rows` after `name_reused`, in the same run and in the next.
fn after_name_reused(rows: &[Value], check: impl Fn(&Home, &str)) {
    for split in [0, 2] {
        let (home, all) = (Home::new(), [&name_reused(), rows].concat());
        if split > 0 {
            home.feed(&all[..split]);
        }
        home.write("in", lines(&all[split..]));
        check(&home, "ingest in");
    }
}

fn update(day: u64, id: u32, old: u32) -> Value {
    debezium(day, json!({"id": id, "old": old, "v": "a"}), json!({"id": id, "old": old, "v": "b"}))
}

const FOLLOWED: [&str; 3] = ["old,v,id,start_date,end_date", "1,a,\\N,02,03", "1,b,7,04,-"];

#[test]
fn the_key_follows_its_column_when_another_takes_the_name() {
    after_name_reused(&[keyed("cdc.db.t", "old", update(4, 7, 1))], |home, ingest| {
        home.ok(ingest);
        assert_eq!(home.shown("db.t"), FOLLOWED);
        home.write("zipper.toml", "[tables.'db.t']\nexclude = ['old']");
        assert!(home.refused("query db.t").contains("old is a key column of db.t"));
    });
}

#[test]
fn a_column_that_takes_the_keys_name_and_values_becomes_the_key() {
    let insert = |id: u32, old: Value| row("id", 5, NONE, json!({"id": id, "old": old, "v": "c"}));
    let rows = [keyed("cdc.db.t", "id", update(4, 1, 1)), insert(2, NONE), insert(3, json!(0))];
    after_name_reused(&rows, |home, ingest| {
        home.ok(ingest);
        assert_eq!(
            home.versions("db.t"),
            ["1,a,\\N,02,03", "1,b,1,04,-", "\\N,c,2,05,-", "0,c,3,05,-"]
        );
    });
}

#[test]
fn a_column_that_became_the_key_stays_it_when_it_is_renamed() {
    let rows = [
        statement(4, "ALTER TABLE t RENAME COLUMN id TO uid"),
        debezium(5, NONE, json!({"old": 1, "uid": 2, "v": "b"})),
    ];
    after_name_reused(&rows, |home, ingest| {
        home.ok(ingest);
        assert_eq!(open_values(home), "ab");
    });
}

#[test]
fn rows_wait_when_a_column_takes_the_keys_name_with_other_values() {
    for message in [update(4, 7, 1), keyed("cdc.db.t", "id", update(4, 7, 1))] {
        after_name_reused(&[message], |home, ingest| {
            assert!(home.refused(ingest).contains("rebuild db.t --key old"));
            home.ok("rebuild db.t --key old --yes");
            home.ok("dead-letters retry");
            assert_eq!(home.shown("db.t"), FOLLOWED);
        });
    }
}

/// Two rows, the second of which has the first's `n` as its `id`.
fn two_numbers() -> Home {
    let home = Home::new();
    let insert = |id: u32, n: u32| row("id", 2, NONE, json!({"id": id, "n": n, "v": "a"}));
    home.feed(&[insert(1, 7), insert(7, 8)]);
    home
}

/// The open rows' values of `v`, in the order of their keys.
fn open_values(home: &Home) -> String {
    let rows = home.rows("query db.t --as-of 2024-03-31");
    rows.iter().map(|row| row["v"].as_str().unwrap()).collect()
}

#[test]
fn a_key_column_that_swaps_names_is_followed_or_its_rows_wait() {
    let swap = statement(3, "ALTER TABLE t RENAME COLUMN id TO n, RENAME COLUMN n TO id");
    let update =
        debezium(4, json!({"n": 1, "id": 7, "v": "a"}), json!({"n": 1, "id": 7, "v": "b"}));
    for is_one_run in [true, false] {
        let ready = |message: Value| {
            let home = two_numbers();
            if is_one_run {
                home.write("in", lines(&[swap.clone(), message]));
            } else {
                home.feed(std::slice::from_ref(&swap));
                home.write("in", lines(&[message]));
            }
            home
        };
        let home = ready(keyed("cdc.db.t", "n", update.clone()));
        home.ok("ingest in");
        assert_eq!(open_values(&home), "ba");
        let home = ready(update.clone());
        assert!(home.refused("ingest in").contains("key column id was renamed to n"));
        assert_eq!(open_values(&home), "aa");
    }
}

#[test]
fn renumbered_rows_are_rebuilt_by_a_name_that_only_the_new_key_has_had() {
    let home = two_numbers();
    home.feed(&[statement(3, "ALTER TABLE t CHANGE id old INT, CHANGE n id BIGINT")]);
    let [before, after] = ["a", "b"].map(|v| json!({"old": 1, "id": 7, "v": v}));
    home.write("in", lines(&[row("id", 4, before, after)]));
    assert!(home.refused("ingest in").contains("key column id was renamed to old"));
    home.ok("rebuild db.t --key n --yes");
    home.ok("dead-letters retry");
    assert_eq!(open_values(&home), "ba");
    assert!(home.refused("rebuild db.t --key id --yes").contains("more than one column"));
    home.ok("rebuild db.t --grain change --yes");
    assert_eq!(open_values(&home), "ba");
}

#[test]
fn a_column_that_had_the_keys_name_before_the_first_row_is_like_any_other() {
    let home = Home::with_config("[tables.'db.t']\nexclude = ['old']");
    home.feed(&[
        statement(1, "ALTER TABLE t CHANGE id old INT, CHANGE n id BIGINT"),
        row("id", 2, NONE, json!({"id": 1, "old": 5})),
        row("id", 2, NONE, json!({"old": 6, "id": 3})),
    ]);
    home.feed(&[statement(3, "ALTER TABLE t RENAME COLUMN old TO legacy")]);
    home.feed(&[row("id", 4, NONE, json!({"id": 2, "legacy": 6}))]);
    assert_eq!(home.shown("db.t"), ["id,start_date,end_date", "1,02,-", "2,04,-", "3,02,-"]);
}

#[test]
fn an_excluded_column_that_takes_the_keys_former_name_stays_out() {
    let home = Home::with_config("[tables.'db.t']\nexclude = ['pin']");
    home.feed(&[
        row("id", 2, NONE, json!({"id": 1, "pin": "sesame"})),
        statement(3, "ALTER TABLE t RENAME COLUMN id TO uid, RENAME COLUMN pin TO id"),
        row("uid", 4, NONE, json!({"uid": 2, "id": "sesame"})),
    ]);
    home.write("zipper.toml", "");
    assert_eq!(home.shown("db.t"), ["uid,start_date,end_date", "1,02,-", "2,04,-"]);
    assert!(!home.ok("changes db.t --key 2").contains("sesame"));
}
