//! Tables through RENAME TABLE. A name is a label that a table bears for a span.
//!
//! Changes are stored under the name that they were sent with, so it does not matter whether the
//! DDL arrives before or after them, and a rename moves no data. It is stored as a *handover* in
//! the old name's history and a *takeover* in the new one's, which names the *giver* by its lasting
//! id. A name's *lineage* is every history that rows have reached it from.
//!
//! ```text
//! RENAME users TO users_old, staging TO users
//!
//! users_old                                  ┌─ takeover: a new name, so the past comes along
//! users        ──────────────── handover ────┴─ takeover ───────   a swap: the history runs on
//! staging          ──────────── handover ────────┘
//! ```

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::model::sql_type::{Family, SqlType};
use crate::proto::alteration;
use crate::proto::table_event::Kind;
use crate::proto::{Dialect, Noted, Table, TableEvent, TableOptions};
use crate::zip::order::key::OrderKey;

/// In a key, it stands for the name of the shard that a row came from.
pub const SOURCE_COLUMN: &str = "_source";

/// The tables that have handed rows over, by lasting id. Some have been dropped since.
pub type Givers = BTreeMap<u32, Arc<Table>>;

/// One rename that rows are followed through.
#[derive(Clone, Copy)]
pub struct Link {
    pub giver: Side,
    pub heir: Side,
    /// The new name had no history.
    pub carries_past: bool,
}

/// A place in `Lineage::members`, and one in that table's tombstones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Side {
    pub member: usize,
    pub tombstone: usize,
}

/// One side of the link at this place in `Lineage::links`.
#[derive(Clone, Copy)]
pub enum Step {
    Give(usize),
    Take(usize),
}

pub struct Lineage<'t> {
    /// The table itself is the first.
    pub members: Vec<&'t Table>,
    pub links: Vec<Link>,
    /// Each member's are in its own order, and each link is given before it is taken.
    pub steps: Vec<Step>,
}

impl Table {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn options(&self) -> &TableOptions {
        &self.option_history.last().expect("a table is created with its settings").options
    }

    /// It stays the same through rebuilds.
    pub fn lasting_id(&self) -> u32 {
        self.first_id.unwrap_or(self.id)
    }

    pub fn takeovers(&self) -> impl Iterator<Item = &Noted> {
        self.tombstones.iter().filter(|noted| noted.event.kind() == Kind::Takeover)
    }

    pub fn has_handed_over(&self) -> bool {
        self.tombstones.iter().any(|noted| noted.event.kind() == Kind::Handover)
    }

    /// What a column that was called `name` is called after its renames, in lower case.
    pub fn latest_name(&self, name: &str) -> String {
        let steps = self.schema_changes.iter().flat_map(|noted| &noted.event.alterations);
        let renames = steps.filter(|step| step.kind() == alteration::Kind::Rename);
        renames.fold(name.to_lowercase(), |name, step| match step.column.to_lowercase() == name {
            true => step.new_name().to_lowercase(),
            false => name,
        })
    }
}

impl TableEvent {
    /// Whether they tell of one RENAME of one table, on either side.
    pub fn is_same_rename(&self, other: &TableEvent) -> bool {
        (self.time, self.position) == (other.time, other.position)
            && same_name(&self.source, &other.source)
            && same_name(self.renamed_to(), other.renamed_to())
    }

    /// The source table that it happens to.
    pub fn subject(&self) -> &str {
        if self.kind() == Kind::Takeover { self.renamed_to() } else { &self.source }
    }
}

/// Why the rows that a takeover brings are not known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unfollowed {
    NoRows,
    OtherKey,
}

/// The giver of one of `heir`'s takeovers.
pub fn giver_of<'t>(
    heir: &'t Table,
    takeover: &TableEvent,
    givers: &'t Givers,
) -> Result<&'t Table, Unfollowed> {
    let giver = takeover.giver.and_then(|id| givers.get(&id));
    let giver = giver.filter(|giver| !giver.spec.key.is_empty()).ok_or(Unfollowed::NoRows)?;
    is_keyed_alike(giver, heir).then_some(&**giver).ok_or(Unfollowed::OtherKey)
}

/// Whether a row has the same stored key in both.
fn is_keyed_alike(giver: &Table, heir: &Table) -> bool {
    let is_same_column = |(its, own): (&String, &String)| {
        let is_renamed = || heir.latest_name(&giver.latest_name(its)) == heir.latest_name(own);
        its != SOURCE_COLUMN && (its.to_lowercase() == own.to_lowercase() || is_renamed())
    };
    // With no type, a key is kept as it was sent.
    let spelling = |sql_type: &String| {
        let family = sql_type.parse::<SqlType>().ok()?.family;
        Some(family).filter(|it| !matches!(it, Family::Integer | Family::Text | Family::Enum))
    };
    let (its, own) = (&giver.spec, &heir.spec);
    its.key.len() == own.key.len()
        && its.hashed == own.hashed
        && its.key.iter().zip(&own.key).all(is_same_column)
        && its.key_types.iter().map(spelling).eq(own.key_types.iter().map(spelling))
}

