//! The least and the greatest of a column's values, by which a reader passes over a row group.

use parquet::basic::Type as Physical;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::cells::Packed;
use crate::sink::export::shape::unpack_decimal;

/// Longer bounds would swell the footer, and Iceberg's manifests.
pub const LONGEST_BOUND: usize = 256;

/// `None` for INT96, which has no order.
pub fn statistics(
    physical: Physical,
    (width, values): (Option<usize>, &[u8]),
    nulls: u64,
) -> Option<Statistics> {
    // Older readers order every type as signed, and look in other fields.
    fn of<T>(bounds: Option<[T; 2]>, nulls: u64, is_signed: bool) -> ValueStatistics<T> {
        let (min, max) = bounds.map(<(T, T)>::from).unzip();
        ValueStatistics::new(min, max, None, Some(nulls), false)
            .with_backwards_compatible_min_max(is_signed)
    }
    let (fours, eights) = (values.as_chunks().0.iter(), values.as_chunks().0.iter());
    Some(match physical {
        Physical::INT32 => of(bounds(fours.map(|it| i32::from_le_bytes(*it))), nulls, true).into(),
        Physical::INT64 => of(bounds(eights.map(|it| i64::from_le_bytes(*it))), nulls, true).into(),
        Physical::FLOAT => {
            let found = bounds(fours.map(|it| f32::from_le_bytes(*it)));
            of(found.map(with_both_zeros), nulls, true).into()
        }
        Physical::DOUBLE => {
            let found = bounds(eights.map(|it| f64::from_le_bytes(*it)));
            of(found.map(with_both_zeros), nulls, true).into()
        }
        Physical::FIXED_LEN_BYTE_ARRAY => {
            let found = bounds(values.chunks(width?).map(|it| (unpack_decimal(it), it)));
            of(found.map(|it| it.map(|it| FixedLenByteArray::from(it.1.to_vec()))), nulls, true)
                .into()
        }
        Physical::BYTE_ARRAY => {
            let texts = Packed::all(None, values);
            let found = bounds(texts.map(|it| ((it.head >> 32).swap_bytes(), &it.bytes[4..])));
            let found = found.filter(|it| it.iter().all(|it| it.1.len() <= LONGEST_BOUND));
            of(found.map(|it| it.map(|it| ByteArray::from(it.1))), nulls, false).into()
        }
        _ => return None,
    })
}

#[inline]
fn bounds<T: PartialOrd + Copy>(mut values: impl Iterator<Item = T>) -> Option<[T; 2]> {
    let first = values.next()?;
    Some(values.fold([first; 2], |[min, max], value| {
        [if value < min { value } else { min }, if value > max { value } else { max }]
    }))
}

/// Some readers take -0 to be less than 0, so a bound of zero must hold for either.
fn with_both_zeros<T: PartialEq + From<f32>>([min, max]: [T; 2]) -> [T; 2] {
    [(min, -0.0), (max, 0.0)].map(|(it, zero)| if it == zero.into() { zero.into() } else { it })
}
