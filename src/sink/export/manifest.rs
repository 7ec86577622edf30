//! What an export says about itself. Its name starts with `_`, so Hive and Spark pass over it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use prost::Message;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::layout::{ExportColumn, Part};
use super::spool::Digest;
use crate::catalog::{Catalog, TableState};
use crate::model::time::{Day, Moment};
use crate::proto::Table;

pub const MANIFEST: &str = "_manifest.json";
pub const STATEMENTS: &str = "_statements.sql";
pub const SUCCESS: &str = "_SUCCESS";
pub const FORMAT: u32 = 1;
/// Goes up when the same rows are to be written otherwise, under the same statements.
pub const EDITION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub zipper_export: u32,
    #[serde(default)]
    pub edition: u32,
    /// How Parquet holds timestamps, and is compressed. The statements do not depend on it.
    #[serde(default)]
    pub encoding: Option<String>,
    pub table: String,
    pub exported_at: Moment,
    pub complete_through: Option<Moment>,
    pub is_snapshot: bool,
    pub basis: Basis,
    /// Hashes of the settings that choose column types, and of `Layout::hash`.
    pub typing: u64,
    pub layout: u64,
    pub columns: Vec<ExportColumn>,
    pub partitions: BTreeMap<Part, Partition>,
    /// Folders that earlier exports had, and that a metastore may still list.
    pub gone: BTreeSet<String>,
}

/// The state that an export was made from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// Goes up with each restore, and with each new owner of a cluster.
    #[serde(default)]
    pub epoch: u64,
    pub frame: u64,
    pub checksum: u64,
    pub next_serial: u64,
    /// The table's row changes so far.
    pub changes: u64,
    /// A hash of all else that shapes its versions, this program's release included.
    pub definition: u64,
    /// A hash of its identity, rewinds and resumes.
    pub operations: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Partition {
    pub folder: String,
    pub digest: Digest,
    /// Each file's name and size.
    pub files: BTreeMap<String, u64>,
}

impl Basis {
    pub fn of(catalog: &Catalog, state: &TableState) -> Basis {
        let (progress, table) = (&catalog.progress, &state.table);
        let kin = state.lineage().members;
        let mut definition = env!("CARGO_PKG_VERSION").as_bytes().to_vec();
        kin.iter().for_each(|table| definition.extend(table.essence().encode_to_vec()));
        let forgotten = kin.iter().filter_map(|table| progress.forgotten_in(table.name()));
        forgotten.for_each(|it| definition.extend(it.sequence.to_le_bytes()));
        Basis {
            epoch: progress.epoch,
            frame: progress.sequence,
            checksum: progress.checksum,
            next_serial: progress.next_serial,
            changes: kin
                .iter()
                .map(|it| catalog.counters(it))
                .map(|it| it.changes() + it.implied())
                .sum(),
            definition: xxh3_64(&definition),
            operations: Basis::operations(table),
        }
    }

    pub fn operations(table: &Table) -> u64 {
        let mut hash = Xxh3::with_seed(table.created);
        hash.update(&table.spec.encode_to_vec());
        table.steps.iter().for_each(|step| hash.update(&step.encode_to_vec()));
        table.reverts.iter().for_each(|it| hash.update(&it.stamp.encode_to_vec()));
        hash.digest()
    }
}

impl Partition {
    /// From the export's root.
    pub fn path(&self, name: &str) -> String {
        if self.folder.is_empty() { name.into() } else { format!("{}/{name}", self.folder) }
    }

    pub fn paths(&self) -> impl Iterator<Item = String> {
        self.files.keys().map(|name| self.path(name))
    }

    pub fn is_among(&self, sizes: &BTreeMap<String, u64>) -> bool {
        self.files.iter().all(|(name, size)| sizes.get(&self.path(name)) == Some(size))
    }
}

impl Manifest {
    /// Refuses anything but an export of `table`.
    pub fn parse(bytes: &[u8], table: &str, place: &str) -> Result<Manifest> {
        let manifest: Option<Manifest> = serde_json::from_slice(bytes).ok();
        let manifest = manifest.filter(|read| read.zipper_export == FORMAT).with_context(|| {
            format!(
                "{place}/{MANIFEST} is damaged, or not one that this zipper writes\nhint: export to \
                 another place"
            )
        })?;
        ensure!(
            manifest.table == table,
            "{place} holds the export of {}\nhint: give each table a place of its own",
            manifest.table
        );
        Ok(manifest)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(self)?)
    }

    pub fn rows(&self) -> u64 {
        self.partitions.values().map(|partition| partition.digest.rows).sum()
    }

    pub fn through(&self) -> Option<Day> {
        match self.complete_through {
            Some(Moment::Day(day)) => Some(day),
            _ => None,
        }
    }
}
