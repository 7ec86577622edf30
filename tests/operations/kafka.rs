//! `zipper run` as a child, on the embedded broker or on the cluster in `ZIPPER_TEST_BROKERS`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use serde_json::Value;
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::common::{Home, eventually, gzipped_lines};
use crate::rig::{BACKUP, day, says, status};

pub const UNTIL_CAUGHT_UP: &str = "run --until-caught-up --listen 127.0.0.1:0";

pub struct Cluster {
    _embedded: Option<Embedded>,
    publisher: Publisher,
    /// Starts the name of each of its topics.
    prefix: String,
    pub config: String,
}

impl Cluster {
    fn start() -> Cluster {
        let prefix = format!("zipper-test-{:x}-", fastrand::u64(..));
        Cluster::at(std::env::var("ZIPPER_TEST_BROKERS").ok(), prefix)
    }

    pub fn at(brokers: Option<String>, prefix: String) -> Cluster {
        let embedded = brokers.is_none().then(|| Embedded::start().unwrap());
        let brokers = brokers.unwrap_or_else(|| embedded.as_ref().unwrap().brokers().into());
        let config = format!("[kafka]\nbrokers = \"{brokers}\"\ntopics = [\"^{prefix}.*\"]\n");
        let publisher = Publisher::new(&brokers, "lz4").unwrap();
        Cluster { _embedded: embedded, publisher, prefix, config }
    }

    fn send(&self, topic: &str, key: Option<&str>, value: Option<&str>) {
        let (topic, partition) = (format!("{}{topic}", self.prefix), key.is_none().then_some(0));
        let [key, value] = [key, value].map(|text| text.map(str::as_bytes));
        self.publisher.send(&topic, partition, key, value, &[]).unwrap();
    }

    pub fn produce(&self, messages: &[Value]) {
        for message in messages {
            let key = format!("{{\"id\":{}}}", message["after"]["id"]);
            self.send("t", Some(&key), Some(&message.to_string()));
        }
        self.publisher.flush().unwrap();
    }
}

/// Decimals lose their trailing zeros, which a later MODIFY COLUMN adds in MySQL.
fn plain(row: &Value, columns: &Value) -> Vec<Option<String>> {
    let values = columns.as_object().unwrap().iter().map(|(name, sql_type)| {
        let value = row.get(name).or(row.get("town").filter(|_| name == "city"));
        let value = value.filter(|value| !value.is_null())?;
        let text = value.as_str().map_or(value.to_string(), String::from);
        let is_decimal = sql_type.as_str().unwrap().starts_with("decimal");
        Some(if is_decimal { text.trim_end_matches('0').into() } else { text })
    });
    values.collect()
}

#[test]
fn a_capture_gives_mysqls_history_however_often_the_consumer_is_killed() {
    let cluster = Cluster::start();
    let [broken, unbroken] = [(); 2].map(|()| Home::with_config(&cluster.config));
    let mut random = fastrand::Rng::with_seed(7);
    let records = gzipped_lines("debezium/shop-redeliver/events.jsonl.gz");
    for part in records.chunks(records.len().div_ceil(8)) {
        for record in part {
            let topic = record["topic"].as_str().unwrap();
            cluster.send(topic, record["key"].as_str(), record["payload"].as_str());
        }
        cluster.publisher.flush().unwrap();
        // It dies at a step of a commit or after a random time, whichever comes first.
        let mut run = broken.command(UNTIL_CAUGHT_UP);
        run.env("ZIPPER_KILL_AT", random.u32(1..6).to_string()).stderr(Stdio::null());
        let mut child = run.spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(50..1200)));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    broken.ok(UNTIL_CAUGHT_UP);
    unbroken.ok(UNTIL_CAUGHT_UP);
    broken.ok("verify --deep");
    assert_eq!(status(&broken)["records"], records.len());
    let truths = gzipped_lines("debezium/shop-redeliver/truth.jsonl.gz");
    for truth in truths.iter().filter(|truth| truth["zone"] == "UTC") {
        let [name, day] = ["table", "day"].map(|field| truth[field].as_str().unwrap());
        let query = format!("query {name} --as-of {day}");
        let ours = broken.rows(&query);
        assert_eq!(ours, unbroken.rows(&query));
        let [ours, mysqls] = [&ours, truth["rows"].as_array().unwrap()].map(|rows| {
            let mut rows: Vec<_> = rows.iter().map(|row| plain(row, &truth["columns"])).collect();
            rows.sort();
            rows
        });
        assert_eq!(ours, mysqls, "{name} on {day}");
    }
}

