//! The kinds of value that settings have: periods, secrets and sizes.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use toml::Value;

use crate::model::time::Micros;

const LEAST_MEMORY: u64 = 32 << 20;

/// A length of time, written as `35d` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub fn micros(self) -> Micros {
        self.0.as_micros() as Micros
    }
}

impl std::str::FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Period, String> {
        const LONGEST: Duration = Duration::from_secs(1000 * 366 * 86_400);
        match humantime::parse_duration(text) {
            Ok(duration) => Ok(Period(duration.min(LONGEST))),
            Err(_) => Err(format!("{text:?} is not a length of time such as 30s, 5m, 2h or 35d")),
        }
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Period, String> {
        text.parse()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A month is no whole number of days.
        match self.0.as_secs() {
            seconds @ 1.. if seconds.is_multiple_of(86_400) => write!(f, "{}d", seconds / 86_400),
            _ => humantime::format_duration(self.0).fmt(f),
        }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> String {
        period.to_string()
    }
}

/// A setting that may be a password, and so never prints.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct Secret(#[serde(deserialize_with = "scalar")] String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Secret(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

pub(super) fn memory<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    let text = scalar(from)?;
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 >= LEAST_MEMORY => Ok(size.0 as usize),
        _ => Err(de::Error::custom(format!("{text:?} is not a size of 32MiB or more"))),
    }
}

/// A string, or a number or boolean that was meant as one.
pub(super) fn scalar<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    match Value::deserialize(from)? {
        Value::String(text) => Ok(text),
        Value::Table(_) => Err(de::Error::custom(
            "a name with dots needs quotes, as in \"security.protocol\" = \"SSL\"",
        )),
        Value::Array(_) => Err(de::Error::custom("expected one value, not a list")),
        other => Ok(other.to_string()),
    }
}
