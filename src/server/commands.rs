//! Runs a command for a client.
//!
//! The request's body is one line of JSON, and then the command's input. The response is a series
//! of items, each a tag, a length and bytes: results, notes, and last of all the ending.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::State;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::app::out::Out;
use crate::app::row_stream::write_item;
use crate::app::{App, Request};
use crate::fault::{Relayed, Unconfirmed, exit_status};

pub const ROUTE: &str = "/api/command";
pub const ENDING: u8 = 3;
const LONGEST_REQUEST: u64 = 1 << 20;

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

pub async fn execute(State(app): State<Arc<App>>, body: Body) -> Body {
    let input =
        SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let (items, mut received) = tokio::sync::mpsc::channel::<Vec<u8>>(4);
    tokio::task::spawn_blocking(move || {
        let _running = app.commands.read_recursive();
        let mut input = BufReader::with_capacity(1 << 16, input);
        let send = |tag: u8, bytes: &[u8]| {
            let mut item = Vec::with_capacity(bytes.len() + 5);
            write_item(&mut item, tag, bytes)?;
            items.blocking_send(item).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
        };
        let mut run = || {
            let mut line = Vec::new();
            input.by_ref().take(LONGEST_REQUEST).read_until(b'\n', &mut line)?;
            let request: Request = serde_json::from_slice(&line)
                .context("`zipper run` does not understand the command; is it another version?")?;
            app.execute(
                &request,
                &mut input,
                &mut Out::new(request.format, &mut |channel, bytes| send(channel as u8, bytes)),
            )
        };
        let ending = serde_json::to_vec(&Ending::from(run())).unwrap_or_default();
        let _ = send(ENDING, &ending);
    });
    Body::from_stream(futures_util::stream::poll_fn(move |context| {
        received.poll_recv(context).map(|item| item.map(io::Result::Ok))
    }))
}

/// Gives running commands a while to end and to answer.
pub fn let_finish(app: &App, patience: Duration) {
    let waited = app.commands.is_locked();
    let _idle = app.commands.try_write_until(Instant::now() + patience);
    if waited {
        std::thread::sleep(Duration::from_millis(100));
    }
}
