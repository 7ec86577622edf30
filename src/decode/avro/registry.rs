//! Fetches schemas from a Confluent or an Apicurio registry.
//!
//! Only the registry's own answer about a schema can park a record. Anything else, even a proxy's
//! 404, says nothing about the record, which then waits.

mod patience;

use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde_json::Value;
use url::Url;

use super::frame::SchemaId;
use super::schema::{Schema, SchemaError, unusable};
use crate::config::{Framing, SchemaRegistry, Secret};
use crate::decode::Failure;
use crate::model::time::{Micros, now};
use patience::Patience;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 8 << 20;
const MAX_REFERENCES: usize = 32;

pub struct Registry {
    settings: SchemaRegistry,
    /// Built when first needed, on a decoding thread: it cannot be built on an async one.
    client: OnceLock<Client>,
    patience: Mutex<Patience>,
}

enum Unfetched {
    /// The node that answered has nothing at this address.
    Missing(Box<Url>),
    Failed(Failure),
}

impl From<Failure> for Unfetched {
    fn from(failure: Failure) -> Unfetched {
        Unfetched::Failed(failure)
    }
}

impl Registry {
    pub fn new(settings: &SchemaRegistry) -> Registry {
        let patience = Mutex::new(Patience::new(settings.patience.micros()));
        Registry { settings: settings.clone(), client: OnceLock::new(), patience }
    }

    /// `written` is Kafka's timestamp of the record that needs it.
    pub fn fetch(&self, id: SchemaId, written: Option<Micros>) -> Result<Schema, Failure> {
        self.look_up(id).map_err(|unfetched| match unfetched {
            Unfetched::Failed(failure) => failure,
            Unfetched::Missing(url) if self.patience.lock().lasts(id, written, now()) => waiting(
                &url,
                &format!("it has no schema {id}, but one of its nodes may be behind"),
                "the record is parked after `patience`; check `url` and `framing`",
            ),
            Unfetched::Missing(url) => Failure::Park(format!(
                "the schema registry has no schema {id} at {url}\n\
                 hint: check that `url` and `framing` in [schema_registry] match the \
                 connector's converter, then run `zipper dead-letters retry`"
            )),
        })
    }

    fn look_up(&self, id: SchemaId) -> Result<Schema, Unfetched> {
        let (collection, name) = id.resource();
        match (id, self.settings.framing) {
            (SchemaId::Number(_) | SchemaId::Guid(_), Framing::Confluent) => {
                self.confluent(id, self.url(&["schemas", collection, &name]))
            }
            (SchemaId::Number(_) | SchemaId::Guid(_), _) | (_, Framing::Confluent) => {
                Err(Failure::Park(format!(
                    "a header names schema {id} of another kind of registry\n\
                     hint: set `framing` in [schema_registry] to match the connector's converter"
                ))
                .into())
            }
            _ => self.apicurio(id, self.url(&["ids", collection, &name])),
        }
    }

    fn confluent(&self, id: SchemaId, url: Url) -> Result<Schema, Unfetched> {
        let answer = self.get(id, &url)?;
        let text = answer["schema"].as_str();
        let text = text.ok_or_else(|| waiting(&url, "the answer holds no schema", CHECK_URL))?;
        let is_avro = answer["schemaType"].as_str().is_none_or(|kind| kind == "AVRO");
        let root = serde_json::from_str(text).ok().filter(|_| is_avro).unwrap_or(Value::Null);
        Schema::new(&root, &[]).map_err(|error| unusable(id, &error).into())
    }

