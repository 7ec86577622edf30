//! Decides which table each row and each table event goes to, and under which settings.
//!
//! The workers of one pipeline share it and take turns, so it sees the input in order. It keeps
//! what they have learnt of tables, as the catalog may not hold that yet.

mod events;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::column_names::Recent;
use super::exclusions::Seen;
use super::keying::Keying;
use super::plain_keys::leave_out_erased;
use super::spellings::Spellings;
use super::{Exclusions, RowEncoder};
use crate::catalog::hints::Hints;
use crate::catalog::keys::same_columns;
use crate::catalog::secrecy::fingerprint;
use crate::catalog::settings::{self, Overrides};
use crate::decode::{Decoder, Shape};
use crate::engine::Node;
use crate::model::time::Micros;
use crate::proto::{DeadLetter, Settings, TableEvent};

pub struct Router<'a> {
    pub node: &'a Node,
    pub overrides: &'a Overrides,
    pub is_stopped: &'a (dyn Fn() -> bool + Sync),
    pub pending: Mutex<Pending>,
}

#[derive(Default)]
pub struct Pending {
    redefinitions: u64,
    created: HashMap<String, Settings>,
    hints: HashMap<String, Hints>,
    recent: HashMap<String, Recent>,
    spellings: Option<Spellings>,
    /// By source table, the keys that DDL has given it, each with the time from which it held.
    declared: HashMap<String, Vec<(Micros, Vec<String>)>>,
    /// The tables whose key has been seen to be the source's.
    keyed_alike: HashSet<String>,
    /// Counts the statements that have changed a key.
    pub edition: u64,
}

/// For the rows of one shape, each with the time from which it holds.
pub type Encoders = Vec<(Micros, Result<RowEncoder, String>)>;

fn declare(keys: &mut Vec<(Micros, Vec<String>)>, event: &TableEvent) -> bool {
    let is_new =
        !event.key.is_empty() && keys.last().is_none_or(|(_, key)| !same_columns(key, &event.key));
    // A snapshot's DDL has no time, and stands for what follows it.
    let since = if event.snapshot || (keys.is_empty() && event.creates()) {
        Micros::MIN
    } else {
        event.time
    };
    let is_known =
        keys.iter().any(|known| since != Micros::MIN && known.0 == since && known.1 == event.key);
    keys.extend((is_new && !is_known).then(|| (since, event.key.clone())));
    is_new && !is_known
}

/// Why rows of some shape cannot be taken.
pub enum Unroutable {
    /// A dead letter's cause.
    Rows(String),
    /// A fault of the command, not of the record.
    Command(anyhow::Error),
}

