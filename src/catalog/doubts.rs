//! When rows have changed and the messages do not say how, a table is *in doubt*.
//!
//! A doubt lasts until something states every row again, or until it is dismissed.
//!
//! ```text
//! 2 March   DROP PARTITION       in doubt: 1 March stays the last complete day
//! 5 March   load --full          no longer
//! ```

use super::lineage::{Step, Unfollowed, closes_rows, giver_of};
use super::naming::shadowed_table;
use super::servers::strangers;
use super::{Catalog, TableState};
use crate::model::sql_type::Family;
use crate::model::time::Micros;
use crate::model::transaction::text_hash;
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::table_event::Kind;
use crate::proto::{Dialect, Noted, SeenLayout, Table, TableEvent};
use crate::zip::order::key::OrderKey;
use crate::zip::table_view::TableView;

pub(super) const CONTESTED: &str =
    "one shard sent a row for a key that another had open with other values";

#[derive(Clone, Debug)]
pub struct Doubt {
    pub since: Micros,
    pub cause: String,
    /// What to do, if stating the rows again does not help.
    pub remedy: Option<String>,
}

impl Doubt {
    pub fn id(&self) -> u64 {
        text_hash(&self.cause) ^ self.since as u64
    }

    /// Whether stating the rows again ends it.
    pub fn is_healable(&self) -> bool {
        self.remedy.is_none()
    }

    pub fn hint(&self, table: &str) -> String {
        let usual = || {
            format!(
                "take a snapshot, `zipper load --full` an extract, or `zipper audit {table} --heal`"
            )
        };
        let remedy = self.remedy.clone().unwrap_or_else(usual);
        format!(
            "hint: {remedy}. If its rows are right, `zipper accept-doubt {table} --reason TEXT`"
        )
    }
}

/// A doubt about one shard's rows from a place in the log on.
#[derive(Clone)]
struct Raised<'t> {
    at: OrderKey,
    shard: &'t str,
    /// The table was renamed to a working copy's name, so a swap is expected.
    awaits_swap: bool,
    doubt: Doubt,
}

impl<'t> Raised<'t> {
    fn new(noted: &'t Noted, cause: String) -> Self {
        let doubt = Doubt { since: noted.event.time, cause, remedy: None };
        let awaits_swap = noted.event.kind() == Kind::Rename;
        Raised { at: noted.into(), shard: noted.event.subject(), awaits_swap, doubt }
    }
}

impl Catalog {
    /// Those that have not ended, oldest first.
    pub fn doubts(&self, state: &TableState) -> Vec<Doubt> {
        let (table, lineage) = (&state.table, state.lineage());
        let views = state.writing().members();
        let members = lineage.members.iter().zip(views);
        let mut raised = Vec::from_iter(members.map(|(table, view)| self.raised(table, view)));
        for &step in &lineage.steps {
            let Step::Take(link) = step else { continue };
            let (giver, heir) = (lineage.links[link].giver, lineage.links[link].heir);
            let (handover, takeover) = (lineage.event(giver), lineage.event(heir));
            let from = lineage.members[giver.member];
            let passed = raised[giver.member].iter().filter(|it| {
                it.at.precedes(&handover.into(), from.options().max_clock_skew)
                    && !self.has_ended(it, from, giver.tombstone)
            });
            let passed = passed.map(|it| Raised {
                doubt: it.doubt.clone(),
                ..Raised::new(takeover, String::new())
            });
            let passed = Vec::from_iter(passed);
            raised[heir.member].extend(passed);
        }
        let open = raised.swap_remove(0).into_iter();
        let open = open.filter(|it| !self.has_ended(it, table, table.tombstones.len()));
        let mut doubts = Vec::from_iter(open.map(|it| it.doubt).chain(self.lasting(state)));
        doubts.retain(|doubt| !table.dismissed.contains(&doubt.id()));
        doubts.sort_by_key(|doubt| doubt.since);
        doubts
    }

