use std::fs;

use serde_json::json;

use super::{Bank, SERVER, paste};
use crate::browser::Browser;

const HOUR: &str = "day=2024-03-02&hour=2024-03-02T06:00:00Z";

#[test]
fn a_transaction_is_shown_planned_reverted_whole_and_then_shown_as_mended() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    bank.set("02T06:02:59", Some(7), 1..=60, json!({"balance": 0}));
    bank.set("02T06:02:59", Some(8), [200], json!({"balance": 77}));
    bank.set("02T06:03:00", Some(7), 61..=120, json!({"balance": 0}));
    bank.set("02T06:30:00", Some(9), 1..=70, json!({"city": "Lima"}));
    page.open(&bank.link(HOUR));
    let flags = ["14:02–14:03 · 121 changes, mostly balance", "14:30 · 70 changes, mostly city"];
    assert_eq!(page.texts(".panel:nth-child(3) .flag"), flags);
    let largest = ["120 updates · balance", "70 updates · city", "1 update · balance"];
    assert_eq!(page.texts(".transaction b"), largest);
    assert_eq!(page.texts("pre")[0], r#"UPDATE t SET <b>{"balance":0}</b>"#);
    page.shows(".transaction", &format!("2024-03-02 14:02:59 · {SERVER}:7"));
    page.shows(".transaction tr", "update balance 10 → 0");

    // Only half of it is in this minute.
    page.open(&bank.link(&format!("{HOUR}&minute=2024-03-02T06:02:00Z&key=1")));
    page.click(".transaction a", "Plan its revert");
    page.shows("#revert .figures", "changes reverted 120");
    page.shows("#revert .figures", "rows changed afterwards 0");
    bank.set("02T07:00:00", Some(10), [5], json!({"balance": 33}));
    page.shows("#revert .figures", "rows changed afterwards 1");
    page.click("#revert summary", "to look at");
    page.shows("#revert tr", &format!("5 balance 2024-03-02 15:00:00 {SERVER}:10"));

    paste(&page.commands("#revert")[0]);
    assert_eq!([0, 10, 33, 77].map(|it| bank.count("balance", it)), [0, 198, 1, 1]);
    page.shows("#revert .good", "Reverted");
    page.shows(".transaction .badge.good", "reverted");
    page.shows(
        ".panel:nth-child(3) .flag.good",
        "14:02–14:03 · 121 changes, mostly balance · reverted",
    );
    page.shows(".panel:nth-child(3) .flag.error", "14:30");
    page.shows("#versions tr.open", "Lima 10");
    page.shows("#operations li", "revert");
    let [repair] = &page.commands("#revert")[..] else { panic!("only the repair is left to do") };
    assert!(fs::read_to_string(paste(repair).path("repair.sql")).unwrap().contains("UPDATE"));

    paste(&page.commands("#operations")[0]);
    page.shows("#revert .figures", "changes reverted 120");
    page.shows(".panel:nth-child(3) .flag.error", "14:02–14:03");
}

#[test]
fn a_plan_that_is_too_slow_to_keep_fresh_says_so_and_still_follows_an_operation() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    bank.set("02T06:00:00", Some(1), 1..=30, json!({"balance": 0}));
    page.open(&bank.link(HOUR));
    // By the page's clock, each plan takes an hour.
    page.run(
        "let hours = 0;
         const [real, now] = [fetch, Date.now];
         Date.now = () => now() + hours * 3600e3;
         window.fetch = (path, options) => ((hours += path.includes('revert-plan')), real(path, options))",
    );
    page.click(".transaction a", "Plan its revert");
    bank.set("02T07:00:00", Some(2), [5], json!({"balance": 33}));
    page.shows("#revert .outdated", "out of date");
    page.shows("#revert .figures", "rows changed afterwards 0");
    page.click("#revert .outdated button", "Refresh");
    page.shows("#revert .figures", "rows changed afterwards 1");
    paste(&page.commands("#revert")[0]);
    page.shows("#revert .good", "Reverted");
}

#[test]
fn several_transactions_make_one_plan() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    bank.set("02T06:00:00", Some(1), 1..=30, json!({"balance": 0}));
    bank.set("02T06:10:00", Some(2), 31..=50, json!(null));
    page.open(&bank.link(HOUR));
    page.click(".transaction a", "Plan its revert");
    page.click(".transaction a", "Add to the plan");
    page.shows("#revert .figures", "changes reverted 50");
    paste(&page.commands("#revert")[0]);
    assert_eq!(bank.count("balance", 10), 200);
}

#[test]
fn a_burst_of_small_transactions_across_an_hours_end_is_flagged_and_mended_whole() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    for (time, ids) in [("06:59:58", 1..=20), ("06:59:59", 21..=40), ("07:00:01", 41..=80)] {
        bank.set(&format!("02T{time}"), None, ids, json!({"balance": 0}));
    }
    bank.set("02T07:00:01", None, [1], json!({"city": "Lima"}));
    page.open(&bank.link(HOUR));
    page.shows(".panel:nth-child(2) .flag", "14:00–15:00 · 81 changes");
    page.click(".panel:nth-child(3) .bar.burst", "");
    page.shows(".columns", "Columns hit, 14:59–15:00");
    page.click(".spanned a", "change to balance");
    page.shows("#revert .figures", "changes reverted 80");
    page.enter("where", "id <= 70 AND city IS NOT NULL");
    page.shows("#revert .figures", "changes reverted 70");
    paste(&page.commands("#revert")[0]);
    assert_eq!([bank.count("balance", 0), bank.count("city", "Lima")], [10, 1]);
}

#[test]
fn typed_times_are_read_and_shown_in_the_tables_zone() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    bank.set("02T15:59:00", None, 1..=3, json!({"balance": 0}));
    bank.set("02T16:01:00", None, 4..=8, json!({"balance": 0}));
    page.open(&bank.link(""));
    page.type_in("from", "2024/3/2");
    page.enter("through", " 2024-03-02 ");
    page.shows("#transactions", "From 2024-03-02 00:00:00 up to 2024-03-02 23:59:59.999999");
    assert_eq!(page.texts(".transaction b"), ["3 updates · balance"]);
    page.click(".spanned a", "all the changes");
    page.shows("#revert .subject", "from 2024-03-02 00:00:00 to 2024-03-02 23:59:59.999999");
    page.click(".transaction a", "Plan a revert of this second");
    assert_eq!(page.run("find('input[name=from]').value"), "2024-03-02 23:59:00+08:00");
    paste(&page.commands("#revert")[0]);
    assert_eq!(bank.count("balance", 0), 5);
    page.enter("through", "3/2/2024");
    page.shows("#transactions .error", "is not a date or an instant");

    page.enter("to", "2024-03-03 00:00:30");
    page.shows("#rewind", "Back to 2024-03-03 00:00:30");
    page.shows("#rewind .figures", "changes held 5");
    bank.set("02T17:00:00", None, [9], json!({"balance": 0}));
    page.shows("#rewind .figures", "changes held 6");
    paste(&page.commands("#rewind")[0]);
    assert_eq!(bank.count("balance", 0), 0);
    page.shows("#rewind", "is held at 2024-03-03 00:00:30");
    paste(&page.commands("#rewind")[0]);
    assert_eq!(bank.count("balance", 0), 6);
}
