//! Writes a table as of one commit into files that a warehouse reads.
//!
//! ```text
//! scan (every key) or patch (changed keys, old files) ─▶ spools ─▶ files ─▶ target
//! ```
//!
//! Each partition has a digest of its rows. One whose digest is unchanged keeps its files.

mod columnar;
mod ddl;
mod files;
mod job;
mod layout;
mod manifest;
mod patch;
mod scan;
mod shape;
mod spool;
pub mod target;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

pub use job::{Job, threads};
pub use manifest::{Basis, Manifest};

use crate::config::FileFormat;
use crate::model::time::{Moment, now};
use layout::{Layout, Part};
use manifest::{EDITION, FORMAT, Partition, SUCCESS};
use spool::{Digest, Spool};
use target::{Earlier, Target};

pub struct Outcome {
    pub manifest: Manifest,
    pub location: String,
    pub statements: String,
    /// The partitions that got new files.
    pub written: u64,
    /// Whether only the changed keys were read.
    pub was_patched: bool,
    pub notes: Vec<String>,
}

impl<'a> Job<'a> {
    /// `earlier` is what claiming `target` found.
    pub fn run(&self, target: &mut dyn Target, mut earlier: Option<Earlier>) -> Result<Outcome> {
        let encoding = (self.format == FileFormat::Parquet)
            .then(|| format!("{:?} {:?}", self.settings.timestamps, self.settings.compression));
        let is_outdated = |it: &Manifest| it.edition != EDITION || it.encoding != encoding;
        if let Some(outdated) = earlier.as_mut().filter(|it| is_outdated(&it.manifest)) {
            // As files that are gone, they are all written again.
            outdated.sizes.clear();
        }
        let (name, began) = (self.state.table.name(), now());
        let typing = hash(&format!("{:?}", (self.format, self.settings.dates_as_strings)));
        let before = earlier.as_ref().map(|earlier| &earlier.manifest);
        ensure!(
            before.is_none_or(|before| before.is_snapshot == self.as_of.is_some()),
            "{} holds {} of {name}\nhint: give each export a place of its own",
            target.location(),
            if self.as_of.is_some() { "the history" } else { "a snapshot" }
        );
        let keeps_types = before.is_some_and(|before| before.typing == typing);
        let mut layout =
            Layout::new(self, before.map_or(&[], |before| &before.columns), keeps_types);
        ensure!(
            layout.columns.iter().any(|column| !column.added),
            "{name} has no row yet, so its columns are not known\nhint: export it once it has one, or after `zipper resume` if it is held"
        );

        let patch = earlier.as_ref().and_then(|earlier| self.patch(&mut layout, earlier, target));
        let was_patched = patch.is_some();
        let (spools, mut digests) = match patch {
            Some(patch) => patch,
            None => (scan::whole_table(self, &mut layout)?, BTreeMap::new()),
        };
        for (&part, share) in spools.iter().flat_map(|spool| &spool.shares) {
            digests.entry(part).or_default().add(share.digest);
        }
        // With one file at least, a reader finds the columns of an empty table.
        digests.entry(layout.open_part()).or_default();

        let layout_hash = hash(&layout.describe());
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
                && manifest.partitions.len() == partitions.len()
                && sizes.contains_key(SUCCESS)
        });
        if !is_current {
            target.begin()?;
            files::write(self, &layout, &spools, &mut partitions, target)?;
        }
        drop(spools);

        let manifest = Manifest {
            zipper_export: FORMAT,
            edition: EDITION,
            encoding,
            table: name.into(),
            exported_at: Moment::Instant(began),
            complete_through: self.complete_through.map(Moment::Day),
            is_snapshot: self.as_of.is_some(),
            basis: Basis::of(self.view.catalog, self.state),
            typing,
            layout: layout_hash,
            columns: layout.columns.clone(),
            gone: before.map(|before| gone(before, &partitions)).unwrap_or_default(),
            partitions,
        };
        let location = target.location();
        let statements = ddl::statements(&layout, &manifest, &location, target.moves());
        match is_current {
            true => target.confirm(&manifest, &statements)?,
            false => target.publish(&manifest, &statements)?,
        }
        let mut notes = layout.notes();
        if before.is_some() && alike.is_none() {
            notes.push(
                "the columns or the format have changed: drop the warehouse's table, and run the \
                 statements again"
                    .into(),
            );
        }
        Ok(Outcome { manifest, location, statements, written, was_patched, notes })
    }

    /// The changed partitions' rows, and the others' digests, if the deltas can tell them.
    fn patch(
        &self,
        layout: &mut Layout,
        Earlier { manifest, sizes }: &Earlier,
        target: &dyn Target,
    ) -> Option<(Vec<Spool<'a>>, BTreeMap<Part, Digest>)> {
        let applies = self.format == FileFormat::Parquet
            && self.as_of.is_none()
            && manifest.layout == hash(&layout.describe())
            && manifest.partitions.values().all(|partition| partition.is_among(sizes));
        let patch = applies.then(|| patch::since(self, layout, manifest, target))?;
        let patch = patch.inspect_err(|why| tracing::debug!("reading every key: {why:#}")).ok()?;
        for findings in &patch.findings {
            layout.widen(findings);
        }
        let unchanged =
            manifest.partitions.iter().filter(|(part, _)| !patch.changed.contains(part));
        Some((patch.spools, unchanged.map(|(&part, old)| (part, old.digest)).collect()))
    }
}

fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

fn gone(before: &Manifest, now: &BTreeMap<Part, Partition>) -> BTreeSet<String> {
    let mut gone = before.gone.clone();
    gone.extend(before.partitions.values().map(|partition| partition.folder.clone()));
    for partition in now.values() {
        gone.remove(&partition.folder);
    }
    gone
}
