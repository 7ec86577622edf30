//! Plans an erasure, and commits the frame that makes its keys unreadable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::keys::{Finder, Keys};
use super::letters::Letters;
use crate::catalog::TableState;
use crate::catalog::erased::{key_digest, letter_digest, text_digest};
use crate::deltas::Sealed;
use crate::engine::Node;
use crate::model::key;
use crate::model::time::{Micros, now};
use crate::proto::{
    Action, Cleaning, DeadLetter, Erase, Erasure, Frame, LogEntry, Operation, TableEvent, action,
    table_event,
};
use crate::read::{Reader, View};
use crate::store::keys;
use crate::zip::entry::entries;

const LOST: &str = "`erase` removed a dead letter that also held changes to other rows";

pub struct Plan {
    /// The table that was named comes first.
    pub family: Vec<Arc<TableState>>,
    pub asked: u64,
    /// Those of them that have no change, as they were given.
    pub unknown: Vec<String>,
    pub keys: Keys,
    all: BTreeSet<Vec<u8>>,
    pub versions: u64,
    pub past: Past,
    /// The digests of the dead letters that go, by their numbers.
    pub letters: BTreeMap<u64, Vec<u8>>,
    /// The number of the last that has been looked at.
    last_letter: u64,
    losses: BTreeMap<String, Micros>,
}

/// What the keys' timelines hold.
#[derive(Default)]
pub struct Past {
    pub changes: u64,
    statements: BTreeSet<u64>,
    /// By key, the time of its last change.
    ends: BTreeMap<Vec<u8>, Micros>,
}

impl Plan {
    /// `values` has each key's columns.
    pub fn new(node: &Node, view: &View, table: &str, values: &[Vec<String>]) -> Result<Plan> {
        let family = view.catalog.family(&view.catalog.table_or_dropped(table)?);
        let finder = Finder { view, family: &family };
        let asked = values.iter().map(|values| Ok((finder.pack(values)?, values)));
        let asked = asked.collect::<Result<BTreeMap<_, _>>>()?;
        let keys = finder.follow(asked.keys().cloned().collect())?;
        let all = &keys.named | &keys.moved;
        let versions = count_versions(view, &family, &all)?;
        let (past, letters, losses) = Default::default();
        let mut plan = Plan {
            family,
            asked: asked.len() as u64,
            unknown: Vec::new(),
            keys,
            all,
            versions,
            past,
            letters,
            last_letter: 0,
            losses,
        };
        plan.catch_up(node, view)?;
        let unknown = asked.iter().filter(|(key, _)| !plan.past.ends.contains_key(*key));
        plan.unknown = unknown.map(|(_, values)| values.join(",")).collect();
        Ok(plan)
    }

    /// How many of the keys that were asked for have any change.
    pub fn found(&self) -> u64 {
        self.asked - self.unknown.len() as u64
    }

    pub fn names(&self) -> Vec<String> {
        names(&self.family)
    }

    /// Takes in what has been committed since it last looked.
    fn catch_up(&mut self, node: &Node, view: &View) -> Result<()> {
        self.past = Past::default();
        for state in &self.family {
            let mut cursor = view.snapshot.timelines(state.table.id);
            for key in &self.all {
                for entry in entries(&cursor.whole(key)?.entries) {
                    let entry = entry?;
                    let end = self.past.ends.entry(key.clone()).or_insert(Micros::MIN);
                    *end = entry.effective.max(entry.change.time).max(*end);
                    self.past.statements.extend(entry.change.transaction().statement);
                    self.past.changes += 1;
                }
            }
        }
        let newest = view.catalog.progress.last_dead_letter;
        if newest > self.last_letter {
            let mut letters = Letters::new(&node.config, view.catalog, &self.family, &self.all)?;
            letters.statements.clone_from(&self.past.statements);
            view.snapshot.each_numbered(keys::DEAD_LETTER, |number, letter: DeadLetter| {
                if number > self.last_letter && letters.holds(&letter) {
                    self.letters.insert(number, letter_digest(&letter));
                }
                Ok(())
            })?;
            letters.losses.append(&mut self.losses);
            (self.losses, self.last_letter) = (letters.losses, newest);
        }
        Ok(())
    }

