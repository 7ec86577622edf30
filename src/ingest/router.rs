//! Decides which table each row and each table event goes to, and under which settings.
//!
//! The workers of one pipeline share it and take turns, so it sees the input in order. It keeps
//! what they have learnt of tables, as the catalog may not hold that yet.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::column_names::Recent;
use super::exclusions::Seen;
use super::keying::Keying;
use super::spellings::Spellings;
use super::{Exclusions, RowEncoder};
use crate::catalog::hints::Hints;
use crate::catalog::keys::same_columns;
use crate::catalog::lineage::{add_secrets, same_name};
use crate::catalog::naming::{qualified, shadowed_table, table_for};
use crate::catalog::settings::{self, Overrides};
use crate::decode::{Decoder, Shape};
use crate::engine::Node;
use crate::model::time::Micros;
use crate::proto::table_event::Kind;
use crate::proto::{DeadLetter, Settings, TableEvent, alteration};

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
        let known = catalog.tables.get(name).filter(|state| state.is_fed()).map(|it| &**it);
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
        let recent = pending.recent.get(name).filter(|_| !is_new).cloned().unwrap_or_default();
        let is_sources = pending.keyed_alike.contains(name);
        let hints = self.hints(pending, name);
        let mut keying = Keying { settings: &settings, known, recent: &recent, hints, is_sources };
        let mut encoders: Encoders = Vec::new();
        for (nth, (since, key)) in named.iter().enumerate() {
            let is_replaced = named[nth + 1..].iter().any(|(later, _)| later <= since);
            encoders.extend((!is_replaced).then(|| (*since, keying.encoder(shape, key))));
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

    /// Gives the tables in an event the names that their rows come under.
    pub fn spell(&self, event: &mut TableEvent) {
        let (config, mut pending) = (&self.node.config, self.pending.lock());
        let spellings = self.spellings(&mut pending);
        let (feeder, time, is_exact) = (event.feeder.clone(), event.time, event.snapshot);
        let is_named = |source: &str| {
            table_for(config, source)
                .map(|name| name != source || config.tables.contains_key(source))
        };
        let spell = |spellings: &Spellings, typed: &mut String, makes: bool| {
            let lower = qualified(config, feeder.as_deref(), &typed.to_lowercase());
            let long = match feeder.as_ref().filter(|_| lower != typed.to_lowercase()) {
                Some(feeder) => format!("{feeder}:{typed}"),
                None => qualified(config, feeder.as_deref(), typed),
            };
            let meant = spellings.meant(&long, makes.then_some(time));
            *typed = match meant {
                _ if is_exact => long,
                Some(meant) => meant.into(),
                None if is_named(&lower) > is_named(&long) => lower,
                None => long,
            };
        };
        let (kind, makes) = (event.kind(), event.creates());
        let is_recased = same_name(&event.source, event.renamed_to());
        spell(spellings, &mut event.source, makes);
        let others =
            event.foreign_keys.iter_mut().map(|key| &mut key.parent).chain(&mut event.like);
        others.for_each(|name| spell(spellings, name, false));
        match (kind, &mut event.renamed_to) {
            (Kind::Rename, Some(new)) => {
                if !is_recased {
                    spell(spellings, new, true);
                }
                spellings.unmake(&event.source);
                spellings.make(new, time);
            }
            (Kind::Drop, _) => spellings.unmake(&event.source),
            _ if makes => spellings.make(&event.source, time),
            _ => {}
        }
    }

    /// The source table that is meant by `*.table` in a statement which renames it to `new`.
    pub fn origin_of(&self, table: &str, new: &str) -> Option<String> {
        let (catalog, pending) = (self.node.catalog(), self.pending.lock());
        let sent = catalog.tables.values().flat_map(|state| &state.table.layouts);
        let named = catalog.tables.keys().chain(pending.hints.keys());
        let known = named.chain(sent.map(|seen| &seen.layout.source));
        let is_namesake = |source: &&String| source.split_once('.').is_some_and(|it| it.1 == table);
        let namesakes = BTreeSet::from_iter(known.filter(is_namesake).filter(|&it| it != new));
        let beside = format!("{}.{table}", new.split_once('.')?.0);
        match namesakes.len() {
            _ if namesakes.contains(&beside) => Some(beside),
            0 if beside != new => Some(beside),
            1 => namesakes.first().map(|&only| only.clone()),
            _ => None,
        }
    }

    /// What an event is to each table that it concerns.
    pub fn parts(&self, event: TableEvent) -> Vec<(String, TableEvent)> {
        let config = &self.node.config;
        let copied =
            |source: &str| shadowed_table(source).filter(|_| !config.tables.contains_key(source));
        let is_unknown = event.renamed_to.is_some() && event.source.starts_with("*.");
        let own = table_for(config, &event.source).filter(|_| !is_unknown);
        if event.kind() != Kind::Rename {
            // A copy's DDL waits under its own name for the swap.
            let copy = copied(&event.source).and_then(|real| table_for(config, &real));
            let name = own.or(copy.map(|_| event.source.clone()));
            return Vec::from_iter(name.map(|name| (name, event)));
        }
        let heir = table_for(config, event.renamed_to());
        let as_kind = |kind: Kind| TableEvent { kind: kind.into(), ..event.clone() };
        let takeover = TableEvent { giver_name: own.clone(), ..as_kind(Kind::Takeover) };
        let parts = match (copied(&event.source), copied(event.renamed_to())) {
            (Some(_), _) => {
                vec![
                    (heir.clone(), TableEvent { is_doubt: Some(false), ..event.clone() }),
                    (heir, takeover),
                ]
            }
            (_, Some(_)) => {
                let (old, new) = (&event.source, event.renamed_to());
                let warning =
                    Some(format!("{old} was renamed to {new}, and no copy has taken its place"));
                vec![(own, TableEvent { warning, is_doubt: Some(true), ..event.clone() })]
            }
            _ if own == heir => vec![(own, TableEvent { creates: Some(false), ..event.clone() })],
            _ => vec![(own, as_kind(Kind::Handover)), (heir, takeover)],
        };
        parts.into_iter().filter_map(|(name, event)| Some((name?, event))).collect()
    }

    /// Learns from an event for the table `name`, and gives the settings that it is logged with.
    pub fn note(&self, name: &str, event: &mut TableEvent) -> Settings {
        let config = &self.node.config;
        let (settings, giver) = (self.settings(name), event.giver_name.as_deref());
        let former = giver.map(|giver| (giver, self.settings(giver)));
        event.like = event.like.take().and_then(|source| table_for(config, &source));
        let model = event.like.as_deref().map(|model| (model, self.settings(model)));
        let original = self.original_of(event);
        let mut pending = self.pending.lock();
        // A working copy's key is the table's from the swap on.
        let is_swap = event.kind() == Kind::Rename && event.is_doubt == Some(false);
        let copy = is_swap
            .then(|| self.declared(&mut pending, &event.source, &event.source).last().cloned())
            .flatten();
        let keyed = match copy {
            Some((_, key)) => TableEvent {
                source: event.renamed_to().into(),
                time: event.time,
                key,
                ..Default::default()
            },
            None => event.clone(),
        };
        pending.edition +=
            u64::from(declare(self.declared(&mut pending, name, &keyed.source), &keyed));
        let mut bequest = |(table, settings): (&str, Option<Settings>)| {
            let hints = self.hints(&mut pending, table);
            hints.bequeathed(settings.unwrap_or_else(|| settings::announced(config, table, hints)))
        };
        let (copied, inherited) = (model.map(&mut bequest), former.map(&mut bequest));
        let own = self.hints(&mut pending, name);
        // A name that has had a table keeps its own settings.
        let keeps_own = copied.is_some() || !own.types.is_empty();
        if let Some(mut new) = copied.or(inherited) {
            new.former = if keeps_own { own.former.take() } else { new.former };
            add_secrets(&mut new.secrets, &own.secrets, &[]);
            *own = new;
        }
        let hints = self.hints(&mut pending, name);
        add_secrets(&mut hints.secrets, &original, &[]);
        hints.learn(event);
        let settings = settings.unwrap_or_else(|| settings::announced(config, name, hints));
        for step in event.alterations.iter().filter(|it| it.kind() == alteration::Kind::Rename) {
            let renames = &mut pending.recent.entry(name.into()).or_default().renames;
            renames.push((step.column.clone(), step.new_name().into()));
        }
        settings
    }

    /// What is excluded from the table that a CREATE TABLE spells out a copy of, if it does.
    fn original_of(&self, event: &TableEvent) -> Vec<String> {
        let (config, catalog) = (&self.node.config, self.node.catalog());
        let Some((database, own)) =
            event.source.split_once('.').filter(|_| event.creates() && !event.snapshot)
        else {
            return Vec::new();
        };
        let has =
            |name: &String| event.alterations.iter().any(|step| same_name(&step.column, name));
        let originals = config.tables.iter().filter_map(|(name, table)| {
            let (its_database, its) = name.split_once('.')?;
            let excluded = table
                .exclude
                .as_ref()
                .filter(|_| its_database == database && own != its && own.contains(its))?;
            let stored = catalog
                .tables
                .get(name)
                .and_then(|it| Some(it.table.layouts.last()?.layout.clone()));
            let layout = stored.or_else(|| self.pending.lock().recent.get(name)?.first.clone())?;
            layout.columns.iter().all(|column| has(&column.name)).then(|| excluded.clone())
        });
        originals.flatten().collect()
    }

    fn hints<'p>(&self, pending: &'p mut Pending, name: &str) -> &'p mut Hints {
        pending.hints.entry(name.into()).or_insert_with(|| self.node.catalog().hints(name))
    }

    pub fn redact(&self, decoder: &Decoder, letters: &mut [DeadLetter]) {
        let catalog = self.node.catalog();
        let pending = self.pending.lock();
        let mut exclusions = Exclusions::new(&self.node.config, &catalog);
        exclusions.asked_key = &self.overrides.key;
        pending.hints.iter().for_each(|(name, hints)| exclusions.inherit(name, &hints.secrets));
        for table in Vec::from_iter(exclusions.tables()) {
            let seen = Seen {
                recent: pending.recent.get(table).cloned().unwrap_or_default(),
                key: pending.created.get(table).map_or(Vec::new(), |it| it.spec.key.clone()),
                declared_key: pending.hints.get(table).map_or(Vec::new(), |it| it.key.clone()),
            };
            exclusions.seen.insert(table, seen);
        }
        letters.iter_mut().for_each(|letter| _ = exclusions.redact(decoder, letter));
    }

    /// The source tables that start with `prefix`, for an event that names no table.
    pub fn sources(&self, prefix: &str, feeder: Option<&str>) -> BTreeSet<String> {
        let mut pending = self.pending.lock();
        let own = |source: &'_ str| -> String {
            let bare = feeder.and_then(|feeder| source.strip_prefix(feeder)?.strip_prefix(':'));
            bare.unwrap_or(source).into()
        };
        let is_meant = |source: &String| source.starts_with(prefix) && !source.ends_with('*');
        self.spellings(&mut pending).present().map(own).filter(is_meant).collect()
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
        let Some(state) = catalog.tables.get(name).filter(|state| state.is_fed()) else {
            return pending.created.get(name).cloned();
        };
        let mut settings = state.settings();
        let foreseen = pending.hints.get(name).map_or(&[][..], |hints| &hints.secrets);
        for secrets in [state.excluded(), foreseen] {
            add_secrets(&mut settings.options.exclude, secrets, &settings.spec.key);
        }
        Some(settings)
    }
}
