//! Builds a table again from its deltas, with another key, grain or zone.
//!
//! The table is dropped and its changes, rewinds and resumes are logged again, all in one commit.
//! A later replay therefore needs nothing from before the rebuild.

use anyhow::{Context, Result, ensure};

use super::{Feeder, Node, Spool};
use crate::decode::{RowChange, Shape};
use crate::deltas::{FrameBuilder, Sealed, logged};
use crate::model::cell::Cell;
use crate::model::change::Change;
use crate::model::key;
use crate::model::time::{Micros, Utc, Zone};
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::table_event::Kind;
use crate::proto::{
    Action, Frame, LogEntry, Operation, Settings, SnapshotVerdict, Step, TableSpan, action, step,
};
use crate::store::TableState;

pub fn check_reach(state: &TableState) -> Result<()> {
    let name = state.table.name();
    ensure!(
        state.table.expired.is_none(),
        "the deltas of {name} up to {} have expired, so it cannot be rebuilt\nhint: nothing was \
         changed; `zipper export` it, `zipper drop` it, and `zipper load --history` the export",
        Utc(state.table.expired.unwrap_or_default())
    );
    Ok(())
}

pub fn rebuild(
    node: &Node,
    settings: &Settings,
    entry: LogEntry,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let name = &settings.spec.name;
    let _files = node.files.read_recursive();
    let mut writer = node.writer()?;
    let (catalog, (segments, _)) = (node.catalog(), node.segments());
    let state = catalog.table(name)?;
    check_reach(state)?;
    let act = |kind| Action { table: name.clone(), kind: Some(kind) };
    let operation = |actions, entry| {
        Sealed::new(
            Frame { operation: Some(Operation { actions, entry }), ..Frame::default() },
            Vec::new(),
        )
    };
    let redo = |step: &Step| match step.kind.clone() {
        Some(step::Kind::Rewind(rewind)) => {
            operation(vec![act(action::Kind::Rewind(rewind))], None)
        }
        Some(step::Kind::Resume(resume)) => {
            operation(vec![act(action::Kind::Resume(resume))], None)
        }
        None => operation(Vec::new(), None),
    };

    let mut spool = Spool::new(&node.dir.tmp())?;
    spool.push(operation(vec![act(action::Kind::Drop(true))], None)?)?;
    let rewriter = Rewriter { state, settings, zone: Zone::named(&settings.spec.time_zone)? };
    let mut steps = state.table.steps.iter().peekable();
    let mut changes = 0;
    segments.matching(
        state.table.created,
        |span: &TableSpan| span.is_of(name),
        |raw| {
            while let Some(step) = steps.next_if(|step| step.sequence < raw.header.sequence) {
                spool.push(redo(step)?)?;
            }
            let rewritten = rewriter.rewrite(&raw.frame()?, &mut changes)?;
            progress(changes);
            spool.push(rewritten)
        },
    )?;
    ensure!(
        changes == catalog.tally(&state.table).changes(),
        segments.missing(state.table.created)
    );
    steps.try_for_each(|step| spool.push(redo(step)?))?;
    let verdicts = state.table.sweeps.iter().filter(|noted| noted.verdict() != Verdict::Unreviewed);
    let verdicts = verdicts.filter_map(|noted| {
        Some(act(action::Kind::Snapshot(SnapshotVerdict {
            position: noted.event.position?,
            kind: noted.verdict?,
            source: noted.event.source.clone(),
        })))
    });
    spool.push(operation(verdicts.collect(), Some(entry))?)?;
    writer.commit_together(spool)
}

struct Rewriter<'a> {
    state: &'a TableState,
    settings: &'a Settings,
    zone: Zone,
}

impl Rewriter<'_> {
    /// The frame's part for this table, keyed afresh.
    fn rewrite(&self, frame: &Frame, count: &mut u64) -> Result<Sealed> {
        let is_ours =
            |table: u32| frame.tables[table as usize].spec.name == self.settings.spec.name;
        let mut builder = FrameBuilder::default();
        builder.frame.origins.clone_from(&frame.origins);
        let mut feeders = Vec::new();
        for feed in &frame.feeds {
            let shape = Shape { layout: feed.layout.clone(), key: Vec::new() };
            let columns = Some(&self.state.writing().columns);
            feeders.push(
                is_ours(feed.table)
                    .then(|| {
                        let feeder = Feeder::new(self.settings.clone(), &shape, columns)
                            .map_err(anyhow::Error::msg)?;
                        anyhow::Ok((builder.feed(self.settings, feeder.layout.clone()), feeder))
                    })
                    .transpose()?,
            );
        }
        let mut notices = frame.notices.iter().filter(|notice| is_ours(notice.table)).peekable();
        let mut note_up_to = |builder: &mut FrameBuilder, index: u64| {
            while let Some(notice) = notices.next_if(|notice| notice.after <= index) {
                let mut event = notice.event.clone();
                if matches!(event.kind(), Kind::FullLoad | Kind::Cover) {
                    event.time = self.rezone(event.time);
                }
                // The DDL that an online schema change swapped in was logged under another table.
                let mut swaps = self.state.table.schema_changes.iter().map(|noted| &noted.event);
                let swap = swaps.find(|swap| {
                    swap.renamed_to.is_some()
                        && (swap.time, &swap.source) == (event.time, &event.source)
                });
                let event = swap.filter(|_| event.kind() == Kind::Rename).cloned().unwrap_or(event);
                builder.notice(self.settings, notice.origin, notice.offset, event);
            }
        };
        for (index, stored) in (0..).zip(logged(frame)) {
            let stored = stored?;
            note_up_to(&mut builder, index);
            let Some((feed, feeder)) = &mut feeders[stored.feed] else { continue };
            let Change { op, time, position, row, before } = Change::unpack(stored.change)?;
            let before: Option<Vec<Cell>> = before.map(|before| before.over(row).collect());
            let row: Vec<Cell> = row.iter().collect();
            let time = if op.is_loaded() { self.rezone(time) } else { time };
            let change = RowChange { op, time, position, row: &row, before: before.as_deref() };
            let fed = feeder.feed(change, |key, change| {
                builder.change(*feed, stored.origin as u32, stored.offset, key, change)
            });
            fed.map_err(anyhow::Error::msg).with_context(|| {
                format!("the change to {} at {}", key::show(stored.key), Utc(time))
            })?;
            *count += 1;
        }
        note_up_to(&mut builder, u64::MAX);
        builder.seal()
    }

    /// An extract for a day stays that day's in the new zone.
    fn rezone(&self, time: Micros) -> Micros {
        let old = &self.state.writing().zone;
        let day = old.day_of(time);
        if old.end_of(day) == time { self.zone.end_of(day) } else { time }
    }
}
