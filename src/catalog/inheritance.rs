//! The columns of each table in a lineage, and which become which at a rename.
//!
//! A new name goes on with its giver's columns, dropped ones included. In a swap, the name keeps
//! its own, and the giver's go on from those that are called the same.

use std::slice::Iter;

use super::columns::labels::{Labels, Present};
use super::columns::{Columns, Era};
use super::lineage::{Lineage, Step, same_name};
use super::secrecy::Secrecy;
use crate::model::time::{Micros, Zone};
use crate::model::value::KeptValue;
use crate::proto::table_event::Kind;
use crate::proto::{Noted, SeenLayout, Table};
use crate::zip::order::key::OrderKey;

pub struct Inheritance {
    /// For each member, with what it keeps secret.
    pub columns: Vec<(Columns, Secrecy)>,
    /// For each link.
    pub carried: Vec<Carried>,
}

pub struct Carried {
    /// The giver's columns, each with the heir's that it becomes.
    pub columns: Vec<(usize, usize)>,
    /// What the giver's rows read in the columns that were added after they were stored.
    pub defaults: Vec<(usize, KeptValue)>,
}

/// A table's columns as far as its DDL has been followed.
#[derive(Clone)]
struct Draft<'t> {
    labels: Labels,
    unread: Iter<'t, Noted>,
    layouts: Vec<&'t SeenLayout>,
    secrecy: Secrecy,
    /// When the last table before this one gave up the name.
    freed: Option<OrderKey>,
    /// The place of the takeover that brought its past, before which the name had no table.
    begins: usize,
    /// From this time on, a CREATE TABLE puts a new table in the place of one that has gone.
    reused: Option<Micros>,
}

/// A table's columns at a handover.
#[derive(Default)]
struct Parcel<'t> {
    /// The whole draft, if the past comes along.
    past: Option<Draft<'t>>,
    present: Vec<Present>,
    /// Also by their names then.
    secrets: Secrecy,
    /// The giver's, and the heir's once it has taken them.
    eras: (Era, Era),
}

impl<'t> Draft<'t> {
    fn new(table: &'t Table) -> Self {
        let zone = Zone::named(&table.options().source_time_zone).unwrap_or(Zone::UTC);
        let mut events = table.tombstones.iter().map(|it| &it.event);
        let gone = events.find(|it| matches!(it.kind(), Kind::Drop | Kind::Handover));
        Draft {
            reused: gone.filter(|_| !table.options().merges()).map(|it| it.time),
            labels: Labels::new(zone),
            unread: table.schema_changes.iter(),
            layouts: table.layouts.iter().collect(),
            secrecy: Secrecy::of(table.options()),
            freed: None,
            begins: 0,
        }
    }

    fn read_while(&mut self, is_due: impl Fn(&Noted) -> bool, is_visible: impl Fn(&Noted) -> bool) {
        while let Some(change) = self.unread.as_slice().first().filter(|&it| is_due(it)) {
            self.unread.next();
            if change.event.snapshot || is_visible(change) {
                let event = &change.event;
                self.labels.follow(change);
                let is_defined =
                    event.creates() && !event.snapshot && !event.alterations.is_empty();
                if is_defined && self.reused.is_some_and(|since| since <= event.time) {
                    self.labels.drop_unmentioned();
                }
            }
        }
    }
}

