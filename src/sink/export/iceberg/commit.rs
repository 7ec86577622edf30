//! One try at a commit: what the table is to hold, and the updates that say so.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use iceberg::spec::{MAIN_BRANCH, Operation, TableMetadata, TableMetadataBuilder};
use iceberg::{TableRequirement, TableUpdate};

use super::batch::Batch;
use super::expiry;
use super::files::Files;
use super::layers::{self, Layer, Stacks};
use super::manifests::{Contents, Next};
use super::rows::Rows;
use super::schema::{Fields, Partitioning};
use super::state::{FORMAT, STATE, State};
use super::store::{Store, matching};
use crate::failpoint::step;
use crate::model::time::{Micros, SECOND, now};
use crate::sink::export::destination::COMPLETE_THROUGH;
use crate::sink::export::identity::Identity;
use crate::sink::export::job::Job;
use crate::sink::export::layout::Layout;
use crate::sink::export::manifest::Basis;
use crate::sink::export::spool::Spool;
use crate::sink::export::{changes, scan};

/// An idle table's basis is moved on this often, so that few deltas need reading after it.
const IDLE: Micros = 3600 * SECOND;

pub struct Commit<'a> {
    pub job: &'a Job<'a>,
    pub table: &'a TableMetadata,
    pub earlier: Option<&'a State>,
    pub store: &'a Store,
    pub partitioning: &'a Partitioning,
    pub indexes: Option<&'a Path>,
    pub began: Micros,
}

/// Its files are written, and nothing lists them yet.
pub struct Prepared {
    pub requirements: Vec<TableRequirement>,
    /// None if the table is as it should be.
    pub updates: Vec<TableUpdate>,
    pub state: State,
    pub stacks: Stacks,
    pub written: u64,
    pub was_patched: bool,
    pub expires: bool,
}

impl<'a> Commit<'a> {
    /// `scanned` are the table's rows, if they have been read already.
    pub fn prepare(
        &self,
        layout: &mut Layout,
        scanned: Option<Vec<Spool<'a>>>,
    ) -> Result<Prepared> {
        let (job, mut is_suspect) = (self.job, false);
        let before = self.contents()?;
        let patchable = self
            .earlier
            .filter(|it| before.is_some() && job.as_of.is_none() && it.layout == layout.hash());
        let before = before.unwrap_or_default();
        let changes = patchable
            .filter(|_| scanned.is_none())
            .map(|it| changes::since(job, layout, &it.basis));
        if let Some(Ok(changes)) =
            changes.map(|it| it.inspect_err(|why| tracing::debug!("reading every key: {why:#}")))
        {
            let has_rows =
                !changes.removed.is_empty() || changes.added.iter().any(|it| !it.shares.is_empty());
            let rows = self.rows(layout);
            match matching(rows.patch(&before.stacks, changes))? {
                Some(stacks) => {
                    let prepared = self.finish(layout, rows.files, &before, stacks, has_rows)?;
                    return Ok(Prepared { was_patched: true, ..prepared });
                }
                None => is_suspect = true,
            }
        }
        let spools = scanned.map_or_else(|| scan::whole_table(job, layout), Ok)?;
        let (rows, sizes) = (self.rows(layout), self.store.remote.sizes("data")?);
        let is_there = |entry: &layers::Entry| {
            let name = self.store.name(entry.file.file_path()).unwrap_or_default();
            name.strip_prefix("data/").and_then(|it| sizes.get(it))
                == Some(&entry.file.file_size_in_bytes())
        };
        // Only one layer is sure to hide no deleted row.
        let hides_rows = is_suspect || self.has_forgotten();
        let is_kept = |stack: &[Layer]| {
            !(rows.files.fields.is_retyped || hides_rows && stack.len() > 1)
                && stack.iter().flat_map(Layer::entries).all(is_there)
        };
        let stacks = rows.replace(&before.stacks, &spools, is_kept)?;
        self.finish(layout, rows.files, &before, stacks, true)
    }

    /// `None` unless the current snapshot is the one that zipper left, and can be read.
    fn contents(&self) -> Result<Option<Contents>> {
        let Some((earlier, current)) = self.earlier.zip(self.table.current_snapshot()) else {
            return Ok(None);
        };
        if earlier.snapshot != current.snapshot_id() {
            tracing::warn!(
                "someone else has changed the Iceberg table's rows or files, so it is written again"
            );
            return Ok(None);
        }
        matching(Contents::read(self.store, self.table, current.manifest_list(), self.partitioning))
    }

