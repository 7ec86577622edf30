//! A data directory that is open in this process. Most tests use one table of it, `db.t`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use clap::Parser;
use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use zipper::commands::out::{Channel, Format, Out};
use zipper::commands::restore::Restore;
use zipper::commands::{Command, Request};
use zipper::config::Config;
use zipper::engine::Mode;
use zipper::ingest::pipeline::{Pipeline, Step};
use zipper::ingest::row_stream;
use zipper::model::record::{Chunk, Record};
use zipper::proto::{Header, Origin, origin};
use zipper::service::Instance;
use zipper::source::rows;
use zipper::zip::entry::entries;

use crate::messages::Message;
use crate::plain::{History, Table, Version, day_number};
use crate::source::{self, COLUMNS, Event, Habits, Key, RENAMED, What, instant};
use crate::split::{self, Others};
use crate::syncs::synced_length;

pub const NAMES: [&str; 4] = ["t", "next", "old", "spare"];

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

pub struct Rig {
    instance: Option<Instance>,
    is_split: bool,
    others: Option<Arc<Others>>,
    pub table: Table,
    pub padding: usize,
    pub backs_up: bool,
    /// Further settings, such as what is kept.
    keeping: &'static str,
    /// What has been done, for a failure to print.
    pub diary: Vec<(Vec<Key>, String)>,
    root: tempfile::TempDir,
}

#[derive(Default)]
pub struct Printed {
    pub results: String,
    pub notes: String,
}

/// A table of either grain in some zone, and its log.
pub fn invent(rng: &mut Rng, habits: Habits) -> (Table, Vec<Event>) {
    let (zone, start) = source::setting(rng);
    let zone = TimeZone::get(zone).unwrap();
    let log = source::log(rng, habits, &zone, start);
    (Table { daily: rng.bool(), zone, ignores: rng.bool(), keys: habits.keys }, log)
}

