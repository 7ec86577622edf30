//! Guesses each member's name from the last object of its sort. Checking a guess takes one
//! comparison, and spares both reading the name and looking up its meaning.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Field;

/// Later members of an object are always read.
const MOST_GUESSES: usize = 256;

#[derive(Clone, Copy)]
pub enum Sort {
    Envelope,
    Metadata,
    Row,
    Other,
}

#[derive(Clone, Default)]
pub struct Names {
    guesses: [Vec<Guess>; 4],
    /// A row of this record has had a name that was not guessed.
    has_missed: bool,
    /// Stands for the guesses for rows, and is never given to others.
    edition: Option<u64>,
}

/// The first bytes of a text, for one comparison.
#[derive(Clone, Copy)]
pub struct Opening {
    bytes: u128,
    mask: u128,
}

impl Opening {
    pub const BYTES: usize = 16;

    pub fn of(text: &[u8]) -> Opening {
        let (mut bytes, mut mask, length) = ([0; 16], [0; 16], text.len().min(Self::BYTES));
        bytes[..length].copy_from_slice(&text[..length]);
        mask[..length].fill(u8::MAX);
        Opening { bytes: u128::from_le_bytes(bytes), mask: u128::from_le_bytes(mask) }
    }

    /// False too if `rest` is shorter than `BYTES`.
    #[inline(always)]
    pub fn starts(&self, rest: &[u8]) -> bool {
        rest.first_chunk()
            .is_some_and(|start| u128::from_le_bytes(*start) & self.mask == self.bytes)
    }
}

/// A name with its quotes and its colon.
#[derive(Clone, Copy)]
pub struct Guess {
    opening: Opening,
    pub length: usize,
    pub field: Option<Field>,
}

const NEVER_RIGHT: Guess = Guess { opening: Opening { bytes: 1, mask: 0 }, length: 0, field: None };

pub fn new_edition() -> u64 {
    static EDITIONS: AtomicU64 = AtomicU64::new(0);
    EDITIONS.fetch_add(1, Ordering::Relaxed)
}

impl Names {
    /// Returns the edition of its rows' names.
    #[inline]
    pub fn end_record(&mut self) -> Option<u64> {
        if !std::mem::take(&mut self.has_missed) && self.edition.is_none() {
            self.edition = Some(new_edition());
        }
        self.edition
    }

    /// The guess for an object's `nth` member, if `rest` starts with it.
    #[inline(always)]
    pub fn guess(&self, sort: Sort, nth: usize, rest: &[u8]) -> Option<&Guess> {
        self.guesses[sort as usize].get(nth).filter(|guess| guess.opening.starts(rest))
    }

    /// Gives the meaning of `name`, which was read from the first `length` bytes of `rest`.
    #[inline]
    pub fn learn(
        &mut self,
        (sort, nth): (Sort, usize),
        name: &[u8],
        rest: &[u8],
        length: usize,
    ) -> Option<Field> {
        let field = match sort {
            Sort::Envelope => Field::outer(name),
            Sort::Metadata => Field::inner(name),
            Sort::Row | Sort::Other => None,
        };
        if matches!(sort, Sort::Row) {
            (self.has_missed, self.edition) = (true, None);
        }
        let has_no_spaces = length == name.len() + 3;
        if has_no_spaces && length <= Opening::BYTES && nth < MOST_GUESSES {
            let guesses = &mut self.guesses[sort as usize];
            guesses.resize(guesses.len().max(nth + 1), NEVER_RIGHT);
            guesses[nth] = Guess { opening: Opening::of(&rest[..length]), length, field };
        }
        field
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Known, Notes};

    #[test]
    fn what_was_read_before_never_changes_a_records_notes() {
        let names = ["op", "o", "opp", "after", "source", "ts_ms", "db", "thirteen_long", "a\\\"b"];
        let values =
            ["1", "\"x\"", "null", "{\"db\":\"d\",\"op\":2}", "{\"ts_ms\" :3}", "{\"db\"}"];
        let (mut random, mut used) = (fastrand::Rng::with_seed(1), Notes::default());
        let found = |notes: &mut Notes, record: &str| {
            let read = notes.read(record.as_bytes(), &[], &mut Known::new(0));
            format!("{:?}", read.map(|it| (it.notes.fields, &it.notes.outer, &it.notes.columns)))
        };
        for _ in 0..5000 {
            let members = [(); 3].map(|()| {
                let spaces = [["", ""], ["", ""], ["", ""], [" ", ""], ["", " "]];
                let [before, after] = random.choice(spaces).unwrap();
                let (name, value) = (random.choice(names).unwrap(), random.choice(values).unwrap());
                format!("{before}\"{name}\"{after}:{value}")
            });
            let record = format!("{{{}}}", members.join(","));
            assert_eq!(
                found(&mut used, &record),
                found(&mut Notes::default(), &record),
                "{record}"
            );
        }
    }
}