    /// With a batch of its own, so that the files of a way that failed are orphans.
    fn rows(&self, layout: &Layout) -> Rows<'a> {
        let Commit { job, table, store, partitioning, indexes, .. } = *self;
        let (fields, identity) =
            (Fields::of(layout, table, self.earlier, partitioning), Identity::of(layout));
        let (batch, snapshot) = (Batch::next(table), fastrand::i64(1..));
        let files = Files { job, store, partitioning, fields, identity, batch, snapshot };
        Rows { files, indexes, open: layout.open_part() }
    }

    fn forgotten(&self) -> u64 {
        let (progress, kin) = (&self.job.view.catalog.progress, self.job.state.lineage().members);
        kin.iter()
            .filter_map(|it| progress.forgotten_in(it.name()))
            .map(|it| it.sequence)
            .max()
            .unwrap_or(0)
    }

    fn has_forgotten(&self) -> bool {
        self.earlier.map_or(0, |it| it.forgotten) != self.forgotten()
    }

    fn finish(
        &self,
        layout: &Layout,
        files: Files,
        before: &Contents,
        stacks: Stacks,
        has_rows: bool,
    ) -> Result<Prepared> {
        let Commit { job, table, earlier, store, partitioning, .. } = *self;
        let (batch, through) = (files.batch, job.complete_through);
        let mut draft = Draft { table: table.clone(), updates: Vec::new() };
        let schema = files.fields.schema(Some(table.current_schema()))?;
        if schema.as_struct() != table.current_schema().as_struct() {
            draft.change(|it| it.add_current_schema(schema))?;
        }
        let (changed, marks) = (
            before.changed(&stacks),
            through.map(|day| (COMPLETE_THROUGH.to_owned(), day.to_string())),
        );
        let is_same = |it: &&State| {
            Some(it.snapshot) == table.current_snapshot_id()
                && it.basis.epoch == job.view.catalog.progress.epoch
                && it.through == through.map(|day| day.0)
        };
        let is_listed = !before.stacks.is_empty() || earlier.is_some_and(|it| it.rows == 0);
        let unchanged = earlier.filter(is_same).filter(|_| {
            is_listed && changed.is_empty() && draft.updates.is_empty() && !self.has_forgotten()
        });
        if unchanged.is_none() {
            let grows = |part| !before.stacks.contains_key(part);
            let operation = match has_rows {
                false if !changed.is_empty() => Operation::Replace,
                _ if changed.iter().all(grows)
                    && (table.current_snapshot().is_none() || !before.stacks.is_empty()) =>
                {
                    Operation::Append
                }
                _ => Operation::Overwrite,
            };
            let next = Next {
                store,
                table: &draft.table,
                partitioning,
                batch,
                id: files.snapshot,
                before,
                stacks: &stacks,
            };
            let snapshot = next.write(operation, marks.iter().cloned().collect())?;
            step("Iceberg manifests written");
            draft.change(|it| it.set_branch_snapshot(snapshot, MAIN_BRANCH))?;
        }
        let clean_from = if self.has_forgotten() {
            batch.sequence()
        } else {
            earlier.map_or(0, |it| it.clean_from)
        };
        let clock =
            (now() / 1000).max(draft.table.current_snapshot().map_or(0, |it| it.timestamp_ms()));
        let expired =
            expiry::due(&draft.table, clock, job.settings.keep.micros() / 1000, clean_from)?;
        let lists =
            expired.iter().map(|it| it.manifest_list()).filter(|it| Batch::of(it, table).is_none());
        let mut strays = Vec::from_iter(lists.map(String::from));
        for list in earlier.iter().flat_map(|it| &it.strays) {
            strays.extend(store.has(list)?.then(|| list.clone()));
        }
        let state = State {
            format: FORMAT,
            batch: batch.to_string(),
            snapshot: unchanged.map_or(files.snapshot, |it| it.snapshot),
            time: self.began,
            through: through.map(|day| day.0),
            basis: Basis::of(job.view.catalog, job.state),
            rows: stacks.values().map(|it| layers::digest(it).rows).sum(),
            layout: layout.hash(),
            columns: layout.columns.clone(),
            fields: files.fields.ids().collect(),
            forgotten: self.forgotten(),
            clean_from,
            strays,
        };
        let content =
            |it: &State| (it.basis.definition, it.basis.operations, it.basis.changes, it.layout);
        let is_idle = unchanged
            .is_some_and(|it| content(it) == content(&state) && state.time - it.time < IDLE);
        if !is_idle || !expired.is_empty() {
            let stale =
                table.properties().keys().filter(|it| *it == COMPLETE_THROUGH && through.is_none());
            let properties = HashMap::from_iter(
                marks.into_iter().chain([(STATE.into(), serde_json::to_string(&state)?)]),
            );
            let expired = Vec::from_iter(expired.iter().map(|it| it.snapshot_id()));
            draft.change(|it| {
                it.remove_snapshots(&expired)
                    .set_properties(properties)?
                    .remove_properties(&Vec::from_iter(stale.cloned()))
            })?;
        }
        let written = changed.iter().filter(|part| stacks.contains_key(part)).count() as u64;
        let (requirements, expires) = (self.requirements(), !expired.is_empty());
        Ok(Prepared {
            requirements,
            updates: draft.updates,
            state,
            stacks,
            written,
            was_patched: false,
            expires,
        })
    }

    fn requirements(&self) -> Vec<TableRequirement> {
        let table = self.table;
        vec![
            TableRequirement::UuidMatch { uuid: table.uuid() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: MAIN_BRANCH.into(),
                snapshot_id: table.current_snapshot_id(),
            },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: table.last_column_id(),
            },
        ]
    }
}

/// The table as it is to be, and the updates that lead there.
struct Draft {
    table: TableMetadata,
    updates: Vec<TableUpdate>,
}

impl Draft {
    fn change(
        &mut self,
        change: impl FnOnce(TableMetadataBuilder) -> iceberg::Result<TableMetadataBuilder>,
    ) -> Result<()> {
        let built = change(self.table.clone().into_builder(None))?.build()?;
        self.table = built.metadata;
        self.updates.extend(built.changes);
        Ok(())
    }
}
