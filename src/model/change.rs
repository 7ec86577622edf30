//! One change to one row, in the form that both the deltas and the timelines hold.

use super::cell::{Cell, Cells, Differences};
use super::packed::{Malformed, Unpacker, put_bytes, put_int, put_uint};
use super::time::{Micros, SECOND};
use super::transaction::{Marks, Transaction};
use super::value::{KeptValue, Value};
use crate::proto::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Insert = 0,
    Update = 1,
    Delete = 2,
    /// A row read by a snapshot or a bootstrap. Its time is the time of reading.
    Snapshot = 3,
    /// A row of an extract.
    Load = 4,
    /// The start of a version in an adopted history.
    Adopt = 5,
    /// The end of an adopted version that no other follows at once.
    Retire = 6,
}

impl Op {
    const ALL: [Op; 7] =
        [Op::Insert, Op::Update, Op::Delete, Op::Snapshot, Op::Load, Op::Adopt, Op::Retire];

    pub fn name(self) -> &'static str {
        ["insert", "update", "delete", "snapshot", "load", "adopt", "retire"][self as usize]
    }

    pub fn removes(self) -> bool {
        matches!(self, Op::Delete | Op::Retire)
    }

    /// It came from `load`, so only its time can place it.
    pub fn is_loaded(self) -> bool {
        matches!(self, Op::Load | Op::Adopt | Op::Retire)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<'a> {
    pub op: Op,
    /// The source's time, as sent.
    pub time: Micros,
    pub position: Option<Position>,
    /// A packed `Transaction`, which placing seldom needs.
    pub transaction: &'a [u8],
    /// The row after the change, or the row that a delete removed.
    pub row: Cells<'a>,
    /// For an update that came with a before image.
    pub before: Option<Differences<'a>>,
}

const HAS_POSITION: u8 = 0x08;
const HAS_BEFORE: u8 = 0x10;
const WHOLE_SECONDS: u8 = 0x20;
const HAS_TRANSACTION: u8 = 0x40;

impl<'a> Change<'a> {
    pub fn pack(&self, out: &mut Vec<u8>) {
        let whole = self.time % SECOND == 0;
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        out.push(
            self.op as u8
                | flag(self.position.is_some(), HAS_POSITION)
                | flag(self.before.is_some(), HAS_BEFORE)
                | flag(whole, WHOLE_SECONDS)
                | flag(!self.transaction.is_empty(), HAS_TRANSACTION),
        );
        put_int(out, if whole { self.time / SECOND } else { self.time });
        if let Some(Position { server, file, offset, row }) = self.position {
            for number in [server, file, offset, row] {
                put_uint(out, number);
            }
        }
        if !self.transaction.is_empty() {
            put_bytes(out, self.transaction);
        }
        if let Some(before) = self.before {
            put_bytes(out, before.0);
        }
        out.extend_from_slice(self.row.0);
    }

    #[inline(always)]
    pub fn unpack(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut packed = Unpacker(bytes);
        let flags = packed.byte()?;
        let op = *Op::ALL.get(usize::from(flags & 7)).ok_or(Malformed)?;
        let unit = if flags & WHOLE_SECONDS == 0 { 1 } else { SECOND };
        let time = packed.int()?.checked_mul(unit).ok_or(Malformed)?;
        let position = match flags & HAS_POSITION {
            0 => None,
            _ => Some(Position {
                server: packed.uint()?,
                file: packed.uint()?,
                offset: packed.uint()?,
                row: packed.uint()?,
            }),
        };
        let transaction = if flags & HAS_TRANSACTION == 0 { &[] } else { packed.bytes()? };
        let before = match flags & HAS_BEFORE {
            0 => None,
            _ => Some(Differences(packed.bytes()?)),
        };
        Ok(Change { op, time, position, transaction, row: Cells(packed.0), before })
    }

    /// Packs it with the cells that `replace` gives, by their places, in both its images.
    pub fn with_cells(&self, replace: impl Fn(usize, Cell) -> Option<KeptValue>) -> Vec<u8> {
        let (mut row, mut before, mut packed) = (Vec::new(), Vec::new(), Vec::new());
        let olds = self.before.unwrap_or_default().over(self.row);
        for (place, (new, old)) in self.row.iter().zip(olds).enumerate() {
            let replaced = [new, old].map(|cell| replace(place, cell));
            let [new, old] = [(&replaced[0], new), (&replaced[1], old)]
                .map(|(value, cell)| value.as_ref().map_or(cell, |value| value.get().cell()));
            new.pack(&mut row);
            if old != new {
                Differences::push(&mut before, place, old);
            }
        }
        let before = self.before.map(|_| Differences(&before));
        Change { row: Cells(&row), before, ..*self }.pack(&mut packed);
        packed
    }

    /// Packs it with only the cells that `is_kept` picks, and no before image.
    pub fn bare(&self, is_kept: impl Fn(usize) -> bool) -> Vec<u8> {
        let change = Change { before: None, ..*self };
        change.with_cells(|place, _| (!is_kept(place)).then(|| Value::ABSENT.into()))
    }

    /// Its transaction, or none if that holds nothing but numbers that no order or text hangs on.
    #[inline(always)]
    pub fn ordering(&self) -> Transaction {
        match Transaction::is_bare(self.transaction) {
            true => Transaction::default(),
            false => self.transaction(),
        }
    }

    pub fn transaction(&self) -> Transaction {
        Transaction::unpack(self.transaction).unwrap_or_default().0
    }

    #[inline(always)]
    pub fn marks(&self) -> Marks {
        Marks::of(self.transaction)
    }

    /// The key that an implied change moves the row to or from.
    pub fn other_key(&self) -> Option<&'a [u8]> {
        Some(Transaction::unpack(self.transaction).ok()?.1).filter(|key| !key.is_empty())
    }
}

impl Position {
    /// Orders two places in one server's log.
    pub fn place(&self) -> (u64, u64, u64) {
        (self.file, self.offset, self.row)
    }
}
