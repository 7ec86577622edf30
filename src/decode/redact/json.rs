//! Finds the columns in each producer's JSON. Every other byte stays, since a column may share its
//! name with a part of the envelope, or with a member inside another column's document.

use super::Secrets;
use super::members::{Member, blank, members};
use crate::decode::debezium::{self, flattened};
use crate::decode::json::{Field, Form, Known, Message, Notes};
use crate::decode::rows;
use crate::model::cell::{Cell, Token};
use crate::model::record::Record;

const IMAGES: [&str; 4] = ["before", "after", "data", "old"];
const ROW_TYPES: [&str; 5] = ["insert", "update", "delete", "init", "row"];

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// The rows lie in `IMAGES`.
    Envelope,
    Flattened,
    /// No retry can apply it, so any member may go.
    Unknown,
}

/// What a message says of itself.
struct Outline {
    format: Format,
    source: Option<String>,
    key: Vec<String>,
    is_wrapped: bool,
    is_ddl: bool,
}

impl Outline {
    const UNKNOWN: Outline = Outline {
        format: Format::Unknown,
        source: None,
        key: Vec::new(),
        is_wrapped: false,
        is_ddl: false,
    };

    fn of(topic: &str, message: Message) -> Outline {
        let names = |database, table| Some((message.raw(database), message.raw(table)));
        let (format, names) = if flattened::recognises(message) {
            (Format::Flattened, flattened::table(topic, message).ok())
        } else if debezium::recognises(message) {
            (Format::Envelope, names(Field::SourceDb, Field::SourceTable))
        } else if message.has(Field::IsDdl)
            || message.has(Field::Type) && message.has(Field::Database)
        {
            (Format::Envelope, names(Field::Database, Field::Table))
        } else {
            return Outline::UNKNOWN;
        };
        let is_row = ROW_TYPES.iter().any(|it| message.text(Field::Type).eq_ignore_ascii_case(it));
        Outline {
            format,
            source: names.and_then(|(database, table)| rows::source(database, table).ok()),
            key: message.key_names().map(|name| String::from_utf8_lossy(name).into()).collect(),
            is_wrapped: message.form_of(Field::Payload) == Form::Object,
            is_ddl: !is_row && !message.has(Field::Data),
        }
    }
}

/// The record's key and value.
pub fn redact(record: &Record, secrets: &dyn Secrets) -> (Option<Vec<u8>>, Option<Vec<u8>>) {
    let text = record.value.filter(|value| !value.is_empty()).unwrap_or(b"null");
    let mut notes = Notes::default();
    let message = notes.read(text, record.headers, &mut Known::new(0));
    // Broken JSON must stay broken, or a retry would apply it with other tables' columns blanked.
    let filler = if message.is_ok() { "null" } else { "<excluded>" };
    let outline = message.map_or(Outline::UNKNOWN, |it| Outline::of(&record.origin.topic, it));
    let value = Value { text, members: members(text), outline };
    let key = record.key.map(Key::new).filter(|key| !key.columns().is_empty());

    let in_key = key.iter().flat_map(Key::columns).map(|(name, _)| name.to_owned());
    let named: Vec<String> = value.outline.key.iter().cloned().chain(in_key).collect();
    let in_rows = value.members.iter().filter(|member| value.is_column(member));
    let mut columns: Vec<String> = in_rows.map(|member| member.name.clone()).collect();
    columns.extend(named.iter().cloned());
    columns.sort_unstable();
    columns.dedup();
    let hidden = secrets.among(value.outline.source.as_deref(), &columns, &named);

    let in_place = |name: &str, sent: &[u8]| {
        let source = value.outline.source.as_deref()?;
        stand_in(sent, |cell| secrets.stand_in(source, name, cell))
    };
    // A key that names no column is of no use to a retry, and may be a column's bare value.
    let key = key.map(|key| {
        let gone = key.columns().into_iter().filter(|(name, _)| hidden.iter().any(|it| it == name));
        let filled = |name, it: &Member| in_place(name, &key.text[it.value.clone()]);
        blank(key.text, gone.map(|(name, it)| (it, filled(name, it).unwrap_or("null".into()))))
    });
    let gone = value.members.iter().filter_map(|member| {
        let is_hidden = value.is_column(member) && hidden.contains(&member.name);
        let own = is_hidden.then(|| in_place(&member.name, &text[member.value.clone()])).flatten();
        (is_hidden || value.repeats_values(member) || value.wraps_secret(member, secrets))
            .then(|| (member, own.unwrap_or(filler.into())))
    });
    (key, record.value.map(|sent| if sent.is_empty() { Vec::new() } else { blank(text, gone) }))
}

