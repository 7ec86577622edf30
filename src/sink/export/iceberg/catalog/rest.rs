//! Iceberg's REST catalog. The library's client can send only the commits that its own transactions
//! make, and those cannot take a row away.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow, bail, ensure};
use iceberg::{TableRequirement, TableUpdate};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use url::Url;

use super::interface::{Catalog, Draft, Found, Loaded};
use crate::config::{CatalogOptions, WarehouseName};

pub struct Rest<'a> {
    url: &'a Url,
    options: &'a CatalogOptions,
    name: WarehouseName,
    client: Client,
    /// Each is asked for when it is first needed.
    prefix: RefCell<Option<String>>,
    token: RefCell<Option<String>>,
}

impl<'a> Rest<'a> {
    pub fn new(url: &'a Url, options: &'a CatalogOptions, name: WarehouseName) -> Result<Self> {
        let needs_tls = url.scheme() == "https" || options.oauth2_server_uri.is_some();
        let client = crate::https::client(needs_tls, options.ca_file.as_deref())?
            .timeout(options.timeout.0)
            .build()?;
        let token = RefCell::new(options.token.as_ref().map(|it| it.reveal().into()));
        Ok(Rest { url, options, name, client, prefix: RefCell::default(), token })
    }

    fn below<'s>(&self, segments: impl IntoIterator<Item = &'s str>) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        url
    }

    fn route(&self, segments: &[&str]) -> Result<Url> {
        if self.prefix.borrow().is_none() {
            let mut url = self.below(["config"]);
            if let Some(warehouse) = &self.options.warehouse {
                url.query_pairs_mut().append_pair("warehouse", warehouse);
            }
            let config = self.call("give its settings", &url, None, None)?.unwrap_or_default();
            let prefix =
                ["overrides", "defaults"].iter().find_map(|it| config[it]["prefix"].as_str());
            self.prefix.replace(Some(prefix.unwrap_or_default().into()));
        }
        // It comes ready for a URL.
        let prefix = self.prefix.borrow().clone().unwrap_or_default();
        let parts = prefix.split('/').filter(|it| !it.is_empty());
        let parts = Vec::from_iter(
            parts.map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy()),
        );
        Ok(self.below(parts.iter().map(|it| &**it).chain(segments.iter().copied())))
    }

    fn table(&self) -> Result<Url> {
        self.route(&["namespaces", &self.name.database, "tables", &self.name.table])
    }

    fn send(&self, request: RequestBuilder, whom: &str) -> Result<(StatusCode, Vec<u8>)> {
        let answer = request.send().and_then(|it| Ok((it.status(), it.bytes()?.into())));
        answer.map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            anyhow!(
                "{whom} has not answered: {cause}\nhint: check that it is up, and export.catalog"
            )
        })
    }

    fn log_in(&self, credential: &str) -> Result<String> {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let url = self
            .options
            .oauth2_server_uri
            .clone()
            .unwrap_or(self.below(["oauth", "tokens"]).into());
        let scope = self.options.scope.as_deref().unwrap_or("catalog");
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", id),
            ("client_secret", secret),
            ("scope", scope),
        ];
        let (status, body) =
            self.send(self.client.post(url).form(&form), "the catalog's OAuth server")?;
        // A refusal's body may repeat the secret.
        let token = serde_json::from_slice(&body)
            .ok()
            .and_then(|it: Value| Some(it["access_token"].as_str()?.into()));
        token.with_context(|| {
            format!(
                "the catalog's OAuth server gives no token ({status})\nhint: check `credential`, `scope` and \
                 `oauth2_server_uri` in export.catalog_options"
            )
        })
    }

    /// A POST if there is a `body`. `None` if the status is the `expected` failure.
    fn call(
        &self,
        what: &str,
        url: &Url,
        body: Option<&Value>,
        expected: Option<StatusCode>,
    ) -> Result<Option<Value>> {
        let whom = format!("the catalog at {}", self.url);
        let ask = |renews: bool| {
            if let Some(credential) = self.options.credential.as_ref().filter(|_| renews) {
                self.token.replace(Some(self.log_in(credential.reveal())?));
            }
            let request = body
                .map_or(self.client.get(url.clone()), |it| self.client.post(url.clone()).json(it));
            self.send(self.token.borrow().iter().fold(request, RequestBuilder::bearer_auth), &whom)
        };
        let is_new = self.token.borrow().is_none();
        let (mut status, mut answer) = ask(is_new)?;
        if matches!(status.as_u16(), 401 | 419) && !is_new && self.options.credential.is_some() {
            (status, answer) = ask(true)?;
        }
        let answer = serde_json::from_slice::<Value>(&answer);
        if Some(status) == expected {
            return Ok(None);
        } else if matches!(status.as_u16(), 401 | 419) {
            bail!(
                "{whom} refuses the login\nhint: set `token` or `credential` in export.catalog_options"
            );
        }
        ensure!(
            status.is_success(),
            "{whom} does not {what} ({status}): {}\nhint: check export.catalog, the `warehouse` in `catalog_options`, \
             and zipper's rights there",
            answer.unwrap_or_default()["error"]["message"]
                .as_str()
                .and_then(|it| it.lines().next())
                .unwrap_or("it gives no cause")
        );
        answer
            .map(Some)
            .with_context(|| format!("{whom} does not answer as an Iceberg REST catalog"))
    }
}

impl Catalog for Rest<'_> {
    fn load(&self) -> Result<Found> {
        let Some(mut answer) =
            self.call("give the table", &self.table()?, None, Some(StatusCode::NOT_FOUND))?
        else {
            return Ok(Found::Nothing);
        };
        let url = answer["metadata-location"].as_str().unwrap_or_default().into();
        let metadata = answer.get_mut("metadata").map(Value::take).unwrap_or_default();
        let metadata = serde_json::from_value(metadata)
            .context("the catalog gives metadata that is not Iceberg's")?;
        Ok(Found::Table(Box::new(Loaded { metadata, url })))
    }

    fn create(&self, Draft { schema, spec, location, mut properties }: Draft) -> Result<()> {
        let WarehouseName { database, table } = &self.name;
        let namespace = self.route(&["namespaces", database])?;
        if self.call("give the namespace", &namespace, None, Some(StatusCode::NOT_FOUND))?.is_none()
        {
            let body = json!({"namespace": [database], "properties": {}});
            self.call(
                "make the namespace",
                &self.route(&["namespaces"])?,
                Some(&body),
                Some(StatusCode::CONFLICT),
            )?;
        }
        properties.insert("format-version".into(), "2".into());
        let mut body = json!({"name": table, "schema": schema, "partition-spec": spec, "properties": properties});
        if let Some(location) = location {
            body["location"] = location.into();
        }
        self.call(
            "make the table",
            &self.route(&["namespaces", database, "tables"])?,
            Some(&body),
            None,
        )
        .map(drop)
    }

    fn commit(&self, requirements: &[TableRequirement], updates: Vec<TableUpdate>) -> Result<()> {
        let identifier = json!({"namespace": [self.name.database], "name": self.name.table});
        let body =
            json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        self.call("take the commit", &self.table()?, Some(&body), None).map(drop)
    }
}
