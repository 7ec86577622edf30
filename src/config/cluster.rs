//! The `[cluster]` section.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Period;

const MOST_SHARDS: u32 = 1024;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub name: String,
    #[serde(default = "one")]
    pub shards: u32,
    /// How long a node may be away before its shards are given to others.
    #[serde(default = "a_minute")]
    pub replace_after: Period,
    /// What `status` calls this node. By default, the machine's name.
    pub node: Option<String>,
    /// Where this node takes the other nodes' calls.
    #[serde(default = "everywhere")]
    pub listen: SocketAddr,
    /// The name by which they reach it. By default that of `listen`, or else the machine's.
    pub host: Option<String>,
    pub tls: Option<Tls>,
}

/// PEM files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// To trust in place of the system's.
    pub ca_file: Option<PathBuf>,
}

fn one() -> u32 {
    1
}

fn a_minute() -> Period {
    Period(Duration::from_secs(60))
}

fn everywhere() -> SocketAddr {
    ([0, 0, 0, 0], 9465).into()
}

impl Cluster {
    /// That of its consumer group, and of the topic whose one partition is given to the owner.
    pub fn group(&self) -> String {
        format!("zipper-cluster-{}", self.name)
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        ensure!(
            (1..=200).contains(&self.name.len()) && self.name.chars().all(is_plain),
            "cluster.name cannot be part of a topic's name\nhint: use letters, digits, `.`, `_` and `-`"
        );
        ensure!(
            (1..=MOST_SHARDS).contains(&self.shards),
            "cluster.shards is {}, and must be from 1 to {MOST_SHARDS}\nhint: give twice as many as it may ever have nodes",
            self.shards
        );
        Ok(())
    }
}