    /// Whether it was dismissed, or one of the table's first range tombstones ends it.
    fn has_ended(&self, raised: &Raised, table: &Table, tombstones: usize) -> bool {
        let ends_it = |(place, noted): (usize, &Noted)| {
            let event = &noted.event;
            let states_all = match event.kind() {
                Kind::SnapshotEnd => noted.verdict() == Verdict::Close,
                Kind::Takeover => {
                    raised.awaits_swap || giver_of(table, event, &self.givers).is_ok()
                }
                Kind::Handover => closes_rows(table, place, &self.givers),
                _ => true,
            };
            let is_itself = (noted.serial, event.time) == (raised.at.serial, raised.at.time)
                && !raised.awaits_swap;
            states_all
                && !is_itself
                && [raised.shard, table.name()].contains(&event.subject())
                && raised.at.precedes(&noted.into(), table.options().max_clock_skew)
        };
        table.dismissed.contains(&raised.doubt.id())
            || table.tombstones[..tombstones].iter().enumerate().any(ends_it)
    }

    fn raised<'t>(&self, table: &'t Table, view: &'t TableView) -> Vec<Raised<'t>> {
        let had_rows = |time| {
            table.layouts.iter().any(|seen| seen.oldest <= time)
                || table.takeovers().any(|it| it.event.time <= time)
        };
        let strangers = strangers(table);
        let told = table.doubts.iter().filter(|Noted { event, .. }| {
            (event.kind() != Kind::Schema || had_rows(event.time))
                && !strangers.iter().any(|it| it.told(event))
        });
        let mut raised =
            Vec::from_iter(told.map(|noted| Raised::new(noted, noted.event.warning().into())));
        raised.extend(
            table.takeovers().filter_map(|it| Some(Raised::new(it, self.unfollowed(table, it)?))),
        );

        let keys = table.later_keys().into_iter().map(Some).chain([None]);
        let keys = Vec::from_iter(keys.flat_map(|key| table.key_columns(&view.columns, key)));
        for tombstone in view.tombstones.iter().filter(|it| had_rows(it.order_key.time)) {
            let at = tombstone.order_key;
            let mut raise = |cause| {
                let (doubt, shard) =
                    (Doubt { since: at.time, cause, remedy: None }, &tombstone.shard);
                raised.push(Raised {
                    at,
                    shard: shard.as_deref().unwrap_or(table.name()),
                    awaits_swap: false,
                    doubt,
                });
            };
            for (id, conversion) in tombstone.conversions.iter().filter(|it| !it.1.keeps_values()) {
                let (name, to) = (&view.columns.all[*id].name, &conversion.to);
                let from =
                    conversion.from.as_ref().map_or("another type".into(), ToString::to_string);
                let is_plain =
                    |family| matches!(family, Family::Integer | Family::Text | Family::Enum);
                if view.columns.all[*id].hasher.is_some() {
                    raise(format!(
                        "column {name} went from {from} to {to}, and zipper cannot convert its digests"
                    ));
                } else if !conversion.is_exact() {
                    raise(format!(
                        "column {name} went from {from} to {to}, and zipper can only guess its new values"
                    ));
                } else if keys.contains(&Some(*id))
                    && !is_plain(to.family)
                    && conversion.from.is_some()
                {
                    raise(format!(
                        "the key column {name} went from {from} to {to}, which can change its rows' keys"
                    ));
                }
            }
            let is_loaded = |seen: &SeenLayout| {
                seen.layout.dialect() == Dialect::Mysql
                    && seen.layout.source == table.name()
                    && seen.oldest < at.time
            };
            if let Some(shard) =
                tombstone.shard.as_ref().filter(|_| tombstone.closes && tombstone.replaces_rows())
                && table.layouts.iter().any(is_loaded)
            {
                raise(format!(
                    "{shard} was emptied, but a loaded file does not say which rows were its own"
                ));
            }
        }
        raised
    }

