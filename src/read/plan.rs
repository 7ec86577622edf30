//! What a rewind, a resume, a revert or an undo would do to tables, found by folding the keys that it
//! touches both ways.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::View;
use super::changed::{ChangedKeys, Reach};
use super::timelines::{Folding, Folds, Timelines};
use super::versions::digest;
use crate::catalog::lineage::Givers;
use crate::error::Damaged;
use crate::model::key;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::parallel;
use crate::progress::{Ticker, counted, grouped};
use crate::proto::Table;
use crate::zip::entry::Entry;
use crate::zip::table_view::TableView;
use crate::zip::versions::{Life, Tick, tick};

const SAMPLES: usize = 5;
/// How many keys a thread takes at a time.
const SHARE: usize = 2048;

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
    pub values_skipped: u64,
    pub ticks: Option<(Tick, Tick)>,
    pub samples: Vec<String>,
}

/// What an operation would make of one table.
pub struct Proposal<'a> {
    pub before: &'a Table,
    pub after: Table,
    /// The catalog's, afterwards.
    pub givers: &'a Givers,
    /// The changes that it can hide or show.
    pub reach: Reach,
}

impl Proposal<'_> {
    /// Whether the deltas cannot name all the keys that it may affect.
    fn reaches_any_key(&self, view: &View) -> bool {
        let Reach { after, from_frame } = self.reach;
        let step = self.before.steps.iter().find(|step| step.sequence == from_frame);
        let first_serial = step.map_or(u64::MAX, |step| step.serial);
        view.catalog.kin(self.before).iter().any(|table| {
            let mut tombstones = table.tombstones.iter().chain(&table.conversions);
            table.expired() > Some(after)
                || tombstones.any(|noted| noted.event.time > after || noted.serial >= first_serial)
        })
    }

    fn table_views(&self, view: &View) -> [TableView; 2] {
        [
            TableView::reading(self.before, &view.catalog.givers),
            TableView::reading(&self.after, self.givers),
        ]
    }

    pub fn on_all_keys(&self, view: &View, mut on_key: impl FnMut()) -> Result<Effect> {
        let table_views = self.table_views(view);
        let mut both = Comparison::new(view, &table_views, self.reach);
        let mut timelines = Timelines::new(view, &table_views[0], &[]);
        while let Some(key) = timelines.key()?.map(<[u8]>::to_vec) {
            both.key(&key, |ways| timelines.fold(ways))?;
            on_key();
        }
        Ok(both.finish())
    }

    pub fn on_keys(&self, view: &View, keys: &[Vec<u8>]) -> Result<Effect> {
        let table_views = self.table_views(view);
        let shares = Vec::from_iter(keys.chunks(SHARE));
        let mut done = Vec::from_iter((0..parallel::cores()).map(|_| BTreeMap::new()));
        parallel::in_parallel(&mut done, shares.len(), |done, nth| {
            let both = Comparison::new(view, &table_views, self.reach);
            done.insert(nth, both.keys(view, &table_views[0], shares[nth])?);
            Ok(())
        })?;
        let mut effect = Effect::default();
        BTreeMap::from_iter(done.into_iter().flatten())
            .into_values()
            .for_each(|it| effect.merge(it));
        Ok(effect)
    }
}

pub struct Planner<'a> {
    pub view: &'a View<'a>,
    pub tmp: &'a Path,
    pub memory: usize,
    pub report: &'a mut dyn FnMut(String),
}

impl Planner<'_> {
    /// The effect of each proposal, in their order.
    pub fn effects(&mut self, proposals: &[Proposal]) -> Result<Vec<Effect>> {
        let (view, changed) = (self.view, self.changed_keys(proposals)?);
        let mut effects = Vec::from_iter(proposals.iter().map(|_| Effect::default()));
        let (mut seen, mut ticker) = (0, Ticker::default());
        let mut report = |proposal: &Proposal, keys: u64| {
            seen += keys;
            if seen % 1024 < keys && ticker.is_due() {
                let (keys, table) = (counted(seen, "key"), proposal.before.name());
                (self.report)(format!("planning: {keys} so far, now in {table}"));
            }
        };
        for (proposal, effect) in proposals.iter().zip(&mut effects) {
            if changed.is_none() || proposal.reaches_any_key(view) {
                *effect = proposal.on_all_keys(view, || report(proposal, 1))?;
            }
        }
        let Some(changed) = changed else { return Ok(effects) };

        changed.batches(|number, keys| {
            let proposal = &proposals[number as usize];
            effects[number as usize].merge(proposal.on_keys(view, keys)?);
            report(proposal, keys.len() as u64);
            Ok(())
        })?;
        Ok(effects)
    }

    /// The keys with a change in reach, by their proposal's place. `None` if the deltas are damaged.
    fn changed_keys(&mut self, proposals: &[Proposal]) -> Result<Option<ChangedKeys>> {
        let view = self.view;
        let tables = (0..).zip(proposals).filter(|(_, proposal)| !proposal.reaches_any_key(view));
        let tables = tables.flat_map(|(number, proposal)| {
            view.catalog
                .kin(proposal.before)
                .into_iter()
                .map(move |it| (number, it, proposal.reach))
        });
        let mut changed = ChangedKeys::new(self.tmp, self.memory / 4);
        let (mut frames, mut ticker) = (0, Ticker::default());
        let read = changed.within(self.view.segments, tables, || {
            frames += 1;
            if ticker.is_due() {
                (self.report)(format!("planning: {} frames of the deltas read", grouped(frames)));
            }
        });
        let Err(error) = read else { return Ok(Some(changed)) };
        let Damaged { file, what, .. } = error.downcast()?;
        let file = file.display();
        (self.report)(format!("{file} is damaged: {what}; reading the whole table instead"));
        Ok(None)
    }
}

