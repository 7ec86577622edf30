//! `zipper demo`: four days of a user table, through a real consumer on an embedded broker.

mod narration;
mod serve;
mod shop;
mod source;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Parser;

use super::session::Session;
use crate::commands::Command;
use crate::commands::out::Format;
use crate::config::Config;
use crate::engine::DataDir;
use crate::service::Instance;
use crate::service::run::Service;
use crate::source::kafka::embedded::{Embedded, Publisher};
use narration::{quoted, say};
use source::{Source, TABLE, TOPIC};

/// Marks a directory that the demo made, and may make again.
const MARKER: &str = "DEMO";

/// Each day's new and changed rows.
const DAYS: [(&str, &str); 4] = [
    ("2020-06-20", include_str!("delta-2020-06-20.csv")),
    ("2020-06-21", include_str!("delta-2020-06-21.csv")),
    ("2020-06-22", include_str!("delta-2020-06-22.csv")),
    ("2020-06-23", include_str!("delta-2020-06-23.csv")),
];

#[derive(clap::Args)]
pub struct Demo {
    /// Instead, serve the web page on a made-up shop that has had an UPDATE without WHERE
    #[arg(long)]
    serve: bool,
    /// Where to serve it [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS:PORT", requires = "serve")]
    listen: Option<SocketAddr>,
}

impl Demo {
    pub fn run(&self, data_dir: Option<&Path>) -> Result<()> {
        let data_dir = data_dir.unwrap_or(Path::new("zipper-demo"));
        start_afresh(data_dir)?;
        let broker = Embedded::start()?;
        broker.create_topic(TOPIC, 3)?;
        let mut config = Config { data_dir: data_dir.into(), ..Config::default() };
        config.listen = self.listen.unwrap_or(config.listen);
        config.kafka.brokers = broker.brokers().into();
        config.kafka.topics = vec![TOPIC.into()];
        config.history.time_zone = Some("UTC".into());
        let source = Source::new(Publisher::new(broker.brokers(), "zstd")?);
        say(&format!("A Kafka broker is running in this process, on {}.", broker.brokers()))?;
        if self.serve { serve::run(config, source) } else { tell(Arc::new(config), source) }
    }
}

fn tell(config: Arc<Config>, mut source: Source) -> Result<()> {
    let data_dir = &config.data_dir;
    for (day, changed_rows) in DAYS {
        let changes = source.change(day, changed_rows)?;
        say(&format!("\n== {day}: MySQL changes {changes} rows, and zipper consumes the events"))?;
        Service::run(&Instance::open_service(Arc::clone(&config))?, true)?;
        show(&config, &["query", TABLE])?;
    }
    say("\n== The last two days were wrong. Rewind:")?;
    show(&config, &["rewind", "--table", TABLE, "--to", "2020-06-21", "--yes"])?;
    show(&config, &["query", TABLE])?;
    say("\n== They were right after all. The changes were only held, so resume:")?;
    show(&config, &["resume", "--table", TABLE, "--yes"])?;
    show(&config, &["query", TABLE])?;

    say("\n== That afternoon, someone runs an UPDATE without WHERE:")?;
    let gtid = source.forget_the_where("2020-06-23T14:02:17Z")?;
    Service::run(&Instance::open_service(Arc::clone(&config))?, true)?;
    show(&config, &["query", TABLE, "--as-of", "2020-06-23"])?;
    say(
        "\n== A rewind would hold the good changes too. Find the transaction, and revert only it:",
    )?;
    show(&config, &["changes", TABLE, "--by", "transaction", "--largest", "1"])?;
    show(&config, &["revert", "--transaction", &gtid, "--yes"])?;
    show(&config, &["query", TABLE, "--as-of", "2020-06-23"])?;
    say("\n== The history is mended, and `zipper repair` prints the SQL that mends MySQL too.")?;

    let program = std::env::args().next().unwrap_or_else(|| "zipper".into());
    say(&format!("\nThe history is in {}. Try:\n", data_dir.display()))?;
    for command in [
        "query demo.userinfo --key 004",
        "query demo.userinfo --as-of 2020-06-21",
        "diff demo.userinfo --from 2020-06-21 --to 2020-06-23",
        "rewind --all --to 2020-06-22 --dry-run",
        &format!("repair --transaction {gtid}"),
        "log",
    ] {
        say(&format!(
            "  {} --data-dir {} {command}",
            quoted(&program),
            quoted(&data_dir.to_string_lossy())
        ))?;
    }
    say(&format!("\nFor the web page, on a live workload:\n\n  {} demo --serve", quoted(&program)))
}

fn start_afresh(data_dir: &Path) -> Result<()> {
    if data_dir.join(MARKER).exists() {
        DataDir::write(data_dir)?.empty()?;
    }
    let dir = DataDir::write(data_dir)?;
    ensure!(
        dir.has_no_history()?,
        "{} holds a history that is not the demo's\nhint: give --data-dir an empty directory",
        data_dir.display()
    );
    Ok(std::fs::write(
        data_dir.join(MARKER),
        "`zipper demo` empties this directory each time it runs.\n",
    )?)
}

/// Runs a command just as if it had been typed.
fn show(config: &Arc<Config>, words: &[&str]) -> Result<()> {
    say(&format!("\n$ zipper {}", words.join(" ")))?;
    let Typed { command } = Typed::try_parse_from(["zipper"].iter().chain(words))?;
    Session::open(Arc::clone(config), Format::Table, &command)?.run(command)
}

#[derive(Parser)]
struct Typed {
    #[command(subcommand)]
    command: Command,
}
