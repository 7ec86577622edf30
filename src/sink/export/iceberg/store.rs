//! A table's files, by the whole URLs that Iceberg's metadata holds.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::FutureExt;

use crate::backup::Remote;
use crate::config::Export;

/// The table's files are not what its metadata says. Unlike an outage, that is mended by writing them again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(pub String);

/// `None` for a `Mismatch`.
pub fn matching<T>(done: Result<T>) -> Result<Option<T>> {
    match done {
        Err(error) if error.is::<Mismatch>() => {
            tracing::warn!("an Iceberg table's files are not as they were left: {error:#}");
            Ok(None)
        }
        done => done.map(Some),
    }
}

pub struct Store {
    pub remote: Remote,
    root: String,
}

/// The library's calls are `async`, but on files in memory they never wait.
pub fn at_once<T>(call: impl Future<Output = iceberg::Result<T>>) -> Result<T> {
    Ok(call.now_or_never().context("a file in memory was not ready")??)
}

/// Hadoop writes `file:/path`.
pub fn url_of(place: &str) -> String {
    match place.strip_prefix("file:").or(place.starts_with('/').then_some(place)) {
        Some(path) => format!("file:///{}", path.trim_matches('/')),
        None => place.trim_end_matches('/').into(),
    }
}

impl Store {
    pub fn new(location: &str, settings: &Export) -> Result<Store> {
        let root = url_of(location);
        Ok(Store { remote: Remote::for_readers(&root, &settings.options)?, root })
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    /// `None` if it is outside the table's folder.
    pub fn name(&self, url: &str) -> Option<String> {
        Some(url_of(url).strip_prefix(&self.root)?.strip_prefix('/')?.into())
    }

    pub fn has(&self, url: &str) -> Result<bool> {
        self.name(url).map_or(Ok(false), |name| self.remote.read(&name, &mut std::io::sink()))
    }

    pub fn get(&self, url: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read(url, &mut bytes).map(|()| bytes)
    }

    pub fn open(&self, url: &str, tmp: &Path) -> Result<File> {
        let mut file = crate::disk::temporary(tmp)?;
        self.read(url, &mut file).map(|()| file)
    }

    fn read(&self, url: &str, out: &mut impl std::io::Write) -> Result<()> {
        match self.name(url) {
            Some(name) if self.remote.read(&name, out)? => Ok(()),
            Some(_) => Err(Mismatch(format!("{url} is gone")).into()),
            None => {
                Err(Mismatch(format!("{url} is not in the table's folder, {}", self.root)).into())
            }
        }
    }
}
