use serde_json::json;

use super::Bank;
use crate::browser::Browser;
use crate::rig::Rig;

/// On 3 March in its zone, though not in UTC, key 1 moves, 2 is deleted and 201 is added.
fn changed_bank() -> Bank {
    let mut bank = Bank::new();
    bank.set("02T20:00:00", None, [1], json!({"city": "Lima"}));
    bank.set("02T20:00:00", None, [2], json!(null));
    bank.set("02T21:00:00", None, [201], json!({"city": null, "balance": 5}));
    bank
}

#[test]
fn the_table_is_shown_as_it_was_on_a_day() {
    let Some(mut page) = Browser::start() else { return };
    let bank = changed_bank();
    page.open(&bank.link(""));
    page.click("#views a", "Rows on a day");
    assert_eq!(page.texts("#rows tr")[..3], ["id city balance", "1 Lima 10", "3 Oslo 10"]);
    page.click("#rows a", "day before");
    page.shows("#rows", "As of 2024-03-02 23:59:59.999999. The first 100 rows");
    assert_eq!(page.texts("#rows tr")[1..3], ["1 Oslo 10", "2 Oslo 10"]);
    page.click("#rows a", "Show more");
    assert_eq!(page.texts("#rows tbody tr").len(), 200);

    page.type_in("as_of", "2024-03-03 04:30");
    page.enter("filter", "city = 'Lima' OR id > 200");
    assert_eq!(page.texts("#rows tbody tr"), ["1 Lima 10"]);
    page.click("#rows td a", "1");
    page.shows("#versions", "2024-03-03 Lima 10 2024-03-01 Oslo 10");
    page.enter("filter", "town = 'Lima'");
    page.shows("#rows .error", "town");
}

#[test]
fn two_days_are_compared() {
    let Some(mut page) = Browser::start() else { return };
    let bank = changed_bank();
    page.open(&bank.link(""));
    page.click("#views a", "Compare two days");
    let rows = ["changed 1 Oslo → Lima 10", "removed 2 Oslo 10", "added 201 NULL 5"];
    assert_eq!(page.texts("#diff tbody tr"), rows);
    page.type_in("earlier", "2024-03-01");
    page.enter("later", "2024-03-02");
    page.shows("#diff", "The rows are the same");
}

#[test]
fn a_held_table_does_not_deny_a_key_that_came_later() {
    let Some(mut page) = Browser::start() else { return };
    let bank = changed_bank();
    page.open(&bank.link("key=201"));
    page.shows("#versions", "1 version");
    bank.rig.home.ok("rewind --all --to 2024-03-01 --yes");
    page.shows(
        "#versions .empty",
        "held at 2024-03-01 23:59:59.999999, and later changes are hidden",
    );
    page.shows("#verdict.warning", "db.t: held");
    page.enter("to", "2024-03-02");
    page.shows("#rewind .error", "already held at 2024-03-01 23:59:59.999999,");
    bank.rig.home.ok("resume --all --yes");
    page.enter("key-0", "202");
    page.shows("#versions", "No row has had this key");
}

#[test]
fn spaces_round_a_key_count_only_if_a_row_has_them() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("");
    let row = |id: &str, city: &str| {
        let source =
            json!({"connector": "mysql", "db": "db", "table": "t", "ts_ms": 1_709_280_000_000_u64});
        json!({"op": "c", "after": {"id": id, "city": city}, "source": source})
    };
    rig.home.ingest(&[row("a", "Oslo"), row(" a", "Lima")]);
    page.open(&rig.link());
    for (key, city) in [("  a ", "Oslo"), (" a", "Lima")] {
        page.enter("key-0", key);
        page.shows("#versions td", city);
    }
}
