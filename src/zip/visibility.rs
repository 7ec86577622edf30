//! Holds, skips and discards. None of them removes a change: each only answers "is this change
//! hidden?", which is why any of them can be undone, and why a repeat cannot bring a change back.
//!
//! ```text
//! changes               Oslo 09:00    Lima 10:00    Rome 11:00
//! rewind to 09:30       shown         held          held
//! resume, skip 10:00    shown         skipped       shown
//! undo                  shown         held          held
//! ```

use std::collections::BTreeSet;

use super::order::key::OrderKey;
use crate::catalog::columns::Columns;
use crate::model::time::Micros;
use crate::proto::{Resume, Step, Table, step};

/// A rewind, and the resume that ended it, if one has.
#[derive(Clone, Debug)]
pub struct Hold {
    /// Changes effective after this were undone.
    pub to: Micros,
    /// Changes from this serial on arrived during the hold.
    pub since: u64,
    /// The table's newest source time when the hold began.
    pub newest: Micros,
    /// When the hold began, by the wall clock, and in which frame.
    pub began: Micros,
    pub sequence: u64,
    pub into_thinned: bool,
    pub end: Option<End>,
}

#[derive(Clone, Debug)]
pub struct End {
    /// Changes from this serial on arrived after the resume.
    pub until: u64,
    pub resume: Resume,
}

/// A table's holds, oldest first. Only the last can still be open.
pub fn holds(steps: &[Step]) -> Vec<Hold> {
    let mut holds: Vec<Hold> = Vec::new();
    for step in steps {
        let open = holds.last_mut().filter(|hold| hold.end.is_none());
        match (&step.kind, open) {
            (Some(step::Kind::Rewind(further)), Some(hold)) => {
                hold.to = hold.to.min(further.to);
                hold.into_thinned |= further.into_thinned;
            }
            (Some(step::Kind::Rewind(rewind)), None) => holds.push(Hold {
                to: rewind.to,
                since: step.serial,
                newest: step.newest,
                began: step.time,
                sequence: step.sequence,
                into_thinned: rewind.into_thinned,
                end: None,
            }),
            (Some(step::Kind::Resume(resume)), Some(hold)) => {
                let resume = resume.clone();
                hold.end = Some(End { until: step.serial, resume });
            }
            _ => {}
        }
    }
    holds
}

pub fn open_hold(table: &Table) -> Option<Hold> {
    holds(&table.steps).pop().filter(|hold| hold.end.is_none())
}

impl Hold {
    pub fn is_discarded(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.resume.discard)
    }

    pub fn skips_columns(&self) -> bool {
        self.end.as_ref().is_some_and(|end| !end.resume.columns.is_empty())
    }

    /// Whether its skip names a column.
    pub fn masks(&self, columns: &Columns, column: usize) -> bool {
        let mut names = self.end.iter().flat_map(|end| &end.resume.columns);
        names.any(|name| columns.named(name).contains(&column))
    }
}

impl End {
    pub fn skips(&self, time: Micros) -> bool {
        self.resume.skips.iter().any(|span| (span.from..=span.to).contains(&time))
    }
}

/// The time up to which an adopted history stands in for the stream.
pub fn covered_through(table: &Table, holds: &[Hold]) -> Option<Micros> {
    let covers = table.covers.iter().filter_map(|cover| {
        holds.iter().try_fold(cover.event.time, |through, hold| match &hold.end {
            None if cover.serial >= hold.since => None,
            Some(end) if end.resume.discard && cover.serial < hold.since => {
                Some(through.min(hold.to))
            }
            _ => Some(through),
        })
    });
    covers.max()
}

/// The time up to which changes may have been thinned, leaving out those since discarded.
pub fn thinned_through(table: &Table) -> Option<Micros> {
    let thinned = table.thinned?;
    let discards = |hold: &Hold| hold.newest >= thinned && hold.is_discarded();
    Some(holds(&table.steps).into_iter().filter(discards).fold(thinned, |time, it| time.min(it.to)))
}

/// A change or a range tombstone, as the rules see it.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Micros,
    /// For a snapshot row: its successor's earlier time, and that successor's serial. If that is a
    /// table event, then also those of the change behind it, which may have arrived first.
    pub pulled: [Option<(Micros, u64)>; 2],
    pub serial: u64,
    pub streamed: bool,
    pub snapshot: bool,
    pub is_tombstone: bool,
    pub echo: Option<u64>,
}

impl From<&OrderKey> for Moment {
    /// A range tombstone's.
    fn from(&OrderKey { time, serial, snapshot, loaded, .. }: &OrderKey) -> Moment {
        Moment {
            time,
            pulled: [None; 2],
            serial,
            streamed: !loaded,
            snapshot,
            is_tombstone: true,
            echo: None,
        }
    }
}

impl Moment {
    /// Its time as it was known before `serial` arrived.
    pub fn time_before(&self, serial: u64) -> Micros {
        self.pulled.iter().flatten().find(|(_, by)| *by < serial).map_or(self.time, |it| it.0)
    }

