use serde_json::{Value, json};

use crate::rig::Rig;

#[test]
fn each_route_gives_the_rows_of_its_command() {
    let rig = Rig::new("").travelled();
    for (route, line) in [
        ("versions?key=1", "query db.t --key 1"),
        ("versions?key=--help", "query db.t --key=--help"),
        ("versions?as_of=2024-03-02", "query db.t --as-of 2024-03-02"),
        ("changes?from=2024-03-02", "changes db.t --from 2024-03-02"),
        ("changes?by=day&to=2024-03-02", "changes db.t --by day --to 2024-03-02"),
        ("rewind-plan?to=2024-03-01", "rewind --table db.t --to 2024-03-01 --dry-run"),
        (
            "versions?where=city%3D'Lima'&columns=city",
            "query db.t --where city='Lima' --columns city",
        ),
        ("diff?from=2024-03-01&to=2024-03-03", "diff db.t --from 2024-03-01 --to 2024-03-03"),
        (
            "changes?by=transaction&largest=2&samples=1",
            "changes db.t --by transaction --largest 2 --samples 1",
        ),
        (
            "revert-plan?from=2024-03-02&to=2024-03-02&column=city",
            "revert db.t --from 2024-03-02 --to 2024-03-02 --column city --dry-run",
        ),
    ] {
        let expected = json!({"rows": rig.home.rows(line), "notes": [], "truncated": false});
        assert_eq!(rig.get(&format!("/api/tables/db.t/{route}")), (200, expected), "{route}");
    }
    let (_, status) = rig.get("/api/status");
    assert_eq!([&status["rows"][1]["table"], &status["rows"][1]["state"]], ["db.t", "live"]);
    assert_eq!(rig.get("/api/log").1["rows"], json!([]), "a plan changes nothing");
}

#[test]
fn a_span_is_read_in_the_tables_zone() {
    let rig = Rig::new("[history]\ntime_zone = 'Asia/Kolkata'").travelled();
    let span =
        json!({"from": "2024-03-02T14:00:00+05:30", "to": "2024-03-02T23:59:59.999999+05:30"});
    assert_eq!(
        rig.get("/api/tables/db.t/span?from=2024-03-02+14:00&to=2024/3/2").1["rows"][0],
        span
    );
}

#[test]
fn an_answer_says_when_it_is_cut_short_or_the_table_is_held() {
    let rig = Rig::new("").travelled();
    for (limit, truncated) in [(0, true), (2, true), (3, false)] {
        let (_, answer) = rig.get(&format!("/api/tables/db.t/versions?limit={limit}"));
        assert_eq!(answer["rows"].as_array().unwrap().len(), limit);
        assert_eq!(answer["truncated"], Value::from(truncated));
    }
    rig.home.ok("rewind --all --to 2024-03-01 --yes");
    let (_, answer) = rig.get("/api/tables/db.t/versions");
    assert!(answer["notes"][0].as_str().unwrap().starts_with("db.t is held"), "{answer}");
}

#[test]
fn a_bad_request_names_its_fault() {
    let rig = Rig::new("").travelled();
    for (route, status, cause) in [
        ("db.u/versions", 404, "db.u"),
        ("db.t/rows", 404, "`versions`"),
        ("db.t/versions?as_of=soon", 400, "soon"),
        ("db.t/versions?limit=-1", 400, "`limit`"),
        ("db.t/changes?by=week", 400, "minute, hour, day"),
        ("db.u/span", 404, "db.u"),
        ("db.t/span?from=2024-03-02&to=2024-03-01", 400, "starts after it ends"),
        ("db.t/revert-plan?from=2024-03-02&to=2024-03-02&yes=", 400, "unknown parameter `yes`"),
        ("db.t/rewind-plan", 400, "--to"),
        ("db.t/rewind-plan?to=9000-01-01", 400, "future"),
        ("db.t/rewind-plan?to=2024-03-01&method=replay", 400, "unknown parameter `method`"),
    ] {
        let (got, answer) = rig.get(&format!("/api/tables/{route}"));
        assert!(
            got == status && answer["error"].as_str().unwrap().contains(cause),
            "{route}: {answer}"
        );
    }
}
