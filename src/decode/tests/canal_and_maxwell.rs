//! The JSON of Canal, TiCDC and Maxwell.

use serde_json::{Value, json};

use super::*;
use crate::proto::table_event::Kind;

pub fn canal(changes: Value) -> Value {
    let base = json!({"data": [{"id": "7", "v": "b"}], "database": "shop", "es": 5000, "id": 9,
        "isDdl": false, "mysqlType": {"id": "INT(11)", "v": "unheard of"}, "old": null,
        "pkNames": ["id"], "sql": "", "sqlType": {"id": 4}, "table": "users", "type": "UPDATE"});
    with(base, changes)
}

pub fn maxwell(changes: Value) -> Value {
    let base = json!({"database": "shop", "table": "users", "type": "update", "ts": 5,
        "data": {"ID": 7}});
    with(base, changes)
}

#[test]
fn in_canals_old_null_was_null_and_absent_is_unchanged() {
    let data = json!([{"id": "7", "v": "b"}, {"id": "8", "v": "c"}]);
    let kept = decode(canal(json!({"data": data, "old": [{"v": null}, {"id": "1"}]})));
    let texts = ["update id='7' v='b' was id='7' v=null", "update id='8' v='c' was id='1' v='c'"];
    assert_eq!(kept.texts(), texts);
    let Row { shape, time, position, .. } = &kept.rows[1];
    assert_eq!((&*shape.key, *time, *position), (&["id".into()][..], 5_000_000, None));
    let types: Vec<_> = shape.layout.columns.iter().map(|c| c.sql_type.as_deref()).collect();
    assert_eq!(types, [Some("int"), None]);
}

#[test]
fn a_short_old_belongs_to_the_last_rows() {
    let kept = decode(canal(json!({"data": [{"id": "7"}, {"id": "8"}], "old": [{"id": "1"}]})));
    assert_eq!(kept.texts(), ["update id='7'", "update id='8' was id='1'"]);
    assert_parked(canal(json!({"old": [{}, {}]})), "more rows in `old`");
}

#[test]
fn a_minimal_update_takes_its_key_from_old() {
    let kept = decode(canal(json!({"data": [{"v": "b"}], "old": [{"id": "7", "w": "x"}]})));
    assert_eq!(kept.texts(), ["update v='b' id='7' w=? was v='b' id='7' w='x'"]);
}

#[test]
fn ticdcs_split_update_deletes_first() {
    let tidb =
        |kind| canal(json!({"type": kind, "id": 0, "_tidb": {"commitTs": (1_u64 << 60) + 1}}));
    let mut topic = Topic::new();
    let places = ["DELETE", "INSERT"].map(|kind| topic.value(tidb(kind)).rows[0].place());
    assert_eq!(places, [0, 1].map(|row| Some((0, (1 << 60) + 1, row))));
    assert_eq!(topic.0.producer(), Some("TiCDC canal-json"));
    assert_eq!(decode(tidb("TIDB_WATERMARK")).skip, Some(Skip::Heartbeat));
}

#[test]
fn messages_without_their_rows_are_parked_with_the_setting() {
    assert_parked(canal(json!({"data": null})), "binlog_format=ROW");
    assert_parked(canal(json!({"_tidb": {"onlyHandleKey": true}})), "large-message-handle-option");
    assert_parked(canal(json!({"es": null})), "no source time in `es`");
    assert_parked(canal(json!({"table": ""})), "does not name");
    assert_parked(maxwell(json!({"reason": "RecordTooLargeException"})), "only its key");
    assert_parked(maxwell(json!({"ts": null})), "no source time in `ts`");
}

#[test]
fn ddl_becomes_table_events() {
    let ddl = |kind, sql| canal(json!({"type": kind, "isDdl": true, "data": null, "sql": sql}));
    let alter = json!({"type": "table-alter", "ts": 5000, "old": {"columns": []},
        "sql": "ALTER TABLE users ADD v int"});
    for (value, skip, kind) in [
        (ddl("TRUNCATE", "truncate table users"), None, Kind::Truncate),
        (ddl("TRUNCATE", ""), None, Kind::Truncate),
        (ddl("ALTER", "ALTER TABLE users ADD v int"), Some(Skip::Ddl), Kind::Schema),
        (maxwell(alter), Some(Skip::Ddl), Kind::Schema),
    ] {
        let kept = decode(value);
        let event = &kept.events[0];
        assert_eq!((kept.skip, event.kind(), event.time), (skip, kind, 5_000_000));
        assert_eq!(event.source, "shop.users");
    }
}

#[test]
fn maxwell_names_its_key_in_three_ways() {
    let key =
        |key: &str, changes| Topic::new().keyed(key, maxwell(changes)).rows[0].shape.key.clone();
    assert_eq!(key(r#"{"database":"d","table":"t","pk.id":7,"pk.b":1}"#, json!({})), ["id", "b"]);
    assert_eq!(key(r#"["d","t",[{"id":7},{"b":1}]]"#, json!({})), ["id", "b"]);
    assert_eq!(key(r#"{"pk.id":7}"#, json!({"primary_key_columns": ["ID"]})), ["ID"]);
    assert!(key(r#"{"database":"d","table":"t","_uuid":"x"}"#, json!({})).is_empty());
    assert!(key("4f0c-not-json", json!({})).is_empty());
}

#[test]
fn maxwells_commit_row_sorts_last() {
    let at = maxwell(json!({"position": "bin.000012:400"}));
    let place = |changes| decode(with(at.clone(), changes)).rows[0].place();
    assert_eq!(place(json!({"xoffset": 70_000})), Some((12, 400, 70_000)));
    assert!(place(json!({"commit": true})) > place(json!({"xoffset": 70_000})));
}

#[test]
fn a_column_only_in_maxwells_old_became_null() {
    let kept = decode(maxwell(json!({"data": {"j": true}, "old": {"v": "a"}})));
    assert_eq!(kept.texts(), ["update ID=7 j=true v=null was ID=7 j=true v='a'"]);
}

#[test]
fn a_bootstrap_reads_rows_and_closes_nothing() {
    assert_eq!(decode(maxwell(json!({"type": "bootstrap-insert"}))).texts(), ["snapshot ID=7"]);
    let end = decode(maxwell(json!({"type": "bootstrap-complete"})));
    assert_eq!((end.skip, end.events.len(), end.rows.len()), (Some(Skip::Marker), 0, 0));
}
