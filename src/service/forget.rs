//! Finishes erasures and purges, whoever began them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::Instance;
use crate::backup::Copy;
use crate::cluster::remove_journal;
use crate::failpoint::step;
use crate::ops::forget::cleaner::Cleaner;
use crate::progress::Ticker;
use crate::proto::{Action, Operation, action};

impl Instance {
    pub fn has_cleaning(&self) -> bool {
        let progress = &self.node.catalog().progress;
        !progress.cleanings.is_empty() || (self.backup.is_some() && !progress.unbacked.is_empty())
    }

    pub fn finish_cleaning(&self) -> Result<()> {
        if !self.has_cleaning() {
            return Ok(());
        }
        let _operating = self.operating.lock();
        let places = self.clean(&|doing| tracing::info!("an erasure or a purge is {doing}"))?;
        if !places.is_empty() {
            tracing::info!("finished an erasure or a purge");
        }
        Ok(())
    }

    /// Returns the places that no longer have the values. The caller holds `operating`.
    pub fn clean(&self, report: &(dyn Fn(&str) + Sync)) -> Result<Vec<String>> {
        let cleaned = self.clean_everywhere(report);
        *self.cleaning_problem.lock() = cleaned.as_ref().err().map(|error| format!("{error:#}"));
        cleaned
    }

    /// A cluster's journal has the newest frames too, and always keeps its last commit.
    fn trim_journal(&self, backup: &Copy) -> Result<()> {
        let Some(tenure) = self.tenure.get() else { return remove_journal(&backup.remote) };
        self.node.writer()?.operate(Operation::default())?;
        let copied = self.node.catalog().progress.sequence;
        self.back_up(false).and_then(|()| tenure.trim(copied))
    }

    fn clean_everywhere(&self, report: &(dyn Fn(&str) + Sync)) -> Result<Vec<String>> {
        let unbacked = self.node.catalog().progress.unbacked.clone();
        if self.backup.is_some() && !unbacked.is_empty() {
            let again = unbacked.into_iter().map(|it| Action::on("", action::Kind::Clean(it)));
            self.node.writer()?.act(again)?;
        }
        let (node, catalog, ticker) =
            (&self.node, self.node.catalog(), Mutex::new(Ticker::default()));
        let Some(last) = catalog.progress.cleanings.last() else { return Ok(Vec::new()) };
        // `--until-caught-up` does this once its tasks have ended.
        let was_ending = self.is_ending();
        let go_on = |doing| {
            ensure!(was_ending || !self.is_ending(), "the service was stopped");
            ticker.lock().is_due().then(|| report(doing));
            Ok(())
        };
        let cleaner = Cleaner { node, go_on: &go_on };
        cleaner.data_directory()?;
        let root = std::path::absolute(&node.dir.root)?;
        let mut places =
            vec![format!("the state, deltas, checkpoints and dead letters in {}", root.display())];

        // One that is out of reach keeps none of the others waiting.
        let mut done = Ok(());
        if let Some(backup) = &self.backup {
            done = cleaner.backup(backup).and_then(|()| self.trim_journal(backup));
            places.push(format!("the backup in {}", backup.remote.url));
        }
        let tables = catalog.progress.cleanings.iter().flat_map(|cleaning| &cleaning.tables);
        for table in BTreeSet::from_iter(tables) {
            let place = go_on("rewriting the exports").and_then(|()| self.republish(table));
            done = done.and(
                place.map(|it| places.extend(it.iter().map(|it| format!("the export in {it}")))),
            );
        }
        done.and(self.send_changelog())?;
        places.extend(
            node.config
                .changelog
                .as_ref()
                .map(|it| format!("the topic {}, once Kafka has compacted it", it.topic)),
        );
        step("all places cleaned");
        cleaner.record(match self.backup {
            Some(_) => action::Kind::Cleaned(last.sequence()),
            None => action::Kind::CleanedUnbacked(last.sequence()),
        })?;
        Ok(places)
    }
}
