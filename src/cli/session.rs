//! Runs a command wherever the data directory is open: in `zipper run`, or else in this process.

use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;

use super::fetched::{self, Fetched};
use super::terminal::{ReaderLeft, print, print_or_stop};
use crate::commands::out::{Format, Out, Sink, for_terminal};
use crate::commands::{Command, Ingest, KeyColumns, Request};
use crate::config::{Config, Period};
use crate::engine::{DataDir, Mode};
use crate::error::{InUse, NOT_YET, NotYet, PARKED, Relayed, Unconfirmed, exit_status};
use crate::ingest::dating::Dating;
use crate::ingest::row_stream::Sender;
use crate::progress::Ticker;
use crate::server::client::Client;
use crate::service::Instance;
use crate::source::messages;
use crate::source::rows::{self, FileOptions};

/// Long enough for a process that is ending to let go of the directory.
pub const WRITERS_PATIENCE: Duration = Duration::from_secs(2);
const READERS_PATIENCE: Duration = Duration::from_secs(30);

pub struct Session {
    place: Place,
    format: Format,
    /// The command's file, if that is a URL.
    fetched: Option<Fetched>,
}

enum Place {
    Service(Client),
    /// With an empty stand-in, if the directory does not exist and the command would not create it.
    Here(Box<Instance>, #[allow(dead_code)] Option<tempfile::TempDir>),
}

/// Who is running the command, for the record of operations.
pub fn user() -> String {
    let name = whoami::username()
        .unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
    std::env::var("SUDO_USER").map_or(name.clone(), |person| format!("{person} (as {name})"))
}

/// Tries again for as long as the data directory is in use.
pub fn patiently<T>(patience: Duration, mut open: impl FnMut() -> Result<T>) -> Result<T> {
    let (started, mut told) = (Instant::now(), false);
    loop {
        match open() {
            Err(error) if error.is::<InUse>() && started.elapsed() < patience => {
                if started.elapsed() > WRITERS_PATIENCE && !std::mem::replace(&mut told, true) {
                    tracing::info!(
                        "waiting for the data directory, which another command has open"
                    );
                }
                std::thread::sleep(Duration::from_millis(50));
            }
            opened => return opened,
        }
    }
}

pub fn run(command: Command, open: impl Fn(&Command) -> Result<Session>) -> Result<()> {
    match &command {
        Command::Wait(wait) => keep_trying(open, wait.timeout, &command),
        _ => open(&command)?.run(command),
    }
}

/// Repeats a command until time has mended what it fails for. Between tries nothing is held, so
/// `zipper run` may start and stop meanwhile.
fn keep_trying(
    open: impl Fn(&Command) -> Result<Session>,
    timeout: Period,
    command: &Command,
) -> Result<()> {
    let (started, mut ticker) = (Instant::now(), None::<Ticker>);
    loop {
        let mut is_remote = false;
        let tried = open(command).and_then(|session| {
            is_remote = matches!(session.place, Place::Service(_));
            session.run(command.clone())
        });
        let Err(error) = tried else { return Ok(()) };
        let service_left = is_remote && !error.is::<Relayed>();
        if !(service_left || error.is::<InUse>() || exit_status(&error) == NOT_YET) {
            return Err(error);
        }
        let Some(left) = timeout.0.checked_sub(started.elapsed()) else {
            let waited = humantime::format_duration(timeout.0);
            bail!(NotYet(format!("gave up after {waited}: {error:#}")));
        };
        if ticker.as_mut().is_none_or(Ticker::is_due) {
            ticker = Some(Ticker::every(Duration::from_secs(60)));
            let reason = for_terminal(&error.to_string());
            tracing::info!("waiting: {}", reason.lines().next().unwrap_or(""));
        }
        std::thread::sleep(left.min(Duration::from_secs(1)));
    }
}

impl Session {
    pub fn remote(client: Client, format: Format, command: &Command) -> Result<Session> {
        let fetched = find_files(command, &Config::default())?;
        Ok(Session { place: Place::Service(client), format, fetched })
    }

