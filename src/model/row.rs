//! A row of values, in the order of a table's columns.

use super::value::{Kind, Value};

#[derive(Clone, Copy, Debug)]
struct Slot {
    kind: Kind,
    start: usize,
    end: usize,
}

const ABSENT: Slot = Slot { kind: Kind::Absent, start: 0, end: 0 };

/// All the values share one buffer, which is reused from row to row.
#[derive(Clone, Debug, Default)]
pub struct Row {
    text: String,
    slots: Vec<Slot>,
}

impl Row {
    /// Leaves `width` values, all absent.
    pub fn reset(&mut self, width: usize) {
        self.text.clear();
        self.slots.clear();
        self.slots.resize(width, ABSENT);
    }

    pub fn copy_from(&mut self, other: &Row) {
        self.text.clone_from(&other.text);
        self.slots.clone_from(&other.slots);
    }

    pub fn width(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn get(&self, column: usize) -> Value<'_> {
        let Slot { kind, start, end } = self.slots[column];
        Value { kind, text: &self.text[start..end] }
    }

    #[inline]
    pub fn is_absent(&self, column: usize) -> bool {
        self.slots[column].kind == Kind::Absent
    }

    pub fn set(&mut self, column: usize, value: Value) {
        self.write(column, |text| {
            text.push_str(value.text);
            value.kind
        });
    }

    /// Sets a value that `append` adds to the buffer.
    #[inline]
    pub fn write(&mut self, column: usize, append: impl FnOnce(&mut String) -> Kind) {
        let start = self.text.len();
        let kind = append(&mut self.text);
        self.slots[column] = Slot { kind, start, end: self.text.len() };
    }
}

/// A value that outlives its row.
#[derive(Clone, Debug)]
pub struct KeptValue {
    pub kind: Kind,
    pub text: String,
}

impl KeptValue {
    pub fn get(&self) -> Value<'_> {
        Value { kind: self.kind, text: &self.text }
    }
}

impl From<Value<'_>> for KeptValue {
    fn from(value: Value) -> Self {
        KeptValue { kind: value.kind, text: value.text.into() }
    }
}
