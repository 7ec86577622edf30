use reqwest::Method;
use serde_json::{Value, json};

use super::paste;
use crate::browser::Browser;
use crate::common::events::{Change, debezium, story};
use crate::rig::Rig;

#[test]
fn names_and_values_stay_text_and_numbers_keep_every_digit() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("[history]\ntime_zone = 'Asia/Kolkata'");
    let (markup, id) = ("<img src=x onerror=\"alert(1)\"><script>alert(2)</script>", u64::MAX);
    let row =
        |note: Value, n: u64| json!({"id": id, "<u>note</u>": note, "n": n, "end_date": "soon"});
    let changes = story(&[
        ("01T08:00:00", row("".into(), 9_007_199_254_740_992)),
        ("02T08:00:00", row("".into(), 9_007_199_254_740_993)),
        ("03T08:00:00", row(markup.into(), 9_007_199_254_740_993)),
        ("04T08:00:00", Value::Null),
        ("06T08:00:00", row(Value::Null, 1)),
    ]);
    let table = "<i>it's</i> $(touch made) #?";
    let changes = changes.into_iter().map(|change| Change { table: table.into(), ..change });
    rig.home.ingest(&debezium(&Vec::from_iter(changes)));

    let choices = "day=2024-03-03&hour=2024-03-03T08:00:00Z&minute=2024-03-03T08:00:00Z";
    page.open(&format!("{}&to=2024-03-02&{choices}", rig.link()));
    page.shows(".columns", "Columns hit, 13:30");
    page.click(".transaction td a", &id.to_string());
    assert_eq!(page.texts("h1"), [format!("db.{table} live")]);
    assert_eq!(page.texts("#versions mark"), [markup, "9007199254740993"]);
    assert_eq!(
        page.texts("#versions tr"),
        [
            "From <u>note</u> n end_date",
            "2024-03-06 NULL 1 soon",
            "2024-03-04 no row",
            &format!("2024-03-03 {markup} 9007199254740993 soon"),
            "2024-03-02 empty 9007199254740993 soon",
            "2024-03-01 empty 9007199254740992 soon",
        ]
    );
    page.click(".spanned a", "<u>note</u>");
    assert_eq!(page.run("document.querySelector('main :is(img, script, u, i)') === null"), true);
    let shared = page.run("location.href + document.body.innerHTML");
    assert!(!shared.as_str().unwrap().contains(&rig.token()));

    for command in [page.commands("#revert"), page.commands("#rewind")].concat() {
        assert!(!paste(&command).path("made").exists());
    }
    let log = rig.home.rows("log");
    assert_eq!([&log[0]["command"], &log[1]["command"]], ["revert", "rewind"]);
}

#[test]
fn the_page_asks_for_a_token_until_it_has_a_good_one() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("").travelled();
    for fragment in ["", "#token=stale", "#token=%E5%AF%86"] {
        page.open(&format!("{}/{fragment}", rig.service.url));
        page.shows("#top", "zipper page");
        assert_eq!(page.texts("h1, #tables a"), ["Enter a token"]);
    }
    page.enter("token", &format!(" {} ", rig.token()));
    page.shows("h1", "db.t");
}

#[test]
fn the_page_may_load_nothing_from_elsewhere() {
    let rig = Rig::new("");
    let page = rig.request(Method::GET, "/").send().unwrap();
    let policy = page.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    assert_eq!(page.headers()["x-content-type-options"], "nosniff");
}
