//! Runs the configuration and the commands of docs/adoption.md.

use serde_json::{Value, json};

use crate::common::events::millis;
use crate::common::{Home, Ran};
use crate::rig::*;

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    include_str!("../../docs/adoption.md")
        .split("```")
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// From a time in UTC, and each image's id and mobile.
fn message(time: &str, before: Option<(u32, &str)>, after: Option<(u32, &str)>) -> Value {
    let row = |(id, mobile)| json!({"userid": id, "mobile": mobile, "balance": "9.50"});
    let mut message =
        canal(1, before.map_or(NONE, row), after.map_or(NONE, row), &[("balance", "decimal(8,2)")]);
    message["es"] = millis(&format!("2024-03-{time}")).into();
    message["database"] = "shop".into();
    message["table"] = "users".into();
    message["pkNames"] = json!(["userid"]);
    message
}

#[test]
fn the_runbook_ends_with_equal_tables() {
    let home = Home::with_config(blocks("toml").next().unwrap());
    for (folder, rows) in [
        ("users/end_date=2024-03-02", "1,0111,9.5,2024-03-01\n"),
        ("users/end_date=9999-12-31", "1,0222,9.5,2024-03-03\n2,0333,9.5,2024-03-01\n"),
        ("users-next/end_date=2024-03-02", "1,0111,9.5,2024-03-01\n"),
        ("users-next/end_date=2024-03-03", "1,0222,9.5,2024-03-03\n2,0333,9.5,2024-03-01\n"),
        ("users-next/end_date=9999-12-31", "1,0444,9.5,2024-03-04\n3,0555,9.5,2024-03-04\n"),
    ] {
        home.write(&format!("{folder}/000000_0"), rows.replace(',', "\x01"));
    }
    let broker = Broker::with(&[("canal.shop", 1)]);
    // Shanghai's days end at 16:00 UTC.
    broker.send(
        "canal.shop",
        0,
        &[
            message("03T01:00:00", Some((1, "0111")), Some((1, "0999"))),
            message("03T15:59:59", Some((1, "0999")), Some((1, "0222"))),
            message("03T16:00:00", Some((1, "0222")), Some((1, "0444"))),
            message("04T02:00:00", Some((2, "0333")), None),
            message("04T03:00:00", None, Some((3, "0555"))),
            message("05T03:00:00", Some((3, "0555")), Some((3, "0666"))),
        ],
    );
    let zipper = |line: &str| {
        let port = if line.starts_with("run") { "--listen 127.0.0.1:0" } else { "" };
        let mut command = home.command(&format!("{line} {port}"));
        let ran = Ran::from(command.env("BROKERS", broker.address()).output().unwrap());
        assert_eq!(ran.status, Some(0), "{line}: {}{}", ran.stdout, ran.stderr);
        ran.stdout
    };
    let commands = blocks("sh").flat_map(str::lines);
    let printed: String =
        commands.map(|line| zipper(line.strip_prefix("zipper ").unwrap())).collect();
    assert!(printed.contains("users-next and shop.users are equal: 5 rows."), "{printed}");
    assert!(!zipper("status").contains("warning"));
    assert!(
        zipper("query shop.users --key 3 --format csv")
            .ends_with("3,0666,9.50,2024-03-05,9999-12-31\n")
    );
}
