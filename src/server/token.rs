//! The token that the service makes for itself. Whoever can read it could read the data directory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hmac::{Hmac, Mac};
use reqwest::Url;
use sha2::Sha256;

use crate::config::{Config, Secret};
use crate::disk;
use crate::engine::DataDir;

const RANDOM_BYTES: usize = 32;

/// Where a service listens, and what lets a reader in.
pub struct Entrance {
    pub address: SocketAddr,
    pub token: Secret,
}

fn token_file(root: &Path) -> PathBuf {
    root.join("control/token")
}

fn address_file(root: &Path) -> PathBuf {
    root.join("control/address")
}

impl Entrance {
    /// Keeps the token of the last run, so that links and scripts go on working.
    pub(super) fn open(dir: &DataDir, address: SocketAddr, config: &Config) -> Result<Entrance> {
        let path = token_file(&dir.root);
        let is_private = fs::metadata(&path).is_ok_and(|it| it.permissions().mode() & 0o007 == 0);
        let kept = read_token(&path).ok().filter(|_| is_private);
        let token = match config.access.admin_token.as_ref().filter(|_| config.cluster.is_some()) {
            // Every node must take it, and it must not give the admin token away.
            Some(admin) => {
                let mac = Hmac::<Sha256>::new_from_slice(admin.reveal().as_bytes())?;
                write_token(dir, &path, &mac.chain_update("the page").finalize().into_bytes())
            }
            None => kept.map_or_else(|| create_token(dir, &path), Ok),
        };
        let token = token.with_context(|| format!("cannot write {}", path.display()))?;
        disk::write_whole(&address_file(&dir.root), format!("{address}\n").as_bytes())?;
        Ok(Entrance { address, token })
    }

    /// That of the last service to run. Its port may be anyone's unless it still answers.
    pub(super) fn read(root: &Path) -> Result<Entrance> {
        let read = || {
            let address = fs::read_to_string(address_file(root))?.trim().parse()?;
            anyhow::Ok(Entrance { address, token: read_token(&token_file(root))? })
        };
        read().map_err(|error| {
            let control = root.join("control");
            anyhow::anyhow!(
                "cannot read the token and address in {}: {error}\n\
                 hint: restart `zipper run`, which writes them",
                control.display()
            )
        })
    }

    /// The page's address on this machine.
    pub fn url(&self) -> String {
        let ip: IpAddr = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("http://{}/", SocketAddr::new(ip, self.address.port()))
    }

    /// A browser sends no fragment, so the token reaches no proxy's log.
    pub fn link(&self) -> String {
        format!("{}#token={}", self.url(), self.token.reveal())
    }

    /// Whether a URL, used on this machine, means this service.
    pub(super) fn is_at(&self, url: &Url) -> bool {
        let own = self.address.ip();
        let is_own = |ip: IpAddr| ip == own || (ip.is_loopback() && own.is_unspecified());
        let is_host = match url.host() {
            Some(url::Host::Ipv4(ip)) => is_own(ip.into()),
            Some(url::Host::Ipv6(ip)) => is_own(ip.into()),
            Some(url::Host::Domain(name)) => {
                name == "localhost" && (own.is_loopback() || own.is_unspecified())
            }
            None => false,
        };
        is_host
            && (url.scheme(), url.path()) == ("http", "/")
            && url.port_or_known_default() == Some(self.address.port())
    }
}

fn read_token(path: &Path) -> io::Result<Secret> {
    let text = fs::read_to_string(path)?;
    let token = text.trim();
    let is_whole =
        token.len() == 2 * RANDOM_BYTES && token.bytes().all(|it| it.is_ascii_hexdigit());
    if is_whole { Ok(token.into()) } else { Err(io::ErrorKind::InvalidData.into()) }
}

fn create_token(dir: &DataDir, path: &Path) -> io::Result<Secret> {
    let mut bytes = [0_u8; RANDOM_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    write_token(dir, path, &bytes)
}

fn write_token(dir: &DataDir, path: &Path, bytes: &[u8]) -> io::Result<Secret> {
    let token: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    // A temporary file is created with mode 600.
    let mut file = tempfile::NamedTempFile::new_in(dir.tmp())?;
    writeln!(file, "{token}")?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(token.as_str().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_own_address_is_taken_for_it() {
        let is_at = |address: &str, url: &str| {
            let entrance = Entrance { address: address.parse().unwrap(), token: "".into() };
            entrance.is_at(&url.parse().unwrap())
        };
        for url in ["http://127.0.0.1:9464", "http://LOCALHOST:9464/"] {
            assert!(is_at("127.0.0.1:9464", url) && is_at("0.0.0.0:9464", url), "{url}");
            assert!(!is_at("192.0.2.1:9464", url), "{url}");
        }
        for url in [
            "http://127.0.0.1:9465",
            "http://127.0.0.2:9464",
            "http://127.0.0.1:9464/other",
            "https://127.0.0.1:9464",
            "http://localhost.test:9464",
        ] {
            assert!(!is_at("127.0.0.1:9464", url), "{url}");
        }
        assert!(!is_at("0.0.0.0:9464", "http://192.0.2.1:9464"));
    }
}
