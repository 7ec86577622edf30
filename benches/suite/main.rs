//! Benchmarks of the built binary. `cargo bench --bench suite -- PART...` runs the parts named:
//! `reference` (the default), `peers`, `spark`, `service`, `scale` and `cliffs`.

mod bench;
mod peers;
mod service;
mod workload;

use bench::{Bench, Taken, heading, row, size_of};
use workload::{Producer, REFERENCE, Workload};

fn main() {
    let parts: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |part: &str| parts.iter().any(|asked| asked == part);
    let bench = Bench::new();
    bench.generate("events", REFERENCE, REFERENCE.events());
    let reference = bench.repeat(|| bench.ingest("events", "data", ""));
    throughput_heading("The reference workload");
    throughput(&bench, "`ingest`", REFERENCE.count(), reference, "events", "data");

    if wanted("peers") || wanted("spark") {
        peers::run(&bench, wanted("spark"));
    }
    if wanted("service") {
        service::run(&bench);
    }
    if wanted("cliffs") {
        cliffs(&bench);
    }
    if wanted("scale") {
        scale(&bench);
    }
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
    let large =
        Workload { keys: REFERENCE.keys * 10, updates: REFERENCE.updates * 10, ..REFERENCE };
    bench.generate("large", large, large.events());
    let before = bench.ingest("events", "data", "").seconds;
    let taken = bench.ingest("large", "scaled", "");
    let reference = (before + bench.ingest("events", "data", "").seconds) / 2.0;
    throughput_heading("Ten times the keys and events");
    throughput(bench, "`ingest`, one run", large.count(), taken, "large", "scaled");
    bench.remove("large");
    println!(
        "\nThat is {:.2} of the reference's throughput, measured before and after.",
        reference * 10.0 / taken.seconds
    );

    heading("At ten times the size", &["", "Seconds", "Peak MiB"]);
    let print = |name: &str, taken: Taken| {
        row(&[name, &format!("{:.2}", taken.seconds), &taken.peak_mib.to_string()])
    };
    print(
        "Rewind of the reference's last day",
        bench.repeat(|| rewind(bench, "data", "2024-03-30")),
    );
    // A tenth of its last day holds as many changes.
    print(
        "Rewind of as many changes in the large table",
        bench.repeat(|| rewind(bench, "scaled", "2024-03-31T21:35:59Z")),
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
