//! Reads a record by comparing it with an earlier one that differs only in some plain values.
//!
//! ```text
//! {"after":{"id":█,"city":█},"source":{"db":"shop","table":"users","pos":█},"op":"c"}
//! ```
//!
//! The notes of the earlier record then serve again, with those values put in. Whatever does not
//! fit is left to the scan, so a pattern decides nothing about what is valid.

use std::ops::Range;

use super::names::{Opening, new_edition};
use super::scan::{Scalar, has_meaning};
use super::tokens::Tokens;
use super::{Field, Form, Item, KEPT, Known, Message, Notes};
use crate::decode::Failure;
use crate::proto::Header;

const PATTERNS: usize = 4;
const LONGEST_RECORD: usize = 64 << 10;
/// A pattern costs as much as several scans, so one is made for only every so many misses.
const MISSES_PER_PATTERN: u32 = if cfg!(fuzzing) { 2 } else { 16 };
/// While patterns mostly miss, they are seldom tried.
const HIT: i32 = 2;
const MISS: i32 = -8;
const MOST_CREDIT: i32 = 1024;

#[derive(Clone, Default)]
pub struct Patterns {
    /// The last to fit is first.
    all: Vec<Pattern>,
    /// Those of a record that none fits.
    notes: Notes,
    debt: i32,
    misses: u32,
}

#[derive(Clone)]
struct Pattern {
    /// What they keep begins with the record that it was made from.
    notes: Notes,
    /// The bytes of that which are no value's of a later record.
    kept: usize,
    steps: Vec<Step>,
    ending: Range<usize>,
    /// The objects and arrays that have such values in them.
    nests: Vec<Nest>,
    /// Where in the last record each step began, and then the ending.
    starts: Vec<u32>,
    /// For each of the record's plain values, its place and whether it may differ.
    scalars: Vec<(Range<usize>, bool)>,
}

/// Some text that must be the same, and then a value.
#[derive(Clone)]
struct Step {
    text: Range<usize>,
    opening: Opening,
    noted: Noted,
}

/// Where in the notes a value is.
#[derive(Clone, Copy)]
struct Noted {
    column: Option<u32>,
    member: Option<u32>,
    field: Option<u8>,
}

#[derive(Clone)]
struct Nest {
    form: Form,
    /// Its start and its end, each as a step and the bytes into that.
    bounds: [(usize, u32); 2],
    noted: Noted,
}

impl Patterns {
    /// The same as `Notes::read`.
    #[inline]
    pub fn read<'a>(
        &'a mut self,
        bytes: &'a [u8],
        headers: &[Header],
        known: &mut Known,
    ) -> Result<Message<'a>, Failure> {
        if self.debt > MOST_CREDIT
            || bytes.len() > LONGEST_RECORD
            || headers.iter().any(has_meaning)
        {
            self.debt -= i32::from(self.debt > 0);
            return self.notes.read(bytes, headers, known);
        }
        if let Some(nth) = self.all.iter_mut().position(|pattern| pattern.fit(bytes).is_some()) {
            if nth > 0 {
                self.all[..=nth].rotate_right(1);
            }
            self.debt = (self.debt - HIT).max(0);
            return Ok(Message { bytes, notes: &self.all[0].notes });
        }
        (self.debt, self.misses) = (self.debt - MISS, (self.misses + 1) % MISSES_PER_PATTERN);
        if self.misses == 0 {
            self.learn(bytes, known);
        }
        self.notes.read(bytes, headers, known)
    }

    #[cold]
    fn learn(&mut self, bytes: &[u8], known: &mut Known) {
        let Some(scalars) = self.notes.scalars(bytes, known) else { return };
        // Only a payload's own form can change the record's.
        let payload = self.notes.fields[Field::Payload as usize].form;
        if self.notes.form != Form::Object || !matches!(payload, Form::Missing | Form::Object) {
            return;
        }
        let alike = self.all.iter().position(|pattern| pattern.is_built_like(bytes, &scalars));
        let earlier = alike.map(|nth| self.all.remove(nth));
        let differs = |(nth, scalar): (usize, &Scalar)| {
            earlier.as_ref().is_some_and(|Pattern { notes, scalars, .. }| {
                let (place, has_differed) = scalars[nth].clone();
                has_differed || notes.kept[place] != bytes[scalar.place.clone()]
            })
        };
        let differs = Vec::from_iter(scalars.iter().enumerate().map(differs));
        self.all.truncate(PATTERNS - 1);
        self.all.insert(0, Pattern::new(bytes, &self.notes, scalars.into_iter().zip(differs)));
    }
}

