//! `zipper snapshot`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Call, Consent};
use crate::model::time::Utc;
use crate::ops::snapshots::{judge, lacked_by, review, unreviewed};
use crate::progress::{counted, grouped};
use crate::proto::Operation;
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::zip::visibility::open_hold;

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
        let node = &call.instance.node;
        let (snapshot, (lacked, open)) = node.read(|view| {
            let table = &view.catalog.table(name)?.table;
            let snapshots = || table.tombstones.iter().filter(|noted| noted.verdict.is_some());
            let snapshot = snapshots()
                .rfind(|noted| noted.verdict() == Verdict::Ask)
                .or(snapshots().next_back());
            let snapshot =
                snapshot.ok_or_else(|| anyhow::anyhow!("{name} has had no complete snapshot"))?;
            ensure!(open_hold(table).is_none(), "{name} is held\nhint: `zipper resume` first");
            let mut snapshot = snapshot.clone();
            lacked_by(view, table, &mut snapshot).map(|counts| (snapshot, counts))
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

/// With no service running, all that will arrive has arrived.
pub fn review_offline(call: &mut Call) -> Result<()> {
    let mut snapshots = unreviewed(&call.instance.node);
    snapshots.retain(|(_, noted)| {
        call.instance.watch.is_none() || crate::zip::entry::partition(noted.stream).is_none()
    });
    review(&call.instance.node, &snapshots)?.into_iter().try_for_each(|note| call.out.note(note))
}
