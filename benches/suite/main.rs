//! Benchmarks of the built binary. `cargo bench --bench suite -- PART...` runs the parts named:
//! `reference` (the default), `peers`, `spark`, `service`, `stress`, `revert`, `erase`, `iceberg`, `cluster`, `scale` and `cliffs`.

mod bench;
#[expect(dead_code, reason = "the faults are for tests")]
#[path = "../../tests/common/catalog.rs"]
mod catalog;
mod erase;
mod iceberg;
mod peers;
mod revert;
mod service;
mod stress;
mod workload;

use std::process::{Command, Stdio};

use bench::{Bench, Taken, heading, row, size_of};
use serde_json::Value;
use workload::{Event, LARGE, Producer, REFERENCE, State, Workload};

fn main() {
    let parts: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |part: &str| parts.iter().any(|asked| asked == part);
    let bench = Bench::new(env!("CARGO_BIN_EXE_zipper").into());
    // These have no use for the reference workload.
    let apart: [(_, fn(&Bench)); 4] = [
        ("revert", revert::run),
        ("erase", erase::run),
        ("iceberg", iceberg::run),
        ("stress", stress::run),
    ];
    apart.iter().filter(|(name, _)| wanted(name)).for_each(|(_, run)| run(&bench));
    if !parts.is_empty() && parts.iter().all(|part| apart.iter().any(|(name, _)| part == name)) {
        return;
    }
    bench.generate("events", REFERENCE, REFERENCE.events());
    let reference = bench.repeat(|| bench.ingest("events", "data", ""));
    throughput_heading("The reference workload");
    throughput(&bench, "`ingest`", REFERENCE.count(), reference, "events", "data");

    if let Some(other) = std::env::var_os("ZIPPER_BENCH_OTHER") {
        beside(&bench, &Bench::new(std::path::absolute(other).unwrap()));
    }
    if wanted("peers") || wanted("spark") {
        peers::run(&bench, wanted("spark"));
    }
    if wanted("service") {
        service::run(&bench);
    }
    if wanted("cluster") {
        cluster(&bench);
    }
    if wanted("cliffs") {
        cliffs(&bench);
    }
    if wanted("scale") {
        scale(&bench);
    }
}

/// It needs real servers, which the live tests' scripts start.
fn cluster(bench: &Bench) {
    let project = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let python = Command::new(project.join("scripts/tool"))
        .arg("live-python")
        .stderr(Stdio::inherit())
        .output();
    let mut script = Command::new(String::from_utf8(python.unwrap().stdout).unwrap().trim());
    script
        .arg("-B")
        .arg(project.join("benches/cluster.py"))
        .env("PYTHONPATH", project.join("scripts"));
    println!("\n## A cluster");
    assert!(
        script
            .arg(env!("CARGO_BIN_EXE_zipper"))
            .arg(bench.path("events"))
            .status()
            .unwrap()
            .success()
    );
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
    compare("`rewind` of the last day", &|bench| rewind(bench, "data", "2024-03-30"));
}

fn throughput_heading(title: &str) {
    heading(
        title,
        &["", "Events", "Seconds", "Events/s", "Input MB/s", "Peak MiB", "Disk / input"],
    );
}

fn throughput(bench: &Bench, name: &str, events: u64, taken: Taken, file: &str, data_dir: &str) {
    let [input, disk] = [file, data_dir].map(|name| size_of(&bench.path(name)) as f64);
    row(&[
        name,
        &events.to_string(),
        &format!("{:.2}", taken.seconds),
        &format!("{:.0}", (events as f64 / taken.seconds / 1000.0).round() * 1000.0),
        &format!("{:.0}", input / 1e6 / taken.seconds),
        &taken.peak_mib.to_string(),
        &format!("{:.3}", disk / input),
    ]);
}

/// Fails unless the history is sound, and has the keys and versions that the events make.
fn check_counts(bench: &Bench, workload: Workload, each_change: bool, data_dir: &str) {
    let is_version = |event: &Event| {
        let day = |state: State| state.second / 86_400;
        each_change || event.before.is_none_or(|before| day(before) < day(event.after))
    };
    let versions = workload.events().filter(is_version).count() as u64;
    let report = bench.output(&format!("verify --format jsonl --data-dir {data_dir}"));
    let total = |name: &str| -> u64 {
        let tables = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        tables.map(|table| table[name].as_u64().unwrap()).sum()
    };
    assert_eq!([total("open_rows"), total("versions")], [workload.keys, versions], "{report}");
}

