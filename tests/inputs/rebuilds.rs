//! A rebuild keeps the history or is refused, and its hints lose nothing.

use regex::Regex;
use serde_json::{Value, json};

use crate::common::{Home, lines};
use crate::rig::*;
use crate::schemas::row;

fn coded(id: u32, code: &str, v: &str) -> Value {
    json!({"id": id, "code": code, "v": v})
}

/// The refusal of a rebuild that must leave the table as it was.
#[track_caller]
fn refusal(home: &Home, key: &str) -> String {
    let history = home.shown("db.t");
    let [planned, refusal] = ["--dry-run", "--yes"]
        .map(|flag| home.refused(&format!("rebuild db.t --key {key} {flag}")));
    assert_eq!((&planned, home.shown("db.t")), (&refusal, history));
    assert!(!refusal.contains("drop"), "{refusal}");
    refusal
}

#[test]
fn a_new_key_is_taken_if_every_instant_reads_the_same() {
    let home = Home::new();
    home.feed(&[
        row("id", 2, NONE, coded(1, "x", "a")),
        row("id", 3, coded(1, "x", "a"), coded(2, "x", "a")),
        row("id", 4, coded(2, "x", "a"), coded(2, "y", "a")),
        row("id", 5, NONE, coded(3, "x", "b")),
    ]);
    home.ok("rebuild db.t --key code --yes");
    assert_eq!(home.versions("db.t"), ["1,x,a,02,02", "2,x,a,03,03", "3,x,b,05,-", "2,y,a,04,-"]);
}

#[test]
fn a_table_that_is_written_as_files_takes_a_new_key() {
    let home = Home::new();
    let rows = String::from_iter((0..21_000).map(|id| format!("{id},c{id}\n")));
    home.write("in.csv", format!("id,code\n{rows}"));
    home.ok("load db.t in.csv --date 2024-03-01 --key id");
    home.ok("rebuild db.t --key code --yes");
    assert_eq!(home.rows("verify")[0]["open_rows"], 21_000);
    assert_eq!(home.rows("query db.t --key c7")[0]["start_date"], "2024-03-01");
}

#[test]
fn a_new_key_is_refused_if_it_would_leave_replaced_rows_open() {
    let adopted = Home::new();
    let versions = "1,x,2024-03-01,2024-03-02\n1,y,2024-03-03,9999-12-31\n";
    adopted.write("in.csv", format!("id,code,start_date,end_date\n{versions}"));
    adopted.ok("load db.t in.csv --history --key id");

    let loaded = Home::new();
    for (day, code) in [(1, "x"), (3, "y")] {
        loaded.write("in.csv", format!("id,code\n1,{code}\n"));
        loaded.ok(&format!("load db.t in.csv --date 2024-03-0{day} --key id"));
    }

    let [streamed, held] = [(); 2].map(|()| {
        let (home, mut update) = (Home::new(), debezium(3, NONE, coded(1, "y", "a")));
        update["op"] = "u".into();
        home.feed(&[row("id", 2, NONE, coded(1, "x", "a")), keyed("cdc.db.t", "id", update)]);
        home
    });
    for home in [adopted, loaded, streamed] {
        for key in ["code", "id,code"] {
            assert!(refusal(&home, key).contains("would still show"));
        }
    }
    held.ok("rewind --all --to 2024-03-02 --yes");
    assert!(refusal(&held, "id,code").contains("would still show (1, x) at 2024-03-03T12:00:00Z"));
}

#[test]
fn a_new_key_is_refused_if_a_row_would_lose_values() {
    let (home, unsent) = (Home::new(), "__debezium_unavailable_value");
    home.feed(&[
        row("id", 2, NONE, coded(1, "x", "long")),
        row("id", 3, coded(1, "x", unsent), coded(1, "y", unsent)),
    ]);
    assert_eq!(home.versions("db.t"), ["1,x,long,02,02", "1,y,long,03,-"]);
    assert!(refusal(&home, "code").contains("would lose the row that 1 had at 2024-03-03"));
}

#[test]
fn versions_from_before_a_column_was_ignored_stay() {
    let home = Home::new();
    let update = |day, old, new| row("id", day, coded(1, "x", old), coded(1, "x", new));
    home.feed(&[row("id", 2, NONE, coded(1, "x", "a")), update(3, "a", "b")]);
    home.ok("rewind --all --to 2024-03-02 --yes");
    home.ok("resume --all --yes");
    home.write("zipper.toml", "[tables.'db.t']\nignore = ['v']");
    home.feed(&[update(4, "b", "c")]);
    for flags in ["", "--key code"] {
        home.ok(&format!("rebuild db.t {flags} --yes"));
        assert_eq!(home.versions("db.t"), ["1,x,a,02,02", "1,x,c,03,-"]);
    }
}

#[test]
fn a_second_change_of_key_is_noticed_too() {
    let home = Home::new();
    home.feed(&[row("id", 2, NONE, coded(1, "x", "a"))]);
    home.ok("rebuild db.t --key code --yes");
    home.feed(&[row("code", 3, NONE, coded(2, "y", "a")), row("id", 3, NONE, coded(3, "z", "a"))]);
    home.feed(&[row("v", 4, NONE, coded(4, "x", "b"))]);
    assert_eq!(home.rows("status")[1]["key"], "v");
}

#[test]
fn when_a_table_cannot_be_rebuilt_the_hint_keeps_both_histories() {
    let thinning = "backup.retain = '0s'\nhistory.keep_changes = '0s'\n";
    let thinned = (coded(1, "x", "a"), thinning, "have been thinned");
    let unfilled = (json!({"id": 1, "code": null, "v": "a"}), "", "no value in code");
    let added = (json!({"id": 1, "v": "a"}), "", "has a column code");
    let section = Regex::new(r"(\[tables.*?\]).*`(sources = .*?)`").unwrap();
    for (first, config, cause) in [thinned, unfilled, added] {
        let home = Home::with_config(config);
        home.feed(&[row("id", 2, NONE, first)]);
        home.ok("checkpoint create");
        let history = home.shown("db.t");
        home.write("in", lines(&[row("code", 4, NONE, coded(1, "y", "b"))]));
        let refusal = refusal(&home, "code");
        assert!(refusal.contains(cause), "{refusal}");

        let section = section.captures(&refusal).unwrap();
        home.write("zipper.toml", format!("{config}{}\n{}", &section[1], &section[2]));
        home.ok("ingest in");
        assert_eq!(home.shown("db.t"), history);
        assert_eq!(home.versions("db.t_2"), ["1,y,b,04,-"]);
    }
}

#[test]
fn a_contradicted_setting_leads_to_a_rebuild_that_can_be_reversed() {
    let home = Home::with_config("[history]\ngrain = 'change'");
    home.feed(&[row("id", 2, NONE, coded(1, "x", "a"))]);
    let history = home.shown("db.t");
    for (grain, is_lossy) in [("day", true), ("change", false)] {
        home.write("zipper.toml", format!("[history]\ngrain = '{grain}'"));
        assert!(home.ok("status").contains("but the configuration says"));
        let refusal = home.refused("query db.t");
        assert_eq!(refusal.contains("each day's last version"), is_lossy);
        let [_, command, _] = Vec::from_iter(refusal.split('`'))[..] else { panic!("{refusal}") };
        home.ok(&format!("{} --yes", command.strip_prefix("zipper ").unwrap()));
    }
    assert_eq!(home.shown("db.t"), history);
}
