//! Moves whole shards into and out of a state that nobody else is using.

use std::collections::BTreeSet;

use anyhow::Result;
use rocksdb::WriteBatch;

use super::{Edits, Snapshot, Store, keys};
use crate::model::packed::Malformed;
use crate::model::shard::Filter;

const FILE_BYTES: usize = 128 << 20;

/// Takes records in order of key.
pub struct Loader<'a> {
    store: &'a Store,
    edits: Edits<'a>,
    bytes: usize,
}

impl Loader<'_> {
    /// Returns whether it has finished a file.
    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<bool> {
        self.edits.set(key, value)?;
        self.bytes += key.len() + value.map_or(0, <[u8]>::len);
        if self.bytes < FILE_BYTES {
            return Ok(false);
        }
        std::mem::replace(self, self.store.loader()?).finish().map(|()| true)
    }

    pub fn finish(self) -> Result<()> {
        self.store.commit(vec![self.edits])
    }
}

impl Snapshot<'_> {
    /// Visits the pages of some shards, each with its shard.
    pub fn each_page(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(u32, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.each(&[keys::TIMELINE], |stored, page| {
            let (key, _) = keys::split_page(stored).ok_or(Malformed)?;
            filter.shard(key).map_or(Ok(()), |shard| visit(shard, stored, page))
        })
    }

    /// Visits what every node has, whichever shards it holds.
    pub fn each_common(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let is_common =
            |kind: &u8| ![keys::TIMELINE, keys::INDEX, keys::FOLLOWED[0]].contains(kind);
        (0..=u8::MAX).filter(is_common).try_for_each(|kind| self.each(&[kind], &mut visit))
    }
}

impl Store {
    pub fn loader(&self) -> Result<Loader<'_>> {
        Ok(Loader { store: self, edits: Edits::large(self)?, bytes: 0 })
    }

    pub fn copy_shards(
        &self,
        from: &Store,
        filter: &Filter,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        self.edit_shards(from, filter, true, go_on)
    }

    pub fn remove_shards(&self, filter: &Filter, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        self.edit_shards(self, filter, false, go_on)?;
        self.rewrite_files(&BTreeSet::new())
    }

    fn edit_shards(
        &self,
        from: &Store,
        filter: &Filter,
        keeps: bool,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let mut loader = self.loader()?;
        from.snapshot().each_page(filter, |_, stored, page| {
            if loader.set(stored, keeps.then_some(page))? { go_on() } else { Ok(()) }
        })?;
        loader.finish()
    }

    /// The index of implied changes is made again when it is next needed.
    pub fn clear_index(&self) -> Result<()> {
        let mut batch = WriteBatch::default();
        batch.delete(keys::FOLLOWED);
        batch.delete_range([keys::INDEX], [keys::INDEX + 1]);
        self.write(batch)
    }
}
