//! Folds a key's timeline into its versions, a page at a time:
//!
//! ```text
//! entries ─▶ merge range tombstones ─▶ pull snapshots back ─▶ filter ─▶ whole rows ─▶ overlay ─▶ zipper
//! ```

mod apart;
mod census;
mod passed;
mod row;
mod shards;
mod sides;
mod trace;

use std::borrow::Cow;
use std::collections::VecDeque;

use anyhow::Result;

pub use self::census::Census;
pub use self::passed::Passed;
use self::shards::{Shard, Shards};
pub use self::trace::{Told, Trace, Traced};
use super::damage::Damage;
use super::entry::{Entry, entries};
use super::order::key::OrderKey;
use super::order::loads::LoadMerger;
use super::order::log::LONGEST_WAIT;
use super::overlay::Overlay;
use super::table_view::TableView;
use super::tombstone::RangeTombstone;
use super::versions::{Emit, State, Zipper};
use super::visibility::{Moment, VisibilityFilter};
use crate::catalog::columns::Era;
use crate::model::packed::Unpacker;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::Grain;
use crate::proto::table_event::Kind;

pub struct Fold<'a> {
    table_view: &'a TableView,
    grain: Grain,
    /// Entries from this serial on were committed after the reader began.
    horizon: u64,
    filter: VisibilityFilter<'a>,
    zipper: Zipper<'a>,

    loads: Option<LoadMerger>,

    next_tombstone: usize,
    /// A snapshot's may be passed before a load's that is older by the clock.
    next_streamed_tombstone: usize,
    /// The source table and `confirmed` of the entry before the next range tombstone, hidden or not.
    previous: Option<(&'a str, u64)>,
    /// Snapshots wait for their successor, which may be older by the clock.
    waiting: Vec<Waiting<'a>>,
    waiting_entries: Vec<u8>,
    /// The time and serial of the entry that range tombstones are being passed for.
    upcoming: Option<(Micros, u64)>,

    /// The states that the key has had under the table's former name, and that are still to come.
    inherited: VecDeque<Passed>,
    /// Those that it has had so far, if a later name needs them.
    past: Option<Vec<Passed>>,

    /// The source's row as the applied changes leave it.
    row: Row,
    spare: Row,
    alive: bool,
    /// Unless the history shows just that.
    overlay: Option<Overlay>,
    /// The serials of the key's reverted changes, each with its rule's place.
    reverted: Vec<(u64, usize)>,
    /// A skip or a discard has hidden one of the key's changes from the binlog.
    has_hidden: bool,
    /// For the revert that the view is watching.
    damage: Option<Box<Damage>>,
    /// The last change that was applied to the key.
    previous_change: Option<(Marks, Shard<'a>)>,
    shards: Shards<'a>,
    /// The highest serial among the key's streamed entries so far.
    last_streamed: Option<u64>,
    unsettled: Option<State<'a>>,

    /// Running counts of row changes.
    pub applied: u64,
    pub held: u64,
    /// Values that a column skip took out.
    pub skipped_values: u64,
    /// Changes that a revert took out, in whole or in part.
    pub taken_out: u64,
    /// What the watched revert's changes did to the last key.
    pub findings: Option<Findings<'a>>,
    pub census: Option<Census>,
    pub trace: Option<Trace>,
}

pub struct Findings<'a> {
    pub damage: Box<Damage>,
    /// The row that the source has, and the one that it should have.
    pub source: Option<Row>,
    pub shown: Option<Row>,
    /// The source table that it belongs in.
    pub holder: &'a str,
}

struct Waiting<'a> {
    moment: Moment,
    era: Era,
    /// `None` for an entry.
    tombstone: Option<&'a RangeTombstone>,
}

/// What is applied to a row.
#[derive(Clone, Copy)]
enum Cause<'a, 'c> {
    Entry(&'c Entry<'c>),
    /// With the takeover, if that is when it happens.
    Passed(&'c Passed, Option<&'a RangeTombstone>),
    Tombstone(&'a RangeTombstone),
}

impl<'a> Fold<'a> {
    pub fn new(table_view: &'a TableView, grain: Grain, horizon: u64) -> Self {
        Fold {
            table_view,
            grain,
            horizon,
            filter: VisibilityFilter::new(&table_view.holds, table_view.covered),
            zipper: Zipper::new(table_view, grain),
            loads: LoadMerger::new(table_view),
            next_tombstone: 0,
            next_streamed_tombstone: 0,
            previous: None,
            waiting: Vec::new(),
            waiting_entries: Vec::new(),
            upcoming: None,
            row: Row::default(),
            inherited: VecDeque::new(),
            past: None,
            spare: Row::default(),
            alive: false,
            overlay: None,
            reverted: Vec::new(),
            has_hidden: false,
            damage: None,
            previous_change: None,
            shards: Shards::default(),
            last_streamed: None,
            unsettled: None,
            applied: 0,
            held: 0,
            skipped_values: 0,
            taken_out: 0,
            findings: None,
            census: None,
            trace: None,
        }
    }

