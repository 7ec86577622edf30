//! Everything about a table that folding or placing its changes needs, worked out once.
//!
//! ```text
//! stored   two layouts, RENAME COLUMN city TO town, a TRUNCATE, a rewind
//! view     both layouts' cells mapped to `town`, one range tombstone, a filter that hides what is held
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::entry::Entry;
use super::order::key::OrderKey;
use super::reverts::Rule;
use super::tombstone::{RangeTombstone, conversions};
use super::visibility::{self, Hold};
use crate::catalog::columns::{Columns, Era};
use crate::catalog::inheritance::{Carried, Inheritance};
use crate::catalog::lineage::{Givers, Lineage, Link, Side, Step, closes_rows};
use crate::catalog::secrecy::Secrecy;
use crate::catalog::servers::strangers;
use crate::model::cell::Token;
use crate::model::change::Op;
use crate::model::row::Row;
use crate::model::time::{Micros, Zone};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::table_event::Kind;
use crate::proto::{Dialect, Grain, Noted, Table, TableOptions, step};

pub struct TableView {
    pub name: String,
    /// The id that its timelines are stored under.
    pub table: u32,
    pub grain: Grain,
    pub zone: Zone,
    pub skew: Micros,
    pub columns: Columns,
    pub secrecy: Secrecy,
    pub holds: Vec<Hold>,
    pub reverts: Vec<Rule>,
    /// Some member of its lineage has a revert or a column skip.
    pub has_rules: bool,
    /// The sequence of a revert whose damage the folds note.
    pub watched: Option<u64>,
    pub has_loads: bool,
    pub covered: Option<Micros>,
    pub complete: Option<Micros>,
    /// Changes up to this source time may have been forgotten, under any of its names.
    pub thinned: Option<Micros>,
    /// The versions that ended by this time have been removed.
    pub horizon: Option<Micros>,
    pub tombstones: Vec<RangeTombstone>,
    /// Several source tables feed it.
    pub is_sharded: bool,
    /// The layouts that a second server has sent for a table of the same name.
    strangers: Vec<u32>,
    /// For each of the table's settings, the serial it holds from and the columns it ignores.
    ignored: Vec<(u64, Vec<bool>)>,

    /// The other members of its lineage, and the renames between them all.
    pub givers: Vec<TableView>,
    pub renames: Vec<Rename>,
    pub steps: Vec<Step>,
}

/// A link whose sides are places in the views' range tombstones.
pub struct Rename {
    pub link: Link,
    pub carried: Carried,
}

impl Table {
    /// The deltas no longer hold all its changes up to this source time.
    pub fn expired(&self) -> Option<Micros> {
        self.thinned.max(self.expiries.last().map(|expiry| expiry.newest))
    }

    /// Only what decides the versions that its changes give.
    pub fn essence(&self) -> Table {
        let mut table = self.clone();
        (table.thinned, table.complete, table.warnings, table.partitions) = Default::default();
        (table.expiries, table.doubts, table.dismissed, table.audited) = Default::default();
        (table.loading, table.rebuilds, table.absences) = Default::default();
        let strangers = strangers(self);
        for seen in &mut table.layouts {
            seen.producers.clear();
            seen.newest = strangers.iter().any(|it| it.sent(&seen.layout)).then_some(0);
        }
        table
    }

    /// When the server that a snapshot was taken from took over from another, and was replaced.
    fn log_of(&self, Noted { event, replaces, .. }: &Noted) -> (Micros, Micros) {
        if event.kind() != Kind::SnapshotEnd {
            return (Micros::MIN, Micros::MAX);
        }
        let own = self.layouts.iter().filter(|seen| seen.layout.source == event.source);
        let mut servers = Vec::from_iter(own.flat_map(|seen| &seen.servers));
        servers.sort_by_key(|it| it.oldest);
        let mut seen = HashSet::new();
        servers.retain(|it| seen.insert(it.server));
        let next = servers.iter().skip(1).take_while(|it| it.oldest <= event.time).count() + 1;
        let began = |nth: usize| servers.get(nth).map_or(Micros::MAX, |it| it.oldest);
        match replaces.is_some() && *replaces == servers.get(next - 1).map(|it| it.server) {
            // Its server had logged nothing yet, or goes by the same id.
            true => (event.time, began(next + 1)),
            false => (if next > 1 { began(next - 1) } else { Micros::MIN }, began(next)),
        }
    }

    /// The table without its open hold.
    pub fn released(&self) -> Table {
        let mut table = self.clone();
        while table.steps.pop_if(|it| matches!(it.kind, Some(step::Kind::Rewind(_)))).is_some() {}
        table
    }
}