impl Pattern {
    fn new(bytes: &[u8], read: &Notes, scalars: impl Iterator<Item = (Scalar, bool)>) -> Pattern {
        let (mut steps, mut places, mut end) = (Vec::new(), Vec::new(), 0);
        for (Scalar { place, item, column }, differs) in scalars {
            let noted = Noted { column, ..Noted::of(item, read, column.is_none()) };
            places.push((place.clone(), differs || column.is_some()));
            if differs || column.is_some() {
                let text = std::mem::replace(&mut end, place.end)..place.start;
                steps.push(Step { opening: Opening::of(&bytes[text.clone()]), text, noted });
            }
        }
        let texts = steps.iter().map(|step| step.text.start);
        let starts = Vec::from_iter(texts.chain([end]).map(|start| start as u32));
        let bound = |place: u32| {
            let step = starts.partition_point(|&start| start <= place) - 1;
            (step, place - starts[step])
        };
        let nested = read.outer.iter().map(|member| member.value);
        let nests =
            nested.filter(|item| matches!(item.form, Form::Object | Form::Array)).map(|item| {
                let noted = Noted::of(item, read, true);
                Nest { form: item.form, bounds: [item.start, item.end].map(bound), noted }
            });
        let nests = nests.filter(|nest| nest.bounds[0].0 != nest.bounds[1].0).collect();
        let notes = read.keeping(bytes);
        let (kept, ending) = (notes.kept.len(), end..bytes.len());
        Pattern { notes, kept, steps, ending, nests, starts, scalars: places }
    }

    /// Whether a record differs from its own in nothing but plain values.
    fn is_built_like(&self, bytes: &[u8], scalars: &[Scalar]) -> bool {
        let mut ends = (0, 0);
        let mut is_alike = |((own, _), its): (&(Range<usize>, bool), &Scalar)| {
            let (from, its_from) = std::mem::replace(&mut ends, (own.end, its.place.end));
            self.notes.kept[from..own.start] == bytes[its_from..its.place.start]
        };
        self.scalars.len() == scalars.len() && self.scalars.iter().zip(scalars).all(&mut is_alike)
    }

    #[inline]
    fn fit(&mut self, bytes: &[u8]) -> Option<()> {
        let Pattern { notes, steps, starts, .. } = self;
        notes.kept.truncate(self.kept);
        let mut at = 0;
        for (Step { text, opening, noted }, start) in steps.iter().zip(&mut *starts) {
            let rest = &bytes[at..];
            let is_told = text.len() <= Opening::BYTES && opening.starts(rest);
            (is_told || rest.starts_with(&notes.kept[text.clone()])).then_some(())?;
            *start = at as u32;
            let item;
            (item, at) = Tokens::scalar(bytes, at + text.len(), &mut notes.kept)?;
            noted.set(notes, item);
        }
        (bytes[at..] == notes.kept[self.ending.clone()]).then_some(())?;
        starts[steps.len()] = at as u32;
        for &Nest { form, bounds, noted } in &self.nests {
            let [start, end] = bounds.map(|(step, into)| starts[step] + into);
            noted.set(notes, Item { form, start, end });
        }
        Some(())
    }
}

impl Noted {
    fn of(item: Item, notes: &Notes, may_be_named: bool) -> Noted {
        let (fields, outer) = match may_be_named {
            true => (&notes.fields[..], &notes.outer[..]),
            false => Default::default(),
        };
        Noted {
            column: None,
            member: outer.iter().position(|it| it.value == item).map(|nth| nth as u32),
            field: fields.iter().position(|it| *it == item).map(|nth| nth as u8),
        }
    }

    #[inline(always)]
    fn set(self, notes: &mut Notes, item: Item) {
        if let Some(column) = self.column {
            return notes.columns[column as usize].value = item;
        }
        self.member.into_iter().for_each(|nth| notes.outer[nth as usize].value = item);
        self.field.into_iter().for_each(|nth| notes.fields[usize::from(nth)] = item);
    }
}

