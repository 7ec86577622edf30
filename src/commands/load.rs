//! `zipper load`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::query::note_hold;
use super::{Call, Consent};
use crate::catalog::TableState;
use crate::catalog::settings::{Overrides, announced};
use crate::deltas::FrameBuilder;
use crate::engine::Spool;
use crate::ingest::dating::Dating;
use crate::ingest::extract::{Extract, Item, Part};
use crate::ingest::report::announce_tables;
use crate::model::cell::Cells;
use crate::model::change::{Change, Op};
use crate::model::time::{Micros, Moment, Utc, Zone, now};
use crate::ops::mysql_load::MysqlLoad;
use crate::progress::{Ticker, counted, grouped};
use crate::proto::table_event::Kind;
use crate::proto::{Count, Grain, LogEntry, Operation, Origin, Settings, TableEvent, origin};
use crate::read::{Reader, View};
use crate::source::rows::FileOptions;
use crate::zip::visibility::thinned_through;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(group = clap::ArgGroup::new("when").required(true).args(["date", "at", "history", "from_mysql"]))]
pub struct Load {
    /// The table, as database.table
    pub table: String,
    /// A file, a directory of part files, or `-` for standard input
    #[arg(required_unless_present = "from_mysql")]
    pub file: Option<PathBuf>,
    /// Read the rows through the MySQL link, beside the stream. If it is stopped, it carries on
    #[arg(long, conflicts_with_all = ["file", "full"])]
    #[serde(default)]
    pub from_mysql: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    /// The rows are as they were at the end of this day, which must be over
    #[arg(long, value_name = "D")]
    pub date: Option<Moment>,
    /// The rows are as they were at this instant
    #[arg(long, value_name = "INSTANT")]
    pub at: Option<Moment>,
    /// The file is the whole table: close the keys that it lacks
    #[arg(long, conflicts_with = "history")]
    pub full: bool,
    #[command(flatten)]
    pub dating: Dating,
    /// The last day that the history covers [default: its newest start date]
    #[arg(long, value_name = "D", requires = "history", conflicts_with_all = ["date", "at"])]
    pub through: Option<Moment>,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    #[serde(skip)]
    pub options: FileOptions,
}

impl Load {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (node, name) = (&call.instance.node, &self.table);
        let is_named = name
            .split_once('.')
            .is_some_and(|(database, table)| !database.is_empty() && !table.is_empty());
        ensure!(is_named, "{name:?} is not a table's name\nhint: write it as database.table");
        let Some(file) = &self.file else { return self.linked(call) };
        let before = node.catalog();
        let known = before.table(name).ok();
        let zone = known.map_or_else(
            || announced(&node.config, name, &node.catalog().hints(name)).spec.time_zone,
            |state| state.table.spec.time_zone.clone(),
        );
        let zone = Zone::named(&zone)?;
        let given = self.given_time(&zone)?;
        if self.dating.history && known.is_some_and(|state| state.writing().covered.is_some()) {
            bail!(
                "{name} has already adopted a history\nhint: load later days with --date, or adopt this file under another name"
            );
        }

        let extract = call
            .gather(&before, (name, self.date.or(self.at)), &self.overrides, &self.dating)
            .context("nothing was loaded")?;
        let settings = extract.settings.clone().filter(|_| extract.rows > 0 || known.is_some());
        let settings = settings.with_context(|| {
            format!("{} has no rows, so {name} was not created", file.display())
        })?;
        let time = self.time(given, &extract, &zone)?;
        if let Some(state) = known {
            warn_of_new_columns(call, state, &extract.parts)?;
        }
        let rows = extract.rows;
        let mut frames = Frames::new(&node.dir.tmp(), &settings, extract.parts.clone())?;
        let (open, kept) = node
            .read(|view| self.write(view, extract, time, &mut frames))
            .context("nothing was loaded")?;

