//! The configuration file.

mod access;
mod catalog;
mod changelog;
mod cluster;
mod export;
mod kafka;
mod mysql;
mod parse;
mod registry;
mod tables;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

pub use access::Access;
pub use catalog::{CatalogOptions, CatalogUrl, WarehouseName};
pub use changelog::Changelog;
pub use cluster::{Cluster, Tls};
pub use export::{Codec, End, Export, FileFormat, Timestamps};
pub use kafka::Kafka;
pub use mysql::{Mysql, Server};
pub use parse::nearest;
pub use registry::{Framing, SchemaRegistry};
pub use tables::{History, Pattern, TableConfig};
pub use values::{Period, Secret};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub access: Access,
    /// Bytes for caches and buffers together.
    #[serde(deserialize_with = "values::memory")]
    pub memory: usize,
    pub log_format: LogFormat,
    pub kafka: Kafka,
    pub schema_registry: Option<SchemaRegistry>,
    pub mysql: Option<Mysql>,
    pub history: History,
    pub tables: BTreeMap<String, TableConfig>,
    pub backup: Backup,
    pub export: Export,
    pub completeness: Completeness,
    pub changelog: Option<Changelog>,
    pub cluster: Option<Cluster>,
}

impl Default for Config {
    fn default() -> Self {
        Config {
            data_dir: "zipper-data".into(),
            listen: ([127, 0, 0, 1], 9464).into(),
            access: Access::default(),
            memory: 512 << 20,
            log_format: LogFormat::Text,
            kafka: Kafka::default(),
            schema_registry: None,
            mysql: None,
            history: History::default(),
            tables: BTreeMap::new(),
            backup: Backup::default(),
            export: Export::default(),
            completeness: Completeness::default(),
            changelog: None,
            cluster: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Backup {
    pub checkpoint_every: Period,
    pub retain: Period,
    /// `s3://bucket/prefix`, `hdfs://service/path`, or a directory.
    pub url: Option<String>,
    /// How often `run` brings the copy up to date.
    pub upload_every: Period,
    /// Passed to the object store's client.
    pub options: BTreeMap<String, Secret>,
}

impl Default for Backup {
    fn default() -> Self {
        let days = |n: u64| Period(Duration::from_secs(n * 86_400));
        Backup {
            checkpoint_every: days(1),
            retain: days(35),
            url: None,
            upload_every: Period(Duration::from_secs(30)),
            options: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Completeness {
    /// How long a partition must bring no row to count as idle.
    pub grace: Period,
    /// Tables that change all the time. Idleness counts only as far as each of them has got.
    pub heartbeat_tables: Vec<String>,
}

impl Default for Completeness {
    fn default() -> Self {
        Completeness { grace: Period(Duration::from_secs(300)), heartbeat_tables: Vec::new() }
    }
}

/// How `zipper run` writes its log.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}
