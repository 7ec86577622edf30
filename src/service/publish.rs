//! The exports that `zipper run` keeps up to date.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Instance;
use super::export::{Exporting, folder, summary};
use super::publication::Record;
use crate::catalog::{Catalog, TableState};
use crate::config::FileFormat;
use crate::model::time::{Day, Micros, now};
use crate::sink::export::{Basis, Outcome, Publication};

const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct ExportStatus {
    pub table: String,
    pub published_at: Option<Micros>,
    /// The age of the publication if the table has changed since, and otherwise 0.
    pub lag: Micros,
    pub problem: Option<String>,
}

impl Instance {
    /// The day that the table's scheduled export is complete through. `None` also while a rewind,
    /// resume or undo has yet to reach it.
    pub fn published_through(&self, table: &str) -> Result<Option<Day>> {
        let operations = self.node.catalog().tables.get(table).map(|s| Basis::operations(&s.table));
        let published = self.publication(table)?;
        Ok(published
            .filter(|last| Some(last.basis.operations) == operations)
            .and_then(|p| p.through))
    }

    pub fn export_status(&self) -> Vec<ExportStatus> {
        let catalog = self.node.catalog();
        let status = |state: &TableState| {
            let (table, basis) = (state.table.name(), Basis::of(&catalog, state));
            let record = self.exports.records.lock().get(table).cloned();
            let (published, problem) = match self.publication(table) {
                Ok(published) => (published, record.as_ref().and_then(|r| r.problem.clone())),
                Err(error) => (None, Some(format!("{error:#}"))),
            };
            let content = |basis: &Basis| (basis.definition, basis.changes);
            let behind_since = match &published {
                Some(last) => Some(last.time).filter(|_| content(&last.basis) != content(&basis)),
                None => record.map(|record| record.first_tried),
            };
            ExportStatus {
                table: table.into(),
                published_at: published.map(|last| last.time),
                lag: behind_since.map_or(0, |since| (now() - since).max(0)),
                problem,
            }
        };
        self.published_tables(&catalog).map(status).collect()
    }

    fn published_tables<'a>(
        &'a self,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = &'a TableState> {
        let tables = catalog.published().map(|state| &**state);
        tables.filter(|state| self.node.config.export.covers(state.table.name()))
    }

    /// How `run` exports the table, or did before `export.tables` left it out.
    fn schedule(&self, table: &str) -> Result<Exporting> {
        let settings = &self.node.config.export;
        let out = settings.url.as_ref().map(|url| folder(url, table)).transpose()?;
        Ok(Exporting {
            out,
            register: settings.has_metastore(),
            versions: self.node.config.cluster.is_some(),
            ..Exporting::default()
        })
    }

    /// The service publishes each table as it starts, so it need not ask the store.
    fn publication(&self, table: &str) -> Result<Option<Publication>> {
        ensure!(
            self.node.config.export.covers(table),
            "{table} is not published\nhint: set `url` under [export], and if that has `tables`, add it there"
        );
        if self.watch.is_some() {
            return Ok(self.exports.records.lock().get(table).and_then(|r| r.published.clone()));
        }
        let existing = self.schedule(table)?.destination(self, table)?.existing()?;
        Ok(existing.and_then(|it| it.publication))
    }

    /// Publishes the tables whose turn has come. A failure is logged, and tried again later.
    pub(super) fn publish_due(&self) {
        let catalog = self.node.catalog();
        for state in self.published_tables(&catalog) {
            if !self.is_ending() && self.is_due(&catalog, state) {
                let _ = self.publish(state, &self.ending);
            }
        }
    }

    /// Publishes every table, and fails if any does.
    pub(super) fn publish_all(&self) -> Result<()> {
        let (catalog, never) = (self.node.catalog(), AtomicBool::new(false));
        let mut done = Ok(());
        for state in self.published_tables(&catalog) {
            done = done.and(self.publish(state, &never).map(drop));
        }
        done
    }

