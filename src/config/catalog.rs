//! The warehouse's catalog, and what a table is called there.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de};
use url::Url;

use super::{Period, Secret};

#[derive(Clone, Debug)]
pub enum CatalogUrl {
    Rest(Url),
    /// Hosts and ports, which are tried in order.
    Metastore(Vec<(String, u16)>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogOptions {
    pub timeout: Period,
    pub warehouse: Option<String>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// `ID:SECRET`, for which `oauth2_server_uri` gives a token.
    pub credential: Option<Secret>,
    pub oauth2_server_uri: Option<String>,
    pub scope: Option<String>,
    /// PEM certificates to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Who to be to a metastore that has no Kerberos.
    pub user: Option<String>,
    /// The metastore's own, such as `hive/_HOST@EXAMPLE.COM`.
    pub metastore_principal: Option<String>,
    /// Without it, an Iceberg commit relies on the metastore to compare and swap.
    pub lock: bool,
}

/// A table in the warehouse.
#[derive(Clone, Debug, PartialEq)]
pub struct WarehouseName {
    pub database: String,
    pub table: String,
}

impl Default for CatalogOptions {
    fn default() -> Self {
        CatalogOptions {
            timeout: Period(Duration::from_secs(120)),
            warehouse: None,
            token: None,
            credential: None,
            oauth2_server_uri: None,
            scope: None,
            ca_file: None,
            user: None,
            metastore_principal: None,
            lock: true,
        }
    }
}

impl CatalogOptions {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            !self.timeout.0.is_zero(),
            "export.catalog_options: `timeout` must be longer than 0"
        );
        ensure!(
            self.token.is_none() || self.credential.is_none(),
            "export.catalog_options: give either `token` or `credential`"
        );
        ensure!(
            self.metastore_principal.as_ref().is_none_or(|it| it.contains('/')),
            "export.catalog_options: `metastore_principal` is the metastore's own, such as \
             hive/_HOST@EXAMPLE.COM"
        );
        Ok(())
    }
}

impl WarehouseName {
    /// Fills in `{database}` and `{table}`.
    pub(super) fn of(pattern: &str, source: &str) -> WarehouseName {
        let (database, table) = source.split_once('.').unwrap_or(("default", source));
        let fill = |part: &str| {
            let pieces = part.split("{table}").map(|it| it.replace("{database}", database));
            Vec::from_iter(pieces).join(table)
        };
        let parts = pattern.split_once('.').unwrap_or_default();
        WarehouseName { database: fill(parts.0), table: fill(parts.1) }
    }

    /// In the only characters that a metastore takes.
    pub fn plain(&self) -> WarehouseName {
        let spell = |c: char| match c {
            c if c.is_ascii_alphanumeric() => c.to_ascii_lowercase().to_string(),
            c if c.is_ascii() => "_".into(),
            c => format!("u{:04x}", u32::from(c)),
        };
        let plain = |name: &str| name.chars().map(spell).collect();
        WarehouseName { database: plain(&self.database), table: plain(&self.table) }
    }
}

impl fmt::Display for WarehouseName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

impl fmt::Display for CatalogUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            CatalogUrl::Rest(url) => f.write_str(url.as_str().trim_end_matches('/')),
            CatalogUrl::Metastore(servers) => {
                let urls = servers.iter().map(|(host, port)| format!("thrift://{host}:{port}"));
                f.write_str(&Vec::from_iter(urls).join(","))
            }
        }
    }
}

impl<'de> Deserialize<'de> for CatalogUrl {
    /// The address appears in messages, so it may hold no password.
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let is_bare =
            |it: &Url| it.username().is_empty() && it.password().is_none() && it.query().is_none();
        let text = String::deserialize(from)?;
        let urls = text.split(',').map(|it| Url::parse(it.trim()).ok().filter(is_bare));
        let server = |url: &Url| {
            let host = url.host_str().filter(|_| url.scheme() == "thrift")?;
            Some((host.to_owned(), url.port().unwrap_or(9083)))
        };
        let catalog = urls.collect::<Option<Vec<_>>>().and_then(|urls| match &urls[..] {
            [url] if matches!(url.scheme(), "http" | "https") => {
                Some(CatalogUrl::Rest(url.clone()))
            }
            urls => urls.iter().map(server).collect::<Option<_>>().map(CatalogUrl::Metastore),
        });
        catalog.ok_or_else(|| {
            de::Error::custom(
                "expected thrift://HOST:9083 for a Hive metastore, or https://HOST for an Iceberg \
                 REST catalog, with any login in `catalog_options`",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn parse(settings: &str) -> anyhow::Result<Config> {
        Config::parse(&format!("[export]\n{settings}"), &|_| None)
    }

    #[test]
    fn unusable_settings_are_refused_without_their_secrets() {
        for (settings, cause) in [
            ("catalog = 'https://me:hunter2@localhost'", "catalog_options"),
            ("catalog = 'localhost:9083'", "thrift://HOST"),
            ("catalog = 'thrift://a,http://b'", "thrift://HOST"),
            ("file_format = 'iceberg'", "export.catalog"),
            ("catalog = 'thrift://a'\nurl = 'out'\nfile_format = 'csv'", "hive-text"),
            ("catalog_table = 'users'", "{database}.{table}"),
            ("catalog_table = 'dw.{name}'", "{database}.{table}"),
            ("catalog_options = { token = 'hunter2', credential = 'a:b' }", "either"),
        ] {
            let message = format!("{:#}", parse(settings).unwrap_err());
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_table_gets_a_name_that_a_metastore_takes() {
        let name = |settings, table, is_snapshot| {
            parse(settings).unwrap().export.name_of(table, is_snapshot).plain().to_string()
        };
        assert_eq!(name("", "my-Shop.用户", false), "my_shop.u7528u6237_zipper");
        assert_eq!(name("", "shop.users", true), "shop.users_snapshot");
        let pattern = "catalog_table = 'dw.dim_{database}_{table}'";
        assert_eq!(name(pattern, "a.{database}", false), "dw.dim_a__database_");
        assert_eq!(name(pattern, "a.b", true), "dw.dim_a_b_snapshot");
    }
}
