//! What frames do to the catalog's tables.

use std::cmp::Ordering;

use super::naming::shadowed_table;
use super::tables::Tables;
use crate::model::packed::Malformed;
use crate::model::time::{DAY, Micros, Utc};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::table_event::Kind;
use crate::proto::{
    Action, Expiry, FrameHeader, Layout, Noted, OptionsSince, Progress, SeenLayout, ServerSince,
    Settings, Step, Table, TableEvent, action, alteration, step,
};
use crate::zip::entry::{self, FIRST_PARTITION, Stream};
use crate::zip::order::key::OrderKey;
use crate::zip::order::log::Place;

const MOST_WARNINGS: usize = 20;
const UNORDERED_TRUNCATE: &str = "a TRUNCATE came with no position, in another partition than the \
    rows, so the inserts of its second are taken to follow it\nhint: to order them exactly, set \
    canal.mq.flatMessage=false, or give the topic one partition";

impl Tables {
    /// Creates the table, or takes over the settings that may change.
    pub fn settle(&mut self, settings: &Settings, header: &FrameHeader, next_id: &mut u32) {
        let Settings { spec, options } = settings;
        let since = || OptionsSince { serial: header.first_serial, options: options.clone() };
        let Some(table) = self.get(&spec.name) else {
            let (id, created) = (*next_id, header.sequence);
            let table = Table {
                id,
                spec: spec.clone(),
                created,
                option_history: vec![since()],
                ..Table::default()
            };
            self.edited.insert(spec.name.clone(), table);
            *next_id += 1;
            return;
        };
        let respecified = table.layouts.is_empty() && !spec.key.is_empty() && table.spec != *spec;
        let reconfigured = table.options() != options;
        if (respecified || reconfigured)
            && let Some(table) = self.edit(&spec.name)
        {
            if respecified {
                table.spec = spec.clone();
            }
            table.option_history.extend(reconfigured.then(since));
        }
    }