    /// Replaces a table's scheduled export and its Iceberg table at once, and returns their places.
    pub(super) fn republish(&self, table: &str) -> Result<Vec<String>> {
        // An export that began earlier may still have the values.
        let turn = self.exports.turn.lock();
        crate::disk::remove_dir(&self.node.dir.row_indexes(table))?;
        drop(turn);
        let (settings, never) = (&self.node.config.export, AtomicBool::new(false));
        let scheduled = self.schedule(table).ok().filter(|_| settings.is_scheduled());
        let by_hand = (settings.catalog.is_some() && settings.file_format != FileFormat::Iceberg)
            .then(|| Exporting { file_format: Some(FileFormat::Iceberg), ..Exporting::default() });
        let replace = |how: Exporting| {
            let mut destination = how.destination(self, table)?;
            let outcome =
                match destination.existing()?.zip(self.node.catalog().table_or_dropped(table).ok())
                {
                    Some((_, state)) if how.file_format.is_none() => {
                        Some(self.publish(&state, &never)?)
                    }
                    Some((it, _)) => {
                        Some(Exporting { grain: it.grain, ..how }.write(self, table, &never)?)
                    }
                    None => None,
                };
            // So may one that was cut short, even if it was the first.
            let _turn = self.exports.turn.lock();
            destination
                .remove_others(&|| self.node.confirm())
                .map(|()| outcome.map(|it| it.location))
        };
        // One that is out of reach does not keep the other waiting.
        let places = Vec::from_iter(scheduled.into_iter().chain(by_hand).map(replace));
        places.into_iter().filter_map(Result::transpose).collect()
    }

    fn is_due(&self, catalog: &Catalog, state: &TableState) -> bool {
        let record = self.exports.records.lock().get(state.table.name()).cloned();
        let Some(record) = record.filter(|r| r.operations == Basis::operations(&state.table))
        else {
            return true;
        };
        let is_behind = |last: &Publication| {
            now() - last.time >= self.node.config.export.every.micros()
                || self.complete_through(catalog, &state.table) > last.through
        };
        Instant::now() >= record.not_before
            && (record.problem.is_some() || record.published.as_ref().is_none_or(is_behind))
    }

    fn publish(&self, state: &TableState, is_stopped: &AtomicBool) -> Result<Outcome> {
        let (table, began) = (state.table.name(), Instant::now());
        let outcome = self.schedule(table).and_then(|how| how.write(self, table, is_stopped));
        let outcome = outcome.with_context(|| format!("cannot publish {table}"));
        let mut records = self.exports.records.lock();
        let record = records.entry(table.into()).or_insert_with(|| Record {
            published: None,
            problem: None,
            first_tried: now(),
            operations: 0,
            not_before: began,
            notes: Vec::new(),
        });
        match &outcome {
            Ok(outcome) => {
                if outcome.written > 0 || record.published.is_none() || record.problem.is_some() {
                    tracing::info!("{}", summary(table, false, outcome).escape_debug());
                }
                for note in outcome.notes.iter().filter(|note| !record.notes.contains(note)) {
                    tracing::warn!(table, note, "the export needs attention");
                }
                record.notes.clone_from(&outcome.notes);
                (record.published, record.problem) = (Some(outcome.publication.clone()), None);
                record.operations = outcome.publication.basis.operations;
                // While old days complete one after another, ingestion keeps most of the time.
                record.not_before = Instant::now() + began.elapsed() * 2;
            }
            Err(error) => {
                let problem = format!("{error:#}");
                if !self.is_ending() && record.problem.as_ref() != Some(&problem) {
                    tracing::error!(problem, "the export is behind, and ingestion goes on");
                }
                record.problem = Some(problem);
                record.operations = Basis::operations(&state.table);
                record.not_before =
                    Instant::now() + RETRY_AFTER.min(self.node.config.export.every.0);
            }
        }
        outcome
    }
}
