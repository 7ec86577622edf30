//! The `[export]` section: how exports look, and what `run` publishes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Pattern, Period, Secret};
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
    /// How long a version on S3 or HDFS outlives its replacement.
    pub keep: Period,
    /// Passed to the object store's client.
    pub options: BTreeMap<String, Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileFormat {
    Parquet,
    Csv,
    HiveText,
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
        }
    }
}

impl Export {
    /// Whether `run` publishes this table.
    pub fn covers(&self, table: &str) -> bool {
        let is_named = self.tables.iter().any(|pattern| pattern.matches(table));
        self.url.is_some() && (is_named || self.tables.is_empty())
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.every.0.is_zero(), "export.every must be longer than 0");
        ensure!(self.url.as_deref() != Some(""), "export.url is empty");
        ensure!(
            self.url.is_some() || self.tables.is_empty(),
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