    /// Why the rows that a rename has brought are not known, if they are not.
    fn unfollowed(&self, table: &Table, Noted { event, .. }: &Noted) -> Option<String> {
        let cause = match giver_of(table, event, &self.givers).err()? {
            // A working copy has the rows of the table that it replaces.
            _ if shadowed_table(&event.source).is_some() => return None,
            _ if event.source.starts_with("*.") => "the statement does not say from which database",
            Unfollowed::NoRows => "none of its rows has been seen",
            Unfollowed::OtherKey => "the two are keyed differently",
        };
        let giver = event.giver.and_then(|id| self.givers.get(&id));
        let is_new = |it: &Noted| it.event.creates() && !it.event.snapshot;
        let was_empty =
            giver.is_some_and(|it| it.spec.key.is_empty() && it.schema_changes.iter().any(is_new));
        let had_rows = table.layouts.iter().any(|seen| seen.oldest < event.time);
        (had_rows || !was_empty)
            .then(|| format!("{} was renamed to {}, but {cause}", event.source, event.renamed_to()))
    }

    /// The doubts that last for as long as their cause does.
    fn lasting(&self, state: &TableState) -> Vec<Doubt> {
        let (table, name, mut doubts) = (&state.table, state.table.name(), Vec::new());
        let mut raise =
            |since, cause, remedy| doubts.push(Doubt { since, cause, remedy: Some(remedy) });
        for it in strangers(table) {
            let (source, feeder, like) = (it.source, it.feeder, regex::escape(it.source));
            raise(
                it.since,
                format!(
                    "both {} and {feeder} send {source}, and they seem to be two servers, so the rows of {feeder} are kept but not read",
                    it.rival
                ),
                format!(
                    "to give them a table of their own, set `sources = '{}:{like}'` in its section and snapshot it; \
                     to mix them, set `sources = '{like}'` under [tables.\"{name}\"]",
                    regex::escape(feeder)
                ),
            );
        }
        for it in self.cascades(table).iter().filter(|it| self.is_half_hashed(state, &it.key)) {
            let (own, parent) = (it.key.columns.join(","), &it.key.parent);
            raise(
                it.from.event.time,
                format!(
                    "its foreign key {own} is hashed at one end only, so cascades from {parent} are not followed"
                ),
                "put the columns at both ends in `hash`".into(),
            );
        }
        let key = table.spec.key.join(",");
        if let Some(since) = self.counters(table).contested_since {
            raise(
                since,
                CONTESTED.into(),
                format!(
                    "if keys repeat across shards, `zipper rebuild {name} --key _source,{key}`"
                ),
            );
        }
        if table.options().keeps_key() && !table.follows_key() && table.has_sources_key() {
            let changes = table.declared_keys(&state.writing().columns);
            if let Some(change) = changes.last().filter(|it| it.to.is_some()) {
                let new = change.noted.event.key.join(",");
                let cause = format!(
                    "its primary key became {new}, but the configuration keeps it keyed by {key}"
                );
                raise(
                    change.noted.event.time,
                    cause,
                    "take `key` out of its section, and snapshot it".into(),
                );
            }
        }
        let mut keyed = table.constraints.iter().rev().map(|noted| &noted.event);
        let drops_key = |it: &&TableEvent| it.dropped_constraints.iter().any(|it| it == "PRIMARY");
        if let Some(event) =
            keyed.find(|it| !it.key.is_empty() || drops_key(it)).filter(|it| it.key.is_empty())
        {
            raise(
                event.time,
                format!("{} has no primary key any more", event.source),
                "give it one".into(),
            );
        }
        if let Some(loading) = table.loading.first() {
            let remedy = format!("`zipper load {name} --from-mysql` carries on");
            raise(loading.began, "its load from MySQL has not finished".into(), remedy);
        }
        doubts
    }
}
