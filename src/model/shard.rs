//! How a cluster divides a history. These shards have nothing to do with a source table's.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

pub type Shards = BTreeSet<u32>;

/// The table has no say, so a row stays in its shard through renames and swaps.
#[inline]
pub fn shard_of(key: &[u8], count: u32) -> u32 {
    if count > 1 { (xxh3_64(key) % u64::from(count)) as u32 } else { 0 }
}

/// Picks the keys of some shards.
pub struct Filter(Vec<bool>);

impl Filter {
    pub fn new(count: u32, shards: &Shards) -> Filter {
        Filter((0..count).map(|it| shards.contains(&it)).collect())
    }

    /// The key's shard, if it is one of them.
    #[inline]
    pub fn shard(&self, key: &[u8]) -> Option<u32> {
        let shard = shard_of(key, self.0.len() as u32);
        self.0.get(shard as usize)?.then_some(shard)
    }
}

/// "0-2,5".
pub fn show(shards: &Shards) -> String {
    let all = Vec::from_iter(shards);
    let run = |run: &[&u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        only => only[0].to_string(),
    };
    Vec::from_iter(all.chunk_by(|a, b| **a + 1 == **b).map(run)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_shown_by_their_ends() {
        assert_eq!(show(&[0, 1, 2, 5, 7, 8].into()), "0-2,5,7-8");
        assert_eq!(show(&Shards::new()), "");
    }
}
