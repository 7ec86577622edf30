//! The pass itself.

use std::ops::Range;

use super::names::Sort;
use super::tokens::{Fault, Scanned, Tokens};
use super::{Field, Form, Image, Item, Known, Member, Message, Notes};
use crate::decode::Failure;
use crate::proto::Header;

const MAX_DEPTH: usize = 128;
/// Twice the columns that MySQL allows a table.
const MAX_MEMBERS: usize = 8192;

struct Scanner<'a> {
    json: Tokens<'a>,
    notes: &'a mut Notes,
    known: &'a mut Known,
    /// Only if they are wanted.
    scalars: Option<Vec<Scalar>>,
}

/// A value that could be any other string, number or word without changing the rest of the notes.
pub struct Scalar {
    pub place: Range<usize>,
    pub item: Item,
    /// Its place among the members of all rows.
    pub column: Option<u32>,
}

fn moves_key(header: &Header) -> bool {
    matches!(&*header.name, "__debezium.newkey" | "__debezium.oldkey")
}

pub fn has_meaning(header: &Header) -> bool {
    moves_key(header) || Field::flattened(header.name.as_bytes()).is_some()
}

impl Notes {
    pub fn read<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &[Header],
        known: &mut Known,
    ) -> Result<Message<'a>, Failure> {
        scan(bytes, self, known, None)?;
        for header in headers {
            self.moves_key |= moves_key(header);
            let Some(field) = Field::flattened(header.name.as_bytes()) else { continue };
            let Some(value) = header.value.as_deref().and_then(|v| str::from_utf8(v).ok()) else {
                continue;
            };
            self.flattened = true;
            self.dated_by_header |= matches!(field, Field::SourceMs | Field::SourceUs);
            // A JSON header converter quotes strings, and the default one does not.
            self.fields[field as usize] = self.keep(value.trim_matches('"').as_bytes());
        }
        Ok(Message { bytes, notes: self })
    }

    /// Reads a record, and returns those in their order.
    pub(super) fn scalars(&mut self, bytes: &[u8], known: &mut Known) -> Option<Vec<Scalar>> {
        scan(bytes, self, known, Some(Vec::new())).ok()?
    }
}

fn scan(
    bytes: &[u8],
    notes: &mut Notes,
    known: &mut Known,
    scalars: Option<Vec<Scalar>>,
) -> Result<Option<Vec<Scalar>>, Failure> {
    notes.clear();
    let mut scanner = Scanner { json: Tokens { bytes, at: 0 }, notes, known, scalars };
    let outcome = scanner.record();
    scanner.notes.edition = scanner.notes.names.end_record();
    outcome.map(|()| scanner.scalars).map_err(|fault| Failure::Park(fault.0))
}

#[cold]
fn too_wide() -> Box<Fault> {
    Box::new(Fault(format!("a row or a list of names has over {MAX_MEMBERS} members")))
}

