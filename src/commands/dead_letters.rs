//! `zipper dead-letters`.

use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::{Call, ingest};
use crate::catalog::settings::Overrides;
use crate::decode::{Decoder, Redacted};
use crate::ingest::Exclusions;
use crate::model::record::{Chunk, Record};
use crate::proto::{DeadLetter, Origin, origin};
use crate::read::View;
use crate::store::keys;

#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeadLetters {
    /// List the parked records with their causes
    #[command(after_help = "Example:\n  zipper dead-letters list --format jsonl")]
    List,
    /// Print parked records, less the values of excluded columns
    #[command(after_help = "Example:\n  zipper dead-letters show 1")]
    Show {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<u64>,
    },
    /// Decode parked records again, and splice them in as late changes
    #[command(after_help = "Example:\n  zipper dead-letters retry --all --key id")]
    Retry {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Give parked records up. They stay in the deltas until those expire
    #[command(
        after_help = "Example:\n  zipper dead-letters discard 1 2 --reason \"test messages\""
    )]
    Discard {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        consent: super::Consent,
    },
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Which {
    /// Which ones, from `dead-letters list`
    #[arg(value_name = "ID", conflicts_with = "all")]
    ids: Vec<u64>,
    /// All of them, which is also the default
    #[arg(long)]
    all: bool,
}

impl DeadLetters {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        match self {
            // A letter may be older than its column's exclusion, so each is redacted again.
            DeadLetters::List => node.read(|view| {
                let exclusions = Exclusions::new(&node.config, view.catalog);
                each(view, &[], |id, mut letter| {
                    exclusions.redact_cause(&mut letter);
                    call.out.fields(&summary(id, &letter))
                })
            }),
            DeadLetters::Show { ids } => node.read(|view| {
                let exclusions = Exclusions::new(&node.config, view.catalog);
                let mut decoder = Decoder::new(&node.config)?;
                each(view, ids, |id, mut letter| {
                    exclusions.redact_cause(&mut letter);
                    if exclusions.redact(&mut decoder, &mut letter) == Redacted::Unreadable {
                        (letter.key, letter.value, letter.headers) = Default::default();
                        call.out.note(format!(
                            "note: the content of dead letter {id} is not shown: it cannot be \
                             decoded, so excluded columns cannot be told from the others"
                        ))?;
                    }
                    let headers = letter.headers.iter().map(|header| {
                        let value = header.value.as_deref().map(String::from_utf8_lossy);
                        format!("{}={}", header.name, value.unwrap_or_default())
                    });
                    let mut fields = summary(id, &letter);
                    fields.push(("headers", Field::list(headers)));
                    fields.extend(bytes(("key", "key_base64"), letter.key.as_deref()));
                    fields.extend(bytes(("value", "value_base64"), letter.value.as_deref()));
                    call.out.card(&fields)
                })
            }),
            DeadLetters::Retry { which, overrides } => {
                ingest::feed(call, "dead letters", overrides, |send| {
                    let mut chunk = Chunk::default();
                    node.read(|view| {
                        each(view, &which.ids, |id, letter| {
                            // They keep their order among themselves, but not their place in a partition.
                            let origin = Arc::new(Origin {
                                kind: origin::Kind::Retry.into(),
                                ..letter.origin
                            });
                            let (key, value) = (letter.key.as_deref(), letter.value.as_deref());
                            let (offset, timestamp, headers) =
                                (letter.offset, letter.timestamp, &letter.headers[..]);
                            chunk.push(Record {
                                origin: &origin,
                                offset,
                                timestamp,
                                key,
                                value,
                                headers,
                            });
                            chunk.retried.push(id);
                            if chunk.is_full() { send(std::mem::take(&mut chunk)) } else { Ok(()) }
                        })
                    })?;
                    if chunk.is_empty() { Ok(()) } else { send(chunk) }
                })
            }
            DeadLetters::Discard { which, consent } => {
                let mut retried = Vec::new();
                node.read(|view| {
                    each(view, &which.ids, |id, _| {
                        retried.push(id);
                        Ok(())
                    })
                })?;
                let (count, what) = (
                    retried.len() as u64,
                    crate::progress::counted(retried.len() as u64, "dead letter"),
                );
                if !call.confirm(consent, format!("Give up {what}?"))? {
                    return Ok(());
                }
                let entry = call.log_entry(
                    "dead-letters discard",
                    consent,
                    Vec::new(),
                    what.clone(),
                    &[("records", count)],
                );
                let operation =
                    Some(crate::proto::Operation { actions: Vec::new(), entry: Some(entry) });
                node.writer()?.commit_frame(crate::proto::Frame {
                    retried,
                    operation,
                    ..Default::default()
                })?;
                call.out.say(format!("Gave up {what}."))
            }
        }
    }
}

/// Visits these dead letters, or all if none are named, oldest first.
fn each(
    view: &View,
    ids: &[u64],
    mut visit: impl FnMut(u64, DeadLetter) -> Result<()>,
) -> Result<()> {
    if ids.is_empty() {
        return view.snapshot.each_numbered(keys::DEAD_LETTER, visit);
    }
    let get = |id: u64| {
        let letter = view.snapshot.get::<DeadLetter>(&keys::numbered(keys::DEAD_LETTER, id))?;
        letter.with_context(|| {
            format!("there is no dead letter {id}\nhint: `zipper dead-letters list` shows them")
        })
    };
    let ids = std::collections::BTreeSet::from_iter(ids);
    ids.iter().try_for_each(|&&id| get(id).map(drop))?;
    ids.into_iter().try_for_each(|&id| visit(id, get(id)?))
}

fn summary(id: u64, letter: &DeadLetter) -> Vec<(&'static str, Field)> {
    vec![
        ("id", id.into()),
        ("parked", Field::clock(letter.parked)),
        ("topic", letter.origin.topic.as_str().into()),
        (
            "partition",
            Some(i64::from(letter.origin.partition)).filter(|&partition| partition >= 0).into(),
        ),
        ("offset", letter.offset.into()),
        ("table", letter.table.clone().into()),
        ("cause", letter.cause.as_str().into()),
    ]
}

/// Bytes as text if they are text, and otherwise in base64.
fn bytes(
    (text, base64): (&'static str, &'static str),
    bytes: Option<&[u8]>,
) -> [(&'static str, Field); 2] {
    let as_text = bytes.and_then(|bytes| str::from_utf8(bytes).ok());
    let as_base64 = bytes.filter(|_| as_text.is_none()).map(|bytes| BASE64_STANDARD.encode(bytes));
    [(text, as_text.into()), (base64, as_base64.into())]
}