impl TableView {
    /// The table as readers see it: without what a hold keeps back.
    pub fn reading(table: &Table, givers: &Givers) -> TableView {
        let closes = |noted: &Noted| noted.verdict.is_none() || noted.verdict() == Verdict::Close;
        TableView::new(table, givers, visibility::open_hold(table), closes)
    }

    /// The table as the source has it, by which new changes are placed.
    pub fn writing(table: &Table, givers: &Givers) -> TableView {
        TableView::new(table, givers, None, |_| true)
    }

    /// The table with no rewind, skip or revert: the source as it is.
    pub fn of_source(table: &Table, givers: &Givers) -> TableView {
        let mut givers = givers.clone();
        let reverted = givers.values_mut().filter(|giver| !giver.reverts.is_empty());
        reverted.for_each(|giver| Arc::make_mut(giver).reverts.clear());
        TableView::reading(
            &Table { steps: Vec::new(), reverts: Vec::new(), ..table.clone() },
            &givers,
        )
    }

    pub fn watching(mut self, sequence: u64) -> TableView {
        self.watched = Some(sequence);
        self.givers.iter_mut().for_each(|giver| giver.watched = Some(sequence));
        self
    }

    fn new(
        table: &Table,
        givers: &Givers,
        hold: Option<Hold>,
        counts: impl Fn(&Noted) -> bool,
    ) -> TableView {
        let lineage = Lineage::of(table, givers);
        let Inheritance { columns, carried } = Inheritance::of(&lineage, |time, serial| {
            hold.as_ref().is_none_or(|hold| time <= hold.to && serial < hold.since)
        });
        let mut views = Vec::from_iter(
            lineage.members.iter().zip(columns).map(|(table, it)| TableView::alone(table, it)),
        );
        // A hold is on a name, and keeps nothing back from the table's later names.
        views[1..].iter_mut().for_each(|view| drop(view.holds.pop_if(|it| it.end.is_none())));

        // What was done to a name while it had no rows is not done to the past that it takes on.
        let mut beginnings = vec![0; views.len()];
        for Link { heir, .. } in lineage.links.iter().filter(|link| link.carries_past) {
            beginnings[heir.member] = heir.tombstone;
        }
        let mut places = vec![Vec::new(); views.len()];
        for (member, table) in lineage.members.iter().enumerate() {
            let TableView { tombstones, columns, skew, reverts, .. } = &mut views[member];
            let strangers = strangers(table);
            let is_own = |noted: &Noted| !strangers.iter().any(|it| it.told(&noted.event));
            let converting = table.conversions.iter().filter(|it| is_own(it)).map(|noted| {
                let conversions = conversions(table, columns, noted);
                RangeTombstone { conversions, ..RangeTombstone::of(table, noted) }
            });
            let renaming = table.constraints.iter().filter(|it| it.event.kind() == Kind::Rename);
            let mut others = Vec::from_iter(converting.filter(|it| !it.conversions.is_empty()));
            for rename in renaming.map(|noted| RangeTombstone::of(table, noted)) {
                let earlier =
                    others.partition_point(|it| it.order_key.precedes(&rename.order_key, *skew));
                others.insert(earlier, rename);
            }
            let mut others = others.into_iter().peekable();
            for (index, noted) in table.tombstones.iter().enumerate() {
                let order_key = OrderKey::from(noted).in_log(table.log_of(noted));
                let is_earlier = |it: &RangeTombstone| it.order_key.precedes(&order_key, *skew);
                tombstones.extend(std::iter::from_fn(|| others.next_if(is_earlier)));
                places[member].push(tombstones.len());
                tombstones.extend(counts(noted).then(|| {
                    RangeTombstone {
                        order_key,
                        reverts: Vec::from_iter(
                            (0..reverts.len())
                                .filter(|&it| reverts[it].revert.selects_event(&noted.event)),
                        ),
                        closes: match noted.event.kind() {
                            _ if !is_own(noted) => false,
                            kind if index < beginnings[member] => kind == Kind::FullLoad,
                            Kind::Handover => closes_rows(table, index, givers),
                            kind => kind != Kind::Takeover,
                        },
                        ..RangeTombstone::of(table, noted)
                    }
                }));
            }
            tombstones.extend(others);
        }
        let has_rules = views.iter().any(|view| view.has_rules);
        views.iter_mut().for_each(|view| view.has_rules = has_rules);
        let place = |side: Side| Side { tombstone: places[side.member][side.tombstone], ..side };
        let renames = lineage.links.iter().zip(carried).map(|(link, carried)| {
            let link = Link { giver: place(link.giver), heir: place(link.heir), ..*link };
            Rename { link, carried }
        });
        let (renames, givers) = (renames.collect(), views.split_off(1));
        let thinned = lineage.members.iter().filter_map(|table| table.thinned).max();
        TableView { thinned, givers, renames, steps: lineage.steps, ..views.swap_remove(0) }
    }

