//! The command line: arguments in, text and an exit status out.

mod demo;
mod fetched;
mod logging;
mod session;
mod terminal;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::commands::Command;
use crate::commands::out::{Channel, Format, Out, for_terminal};
use crate::commands::restore::Restore;
use crate::config::Config;
use crate::engine::DataDir;
use crate::error::exit_status;
use crate::server::Server;
use crate::server::client::{self, Client};
use crate::service::Instance;
use crate::service::run::Service;
use session::{Session, patiently, user};
use terminal::{ReaderLeft, is_watched, print};

/// Turns MySQL change events on Kafka into a zipper table (SCD type 2) that can be rewound.
#[derive(Parser)]
#[command(name = "zipper", version, after_help = "Start with:\n  zipper demo")]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// The configuration [default: ./zipper.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Common options")]
    config: Option<PathBuf>,
    /// Where the history is kept [default: ./zipper-data]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Common options")]
    data_dir: Option<PathBuf>,
    /// Have the `zipper run` at this URL run the command, with the token in $ZIPPER_TOKEN or
    /// in its data directory
    #[arg(long, global = true, value_name = "URL", help_heading = "Common options")]
    server: Option<String>,
    /// How results are printed
    #[arg(long, global = true, default_value = "table", help_heading = "Common options")]
    format: Format,
}

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant)]
enum Task {
    /// Build and rewind a small table on an embedded broker, with no set-up
    #[command(after_help = "Examples:\n  zipper demo\n  zipper demo --serve")]
    Demo(demo::Demo),
    /// Consume Kafka
    #[command(after_help = "Example:\n  zipper run --brokers localhost:9092 --topic '^cdc.*'")]
    Run(Run),
    /// Sample the topics and say what they hold, storing nothing
    #[command(after_help = "Example:\n  zipper check --brokers localhost:9092 --topic '^cdc.*'")]
    Check(Topics),
    /// Print the link, with its token, that opens the web page of a running `zipper run`
    #[command(after_help = "Example:\n  zipper page --config /etc/zipper/zipper.toml")]
    Page,
    #[command(flatten)]
    OnDirectory(Command),
    /// Fill an empty data directory from a backup
    #[command(after_help = "Example:\n  zipper restore --from s3://bucket/zipper")]
    Restore(Restore),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  zipper completions bash > /etc/bash_completion.d/zipper")]
    Completions { shell: clap_complete::Shell },
}

/// Where to find the change events, if not where the configuration says.
#[derive(clap::Args)]
struct Topics {
    /// The brokers to start from
    #[arg(long, value_name = "HOST:PORT,...")]
    brokers: Option<String>,
    /// A topic, or a pattern that starts with ^; may be repeated
    #[arg(long)]
    topic: Vec<String>,
}

impl Topics {
    fn apply(self, config: &mut Config) {
        config.kafka.brokers = self.brokers.unwrap_or(std::mem::take(&mut config.kafka.brokers));
        if !self.topic.is_empty() {
            config.kafka.topics = self.topic;
        }
    }
}

#[derive(clap::Args)]
struct Run {
    #[command(flatten)]
    topics: Topics,
    /// Stop once all that the topics hold now has been applied
    #[arg(long)]
    until_caught_up: bool,
    /// Where to serve metrics, health, the API and the web page [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
}

/// Returns the exit status.
pub fn main() -> u8 {
    let arguments = Arguments::parse();
    logging::start();
    // RocksDB and librdkafka between them can pass the usual soft limit.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    match run(arguments) {
        Ok(()) => 0,
        Err(error) if error.is::<ReaderLeft>() => 0,
        Err(error) => {
            logging::last_words(for_terminal(&format!("{error:#}")));
            exit_status(&error)
        }
    }
}

