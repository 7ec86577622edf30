//! What a rewind, a resume or an undo would do to a table, found by folding the keys that it
//! touches both ways.

use std::path::Path;

use anyhow::Result;

use super::Reader;
use crate::deltas::logged;
use crate::engine::View;
use crate::fault::Damaged;
use crate::model::change::Change;
use crate::model::key;
use crate::model::time::Micros;
use crate::proto::{Table, TableSpan};
use crate::sorter::Sorter;
use crate::zip::lens::Lens;
use crate::zip::versions::{Life, Tick};

const SAMPLES: usize = 5;

#[derive(Default)]
pub struct Effect {
    pub keys: u64,
    pub dropped: u64,
    pub added: u64,
    pub reopened: u64,
    pub closed: u64,
    /// Versions that keep their start, but get other values or another closed end.
    pub amended: u64,
    /// Row changes: those that a hold keeps back afterwards, and those that are applied now.
    pub held: u64,
    pub released: u64,
    /// The changes that were held, and afterwards are neither held nor applied.
    pub left_out: u64,
    pub ticks: Option<(Tick, Tick)>,
    pub samples: Vec<String>,
}

/// The changes that an operation can hide or show.
#[derive(Clone, Copy)]
pub struct Reach {
    /// Those with a later source time,
    pub after: Micros,
    /// and those in frames from this one on.
    pub from_frame: u64,
}

pub struct Planner<'a> {
    pub view: &'a View<'a>,
    pub tmp: &'a Path,
    pub memory: usize,
    pub report: &'a mut dyn FnMut(String),
}

impl Planner<'_> {
    pub fn effect(&mut self, before: &Table, after: &Table, reach: Reach) -> Result<Effect> {
        let view = self.view;
        let lenses = [Lens::reading(before), Lens::reading(after)];
        let [mut old, mut new] =
            lenses.each_ref().map(|lens| Reader::new(view, before, lens, lens.grain));
        let touched = self.touched(before, reach)?;
        let mut effect = Effect::default();
        let (mut ticker, mut seen) = (crate::progress::Ticker::default(), 0u64);
        let mut compare = |key: &[u8], old: &mut Reader, new: &mut Reader| {
            let counts = |old: &Reader, new: &Reader| {
                (old.fold.held, old.fold.applied, new.fold.held, new.fold.applied)
            };
            let earlier = counts(old, new);
            let lives = [old.digests()?, new.digests()?];
            let now = counts(old, new);
            let same_changes =
                (now.0 - earlier.0, now.1 - earlier.1) == (now.2 - earlier.2, now.3 - earlier.3);
            effect.add(key, &lives[0], &lives[1], same_changes);
            seen += 1;
            if seen.is_multiple_of(4096) && ticker.is_due() {
                (self.report)(format!(
                    "planning: {} so far",
                    crate::progress::counted(seen, "key")
                ));
            }
            anyhow::Ok(())
        };
        match touched {
            Some(keys) => {
                let mut last = Vec::new();
                keys.visit(|key, _| {
                    if last != key && old.advance_to(key)? && new.advance_to(key)? {
                        compare(key, &mut old, &mut new)?;
                    }
                    key.clone_into(&mut last);
                    Ok(())
                })?;
            }
            None => {
                while let Some(key) = old.key()?.map(<[u8]>::to_vec) {
                    compare(&key, &mut old, &mut new)?;
                }
            }
        }
        effect.held = new.fold.held;
        effect.released = new.fold.applied.saturating_sub(old.fold.applied);
        effect.left_out = old.fold.held.saturating_sub(effect.held + effect.released);
        Ok(effect)
    }

    /// The keys with a change in reach, from the deltas. `None` if any key may be affected.
    fn touched(
        &mut self,
        table: &Table,
        Reach { after, from_frame }: Reach,
    ) -> Result<Option<Sorter>> {
        let first_serial = table
            .steps
            .iter()
            .find(|step| step.sequence == from_frame)
            .map_or(u64::MAX, |step| step.serial);
        let sweeps_in_reach = table
            .sweeps
            .iter()
            .any(|noted| noted.event.time > after || noted.serial >= first_serial);
        if sweeps_in_reach || table.expired > Some(after) {
            return Ok(None);
        }
        let mut keys = Sorter::new(self.tmp, self.memory / 4);
        let mut gather = |first: u64, after: Micros| {
            let wanted = |span: &TableSpan| span.is_of(table.name()) && span.newest > after;
            self.view.segments.matching(first, wanted, |raw| {
                let frame = raw.frame()?;
                let is_ours = |feed: &crate::proto::Feed| {
                    frame.tables[feed.table as usize].spec.name == table.name()
                };
                let ours: Vec<bool> = frame.feeds.iter().map(is_ours).collect();
                for change in logged(&frame) {
                    let change = change?;
                    if ours[change.feed] && Change::unpack(change.change)?.time > after {
                        keys.push(change.key, &[])?;
                    }
                }
                Ok(())
            })
        };
        match gather(table.created, after).and_then(|()| gather(from_frame, Micros::MIN)) {
            Ok(()) => Ok(Some(keys)),
            Err(error) => {
                let Damaged { file, what, .. } = error.downcast()?;
                (self.report)(format!(
                    "{} is damaged: {what}; reading the whole table instead",
                    file.display()
                ));
                Ok(None)
            }
        }
    }
}

impl Effect {
    fn add(&mut self, key: &[u8], old: &[(Life, u64)], new: &[(Life, u64)], same_changes: bool) {
        let start = |life: &Life| (life.start, life.seq);
        let find = |lives: &[(Life, u64)], life: &Life| {
            lives
                .binary_search_by_key(&start(life), |(life, _)| start(life))
                .ok()
                .map(|at| lives[at])
        };
        let mut ticks = Vec::new();
        for (life, digest) in old {
            match find(new, life) {
                None => {
                    self.dropped += 1;
                    ticks.extend([Some(life.start), life.end]);
                }
                Some((now, _)) if now.end != life.end => {
                    *match (life.end, now.end) {
                        (_, None) => &mut self.reopened,
                        (None, _) => &mut self.closed,
                        _ => &mut self.amended,
                    } += 1;
                    ticks.extend([life.end, now.end]);
                }
                // With the same changes, only DDL can have given it other values.
                Some((_, now)) if now != *digest && !same_changes => {
                    self.amended += 1;
                    ticks.push(Some(life.start));
                }
                Some(_) => {}
            }
        }
        for (life, _) in new.iter().filter(|(life, _)| find(old, life).is_none()) {
            self.added += 1;
            ticks.extend([Some(life.start), life.end]);
        }
        for &tick in ticks.iter().flatten() {
            self.ticks =
                Some(self.ticks.map_or((tick, tick), |(from, to)| (from.min(tick), to.max(tick))));
        }
        if !ticks.is_empty() {
            self.keys += 1;
            self.samples.extend((self.samples.len() < SAMPLES).then(|| key::show(key)));
        }
    }
}
