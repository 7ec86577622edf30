use reqwest::Method;
use serde_json::json;

use crate::common::events::{debezium, story};
use crate::common::{Home, lines};
use crate::rig::{ADMIN, READ, Rig};

#[test]
fn rows_need_a_token_also_on_loopback() {
    let rig = Rig::new("").travelled();
    let status = |path: &str, token: Option<&str>| {
        let request = rig.request(Method::GET, path);
        let request = token.into_iter().fold(request, |request, token| request.bearer_auth(token));
        request.send().unwrap().status().as_u16()
    };
    for open in ["/metrics", "/healthz", "/", "/page/main.js"] {
        assert_eq!(status(open, None), 200, "{open}");
    }
    for guarded in [
        "/api/status",
        "/api/log",
        "/api/tables/db.t/versions",
        "/api/tables/db.t/changes",
        "/api/tables/db.t/span",
    ] {
        let statuses = [None, Some("wrong"), Some(READ), Some(ADMIN)].map(|it| status(guarded, it));
        assert_eq!(statuses, [401, 401, 200, 200], "{guarded}");
        assert_eq!(rig.get(guarded).0, 200);
    }
    assert_eq!(status("/api/tables/db.unknown/versions", None), 401);
    assert_eq!(status(&format!("/api/status?token={READ}"), None), 401);
}

#[test]
fn only_the_admin_token_changes_replays_or_uploads() {
    let rig = Rig::new("").travelled();
    rig.home.write("rows.csv", format!("id,city\n{}", "2,Bern\n".repeat(1 << 20)));
    for token in ["", READ] {
        for line in ["query db.t", "status", "log", "rewind --all --to 2024-03-01 --dry-run"] {
            rig.ok(token, line);
        }
        for line in [
            "rewind --all --to 2024-03-01 --yes",
            "rewind --all --to 2024-03-01 --dry-run --method replay",
            "rebuild db.t --dry-run",
            "drop db.t --yes",
            "verify --deep",
            "export db.t --out exported",
            "checkpoint create",
            "dead-letters list",
            "ingest rows.csv",
            "load db.t rows.csv --date 2024-03-04",
        ] {
            let refusal = rig.refused(token, line);
            assert!(refusal.contains("needs the admin token"), "{line}: {refusal}");
        }
    }
    assert!(rig.refused("not-the-token", "wait --all --day 2024-03-01").contains("ZIPPER_TOKEN"));
    let waited = rig.attempt(READ, "wait --all --day 2024-03-09 --timeout 0s").stderr;
    assert!(waited.contains("gave up after 0s"), "{waited}");
    assert_eq!((rig.home.rows("query db.t").len(), rig.home.rows("log").len()), (3, 0));

    assert!(rig.refused(ADMIN, "rewind --all --to 2024-03-01").contains("--yes"));
    rig.ok(ADMIN, "rewind --all --to 2024-03-01 --yes");
    assert_eq!(rig.home.rows("query db.t").len(), 1);
    assert!(rig.home.rows("log")[0]["user"].as_str().unwrap().ends_with("(from 127.0.0.1)"));
    assert!(![READ, ADMIN].iter().any(|token| rig.service.log().contains(token)));
}

#[test]
fn with_no_admin_token_nothing_changes_over_tcp() {
    let rig = Rig::with("").travelled();
    assert!(rig.refused("", "drop db.t --yes").contains("set `admin_token`"));
    assert_eq!(rig.ok("", "query db.t"), rig.home.ok("query db.t"));
}

#[test]
fn a_scheduler_uploads_its_own_files_and_gets_the_exit_status() {
    let (rig, scheduler) = (Rig::new(""), Home::new());
    let run = |line: &str| {
        let ran = rig.remote(ADMIN, line).current_dir(scheduler.path("")).output().unwrap();
        ran.status.code()
    };
    let events = debezium(&story(&[("01T08:00:00", json!({"id": 1, "city": "Oslo"}))]));
    scheduler.write("events.jsonl", lines(&events) + "not a message\n");
    scheduler.write("rows.csv", "id,city\n1,Lima\n");
    assert_eq!(run("ingest events.jsonl --key id"), Some(5));
    assert_eq!(run("load db.t rows.csv --date 2024-03-02"), Some(0));
    assert_eq!(run("compare db.t rows.csv --as-of 2024-03-02"), Some(0));
    assert_ne!(run("compare db.t rows.csv --as-of 2024-03-01"), Some(0));
    assert_eq!(
        rig.ok(READ, "query db.t --format csv"),
        "id,city,start_date,end_date\n1,Oslo,2024-03-01,2024-03-01\n1,Lima,2024-03-02,9999-12-31\n"
    );
    assert!(!scheduler.path("zipper-data").exists());
}

#[test]
fn another_site_can_have_a_browser_run_nothing() {
    let rig = Rig::new("").travelled();
    let command =
        json!({"command": {"status": {}}, "format": "jsonl", "user": "test"}).to_string() + "\n";
    let form = || rig.request(Method::POST, "/api/command").body(command.clone());
    let script = || form().bearer_auth(READ).header("zipper-version", env!("CARGO_PKG_VERSION"));
    let get = || rig.request(Method::GET, "/api/status").bearer_auth(READ);
    for (request, expected) in [
        (script(), 200),
        (form().bearer_auth(READ).header("content-type", "text/plain"), 400),
        (form().bearer_auth(READ).header("zipper-version", "0.0.0"), 400),
        (form().header("zipper-version", env!("CARGO_PKG_VERSION")), 401),
        (script().header("origin", "http://other.test"), 403),
        (get().header("sec-fetch-site", "cross-site"), 403),
        (get().header("sec-fetch-site", "same-site"), 403),
        (rig.request(Method::OPTIONS, "/api/command").header("origin", "http://other.test"), 405),
    ] {
        let response = request.send().unwrap();
        assert_eq!(response.status(), expected);
        assert!(!response.headers().contains_key("access-control-allow-origin"));
    }
}

#[test]
fn a_weak_or_misplaced_token_is_refused_and_not_repeated() {
    let twice = format!("read_token = '{READ}'\nadmin_token = '{READ}'");
    for (settings, cause) in [("admin_token = 'hunter2'", "16 or more"), (&twice, "the same as")] {
        let refusal = Home::with_config(&format!("[access]\n{settings}")).refused("status");
        assert!(refusal.contains(cause) && !refusal.contains("hunter2") && !refusal.contains(READ));
    }
    let rig = Rig::new("");
    for url in ["http://me:hunter2@ADDRESS", "http://ADDRESS/?token=hunter2", "hunter2@ADDRESS"] {
        let url = url.replace("ADDRESS", rig.address());
        let refusal = rig.home.refused(&format!("--server {url} status"));
        assert!(refusal.contains("--server") && !refusal.contains("hunter2"), "{refusal}");
    }
    assert!(rig.refused(ADMIN, "demo").contains("leave out --server"));
    assert!(rig.refused(ADMIN, "status --data-dir other").contains("leave out --config"));
}
