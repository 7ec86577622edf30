//! The settings that shape tables.

use std::collections::BTreeMap;

use regex::Regex;
use serde::{Deserialize, Deserializer, de};

use super::{Period, Secret};
use crate::model::hashing::Hasher;
use crate::model::time::Zone;
use crate::proto::Grain;

/// Defaults for every table. A setting left out contradicts nothing that is stored.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub grain: Option<Grain>,
    #[serde(deserialize_with = "zone")]
    pub time_zone: Option<String>,
    #[serde(deserialize_with = "zone")]
    pub source_time_zone: Option<String>,
    /// The character set of the columns that Canal reads, and its `connectionCharset`.
    pub source_charset: Option<String>,
    pub max_clock_skew: Option<Period>,
    pub snapshot_closes_keys: Option<bool>,
    pub keep_changes: Option<Period>,
    pub keep_history: Option<Period>,
    pub hash_key: Option<Secret>,
    pub include_tables: Vec<Pattern>,
    pub exclude_tables: Vec<Pattern>,
}

impl History {
    pub fn hasher(&self) -> Option<Hasher> {
        self.hash_key.as_ref().map(|key| Hasher::new(key.reveal()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableConfig {
    pub key: Option<Vec<String>>,
    pub grain: Option<Grain>,
    #[serde(deserialize_with = "zone")]
    pub time_zone: Option<String>,
    #[serde(deserialize_with = "zone")]
    pub source_time_zone: Option<String>,
    pub max_clock_skew: Option<Period>,
    pub snapshot_closes_keys: Option<bool>,
    pub keep_changes: Option<Period>,
    pub keep_history: Option<Period>,
    pub ignore: Option<Vec<String>>,
    pub exclude: Option<Vec<String>>,
    pub hash: Option<Vec<String>>,
    pub types: Option<BTreeMap<String, String>>,
    pub sources: Option<Pattern>,
}

/// A regular expression that must match the whole of `database.table`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Regex);

impl Pattern {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn matches(&self, table: &str) -> bool {
        self.0.is_match(table)
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        Regex::new(&pattern)?;
        Regex::new(&format!("^(?:{pattern})$")).map(Pattern)
    }
}

fn zone<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(from)?;
    Zone::named(&name).map_err(de::Error::custom)?;
    Ok(Some(name))
}

impl Grain {
    pub fn name(self) -> &'static str {
        match self {
            Grain::Day => "day",
            Grain::Change => "change",
        }
    }
}

impl std::str::FromStr for Grain {
    type Err = String;

    fn from_str(name: &str) -> Result<Grain, String> {
        Grain::from_str_name(&name.to_uppercase())
            .ok_or_else(|| format!("unknown grain {name:?}: use \"day\" or \"change\""))
    }
}

impl<'de> Deserialize<'de> for Grain {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Grain, D::Error> {
        String::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}

impl serde::Serialize for Grain {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}
