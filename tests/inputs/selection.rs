//! Choosing tables, rows and columns.

use serde_json::json;

use crate::common::Home;
use crate::rig::{NONE, debezium, of};

fn shop(config: &str) -> Home {
    let home = Home::with_config(config);
    let row = |id, city, secret| json!({"id": id, "city": city, "secret": secret});
    let life = [
        debezium(1, NONE, row(1, Some("Oslo"), 7)),
        debezium(1, NONE, row(2, None, 8)),
        debezium(3, row(1, Some("Oslo"), 7), row(1, Some("Lima"), 7)),
    ];
    home.ingest(
        &["t", "t_1", "t_2", "t*", "u"].map(|name| life.clone().map(|it| of(name, it))).concat(),
    );
    home
}

#[test]
fn every_command_takes_tables_in_one_way() {
    let home = shop("");
    for command in [
        "changes",
        "changes --by day",
        "changes --by transaction",
        "names",
        "status",
        "verify",
        "export --out out",
        "wait --day 2024-03-01",
        "rewind --to 2024-03-01 --dry-run",
        "revert --from 2024-03-03 --to 2024-03-03 --dry-run",
        "rebuild --dry-run",
        "drop --dry-run",
    ] {
        let tables = |selection: &str| {
            let rows = home.rows(&format!("{command} {selection}"));
            let names = rows.iter().filter_map(|row| Some(row["table"].as_str()?.to_owned()));
            Vec::from_iter(std::collections::BTreeSet::from_iter(names))
        };
        assert_eq!(tables("--all").len(), 5, "{command}");
        assert_eq!(
            tables("db.t_? --table db.u --table *.t_1"),
            ["db.t_1", "db.t_2", "db.u"],
            "{command}"
        );
        assert_eq!(tables("db.t* db.u"), ["db.t*", "db.u"], "{command}");
        assert!(
            home.refused(&format!("{command} shop.*")).contains("no table matches"),
            "{command}"
        );
    }
    assert!(home.path("out/db.t_1").is_dir() && home.path("out/db.t@002a").is_dir());
    assert_eq!(home.attempt("drop --yes").status, Some(2));
    home.ok("drop db.u --yes");
    let logged = ["--all", "db.u", "db.?", "db.t"].map(|it| home.rows(&format!("log {it}")).len());
    assert_eq!(logged, [1, 1, 1, 0]);
    assert!(home.ok("changes db.t --format csv").starts_with("time,op,"));
}

#[test]
fn a_query_takes_a_condition_and_columns() {
    let home = shop("[tables.'db.t']\nexclude = ['secret']");
    let query = |condition: &str, columns: &str| {
        let mut command = home.command("query db.t --format csv --columns");
        let ran = crate::common::Ran::from(
            command.args([columns, "--where", condition]).output().unwrap(),
        );
        ran.stdout.replace('\n', " ") + &ran.stderr
    };
    assert_eq!(query("city is null or CITY in ('Lima')", "City,id"), r"city,id Lima,1 \N,2 ");
    assert_eq!(query("id = 1 and end_date < '2024/3/9'", "end_date"), "end_date 2024-03-02 ");
    assert!(query("secret = 7", "id").contains("there is no column secret"));
    assert!(query("id = 1", "secret").contains("there is no column secret"));
}
