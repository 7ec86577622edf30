//! The difference between two commits.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use anyhow::Result;

use super::address::row_id;
use super::message::{Digests, Messages, digest, marked};
use super::topic::Topic;
use super::unknown::unknown;
use crate::catalog::lineage::{Givers, Lineage};
use crate::deltas::Tip;
use crate::engine::Node;
use crate::error::is_damage;
use crate::proto::{Action, ChangelogMark, Reverted, Table, action};
use crate::read::View;
use crate::read::changed::ChangedKeys;
use crate::read::changes::{Scan, What};
use crate::store::Cursor;
use crate::zip::entry::{Entry, entries};
use crate::zip::order::key::OrderKey;
use crate::zip::table_view::TableView;

pub struct Step<'a> {
    view: &'a View<'a>,
    /// The serials at which the two commits end, and the givers then.
    horizons: [u64; 2],
    givers: [Givers; 2],
    tables: BTreeMap<&'a str, TableStep<'a>>,
    /// The keys that changes touched, by their table's place in `tables`.
    touched: ChangedKeys,
}

struct TableStep<'a> {
    /// `None` for a table that is new.
    before: Option<&'a Table>,
    after: &'a Table,
    place: u32,
    is_whole: bool,
}

/// Whether the same changes give the same versions under both.
fn folds_alike(a: (&Table, &Givers), b: (&Table, &Givers)) -> bool {
    let [a, b] = [a, b].map(|(table, givers)| Lineage::of(table, givers).members);
    a == b || a.iter().map(|it| it.essence()).eq(b.iter().map(|it| it.essence()))
}

