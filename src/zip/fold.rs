//! Folds a key's timeline into its versions, a page at a time:
//!
//! ```text
//! entries ─▶ merge sweeps ─▶ pull snapshots back ─▶ gate ─▶ whole rows ─▶ masks ─▶ zipper
//! ```

use anyhow::Result;

use super::columns::{Era, Mapping};
use super::entry::{Entry, entries};
use super::lens::{Lens, Sweep};
use super::rules::{Gate, Moment, Verdict};
use super::stamp::Stamp;
use super::versions::{Emit, State, Zipper, tick};
use crate::model::cell::Token;
use crate::model::change::Op;
use crate::model::packed::Malformed;
use crate::model::row::{KeptValue, Row};
use crate::proto::Grain;

pub struct Fold<'a> {
    lens: &'a Lens,
    grain: Grain,
    /// Entries from this serial on were committed after the reader began.
    horizon: u64,
    gate: Gate<'a>,
    zipper: Zipper<'a>,
    masks: Vec<Mask>,

    next_sweep: usize,
    /// The layout and `confirmed` of the entry before the next sweep, hidden or not.
    previous: Option<(u32, u64)>,
    /// Snapshots wait for their successor, which may be older by the clock.
    waiting: Vec<Waiting>,
    waiting_entries: Vec<u8>,

    /// The source's row as the applied changes leave it, and with the masks on.
    row: Row,
    masked: Row,
    spare: Row,
    alive: bool,
    unsettled: Option<State<'a>>,

    /// Running counts of row changes.
    pub applied: u64,
    pub held: u64,
    /// Values that a column skip took out.
    pub skipped_values: u64,
    pub census: Option<Census>,
}

/// Counts the open rows that one sweep, known by its serial, closes and sends again.
#[derive(Clone, Copy)]
pub struct Census {
    pub serial: u64,
    pub lacked: u64,
    pub brought: u64,
}

struct Waiting {
    moment: Moment,
    era: Era,
}

/// A column that `resume --skip … --column` named.
struct Mask {
    column: usize,
    holds: Vec<usize>,
    /// What the column reads until the source next changes it.
    good: Option<KeptValue>,
}

impl<'a> Fold<'a> {
    pub fn new(lens: &'a Lens, grain: Grain, horizon: u64) -> Self {
        let masks = (0..lens.columns.all.len()).filter_map(|column| {
            let names_it = |name: &String| lens.columns.named(name).contains(&column);
            let holds = (0..lens.holds.len()).filter(|&hold| {
                lens.holds[hold].end.iter().any(|end| end.resume.columns.iter().any(names_it))
            });
            Some(Mask { column, holds: holds.collect(), good: None })
                .filter(|mask| !mask.holds.is_empty())
        });
        Fold {
            lens,
            grain,
            horizon,
            gate: Gate::new(&lens.holds, lens.covered),
            zipper: Zipper::new(lens, grain),
            masks: masks.collect(),
            next_sweep: 0,
            previous: None,
            waiting: Vec::new(),
            waiting_entries: Vec::new(),
            row: Row::default(),
            masked: Row::default(),
            spare: Row::default(),
            alive: false,
            unsettled: None,
            applied: 0,
            held: 0,
            skipped_values: 0,
            census: None,
        }
    }

    /// Takes the key's next page.
    pub fn page(&mut self, page: &[u8], emit: &mut Emit) -> Result<()> {
        for entry in entries(page) {
            let entry = entry?;
            if entry.serial < self.horizon {
                self.entry(&entry, emit)?;
            }
        }
        Ok(())
    }

    /// Ends the key, and makes ready for the next.
    pub fn finish(&mut self, emit: &mut Emit) -> Result<()> {
        let lens = self.lens;
        for sweep in &lens.sweeps[self.next_sweep..] {
            if !self.alive && self.waiting.is_empty() {
                break;
            }
            self.sweep(sweep, emit)?;
        }
        self.release(None, emit)?;
        self.settle(emit)?;
        self.zipper.finish(emit)?;
        self.gate.next_key();
        self.masks.iter_mut().for_each(|mask| mask.good = None);
        (self.next_sweep, self.previous, self.alive) = (0, None, false);
        Ok(())
    }

