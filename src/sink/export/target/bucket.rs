//! An export on S3 or HDFS, which cannot swap, or one that a metastore lists. Each is a version under a
//! prefix of its own, and counts once it has its `_SUCCESS`.
//!
//! ```text
//! _TABLE            the table's name, which marks the prefix as zipper's
//! _LATEST           the URL of the newest whole version
//! v1709388119/      a version, numbered by the second in which it began
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::interface::{Earlier, Target};
use crate::backup::Remote;
use crate::config::Export;
use crate::failpoint::step;
use crate::model::time::{SECOND, now};
use crate::sink::export::job::Confirm;
use crate::sink::export::manifest::{MANIFEST, Manifest, STATEMENTS, SUCCESS};

pub const TABLE: &str = "_TABLE";
const LATEST: &str = "_LATEST";
/// Made first and only if absent, so that two exports never share a version.
const STARTED: &str = "_STARTED";

type Version = i64;

pub struct Bucket {
    remote: Remote,
    table: String,
    keep_seconds: i64,
    earlier: Version,
    /// Of the earlier version's files.
    sizes: BTreeMap<String, u64>,
    newest: Version,
}

fn within(version: Version, path: &str) -> String {
    format!("v{version}/{path}")
}

fn version_of(folder: &str) -> Option<Version> {
    folder.strip_prefix('v')?.parse::<u32>().ok().map(Version::from)
}

impl Bucket {
    pub fn new(url: &str, table: &str, settings: &Export) -> Result<Bucket> {
        let (remote, keep_seconds) =
            (Remote::for_readers(url, &settings.options)?, settings.keep.micros() / SECOND);
        let sizes = BTreeMap::new();
        Ok(Bucket { remote, table: table.into(), keep_seconds, earlier: 0, sizes, newest: 0 })
    }

    /// Newest first, finished or not.
    fn versions(&self) -> Result<Vec<Version>> {
        let folders = self.remote.folders("")?;
        let mut versions: Vec<_> = folders.iter().filter_map(|name| version_of(name)).collect();
        versions.sort_unstable_by(|a, b| b.cmp(a));
        Ok(versions)
    }

    fn has(&self, version: Version, name: &str) -> Result<bool> {
        Ok(self.remote.get(&within(version, name))?.is_some())
    }

    fn published(&self) -> Result<Option<(Version, Manifest)>> {
        for version in self.versions()? {
            if self.has(version, SUCCESS)?
                && let Some(bytes) = self.remote.get(&within(version, MANIFEST))?
            {
                let place = format!("{}/v{version}", self.remote.url);
                return Ok(Some((version, Manifest::parse(&bytes, &self.table, &place)?)));
            }
        }
        Ok(None)
    }

    fn describe(&self, manifest: &Manifest, statements: &str) -> Result<()> {
        self.remote.put(&within(self.newest, STATEMENTS), statements.into())?;
        self.remote.put(&within(self.newest, MANIFEST), manifest.to_bytes()?)
    }

    fn announce(&self) -> Result<()> {
        self.remote.put(LATEST, format!("{}\n", self.location()).into())
    }

    /// Removes the versions that were replaced longer ago than `keep`.
    fn remove_old_versions(&self) -> Result<()> {
        let (now, mut is_replaced) = (now() / SECOND, false);
        for version in self.versions()? {
            if !is_replaced {
                // Exports that begin within one second are numbered ahead of the clock.
                let is_old = (now - version).max(0) >= self.keep_seconds;
                is_replaced = is_old && version <= self.newest && self.has(version, SUCCESS)?;
            } else {
                self.remove(version)?;
            }
        }
        Ok(())
    }

    fn remove(&self, version: Version) -> Result<()> {
        if !self.has(version, STARTED)? {
            return Ok(());
        }
        self.remote.delete(&within(version, SUCCESS))?;
        step("old export withdrawn");
        self.remote.delete_folder(&format!("v{version}"), STARTED)
    }
}

impl Target for Bucket {
    fn manifest(&self) -> Result<Option<Manifest>> {
        Ok(self.published()?.map(|(_, manifest)| manifest))
    }

