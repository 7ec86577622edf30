//! What DDL, and the other events that concern a whole table, do to it.

use std::cmp::Ordering;

use super::flags::{doubt, warn};
use crate::catalog::constraints::foreign_keys;
use crate::catalog::naming::shadowed_table;
use crate::catalog::tables::Tables;
use crate::model::time::{Micros, Utc};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::table_event::Kind;
use crate::proto::{Alteration, ForeignKey, Noted, Table, TableEvent, alteration};
use crate::zip::entry::{self, FIRST_PARTITION, Stream};
use crate::zip::order::key::OrderKey;
use crate::zip::order::log::Place;

const UNORDERED_TRUNCATE: &str = "a TRUNCATE came with no position, in another partition than the \
    rows, so the inserts of its second may have come before it (canal.mq.flatMessage=false, or a \
    topic with one partition, orders them)";

impl Tables {
    /// `is_relogged` if a rebuild is going over it again.
    pub fn note(
        &mut self,
        name: &str,
        event: &TableEvent,
        (serial, stream): (u64, Stream),
        is_relogged: bool,
    ) {
        let mut noted = Noted { event: event.clone(), serial, stream, ..Noted::default() };
        // A table with a copy's name is a real one if the configuration has let its rows in.
        let is_copy = shadowed_table(&event.source).is_some()
            && self.get(&event.source).is_none_or(|table| table.spec.key.is_empty());
        if is_copy && event.kind() == Kind::Drop {
            self.remove(name);
            return;
        }
        // An online schema change alters a copy and swaps it in: the table changes at the swap.
        if event.kind() == Kind::Rename && is_copy {
            let Some(copy) = self.get(&event.source) else {
                return self.miss_swap(name, noted);
            };
            noted.event = swapped_in(copy, noted.event);
            let warnings = copy.warnings.clone();
            self.remove(&event.source);
            if let Some(table) = self.edit(name) {
                warnings.into_iter().for_each(|warning| warn(table, warning));
            }
        }
        let giver = event.giver_name.as_ref().and_then(|name| self.get(name));
        noted.event.giver = event.giver.or(giver.map(Table::lasting_id));
        let Some(table) = self.edit(name) else { return };
        let (skew, at) = (table.options().max_clock_skew, OrderKey::from(&noted));
        // A working copy's DDL is from now on that of the table whose name it takes.
        let mut own = noted.clone();
        if own.event.kind() == Kind::Schema && own.event.renamed_to.is_some() && is_copy {
            own.event.source = own.event.renamed_to.take().unwrap_or_default();
        }
        match &own.event.warning {
            Some(cause) if own.event.is_doubt() => doubt(table, &own, cause),
            Some(warning) => warn(table, format!("{}: {warning}", Utc(event.time))),
            None => {}
        }
        let is_elsewhere = |&partition: &u32| partition + FIRST_PARTITION != stream;
        if (event.kind(), event.position) == (Kind::Truncate, None)
            && entry::partition(stream).is_some()
            && table.partitions.iter().any(is_elsewhere)
            && event.feeder.is_some()
        {
            doubt(table, &own, UNORDERED_TRUNCATE);
        }
        if is_copy && event.adds_unique() {
            doubt(
                table,
                &own,
                "its working copy was given a unique index, which drops the rows that break it",
            );
        }
        if own.event.alterations.iter().any(|step| step.converts()) {
            insert(&mut table.conversions, own.clone(), skew);
        }
        if own.event.constrains() {
            own.event.alterations.clear();
            insert(&mut table.constraints, own, skew);
        }
        let known = table.schema_changes.len() + table.tombstones.len();
        match noted.event.kind() {
            Kind::Schema
                if noted.event.alterations.is_empty()
                    && event.like.is_none()
                    && (noted.event.key.is_empty() || noted.event.creates.is_none()) => {}
            Kind::Schema
                if event.like.is_none()
                    && is_another_shards_copy(&table.schema_changes, &noted) => {}
            Kind::Schema => insert(&mut table.schema_changes, noted, skew),
            Kind::Truncate | Kind::Drop | Kind::FullLoad | Kind::Handover | Kind::Takeover => {
                insert(&mut table.tombstones, noted, skew)
            }
            // Only its position tells which rows a snapshot brought.
            Kind::SnapshotEnd if event.position.is_some() => {
                noted.set_verdict(Verdict::Unreviewed);
                insert(&mut table.tombstones, noted, skew);
            }
            Kind::Cover => table.covers.push(noted),
            Kind::Rename
                if event.creates.is_none() && shadowed_table(event.renamed_to()).is_none() =>
            {
                let (time, from, to) = (Utc(event.time), &event.source, event.renamed_to());
                warn(
                    table,
                    format!("{time}: {from} was renamed to {to}, whose history starts afresh"),
                );
            }
            _ => {}
        }
        let is_new = table.schema_changes.len() + table.tombstones.len() > known;
        let defines = !matches!(event.kind(), Kind::Truncate | Kind::FullLoad | Kind::SnapshotEnd);
        if is_new && defines && !event.snapshot && !is_relogged {
            // A snapshot that overtook a rename was judged without the rows that it brings.
            let judged = table.tombstones.iter_mut().filter(|it| {
                event.kind() == Kind::Takeover
                    && it.verdict() == Verdict::Close
                    && at.precedes(&(&**it).into(), skew)
            });
            judged.for_each(|snapshot| snapshot.set_verdict(Verdict::Unreviewed));
            self.copy_models(at, event.like.as_ref().map(|_| name), skew);
        }
    }

