//! A column's value as its producer spelt it.
//!
//! Cells are stored unconverted and given their meaning when read. A type that is learnt later,
//! from DDL on another topic or from `types`, therefore also applies to the rows already stored.

use super::packed::{Malformed, Unpacker, put_uint};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// Not sent: the stored value stands.
    Absent = 0,
    Null = 1,
    /// A JSON number with its digits untouched. `true` and `false` are 1 and 0.
    Number = 2,
    /// A JSON string, unescaped, or a field of a file.
    Text = 3,
    /// A JSON array or object, as sent.
    Nested = 4,
    /// The digest of a value that is not kept.
    Hashed = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub token: Token,
    /// UTF-8. Empty for `Absent` and `Null`.
    pub bytes: &'a [u8],
}

impl<'a> Cell<'a> {
    pub const ABSENT: Cell<'static> = Cell::new(Token::Absent, b"");
    pub const NULL: Cell<'static> = Cell::new(Token::Null, b"");

    pub const fn new(token: Token, bytes: &'a [u8]) -> Self {
        Cell { token, bytes }
    }

    #[inline]
    pub fn has_value(self) -> bool {
        !matches!(self.token, Token::Null | Token::Absent)
    }

    /// It has a value, and not just its digest.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.has_value() && self.token != Token::Hashed
    }

    pub const fn hashed(digest: &'a str) -> Self {
        Cell::new(Token::Hashed, digest.as_bytes())
    }

    pub const fn text(text: &'a str) -> Self {
        Cell::new(Token::Text, text.as_bytes())
    }

    pub const fn number(digits: &'a str) -> Self {
        Cell::new(Token::Number, digits.as_bytes())
    }

    #[inline]
    pub fn pack(self, out: &mut Vec<u8>) {
        put_uint(out, (self.bytes.len() as u64) << 3 | self.token as u64);
        out.extend_from_slice(self.bytes);
    }

    #[inline(always)]
    fn skip(packed: &mut Unpacker) -> Result<(), Malformed> {
        let head = packed.uint()?;
        packed.take(head >> 3).map(drop)
    }

    #[inline(always)]
    pub fn unpack(packed: &mut Unpacker<'a>) -> Result<Self, Malformed> {
        let head = packed.uint()?;
        let token = match head & 7 {
            0 => Token::Absent,
            1 => Token::Null,
            2 => Token::Number,
            3 => Token::Text,
            4 => Token::Nested,
            5 => Token::Hashed,
            _ => return Err(Malformed),
        };
        Ok(Cell::new(token, packed.take(head >> 3)?))
    }
}

/// A row's cells, packed one after another in the order of its layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cells<'a>(pub &'a [u8]);

impl<'a> Cells<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Cell<'a>> + Clone {
        let mut packed = Unpacker(self.0);
        std::iter::from_fn(move || Cell::unpack(&mut packed).ok())
    }

    /// The places where two rows of one layout have other cells, with those.
    #[inline]
    pub fn differing(self, other: Cells<'a>) -> impl Iterator<Item = (usize, Cell<'a>, Cell<'a>)> {
        // What they start with alike is compared in one go.
        let words = self.0.as_chunks::<8>().0.iter().zip(other.0.as_chunks::<8>().0);
        let alike = 8 * words.take_while(|(a, b)| a == b).count();
        let (mut rest, mut first, mut start) = (Unpacker(self.0), 0, 0);
        while Cell::skip(&mut rest).is_ok() && self.0.len() - rest.0.len() <= alike {
            (first, start) = (first + 1, self.0.len() - rest.0.len());
        }
        let pairs = Cells(&self.0[start..]).iter().zip(Cells(&other.0[start..]).iter());
        (first..).zip(pairs).filter(|(_, (a, b))| a != b).map(|(index, (a, b))| (index, a, b))
    }
}

/// Where a before image differs from its after image: column numbers, rising, with their cells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Differences<'a>(pub &'a [u8]);

impl<'a> Differences<'a> {
    #[inline]
    pub fn push(out: &mut Vec<u8>, column: usize, cell: Cell) {
        put_uint(out, column as u64);
        cell.pack(out);
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (usize, Cell<'a>)> + Clone {
        let mut packed = Unpacker(self.0);
        std::iter::from_fn(move || {
            Some((packed.uint().ok()? as usize, Cell::unpack(&mut packed).ok()?))
        })
    }

    /// Gives `take` the packed before image of `row`, piece by piece. False if `take` refuses a
    /// piece, or if these are not differences from `row`.
    #[inline(always)]
    pub fn undo(self, row: Cells, mut take: impl FnMut(&[u8]) -> bool) -> bool {
        let (mut differences, mut row, mut column) = (Unpacker(self.0), Unpacker(row.0), 0);
        let mut pieces = || {
            while !differences.is_empty() {
                let at = differences.uint()?;
                let unchanged = row.span(|row| (column..at).try_for_each(|_| Cell::skip(row)))?;
                Cell::skip(&mut row)?;
                let old = differences.span(Cell::skip)?;
                ((unchanged.is_empty() || take(unchanged)) && take(old))
                    .then_some(())
                    .ok_or(Malformed)?;
                column = at.saturating_add(1);
            }
            Ok::<_, Malformed>(row.is_empty() || take(row.0))
        };
        pieces().unwrap_or(false)
    }

    /// Whether `earlier` is, byte for byte, the before image of `row`.
    pub fn lead_back(self, row: Cells, earlier: Cells) -> bool {
        let mut rest = earlier.0;
        self.undo(row, |piece| rest.split_off(..piece.len()) == Some(piece)) && rest.is_empty()
    }

    /// The before image, given the after image.
    #[inline]
    pub fn over(self, row: Cells<'a>) -> impl Iterator<Item = Cell<'a>> + Clone {
        let mut differences = self.iter();
        let mut next = differences.next();
        row.iter().enumerate().map(move |(column, cell)| match next {
            Some((at, old)) if at == column => {
                next = differences.next();
                old
            }
            _ => cell,
        })
    }
}
