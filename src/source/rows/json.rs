//! The rows of JSON lines.
//!
//! Spark and Hive leave out a member that is null, so a member that a row lacks is NULL. Were it
//! "not sent", a value that had been cleared would live on. The members are gathered in a pass of
//! their own, so that what a row means does not depend on the rows before it.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::parts::PartSink;
use super::sink::{MAX_COLUMNS, column};
use super::text::Text;
use crate::model::cell::{Cell, Token};
use crate::model::excerpt::excerpt;
use crate::model::record::MAX_RECORD_BYTES;
use crate::source::documents::Documents;

/// As for a message. MySQL's own JSON stops at 100.
const MAX_DEPTH: usize = 128;

/// Whether text starts as an object or an array of objects does.
pub fn starts(head: &[u8]) -> bool {
    let Some((first, rest)) = head.trim_ascii_start().split_first() else { return false };
    matches!(
        (first, rest.trim_ascii_start()),
        (b'{', [b'"' | b'}', ..]) | (b'[', [b'{' | b']', ..])
    )
}

/// The names of the members, in order of first appearance.
#[derive(Default)]
pub struct Members {
    names: Vec<String>,
    /// By name in lower case.
    places: HashMap<String, usize>,
}

impl Members {
    pub fn survey(&mut self, text: Text) -> Result<()> {
        let name = text.name.clone();
        objects(text, |line, object| {
            for (guess, (member, _)) in object.iter().enumerate() {
                if self.place(&member.0, guess).is_none() {
                    ensure!(
                        self.names.len() < MAX_COLUMNS && member.0.len() <= 1024,
                        "{name}, line {line}: {} cannot be a column: a table has at most \
                         {MAX_COLUMNS}, with names of at most 1024 bytes",
                        excerpt(&*member.0)
                    );
                    self.places.insert(member.0.to_lowercase(), self.names.len());
                    self.names.push(member.0.to_string());
                }
            }
            Ok(())
        })
    }

    fn place(&self, name: &str, guess: usize) -> Option<usize> {
        if self.names.get(guess).is_some_and(|known| known == name) {
            return Some(guess);
        }
        self.places.get(&name.to_lowercase()).copied()
    }
}

pub fn read(text: Text, members: &Members, sink: &mut PartSink) -> Result<()> {
    let name = sink.name();
    sink.columns(name, members.names.iter().map(|name| column(name, None)).collect())?;
    objects(text, |line, object| {
        let mut values = vec![None; members.names.len()];
        for (guess, (Str(member), value)) in object.iter().enumerate() {
            let Some(place) = members.place(member, guess) else {
                bail!("{name} changed while it was being read\nhint: wait for the export to finish")
            };
            let value = spell(value.get()).map_err(|error| {
                anyhow!("{name}, line {line}: {} is not valid text: {error}", excerpt(&**member))
            })?;
            ensure!(
                values[place].replace(value).is_none(),
                "{name}, line {line}: two members are named {}\nhint: rename or remove one of them",
                excerpt(&**member)
            );
        }
        let cells = values.iter().map(|value| match value {
            Some((token, text)) => Cell::new(*token, text.as_bytes()),
            None => Cell::NULL,
        });
        sink.row(line, &mut cells.collect())
    })
}

fn spell(json: &str) -> serde_json::Result<(Token, Cow<'_, str>)> {
    Ok(match json.as_bytes().first() {
        Some(b'"') => (Token::Text, serde_json::from_str::<Str>(json)?.0),
        Some(b'{' | b'[') => (Token::Nested, json.into()),
        Some(b'n') => (Token::Null, "".into()),
        Some(b't') => (Token::Number, "1".into()),
        Some(b'f') => (Token::Number, "0".into()),
        _ => (Token::Number, json.into()),
    })
}

/// How many arrays and objects lie within each other in valid JSON.
fn depth(json: &str) -> usize {
    if !json.starts_with(['{', '[']) {
        return 0;
    }
    let (mut bytes, mut quoted, mut open, mut most) = (json.bytes(), false, 0, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => (open, most) = (open + 1, most.max(open + 1)),
            b'}' | b']' if !quoted => open -= 1,
            _ => {}
        }
    }
    most
}

fn objects(text: Text, mut each: impl FnMut(u64, &[Member]) -> Result<()>) -> Result<()> {
    let name = text.name.clone();
    let mut parse = |line: u64, document: &[u8]| {
        ensure!(
            document.len() <= MAX_RECORD_BYTES,
            "{name}, line {line}: the row is over the limit of {} MiB",
            MAX_RECORD_BYTES >> 20
        );
        match serde_json::from_slice::<Object>(document) {
            Ok(object) => {
                match object.0.iter().find(|(_, value)| depth(value.get()) >= MAX_DEPTH) {
                    Some((Str(member), _)) => bail!(
                        "{name}, line {line}: in {} the row is nested over {MAX_DEPTH} deep\n\
                     hint: write that value as a string, or leave it out",
                        excerpt(&**member)
                    ),
                    None => each(line, &object.0),
                }
            }
            Err(error) => {
                let cause = error.to_string();
                let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
                let cause = if error.is_data() { "it is another kind of value" } else { cause };
                bail!(
                    "{name}, line {}: {} is not a whole JSON object: {cause}\n\
                     hint: write one object for each row, and check that the file is complete",
                    line + error.line().saturating_sub(1) as u64,
                    excerpt(document)
                )
            }
        }
    };
    let mut documents = Documents::default();
    text.lines().for_each(|line| documents.line(line, &mut parse))?;
    documents.finish(&name, &mut parse)
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

type Member<'a> = (Str<'a>, &'a RawValue);

/// Unlike a map, it keeps a repeated name.
struct Object<'a>(Vec<Member<'a>>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            // One more than the limit is enough to have the row refused.
            if self.0.len() <= MAX_COLUMNS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}
