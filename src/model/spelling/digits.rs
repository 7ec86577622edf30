//! Runs of decimal digits, read eight at a time.

const EACH: u64 = u64::MAX / 255;
const ZEROS: u64 = EACH * b'0' as u64;

/// Up to seven bytes as a word, the first one lowest, with `0`s before them.
#[inline(always)]
fn padded(bytes: &[u8]) -> u64 {
    // Reads that overlap spare a loop, whose end the processor could not foresee.
    let length = bytes.len();
    let word = match bytes.first_chunk().zip(bytes.last_chunk()) {
        Some((first, last)) => {
            let [first, last] = [first, last].map(|it| u64::from(u32::from_le_bytes(*it)));
            first | last << (8 * (length - 4))
        }
        None if length == 0 => return ZEROS,
        None => {
            let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
            byte(0) | byte(length / 2) | byte(length - 1)
        }
    };
    word << (8 * (8 - length)) | ZEROS >> (8 * length)
}

#[inline(always)]
fn is_all_digits(word: u64) -> bool {
    // A digit's high half is 3, and still is with 6 added.
    let is_thirty = |word: u64| word & (EACH * 0xf0) == ZEROS;
    is_thirty(word) && is_thirty(word + EACH * 6)
}

#[inline(always)]
pub fn are_digits(bytes: &[u8]) -> bool {
    let (words, rest) = bytes.as_chunks();
    words.iter().all(|word| is_all_digits(u64::from_le_bytes(*word)))
        && is_all_digits(
            bytes.last_chunk().map_or_else(|| padded(rest), |last| u64::from_le_bytes(*last)),
        )
}

/// The number that the digits spell. `None` if there is anything else, or it needs over 64 bits.
#[inline(always)]
pub fn whole_number(bytes: &[u8]) -> Option<u64> {
    let value = |word: u64| {
        // Joins neighbouring digits, then pairs, then fours.
        let word = is_all_digits(word).then(|| word - ZEROS)?;
        let word = (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff;
        let word = (word * 100 + (word >> 16)) & 0x0000_ffff_0000_ffff;
        Some((word * 10_000 + (word >> 32)) & 0xffff_ffff)
    };
    let (first, words) = bytes.as_rchunks();
    let start = value(padded(first)).filter(|_| !bytes.is_empty())?;
    words.iter().try_fold(start, |number, word| {
        number.checked_mul(100_000_000)?.checked_add(value(u64::from_le_bytes(*word))?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_byte_in_any_place_is_read_as_the_standard_library_would() {
        assert!(are_digits(b"") && whole_number(b"").is_none());
        for digits in ["1844674407370955161500000", "9999999999999999999999", "0000000001234567890"]
        {
            for length in 1..=digits.len() {
                for (place, byte) in
                    (0..length).flat_map(|at| (0..=255).map(move |byte| (at, byte)))
                {
                    let mut bytes = digits.as_bytes()[..length].to_vec();
                    bytes[place] = byte;
                    let text = str::from_utf8(&bytes).ok().filter(|_| byte.is_ascii_digit());
                    assert_eq!(are_digits(&bytes), text.is_some(), "{bytes:?}");
                    assert_eq!(whole_number(&bytes), text.and_then(|text| text.parse().ok()));
                }
            }
        }
    }
}
