//! The foreign keys that act on a table's rows, each for as long as it held between two names.
//!
//! ```text
//! ALTER TABLE orders ADD FOREIGN KEY … REFERENCES users … ON DELETE CASCADE      begins
//! RENAME TABLE users TO people       ends, and begins again with people as its parent
//! ALTER TABLE orders DROP FOREIGN KEY orders_ibfk_1                              ends
//! ```

use super::lineage::{Givers, handover_of, same_name};
use super::{Catalog, TableState};
use crate::model::time::Micros;
use crate::proto::foreign_key::Rule;
use crate::proto::table_event::Kind;
use crate::proto::{ForeignKey, Key, Noted, Table};
use crate::zip::order::key::OrderKey;

#[derive(Clone)]
pub struct Constraint<'c> {
    pub key: ForeignKey,
    /// The source table that has it.
    pub child: &'c str,
    pub from: &'c Noted,
    pub until: Option<&'c Noted>,
}

impl ForeignKey {
    pub fn acts(&self) -> bool {
        (self.on_delete(), self.on_update()) != (Rule::Restrict, Rule::Restrict)
    }

    fn is_like(&self, other: &ForeignKey) -> bool {
        ForeignKey { name: other.name.clone(), ..self.clone() } == *other
    }
}

/// Renames that contradict each other could lead round in a circle.
const MOST_RENAMES: usize = 64;

/// All of them, as the DDL up to some event leaves them.
pub fn foreign_keys<'c>(
    table: &'c Table,
    givers: &'c Givers,
    end: Option<&Noted>,
) -> Vec<Constraint<'c>> {
    follow(table, givers, end, MOST_RENAMES)
}

fn follow<'c>(
    table: &'c Table,
    givers: &'c Givers,
    end: Option<&Noted>,
    depth: usize,
) -> Vec<Constraint<'c>> {
    let skew = table.options().max_clock_skew;
    let precedes = |a: &Noted, b: &Noted| OrderKey::from(a).precedes(&b.into(), skew);
    let mut events = Vec::from_iter(&table.constraints);
    for noted in &table.tombstones {
        // A working copy's DDL stands for the swap that brings it in.
        let is_followed = noted.event.giver.is_some();
        if matches!(noted.event.kind(), Kind::Drop | Kind::Handover) || is_followed {
            events.insert(events.partition_point(|it| precedes(it, noted)), noted);
        }
    }
    let mut all: Vec<Constraint> = Vec::new();
    for noted in events.into_iter().take_while(|it| end.is_none_or(|end| !std::ptr::eq(*it, end))) {
        let (event, mut child) = (&noted.event, noted.event.subject());
        let is_open = |it: &Constraint| it.until.is_none() && it.child == noted.event.subject();
        let open = |of: &[Constraint], child: &str| {
            let open = of.iter().filter(|it| it.until.is_none() && it.child == child);
            Vec::from_iter(open.map(|it| it.key.clone()))
        };
        let mut keys = match event.kind() {
            Kind::Schema if !event.creates() => open(&all, child),
            Kind::Rename => renamed(open(&all, child), child, event.renamed_to()),
            Kind::Takeover => {
                let giver = event.giver.and_then(|id| givers.get(&id)).filter(|_| depth > 0);
                let given = giver.and_then(|giver| {
                    let handover = &giver.tombstones[handover_of(giver, event)?];
                    Some(open(&follow(giver, givers, Some(handover), depth - 1), &event.source))
                });
                renamed(given.unwrap_or_default(), &event.source, child)
            }
            _ => Vec::new(),
        };
        let is_dropped = |name: &str| {
            event.dropped_constraints.iter().any(|it| it.is_empty() || same_name(it, name))
        };
        keys.retain(|key| !is_dropped(&key.name));
        for key in &event.foreign_keys {
            let name = if key.name.is_empty() { next_name(&keys, child) } else { key.name.clone() };
            keys.retain(|known| !same_name(&known.name, &name));
            keys.push(ForeignKey { name, ..key.clone() });
        }
        // One that a snapshot states again runs on.
        for known in all.iter_mut().filter(|it| is_open(it)) {
            let same = keys.iter().position(|key| key.is_like(&known.key));
            match same.filter(|_| event.kind() == Kind::Schema) {
                Some(place) => known.key = keys.remove(place),
                None => known.until = Some(noted),
            }
        }
        child = if event.kind() == Kind::Rename { event.renamed_to() } else { child };
        all.extend(keys.into_iter().map(|key| Constraint { key, child, from: noted, until: None }));
    }
    all
}

