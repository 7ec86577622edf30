//! Checkpoints on the local disk.
//!
//! Their files are copies, not hard links: a link would share the very damage that a replay is
//! there to mend. Files are named by their content, so checkpoints share those that did not change.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::parts;
use crate::deltas::Tip;
use crate::disk::{self, copy_hashing};
use crate::error::Damaged;
use crate::failpoint::step;
use crate::model::shard::Shards;
use crate::model::time::now;
use crate::proto::{CheckpointFile, Manifest};
use crate::store::{Access, Store};

pub struct Checkpoints {
    dir: PathBuf,
    /// Has the files that are not here.
    pub elsewhere: Option<Arc<dyn Files>>,
}

pub trait Files: Send + Sync {
    /// Fails unless it is as the manifest says.
    fn read(&self, file: &CheckpointFile, out: &mut dyn Write) -> Result<()>;
    fn hashes(&self) -> Result<HashSet<String>>;
}

/// What RocksDB gets while parts are loaded.
const LOADING_MEMORY: usize = 32 << 20;

impl Checkpoints {
    pub fn new(dir: PathBuf) -> Checkpoints {
        Checkpoints { dir, elsewhere: None }
    }

    pub fn manifest_path(&self, sequence: u64) -> PathBuf {
        self.dir.join(disk::numbered(sequence, "manifest"))
    }

    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }

    pub fn has_files(&self) -> bool {
        fs::read_dir(self.files()).is_ok_and(|mut it| it.next().is_some())
    }

    /// The frames that there are checkpoints at, oldest first.
    pub fn sequences(&self) -> Result<Vec<u64>> {
        disk::numbers_in(&self.dir, "manifest")
    }

    pub fn manifest(&self, sequence: u64) -> Result<Manifest> {
        let path = self.manifest_path(sequence);
        let bytes = fs::read(&path).map_err(|error| Damaged::checkpoint(&path, error))?;
        Ok(Manifest::parse(&bytes, sequence).ok_or_else(|| Damaged::checkpoint(&path, MISMATCH))?)
    }

    /// The manifests that can be read, oldest first.
    pub fn manifests(&self) -> Result<Vec<Manifest>> {
        Ok(self.sequences()?.into_iter().filter_map(|at| self.manifest(at).ok()).collect())
    }

    /// Makes a checkpoint of the RocksDB directory `state`, which holds the frames up to `tip`.
    pub fn add(&self, state: &Path, tip: Tip) -> Result<Manifest> {
        // What was copied must not go on filling a disk that was too small for the rest.
        self.copy(state, tip).inspect_err(|_| drop(self.remove(&[])))
    }

    fn copy(&self, state: &Path, Tip { epoch, sequence, checksum, .. }: Tip) -> Result<Manifest> {
        let mut manifest =
            Manifest { epoch, sequence, checksum, created: now(), ..Manifest::default() };
        fs::create_dir_all(self.files())?;
        for entry in fs::read_dir(state)? {
            let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
            let (size, hash) = copy_hashing(&mut File::open(&path)?, &mut io::sink())?;
            let file =
                CheckpointFile { name: name.to_string_lossy().into(), size, hash, shard: None };
            if self.read(&file, &mut io::sink()).is_err() {
                let kept = self.files().join(&file.hash);
                let partial = kept.with_extension("partial");
                let copied = fs::copy(&path, &partial)
                    .and_then(|_| File::open(&partial)?.sync_all())
                    .and_then(|()| fs::rename(&partial, &kept));
                if copied.is_err() {
                    let _ = fs::remove_file(&partial);
                }
                copied.with_context(|| format!("cannot write {}", kept.display()))?;
                step("checkpoint file copied");
            }
            manifest.files.push(file);
        }
        self.publish(&manifest)?;
        Ok(manifest)
    }

    /// Its files must be in place.
    pub fn publish(&self, manifest: &Manifest) -> Result<()> {
        fs::create_dir_all(self.files())?;
        disk::sync_dir(&self.files())?;
        disk::write_whole(&self.manifest_path(manifest.sequence), &disk::seal(manifest))?;
        step("checkpoint published");
        Ok(())
    }

    /// Files that are elsewhere need only be there.
    pub fn verify(&self, manifest: &Manifest) -> Result<()> {
        let there = self.elsewhere.as_ref().map(|it| it.hashes()).transpose()?.unwrap_or_default();
        let mut own = manifest.files.iter().filter(|file| !there.contains(&file.hash));
        own.try_for_each(|file| self.read(file, &mut io::sink()))
    }

    /// Copies a checkpoint into a new RocksDB directory. Of one in parts it takes the `wanted` shards, or
    /// with `None` all.
    pub fn unpack(&self, sequence: u64, state: &Path, wanted: Option<&Shards>) -> Result<()> {
        let manifest = self.manifest(sequence)?;
        if manifest.shard_count.is_some() {
            let store = Store::open(state, Access::Create, LOADING_MEMORY)?;
            let is_wanted = |file: &&CheckpointFile| {
                file.shard.zip(wanted).is_none_or(|(it, all)| all.contains(&it))
            };
            for file in manifest.files.iter().filter(is_wanted) {
                let mut fetched = disk::temporary(&state.with_file_name("tmp"))?;
                self.read(file, &mut fetched)?;
                fetched.rewind()?;
                parts::load(&store, fetched, wanted)?;
            }
            return store.close().map(drop);
        }
        DirBuilder::new().mode(0o700).create(state)?;
        for file in manifest.files {
            let mut out = File::create(state.join(&file.name))?;
            self.read(&file, &mut out)?;
            out.sync_all()?;
        }
        Ok(())
    }

    /// Writes a file's content to `out`, and then fails if it was not as the manifest says.
    pub fn read(&self, file: &CheckpointFile, out: &mut impl Write) -> Result<()> {
        let path = self.files().join(&file.hash);
        let mut input = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let missing = || Damaged::checkpoint(&path, "the file is missing");
                return self.elsewhere.as_ref().ok_or_else(missing)?.read(file, out);
            }
            opened => opened?,
        };
        let (_, hash) = copy_hashing(&mut input, out)
            .with_context(|| format!("cannot copy {}", path.display()))?;
        if hash == file.hash { Ok(()) } else { Err(Damaged::checkpoint(&path, MISMATCH).into()) }
    }

    /// Removes these checkpoints, any damaged manifest that a newer one replaces, and the files
    /// that no checkpoint has.
    pub fn remove(&self, sequences: &[u64]) -> Result<()> {
        let newest = self.manifests()?.pop().map_or(0, |manifest| manifest.sequence);
        for at in self.sequences()? {
            if sequences.contains(&at) || (at < newest && self.manifest(at).is_err()) {
                fs::remove_file(self.manifest_path(at))?;
                step("checkpoint removed");
            }
        }
        let used = hashes(&self.manifests()?);
        for entry in fs::read_dir(self.files()).into_iter().flatten().flatten() {
            if !entry.file_name().to_str().is_some_and(|name| used.contains(name)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

pub(super) const MISMATCH: &str = "it does not match its checksum";

pub(super) fn hashes(manifests: &[Manifest]) -> HashSet<String> {
    manifests.iter().flat_map(|manifest| &manifest.files).map(|file| file.hash.clone()).collect()
}

impl Manifest {
    /// `None` unless it is whole, is the one at `sequence`, and names only plain files.
    pub(super) fn parse(bytes: &[u8], sequence: u64) -> Option<Manifest> {
        let plain =
            |name: &String| Path::new(name).file_name().is_some_and(|file| file == name.as_str());
        let sound = |file: &CheckpointFile| plain(&file.name) && plain(&file.hash);
        disk::unseal(bytes)
            .filter(|m: &Manifest| m.sequence == sequence && m.files.iter().all(sound))
    }

    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }
}
