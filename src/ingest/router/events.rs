//! Decides which tables an event concerns, and learns from it for the rows that follow.

use std::collections::BTreeSet;

use super::{Router, declare};
use crate::catalog::lineage::same_name;
use crate::catalog::naming::{qualified, shadowed_table, table_for};
use crate::catalog::secrecy::Secrecy;
use crate::catalog::settings;
use crate::ingest::spellings::Spellings;
use crate::proto::table_event::Kind;
use crate::proto::{Settings, TableEvent, alteration};

impl Router<'_> {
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
            new.secrets.add(&own.secrets, &[]);
            *own = new;
        }
        let hints = self.hints(&mut pending, name);
        original.iter().for_each(|secrets| hints.secrets.add(secrets, &[]));
        hints.learn(event);
        let settings = settings.unwrap_or_else(|| settings::announced(config, name, hints));
        for step in event.alterations.iter().filter(|it| it.kind() == alteration::Kind::Rename) {
            let renames = &mut pending.recent.entry(name.into()).or_default().renames;
            renames.push((step.column.clone(), step.new_name().into()));
        }
        settings
    }

    /// The secrets of the table that a CREATE TABLE spells out a copy of, if it does.
    fn original_of(&self, event: &TableEvent) -> Vec<Secrecy> {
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
            let secrets = Some(Secrecy::default().configured(table)).filter(|secrets| {
                !secrets.is_empty() && its_database == database && own != its && own.contains(its)
            })?;
            let stored = catalog
                .tables
                .get(name)
                .and_then(|it| Some(it.table.layouts.last()?.layout.clone()));
            let layout = stored.or_else(|| self.pending.lock().recent.get(name)?.first.clone())?;
            layout.columns.iter().all(|column| has(&column.name)).then_some(secrets)
        });
        originals.collect()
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
}
