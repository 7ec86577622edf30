//! The exports that `zipper run` keeps up to date.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Instance;
use super::export::{Exporting, folder, summary};
use super::publication::{Publication, Record};
use crate::catalog::{Catalog, TableState};
use crate::model::time::{Day, Micros, now};
use crate::sink::export::{Basis, target};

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

    fn export_place(&self, table: &str) -> Result<String> {
        let settings = &self.node.config.export;
        let url = settings.url.as_ref().filter(|_| settings.covers(table)).with_context(|| {
            format!(
                "{table} is not published\nhint: set `url` under [export], and if that has \
                 `tables`, add it there"
            )
        })?;
        folder(url, table)
    }

    /// The service publishes each table as it starts, so it need not ask the store.
    fn publication(&self, table: &str) -> Result<Option<Publication>> {
        let place = self.export_place(table)?;
        if self.watch.is_some() {
            return Ok(self.exports.records.lock().get(table).and_then(|r| r.published.clone()));
        }
        let manifest = target::at(&place, table, &self.node.config.export)?.manifest()?;
        Ok(manifest.as_ref().filter(|manifest| !manifest.is_snapshot).map(Publication::from))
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
            done = done.and(self.publish(state, &never));
        }
        done
    }

    /// Replaces a table's scheduled export at once, and returns its place if it has one.
    pub(super) fn republish(&self, table: &str) -> Result<Option<String>> {
        // It may have been published before `export.tables` left it out.
        let Some(url) = &self.node.config.export.url else { return Ok(None) };
        let (catalog, Ok(place)) = (self.node.catalog(), folder(url, table)) else {
            return Ok(None);
        };
        let mut target = target::at(&place, table, &self.node.config.export)?;
        // An export that began earlier may still have the values.
        drop(self.exports.turn.lock());
        let state = target.manifest()?.and(catalog.table_or_dropped(table).ok());
        if let Some(state) = &state {
            self.publish_to(Ok(place.clone()), state, &AtomicBool::new(false))?;
        }
        // So may one that was cut short, even if it was the first.
        let _turn = self.exports.turn.lock();
        target.remove_others().map(|()| state.and(Some(place)))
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

    fn publish(&self, state: &TableState, is_stopped: &AtomicBool) -> Result<()> {
        self.publish_to(self.export_place(state.table.name()), state, is_stopped)
    }

    fn publish_to(
        &self,
        place: Result<String>,
        state: &TableState,
        is_stopped: &AtomicBool,
    ) -> Result<()> {
        let (table, began) = (state.table.name(), Instant::now());
        let outcome = place.and_then(|out| {
            let (as_of, grain, file_format) = Default::default();
            Exporting { out, as_of, grain, file_format }.write(self, table, is_stopped)
        });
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
                    tracing::info!("{}", summary(outcome).escape_debug());
                }
                for note in outcome.notes.iter().filter(|note| !record.notes.contains(note)) {
                    tracing::warn!(table, note, "the export needs attention");
                }
                record.notes.clone_from(&outcome.notes);
                (record.published, record.problem) = (Some((&outcome.manifest).into()), None);
                record.operations = outcome.manifest.basis.operations;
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
        outcome.map(drop)
    }
}