    fn entry(&mut self, entry: &Entry, emit: &mut Emit) -> Result<()> {
        let (lens, stamp) = (self.lens, Stamp::from(entry));
        let precedes = |sweep: &Sweep| sweep.stamp.precedes(&stamp, lens.skew);
        if self.previous.is_none() {
            // With no row to delete, a sweep matters only if time cannot fall below its.
            let earlier = &lens.sweeps[..lens.sweeps.partition_point(precedes)];
            let is_past = |sweep: &Sweep| sweep.stamp.time <= entry.reached;
            self.next_sweep = earlier.iter().rposition(is_past).unwrap_or(0);
            self.previous = Some((entry.layout, 0));
        }
        while let Some(sweep) = lens.sweeps.get(self.next_sweep).filter(|sweep| precedes(sweep)) {
            self.next_sweep += 1;
            if !sweep.brought(entry) {
                self.sweep(sweep, emit)?;
            } else if let Some(census) = &mut self.census {
                let is_open = self.waiting.last().map_or(self.alive, |last| !last.moment.is_sweep);
                let is_own =
                    sweep.shard.as_ref().is_none_or(|own| own == lens.source(entry.layout));
                census.brought +=
                    u64::from(is_open && is_own && census.serial == sweep.stamp.serial);
            }
        }
        self.previous = Some((entry.layout, entry.confirmed));

        let moment = Moment {
            time: entry.change.time,
            is_sweep: false,
            echo: entry.echo,
            ..Moment::from(&stamp)
        };
        self.take(moment, lens.columns.era(&stamp), Some(entry), emit)
    }

    fn sweep(&mut self, sweep: &Sweep, emit: &mut Emit) -> Result<()> {
        let Some((layout, confirmed)) = self.previous else { return Ok(()) };
        let other_shard = sweep.shard.as_ref().is_some_and(|own| own != self.lens.source(layout));
        if other_shard || sweep.is_confirmed(confirmed) {
            return Ok(());
        }
        self.take(Moment::from(&sweep.stamp), self.lens.columns.era(&sweep.stamp), None, emit)
    }

    fn take(
        &mut self,
        moment: Moment,
        era: Era,
        entry: Option<&Entry>,
        emit: &mut Emit,
    ) -> Result<()> {
        if !self.gate.is_newcomer(&moment) {
            if moment.snapshot {
                self.wait(Waiting { moment, era }, entry);
                return Ok(());
            }
            self.release(Some(moment), emit)?;
        }
        self.apply(&moment, era, entry, emit)
    }

    fn wait(&mut self, waiting: Waiting, entry: Option<&Entry>) {
        self.waiting.push(waiting);
        entry.inspect(|entry| entry.pack(&mut self.waiting_entries));
    }

