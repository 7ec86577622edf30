//! A history that is split over three nodes. The model's tests run split too, and
//! `tests/live/test_cluster.py` has the faults.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use zipper::source::kafka::embedded::Publisher;

use crate::common::cluster::Cluster;
use crate::common::events::{Change, millis};
use crate::common::{Home, Running, eventually};

const SECRET: &str = "zzQ8Xw3Jk7Vy1";
const SPLIT: &str = "cluster.shards = 6\nbackup.upload_every = '200ms'\n";
const KEYED: &str = "history.grain = 'change'\ntables.'db.t'.key = ['id']\n";

struct Trio {
    cluster: Cluster,
    homes: [Home; 3],
    running: [Option<Running>; 3],
    /// Is given the same from files.
    single: Home,
    sent: u64,
}

impl Trio {
    /// The first node starts with `rows` rows of its own, and is the owner.
    fn start(cluster: &str, tables: &str, rows: u32) -> Trio {
        let (cluster, single) =
            (Cluster::new(&format!("{SPLIT}{cluster}\n{tables}")), Home::with_config(tables));
        let homes = ["one", "two", "three"].map(|name| cluster.node(name));
        let lines = (0..rows).map(|id| format!("{id},{}\n", if id == 7 { SECRET } else { "old" }));
        single.write("old.csv", String::from("id,v\n") + &String::from_iter(lines));
        for place in ["zipper-data".into(), homes[0].path("zipper-data")] {
            single.ok(&format!(
                "load db.old old.csv --key id --date 2024-03-01 --data-dir {}",
                place.display()
            ));
        }
        let mut trio = Trio { cluster, homes, running: [None, None, None], single, sent: 0 };
        for (nth, words) in
            ["made a checkpoint", "standing by", "standing by"].into_iter().enumerate()
        {
            let running = trio.running[nth].insert(trio.homes[nth].serve(""));
            eventually(words, || running.log().contains(words).then_some(()));
        }
        trio.await_nodes(|all| {
            all.len() == 3 && all.iter().all(|it| it["reads_kafka"] == true && held(it) == 4)
        });
        trio
    }

    /// As they are once those that are there have every frame.
    fn await_nodes(&self, is_wanted: impl Fn(&[Value]) -> bool) {
        eventually("the nodes", || {
            let mut all = self.homes[0].rows("status");
            all.retain(|it| it["role"] == "owner" || it["role"] == "standby");
            (all.iter().all(|it| it["frames_behind"] == 0) && is_wanted(&all)).then_some(())
        });
    }

    fn change(&mut self, before: Value, after: Value) -> Value {
        self.sent += 1;
        let (millis, position) =
            (millis("2024-03-02T00:00:00") + self.sent as i64 * 1000, self.sent);
        Change { table: "t".into(), millis, before, after, file: 1, position }.debezium()
    }

    /// Each with its partition.
    fn send(&self, messages: &[(i32, Value)]) {
        let publisher = Publisher::new(self.cluster.broker.brokers(), "none").unwrap();
        for (partition, message) in messages {
            publisher
                .send("cdc", Some(*partition), None, Some(message.to_string().as_bytes()), &[])
                .unwrap();
        }
        publisher.flush().unwrap();
        self.single.ingest(&Vec::from_iter(messages.iter().map(|it| it.1.clone())));
        eventually("the records", || {
            (self.homes[0].rows("status")[0]["records"] == self.sent).then_some(())
        });
    }

    fn assert_same(&self, line: &str) {
        assert_eq!(self.homes[0].rows(line), self.single.rows(line), "{line}");
    }
}

/// How many shards, of which there are fewer than ten.
fn held(node: &Value) -> u8 {
    let runs = node["shards"].as_str().unwrap().split(',').map(str::as_bytes);
    runs.filter_map(|run| Some(run.last()? - run[0] + 1)).sum()
}