#[test]
fn commands_work_while_the_service_runs_in_a_directory_with_a_long_path() {
    let (cluster, dir) = (Cluster::start(), "d".repeat(120));
    let home = Home::with_config(&format!("data_dir = \"{dir}\"\n{}", cluster.config));
    let has = |table: &str, versions: usize| {
        let found = || home.attempt(&format!("query {table} --format jsonl")).stdout;
        eventually("versions", || (found().lines().count() == versions).then_some(()));
    };
    cluster.send("t", None, Some("not JSON"));
    cluster.produce(&[day(1), day(2)].concat());
    let running = home.serve("");
    has("db.t", 6);
    let socket = fs::metadata(home.path(&dir).join("control/zipper.sock")).unwrap();
    assert_eq!(socket.permissions().mode() & 0o077, 0);
    says(&home.refused(UNTIL_CAUGHT_UP), "in use");
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let get = |route| http.get(format!("{}/{route}", running.url)).send().unwrap();
    assert!(get("healthz").status().is_success());
    says(&get("metrics").text().unwrap(), "zipper_events_total");

    home.ok("rewind --table db.t --to 2024-03-01 --method replay --yes");
    let mut other = day(1);
    other.iter_mut().for_each(|message| message["source"]["table"] = "u".into());
    cluster.produce(&[day(3), other].concat());
    has("db.u", 3);
    has("db.t", 3);
    home.ok("resume --all --yes");
    cluster.produce(&day(4));
    home.ok("rebuild db.t --grain change --yes");
    cluster.produce(&day(5));
    home.ok("drop db.u --yes");
    has("db.t", 15);

    home.write("dump.csv", "id,v\n1,5\n2,5\n3,5\n");
    home.ok("compare db.t dump.csv --as-of 2024-03-05");
    home.ok("load db.l dump.csv --key id --date 2024-03-05");
    says(&home.ok("dead-letters show 1"), "not JSON");
    says(&home.refused("dead-letters retry"), "parked");
    home.ok("dead-letters discard --yes");
    assert!(home.rows("dead-letters list").is_empty());
    home.ok("checkpoint create");
    home.ok("verify --deep");
    running.stop();
    has("db.t", 15);
}

#[test]
fn run_carries_on_from_the_restored_offsets() {
    let cluster = Cluster::start();
    let home = Home::with_config(&format!("{}{BACKUP}", cluster.config));
    cluster.produce(&day(1));
    home.ok(UNTIL_CAUGHT_UP);
    cluster.produce(&day(2));
    fs::remove_dir_all(home.path("zipper-data")).unwrap();
    home.ok("restore --from backup");
    home.ok(UNTIL_CAUGHT_UP);
    assert_eq!((home.rows("query db.t").len(), &status(&home)["records"]), (6, &6.into()));
}

#[test]
fn an_expired_offset_stops_the_service_until_the_gap_is_accepted() {
    use rdkafka::producer::{BaseProducer, Producer};
    use rdkafka::{ClientConfig, bindings};

    let host: BaseProducer =
        ClientConfig::new().set("test.mock.num.brokers", "1").create().unwrap();
    let mock = host.client().mock_cluster().unwrap();
    mock.create_topic("cdc.t", 1, 1).unwrap();
    let cluster = Cluster::at(Some(mock.bootstrap_servers()), "cdc.".into());
    let home = Home::with_config(&cluster.config);
    cluster.produce(&day(1));
    home.ok(UNTIL_CAUGHT_UP);
    cluster.produce(&day(2));
    cluster.produce(&day(3));
    // SAFETY: the client is live, and owns the cluster.
    let code = unsafe {
        let mock = bindings::rd_kafka_handle_mock_cluster(host.client().native_ptr());
        bindings::rd_kafka_mock_partition_delete_records(mock, c"cdc.t".as_ptr(), 0, 6)
    };
    assert_eq!(code as i32, 0);
    says(&home.refused(UNTIL_CAUGHT_UP), "offsets 3 to 5");
    home.ok("accept-gap --topic cdc.t");
    home.ok(UNTIL_CAUGHT_UP);
    says(&home.ok("log"), "expired");
    assert_eq!(home.rows("query db.t").len(), 6);
}