    /// Takes the key's next page.
    pub fn page(&mut self, page: &[u8], emit: &mut Emit) -> Result<()> {
        let Some(loads) = &mut self.loads else { return self.merged_page(page, emit) };
        let mut merged = Vec::with_capacity(page.len());
        loads.page(page, &mut merged)?;
        self.merged_page(&merged, emit)
    }

    /// Puts a key's whole timeline in the order that `merged_page`, `give` and `take_over` need.
    pub fn merge<'t>(&mut self, timeline: &'t [u8]) -> Result<Cow<'t, [u8]>> {
        let Some(loads) = &mut self.loads else { return Ok(timeline.into()) };
        let mut merged = Vec::with_capacity(timeline.len());
        loads.page(timeline, &mut merged)?;
        loads.finish(&mut merged);
        Ok(merged.into())
    }

    pub fn merged_page(&mut self, page: &[u8], emit: &mut Emit) -> Result<()> {
        let mut page = Unpacker(page);
        while !page.is_empty() {
            let entry = Entry::unpack(&mut page)?;
            if self.counts(&entry) {
                self.entry(&entry, self.table_view.tombstones.len(), emit)?;
            }
        }
        Ok(())
    }

    /// Ends the key, and makes ready for the next.
    pub fn finish(&mut self, emit: &mut Emit) -> Result<()> {
        let table_view = self.table_view;
        let rest = self.merge(&[])?;
        self.merged_page(&rest, emit)?;
        self.upcoming = None;
        for place in self.next_tombstone..table_view.tombstones.len() {
            if !self.has_row() && self.waiting.is_empty() {
                break;
            }
            self.pass(place, None, emit)?;
        }
        self.release(None, emit)?;
        self.settle(emit)?;
        self.zipper.finish(emit)?;
        self.filter.next_key();
        self.findings = self.damage.take().map(|damage| Findings {
            damage,
            source: self.alive.then(|| self.row.clone()),
            shown: self.shown().cloned(),
            holder: self.holder(),
        });
        (self.overlay, self.previous_change, self.has_hidden) = (None, None, false);
        self.reverted.clear();
        self.census.iter_mut().for_each(Census::next_key);
        (self.next_tombstone, self.next_streamed_tombstone) = (0, 0);
        (self.previous, self.last_streamed, self.alive) = (None, None, false);
        self.shards.clear();
        Ok(())
    }

    /// In the source, or in the history.
    #[inline]
    fn has_row(&self) -> bool {
        self.alive || self.overlay.is_some()
    }

    #[inline]
    fn shown(&self) -> Option<&Row> {
        self.overlay.as_ref().map_or(self.alive.then_some(&self.row), |it| it.shown.as_ref())
    }

    fn holder(&self) -> &'a str {
        let last = self.previous_change.and_then(|(_, shard)| shard);
        let current = self.shards.current().filter(|_| self.table_view.is_sharded);
        current.or(last).unwrap_or(&self.table_view.name)
    }

    #[inline]
    fn counts(&self, entry: &Entry) -> bool {
        entry.stands_at(self.horizon) && !self.table_view.is_strangers(entry.layout)
    }

    /// It comes before the range tombstone at `limit`.
    fn entry(&mut self, entry: &Entry, limit: usize, emit: &mut Emit) -> Result<()> {
        if self.trace.as_mut().is_some_and(|trace| trace.sets_aside(entry)) {
            return Ok(());
        }
        if !entry.is_loaded() {
            self.last_streamed = self.last_streamed.max(Some(entry.serial));
        } else if entry.change.marks().has(Marks::HEALS) && self.last_streamed > Some(entry.serial)
        {
            // What looked like a difference was a change on its way.
            return Ok(());
        }
        let (table_view, order_key) = (self.table_view, OrderKey::from(entry));
        let (tombstones, source) =
            (&table_view.tombstones[..limit], table_view.source(entry.layout));
        let precedes =
            |tombstone: &RangeTombstone| tombstone.order_key.precedes(&order_key, table_view.skew);
        self.census.iter_mut().for_each(|census| census.see(table_view, entry));
        self.approach(entry);
        if self.previous.is_none() && self.inherited.is_empty() {
            // With no row to delete, a range tombstone matters only if time cannot fall below its.
            let earlier = &tombstones[..tombstones.partition_point(precedes)];
            let is_past = |tombstone: &RangeTombstone| tombstone.order_key.time <= entry.effective;
            let last_past = earlier.iter().rposition(is_past).unwrap_or(0);
            self.next_tombstone = self.next_tombstone.max(last_past);
            self.previous = Some((source, 0));
        }
        for (place, tombstone) in tombstones.iter().enumerate().skip(self.next_tombstone) {
            let OrderKey { time, loaded, .. } = tombstone.order_key;
            if precedes(tombstone) {
                self.pass(place, Some(entry), emit)?;
            } else if !loaded || entry.is_loaded() || time - entry.effective > LONGEST_WAIT {
                break;
            }
        }
        self.inherit_through(entry.effective, emit)?;
        self.previous = Some((source, entry.confirmed));

        let moment = Moment {
            time: entry.change.time,
            is_tombstone: false,
            echo: entry.echo,
            ..Moment::from(&order_key)
        };
        self.take(moment, table_view.columns.era(&order_key), Cause::Entry(entry), emit)
    }

    #[inline]
    fn approach(&mut self, entry: &Entry) {
        let time = entry.effective.min(entry.change.time);
        self.upcoming = (!entry.is_loaded()).then_some((time, entry.serial));
    }

    /// Passes the range tombstone at this place, on the way to `next`.
    fn pass(&mut self, place: usize, next: Option<&Entry>, emit: &mut Emit) -> Result<()> {
        let (table_view, tombstone) = (self.table_view, &self.table_view.tombstones[place]);
        self.next_tombstone += usize::from(place == self.next_tombstone);
        if !tombstone.order_key.loaded {
            if place < self.next_streamed_tombstone {
                return Ok(());
            }
            self.next_streamed_tombstone = place + 1;
        }
        let Some(entry) = next.filter(|entry| tombstone.brought(entry)) else {
            return self.tombstone(tombstone, emit);
        };
        if let Some(census) = &mut self.census {
            let is_open = self.waiting.last().map_or(self.alive, |last| !last.moment.is_tombstone);
            let is_own =
                tombstone.shard.as_ref().is_none_or(|own| own == table_view.source(entry.layout));
            census.brought +=
                u64::from(is_open && is_own && census.serial == tombstone.order_key.serial);
        }
        Ok(())
    }

    fn tombstone(&mut self, tombstone: &'a RangeTombstone, emit: &mut Emit) -> Result<()> {
        let RangeTombstone { order_key, kind, .. } = tombstone;
        let acts = tombstone.closes || matches!(kind, Kind::Schema | Kind::Rename);
        self.inherit_through(order_key.time, emit)?;
        let is_confirmed = self.previous.is_some_and(|(_, seen)| tombstone.is_confirmed(seen));
        if !acts || is_confirmed || !self.is_in(tombstone) {
            return Ok(());
        }
        self.take(
            order_key.into(),
            self.table_view.columns.era(order_key),
            Cause::Tombstone(tombstone),
            emit,
        )?;
        // Whatever has the name next is another table.
        if matches!(kind, Kind::Handover | Kind::Drop) && !self.has_row() {
            self.past.iter_mut().for_each(Vec::clear);
        }
        Ok(())
    }

    /// Whether the key has had a row in the shard that the range tombstone is for.
    fn is_in(&self, tombstone: &RangeTombstone) -> bool {
        self.previous.is_some_and(|(source, _)| {
            // A file does not say which shard its rows are from, and every shard converts alike.
            let converts_loaded = tombstone.kind == Kind::Schema && source == self.table_view.name;
            let is_its = |shard: &String| shard == source || self.shards.holds(shard);
            converts_loaded || tombstone.shard.as_ref().is_none_or(is_its)
        })
    }

    fn take(
        &mut self,
        moment: Moment,
        era: Era,
        cause: Cause<'a, '_>,
        emit: &mut Emit,
    ) -> Result<()> {
        if !self.filter.is_newcomer(&moment) {
            if moment.snapshot {
                self.wait(moment, era, cause);
                return Ok(());
            }
            self.release(Some(moment), emit)?;
        }
        self.apply(&moment, era, cause, emit)
    }

    fn wait(&mut self, moment: Moment, era: Era, cause: Cause<'a, '_>) {
        let tombstone = if let Cause::Tombstone(it) = cause { Some(it) } else { None };
        self.waiting.push(Waiting { moment, era, tombstone });
        if let Cause::Entry(entry) = cause {
            entry.pack(&mut self.waiting_entries);
        }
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
        let next = successor.filter(|it| it.streamed).map(|it| (it.time, it.serial));
        let beyond = self.upcoming.filter(|beyond| next.is_some_and(|next| beyond.1 < next.1));
        let mut earliest = [next, beyond];
        for Waiting { moment, .. } in waiting.iter_mut().rev() {
            moment.pulled = earliest.map(|pull| pull.filter(|&(time, _)| time < moment.time));
            earliest = moment.pulled.map(|pull| pull.or(Some((moment.time, moment.serial))));
            // Once the table event has come, what lies behind it no longer counts.
            let time = moment.pulled[0].map_or(moment.time, |(time, _)| time);
            moment.pulled = match beyond.and(next) {
                Some((_, serial)) => [Some((time, serial)), moment.pulled[1]],
                None => [moment.pulled[0], None],
            };
        }
        let mut rows = entries(&packed);
        for Waiting { moment, era, tombstone } in waiting.drain(..) {
            let entry = if tombstone.is_some() { None } else { rows.next().transpose()? };
            let Some(cause) = entry.as_ref().map(Cause::Entry).or(tombstone.map(Cause::Tombstone))
            else {
                continue;
            };
            if load.is_some_and(|load| load.time < moment.time_before(u64::MAX)) {
                self.wait(moment, era, cause);
            } else {
                self.apply(&moment, era, cause, emit)?;
            }
        }
        drop(rows);
        if self.waiting.is_empty() {
            packed.clear();
            (self.waiting, self.waiting_entries) = (waiting, packed);
        }
        Ok(())
    }
}
