//! The rules of the history at their plainest: every answer is worked out from the start.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::source::{Event, Key, Row, Rows, SEEN, What, instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    pub row: Row,
    /// A day's number, or an instant. The end is exclusive.
    pub start: i64,
    pub end: Option<i64>,
    pub seq: u64,
}

pub type History = BTreeMap<Key, Vec<Version>>;

#[derive(Clone, Debug)]
pub struct Table {
    pub daily: bool,
    pub zone: TimeZone,
    pub ignores: bool,
    pub keys: Key,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// What an event, known by its index, did to a key has arrived.
    Arrive(usize, Key),
    Rewind(i64),
    Resume {
        skip: Option<(i64, i64)>,
        column: Option<usize>,
    },
    Discard,
    /// The key has had no changes.
    Erase(Key),
}

impl Step {
    pub fn can_be_undone(&self) -> bool {
        !matches!(self, Step::Arrive(..) | Step::Erase(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Applied,
    Undone,
    ArrivedInHold,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Logged,
    Snapshot,
    Load,
}

/// What one event did to one key.
#[derive(Clone, Debug)]
struct Effect {
    event: usize,
    kind: Kind,
    time: i64,
    before: Option<Row>,
    after: Option<Row>,
    fate: Fate,
    skipped_columns: [bool; 3],
}

pub fn day_number(date: Date) -> i64 {
    date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24
}

fn effect(log: &[Event], event: usize, key: Key, fate: Fate) -> Option<Effect> {
    let own = |image: &Option<(Key, Row)>| image.filter(|image| image.0 == key).map(|own| own.1);
    let lists = |rows: &Rows, whole: bool| (whole || rows.contains_key(&key)).then_some(());
    let (kind, before, after) = match &log[event].what {
        What::Change { before, after } => {
            own(before).or(own(after))?;
            (Kind::Logged, own(before), own(after))
        }
        What::Truncate => (Kind::Logged, None, None),
        What::Alter => return None,
        What::Swap(rows) => (Kind::Logged, None, rows.get(&key).copied()),
        What::Snapshot { rows, whole } => {
            lists(rows, *whole)?;
            (Kind::Snapshot, None, rows.get(&key).copied())
        }
        What::Load { rows, whole } => {
            lists(rows, *whole)?;
            (Kind::Load, None, rows.get(&key).copied())
        }
    };
    let time = log[event].time;
    Some(Effect { event, kind, time, before, after, fate, skipped_columns: [false; 3] })
}

/// The effects with one of these fates, in order, as indexes with effective times.
fn timed(effects: &[Effect], fates: &[Fate]) -> Vec<(usize, i64)> {
    let counts = |&index: &usize| {
        effects[index].fate != Fate::ArrivedInHold || fates.contains(&Fate::ArrivedInHold)
    };
    let (mut loads, mut logged): (Vec<_>, Vec<_>) = (0..effects.len())
        .filter(counts)
        .map(|index| (index, effects[index].time))
        .partition(|&(index, _)| effects[index].kind == Kind::Load);
    logged.sort_by_key(|&(index, _)| effects[index].event);
    // A snapshot never pushes its successor forward.
    for at in (1..logged.len()).rev() {
        if effects[logged[at - 1].0].kind == Kind::Snapshot {
            logged[at - 1].1 = logged[at - 1].1.min(logged[at].1);
        }
    }
    // A load goes by its time, after everything else at that instant.
    loads.sort_by_key(|&(_, time)| time);
    for load in loads {
        let later = logged.iter().position(|&(_, time)| time > load.1);
        logged.insert(later.unwrap_or(logged.len()), load);
    }
    logged.retain(|&(index, _)| fates.contains(&effects[index].fate));
    for at in 1..logged.len() {
        logged[at].1 = logged[at].1.max(logged[at - 1].1);
    }
    logged
}

fn effects(log: &[Event], steps: &[Step], key: Key) -> Vec<Effect> {
    let (mut effects, mut held) = (Vec::<Effect>::new(), false);
    for step in steps {
        match *step {
            Step::Arrive(event, of) => {
                if of == key && effects.iter().all(|known| known.event != event) {
                    let fate = if held { Fate::ArrivedInHold } else { Fate::Applied };
                    effects.extend(effect(log, event, key, fate));
                }
            }
            Step::Erase(of) => effects.retain(|_| of != key),
            Step::Rewind(to) => {
                held = true;
                for (index, time) in timed(&effects, &[Fate::Applied]) {
                    if time > to {
                        effects[index].fate = Fate::Undone;
                    }
                }
            }
            Step::Discard => {
                held = false;
                for effect in &mut effects {
                    effect.fate = match effect.fate {
                        Fate::Undone | Fate::Gone => Fate::Gone,
                        Fate::Applied | Fate::ArrivedInHold => Fate::Applied,
                    };
                }
            }
            Step::Resume { skip, column } => {
                held = false;
                let all = [Fate::Applied, Fate::Undone, Fate::ArrivedInHold];
                for (index, time) in timed(&effects, &all) {
                    let effect = &mut effects[index];
                    let was_held = std::mem::replace(&mut effect.fate, Fate::Applied);
                    let in_span = skip.is_some_and(|(from, to)| (from..=to).contains(&time));
                    match column {
                        _ if was_held == Fate::Applied || !in_span => {}
                        Some(column) => effect.skipped_columns[column] = true,
                        None => effect.fate = Fate::Gone,
                    }
                }
            }
        }
    }
    effects
}

/// The events whose effect on this key has been skipped or discarded.
pub fn gone(log: &[Event], steps: &[Step], key: Key) -> Vec<usize> {
    let gone = effects(log, steps, key).into_iter().filter(|effect| effect.fate == Fate::Gone);
    gone.map(|effect| effect.event).collect()
}

/// The row after each applied change. A skipped column keeps its value until a change that is not
/// left out alters it, or a snapshot or a load states the row.
fn states(effects: &[Effect]) -> Vec<(i64, Option<Row>)> {
    let (mut source, mut good) = (None::<Row>, [None; 3]);
    let states = timed(effects, &[Fate::Applied]).into_iter().map(|(index, time)| {
        let Effect { event, kind, before, after, skipped_columns, .. } = effects[index];
        let both = std::mem::replace(&mut source, after).or(before).zip(after);
        let alters = |both: Option<(Row, Row)>, column: usize| {
            both.is_none_or(|(old, new)| old[column] != new[column])
        };
        let is_skipped = |column: usize| skipped_columns[column] && alters(both, column);
        let is_stated = kind != Kind::Logged && !(0..3).any(is_skipped);
        let follows_a_gone_one = effects.iter().any(|it| {
            (it.fate, it.kind) == (Fate::Gone, Kind::Logged)
                && it.event < event
                && it.before.or(it.after).is_some()
        });
        for column in 0..3 {
            good[column] = match both {
                Some((old, new)) if !is_stated => {
                    match good[column].filter(|&it| it != old[column]) {
                        kept if is_skipped(column) => kept.or(Some(old[column])),
                        kept if old[column] == new[column] => kept,
                        kept => kept
                            .filter(|_| follows_a_gone_one && !alters(before.zip(after), column)),
                    }
                }
                _ => None,
            };
        }
        (time, after.map(|row| std::array::from_fn(|column| good[column].unwrap_or(row[column]))))
    });
    states.collect()
}

impl Table {
    pub fn tick(&self, time: i64) -> i64 {
        if self.daily { day_number(self.zone.to_datetime(instant(time)).date()) } else { time }
    }

    pub fn history(&self, log: &[Event], steps: &[Step]) -> History {
        let of_key = |key| {
            let states = states(&effects(log, steps, key));
            (
                key,
                self.zip(states.into_iter().map(|(time, row)| (self.tick(time), row)), self.daily),
            )
        };
        (0..self.keys).map(of_key).filter(|(_, versions)| !versions.is_empty()).collect()
    }

    /// Every event arrives, and nothing else happens.
    pub fn arrivals(&self, log: &[Event]) -> Vec<Step> {
        let of_event = |event| (0..self.keys).map(move |key| Step::Arrive(event, key));
        (0..log.len()).flat_map(of_event).collect()
    }

    pub fn rows_at(&self, log: &[Event], time: i64) -> Rows {
        let steps = self.arrivals(log);
        let row = |key| {
            let states = states(&effects(log, &steps, key));
            Some((key, states.into_iter().rfind(|&(since, _)| since <= time)?.1?))
        };
        (0..self.keys).filter_map(row).collect()
    }

    /// The history without its zero-length versions.
    pub fn lasting(&self, mut history: History) -> History {
        for versions in history.values_mut() {
            let edges = versions.iter().flat_map(|version| {
                [(version.start, Some(version.row))].into_iter().chain(version.end.zip(Some(None)))
            });
            *versions = self.zip(edges, true);
        }
        history.retain(|_, versions| !versions.is_empty());
        history
    }

    fn zip(
        &self,
        states: impl Iterator<Item = (i64, Option<Row>)>,
        last_only: bool,
    ) -> Vec<Version> {
        let tracked = if self.ignores { ..SEEN } else { ..3 };
        let (mut states, mut versions) = (states.peekable(), Vec::<Version>::new());
        while let Some((tick, row)) = states.next() {
            if last_only && states.peek().is_some_and(|&(next, _)| next == tick) {
                continue;
            }
            if let Some(open) = versions.last_mut().filter(|last| last.end.is_none()) {
                if let Some(row) = row.filter(|row| row[tracked] == open.row[tracked]) {
                    open.row = row;
                    continue;
                }
                open.end = Some(tick);
            }
            let seq = versions.iter().filter(|version| version.start == tick).count() as u64;
            versions.extend(row.map(|row| Version { row, start: tick, end: None, seq }));
        }
        versions
    }
}
