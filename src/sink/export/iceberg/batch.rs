//! The mark that all the files of one try at a commit have in their names, spelt as a UUID.
//!
//! It holds the sequence number that the commit was to have. Once the table has reached that number,
//! a file that it does not list never will be listed, so no clock is needed to tell an orphan.

use std::fmt;
use std::sync::LazyLock;

use iceberg::spec::TableMetadata;
use regex::Regex;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

const SEQUENCE_BITS: u32 = 40;
const RANDOM_BITS: u32 = 56;

/// From the top: 32 bits of the table's identity, the sequence number, and random bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Batch(u128);

fn tag(table: &TableMetadata) -> u128 {
    u128::from(xxh3_64(table.uuid().as_bytes()) as u32)
}

impl Batch {
    pub fn next(table: &TableMetadata) -> Batch {
        let numbered = tag(table) << SEQUENCE_BITS | table.next_sequence_number() as u128;
        Batch(numbered << RANDOM_BITS | fastrand::u128(..1 << RANDOM_BITS))
    }

    /// `None` for a file that zipper did not write for this table.
    pub fn of(path: &str, table: &TableMetadata) -> Option<Batch> {
        static UUID: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").expect("a valid pattern")
        });
        let found = UUID.find(path.rsplit('/').next()?)?;
        let bits = Uuid::parse_str(found.as_str()).ok()?.as_u128();
        (bits >> (SEQUENCE_BITS + RANDOM_BITS) == tag(table)).then_some(Batch(bits))
    }

    pub fn sequence(self) -> i64 {
        (self.0 >> RANDOM_BITS) as i64 & ((1 << SEQUENCE_BITS) - 1)
    }
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Uuid::from_u128(self.0).fmt(f)
    }
}
