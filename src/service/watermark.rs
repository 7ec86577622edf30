//! When a day is complete. `zipper run` decides it from the partitions, and logs it in the deltas.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;

use super::Instance;
use super::life::Lives;
use crate::catalog::settings::NO_KEY;
use crate::catalog::{Catalog, table_for};
use crate::config::{Completeness, Config};
use crate::model::time::{Day, Micros, SECOND, Utc, Zone, now};
use crate::progress::{Ticker, counted};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::{Action, Counters, DeadLetter, PartitionClock, Table, action};
use crate::read::View;
use crate::source::kafka::{self, PartitionView};
use crate::store::keys;
use crate::zip::visibility::{Hold, holds, open_hold};

/// How far a record may trail one that its producer sent later to another partition.
const IN_FLIGHT: Micros = 5 * SECOND;

/// The newest day that ends at or before `time`.
fn last_whole_day(zone: &Zone, time: Micros) -> Day {
    Day(zone.day_of(time.saturating_add(1)).0.saturating_sub(1))
}

/// The table's newest source time, leaving out what was discarded.
fn newest_kept(table: &Table, counters: &Counters) -> Option<Micros> {
    let discards = |hold: &&Hold| hold.is_discarded();
    let holds = holds(&table.steps);
    let newest_was_discarded =
        holds.iter().filter(discards).filter(|hold| Some(hold.newest) >= counters.newest);
    let kept = newest_was_discarded.map(|hold| hold.to).min();
    counters
        .newest
        .min(kept.map_or(counters.newest, |to| counters.newest_since_rewind.max(Some(to))))
}

impl Instance {
    /// The newest day that is complete in this catalog.
    pub fn complete_through(&self, catalog: &Catalog, table: &Table) -> Option<Day> {
        // A shard that is missing may hold a doubt.
        catalog.check_is_whole().ok()?;
        let kin = catalog.kin(table);
        let time = match kin.iter().all(|table| table.partitions.is_empty()) {
            // Files have no end to reach, so only their times tell.
            true => {
                kin.iter().filter_map(|it| newest_kept(it, &catalog.counters(it))).max()?.min(now())
            }
            false => table.complete?,
        };
        let time = open_hold(table).map_or(time, |hold| time.min(hold.to));
        let doubt =
            catalog.tables.get(table.name()).and_then(|it| catalog.doubts(it).into_iter().next());
        let time = doubt.map_or(time, |doubt| time.min(doubt.since - 1));
        Some(last_whole_day(&Zone::named(&table.spec.time_zone).ok()?, time))
    }
}

/// How far the partitions have got.
pub struct Partitions<'a> {
    settings: &'a Completeness,
    catalog: &'a Catalog,
    view: &'a kafka::View,
    by_topic: BTreeMap<&'a str, Vec<(&'a PartitionView, PartitionClock)>>,
    lives: Lives<'a>,
}

impl<'a> Partitions<'a> {
    /// `view` must be the older, so that the catalog holds all that it calls read.
    pub fn new(settings: &'a Completeness, view: &'a kafka::View, catalog: &'a Catalog) -> Self {
        let ids = catalog.progress.cursors.iter().map(|at| (at.topic.as_str(), at.partition));
        let clocks: HashMap<_, _> = ids.zip(&catalog.progress.clocks).collect();
        let mut by_topic: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for partition in &view.partitions {
            let clock = clocks.get(&(partition.topic.as_str(), partition.partition));
            let clock = clock.map(|&&clock| clock).unwrap_or_default();
            by_topic.entry(partition.topic.as_str()).or_default().push((partition, clock));
        }
        let grace = settings.grace.micros();
        let lives = Lives::new(catalog, grace, |place| {
            let cursor = &catalog.progress.cursors[place as usize];
            let mut partitions = by_topic.get(cursor.topic.as_str()).into_iter().flatten();
            let found = partitions.find(|(view, _)| view.partition == cursor.partition);
            found.is_none_or(|(view, clock)| idle_since(view, clock, grace).is_some())
        });
        Partitions { settings, catalog, view, by_topic, lives }
    }

    /// Any partition of a topic that has brought the table a row may bring the next.
    fn feeding(&self, table: &Table) -> Vec<&(&'a PartitionView, PartitionClock)> {
        let topics = topics_of(self.catalog, table);
        topics.into_iter().filter_map(|topic| self.by_topic.get(topic)).flatten().collect()
    }

    /// The heartbeat table that is furthest behind, and its time.
    fn heartbeat(&self) -> Option<(Option<Micros>, &str)> {
        let beat = |name: &str| {
            let table = &self.catalog.tables.get(name)?.table;
            let streamed = self.feeding(table).iter().filter_map(|(_, clock)| clock.newest).max();
            streamed.min(self.catalog.counters(table).newest)
        };
        self.settings.heartbeat_tables.iter().map(|name| (beat(name), name.as_str())).min()
    }

    /// The source time before which all the table's changes have arrived, and what keeps it there.
    pub fn reach(&self, table: &Table) -> (Option<Micros>, String) {
        let read = self.read_to(table);
        self.alive_to(table).filter(|alive| alive.0 < read.0).unwrap_or(read)
    }

