//! Runs a command for a client.
//!
//! The request's body is one line of JSON, and then the command's input. The response is a series
//! of items, each a tag, a length and bytes: results, notes, and last of all the ending.

use std::io::{self, BufReader};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::access::{Door, Role, Tokens};
use super::connections::Connection;
use super::lanes::Lanes;
use super::pipes::{Download, Patience, Upload};
use super::refusal::Refusal;
use crate::commands::out::Out;
use crate::commands::{Command, Request};
use crate::error::{Relayed, Unconfirmed, exit_status};
use crate::ingest::row_stream::write_item;
use crate::service::Instance;

pub const ROUTE: &str = "/api/command";
/// No browser sends this header to another site without that site's leave.
pub const VERSION_HEADER: &str = "zipper-version";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const ENDING: u8 = 3;
const LONGEST_REQUEST: usize = 1 << 20;
/// How many times `access.timeout` a reader may keep a listing waiting, in all.
const TIMEOUTS_IN_ALL: u32 = 60;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Unconfirmed(String),
    Failed { status: u8, message: String },
}

impl From<Result<()>> for Ending {
    fn from(result: Result<()>) -> Ending {
        match result.map_err(anyhow::Error::downcast::<Unconfirmed>) {
            Ok(()) => Ending::Done,
            Err(Ok(Unconfirmed(question))) => Ending::Unconfirmed(question),
            Err(Err(error)) => {
                Ending::Failed { status: exit_status(&error), message: format!("{error:#}") }
            }
        }
    }
}

impl From<Ending> for Result<()> {
    fn from(ending: Ending) -> Result<()> {
        match ending {
            Ending::Done => Ok(()),
            Ending::Unconfirmed(question) => Err(Unconfirmed(question).into()),
            Ending::Failed { status, message } => Err(Relayed { status, message }.into()),
        }
    }
}

pub async fn execute(
    State(instance): State<Arc<Instance>>,
    Extension(tokens): Extension<Arc<Tokens>>,
    Extension(lanes): Extension<Lanes>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Body, Refusal> {
    let (door, timeout) = (connection.door, instance.node.config.access.timeout.0);
    let mut upload = Upload::new(body, if door == Door::Socket { Duration::MAX } else { timeout });
    let role = tokens.role(door, &headers)?;
    let request = admit(&instance, door, role, &headers, &mut upload).await?;
    let turn = lanes.enter(&instance, &connection, &request.command).await?;

    let (queued, patience) = pace(&request.command, door, timeout);
    let (items, mut received) = mpsc::channel(queued);
    let mut download = Download::new(items, patience);
    let ran = tokio::task::spawn_blocking(move || {
        let _running = (turn, instance.commands.read_recursive());
        let mut sink = |channel, bytes: &[u8]| download.send(item(channel as u8, bytes)?);
        let mut input = BufReader::with_capacity(1 << 16, upload);
        Ending::from(instance.execute(
            &request,
            &mut input,
            &mut Out::new(request.format, &mut sink),
        ))
    });
    let output = stream::poll_fn(move |context| received.poll_recv(context)).map(Ok);
    let ending = stream::once(async { item(ENDING, &serde_json::to_vec(&ran.await?)?) });
    Ok(Body::from_stream(output.chain(ending)))
}

/// Reads the request, if its sender may make it.
async fn admit(
    instance: &Instance,
    door: Door,
    role: Role,
    headers: &HeaderMap,
    upload: &mut Upload,
) -> Result<Request, Refusal> {
    let settings = &instance.node.config.access;
    let foreign = || {
        let message = format!(
            "the service is zipper {VERSION}, and takes commands only from the same\n\
             hint: use that version, or restart the service with this one"
        );
        Refusal::new(StatusCode::BAD_REQUEST, message)
    };
    if headers.get(VERSION_HEADER).is_none_or(|version| version != VERSION) {
        return Err(foreign());
    }
    let line = tokio::time::timeout(settings.timeout.0, upload.line(LONGEST_REQUEST)).await;
    let line = line
        .map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the command did not come in time"))?
        .ok_or_else(|| {
            Refusal::new(StatusCode::BAD_REQUEST, "the command is cut short, or is over 1 MiB")
        })?;
    let mut request: Request = serde_json::from_slice(&line).map_err(|_| foreign())?;
    if role != Role::Admin && !request.command.is_plain_read() {
        let remedy = match settings.admin_token {
            Some(_) => "set ZIPPER_TOKEN to the service's `admin_token`",
            None => "the service has none yet; set `admin_token` under [access] and restart it",
        };
        let message = format!("this command needs the admin token\nhint: {remedy}");
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    if let Door::Tcp { peer } = door {
        request.user = format!("{} (from {peer})", request.user);
    }
    Ok(request)
}

/// How many items of output may queue, and how long the command waits once they have.
fn pace(command: &Command, door: Door, timeout: Duration) -> (usize, Patience) {
    match door {
        // It may print while it holds a lock that others need, so its few lines all fit.
        _ if !command.is_listing() => (256, Patience { at_once: timeout, in_all: timeout }),
        // The owner may be reading in a pager.
        Door::Socket => (4, Patience { at_once: Duration::MAX, in_all: Duration::MAX }),
        Door::Tcp { .. } => (4, Patience { at_once: timeout, in_all: timeout * TIMEOUTS_IN_ALL }),
    }
}

fn item(tag: u8, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut item = Vec::with_capacity(bytes.len() + 5);
    write_item(&mut item, tag, bytes).map(|()| item)
}

/// Gives running commands a while to end and to answer.
pub fn let_finish(instance: &Instance) {
    let waited = instance.commands.is_locked();
    let _idle = instance.commands.try_write_until(Instant::now() + Duration::from_secs(5));
    if waited {
        std::thread::sleep(Duration::from_millis(100));
    }
}