    fn alone(table: &Table, (columns, secrecy): (Columns, Secrecy)) -> TableView {
        let ignored = table.option_history.iter().map(|since| {
            let TableOptions { ignore, exclude, .. } = &since.options;
            // What is excluded now opens no version in the past either, so a purge alters no read.
            (since.serial, columns.select(&[&ignore[..], exclude, &secrecy.excluded].concat()))
        });
        let (ignored, holds) = (ignored.collect(), visibility::holds(&table.steps));
        let strangers = strangers(table);
        let strangers_layouts = (0..)
            .zip(&table.layouts)
            .filter(|(_, seen)| strangers.iter().any(|it| it.sent(&seen.layout)));
        let zone = Zone::named(&table.spec.time_zone).unwrap_or(Zone::UTC);
        let reverts = table.reverts.iter().filter_map(|it| Rule::new(it, &columns, &zone));
        TableView {
            reverts: reverts.collect(),
            has_rules: !table.reverts.is_empty() || holds.iter().any(Hold::skips_columns),
            watched: None,
            name: table.name().into(),
            table: table.id,
            grain: table.spec.grain(),
            zone,
            skew: table.options().max_clock_skew,
            covered: visibility::covered_through(table, &holds),
            has_loads: table.layouts.iter().any(|seen| seen.layout.dialect() == Dialect::Mysql),
            complete: table.complete,
            thinned: table.thinned,
            horizon: table.horizon,
            ignored,
            holds,
            columns,
            secrecy,
            tombstones: Vec::new(),
            is_sharded: table.shards().len() > 1
                || table.constraints.iter().any(|it| it.event.kind() == Kind::Rename),
            strangers: strangers_layouts.map(|(place, _)| place).collect(),
            givers: Vec::new(),
            renames: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// Itself, and then its givers.
    pub fn members(&self) -> impl Iterator<Item = &TableView> + Clone {
        std::iter::once(self).chain(&self.givers)
    }

    /// For each column, whether the settings in force at `serial` ignore it.
    pub fn ignored(&self, serial: u64) -> &[bool] {
        let in_force = self.ignored.iter().rfind(|(since, _)| *since <= serial);
        &in_force.unwrap_or(&self.ignored[0]).1
    }

    /// Whether some rule may judge a change by those before it.
    pub fn looks_back(&self) -> bool {
        !self.holds.is_empty() || self.has_rules || self.has_loads || self.is_sharded
    }

    /// Whether it is a change from the log that leaves nothing to the changes before it.
    pub fn states_whole_row(&self, entry: &Entry) -> bool {
        let mapping = self.columns.mapping(entry.layout, self.columns.era(&entry.into()));
        entry.is_logged()
            && !entry.is_implied()
            && !self.is_strangers(entry.layout)
            && mapping.is_some_and(|mapping| mapping.unsent.is_empty())
            && entry.change.row.iter().all(|cell| cell.token != Token::Absent)
    }

    /// The row as an update's before image or a delete has it.
    pub fn found_by(&self, Entry { change, layout, .. }: &Entry, era: Era) -> Option<Row> {
        let before = change.before.or((change.op == Op::Delete).then(Default::default))?;
        Some(
            self.columns
                .mapping(*layout, era)?
                .row(self.columns.all.len(), before.over(change.row)),
        )
    }

    #[inline]
    pub fn is_strangers(&self, layout: u32) -> bool {
        self.strangers.contains(&layout)
    }

    /// Refuses a time of which `keep_history` has removed versions.
    pub fn check_reach(&self, time: Micros) -> Result<()> {
        let Some(horizon) = self.horizon.filter(|&horizon| time < horizon) else { return Ok(()) };
        bail!(
            "{} has no history before {}, as `keep_history` has removed it\nhint: nothing was \
             changed; give that day, or a later one",
            self.name,
            self.zone.day_of(horizon)
        )
    }

    pub fn is_held(&self) -> bool {
        self.holds.last().is_some_and(|hold| hold.end.is_none())
    }

    /// The source table that a layout came from.
    pub fn source(&self, layout: u32) -> &str {
        self.columns.layout(layout).map_or("", |layout| &layout.source)
    }

    pub fn same_day(&self, a: Micros, b: Micros) -> bool {
        self.zone.day_of(a) == self.zone.day_of(b)
    }
}
