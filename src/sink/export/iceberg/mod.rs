//! An export as an Iceberg table of format 2, with position deletes, which every reader knows.
//!
//! A commit is worked out from the table as it stands, and is taken only if it still stands so. After a
//! kill, a lost answer or a lost race, the next one therefore neither repeats a row nor leaves one out.

mod batch;
mod catalog;
mod commit;
mod deletes;
mod expiry;
mod files;
mod index;
mod layers;
mod manifests;
mod positions;
mod rows;
mod schema;
mod state;
mod store;

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use iceberg::spec::{FormatVersion, TableMetadata, Transform};
use xxhash_rust::xxh3::xxh3_64;

use super::destination::{Destination, Existing, Outcome, SOURCE};
use super::job::{Confirm, Job};
use super::layout::Layout;
use super::manifest::MANIFEST;
use super::names::Dialect;
use super::spool::Spool;
use super::{scan, target};
use crate::config::{Export, WarehouseName};
use crate::failpoint::step;
use crate::model::time::now;
use crate::proto::Grain;
use batch::Batch;
use catalog::{Catalog, Draft, Found, Loaded};
use commit::{Commit, Prepared};
use schema::{Fields, Partitioning};
use state::State;
use store::{Store, url_of};

const TRIES: usize = 5;

pub struct Iceberg<'a> {
    settings: &'a Export,
    catalog: Box<dyn Catalog + 'a>,
    source: String,
    name: WarehouseName,
    /// Where the table is made, if it is not there yet.
    location: Option<String>,
    indexes: PathBuf,
    turn: Option<File>,
}

impl<'a> Iceberg<'a> {
    /// Reaches nothing yet. `indexes` is a folder for this table in the data directory.
    pub fn new(
        settings: &'a Export,
        source: &str,
        is_snapshot: bool,
        location: Option<String>,
        indexes: PathBuf,
    ) -> Result<Self> {
        let name = settings.name_of(source, is_snapshot).plain();
        let holder = format!("{:?}", (whoami::hostname().ok(), crate::disk::real_path(&indexes)?));
        let catalog = catalog::open(settings, &name, xxh3_64(holder.as_bytes()))?;
        let location = location.as_deref().map(url_of);
        Ok(Iceberg {
            settings,
            catalog,
            source: source.into(),
            name,
            location,
            indexes,
            turn: None,
        })
    }

    fn is_own(&self, table: &Loaded) -> bool {
        table.metadata.properties().get(SOURCE) == Some(&self.source)
    }

    /// Passes over a table that is someone else's.
    fn find(&self) -> Result<Option<Loaded>> {
        Ok(match self.catalog.load()? {
            Found::Table(table) if self.is_own(&table) => Some(*table),
            _ => None,
        })
    }

    /// Refuses one that is someone else's.
    fn load(&self) -> Result<Option<Loaded>> {
        match self.catalog.load()? {
            Found::Nothing => Ok(None),
            Found::Table(table) if self.is_own(&table) => {
                ensure!(
                    table.metadata.format_version() == FormatVersion::V2,
                    "it is of format {}, and zipper writes format 2\nhint: drop the table with its files, and zipper makes it again",
                    table.metadata.format_version()
                );
                Ok(Some(*table))
            }
            Found::Table(table) if table.metadata.properties().contains_key(SOURCE) => bail!(
                "it is the export of {}\nhint: give the two different names with export.catalog_table",
                table.metadata.properties()[SOURCE]
            ),
            _ => bail!(
                "the catalog has a table of that name that zipper did not make from {}\nhint: nothing was changed; \
                 choose another name with export.catalog_table, or drop that table",
                self.source
            ),
        }
    }

    fn create(&self, layout: &Layout) -> Result<Loaded> {
        let location = self
            .location
            .clone()
            .map_or_else(|| self.catalog.usual_location(), |it| Ok(Some(it)))?;
        if let Some(location) = &location {
            check_is_free(&Store::new(location, self.settings)?, None)?;
        }
        let properties = [
            (SOURCE, &self.source[..]),
            ("write.metadata.delete-after-commit.enabled", "true"),
            ("write.metadata.previous-versions-max", "20"),
        ];
        let made = self.catalog.create(Draft {
            schema: Fields::first(layout).schema(None)?,
            spec: Partitioning::first(layout)?,
            location,
            properties: properties.map(|(name, value)| (name.into(), value.into())).into(),
        });
        step("Iceberg table made");
        match self.load()? {
            Some(table) => Ok(table),
            None => made.and_then(|()| bail!("it was dropped as soon as it was made")),
        }
    }

