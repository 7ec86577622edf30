//! Logs what commits bring, at a pace that a flood of bad records cannot raise.

use std::sync::Arc;
use std::time::Duration;

use super::Instance;
use crate::catalog::Catalog;
use crate::ingest::pipeline::{Commit, PARKED};
use crate::ingest::report::{announce_tables, place};
use crate::progress::{Ticker, counted};

pub struct Reporter<'a> {
    instance: &'a Instance,
    known: Arc<Catalog>,
    records: u64,
    progress: Ticker,
    /// Parked since the last line about it.
    parked: u64,
    ticker: Option<Ticker>,
}

impl<'a> Reporter<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        let (known, progress) = (instance.node.catalog(), Ticker::every(Duration::from_secs(60)));
        Reporter { instance, known, records: 0, progress, parked: 0, ticker: None }
    }

    pub fn report(&mut self, commit: &Commit) {
        let (node, catalog) = (&self.instance.node, self.instance.node.catalog());
        announce_tables(&node.config, &self.known, &catalog)
            .iter()
            .for_each(|line| tracing::info!("{}", line.escape_debug()));
        self.known = catalog;
        self.records += commit.outcomes.iter().map(|outcome| outcome.count).sum::<u64>();
        if self.progress.is_due() {
            let lag: u64 = self
                .instance
                .watch
                .iter()
                .flat_map(|watch| watch.view().partitions)
                .filter_map(|partition| partition.lag)
                .sum();
            tracing::info!(
                records = std::mem::take(&mut self.records),
                lag,
                "consumed since the last report"
            );
        }
        self.parked += commit
            .outcomes
            .iter()
            .filter(|outcome| outcome.name == PARKED)
            .map(|outcome| outcome.count)
            .sum::<u64>();
        if let Some(letter) =
            commit.dead_letters.first().filter(|_| self.ticker.as_mut().is_none_or(Ticker::is_due))
        {
            self.ticker = Some(Ticker::every(Duration::from_secs(10)));
            let (count, place) =
                (counted(std::mem::take(&mut self.parked), "record"), place(letter));
            tracing::warn!(
                place,
                cause = letter.cause,
                "parked {count}; `zipper dead-letters list` shows them"
            );
        }
    }
}
