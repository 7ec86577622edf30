//! Iceberg commits of 10,000 changed rows, in a table of 1 million keys and in one of 10 million.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use crate::bench::{Bench, heading, median, row, size_of};
use crate::catalog::Catalog;
use crate::workload::{Event, REFERENCE, Workload};

const ROWS: u64 = 10_000;
/// Enough for merges of two sizes.
const COMMITS: u64 = 20;

struct Table {
    name: &'static str,
    workload: Workload,
    events: Box<dyn Iterator<Item = Event>>,
    first: f64,
    seconds: Vec<f64>,
    bytes: Vec<f64>,
    peak_mib: u64,
}

impl Table {
    /// Ingests so many more events, and exports. Returns the seconds and the bytes that the export took.
    fn step(&mut self, bench: &Bench, count: u64) -> (f64, f64) {
        let (flags, folder) =
            (format!("--config {0}.toml --data-dir {0}", self.name), bench.path("warehouse"));
        let mut ingest = bench
            .zipper(&format!("ingest - --key id {flags}"))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut line) =
            (BufWriter::with_capacity(1 << 20, ingest.stdin.take().unwrap()), String::new());
        for event in self.events.by_ref().take(count as usize) {
            line.clear();
            self.workload.write(event, &mut line);
            writeln!(input, "{line}").unwrap();
        }
        drop(input);
        assert!(ingest.wait().unwrap().success());
        let before = size_of(&folder);
        let taken = bench.time(&format!("export shop.users {flags}"));
        self.peak_mib = self.peak_mib.max(taken.peak_mib);
        (taken.seconds, (size_of(&folder) - before) as f64)
    }
}

pub fn run(bench: &Bench) {
    let catalog = Catalog::start(&bench.path("warehouse"));
    let mut tables = [(1_000_000, "small"), (10_000_000, "large")].map(|(keys, name)| {
        let settings = format!(
            "file_format = 'iceberg'\ncatalog = '{}'\ncatalog_table = 'db.{name}'",
            catalog.url
        );
        std::fs::write(bench.path(&format!("{name}.toml")), format!("[export]\n{settings}"))
            .unwrap();
        let workload = Workload { keys, updates: COMMITS * ROWS, days: 1, ..REFERENCE };
        let (events, seconds, bytes) = (Box::new(workload.events()), Vec::new(), Vec::new());
        let mut table = Table { name, workload, events, first: 0.0, seconds, bytes, peak_mib: 0 };
        table.first = table.step(bench, keys).0;
        table
    });
    for _ in 0..COMMITS {
        for table in &mut tables {
            let (seconds, bytes) = table.step(bench, ROWS);
            table.seconds.push(seconds);
            table.bytes.push(bytes / 1e6);
        }
    }
    heading("Iceberg commits of 10,000 changed rows", &["", "1M keys", "10M keys", "Ratio"]);
    let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
    let compare = |name: &str, figure: &dyn Fn(&Table) -> f64| {
        let [small, large] = tables.each_ref().map(figure);
        let [small, large, ratio] = [small, large, large / small].map(|it| format!("{it:.2}"));
        row(&[name, &small, &large, &ratio]);
    };
    compare("Seconds, median", &|it| median(it.seconds.clone()));
    compare("Seconds, mean", &|it| mean(&it.seconds));
    compare("MB written, median", &|it| median(it.bytes.clone()));
    compare("MB written, mean", &|it| mean(&it.bytes));
    compare("Seconds of the first, whole export", &|it| it.first);
    compare("Peak MiB", &|it| it.peak_mib as f64);
    ["small", "large", "warehouse"].iter().for_each(|dir| bench.remove(dir));
}
