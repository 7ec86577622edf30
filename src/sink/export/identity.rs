//! A row's digest in an Iceberg table. It outlasts what Iceberg's readers follow by themselves: a
//! column that is added, renamed, moved or widened.

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::layout::Layout;
use super::shape::{Shape, array, unpack_decimal};
use super::spool::Digest;

/// Each column's id, shape and width.
pub struct Identity(Vec<(u64, Shape, Option<usize>)>);

impl Identity {
    pub fn of(layout: &Layout) -> Identity {
        Identity::new(layout.columns.iter().map(|it| (it.id.unwrap_or_default(), it.shape)))
    }

    fn new(columns: impl IntoIterator<Item = (u32, Shape)>) -> Identity {
        Identity(columns.into_iter().map(|(id, shape)| (id.into(), shape, shape.width())).collect())
    }

    /// Takes the first of some encoded rows.
    pub fn take(&self, rows: &mut &[u8]) -> Digest {
        let mut sum = 0u128;
        for &(id, shape, width) in &self.0 {
            if rows.split_off_first() == Some(&0) {
                continue;
            }
            let value;
            (value, *rows) = rows.split_at(Shape::length(width, rows));
            let hash = |widest: &[u8]| xxh3_128_with_seed(widest, id);
            sum = sum.wrapping_add(match shape {
                Shape::Int => hash(&i64::from(i32::from_le_bytes(array(value))).to_le_bytes()),
                Shape::Float => hash(&f64::from(f32::from_le_bytes(array(value))).to_le_bytes()),
                Shape::Decimal(..) => hash(&unpack_decimal(value).to_le_bytes()),
                _ => hash(value),
            });
        }
        // Otherwise two rows could exchange a value, and leave their sum as it was.
        Digest::of(&sum.to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::value::{Kind, Value};

    fn digest(row: &[(u32, Shape, Option<&str>)]) -> Digest {
        let mut packed = Vec::new();
        for &(_, shape, text) in row {
            packed.push(text.is_some().into());
            text.inspect(|text| {
                shape.pack(Value { kind: Kind::Decimal, text }, &mut packed).unwrap()
            });
        }
        let mut rest = &packed[..];
        let digest = Identity::new(row.iter().map(|it| (it.0, it.1))).take(&mut rest);
        assert!(rest.is_empty());
        digest
    }

    #[test]
    fn it_changes_only_with_what_a_reader_sees() {
        use Shape::*;
        let row = digest(&[
            (1, Int, Some("-7")),
            (2, Decimal(4, 2), Some("-1.50")),
            (3, Float, Some("0.5")),
        ]);
        let evolved = [
            (3, Double, Some("0.5")),
            (9, Text, None),
            (1, BigInt, Some("-7")),
            (2, Decimal(38, 2), Some("-1.50")),
        ];
        assert_eq!(row, digest(&evolved));
        assert_ne!(digest(&[(1, Float, Some("0.1"))]), digest(&[(1, Double, Some("0.1"))]));
        assert_ne!(digest(&[(1, Int, Some("1"))]), digest(&[(2, Int, Some("1"))]));
        assert_ne!(digest(&[(1, Text, Some(""))]), digest(&[(1, Text, None)]));
        let pair = |a, b| {
            let mut sum = digest(&[(1, Int, Some("1")), (2, Text, Some(a))]);
            sum.add(digest(&[(1, Int, Some("2")), (2, Text, Some(b))]));
            sum
        };
        assert_ne!(pair("a", "b"), pair("b", "a"));
    }
}
