//! A Unix socket at a path of any length.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A socket's address holds little more than this.
const LONGEST: usize = 100;

/// A short way to a path, for as long as this lives.
pub struct Address {
    pub path: PathBuf,
    _dir: Option<File>,
}

impl Address {
    pub fn of(path: &Path) -> io::Result<Address> {
        let Some((dir, name)) =
            path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > LONGEST)
        else {
            return Ok(Address { path: path.into(), _dir: None });
        };
        let dir = File::open(dir)?;
        Ok(Address {
            path: Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name),
            _dir: Some(dir),
        })
    }
}

/// The caller holds the data directory's lock, so a socket that is there already is a dead one.
pub fn bind(path: &Path) -> io::Result<tokio::net::UnixListener> {
    let _ = fs::remove_file(path);
    let listener = tokio::net::UnixListener::bind(&Address::of(path)?.path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
