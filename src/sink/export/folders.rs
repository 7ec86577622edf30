//! An export as Hive has it: a folder for each partition.
//!
//! Each partition has a digest of its rows. One whose digest is unchanged keeps its files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::destination::{Destination, Existing, Outcome, Publication};
use super::job::{Confirm, Job};
use super::layout::{Layout, Part};
use super::manifest::{Basis, EDITION, FORMAT, MANIFEST, Manifest, Partition, SUCCESS};
use super::names::Dialect;
use super::registrar::{REGISTERED, Registrar};
use super::spool::{self, Digest, Spool};
use super::target::{self, Earlier, Target};
use super::{ddl, files, patch, scan};
use crate::backup::Remote;
use crate::config::{Export, FileFormat};
use crate::model::time::{Moment, Zone, now};

pub struct Folders<'a> {
    target: Box<dyn Target>,
    earlier: Option<Earlier>,
    registrar: Option<Registrar<'a>>,
    place: Remote,
}

impl<'a> Folders<'a> {
    /// Reaches nothing yet.
    pub fn new(
        url: &str,
        table: &str,
        settings: &Export,
        registrar: Option<Registrar<'a>>,
        versions: bool,
    ) -> Result<Self> {
        let target = target::at(url, table, settings, versions || registrar.is_some())?;
        Ok(Folders {
            target,
            earlier: None,
            registrar,
            place: Remote::for_readers(url, &settings.options)?,
        })
    }
}

impl Destination for Folders<'_> {
    fn existing(&self) -> Result<Option<Existing>> {
        let existing = |it: Manifest| Existing {
            publication: (!it.is_snapshot).then(|| publication(&it)),
            grain: None,
        };
        Ok(self.target.manifest()?.map(existing))
    }

    fn claim(&mut self) -> Result<()> {
        let (url, moves) = (&self.place.url, self.target.moves());
        // A directory's own claim says better what is wrong with its path.
        let has = |name| {
            self.place
                .get(name)
                .or_else(|it| if moves { Err(it) } else { Ok(None) })
                .map(|it| it.is_some())
        };
        ensure!(
            !(moves && has(MANIFEST)?),
            "{url} holds an export that is replaced in place, and this one is written in versions\nhint: empty it first"
        );
        // Its old versions go in time, and the metastore would then show an empty table.
        ensure!(
            self.registrar.is_some() || !has(REGISTERED)?,
            "a metastore's table shows the export in {url}\nhint: add --register, or for `run` set export.catalog. If \
             that table has been dropped, empty the place"
        );
        // Versions would otherwise pile up while the metastore is away.
        self.registrar.iter().try_for_each(Registrar::check)?;
        self.earlier = self.target.claim()?;
        Ok(())
    }

    fn write(&mut self, job: &Job) -> Result<Outcome> {
        let (target, mut earlier) = (&mut *self.target, self.earlier.take());
        let encoding = (job.format == FileFormat::Parquet)
            .then(|| format!("{:?} {:?}", job.settings.timestamps, job.settings.compression));
        let is_outdated = |it: &Manifest| it.edition != EDITION || it.encoding != encoding;
        if let Some(outdated) = earlier.as_mut().filter(|it| is_outdated(&it.manifest)) {
            // As files that are gone, they are all written again.
            outdated.sizes.clear();
        }
        let (name, began) = (job.state.table.name(), now());
        let typing =
            xxh3_64(format!("{:?}", (job.format, job.settings.dates_as_strings)).as_bytes());
        let before = earlier.as_ref().map(|earlier| &earlier.manifest);
        ensure!(
            before.is_none_or(|before| before.is_snapshot == job.as_of.is_some()),
            "{} holds {} of {name}\nhint: give each export a place of its own",
            target.location(),
            if job.as_of.is_some() { "the history" } else { "a snapshot" }
        );
        let keeps_types = before.is_some_and(|before| before.typing == typing);
        let dialect =
            if self.registrar.is_some() { Dialect::Metastore } else { Dialect::Statements };
        let mut layout =
            Layout::new(job, before.map_or(&[], |before| &before.columns), keeps_types, dialect)?;

        let patch = earlier.as_ref().and_then(|earlier| patch(job, &mut layout, earlier, target));
        let was_patched = patch.is_some();
        let (spools, mut digests) = match patch {
            Some(patch) => patch,
            None => (scan::whole_table(job, &mut layout)?, BTreeMap::new()),
        };
        digests.extend(spool::digests(&spools));
        // With one file at least, a reader finds the columns of an empty table.
        digests.entry(layout.open_part()).or_default();

        let layout_hash = layout.hash();
        let alike = earlier.as_ref().filter(|earlier| earlier.manifest.layout == layout_hash);
        let partition = |(part, digest): (Part, Digest)| {
            let unchanged = alike.and_then(|Earlier { manifest, sizes }| {
                manifest
                    .partitions
                    .get(&part)
                    .filter(|old| old.digest == digest && old.is_among(sizes))
            });
            let files = unchanged.map(|old| old.files.clone()).unwrap_or_default();
            (part, Partition { folder: layout.folder(part), digest, files })
        };
        let mut partitions: BTreeMap<_, _> = digests.into_iter().map(partition).collect();
        let written = partitions.values().filter(|new| new.files.is_empty()).count() as u64;
        let is_current = alike.is_some_and(|Earlier { manifest, sizes }| {
            written == 0
                && manifest.basis.epoch == job.view.catalog.progress.epoch
                && manifest.partitions.len() == partitions.len()
                && sizes.contains_key(SUCCESS)
        });
        if !is_current {
            target.begin()?;
            files::write(job, &layout, &spools, &mut partitions, target)?;
        }
        drop(spools);

        let manifest = Manifest {
            zipper_export: FORMAT,
            edition: EDITION,
            encoding,
            table: name.into(),
            exported_at: Moment::Instant(began),
            complete_through: job.complete_through.map(Moment::Day),
            is_snapshot: job.as_of.is_some(),
            basis: Basis::of(job.view.catalog, job.state),
            typing,
            layout: layout_hash,
            columns: layout.columns.clone(),
            gone: before.map(|before| gone(before, &partitions)).unwrap_or_default(),
            partitions,
        };
        let location = target.location();
        let statements = ddl::statements(&layout, &manifest, &location, target.moves());
        (job.confirm)()?;
        match is_current {
            true => target.confirm(&manifest, &statements)?,
            false => target.publish(&manifest, &statements)?,
        }
        let mut notes = layout.notes();
        match &self.registrar {
            Some(registrar) => registrar.point_at(&layout, &manifest, &location, job.confirm)?,
            None if before.is_some() && alike.is_none() => notes.push(
                "the columns or the format have changed: drop the warehouse's table, and run the \
                 statements again"
                    .into(),
            ),
            None => {}
        }
        target.remove_expired();
        Ok(Outcome {
            publication: publication(&manifest),
            location,
            registered_as: self.registrar.as_ref().map(|it| it.name.clone()),
            statements: if self.registrar.is_some() { String::new() } else { statements },
            rows: manifest.rows(),
            partitions: manifest.partitions.len() as u64,
            written,
            was_patched,
            notes,
        })
    }

    fn remove_others(&mut self, confirm: Confirm) -> Result<()> {
        self.target.remove_others(confirm)
    }
}

