//! A day's requests, 1,000 keys, in a table of 10 million with 30 days of deltas.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::bench::{Bench, heading, median, peak_mib, row};
use crate::service::{TOPIC, message, publish, start, wait_for};
use crate::workload::{Event, LARGE, State};

const ERASED: u64 = 1000;
/// Inserts a second, while it erases.
const RATE: u64 = 2000;

fn erase(bench: &Bench, batch: u64) -> f64 {
    let keys = (0..ERASED).map(|nth| format!("{}\n", nth * (LARGE.keys / ERASED) + batch + 1));
    std::fs::write(bench.path("keys.csv"), String::from("id\n") + &String::from_iter(keys))
        .unwrap();
    let started = Instant::now();
    let printed =
        bench.output("erase shop.users --keys keys.csv --yes --data-dir served --format jsonl");
    let receipt: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    assert_eq!(receipt["keys_found"], ERASED);
    started.elapsed().as_secs_f64()
}

pub fn run(bench: &Bench) {
    let ingest = bench.ingest(bench.large_input().path().to_str().unwrap(), "served", "").seconds;

    let broker = Embedded::start().unwrap();
    broker.create_topic(TOPIC, 4).unwrap();
    let (mut service, client) = start(
        bench,
        &format!(
            "run --brokers {} --topic {TOPIC} --listen 127.0.0.1:0 --data-dir served",
            broker.brokers()
        ),
    );
    let (publisher, is_over) =
        (Publisher::new(broker.brokers(), "lz4").unwrap(), AtomicBool::new(false));
    let (samples, sampled) = std::sync::mpsc::channel();
    let (seconds, longest_wait) = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (started, samples) = (Instant::now(), samples);
            for nth in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let due = started + Duration::from_micros(nth * 1_000_000 / RATE);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                let after = State { revision: 0, second: (32 * 86_400 + nth / RATE) as u32 };
                let event = Event {
                    number: LARGE.count() + nth,
                    key: LARGE.keys + nth,
                    before: None,
                    after,
                };
                publish(&publisher, event, &message(event));
                if nth % 200 == 0 {
                    samples.send((event, due)).unwrap();
                }
            }
            publisher.flush().unwrap();
        });
        let watcher = scope.spawn(|| {
            let waits = sampled.into_iter().map(|(event, sent)| {
                wait_for(&client, event);
                sent.elapsed().as_secs_f64()
            });
            waits.fold(0.0, f64::max)
        });
        let seconds = median((0..bench.runs as u64).map(|batch| erase(bench, batch)).collect());
        is_over.store(true, Ordering::Relaxed);
        (seconds, watcher.join().unwrap())
    });
    let peak = peak_mib(service.id()).unwrap();
    service.kill().unwrap();
    service.wait().unwrap();
    heading(
        "1,000 keys of 10 million",
        &[
            "`ingest`, seconds",
            "`erase`, seconds",
            "Ratio",
            "The service's peak MiB",
            "Longest wait of a new row, seconds",
        ],
    );
    let [ingest, seconds, ratio, wait] =
        [ingest, seconds, seconds / ingest, longest_wait].map(|it| format!("{it:.2}"));
    row(&[&ingest, &seconds, &ratio, &peak.to_string(), &wait]);
    bench.remove("served");
}
