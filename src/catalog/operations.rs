//! The operations that are in force on each table, which `undo` takes back newest first.

use std::cmp::Ordering;

use super::Catalog;
use crate::proto::{Action, Rebuilt, Reverted, Stamp, Step, Table, action};

#[derive(Clone, Copy)]
pub enum InForce<'t> {
    Step(&'t Step),
    Revert(&'t Reverted),
    Rebuild(&'t Rebuilt),
    Drop(Stamp),
}

impl Action {
    pub fn on(table: &str, kind: action::Kind) -> Action {
        Action { table: table.into(), kind: Some(kind), first: None }
    }
}

impl Ord for Stamp {
    fn cmp(&self, other: &Stamp) -> Ordering {
        (self.time, self.sequence).cmp(&(other.time, other.sequence))
    }
}

impl PartialOrd for Stamp {
    fn partial_cmp(&self, other: &Stamp) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Step {
    pub fn stamp(&self) -> Stamp {
        self.first.unwrap_or(Stamp { time: self.time, sequence: self.sequence })
    }
}

impl InForce<'_> {
    pub fn stamp(self) -> Stamp {
        match self {
            InForce::Step(step) => step.stamp(),
            InForce::Revert(Reverted { stamp, .. }) | InForce::Rebuild(Rebuilt { stamp, .. }) => {
                *stamp
            }
            InForce::Drop(stamp) => stamp,
        }
    }
}

impl Table {
    fn newest_operation(&self) -> Option<InForce<'_>> {
        let newest = [
            self.steps.last().map(InForce::Step),
            self.reverts.last().map(InForce::Revert),
            self.rebuilds.last().map(InForce::Rebuild),
            self.shelved.map(|shelved| InForce::Drop(shelved.stamp)),
        ];
        newest.into_iter().flatten().max_by_key(|it| it.stamp())
    }

    /// Whether a frame's changes under its name are its own.
    pub fn owns_frame(&self, sequence: u64) -> bool {
        self.created <= sequence
            && !self.absences.iter().any(|it| (it.dropped..it.back).contains(&sequence))
    }
}

impl Catalog {
    /// The newest operation on the tables that are `wanted`, for each that it acted on.
    pub fn newest_operation(&self, wanted: impl Fn(&str) -> bool) -> Vec<(&Table, InForce<'_>)> {
        let named = self.with_rows().map(|state| &state.table);
        let tables =
            named.chain(self.shelf.values().map(|it| &**it)).filter(|it| wanted(it.name()));
        let mut all = Vec::from_iter(tables.filter_map(|it| Some((it, it.newest_operation()?))));
        let newest = all.iter().map(|(_, operation)| operation.stamp()).max();
        all.retain(|(_, operation)| Some(operation.stamp()) == newest);
        all
    }
}
