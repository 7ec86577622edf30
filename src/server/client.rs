//! Has `zipper run` run a command.

use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::commands::{ENDING, Ending, ROUTE};
use super::socket::Address;
use crate::app::Request;
use crate::app::out::{Channel, Sink};
use crate::app::row_stream::read_item;
use crate::engine::DataDir;

pub struct Client {
    http: reqwest::Client,
    url: String,
    runtime: tokio::runtime::Runtime,
    _address: Address,
}

impl Client {
    /// `None` unless `zipper run` has the directory open.
    pub fn find(data_dir: &Path) -> Result<Option<Client>> {
        let socket = DataDir::socket(data_dir);
        let answers =
            |address: &Address| std::os::unix::net::UnixStream::connect(&address.path).is_ok();
        let Some(address) = Address::of(&socket).ok().filter(answers) else { return Ok(None) };
        // No certificate is ever checked on a socket, so none are loaded.
        let http = reqwest::Client::builder()
            .unix_socket(address.path.as_path())
            .tls_certs_only([])
            .build()?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Some(Client {
            http,
            url: format!("http://localhost{ROUTE}"),
            runtime,
            _address: address,
        }))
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
        let lost = "`zipper run` stopped answering\nhint: `zipper log` and `zipper status` show whether the command took effect";
        let sent =
            self.runtime.block_on(async { self.http.post(&self.url).body(body).send().await });
        let response = sent.and_then(reqwest::Response::error_for_status).context(lost)?;
        let response =
            StreamReader::new(Box::pin(response.bytes_stream().map_err(io::Error::other)));
        let mut response =
            BufReader::new(SyncIoBridge::new_with_handle(response, self.runtime.handle().clone()));
        let mut bytes = Vec::new();
        loop {
            match read_item(&mut response, &mut bytes).context(lost)? {
                ENDING => return serde_json::from_slice::<Ending>(&bytes)?.into(),
                tag if tag == Channel::Results as u8 => sink(Channel::Results, &bytes)?,
                _ => sink(Channel::Notes, &bytes)?,
            }
        }
    }
}
