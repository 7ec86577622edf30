//! Reads the file, with errors that name the setting and never quote a line: it may hold a secret.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use regex::Regex;
use toml::Value;

use super::Config;
use crate::model::sql_type::SqlType;

const SHORTEST_KEY: usize = 16;

impl Config {
    /// Reads `path`, or else `./zipper.toml` if there is one.
    pub fn load(path: Option<&Path>) -> Result<Config> {
        let default = Path::new("zipper.toml");
        let Some(path) = path.or(default.exists().then_some(default)) else {
            return Ok(Config::default());
        };
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read the configuration {}", path.display()))?;
        Config::parse(&text, &|name| std::env::var(name).ok())
            .with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str, environment: &dyn Fn(&str) -> Option<String>) -> Result<Config> {
        let mut settings = Value::Table(text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
            anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?);
        substitute(&mut settings, environment)?;
        let mut config: Config = settings.try_into().map_err(explain)?;
        config.kafka.output = config.changelog.as_ref().map(|changelog| changelog.topic.clone());
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.history.hash_key.as_ref().is_none_or(|key| key.reveal().len() >= SHORTEST_KEY),
            "history.hash_key is shorter than {SHORTEST_KEY} characters, so it could be guessed\n\
             hint: `openssl rand -hex 32` makes one"
        );
        let can_hash = self.history.hasher().is_some();
        for (name, table) in &self.tables {
            ensure!(name.contains('.'), "[tables.{name}]: write it as [tables.\"database.table\"]");
            ensure!(table.key.as_ref().is_none_or(|key| !key.is_empty()), "{name}: `key` is empty");
            ensure!(
                can_hash || table.hash.as_ref().is_none_or(Vec::is_empty),
                "{name} has `hash`, but there is no hash_key\nhint: set `hash_key = \
                 \"${{ZIPPER_HASH_KEY}}\"` under [history], and never change it"
            );
            for (column, sql_type) in table.types.iter().flatten() {
                let parsed = sql_type.parse::<SqlType>();
                parsed.map_err(|cause| anyhow!("{name}: `types`, column {column}: {cause}"))?;
            }
        }
        self.access.check()?;
        self.schema_registry.iter().try_for_each(super::SchemaRegistry::check)?;
        self.changelog.iter().try_for_each(super::Changelog::check)?;
        self.export.check()?;
        if let Some(cluster) = &self.cluster {
            cluster.check()?;
            ensure!(
                self.backup.url.is_some(),
                "[cluster] needs backup.url\nhint: set it to a store that every node reaches"
            );
            ensure!(
                self.access.admin_token.is_some(),
                "[cluster] needs access.admin_token, which the nodes call each other with\nhint: \
                 `openssl rand -hex 32` makes one"
            );
        }
        let is_never = |it: &super::Mysql| it.audit_every.0.is_zero();
        ensure!(
            !self.mysql.as_ref().is_some_and(is_never),
            "mysql.audit_every must be longer than 0"
        );
        let Config { backup, .. } = self;
        for (name, period) in
            [("checkpoint_every", backup.checkpoint_every), ("upload_every", backup.upload_every)]
        {
            ensure!(!period.0.is_zero(), "backup.{name} must be longer than 0");
        }
        Ok(())
    }
}

/// Replaces `${NAME}` in every string.
fn substitute(value: &mut Value, environment: &dyn Fn(&str) -> Option<String>) -> Result<()> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}").expect("a valid pattern"));
    match value {
        Value::String(text) => {
            let mut missing = None;
            let replaced = VARIABLE.replace_all(text, |found: &regex::Captures| {
                environment(&found[1])
                    .unwrap_or_else(|| missing.insert(found[1].to_owned()).clone())
            });
            if let Some(name) = missing {
                bail!("the environment variable {name} is not set");
            }
            *text = replaced.into_owned();
        }
        Value::Array(items) => items.iter_mut().try_for_each(|v| substitute(v, environment))?,
        Value::Table(table) => {
            table.iter_mut().try_for_each(|(_, v)| substitute(v, environment))?
        }
        _ => {}
    }
    Ok(())
}

fn explain(error: toml::de::Error) -> anyhow::Error {
    let message = error.message();
    let whole = error.to_string();
    let place = whole.rsplit_once("\nin ").map_or("", |(_, place)| place.trim());
    let place = if place.is_empty() { String::new() } else { format!(" in {place}") };
    if !message.starts_with("unknown field") {
        return anyhow!("{}{place}", message.trim());
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown = quoted.next().unwrap_or("");
    let known: Vec<&str> = quoted.collect();
    let guess = nearest(unknown, known.iter().copied()).unwrap_or("");
    anyhow!(
        "unknown setting `{unknown}`{place}: did you mean `{guess}`?\nhint: the settings here are {}",
        known.join(", ")
    )
}

/// The name that `typed` was most likely meant to be.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let part = name.contains(&typed) || typed.contains(&name);
        strsim::normalized_damerau_levenshtein(&typed, &name) + if part { 0.3 } else { 0.0 }
    };
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, &|name| (name == "PASSWORD").then(|| "s3\"cret".into()))
    }

    fn error(text: &str) -> String {
        format!("{:#}", parse(text).unwrap_err())
    }

    #[test]
    fn a_misspelt_setting_names_the_nearest() {
        assert!(error("[history]\ntimezone = 'UTC'").contains("did you mean `time_zone`"));
        assert!(error("[kafak]").contains("did you mean `kafka`"));
        let nested = error("[tables.'a.b']\nignored = []");
        assert!(nested.contains("did you mean `ignore`") && nested.contains("a.b"), "{nested}");
    }

    #[test]
    fn the_environment_fills_strings_but_not_comments() {
        let config = parse("# ${UNSET}\n[kafka.options]\n'sasl.password' = '${PASSWORD}'").unwrap();
        assert_eq!(config.kafka.options["sasl.password"].reveal(), "s3\"cret");
        assert!(!format!("{config:?}").contains("cret"));
        assert!(error("data_dir = '${UNSET}'").contains("UNSET is not set"));
    }

    #[test]
    fn a_syntax_error_gives_the_line_but_not_its_text() {
        let message = error("[kafka.options]\n'sasl.password' = hunter2");
        assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn bad_values_name_their_setting() {
        assert!(error("memory = '1MiB'").contains("memory"));
        assert!(error("[backup]\nretain = 'long'").contains("backup.retain"));
        assert!(error("[history]\ntime_zone = 'Mars/Olympus'").contains("Mars/Olympus"));
        assert!(error("[tables.'a.b']\ntypes = { c = 'decimel' }").contains("`decimal`"));
    }
}
