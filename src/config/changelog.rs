//! The `[changelog]` section.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Kafka, Pattern, Secret};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Changelog {
    pub topic: String,
    /// All tables, if empty.
    #[serde(default)]
    pub tables: Vec<Pattern>,
    /// For readers that skip tombstones: a removed version is first sent once more, marked.
    #[serde(default)]
    pub mark_removals: bool,
    /// Another cluster than the one that is consumed.
    pub brokers: Option<String>,
    /// Passed to librdkafka.
    #[serde(default)]
    pub options: BTreeMap<String, Secret>,
}

impl Changelog {
    pub fn carries(&self, table: &str) -> bool {
        self.tables.is_empty() || self.tables.iter().any(|pattern| pattern.matches(table))
    }

    /// Another cluster is never given the credentials of the one that is consumed.
    pub fn cluster(&self, consumed: &Kafka) -> Kafka {
        let mut kafka = consumed.clone();
        if let Some(brokers) = &self.brokers {
            (kafka.brokers, kafka.options) = (brokers.clone(), BTreeMap::new());
        }
        kafka.options.extend(self.options.clone());
        kafka
    }

    pub(super) fn check(&self) -> Result<()> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        ensure!(
            (1..250).contains(&self.topic.len()) && self.topic.bytes().all(legal),
            "changelog.topic: {:?} cannot be the name of a Kafka topic\n\
             hint: use letters, digits, `.`, `_` and `-`",
            self.topic
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn credentials_stay_with_their_cluster() {
        let options = |more: &str| {
            let text = format!(
                "kafka.options.'sasl.password' = 'a'\n[changelog]\ntopic = 't'\n\
                 options.'linger.ms' = 1\n{more}"
            );
            let config = Config::parse(&text, &|_| None).unwrap();
            Vec::from_iter(config.changelog.unwrap().cluster(&config.kafka).options.into_keys())
        };
        assert_eq!(options(""), ["linger.ms", "sasl.password"]);
        assert_eq!(options("brokers = '127.0.0.1:1'"), ["linger.ms"]);
    }
}