#[test]
fn a_directory_is_split_erased_with_a_node_down_and_restored_whole() {
    let mut trio = Trio::start("cluster.replace_after = '1h'", KEYED, 3000);
    trio.assert_same("query db.old");
    assert!(trio.homes.iter().filter(|it| !it.holders(SECRET).is_empty()).count() >= 2);
    assert!(trio.cluster.shared.holders(SECRET).iter().any(|it| it.contains("checkpoints")));

    trio.running[2] = None;
    trio.single.ok("erase db.old --key 7 --yes");
    let receipt = trio.homes[1].rows("erase db.old --key 7 --yes").pop().unwrap();
    assert!(receipt["cleaned"].to_string().contains("node two"), "{receipt}");
    assert!(receipt["not_reached"].to_string().contains("node three"), "{receipt}");
    [&trio.homes[0], &trio.homes[1], &trio.cluster.shared]
        .iter()
        .for_each(|it| it.assert_gone(SECRET));
    trio.running[2] = Some(trio.homes[2].serve(""));
    trio.await_nodes(|all| all.len() == 3 && all.iter().all(|it| held(it) == 4));
    trio.running[1].take().unwrap().stop();
    trio.assert_same("query db.old");
    trio.homes[2].ok("verify --deep");
    trio.running.iter_mut().filter_map(Option::take).for_each(Running::stop);
    trio.homes[2].assert_gone(SECRET);

    let (part, whole) = (trio.homes[0].path("zipper-data"), Home::new());
    for command in ["query db.old", "checkpoint create"] {
        assert!(
            whole
                .refused(&format!("{command} --data-dir {}", part.display()))
                .contains("only a part")
        );
    }
    whole.ok(&format!("restore --from {}", trio.cluster.shared.path("backup").display()));
    whole.ok("verify --deep");
    assert_eq!(whole.rows("query db.old"), trio.single.rows("query db.old"));
}

#[test]
fn a_shard_with_no_node_is_never_left_out_of_a_read_and_comes_back_from_the_backup() {
    let mut trio = Trio::start("cluster.replace_after = '1h'\naccess.timeout = '2s'", KEYED, 100);
    trio.running[1..].iter_mut().filter_map(Option::take).for_each(Running::stop);
    let inserts =
        Vec::from_iter((0..50).map(|id| (id % 5, trio.change(Value::Null, json!({"id": id})))));
    trio.send(&inserts);
    let owner = &trio.homes[0];
    for line in ["query db.t", "rewind db.t --to 2024-03-01 --yes", "export db.t --out out"] {
        let ran = owner.attempt(line);
        assert!(
            ran.status == Some(1) && ran.stderr.contains("no node answers for shard"),
            "{line}: {}",
            ran.stderr
        );
        assert_eq!(ran.stdout, "");
    }
    let status = owner.rows("status");
    assert!(status[0]["problem"].to_string().contains("no node answers"));
    assert!(status.iter().all(|it| it["complete_through"].is_null()));

    let settings = std::fs::read_to_string(owner.path("zipper.toml")).unwrap();
    owner.write("zipper.toml", settings.replace("'1h'", "'1s'").replace("'2s'", "'60s'"));
    trio.running[0].take().unwrap().stop();
    trio.running[0] = Some(owner.serve(""));
    ["query db.t", "query db.old"].iter().for_each(|line| trio.assert_same(line));
}

