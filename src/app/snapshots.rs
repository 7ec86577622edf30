//! Decides whether a completed snapshot closes the keys that it lacks.
//!
//! A filtered snapshot looks just like a whole one. So a snapshot closes nothing until all its rows
//! have been read, and if it would then close more than half of the table, it waits for a person.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{App, Call, Consent};
use crate::engine::View;
use crate::engine::settings::snapshot_closes_keys;
use crate::model::time::Utc;
use crate::progress::{counted, grouped};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::{Action, Grain, Noted, Operation, SnapshotVerdict, Table, action};
use crate::read::Reader;
use crate::zip::fold::Census;
use crate::zip::lens::Lens;
use crate::zip::rules::open_hold;

#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Snapshot {
    /// The newest snapshot is the whole table: close the keys that it lacks
    #[command(after_help = "Example:\n  zipper snapshot accept shop.users")]
    Accept(Decision),
    /// The newest snapshot was filtered: keep the keys that it lacks
    #[command(after_help = "Example:\n  zipper snapshot ignore shop.users")]
    Ignore(Decision),
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Decision {
    /// The table, as database.table
    pub table: String,
    #[command(flatten)]
    pub consent: Consent,
}

impl Snapshot {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (command, verdict, Decision { table: name, consent }) = match self {
            Snapshot::Accept(decision) => ("snapshot accept", Verdict::Close, decision),
            Snapshot::Ignore(decision) => ("snapshot ignore", Verdict::Keep, decision),
        };
        let node = &call.app.node;
        let (snapshot, (lacked, open)) = node.read(|view| {
            let table = &view.catalog.table(name)?.table;
            let snapshots = || table.sweeps.iter().filter(|noted| noted.verdict.is_some());
            let snapshot = snapshots()
                .rfind(|noted| noted.verdict() == Verdict::Ask)
                .or(snapshots().next_back());
            let snapshot =
                snapshot.ok_or_else(|| anyhow::anyhow!("{name} has had no complete snapshot"))?;
            ensure!(open_hold(table).is_none(), "{name} is held\nhint: `zipper resume` first");
            Ok((snapshot.clone(), lacked_by(view, table, snapshot)?))
        })?;
        let detail = format!("the snapshot of {}", Utc(snapshot.event.time));
        call.out.say(format!(
            "In {name}, {detail} lacks {} of {}.",
            grouped(lacked),
            counted(open, "open row")
        ))?;
        let closes = verdict == Verdict::Close;
        if call.confirm(consent, format!("{} them?", if closes { "Close" } else { "Keep" }))? {
            let entry = Some(call.log_entry(
                command,
                consent,
                vec![name.clone()],
                detail,
                &[("rows_lacked", lacked)],
            ));
            node.writer()?
                .operate(Operation { actions: judge(name, &snapshot, verdict), entry })?;
            call.out.say(if closes { "They are closed." } else { "They stay open." })?;
        }
        Ok(())
    }
}

fn judge(table: &str, snapshot: &Noted, verdict: Verdict) -> Vec<Action> {
    let verdict = snapshot.event.position.map(|position| SnapshotVerdict {
        position,
        kind: verdict.into(),
        source: snapshot.event.source.clone(),
    });
    Vec::from_iter(
        verdict.map(|verdict| Action {
            table: table.into(),
            kind: Some(action::Kind::Snapshot(verdict)),
        }),
    )
}

/// The snapshots that have not been looked at, with their tables' names. A hold puts that off.
pub fn unreviewed(app: &App) -> Vec<(String, Noted)> {
    let catalog = app.node.catalog();
    let tables = catalog.with_rows().map(|state| &state.table);
    let snapshots = tables.flat_map(|table| {
        let is_unreviewed = |noted: &&Noted| {
            noted.verdict == Some(Verdict::Unreviewed.into()) && open_hold(table).is_none()
        };
        table
            .sweeps
            .iter()
            .filter(is_unreviewed)
            .map(|noted| (table.name().to_owned(), noted.clone()))
    });
    snapshots.collect()
}

/// Gives each its verdict, and returns what the operator should be told.
pub fn review(app: &App, snapshots: &[(String, Noted)]) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for (name, snapshot) in snapshots {
        let verdict = app.node.read(|view| {
            let Some(state) = view.catalog.tables.get(name) else { return Ok(Verdict::Keep) };
            if !snapshot_closes_keys(&app.node.config, name) {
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
        app.node
            .writer()?
            .operate(Operation { actions: judge(name, snapshot, verdict), entry: None })?;
    }
    Ok(notes)
}

/// With no service running, all that will arrive has arrived.
pub fn review_offline(call: &mut Call) -> Result<()> {
    let mut snapshots = unreviewed(call.app);
    snapshots.retain(|(_, noted)| {
        call.app.watch.is_none() || noted.stream < crate::zip::entry::FIRST_PARTITION
    });
    review(call.app, &snapshots)?.into_iter().try_for_each(|note| call.out.note(note))
}

pub fn waiting(name: &str, snapshot: &Noted) -> String {
    format!(
        "the snapshot of {} lacks more than half of {name}, and has closed nothing: run `zipper \
         snapshot accept {name}` if it was whole, or `zipper snapshot ignore {name}` if it was filtered",
        Utc(snapshot.event.time)
    )
}

/// How many rows the snapshot would close, and how many of its source's were open just before it.
fn lacked_by(view: &View, table: &Table, snapshot: &Noted) -> Result<(u64, u64)> {
    let mut table = table.clone();
    let is_it = |noted: &&mut Noted| noted.verdict.is_some() && noted.event == snapshot.event;
    table.sweeps.iter_mut().filter(is_it).for_each(|noted| noted.set_verdict(Verdict::Close));
    let lens = Lens::reading(&table);
    let mut reader = Reader::new(view, &table, &lens, Grain::Day);
    reader.fold.census = Some(Census { serial: snapshot.serial, lacked: 0, brought: 0 });
    while reader.key()?.is_some() {
        reader.versions(&mut |_, _| Ok(()))?;
    }
    Ok(reader.fold.census.map_or((0, 0), |census| (census.lacked, census.lacked + census.brought)))
}
