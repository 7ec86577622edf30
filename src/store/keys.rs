//! The keys in RocksDB. Numbers are big-endian.
//!
//! ```text
//! 1 table key 0 number 0    an older page of a key's timeline
//! 1 table key 255           its tail: the newest changes, ending with the open row
//! 2 number                  DeadLetter
//! 3 sequence                LogEntry
//! 4 table                   Table
//! 5                         Progress
//! 6 table hash              a text that the table's changes share
//! 7                         Followed
//! 8 table …                 its part of the index of implied changes
//! 9 digest                  Erasure
//! ```

pub const TIMELINE: u8 = 1;
pub const DEAD_LETTER: u8 = 2;
pub const LOG_ENTRY: u8 = 3;
pub const TABLE: u8 = 4;
pub const PROGRESS: &[u8] = &[5];
const TEXT: u8 = 6;
pub const FOLLOWED: &[u8] = &[7];
pub const INDEX: u8 = 8;
pub const ERASURE: u8 = 9;

const TAIL: u8 = 0xff;

/// What the keys of a table's timelines start with.
pub fn timelines(table: u32) -> [u8; 5] {
    of_table(TIMELINE, table)
}

pub fn index(table: u32) -> [u8; 5] {
    of_table(INDEX, table)
}

fn of_table(kind: u8, table: u32) -> [u8; 5] {
    let [a, b, c, d] = table.to_be_bytes();
    [kind, a, b, c, d]
}

/// The ranges of keys that belong to a table.
pub fn ranges(table: u32) -> [([u8; 5], [u8; 5]); 3] {
    [INDEX, TEXT, TIMELINE].map(|kind| (of_table(kind, table), of_table(kind, table + 1)))
}

pub fn texts(table: u32) -> [u8; 5] {
    of_table(TEXT, table)
}

pub fn erasure(digest: &[u8]) -> Vec<u8> {
    [&[ERASURE], digest].concat()
}

pub fn page(table: u32, key: &[u8], number: Option<u32>) -> Vec<u8> {
    let mut stored = Vec::new();
    push_page(&mut stored, table, key, number);
    stored
}

pub fn text(table: u32, hash: u64) -> Vec<u8> {
    [&of_table(TEXT, table)[..], &hash.to_be_bytes()].concat()
}

pub fn table_of(stored: &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(*stored.strip_prefix(&[TIMELINE])?.first_chunk()?))
}

/// Appends the key of one page: the tail, or the older one with this number.
#[inline]
pub fn push_page(out: &mut Vec<u8>, table: u32, key: &[u8], number: Option<u32>) {
    out.extend_from_slice(&timelines(table));
    out.extend_from_slice(key);
    match number.map(u32::to_be_bytes) {
        Some([a, b, c, d]) => out.extend_from_slice(&[0, a, b, c, d, 0]),
        None => out.push(TAIL),
    }
}

/// A page's row key and number.
#[inline]
pub fn split_page(stored: &[u8]) -> Option<(&[u8], Option<u32>)> {
    match stored.get(5..)? {
        [key @ .., TAIL] => Some((key, None)),
        [key @ .., 0, a, b, c, d, 0] => Some((key, Some(u32::from_be_bytes([*a, *b, *c, *d])))),
        _ => None,
    }
}

pub fn numbered(prefix: u8, number: u64) -> Vec<u8> {
    [&[prefix][..], &number.to_be_bytes()].concat()
}

pub fn number_in(stored: &[u8]) -> u64 {
    stored.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}
