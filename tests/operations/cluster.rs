//! An owner and a standby. `tests/live/test_cluster.py` has them on real servers.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use zipper::source::kafka::embedded::Publisher;

use crate::common::cluster::{Cluster, await_standby};
use crate::common::events::{debezium, story};
use crate::common::{Home, Running, eventually};

const SECRET: &str = "zzQ8Xw3Jk7Vy1";
const BRISK: &str = "backup.upload_every = '100ms'\n";

fn load(home: &Home, day: u32, value: &str) {
    home.write("day.csv", format!("id,v\n1,day {day}\n2,{value}\n"));
    home.ok(&format!("load db.t day.csv --key id --date 2024-03-{day:02}"));
}

fn signal(running: &Running, signal: Signal) {
    kill_process(Pid::from_child(&running.child), signal).unwrap();
}

fn await_log(running: &Running, words: &str) {
    eventually(words, || running.log().contains(words).then_some(()));
}

/// As its own files have it.
fn stored(home: &Home) -> Vec<Value> {
    home.write("alone.toml", "");
    home.ok("verify --deep --config alone.toml");
    home.rows("query db.t --config alone.toml")
}

#[test]
fn a_standby_passes_commands_and_the_page_on_and_erases_its_own_files() {
    let cluster = Cluster::new("");
    let [(one, owner), (two, standby)] = cluster.pair();
    (1..=2).for_each(|day| load(&two, day, SECRET));
    await_standby(&two);
    assert!(!two.holders(SECRET).is_empty() && !cluster.shared.holders(SECRET).is_empty());

    let (link, http) =
        (two.ok("page"), reqwest::blocking::Client::builder().no_proxy().build().unwrap());
    let get = |token: &str| {
        http.get(format!("{}/api/tables/db.t/versions", standby.url))
            .bearer_auth(token)
            .send()
            .unwrap()
    };
    assert!(get(link.trim().split_once("#token=").unwrap().1).text().unwrap().contains("day 2"));
    assert_eq!(get("some-other-token").status(), 401);
    for (running, call) in [(&owner, "report"), (&standby, "scan")] {
        assert_eq!(
            http.post(format!("{}/cluster/calls/{call}", running.url)).send().unwrap().status(),
            401
        );
    }

    two.ok("erase db.t --key 2 --yes");
    await_standby(&one);
    [&one, &two, &cluster.shared].iter().for_each(|it| it.assert_gone(SECRET));
    // Too large for one request, and it does not compress.
    let mut random = fastrand::Rng::with_seed(1);
    let noise = (0..120).map(|id| {
        format!("{id},{}\n", String::from_iter((0..100_000).map(|_| random.alphanumeric())))
    });
    two.write("large.csv", String::from("id,v\n") + &String::from_iter(noise));
    two.ok("load db.large large.csv --key id --date 2024-03-01");
    assert_eq!(std::fs::read_dir(cluster.shared.path("backup/cluster/large")).unwrap().count(), 1);
    await_standby(&one);
    let expected = one.rows("query db.t");
    standby.stop();
    assert_eq!(stored(&two), expected);
    assert!(two.refused("query db.t").contains("not running"));
    assert!(two.refused("restore --from backup").contains("fills it by itself"));
}

#[test]
fn a_node_that_was_down_for_an_erasure_and_past_retention_copies_the_history_again() {
    let cluster = Cluster::new(&format!("{BRISK}backup.retain = '1s'"));
    let [(one, _owner), (two, standby)] = cluster.pair();
    load(&one, 1, SECRET);
    await_standby(&one);
    drop(standby);
    load(&one, 2, SECRET);
    one.ok("erase db.t --key 2 --yes");
    for round in 0..2 {
        let standby = two.serve("");
        await_log(&standby, "copying the history");
        await_log(&standby, "standing by");
        standby.stop();
        two.assert_gone(SECRET);
        assert_eq!(stored(&two), one.rows("query db.t"));
        for day in 3..6 {
            load(&one, day + round * 3, "other");
            std::thread::sleep(std::time::Duration::from_millis(600));
            one.ok("checkpoint create");
        }
    }
}

