//! What zipper needs to know of an Iceberg table. It is a property of that table, and changes in the same
//! commit as the rows, so nothing on this machine can disagree with it.

use anyhow::{Context, Result, ensure};
use iceberg::spec::TableMetadata;
use serde::{Deserialize, Serialize};

use crate::model::time::{Day, Micros};
use crate::sink::export::destination::Publication;
use crate::sink::export::layout::ExportColumn;
use crate::sink::export::manifest::Basis;

pub const STATE: &str = "zipper.state";
pub const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub format: u32,
    /// Of the commit that set it.
    pub batch: String,
    /// The one that it describes. If another is current, someone else has written to the table.
    pub snapshot: i64,
    pub time: Micros,
    pub through: Option<i32>,
    pub basis: Basis,
    pub rows: u64,
    /// `Layout::hash`.
    pub layout: u64,
    pub columns: Vec<ExportColumn>,
    /// Each column's field id.
    pub fields: Vec<u32>,
    /// The frame of the last erasure or purge, and the first sequence number that is free of its values.
    pub forgotten: u64,
    pub clean_from: i64,
    /// The manifest lists of other writers' snapshots that have expired, until their files are removed.
    pub strays: Vec<String>,
}

impl State {
    pub fn of(table: &TableMetadata) -> Result<Option<State>> {
        let Some(text) = table.properties().get(STATE) else { return Ok(None) };
        let remedy = || {
            format!(
                "its property {STATE} is damaged, or from a newer zipper\nhint: unset that property"
            )
        };
        let state: State = serde_json::from_str(text).ok().with_context(remedy)?;
        ensure!(state.format == FORMAT && state.columns.len() == state.fields.len(), remedy());
        Ok(Some(state))
    }

    pub fn publication(&self) -> Publication {
        Publication { time: self.time, through: self.through.map(Day), basis: self.basis.clone() }
    }
}
