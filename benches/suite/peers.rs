//! zipper beside DuckDB and Spark, on the same events in the same run.

use std::fs::File;
use std::process::Command;

use crate::bench::{Bench, Taken, heading, row};
use crate::workload::{Event, REFERENCE, Workload};

/// Runs one of `peers.py`'s jobs, which prints the seconds that its SQL took.
fn peer(bench: &Bench, job: &str) -> f64 {
    let python =
        std::env::var("ZIPPER_BENCH_PYTHON").expect("`make bench` sets ZIPPER_BENCH_PYTHON");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers.py");
    let output =
        Command::new(python).args([script, job]).current_dir(bench.path("")).output().unwrap();
    assert!(output.status.success(), "{job}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().last().unwrap().parse().unwrap()
}

/// Leaves zipper's table where the peer's `check-…` jobs compare it with their own.
fn dump(bench: &Bench) {
    let mut query = bench.zipper("query shop.users --format csv --data-dir data");
    query.stdout(File::create(bench.path("zipper.csv")).unwrap());
    bench.time_command(query);
}

/// Each run adds a day like the reference's last, and exports over the day before's.
fn next_days_export(bench: &Bench) -> Taken {
    let days = bench.runs as u64;
    let longer =
        Workload { updates: REFERENCE.updates / 30 * (30 + days), days: 30 + days, ..REFERENCE };
    let day_of = |event: &Event| u64::from(event.after.second) / 86_400;
    bench.generate("month", longer, longer.events().filter(|event| day_of(event) <= 30));
    bench.ingest("month", "daily", "");
    bench.remove("month");
    bench.time("export shop.users --out daily-export --data-dir daily");
    let mut day = 30;
    bench.repeat(|| {
        day += 1;
        bench.generate("day", longer, longer.events().filter(|event| day_of(event) == day));
        bench.time("ingest day --data-dir daily");
        bench.time("export shop.users --out daily-export --data-dir daily")
    })
}

/// Ten years of days, each closing 800 versions.
fn many_partitions(bench: &Bench) -> Taken {
    let decade = Workload {
        keys: 100_000,
        updates: 3650 * 800,
        days: 3650,
        start: 1_262_304_000,
        ..REFERENCE
    };
    bench.generate("decade", decade, decade.events());
    bench.ingest("decade", "daily", "");
    bench.remove("decade");
    bench.time("export shop.users --out decade --data-dir daily")
}

pub fn run(bench: &Bench, with_spark: bool) {
    let ingest = || bench.ingest("events", "data", "");
    heading("Beside the peers", &["zipper", "Seconds", "Peer", "Seconds", "Ratio"]);
    let print = |ours: &str, taken: f64, theirs: &str, seconds: f64| {
        row(&[
            ours,
            &format!("{taken:.2}"),
            theirs,
            &format!("{seconds:.2}"),
            &format!("{:.2}×", seconds / taken),
        ]);
    };
    for (job, name) in [("window", "one window query"), ("nightly", "the nightly SQL 31 times")] {
        let (ours, theirs) = bench.in_turn(ingest, || peer(bench, job));
        dump(bench);
        peer(bench, &format!("check-{job}"));
        print("`ingest`", ours.seconds, &format!("DuckDB, {name}"), theirs);
    }

    let rewind = || bench.rewind("data", "2024-03-30");
    let (rewind, rollback) = bench.in_turn(rewind, || peer(bench, "rollback"));
    bench.time("rewind --all --to 2024-03-30 --yes --data-dir data");
    dump(bench);
    peer(bench, "check-rollback");
    print("`rewind` of the last day", rewind.seconds, "DuckDB, the rollback SQL", rollback);
    if with_spark {
        print(
            "`rewind` of the last day",
            rewind.seconds,
            "Spark, the rollback SQL",
            peer(bench, "spark-rollback"),
        );
    }
    bench.time("undo --yes --data-dir data");
    dump(bench);

    let export = || {
        bench.remove("export");
        bench.time("export shop.users --out export --data-dir data")
    };
    let (full, theirs) = bench.in_turn(export, || peer(bench, "export"));
    peer(bench, "check-export");
    print("`export`", full.seconds, "DuckDB, the same partitions", theirs);
    print(
        "The next day's `export`",
        next_days_export(bench).seconds,
        "zipper's full `export`",
        full.seconds,
    );
    println!("\nEach peer's history was equal to zipper's.");
    let Taken { seconds, peak_mib, .. } = many_partitions(bench);
    println!("An export of 3,650 partitions took {seconds:.2} s, with a peak of {peak_mib} MiB.");
}
