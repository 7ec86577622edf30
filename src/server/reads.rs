//! The GET routes. Each is a command whose parameters are its flags, and whose result is gathered
//! whole before it is sent, so that no client can keep it waiting.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use clap::{FromArgMatches, Subcommand};
use serde::Deserialize;
use serde_json::json;

use super::access::Tokens;
use super::connections::Connection;
use super::lanes::Lanes;
use super::refusal::Refusal;
use crate::commands::out::{Channel, Format, Out};
use crate::commands::{Command, Request};
use crate::error::{Incomplete, is_damage};
use crate::model::time::{Moment, Zone};
use crate::service::Instance;

const LARGEST_ANSWER: usize = 4 << 20;

pub fn routes() -> Router<Arc<Instance>> {
    Router::new()
        .route("/api/{view}", get(read))
        .route("/api/tables/{table}/{view}", get(read))
        .route("/api/tables/{table}/span", get(span))
}

#[derive(Deserialize)]
struct Route {
    table: Option<String>,
    view: String,
}

fn zone_of(instance: &Instance, table: &str) -> Result<Zone, Refusal> {
    let zone = instance.node.catalog().table(table).map(|state| state.reading().zone.clone());
    zone.map_err(|error| Refusal::new(StatusCode::NOT_FOUND, format!("{error:#}")))
}

fn bad(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

fn unknown(name: &str, known: &[&str]) -> Refusal {
    bad(format!("unknown parameter `{name}`\nhint: this route takes {}", known.join(", ")))
}

/// The instants that a command would take `from` and `to` for, so that no client parses a time.
async fn span(
    State(instance): State<Arc<Instance>>,
    Extension(tokens): Extension<Arc<Tokens>>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    Path(table): Path<String>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    tokens.role(connection.door, &headers)?;
    let (zone, mut from, mut to) = (zone_of(&instance, &table)?, None, None);
    for (name, text) in &parameters {
        let moment = || text.parse::<Moment>().map_err(|error| bad(format!("{error:#}")));
        match name.as_str() {
            "from" => from = Some(moment()?.start(&zone)),
            "to" => to = Some(moment()?.end(&zone)),
            _ => return Err(unknown(name, &["from", "to"])),
        }
    }
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(bad("the span starts after it ends"));
    }
    let [from, to] = [from, to].map(|time| time.map(|time| zone.show(time)));
    let rows = json!({"from": from, "to": to}).to_string().into_bytes();
    Ok(Answer { rows, ..Answer::default() }.into_response())
}

async fn read(
    State(instance): State<Arc<Instance>>,
    Extension(tokens): Extension<Arc<Tokens>>,
    Extension(lanes): Extension<Lanes>,
    Extension(connection): Extension<Connection>,
    headers: HeaderMap,
    Path(Route { table, view }): Path<Route>,
    Query(parameters): Query<Vec<(String, String)>>,
) -> Result<Response, Refusal> {
    tokens.role(connection.door, &headers)?;
    let (command, limit) = command((table.as_deref(), &view), &parameters)?;
    table.map(|table| zone_of(&instance, &table)).transpose()?;
    let turn = lanes.enter(&instance, &connection, &command).await?;
    let deadline = Instant::now() + instance.node.config.access.timeout.0;
    let running = tokio::task::spawn_blocking(move || {
        let _running = (turn, instance.commands.read_recursive());
        let mut answer = Answer { limit, ..Answer::default() };
        let mut sink = |channel, bytes: &[u8]| match Instant::now() < deadline {
            true => answer.take(channel, bytes),
            false => Err(io::ErrorKind::TimedOut.into()),
        };
        let request = Request { command, format: Format::Jsonl, user: String::new() };
        let done =
            instance.execute(&request, &mut io::empty(), &mut Out::new(request.format, &mut sink));
        done.or_else(|error| if answer.truncated { Ok(()) } else { Err(error) }).map(|()| answer)
    });
    match tokio::time::timeout_at(deadline.into(), running).await {
        Ok(Ok(Ok(answer))) => Ok(answer.into_response()),
        Ok(Ok(Err(error))) if Instant::now() < deadline => {
            let is_ours = is_damage(&error) || error.is::<io::Error>();
            let status = match is_ours {
                true => StatusCode::INTERNAL_SERVER_ERROR,
                false if error.is::<Incomplete>() => StatusCode::SERVICE_UNAVAILABLE,
                false => StatusCode::BAD_REQUEST,
            };
            Err(Refusal::new(status, format!("{error:#}")))
        }
        Ok(Err(_)) => Err(Refusal::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the command panicked: please report this as a bug",
        )),
        _ => Err(Refusal::new(
            StatusCode::GATEWAY_TIMEOUT,
            "the answer took longer than access.timeout\nhint: ask for less, or use the command line",
        )),
    }
}

