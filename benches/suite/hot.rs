//! A key with 100,000 changes beside one with 100, both over 100 days, in a running service.

use std::time::Instant;

use serde_json::json;
use zipper::source::kafka::embedded::Embedded;

use crate::bench::{Bench, heading, median, row};
use crate::service::{TOPIC, ask, history, start};
use crate::workload::{REFERENCE, State, Workload};

const DAYS: u64 = 100;
const TRIES: u64 = 100;

const ROWS: [&str; 4] = [
    "`query --key`",
    "The same, asked over the socket",
    "`ingest` of one more change",
    "The same, sent over the socket",
];

fn median_seconds(mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64()
    };
    median((0..TRIES).map(time).collect())
}

fn measure(bench: &Bench, broker: &Embedded, changes: u64) -> [f64; 4] {
    let workload = Workload { keys: 1, updates: changes, days: DAYS, ..REFERENCE };
    bench.generate("hot", workload, workload.events());
    bench.ingest("hot", "served", "");
    let brokers = broker.brokers();
    let line =
        format!("run --brokers {brokers} --topic {TOPIC} --listen 127.0.0.1:0 --data-dir served");
    let (mut service, client) = start(bench, &line);
    let check = |versions: String, count: u64| assert_eq!(versions.lines().count() as u64, count);
    let query = "query shop.users --key 1 --format jsonl --data-dir served";
    let (mut event, mut seconds) =
        (workload.events().last().unwrap(), (DAYS as u32 + 1) * 86_400..);
    let mut next_message = || {
        let mut message = String::new();
        (event.number, event.before) = (event.number + 1, Some(event.after));
        event.after = State { revision: event.after.revision + 1, second: seconds.next().unwrap() };
        workload.write(event, &mut message);
        message
    };
    let seconds = [
        median_seconds(|| check(bench.output(query), DAYS + 1)),
        median_seconds(|| check(history(&client, 0), DAYS + 1)),
        median_seconds(|| {
            std::fs::write(bench.path("change"), next_message()).unwrap();
            bench.output("ingest change --data-dir served");
        }),
        median_seconds(|| {
            let ingest = json!({"ingest": {"files": ["-"], "overrides": {"key": []}}});
            ask(&client, ingest, next_message());
        }),
    ];
    check(history(&client, 0), DAYS + 2);
    service.kill().unwrap();
    service.wait().unwrap();
    bench.remove("served");
    seconds
}

pub fn run(bench: &Bench) {
    let broker = Embedded::start().unwrap();
    broker.create_topic(TOPIC, 1).unwrap();
    let runs = (0..bench.runs).map(|_| [100, 100_000].map(|it| measure(bench, &broker, it)));
    let runs = Vec::from_iter(runs);
    heading(
        "One busy key",
        &["Milliseconds", "100 changes", "100,000 changes", "Ratio, at most 2"],
    );
    for (nth, name) in ROWS.into_iter().enumerate() {
        let [few, many] = [0, 1].map(|size| median(runs.iter().map(|it| it[size][nth]).collect()));
        let [few, many, ratio] = [few * 1e3, many * 1e3, many / few].map(|it| format!("{it:.2}"));
        row(&[name, &few, &many, &ratio]);
    }
}
