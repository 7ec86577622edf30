//! The stored keys that a row has had.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::catalog::TableState;
use crate::deltas::{Logged, logged};
use crate::engine::apply::stream;
use crate::model::cell::Cells;
use crate::model::change::Op;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::ops::halves::is_one_row;
use crate::progress::counted;
use crate::proto::{Feed, FrameHeader, Table, TableSpan};
use crate::read::View;
use crate::read::keys::pack_key;
use crate::zip::entry::{Entry, Half, entries};

#[derive(Default)]
pub struct Keys {
    /// Those that were asked for, under each primary key that the table has had.
    pub named: BTreeSet<Vec<u8>>,
    /// Those that an UPDATE has moved one of their rows from or to.
    pub moved: BTreeSet<Vec<u8>>,
    /// The same, but they may be other rows' too, so they stay.
    pub shared: BTreeSet<Vec<u8>>,
}

/// With the place of its table in the family.
type Standing<'a> = (usize, Entry<'a>);

fn standing(timelines: &[Vec<u8>]) -> Vec<Standing<'_>> {
    let all = timelines.iter().enumerate();
    let all = all.flat_map(|(table, it)| entries(it).flatten().map(move |entry| (table, entry)));
    let mut all = Vec::from_iter(all.filter(|(_, entry)| entry.withdrawn.is_none()));
    all.sort_by_key(|(_, entry)| entry.effective);
    all
}

/// The delete or the insert of a change of key.
struct Lone {
    op: Op,
    /// Its row, if only its position suggests that it is one.
    unmarked: Option<Vec<u8>>,
}

/// Where the key's last row begins.
fn last_life(all: &[Standing]) -> usize {
    let is_reborn =
        |pair: &[Standing]| pair[0].1.change.op.removes() && !pair[1].1.change.op.removes();
    all.windows(2).rposition(is_reborn).map_or(0, |at| at + 1)
}

pub struct Finder<'a> {
    pub view: &'a View<'a>,
    pub family: &'a [Arc<TableState>],
}