fn stem(source: &str) -> String {
    format!("{}_ibfk_", source.split_once('.').map_or(source, |(_, table)| table))
}

/// The name that MySQL gives a foreign key that has none.
fn next_name(keys: &[ForeignKey], child: &str) -> String {
    let stem = stem(child);
    let numbers = keys.iter().filter_map(|key| key.name.strip_prefix(&stem)?.parse::<u32>().ok());
    format!("{stem}{}", u64::from(numbers.max().unwrap_or(0)) + 1)
}

/// Such names follow their table's.
fn renamed(mut keys: Vec<ForeignKey>, old: &str, new: &str) -> Vec<ForeignKey> {
    for key in &mut keys {
        if let Some(number) = key.name.strip_prefix(&stem(old)) {
            key.name = format!("{}{number}", stem(new));
        }
    }
    keys
}

impl Catalog {
    /// What the table's newest rows are stored under, if not its first key.
    pub fn present_key(&self, state: &TableState) -> Option<Key> {
        let fed = self.kin(&state.table).into_iter().find(|table| !table.layouts.is_empty())?;
        let view = state.writing().members().find(|view| view.table == fed.id)?;
        fed.key_at(&view.columns, Micros::MAX)
    }

    /// The table that a source table feeds, and the source's name as its rows spell it.
    pub fn fed_by(&self, source: &str) -> Option<(&TableState, String)> {
        let own = self.tables.get(source).filter(|state| state.has_rows());
        own.map(|state| (&**state, source.into())).or_else(|| {
            self.with_rows().find_map(|state| {
                let shard = state.table.shards().into_iter().find(|it| same_name(it, source))?;
                Some((&**state, shard.into()))
            })
        })
    }

    /// Whether a child's values cannot be matched with its parent's.
    pub fn is_half_hashed(&self, child: &TableState, key: &ForeignKey) -> bool {
        let is_hashed = |state: &TableState, name: &String| {
            let columns = &state.writing().columns;
            columns.find(name).is_some_and(|id| columns.all[id].hasher.is_some())
        };
        self.fed_by(&key.parent).is_some_and(|(parent, _)| {
            let mut ends = key.columns.iter().zip(&key.parent_columns);
            ends.any(|(own, its)| is_hashed(child, own) != is_hashed(parent, its))
        })
    }

    /// The foreign keys that act on a table's rows, split wherever the parent is renamed.
    pub fn cascades<'c>(&'c self, table: &'c Table) -> Vec<Constraint<'c>> {
        let declares =
            |it: &&Table| it.constraints.iter().any(|it| !it.event.foreign_keys.is_empty());
        if !self.kin(table).iter().any(declares) {
            return Vec::new();
        }
        let skew = table.options().max_clock_skew;
        let precedes = |a: &Noted, b: &Noted| OrderKey::from(a).precedes(&b.into(), skew);
        let mut spans = Vec::new();
        for mut span in
            foreign_keys(table, &self.givers, None).into_iter().filter(|it| it.key.acts())
        {
            // It names its parent as that was called when it was declared.
            let mut all =
                self.kin(table).into_iter().flat_map(|table| table.constraints.iter().rev());
            let mut since = all.find(|it| {
                it.event.foreign_keys.iter().any(|key| key.is_like(&span.key))
                    && (std::ptr::eq(*it, span.from) || precedes(it, span.from))
            });
            for _ in 0..MOST_RENAMES {
                let fed =
                    self.fed_by(&span.key.parent).map(|(state, source)| (&state.table, source));
                let dropped = || {
                    let giver =
                        self.givers.values().find(|giver| giver.name() == span.key.parent)?;
                    Some((&**giver, span.key.parent.clone()))
                };
                let Some((parent, source)) = fed.or_else(dropped) else { break };
                span.key.parent = source;
                let renames = parent.tombstones.iter().chain(&parent.constraints);
                let rename = renames.into_iter().find(|it| {
                    matches!(it.event.kind(), Kind::Handover | Kind::Rename)
                        && it.event.source == span.key.parent
                        && since.is_none_or(|since| precedes(since, it))
                        && span.until.is_none_or(|until| precedes(it, until))
                });
                let Some(rename) = rename else { break };
                if precedes(span.from, rename) {
                    spans.push(Constraint { until: Some(rename), ..span.clone() });
                    span.from = rename;
                }
                (span.key.parent, since) = (rename.event.renamed_to().into(), Some(rename));
            }
            spans.push(span);
        }
        spans
    }
}
