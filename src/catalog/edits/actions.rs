//! What an operation's actions do to a table.

use super::flags::{doubt, warn};
use crate::catalog::tables::Tables;
use crate::model::time::{DAY, Micros};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::{
    Action, Cleaning, Counters, Dismissal, Erase, Expiry, Forgotten, FrameHeader, Noted, Progress,
    Rebuilt, Reverted, Shelved, Stamp, Step, Table, action, step,
};

impl Tables {
    pub fn act(&mut self, action: &Action, header: &FrameHeader, progress: &mut Progress) {
        let Some(kind) = &action.kind else { return };
        let stamp =
            action.first.unwrap_or(Stamp { time: header.arrived, sequence: header.sequence });
        let all = &mut progress.table_counters;
        match *kind {
            action::Kind::Drop(_) => {
                self.remove(&action.table);
                // A rebuild goes on to make it again.
                self.may_forget |= !header.continued;
            }
            action::Kind::Shelve(_) => {
                let table = self.id(&action.table).unwrap_or_default();
                let counters = all.iter().find(|it| it.table == table).copied();
                let counters = counters.unwrap_or(Counters { table, ..Counters::default() });
                self.shelve(&action.table, Shelved { stamp, counters });
            }
            action::Kind::Unshelve(id) => {
                all.extend(self.unshelve(id, header.sequence));
                all.sort_by_key(|counters| counters.table);
            }
            action::Kind::Forget(id) => return self.forget(id),
            action::Kind::Split(_) => return self.shelve_counts(&progress.shards),
            action::Kind::Erase(ref erase) => {
                return forgotten(progress, &action.table, stamp).add(erase);
            }
            action::Kind::Clean(ref cleaning) => {
                cleaning.tables.iter().for_each(|name| _ = forgotten(progress, name, stamp));
                progress.unbacked.retain(|it| it != cleaning);
                return progress
                    .cleanings
                    .push(Cleaning { stamp: Some(stamp), ..cleaning.clone() });
            }
            action::Kind::CleanedHere(last) => {
                let done = progress.cleanings.iter_mut().filter(|it| it.sequence() <= last);
                return done.for_each(|cleaning| cleaning.done_here = Some(header.epoch));
            }
            action::Kind::CleanedUnbacked(last) => {
                for done in progress.cleanings.extract_if(.., |it| it.sequence() <= last) {
                    let again = Cleaning { stamp: None, done_here: None, ..done };
                    progress
                        .unbacked
                        .extend((!progress.unbacked.contains(&again)).then_some(again));
                }
                return;
            }
            action::Kind::Cleaned(last) => {
                return progress.cleanings.retain(|it| it.sequence() > last);
            }
            _ => {}
        }
        let Some(table) = self.edit(&action.table) else { return };
        let place = progress.table_counters.binary_search_by_key(&table.id, |it| it.table);
        let mut counters = place.ok().map(|place| &mut progress.table_counters[place]);
        if let (action::Kind::Rewind(_), Some(counters)) = (kind, &mut counters) {
            counters.newest_since_rewind = None;
        }
        if let (action::Kind::Dismiss(dismissal), Some(counters)) = (kind, &mut counters) {
            counters.gaps_filled += counters.open_gaps().min(dismissal.lost_events);
            if dismissal.ends_contest(counters.contested_since) {
                (counters.contested_since, counters.open_contests) = (None, None);
            }
            progress.shards.iter_mut().for_each(|shard| shard.dismiss(table.id, dismissal));
        }
        let newest = counters.and_then(|counters| counters.newest).unwrap_or(Micros::MIN);
        let step = |kind| Step {
            sequence: header.sequence,
            serial: header.first_serial,
            newest,
            time: header.arrived,
            kind: Some(kind),
            first: action.first,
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
            action::Kind::Horizon(time) => table.horizon = table.horizon.max(Some(*time)),
            action::Kind::KeepId(id) => table.first_id = Some(*id),
            action::Kind::Warn(warning) => warn(table, warning.clone()),
            action::Kind::Doubt(event) => {
                let noted =
                    Noted { event: event.clone(), serial: header.first_serial, ..Noted::default() };
                doubt(table, &noted, event.warning());
            }
            action::Kind::Retract(event) => table.doubts.retain(|noted| noted.event != *event),
            action::Kind::Dismiss(Dismissal { ids, .. }) => table.dismissed.extend(ids),
            action::Kind::Audited(time) => table.audited = table.audited.max(Some(*time)),
            action::Kind::Loading(loading) => {
                table.loading.retain(|known| known.place != loading.place);
                table.loading.push(loading.clone());
                if table.loading.iter().all(|it| it.is_done) {
                    table.loading.clear();
                }
            }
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
            action::Kind::Revert(revert) => {
                table.add_revert(&Reverted { stamp, revert: revert.clone() })
            }
            action::Kind::Unrevert(stamp) => table.reverts.retain(|it| it.stamp != *stamp),
            action::Kind::Rebuilt(former) => {
                table.rebuilds.push(Rebuilt { stamp, former: former.clone() })
            }
            action::Kind::Drop(_)
            | action::Kind::Shelve(_)
            | action::Kind::Unshelve(_)
            | action::Kind::Forget(_)
            | action::Kind::Erase(_)
            | action::Kind::Clean(_)
            | action::Kind::CleanedHere(_)
            | action::Kind::Cleaned(_)
            | action::Kind::CleanedUnbacked(_)
            | action::Kind::Split(_)
            | action::Kind::Trim(_)
            | action::Kind::Thin(_) => {}
        }
    }

    /// Gives a revert to a table whose part of its transactions has only now arrived.
    pub fn extend_revert(&mut self, name: &str, reverted: &Reverted) {
        if self.get(name).is_some_and(|table| !table.reverts.contains(reverted)) {
            self.edit(name).into_iter().for_each(|table| table.add_revert(reverted));
        }
    }
}

impl Table {
    pub fn add_revert(&mut self, new: &Reverted) {
        if let Err(place) = self.reverts.binary_search_by_key(&new.stamp, |it| it.stamp) {
            self.reverts.insert(place, new.clone());
        }
    }
}

/// The record of what has been forgotten under a name, with this as its last operation.
fn forgotten<'p>(progress: &'p mut Progress, name: &str, stamp: Stamp) -> &'p mut Forgotten {
    let all = &mut progress.forgotten;
    let place = all.iter().position(|it| it.table == name).unwrap_or_else(|| {
        all.push(Forgotten { table: name.into(), ..Forgotten::default() });
        all.len() - 1
    });
    all[place].sequence = stamp.sequence;
    &mut all[place]
}

impl Forgotten {
    fn add(&mut self, erase: &Erase) {
        if !self
            .specs
            .iter()
            .any(|it| (&it.key, &it.hashed) == (&erase.spec.key, &erase.spec.hashed))
        {
            self.specs.push(erase.spec.clone());
        }
        self.changes += erase.changes;
        self.newest = self.newest.max(erase.newest);
    }
}

impl Cleaning {
    pub fn sequence(&self) -> u64 {
        self.stamp.map_or(0, |stamp| stamp.sequence)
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
