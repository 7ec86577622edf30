//! `hash` and `purge`.

use serde_json::{Value, json};
use zipper::model::hashing::Hasher;
use zipper::model::value::{self, Kind};

use crate::common::events::{Change, millis};
use crate::common::{Home, lines};
use crate::erasures::SECRET;
use crate::rig::{NONE, change, ddl, debezium};

const KEY: &str = "a made-up key for the tests";

fn config(section: &str) -> String {
    format!("backup.url = 'backup'\nhistory.hash_key = '{KEY}'\n[tables.'db.t']\n{section}")
}

fn digest(text: &str) -> String {
    Hasher::new(KEY).digest(value::Value { kind: Kind::Text, text }).unwrap()
}

fn row(v: &str, w: &str) -> Value {
    json!({"id": 1, "v": v, "w": w})
}

fn changes() -> [Change; 3] {
    [
        change(1, NONE, row(SECRET, "x")),
        change(2, row(SECRET, "x"), row(SECRET, "y")),
        change(3, row(SECRET, "y"), row("b", "y")),
    ]
}

fn hashed_versions() -> [String; 3] {
    let (a, b) = (digest(SECRET), digest("b"));
    [format!("1,{a},x,01,01"), format!("1,{a},y,02,02"), format!("1,{b},y,03,-")]
}

#[test]
fn no_producers_value_is_stored_and_neither_is_the_key() {
    for form in [Change::debezium, Change::canal, Change::maxwell] {
        let home = Home::with_config(&config("hash = ['v']"));
        home.ingest(&changes().each_ref().map(form));
        home.ok("checkpoint create");
        assert_eq!(home.versions("db.t"), hashed_versions());
        [SECRET, KEY].iter().for_each(|it| home.assert_gone(it));
        assert!(!home.holders(&digest(SECRET)).is_empty());
    }
}

#[test]
fn a_dump_is_compared_and_a_row_is_found_by_its_plain_values() {
    let home = Home::with_config(&config("hash = ['id', 'v']"));
    let rows = [("kari", SECRET), ("ola", "b")].map(|(id, v)| json!({"id": id, "v": v}));
    home.ingest(&rows.map(|row| debezium(1, NONE, row)));
    let kari = [format!("{},{},01,-", digest("kari"), digest(SECRET))];
    assert_eq!(home.versions("db.t --key kari"), kari);
    assert_eq!(home.versions(&format!("db.t --key {}", digest("kari"))), kari);
    assert_eq!(home.versions("db.t --where v<>'b'"), kari);
    home.refused("query db.t --where v<'b'");
    home.write("dump.csv", format!("id,v\nola,b\nkari,{SECRET}\n"));
    home.ok("compare db.t dump.csv --as-of 2024-03-01");
    home.write("dump.csv", "id,v\nola,b\nkari,other\n");
    home.refused("compare db.t dump.csv --as-of 2024-03-01");
    home.ok("erase db.t --key kari --yes");
    home.assert_gone(&digest(SECRET));
    assert_eq!(home.versions("db.t").len(), 1);
}

#[test]
fn a_missing_or_another_key_is_refused_before_anything_is_stored() {
    let (right, events) = (config("hash = ['v']"), changes().each_ref().map(Change::debezium));
    let missing = right.replace("history.hash_key", "#");
    let home = Home::with_config(&missing);
    home.write("all", lines(&events));
    assert!(home.refused("ingest all --key id").contains("hash_key"));
    home.write("zipper.toml", &right);
    home.ingest(&events[..1]);
    for wrong in [missing, right.replace("made-up", "changed"), String::new()] {
        home.write("zipper.toml", wrong);
        let message = home.refused("ingest all");
        assert!(message.contains("hash_key") && !message.contains("for the tests"), "{message}");
    }
    home.write("zipper.toml", &right);
    assert_eq!(home.versions("db.t").len(), 1);
    home.assert_gone(SECRET);
}

#[test]
fn a_dead_letter_holds_the_digest_which_a_retry_does_not_hash_again() {
    let home = Home::with_config(&config("hash = ['v']"));
    home.write("in", lines(&changes().each_ref().map(Change::debezium)));
    assert_eq!(home.attempt("ingest in").status, Some(5));
    home.assert_gone(SECRET);
    home.ok("dead-letters retry --key id");
    assert_eq!(home.versions("db.t"), hashed_versions());
}

