//! `zipper run` against the embedded broker on loopback.

use std::process::Child;
use std::time::{Duration, Instant};

use zipper::commands::out::Format;
use zipper::commands::{Command, Request};
use zipper::server::client::Client;
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::bench::{Bench, Taken, heading, row};
use crate::workload::{Event, REFERENCE, State};

pub const TOPIC: &str = "cdc.shop.users";
/// The embedded broker keeps only 5 MiB a partition.
const PARTITIONS: i32 = 64;
/// The live load goes to only these. The embedded broker walks all of a partition's batches for
/// each fetch, and with every partition busy that takes a whole core.
const LIVE_PARTITIONS: u64 = 4;
const RATE: u64 = 20_000;
/// For each run.
const SECONDS: u64 = 15;

pub fn message(event: Event) -> String {
    let mut message = String::new();
    REFERENCE.write(event, &mut message);
    message
}

pub fn publish(publisher: &Publisher, event: Event, message: &str) {
    let is_live = event.number >= REFERENCE.count();
    let partition = is_live.then_some((event.key % LIVE_PARTITIONS) as i32);
    let key = format!(r#"{{"id":{}}}"#, event.key + 1);
    publisher.send(TOPIC, partition, Some(key.as_bytes()), Some(message.as_bytes()), &[]).unwrap();
}

fn percentile(mut seconds: Vec<f64>, share: f64) -> String {
    seconds.sort_by(f64::total_cmp);
    format!("{:.1} ms", seconds[(seconds.len() as f64 * share) as usize] * 1000.0)
}

/// One key's history, through the service's socket.
fn history(client: &Client, key: u64) -> String {
    let query =
        serde_json::json!({"query": {"table": "shop.users", "key": [(key + 1).to_string()]}});
    let command: Command = serde_json::from_value(query).unwrap();
    let (request, mut text) =
        (Request { command, format: Format::Jsonl, user: "bench".into() }, Vec::new());
    let sink = &mut |_, bytes: &[u8]| std::io::Write::write_all(&mut text, bytes);
    client.execute(&request, Box::new(std::io::empty()), sink).unwrap();
    String::from_utf8(text).unwrap()
}

pub fn start(bench: &Bench, line: &str) -> (Child, Client) {
    let mut child = bench.zipper(line).spawn().unwrap();
    loop {
        if let Some(client) = Client::find(&bench.path("served")).unwrap() {
            return (child, client);
        }
        assert!(child.try_wait().unwrap().is_none(), "zipper run ended");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until the key's open row is the event's, or a later one, which may replace it within a day.
pub fn wait_for(client: &Client, event: Event) {
    let updated_at = (REFERENCE.start + u64::from(event.after.second)) * 1000;
    let has_come = |line: &str| {
        let version: serde_json::Value = serde_json::from_str(line).unwrap();
        version["updated_at"].as_u64().unwrap() >= updated_at
    };
    while !history(client, event.key).lines().last().is_some_and(has_come) {
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn run(bench: &Bench) {
    let broker = Embedded::start().unwrap();
    broker.create_topic(TOPIC, PARTITIONS).unwrap();
    let bulk = Publisher::bulk(broker.brokers(), "zstd").unwrap();
    let mut states = vec![State::default(); REFERENCE.keys as usize];
    for event in REFERENCE.events() {
        publish(&bulk, event, &message(event));
        states[event.key as usize] = event.after;
    }
    bulk.flush().unwrap();
    let line = format!(
        "run --brokers {} --topic {TOPIC} --listen 127.0.0.1:0 --data-dir served",
        broker.brokers()
    );
    let (backlog, ingest) = bench.in_turn(
        || {
            bench.remove("served");
            bench.time(&format!("{line} --until-caught-up"))
        },
        || bench.ingest("events", "data", "").seconds,
    );
    assert_eq!(bench.output("verify --data-dir served"), bench.output("verify --data-dir data"));
    heading("The running service", &["", "Measured"]);
    let Taken { seconds, peak_mib, .. } = backlog;
    row(&[
        "`run --until-caught-up`",
        &format!(
            "{seconds:.2} s, {:.2}× the speed of `ingest`, peak {peak_mib} MiB",
            ingest / seconds
        ),
    ]);

    // Further updates, each a second of source time after the last, so that each can be told apart.
    let (mut random, mut number) = (fastrand::Rng::with_seed(2), REFERENCE.count());
    let mut next = || {
        let key = random.u64(..REFERENCE.keys);
        let before = states[key as usize];
        number += 1;
        states[key as usize] = State { revision: before.revision + 1, second: number as u32 };
        Event { number, key, before: Some(before), after: states[key as usize] }
    };
    let (mut child, client) = start(bench, &line);
    let publisher = Publisher::new(broker.brokers(), "lz4").unwrap();
    let probe = |client: &Client, next: &mut dyn FnMut() -> Event| {
        let event = next();
        publish(&publisher, event, &message(event));
        publisher.flush().unwrap();
        wait_for(client, event);
    };
    probe(&client, &mut next);
    let lookups = (0..2000).map(|index| {
        let started = Instant::now();
        assert!(!history(&client, index * 7919 % REFERENCE.keys).is_empty());
        started.elapsed().as_secs_f64()
    });
    let lookups: Vec<f64> = lookups.collect();
    row(&[
        "One key's history",
        &format!(
            "median {}, 99% within {}",
            percentile(lookups.clone(), 0.5),
            percentile(lookups, 0.99)
        ),
    ]);

    let events = RATE * SECONDS * bench.runs as u64;
    let load: Vec<_> = (0..events).map(|_| next()).map(|it| (it, message(it))).collect();
    let (samples, sampled) = std::sync::mpsc::channel();
    let delays = std::thread::scope(|scope| {
        let client = &client;
        let watcher = scope.spawn(move || {
            let delay = |(event, sent): (Event, Instant)| {
                wait_for(client, event);
                sent.elapsed().as_secs_f64()
            };
            sampled.into_iter().map(delay).collect::<Vec<f64>>()
        });
        let started = Instant::now();
        for (index, &(event, ref message)) in (0..).zip(&load) {
            let due = started + Duration::from_micros(index * 1_000_000 / RATE);
            if index % 20 == 0 {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            publish(&publisher, event, message);
            if index % 400 == 0 {
                samples.send((event, due)).unwrap();
            }
        }
        publisher.flush().unwrap();
        drop(samples);
        watcher.join().unwrap()
    });
    row(&[
        "From produced to queryable, at 20,000 events a second",
        &format!(
            "median {}, 99% within {}",
            percentile(delays.clone(), 0.5),
            percentile(delays, 0.99)
        ),
    ]);

    child.kill().unwrap();
    child.wait().unwrap();
    let killed = Instant::now();
    let (mut child, client) = start(bench, &line);
    probe(&client, &mut next);
    row(&[
        "From `kill -9` after that load to a new event being queryable",
        &format!("{:.2} s", killed.elapsed().as_secs_f64()),
    ]);
    child.kill().unwrap();
    child.wait().unwrap();
    bench.remove("served");
}