impl Notes {
    /// A copy that no longer needs its record.
    fn keeping(&self, bytes: &[u8]) -> Notes {
        let message = Message { bytes, notes: self };
        let rows = self.rows.iter().map(|row| &self.columns[row.start as usize..row.end as usize]);
        let widest = rows.clone().max_by_key(|row| row.len()).unwrap_or_default();
        let mut names = rows.flat_map(|row| row.iter().zip(widest));
        let are_alike = names.all(|(a, b)| message.bytes(a.name) == message.bytes(b.name));
        let mut notes = Notes {
            edition: self.edition.or_else(|| are_alike.then(new_edition)),
            kept: [bytes, &self.kept].concat(),
            names: Default::default(),
            ..self.clone()
        };
        let members = notes.outer.iter_mut().chain(&mut notes.columns);
        let members = members.flat_map(|member| [&mut member.name, &mut member.value]);
        for item in members.chain(&mut notes.fields).chain(&mut notes.key_names) {
            let shift = if item.start < KEPT { KEPT } else { bytes.len() as u32 };
            (item.start, item.end) = (item.start + shift, item.end + shift);
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDS: [&str; 7] = [
        r#"{"before":{"id":%,"a_name_of_some_length":%},"after":{"id":%,"a_name_of_some_length":%},"source":{"db":"d","x":%,"pos":%,"gtid":[1]},"op":%}"#,
        r#"{"before":%,"after":{"id":%,"b":{"c":1}},"source":{"db":"d\n","table":%},"op":"c","op":%}"#,
        r#"{"schema":{"type":"struct"},"payload":{"schema":%,"id":%,"__op":%,"data":{"a":%}}}"#,
        r#"{"data":[{"id":%,"a":%},{"id":%,"a":%},7],"old":[{"a":%}],"pkNames":["i\u0064"],"es":%}"#,
        r#" { "id" : % , "data" : { "a" : % } } "#,
        r#"{"schema":%,"payload":%}"#,
        r#"{"id":%}"#,
    ];
    const USUAL: [&str; 8] =
        ["1", "1709251200000", "null", "true", r#""""#, r#""Oslo""#, r#""上\"海""#, "-1.5e3"];
    const ODD: [&str; 12] = [
        "01",
        "1x",
        "1.",
        "nul",
        "nulll",
        "{}",
        r#"{"id":1}"#,
        "[]",
        " 1",
        "\"",
        "\"\t\"",
        r#"1,"z":2"#,
    ];

    fn shown(read: Result<Message, Failure>) -> String {
        let Ok(message @ Message { notes, .. }) = read else { return format!("{:?}", read.err()) };
        let members = notes.outer.iter().chain(&notes.columns).flat_map(|it| [it.name, it.value]);
        let items = members.chain(notes.fields).chain(notes.key_names.iter().copied());
        let items = items.map(|it| (it.form, String::from_utf8_lossy(message.bytes(it))));
        let Notes { form, payload, rows, images, flattened, .. } = notes;
        format!("{:?}", (Vec::from_iter(items), form, payload, rows, images, flattened))
    }

    #[test]
    fn a_pattern_reads_a_record_as_the_scan_does() {
        let (mut random, mut hits) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..60 {
            let (mut patterns, known) = (Patterns::default(), &mut Known::new(1000));
            let forms = [(); 2].map(|()| random.choice(RECORDS).unwrap());
            for _ in 0..400 {
                let mut record = random.choice(forms).unwrap().to_owned();
                while record.contains('%') {
                    let values = if random.u8(..60) == 0 { &ODD[..] } else { &USUAL };
                    record = record.replacen('%', random.choice(values).unwrap(), 1);
                }
                let mut record = record.into_bytes();
                if random.u8(..20) == 0 {
                    let at = random.usize(..record.len());
                    record[at] = random.u8(..);
                }
                let own: *const Notes = &patterns.notes;
                let read = patterns.read(&record, &[], known);
                hits += usize::from(read.as_ref().is_ok_and(|it| !std::ptr::eq(it.notes, own)));
                assert_eq!(shown(read), shown(Notes::default().read(&record, &[], known)));
            }
        }
        assert!(hits > 8000, "{hits}");
    }
}