#[test]
fn what_standbys_decode_follows_the_ddl_of_other_partitions_and_is_counted_once() {
    let mut trio = Trio::start("", &format!("{KEYED}tables.'db.t'.exclude = ['secret']"), 1);
    let mut rows = BTreeMap::new();
    let mut write = |trio: &mut Trio, column: &str, round: i32| {
        let changes = (0..40).map(|id| {
            let before = rows.insert(id, round).map(|v| json!({"id": id, "v": v, column: SECRET}));
            (
                id % 5,
                trio.change(
                    before.unwrap_or_default(),
                    json!({"id": id, "v": round, column: SECRET}),
                ),
            )
        });
        Vec::from_iter(changes)
    };
    for (round, column) in (0..).zip(["secret", "secret", "private", "private", "hidden", "hidden"])
    {
        if let Some(former) = [(2, "secret"), (4, "private")].iter().find(|it| it.0 == round) {
            let source = trio.change(Value::Null, json!({}))["source"].take();
            let ddl = format!("ALTER TABLE t RENAME COLUMN {} TO {column}", former.1);
            trio.send(&[(round, json!({"source": source, "databaseName": "db", "ddl": ddl}))]);
        }
        let changes = write(&mut trio, column, round);
        trio.send(&changes);
    }
    trio.assert_same("query db.t");
    trio.cluster.shared.assert_gone(SECRET);

    // Each shard sees only its own lost events, and the owner adds them up.
    let lost = |home: &Home| home.rows("status db.t")[1]["lost_events"].clone();
    for (round, count) in [(10, 30), (20, 7)] {
        let row = |id, v| json!({"id": id, "v": v, "hidden": ""});
        let changes = Vec::from_iter(
            (0..count).map(|id| (id % 5, trio.change(row(id, -round), row(id, round)))),
        );
        trio.send(&changes);
        assert_eq!([lost(&trio.homes[1]), lost(&trio.single)], [count; 2].map(Value::from));
        [&trio.homes[2], &trio.single].iter().for_each(|it| drop(it.ok("clear-warnings db.t")));
        assert_eq!(lost(&trio.homes[1]), 0);
    }
}

#[test]
fn an_owner_that_pruned_more_than_the_backup_did_can_still_fetch_a_shard() {
    let mut trio = Trio::start("cluster.replace_after = '1s'", KEYED, 100);
    let inserts =
        Vec::from_iter((0..50).map(|id| (id % 5, trio.change(Value::Null, json!({"id": id})))));
    trio.send(&inserts);
    let (owner, store) = (&trio.homes[0], trio.cluster.shared.path("backup"));
    let head = std::fs::read(store.join("HEAD")).unwrap();
    let kept = Home::new();
    let copy = |from: &Path, to: &Path| {
        assert!(Command::new("cp").arg("-rT").args([from, to]).status().unwrap().success())
    };
    copy(&store.join("checkpoints"), &kept.path("checkpoints"));
    owner.ok("checkpoint create");
    trio.running.iter_mut().rev().filter_map(Option::take).for_each(Running::stop);

    // As if it had been deposed between pruning and telling the backup.
    std::fs::remove_dir_all(store.join("checkpoints")).unwrap();
    copy(&kept.path("checkpoints"), &store.join("checkpoints"));
    std::fs::write(store.join("HEAD"), head).unwrap();
    let newest = owner.path("zipper-data/checkpoints").read_dir().unwrap().flatten();
    let newest = newest.filter_map(|it| number(&it.path())).max();
    for file in owner.path("zipper-data/deltas").read_dir().unwrap().flatten() {
        if number(&file.path()).is_some_and(|first| Some(first) <= newest) {
            std::fs::remove_file(file.path()).unwrap();
        }
    }
    trio.running[0] = Some(owner.serve(""));
    trio.assert_same("query db.t");
    owner.ok("verify --deep");
}

fn number(file: &Path) -> Option<u64> {
    file.file_stem()?.to_str()?.parse().ok()
}

#[test]
fn a_standby_with_other_settings_decodes_nothing() {
    let mut trio = Trio::start("", KEYED, 1);
    trio.running[2].take().unwrap().stop();
    let settings = std::fs::read_to_string(trio.homes[2].path("zipper.toml")).unwrap();
    trio.homes[2].write("zipper.toml", settings + "history.exclude_tables = ['db.t']");
    trio.running[2] = Some(trio.homes[2].serve(""));
    trio.await_nodes(|all| {
        all.len() == 3 && all.iter().all(|it| it["reads_kafka"] == (it["node"] != "three"))
    });
    let inserts =
        Vec::from_iter((0..50).map(|id| (id % 5, trio.change(Value::Null, json!({"id": id})))));
    trio.send(&inserts);
    trio.assert_same("query db.t");
}