impl Finder<'_> {
    /// The key's entries in each table.
    pub fn timelines(&self, key: &[u8]) -> Result<Vec<Vec<u8>>> {
        let cursors = self.family.iter().map(|it| self.view.snapshot.timelines(it.table.id));
        cursors.map(|mut cursor| Ok(cursor.whole(key)?.entries)).collect()
    }

    /// Goes by the present primary key, or by an earlier one if only that has the row.
    pub fn pack(&self, values: &[String]) -> Result<Vec<u8>> {
        let (state, catalog) = (&self.family[0], self.view.catalog);
        let present = catalog.present_key(state);
        let later = catalog.kin(&state.table).into_iter().flat_map(|it| it.later_keys()).map(Some);
        let keys = [present.as_ref()].into_iter().chain(later).chain([None]);
        let fitting = keys.filter(|&key| state.table.spec.under(key).key.len() == values.len());
        let packed = Vec::from_iter(fitting.map(|key| pack_key(self.view, state, key, values)));
        for key in packed.iter().flatten() {
            if self.timelines(key)?.iter().any(|timeline| !timeline.is_empty()) {
                return Ok(key.clone());
            }
        }
        packed.into_iter().next().with_context(|| {
            let (name, key) = (state.table.name(), state.table.spec.under(present.as_ref()).key);
            format!(
                "{name} has the key {}, but --key has {}\nhint: give one for each key \
                 column, or many keys in a file with --keys",
                key.join(","),
                counted(values.len() as u64, "value")
            )
        })?
    }

    pub fn follow(&self, named: BTreeSet<Vec<u8>>) -> Result<Keys> {
        let mut unread = Vec::from_iter(named.iter().cloned());
        let mut keys = Keys { named, ..Keys::default() };
        while !unread.is_empty() {
            let (mut halves, mut partners) = (HashMap::new(), Vec::new());
            while let Some(key) = unread.pop() {
                let timelines = self.timelines(&key)?;
                let all = standing(&timelines);
                let rekeyed = all.iter().filter(|(_, it)| it.change.marks().has(Marks::NEW_KEY));
                for other in rekeyed.filter_map(|(_, entry)| entry.change.other_key()) {
                    let own =
                        if keys.named.contains(&key) { &mut keys.named } else { &mut keys.moved };
                    unread.extend(own.insert(other.into()).then(|| other.into()));
                }
                // Earlier rows that had the key may be other people's, who have moved on.
                for (table, entry) in &all[last_life(&all)..] {
                    partners.extend(entry.change.other_key().map(|key| (key.to_vec(), true)));
                    halves.extend(half_of(&self.family[*table], entry).map(|place| {
                        let unmarked = entry.half().is_none().then(|| entry.change.row.0.into());
                        (place, Lone { op: entry.change.op, unmarked })
                    }));
                }
            }
            partners.extend(self.other_halves(&halves)?);
            for (key, is_sure) in partners {
                if keys.named.contains(&key) || keys.moved.contains(&key) {
                    continue;
                }
                if !is_sure || last_life(&standing(&self.timelines(&key)?)) > 0 {
                    keys.shared.insert(key);
                } else {
                    keys.moved.insert(key.clone());
                    unread.push(key);
                }
            }
        }
        keys.shared.retain(|key| !keys.moved.contains(key) && !keys.named.contains(key));
        Ok(keys)
    }

    /// Their keys, each with whether it is surely the same row's. A half does not name the other's
    /// key, so this reads the deltas of their times, or the whole table if those are gone.
    fn other_halves(&self, halves: &HashMap<Half, Lone>) -> Result<Vec<(Vec<u8>, bool)>> {
        let (times, mut found) = (BTreeSet::from_iter(halves.keys().map(|it| it.0)), Vec::new());
        let Some(&oldest) = times.first() else { return Ok(found) };
        for state in self.family {
            let mut consider = |key: &[u8], entry: &Entry, half: Option<Half>| {
                let own = half.and_then(|it| halves.get(&it)).filter(|it| it.op != entry.change.op);
                let width = state.table.spec.key.len();
                let is_same = |row: &Vec<u8>| is_one_row(Cells(row), entry.change.row, width);
                found
                    .extend(own.map(|it| (key.to_vec(), it.unmarked.as_ref().is_none_or(is_same))));
            };
            match state.table.expired() < Some(oldest) {
                true => self.each_logged(&state.table, &times, &mut consider)?,
                false => self.each_stored(state, &mut consider)?,
            }
        }
        Ok(found)
    }

    /// At least the table's changes of these times.
    fn each_logged(
        &self,
        table: &Table,
        times: &BTreeSet<Micros>,
        visit: &mut Visit,
    ) -> Result<()> {
        let is_wanted = |span: &TableSpan| {
            span.is_of(table.name())
                && times.range(span.oldest..).next().is_some_and(|&it| it <= span.newest)
        };
        self.view.segments.matching(table.created, is_wanted, |raw| {
            let FrameHeader { sequence, first_serial, .. } = raw.header;
            if !table.owns_frame(sequence) {
                return Ok(());
            }
            let frame = self.view.frame(&raw)?;
            for change in logged(&frame) {
                let Logged { nth, feed, origin, key, change, .. } = change?;
                let Feed { table: owner, layout } = &frame.feeds[feed];
                if frame.tables.get(*owner as usize).is_some_and(|it| it.spec.name == table.name())
                {
                    let entry = Entry::new(
                        change,
                        0,
                        stream(&frame.origins[origin], || 0),
                        first_serial + nth,
                    )?;
                    visit(
                        key,
                        &entry,
                        entry.half().or_else(|| entry.unmarked_half(|| Some(layout.dialect()))),
                    );
                }
            }
            Ok(())
        })
    }

    fn each_stored(&self, state: &TableState, visit: &mut Visit) -> Result<()> {
        let (mut cursor, mut key) = (self.view.snapshot.timelines(state.table.id), Vec::new());
        cursor.seek(&[]);
        while let Some(next) = cursor.key()? {
            next.clone_into(&mut key);
            cursor.pages(|_, page| {
                entries(page.entries)
                    .flatten()
                    .for_each(|it| visit(&key, &it, half_of(state, &it)));
                Ok(())
            })?;
        }
        Ok(())
    }
}

type Visit<'v> = dyn FnMut(&[u8], &Entry, Option<Half>) + 'v;

fn half_of(state: &TableState, entry: &Entry) -> Option<Half> {
    let dialect = || state.writing().columns.layout(entry.layout).map(|it| it.dialect());
    entry.half().or_else(|| entry.unmarked_half(dialect))
}