// Each method starts at its value's first byte, which is `peek`.
impl Scanner<'_> {
    #[inline]
    fn since(&self, start: usize, form: Form) -> Item {
        Item { form, start: start as u32, end: self.json.at as u32 }
    }

    fn record(&mut self) -> Scanned {
        self.notes.form = match self.json.peek() {
            b'{' => {
                self.envelope(1)?;
                let payload = self.notes.fields[Field::Payload as usize].form;
                let schema = self.notes.fields[Field::Schema as usize].form;
                let wrapper = self.notes.outer.len() == 1 + usize::from(schema != Form::Missing);
                if wrapper && payload == Form::Null { payload } else { Form::Object }
            }
            b'[' => self.array_key()?,
            peek => self.value(peek, 0)?.form,
        };
        self.json.finish()
    }

    #[inline(always)]
    fn object(
        &mut self,
        sort: Sort,
        mut member: impl FnMut(&mut Self, Item, Option<Field>, u8) -> Scanned,
    ) -> Scanned<Item> {
        let most = if matches!(sort, Sort::Other) { usize::MAX } else { MAX_MEMBERS };
        let start = self.json.at;
        self.json.at += 1;
        let mut more = !self.json.eat(b'}');
        for nth in 0..most {
            if !more {
                break;
            }
            let Tokens { bytes, at, .. } = self.json;
            let (name, field) = match self.notes.names.guess(sort, nth, &bytes[at..]) {
                Some(guess) => {
                    self.json.at += guess.length;
                    (at + 1..self.json.at - 2, guess.field)
                }
                None => self.unforeseen_name(sort, nth)?,
            };
            let name = Item { form: Form::Text, start: name.start as u32, end: name.end as u32 };
            let peek = self.json.peek();
            member(self, name, field, peek)?;
            more = self.json.more(b'}')?;
        }
        if more { Err(too_wide()) } else { Ok(self.since(start, Form::Object)) }
    }

    #[inline(never)]
    fn unforeseen_name(
        &mut self,
        sort: Sort,
        nth: usize,
    ) -> Scanned<(Range<usize>, Option<Field>)> {
        let Tokens { bytes, at, .. } = self.json;
        let name = self.json.name()?;
        let (spelt, length) = (&bytes[name.clone()], self.json.at - at);
        Ok((name, self.notes.names.learn((sort, nth), spelt, &bytes[at..], length)))
    }

    #[inline(always)]
    fn array(&mut self, mut element: impl FnMut(&mut Self, u8) -> Scanned) -> Scanned<Item> {
        let start = self.json.at;
        self.json.at += 1;
        let mut more = !self.json.eat(b']');
        while more {
            let peek = self.json.peek();
            element(self, peek)?;
            more = self.json.more(b']')?;
        }
        Ok(self.since(start, Form::Array))
    }

    fn envelope(&mut self, depth: usize) -> Scanned<Item> {
        let bytes = self.json.bytes;
        self.object(Sort::Envelope, |scanner, name, field, peek| {
            let spelt = &bytes[name.start as usize..name.end as usize];
            let field = field
                .or_else(|| Field::flattened(spelt).inspect(|_| scanner.notes.flattened = true));
            let value = match (field, peek) {
                (Some(field), b'{' | b'[') => scanner.part(field, peek, depth)?,
                _ => scanner.member(peek, depth, None)?,
            };
            // Inside the payload these two are columns of a flattened row.
            match field {
                Some(Field::Schema | Field::Payload) if depth > 1 => {}
                Some(field) => scanner.notes.fields[field as usize] = value,
                None => {}
            }
            scanner.notes.outer.push(Member { name, value });
            Ok(())
        })
    }

    fn part(&mut self, field: Field, peek: u8, depth: usize) -> Scanned<Item> {
        match (field, peek) {
            (Field::Before, b'{') => self.image(Image::Before, peek, depth),
            (Field::After, b'{') => self.image(Image::After, peek, depth),
            (Field::Data, _) => self.image(Image::Data, peek, depth),
            (Field::Old, _) => self.image(Image::Old, peek, depth),
            (Field::Source | Field::Transaction | Field::Tidb, b'{') => self.metadata(depth + 1),
            (Field::Payload, b'{') if depth == 1 => {
                let first = self.notes.outer.len();
                let payload = self.envelope(2)?;
                self.notes.payload = Some(first..self.notes.outer.len());
                Ok(payload)
            }
            (Field::Schema | Field::MysqlType | Field::SqlType, b'{') if depth == 1 => {
                let (item, number) = self.repeated(depth)?;
                if field != Field::SqlType {
                    self.notes.types = number;
                }
                Ok(item)
            }
            (Field::KeyNames, b'[') => self.array(|scanner, peek| {
                let name = scanner.value(peek, depth + 1)?;
                scanner.notes.key_names.push(name);
                if scanner.notes.key_names.len() > MAX_MEMBERS {
                    return Err(too_wide());
                }
                Ok(())
            }),
            _ => self.value(peek, depth),
        }
    }

    fn metadata(&mut self, depth: usize) -> Scanned<Item> {
        self.object(Sort::Metadata, |scanner, _, field, peek| {
            match field {
                Some(field) => {
                    scanner.notes.fields[field as usize] = scanner.member(peek, depth, None)?
                }
                None => {
                    let start = scanner.json.at;
                    let form = scanner.skip(peek, depth)?;
                    scanner.list(start, scanner.since(start, form), None);
                }
            }
            Ok(())
        })
    }

    /// One row, or a list of them in which anything else counts as an empty row.
    fn image(&mut self, image: Image, peek: u8, depth: usize) -> Scanned<Item> {
        let first = self.notes.rows.len();
        let item = match peek {
            b'{' => self.row(depth + 1)?,
            _ => self.array(|scanner, peek| match peek {
                b'{' => scanner.row(depth + 2).map(drop),
                _ => {
                    scanner.notes.rows.push(0..0);
                    scanner.skip(peek, depth + 1).map(drop)
                }
            })?,
        };
        self.notes.images[image as usize] = first..self.notes.rows.len();
        Ok(item)
    }

    fn row(&mut self, depth: usize) -> Scanned<Item> {
        let first = self.notes.columns.len() as u32;
        let item = self.object(Sort::Row, |scanner, name, _, peek| {
            let value = scanner.member(peek, depth, Some(scanner.notes.columns.len() as u32))?;
            scanner.notes.columns.push(Member { name, value });
            Ok(())
        })?;
        self.notes.rows.push(first..self.notes.columns.len() as u32);
        Ok(item)
    }

    /// Maxwell's `["database", "table", [{"id": 7}]]`.
    fn array_key(&mut self) -> Scanned<Form> {
        let item = self.array(|scanner, peek| match peek {
            b'[' => scanner.image(Image::Data, peek, 1).map(drop),
            _ => scanner.skip(peek, 1).map(drop),
        })?;
        Ok(item.form)
    }

    fn repeated(&mut self, depth: usize) -> Scanned<(Item, u64)> {
        let Tokens { bytes, at: start, .. } = self.json;
        let Some((length, number)) = self.known.find(&bytes[start..]) else {
            let item = self.value(b'{', depth)?;
            return Ok((item, self.known.add(&bytes[start..self.json.at])));
        };
        self.json.at += length;
        Ok((self.since(start, Form::Object), number))
    }

    #[inline(always)]
    fn member(&mut self, peek: u8, depth: usize, column: Option<u32>) -> Scanned<Item> {
        let start = self.json.at;
        self.value(peek, depth).inspect(|&item| self.list(start, item, column))
    }

    #[inline(always)]
    fn list(&mut self, start: usize, item: Item, column: Option<u32>) {
        if let Some(scalars) = &mut self.scalars
            && !matches!(item.form, Form::Object | Form::Array)
        {
            scalars.push(Scalar { place: start..self.json.at, item, column });
        }
    }

    /// `depth` is that of the object or array that holds the value.
    #[inline(always)]
    fn value(&mut self, peek: u8, depth: usize) -> Scanned<Item> {
        let Tokens { bytes, at: start, .. } = self.json;
        if peek == b'"' {
            return self.json.string(&mut self.notes.kept);
        }
        let form = self.skip(peek, depth)?;
        if matches!(form, Form::Object | Form::Array)
            && let Err(error) = str::from_utf8(&bytes[start..self.json.at])
        {
            self.json.at = start + error.valid_up_to();
            return Err(self.json.expected("UTF-8"));
        }
        Ok(self.since(start, form))
    }

    #[inline(always)]
    fn skip(&mut self, peek: u8, depth: usize) -> Scanned<Form> {
        match peek {
            b'"' => self.json.skip_string().map(|()| Form::Text),
            b'{' | b'[' => self.skip_nested(peek, depth + 1),
            _ => self.json.unquoted(peek),
        }
    }

    fn skip_nested(&mut self, peek: u8, depth: usize) -> Scanned<Form> {
        if depth > MAX_DEPTH {
            return Err(Box::new(Fault(format!("the record is nested over {MAX_DEPTH} deep"))));
        }
        let item = match peek {
            b'[' => self.array(|scanner, peek| scanner.skip(peek, depth).map(drop)),
            _ => {
                self.object(Sort::Other, |scanner, _, _, peek| scanner.skip(peek, depth).map(drop))
            }
        };
        Ok(item?.form)
    }
}
