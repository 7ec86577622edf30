//! One pass over a JSON record, before it is known who wrote it.
//!
//! No tree is built. The pass notes where the members that some producer gives a meaning to lie,
//! and where each column of each row image lies. The producers' modules read those notes.

mod fields;
mod known;
mod names;
mod patterns;
mod scan;
mod tokens;

use std::ops::Range;

pub use fields::Field;
pub use known::Known;
pub use patterns::Patterns;

use super::Failure;
use crate::model::cell::{Cell, Token};
pub use crate::model::spelling::digits::whole_number;
use crate::proto::Gtid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Missing,
    Null,
    True,
    False,
    Number,
    Text,
    Object,
    Array,
}

/// Places from this one on are in `Notes::kept`. No record is that long.
const KEPT: u32 = 1 << 30;

/// A value or a name.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Item {
    pub form: Form,
    start: u32,
    end: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// As written, with any escapes.
    pub name: Item,
    pub value: Item,
}

/// The members that hold rows.
#[derive(Clone, Copy)]
pub enum Image {
    Before,
    After,
    Data,
    Old,
}

/// What a pass found. The buffers are kept from record to record.
#[derive(Clone)]
pub struct Notes {
    /// The record's own form, or its payload's if it is wrapped.
    form: Form,
    fields: [Item; Field::COUNT],
    /// The members of the record, and of its payload.
    outer: Vec<Member>,
    payload: Option<Range<usize>>,
    /// The members of all rows.
    columns: Vec<Member>,
    rows: Vec<Range<u32>>,
    images: [Range<usize>; 4],
    key_names: Vec<Item>,
    /// Names the text of `schema` or `mysqlType` among those that are known.
    types: u64,
    /// It has metadata that the flattening transform added.
    flattened: bool,
    dated_by_header: bool,
    moves_key: bool,
    /// Two rows of one edition have the same names, as far as both go.
    edition: Option<u64>,
    /// Text that the record does not hold as it stands.
    kept: Vec<u8>,
    names: names::Names,
}

impl Default for Notes {
    fn default() -> Self {
        Notes {
            form: Form::Missing,
            fields: [Item::default(); Field::COUNT],
            outer: Vec::new(),
            payload: None,
            columns: Vec::new(),
            rows: Vec::new(),
            images: Default::default(),
            key_names: Vec::new(),
            types: 0,
            flattened: false,
            dated_by_header: false,
            moves_key: false,
            edition: None,
            kept: Vec::new(),
            names: Default::default(),
        }
    }
}

impl Notes {
    fn clear(&mut self) {
        const KEPT_BYTES: usize = 4 << 20;
        let members = self.columns.capacity() + self.rows.capacity() + self.key_names.capacity();
        if members * size_of::<Member>() + self.kept.capacity() > KEPT_BYTES {
            *self = Notes::default();
        }
        self.fields.fill(Item::default());
        self.outer.clear();
        self.columns.clear();
        self.rows.clear();
        self.key_names.clear();
        self.kept.clear();
        (self.payload, self.images, self.types) = Default::default();
        (self.flattened, self.dated_by_header, self.moves_key) = (false, false, false);
    }

    fn keep(&mut self, text: &[u8]) -> Item {
        let start = self.kept.len();
        self.kept.extend_from_slice(text);
        Item::kept(start..self.kept.len())
    }
}

impl Item {
    fn kept(Range { start, end }: Range<usize>) -> Item {
        Item { form: Form::Text, start: KEPT + start as u32, end: KEPT + end as u32 }
    }
}

/// A record's key or value with its notes.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    bytes: &'a [u8],
    notes: &'a Notes,
}

impl<'a> Message<'a> {
    pub fn form(self) -> Form {
        self.notes.form
    }

    pub fn is_flattened(self) -> bool {
        self.notes.flattened
    }

    pub fn is_dated_by_header(self) -> bool {
        self.notes.dated_by_header
    }

    /// Whether Debezium's headers call it one half of an update of the key.
    pub fn moves_key(self) -> bool {
        self.notes.moves_key
    }