impl<'a> Step<'a> {
    /// Fails with `Unknown` if either commit can no longer be folded.
    pub fn plan(
        node: &Node,
        view: &'a View<'a>,
        from: &'a ChangelogMark,
        to: &'a ChangelogMark,
    ) -> Result<Step<'a>> {
        let stored = view.catalog.ids();
        let mut all = [from, to].into_iter().flat_map(|it| it.tables.iter().chain(&it.givers));
        let live = |table: &Table| view.catalog.current(table);
        let is_gone = |table: &&Table| live(table).is_none();
        let gone = all.find(|table| !stored.contains(&table.id));
        if let Some(table) = gone.or(from.tables.iter().chain(&to.tables).find(is_gone)) {
            return Err(unknown(format!("{} was dropped or rebuilt", table.name().escape_debug())));
        }
        if view.catalog.progress.forgotten.iter().any(|it| it.sequence > from.sequence) {
            return Err(unknown("values that it was made from have been erased"));
        }
        let last = view.catalog.progress.sequence;
        if from.sequence >= to.sequence || to.sequence > last {
            return Err(unknown("it is ahead of the deltas"));
        }
        let givers = [from, to].map(|mark| {
            Givers::from_iter(mark.givers.iter().map(|it| (it.lasting_id(), Arc::new(it.clone()))))
        });
        let earlier: BTreeMap<u32, &Table> = from.tables.iter().map(|t| (t.id, t)).collect();
        let (mut tables, tmp) = (BTreeMap::new(), node.dir.tmp());
        let mut touched = ChangedKeys::new(&tmp, node.config.memory / 16);
        for (place, after) in (0..).zip(&to.tables) {
            let before = earlier.get(&after.id).copied();
            let mut is_whole = true;
            if let Some((before, state)) = before.zip(live(after)) {
                let changed = before.reverts.iter().chain(&after.reverts);
                let changed = Vec::from_iter(
                    changed.filter(|it| before.reverts.contains(it) != after.reverts.contains(it)),
                );
                let reverted = (!changed.is_empty())
                    .then(|| Table { reverts: after.reverts.clone(), ..before.clone() });
                is_whole = !folds_alike(
                    (reverted.as_ref().unwrap_or(before), &givers[0]),
                    (after, &givers[1]),
                );
                for Reverted { revert, .. } in changed {
                    let tables = [&**state];
                    Scan::new(view, &tables, (&tmp, node.config.memory / 4))
                        .selected(revert, &mut |found| match found.what {
                            What::Row(key, _) => touched.push(place, key),
                            What::Event(_) => {
                                is_whole = true;
                                Ok(())
                            }
                        })
                        .map_err(|error| match is_damage(&error) {
                            true => unknown("its deltas are gone"),
                            false => error,
                        })?;
                }
            }
            tables.insert(after.name(), TableStep { before, after, place, is_whole });
        }
        let kin = |table: &TableStep<'a>| Lineage::of(table.after, &givers[1]).members;
        // Thinning keeps the versions of the table as it is now, and of expired changes only.
        let thins_too_much = |action: &Action| {
            let before_serial = match &action.kind {
                Some(action::Kind::Thin(thin)) => thin.before_serial,
                Some(action::Kind::Trim(_)) => u64::MAX,
                _ => return false,
            };
            let live = view.catalog.tables.get(&action.table);
            let is_giver = givers[1].values().any(|giver| giver.name() == action.table);
            is_giver
                || tables.get(action.table.as_str()).zip(live).is_some_and(|(table, live)| {
                    before_serial > from.next_serial
                        || table.is_whole
                        || table.before.is_some_and(|it| it.reverts != table.after.reverts)
                        || !folds_alike((table.after, &givers[1]), (&live.table, &live.givers))
                })
        };
        let partial = tables.values().filter(|table| !table.is_whole);
        let read = touched.since(
            view.segments,
            partial.flat_map(|table| kin(table).into_iter().map(|it| (table.place, it))),
            (Tip::from(from), to.sequence, last),
            |actions| match actions.iter().any(thins_too_much) {
                true => Err(unknown("changes that it was made from have expired")),
                false => Ok(()),
            },
        );
        read.map_err(
            |error| if is_damage(&error) { unknown("its deltas are gone") } else { error },
        )?;
        Ok(Step { view, horizons: [from.next_serial, to.next_serial], givers, tables, touched })
    }

    pub fn is_empty(&self) -> bool {
        !self.tables.values().any(|table| table.is_whole || self.touched.has_table(table.place))
    }

    pub fn send(self, topic: &mut Topic, marks: bool) -> Result<()> {
        let Step { view, horizons, givers, tables, touched } = self;
        let viewed = tables.values().filter(|it| it.is_whole || touched.has_table(it.place));
        let viewed = viewed.map(|table| {
            let table_views =
                [(table.before.unwrap_or(table.after), &givers[0]), (table.after, &givers[1])]
                    .map(|(table, givers)| TableView::reading(table, givers));
            (table.place, (table, table_views))
        });
        let viewed: BTreeMap<_, _> = viewed.collect();
        for (table, table_views) in viewed.values().filter(|(table, _)| table.is_whole) {
            let mut differ = Differ::new(view, table, table_views, horizons, marks);
            while let Some(key) = differ.next_key()? {
                differ.send(&key, topic)?;
            }
        }
        let mut open = None;
        touched.batches(|place, keys| {
            if viewed[&place].0.is_whole {
                return Ok(());
            }
            open.take_if(|(last, _)| *last != place);
            let (_, differ) = open.get_or_insert_with(|| {
                let (table, table_views) = &viewed[&place];
                (place, Differ::new(view, table, table_views, horizons, marks))
            });
            differ.expect(keys);
            keys.iter().try_for_each(|key| differ.send(key, topic))
        })
    }
}

/// Folds one table's keys both ways.
struct Differ<'a> {
    table: &'a str,
    old: Option<Messages<'a>>,
    new: Messages<'a>,
    /// A second reading of `old`, for the values of removed versions.
    removed: Option<Messages<'a>>,
    /// For each of its names, the timelines, and the range tombstones and schema changes.
    members: Vec<(Cursor<'a>, Vec<OrderKey>)>,
    horizon: u64,
    skew: i64,
}

