//! `zipper ingest`, and the report that it shares with `dead-letters retry`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::{Call, snapshots};
use crate::catalog::servers::strangers;
use crate::catalog::settings::Overrides;
use crate::catalog::{Catalog, add_counts};
use crate::error::Parked;
use crate::ingest::pipeline::{CHANGES, PARKED, Pipeline, Step};
use crate::ingest::report::{announce_tables, place};
use crate::ingest::work::SendChunk;
use crate::progress::{Ticker, counted};
use crate::proto::{Count, Counters, origin};
use crate::source::messages;

const PARKED_SHOWN: usize = 5;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Ingest {
    /// Files of one message a line, or `kcat -J` dumps, also gzipped; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub overrides: Overrides,
}

impl Ingest {
    /// The call's input is the content of the first file.
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let name = self.files.first().map(|path| path.to_string_lossy()).unwrap_or_default();
        let Call { instance, user, input, out } = call;
        let source = |send: &mut SendChunk| messages::read(input, &name, send);
        feed(
            &mut Call { instance, user, input: &mut std::io::empty(), out },
            &name,
            &self.overrides,
            source,
        )
    }
}

/// Runs records through the pipeline, reports what became of them, and fails if any was parked.
pub fn feed(
    call: &mut Call,
    name: &str,
    overrides: &Overrides,
    source: impl FnOnce(&mut SendChunk) -> Result<()> + Send,
) -> Result<()> {
    let instance = call.instance;
    let before = instance.node.catalog();
    let (mut outcomes, mut shown, mut ticker) = (Vec::<Count>::new(), 0, Ticker::default());
    let total = |outcomes: &[Count]| outcomes.iter().map(|outcome| outcome.count).sum::<u64>();
    let (mut taken, mut may_be_rows) = (0, true);
    let is_stopped = &|| instance.is_ending();
    Pipeline { node: &instance.node, overrides, is_stopped, interrupt: &|| () }.run(
        source,
        |step| {
            let commit = match step {
                Step::Committed(commit) => commit,
                Step::Taken(records) => {
                    taken += records;
                    if ticker.is_due() {
                        let _ =
                            call.out.note(format!("{name}: {} so far", counted(taken, "record")));
                    }
                    return;
                }
            };
            add_counts(&mut outcomes, &commit.outcomes);
            for letter in commit.dead_letters.iter().take(PARKED_SHOWN - shown) {
                let _ = call.out.note(format!("parked {}: {}", place(letter), letter.cause));
                shown += 1;
                may_be_rows &= letter.table.is_none()
                    && matches!(letter.origin.kind(), origin::Kind::File | origin::Kind::Dump)
                    && letter.origin.partition < 0;
            }
        },
    )?;
    instance.settle()?;
    snapshots::review_offline(call)?;
    instance.settle()?;
    let after = instance.node.catalog();
    announce_tables(&instance.node.config, &before, &after)
        .into_iter()
        .try_for_each(|text| call.out.note(text))?;

    let count =
        |name: &str| outcomes.iter().find(|outcome| outcome.name == name).map_or(0, |o| o.count);
    let skipped =
        outcomes.iter().filter(|outcome| ![CHANGES, PARKED].contains(&outcome.name.as_str()));
    let added = |count: fn(&Counters) -> u64| {
        let sum = |catalog: &Catalog| catalog.all_counters().map(|it| count(&it)).sum::<u64>();
        sum(&after).saturating_sub(sum(&before))
    };
    call.out.fields(&[
        ("source", name.into()),
        ("records", total(&outcomes).into()),
        ("changes", added(Counters::changes).into()),
        ("repeats", added(|counters| counters.repeats).into()),
        ("held", added(|counters| counters.held).into()),
        ("covered", added(|counters| counters.covered).into()),
        ("parked", count(PARKED).into()),
        (
            "skipped",
            Field::list(skipped.map(|outcome| format!("{} {}", outcome.count, outcome.name))),
        ),
    ])?;
    let gaps = added(Counters::open_gaps);
    if gaps > 0 {
        call.out.note(format!("warning: {} did not find the stored row: events were lost upstream, or are yet to come", counted(gaps, "update")))?;
    }
    if may_be_rows && count(PARKED) == total(&outcomes).max(1) {
        call.out.note(format!("note: every record of {name} was parked; if it holds rows and not change messages, `zipper load` reads it"))?;
    }
    let mut is_withheld = false;
    for state in after.listed() {
        let (name, known) = (state.table.name(), before.tables.get(state.table.name()));
        let known = known.map(|known| before.doubts(known)).unwrap_or_default();
        for doubt in
            after.doubts(state).iter().filter(|it| known.iter().all(|known| known.id() != it.id()))
        {
            call.out.note(format!(
                "warning: {name} is in doubt: {}\n{}",
                doubt.cause,
                doubt.hint(name)
            ))?;
            is_withheld |= strangers(&state.table).iter().any(|it| it.since == doubt.since);
        }
    }
    ensure!(count(PARKED) == 0, Parked(count(PARKED)));
    ensure!(!is_withheld, "{name} has two servers' rows for one table, and only one's are read");
    Ok(())
}