fn cliffs(bench: &Bench) {
    throughput_heading("Other shapes of input");
    let million = Workload { keys: 333_333, updates: 666_667, ..REFERENCE };
    let hot = Workload { keys: 1, updates: 999_999, ..REFERENCE };
    let shapes = [
        ("The reference's shape", million, false, ""),
        ("Change grain", million, false, "--grain change"),
        (
            "Debezium with schemas",
            Workload { producer: Producer::DebeziumWithSchemas, ..million },
            false,
            "",
        ),
        ("Canal", Workload { producer: Producer::Canal, ..million }, false, ""),
        ("Random string keys", Workload { string_keys: true, ..million }, false, ""),
        ("500 tables", Workload { tables: 500, ..million }, false, ""),
        (
            "200 columns",
            Workload { keys: 66_667, updates: 133_333, extra_columns: 192, ..million },
            false,
            "",
        ),
        ("A backfill in reverse", million, true, ""),
        ("One key", hot, false, ""),
        ("One key, Canal", Workload { producer: Producer::Canal, ..hot }, false, ""),
        ("One key, in reverse", hot, true, ""),
    ];
    for (name, workload, reversed, flags) in shapes {
        let mut events: Vec<_> = workload.events().collect();
        if reversed {
            events.reverse();
        }
        bench.generate("shape", workload, events.into_iter());
        let taken = bench.repeat(|| bench.ingest("shape", "shaped", flags));
        check_counts(bench, workload, !flags.is_empty(), "shaped");
        throughput(bench, name, workload.count(), taken, "shape", "shaped");
    }
    bench.remove("shape");

    heading("Reading the reference table", &["", "Seconds", "Peak MiB"]);
    for line in [
        "query shop.users --format jsonl",
        "query shop.users --format csv",
        "query shop.users --as-of 2024-03-15 --format csv",
        "verify",
    ] {
        let taken = bench.repeat(|| bench.time(&format!("{line} --data-dir data")));
        row(&[&format!("`{line}`"), &format!("{:.2}", taken.seconds), &taken.peak_mib.to_string()]);
    }
}

/// Rewinds and takes the rewind back, timing the first.
fn rewind(bench: &Bench, data_dir: &str, to: &str) -> Taken {
    let taken = bench.time(&format!("rewind --all --to {to} --yes --data-dir {data_dir}"));
    bench.time(&format!("undo --yes --data-dir {data_dir}"));
    taken
}

fn scale(bench: &Bench) {
    let input = bench.large_input();
    let file = input.path().to_str().unwrap();
    let reference = || bench.repeat(|| bench.ingest("events", "data", "")).seconds;
    let before = reference();
    let taken = bench.ingest(file, "scaled", "");
    let reference = (before + reference()) / 2.0;
    throughput_heading("Ten times the keys and events");
    throughput(bench, "`ingest`, one run", LARGE.count(), taken, file, "scaled");
    drop(input);
    check_counts(bench, LARGE, false, "scaled");
    println!(
        "\nThat is {:.2} of the reference's throughput, measured before and after.",
        reference * 10.0 / taken.seconds
    );

    heading("At ten times the size", &["", "Seconds", "Peak MiB"]);
    let print = |name: &str, taken: Taken| {
        row(&[name, &format!("{:.2}", taken.seconds), &taken.peak_mib.to_string()])
    };
    // A tenth of its last day holds as many changes.
    let (in_large, in_reference) = bench.in_turn(
        || rewind(bench, "scaled", "2024-03-31T21:35:59Z"),
        || rewind(bench, "data", "2024-03-30").seconds,
    );
    let ratio = in_large.seconds / in_reference;
    print(
        &format!("Rewind of as many changes as the reference's last day, in {ratio:.2}× the time"),
        in_large,
    );
    print(
        "Rewind of 6.7 million changes in it",
        bench.time("rewind --all --to 2024-03-21 --yes --data-dir scaled"),
    );
    bench.time("undo --yes --data-dir scaled");
    let mut dump = bench.zipper("query shop.users --format csv --data-dir scaled");
    dump.stdout(std::fs::File::create(bench.path("history.csv")).unwrap());
    print("`query` of all of it, as CSV", bench.time_command(dump));
    bench.remove("scaled");
    print(
        "`load --history` of that file",
        bench.time("load shop.users history.csv --key id --history --data-dir scaled"),
    );
    bench.remove("scaled");
}
