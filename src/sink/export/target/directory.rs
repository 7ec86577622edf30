//! An export in a directory. The next is built in a hidden one beside it, and the two then change
//! places in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::interface::{Earlier, Target};
use crate::disk::{publish_whole, real_path, sync_dir};
use crate::failpoint::step;
use crate::sink::export::job::Confirm;
use crate::sink::export::manifest::{MANIFEST, Manifest, STATEMENTS, SUCCESS};

pub struct Directory {
    table: String,
    path: PathBuf,
    aside: PathBuf,
    /// Held from `claim` on, so that two exports to one place take turns.
    lock: Option<File>,
}

impl Directory {
    pub fn new(path: &str, table: &str) -> Result<Directory> {
        // A link stays, and the directory that it leads to is replaced.
        let path = real_path(Path::new(path))?;
        let name = path.file_name().with_context(|| {
            format!("cannot export to {}\nhint: name a directory of its own", path.display())
        })?;
        let aside = path.with_file_name(format!(".{}.zipper-next", name.display()));
        Ok(Directory { table: table.into(), path, aside, lock: None })
    }

    fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Readers of an export take every file under it, so they would take this one's rows as its own.
    fn check_is_in_no_export(&self) -> Result<()> {
        let is_export = |dir: &&Path| dir.join(MANIFEST).exists() && dir.join(STATEMENTS).exists();
        match self.parent().ancestors().find(is_export) {
            None => Ok(()),
            Some(outer) => bail!(
                "{} is inside the export in {}\nhint: export to a directory beside that one",
                self.path.display(),
                outer.display()
            ),
        }
    }

    /// Refuses whatever zipper did not write, as the swap would remove it.
    fn survey(&self) -> Result<Option<Earlier>> {
        let place = self.path.display();
        if fs::symlink_metadata(&self.path).is_err() {
            return Ok(None);
        }
        ensure!(
            self.path.is_dir(),
            "{place} is not a directory\nhint: export to a new or empty one"
        );
        let (manifest, mut ours) = (self.manifest()?, BTreeSet::new());
        if let Some(manifest) = &manifest {
            ours.extend([MANIFEST, STATEMENTS, SUCCESS].map(PathBuf::from));
            ours.extend(
                [MANIFEST, STATEMENTS].map(|name| Path::new(name).with_extension("partial")),
            );
            for partition in manifest.partitions.values() {
                ours.insert(partition.folder.clone().into());
                ours.extend(partition.paths().map(PathBuf::from));
            }
        }
        let mut sizes = BTreeMap::new();
        for entry in walkdir::WalkDir::new(&self.path).min_depth(1) {
            let entry = entry?;
            let path = entry.path().strip_prefix(&self.path)?;
            if !ours.contains(path) {
                bail!(
                    "{place} holds {}, which is not part of a zipper export\nhint: nothing was \
                     changed; move that away, or export to a new or empty directory",
                    path.display()
                );
            }
            if entry.file_type().is_file() {
                sizes.insert(path.display().to_string(), entry.metadata()?.len());
            }
        }
        Ok(manifest.map(|manifest| Earlier { manifest, sizes }))
    }

    /// Where a file of the new export goes.
    fn prepare(&self, path: &str) -> io::Result<PathBuf> {
        let file = self.aside.join(path);
        fs::create_dir_all(file.parent().unwrap_or(&self.aside))?;
        Ok(file)
    }

    fn lock_path(&self) -> PathBuf {
        self.aside.with_extension("zipper-lock")
    }

    fn take_turn(&mut self) -> Result<()> {
        let locked = fs::create_dir_all(self.parent())
            .and_then(|()| File::create(self.lock_path()))
            .and_then(|file| file.lock().map(|()| file));
        self.lock = Some(locked.with_context(|| {
            format!("cannot write in {}, where the export is built", self.parent().display())
        })?);
        Ok(())
    }

    fn clear_aside(&self) -> Result<()> {
        match fs::remove_dir_all(&self.aside) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.aside.display())),
        }
    }
}

