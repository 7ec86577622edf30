//! `zipper run` as a child process, and the commands that go with it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::Client;
use serde_json::Value;
use zipper::source::kafka::embedded::withhold_connections;

pub struct Service {
    binary: PathBuf,
    pub home: PathBuf,
    client: Client,
    child: Option<Child>,
    url: String,
    pub starts: u32,
}

impl Service {
    pub fn new(binary: &Path, home: &Path) -> Result<Service> {
        let binary = binary.canonicalize().with_context(|| binary.display().to_string())?;
        let client = Client::builder().no_proxy().build()?;
        Ok(Service {
            binary,
            home: home.into(),
            client,
            child: None,
            url: String::new(),
            starts: 0,
        })
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(line.split(' ')).current_dir(&self.home).stdin(Stdio::null());
        withhold_connections(command.env_remove("ZIPPER_LOG"));
        command
    }

    /// Starts it, after a `kill -9` if it is running.
    pub fn restart(&mut self) -> Result<()> {
        self.check_alive()?;
        self.kill();
        self.starts += 1;
        let log = self.home.join(format!("run-{}.log", self.starts));
        self.child = Some(self.command("run").stderr(File::create(&log)?).spawn()?);
        self.url = wait_for("zipper run to listen", || {
            self.check_alive()?;
            let log = fs::read_to_string(&log)?;
            let url = log.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            Ok(url.map(|(url, _)| url.to_owned()))
        })?;
        Ok(())
    }

    fn check_alive(&mut self) -> Result<()> {
        match self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(status) => bail!("zipper run ended by itself, with {status}"),
            None => Ok(()),
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// The results of a command that must succeed.
    pub fn run(&self, line: &str) -> Result<Vec<Value>> {
        let output = self.command(&format!("{line} --format jsonl")).output()?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "zipper {line}: {}\n{stderr}", output.status);
        let rows = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        rows.collect::<Result<_, _>>().with_context(|| format!("zipper {line}"))
    }

    pub fn scrape(&self) -> Result<Scrape> {
        let response = self.client.get(format!("{}/metrics", self.url)).send()?;
        Ok(Scrape(response.error_for_status()?.text()?))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct Scrape(String);

impl Scrape {
    pub fn values(&self, metric: &str) -> impl Iterator<Item = f64> {
        let series =
            self.0.lines().filter(move |line| line.split(['{', ' ']).next() == Some(metric));
        series.filter_map(|line| line.rsplit(' ').next()?.parse().ok())
    }

    pub fn sum(&self, metric: &str) -> Result<f64> {
        self.values(metric).reduce(|a, b| a + b).with_context(|| format!("/metrics lacks {metric}"))
    }
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(120) {
        if let Some(found) = look()? {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    bail!("gave up waiting for {what}")
}