    fn miss_swap(&mut self, name: &str, mut noted: Noted) {
        let TableEvent { time, source, .. } = noted.event.clone();
        let is_it = |noted: &Noted| (noted.event.time, &noted.event.source) == (time, &source);
        let is_known = |table: &Table| table.schema_changes.iter().any(is_it);
        let Some(table) = self.edit(name).filter(|table| !is_known(table)) else { return };
        let cause = format!(
            "{source} was swapped in before its DDL was seen, so defaults and renames are not followed"
        );
        // Format 1 has no doubts.
        if noted.event.is_doubt.is_none() {
            return warn(table, format!("{}: {cause}", Utc(time)));
        }
        noted.event.source = noted.event.renamed_to.take().unwrap_or_default();
        noted.event.set_kind(Kind::Warning);
        doubt(table, &noted, &cause);
    }
}

impl TableEvent {
    /// Whether it changes a source table's primary key, its foreign keys or its name as a shard.
    fn constrains(&self) -> bool {
        let names_any =
            self.key.len() + self.foreign_keys.len() + self.dropped_constraints.len() > 0;
        self.creates.is_some_and(|creates| creates || names_any || self.kind() == Kind::Rename)
    }
}

/// All the DDL of an online schema change's copy, as one statement at the rename that swaps it in.
fn swapped_in(copy: &Table, rename: TableEvent) -> TableEvent {
    let changes = || copy.schema_changes.iter().map(|noted| &noted.event);
    let alterations = changes().flat_map(|event| &event.alterations).cloned().collect();
    let event = TableEvent { kind: Kind::Schema.into(), alterations, ..rename };
    if event.is_doubt.is_none() {
        return event;
    }
    let mut causes = Vec::from_iter(copy.doubts.iter().map(|noted| noted.event.warning()));
    let alters = || copy.constraints.iter().map(|noted| &noted.event).filter(|it| !it.creates());
    let givers = Default::default();
    let open = foreign_keys(copy, &givers, None).into_iter().filter(|it| it.until.is_none());
    let is_spelt_out = changes().any(|it| it.creates() && it.like.is_none());
    let own_parent = |key: ForeignKey| match key.parent == event.source {
        true => ForeignKey { parent: event.renamed_to().into(), ..key },
        false => key,
    };
    causes.dedup();
    TableEvent {
        creates: Some(false),
        key: alters().rfind(|it| !it.key.is_empty()).map_or(Vec::new(), |it| it.key.clone()),
        foreign_keys: open.map(|it| own_parent(it.key)).collect(),
        dropped_constraints: Vec::from_iter(is_spelt_out.then(String::new)),
        is_doubt: Some(true),
        warning: (!causes.is_empty()).then(|| causes.join("; ")),
        ..event
    }
}

/// Puts an event in its place in log order, unless it is a repeat.
fn insert(events: &mut Vec<Noted>, new: Noted, skew: Micros) {
    let is_repeat = |known: &Noted| {
        let (a, b) = (&known.event, &new.event);
        let timeless = b.snapshot || b.kind() == Kind::SnapshotEnd;
        let (its, own) = (Place::from(a), Place::from(b));
        let same_moment = match timeless {
            // A later snapshot at the same position may be a new server's.
            true if b.position.is_some() => {
                its.compare(&own, skew) == Some(Ordering::Equal)
                    && (b.snapshot || a.time.abs_diff(b.time) <= skew as u64)
            }
            true => a.position.is_none(),
            false => a.time == b.time && !its.is_apart_from(&own),
        };
        same_moment
            && (a.kind, &a.source, &a.renamed_to, &a.like)
                == (b.kind, &b.source, &b.renamed_to, &b.like)
            && (a.like.is_some()
                || a.alterations.iter().map(gist).eq(b.alterations.iter().map(gist)))
            && (a.like.is_some() || b.creates.is_none() || a.key == b.key)
            && (a.creates.is_none()
                || (&a.foreign_keys, &a.dropped_constraints)
                    == (&b.foreign_keys, &b.dropped_constraints))
    };
    if new.event.kind() == Kind::FullLoad || !events.iter().any(is_repeat) {
        let order_key = OrderKey::from(&new);
        let earlier =
            events.iter().rposition(|known| OrderKey::from(known).precedes(&order_key, skew));
        events.insert(earlier.map_or(0, |index| index + 1), new);
    }
}

/// What format 1 knew of a step too.
fn gist(step: &Alteration) -> impl PartialEq {
    let default = step.default.as_ref().filter(|_| !step.converts());
    (step.kind, &step.column, &step.sql_type, &step.new_name, default, &step.charset)
}

/// Each shard reports the same DDL, and the table follows the first.
fn is_another_shards_copy(changes: &[Noted], new: &Noted) -> bool {
    let same = |known: &&Noted| known.event.alterations == new.event.alterations;
    let count = |source: &str| {
        changes.iter().filter(same).filter(|known| known.event.source == source).count()
    };
    let only_declares = new
        .event
        .alterations
        .iter()
        .all(|step| step.kind() == alteration::Kind::Declare && !step.converts());
    let from_others =
        changes.iter().rev().filter(same).find(|known| known.event.source != new.event.source);
    from_others
        .is_some_and(|other| only_declares || count(&other.event.source) > count(&new.event.source))
}