    /// Applies the waiting snapshots, none of them later than the streamed change that follows it.
    /// One that is later than a load was moved before it by a change that is not in view, and waits on.
    fn release(&mut self, successor: Option<Moment>, emit: &mut Emit) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut packed = std::mem::take(&mut self.waiting_entries);
        let load = successor.filter(|moment| !moment.streamed);
        let mut earliest =
            successor.filter(|moment| moment.streamed).map(|moment| (moment.time, moment.serial));
        for Waiting { moment, .. } in waiting.iter_mut().rev() {
            moment.pulled = earliest.filter(|&(time, _)| time < moment.time);
            earliest = moment.pulled.or(Some((moment.time, moment.serial)));
        }
        let mut rows = entries(&packed);
        for Waiting { moment, era } in waiting.drain(..) {
            let entry = if moment.is_sweep { None } else { rows.next().transpose()? };
            if load.is_some_and(|load| load.time < moment.time_before(u64::MAX)) {
                self.wait(Waiting { moment, era }, entry.as_ref());
            } else {
                self.apply(&moment, era, entry.as_ref(), emit)?;
            }
        }
        drop(rows);
        if self.waiting.is_empty() {
            packed.clear();
            (self.waiting, self.waiting_entries) = (waiting, packed);
        }
        Ok(())
    }

    /// Applies an entry, or a sweep's delete, unless it is hidden.
    fn apply(
        &mut self,
        moment: &Moment,
        era: Era,
        entry: Option<&Entry>,
        emit: &mut Emit,
    ) -> Result<()> {
        let lens = self.lens;
        let (time, tuning) = match self.gate.judge(moment) {
            Verdict::Applied { time, tuning } => (time, tuning),
            Verdict::Hidden => return Ok(()),
            Verdict::Held => {
                self.held += u64::from(entry.is_some());
                return Ok(());
            }
        };
        self.applied += u64::from(entry.is_some());
        if let Some(census) = self.census.as_mut().filter(|_| entry.is_none() && self.alive) {
            census.lacked += u64::from(census.serial == moment.serial);
        }
        let tick = tick(self.grain, &lens.zone, time);
        if self.grain == Grain::Change || self.unsettled.is_some_and(|state| state.tick != tick) {
            self.settle(emit)?;
        }
        let op = entry.map_or(Op::Delete, |entry| entry.change.op);
        match entry.filter(|_| !op.removes()) {
            Some(entry) => {
                let mapping = lens.columns.mapping(entry.layout, era).ok_or(Malformed)?;
                self.read(entry, mapping);
                self.mask(entry, mapping);
                std::mem::swap(&mut self.row, &mut self.spare);
            }
            None => self.masks.iter_mut().for_each(|mask| mask.good = None),
        }
        self.alive = !op.removes();
        self.unsettled = Some(State { tick, op, era, ignored: lens.ignored(tuning) });
        Ok(())
    }

    fn settle(&mut self, emit: &mut Emit) -> Result<()> {
        let Some(state) = self.unsettled.take() else { return Ok(()) };
        let is_masked = self.masks.iter().any(|mask| mask.good.is_some());
        self.zipper.settle(state, if is_masked { &self.masked } else { &self.row }, emit)
    }

    /// Reads the entry's whole row into `spare`. What was not sent stays as it was.
    fn read(&mut self, entry: &Entry, mapping: &Mapping) {
        let (old, new) = (&self.row, &mut self.spare);
        if !new.take_as_sent(self.lens.columns.all.len(), entry.change.row, &mapping.cells) {
            for (cell, (column, reading)) in entry.change.row.iter().zip(&mapping.cells) {
                match cell.token {
                    _ if !new.is_absent(*column) => {}
                    Token::Absent if self.alive => new.set(*column, old.get(*column)),
                    Token::Absent => {}
                    _ => new.write(*column, |text| reading.read_or_raw(cell, text)),
                }
            }
        }
        if self.alive && entry.change.op != Op::Insert {
            mapping.unsent.iter().for_each(|&column| new.set(column, old.get(column)));
        }
    }

    /// Follows the masked columns from `row` to `spare`, and leaves the result in `masked`.
    fn mask(&mut self, entry: &Entry, mapping: &Mapping) {
        if self.masks.is_empty() {
            return;
        }
        self.masked.copy_from(&self.spare);
        for Mask { column, holds, good } in &mut self.masks {
            let old = match self.alive && !self.row.is_absent(*column) {
                true => Some(self.row.get(*column).into()),
                false => value_before(entry, mapping, *column),
            };
            let new = self.spare.get(*column);
            let unchanged = |old: &KeptValue| {
                old.get().same(new) || (entry.is_snapshot() && old.get().alike(new))
            };
            if let Some(old) = old.filter(|old| !self.spare.is_absent(*column) && !unchanged(old)) {
                let skipped = holds.iter().any(|hold| self.gate.masking.contains(hold));
                self.skipped_values += u64::from(skipped);
                *good = good.take().or(Some(old)).filter(|_| skipped);
            }
            if let Some(good) = good {
                self.masked.set(*column, good.get());
            }
        }
    }
}

/// A column's value in an update's before image, if the update changed it.
fn value_before(entry: &Entry, mapping: &Mapping, column: usize) -> Option<KeptValue> {
    entry.change.before?.iter().find_map(|(index, cell)| {
        let (_, reading) = mapping.cells.get(index).filter(|(id, _)| *id == column)?;
        let mut text = String::new();
        let kind = reading.read_or_raw(cell, &mut text);
        (cell.token != Token::Absent).then_some(KeptValue { kind, text })
    })
}
