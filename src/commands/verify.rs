//! `zipper verify`.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Call;
use super::tables::Tables;
use crate::backup;
use crate::catalog::TableState;
use crate::engine::replay::replay;
use crate::error::Damaged;
use crate::model::key;
use crate::progress::{Ticker, counted};
use crate::read::{Reader, View};
use crate::zip::versions::Life;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Verify {
    #[command(flatten)]
    pub tables: Tables,
    /// Also check every delta, checkpoint and backup file, and rebuild the state to compare
    #[arg(long)]
    pub deep: bool,
}

impl Verify {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let _files = self.deep.then(|| node.files.read_recursive());
        node.read(|view| {
            let mut found = Vec::new();
            for state in self.tables.select_stored(view.catalog)? {
                note(&mut found, check_table(call, view, state))?;
            }
            if self.tables.is_every() || self.deep {
                note(&mut found, node.store().read_through())?;
            }
            if self.deep {
                check_files(call, view, &mut found)?;
                note(&mut found, check_replay(call, view))?;
            }
            found.dedup_by(|a: &mut Damaged, b| a.file == b.file);
            let Some(first) = found.first() else {
                return call.out.say(if self.deep {
                    "The history is sound, and a replay gives the same."
                } else {
                    "The history is sound."
                });
            };
            for other in found[1..].iter().filter(|other| other.file != first.file) {
                call.out.note(other.to_string())?;
            }
            Err(found.swap_remove(0).into())
        })
    }
}

/// Keeps going after damage, so that one run names all of it.
fn note(found: &mut Vec<Damaged>, checked: Result<()>) -> Result<()> {
    checked.or_else(|error| error.downcast().map(|damage| found.push(damage)))
}

fn check_table(call: &mut Call, view: &View, state: &TableState) -> Result<()> {
    let (table, table_view) = (&state.table, state.reading());
    let mut reader = Reader::new(view, table_view, table_view.grain);
    let (mut keys, mut versions, mut open, mut ticker) = (0u64, 0u64, 0u64, Ticker::default());
    while let Some(key) = reader.key()?.map(<[u8]>::to_vec) {
        let mut previous: Option<Life> = None;
        reader.versions(&mut |life, _| {
            if let Some(flaw) = flaw(previous.replace(life), life) {
                let what = format!("key {} of {} has {flaw}", key::show(&key), table.name());
                bail!(Damaged::state(&call.instance.node.store().dir, what));
            }
            versions += 1;
            open += u64::from(life.end.is_none());
            Ok(())
        })?;
        keys += u64::from(previous.is_some());
        if keys.is_multiple_of(4096) && ticker.is_due() {
            call.out.note(format!("{}: {} so far", table.name(), counted(keys, "key")))?;
        }
    }
    call.out.fields(&[
        ("table", table.name().into()),
        ("keys", keys.into()),
        ("versions", versions.into()),
        ("open_rows", open.into()),
    ])
}

fn flaw(previous: Option<Life>, life: Life) -> Option<&'static str> {
    match previous.map(|previous| previous.end) {
        _ if life.end.is_some_and(|end| end < life.start) => {
            Some("a version that ends before it starts")
        }
        Some(None) => Some("a version after its open row"),
        Some(Some(end)) if end > life.start => Some("versions that overlap"),
        _ => None,
    }
}

fn check_files(call: &mut Call, view: &View, found: &mut Vec<Damaged>) -> Result<()> {
    let checkpoints = call.instance.node.checkpoints();
    let sequences = checkpoints.sequences()?;
    let mut due = view
        .segments
        .all()
        .next()
        // There the backup has what comes before, and is checked below.
        .filter(|_| !view.catalog.progress.is_split())
        .map(|oldest| oldest.first.min(sequences.first().map_or(1, |base| base + 1)));
    let mut ticker = Ticker::default();
    for segment in view.segments.all() {
        found.extend(
            due.replace(segment.last + 1)
                .filter(|&due| due != segment.first)
                .map(|due| view.segments.missing(due)),
        );
        note(found, view.segments.read(segment, |_| Ok(())))?;
        if ticker.is_due() {
            call.out.note(format!(
                "deltas: frame {} of {}",
                segment.last, view.catalog.progress.sequence
            ))?;
        }
    }
    for sequence in sequences {
        note(
            found,
            checkpoints.manifest(sequence).and_then(|manifest| checkpoints.verify(&manifest)),
        )?;
    }
    if let Some(copy) = &call.instance.backup {
        found.extend(copy.holding_still(backup::verify)?);
        // A sound backup of another history is no backup of this one.
        if found.is_empty() {
            copy.inspect(|| call.instance.node.segments())?;
        }
    }
    Ok(())
}

fn check_replay(call: &mut Call, live: &View) -> Result<()> {
    let node = &call.instance.node;
    let replayed = replay(
        &node.dir,
        (&node.checkpoints(), live.segments),
        live.catalog.progress.sequence,
        None,
        node.config.memory,
    )?;
    let again = View {
        catalog: &replayed.catalog,
        snapshot: replayed.store.snapshot(),
        segments: live.segments,
    };
    let differs =
        |what: String| Damaged::state(&node.store().dir, format!("a replay gives other {what}"));
    let [ours, theirs] = [live, &again].map(|view| view.catalog);
    // A state knows only of the servers that it has met since it was written in this format.
    let comparable = |state: &Arc<TableState>| {
        let mut table = state.table.clone();
        table.layouts.iter_mut().for_each(|seen| (seen.servers, seen.newest) = Default::default());
        table.warnings.retain(|warning| !warning.starts_with("a TRUNCATE came with no position"));
        table
    };
    if !ours.tables.values().map(comparable).eq(theirs.tables.values().map(comparable)) {
        bail!(differs("tables".into()));
    }
    if ours.progress.cursors != theirs.progress.cursors {
        bail!(differs("Kafka offsets".into()));
    }
    for state in ours.with_rows() {
        let (table, table_view) = (&state.table, state.reading());
        let [mut a, mut b] =
            [live, &again].map(|view| Reader::new(view, table_view, table_view.grain));
        while let Some(key) = a.key()?.or(b.key()?).map(<[u8]>::to_vec) {
            let same = a.key()? == b.key()?
                && a.digests()? == b.digests()?
                && a.folds.own.held == b.folds.own.held;
            if !same {
                bail!(differs(format!("versions for key {} of {}", key::show(&key), table.name())));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_broken_chain_is_named() {
        let life = |start, end| Life { start, end, seq: 0 };
        assert_eq!(flaw(Some(life(1, Some(3))), life(3, None)), None);
        assert_eq!(flaw(None, life(3, Some(2))), Some("a version that ends before it starts"));
        assert_eq!(flaw(Some(life(1, None)), life(3, None)), Some("a version after its open row"));
        assert_eq!(flaw(Some(life(1, Some(4))), life(3, None)), Some("versions that overlap"));
    }
}
