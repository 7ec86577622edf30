//! Drives the built binary in a directory of its own.
#![allow(dead_code)]

pub mod catalog;
pub mod cluster;
pub mod events;
pub mod relay;
pub mod s3;
pub mod stored;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// A working directory, in which `zipper.toml` and `zipper-data` are found by default.
pub struct Home {
    dir: tempfile::TempDir,
}

impl Home {
    pub fn new() -> Home {
        Home { dir: tempfile::tempdir().unwrap() }
    }

    pub fn with_config(toml: &str) -> Home {
        let home = Home::new();
        home.write("zipper.toml", toml);
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// `line` is split at spaces. Further arguments can be added to the result.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_zipper"));
        command.args(line.split_whitespace()).current_dir(self.dir.path()).stdin(Stdio::null());
        zipper::source::kafka::embedded::withhold_connections(&mut command);
        command
    }

    pub fn attempt(&self, line: &str) -> Ran {
        Ran::from(self.command(line).output().unwrap())
    }

    /// The results of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.attempt(line);
        assert_eq!(ran.status, Some(0), "zipper {line}: {}", ran.stderr);
        ran.stdout
    }

    /// The message of a command that must fail.
    #[track_caller]
    pub fn refused(&self, line: &str) -> String {
        let ran = self.attempt(line);
        assert!(ran.status > Some(0), "zipper {line} should have failed: {}", ran.stdout);
        ran.stderr
    }

    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<Value> {
        let results = self.ok(&format!("{line} --format jsonl"));
        results.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Ingests messages whose key is `id`.
    #[track_caller]
    pub fn ingest(&self, messages: &[Value]) {
        self.write("events.jsonl", lines(messages));
        self.ok("ingest events.jsonl --key id");
    }

    /// The files in the data directory, `backup` and `warehouse` that hold the value.
    pub fn holders(&self, value: &str) -> Vec<String> {
        let within = |dir| {
            let files = stored::holders(&self.path(dir), value).into_iter();
            files.map(move |file| format!("{dir}/{file}"))
        };
        ["zipper-data", "backup", "warehouse"].into_iter().flat_map(within).collect()
    }

    #[track_caller]
    pub fn assert_gone(&self, value: &str) {
        assert_eq!(self.holders(value), [""; 0], "{value} is still stored");
    }

    /// Starts `zipper run` on a free port, and waits until it answers.
    #[track_caller]
    pub fn serve(&self, flags: &str) -> Running {
        let log = self.path(&format!("run-{}.log", fastrand::u32(..)));
        let mut command = self.command(&format!("run --listen 127.0.0.1:0 {flags}"));
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut running = Running { child, log, url: String::new() };
        running.url = eventually("zipper run to listen", || {
            let ended = running.child.try_wait().unwrap();
            let log = running.log();
            let url = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            assert!(url.is_some() || ended.is_none(), "zipper run ended: {log}");
            url.map(|(url, _)| url.to_owned())
        });
        running
    }
}

pub struct Ran {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Ran {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(!stderr.contains("panicked at"), "{stderr}");
        Ran { status: output.status.code(), stdout, stderr }
    }
}

/// Dropping it is a `kill -9`.
pub struct Running {
    pub child: Child,
    log: PathBuf,
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Polls until there is a result. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn lines(messages: &[Value]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// The lines of a gzipped file under `tests/data`.
pub fn gzipped_lines(name: &str) -> Vec<Value> {
    let file = flate2::read::GzDecoder::new(File::open(data(name)).unwrap());
    let text = std::io::read_to_string(file).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
