//! The `[export]` section: how exports look, and what `run` publishes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{CatalogOptions, CatalogUrl, Pattern, Period, Secret, WarehouseName};
use crate::model::time::{Day, Moment};
use crate::proto::Grain;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    /// A directory, `s3://bucket/prefix` or `hdfs://service/path`, under which `run` publishes each table.
    pub url: Option<String>,
    /// Every table, if empty.
    pub tables: Vec<Pattern>,
    pub every: Period,
    pub grain: Option<Grain>,
    pub file_format: FileFormat,
    pub start_column: Option<String>,
    pub end_column: Option<String>,
    pub seq_column: Option<String>,
    pub open_end: OpenEnd,
    pub end: End,
    pub dates_as_strings: bool,
    pub timestamps: Timestamps,
    pub compression: Codec,
    /// How long a version, or an Iceberg snapshot, outlives its replacement.
    pub keep: Period,
    /// Passed to the object store's client.
    pub options: BTreeMap<String, Secret>,
    pub catalog: Option<CatalogUrl>,
    pub catalog_options: CatalogOptions,
    /// A table's name in the warehouse, with `{database}` and `{table}` for the source's.
    pub catalog_table: String,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileFormat {
    Parquet,
    Csv,
    HiveText,
    Iceberg,
}

/// How Parquet holds them. Hive 2 and 3 read only the first way.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Timestamps {
    Int96,
    Int64,
}

/// For Parquet. Hive 2 has no zstd, and Hive 3 only where Hadoop was built with it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Snappy,
    Zstd,
}

/// Whether a version still holds on its end date.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Inclusive,
    Exclusive,
}

/// The end date of an open version.
#[derive(Clone, Debug)]
pub struct OpenEnd {
    pub day: Day,
    spelling: String,
}

impl Default for Export {
    fn default() -> Self {
        let hours = |n: u64| Period(Duration::from_secs(n * 3600));
        Export {
            url: None,
            tables: Vec::new(),
            every: hours(1),
            grain: None,
            file_format: FileFormat::Parquet,
            start_column: None,
            end_column: None,
            seq_column: None,
            open_end: OpenEnd { day: Day::OPEN, spelling: Day::OPEN.to_string() },
            end: End::Inclusive,
            dates_as_strings: false,
            timestamps: Timestamps::Int96,
            compression: Codec::Snappy,
            keep: hours(48),
            options: BTreeMap::new(),
            catalog: None,
            catalog_options: CatalogOptions::default(),
            // The suffix keeps zipper off a warehouse table that has the source's name.
            catalog_table: "{database}.{table}_zipper".into(),
        }
    }
}

impl Export {
    /// Whether `run` publishes anything. An Iceberg catalog can choose the place.
    pub fn is_scheduled(&self) -> bool {
        self.url.is_some() || self.file_format == FileFormat::Iceberg
    }

    /// Whether `run` publishes this table.
    pub fn covers(&self, table: &str) -> bool {
        let is_named = self.tables.iter().any(|pattern| pattern.matches(table));
        self.is_scheduled() && (is_named || self.tables.is_empty())
    }

    pub fn has_metastore(&self) -> bool {
        matches!(self.catalog, Some(CatalogUrl::Metastore(_)))
    }

    pub fn name_of(&self, table: &str, is_snapshot: bool) -> WarehouseName {
        let mut name = WarehouseName::of(&self.catalog_table, table);
        if is_snapshot {
            name.table =
                format!("{}_snapshot", name.table.strip_suffix("_zipper").unwrap_or(&name.table));
        }
        name
    }

    fn check_catalog(&self) -> Result<()> {
        ensure!(
            self.file_format != FileFormat::Iceberg || self.catalog.is_some(),
            "an Iceberg table needs a catalog\nhint: set export.catalog to thrift://HOST:9083 or https://HOST"
        );
        ensure!(
            !(self.file_format == FileFormat::Csv && self.has_metastore() && self.url.is_some()),
            "export.catalog cannot be told of CSV files, which Hive cannot read\nhint: set \
             `file_format` to parquet, hive-text or iceberg"
        );
        let rest = self.catalog_table.replace("{database}", "d").replace("{table}", "t");
        let parts = Vec::from_iter(rest.split('.'));
        ensure!(
            parts.len() == 2 && parts.iter().all(|it| !it.is_empty() && !it.contains(['{', '}'])),
            "export.catalog_table is {:?}\nhint: give a database and a table, as in \
             \"{{database}}.{{table}}_zipper\"",
            self.catalog_table
        );
        self.catalog_options.check()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.check_catalog()?;
        ensure!(!self.every.0.is_zero(), "export.every must be longer than 0");
        ensure!(self.url.as_deref() != Some(""), "export.url is empty");
        ensure!(
            self.is_scheduled() || self.tables.is_empty(),
            "export.tables has no effect without export.url\nhint: set `url` to a directory or to \
             s3://bucket/prefix"
        );
        let OpenEnd { day, spelling } = &self.open_end;
        ensure!(
            !self.dates_as_strings || *spelling == day.to_string(),
            "export.open_end is {spelling:?}, but the string that is written is \"{day}\"\nhint: \
             spell it so here, and in the SQL that compares with it"
        );
        let names = [&self.start_column, &self.end_column, &self.seq_column];
        let names: Vec<&String> = names.into_iter().flatten().collect();
        for (index, name) in names.iter().enumerate() {
            let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
            ensure!(
                name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_plain),
                "[export]: {name:?} cannot name an added column\nhint: Hive needs a lower-case \
                 letter, and then such letters, digits and `_`"
            );
            ensure!(!names[..index].contains(name), "[export]: two columns are named {name}");
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for OpenEnd {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = super::values::scalar(from)?;
        match text.parse() {
            Ok(Moment::Day(day)) => Ok(OpenEnd { day, spelling: text }),
            _ => Err(de::Error::custom(format!("{text:?} is not a date such as \"9999-12-31\""))),
        }
    }
}