impl<'a> Differ<'a> {
    fn new(
        view: &'a View,
        &TableStep { before, after, .. }: &TableStep<'a>,
        [old, new]: &'a [TableView; 2],
        [from, to]: [u64; 2],
        marks: bool,
    ) -> Self {
        let earlier = || before.map(|_| Messages::new(view, old, from, marks));
        let members = old.members().filter(|_| before.is_some()).filter_map(|member| {
            let tombstones = member.tombstones.iter().map(|it| it.order_key);
            let events = Vec::from_iter(tombstones.chain(member.columns.changes.iter().copied()));
            (!events.is_empty()).then(|| (view.snapshot.timelines(member.table), events))
        });
        Differ {
            table: after.name(),
            old: earlier(),
            new: Messages::new(view, new, to, marks),
            removed: marks.then(earlier).flatten(),
            members: members.collect(),
            horizon: from,
            skew: old.skew,
        }
    }

    /// The old side has keys of its own if a rename is no longer followed.
    fn next_key(&self) -> Result<Option<Vec<u8>>> {
        let old = self.old.as_ref().map(|old| old.reader.key()).transpose()?.flatten();
        Ok(self.new.reader.key()?.into_iter().chain(old).min().map(<[u8]>::to_vec))
    }

    fn expect(&mut self, keys: &[Vec<u8>]) {
        let sides = self.old.iter_mut().chain(&mut self.removed).chain([&mut self.new]);
        sides.for_each(|side| side.reader.expect(keys));
        self.members.iter_mut().for_each(|(cursor, _)| cursor.expect(keys));
    }

    fn send(&mut self, key: &[u8], topic: &mut Topic) -> Result<()> {
        for member in 0..self.members.len() {
            if self.was_moved_past_an_event(member, key)? {
                return Err(unknown("a late change moved another past a TRUNCATE, a load or DDL"));
            }
        }
        let mut held = Digests::new();
        if let Some(old) = &mut self.old {
            old.each(key, |address, value| {
                held.insert(address, digest(value));
                Ok(())
            })?;
        }
        self.new.send_changed(key, &mut held, topic)?;
        let row = row_id(self.table, key);
        if let Some(removed) = self.removed.as_mut().filter(|_| !held.is_empty()) {
            removed.each(key, |address, value| match held.contains_key(&address) {
                true => topic.send(&row, &address, Some(&marked(value))),
                false => Ok(()),
            })?;
        }
        held.keys().try_for_each(|address| topic.send(&row, address, None))
    }

    /// A late change gives the entries that it displaces its own effective time. That is stored
    /// in place, so the earlier fold is lost if their order among the table's events hung on it.
    fn was_moved_past_an_event(&mut self, member: usize, key: &[u8]) -> Result<bool> {
        let (timelines, events) = &mut self.members[member];
        timelines.advance_to(key);
        if timelines.key()? != Some(key) {
            return Ok(false);
        }
        let depends_on_time = |entry: &Entry| {
            let (own, order_key) = (entry.change.time, OrderKey::from(entry));
            events.iter().any(|event| {
                let precedes_at = |time| {
                    let mut then = order_key;
                    then.time = time;
                    event.precedes(&then, self.skew)
                };
                let nearest = event.time.clamp(own.min(order_key.time), own.max(order_key.time));
                [own, nearest]
                    .into_iter()
                    .any(|time| precedes_at(time) != precedes_at(order_key.time))
            })
        };
        let (mut moved_to, mut arrived_at) = (BTreeSet::new(), BTreeSet::new());
        timelines.pages(|_, page| {
            for entry in entries(page.entries) {
                let entry = entry?;
                if entry.serial >= self.horizon {
                    arrived_at.insert(entry.effective);
                } else if entry.is_moved() && depends_on_time(&entry) {
                    moved_to.insert(entry.effective);
                }
            }
            Ok(())
        })?;
        Ok(!moved_to.is_disjoint(&arrived_at))
    }
}