    /// `None` if another writer came first.
    fn try_write<'j>(&self, job: &'j Job<'j>) -> Result<Option<Outcome>> {
        let (began, loaded) = (now(), self.load()?);
        let state = loaded.as_ref().map(|it| State::of(&it.metadata)).transpose()?.flatten();
        let mut layout =
            Layout::new(job, state.as_ref().map_or(&[], |it| &it.columns), true, Dialect::Iceberg)?;
        let (Loaded { metadata: table, .. }, scanned): (_, Option<Vec<Spool>>) = match loaded {
            Some(loaded) => (loaded, None),
            // Only the rows tell what types the columns need.
            None => scan::whole_table(job, &mut layout)
                .and_then(|rows| Ok((self.create(&layout)?, Some(rows))))?,
        };
        if state.is_none() && State::of(&table)?.is_some() {
            return Ok(None);
        }
        let (store, partitioning) =
            (&Store::new(table.location(), self.settings)?, &Partitioning::of(&layout, &table)?);
        if table.last_sequence_number() == 0 {
            check_is_free(store, Some(&table))?;
        }
        let indexes = job.as_of.is_none().then_some(&*self.indexes);
        let commit = Commit {
            job,
            table: &table,
            earlier: state.as_ref(),
            store,
            partitioning,
            indexes,
            began,
        };
        let Prepared { requirements, updates, state, stacks, written, was_patched, expires } =
            commit.prepare(&mut layout, scanned)?;
        (job.confirm)()?;
        if !updates.is_empty()
            && let Err(error) = self.catalog.commit(&requirements, updates)
        {
            // An answer that was lost says nothing of the commit.
            let Ok(Some(Loaded { metadata: now, .. })) = self.load() else { return Err(error) };
            if State::of(&now)?.is_none_or(|it| it.batch != state.batch) {
                return if has_moved(&table, &now) { Ok(None) } else { Err(error) };
            }
        }
        step("Iceberg commit made");
        indexes.map_or(Ok(()), |folder| {
            positions::remove_unused(folder, &stacks, layout.open_part())
        })?;
        if let Some(Err(error)) = expires.then(|| self.sweep()) {
            tracing::warn!(
                "{} is up to date, but some of its old files remain: {error:#}",
                self.name
            );
        }
        let elsewhere = self.location.as_ref().filter(|it| **it != url_of(table.location()));
        let elsewhere = elsewhere
            .map(|it| format!("{} was not made in {it}, and stays where it is", self.name));
        Ok(Some(Outcome {
            publication: state.publication(),
            location: table.location().into(),
            registered_as: Some(self.name.clone()),
            statements: String::new(),
            rows: state.rows,
            partitions: stacks.len() as u64,
            written,
            was_patched,
            notes: layout.notes().into_iter().chain(elsewhere).collect(),
        }))
    }

    /// Returns the table as it found it.
    fn sweep(&self) -> Result<Option<(TableMetadata, State)>> {
        let Some(table) = self.find()? else { return Ok(None) };
        let Some(state) = State::of(&table.metadata)? else { return Ok(None) };
        expiry::sweep(
            &Store::new(table.metadata.location(), self.settings)?,
            &table,
            &state.strays,
        )?;
        Ok(Some((table.metadata, state)))
    }

    fn named<T>(&self, done: Result<T>) -> Result<T> {
        done.with_context(|| format!("the Iceberg table {}", self.name))
    }
}

/// An erasure could not tell another table's files from those of one that has been dropped.
fn check_is_free(store: &Store, table: Option<&TableMetadata>) -> Result<()> {
    let (url, names) = (&store.remote.url, store.remote.sizes("")?);
    ensure!(
        !names.contains_key(MANIFEST) && !names.contains_key(target::TABLE),
        "{url} holds an export in folders\nhint: give the table a place of its own"
    );
    let is_foreign = |it: &&String| {
        !it.ends_with(".json") && table.is_none_or(|table| Batch::of(it, table).is_none())
    };
    let mut inside =
        names.keys().filter(|it| it.starts_with("data/") || it.starts_with("metadata/"));
    match inside.find(is_foreign) {
        None => Ok(()),
        Some(name) => bail!(
            "{url} holds another table's files, such as {name}\nhint: if that table has been dropped, remove them, as \
             DROP TABLE … PURGE would have. Otherwise choose another name with export.catalog_table, or another place"
        ),
    }
}

fn has_moved(before: &TableMetadata, now: &TableMetadata) -> bool {
    let marks = |it: &TableMetadata| {
        (it.uuid(), it.last_updated_ms(), it.current_snapshot_id(), it.current_schema_id())
    };
    marks(before) != marks(now)
}

impl Destination for Iceberg<'_> {
    fn existing(&self) -> Result<Option<Existing>> {
        let Some(Loaded { metadata: table, .. }) = self.named(self.find())? else {
            return Ok(None);
        };
        let is_by_day = table
            .partition_spec_by_id(0)
            .is_some_and(|it| it.fields().iter().any(|by| by.transform == Transform::Identity));
        let publication = self.named(State::of(&table))?.map(|it| it.publication());
        Ok(Some(Existing {
            publication,
            grain: Some(if is_by_day { Grain::Day } else { Grain::Change }),
        }))
    }

    fn claim(&mut self) -> Result<()> {
        let take = || {
            crate::disk::make_private_dir(&self.indexes)?;
            let folder = File::open(&self.indexes)?;
            folder.lock().map(|()| folder)
        };
        self.turn = Some(take().with_context(|| format!("cannot use {}", self.indexes.display()))?);
        Ok(())
    }

    fn write(&mut self, job: &Job) -> Result<Outcome> {
        let done = (0..TRIES).find_map(|_| self.try_write(job).transpose());
        self.named(
            done.context("other writers keep changing it\nhint: let only one zipper write to it")
                .flatten(),
        )
    }

    fn remove_others(&mut self, _: Confirm) -> Result<()> {
        let Some((table, state)) = self.named(self.sweep())? else { return Ok(()) };
        let Some(old) = table.snapshots().find(|it| it.sequence_number() < state.clean_from) else {
            return Ok(());
        };
        let name = expiry::references(&table)?.remove(&old.snapshot_id()).unwrap_or_default();
        bail!(
            "the tag or branch {name:?} keeps a snapshot of the Iceberg table {} from before\nhint: drop that tag or branch",
            self.name
        )
    }
}
