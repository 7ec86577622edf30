//! What a split history's catalog knows of its shards.
//!
//! Every node reads every frame, so all have the same tables, and the same counts of what has arrived.
//! What a change does in its timeline is counted by shard, and only the owner adds those counts up.

use anyhow::{Result, ensure};

use super::doubts::CONTESTED;
use super::state::{Catalog, find, find_mut};
use crate::error::Incomplete;
use crate::model::shard::{Filter, Shards, show};
use crate::model::transaction::text_hash;
use crate::proto::{Counters, Dismissal, Feed, Frame, Operation, Progress, Shard, action};

#[derive(Debug, thiserror::Error)]
#[error(
    "the history has been restored since this node held a part of it\nhint: empty this node's data_dir"
)]
pub struct Rejoined;

impl Progress {
    pub fn is_split(&self) -> bool {
        self.shard_count.is_some()
    }

    pub fn held(&self) -> Shards {
        self.shards.iter().map(|it| it.number).collect()
    }

    pub fn lacking(&self) -> Shards {
        &Shards::from_iter(0..self.shard_count()) - &self.held()
    }

    /// `None` if it takes every key.
    pub fn filter(&self) -> Option<Filter> {
        self.shard_count.map(|count| Filter::new(count, &self.held()))
    }

    /// Where what happens in a table's timelines is counted.
    pub fn counters_in(&mut self, shard: u32, table: u32) -> &mut Counters {
        match self.shards.iter_mut().find(|it| it.number == shard) {
            Some(shard) => find_mut(&mut shard.table_counters, table),
            None => find_mut(&mut self.table_counters, table),
        }
    }

    /// With a count of one, it is whole again.
    pub fn split(&mut self, count: u32) -> Result<()> {
        ensure!(self.lacking().is_empty(), Rejoined);
        for counters in
            std::mem::take(&mut self.shards).into_iter().flat_map(|it| it.table_counters)
        {
            find_mut(&mut self.table_counters, counters.table).add(&counters);
        }
        self.shard_count = Some(count).filter(|&it| it > 1);
        self.shards = (0..self.shard_count())
            .map(|number| Shard { number, table_counters: Vec::new() })
            .collect();
        Ok(())
    }
}

impl Shard {
    pub fn dismiss(&mut self, table: u32, dismissal: &Dismissal) {
        let counters = find_mut(&mut self.table_counters, table);
        counters.gaps_filled += dismissal.lost_in_shards.get(self.number as usize).unwrap_or(&0);
        if dismissal.ends_contests() {
            (counters.contested_since, counters.open_contests) = (None, None);
        }
    }
}

impl Dismissal {
    pub fn ends_contest(&self, since: Option<i64>) -> bool {
        self.ends_contests()
            || since.is_some_and(|since| self.ids.contains(&(text_hash(CONTESTED) ^ since as u64)))
    }
}

impl Catalog {
    pub fn check_is_whole(&self) -> Result<()> {
        ensure!(self.missing.is_empty(), Incomplete(show(&self.missing)));
        Ok(())
    }

    /// Says what each dismissal is to each shard, as no shard knows the others' counts.
    pub fn apportion(&self, operation: &mut Operation) -> Result<()> {
        for action in operation.actions.iter_mut().filter(|_| self.progress.is_split()) {
            let (Some(action::Kind::Dismiss(dismissal)), Some(state)) =
                (&mut action.kind, self.tables.get(&action.table))
            else {
                continue;
            };
            self.check_is_whole()?;
            let total = self.counters(&state.table);
            dismissal.ends_contests = Some(dismissal.ends_contest(total.contested_since));
            dismissal.lost_events = dismissal.lost_events.min(total.open_gaps());
            dismissal.lost_in_shards = vec![0; self.progress.shard_count() as usize];
            for shard in self.progress.shards.iter().chain(&*self.elsewhere) {
                let own =
                    find(&shard.table_counters, total.table).open_gaps().min(dismissal.lost_events);
                dismissal.lost_in_shards[shard.number as usize] = own;
                dismissal.lost_events -= own;
            }
        }
        Ok(())
    }

    /// Whether the records after this frame are decoded as they would have been without it.
    pub fn is_routine(&self, frame: &Frame) -> bool {
        let known = frame.tables.iter().map(|it| {
            let table = &self.tables.get(&it.spec.name)?.table;
            (table.spec == it.spec && *table.options() == it.options).then_some(table)
        });
        let Some(known) = known.collect::<Option<Vec<_>>>() else { return false };
        let is_known = |Feed { table, layout }: &Feed| {
            known
                .get(*table as usize)
                .is_some_and(|it| it.layouts.iter().rev().any(|seen| seen.layout == *layout))
        };
        frame.notices.is_empty()
            && frame.operation.as_ref().is_none_or(|it| it.entry.is_none())
            && frame.feeds.iter().all(is_known)
    }
}
