//! A row of values, in the order of a table's columns.

use super::cell::{Cell, Cells};
use super::packed::Unpacker;
use super::reading::Reading;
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
    #[inline]
    pub fn reset(&mut self, width: usize) {
        self.text.clear();
        self.slots.clear();
        self.slots.resize(width, ABSENT);
    }

    /// Resets the row, and then sets the values whose cells need no conversion, in one copy.
    /// `readings` has each cell's column. Returns whether that was all of the cells.
    pub fn take_as_sent(
        &mut self,
        width: usize,
        cells: Cells,
        readings: &[(usize, Reading)],
    ) -> bool {
        self.reset(width);
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.extend_from_slice(cells.0);
        let (mut rest, mut end, mut is_all) = (Unpacker(cells.0), 0, true);
        for (column, reading) in readings {
            let Ok(cell) = Cell::unpack(&mut rest) else { break };
            let head = end;
            end = cells.0.len() - rest.0.len();
            let start = end - cell.bytes.len();
            // A head's last byte is ASCII. With the others made so, one check covers every cell.
            bytes[head] &= 0x7f;
            if start - head > 2 {
                bytes[head..start].fill(0);
            }
            match reading.as_sent(cell) {
                Some(kind) => self.slots[*column] = Slot { kind, start, end },
                None => is_all = false,
            }
        }
        bytes.truncate(end);
        // The check is quick only on whole blocks.
        bytes.extend_from_slice(&[0; 16]);
        bytes.truncate(end.next_multiple_of(16));
        let Ok(text) = String::from_utf8(bytes) else {
            self.reset(width);
            return false;
        };
        self.text = text;
        is_all
    }

    pub fn copy_from(&mut self, other: &Row) {
        self.text.clone_from(&other.text);
        self.slots.clone_from(&other.slots);
    }

    pub fn width(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub fn get(&self, column: usize) -> Value<'_> {
        let Slot { kind, start, end } = self.slots[column];
        Value { kind, text: &self.text[start..end] }
    }

    /// A value's kind and text, which is quicker to get as bytes.
    #[inline(always)]
    pub fn bytes(&self, column: usize) -> (Kind, &[u8]) {
        let Slot { kind, start, end } = self.slots[column];
        (kind, &self.text.as_bytes()[start..end])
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cell::Token;
    use crate::model::time::Zone;
    use crate::proto::{Column, Dialect};

    #[test]
    fn cells_taken_as_sent_are_as_if_read_one_by_one() {
        let long = "é".repeat(9000);
        let texts = ["", "0", "007", "-1", "1.50", "12345678901234567890", "上海", &long];
        let texts = texts.map(str::as_bytes).into_iter().chain([&b"\xc3"[..], b"\xa9"]);
        let cells =
            texts.flat_map(|text| [Token::Text, Token::Number].map(|token| Cell::new(token, text)));
        let cells: Vec<_> = cells.chain([Cell::NULL, Cell::ABSENT]).collect();
        let (mut random, mut row, mut taken) = (fastrand::Rng::with_seed(1), Row::default(), 0);
        for _ in 0..2000 {
            let readings = [2, 0, 1].map(|column| {
                let of = ["", "int", "text", "decimal(9,3)"][random.usize(..4)].parse().ok();
                (column, Reading::new(Dialect::Canal, &Column::default(), of.as_ref(), &Zone::UTC))
            });
            let (sent, mut packed) =
                ([(); 3].map(|()| cells[random.usize(..cells.len())]), Vec::new());
            sent.iter().for_each(|cell| cell.pack(&mut packed));
            let is_all = row.take_as_sent(3, Cells(&packed), &readings);
            assert_eq!(is_all, (0..3).all(|column| !row.is_absent(column)));
            for (cell, (column, reading)) in sent.into_iter().zip(&readings) {
                let mut text = String::new();
                let kind = reading.read_or_raw(cell, &mut text);
                assert!([Value { kind, text: &text }, Value::ABSENT].contains(&row.get(*column)));
            }
            taken += usize::from(is_all);
        }
        assert!(taken > 20, "{taken}");
    }
}