/// Folds each key as the table is, and as it would be.
struct Comparison<'a> {
    folds: [Folds<'a>; 2],
    lives: [Vec<(Life, u64)>; 2],
    /// The versions that ended before this cannot be amended, so their values are not compared.
    settled: Tick,
    effect: Effect,
}

impl<'a> Comparison<'a> {
    fn new(view: &View, table_views: &'a [TableView; 2], reach: Reach) -> Self {
        let horizon = view.catalog.progress.next_serial;
        let folds = table_views.each_ref().map(|it| Folds::new(it, it.grain, horizon));
        let TableView { grain, zone, .. } = &table_views[0];
        let is_by_time = reach.from_frame > view.catalog.progress.sequence;
        let settled = if is_by_time && reach.after > Micros::MIN {
            tick(*grain, zone, reach.after)
        } else {
            Tick::MIN
        };
        Comparison { folds, settled, lives: Default::default(), effect: Effect::default() }
    }

    fn keys(mut self, view: &View, table_view: &TableView, keys: &[Vec<u8>]) -> Result<Effect> {
        let mut timelines = Timelines::new(view, table_view, keys.first().map_or(&[], |it| it));
        // What came before such an entry is the same either way, unless some rule looks back.
        let TableView { grain, zone, .. } = table_view;
        let settled = if table_view.looks_back() { Tick::MIN } else { self.settled };
        let may_begin = |entry: &Entry| {
            tick(*grain, zone, entry.effective) < settled && table_view.states_whole_row(entry)
        };
        let keys = keys.iter().map(|key| (&key[..], ()));
        view.snapshot.each_tail(table_view.table, keys, |key, (), tail| {
            self.key(key, |ways| timelines.fold_at((key, tail), may_begin, ways))
        })?;
        Ok(self.finish())
    }

    fn key(&mut self, key: &[u8], fold: impl FnOnce(&mut [Folding]) -> Result<()>) -> Result<()> {
        let counts = |[old, new]: &[Folds; 2]| {
            let [old, new] = [old, new].map(Folds::counts);
            [0, 1, 2].map(|nth| old[nth].wrapping_sub(new[nth]))
        };
        let (earlier, settled) = (counts(&self.folds), self.settled);
        let [mut note_old, mut note_new] = self.lives.each_mut().map(|lives| {
            lives.clear();
            move |life: Life, row: &Row| {
                let is_settled = life.end.is_some_and(|end| end < settled);
                lives.push((life, if is_settled { 0 } else { digest(row) }));
                Ok(())
            }
        });
        let [old, new] = &mut self.folds;
        fold(&mut [(old, &mut note_old), (new, &mut note_new)])?;
        self.effect.add(key, &self.lives[0], &self.lives[1], counts(&self.folds) == earlier);
        Ok(())
    }

    fn finish(self) -> Effect {
        let [old, new] = self.folds.each_ref().map(|folds| &folds.own);
        let released = new.applied.saturating_sub(old.applied);
        let left_out = old.held.saturating_sub(new.held + released);
        let values_skipped = new.skipped_values.saturating_sub(old.skipped_values);
        Effect { held: new.held, released, left_out, values_skipped, ..self.effect }
    }
}

impl Effect {
    /// Adds the effect on later keys.
    pub fn merge(&mut self, other: Effect) {
        macro_rules! add {
            ($($count:ident),*) => { $(self.$count += other.$count;)* };
        }
        add!(
            keys,
            dropped,
            added,
            reopened,
            closed,
            amended,
            held,
            released,
            left_out,
            values_skipped
        );
        other.ticks.into_iter().flat_map(<[Tick; 2]>::from).for_each(|tick| self.reach(tick));
        self.samples.extend(other.samples);
        self.samples.truncate(SAMPLES);
    }

    fn reach(&mut self, tick: Tick) {
        self.ticks =
            Some(self.ticks.map_or((tick, tick), |(from, to)| (from.min(tick), to.max(tick))));
    }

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
        ticks.iter().flatten().for_each(|&tick| self.reach(tick));
        if !ticks.is_empty() {
            self.keys += 1;
            self.samples.extend((self.samples.len() < SAMPLES).then(|| key::show(key)));
        }
    }
}
