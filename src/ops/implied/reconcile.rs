//! Makes one key's stored implied changes what its states and their causes now call for.

use std::collections::{HashMap, hash_map};

use anyhow::Result;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::causes::Causes;
use super::plan::Plan;
use super::slots::{self, Part};
use crate::model::cell::{Cells, Differences};
use crate::model::change::{Change, Op};
use crate::model::key;
use crate::model::packed::Malformed;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::{Marks, Transaction};
use crate::model::value::Value;
use crate::ops::stating::{Stated, Stater};
use crate::proto::{Marker, TableEvent, table_event};
use crate::read::View;
use crate::store::{Index, keys};
use crate::zip::entry::{Entry, entries};
use crate::zip::fold::Trace;
use crate::zip::implied::{Cause, Effect, Implied, Rules};

/// Stands for the topic of an implied change, and of a doubt about one.
pub const IMPLIED: &str = "implied";

pub struct Reconciler<'p> {
    pub view: &'p View<'p>,
    pub plan: &'p Plan<'p>,
    pub stater: Stater,
    /// By source table, era and key prefix.
    pub layouts: HashMap<(String, usize, Vec<u8>), Stated>,
}

/// An implied change as it is stored, and for a move, its insert.
struct Wanted {
    layouts: [(String, usize, Vec<u8>); 2],
    change: Vec<u8>,
    insert: Option<(Vec<u8>, Vec<u8>)>,
    /// The table that has the text of its GTID.
    texts: u32,
}

fn packed(change: Change, transaction: Transaction, other_key: &[u8]) -> Vec<u8> {
    let (mut told, mut packed) = (Vec::new(), Vec::new());
    transaction.pack(&mut told);
    told.extend_from_slice(other_key);
    Change { transaction: &told, ..change }.pack(&mut packed);
    packed
}

