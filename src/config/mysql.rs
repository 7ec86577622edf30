//! The MySQL link.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, de};
use url::Url;

use super::{Period, Secret};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mysql {
    #[serde(rename = "url", deserialize_with = "servers")]
    pub servers: Vec<Server>,
    #[serde(default = "daily")]
    pub audit_every: Period,
    /// Connect only through TLS, and check the server's certificate.
    #[serde(default)]
    pub tls: bool,
    /// PEM certificates to trust in place of the usual ones. It implies `tls`.
    pub ca_file: Option<PathBuf>,
}

fn daily() -> Period {
    Period(Duration::from_secs(86_400))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<Secret>,
}

impl Server {
    /// A password from `${NAME}` may hold any character, so the last `@` ends it.
    fn parse(url: &str) -> Option<Server> {
        let (account, place) = url.strip_prefix("mysql://")?.rsplit_once('@')?;
        let place =
            Url::parse(&format!("mysql://{place}")).ok().filter(|it| it.query().is_none())?;
        let (user, password) =
            account.split_once(':').map_or((account, None), |(a, b)| (a, Some(b)));
        let decoded =
            |text: &str| percent_decode_str(text).decode_utf8().map_or(text.into(), String::from);
        Some(Server {
            host: place.host_str()?.trim_matches(['[', ']']).into(),
            port: place.port().unwrap_or(3306),
            user: decoded(user),
            password: password.map(|it| decoded(it).as_str().into()),
        })
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

fn servers<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Server>, D::Error> {
    let urls = match toml::Value::deserialize(from)? {
        toml::Value::Array(urls) => urls,
        one => vec![one],
    };
    let servers: Option<Vec<_>> = urls.iter().map(|url| Server::parse(url.as_str()?)).collect();
    servers.filter(|it| !it.is_empty()).ok_or_else(|| {
        de::Error::custom(
            "expected mysql://USER:PASSWORD@HOST:PORT with no options, or a list of those",
        )
    })
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_password_may_hold_anything_and_is_never_shown() {
        let parse = |url: &str| {
            Config::parse(&format!("[mysql]\nurl = {url}"), &|_| Some("p@s/s#?:".into()))
        };
        let config = parse("['mysql://me:${P}@db', 'mysql://a%40b@[::1]:7/shop']").unwrap();
        let [one, two] = &config.mysql.as_ref().unwrap().servers[..] else { panic!("two") };
        assert_eq!(
            (&*one.address(), one.password.as_ref().unwrap().reveal()),
            ("db:3306", "p@s/s#?:")
        );
        assert_eq!((&*two.host, two.port, &*two.user), ("::1", 7, "a@b"));
        let refusal = format!("{:#}", parse("'postgres://me:${P}@db'").unwrap_err());
        assert!(
            refusal.contains("mysql://USER") && !format!("{refusal}{config:?}").contains("p@s")
        );
    }
}
