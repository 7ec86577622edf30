//! Ten times the reference's keys and events.

use crate::bench::{Bench, MEMORY_MIB, Taken, heading, row};
use crate::workload::LARGE;

pub fn run(bench: &Bench) {
    let input = bench.large_input();
    let file = input.path().to_str().unwrap();
    let reference = || bench.repeat(|| bench.ingest("events", "data", "")).seconds;
    let before = reference();
    let taken = bench.ingest(file, "scaled", "");
    let reference = (before + reference()) / 2.0;
    bench.throughput_heading("Ten times the keys and events");
    bench.throughput("`ingest`, one run", LARGE.count(), taken, file, "scaled");
    drop(input);
    bench.check_counts(LARGE, false, "scaled");
    println!(
        "\nThat is {:.2} of the reference's throughput, measured before and after.",
        reference * 10.0 / taken.seconds
    );

    heading("At ten times the size", &["", "Seconds", "Peak MiB", "Of `memory`, at most 1.1"]);
    let print = |name: &str, Taken { seconds, peak_mib, .. }| {
        let share = format!("{:.2}", peak_mib as f64 / MEMORY_MIB);
        row(&[name, &format!("{seconds:.2}"), &peak_mib.to_string(), &share])
    };
    let time = |line: &str| bench.time(&format!("{line} --data-dir scaled"));
    print("`ingest`", taken);
    // A tenth of its last day holds as many changes.
    let (in_large, in_reference) = bench.in_turn(
        || bench.rewind("scaled", "2024-03-31T21:35:59Z"),
        || bench.rewind("data", "2024-03-30").seconds,
    );
    let ratio = in_large.seconds / in_reference;
    print(
        &format!(
            "`rewind` of as many changes as the reference's last day, in {ratio:.2}× the time"
        ),
        in_large,
    );
    print("`rewind` of 6.7 million changes", bench.rewind("scaled", "2024-03-21"));
    let revert = "revert shop.users --from 2024-03-31 --to 2024-03-31 --yes";
    print("`revert` of the last day's 667,000 changes", time(revert));
    time("undo --yes");
    print("`export`", time("export shop.users --out scaled-export"));
    bench.remove("scaled-export");
    let mut dump = bench.zipper("query shop.users --format csv --data-dir scaled");
    dump.stdout(std::fs::File::create(bench.path("history.csv")).unwrap());
    print("`query` of all of it, as CSV", bench.time_command(dump));
    bench.remove("scaled");
    print("`load --history` of that file", time("load shop.users history.csv --key id --history"));
    ["scaled", "history.csv"].iter().for_each(|name| bench.remove(name));
}
