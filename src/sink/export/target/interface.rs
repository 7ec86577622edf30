//! What an export needs of its place. Nothing is visible to readers before `publish`.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::Result;

use crate::sink::export::job::Confirm;
use crate::sink::export::manifest::Manifest;

/// The export that is there now.
pub struct Earlier {
    pub manifest: Manifest,
    /// The size of each file that it still has.
    pub sizes: BTreeMap<String, u64>,
}

/// Paths are from an export's root.
pub trait Target: Sync {
    /// Reads the published manifest, and changes nothing.
    fn manifest(&self) -> Result<Option<Manifest>>;

    /// Makes ready to export, refusing a place that holds anything else.
    fn claim(&mut self) -> Result<Option<Earlier>>;

    /// A file of the earlier export.
    fn open(&self, path: &str, tmp: &Path) -> Result<File>;

    /// Starts the new export.
    fn begin(&mut self) -> Result<()>;

    /// Adds a file that `write` fills, and returns its size.
    fn add(
        &self,
        path: &str,
        tmp: &Path,
        write: &mut dyn FnMut(File) -> Result<File>,
    ) -> Result<u64>;

    /// Adds a file of the earlier export.
    fn keep(&self, path: &str) -> Result<()>;

    fn publish(&mut self, manifest: &Manifest, statements: &str) -> Result<()>;

    /// Replaces only the earlier export's manifest and statements.
    fn confirm(&mut self, manifest: &Manifest, statements: &str) -> Result<()>;

    /// Removes what was replaced longer ago than `keep`, as far as it can.
    fn remove_expired(&self) {}

    /// Removes all but the published export, even if readers may still be in the others.
    fn remove_others(&mut self, confirm: Confirm) -> Result<()>;

    /// The URL of the newest export, finished or not.
    fn location(&self) -> String;

    /// Whether each export has a location of its own.
    fn moves(&self) -> bool;
}