impl Inheritance {
    /// `visible` tells by its time and serial whether a reader sees something.
    pub fn of(lineage: &Lineage, visible: impl Fn(Micros, u64) -> bool) -> Inheritance {
        let is_visible = |noted: &Noted| visible(noted.event.time, noted.serial);
        let mut drafts = Vec::from_iter(lineage.members.iter().map(|table| Draft::new(table)));
        let mut parcels = Vec::from_iter(lineage.links.iter().map(|_| Parcel::default()));
        for &step in &lineage.steps {
            let (Step::Give(index) | Step::Take(index)) = step;
            let (link, parcel) = (lineage.links[index], &mut parcels[index]);
            let side = if let Step::Give(_) = step { link.giver } else { link.heir };
            let (draft, event) = (&mut drafts[side.member], lineage.event(side));
            let (at, skew) = (OrderKey::from(event), lineage.members[0].options().max_clock_skew);
            if let Step::Give(_) = step {
                draft.read_while(|it| OrderKey::from(it).precedes(&at, skew), is_visible);
                let is_earlier = |seen: &&SeenLayout| seen.oldest <= at.time;
                let mut layouts = Vec::from_iter(draft.layouts.iter().copied().filter(is_earlier));
                if layouts.is_empty() {
                    // The rename waited for the table's first rows.
                    layouts.extend(draft.layouts.first());
                }
                let mut earlier =
                    lineage.members[side.member].tombstones[draft.begins..side.tombstone].iter();
                let freed =
                    earlier.rfind(|it| matches!(it.event.kind(), Kind::Drop | Kind::Handover));
                draft.freed = freed.map(OrderKey::from).or(draft.freed);
                parcel.present =
                    draft.labels.present(&layouts, draft.freed.map(|it| (it, skew)), at.time);
                // Once it is dropped, its settings could no longer be changed.
                if !lineage.members[side.member].is_dropped() {
                    parcel.secrets = draft.secrecy.with(|names| {
                        let renamed = draft.labels.all.iter().zip(draft.labels.select(names));
                        renamed.filter(|(_, is)| *is).map(|(it, _)| it.name.clone()).collect()
                    });
                }
                parcel.eras.0 = draft.labels.last_era();
                parcel.past = link.carries_past.then(|| Draft { layouts, ..draft.clone() });
                continue;
            }
            draft.read_while(|it| !at.precedes(&it.into(), skew), is_visible);
            if let Some(past) = &parcel.past {
                (draft.labels, draft.freed, draft.begins) =
                    (past.labels.clone(), past.freed, side.tombstone);
                draft.layouts.extend(&past.layouts);
            } else if is_visible(event) {
                let earlier = draft.layouts.iter().filter(|seen| seen.oldest < at.time);
                let sent = earlier.flat_map(|seen| &seen.layout.columns);
                let was_sent = |name: &str| sent.clone().any(|it| same_name(&it.name, name));
                draft.labels.swap_in(at, &parcel.present, was_sent);
            }
            let key = &lineage.members[side.member].spec.key;
            draft.secrecy.add(&parcel.secrets, key);
            parcel.eras.1 = draft.labels.last_era();
        }

        drafts.iter_mut().for_each(|draft| draft.read_while(|_| true, is_visible));
        // The rows that have come from its givers show digests too.
        let hashed = drafts[0].labels.all_names(&drafts[0].secrecy.hashed);
        let fingerprint = lineage.members.iter().find_map(|table| table.options().hash_key);
        let finish = |(mut draft, table): (Draft, &&Table)| {
            let layouts = draft.layouts.iter().map(|&it| (it, visible(it.oldest, it.first_serial)));
            let (mut options, layouts) = (table.options().clone(), Vec::from_iter(layouts));
            if table.id != lineage.members[0].id {
                draft.secrecy.add(&Secrecy { hashed: hashed.clone(), ..Secrecy::default() }, &[]);
            }
            options.inherit(&draft.secrecy, &[], fingerprint);
            (Columns::new(draft.labels, &layouts, &table.spec, &options), draft.secrecy)
        };
        let columns = Vec::from_iter(drafts.into_iter().zip(&lineage.members).map(finish));
        let carried = lineage.links.iter().zip(parcels).map(|(link, parcel)| {
            let [giver, heir] = [link.giver, link.heir].map(|side| &columns[side.member].0);
            Carried { columns: parcel.pair(giver, heir), defaults: parcel.defaults(giver) }
        });
        Inheritance { carried: carried.collect(), columns }
    }
}

impl Parcel<'_> {
    fn defaults(&self, giver: &Columns) -> Vec<(usize, KeptValue)> {
        let added = self.present.iter().filter(|it| it.is_sure && it.column.added);
        let defaults = added.filter_map(|Present { column, .. }| {
            let value = column.value_by_default(self.eras.0).into();
            Some((giver.bearer(&column.name, self.eras.0)?, value))
        });
        defaults.collect()
    }

    fn pair(&self, giver: &Columns, heir: &Columns) -> Vec<(usize, usize)> {
        let Some(past) = &self.past else {
            let by_name = |Present { column, .. }: &Present| {
                let name = &column.name;
                giver.bearer(name, self.eras.0).zip(heir.bearer(name, self.eras.1))
            };
            return self.present.iter().filter_map(by_name).collect();
        };
        // The columns that DDL had named by then have one index in both.
        let pairs = giver.all.iter().enumerate().filter_map(|(index, column)| {
            let (name, ..) = column.spans().next()?;
            let is_shared = index < past.labels.all.len();
            Some((index, if is_shared { index } else { heir.bearer(name, 0)? }))
        });
        pairs.collect()
    }
}
