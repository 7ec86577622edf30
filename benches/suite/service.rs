//! `zipper run` against a real broker on loopback.

use std::io::{BufRead, BufReader, Cursor};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use zipper::commands::Request;
use zipper::commands::out::Format;
use zipper::server::client::Client;
use zipper::source::kafka::embedded::Publisher;

use crate::avro;
use crate::bench::{Bench, Taken, heading, live_script, row};
use crate::workload::{Event, REFERENCE, State};

pub const TOPIC: &str = "cdc.shop.users";
const AVRO_TOPIC: &str = "avro.shop.users";
const PARTITIONS: &str = "4";
const RATE: u64 = 20_000;
/// For each run.
const SECONDS: u64 = 15;

pub fn message(event: Event) -> String {
    let mut message = String::new();
    REFERENCE.write(event, &mut message);
    message
}

fn key(event: Event) -> String {
    format!(r#"{{"id":{}}}"#, event.key + 1)
}

pub fn publish(publisher: &Publisher, event: Event, message: &str) {
    publisher
        .send(TOPIC, None, Some(key(event).as_bytes()), Some(message.as_bytes()), &[])
        .unwrap();
}

fn percentile(mut seconds: Vec<f64>, share: f64) -> String {
    seconds.sort_by(f64::total_cmp);
    format!("{:.1} ms", seconds[(seconds.len() as f64 * share) as usize] * 1000.0)
}

/// Runs a command through the service's socket.
pub fn ask(client: &Client, command: Value, input: String) -> String {
    let command = serde_json::from_value(command).unwrap();
    let (request, mut text) =
        (Request { command, format: Format::Jsonl, user: "bench".into() }, Vec::new());
    let sink = &mut |_, bytes: &[u8]| std::io::Write::write_all(&mut text, bytes);
    client.execute(&request, Box::new(Cursor::new(input)), sink).unwrap();
    String::from_utf8(text).unwrap()
}

pub fn history(client: &Client, key: u64) -> String {
    let query = json!({"query": {"table": "shop.users", "key": [(key + 1).to_string()]}});
    ask(client, query, String::new())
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
        let version: Value = serde_json::from_str(line).unwrap();
        version["updated_at"].as_u64().unwrap() >= updated_at
    };
    while !history(client, event.key).lines().last().is_some_and(has_come) {
        std::thread::sleep(Duration::from_millis(3));
    }
}

pub fn run(bench: &Bench) {
    let mut broker = live_script("broker.py");
    broker.args([PARTITIONS, TOPIC, AVRO_TOPIC]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut broker = broker.spawn().unwrap();
    let brokers = BufReader::new(broker.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let line = format!("run --brokers {brokers} --listen 127.0.0.1:0 --data-dir served --topic");
    heading("The running service", &["", "Measured"]);
    backlogs(bench, &brokers, &line);
    live(bench, &brokers, &format!("{line} {TOPIC}"));
    // Waiting closes its input.
    broker.wait().unwrap();
    bench.remove("served");
}

/// Leaves the reference workload in `served`, read from its topic of JSON.
fn backlogs(bench: &Bench, brokers: &str, line: &str) {
    let update = REFERENCE.events().find(|event| event.before.is_some()).unwrap();
    let registry = avro::serve_schemas(&[&key(update), &message(update)]);
    let settings = format!("schema_registry.url = 'http://{registry}'");
    std::fs::write(bench.path("avro.toml"), settings).unwrap();
    let (bulk, mut bytes) = (Publisher::bulk(brokers, "zstd").unwrap(), [0, 0]);
    for event in REFERENCE.events() {
        let json = message(event);
        let (key, value) = (avro::encode(0, &key(event)), avro::encode(1, &json));
        publish(&bulk, event, &json);
        bulk.send(AVRO_TOPIC, None, Some(&key), Some(&value), &[]).unwrap();
        bytes = [bytes[0] + json.len(), bytes[1] + value.len()];
    }
    bulk.flush().unwrap();

    let expected = bench.output("verify --data-dir data");
    let work_off = |topic: &str| {
        bench.remove("served");
        let taken = bench.time(&format!("{line} {topic} --until-caught-up --config avro.toml"));
        assert_eq!(bench.output("verify --data-dir served"), expected);
        taken
    };
    let (avro, json) = bench.in_turn(|| work_off(AVRO_TOPIC), || work_off(TOPIC).seconds);
    let (per_event, size) = (json / avro.seconds, bytes[1] as f64 / bytes[0] as f64);
    let (seconds, per_byte) = (avro.seconds, per_event * size);
    row(&[
        "A backlog of the reference workload as Avro",
        &format!(
            "{seconds:.2} s: {per_event:.2} of the JSON's speed per event, and {per_byte:.2} per byte"
        ),
    ]);
    let (Taken { seconds, peak_mib, .. }, ingest) =
        bench.in_turn(|| work_off(TOPIC), || bench.ingest("events", "data", "").seconds);
    let ratio = ingest / seconds;
    row(&[
        "The same as JSON",
        &format!("{seconds:.2} s, {ratio:.2}× the speed of `ingest`, peak {peak_mib} MiB"),
    ]);
}

fn live(bench: &Bench, brokers: &str, line: &str) {
    let mut states = vec![State::default(); REFERENCE.keys as usize];
    REFERENCE.events().for_each(|event| states[event.key as usize] = event.after);
    // Further updates, each a second of source time after the last, so that each can be told apart.
    let (mut random, mut number) = (fastrand::Rng::with_seed(2), REFERENCE.count());
    let mut next = || {
        let key = random.u64(..REFERENCE.keys);
        let before = states[key as usize];
        number += 1;
        states[key as usize] = State { revision: before.revision + 1, second: number as u32 };
        Event { number, key, before: Some(before), after: states[key as usize] }
    };
    let (mut child, client) = start(bench, line);
    let publisher = Publisher::new(brokers, "lz4").unwrap();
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
    let (mut child, client) = start(bench, line);
    probe(&client, &mut next);
    row(&[
        "From `kill -9` after that load to a new event being queryable",
        &format!("{:.2} s", killed.elapsed().as_secs_f64()),
    ]);
    child.kill().unwrap();
    child.wait().unwrap();
}
