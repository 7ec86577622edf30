//! Runs `zipper run` under steady traffic, operators' commands, outages and kills, and checks its
//! history against a plain model. See `make soak`.

mod service;
mod source;
mod traffic;
mod usage;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Parser;
use parking_lot::Mutex;
use zipper::source::kafka::embedded::Embedded;

use service::{Service, wait_for};
use source::{KEYS, Source, TABLES, instant, topic};
use traffic::{CHANGES_PER_SECOND, PARTITIONS, Sent};
use usage::Usage;

#[derive(Parser)]
struct Arguments {
    /// The zipper to run
    binary: PathBuf,
    #[arg(long, value_parser = humantime::parse_duration)]
    length: Duration,
    #[arg(long)]
    seed: u64,
}

const CONFIG: &str = r#"
listen = "127.0.0.1:0"
memory = "64MiB"

[tables."soak.change"]
grain = "change"

[backup]
checkpoint_every = "10s"
upload_every = "2s"
retain = "40s"
url = "backup"

[kafka]
topics = ['^cdc\.']
"#;

/// Kills end after this share of the run, so that the rest shows whether memory grows.
const KILLING_SHARE: f64 = 0.4;
const MOST_KILLS: u32 = 12;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let home = tempfile::Builder::new().prefix("zipper-soak-").tempdir()?;
    soak(&arguments, home.path())
        .with_context(|| format!("the soak failed; its data and logs are in {:?}", home.keep()))
}

fn soak(&Arguments { ref binary, length, seed }: &Arguments, home: &Path) -> Result<()> {
    ensure!(length >= Duration::from_secs(30), "the shortest soak is 30s");
    let broker = Embedded::start()?;
    TABLES.iter().try_for_each(|table| broker.create_topic(&topic(table), PARTITIONS))?;
    std::fs::write(home.join("zipper.toml"), format!("{CONFIG}brokers = {:?}", broker.brokers()))?;

    let source = Mutex::new(Source::new(seed, length.as_secs() * CHANGES_PER_SECOND));
    let (delivered, abandoned) = (AtomicI64::new(0), AtomicBool::new(false));
    let mut operator = Operator {
        service: Service::new(binary, home)?,
        source: &source,
        delivered: &delivered,
        random: fastrand::Rng::with_seed(seed),
        samples: Vec::new(),
        queries: 0,
        rewinds: 0,
    };
    operator.service.restart()?;
    let sent = std::thread::scope(|scope| {
        let producer =
            scope.spawn(|| traffic::produce(&broker, &source, &delivered, length, &abandoned));
        let worked = operator.work(length);
        abandoned.store(worked.is_err(), Ordering::SeqCst);
        let sent = producer.join().map_err(|_| anyhow!("the producer panicked"))?;
        sent.and_then(|sent| worked.map(|()| sent))
    })?;
    operator.conclude(&sent)
}

struct Operator<'a> {
    service: Service,
    source: &'a Mutex<Source>,
    delivered: &'a AtomicI64,
    random: fastrand::Rng,
    samples: Vec<Usage>,
    queries: u64,
    rewinds: u64,
}