    pub fn open(config: Arc<Config>, format: Format, command: &Command) -> Result<Session> {
        let fetched = find_files(command, &config)?;
        let mode = command.mode();
        let patience = match (command, mode) {
            (Command::Wait(_), _) => Duration::ZERO,
            (_, Mode::Read) => READERS_PATIENCE,
            _ => WRITERS_PATIENCE,
        };
        let place = patiently(patience, || {
            if let Some(client) = Client::find(&config.data_dir)? {
                return Ok(Place::Service(client));
            }
            if config.cluster.is_some() {
                // Its directory may be far behind, and takes no frame but the cluster's.
                let why = "this node of the cluster is not running\nhint: start `zipper run` here, or ask another node with --server";
                return Err(if matches!(command, Command::Wait(_)) {
                    NotYet(why.into()).into()
                } else {
                    anyhow!(why)
                });
            }
            let is_there = DataDir::exists(&config.data_dir);
            if is_there || command.creates() {
                return Ok(Place::Here(Box::new(Instance::open(Arc::clone(&config), mode)?), None));
            }
            if let Err(error) = std::fs::read_dir(config.data_dir.join("deltas"))
                && error.kind() == io::ErrorKind::PermissionDenied
            {
                bail!(
                    "cannot open {}: {error}\nhint: run zipper as the directory's owner",
                    config.data_dir.display()
                );
            }
            tracing::warn!("there is no history in {} yet", config.data_dir.display());
            let stand_in = tempfile::tempdir()?;
            let empty = Config { data_dir: stand_in.path().into(), ..Config::default() };
            Ok(Place::Here(Box::new(Instance::open(Arc::new(empty), Mode::Write)?), Some(stand_in)))
        })?;
        Ok(Session { place, format, fetched })
    }

    pub fn run(self, command: Command) -> Result<()> {
        let done = match &command {
            Command::Ingest(ingest) => self.each_file(ingest),
            _ => self.asking(command),
        };
        match &self.place {
            Place::Here(instance, _) => done.and(instance.node.close()),
            Place::Service(_) => done,
        }
    }

    /// A parked record in one file stops none of the others.
    fn each_file(&self, ingest: &Ingest) -> Result<()> {
        let mut done = Ok(());
        for file in &ingest.files {
            let one = Ingest { files: vec![file.clone()], ..ingest.clone() };
            match self.once(&Command::Ingest(one), &mut print) {
                Err(error) if exit_status(&error) == PARKED => done = Err(error),
                other => other?,
            }
        }
        done
    }

    fn asking(&self, mut command: Command) -> Result<()> {
        let lists = command.is_listing();
        let done = if lists {
            self.once(&command, &mut print_or_stop)
        } else {
            self.once(&command, &mut print)
        };
        let is_broken_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        let question = match done.map_err(anyhow::Error::downcast::<Unconfirmed>) {
            Err(Ok(Unconfirmed(question))) => question,
            Err(Err(error)) if lists && error.downcast_ref().is_some_and(is_broken_pipe) => {
                bail!(ReaderLeft)
            }
            Err(Err(error)) => return Err(error),
            Ok(()) => return Ok(()),
        };
        let reads_stdin = self.fetched.is_none()
            && command.files().iter().any(|file| !file.is_file() && !file.is_dir());
        if !io::stdin().is_terminal() || reads_stdin {
            bail!("{question}\nhint: nothing was changed; with no terminal to ask at, add --yes");
        }
        write!(io::stderr(), "{} [y/N] ", for_terminal(&question))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed");
        }
        command.consent_mut().into_iter().for_each(|consent| consent.yes = true);
        self.once(&command, &mut print)
    }

