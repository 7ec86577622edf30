//! Finds a row's place in a layer from its digest, with one read of a local file.
//!
//! The file is a hash table whose entries are in order, each at or after the slot that its hash names.
//! Then comes the number of slots. A layer never changes, so its index can always be made again.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::sink::export::spool::{Digest, Spool};

const ENTRY: u64 = 16;
const READ_AT_ONCE: usize = 32;
/// Entries are sorted in so many shares, each in memory.
const SHARE_BITS: u32 = 10;

/// A file's number in its layer, and a row's in that file.
pub type Place = (u16, u32);

/// From the top: 48 bits of the hash, the place, and a check of the whole hash and the place.
fn entry(hash: u128, (file, row): Place) -> u128 {
    let place = u64::from(file) << 32 | u64::from(row);
    let check = xxh3_64_with_seed(&hash.to_le_bytes(), place) as u32;
    hash >> 80 << 80 | u128::from(place) << 32 | u128::from(check)
}

fn slot(hash: u128, slots: u64) -> u64 {
    (((hash >> 80) * u128::from(slots)) >> 48) as u64
}

pub struct Builder<'a> {
    entries: Spool<'a>,
    count: u64,
}

impl<'a> Builder<'a> {
    pub fn new(tmp: &'a Path, memory: usize) -> Self {
        Builder { entries: Spool::new(tmp, memory), count: 0 }
    }

    pub fn push(&mut self, row: Digest, place: Place) -> Result<()> {
        self.count += 1;
        let share = (row.hash() >> (128 - SHARE_BITS)) as i32;
        self.entries.push(share, &entry(row.hash(), place).to_le_bytes(), Digest::default())
    }

    pub fn finish(self, path: &Path) -> Result<()> {
        let staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        let mut out = BufWriter::with_capacity(1 << 20, staged.as_file());
        let (slots, mut next, mut entries) = (self.count + self.count / 4, 0, Vec::new());
        for share in 0..1 << SHARE_BITS {
            self.entries.visit(
                share,
                |_| true,
                |bytes| {
                    entries.extend(bytes.as_chunks().0.iter().map(|&it| u128::from_le_bytes(it)));
                    Ok(())
                },
            )?;
            entries.sort_unstable();
            for entry in entries.drain(..) {
                let at = slot(entry, slots).max(next);
                (next..at).try_for_each(|_| out.write_all(&[0; ENTRY as usize]))?;
                out.write_all(&entry.to_le_bytes())?;
                next = at + 1;
            }
        }
        out.write_all(&slots.to_le_bytes())?;
        out.into_inner().map_err(|error| error.into_error())?.sync_data()?;
        Ok(staged.persist(path).map(drop)?)
    }
}

pub struct Index {
    file: File,
    slots: u64,
    /// Those in the file, which may be more or fewer.
    stored: u64,
}

impl Index {
    pub fn open(path: &Path) -> std::io::Result<Index> {
        let (file, mut slots) = (File::open(path)?, [0; 8]);
        let stored = file.metadata()?.len() / ENTRY;
        file.read_exact_at(&mut slots, stored * ENTRY)?;
        Ok(Index { file, slots: u64::from_le_bytes(slots), stored })
    }

    /// The first place of such a row that `is_wanted`.
    pub fn find(
        &self,
        row: Digest,
        mut is_wanted: impl FnMut(Place) -> Result<bool>,
    ) -> Result<Option<Place>> {
        let (hash, mut buffer) = (row.hash(), [[0; ENTRY as usize]; READ_AT_ONCE]);
        for first in (slot(hash, self.slots)..self.stored).step_by(READ_AT_ONCE) {
            let some = &mut buffer[..READ_AT_ONCE.min((self.stored - first) as usize)];
            self.file.read_exact_at(some.as_flattened_mut(), first * ENTRY)?;
            for found in some.iter().map(|&it| u128::from_le_bytes(it)) {
                let place = ((found >> 64) as u16, (found >> 32) as u32);
                if found == 0 || found >> 80 > hash >> 80 {
                    return Ok(None);
                } else if found >> 80 == hash >> 80
                    && found == entry(hash, place)
                    && is_wanted(place)?
                {
                    return Ok(Some(place));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_is_found_and_damage_gives_no_wrong_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("index");
        // The rows from 1,000 on are equal.
        let row = |n: u32| Digest::of(&n.min(1000).to_le_bytes());
        for count in [0, 1, 2, 1100] {
            let mut builder = Builder::new(folder.path(), 1000);
            (0..count).for_each(|n| builder.push(row(n), (n as u16 % 3, n)).unwrap());
            builder.finish(&path).unwrap();
            let index = Index::open(&path).unwrap();
            for n in 0..1200 {
                let found = index.find(row(n), |place| Ok(place.1 == n)).unwrap();
                assert_eq!(found, (n < count).then_some((n as u16 % 3, n)));
            }
        }
        let (mut bytes, mut random) = (std::fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
        let length = bytes.len() - 8;
        (0..500).for_each(|_| bytes[random.usize(..length)] ^= 1 << random.u8(..8));
        std::fs::write(&path, bytes).unwrap();
        let index = Index::open(&path).unwrap();
        for n in 0..1000 {
            assert!(
                index.find(row(n), |_| Ok(true)).unwrap().is_none_or(|it| it == (n as u16 % 3, n))
            );
        }
    }
}
