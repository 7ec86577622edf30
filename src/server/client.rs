//! Has `zipper run` run a command.

use std::ffi::OsString;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{ClientBuilder, Response, StatusCode, Url};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::commands::{ENDING, Ending, ROUTE, VERSION, VERSION_HEADER};
use super::socket::Address;
use super::token::Entrance;
use crate::commands::Request;
use crate::commands::out::{Channel, Sink};
use crate::engine::DataDir;
use crate::error::Relayed;
use crate::ingest::row_stream::read_item;

const TOKEN_VARIABLE: &str = "ZIPPER_TOKEN";

fn lost(error: impl Into<anyhow::Error>) -> anyhow::Error {
    anyhow::anyhow!(
        "`zipper run` stopped answering: {}\nhint: `zipper log` and `zipper status` show whether the command took effect",
        error.into().root_cause()
    )
}

pub struct Client {
    http: reqwest::Client,
    base: String,
    runtime: tokio::runtime::Runtime,
    _address: Option<Address>,
}

/// The way in to the `zipper run` that has this directory open.
pub fn entrance(data_dir: &Path) -> Result<Entrance> {
    ensure!(
        answering(data_dir).is_some(),
        "no `zipper run` answers in {}\nhint: start it; if it is running, give its --config or \
         --data-dir, and run this as the directory's owner",
        data_dir.display()
    );
    Entrance::read(data_dir)
}

fn answering(data_dir: &Path) -> Option<Address> {
    let answers = |socket: &Address| std::os::unix::net::UnixStream::connect(&socket.path).is_ok();
    Address::of(&DataDir::socket(data_dir)).ok().filter(answers)
}

fn parse(url: &str) -> Result<Url> {
    // No message quotes the URL until it is known to hold no secret.
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("--server is not a URL\nhint: write it as http://HOST:9464")?;
    ensure!(
        !url.authority().contains('@') && url.query().or(url.fragment()).is_none(),
        "--server takes no user, password or query\nhint: put the token in {TOKEN_VARIABLE}"
    );
    Ok(url)
}

fn given_token() -> Option<OsString> {
    std::env::var_os(TOKEN_VARIABLE).filter(|token| !token.is_empty())
}

fn bearer(token: &[u8]) -> Result<HeaderMap> {
    let mut value = HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat())
        .with_context(|| format!("{TOKEN_VARIABLE} holds a control character"))?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

impl Client {
    /// `None` unless `zipper run` has the directory open.
    pub fn find(data_dir: &Path) -> Result<Option<Client>> {
        answering(data_dir).map(|socket| Client::on_socket(socket, HeaderMap::new())).transpose()
    }

    /// For the service at `--server`, if it is the directory's own and the environment has no token.
    ///
    /// The directory's token goes through the socket, as a port can change hands at any moment.
    pub fn beside(url: &str, data_dir: &Path) -> Result<Option<Client>> {
        let url = parse(url)?;
        let socket = answering(data_dir).filter(|_| given_token().is_none());
        let entrance = Entrance::read(data_dir).ok().filter(|entrance| entrance.is_at(&url));
        let Some((socket, entrance)) = socket.zip(entrance) else { return Ok(None) };
        Client::on_socket(socket, bearer(entrance.token.reveal().as_bytes())?).map(Some)
    }

    /// For the service at `--server`, with the token that the environment holds.
    pub fn remote(url: &str) -> Result<Client> {
        let url = parse(url)?;
        let headers = given_token().map(|token| bearer(token.as_encoded_bytes())).transpose()?;
        let http = ClientBuilder::new()
            .default_headers(headers.unwrap_or_default())
            .connect_timeout(Duration::from_secs(10));
        let http = if url.scheme() == "http" { http.tls_certs_only([]) } else { http };
        Client::new(http, url.as_str().trim_end_matches('/'), None)
    }

    fn on_socket(socket: Address, headers: HeaderMap) -> Result<Client> {
        // No certificate is ever checked on a socket, so none are loaded.
        let http = ClientBuilder::new().unix_socket(socket.path.as_path()).tls_certs_only([]);
        Client::new(http.default_headers(headers), "http://localhost", Some(socket))
    }

    fn new(http: ClientBuilder, base: &str, address: Option<Address>) -> Result<Client> {
        // The token and the rows go to the service and nowhere else.
        let http = http.no_proxy().redirect(reqwest::redirect::Policy::none());
        // An unfinished upload leaves its connection unfit for another command.
        let http = http.pool_max_idle_per_host(0).build()?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Client { http, base: base.into(), runtime, _address: address })
    }

    async fn post(&self, body: reqwest::Body) -> Result<Response> {
        let base = &self.base;
        let request = self.http.post(format!("{base}{ROUTE}")).header(VERSION_HEADER, VERSION);
        let response = match request.body(body).send().await {
            Ok(response) if response.status().is_success() => return Ok(response),
            Ok(response) => response,
            Err(error) if error.is_connect() => bail!(
                "cannot reach `zipper run` at {base}: {}\nhint: nothing was done; check that it \
                 is running, and its `listen`",
                anyhow::Error::from(error).root_cause()
            ),
            Err(error) => return Err(lost(error)),
        };
        let status = response.status();
        let refusal = response.json::<serde_json::Value>().await.unwrap_or_default();
        let message = match refusal["error"].as_str() {
            Some(why) if status == StatusCode::UNAUTHORIZED => {
                format!(
                    "{why}\nhint: --server takes its token from {TOKEN_VARIABLE}, or else from the service's data directory if that is at hand"
                )
            }
            Some(why) => why.into(),
            None => format!("{base} answered {status}\nhint: check that it leads to `zipper run`"),
        };
        // Only a busy service is worth another try.
        ensure!(!status.is_server_error(), message);
        bail!(Relayed { status: 1, message })
    }

    pub fn execute(
        &self,
        request: &Request,
        input: Box<dyn Read + Send>,
        sink: &mut Sink,
    ) -> Result<()> {
        let line = serde_json::to_string(request)? + "\n";
        let (parts, mut received) = tokio::sync::mpsc::channel(4);
        std::thread::spawn(move || {
            let mut input = io::Cursor::new(line).chain(input);
            loop {
                let mut part = vec![0; 1 << 18];
                let part = match input.read(&mut part) {
                    Ok(0) => break,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|length| part[..length].to_vec()),
                };
                if part.is_err() | parts.blocking_send(part).is_err() {
                    break;
                }
            }
        });
        let body = reqwest::Body::wrap_stream(futures_util::stream::poll_fn(move |context| {
            received.poll_recv(context)
        }));
        let response = self.runtime.block_on(self.post(body))?;
        let response =
            StreamReader::new(Box::pin(response.bytes_stream().map_err(io::Error::other)));
        let mut response =
            BufReader::new(SyncIoBridge::new_with_handle(response, self.runtime.handle().clone()));
        let mut bytes = Vec::new();
        loop {
            match read_item(&mut response, &mut bytes).map_err(lost)? {
                ENDING => return serde_json::from_slice::<Ending>(&bytes)?.into(),
                tag if tag == Channel::Results as u8 => sink(Channel::Results, &bytes)?,
                _ => sink(Channel::Notes, &bytes)?,
            }
        }
    }
}
