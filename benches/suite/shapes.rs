//! Inputs of other shapes than the reference's.

use crate::bench::{Bench, heading, row, size_of};
use crate::workload::{Producer, REFERENCE, Workload};

/// Each has about as many bytes as the reference, and takes turns with it.
pub fn per_byte(bench: &Bench) {
    heading("Per byte", &["", "Input MB/s", "The reference's", "Ratio, at least 0.7", "Peak MiB"]);
    let shapes = [
        ("1,000 tables", Workload { tables: 1000, ..REFERENCE }),
        (
            "200 columns",
            Workload { keys: 133_333, updates: 266_667, extra_columns: 192, ..REFERENCE },
        ),
        ("Canal", Workload { producer: Producer::Canal, ..REFERENCE }),
    ];
    for (name, workload) in shapes {
        bench.generate("shape", workload, workload.events());
        let (taken, reference) = bench.in_turn(
            || bench.ingest("shape", "shaped", ""),
            || bench.ingest("events", "data", "").seconds,
        );
        bench.check_counts(workload, false, "shaped");
        let [own, base] = [("shape", taken.seconds), ("events", reference)]
            .map(|(file, seconds)| size_of(&bench.path(file)) as f64 / 1e6 / seconds);
        let ratio = format!("{:.2}", own / base);
        row(&[
            name,
            &format!("{own:.0}"),
            &format!("{base:.0}"),
            &ratio,
            &taken.peak_mib.to_string(),
        ]);
    }
    ["shape", "shaped"].iter().for_each(|name| bench.remove(name));
}

pub fn cliffs(bench: &Bench) {
    bench.throughput_heading("Other shapes of input");
    let million = Workload { keys: 333_333, updates: 666_667, ..REFERENCE };
    let hot = Workload { keys: 1, updates: 999_999, ..REFERENCE };
    let with_schemas = Workload { producer: Producer::DebeziumWithSchemas, ..million };
    let shapes = [
        ("The reference's shape", million, false, ""),
        ("Change grain", million, false, "--grain change"),
        ("Debezium with schemas", with_schemas, false, ""),
        ("Random string keys", Workload { string_keys: true, ..million }, false, ""),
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
        bench.check_counts(workload, !flags.is_empty(), "shaped");
        bench.throughput(name, workload.count(), taken, "shape", "shaped");
    }
    ["shape", "shaped"].iter().for_each(|name| bench.remove(name));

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
