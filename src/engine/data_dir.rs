//! The data directory: its layout, and the lock that gives it one writer.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::deltas::Log;
use crate::disk;
use crate::error::InUse;
use crate::proto::FORMAT;

const FOLDERS: [&str; 4] = ["deltas", "checkpoints", "control", "tmp"];

pub struct DataDir {
    pub root: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn exists(root: &Path) -> bool {
        root.join("FORMAT").exists() || root.join("deltas/HEAD").exists()
    }

    pub fn socket(root: &Path) -> PathBuf {
        root.join("control/zipper.sock")
    }

    /// Shares the directory with other readers.
    pub fn read(root: &Path) -> Result<DataDir> {
        let lock = File::open(root.join("LOCK")).with_context(|| cannot_open(root))?;
        Self::locked(root, lock.try_lock_shared(), lock)
    }

    /// Takes the directory, making it if need be, and clears away what a crash left unfinished.
    pub fn write(root: &Path) -> Result<DataDir> {
        disk::make_private_dir(root).with_context(|| cannot_open(root))?;
        if !Self::exists(root) && !root.join("LOCK").exists() {
            if let Some(name) = FOLDERS.iter().find(|name| root.join(name).exists()) {
                bail!(
                    "{} holds a folder `{name}` that is not zipper's\nhint: give --data-dir an empty directory",
                    root.display()
                );
            }
            if fs::read_dir(root)?.next().is_none() {
                // A volume's mount point may belong to someone else. The folders are private anyway.
                let _ = disk::close_to_others(root);
            }
        }
        let lock =
            OpenOptions::new().create(true).truncate(false).write(true).open(root.join("LOCK"));
        let lock = lock.with_context(|| cannot_open(root))?;
        let dir = Self::locked(root, lock.try_lock(), lock)?;
        dir._lock.write_all_at(format!("{:<12}", std::process::id()).as_bytes(), 0)?;

        if dir.restoring().exists() {
            dir.empty()?;
            fs::remove_file(dir.restoring())?;
        }
        disk::remove_dir(&dir.tmp())?;
        for folder in FOLDERS {
            disk::make_private_dir(&root.join(folder)).with_context(|| cannot_open(root))?;
        }
        let current = dir.state()?;
        dir.remove_states(|path| Some(path) != current.as_deref())?;
        // A copy, or a volume's driver, may have opened them.
        for folder in FOLDERS.iter().map(|name| root.join(name)).chain(current) {
            if let Err(error) = disk::close_to_others(&folder) {
                tracing::warn!(
                    "cannot close {} to other users: {error}\nhint: give it to the user that runs zipper",
                    folder.display()
                );
            }
        }
        // An older build must not open what this one writes.
        let format = format!("zipper {FORMAT}\n");
        if !fs::read(root.join("FORMAT")).is_ok_and(|text| text == format.as_bytes()) {
            disk::write_whole(&root.join("FORMAT"), format.as_bytes())?;
        }
        Ok(dir)
    }

    fn locked(root: &Path, attempt: Result<(), TryLockError>, lock: File) -> Result<DataDir> {
        match attempt {
            Err(TryLockError::WouldBlock) => {
                let writer = lock.try_lock_shared().is_err();
                let pid = fs::read_to_string(root.join("LOCK")).unwrap_or_default();
                let holder = match writer {
                    true => format!("another zipper (process {})", pid.trim()),
                    false => "a zipper command that is reading it".into(),
                };
                return Err(InUse { dir: root.into(), holder }.into());
            }
            other => other.with_context(|| format!("cannot lock {}", root.display()))?,
        }
        if let Ok(text) = fs::read_to_string(root.join("FORMAT")) {
            let format = text.trim().strip_prefix("zipper ").and_then(|n| n.parse::<u32>().ok());
            ensure!(
                format.is_some_and(|format| format <= FORMAT),
                "{} says {:?}, and this zipper reads formats up to {FORMAT}\nhint: use a newer zipper",
                root.join("FORMAT").display(),
                text.trim()
            );
        }
        Ok(DataDir { root: root.into(), _lock: lock })
    }

    pub fn deltas(&self) -> PathBuf {
        self.root.join("deltas")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.root.join("checkpoints")
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// Where a table's rows are in its Iceberg files. It is made again when it is missing.
    pub fn row_indexes(&self, table: &str) -> PathBuf {
        self.root.join(format!("iceberg/{:016x}", xxhash_rust::xxh3::xxh3_64(table.as_bytes())))
    }

    /// While this file exists, the directory counts as empty.
    pub fn restoring(&self) -> PathBuf {
        self.root.join("RESTORING")
    }

    pub fn has_no_history(&self) -> Result<bool> {
        let (segments, manifests) = (
            disk::numbers_in(&self.deltas(), "log")?,
            disk::numbers_in(&self.checkpoints(), "manifest")?,
        );
        Ok(segments.is_empty() && manifests.is_empty() && Log::head(&self.deltas()) == 0)
    }

    /// Removes the whole history.
    pub fn empty(&self) -> Result<()> {
        for folder in [self.deltas(), self.checkpoints()] {
            disk::remove_dir(&folder)?;
            disk::make_private_dir(&folder)?;
        }
        self.remove_states(|_| true)
    }

    /// The live state. A replay builds the next under another name, and renames it when whole.
    pub fn state(&self) -> Result<Option<PathBuf>> {
        Ok(self.generation()?.map(|generation| self.root.join(format!("state-{generation}"))))
    }

    pub fn next_state(&self) -> Result<PathBuf> {
        Ok(self.root.join(format!("state-{}", self.generation()?.map_or(1, |last| last + 1))))
    }

    pub fn scratch_state(&self) -> PathBuf {
        self.root.join(format!("state-{:08x}.partial", fastrand::u32(..)))
    }

    fn generation(&self) -> Result<Option<u64>> {
        let names = fs::read_dir(&self.root)?.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| name.to_str()?.strip_prefix("state-")?.parse().ok()).max())
    }

    pub fn remove_states(&self, stale: impl Fn(&Path) -> bool) -> Result<()> {
        for entry in fs::read_dir(&self.root)? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let ours = name
                .to_str()
                .and_then(|name| name.strip_prefix("state-"))
                .is_some_and(|rest| rest.ends_with(".partial") || rest.parse::<u64>().is_ok());
            if ours && stale(&path) {
                disk::remove_dir(&path)?;
            }
        }
        Ok(())
    }
}

fn cannot_open(root: &Path) -> String {
    format!("cannot open the data directory {}", root.display())
}
