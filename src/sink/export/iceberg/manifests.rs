//! A snapshot's manifests. Each lists the files of a month or so, and a commit writes only those that change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, FormatVersion, Manifest, ManifestEntryRef,
    ManifestFile, ManifestList, ManifestListWriter, ManifestWriterBuilder, Operation, Snapshot,
    Summary, TableMetadata,
};

use super::batch::Batch;
use super::layers::{Entry, Layer, Stacks, digest_in_name};
use super::schema::Partitioning;
use super::store::{Mismatch, Store, at_once};
use crate::parallel::in_parallel;
use crate::sink::export::layout::Part;

const DAYS_TOGETHER: i32 = 32;
const READERS: usize = 8;

/// A snapshot that zipper wrote.
#[derive(Default)]
pub struct Contents {
    pub stacks: Stacks,
    /// Each with the group of partitions that it lists.
    manifests: Vec<(i32, ManifestFile)>,
}

fn group(part: Part) -> i32 {
    part.div_euclid(DAYS_TOGETHER)
}

fn damaged(url: &str, error: iceberg::Error) -> Mismatch {
    Mismatch(format!("{url} is damaged: {error}"))
}

pub fn list(store: &Store, url: &str) -> Result<ManifestList> {
    Ok(ManifestList::parse_with_version(&store.get(url)?, FormatVersion::V2)
        .map_err(|it| damaged(url, it))?)
}

/// The manifests of a manifest list, each with the files that it has in the table.
pub fn listed(store: &Store, url: &str) -> Result<Vec<(ManifestFile, Vec<ManifestEntryRef>)>> {
    let list = list(store, url)?;
    let mut readers = vec![Vec::new(); READERS.min(list.entries().len())];
    in_parallel(&mut readers, list.entries().len(), |read, index| {
        let file = &list.entries()[index];
        let manifest = Manifest::parse_avro(&store.get(&file.manifest_path)?);
        let (mut entries, _) =
            manifest.map_err(|it| damaged(&file.manifest_path, it))?.into_parts();
        entries.retain(|it| it.is_alive());
        read.push((file.clone(), entries));
        Ok(())
    })?;
    Ok(readers.concat())
}

impl Contents {
    pub fn read(
        store: &Store,
        table: &TableMetadata,
        list: &str,
        partitioning: &Partitioning,
    ) -> Result<Contents> {
        let (mut layers, mut manifests) = (BTreeMap::<(Part, Batch), Layer>::new(), Vec::new());
        for (manifest, entries) in listed(store, list)? {
            let mut last = None;
            for entry in entries {
                let snapshot = entry.snapshot_id().unwrap_or(manifest.added_snapshot_id);
                let file = Arc::unwrap_or_clone(entry).data_file;
                let known =
                    partitioning.part(file.partition()).zip(Batch::of(file.file_path(), table));
                let ((part, batch), digest) =
                    (known.zip(digest_in_name(&file))).ok_or_else(|| {
                        Mismatch(format!("{} is not one of zipper's files", file.file_path()))
                    })?;
                let layer = layers.entry((part, batch)).or_insert(Layer::empty(batch));
                match file.content_type() {
                    DataContentType::Data => layer.data.push(Entry { file, digest, snapshot }),
                    _ => layer.deletes = Some(Entry { file, digest, snapshot }),
                }
                last = Some(part);
            }
            manifests.extend(last.map(|part| (group(part), manifest)));
        }
        let mut stacks = Stacks::new();
        for ((part, _), mut layer) in layers {
            layer.data.sort_by(|a, b| a.file.file_path().cmp(b.file.file_path()));
            stacks.entry(part).or_default().push(layer);
        }
        Ok(Contents { stacks, manifests })
    }

    /// The partitions whose files differ.
    pub fn changed(&self, stacks: &Stacks) -> BTreeSet<Part> {
        let batches = |it: &Stacks, part| {
            Vec::from_iter(it.get(part).into_iter().flatten().map(|layer| layer.batch))
        };
        let parts = self.stacks.keys().chain(stacks.keys());
        parts.filter(|part| batches(&self.stacks, part) != batches(stacks, part)).copied().collect()
    }
}

/// The snapshot that a commit adds.
pub struct Next<'a> {
    pub store: &'a Store,
    /// With the schema that the commit sets.
    pub table: &'a TableMetadata,
    pub partitioning: &'a Partitioning,
    pub batch: Batch,
    pub id: i64,
    pub before: &'a Contents,
    pub stacks: &'a Stacks,
}

/// The files of a group of partitions, each with its layer.
fn files(stacks: &Stacks, group: i32) -> impl Iterator<Item = ((Part, Batch), &Entry)> {
    let stacks = stacks.range(group * DAYS_TOGETHER..(group + 1) * DAYS_TOGETHER);
    let layers = stacks.flat_map(|(&part, stack)| stack.iter().map(move |layer| (part, layer)));
    layers.flat_map(|(part, layer)| layer.entries().map(move |entry| ((part, layer.batch), entry)))
}

