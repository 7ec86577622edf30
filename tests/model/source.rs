//! Makes up the life of a MySQL table. It has few keys and few values, so that they collide.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::pick;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const DAY: i64 = 1440 * MINUTE;

pub const COLUMNS: [&str; 3] = ["city", "plan", "seen"];
/// What `plan` is called for some of the time.
pub const RENAMED: &str = "tier";
/// The column that `ignore` may name.
pub const SEEN: usize = 2;

pub type Key = u32;
pub type Row = [char; 3];
pub type Rows = BTreeMap<Key, Row>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub server: u64,
    pub file: u64,
    pub offset: u64,
    pub row: u64,
    /// The server that ran the transaction, and its number there.
    pub gtid: Option<(u64, u64)>,
    /// The change's number within its transaction.
    pub total_order: Option<u64>,
    /// How many ALTERs there have been.
    pub era: usize,
}

#[derive(Clone, Debug)]
pub enum What {
    /// An insert, update, delete or key change.
    Change {
        before: Option<(Key, Row)>,
        after: Option<(Key, Row)>,
    },
    Truncate,
    /// The next of a cycle that renames a column, adds one, and takes both back.
    Alter,
    /// Another table, with these rows, is renamed into its place.
    Swap(Rows),
    /// One that is not `whole` is incremental.
    Snapshot {
        rows: Rows,
        whole: bool,
    },
    Load {
        rows: Rows,
        whole: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Event {
    pub time: i64,
    pub place: Place,
    pub what: What,
}

#[derive(Clone, Copy, Debug)]
pub struct Habits {
    pub keys: Key,
    pub events: usize,
    /// How long a statement may wait, which is how far the clock can run backwards.
    pub wait: i64,
    pub truncates: bool,
    pub incremental_snapshots: bool,
    pub whole_snapshots: bool,
    pub rotates: bool,
    pub alters: bool,
    pub swaps: bool,
    /// A replica is promoted, or a month later the table is on a new server.
    pub changes_servers: bool,
}

impl Habits {
    pub const PLAIN: Habits = Habits {
        keys: 4,
        events: 80,
        wait: 4 * MINUTE,
        truncates: false,
        incremental_snapshots: false,
        whole_snapshots: false,
        rotates: true,
        alters: false,
        swaps: false,
        changes_servers: false,
    };
}

/// A zone, and a time shortly before its clocks change. São Paulo's changed at midnight.
pub fn setting(rng: &mut Rng) -> (&'static str, i64) {
    let (zone, start) = pick(
        rng,
        &[
            ("UTC", "2024-02-27T10:00:00Z"),
            ("America/New_York", "2024-03-08T10:00:00Z"),
            ("Europe/Berlin", "2024-10-25T10:00:00Z"),
            ("America/Sao_Paulo", "2018-11-02T10:00:00Z"),
            ("Australia/Lord_Howe", "2024-04-04T10:00:00Z"),
        ],
    );
    (zone, start.parse::<Timestamp>().unwrap().as_microsecond())
}

pub fn instant(time: i64) -> Timestamp {
    Timestamp::from_microsecond(time).unwrap()
}

pub fn next_midnight(zone: &TimeZone, time: i64) -> i64 {
    let tomorrow = zone.to_datetime(instant(time)).date().tomorrow().unwrap();
    tomorrow.to_zoned_datetime(zone.clone()).unwrap().timestamp().as_microsecond()
}

fn value(rng: &mut Rng) -> char {
    rng.char('a'..='c')
}

/// Changes one row.
pub fn change(rng: &mut Rng, rows: &mut Rows, keys: Key) -> What {
    let (key, other) = (rng.u32(..keys), rng.u32(..keys));
    let before = rows.remove(&key).map(|row| (key, row));
    let after = match (before, rng.u8(..10)) {
        (None, _) => Some((key, [value(rng), value(rng), value(rng)])),
        (Some(_), 0) => None,
        (Some((_, row)), 1) if other != key && !rows.contains_key(&other) => Some((other, row)),
        (Some((_, old)), _) => {
            let mut row = old;
            while row == old {
                row[rng.usize(..3)] = value(rng);
            }
            Some((key, row))
        }
    };
    rows.extend(after);
    What::Change { before, after }
}

/// The binlog, with the snapshots where they were taken.
pub fn log(rng: &mut Rng, habits: Habits, zone: &TimeZone, start: i64) -> Vec<Event> {
    let (mut rows, mut log) = (Rows::new(), Vec::<Event>::new());
    let mut place = Place { server: 1, file: 40, offset: 4, ..Place::default() };
    let (mut clock, mut connector_clock, mut floor) = (start, start, 0);
    let mut servers = 1;
    while log.len() < habits.events {
        clock = match rng.u8(..20) {
            0..8 => clock,
            8..14 => clock + rng.i64(1..90) * SECOND,
            14..17 => clock + rng.i64(1..600) * MINUTE,
            _ => clock.max(next_midnight(zone, clock) + rng.i64(-40..20) * SECOND),
        };
        if habits.changes_servers && !log.is_empty() && rng.u8(..40) == 0 {
            let has_moved = rng.bool();
            clock = clock.max(connector_clock) + if has_moved { 30 * DAY } else { 20 * SECOND };
            let server = if has_moved { rng.u64(1..=place.server) } else { servers + 1 };
            let file = pick(rng, &[1, 40, place.file, 500]);
            (floor, servers) = (clock, servers + 1);
            place = Place { server, file, offset: 4, row: 0, ..place };
        }
        let waited = if rng.u8(..4) == 0 { rng.i64(0..=habits.wait / SECOND) * SECOND } else { 0 };
        let (time, what) = match if log.is_empty() { 1 } else { rng.u8(..30) } {
            0 if habits.truncates => {
                rows.clear();
                // Two in one second can look like a repeat.
                clock += SECOND;
                (clock, What::Truncate)
            }
            1 if habits.whole_snapshots => {
                // What happened while the connector was away is in no log.
                (0..rng.u8(1..5)).for_each(|_| drop(change(rng, &mut rows, habits.keys)));
                rows.entry(0).or_insert(['a'; 3]);
                clock = clock.max(connector_clock) + SECOND;
                (clock, What::Snapshot { rows: rows.clone(), whole: true })
            }
            2 | 3 if habits.incremental_snapshots && !rows.is_empty() => {
                let behind = pick(rng, &[SECOND, MINUTE, 30 * MINUTE, 2 * DAY]);
                connector_clock = connector_clock.max(clock + behind);
                (connector_clock, What::Snapshot { rows: rows.clone(), whole: false })
            }
            4 if habits.alters => {
                clock += SECOND;
                (floor, place.era) = (clock, place.era + 1);
                (clock, What::Alter)
            }
            5 if habits.swaps => {
                (0..rng.u8(..4)).for_each(|_| drop(change(rng, &mut rows, habits.keys)));
                rows.entry(0).or_insert(['a'; 3]);
                clock += SECOND;
                floor = clock;
                (clock, What::Swap(rows.clone()))
            }
            _ => (floor.max(clock - waited), change(rng, &mut rows, habits.keys)),
        };
        let is_change = |what: &What| matches!(what, What::Change { .. });
        let last = log.last().filter(|last| last.place.offset == place.offset);
        place = match last.map(|last| &last.what) {
            // A snapshot has the position of the change that follows it.
            Some(What::Snapshot { .. }) if is_change(&what) && rng.bool() => place,
            Some(last) if is_change(last) && is_change(&what) && rng.u8(..4) == 0 => {
                Place { row: place.row + 1, ..place }
            }
            _ if habits.rotates && rng.u8(..12) == 0 => {
                Place { file: place.file + 1, offset: 14, row: 0, ..place }
            }
            _ => Place { offset: place.offset + 100, row: 0, ..place },
        };
        log.push(Event { time, place, what });
    }
    log
}

/// Makes each binlog event a transaction with a GTID.
pub fn give_gtids(log: &mut [Event]) {
    let (mut source, mut last) = (0, (0, 0, 0));
    for Event { place, .. } in log {
        let at = (place.server, place.file, place.offset);
        source += u64::from(at.0 != last.0 || at < last);
        (place.gtid, last) = (Some((source, place.file * 1_000_000 + place.offset)), at);
    }
}

/// From the event at `first` on, the table is on a server that numbers its files afresh.
pub fn move_server(rng: &mut Rng, log: &mut [Event], first: usize, pause: i64) {
    let (old, server) = (log[first].place, rng.u64(1..=2));
    let first_file = pick(rng, &[1, 39, 40, old.file, 500]);
    for Event { time, place, .. } in &mut log[first..] {
        let offset = place.offset - if place.file == old.file { old.offset - 14 } else { 0 };
        *place = Place { server, file: place.file - old.file + first_file, offset, ..*place };
        *time += pause;
    }
}

/// An instant at, or just beside, one of the log's, or the end of its day.
pub fn moment(rng: &mut Rng, log: &[Event], zone: &TimeZone) -> i64 {
    let time = log[rng.usize(..log.len())].time;
    pick(rng, &[time, time - SECOND, next_midnight(zone, time) - 1, next_midnight(zone, time) - 1])
}

impl Event {
    /// What it did to a key, if anything, in one line.
    pub fn story(&self, key: Key) -> Option<String> {
        let show = |row: Option<Row>| row.map_or("---".into(), String::from_iter);
        let own = |image: &Option<(Key, Row)>| image.filter(|own| own.0 == key).map(|own| own.1);
        let listed = |name: &str, rows: &Rows, whole: bool| {
            let row = rows.get(&key).copied();
            (whole || row.is_some()).then(|| format!("{name} {}, whole {whole}", show(row)))
        };
        let what = match &self.what {
            What::Change { before, after } => {
                own(before).or(own(after))?;
                format!("{} > {}", show(own(before)), show(own(after)))
            }
            What::Truncate => "truncate".into(),
            What::Alter => "alter".into(),
            What::Swap(rows) => listed("swap", rows, true)?,
            What::Snapshot { rows, whole } => listed("snapshot", rows, *whole)?,
            What::Load { rows, whole } => listed("load", rows, *whole)?,
        };
        let Place { server, file, offset, row, gtid, .. } = self.place;
        Some(format!("{} {server}/{file}:{offset}:{row} {gtid:?} {what}", instant(self.time)))
    }
}