fn run(Arguments { task, config, data_dir, server, format }: Arguments) -> Result<()> {
    let load = || {
        let mut config = Config::load(config.as_deref())?;
        config.data_dir = data_dir.clone().unwrap_or(config.data_dir);
        crate::allocator::fit_to(config.memory);
        anyhow::Ok(config)
    };
    if let Some(url) = server {
        let Task::OnDirectory(command) = task else {
            anyhow::bail!(
                "this command runs only on the machine at hand\nhint: leave out --server"
            );
        };
        // The directory is only where a token may be, so a stray zipper.toml stops nothing.
        let is_named = config.is_some() || data_dir.is_some();
        let local = if is_named { Some(load()?) } else { load().ok() };
        return session::run(command, |command| {
            let own = local.as_ref().map(|local| Client::beside(&url, &local.data_dir));
            let own = own.transpose()?.flatten();
            anyhow::ensure!(
                own.is_some() || !is_named,
                "with --server, a data directory only supplies the token, and only to its own \
                 running service while ZIPPER_TOKEN is unset\nhint: leave out --config and --data-dir"
            );
            Session::remote(own.map_or_else(|| Client::remote(&url), Ok)?, format, command)
        });
    }
    match task {
        Task::Demo(demo) => demo.run(data_dir.as_deref()),
        Task::Run(Run { topics, until_caught_up, listen }) => {
            let mut config = load()?;
            topics.apply(&mut config);
            config.listen = listen.unwrap_or(config.listen);
            serve(Arc::new(config), until_caught_up)
        }
        Task::Check(topics) => {
            let mut config = load()?;
            topics.apply(&mut config);
            anyhow::ensure!(
                !config.kafka.topics.is_empty(),
                "there are no topics to check\nhint: pass --topic, or set `topics` under [kafka]"
            );
            crate::commands::check::check(&config, &mut Out::new(format, &mut print))
        }
        Task::Page => {
            let link = client::entrance(&load()?.data_dir)?.link();
            Ok(print(Channel::Results, format!("{link}\n").as_bytes())?)
        }
        Task::OnDirectory(command) => {
            let config = Arc::new(load()?);
            session::run(command, |command| Session::open(Arc::clone(&config), format, command))
        }
        Task::Restore(restore) => {
            restore.run(Arc::new(load()?), &user(), &mut Out::new(format, &mut print))
        }
        Task::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "zipper", &mut script);
            Ok(print(Channel::Results, &script)?)
        }
    }
}

fn serve(config: Arc<Config>, until_caught_up: bool) -> Result<()> {
    logging::switch_to(config.log_format);
    anyhow::ensure!(
        !config.kafka.topics.is_empty(),
        "there are no topics to consume\nhint: pass --topic, or set `topics` under [kafka]"
    );
    if config.cluster.is_some() {
        anyhow::ensure!(
            !until_caught_up,
            "a cluster's node runs until it is stopped\nhint: leave out --until-caught-up, and use `zipper wait`"
        );
        let dir = patiently(session::WRITERS_PATIENCE, || DataDir::write(&config.data_dir))?;
        return crate::cluster::member::run(&config, dir, tell_of_page);
    }
    let instance = Arc::new(patiently(session::WRITERS_PATIENCE, || {
        Instance::open_service(Arc::clone(&config))
    })?);
    let server = Server::start(&instance)?;
    tell_of_page(&server)?;
    let served = Service::run(&instance, until_caught_up);
    server.stop();
    served
}

fn tell_of_page(server: &Server) -> Result<()> {
    if is_watched(&io::stderr()) {
        print(Channel::Notes, format!("The page: {}\n", server.entrance.link()).as_bytes())?;
    } else {
        tracing::info!("`zipper page` prints the link to the web page");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_commands_help_has_an_example_that_parses() {
        let mut commands = vec![("zipper".to_owned(), Arguments::command())];
        while let Some((path, command)) = commands.pop() {
            let below = command.get_subcommands().cloned();
            commands.extend(below.map(|below| (format!("{path} {}", below.get_name()), below)));
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<&str> = (help.lines().flat_map(|line| line.split(['|', '>'])))
                .map(str::trim)
                .filter(|example| example.starts_with(&path))
                .collect();
            assert!(!examples.is_empty(), "`{path} --help` has no example");
            for example in examples {
                let parsed = Arguments::try_parse_from(shlex::split(example).unwrap());
                parsed.unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }
}