/// Its bounds are rows' values, which may have been erased.
fn without_statistics(file: &DataFile) -> Result<DataFile> {
    let mut bare = DataFileBuilder::default();
    bare.content(file.content_type())
        .file_path(file.file_path().into())
        .file_format(file.file_format());
    bare.partition(file.partition().clone()).record_count(file.record_count());
    Ok(bare.file_size_in_bytes(file.file_size_in_bytes()).build()?)
}

impl Next<'_> {
    /// Writes the manifests and their list. `marks` go in the summary.
    pub fn write(&self, operation: Operation, marks: Vec<(String, String)>) -> Result<Snapshot> {
        let Next { store, table, batch, id, .. } = *self;
        let groups = BTreeSet::from_iter(self.before.changed(self.stacks).into_iter().map(group));
        let kept = self.before.manifests.iter().filter(|(group, _)| !groups.contains(group));
        let mut manifests = Vec::from_iter(kept.map(|(_, manifest)| manifest.clone()));
        for group in groups {
            for content in [DataContentType::Data, DataContentType::PositionDeletes] {
                manifests.extend(self.manifest(group, content, manifests.len())?);
            }
        }
        let (name, memory) =
            (format!("metadata/snap-{id}-1-{batch}.avro"), FileIO::new_with_memory());
        let out = at_once(memory.new_output(&name)?.writer())?;
        let mut list =
            ManifestListWriter::v2(out, id, table.current_snapshot_id(), batch.sequence());
        list.add_manifests(manifests.into_iter())?;
        at_once(list.close())?;
        store.remote.put(&name, at_once(memory.new_input(&name)?.read())?.into())?;
        // Time travel needs each snapshot to be later than its parent, whatever the clocks say.
        let time = (crate::model::time::now() / 1000)
            .max(table.current_snapshot().map_or(0, |it| it.timestamp_ms() + 1));
        Ok(Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(table.current_snapshot_id())
            .with_sequence_number(batch.sequence())
            .with_timestamp_ms(time)
            .with_manifest_list(store.url(&name))
            .with_summary(Summary {
                operation,
                additional_properties: self.counts().chain(marks).collect(),
            })
            .with_schema_id(table.current_schema_id())
            .build())
    }

    fn manifest(
        &self,
        group: i32,
        content: DataContentType,
        number: usize,
    ) -> Result<Option<ManifestFile>> {
        let of = |stacks| files(stacks, group).filter(|(_, it)| it.file.content_type() == content);
        if of(self.stacks).chain(of(&self.before.stacks)).next().is_none() {
            return Ok(None);
        }
        let (name, memory) =
            (format!("metadata/{}-m{number}.avro", self.batch), FileIO::new_with_memory());
        let (schema, spec) =
            (self.table.current_schema().clone(), (*self.partitioning.spec).clone());
        let builder =
            ManifestWriterBuilder::new(memory.new_output(&name)?, Some(self.id), schema, spec);
        let mut writer = if content == DataContentType::Data {
            builder.build_v2_data()
        } else {
            builder.build_v2_deletes()
        };
        let mut live = BTreeSet::new();
        for (layer @ (_, batch), entry) in of(self.stacks) {
            live.insert(layer);
            let (file, sequence) = (entry.file.clone(), batch.sequence());
            match batch == self.batch {
                true => writer.add_file(file, sequence)?,
                false => {
                    writer.add_existing_file(file, entry.snapshot, sequence, Some(sequence))?
                }
            }
        }
        for ((_, batch), entry) in
            of(&self.before.stacks).filter(|(layer, _)| !live.contains(layer))
        {
            writer.add_delete_file(
                without_statistics(&entry.file)?,
                batch.sequence(),
                Some(batch.sequence()),
            )?;
        }
        let written = at_once(writer.write_manifest_file()).context("cannot write a manifest")?;
        self.store.remote.put(&name, at_once(memory.new_input(&name)?.read())?.into())?;
        Ok(Some(ManifestFile { manifest_path: self.store.url(&name), ..written }))
    }

    /// Planners take a table's size from these.
    fn counts(&self) -> impl Iterator<Item = (String, String)> {
        let mut counts = BTreeMap::from([("total-equality-deletes".to_owned(), 0)]);
        for which in ["total", "added"] {
            let layers = self
                .stacks
                .values()
                .flatten()
                .filter(|it| which == "total" || it.batch == self.batch);
            let (data, deletes): (Vec<_>, Vec<_>) = layers
                .flat_map(Layer::entries)
                .map(|it| &it.file)
                .partition(|it| it.content_type() == DataContentType::Data);
            let sums = [
                ("data-files", data.len() as u64),
                ("delete-files", deletes.len() as u64),
                ("records", data.iter().map(|it| it.record_count()).sum()),
                ("position-deletes", deletes.iter().map(|it| it.record_count()).sum()),
                ("files-size", data.iter().chain(&deletes).map(|it| it.file_size_in_bytes()).sum()),
            ];
            counts.extend(sums.map(|(name, sum)| (format!("{which}-{name}"), sum)));
        }
        counts.into_iter().map(|(name, sum)| (name, sum.to_string()))
    }
}
