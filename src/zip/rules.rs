//! Holds, skips and discards. None of them removes a change: each only answers "is this change
//! hidden?", which is why any of them can be undone, and why a repeat cannot bring a change back.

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
    pub past_retention: bool,
    pub end: Option<End>,
}

#[derive(Clone, Debug)]
pub struct End {
    /// Changes from this serial on arrived after the resume.
    pub until: u64,
    pub newest: Micros,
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
                hold.past_retention |= further.past_retention;
            }
            (Some(step::Kind::Rewind(rewind)), None) => holds.push(Hold {
                to: rewind.to,
                since: step.serial,
                newest: step.newest,
                began: step.time,
                sequence: step.sequence,
                past_retention: rewind.past_retention,
                end: None,
            }),
            (Some(step::Kind::Resume(resume)), Some(hold)) => {
                let resume = resume.clone();
                hold.end = Some(End { until: step.serial, newest: step.newest, resume });
            }
            _ => {}
        }
    }
    holds
}

pub fn open_hold(table: &Table) -> Option<Hold> {
    holds(&table.steps).pop().filter(|hold| hold.end.is_none())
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

/// A change or a sweep, as the rules see it.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub time: Micros,
    /// For a snapshot row: its successor's earlier time, and that successor's serial.
    pub pulled: Option<(Micros, u64)>,
    pub serial: u64,
    pub streamed: bool,
    pub echo: bool,
}

impl Moment {
    /// Its time as it was known before `serial` arrived.
    pub fn time_before(&self, serial: u64) -> Micros {
        self.pulled.filter(|&(_, by)| by < serial).map_or(self.time, |(time, _)| time)
    }
}

pub enum Verdict {
    Held,
    Hidden,
    /// `tuning` is the serial whose settings apply: a resume applies held changes under its own.
    Applied {
        time: Micros,
        tuning: u64,
    },
}

/// Judges one key's changes in order. Each rule sees effective times as they were when it was
/// made, so that nothing which arrives later can move a change into or out of its reach.
pub struct Gate<'a> {
    holds: &'a [Hold],
    covered: Option<Micros>,
    clocks: Vec<Clocks>,
    cover_clock: Micros,
    clock: Micros,
    /// The holds whose column skip spans the change last judged.
    pub masking: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Clocks {
    at_rewind: Micros,
    at_resume: Micros,
}

const UNSET: Clocks = Clocks { at_rewind: Micros::MIN, at_resume: Micros::MIN };

fn advance(clock: &mut Micros, time: Micros) -> Micros {
    *clock = time.max(*clock);
    *clock
}

impl<'a> Gate<'a> {
    pub fn new(holds: &'a [Hold], covered: Option<Micros>) -> Self {
        let (clocks, masking) = (vec![UNSET; holds.len()], Vec::new());
        Gate { holds, covered, clocks, cover_clock: Micros::MIN, clock: Micros::MIN, masking }
    }

    pub fn next_key(&mut self) {
        self.clocks.fill(UNSET);
        (self.cover_clock, self.clock) = (Micros::MIN, Micros::MIN);
    }

    pub fn judge(&mut self, moment: &Moment) -> Verdict {
        let open = self.holds.last().filter(|hold| hold.end.is_none());
        let time = moment.time_before(open.map_or(u64::MAX, |hold| hold.since));
        if let Some(through) = self.covered.filter(|_| moment.streamed)
            && advance(&mut self.cover_clock, time) <= through
        {
            return Verdict::Hidden;
        }
        self.masking.clear();
        let mut tuning = moment.serial;
        for (index, (hold, clocks)) in self.holds.iter().zip(&mut self.clocks).enumerate() {
            let arrived_before = moment.serial < hold.since;
            let undone = arrived_before
                && advance(&mut clocks.at_rewind, moment.time_before(hold.since)) > hold.to;
            let held = undone || !arrived_before;
            let Some(end) = &hold.end else {
                if held {
                    return Verdict::Held;
                }
                continue;
            };
            // An echo may be a producer's repeat, so it shares the fate of the changes of its time.
            let echoes = |newest| moment.echo && moment.time > hold.to && moment.time <= newest;
            if end.resume.discard && (undone || (!arrived_before && echoes(hold.newest))) {
                return Verdict::Hidden;
            }
            let mut skipped = echoes(end.newest) && end.skips(moment.time);
            if moment.serial < end.until {
                let effective = advance(&mut clocks.at_resume, moment.time_before(end.until));
                if held {
                    tuning = end.until;
                    skipped |= end.skips(effective);
                }
            }
            match (skipped, end.resume.columns.is_empty()) {
                (true, true) => return Verdict::Hidden,
                (true, false) => self.masking.push(index),
                (false, _) => {}
            }
        }
        Verdict::Applied { time: advance(&mut self.clock, time), tuning }
    }
}