    pub fn commit(&mut self, node: &Node, entry: impl FnOnce(&Plan) -> LogEntry) -> Result<()> {
        let mut writer = node.writer()?;
        let actions =
            node.read(|view| self.catch_up(node, view).and_then(|()| self.actions(view)))?;
        let operation = Some(Operation { actions, entry: Some(entry(self)) });
        let retried = self.letters.keys().copied().collect();
        let mut sealed = Sealed::new(Frame { operation, retried, ..Frame::default() }, Vec::new())?;
        // Only now that its body has been packed, so that they are not stored.
        for action in sealed.frame.operation.iter_mut().flat_map(|it| &mut it.actions) {
            if let Some(action::Kind::Erase(erase)) = &mut action.kind {
                erase.keys.extend(self.all.iter().cloned());
            }
        }
        writer.commit(sealed)
    }

    fn actions(&self, view: &View) -> Result<Vec<Action>> {
        let (erased, Past { changes, statements, ends }, now) = (view.erased()?, &self.past, now());
        let counters = self.family.iter().map(|state| {
            state
                .table
                .shelved
                .map_or_else(|| view.catalog.counters(&state.table), |it| it.counters)
        });
        let newest = counters.filter_map(|it| it.newest).max().unwrap_or(Micros::MIN);
        let others =
            statements.iter().map(|&hash| text_digest(hash)).chain(self.letters.values().cloned());
        let mut others =
            Vec::from_iter(others.map(|digest| Erasure { digest, ..Erasure::default() }));
        let mut specs = Vec::from_iter(self.family.iter().map(|state| &state.table.spec));
        specs.sort_by_key(|spec| (&spec.name, &spec.key));
        specs.dedup_by_key(|spec| (&spec.name, &spec.key));
        let mut actions = Vec::new();
        for spec in specs {
            let mut erasures = std::mem::take(&mut others);
            for key in &self.all {
                let earlier = erased.key(spec, key)?;
                let last = ends
                    .get(key)
                    .copied()
                    .max(earlier.as_ref().map(|it| it.through))
                    .unwrap_or(newest);
                // A key that the row had left may be another's by now.
                let until = if self.keys.named.contains(key) { now.max(last) } else { last };
                let until = earlier.map_or(until, |it| it.until.max(until));
                // Today's extract is dated at the day's end.
                let through = last.min(now);
                erasures.push(Erasure {
                    digest: key_digest(spec, key),
                    through,
                    until,
                    sequence: None,
                });
            }
            let (spec, newest) = (spec.clone(), ends.values().copied().max());
            let erase = Erase { erasures, spec, changes: *changes, newest, keys: Vec::new() };
            actions.push(Action::on(&erase.spec.name.clone(), action::Kind::Erase(erase)));
        }
        actions.extend(self.losses.iter().map(|(name, &time)| {
            let (kind, source) = (table_event::Kind::Warning.into(), name.clone());
            let (warning, is_doubt) = (Some(LOST.into()), Some(true));
            let event = TableEvent { kind, source, time, warning, is_doubt, ..Default::default() };
            Action::on(name, action::Kind::Doubt(event))
        }));
        actions.push(cleaning("erase", &self.family));
        Ok(actions)
    }
}

/// Fails if a table that handed rows to the named one has gone on, and has a row with such a key now.
fn count_versions(
    view: &View,
    family: &[Arc<TableState>],
    keys: &BTreeSet<Vec<u8>>,
) -> Result<u64> {
    let (named, mut starts) = (&family[0].table, BTreeSet::new());
    let givers = Vec::from_iter(view.catalog.kin(named).into_iter().map(|table| table.id));
    for (nth, state) in family.iter().enumerate() {
        let has_name = view.catalog.current(&state.table).is_some();
        if nth > 0 && !(has_name && state.has_rows()) {
            continue;
        }
        let mut reader = Reader::new(view, state.reading(), state.reading().grain);
        for key in keys {
            for (life, _) in if reader.advance_to(key)? { reader.digests()? } else { Vec::new() } {
                let name = state.table.name();
                ensure!(
                    life.end.is_some()
                        || nth == 0
                        || !givers.contains(&state.table.id)
                        || !state.has_source(),
                    "{} shares its past with {name}, where a row has the key {} now\nhint: nothing was \
                     changed; if that may go too, erase it from {name}, which reaches both",
                    named.name(),
                    key::show(key)
                );
                starts.insert((key, life.start, life.seq));
            }
        }
    }
    Ok(starts.len() as u64)
}

/// Each once, in the family's order.
pub fn names(family: &[Arc<TableState>]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    family
        .iter()
        .map(|it| it.table.name())
        .filter(|&it| seen.insert(it))
        .map(String::from)
        .collect()
}

pub fn cleaning(command: &str, family: &[Arc<TableState>]) -> Action {
    let cleaning =
        Cleaning { command: command.into(), tables: names(family), ..Cleaning::default() };
    Action::on(family[0].table.name(), action::Kind::Clean(cleaning))
}