    /// Apicurio's converter registers each nested record on its own.
    fn apicurio(&self, id: SchemaId, url: Url) -> Result<Schema, Unfetched> {
        let root = self.get(id, &url)?;
        let (mut referred, mut seen) = (Vec::new(), HashSet::new());
        let mut unexplored = VecDeque::from([url]);
        loop {
            let outcome = Schema::new(&root, &referred);
            let (Err(SchemaError::Undefined(_)), Some(url)) = (&outcome, unexplored.pop_front())
            else {
                return outcome.map_err(|error| unusable(id, &error).into());
            };
            let references = self.get(id, &below(url, &["references"]))?;
            for reference in references.as_array().into_iter().flatten() {
                let [group, artifact, version] = ["groupId", "artifactId", "version"]
                    .map(|member| reference[member].as_str().unwrap_or("default"));
                let url = self.url(&["groups", group, "artifacts", artifact, "versions", version]);
                if seen.len() < MAX_REFERENCES && seen.insert(url.clone()) {
                    let content: &[_] = if self.version() == "v3" { &["content"] } else { &[] };
                    referred.push(self.get(id, &below(url.clone(), content))?);
                    unexplored.push_back(url);
                }
            }
        }
    }

    fn version(&self) -> &'static str {
        if self.settings.framing == Framing::Apicurio3 { "v3" } else { "v2" }
    }

    fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.settings.url.clone();
        if self.settings.framing != Framing::Confluent {
            // The converter's own setting ends in the API's path.
            url.set_path(self.settings.url.path().split("/apis/registry").next().unwrap_or(""));
            url = below(url, &["apis", "registry", self.version()]);
        }
        below(url, segments)
    }

    fn get(&self, id: SchemaId, url: &Url) -> Result<Value, Unfetched> {
        let (status, body) = self.request(url).map_err(|error| {
            waiting(url, &format!("{error:#}"), "check that it is up, and `url` and `ca_file`")
        })?;
        let answer = serde_json::from_slice::<Value>(&body).ok();
        let is_registrys = |answer: &Value| {
            answer["error_code"].is_number()
                || answer["name"].as_str().is_some_and(|name| name.ends_with("NotFoundException"))
        };
        let failure = match (status, answer) {
            (StatusCode::OK, Some(answer)) => return Ok(answer),
            (StatusCode::OK, None) if body.len() as u64 == MAX_ANSWER_BYTES => {
                unusable(id, &SchemaError::Unusable("it is too large"))
            }
            // Apicurio answers with the bare schema, whatever its language. A page is a proxy's.
            (StatusCode::OK, None) if body.trim_ascii_start().starts_with(b"syntax") => {
                unusable(id, &SchemaError::Unusable("it is not an Avro schema"))
            }
            (StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY, Some(answer))
                if is_registrys(&answer) =>
            {
                return Err(Unfetched::Missing(Box::new(url.clone())));
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                waiting(url, &status.to_string(), "check `username` and `password`, or `token`")
            }
            _ => waiting(url, &format!("{status}, with no schema"), CHECK_URL),
        };
        Err(failure.into())
    }

    fn request(&self, url: &Url) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        let SchemaRegistry { username, password, token, .. } = &self.settings;
        let mut request = self.client()?.get(url.clone());
        if let Some(username) = username {
            request = request.basic_auth(username.reveal(), password.as_ref().map(Secret::reveal));
        } else if let Some(token) = token {
            request = request.bearer_auth(token.reveal().trim());
        }
        let response = request.timeout(TIMEOUT).send().map_err(reqwest::Error::without_url)?;
        let (status, mut body) = (response.status(), Vec::new());
        response.take(MAX_ANSWER_BYTES).read_to_end(&mut body)?;
        Ok((status, body))
    }

    fn client(&self) -> anyhow::Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let builder = crate::https::client(
            self.settings.url.scheme() == "https",
            self.settings.ca_file.as_deref(),
        )?;
        // On a new connection, a balancer can send the next try to another node.
        let client = builder.pool_max_idle_per_host(0).build()?;
        Ok(self.client.get_or_init(|| client))
    }
}

const CHECK_URL: &str = "check that it is up, and `url` and `framing`";

fn waiting(url: &Url, cause: &str, remedy: &str) -> Failure {
    Failure::Wait(format!(
        "waiting for the schema registry at {url}: {cause}\nhint: {remedy} in [schema_registry]"
    ))
}

fn below(mut url: Url, segments: &[&str]) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}
