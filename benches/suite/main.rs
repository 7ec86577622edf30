//! Benchmarks of the built binary. `cargo bench --bench suite -- PART...` runs the parts named.

mod avro;
mod bench;
#[expect(dead_code, reason = "the faults are for tests")]
#[path = "../../tests/common/catalog.rs"]
mod catalog;
mod erase;
mod hot;
mod iceberg;
mod peers;
mod revert;
mod scale;
mod service;
mod shapes;
mod stress;
mod workload;

use bench::{Bench, Taken, heading, live_script, row};
use workload::REFERENCE;

/// Its name, whether it needs the reference workload ingested, and its work.
type Part = (&'static str, bool, fn(&Bench));

const PARTS: [Part; 13] = [
    ("hot", false, hot::run),
    ("revert", false, revert::run),
    ("erase", false, erase::run),
    ("iceberg", false, iceberg::run),
    ("stress", false, stress::run),
    ("peers", true, |bench| peers::run(bench, false)),
    ("spark", true, |bench| peers::run(bench, true)),
    ("streams", true, |bench| script(bench, "Beside Kafka Streams", "streams.py")),
    ("service", true, service::run),
    ("shapes", true, shapes::per_byte),
    ("cliffs", true, shapes::cliffs),
    ("scale", true, scale::run),
    ("cluster", true, |bench| script(bench, "A cluster", "cluster.py")),
];

fn main() {
    let names = PARTS.map(|(name, ..)| name);
    let asked = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    for name in &asked {
        assert!(names.contains(&name.as_str()), "{name} is none of the parts, which are {names:?}");
    }
    let wanted = PARTS.iter().filter(|(name, ..)| asked.iter().any(|it| it == name));
    let (with_reference, apart): (Vec<&Part>, Vec<_>) = wanted.partition(|part| part.1);
    let bench = Bench::new(env!("CARGO_BIN_EXE_zipper").into());
    apart.iter().for_each(|(.., run)| run(&bench));
    if with_reference.is_empty() && !apart.is_empty() {
        return;
    }
    bench.generate("events", REFERENCE, REFERENCE.events());
    let reference = bench.repeat(|| bench.ingest("events", "data", ""));
    bench.throughput_heading("The reference workload");
    bench.throughput("`ingest`", REFERENCE.count(), reference, "events", "data");
    if let Some(other) = std::env::var_os("ZIPPER_BENCH_OTHER") {
        beside(&bench, &Bench::new(std::path::absolute(other).unwrap()));
    }
    with_reference.iter().for_each(|(.., run)| run(&bench));
}

fn script(bench: &Bench, title: &str, name: &str) {
    println!("\n### {title}");
    let mut script = live_script(name);
    script.arg(env!("CARGO_BIN_EXE_zipper")).arg(bench.path("events"));
    assert!(script.status().unwrap().success());
}

/// This build and another, in turn.
fn beside(bench: &Bench, other: &Bench) {
    heading("Beside another build", &["", "Seconds", "The other's", "Ratio"]);
    let events = bench.path("events").display().to_string();
    let compare = |name: &str, job: &dyn Fn(&Bench) -> Taken| {
        let (Taken { seconds, .. }, theirs) = bench.in_turn(|| job(bench), || job(other).seconds);
        let ratio = format!("{:.2}×", theirs / seconds);
        row(&[name, &format!("{seconds:.2}"), &format!("{theirs:.2}"), &ratio]);
    };
    compare("`ingest`", &|bench| bench.ingest(&events, "data", ""));
    compare("`rewind` of the last day", &|bench| bench.rewind("data", "2024-03-30"));
}
