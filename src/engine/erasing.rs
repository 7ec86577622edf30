//! Removes erased keys from the state, and remembers their digests.

use std::collections::HashSet;

use anyhow::Result;
use prost::Message;

use crate::catalog::Catalog;
use crate::catalog::erased::{Hints, key_digest};
use crate::proto::{Erase, Erasure, Spec};
use crate::store::{Records, Store, keys};

pub fn erase(
    store: &Store,
    catalog: &Catalog,
    erase: &Erase,
    sequence: u64,
    records: &mut Records,
) -> Result<()> {
    let (snapshot, mut hints) = (store.snapshot(), Hints::default());
    for erasure in &erase.erasures {
        hints.add(&erasure.digest);
        let stored = Erasure { sequence: Some(sequence), ..erasure.clone() };
        records.insert(keys::erasure(&erasure.digest), Some(stored.encode_to_vec()));
    }
    let digests = HashSet::<_>::from_iter(erase.erasures.iter().map(|it| &it.digest));
    let is_meant = |spec: &Spec| (&spec.name, &spec.key) == (&erase.spec.name, &erase.spec.key);
    for state in catalog.stored().iter().filter(|state| is_meant(&state.table.spec)) {
        let mut cursor = snapshot.timelines(state.table.id);
        let mut remove =
            |stored: Vec<Vec<u8>>| records.extend(stored.into_iter().map(|it| (it, None)));
        for key in &erase.keys {
            remove(cursor.whole(key)?.stored);
        }
        if erase.keys.is_empty() {
            cursor.seek(&[]);
            while let Some(key) = cursor.key()? {
                let is_erased =
                    hints.may_have(key) && digests.contains(&key_digest(&erase.spec, key));
                match is_erased.then(|| key.to_vec()) {
                    Some(key) => remove(cursor.whole(&key)?.stored),
                    None => cursor.skip(),
                }
            }
        }
    }
    Ok(())
}
