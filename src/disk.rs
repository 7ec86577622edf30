//! Small files that are written whole or not at all, and files that other users cannot read.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{IoSliceMut, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use prost::Message;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// Starts every sealed message. The last byte is the format's version.
const MAGIC: &[u8; 4] = b"ZPM\x01";

/// For its owner alone.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, 0o600)
}

/// For whomever the umask allows.
pub fn publish_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, 0o666)
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let partial = path.with_extension("partial");
        // One that a kill left would keep its mode.
        let _ = fs::remove_file(&partial);
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&partial)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(partial, path)?;
        sync_dir(path.parent().unwrap_or(Path::new(".")))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn sync_dir(dir: &Path) -> std::io::Result<()> {
    File::open(dir)?.sync_all()
}

/// Makes a directory, if need be, for its owner alone. Those above it follow the umask, as they
/// may come to hold an export too.
pub fn make_private_dir(dir: &Path) -> std::io::Result<()> {
    dir.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// With all that is in it, if it is there.
pub fn remove_dir(dir: &Path) -> Result<()> {
    match dir.exists() {
        true => fs::remove_dir_all(dir).with_context(|| format!("cannot remove {}", dir.display())),
        false => Ok(()),
    }
}

pub fn is_private(path: &Path) -> std::io::Result<bool> {
    Ok(fs::metadata(path)?.permissions().mode() & 0o077 == 0)
}

pub fn close_to_others(path: &Path) -> std::io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !0o077)),
    }
}

/// A file with no name, for its owner alone.
pub fn temporary(dir: &Path) -> std::io::Result<File> {
    let file = tempfile::tempfile_in(dir)?;
    // Some file systems have no modes. With no name, the file is out of reach there too.
    let _ = file.set_permissions(Permissions::from_mode(0o600));
    Ok(file)
}

/// A message with a checksum.
pub fn seal(message: &impl Message) -> Vec<u8> {
    let body = message.encode_to_vec();
    [MAGIC, &xxh3_64(&body).to_le_bytes()[..], &body].concat()
}

pub fn unseal<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    let (checksum, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    M::decode(body).ok().filter(|_| u64::from_le_bytes(*checksum) == xxh3_64(body))
}

/// The name of a file that is known by a number.
pub fn numbered(number: u64, extension: &str) -> String {
    format!("{number:020}.{extension}")
}

pub fn number_of(name: &str, extension: &str) -> Option<u64> {
    name.strip_suffix(extension)?.strip_suffix('.')?.parse().ok()
}

/// The numbers of a directory's files with this extension, rising.
pub fn numbers_in(dir: &Path, extension: &str) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| number_of(name, extension)));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// The bytes in a directory's files. One that vanishes meanwhile counts as none.
pub fn size_of(dir: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of(&entry.path()),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    };
    fs::read_dir(dir).into_iter().flatten().flatten().map(size).sum()
}

/// An absolute path with no link and no `..` in it. It need not exist.
pub fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    let follow = |mut real: PathBuf, part| {
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
        fs::canonicalize(&real).unwrap_or(real)
    };
    Ok(std::path::absolute(path)?.components().fold(PathBuf::new(), follow))
}

pub fn hex(hasher: &Xxh3) -> String {
    format!("{:032x}", hasher.digest128())
}

/// Returns the size, and the hash by which a checkpoint knows a file.
pub fn copy_hashing(
    input: &mut impl std::io::Read,
    out: &mut impl Write,
) -> std::io::Result<(u64, String)> {
    let (mut hasher, mut buffer, mut size) = (Xxh3::new(), vec![0; 1 << 18], 0);
    loop {
        let read = input.read(&mut buffer)?;
        if read == 0 {
            return Ok((size, hex(&hasher)));
        }
        hasher.update(&buffer[..read]);
        out.write_all(&buffer[..read])?;
        size += read as u64;
    }
}

/// Takes a synced file out of the page cache, if the system will.
pub fn evict(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Reads a file once from its start, and takes out of the page cache what it has brought in. A large
/// one would otherwise push out the state, and have the system find fresh memory for every page.
pub struct Passing {
    file: File,
    read: u64,
    /// The end of the stretch that is being read.
    end: u64,
    was_cached: bool,
}

impl Passing {
    /// Longer than the system reads ahead.
    const STRETCH: u64 = 32 << 20;

    pub fn new(file: File) -> Passing {
        Passing { file, read: 0, end: 0, was_cached: true }
    }
}

impl std::io::Read for Passing {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        use rustix::fs::{Advice, fadvise};
        use rustix::io::{Errno, ReadWriteFlags, preadv2};
        if self.read >= self.end {
            if !self.was_cached {
                let (start, length) = (self.end - Self::STRETCH, Self::STRETCH.try_into().ok());
                let _ = fadvise(&self.file, start, length, Advice::DontNeed);
            }
            self.end += Self::STRETCH;
            let byte = &mut [0];
            let last = &mut [IoSliceMut::new(byte)];
            let probed = preadv2(&self.file, last, self.end - 1, ReadWriteFlags::NOWAIT);
            self.was_cached = probed != Err(Errno::AGAIN);
        }
        self.file.read(out).inspect(|&count| self.read += count as u64)
    }
}

/// Reads a temporary file for the last time, and gives its room back as it goes.
pub struct Draining {
    file: File,
    read: u64,
}

impl Draining {
    pub fn new(file: File) -> Draining {
        Draining { file, read: 0 }
    }
}

impl std::io::Read for Draining {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        use rustix::fs::{FallocateFlags as Flags, fallocate};
        const STEP: u64 = 4 << 20;
        let (before, count) = (self.read / STEP, self.file.read(out)?);
        self.read += count as u64;
        if self.read / STEP > before {
            // Not every file system can.
            let _ = fallocate(&self.file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, 0, self.read);
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::Passing;

    #[test]
    fn a_passing_read_gives_every_byte_of_a_file_that_is_not_cached() {
        let file = tempfile::tempfile().unwrap();
        let marked = [0, Passing::STRETCH - 1, Passing::STRETCH, 2 * Passing::STRETCH + 5];
        marked.iter().for_each(|&at| file.write_all_at(&[1], at).unwrap());
        file.sync_all().unwrap();
        super::evict(&file);
        let mut bytes = Vec::new();
        Passing::new(file).read_to_end(&mut bytes).unwrap();
        assert!(memchr::memchr_iter(1, &bytes).map(|at| at as u64).eq(marked));
        assert_eq!(bytes.len() as u64, marked[3] + 1);
    }

    #[test]
    fn a_temporary_file_has_no_name_and_is_private() {
        let metadata = super::temporary(&std::env::temp_dir()).unwrap().metadata().unwrap();
        assert_eq!((metadata.nlink(), metadata.mode() & 0o777), (0, 0o600));
    }
}
