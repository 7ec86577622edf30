//! What an audit has found.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::comparison::Difference;
use crate::catalog::TableState;
use crate::model::cell::Cells;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::Layout;
use crate::read::View;
use crate::sorter::Sorter;
use crate::zip::entry::entries;
use crate::zip::table_view::TableView;

pub struct Findings {
    /// When the audit began, by MySQL's clock.
    pub began: Micros,
    pub rows: u64,
    /// Rows that changed at every look.
    pub busy: u64,
    /// The stream was seen to have passed the moment at which the differences were read.
    pub is_proven: bool,
    /// With how many rows, and some of their keys.
    pub differences: BTreeMap<Difference, (u64, Vec<String>)>,
    /// By key: the serial from which a change would be news, and what `theirs` reads.
    pub(super) different: Sorter,
    pub(super) layouts: Vec<Layout>,
    pub(super) read_at: Micros,
    pub(super) table: u32,
    /// For the changes that heal them.
    pub(super) marks: Marks,
}

impl Findings {
    /// The table that they are of, unless a rebuild has replaced it.
    pub(super) fn table_in<'v>(&self, view: &'v View, name: &str) -> Result<&'v TableState> {
        let state = view.catalog.table(name)?;
        ensure!(state.table.id == self.table, "{name} was rebuilt meanwhile\nhint: audit it again");
        Ok(state)
    }

    pub fn count(&self) -> u64 {
        self.differences.values().map(|(rows, _)| rows).sum()
    }
}

/// A row of MySQL after its shard's place, or nothing for a key that it lacks.
pub fn theirs(value: &[u8]) -> Option<(usize, Cells<'_>)> {
    value
        .split_first_chunk()
        .map(|(shard, cells)| (u32::from_be_bytes(*shard) as usize, Cells(cells)))
}

pub fn of_shard(shard: usize, row: Cells) -> Vec<u8> {
    [&(shard as u32).to_be_bytes(), row.0].concat()
}

/// Whether a change to the key has arrived from `serial` on.
pub fn has_changed(view: &View, table_view: &TableView, key: &[u8], serial: u64) -> Result<bool> {
    let mut has_changed = false;
    for mut cursor in table_view.members().map(|member| view.snapshot.timelines(member.table)) {
        cursor.seek(key);
        if cursor.key()? == Some(key) {
            cursor.pages(|_, page| {
                has_changed |= entries(page.entries)
                    .flatten()
                    .any(|it| it.withdrawn.unwrap_or(it.serial) >= serial);
                Ok(())
            })?;
        }
    }
    Ok(has_changed)
}