impl Operator<'_> {
    fn work(&mut self, length: Duration) -> Result<()> {
        let (started, killing) = (Instant::now(), length.mul_f64(KILLING_SHARE));
        let between_kills = (killing / MOST_KILLS).max(Duration::from_secs(8));
        let (mut kill_at, mut print_at) = (between_kills, Duration::ZERO);
        // The table that is held, and the time that it was taken back to.
        let mut hold: Option<(usize, i64)> = None;
        println!("{}", Usage::HEADING);
        for round in 1.. {
            std::thread::sleep(Duration::from_millis(self.random.u64(500..1500)));
            let at = started.elapsed();
            if at >= length {
                break;
            }
            let usage = Usage::read(&self.service.scrape()?, at, self.service.starts)?;
            if at >= print_at {
                usage.print();
                print_at += length / 40;
            }
            self.samples.push(usage);
            if at >= kill_at && at < killing {
                self.service.restart()?;
                kill_at += between_kills;
            }
            match (hold, round % 6) {
                (Some((table, to)), 0) => {
                    self.expect(table, Some(0), to, "")?;
                    self.resume(table)?;
                    hold = None;
                }
                (Some((table, to)), _) => {
                    let key = self.random.u64(..KEYS);
                    self.expect(table, Some(key), to, "")?;
                }
                (None, 3) => hold = Some(self.rewind()?),
                (None, _) => self.query()?,
            }
        }
        hold.map_or(Ok(()), |(table, _)| self.resume(table))
    }

    /// Waits until the service has all that was delivered, and gives that source time.
    fn settle(&self) -> Result<i64> {
        let delivered = || Some(self.delivered.load(Ordering::SeqCst)).filter(|&time| time > 0);
        let (time, since) = (wait_for("traffic", || Ok(delivered()))?, Instant::now());
        wait_for("the service to catch up", || {
            let (waited, scrape) = (since.elapsed().as_secs_f64(), self.service.scrape()?);
            let drained = scrape.values("zipper_lag_seconds").filter(|&lag| lag < waited).count();
            let has_tables = scrape.sum("zipper_tables")? == TABLES.len() as f64;
            Ok((has_tables && drained == TABLES.len() * PARTITIONS as usize).then_some(time))
        })
    }

    /// The whole change-grain table, as of a recent instant.
    fn query(&mut self) -> Result<()> {
        let time = self.settle()?;
        let mut found =
            self.service.run(&format!("query soak.change --as-of {}", instant(time)))?;
        for row in found.iter_mut().filter_map(|row| row.as_object_mut()) {
            row.retain(|column, _| !column.starts_with("valid_"));
        }
        self.queries += 1;
        same(&found, &self.source.lock().rows_at(1, time), &format!("as of {}", instant(time)))
    }

    fn rewind(&mut self) -> Result<(usize, i64)> {
        let step = self.source.lock().step;
        let to = self.settle()? - self.random.i64(0..100 * step);
        let (table, method) =
            [(0, "auto"), (1, "replay"), (0, "replay"), (1, "history")][self.rewinds as usize % 4];
        let (name, target) = (TABLES[table], instant(to));
        self.service
            .run(&format!("rewind --table soak.{name} --to {target} --method {method} --yes"))?;
        self.rewinds += 1;
        self.expect(table, Some(1), to, "")?;
        Ok((table, to))
    }

    fn resume(&self, table: usize) -> Result<()> {
        self.service.run(&format!("resume --table soak.{} --yes", TABLES[table])).map(drop)
    }

    /// Checks a table's or a key's history against the model's up to `until`, and counts it.
    fn expect(&mut self, table: usize, key: Option<u64>, until: i64, flags: &str) -> Result<usize> {
        let only = key.map_or(String::new(), |key| format!(" --key {key}"));
        let line = format!("query soak.{}{only}{flags}", TABLES[table]);
        let found = self.service.run(&line)?;
        self.queries += 1;
        let expected = self.source.lock().history(table, key, until);
        same(&found, &expected, &line).map(|()| found.len())
    }

    fn conclude(&mut self, sent: &Sent) -> Result<()> {
        let Sent { changes, repeats, bad, outages } = *sent;
        let records = (changes + repeats + bad) as f64;
        let scrape = wait_for("every record to be consumed", || {
            let scrape = self.service.scrape()?;
            Ok((scrape.sum("zipper_records_total")? >= records).then_some(scrape))
        })?;
        for (metric, expected) in [
            ("zipper_records_total", records),
            ("zipper_events_skipped_total", repeats as f64),
            ("zipper_dead_letters", bad as f64),
            ("zipper_lost_events", 0.0),
        ] {
            let found = scrape.sum(metric)?;
            ensure!(found == expected, "{metric} is {found}, and should be {expected}");
        }
        println!(
            "\n{changes} changes, {repeats} repeats, {bad} bad records: each counted once\n\
             {} kills, {outages} outages, {} rewinds and resumes, {} queries checked",
            self.service.starts - 1,
            self.rewinds,
            self.queries
        );

        wait_for("the backup", || {
            Ok((self.service.scrape()?.sum("zipper_backup_lag_seconds")? == 0.0).then_some(()))
        })?;
        self.service.kill();
        self.service.run("verify --deep")?;
        println!("verify --deep, after one more kill: clean");
        std::fs::write(self.service.home.join("restored.toml"), "data_dir = 'restored'")?;
        self.service.run("restore --from backup --config restored.toml")?;
        for (table, name) in TABLES.iter().enumerate() {
            let versions = self.expect(table, None, i64::MAX, "")?;
            self.expect(table, None, i64::MAX, " --config restored.toml")?;
            println!("soak.{name}: {versions} versions equal the model's, also when restored");
        }
        usage::judge(&self.samples)
    }
}

fn same(found: &[serde_json::Value], expected: &[serde_json::Value], what: &str) -> Result<()> {
    if let Some((found, expected)) = found.iter().zip(expected).find(|(a, b)| a != b) {
        bail!("{what}: zipper has {found} where the model has {expected}");
    }
    let (found, expected) = (found.len(), expected.len());
    ensure!(found == expected, "{what}: zipper has {found} rows, and the model {expected}");
    Ok(())
}
