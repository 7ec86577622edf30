//! Writes to a directory. The library's writer would leave it to the umask who can read a backup.
//!
//! A file is filled as `NAME#123`, which listings pass over, and takes its name once it is synced.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::disk;
use crate::failpoint::step;

/// All that a backup has at its root. Anything else there is someone else's, and is left alone.
const ENTRIES: [&str; 4] = ["HEAD", "deltas", "checkpoints", "cluster"];

pub struct Directory {
    pub root: PathBuf,
    pub is_private: bool,
}

impl Directory {
    pub fn put(&self, name: &str, content: impl Read) -> io::Result<()> {
        self.write(name, content, |staged, path| fs::rename(staged, path))
    }

    /// False if the file exists.
    pub fn create(&self, name: &str, content: impl Read) -> io::Result<bool> {
        match self.write(name, content, |staged, path| fs::hard_link(staged, path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            written => written.map(|()| true),
        }
    }

    fn write(
        &self,
        name: &str,
        mut content: impl Read,
        publish: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.root.join(name);
        let folder = path.parent().unwrap_or(&self.root);
        self.make(folder)?;
        let staged = self.root.join(format!("{name}#{}", fastrand::u64(..)));
        let mode = if self.is_private { 0o600 } else { 0o666 };
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&staged)?;
        let written = io::copy(&mut content, &mut file).and_then(|_| file.sync_all());
        // Some mounts of object stores upload a file only when it is closed.
        drop(file);
        step("file staged in a directory");
        let published = written.and_then(|()| publish(&staged, &path));
        let _ = fs::remove_file(&staged);
        published.and_then(|()| disk::sync_dir(folder))
    }

    fn make(&self, folder: &Path) -> io::Result<()> {
        let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
        self.make(parent)?;
        match self.is_private && folder.starts_with(&self.root) {
            true => disk::make_private_dir(folder)?,
            false => fs::create_dir_all(folder)?,
        }
        disk::sync_dir(parent)
    }

    /// Closes to others a backup, or an empty place for one, that was made or copied open to them.
    pub fn close_to_others(&self) -> io::Result<()> {
        let mut is_all_ours = true;
        for path in entries(&self.root)? {
            if !ENTRIES.contains(&staged_for(&path).unwrap_or(name(&path))) {
                is_all_ours = false;
            } else if !disk::is_private(&path)? {
                // The folder goes last, so one that is private needs no walk.
                for entry in walkdir::WalkDir::new(&path).contents_first(true) {
                    let entry = entry?;
                    if entry.depth() == 0 || !entry.path_is_symlink() {
                        disk::close_to_others(entry.path())?;
                    }
                }
            }
        }
        if is_all_ours && self.root.exists() {
            // A volume's mount point may belong to someone else. What is in it is private anyway.
            let _ = disk::close_to_others(&self.root);
        }
        Ok(())
    }

    /// Removes the files that were still being filled, if `is_abandoned` says so of their names.
    pub fn remove_staged(
        &self,
        is_abandoned: impl Fn(&str) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            for path in entries(&self.root.join(&folder))? {
                let own = staged_for(&path).unwrap_or(name(&path));
                if self.is_private && folder.is_empty() && !ENTRIES.contains(&own) {
                    continue;
                }
                if path.is_dir() {
                    folders.push(format!("{folder}{}/", name(&path)));
                } else if staged_for(&path).is_some() && is_abandoned(&format!("{folder}{own}"))? {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    /// The file `last` outlasts the others.
    pub fn delete_folder(&self, folder: &str, last: &str) -> io::Result<()> {
        let folder = self.root.join(folder);
        for path in entries(&folder)?.iter().filter(|path| name(path) != last) {
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
        fs::remove_dir_all(folder)
    }
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The name that a staged file was to have.
fn staged_for(path: &Path) -> Option<&str> {
    let (name, number) = name(path).split_once('#')?;
    number.parse::<u64>().is_ok().then_some(name)
}
