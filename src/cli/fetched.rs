//! A private copy of a file or a table that is on HDFS or in a bucket. Parquet and ORC cannot be streamed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::backup::Remote;
use crate::config::Secret;
use crate::disk;
use crate::progress::{Ticker, counted};
use crate::source::rows::is_hidden;

const PREFIX: &str = ".zipper-fetched-";

pub struct Fetched {
    /// It ends as the URL does, since a folder such as `dt=2024-03-02` may give a column.
    pub path: PathBuf,
    _dir: TempDir,
    _lock: File,
}

pub fn url(file: &Path) -> Option<&str> {
    file.to_str()
        .filter(|it| ["hdfs://", "s3://", "s3a://"].iter().any(|scheme| it.starts_with(scheme)))
}

impl Fetched {
    pub fn from(url: &str, options: &BTreeMap<String, Secret>) -> Result<Fetched> {
        let remote = Remote::new(url, options)?;
        remove_abandoned();
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir()?;
        let lock = File::open(dir.path())?;
        lock.lock().and_then(|()| disk::close_to_others(dir.path()))?;
        let path = dir.path().join(remote.prefix());
        let (mut names, mut ticker) =
            (Vec::from_iter(remote.sizes("")?.into_keys()), Ticker::default());
        // With nothing under it, it may be a file.
        names.extend(names.is_empty().then(String::new));
        for (done, name) in names.iter().enumerate() {
            let copy = if name.is_empty() { path.clone() } else { path.join(name) };
            let failed = || {
                format!(
                    "cannot write {}\nhint: set TMPDIR to a place with room for {url}",
                    copy.display()
                )
            };
            copy.parent().map_or(Ok(()), fs::create_dir_all).with_context(failed)?;
            let (folders, file) = name.rsplit_once('/').unwrap_or(("", name));
            if is_hidden(file, false) || folders.split('/').any(|folder| is_hidden(folder, true)) {
                continue;
            }
            let is_there = remote.read(name, &mut File::create(&copy).with_context(failed)?);
            let is_there = is_there.map_err(|error| match error.is::<std::io::Error>() {
                true => error.context(failed()),
                false => error,
            })?;
            ensure!(
                is_there,
                "cannot find {}, or it is empty\nhint: check the URL, and that no job is rewriting it",
                remote.place(name).display()
            );
            ensure!(
                !remote.is_being_written(name)? && remote.size(name)? == fs::metadata(&copy)?.len(),
                "{} is still being written\nhint: nothing was changed; wait for its job, or if that has \
                 died run `hdfs debug recoverLease -path` on it",
                remote.place(name).display()
            );
            if ticker.is_due() {
                tracing::info!("fetched {} of {}", done + 1, counted(names.len() as u64, "file"));
            }
        }
        Ok(Fetched { path, _dir: dir, _lock: lock })
    }
}

/// The copies of commands that were killed. An empty one may be about to be locked.
fn remove_abandoned() {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_copy = entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX))
            && entry.file_type().is_ok_and(|it| it.is_dir())
            && fs::read_dir(entry.path()).is_ok_and(|mut it| it.next().is_some());
        if is_copy && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
