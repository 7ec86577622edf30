//! The keys of one table's part of the index. A *slot* is a hash of a foreign key and a value of it.
//!
//! ```text
//! 0                   IndexBasis
//! 1 slot key          the row with this key has had the value
//! 2 slot              the time of its newest removal
//! 3 slot id           Removal
//! 4 key               Marker
//! 5 doubt key         a TableEvent: the key's doubt
//! 6 place half        one half of a parent's change of key, while it waits for the other
//! ```

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::key;
use crate::model::value::Value;
use crate::store::keys;

#[derive(Clone, Copy)]
pub enum Part {
    Basis,
    Child,
    Newest,
    Removal,
    Marker,
    Doubt,
    Half,
}

impl Part {
    pub fn key(self, table: u32, slot: Option<u64>, rest: &[u8]) -> Vec<u8> {
        let mut key = Vec::with_capacity(14 + rest.len());
        key.extend(keys::index(table).into_iter().chain([self as u8]));
        key.extend(slot.into_iter().flat_map(u64::to_be_bytes));
        key.extend_from_slice(rest);
        key
    }
}

/// A foreign key's value. `None` if a part is NULL or was not sent, as it then references nothing.
pub fn value<'v>(parts: impl Iterator<Item = Value<'v>>) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    for part in parts {
        key::push_part(&mut value, &Some(part).filter(|part| !part.is_null())?.key_text());
    }
    Some(value)
}

/// The same for all the values that a collation may take for one.
pub fn folded(value: &[u8]) -> Vec<String> {
    key::parts(value).iter().map(|part| part.trim_end_matches(' ').to_lowercase()).collect()
}

pub fn slot(link: u64, value: &[u8]) -> u64 {
    folded(value).iter().fold(link, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed))
}