    /// Tables that are named for the purpose take the place of what the messages show.
    pub fn alive_to(&self, table: &Table) -> Option<(Option<Micros>, String)> {
        let is_consumed = |topic: &str| self.by_topic.contains_key(topic);
        // Until a renamed table has sent a row, its producers are those of its former name.
        let mut lives =
            self.catalog.kin(table).into_iter().filter_map(|it| self.lives.of(it, is_consumed));
        let (alive, why) = self.settings.heartbeat_tables.is_empty().then(|| lives.next())??;
        Some((alive.max(table.audited), why))
    }

    /// How far the table's partitions have got, taking idle ones at their word.
    pub fn read_to(&self, table: &Table) -> (Option<Micros>, String) {
        if let Some(problem) = &self.view.problem {
            return (None, problem.clone());
        }
        let (grace, heartbeat) = (self.settings.grace.micros(), self.heartbeat());
        let at = |time: Option<Micros>| {
            time.map_or("has had no change".into(), |time| format!("is at {}", Utc(time)))
        };
        let reaches = self.feeding(table).into_iter().map(|(view, clock)| {
            let idle = idle_since(view, clock, grace);
            let dead = heartbeat.filter(|&(beat, _)| beat < idle);
            let reach = clock.newest.max(dead.map_or(idle, |(beat, _)| beat));
            // Until the brokers have answered, the topic may have more partitions.
            (reach.filter(|_| view.end.is_some()), view, clock, dead)
        });
        let Some((reach, view, clock, dead)) = reaches.min_by_key(|&(reach, ..)| reach) else {
            return (None, "none of its topics is being consumed".into());
        };
        if let Some(problem) = view.problem() {
            return (reach, problem);
        }
        let why = match (dead, view.lag) {
            (Some((beat, name)), _) => format!("the heartbeat table {name} {}", at(beat)),
            (_, Some(0)) => format!(
                "has not been idle for {} since the day ended",
                humantime::format_duration(self.settings.grace.0)
            ),
            (_, Some(lag)) => format!("has {} unread", counted(lag, "record")),
            (_, None) => "the brokers have not said where it ends".into(),
        };
        let PartitionView { topic, partition, .. } = view;
        (reach, format!("{topic} partition {partition} {}, and {why}", at(clock.newest)))
    }

    /// Whether the partitions whose times do not prove `end` passed have been read as they were
    /// at `time`. A topic that has brought no rows may hold the table's TRUNCATE, or a new shard.
    fn are_read(&self, table: &Table, end: Micros, time: Micros) -> bool {
        let rowless = self
            .by_topic
            .values()
            .filter(|partitions| partitions.iter().all(|(_, clock)| clock.arrived.is_none()));
        let mut partitions = self.feeding(table).into_iter().chain(rowless.flatten());
        partitions.all(|(view, clock)| clock.newest > Some(end) || view.drained_at > Some(time))
    }
}

/// Until when a partition that has brought no row for `grace` is taken to have had none.
fn idle_since(view: &PartitionView, clock: &PartitionClock, grace: Micros) -> Option<Micros> {
    view.drained_at.map(|drained| drained - grace).filter(|&since| clock.arrived <= Some(since))
}

pub fn topics_of<'c>(catalog: &'c Catalog, table: &Table) -> BTreeSet<&'c str> {
    let cursor = |&place: &u32| catalog.progress.cursors.get(place as usize);
    let partitions = catalog.kin(table).into_iter().flat_map(|table| &table.partitions);
    partitions.filter_map(cursor).map(|cursor| cursor.topic.as_str()).collect()
}

/// The dead letters, counted by what is known of their tables.
#[derive(Default)]
pub struct Letters {
    by_table: HashMap<String, u64>,
    /// Those of them whose table had no key.
    keyless: BTreeMap<String, u64>,
    /// Those that name no table. Files are under `None`.
    by_topic: HashMap<Option<String>, u64>,
}

impl Letters {
    pub fn read(config: &Config, view: &View) -> Result<Letters> {
        let mut letters = Letters::default();
        view.snapshot.each_numbered(keys::DEAD_LETTER, |_, letter: DeadLetter| {
            let DeadLetter { table, origin, cause, .. } = letter;
            if let Some((name, _)) = cause.split_once(NO_KEY) {
                *letters.keyless.entry(name.into()).or_default() += 1;
            }
            let topic = (origin.partition >= 0).then_some(origin.topic);
            *match table.map(|source| table_for(config, &source).unwrap_or(source)) {
                Some(table) => letters.by_table.entry(table).or_default(),
                None => letters.by_topic.entry(topic).or_default(),
            } += 1;
            Ok(())
        })?;
        Ok(letters)
    }

