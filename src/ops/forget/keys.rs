//! The stored keys that a row has had.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::catalog::TableState;
use crate::model::change::Op;
use crate::model::transaction::Marks;
use crate::read::View;
use crate::read::keys::pack_key;
use crate::zip::entry::{Entry, Half, entries};

#[derive(Default)]
pub struct Keys {
    /// Those that were asked for, under each primary key that the table has had.
    pub named: BTreeSet<Vec<u8>>,
    /// Those that an UPDATE has moved one of their rows from or to.
    pub moved: BTreeSet<Vec<u8>>,
    /// The same, but other rows have had them too, so they stay.
    pub shared: BTreeSet<Vec<u8>>,
}

fn standing(timelines: &[Vec<u8>]) -> Vec<Entry<'_>> {
    let all = timelines.iter().flat_map(|timeline| entries(timeline).flatten());
    let mut all = Vec::from_iter(all.filter(|entry| entry.withdrawn.is_none()));
    all.sort_by_key(|entry| entry.effective);
    all
}

/// Where the key's last row begins.
fn last_life(all: &[Entry]) -> usize {
    let is_reborn = |pair: &[Entry]| pair[0].change.op.removes() && !pair[1].change.op.removes();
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
                "{name} has the key {}, but --key was given {} times\nhint: give one for each key \
                 column, or many keys in a file with --keys",
                key.join(","),
                values.len()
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
                let rekeyed = all.iter().filter(|it| it.change.marks().has(Marks::NEW_KEY));
                for other in rekeyed.filter_map(|entry| entry.change.other_key()) {
                    let own =
                        if keys.named.contains(&key) { &mut keys.named } else { &mut keys.moved };
                    unread.extend(own.insert(other.into()).then(|| other.into()));
                }
                // Earlier rows that had the key may be other people's, who have moved on.
                for entry in &all[last_life(&all)..] {
                    partners.extend(entry.change.other_key().map(<[u8]>::to_vec));
                    halves.extend(entry.half().map(|place| (place, entry.change.op)));
                }
            }
            partners.extend(self.other_halves(&halves)?);
            for key in partners {
                if keys.named.contains(&key) || keys.moved.contains(&key) {
                    continue;
                }
                if last_life(&standing(&self.timelines(&key)?)) > 0 {
                    keys.shared.insert(key);
                } else {
                    keys.moved.insert(key.clone());
                    unread.push(key);
                }
            }
        }
        Ok(keys)
    }

    /// A half does not name the other's key, so this takes a pass over the tables.
    fn other_halves(&self, halves: &HashMap<Half, Op>) -> Result<Vec<Vec<u8>>> {
        let mut found = Vec::new();
        for state in self.family.iter().filter(|_| !halves.is_empty()) {
            let mut cursor = self.view.snapshot.timelines(state.table.id);
            cursor.seek(&[]);
            while let Some(key) = cursor.key()?.map(<[u8]>::to_vec) {
                let is_other = |entry: Entry| {
                    let own = entry.half().and_then(|place| halves.get(&place));
                    own.is_some_and(|&op| op != entry.change.op)
                };
                let mut has_half = false;
                cursor.pages(|_, page| {
                    has_half |= entries(page.entries).flatten().any(is_other);
                    Ok(())
                })?;
                found.extend(has_half.then_some(key));
            }
        }
        Ok(found)
    }
}
