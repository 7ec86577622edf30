//! The worked example, through `zipper demo`.

mod common;

use common::{Home, data};

fn table(home: &Home) -> String {
    home.ok("query demo.userinfo --data-dir zipper-demo --format csv")
}

fn expected(day: &str) -> String {
    std::fs::read_to_string(data(&format!("example/zipper-{day}.csv"))).unwrap()
}

#[test]
fn the_demo_leaves_a_table_that_rewinds_to_each_day() {
    let home = Home::new();
    home.ok("demo");
    for day in ["2020-06-23", "2020-06-22", "2020-06-21", "2020-06-20"] {
        home.ok(&format!("rewind --all --to {day} --yes --data-dir zipper-demo"));
        assert_eq!(table(&home), expected(day));
    }
}

#[test]
fn the_demo_runs_again_and_its_suggestions_work() {
    let home = Home::new();
    home.ok("demo");
    let shown = home.ok("demo");
    assert_eq!(table(&home), expected("2020-06-23"));
    let (bad, mended) = shown.split_once("$ zipper revert --transaction").unwrap();
    assert!(bad.contains("UPDATE userinfo SET mobile = '000000'") && !mended.contains("000000"));
    let suggestions: Vec<_> =
        shown.lines().filter_map(|line| line.split_once("zipper --data-dir")).collect();
    assert_eq!(suggestions.len(), 6);
    for (_, rest) in suggestions {
        assert!(!home.ok(&format!("--data-dir {rest}")).is_empty());
    }
}

#[test]
fn the_demo_leaves_another_history_alone() {
    let home = Home::new();
    home.write("day.csv", "id\n1\n");
    home.ok("load db.t day.csv --key id --date 2024-03-01");
    assert!(home.refused("demo --data-dir zipper-data").contains("not the demo's"));
    assert_eq!(home.rows("query db.t").len(), 1);
}
