//! Decides which table each row and each table event goes to, and under which settings.
//!
//! The workers of one pipeline share it and take turns, so it sees the input in order. It keeps
//! what they have learnt of tables, as the catalog may not hold that yet.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::column_names::Recent;
use super::exclusions::Seen;
use super::{Exclusions, RowEncoder};
use crate::catalog::hints::Hints;
use crate::catalog::lineage::add_secrets;
use crate::catalog::naming::{shadowed_table, table_for};
use crate::catalog::settings::{self, Overrides};
use crate::decode::{Decoder, Shape};
use crate::engine::Node;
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
}

/// Why rows of some shape cannot be taken.
pub enum Unroutable {
    /// A dead letter's cause.
    Rows(String),
    /// A fault of the command, not of the record.
    Command(anyhow::Error),
}

impl Router<'_> {
    /// For the rows of one shape, which go to the table `name`.
    pub fn encoder(&self, name: &str, shape: &Shape) -> Result<RowEncoder, Unroutable> {
        let Router { node, overrides, .. } = self;
        let (settings, catalog) = (self.settings(name), node.catalog());
        let known = catalog.tables.get(name).filter(|state| state.is_fed());
        let mut pending = self.pending.lock();
        if let Some(settings) = settings {
            settings::check_overrides(&settings.spec, overrides, &shape.layout)
                .map_err(Unroutable::Command)?;
            let recent = pending.recent.get(name).cloned().unwrap_or_default();
            drop(pending);
            let columns = known.map(|state| &state.writing().columns);
            let encoder =
                RowEncoder::after(&recent, settings, shape, columns).map_err(Unroutable::Rows)?;
            let configured = node.config.tables.get(name).is_some_and(|table| table.key.is_some());
            if !configured && overrides.key.is_empty() {
                encoder.check_source_key(&shape.key).map_err(Unroutable::Rows)?;
            }
            return Ok(encoder);
        }

        let mut hints = self.hints(&mut pending, name).clone();
        if !shape.key.is_empty() {
            hints.key.clone_from(&shape.key);
        }
        let encoder = settings::created(&node.config, name, &shape.layout, overrides, &hints)
            .and_then(|settings| RowEncoder::new(settings, shape, None))
            .map_err(Unroutable::Rows)?;
        let recent = pending.recent.entry(name.into()).or_default();
        recent.begin(&shape.layout, encoder.layout.clone());
        pending.created.insert(name.into(), encoder.settings.clone());
        Ok(encoder)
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
            (Some(_), _) => vec![(heir.clone(), event.clone()), (heir, takeover)],
            (_, Some(_)) => vec![(own, event)],
            _ if own == heir => {
                let (old, new) = (&event.source, event.renamed_to());
                let warning = format!(
                    "{old} was renamed to {new}. Each row counts as {old}'s, as for a TRUNCATE, until it next changes"
                );
                vec![(own, TableEvent { warning: Some(warning), ..as_kind(Kind::Warning) })]
            }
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
        let mut pending = self.pending.lock();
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
        hints.learn(event);
        let settings = settings.unwrap_or_else(|| settings::announced(config, name, hints));
        for step in event.alterations.iter().filter(|it| it.kind() == alteration::Kind::Rename) {
            let renames = &mut pending.recent.entry(name.into()).or_default().renames;
            renames.push((step.column.clone(), step.new_name().into()));
        }
        settings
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

    /// A source of each table that has one starting with `prefix`, for an event that names a
    /// database and no table.
    pub fn sources(&self, prefix: &str) -> BTreeSet<String> {
        let (catalog, pending) = (self.node.catalog(), self.pending.lock());
        let is_meant = |source: &&String| source.starts_with(prefix) && !source.ends_with('*');
        let stored = catalog.with_rows().filter_map(|state| {
            let sent = state.table.layouts.iter().map(|seen| &seen.layout.source);
            let renamed = state.table.takeovers().filter_map(|it| it.event.renamed_to.as_ref());
            sent.chain(renamed).find(is_meant)
        });
        stored.chain(pending.created.keys().filter(is_meant)).cloned().collect()
    }

    /// The settings of a table that has been sent rows.
    fn settings(&self, name: &str) -> Option<Settings> {
        let mut pending = self.pending.lock();
        let redefinitions = self.node.redefinitions.load(Ordering::SeqCst);
        if std::mem::replace(&mut pending.redefinitions, redefinitions) != redefinitions {
            pending.created.clear();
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
