//! What has been erased, which is known only by digests.
//!
//! ```text
//! hint: XXH3 of the key │ SHA-256 of the table's name, its key's columns and the key
//!          3            │                        16
//! ```
//!
//! The hints are kept in memory, so that nearly every other key costs one quick hash.

use anyhow::Result;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use crate::deltas::{Fate, rewrite_changes};
use crate::model::packed::{Malformed, put_bytes};
use crate::model::transaction::text_hash;
use crate::proto::{DeadLetter, Erasure, Forgotten, Frame, Progress, Spec};
use crate::store::{Snapshot, keys};

/// A bit for each hint. Empty if nothing has been erased.
#[derive(Default)]
pub struct Hints(Vec<u8>);

impl Hints {
    pub fn load(snapshot: &Snapshot) -> Result<Hints> {
        let mut hints = Hints::default();
        snapshot.each(&[keys::ERASURE], |stored, _| {
            hints.add(&stored[1..]);
            Ok(())
        })?;
        Ok(hints)
    }

    pub fn add(&mut self, digest: &[u8]) {
        self.0.resize(1 << 21, 0);
        let bit = digest.iter().take(3).fold(0, |n, &byte| n << 8 | usize::from(byte));
        self.0[bit / 8] |= 1 << (bit % 8);
    }

    #[inline]
    pub fn may_have(&self, key: &[u8]) -> bool {
        let bit = (xxh3_64(key) >> 40) as usize;
        self.0.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
    }
}

fn digest<'p>(scope: impl Iterator<Item = &'p str>, key: &[u8]) -> Vec<u8> {
    let mut all = Vec::new();
    put_bytes(&mut all, key);
    scope.for_each(|part| put_bytes(&mut all, part.as_bytes()));
    [&xxh3_64(key).to_be_bytes()[..3], &Sha256::digest(all)[..16]].concat()
}

pub fn key_digest(spec: &Spec, key: &[u8]) -> Vec<u8> {
    digest([&spec.name].into_iter().chain(&spec.key).map(String::as_str), key)
}

pub fn text_digest(hash: u64) -> Vec<u8> {
    digest(["text"].into_iter(), &hash.to_be_bytes())
}

pub fn letter_digest(letter: &DeadLetter) -> Vec<u8> {
    digest(["letter"].into_iter(), letter.value.as_deref().unwrap_or_default())
}

impl Progress {
    pub fn forgotten_in(&self, table: &str) -> Option<&Forgotten> {
        self.forgotten.iter().find(|it| it.table == table)
    }
}

#[derive(Clone, Copy)]
pub struct Erased<'a> {
    pub hints: &'a Hints,
    pub snapshot: &'a Snapshot<'a>,
}

impl Erased<'_> {
    #[inline]
    pub fn key(&self, spec: &Spec, key: &[u8]) -> Result<Option<Erasure>> {
        if self.hints.may_have(key) { self.find(&key_digest(spec, key)) } else { Ok(None) }
    }

    fn find(&self, digest: &[u8]) -> Result<Option<Erasure>> {
        self.snapshot.get(&keys::erasure(digest))
    }

    pub fn has_text(&self, hash: u64) -> Result<bool> {
        Ok(self.hints.may_have(&hash.to_be_bytes()) && self.find(&text_digest(hash))?.is_some())
    }

    pub fn has_letter(&self, letter: &DeadLetter) -> Result<bool> {
        Ok(self.hints.may_have(letter.value.as_deref().unwrap_or_default())
            && self.find(&letter_digest(letter))?.is_some())
    }

    /// Takes out of the frame with this number what was erased after it. Returns whether there was any.
    pub fn scrub(&self, frame: &mut Frame, sequence: u64) -> Result<bool> {
        let has_changes = rewrite_changes(frame, |frame, change| {
            let table =
                frame.tables.get(frame.feeds[change.feed].table as usize).ok_or(Malformed)?;
            let erasure = self.key(&table.spec, change.key)?.filter(|it| it.sequence() > sequence);
            Ok(if erasure.is_some() { Fate::Blanked } else { Fate::Kept })
        })?;
        Ok(self.drop_texts(frame)? || has_changes)
    }

    /// Returns whether the frame had any SQL that has been erased.
    pub fn drop_texts(&self, frame: &mut Frame) -> Result<bool> {
        let count = frame.texts.len();
        for text in std::mem::take(&mut frame.texts) {
            frame.texts.extend((!self.has_text(text_hash(&text.text))?).then_some(text));
        }
        Ok(frame.texts.len() < count)
    }
}
