//! Which changes a table's reverts take out. Like a skip, a revert removes nothing: it is a rule
//! that every fold applies, so it can be undone, and it reaches repeats and late changes.

use super::condition::{Bound, Condition};
use super::entry::Entry;
use crate::catalog::columns::Columns;
use crate::model::change::Change;
use crate::model::row::Row;
use crate::model::time::{Micros, Zone};
use crate::model::transaction_id::Named;
use crate::proto::{Revert, Reverted, TableEvent, TimeSpan};

/// A revert, in terms of its table's columns.
pub struct Rule {
    pub sequence: u64,
    pub revert: Revert,
    /// No change outside it is taken out.
    reach: TimeSpan,
    /// `None` for the whole change.
    pub columns: Option<Vec<bool>>,
    condition: Option<Bound>,
}

impl Revert {
    fn selects(&self, time: Micros, mut names: impl Iterator<Item = Named>) -> bool {
        match &self.transactions[..] {
            [] => self.span.has(time),
            all => names.any(|named| all.iter().any(|it| it.has(named, time))),
        }
    }

    /// The next two go by transaction and time alone.
    pub fn selects_change(&self, change: &Change) -> bool {
        change.is_statements() && self.selects(change.time, change.transaction_id().into_iter())
    }

    pub fn selects_event(&self, event: &TableEvent) -> bool {
        self.columns.is_empty()
            && event.empties()
            && self.selects(event.time, event.transaction_ids())
    }
}

impl Rule {
    pub fn new(
        Reverted { stamp, revert }: &Reverted,
        columns: &Columns,
        zone: &Zone,
    ) -> Option<Rule> {
        // A name means the column that had it when the operator typed it.
        let id = |name: &str| columns.meant(name, stamp.time).ok_or(String::new());
        let mut selected = vec![false; columns.all.len()];
        revert.columns.iter().flat_map(|name| id(name)).for_each(|id| selected[id] = true);
        let bind = |text: &String| text.parse::<Condition>()?.bind_loosely(columns, id, zone);
        let pause = revert.transactions.iter().map(|it| it.id.longest_pause()).max();
        Some(Rule {
            sequence: stamp.sequence,
            reach: revert.span.widened(pause.unwrap_or(0)),
            columns: (!revert.columns.is_empty()).then_some(selected),
            condition: revert.condition.as_ref().map(bind).transpose().ok()?,
            revert: revert.clone(),
        })
    }

    #[inline]
    pub fn selects(&self, change: &Change) -> bool {
        self.reach.has(change.time) && self.revert.selects_change(change)
    }

    pub fn takes(&self, column: usize) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns[column])
    }

    /// Whether it takes all out of a change that the other does.
    pub fn covers(&self, other: &Rule) -> bool {
        match &other.columns {
            Some(columns) => (0..columns.len()).all(|it| self.takes(it) || !columns[it]),
            None => self.columns.is_none(),
        }
    }

    /// Whether it takes out anything of a change that it selects, given the rows on both sides.
    pub fn applies(
        &self,
        entry: Option<&Entry>,
        before: Option<&Row>,
        after: Option<&Row>,
    ) -> bool {
        let alters = |columns: &Vec<bool>| {
            before.zip(after).is_some_and(|(before, after)| {
                (0..columns.len()).any(|id| columns[id] && !before.get(id).same(after.get(id)))
            })
        };
        let meets = |condition: &Bound| {
            let halves = &self.revert.halves;
            condition.holds_in([before, after])
                || entry.is_some_and(|it| {
                    !halves.is_empty() && halves.binary_search(&it.anchor()).is_ok()
                })
        };
        self.columns.as_ref().is_none_or(alters) && self.condition.as_ref().is_none_or(meets)
    }
}