    fn once(&self, command: &Command, sink: &mut Sink) -> Result<()> {
        let request = Request { command: command.clone(), format: self.format, user: user() };
        let (table, file, options, key, dating) = match command {
            Command::Load(load) if load.file.is_some() => (
                &load.table,
                &command.files()[0],
                &load.options,
                &load.overrides.key[..],
                &load.dating,
            ),
            Command::Compare(compare) => {
                (&compare.table, &compare.file, &compare.options, &[][..], &compare.dating)
            }
            Command::Erase(erase) if erase.keys.is_some() => {
                (&erase.table, &command.files()[0], &erase.options, &[][..], &Dating::default())
            }
            Command::Ingest(ingest) => {
                let failure = Arc::new(Mutex::new(None));
                let input = Watched {
                    input: messages::open(&ingest.files[0])?,
                    failure: Arc::clone(&failure),
                };
                let done = self.send(&request, Box::new(input), sink);
                // The service only sees the upload break off.
                let failure =
                    failure.lock().take().filter(|_| matches!(self.place, Place::Service(_)));
                return failure.map_or(done, |cause| {
                    Err(anyhow!("cannot read {}: {cause}", ingest.files[0].display()))
                });
            }
            _ => return self.send(&request, Box::new(io::empty()), sink),
        };
        let expected = self.expected_columns(table, key, dating)?;
        let path = self.fetched.as_ref().map_or(file, |it| &it.path);
        let (input, failure) =
            read_rows((path.clone(), file.clone()), options.clone(), (table.clone(), expected))?;
        let done = self.send(&request, Box::new(input), sink);
        let failure = failure.lock().take();
        failure.map_or(done, Err)
    }

    fn send(&self, request: &Request, input: Box<dyn Read + Send>, sink: &mut Sink) -> Result<()> {
        match &self.place {
            Place::Service(client) => client.execute(request, input, sink),
            Place::Here(instance, _) => instance.execute(
                request,
                &mut BufReader::with_capacity(1 << 16, input),
                &mut Out::new(request.format, sink),
            ),
        }
    }

    /// The names by which a file's header can be told from the lines above it.
    fn expected_columns(
        &self,
        table: &str,
        key: &[String],
        dating: &Dating,
    ) -> Result<Vec<String>> {
        let mut expected: Vec<String> = key.iter().map(|part| part.trim().into()).collect();
        if expected.is_empty() {
            let command = Command::KeyColumns(KeyColumns { table: table.into() });
            let mut lines = Vec::new();
            let request = Request { command, format: Format::Jsonl, user: user() };
            self.send(&request, Box::new(io::empty()), &mut |_, bytes| lines.write_all(bytes))?;
            for line in
                serde_json::Deserializer::from_slice(&lines).into_iter::<serde_json::Value>()
            {
                expected.extend(line?["column"].as_str().map(String::from));
            }
        }
        expected.extend([&dating.start_column, &dating.end_column].into_iter().flatten().cloned());
        Ok(expected)
    }
}

/// Before the data directory is opened, so that no other command waits for a download.
fn find_files(command: &Command, config: &Config) -> Result<Option<Fetched>> {
    for file in command.files().iter().filter(|file| *file != Path::new("-")) {
        if let Some(url) = fetched::url(file) {
            if matches!(command, Command::Ingest(_)) {
                bail!("`ingest` reads no URL\nhint: pipe the file to `zipper ingest -`");
            }
            return Fetched::from(url, &config.export.options).map(Some);
        }
        std::fs::metadata(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    Ok(None)
}

type Failure<E> = Arc<Mutex<Option<E>>>;

/// Reads a file's rows on a thread. If that fails, the cause is set before the stream breaks off.
fn read_rows(
    (path, given): (PathBuf, PathBuf),
    options: FileOptions,
    (table, expected): (String, Vec<String>),
) -> Result<(io::PipeReader, Failure<anyhow::Error>)> {
    let (input, pipe) = io::pipe()?;
    let failure = Failure::default();
    let reported = Arc::clone(&failure);
    std::thread::spawn(move || {
        let mut sender = Sender::new(BufWriter::with_capacity(1 << 16, &pipe));
        let read = rows::read_copy((&path, &given), &options, (&table, &expected), &mut sender)
            .and_then(|()| sender.finish());
        let was_cut_off = |error: &anyhow::Error| {
            error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        };
        *reported.lock() = read.err().filter(|error| !was_cut_off(error));
    });
    Ok((input, failure))
}

/// Remembers why reading failed.
struct Watched {
    input: Box<dyn Read + Send>,
    failure: Failure<String>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect_err(|error| {
            if error.kind() != io::ErrorKind::Interrupted {
                *self.failure.lock() = Some(error.to_string());
            }
        })
    }
}
