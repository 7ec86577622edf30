//! Reads and writes the index of implied changes, which is no part of any commit.
//!
//! Its writes reach the disk in order. So whatever a crash leaves of it is whole as far as the
//! frame that it says it has followed.

use std::collections::BTreeMap;

use anyhow::Result;
use prost::Message;
use rocksdb::WriteBatch;

use super::{Snapshot, Store, keys};

const WRITTEN_AT_ONCE: usize = 4096;

pub struct Index<'a> {
    store: &'a Store,
    unwritten: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl<'a> Index<'a> {
    /// It sees its own writes, unlike the snapshot.
    pub fn beside(snapshot: &Snapshot<'a>) -> Self {
        Index { store: snapshot.store, unwritten: BTreeMap::new() }
    }

    pub fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        let stored = match self.unwritten.get(key) {
            Some(unwritten) => unwritten.clone(),
            None => self.store.db.get(key).map_err(|error| self.store.explain(error))?,
        };
        Ok(stored.map(|bytes| M::decode(&bytes[..])).transpose()?)
    }

    pub fn set(&mut self, key: Vec<u8>, value: &impl Message) -> Result<()> {
        self.unwritten.insert(key, Some(value.encode_to_vec()));
        if self.unwritten.len() >= WRITTEN_AT_ONCE { self.flush() } else { Ok(()) }
    }

    pub fn remove(&mut self, key: Vec<u8>) {
        self.unwritten.insert(key, None);
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (key, value) in std::mem::take(&mut self.unwritten) {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        self.store.write(batch)
    }

    pub fn clear(&mut self, table: u32) -> Result<()> {
        self.flush()?;
        let mut batch = WriteBatch::default();
        batch.delete_range(keys::index(table), keys::index(table + 1));
        self.store.write(batch)
    }

    /// Visits what has been flushed under a prefix, with the rest of each key. `visit` may ask to go
    /// on from another such rest.
    pub fn each(
        &self,
        prefix: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let mut cursor = self.store.db.raw_iterator_opt(super::scan_options(prefix));
        cursor.seek(prefix);
        while let Some((key, value)) = cursor.item() {
            match visit(&key[prefix.len()..], value)? {
                Some(rest) => cursor.seek([prefix, &rest].concat()),
                None => cursor.next(),
            }
        }
        cursor.status().map_err(|error| self.store.explain(error))
    }
}