    /// Its effective time as it was known before `serial` arrived. Moves the key's clock on, which
    /// a snapshot row never does.
    fn effective(&self, clock: &mut Micros, serial: u64) -> Micros {
        let time = self.time_before(serial).max(*clock);
        if !self.snapshot {
            *clock = time;
        }
        time
    }
}

pub enum Verdict {
    Held,
    Hidden,
    /// `options` is the serial whose settings apply: a resume applies held changes under its own.
    Applied {
        time: Micros,
        options: u64,
    },
}

/// Judges one key's changes in order. Each rule sees effective times as they were when it was
/// made, so that nothing which arrives later can move a change into or out of its reach.
pub struct VisibilityFilter<'a> {
    holds: &'a [Hold],
    covered: Option<Micros>,
    clocks: Vec<Clocks>,
    cover_clock: Micros,
    clock: Micros,
    /// The serial and time of the last applied change that is no echo.
    last_kept: Option<(u64, Micros)>,
    /// The key's skipped and discarded changes by serial, each with the hold that did it.
    ruled: BTreeSet<(u64, usize)>,
    /// The holds whose column skip spans the change last judged.
    pub masking: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Clocks {
    at_rewind: Micros,
    at_resume: Micros,
}

const UNSET: Clocks = Clocks { at_rewind: Micros::MIN, at_resume: Micros::MIN };

impl<'a> VisibilityFilter<'a> {
    pub fn new(holds: &'a [Hold], covered: Option<Micros>) -> Self {
        VisibilityFilter {
            holds,
            covered,
            clocks: vec![UNSET; holds.len()],
            cover_clock: Micros::MIN,
            clock: Micros::MIN,
            last_kept: None,
            ruled: BTreeSet::new(),
            masking: Vec::new(),
        }
    }

    pub fn next_key(&mut self) {
        self.clocks.fill(UNSET);
        self.ruled.clear();
        self.last_kept = None;
        (self.cover_clock, self.clock) = (Micros::MIN, Micros::MIN);
    }

    /// The effective time of the key's last applied change.
    pub fn clock(&self) -> Micros {
        self.clock
    }

    fn open_hold(&self) -> Option<&Hold> {
        self.holds.last().filter(|hold| hold.end.is_none())
    }

    /// Whether it arrived during a hold that is still open. It then has no effect on the others.
    pub fn is_newcomer(&self, moment: &Moment) -> bool {
        self.open_hold().is_some_and(|hold| moment.serial >= hold.since)
    }

    pub fn judge(&mut self, moment: &Moment) -> Verdict {
        let time = moment.time_before(u64::MAX);
        if let Some(through) = self.covered.filter(|_| moment.streamed) {
            let effective = time.max(self.cover_clock);
            if !self.is_newcomer(moment) {
                self.cover_clock = effective;
            }
            if effective <= through {
                return Verdict::Hidden;
            }
        }
        self.masking.clear();
        let mut options = moment.serial;
        for (index, (hold, clocks)) in self.holds.iter().zip(&mut self.clocks).enumerate() {
            let arrived_before = moment.serial < hold.since;
            let undone =
                arrived_before && moment.effective(&mut clocks.at_rewind, hold.since) > hold.to;
            let held = undone || !arrived_before;
            let Some(end) = &hold.end else {
                if held {
                    return Verdict::Held;
                }
                continue;
            };
            // An echo may be a producer's repeat, so it shares the fate of the change it looks like.
            // Not so after a change of its own second that was kept: a repeat would end on that.
            let is_made_again = |twin| self.last_kept.is_some_and(|it| it.0 > twin && it.1 == time);
            let echo = moment.echo.filter(|&twin| !(end.resume.discard && is_made_again(twin)));
            let mut is_ruled = echo.is_some_and(|twin| self.ruled.contains(&(twin, index)));
            // Thinning may have dropped that change, but only if it took effect at its own time.
            let echoes_undone = echo.is_some_and(|twin| twin < hold.since) && time > hold.to;
            is_ruled |= end.resume.discard && (undone || echoes_undone);
            if moment.serial < end.until {
                let effective = moment.effective(&mut clocks.at_resume, end.until);
                if held {
                    options = end.until;
                    is_ruled |= end.skips(effective);
                }
            }
            if !is_ruled {
                continue;
            }
            // A range tombstone has the serial of the change that arrived next.
            if !moment.is_tombstone {
                self.ruled.insert((moment.serial, index));
            }
            if end.resume.columns.is_empty() {
                return Verdict::Hidden;
            }
            self.masking.push(index);
        }
        if moment.streamed && !moment.is_tombstone && moment.echo.is_none() {
            self.last_kept = Some((moment.serial, time));
        }
        self.clock = time.max(self.clock);
        Verdict::Applied { time: self.clock, options }
    }
}