#[test]
fn a_later_setting_hides_the_past_at_once_and_purge_takes_it_out_of_the_files() {
    let excluded = ["1,x,01,01", "1,y,02,-"].map(String::from);
    for (setting, expected) in [("hash", &hashed_versions()[..]), ("exclude", &excluded)] {
        let (home, mut events) = (Home::new(), changes().each_ref().map(Change::debezium));
        events[0]["source"]["query"] = format!("INSERT INTO t VALUES (1, '{SECRET}', 'x')").into();
        home.write("zipper.toml", config(""));
        home.ingest(&events);
        let far = Change { millis: millis("2124-03-01T00:00:00"), ..changes()[0].clone() };
        home.write("bad", lines(&[far.debezium()]));
        assert_eq!(home.attempt("ingest bad").status, Some(5));
        home.ok("checkpoint create");
        assert!(home.refused("purge db.t --yes").contains("no column"));

        home.write("zipper.toml", config(&format!("{setting} = ['v']")));
        assert_eq!(home.versions("db.t"), expected);
        for line in [
            "changes db.t",
            "changes db.t --by transaction --largest 3 --samples 3",
            "dead-letters show 1",
        ] {
            assert!(!home.ok(&format!("{line} --format jsonl")).contains(SECRET), "{line}");
        }
        assert!(!home.holders(SECRET).is_empty());
        home.ok("purge db.t --yes");
        home.assert_gone(SECRET);
        home.ingest(&events);
        assert_eq!(home.versions("db.t"), expected);
        assert_eq!(home.rows("dead-letters list").len(), 1);
        home.ok("verify --deep");
    }
}

#[test]
fn a_column_stays_hashed_under_its_next_name() {
    let home = Home::with_config(&config("hash = ['v']"));
    home.ingest(&[
        debezium(1, NONE, json!({"id": 1, "v": "a"})),
        ddl(2, "ALTER TABLE t RENAME COLUMN v TO phone"),
        debezium(3, json!({"id": 1, "phone": "a"}), json!({"id": 1, "phone": SECRET})),
    ]);
    home.assert_gone(SECRET);
    assert_eq!(home.rows("query db.t")[1]["phone"], digest(SECRET));
}

#[test]
fn a_key_is_hashed_later_by_a_rebuild_and_a_purge() {
    let (home, mail) = (Home::with_config(&config("")), "kari@example.org");
    home.ingest(&[debezium(1, NONE, json!({"id": mail, "v": "a"}))]);
    home.write("zipper.toml", config("hash = ['id']"));
    assert!(home.refused("ingest events.jsonl").contains("zipper rebuild db.t"));
    home.ok("rebuild db.t --yes");
    home.ok("purge db.t --yes");
    home.assert_gone(mail);
    assert_eq!(home.versions(&format!("db.t --key {mail}")), [format!("{},a,01,-", digest(mail))]);
    home.ok("verify --deep");
}

#[test]
fn a_key_that_was_erased_before_it_was_hashed_stays_out() {
    let home = Home::with_config(&config(""));
    home.ingest(
        &[("kari", SECRET), ("ola", "a")]
            .map(|(id, v)| debezium(1, NONE, json!({"id": id, "v": v}))),
    );
    home.ok("erase db.t --key kari --yes");
    home.write("zipper.toml", config("hash = ['id']"));
    home.ok("rebuild db.t --yes");
    home.ok("ingest events.jsonl");
    home.write("old.csv", format!("id,v\nkari,{SECRET}\nola,a\n"));
    home.ok("load db.t old.csv --date 2024-03-02");
    home.assert_gone(SECRET);
    assert_eq!(home.versions("db.t").len(), 1);
}

#[test]
fn a_former_name_keeps_the_secret_for_as_long_as_the_present_one_does() {
    for setting in ["hash", "exclude"] {
        let home = Home::with_config(&config(""));
        home.ingest(&[changes()[0].debezium(), ddl(2, "RENAME TABLE t TO u")]);
        for (columns, is_shown) in [("'v'", false), ("", true), ("'v'", false)] {
            home.write("zipper.toml", config(&format!("[tables.'db.u']\n{setting} = [{columns}]")));
            for name in ["db.t", "db.u"] {
                assert_eq!(home.ok(&format!("query {name}")).contains(SECRET), is_shown, "{name}");
            }
        }
        home.ok("purge db.u --yes");
        home.ok("ingest events.jsonl");
        home.assert_gone(SECRET);
    }
}

#[test]
fn a_restore_under_another_key_leaves_the_backup_to_its_writer() {
    let (home, settings) = (Home::new(), config("hash = ['v']"));
    home.write("zipper.toml", &settings);
    home.ingest(&[changes()[0].debezium()]);
    home.write("other.toml", settings.replace("made-up", "changed"));
    let restore = "restore --from backup --data-dir other";
    assert!(home.refused(&format!("{restore} --config other.toml")).contains("hash_key"));
    home.ingest(&[changes()[1].debezium()]);
    home.ok(restore);
}

#[test]
fn a_purge_of_a_misspelt_column_is_refused() {
    let home = Home::with_config(&config("hash = ['vv']"));
    home.ingest(&[changes()[0].debezium()]);
    assert!(home.refused("purge db.t --yes").contains("no such column"));
}
