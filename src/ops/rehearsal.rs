//! Tries a change of key on a scratch state, to see what it would do to the history.
//!
//! A key only files the rows, so the table must read the same at every instant under either. It
//! may not: a loaded row, or an update with no before image, does not say which row it replaces.
//!
//! ```text
//! by id      1 x [1, 3)     1 y [3, open)
//! by code    1 x [1, open)  1 y [3, open)     nothing ever closes x
//! ```

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3;

use crate::catalog::Catalog;
use crate::catalog::lineage::Givers;
use crate::deltas::{Log, Tip};
use crate::engine::apply::catch_up;
use crate::engine::{Node, Spool};
use crate::model::key;
use crate::model::time::Micros;
use crate::proto::{Grain, Table};
use crate::read::{Reader, View};
use crate::sorter::Sorter;
use crate::store::{Access, Store};
use crate::zip::table_view::TableView;

/// A row that one side has at some instant and the other lacks.
pub struct Difference {
    /// Its key on the side that has it.
    pub key: String,
    pub time: Micros,
}

/// The first difference of each kind.
#[derive(Default)]
pub struct Outcome {
    pub lost: Option<Difference>,
    pub gained: Option<Difference>,
}

/// Compares `table` with the one of its name that `frames` build, held changes included.
pub fn rehearse(node: &Node, view: &View, table: &Table, frames: Spool) -> Result<Outcome> {
    let (scratch, memory) = (tempfile::tempdir_in(node.dir.tmp())?, node.config.memory / 2);
    let mut log = Log::open(scratch.path(), Tip::default())?;
    log.append(&mut log.tip.followed_together(frames.frames()?), None)?;
    let store = Store::open(&scratch.path().join("state"), Access::Create, memory)?;
    let mut catalog = Catalog::load(&store)?;
    catch_up(&store, &mut catalog, &log.segments, log.tip.sequence, memory)?;
    let trial = View { catalog: &catalog, snapshot: store.snapshot(), segments: &log.segments };

    let sides = [(view, table), (&trial, &catalog.table(table.name())?.table)];
    let mut edges = Sorter::new(scratch.path(), memory / 2);
    let (columns, mut outcome) = (compared_columns(table), Outcome::default());
    for (side, (view, table)) in (0..).zip(sides) {
        push_edges(view, &table.released(), &columns, side, &mut edges)?;
    }

    // How many more of the row the old side has than the new, and the last key seen on each.
    let (mut at, mut surplus, mut keys) = (Vec::new(), 0_i64, [Vec::new(), Vec::new()]);
    edges.visit(|edge, value| {
        if at != edge {
            outcome.note(&at, surplus, &keys);
            edge.clone_into(&mut at);
        }
        let (side, opens) = (usize::from(value[0]), value[1] == 1);
        surplus += if opens == (side == 0) { 1 } else { -1 };
        value[2..].clone_into(&mut keys[side]);
        Ok(())
    })?;
    Ok(outcome)
}

impl Outcome {
    fn note(&mut self, edge: &[u8], surplus: i64, keys: &[Vec<u8>; 2]) {
        let Some(time) = edge.last_chunk().filter(|_| surplus != 0) else { return };
        let time = (u64::from_be_bytes(*time) ^ 1 << 63) as Micros;
        let (first, key) =
            if surplus > 0 { (&mut self.lost, &keys[0]) } else { (&mut self.gained, &keys[1]) };
        if first.as_ref().is_none_or(|first| time < first.time) {
            *first = Some(Difference { key: key::show(key), time });
        }
    }
}

/// An ignored column shows its last value in a version, and so depends on where versions end.
fn compared_columns(table: &Table) -> Vec<String> {
    let columns = TableView::reading(&table.released(), &Givers::new()).columns;
    let ignored =
        table.option_history.iter().flat_map(|since| since.options.ignore.iter().cloned());
    let ignored = columns.select(&Vec::from_iter(ignored));
    let shown = columns.shown.iter().filter(|&&id| !ignored[id]);
    shown.map(|&id| columns.all[id].name.clone()).collect()
}

/// Pushes the start and the end of each version, in the order of its values' digest and the time.
fn push_edges(
    view: &View,
    table: &Table,
    columns: &[String],
    side: u8,
    edges: &mut Sorter,
) -> Result<()> {
    let table_view = TableView::reading(table, &Givers::new());
    let ids: Vec<usize> = columns.iter().filter_map(|name| table_view.columns.find(name)).collect();
    let mut reader = Reader::new(view, &table_view, Grain::Change);
    while let Some(key) = reader.key()?.map(<[u8]>::to_vec) {
        reader.versions(&mut |life, row| {
            let mut digest = Xxh3::new();
            for value in ids.iter().map(|&id| row.get(id)) {
                let text = value.key_text();
                let length = if value.is_null() { usize::MAX } else { text.len() };
                digest.update(&length.to_le_bytes());
                digest.update(text.as_bytes());
            }
            let digest = digest.digest128().to_be_bytes();
            for (opens, time) in [(1, life.start), (0, life.end.unwrap_or(Micros::MAX))] {
                let time = (time as u64 ^ 1 << 63).to_be_bytes();
                edges.push(&[&digest[..], &time].concat(), &[&[side, opens], &key[..]].concat())?;
            }
            Ok(())
        })?;
    }
    Ok(())
}