/// The command that a view of a table or of the service stands for, and the most rows to return.
fn command(
    path: (Option<&str>, &str),
    parameters: &[(String, String)],
) -> Result<(Command, usize), Refusal> {
    let (before, flags, after): (&[&str], &[&str], &[&str]) = match path {
        (None, "status") => (&["status"], &[], &[]),
        (None, "log") => (&["log"], &[], &[]),
        (None, "revert-plan") => (&["revert", "--dry-run"], &["transaction", "from", "to"], &[]),
        (Some(table), "versions") => {
            (&["query"], &["key", "as_of", "grain", "where", "columns"], &["--", table])
        }
        (Some(table), "diff") => (&["diff"], &["from", "to"], &["--", table]),
        (Some(table), "changes") => {
            (&["changes"], &["key", "from", "to", "by", "largest", "samples"], &["--", table])
        }
        (Some(table), "revert-plan") => {
            (&["revert", "--dry-run"], &["from", "to", "column", "where"], &["--", table])
        }
        (Some(table), "rewind-plan") => {
            (&["rewind", "--dry-run"], &["to"], &[&format!("--table={table}")])
        }
        _ => {
            let views = "the service has `status`, `log` and `revert-plan`; a table has \
                         `versions`, `diff`, `changes`, `revert-plan`, `rewind-plan` and `span`";
            return Err(Refusal::new(StatusCode::NOT_FOUND, views));
        }
    };
    let mut words: Vec<String> = before.iter().map(|&word| word.into()).collect();
    let mut limit = usize::MAX;
    for (name, value) in parameters {
        if name == "limit" {
            limit = value.parse().map_err(|_| bad("`limit` is not a whole number"))?;
        } else if flags.contains(&name.as_str()) {
            words.push(format!("--{}={value}", name.replace('_', "-")));
        } else {
            return Err(unknown(name, &[flags, &["limit"]].concat()));
        }
    }
    words.extend(after.iter().map(|&word| word.into()));
    let parser = Command::augment_subcommands(clap::Command::new("zipper").no_binary_name(true));
    let parsed = parser.try_get_matches_from(words).and_then(|it| Command::from_arg_matches(&it));
    parsed.map(|command| (command, limit)).map_err(|error| {
        let whole = error.source().map_or(error.to_string(), ToString::to_string);
        let cause = whole.split("\n\n").next().unwrap_or("").trim_start_matches("error: ");
        bad(cause.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

#[derive(Default)]
struct Answer {
    /// JSON objects, with commas between them.
    rows: Vec<u8>,
    notes: Vec<String>,
    /// How many more rows are wanted.
    limit: usize,
    truncated: bool,
}

impl Answer {
    /// Fails, and so stops the command, at the first row that does not fit.
    fn take(&mut self, channel: Channel, bytes: &[u8]) -> io::Result<()> {
        if channel == Channel::Notes {
            // The others tell of progress.
            let note = String::from_utf8_lossy(bytes);
            let lasting = note.strip_prefix("note: ").or(note.strip_prefix("warning: "));
            self.notes.extend(lasting.map(|text| text.trim_end().into()));
            return Ok(());
        }
        for row in bytes.split(|&byte| byte == b'\n').filter(|row| !row.is_empty()) {
            self.truncated |= self.limit == 0 || self.rows.len() + row.len() >= LARGEST_ANSWER;
            if self.truncated {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.rows.extend((!self.rows.is_empty()).then_some(b','));
            self.rows.extend_from_slice(row);
            self.limit -= 1;
        }
        Ok(())
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        let (notes, truncated) = (serde_json::Value::from(self.notes), self.truncated);
        let end = format!("],\"notes\":{notes},\"truncated\":{truncated}}}\n");
        let body = [b"{\"rows\":[", &self.rows[..], end.as_bytes()].concat();
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}