impl Target for Directory {
    fn manifest(&self) -> Result<Option<Manifest>> {
        let (file, place) = (self.path.join(MANIFEST), self.path.display().to_string());
        match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => {
                let bytes = read.with_context(|| format!("cannot read {}", file.display()))?;
                Manifest::parse(&bytes, &self.table, &place).map(Some)
            }
        }
    }

    fn claim(&mut self) -> Result<Option<Earlier>> {
        self.check_is_in_no_export()?;
        if !self.lock_path().exists() {
            // A refusal leaves no lock behind.
            self.survey()?;
        }
        self.take_turn()?;
        self.clear_aside()?;
        self.survey()
    }

    fn open(&self, path: &str, _: &Path) -> Result<File> {
        Ok(File::open(self.path.join(path))?)
    }

    fn begin(&mut self) -> Result<()> {
        fs::create_dir(&self.aside)
            .with_context(|| format!("cannot make {}", self.aside.display()))?;
        if let Ok(earlier) = fs::metadata(&self.path) {
            // Only a member of the group may give it, and the export is of use either way.
            let group = std::os::unix::fs::MetadataExt::gid(&earlier);
            let _ = std::os::unix::fs::chown(&self.aside, None, Some(group));
            fs::set_permissions(&self.aside, earlier.permissions())?;
        }
        Ok(())
    }

    fn add(
        &self,
        path: &str,
        _: &Path,
        write: &mut dyn FnMut(File) -> Result<File>,
    ) -> Result<u64> {
        let mut add = || {
            let file = write(File::create_new(self.prepare(path)?)?)?;
            file.sync_all()?;
            anyhow::Ok(file.metadata()?.len())
        };
        add().with_context(|| format!("cannot write {}", self.aside.join(path).display()))
    }

    fn keep(&self, path: &str) -> Result<()> {
        let from = self.path.join(path);
        let kept = self.prepare(path).and_then(|to| {
            let copy = |_| fs::copy(&from, &to).and_then(|_| File::open(&to)?.sync_all());
            fs::hard_link(&from, &to).or_else(copy)
        });
        kept.with_context(|| format!("cannot carry over {}", from.display()))
    }

    fn publish(&mut self, manifest: &Manifest, statements: &str) -> Result<()> {
        let bytes = manifest.to_bytes()?;
        for (name, bytes) in
            [(MANIFEST, &*bytes), (STATEMENTS, statements.as_bytes()), (SUCCESS, b"")]
        {
            self.add(name, &self.aside, &mut |mut file| {
                Ok(file.write_all(bytes).map(|()| file)?)
            })?;
        }
        for partition in manifest.partitions.values() {
            sync_dir(&self.aside.join(&partition.folder))?;
        }
        sync_dir(&self.aside)?;
        step("export built");
        let swapped = match self.survey()? {
            Some(_) => renameat_with(CWD, &self.aside, CWD, &self.path, RenameFlags::EXCHANGE)
                .map_err(io::Error::from),
            None => fs::rename(&self.aside, &self.path),
        };
        if let Err(error) = swapped {
            bail!(
                "cannot swap the new export into {}: {error}\nhint: it is as it was; use a \
                 directory that is no mount point, on a local file system, or use S3",
                self.path.display()
            );
        }
        step("export swapped in");
        sync_dir(self.parent())?;
        self.clear_aside()
    }

    fn confirm(&mut self, manifest: &Manifest, statements: &str) -> Result<()> {
        publish_whole(&self.path.join(STATEMENTS), statements.as_bytes())?;
        step("export's statements replaced");
        publish_whole(&self.path.join(MANIFEST), &manifest.to_bytes()?)
    }

    fn remove_others(&mut self, _: Confirm) -> Result<()> {
        if self.aside.exists() {
            self.take_turn().and_then(|()| self.clear_aside())
        } else {
            Ok(())
        }
    }

    fn location(&self) -> String {
        format!("file://{}", self.path.display())
    }

    fn moves(&self) -> bool {
        false
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // What a failure leaves goes now, or else with the next export.
        if self.lock.is_some() {
            let _ = self.clear_aside();
        }
    }
}
