//! The pass itself.

use std::mem;

use jiter::{Jiter, JiterError, Peek};

use super::{Field, Form, Image, Item, Known, Member, Notes};
use crate::decode::Failure;

const MAX_DEPTH: usize = 128;
/// Twice the columns that MySQL allows a table.
const MAX_MEMBERS: usize = 8192;

enum Fault {
    Syntax(JiterError),
    Encoding,
    Deep,
    Wide,
}

impl From<JiterError> for Box<Fault> {
    #[cold]
    fn from(error: JiterError) -> Self {
        Box::new(Fault::Syntax(error))
    }
}

/// Boxed, so that a success fits in registers.
type Step<T = ()> = Result<T, Box<Fault>>;

struct Scanner<'a> {
    bytes: &'a [u8],
    json: Jiter<'a>,
    /// Where in `bytes` the parser started.
    base: usize,
    notes: &'a mut Notes,
    known: &'a mut Known,
}

pub fn scan(bytes: &[u8], notes: &mut Notes, known: &mut Known) -> Result<(), Failure> {
    let json = Jiter::with_tape(bytes, mem::take(&mut notes.tape));
    let mut scanner = Scanner { bytes, json, base: 0, notes, known };
    let outcome = scanner.record();
    let Scanner { json, base, notes, .. } = scanner;
    notes.tape = json.into_tape();
    outcome.map_err(|fault| {
        Failure::Park(match *fault {
            Fault::Syntax(error) => {
                format!("not valid JSON: {} at byte {}", error.error_type, base + error.index)
            }
            Fault::Encoding => "not valid JSON: it is not UTF-8".into(),
            Fault::Deep => format!("the record is nested over {MAX_DEPTH} deep"),
            Fault::Wide => format!("an object or a list of names has over {MAX_MEMBERS} members"),
        })
    })
}

