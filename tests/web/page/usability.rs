use serde_json::json;

use super::{Bank, SERVER};
use crate::browser::Browser;
use crate::rig::Rig;

#[test]
fn a_refresh_keeps_the_scroll_the_focus_and_what_is_being_typed() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    page.resize(1400, 400);
    page.open(&bank.link("view=rows&as_of=2024-03-05"));
    page.type_in("filter", "half typed");
    let place = "[scrollY, find('#rows .scrolls').scrollTop, words(document.activeElement)]";
    page.run(
        "all('#rows td a')[40].focus(); find('#rows .scrolls').scrollTop = 900; scrollTo(0, 150)",
    );
    bank.set("02T08:00:00", None, [41], json!({"city": "Lima"}));
    page.shows("#rows tr", "41 Lima");
    assert_eq!(page.run(place), json!([150, 900, "41"]));
    assert_eq!(page.run("find('input[name=filter]').value"), "half typed");

    page.run("window.isOld = true; location.reload()");
    page.until("!window.isOld && find('#rows tr') && scrollY === 150");
}

#[test]
fn an_incident_can_be_followed_by_keyboard() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    bank.set("02T06:00:00", Some(1), 1..=60, json!({"balance": 0}));
    page.open(&bank.link(""));
    let focused = |page: &mut Browser| {
        let name = page.run("document.activeElement.ariaLabel ?? words(document.activeElement)");
        name.as_str().unwrap().to_owned()
    };
    let tab_to = |page: &mut Browser, wanted: &str| {
        let is_reached = (0..10).any(|_| {
            page.press("Tab");
            focused(page).starts_with(wanted)
        });
        assert!(is_reached, "{wanted} is over ten stops away");
        assert_eq!(page.run("getComputedStyle(document.activeElement).outlineStyle"), "solid");
    };
    tab_to(&mut page, "Skip to the table");
    page.press("Enter");
    tab_to(&mut page, "2024-03-01: inserts 200");
    page.press("ArrowRight");
    page.press("Enter");
    page.shows("h3", "2024-03-02, by hour");
    assert_eq!(focused(&mut page), "2024-03-02: updates 60");
    tab_to(&mut page, "Plan its revert");
    page.press("Enter");
    assert_eq!(focused(&mut page), "Leave out of the plan");
    tab_to(&mut page, "Copy");
    page.press("Enter");
    assert_eq!(page.run("getSelection().toString()"), page.commands("#revert")[0]);
    page.enter("key-0", "7");
    page.shows("#versions", "2 versions");
    assert_eq!(focused(&mut page), "id");
}

#[test]
fn a_bad_address_is_named_and_the_rest_of_it_works() {
    let Some(mut page) = Browser::start() else { return };
    let rig = Rig::new("");
    page.open(&rig.link());
    page.shows("h1", "No tables yet");
    let rig = rig.travelled();
    for bad in
        ["day=2024-02-31", "until=soon", "hour=14", "minute=x", "minutes=-1", "view=toString"]
    {
        page.open(&format!("{}&{bad}&key=1&%=%E0%A4%A", rig.link()));
        assert_eq!(page.texts(".notice"), [format!("The address's {bad} was ignored.")]);
        page.shows("#versions", "3 versions");
    }
    page.open(&format!("{}&day=2020-01-01&transaction=what", rig.link()));
    page.shows("#activity", "No changes are retained");
    page.shows("#revert .error", "GTID");
    page.open(&format!("{}&table=db.u", rig.link()));
    page.shows("#top", "There is no table db.u");
    page.click("#tables a", "db.t");
    page.shows("h1", "db.t");
}

#[test]
fn every_view_is_legible_in_light_and_dark_and_fits_a_phone() {
    let Some(mut page) = Browser::start() else { return };
    let mut bank = Bank::new();
    bank.set("02T06:00:00", Some(1), 1..=60, json!({"balance": 0}));
    bank.set("02T06:30:00", Some(2), 1..=60, json!({"city": "Lima"}));
    bank.set("02T06:40:00", Some(3), [61], json!(null));
    bank.rig.home.ok(&format!("revert --transaction {SERVER}:2 --yes"));
    let incident = format!("day=2024-03-02&hour=2024-03-02T06:00:00Z&transaction={SERVER}:1");
    let mut look = |choices: &str| {
        page.open(&bank.link(&format!("key=1&{choices}")));
        for (scheme, width) in [("light", 1400), ("dark", 360)] {
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            page.call("Emulation.setEmulatedMedia", json!({"features": features}));
            page.resize(width, 800);
            assert_eq!(page.run(include_str!("contrast.js")), json!([]), "{scheme}: {choices}");
            let overflow = "document.documentElement.scrollWidth > innerWidth";
            assert_eq!(page.run(overflow), false, "{width}: {choices}");
        }
    };
    look(&format!("{incident}&to=soon"));
    look("view=diff");
    bank.rig.home.ok("rewind --all --to 2024-03-01 --yes");
    look("view=rows");
}
