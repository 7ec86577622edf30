//! Some rows of one column.

use std::hash::{Hash, Hasher};

use crate::sink::export::layout::ExportColumn;
use crate::sink::export::shape::Shape;

const PAGE_ROWS: usize = 16 << 10;
const PAGE_BYTES: usize = 256 << 10;

pub struct Cells {
    pub(super) width: Option<usize>,
    /// 0 for NULL, and otherwise 1.
    pub(super) levels: Vec<i16>,
    pub(super) values: Vec<u8>,
    /// How many of each of those there were as a page ended.
    page_ends: Vec<(usize, usize)>,
}

impl Cells {
    pub fn of(columns: &[ExportColumn]) -> Vec<Cells> {
        let cells = |column: &ExportColumn| {
            let (levels, values, page_ends) = Default::default();
            Cells { width: column.shape.width(), levels, values, page_ends }
        };
        columns.iter().map(cells).collect()
    }

    /// Adds the cell that `rows` starts with, and returns the rest.
    #[inline(always)]
    pub(super) fn take<'r>(&mut self, rows: &'r [u8]) -> &'r [u8] {
        let (level, rest) = (rows[0], &rows[1..]);
        self.levels.push(level.into());
        let length = if level == 0 { 0 } else { Shape::length(self.width, rest) };
        let end = self.values.len() + length;
        // A copy of a known length needs no call.
        match rest.first_chunk::<32>() {
            Some(more) if length <= more.len() => self.values.extend_from_slice(more),
            _ => self.values.extend_from_slice(&rest[..length]),
        }
        self.values.truncate(end);
        &rest[length..]
    }

    pub(super) fn end_page_if_full(&mut self) {
        let (rows, bytes) = self.page_ends.last().copied().unwrap_or_default();
        if self.levels.len() - rows >= PAGE_ROWS || self.values.len() - bytes >= PAGE_BYTES {
            self.page_ends.push((self.levels.len(), self.values.len()));
        }
    }

    /// Each page's levels and values.
    pub(super) fn pages(&self) -> impl Iterator<Item = (&[i16], &[u8])> {
        let ends = self.page_ends.iter().copied().chain([(self.levels.len(), self.values.len())]);
        let pages = ends.scan((0, 0), |start, end| {
            let start = std::mem::replace(start, end);
            Some((&self.levels[start.0..end.0], &self.values[start.1..end.1]))
        });
        pages.filter(|(levels, _)| !levels.is_empty())
    }

    pub(super) fn clear(&mut self) {
        self.levels.clear();
        self.values.clear();
        self.page_ends.clear();
    }
}

/// How many of these cells are not NULL.
pub fn filled(levels: &[i16]) -> usize {
    levels.iter().map(|&level| level as usize).sum()
}

/// A packed value. Those of one column can mostly be told apart by their heads.
#[derive(Clone, Copy, Eq)]
pub struct Packed<'a> {
    /// Its first bytes, from the lowest up, and then zeros.
    pub head: u128,
    pub bytes: &'a [u8],
}

impl<'a> Packed<'a> {
    const HEAD: usize = size_of::<u128>();

    #[inline]
    pub fn all(width: Option<usize>, mut values: &'a [u8]) -> impl Iterator<Item = Packed<'a>> {
        std::iter::from_fn(move || {
            let length = (!values.is_empty()).then(|| Shape::length(width, values))?;
            let head = match values.first_chunk() {
                Some(head) => u128::from_le_bytes(*head),
                None => values.iter().rfold(0, |head, &byte| head << 8 | u128::from(byte)),
            };
            let head = head & u128::MAX >> (8 * Self::HEAD.saturating_sub(length));
            Some(Packed { head, bytes: values.split_off(..length)? })
        })
    }
}

impl PartialEq for Packed<'_> {
    /// A value whose length may vary begins with that.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head && (self.bytes.len() <= Self::HEAD || self.bytes == other.bytes)
    }
}

impl Hash for Packed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.head);
        if self.bytes.len() > Self::HEAD {
            state.write(self.bytes);
        }
    }
}