    #[inline(always)]
    pub fn bytes(self, item: Item) -> &'a [u8] {
        let (start, end) = (item.start as usize, item.end as usize);
        match self.bytes.get(start..end) {
            Some(bytes) => bytes,
            None => &self.notes.kept[start - KEPT as usize..end - KEPT as usize],
        }
    }

    #[inline(always)]
    pub fn cell(self, item: Item) -> Cell<'a> {
        match item.form {
            Form::Missing => Cell::ABSENT,
            Form::Null => Cell::NULL,
            Form::True => Cell::number("1"),
            Form::False => Cell::number("0"),
            Form::Number => Cell::new(Token::Number, self.bytes(item)),
            Form::Text => Cell::new(Token::Text, self.bytes(item)),
            Form::Object | Form::Array => Cell::new(Token::Nested, self.bytes(item)),
        }
    }

    #[inline]
    pub fn form_of(self, field: Field) -> Form {
        self.notes.fields[field as usize].form
    }

    /// Whether the member is there and is not null.
    #[inline]
    pub fn has(self, field: Field) -> bool {
        !matches!(self.form_of(field), Form::Missing | Form::Null)
    }

    /// A string's text, or another value as it was written. Empty if it is missing or null.
    #[inline]
    pub fn raw(self, field: Field) -> &'a [u8] {
        if self.has(field) { self.bytes(self.notes.fields[field as usize]) } else { b"" }
    }

    pub fn gtid(self) -> Option<Gtid> {
        Gtid::parse(self.text(Field::Gtid)).map(|(gtid, _)| gtid)
    }

    #[inline]
    pub fn text(self, field: Field) -> &'a str {
        if self.has(field) { str::from_utf8(self.raw(field)).unwrap_or("") } else { "" }
    }

    #[inline]
    pub fn number(self, field: Field) -> Option<u64> {
        whole_number(self.raw(field))
    }

    /// The members of the record, or of its payload if it is wrapped.
    pub fn members(self) -> &'a [Member] {
        self.notes.payload.clone().map_or(&self.notes.outer, |range| &self.notes.outer[range])
    }

    /// For members that are to be columns. One named like `data` was scanned as a producer's part,
    /// whose names and unused strings are not checked.
    pub fn require_utf8(self, members: &[Member]) -> Result<(), Failure> {
        let values = members.iter().map(|member| member.value);
        let mut nested = values.filter(|value| matches!(value.form, Form::Object | Form::Array));
        match nested.find(|&value| str::from_utf8(self.bytes(value)).is_err()) {
            None => Ok(()),
            Some(Item { start, .. }) => Err(Failure::Park(format!(
                "not valid JSON: expected UTF-8 in the value at byte {start}"
            ))),
        }
    }

    #[inline]
    pub fn rows(self, image: Image) -> impl ExactSizeIterator<Item = &'a [Member]> + Clone {
        let rows = &self.notes.rows[self.notes.images[image as usize].clone()];
        rows.iter().map(move |row| &self.notes.columns[row.start as usize..row.end as usize])
    }

    #[inline]
    pub fn row(self, image: Image) -> Option<&'a [Member]> {
        self.rows(image).next()
    }

    /// A number that rows of one length share only if they have the same names.
    #[inline]
    pub fn names_of(self, row: &[Member]) -> Option<u64> {
        let is_scanned = self.notes.columns.as_ptr_range().contains(&row.as_ptr());
        self.notes.edition.filter(|_| is_scanned)
    }

    /// What `pkNames` or `primary_key_columns` lists.
    pub fn key_names(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        self.notes.key_names.iter().map(move |&name| self.bytes(name))
    }

    /// The JSON that describes the columns' types, after a number that stands for that text.
    pub fn types(self, field: Field) -> Option<(u64, &'a [u8])> {
        (self.form_of(field) == Form::Object).then(|| (self.notes.types, self.raw(field)))
    }
}

/// A member's name, from the way it was written.
pub fn unescape(name: &[u8]) -> Option<String> {
    serde_json::from_slice(&[b"\"", name, b"\""].concat()).ok()
}