    /// The table's id and the layout's place in it, for rows that arrive from `serial` on.
    pub fn see(
        &mut self,
        name: &str,
        layout: &Layout,
        (stream, producer): (Stream, Option<u32>),
        serial: u64,
        (server, oldest): (u64, Micros),
    ) -> Result<(u32, u32), Malformed> {
        let table = self.get(name).ok_or(Malformed)?;
        let known = table.layouts.iter().rposition(|seen| seen.layout == *layout);
        let (id, index) = (table.id, known.unwrap_or(table.layouts.len()));
        let partition = entry::partition(stream).filter(|p| !table.partitions.contains(p));
        let known = known.map(|index| &table.layouts[index]);
        let producer = producer.filter(|it| known.is_none_or(|seen| !seen.producers.contains(it)));
        let is_older = |seen: &SeenLayout| {
            !seen.servers.iter().any(|it| it.server == server && it.oldest <= oldest)
        };
        let server =
            (server != 0 && known.is_none_or(is_older)).then_some(ServerSince { server, oldest });
        if partition.or(producer).is_some()
            || server.is_some()
            || known.is_none_or(|seen| oldest < seen.oldest)
        {
            let table = self.edit(name).ok_or(Malformed)?;
            table.partitions.extend(partition);
            match table.layouts.get_mut(index) {
                Some(seen) => seen.oldest = seen.oldest.min(oldest),
                None => table.layouts.push(SeenLayout {
                    layout: layout.clone(),
                    first_serial: serial,
                    oldest,
                    ..SeenLayout::default()
                }),
            }
            let SeenLayout { producers, servers, .. } = &mut table.layouts[index];
            producers.extend(producer);
            servers.retain(|known| server.is_none_or(|it| it.server != known.server));
            servers.extend(server);
            servers.sort_by_key(|it| it.server);
        }
        Ok((id, index as u32))
    }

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
                return self.miss_swap(name, event);
            };
            let changes = copy.schema_changes.iter().flat_map(|noted| &noted.event.alterations);
            noted.event = TableEvent {
                kind: Kind::Schema.into(),
                alterations: changes.cloned().collect(),
                ..noted.event
            };
            let warnings = copy.warnings.clone();
            self.remove(&event.source);
            if let Some(table) = self.edit(name) {
                warnings.into_iter().for_each(|warning| warn(table, warning));
            }
        }
        let giver = event.giver_name.as_ref().and_then(|name| self.get(name));
        noted.event.giver = event.giver.or(giver.map(Table::lasting_id));
        let Some(table) = self.edit(name) else { return };
        if let Some(warning) = &event.warning {
            warn(table, format!("{}: {warning}", Utc(event.time)));
        }
        let is_elsewhere = |&partition: &u32| partition + FIRST_PARTITION != stream;
        if (event.kind(), event.position) == (Kind::Truncate, None)
            && entry::partition(stream).is_some()
            && table.partitions.iter().any(is_elsewhere)
        {
            warn(table, UNORDERED_TRUNCATE.into());
        }
        let (skew, at) = (table.options().max_clock_skew, OrderKey::from(&noted));
        let known = table.schema_changes.len() + table.tombstones.len();
        match noted.event.kind() {
            Kind::Schema if noted.event.alterations.is_empty() && event.like.is_none() => {}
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
            Kind::Rename if shadowed_table(event.renamed_to()).is_none() => {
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

    fn miss_swap(&mut self, name: &str, TableEvent { time, source, .. }: &TableEvent) {
        let is_it = |noted: &Noted| (noted.event.time, &noted.event.source) == (*time, source);
        if let Some(table) = self.edit(name).filter(|table| !table.schema_changes.iter().any(is_it))
        {
            let what =
                "was swapped in before its DDL was seen, so defaults and renames are not followed";
            warn(table, format!("{}: {source} {what}", Utc(*time)));
        }
    }

    pub fn act(&mut self, action: &Action, header: &FrameHeader, progress: &mut Progress) {
        let Some(kind) = &action.kind else { return };
        if let action::Kind::Drop(_) = kind {
            self.remove(&action.table);
            // A rebuild goes on to make it again.
            self.may_forget |= !header.continued;
        }
        let Some(table) = self.edit(&action.table) else { return };
        let place = progress.table_counters.binary_search_by_key(&table.id, |it| it.table);
        let mut counters = place.ok().map(|place| &mut progress.table_counters[place]);
        if let (action::Kind::Rewind(_), Some(counters)) = (kind, &mut counters) {
            counters.newest_since_rewind = None;
        }
        let newest = counters.and_then(|counters| counters.newest).unwrap_or(Micros::MIN);
        let step = |kind| Step {
            sequence: header.sequence,
            serial: header.first_serial,
            newest,
            time: header.arrived,
            kind: Some(kind),
        };
        match kind {
            action::Kind::Rewind(rewind) => table.steps.push(step(step::Kind::Rewind(*rewind))),
            action::Kind::Resume(resume) => {
                table.steps.push(step(step::Kind::Resume(resume.clone())))
            }
            action::Kind::Undo(_) => drop(table.steps.pop()),
            action::Kind::Expire(expiry) => expire(&mut table.expiries, *expiry),
            action::Kind::ThinThrough(time) => {
                table.thinned = table.thinned.max(Some(*time));
                table.expiries.retain(|expiry| expiry.newest > *time);
            }
            action::Kind::KeepId(id) => table.first_id = Some(*id),
            action::Kind::Warn(warning) => warn(table, warning.clone()),
            action::Kind::Complete(time) => table.complete = table.complete.max(Some(*time)),
            action::Kind::Snapshot(verdict) => {
                let judged = |noted: &&mut Noted| {
                    noted.verdict.is_some()
                        && noted.event.position == Some(verdict.position)
                        && noted.event.source == verdict.source
                };
                // Two servers' snapshots can have one position.
                let alike = table.tombstones.iter_mut().filter(judged);
                let urgency = |noted: &&mut Noted| match noted.verdict() {
                    Verdict::Unreviewed => (2, -noted.event.time),
                    Verdict::Ask => (1, noted.event.time),
                    _ => (0, noted.event.time),
                };
                alike.max_by_key(urgency).into_iter().for_each(|it| {
                    (it.verdict, it.replaces) = (Some(verdict.kind), verdict.replaces)
                });
            }
            action::Kind::Drop(_) | action::Kind::Thin(_) => {}
        }
    }
}

/// Keeps about one a week, which is as fine as `keep_changes` needs to be.
fn expire(expiries: &mut Vec<Expiry>, new: Expiry) {
    let newest = expiries.last().map_or(new.newest, |last| last.newest.max(new.newest));
    if matches!(&expiries[..], [.., before, last] if last.arrived - before.arrived < 7 * DAY) {
        expiries.pop();
    }
    expiries.push(Expiry { newest, ..new });
}

fn warn(table: &mut Table, warning: String) {
    if !table.warnings.contains(&warning) {
        table.warnings.push(warning);
        table.warnings.drain(..table.warnings.len().saturating_sub(MOST_WARNINGS));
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
            && (a.like.is_some() || a.alterations == b.alterations)
    };
    if new.event.kind() == Kind::FullLoad || !events.iter().any(is_repeat) {
        let order_key = OrderKey::from(&new);
        let earlier =
            events.iter().rposition(|known| OrderKey::from(known).precedes(&order_key, skew));
        events.insert(earlier.map_or(0, |index| index + 1), new);
    }
}

/// Each shard reports the same DDL, and the table follows the first.
fn is_another_shards_copy(changes: &[Noted], new: &Noted) -> bool {
    let same = |known: &&Noted| known.event.alterations == new.event.alterations;
    let count = |source: &str| {
        changes.iter().filter(same).filter(|known| known.event.source == source).count()
    };
    let only_declares =
        new.event.alterations.iter().all(|step| step.kind() == alteration::Kind::Declare);
    let from_others =
        changes.iter().rev().filter(same).find(|known| known.event.source != new.event.source);
    from_others
        .is_some_and(|other| only_declares || count(&other.event.source) > count(&new.event.source))
}