    fn claim(&mut self) -> Result<Option<Earlier>> {
        let (remote, url) = (&self.remote, &self.remote.url);
        if remote.get(TABLE)?.is_none() {
            // The mark may have landed meanwhile, from a request that seemed to fail.
            ensure!(
                remote.list("")?.iter().all(|name| name == TABLE) && remote.folders("")?.is_empty(),
                "{url} holds objects that are not part of a zipper export\nhint: nothing was \
                 changed; export to a prefix of its own"
            );
            // Readers take every object under a version, and it is removed with all of them.
            if let Some(outer) = remote.enclosing(TABLE) {
                bail!(
                    "{url} is inside the export in {outer}\nhint: export to a prefix beside that one"
                );
            }
            remote.create(TABLE, self.table.clone().into())?;
        }
        let owner = remote.get(TABLE)?.unwrap_or_default();
        ensure!(
            owner == self.table.as_bytes(),
            "{url} holds the export of {}\nhint: give each table a place of its own",
            String::from_utf8_lossy(&owner)
        );
        let Some((version, manifest)) = self.published()? else { return Ok(None) };
        (self.earlier, self.newest) = (version, version);
        self.sizes = self.remote.sizes(&within(version, ""))?;
        Ok(Some(Earlier { manifest, sizes: self.sizes.clone() }))
    }

    fn open(&self, path: &str, tmp: &Path) -> Result<File> {
        let mut file = crate::disk::temporary(tmp)?;
        ensure!(self.remote.read(&within(self.earlier, path), &mut file)?, "{path} is gone");
        Ok(file)
    }

    fn begin(&mut self) -> Result<()> {
        self.newest = self.versions()?.first().map_or(0, |last| last + 1).max(now() / SECOND);
        while self.remote.create(&within(self.newest, STARTED), Vec::new())?.is_some() {
            self.newest += 1;
        }
        Ok(())
    }

    fn add(
        &self,
        path: &str,
        tmp: &Path,
        write: &mut dyn FnMut(File) -> Result<File>,
    ) -> Result<u64> {
        let local = tempfile::NamedTempFile::new_in(tmp)?;
        let size = write(local.reopen()?)?.metadata()?.len();
        self.remote.upload(&within(self.newest, path), local.path())?;
        Ok(size)
    }

    fn keep(&self, path: &str) -> Result<()> {
        let size = self.sizes.get(path).copied().unwrap_or_default();
        self.remote.copy(&within(self.earlier, path), &within(self.newest, path), size)
    }

    fn publish(&mut self, manifest: &Manifest, statements: &str) -> Result<()> {
        self.describe(manifest, statements)?;
        step("export built");
        ensure!(
            self.has(self.newest, STARTED)?,
            "a later export has removed {}\nhint: export again, one at a time",
            self.location()
        );
        self.remote.put(&within(self.newest, SUCCESS), Vec::new())?;
        step("export marked whole");
        self.announce()
    }

    fn confirm(&mut self, manifest: &Manifest, statements: &str) -> Result<()> {
        self.describe(manifest, statements)?;
        self.announce()
    }

    fn remove_expired(&self) {
        if let Err(error) = self.remove_old_versions() {
            tracing::warn!("the export is published, but older versions remain: {error:#}");
        }
        // Another export may still be writing its version, so parts last as long as that does.
        let is_abandoned = |name: &str| {
            let version = name.split_once('/').and_then(|(folder, _)| version_of(folder));
            version.map_or(Ok(false), |version| Ok(!self.has(version, STARTED)?))
        };
        if let Err(error) = self.remote.remove_unfinished(is_abandoned) {
            tracing::warn!("{error:#}");
        }
    }

    fn remove_others(&mut self, confirm: Confirm) -> Result<()> {
        let (versions, published) =
            (self.versions()?, self.published()?.map(|(version, _)| version));
        confirm()?;
        let mut others = versions.into_iter().filter(|&it| Some(it) != published);
        others.try_for_each(|version| self.remove(version))?;
        if let Err(error) = self.remote.remove_unfinished(|_| Ok(true)) {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }

    fn location(&self) -> String {
        format!("{}/v{}", self.remote.url, self.newest)
    }

    fn moves(&self) -> bool {
        true
    }
}