impl Rig {
    pub fn new(table: &Table, padding: usize, backs_up: bool) -> Rig {
        let (root, table, diary) = (tempfile::tempdir().unwrap(), table.clone(), Vec::new());
        let is_split = split::IS_ASKED_FOR.get();
        let backs_up = backs_up || is_split;
        let mut rig = Rig {
            instance: None,
            is_split,
            others: None,
            table,
            padding,
            backs_up,
            keeping: "",
            diary,
            root,
        };
        rig.reopen();
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn config(&self, is_split: bool) -> Arc<Config> {
        let Table { daily, zone, ignores, .. } = &self.table;
        let settings = format!(
            "key = ['id']\ntypes = {{ id = 'int' }}\ngrain = '{}'\ntime_zone = '{}'\nignore = [{}]",
            if *daily { "day" } else { "change" },
            zone.iana_name().unwrap(),
            if *ignores { "'seen'" } else { "" },
        );
        let sections = NAMES.map(|name| format!("[tables.'db.{name}']\n{settings}\n"));
        let backup = format!("backup.url = {:?}", self.path("backup"));
        let backup = if self.backs_up { &backup[..] } else { "" };
        let cluster = if is_split { split::SETTINGS } else { "" };
        let text = format!(
            "memory = '64MiB'\n{backup}\n{cluster}\n{}\n{}",
            self.keeping,
            sections.concat()
        );
        let mut config = Config::parse(&text, &|_| None).unwrap();
        config.data_dir = self.path("data");
        Arc::new(config)
    }

    fn instance(&self) -> &Instance {
        self.instance.as_ref().unwrap()
    }

    pub fn reopen(&mut self) {
        self.instance = None;
        let config = self.config(self.is_split);
        self.instance = Some(match self.is_split {
            true => split::open(config, &mut self.others, self.diary.len()),
            false => Instance::open(config, Mode::Write).unwrap(),
        });
    }

    pub fn configure(&mut self, settings: &'static str) {
        self.keeping = settings;
        self.reopen();
    }

    pub fn settle(&self) {
        self.instance().settle().unwrap();
    }

    fn note(&mut self, text: &str) {
        self.diary.push(((0..self.table.keys).collect(), text.into()));
    }

    fn execute(&self, line: &str, mut input: &[u8]) -> Result<Printed> {
        let command = Line::try_parse_from(["zipper"].into_iter().chain(line.split(' ')))?.command;
        let request = Request { command, format: Format::Jsonl, user: "test".into() };
        printed(|out| self.instance().execute(&request, &mut input, out))
    }

    pub fn attempt(&mut self, line: &str) -> Result<Printed> {
        let done = self.execute(line, &[]);
        self.note(&format!("{line}{}", if done.is_ok() { "" } else { " (refused)" }));
        done
    }

    pub fn run(&mut self, line: &str) -> Printed {
        self.attempt(line).unwrap_or_else(|error| panic!("{line}: {error:#}"))
    }

    pub fn rows(&self, line: &str) -> Vec<Value> {
        let printed = self.execute(line, &[]).unwrap_or_else(|error| panic!("{line}: {error:#}"));
        printed.results.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Until it is next opened, commits go straight to table files, as large ones do.
    pub fn write_files(&mut self) {
        self.note("table files");
        self.instance().node.store().always_writes_files.store(true, Ordering::Relaxed);
    }

    /// Commits the messages in batches of random sizes.
    pub fn consume(&mut self, rng: &mut Rng, mut messages: &[Message]) {
        let largest = crate::pick(rng, &[3, 20, 1000]);
        while !messages.is_empty() {
            self.commit(messages.split_off(..rng.usize(1..=largest).min(messages.len())).unwrap());
        }
    }

    pub fn commit(&mut self, messages: &[Message]) {
        let mut chunk = Chunk::default();
        for Message { event, keys, partition, text } in messages {
            let (kind, partition) = (origin::Kind::Kafka.into(), *partition);
            let origin = &Arc::new(Origin { kind, topic: "cdc".into(), partition });
            // A line may have a key and a header's name after its value.
            for mut parts in text.lines().map(|line| line.split('\t')) {
                let [value, key] = [(); 2].map(|()| parts.next().map(str::as_bytes));
                let headers =
                    &Vec::from_iter(parts.map(|name| Header { name: name.into(), value: None }));
                let (offset, timestamp) = (self.diary.len() as i64, None);
                chunk.push(Record { origin, offset, timestamp, key, value, headers });
            }
            self.diary.push((keys.clone(), format!("  event {event} in partition {partition}")));
        }
        let (node, overrides) = (&self.instance().node, &Default::default());
        Pipeline { node, overrides, is_stopped: &|| false, interrupt: &|| () }
            .run(
                |send| send(chunk),
                |step| {
                    if let Step::Committed(commit) = step {
                        assert_eq!(commit.dead_letters, []);
                    }
                },
            )
            .unwrap();
    }

    /// Takes every complete snapshot as the whole table.
    pub fn accept_snapshots(&mut self) {
        self.execute("ingest -", &[]).unwrap();
        while self.execute("status", &[]).unwrap().results.contains("snapshot accept") {
            self.run("snapshot accept db.t --yes");
        }
    }

    pub fn load(&mut self, event: &Event) -> Printed {
        let What::Load { rows, whole } = &event.what else { panic!("{event:?} is not a load") };
        let padding = "x".repeat(self.padding);
        let lines = rows.iter().map(|(key, [a, b, c])| format!("{key},{a},{b},{c},{padding}\n"));
        let file = self.path("extract.csv");
        let header = format!("id,{},padding\n", COLUMNS.join(","));
        std::fs::write(&file, header + &lines.collect::<String>()).unwrap();
        let mut input = Vec::new();
        let mut sender = row_stream::Sender::new(&mut input);
        rows::read(&file, &Default::default(), ("db.t", &["id".into()]), &mut sender).unwrap();
        sender.finish().unwrap();
        let full = if *whole { " --full" } else { "" };
        let line = format!("load db.t - --yes --at {}{full}", instant(event.time));
        self.note(&line);
        self.execute(&line, &input).unwrap()
    }

    /// Cuts the power: each file loses what was appended since its last sync.
    pub fn crash(&mut self) {
        let (data, copy) = (self.path("data"), self.path("copy"));
        // A compaction may be under way, and a crash sees the files at one moment.
        loop {
            let before = listing(&data);
            let copied = before.iter().try_for_each(|(path, size)| {
                let target = copy.join(path.strip_prefix(&data).unwrap());
                match size {
                    None => std::fs::create_dir(target),
                    Some((_, synced)) => {
                        std::fs::copy(path, &target)?;
                        let file = std::fs::File::options().write(true).open(target)?;
                        file.set_len(*synced).and_then(|()| file.sync_all())
                    }
                }
            });
            if copied.is_ok() && before == listing(&data) {
                break;
            }
            std::fs::remove_dir_all(&copy).unwrap();
        }
        self.instance = None;
        std::fs::remove_dir_all(&data).unwrap();
        std::fs::rename(copy, data).unwrap();
        self.note("crash");
        self.reopen();
    }

    /// Drops everything that has arrived from the deltas.
    pub fn expire(&mut self) {
        self.checkpoint_with("backup.retain = '0s'");
    }

    /// Also forgets the changes that no version depends on.
    pub fn thin(&mut self) {
        self.checkpoint_with("backup.retain = '0s'\nhistory.keep_changes = '0s'");
    }

    fn checkpoint_with(&mut self, keeping: &'static str) {
        self.note(keeping);
        self.keeping = keeping;
        self.reopen();
        self.run("checkpoint create");
        self.keeping = "";
        self.reopen();
    }

    /// Loses the disk.
    pub fn restore(&mut self) {
        self.execute("ingest -", &[]).unwrap();
        (self.instance, self.others) = (None, None);
        std::fs::remove_dir_all(self.path("data")).unwrap();
        let from = self.path("backup").display().to_string();
        let restore = Restore { from, to: None, up_to_damage: false, reason: None, yes: true };
        printed(|out| restore.run(self.config(false), "test", out)).unwrap();
        self.note("restore");
        self.reopen();
    }

    pub fn counter(&self, name: &str) -> u64 {
        let is_it = |line: &&Value| line["type"] == "table" && line["table"] == "db.t";
        self.rows("status").iter().find(is_it).unwrap()[name].as_u64().unwrap()
    }

    /// How many changes the timelines hold.
    pub fn stored_changes(&self) -> usize {
        let mut count = 0;
        let counted = self.instance().node.read(|view| {
            let mut cursor = view.snapshot.timelines(view.catalog.table("db.t")?.table.id);
            cursor.seek(&[]);
            while cursor.key()?.is_some() {
                cursor.pages(|_, page| {
                    count += entries(page.entries).count();
                    Ok(())
                })?;
            }
            Ok(())
        });
        counted.map(|()| count).unwrap()
    }

    /// The keys that any table has a timeline for, each with the time of its last change.
    pub fn stored_keys(&self) -> BTreeMap<Key, i64> {
        let mut keys = BTreeMap::new();
        let found = self.instance().node.read(|view| {
            for state in view.catalog.stored() {
                let mut cursor = view.snapshot.timelines(state.table.id);
                cursor.seek(&[]);
                while let Some(key) = cursor.key()? {
                    let last = keys.entry(zipper::model::key::show(key).parse()?).or_insert(0);
                    cursor.pages(|_, page| {
                        let times = entries(page.entries)
                            .flatten()
                            .map(|it| it.effective.max(it.change.time));
                        *last = times.fold(*last, i64::max);
                        Ok(())
                    })?;
                }
            }
            Ok(())
        });
        found.map(|()| keys).unwrap()
    }

    pub fn history(&self) -> History {
        let mut history = History::new();
        for version in self.rows("query db.t") {
            let text =
                |name: &str| version.get(name).unwrap_or(&version[RENAMED]).as_str().unwrap_or("?");
            let tick = |name| match self.table.daily {
                _ if text(name).starts_with("9999") => None,
                true => Some(day_number(text(name).parse().unwrap())),
                false => Some(text(name).parse::<Timestamp>().unwrap().as_microsecond()),
            };
            let (start, end) = match self.table.daily {
                true => (tick("start_date"), tick("end_date").map(|last| last + 1)),
                false => (tick("valid_from"), tick("valid_to")),
            };
            history.entry(version["id"].as_u64().unwrap() as Key).or_default().push(Version {
                row: COLUMNS.map(|name| text(name).parse().unwrap()),
                start: start.unwrap(),
                end,
                seq: version["valid_seq"].as_u64().unwrap_or(0),
            });
        }
        history
    }

    /// Fails with the story of the first key that differs.
    pub fn assert_same(&self, log: &[Event], found: &History, expected: &History) {
        let differs = |key: &&Key| found.get(key) != expected.get(key);
        let Some(key) = found.keys().chain(expected.keys()).find(differs) else { return };
        eprintln!("key {key}, daily {}, ignores {}", self.table.daily, self.table.ignores);
        for (index, event) in log.iter().enumerate() {
            if let Some(story) = event.story(*key) {
                eprintln!("{index:4} {story}");
            }
        }
        let own = self.diary.iter().filter(|(keys, _)| keys.contains(key));
        own.for_each(|(_, text)| eprintln!("{text}"));
        let show = |tick| instant(if self.table.daily { tick * source::DAY } else { tick });
        for (name, ours, theirs) in [("found", found, expected), ("expected", expected, found)] {
            for version in ours.get(key).into_iter().flatten() {
                if theirs.get(key).is_none_or(|theirs| !theirs.contains(version)) {
                    let (row, start) = (String::from_iter(version.row), show(version.start));
                    eprintln!("{name} {row} from {start} to {:?}", version.end.map(show));
                }
            }
        }
        self.rows(&format!("query db.t --key {key}")).iter_mut().for_each(|row| {
            row["padding"].take();
            eprintln!("read {row}");
        });
        panic!("the history of key {key} is not the model's");
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let operations = self.diary.iter().map(|(_, text)| text);
            eprintln!("{:#?}", Vec::from_iter(operations.filter(|text| !text.starts_with(' '))));
        }
    }
}

fn printed(run: impl FnOnce(&mut Out) -> Result<()>) -> Result<Printed> {
    let mut printed = Printed::default();
    let mut sink = |channel, bytes: &[u8]| {
        let Printed { results, notes } = &mut printed;
        let text = if channel == Channel::Results { results } else { notes };
        text.push_str(str::from_utf8(bytes).unwrap());
        Ok(())
    };
    run(&mut Out::new(Format::Jsonl, &mut sink))?;
    Ok(printed)
}

/// Every path under `root`, with its size and how much of it is synced if it is a file.
fn listing(root: &Path) -> Vec<(PathBuf, Option<(u64, u64)>)> {
    let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().flatten();
    let size = |entry: &walkdir::DirEntry| {
        entry.metadata().map_or((0, 0), |file| (file.len(), synced_length(&file)))
    };
    entries.map(|at| (at.path().into(), at.file_type().is_file().then(|| size(&at)))).collect()
}