fn publication(manifest: &Manifest) -> Publication {
    let time = manifest.exported_at.start(&Zone::UTC);
    Publication { time, through: manifest.through(), basis: manifest.basis.clone() }
}

/// The changed partitions' rows, and the others' digests, if the deltas can tell them.
fn patch<'a>(
    job: &Job<'a>,
    layout: &mut Layout,
    Earlier { manifest, sizes }: &Earlier,
    target: &dyn Target,
) -> Option<(Vec<Spool<'a>>, BTreeMap<Part, Digest>)> {
    let applies = job.format == FileFormat::Parquet
        && job.as_of.is_none()
        && manifest.layout == layout.hash()
        && manifest.partitions.values().all(|partition| partition.is_among(sizes));
    let patch = applies.then(|| patch::since(job, layout, manifest, target))?;
    let patch = patch.inspect_err(|why| tracing::debug!("reading every key: {why:#}")).ok()?;
    let unchanged = manifest.partitions.iter().filter(|(part, _)| !patch.changed.contains(part));
    Some((patch.spools, unchanged.map(|(&part, old)| (part, old.digest)).collect()))
}

fn gone(before: &Manifest, now: &BTreeMap<Part, Partition>) -> BTreeSet<String> {
    let mut gone = before.gone.clone();
    gone.extend(before.partitions.values().map(|partition| partition.folder.clone()));
    for partition in now.values() {
        gone.remove(&partition.folder);
    }
    gone
}