#[test]
fn an_owner_that_has_slept_changes_and_shows_nothing_of_its_own() {
    let cluster = Cluster::new(BRISK);
    let [(one, sleeper), (two, standby)] = cluster.pair();
    (1..=2).for_each(|day| load(&one, day, "x"));
    signal(&sleeper, Signal::STOP);
    await_log(&standby, "is the owner");
    two.ok("rewind db.t --to 2024-03-01 --yes");
    let rewound = two.rows("query db.t");
    let asking = one
        .command("query db.t --format jsonl")
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    signal(&sleeper, Signal::CONT);
    assert_eq!(
        String::from_utf8(asking.wait_with_output().unwrap().stdout).unwrap(),
        two.ok("query db.t --format jsonl")
    );
    await_log(&sleeper, "standing by for two");
    sleeper.stop();
    assert_eq!(stored(&one), rewound);
}

#[test]
fn an_owner_that_cannot_consume_takes_the_command_that_mends_it() {
    let cluster = Cluster::new("tables.'db.t'.key = ['v']");
    let home = cluster.node("one");
    home.write("alone.toml", "");
    home.write("day.csv", "id,v\n1,a\n");
    home.ok("load db.t day.csv --key id --date 2024-03-01 --config alone.toml");
    let owner = home.serve("");
    await_log(&owner, "nothing is consumed");
    assert!(home.rows("status")[0]["problem"].to_string().contains("rebuild"));
    home.ok("rebuild db.t --yes");
    let status = || home.rows("status").remove(0);
    eventually("it to consume", || status()["problem"].is_null().then_some(()));
}

#[test]
fn a_restore_takes_what_only_the_journal_has_and_a_new_cluster_goes_on_from_it() {
    let cluster = Cluster::new("cluster.shards = 4\nbackup.upload_every = '1h'");
    let [(one, owner), (_two, standby)] = cluster.pair();
    let publisher = Publisher::new(cluster.broker.brokers(), "none").unwrap();
    for message in debezium(&story(&[
        ("01T08:00:00", json!({"id": 1, "v": SECRET})),
        ("02T08:00:00", Value::Null),
    ])) {
        publisher
            .send("cdc", None, Some(br#"{"id":1}"#), Some(message.to_string().as_bytes()), &[])
            .unwrap();
    }
    publisher.flush().unwrap();
    let is_read = |it: &Value| it["records"] == 2 && it["backup_frames_behind"] != 0;
    eventually("the records", || Some(one.rows("status").remove(0)).filter(is_read));
    let expected = one.rows("query db.t");
    drop((owner, standby));

    let (restored, store) = (cluster.node("restored"), cluster.shared.path("backup"));
    restored.write("alone.toml", format!("backup.url = {store:?}"));
    restored.ok(&format!("restore --from {} --config alone.toml", store.display()));
    assert_eq!(stored(&restored), expected);
    let (running, empty) = (restored.serve(""), cluster.node("empty"));
    await_log(&running, "is the owner");
    await_log(&empty.serve(""), "standing by for restored");

    running.stop();
    let alone = Home::with_config(&format!("backup.url = {store:?}"));
    alone.ok(&format!("restore --from {}", store.display()));
    alone.ok("erase db.t --key 1 --yes");
    cluster.shared.assert_gone(SECRET);
}

#[test]
fn a_node_with_a_mistyped_store_or_name_is_refused() {
    let cluster = Cluster::new("");
    let [(one, _owner), _standby] = cluster.pair();
    let settings =
        std::fs::read_to_string(one.path("zipper.toml")).unwrap().replace("'one'", "'stray'");
    cluster.broker.create_topic("zipper-cluster-other", 1).unwrap();
    for (right, wrong, cause) in [
        ("/backup", "/typo", "has had an owner"),
        ("'test'", "'other'", "the running cluster test"),
    ] {
        let refusal =
            Home::with_config(&settings.replace(right, wrong)).refused("run --listen 127.0.0.1:0");
        assert!(refusal.contains(cause), "{refusal}");
    }
}