/// As JSON, what `replace` gives for a value.
fn stand_in(sent: &[u8], replace: impl FnOnce(Cell) -> Option<String>) -> Option<String> {
    let string: Option<String> = serde_json::from_slice(sent).ok();
    let cell = match (sent, &string) {
        (_, Some(text)) => Cell::text(text),
        (b"null", _) => return None,
        (b"true", _) => Cell::number("1"),
        (b"false", _) => Cell::number("0"),
        ([b'{' | b'[', ..], _) => Cell::new(Token::Nested, sent),
        _ => Cell::new(Token::Number, sent),
    };
    replace(cell).map(|text| format!("{text:?}"))
}

struct Value<'a> {
    text: &'a [u8],
    members: Vec<Member>,
    outline: Outline,
}

impl Value<'_> {
    fn parent(&self, member: &Member) -> Option<&Member> {
        member.parent.map(|parent| &self.members[parent])
    }

    /// Whether it is a member of the message itself, or of its payload.
    fn is_outer(&self, member: &Member) -> bool {
        self.parent(member).is_none_or(|it| it.name == "payload" && it.parent.is_none())
    }

    fn lies_in(&self, member: &Member, parts: &[&str]) -> bool {
        self.parent(member).is_some_and(|it| parts.contains(&&*it.name) && self.is_outer(it))
    }

    fn is_column(&self, member: &Member) -> bool {
        match self.outline.format {
            Format::Envelope => self.lies_in(member, &IMAGES),
            Format::Flattened => {
                self.is_outer(member)
                    && member.parent.is_some() == self.outline.is_wrapped
                    && Field::flattened(member.name.as_bytes()).is_none()
            }
            Format::Unknown => true,
        }
    }

    /// The statement behind a row may quote any table's values. Maxwell also lists the key's.
    fn repeats_values(&self, member: &Member) -> bool {
        let is_sql = match &*member.name {
            "__query" | "__source_query" => return self.is_outer(member),
            "query" | "primary_key" => true,
            "sql" => !self.outline.is_ddl,
            _ => false,
        };
        is_sql
            && match self.outline.format {
                Format::Envelope => self.is_outer(member) || self.lies_in(member, &["source"]),
                Format::Flattened => false,
                Format::Unknown => true,
            }
    }

    /// Whether it is a row or a whole message that some tool has written as a string.
    fn wraps_secret(&self, member: &Member, secrets: &dyn Secrets) -> bool {
        let is_image = IMAGES.contains(&&*member.name) && self.is_outer(member);
        let format = self.outline.format;
        let Some(string) = self.text[member.value.clone()].strip_prefix(b"\"") else {
            return false;
        };
        if !(format == Format::Unknown || (format == Format::Envelope && is_image)) {
            return false;
        }
        let inner = String::from_utf8_lossy(string).replace("\\\"", "\"");
        let names = Vec::from_iter(members(inner.as_bytes()).into_iter().map(|it| it.name));
        !names.is_empty() && !secrets.among(None, &names, &[]).is_empty()
    }
}

struct Key<'a> {
    text: &'a [u8],
    members: Vec<Member>,
}

impl<'a> Key<'a> {
    fn new(text: &'a [u8]) -> Self {
        Key { text, members: members(text) }
    }

    /// Debezium's are its members or its payload's. Maxwell's start with `pk.`, or lie in an array.
    fn columns(&self) -> Vec<(&str, &Member)> {
        let is_outer = |name: &str, it: &Member| it.parent.is_none() && it.name == name;
        let is_object = |it: &Member| self.text[it.value.clone()].starts_with(b"{");
        let has_schema = self.members.iter().any(|it| is_outer("schema", it) && is_object(it));
        let payload = self.members.iter().position(|it| is_outer("payload", it) && is_object(it));
        let columns = self.members.iter().filter(|it| it.parent == payload);
        let columns = columns.filter(|_| payload.is_some() || !has_schema);
        let is_maxwells = self.members.iter().any(|it| it.name.starts_with("pk."));
        let prefix = if is_maxwells { "pk." } else { "" };
        columns.filter_map(|it| Some((it.name.strip_prefix(prefix)?, it))).collect()
    }
}
