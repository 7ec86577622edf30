//! What a reader sees.

use anyhow::Result;

use crate::catalog::Catalog;
use crate::catalog::erased::Erased;
use crate::deltas::{RawFrame, Segments};
use crate::proto::{Frame, Table, TransactionId};
use crate::store::{Snapshot, keys};

/// The history as of one commit. Nothing that is committed later shows in it.
pub struct View<'a> {
    pub catalog: &'a Catalog,
    pub snapshot: Snapshot<'a>,
    pub segments: &'a Segments,
}

impl View<'_> {
    pub fn erased(&self) -> Result<Erased<'_>> {
        self.catalog.erased(&self.snapshot)
    }

    /// Without what has been erased, even if its file still has that.
    pub fn frame(&self, raw: &RawFrame) -> Result<Frame> {
        let mut frame = raw.frame()?;
        if !self.catalog.progress.cleanings.is_empty() {
            self.erased()?.scrub(&mut frame, raw.header.sequence)?;
        }
        Ok(frame)
    }

    /// A text that the table's changes name by its hash.
    pub fn text(&self, table: &Table, hash: u64) -> Result<Option<String>> {
        if !self.catalog.progress.cleanings.is_empty() && self.erased()?.has_text(hash)? {
            return Ok(None);
        }
        self.snapshot.get(&keys::text(table.id, hash))
    }

    /// A transaction's id as operators write it.
    pub fn transaction(&self, table: &Table, id: TransactionId) -> Option<String> {
        let others = self.catalog.tables.values().map(|state| &state.table);
        id.show(|hash| [table].into_iter().chain(others).find_map(|it| self.text(it, hash).ok()?))
    }
}