        let closed = open - kept;
        call.out.fields(&[
            ("table", name.as_str().into()),
            ("rows", rows.into()),
            (if self.dating.history { "through" } else { "as_of" }, super::out::Field::time(time)),
            ("keys_closed", self.full.then_some(closed).into()),
        ])?;
        let expired = known.and_then(|state| thinned_through(&state.table));
        if let Some(expired) = expired.filter(|&expired| expired > time) {
            call.out.note(format!(
                "warning: the changes of {name} up to {} have been thinned, so a loaded row can hold for too long; if you have an extract of every later day, `zipper rewind`, `resume --discard` and load them all",
                Utc(expired)
            ))?;
        }
        let question = format!(
            "This would close {} of the {} of {name}. Is the file the whole table?",
            grouped(closed),
            counted(open, "open row")
        );
        let consent =
            Consent { yes: self.consent.yes || closed * 2 <= open, ..self.consent.clone() };
        if !call.confirm(&consent, question)? {
            return Ok(());
        }
        let how = if self.dating.history {
            "as history through"
        } else if self.full {
            "in full as of"
        } else {
            "as of"
        };
        let detail = format!("{} {how} {}", file.display(), Utc(time));
        let spool = frames.finish(call.log_entry(
            "load",
            &consent,
            vec![name.clone()],
            detail,
            &[("rows", rows), ("keys_closed", closed)],
        ))?;
        let mut writer = node.writer()?;
        writer.check([&settings])?;
        writer.commit_together(spool)?;
        drop(writer);
        let after = node.catalog();
        announce_tables(&node.config, &before, &after)
            .into_iter()
            .try_for_each(|text| call.out.note(text))?;
        note_hold(call, after.table(name)?)
    }

    fn linked(&self, call: &mut Call) -> Result<()> {
        let (instance, name, before) = (call.instance, &self.table, call.instance.node.catalog());
        let load = MysqlLoad::prepare(&instance.node, name, &self.overrides)?;
        let sources = load.sources().join(", ");
        call.out.say(format!("Reading {sources}."))?;
        if !call.confirm(&Consent { yes: true, ..self.consent.clone() }, String::new())? {
            return Ok(());
        }
        let entry = call.log_entry("load", &self.consent, vec![name.clone()], sources, &[]);
        let entry =
            |count| LogEntry { counts: vec![Count { name: "rows".into(), count }], ..entry };
        let mut ticker = Ticker::default();
        let rows = load.run(entry, &mut |rows| {
            let progress = || format!("{name}: {} so far", counted(rows, "row"));
            !instance.is_ending() && (!ticker.is_due() || call.out.note(progress()).is_ok())
        })?;
        call.out.fields(&[("table", name.as_str().into()), ("rows", rows.into())])?;
        let lines = announce_tables(&instance.node.config, &before, &instance.node.catalog());
        lines.into_iter().try_for_each(|text| call.out.note(text))
    }

    /// The time that the flags give, checked before any of the file is read.
    fn given_time(&self, zone: &Zone) -> Result<Option<Micros>> {
        ensure!(
            matches!(self.date, None | Some(Moment::Day(_))),
            "--date takes a date\nhint: use --at for an instant"
        );
        let Some(moment) = self.date.or(self.at).or(self.through) else { return Ok(None) };
        ensure!(
            moment.end(zone) <= now(),
            "{moment} is not over yet, so no file can show its end\nhint: nothing was loaded; for rows as they are now, use --at now"
        );
        Ok(Some(moment.end(zone)))
    }

    /// When the extract takes effect, or what an adopted history covers.
    fn time(&self, given: Option<Micros>, extract: &Extract, zone: &Zone) -> Result<Micros> {
        let time = given.or(extract.newest_start).context("the file has no versions")?;
        if let Some(newest) = extract.newest_start {
            let day = zone.day_of(newest);
            ensure!(
                newest <= time,
                "the file has a version that starts on {day}, after --through\nhint: nothing was loaded"
            );
            ensure!(
                newest <= now(),
                "the file has a version that starts on {day}, which is not over yet\nhint: nothing was loaded; adopt a table whose last day has ended"
            );
        }
        Ok(time)
    }

    /// Fills `frames`. For a full load, returns how many rows were open and how many the file has.
    fn write(
        &self,
        view: &View,
        extract: Extract,
        time: Micros,
        frames: &mut Frames,
    ) -> Result<(u64, u64)> {
        if self.full || self.dating.history {
            frames.event(if self.full { Kind::FullLoad } else { Kind::Cover }, time);
        }
        let state = view.catalog.table(&self.table).ok().filter(|_| self.full);
        let mut stored = state.map(|state| Reader::new(view, state.reading(), Grain::Change));
        let (mut open, mut kept) = (0, 0);
        let mut count_up_to = |key: Option<&[u8]>| {
            while let Some(reader) = &mut stored
                && let Some(at) = reader.key()?.filter(|&at| key.is_none_or(|key| at <= key))
            {
                let in_file = Some(at) == key;
                reader.versions(&mut |life, _| {
                    open += u64::from(life.holds_at(time));
                    kept += u64::from(life.holds_at(time) && in_file);
                    Ok(())
                })?;
            }
            anyhow::Ok(())
        };

        // A closed version is retired unless the key's next one starts as it ends.
        let mut ending: Option<Ending> = None;
        extract.visit(|Item { key, part, line, span, cells }| {
            count_up_to(Some(key))?;
            if !self.dating.history {
                return frames.change((part, line), key, Op::Load, time, cells);
            }
            if let Some(last) =
                ending.take().filter(|last| last.key != key || last.end != span.start)
            {
                frames.retire(last)?;
            }
            let place = (part, line);
            ending =
                span.end.map(|end| Ending { key: key.into(), row: cells.0.into(), place, end });
            frames.change(place, key, Op::Adopt, span.start, cells)
        })?;
        ending.map_or(Ok(()), |last| frames.retire(last))?;
        count_up_to(None)?;
        Ok((open, kept))
    }
}

