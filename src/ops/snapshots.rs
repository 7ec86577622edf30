//! Decides whether a completed snapshot closes the keys that it lacks.
//!
//! A filtered snapshot looks just like a whole one. So a snapshot closes nothing until all its rows
//! have been read, and if it would then close more than half of the table, it waits for a person.

use anyhow::Result;

use crate::catalog::settings::snapshot_closes_keys;
use crate::engine::Node;
use crate::model::time::Utc;
use crate::progress::counted;
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::{Action, Grain, Noted, SnapshotVerdict, Table, action};
use crate::read::{Reader, View};
use crate::zip::fold::Census;
use crate::zip::table_view::TableView;
use crate::zip::visibility::open_hold;

pub fn judge(table: &str, snapshot: &Noted, verdict: Verdict) -> Vec<Action> {
    let verdict = snapshot.event.position.map(|position| SnapshotVerdict {
        position,
        kind: verdict.into(),
        source: snapshot.event.source.clone(),
        replaces: snapshot.replaces,
    });
    Vec::from_iter(verdict.map(|verdict| Action::on(table, action::Kind::Snapshot(verdict))))
}

/// The snapshots that have not been looked at, with their tables' names. A hold puts that off.
pub fn unreviewed(node: &Node) -> Vec<(String, Noted)> {
    let catalog = node.catalog();
    let tables = catalog.with_rows().map(|state| &state.table);
    let snapshots = tables.flat_map(|table| {
        let is_unreviewed = |noted: &&Noted| {
            noted.verdict == Some(Verdict::Unreviewed.into()) && open_hold(table).is_none()
        };
        table
            .tombstones
            .iter()
            .filter(is_unreviewed)
            .map(|noted| (table.name().to_owned(), noted.clone()))
    });
    snapshots.collect()
}

/// Gives each its verdict, and returns what the operator should be told.
pub fn review(node: &Node, snapshots: &[(String, Noted)]) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (name, snapshot) in snapshots {
        let snapshot = &mut snapshot.clone();
        let verdict = node.read(|view| {
            let Some(state) = view.catalog.tables.get(name) else { return Ok(Verdict::Keep) };
            if !snapshot_closes_keys(&node.config, state) {
                return Ok(Verdict::Keep);
            }
            let (lacked, open) = lacked_by(view, &state.table, snapshot)?;
            if lacked * 2 > open {
                notes.push(format!("warning: {}", waiting(name, snapshot)));
                return Ok(Verdict::Ask);
            }
            notes.extend((lacked > 0).then(|| {
                format!("a snapshot of {name} closed {} that it lacked", counted(lacked, "row"))
            }));
            Ok(Verdict::Close)
        })?;
        node.writer()?.act(judge(name, snapshot, verdict))?;
    }
    Ok(notes)
}

pub fn waiting(name: &str, snapshot: &Noted) -> String {
    format!(
        "the snapshot of {} lacks more than half of {name}, and has closed nothing: run `zipper \
         snapshot accept {name}` if it was whole, or `zipper snapshot ignore {name}` if it was filtered",
        Utc(snapshot.event.time)
    )
}

/// How many rows the snapshot would close, and how many of its source's were open just before it.
/// Notes in `snapshot` if its rows show that it began a log.
pub fn lacked_by(view: &View, table: &Table, snapshot: &mut Noted) -> Result<(u64, u64)> {
    let mut counted = census(view, table, snapshot)?;
    if snapshot.replaces.is_none() && counted.replaces.is_some() {
        snapshot.replaces = counted.replaces;
        counted = census(view, table, snapshot)?;
    }
    Ok((counted.lacked, counted.lacked + counted.brought))
}

fn census(view: &View, table: &Table, snapshot: &Noted) -> Result<Census> {
    let mut table = table.clone();
    let is_it = |noted: &&mut Noted| noted.verdict.is_some() && noted.event == snapshot.event;
    for noted in table.tombstones.iter_mut().filter(is_it) {
        (noted.verdict, noted.replaces) = (Some(Verdict::Close.into()), snapshot.replaces);
    }
    let table_view = TableView::reading(&table, &view.catalog.givers);
    let mut reader = Reader::new(view, &table_view, Grain::Day);
    reader.folds.own.census = Some(Census::of(&table_view, snapshot.serial));
    while reader.key()?.is_some() {
        reader.versions(&mut |_, _| Ok(()))?;
    }
    Ok(reader.folds.own.census.unwrap_or_default())
}