impl Scanner<'_> {
    #[inline]
    fn at(&self) -> usize {
        self.base + self.json.current_index()
    }

    #[inline]
    fn since(&self, start: usize, form: Form) -> Item {
        Item { form, start: start as u32, end: self.at() as u32 }
    }

    fn record(&mut self) -> Step {
        self.notes.form = match self.json.peek()? {
            Peek::Object => {
                self.envelope(1)?;
                let payload = self.notes.fields[Field::Payload as usize].form;
                let schema = self.notes.fields[Field::Schema as usize].form;
                let wrapper = self.notes.outer.len() == 1 + usize::from(schema != Form::Missing);
                if wrapper && payload == Form::Null { payload } else { Form::Object }
            }
            Peek::Array => self.array_key()?,
            peek => self.value(peek, 0)?.form,
        };
        Ok(self.json.finish()?)
    }

    /// Calls `member` with each name, and with the parser at its value.
    #[inline(always)]
    fn object(&mut self, mut member: impl FnMut(&mut Self, Item, Peek) -> Step) -> Step<Item> {
        let (start, origin) = (self.at(), self.bytes.as_ptr().addr());
        let place = |name: &[u8]| (name.as_ptr().addr() - origin, name.len());
        let mut next = self.json.next_object_bytes()?.map(place);
        for _ in 0..=MAX_MEMBERS {
            let Some((from, length)) = next else { return Ok(self.since(start, Form::Object)) };
            let name = Item { form: Form::Text, start: from as u32, end: (from + length) as u32 };
            let peek = self.json.peek()?;
            member(self, name, peek)?;
            next = self.json.next_key_bytes()?.map(place);
        }
        Err(Box::new(Fault::Wide))
    }

    #[inline(always)]
    fn array(&mut self, mut element: impl FnMut(&mut Self, Peek) -> Step) -> Step<Item> {
        let start = self.at();
        let mut next = self.json.known_array()?;
        while let Some(peek) = next {
            element(self, peek)?;
            next = self.json.array_step()?;
        }
        Ok(self.since(start, Form::Array))
    }

    fn envelope(&mut self, depth: usize) -> Step<Item> {
        let bytes = self.bytes;
        self.object(|scanner, name, peek| {
            let spelt = &bytes[name.start as usize..name.end as usize];
            let field = Field::outer(spelt)
                .or_else(|| Field::flattened(spelt).inspect(|_| scanner.notes.flattened = true));
            let value = match (field, peek) {
                (Some(field), Peek::Object | Peek::Array) => scanner.part(field, peek, depth)?,
                _ => scanner.value(peek, depth)?,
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

    fn part(&mut self, field: Field, peek: Peek, depth: usize) -> Step<Item> {
        match (field, peek) {
            (Field::Before, Peek::Object) => self.image(Image::Before, peek, depth),
            (Field::After, Peek::Object) => self.image(Image::After, peek, depth),
            (Field::Data, _) => self.image(Image::Data, peek, depth),
            (Field::Old, _) => self.image(Image::Old, peek, depth),
            (Field::Source | Field::Transaction | Field::Tidb, Peek::Object) => {
                self.metadata(depth + 1)
            }
            (Field::Payload, Peek::Object) if depth == 1 => {
                let first = self.notes.outer.len();
                let payload = self.envelope(2)?;
                self.notes.payload = Some(first..self.notes.outer.len());
                Ok(payload)
            }
            (Field::Schema | Field::MysqlType | Field::SqlType, Peek::Object) if depth == 1 => {
                let (item, number) = self.repeated(depth)?;
                if field != Field::SqlType {
                    self.notes.types = number;
                }
                Ok(item)
            }
            (Field::KeyNames, Peek::Array) => self.array(|scanner, peek| {
                let name = scanner.value(peek, depth + 1)?;
                scanner.notes.key_names.push(name);
                if scanner.notes.key_names.len() > MAX_MEMBERS {
                    return Err(Box::new(Fault::Wide));
                }
                Ok(())
            }),
            _ => self.value(peek, depth),
        }
    }

    fn metadata(&mut self, depth: usize) -> Step<Item> {
        let bytes = self.bytes;
        self.object(|scanner, name, peek| {
            match Field::inner(&bytes[name.start as usize..name.end as usize]) {
                Some(field) => scanner.notes.fields[field as usize] = scanner.value(peek, depth)?,
                None => scanner.skip(peek, depth)?,
            }
            Ok(())
        })
    }

    /// One row, or a list of them in which anything else counts as an empty row.
    fn image(&mut self, image: Image, peek: Peek, depth: usize) -> Step<Item> {
        let first = self.notes.rows.len();
        let item = match peek {
            Peek::Object => self.row(depth + 1)?,
            _ => self.array(|scanner, peek| match peek {
                Peek::Object => scanner.row(depth + 2).map(drop),
                _ => {
                    scanner.notes.rows.push(0..0);
                    scanner.skip(peek, depth + 1)
                }
            })?,
        };
        self.notes.images[image as usize] = first..self.notes.rows.len();
        Ok(item)
    }

    fn row(&mut self, depth: usize) -> Step<Item> {
        let first = self.notes.columns.len() as u32;
        let item = self.object(|scanner, name, peek| {
            let value = scanner.value(peek, depth)?;
            scanner.notes.columns.push(Member { name, value });
            Ok(())
        })?;
        self.notes.rows.push(first..self.notes.columns.len() as u32);
        Ok(item)
    }

    /// Maxwell's `["database", "table", [{"id": 7}]]`.
    fn array_key(&mut self) -> Step<Form> {
        let item = self.array(|scanner, peek| match peek {
            Peek::Array => scanner.image(Image::Data, peek, 1).map(drop),
            _ => scanner.skip(peek, 1),
        })?;
        Ok(item.form)
    }

    fn repeated(&mut self, depth: usize) -> Step<(Item, u64)> {
        let start = self.at();
        let Some((length, number)) = self.known.find(&self.bytes[start..]) else {
            let item = self.value(Peek::Object, depth)?;
            return Ok((item, self.known.add(&self.bytes[start..item.end as usize])));
        };
        // The parser has no state but its place, so a new one can carry on after the object.
        self.base = start + length;
        let tape = mem::replace(&mut self.json, Jiter::new(&[])).into_tape();
        self.json = Jiter::with_tape(&self.bytes[self.base..], tape);
        Ok((self.since(start, Form::Object), number))
    }

    /// `depth` is that of the object or array that holds the value.
    #[inline(always)]
    fn value(&mut self, peek: Peek, depth: usize) -> Step<Item> {
        let start = self.at();
        let form = match peek {
            Peek::String => {
                let text = self.json.known_str()?.as_bytes();
                if !self.bytes.as_ptr_range().contains(&text.as_ptr()) {
                    return Ok(self.notes.keep(self.bytes, text));
                }
                let end = (start + 1 + text.len()) as u32;
                return Ok(Item { form: Form::Text, start: start as u32 + 1, end });
            }
            Peek::Null => Form::Null,
            Peek::True => Form::True,
            Peek::False => Form::False,
            Peek::Object => Form::Object,
            Peek::Array => Form::Array,
            _ => Form::Number,
        };
        self.skip(peek, depth)?;
        if matches!(form, Form::Object | Form::Array) {
            str::from_utf8(&self.bytes[start..self.at()]).map_err(|_| Fault::Encoding)?;
        }
        Ok(self.since(start, form))
    }

    #[inline(always)]
    fn skip(&mut self, peek: Peek, depth: usize) -> Step {
        match peek {
            Peek::String => _ = self.json.known_bytes()?,
            Peek::Null => self.json.known_null()?,
            Peek::True | Peek::False => _ = self.json.known_bool(peek)?,
            Peek::Object | Peek::Array => self.skip_nested(peek, depth + 1)?,
            _ => _ = self.json.known_number_bytes(peek)?,
        }
        Ok(())
    }

    fn skip_nested(&mut self, peek: Peek, depth: usize) -> Step {
        if depth > MAX_DEPTH {
            return Err(Box::new(Fault::Deep));
        }
        if peek == Peek::Array {
            return self.array(|scanner, peek| scanner.skip(peek, depth)).map(drop);
        }
        // Not `object`, since a JSON column's document may have any number of members.
        let mut more = self.json.next_object_bytes()?.is_some();
        while more {
            let peek = self.json.peek()?;
            self.skip(peek, depth)?;
            more = self.json.next_key_bytes()?.is_some();
        }
        Ok(())
    }
}