    /// The tables that have none of their rows but these, with how many.
    pub fn waiting<'l>(&'l self, catalog: &'l Catalog) -> impl Iterator<Item = (&'l str, u64)> {
        let keyless = self.keyless.iter().filter(|(name, _)| catalog.table(name).is_err());
        keyless.map(|(name, &count)| (name.as_str(), count))
    }

    /// How many may be the table's: all but those that are tied to another.
    pub fn of(&self, catalog: &Catalog, table: &Table) -> u64 {
        let may_feed = |topic: &str| {
            let feeds = |table: &Table| topics_of(catalog, table).contains(topic);
            feeds(table) || !catalog.tables.values().any(|other| feeds(&other.table))
        };
        let unnamed =
            self.by_topic.iter().filter(|(topic, _)| topic.as_deref().is_none_or(may_feed));
        let named = catalog.kin(table).into_iter().filter_map(|it| self.by_table.get(it.name()));
        unnamed.map(|(_, count)| count).chain(named).sum()
    }
}

/// Whether a snapshot has yet to close the keys that it lacks, by `end`.
pub fn awaits_verdict(table: &Table, end: Micros) -> bool {
    table.tombstones.iter().any(|noted| {
        let is_open = matches!(noted.verdict(), Verdict::Unreviewed | Verdict::Ask);
        noted.verdict.is_some() && is_open && noted.event.time <= end
    })
}

/// Logs days as they become complete, and reports the changes that come after.
pub struct Watermarker<'a> {
    instance: &'a Instance,
    /// By table id: the end of a day that looks complete, and since when it has.
    noticed: HashMap<u32, (Micros, Micros)>,
    /// The consumer has ended, with every partition read.
    is_caught_up: bool,
    /// By table id: how many changes to completed days have been reported.
    reported: HashMap<u32, u64>,
    ticker: Option<Ticker>,
}

impl<'a> Watermarker<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        let reported = instance
            .node
            .catalog()
            .all_counters()
            .map(|it| (it.table, it.after_complete))
            .collect();
        Watermarker {
            instance,
            noticed: HashMap::new(),
            is_caught_up: false,
            reported,
            ticker: None,
        }
    }

    pub fn last_round(mut self) -> Result<()> {
        (self.is_caught_up, self.ticker) = (true, None);
        self.round()
    }

    pub fn round(&mut self) -> Result<()> {
        let Some(view) = self.instance.watch.as_ref().map(kafka::Watch::view) else {
            return Ok(());
        };
        let (node, catalog) = (&self.instance.node, self.instance.node.catalog());
        if !catalog.missing.is_empty() {
            return Ok(());
        }
        self.report_late_changes(&catalog);
        let partitions = Partitions::new(&node.config.completeness, &view, &catalog);
        let mut due: Vec<(&Table, Micros, Day)> = Vec::new();
        for state in catalog.with_rows().filter(|state| !state.reading().is_held()) {
            let (table, zone) = (&state.table, &state.reading().zone);
            let doubt = catalog.doubts(state).first().map_or(Micros::MAX, |doubt| doubt.since);
            let reach = partitions.reach(table).0.map(|time| time.min(doubt));
            let end = reach.map(|time| zone.end_of(last_whole_day(zone, time - 1)));
            let end = end.filter(|&end| Some(end) > table.complete && !awaits_verdict(table, end));
            due.extend(
                self.confirm(&partitions, table, end).map(|end| (table, end, zone.day_of(end))),
            );
        }
        if due.is_empty() {
            return Ok(());
        }
        self.instance.settle()?;
        let letters = node.read(|view| Letters::read(&node.config, view))?;
        let mut writer = node.writer()?;
        let newest = node.catalog();
        due.retain(|(table, ..)| {
            let is_same = |now: &Table| now.id == table.id && now.steps == table.steps;
            newest.tables.get(table.name()).is_some_and(|state| is_same(&state.table))
                && letters.of(&catalog, table) == 0
        });
        writer.act(due.iter().map(|it| Action::on(it.0.name(), action::Kind::Complete(it.1))))?;
        for (table, _, day) in due {
            tracing::info!(table = table.name(), "complete through {day}");
        }
        Ok(())
    }

    /// Lets a day that looks complete wait for the records that were on their way.
    fn confirm(
        &mut self,
        partitions: &Partitions,
        table: &Table,
        end: Option<Micros>,
    ) -> Option<Micros> {
        let (earlier, end) = (self.noticed.remove(&table.id), end?);
        let in_flight = IN_FLIGHT.min(partitions.settings.grace.micros());
        let (end, time) = match earlier.filter(|&(noticed, _)| noticed <= end) {
            _ if self.is_caught_up => (end, Micros::MIN),
            Some(noticed) => noticed,
            None => (end, now() + in_flight),
        };
        if partitions.are_read(table, end, time) {
            return Some(end);
        }
        self.noticed.insert(table.id, (end, time));
        None
    }

    fn report_late_changes(&mut self, catalog: &Catalog) {
        if !self.ticker.as_mut().is_none_or(Ticker::is_due) {
            return;
        }
        self.ticker = None;
        for state in catalog.with_rows() {
            let total = catalog.counters(&state.table).after_complete;
            let known = self.reported.insert(state.table.id, total).unwrap_or(0);
            if total > known {
                self.ticker = Some(Ticker::every(Duration::from_secs(10)));
                tracing::warn!(
                    table = state.table.name(),
                    "{} came for days that were already complete; jobs that read them may need to run again",
                    counted(total - known, "change")
                );
            }
        }
    }
}