/// Whether the log shows a table under this name before the takeover at this place.
fn has_history(table: &Table, takeover: usize) -> bool {
    let (at, skew) = (OrderKey::from(&table.tombstones[takeover]), table.options().max_clock_skew);
    let earlier = || table.tombstones[..takeover].iter().map(|noted| noted.event.kind());
    let mut changes = table.schema_changes.iter().filter(|noted| !noted.event.snapshot);
    // Rows of the takeover's own second are the old table's only if the name was freed.
    let was_freed = earlier().any(|kind| kind == Kind::Drop);
    let mut streamed = table.layouts.iter().filter(|seen| seen.layout.dialect() != Dialect::Mysql);
    earlier().any(|kind| matches!(kind, Kind::Handover | Kind::Takeover))
        || changes.next().is_some_and(|first| OrderKey::from(first).precedes(&at, skew))
        || streamed.any(|seen| seen.oldest < at.time + i64::from(was_freed))
}

impl<'t> Lineage<'t> {
    pub fn of(table: &'t Table, givers: &'t Givers) -> Lineage<'t> {
        let mut lineage = Lineage { members: vec![table], links: Vec::new(), steps: Vec::new() };
        if table.takeovers().next().is_some() {
            lineage.find_links(givers);
            lineage.order_steps();
        }
        lineage
    }

    fn find_links(&mut self, givers: &'t Givers) {
        let mut members = HashMap::from([(self.members[0].lasting_id(), 0)]);
        // For each member, how many of its tombstones matter.
        let mut reach = vec![self.members[0].tombstones.len()];
        let mut unread = vec![(0, 0..reach[0])];
        while let Some((member, tombstones)) = unread.pop() {
            let table = self.members[member];
            for tombstone in tombstones {
                let event = &table.tombstones[tombstone].event;
                let Ok(giver) = giver_of(table, event, givers) else { continue };
                let Some(handover) = handover_of(giver, event) else { continue };
                let from = *members.entry(giver.lasting_id()).or_insert_with(|| {
                    self.members.push(giver);
                    reach.push(0);
                    reach.len() - 1
                });
                if reach[from] < handover {
                    unread.push((from, std::mem::replace(&mut reach[from], handover)..handover));
                }
                // A shard's past cannot be told from the other shards'.
                let is_whole = giver.name() == event.source && table.name() == event.renamed_to();
                self.links.push(Link {
                    giver: Side { member: from, tombstone: handover },
                    heir: Side { member, tombstone },
                    carries_past: is_whole && !has_history(table, tombstone),
                });
            }
        }
    }

    fn order_steps(&mut self) {
        let mut waiting = vec![Vec::new(); self.members.len()];
        for (index, Link { giver, heir, .. }) in self.links.iter().enumerate() {
            waiting[giver.member].push((giver.tombstone, Step::Give(index)));
            waiting[heir.member].push((heir.tombstone, Step::Take(index)));
        }
        waiting.iter_mut().for_each(|own| own.sort_by_key(|&(at, _)| std::cmp::Reverse(at)));
        let mut is_given = vec![false; self.links.len()];
        let mut ready = Vec::from_iter(0..self.members.len());
        while let Some(member) = ready.pop() {
            while let Some((_, step)) = waiting[member]
                .pop_if(|(_, step)| !matches!(*step, Step::Take(link) if !is_given[link]))
            {
                if let Step::Give(link) = step {
                    is_given[link] = true;
                    ready.push(self.links[link].heir.member);
                }
                self.steps.push(step);
            }
        }
    }

    pub fn event(&self, side: Side) -> &'t Noted {
        &self.members[side.member].tombstones[side.tombstone]
    }

    /// The renames that have carried the table's past to its name, newest first.
    pub fn former_names(&self) -> impl Iterator<Item = &Link> {
        let to = |member| self.links.iter().find(|it| it.carries_past && it.heir.member == member);
        let chain = std::iter::successors(to(0), move |link| to(link.giver.member));
        chain.take(self.links.len())
    }

    /// Each member, with the serial from which its rows have reached the table.
    pub fn joined(&self) -> Vec<(&'t Table, u64)> {
        let mut joined = Vec::from_iter(self.members.iter().map(|&table| (table, u64::MAX)));
        joined[0].1 = 0;
        for step in self.steps.iter().rev() {
            let &Step::Take(link) = step else { continue };
            let Link { giver, heir, .. } = self.links[link];
            let table = self.members[giver.member];
            let first_row = table.layouts.first().filter(|_| table.first_id.is_none());
            let serial = (self.event(heir).serial.max(joined[heir.member].1))
                .max(first_row.map_or(0, |seen| seen.first_serial));
            joined[giver.member].1 = joined[giver.member].1.min(serial);
        }
        joined
    }
}

/// The place among the giver's tombstones of the other side of a takeover.
pub fn handover_of(giver: &Table, takeover: &TableEvent) -> Option<usize> {
    let mut events = giver.tombstones.iter().map(|noted| &noted.event);
    events.position(|event| event.is_same_rename(takeover) && event.kind() == Kind::Handover)
}

/// Whether the handover at this place closes the table's rows. It does not if the name is taken
/// again in the same statement, nor if it is taken by a table whose rows are not known: that is
/// most likely a copy.
pub fn closes_rows(table: &Table, handover: usize, givers: &Givers) -> bool {
    let own = &table.tombstones[handover].event;
    let mut later = table.tombstones[handover + 1..].iter().map(|noted| &noted.event);
    !later.find(|event| event.subject() == own.source).is_some_and(|next| {
        let is_one_statement = (next.time, next.position) == (own.time, own.position);
        next.kind() == Kind::Takeover
            && (is_one_statement || giver_of(table, next, givers).is_err())
    })
}

pub fn same_name(a: &str, b: &str) -> bool {
    match a.is_ascii() && b.is_ascii() {
        true => a.eq_ignore_ascii_case(b),
        false => a.to_lowercase() == b.to_lowercase(),
    }
}