impl Router<'_> {
    /// For the rows of one shape, which go to the table `name`. The first came at `time`.
    pub fn encoders(
        &self,
        name: &str,
        shape: &Shape,
        time: Micros,
    ) -> Result<Encoders, Unroutable> {
        let Router { node, overrides, .. } = self;
        let (settings, catalog) = (self.settings(name), node.catalog());
        let known = catalog.fed(name);
        let (mut pending, source) = (self.pending.lock(), &shape.layout.source);
        let pending = &mut *pending;
        let waiting = self
            .spellings(pending)
            .waiting(source)
            .filter(|_| settings.is_none())
            .map(String::from);
        if let Some(other) = waiting.filter(|_| source == name) {
            let (hints, declared) = (
                self.hints(pending, &other).clone(),
                self.declared(pending, &other, &other).clone(),
            );
            pending.hints.insert(name.into(), hints);
            pending.declared.insert(name.into(), declared);
        }
        self.spellings(pending).feed(source, time);
        let declared = self.declared(pending, name, source).clone();
        let named = match &shape.key[..] {
            [] => [(Micros::MIN, Vec::new())].into_iter().chain(declared.clone()).collect(),
            named => vec![(Micros::MIN, named.to_vec())],
        };
        let hints = self.hints(pending, name);
        let (is_new, settings) = match settings {
            Some(settings) => {
                settings::check_overrides(
                    (&settings.spec, &hints.later_keys),
                    overrides,
                    &shape.layout,
                )
                .map_err(Unroutable::Command)?;
                (false, settings)
            }
            None => {
                let mut hints = hints.clone();
                let then = named.iter().rfind(|(since, key)| *since <= time && !key.is_empty());
                let is_there = |part: &String| settings::place_of(&shape.layout, part).is_some();
                let today =
                    |part: &String| if is_there(part) { part.clone() } else { hints.latest(part) };
                hints.key =
                    then.map_or(hints.key.clone(), |(_, key)| key.iter().map(today).collect());
                let created =
                    settings::created(&node.config, name, &shape.layout, overrides, &hints);
                (true, created.map_err(Unroutable::Rows)?)
            }
        };
        if named.iter().chain(&declared).any(|(_, key)| settings.spec.is_keyed_by(key)) {
            pending.keyed_alike.insert(name.into());
        }
        let mut recent = pending.recent.get(name).filter(|_| !is_new).cloned().unwrap_or_default();
        let is_sources = pending.keyed_alike.contains(name);
        let hints = self.hints(pending, name);
        if !settings.options.hash.is_empty() {
            recent.types.clone_from(&hints.types);
        }
        let mut keying = Keying { settings: &settings, known, recent: &recent, hints, is_sources };
        let mut encoders: Encoders = Vec::new();
        for (nth, (since, key)) in named.iter().enumerate() {
            let is_replaced = named[nth + 1..].iter().any(|(later, _)| later <= since);
            encoders.extend((!is_replaced).then(|| (*since, keying.encoder(shape, key))));
        }
        for encoder in encoders.iter_mut().flat_map(|(_, encoder)| encoder) {
            leave_out_erased(encoder, node, shape).map_err(Unroutable::Command)?;
        }
        pending.recent.entry(name.into()).or_default().see(&settings.spec.key, &shape.layout);
        if is_new {
            let own = encoders.iter().rfind(|(since, _)| *since <= time).map(|(_, it)| it.as_ref());
            let own = own.transpose().map_err(|cause| Unroutable::Rows(cause.clone()))?;
            let recent = pending.recent.entry(name.into()).or_default();
            own.inspect(|encoder| recent.begin(&shape.layout, encoder.layout.clone()));
            pending.created.insert(name.into(), settings);
        }
        Ok(encoders)
    }

    fn spellings<'p>(&self, pending: &'p mut Pending) -> &'p mut Spellings {
        pending.spellings.get_or_insert_with(|| Spellings::of(&self.node.catalog()))
    }

    fn declared<'p>(
        &self,
        pending: &'p mut Pending,
        name: &str,
        source: &str,
    ) -> &'p mut Vec<(Micros, Vec<String>)> {
        pending.declared.entry(source.into()).or_insert_with(|| {
            let (catalog, mut keys) = (self.node.catalog(), Vec::new());
            let events =
                catalog.tables.get(name).into_iter().flat_map(|state| &state.table.constraints);
            events
                .filter(|it| it.event.source == source)
                .for_each(|it| _ = declare(&mut keys, &it.event));
            keys
        })
    }

    fn hints<'p>(&self, pending: &'p mut Pending, name: &str) -> &'p mut Hints {
        pending.hints.entry(name.into()).or_insert_with(|| self.node.catalog().hints(name))
    }

    pub fn redact(&self, decoder: &mut Decoder, letters: &mut [DeadLetter]) {
        let catalog = self.node.catalog();
        let pending = self.pending.lock();
        let mut exclusions = Exclusions::new(&self.node.config, &catalog);
        exclusions.asked_key = &self.overrides.key;
        pending.hints.iter().for_each(|(name, hints)| exclusions.inherit(name, &hints.secrets));
        for table in Vec::from_iter(exclusions.tables()) {
            let seen = Seen {
                recent: Recent {
                    types: pending.hints.get(table).map_or(Vec::new(), |it| it.types.clone()),
                    ..pending.recent.get(table).cloned().unwrap_or_default()
                },
                key: pending.created.get(table).map_or(Vec::new(), |it| it.spec.key.clone()),
                declared_key: pending.hints.get(table).map_or(Vec::new(), |it| it.key.clone()),
            };
            exclusions.seen.insert(table, seen);
        }
        letters.iter_mut().for_each(|letter| _ = exclusions.redact(decoder, letter));
    }

    /// The settings of a table that has been sent rows.
    fn settings(&self, name: &str) -> Option<Settings> {
        let mut pending = self.pending.lock();
        let redefinitions = self.node.redefinitions.load(Ordering::SeqCst);
        if std::mem::replace(&mut pending.redefinitions, redefinitions) != redefinitions {
            pending.created.clear();
            let catalog = self.node.catalog();
            for (name, hints) in pending.hints.iter_mut().filter(|it| !it.1.later_keys.is_empty()) {
                hints.later_keys = catalog.hints(name).later_keys;
            }
            pending.recent.values_mut().for_each(|recent| recent.first = None);
        }
        let catalog = self.node.catalog();
        let Some(state) = catalog.fed(name) else {
            return pending.created.get(name).cloned();
        };
        let mut settings = state.settings();
        let mut secrets = state.secrecy();
        pending.hints.get(name).inspect(|foreseen| secrets.add(&foreseen.secrets, &[]));
        settings.options.inherit(&secrets, &settings.spec.key, fingerprint(&self.node.config));
        Some(settings)
    }
}
