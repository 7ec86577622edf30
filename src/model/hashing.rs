//! The digests that a column in `hash` holds in place of its values.
//!
//! ```text
//! "13800138000"  ─▶  HMAC-SHA256 under hash_key  ─▶  64 hex digits
//! ```

use std::fmt;
use std::sync::Arc;

use hmac::{Hmac, Mac};
use parking_lot::Mutex;
use sha2::Sha256;

use super::value::Value;

/// The keys that this process has been given. A table stores only its key's fingerprint, and must
/// be able to hash the values that it stored before their column was in `hash`.
static GIVEN: Mutex<Vec<Hasher>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Hasher {
    pub fingerprint: u64,
    /// `None` if the key has not been given.
    mac: Option<Arc<Hmac<Sha256>>>,
}

impl Hasher {
    pub fn new(key: &str) -> Hasher {
        let mac = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        // No column's text has this byte, so no digest gives the fingerprint away.
        let bytes =
            Mac::chain_update(Hmac::clone(&mac), b"\xfffingerprint").finalize().into_bytes();
        let fingerprint = bytes[..8].iter().fold(0, |n, &byte| n << 8 | u64::from(byte));
        let (hasher, mut given) = (Hasher { fingerprint, mac: Some(Arc::new(mac)) }, GIVEN.lock());
        if given.iter().all(|known| known.fingerprint != fingerprint) {
            given.push(hasher.clone());
        }
        hasher
    }

    pub fn named(fingerprint: u64) -> Hasher {
        let given = GIVEN.lock().iter().find(|it| it.fingerprint == fingerprint).cloned();
        given.unwrap_or(Hasher { fingerprint, mac: None })
    }

    pub fn has_key(&self) -> bool {
        self.mac.is_some()
    }

    /// The same for every spelling of one value.
    pub fn digest(&self, value: Value) -> Option<String> {
        let mac = Hmac::clone(self.mac.as_deref()?).chain_update(value.key_text().as_bytes());
        Some(hex::encode(mac.finalize().into_bytes()))
    }

    /// What a dead letter holds, so that a retry does not hash the digest again.
    pub fn stand_in(&self, digest: &str) -> String {
        format!("hashed:{:016x}:{digest}", self.fingerprint)
    }

    /// The digest in a stand-in.
    pub fn stood_in<'t>(&self, text: &'t [u8]) -> Option<&'t str> {
        let marked = str::from_utf8(text.strip_prefix(b"hashed:")?).ok()?;
        let (fingerprint, digest) = marked.split_once(':')?;
        (u64::from_str_radix(fingerprint, 16) == Ok(self.fingerprint) && is_digest(digest))
            .then_some(digest)
    }
}

pub fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl fmt::Debug for Hasher {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::value::Kind;

    #[test]
    fn a_digest_is_that_of_rfc_4231_and_does_not_hang_on_spelling() {
        let digest = |kind, text| Hasher::new("Jefe").digest(Value { kind, text }).unwrap();
        assert_eq!(
            digest(Kind::Text, "what do ya want for nothing?"),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
        assert_eq!(digest(Kind::Decimal, "12.50"), digest(Kind::Float, "1.25e1"));
        assert_eq!(digest(Kind::Integer, "7"), digest(Kind::Text, "7"));
    }

    #[test]
    fn only_a_stand_in_of_the_same_key_passes_for_a_digest() {
        let ([own, other], digest) = (["one", "two"].map(Hasher::new), "a".repeat(64));
        assert_eq!(own.stood_in(own.stand_in(&digest).as_bytes()), Some(&digest[..]));
        for text in [other.stand_in(&digest), own.stand_in("13800138000"), digest] {
            assert_eq!(own.stood_in(text.as_bytes()), None);
        }
    }
}