impl Reconciler<'_> {
    pub fn key(&mut self, index: &mut Index, key: &[u8], trace: Trace) -> Result<()> {
        let (plan, table) = (self.plan, &self.plan.state.table);
        let (view, later) = (plan.view(), plan.key_of(key));
        let key_columns =
            Vec::from_iter(table.key_columns(&view.columns, later).into_iter().flatten());
        let mut rules =
            Rules { key_columns: &key_columns, skew: view.skew, doubts: Vec::new(), reached: None };
        let finder = Causes { view: self.view, plan };
        let mut known: HashMap<(usize, Vec<u8>), Vec<Cause>> = HashMap::new();
        let implied = rules.imply(&trace.states, &mut |source, row| {
            let mut causes = finder.key_changes(source, later);
            for (place, link) in plan.links.iter().enumerate() {
                let value = slots::value(link.columns.iter().map(|&id| row.get(id)));
                let Some(value) = value.filter(|_| plan.reaches(link.constraint.child, source))
                else {
                    continue;
                };
                causes.extend_from_slice(match known.entry((place, value.clone())) {
                    hash_map::Entry::Occupied(it) => it.into_mut(),
                    hash_map::Entry::Vacant(it) => {
                        it.insert(finder.removals(index, link, &value, &trace)?)
                    }
                });
            }
            Ok(causes)
        })?;
        for (place, value) in known.keys() {
            let slot = slots::slot(plan.links[*place].id, value);
            index.set(Part::Child.key(table.id, Some(slot), key), &())?;
        }
        let mut wanted = Vec::new();
        for implied in &implied {
            match self.wanted(key, implied) {
                Ok(it) => wanted.push(it),
                Err(doubt) => rules.doubts.push((implied.cause.at.time, doubt)),
            }
        }

        let stored = trace
            .implied
            .iter()
            .map(|(after, packed)| Ok((*after, entries(packed).next().ok_or(Malformed)??)));
        let stored: Vec<(u64, Entry)> = stored.collect::<Result<_, Malformed>>()?;
        let is_right = |((after, entry), wanted): &(&(u64, Entry), &Wanted)| {
            entry.packed == wanted.change
                && *after == entry.change.transaction().follows
                && view.columns.layout(entry.layout)
                    == Some(&self.layouts[&wanted.layouts[0]].layout)
        };
        let right = stored.iter().zip(&wanted).take_while(is_right).count();
        stored[right..].iter().try_for_each(|(_, entry)| self.withdraw(key, entry))?;
        wanted[right..].iter().try_for_each(|wanted| self.state(key, wanted))?;

        // A later change can show that a cascade never happened, until one has come.
        let last = rules.reached.max(rules.doubts.last().map(|it| it.0));
        let next = |last| trace.states.iter().filter_map(|it| it.at).find(|at| at.time > last);
        let until = last.map(|last| next(last).map_or(Micros::MAX, |at| at.time + view.skew));
        self.mark(index, key, until, rules.doubts.pop())
    }

    /// The error is a doubt.
    fn wanted(&mut self, key: &[u8], implied: &Implied) -> Result<Wanted, String> {
        let Implied { cause, anchor, source, before, after } = implied;
        let (plan, columns) = (self.plan, &self.plan.view().columns);
        let (marks, later) = match &cause.effect {
            Effect::Rekey { to, .. } => (Marks::NEW_KEY, to.as_ref()),
            _ => (Marks::CASCADE, plan.key_of(key)),
        };
        let layouts = [plan.key_of(key), later].map(|later| {
            let id = (source.clone(), columns.era(&cause.at), key::prefix(later));
            let kin = || self.view.catalog.kin(&plan.state.table);
            self.layouts
                .entry(id.clone())
                .or_insert_with(|| Stated::new(&kin(), columns, source, id.1, later));
            id
        });
        let key_columns = plan.state.table.key_columns(columns, later);
        let moves = marks == Marks::NEW_KEY
            || cause.columns.iter().any(|&id| key_columns.contains(&Some(id)));
        let new_key = |row: &Row| {
            let part = |id: &Option<usize>| match *id {
                Some(id) if row.is_absent(id) => columns.all[id].value_by_default(layouts[1].1),
                Some(id) => row.get(id),
                None => Value::NULL,
            };
            let new_key = slots::value(key_columns.iter().map(part))
                .map(|own| [key::prefix(later), own].concat());
            new_key
                .ok_or("the primary key changed to columns that some rows have no known value in")
        };
        let [old, new] = layouts.each_ref().map(|id| &self.layouts[id]);
        let (time, position) = (cause.at.time, cause.at.place.position);
        let change = |op, row, before| Change {
            op,
            time,
            position,
            transaction: &[],
            row: Cells(row),
            before,
        };
        let told = |marks, follows| Transaction { marks, follows, ..cause.transaction };
        let old_cells = old.cells(before);
        let (change, insert) = match after {
            None => (packed(change(Op::Delete, &old_cells, None), told(marks, *anchor), &[]), None),
            Some(after) if moves => {
                let (to, cells, marks) =
                    (new_key(after)?, new.cells(after), marks.and(Marks::MOVES_KEY));
                let insert = packed(
                    change(Op::Insert, &cells, None),
                    told(marks, anchor ^ xxh3_64(key)),
                    key,
                );
                (
                    packed(change(Op::Delete, &old_cells, None), told(marks, *anchor), &to),
                    Some((to, insert)),
                )
            }
            Some(after) => {
                let (cells, before) = (new.cells(after), new.differences(before, after));
                (
                    packed(
                        change(Op::Update, &cells, Some(Differences(&before))),
                        told(marks, *anchor),
                        &[],
                    ),
                    None,
                )
            }
        };
        Ok(Wanted { layouts, change, insert, texts: cause.table })
    }

    fn state(&mut self, key: &[u8], wanted: &Wanted) -> Result<()> {
        let insert = wanted.insert.as_ref().map(|(key, change)| (&key[..], change));
        for ((key, packed), layout) in
            [(key, &wanted.change)].into_iter().chain(insert).zip(&wanted.layouts)
        {
            let change = Change::unpack(packed)?;
            let feed = self.stater.change(&self.layouts[layout].layout, key, &change);
            let text = |hash| self.view.snapshot.get(&keys::text(wanted.texts, hash)).ok()?;
            self.stater.builder.texts(feed, &change, text);
        }
        Ok(())
    }

    fn withdraw(&mut self, key: &[u8], Entry { change, layout, .. }: &Entry) -> Result<()> {
        let layout = self.plan.view().columns.layout(*layout).ok_or(Malformed)?;
        let told = change.transaction();
        let insert = change.other_key().map(|to| (to, Op::Insert, told.follows ^ xxh3_64(key)));
        for (key, op, follows) in [(key, change.op, told.follows)].into_iter().chain(insert) {
            let told = Transaction { marks: told.marks.and(Marks::WITHDRAWS), follows, ..told };
            self.stater.change(
                layout,
                key,
                &Change::unpack(&packed(Change { op, ..*change }, told, &[]))?,
            );
        }
        Ok(())
    }

    fn mark(
        &self,
        index: &mut Index,
        key: &[u8],
        until: Option<Micros>,
        doubt: Option<(Micros, String)>,
    ) -> Result<()> {
        let table = &self.plan.state.table;
        let own = Part::Marker.key(table.id, None, key);
        if let Some(Marker { doubt, .. }) = index.get(&own)? {
            doubt.inspect(|&hash| index.remove(Part::Doubt.key(table.id, Some(hash), key)));
            index.remove(own.clone());
        }
        let doubt = doubt.map(|(time, cause)| {
            let (kind, source) = (table_event::Kind::Warning.into(), table.name().into());
            let event = TableEvent {
                kind,
                source,
                time,
                warning: Some(cause),
                is_doubt: Some(true),
                feeder: Some(IMPLIED.into()),
                ..Default::default()
            };
            let hash = xxh3_64(&event.encode_to_vec()) >> 1;
            index.set(Part::Doubt.key(table.id, Some(hash), key), &event).map(|()| hash)
        });
        let doubt = doubt.transpose()?;
        until.map_or(Ok(()), |until| index.set(own, &Marker { until, doubt }))
    }
}
