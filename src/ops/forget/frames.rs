//! Makes a frame hold no more than the cleaned state does. A checkpoint must cover it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use prost::Message;
use xxhash_rust::xxh3::xxh3_128;

use super::purger::Purger;
use super::state::concerned;
use crate::catalog::TableState;
use crate::catalog::erased::Erased;
use crate::config::Config;
use crate::deltas::{Fate, RawFrame, rewrite_changes};
use crate::model::time::Micros;
use crate::model::transaction::is_statement;
use crate::proto::{DeadLetter, Feed, Frame, FrameHeader, Thin, Trim, action};
use crate::read::View;
use crate::store::keys;
use crate::zip::entry::{Entry, NO_STREAM};

pub struct Scrubber<'a> {
    view: &'a View<'a>,
    erased: Erased<'a>,
    purger: Purger,
    tables: Vec<Arc<TableState>>,
    /// The numbers of the letters that are still parked.
    parked: HashMap<u128, Vec<u64>>,
    /// The frames after this one have never had the values.
    pub last: u64,
}

/// What a letter has in common with its copy in the state, which may have lost values since.
fn identity(letter: &DeadLetter, parked: Micros) -> u128 {
    let numbers = [letter.offset, parked].map(i64::to_le_bytes);
    xxh3_128(&[&letter.origin.encode_to_vec(), numbers.as_flattened()].concat())
}

impl<'a> Scrubber<'a> {
    pub fn new(config: &Config, view: &'a View<'a>) -> Result<Self> {
        let (catalog, mut parked) = (view.catalog, HashMap::<_, Vec<_>>::new());
        view.snapshot.each_numbered(keys::DEAD_LETTER, |number, letter: DeadLetter| {
            parked.entry(identity(&letter, letter.parked())).or_default().push(number);
            Ok(())
        })?;
        let last = catalog.progress.cleanings.last().map_or(0, |it| it.sequence());
        let (purger, tables) = (Purger::new(config, catalog), concerned(catalog));
        Ok(Scrubber { view, erased: view.erased()?, purger, tables, parked, last })
    }

    pub fn scrub(&self, raw: RawFrame) -> Result<(RawFrame, bool)> {
        if raw.header.sequence > self.last {
            return Ok((raw, false));
        }
        let mut frame = raw.frame()?;
        let has_less = self.erased.scrub(&mut frame, raw.header.sequence)?
            | self.rows(&mut frame, &raw.header)?
            | self.letters(&mut frame, raw.header.arrived)?
            | self.actions(&mut frame);
        Ok((if has_less { raw.with_body(frame)? } else { raw }, has_less))
    }

    fn is_concerned(&self, name: &str) -> bool {
        self.view.catalog.progress.cleanings.iter().flat_map(|it| &it.tables).any(|it| it == name)
    }

    /// The table whose changes a frame has under a name, unless that has been rebuilt or forgotten.
    fn owner(&self, name: &str, sequence: u64) -> Option<&TableState> {
        let owners =
            self.tables.iter().map(|state| &**state).filter(|TableState { table, .. }| {
                table.name() == name
                    && table.owns_frame(sequence)
                    && table.shelved.is_none_or(|it| sequence < it.stamp.sequence)
            });
        owners.max_by_key(|state| state.table.created)
    }

    /// Purges them, and blanks those of a table that is no more, whose keys may have been others.
    fn rows(&self, frame: &mut Frame, header: &FrameHeader) -> Result<bool> {
        let names = Vec::from_iter(frame.tables.iter().map(|it| it.spec.name.clone()));
        let owners = Vec::from_iter(names.iter().map(|name| self.owner(name, header.sequence)));
        let is_gone = |table: u32| {
            let place = table as usize;
            names.get(place).is_some_and(|name| owners[place].is_none() && self.is_concerned(name))
        };
        let purged = Vec::from_iter(frame.feeds.iter().map(|Feed { table, layout }| {
            let table = &(*owners.get(*table as usize)?)?.table;
            self.purger
                .tables
                .get(&table.id)
                .zip(table.layouts.iter().position(|it| it.layout == *layout))
        }));
        let texts = frame.texts.len();
        frame.texts.retain(|it| {
            let owner = names.get(it.table as usize).map_or("", |name| name);
            !(is_statement(&it.text) && (is_gone(it.table) || self.purger.drops(owner, &it.text)))
        });
        let has_work =
            frame.feeds.iter().zip(&purged).any(|(feed, it)| it.is_some() || is_gone(feed.table));
        let has_less = has_work
            && rewrite_changes(frame, |frame, change| {
                let Some((view, layout)) = purged[change.feed] else {
                    return Ok(if is_gone(frame.feeds[change.feed].table) {
                        Fate::Blanked
                    } else {
                        Fate::Kept
                    });
                };
                let serial = header.first_serial + change.nth;
                let entry = Entry::new(change.change, layout as u32, NO_STREAM, serial)?;
                Ok(Purger::change(view, &entry)?.map_or(Fate::Kept, Fate::Replaced))
            })?;
        Ok(has_less || frame.texts.len() < texts)
    }

    /// One that has been erased, retried or given up keeps only its place, and so the others' numbers.
    fn letters(&self, frame: &mut Frame, arrived: Micros) -> Result<bool> {
        let mut has_less = false;
        for letter in &mut frame.dead_letters {
            let mut copies = Vec::new();
            for &number in self.parked.get(&identity(letter, arrived)).into_iter().flatten() {
                let copy = self.view.snapshot.get(&keys::numbered(keys::DEAD_LETTER, number))?;
                copies.extend(copy.map(|copy| DeadLetter { parked: None, ..copy }));
            }
            let (origin, offset) = (letter.origin.clone(), letter.offset);
            copies.extend(copies.is_empty().then(|| DeadLetter {
                origin,
                offset,
                ..Default::default()
            }));
            if !copies.contains(letter) {
                (*letter, has_less) = (copies.swap_remove(0), true);
            }
        }
        Ok(has_less)
    }

    /// Some of them name keys. A replay from before the checkpoint only keeps more without those.
    fn actions(&self, frame: &mut Frame) -> bool {
        let before = frame.operation.clone();
        let actions = frame.operation.iter_mut().flat_map(|operation| &mut operation.actions);
        for action in actions.filter(|action| self.is_concerned(&action.table)) {
            match &mut action.kind {
                Some(
                    action::Kind::Thin(Thin { keys, .. }) | action::Kind::Trim(Trim { keys, .. }),
                ) => keys.clear(),
                Some(action::Kind::Loading(loading)) => loading.after.clear(),
                _ => {}
            }
        }
        frame.operation != before
    }
}
