//! Times whole processes.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::workload::{Event, LARGE, State, Workload};

/// The default of `memory`.
pub const MEMORY_MIB: f64 = 512.0;

pub struct Bench {
    dir: tempfile::TempDir,
    binary: PathBuf,
    pub runs: usize,
}

#[derive(Clone, Copy)]
pub struct Taken {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: u64,
}

impl Taken {
    /// The median times, and the highest peak.
    pub fn typical(all: Vec<Taken>) -> Taken {
        Taken {
            seconds: median(all.iter().map(|taken| taken.seconds).collect()),
            cpu_seconds: median(all.iter().map(|taken| taken.cpu_seconds).collect()),
            peak_mib: all.iter().map(|taken| taken.peak_mib).max().unwrap(),
        }
    }
}

/// What the children that have been waited for have used.
fn cpu_seconds_of_children() -> f64 {
    // SAFETY: `rusage` is plain numbers, which the call only fills in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage), 0);
        usage
    };
    [usage.ru_utime, usage.ru_stime].iter().map(|t| t.tv_sec as f64 + t.tv_usec as f64 / 1e6).sum()
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn peak_mib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib / 1024)
}

pub fn size_of(path: &Path) -> u64 {
    let files = walkdir::WalkDir::new(path)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    files.map(|entry| entry.metadata().unwrap().len()).sum()
}

impl Bench {
    pub fn new(binary: PathBuf) -> Bench {
        let runs = std::env::var("ZIPPER_BENCH_RUNS").map_or(3, |runs| runs.parse().unwrap());
        Bench { dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), binary, runs }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn remove(&self, name: &str) {
        let _ = fs::remove_dir_all(self.path(name)).or_else(|_| fs::remove_file(self.path(name)));
    }

    /// Writes the events to a file, on disk before anything is timed.
    pub fn generate(&self, name: &str, workload: Workload, events: impl Iterator<Item = Event>) {
        let mut out = BufWriter::with_capacity(1 << 20, File::create(self.path(name)).unwrap());
        let mut line = String::new();
        for event in events {
            line.clear();
            workload.write(event, &mut line);
            line.push('\n');
            out.write_all(line.as_bytes()).unwrap();
        }
        out.into_inner().unwrap().sync_all().unwrap();
    }

    pub fn large_input(&self) -> NamedTempFile {
        let input = NamedTempFile::new_in(self.path("")).unwrap();
        self.generate(input.path().to_str().unwrap(), LARGE, LARGE.events());
        input
    }

    /// `line` is split at spaces.
    pub fn zipper(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        zipper::source::kafka::embedded::withhold_connections(&mut command);
        command.args(line.split_whitespace()).current_dir(self.dir.path()).stdin(Stdio::null());
        command.stdout(Stdio::null()).stderr(File::create(self.path("stderr")).unwrap());
        command
    }

    pub fn time(&self, line: &str) -> Taken {
        self.time_command(self.zipper(line))
    }

    pub fn time_command(&self, command: Command) -> Taken {
        self.time_to_status(command, 0)
    }

    pub fn time_to_status(&self, mut command: Command, expected: i32) -> Taken {
        let (started, cpu_before) = (Instant::now(), cpu_seconds_of_children());
        let mut child = command.spawn().unwrap();
        let pid = child.id();
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| (child.wait().unwrap(), started.elapsed().as_secs_f64()));
            let mut peak = 0;
            while !waiter.is_finished() {
                peak = peak_mib(pid).unwrap_or(peak);
                std::thread::sleep(Duration::from_millis(10));
            }
            let (status, seconds) = waiter.join().unwrap();
            assert!(
                status.code() == Some(expected),
                "{command:?}: {}",
                fs::read_to_string(self.path("stderr")).unwrap()
            );
            Taken { seconds, cpu_seconds: cpu_seconds_of_children() - cpu_before, peak_mib: peak }
        })
    }

    pub fn repeat(&self, mut run: impl FnMut() -> Taken) -> Taken {
        Taken::typical((0..self.runs).map(|_| run()).collect())
    }

    /// The same, with the median seconds of a rival. They take turns, so that a slow spell of the
    /// machine falls on both.
    pub fn in_turn(
        &self,
        mut run: impl FnMut() -> Taken,
        mut rival: impl FnMut() -> f64,
    ) -> (Taken, f64) {
        let mut rivals = Vec::new();
        let taken = self.repeat(|| {
            rivals.push(rival());
            run()
        });
        (taken, median(rivals))
    }

    /// Ingests a file into an empty directory, with default settings.
    pub fn ingest(&self, file: &str, data_dir: &str, flags: &str) -> Taken {
        self.remove(data_dir);
        self.time(&format!("ingest {file} --key id --data-dir {data_dir} {flags}"))
    }

    pub fn output(&self, line: &str) -> String {
        let output = self.zipper(line).stdout(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{line}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Rewinds and takes the rewind back, timing the first.
    pub fn rewind(&self, data_dir: &str, to: &str) -> Taken {
        let taken = self.time(&format!("rewind --all --to {to} --yes --data-dir {data_dir}"));
        self.time(&format!("undo --yes --data-dir {data_dir}"));
        taken
    }

    /// Fails unless the history is sound, and has the keys and versions that the events make.
    pub fn check_counts(&self, workload: Workload, each_change: bool, data_dir: &str) {
        let is_version = |event: &Event| {
            let day = |state: State| state.second / 86_400;
            each_change || event.before.is_none_or(|before| day(before) < day(event.after))
        };
        let versions = workload.events().filter(is_version).count() as u64;
        let report = self.output(&format!("verify --format jsonl --data-dir {data_dir}"));
        let total = |name: &str| -> u64 {
            let tables = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            tables.map(|table| table[name].as_u64().unwrap()).sum()
        };
        assert_eq!([total("open_rows"), total("versions")], [workload.keys, versions], "{report}");
    }

    pub fn throughput_heading(&self, title: &str) {
        heading(
            title,
            &["", "Events", "Seconds", "Events/s", "Input MB/s", "Peak MiB", "Disk / input"],
        );
    }

    pub fn throughput(&self, name: &str, events: u64, taken: Taken, file: &str, data_dir: &str) {
        let [input, disk] = [file, data_dir].map(|name| size_of(&self.path(name)) as f64);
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
}

/// One of the scripts that start real servers, as the live tests do.
pub fn live_script(name: &str) -> Command {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut tool = Command::new(project.join("scripts/tool"));
    let python = tool.arg("live-python").stderr(Stdio::inherit()).output().unwrap().stdout;
    let mut script = Command::new(String::from_utf8(python).unwrap().trim());
    script.arg("-B").arg(project.join("benches").join(name));
    script.env("PYTHONPATH", project.join("scripts"));
    script
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    row(&vec!["---"; columns.len()]);
}