fn warn_of_new_columns(call: &mut Call, state: &TableState, parts: &[Part]) -> Result<()> {
    let names = parts.iter().flat_map(|part| &part.layout.columns).map(|column| &column.name);
    let new = std::collections::BTreeSet::from_iter(
        names.filter(|name| state.writing().columns.named(name).is_empty()),
    );
    new.into_iter().try_for_each(|name| {
        call.out
            .note(format!("warning: {} had no column {name}; the load adds it", state.table.name()))
    })
}

/// An adopted version that has an end.
struct Ending {
    key: Vec<u8>,
    row: Vec<u8>,
    place: (usize, u64),
    end: Micros,
}

/// A load's frames, on their way to the spool.
struct Frames<'a> {
    settings: &'a Settings,
    parts: Vec<Part>,
    spool: Spool,
    builder: FrameBuilder,
    /// Each part's feed and origin in the frame being built.
    places: foldhash::HashMap<usize, (u32, u32)>,
}

impl<'a> Frames<'a> {
    fn new(tmp: &std::path::Path, settings: &'a Settings, parts: Vec<Part>) -> Result<Self> {
        Ok(Frames {
            settings,
            parts,
            spool: Spool::new(tmp)?,
            builder: FrameBuilder::default(),
            places: Default::default(),
        })
    }

    fn origin(builder: &mut FrameBuilder, file: &str) -> u32 {
        builder.origin(&Origin {
            kind: origin::Kind::Load.into(),
            topic: file.into(),
            partition: -1,
        })
    }

    fn event(&mut self, kind: Kind, time: Micros) {
        let event = TableEvent {
            kind: kind.into(),
            source: self.settings.spec.name.clone(),
            time,
            ..TableEvent::default()
        };
        let origin = Self::origin(&mut self.builder, "load");
        self.builder.notice(self.settings, origin, 0, event);
    }

    fn change(
        &mut self,
        (part, line): (usize, u64),
        key: &[u8],
        op: Op,
        time: Micros,
        row: Cells,
    ) -> Result<()> {
        let (builder, parts) = (&mut self.builder, &self.parts);
        let (feed, origin) = *self.places.entry(part).or_insert_with(|| {
            let shared =
                builder.frame.feeds.iter().position(|feed| feed.layout == parts[part].layout);
            let feed = shared.map_or_else(
                || builder.feed(self.settings, parts[part].layout.clone()),
                |feed| feed as u32,
            );
            (feed, Self::origin(builder, &parts[part].file))
        });
        builder.change(
            feed,
            origin,
            line as i64,
            key,
            &Change { op, time, position: None, row, before: None, transaction: &[] },
        );
        if builder.is_full() {
            self.places.clear();
            self.spool.push(std::mem::take(builder).seal()?)?;
        }
        Ok(())
    }

    fn retire(&mut self, Ending { key, row, place, end }: Ending) -> Result<()> {
        self.change(place, &key, Op::Retire, end, Cells(&row))
    }

    fn finish(mut self, entry: LogEntry) -> Result<Spool> {
        self.builder.frame.operation = Some(Operation { actions: Vec::new(), entry: Some(entry) });
        self.spool.push(self.builder.seal()?)?;
        Ok(self.spool)
    }
}
