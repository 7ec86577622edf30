//! A real Prometheus scrapes a service that has every feature on. `make check-deploy` runs it.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command};

use serde_json::Value;
use zipper::source::kafka::embedded::withhold_connections;

use crate::common::cluster::Cluster;
use crate::common::{Home, Running, eventually};
use crate::rig::{Rig, Scrape, captures, client, five_days, get, read};

const EVERY_FEATURE: &str = r#"
[backup]
url = "backup"

[export]
url = "export"

[changelog]
topic = "versions"
"#;

fn tool(variable: &str) -> Command {
    let path = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let mut command = Command::new(path);
    withhold_connections(&mut command);
    command
}

fn busy_service() -> (Running, Rig) {
    let rig = Rig::new(EVERY_FEATURE);
    rig.produce(&five_days());
    let service = rig.serve();
    Scrape::after(&service, 5);
    (service, rig)
}

fn metrics_in(pattern: &str, text: &str) -> BTreeSet<String> {
    captures(pattern, text).into_iter().collect()
}

#[test]
fn the_manual_lists_every_metric_and_the_alerts_use_no_other() {
    let (service, _rig) = busy_service();
    let cluster = Cluster::new("");
    let [(_one, owner), (_two, standby)] = cluster.pair();
    let all = String::from_iter([&service, &owner, &standby].map(|it| get(it, "/metrics").1));
    let served = metrics_in(r"# TYPE zipper_(\w+)", &all);
    assert_eq!(served, metrics_in(r"(?m)^\| `zipper_(\w+)`", &read("docs/monitoring.md")));
    let alerted = metrics_in(r"zipper_(\w+)", &read("deploy/prometheus/alerts.yml"));
    assert!(alerted.is_subset(&served), "{:?}", alerted.difference(&served));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_no_fault_in_the_metrics() {
    let (service, rig) = busy_service();
    rig.home.write("metrics", get(&service, "/metrics").1);
    let metrics = File::open(rig.home.path("metrics")).unwrap();
    let lint = tool("ZIPPER_TEST_PROMTOOL").args(["check", "metrics"]).stdin(metrics).output();
    let lint = lint.unwrap();
    assert!(lint.status.success(), "{}", String::from_utf8_lossy(&lint.stderr));
}

#[test]
#[ignore = "needs Prometheus"]
fn every_dashboard_query_has_data_and_a_sound_service_raises_no_alert() {
    let (service, rig) = busy_service();
    let instance = service.url.trim_start_matches("http://");
    let cluster = Cluster::new("");
    let nodes = cluster.pair();
    let others = nodes.iter().map(|(_, node)| node.url.trim_start_matches("http://"));
    let prometheus =
        Prometheus::scraping(&rig.home, &Vec::from_iter(others.chain([instance])).join(r#"", ""#));
    let has_data = |query: &str| {
        let answer = prometheus.ask("query", &[("query", query)])?;
        let samples = answer["result"].as_array().unwrap();
        samples.iter().any(|sample| sample["value"][1] != "NaN").then_some(())
    };
    eventually("a scrape", || has_data(&format!("zipper_ready{{instance='{instance}'}} == 1")));
    // Latency has no quantiles until a commit falls between two scrapes.
    rig.produce(&five_days());
    eventually("a commit", || has_data("rate(zipper_commit_duration_seconds_count[5m]) > 0"));

    let dashboard: Value = serde_json::from_str(&read("deploy/grafana/zipper.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let mut queries = 0;
    for panel in panels.iter().filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let query = query.replace("$instance", instance).replace("$__rate_interval", "5m");
            assert!(has_data(&query).is_some(), "{}: no data for {query}", panel["title"]);
            queries += 1;
        }
    }
    assert!(queries > 0);

    // The disk is the one thing that the test does not control.
    let is_quiet = |rule: &Value| {
        rule["health"] == "ok"
            && (rule["state"] == "inactive" || rule["name"] == "ZipperDiskFilling")
    };
    eventually("every rule to be evaluated, and quiet", || {
        let rules = prometheus.ask("rules", &[])?;
        rules["groups"][0]["rules"].as_array()?.iter().all(is_quiet).then_some(())
    });
}

struct Prometheus {
    child: Child,
    address: String,
}

impl Prometheus {
    /// With the configuration from `deploy/`, at a faster pace.
    fn scraping(home: &Home, instance: &str) -> Prometheus {
        let config = read("deploy/prometheus/prometheus.yml");
        home.write("prometheus.yml", config.replace("zipper:9464", instance).replace("15s", "1s"));
        home.write("alerts.yml", read("deploy/prometheus/alerts.yml"));
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let child = tool("ZIPPER_TEST_PROMETHEUS")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=error"])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(home.path(""))
            .spawn();
        Prometheus { child: child.unwrap(), address }
    }

    /// `None` while it is starting.
    fn ask(&self, route: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let url = format!("http://{}/api/v1/{route}", self.address);
        let url = url::Url::parse_with_params(&url, parameters).unwrap();
        let mut answer: Value = client().get(url).send().ok()?.json().ok()?;
        assert_eq!(answer["status"], "success", "{parameters:?}: {answer}");
        Some(answer["data"].take())
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
