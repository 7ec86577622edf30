//! One transaction of 10,000 rows, in a table of 1 million keys and in one of 10 million.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use serde_json::Value;

use crate::bench::{Bench, Taken, heading, row};
use crate::workload::{REFERENCE, Workload};

const ROWS: u64 = 10_000;
const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

/// After the inserts come three times as many updates of random keys, and the middle third is one
/// transaction, whose GTID this returns.
fn fill(bench: &Bench, keys: u64, data_dir: &str) -> String {
    let (workload, bad) = (Workload { keys, updates: 3 * ROWS, days: 1, ..REFERENCE }, keys + ROWS);
    let mut ingest = bench.zipper(&format!("ingest - --key id --data-dir {data_dir}"));
    let mut ingest = ingest.stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut line) =
        (BufWriter::with_capacity(1 << 20, ingest.stdin.take().unwrap()), String::new());
    for event in workload.events() {
        line.clear();
        workload.write(event, &mut line);
        let number = event.number - event.number.saturating_sub(bad).min(ROWS - 1);
        let (before, after) = line.split_once(r#""gtid":null"#).unwrap();
        writeln!(input, r#"{before}"gtid":"{SERVER}:{number}"{after}"#).unwrap();
    }
    drop(input);
    assert!(ingest.wait().unwrap().success());
    format!("{SERVER}:{bad}")
}

pub fn run(bench: &Bench) {
    let [small, large] = [(1_000_000, "small"), (10_000_000, "large")].map(|(keys, dir)| {
        (format!("--transaction {}", fill(bench, keys, dir)), format!("--data-dir {dir}"))
    });
    for (which, dir) in [&small, &large] {
        let plan = bench.output(&format!("revert {which} {dir} --dry-run --format jsonl"));
        let plan: Value = serde_json::from_str(plan.lines().next().unwrap()).unwrap();
        assert_eq!(plan["changes_reverted"], ROWS);
    }
    heading(
        "A transaction of 10,000 rows",
        &["", "Seconds, 1M keys", "Seconds, 10M keys", "Ratio", "Peak MiB"],
    );
    let compare = |name: &str, job: &dyn Fn(&(String, String)) -> Taken| {
        let (taken, base) = bench.in_turn(|| job(&large), || job(&small).seconds);
        let [base, seconds, ratio] =
            [base, taken.seconds, taken.seconds / base].map(|it| format!("{it:.2}"));
        row(&[name, &base, &seconds, &ratio, &taken.peak_mib.to_string()]);
    };
    compare("`revert`", &|(which, dir)| {
        let taken = bench.time(&format!("revert {which} {dir} --yes"));
        bench.time(&format!("undo {dir} --yes"));
        taken
    });
    compare("`repair`", &|(which, dir)| bench.time(&format!("repair {which} {dir}")));
    ["small", "large"].iter().for_each(|dir| bench.remove(dir));
}
