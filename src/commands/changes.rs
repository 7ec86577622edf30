//! `zipper changes`: a table's changes, one by one or counted.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Call;
use super::out::Field;
use crate::catalog::TableState;
use crate::catalog::columns::Mapping;
use crate::deltas::{Segments, logged};
use crate::error::is_damage;
use crate::ingest::Exclusions;
use crate::model::cell::{Cell, Token};
use crate::model::change::{Change, Op};
use crate::model::key;
use crate::model::packed::Malformed;
use crate::model::row::Row;
use crate::model::time::{Micros, Moment, SECOND, Utc};
use crate::model::to_json::json_object;
use crate::model::transaction::Marks;
use crate::progress::{Ticker, counted};
use crate::proto::table_event::Kind;
use crate::proto::{Feed, Frame, Origin, Position, TableEvent};
use crate::read::frames::{Frames, NO_OFFSET};
use crate::read::{View, key_prefixes};
use crate::zip::entry::{Entry, NO_STREAM};
use crate::zip::table_view::TableView;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Changes {
    /// The table, as database.table
    pub table: String,
    /// From the start of this date, or from this instant
    #[arg(long, value_name = "T")]
    pub from: Option<Moment>,
    /// To the end of this date, or to this instant
    #[arg(long, value_name = "T")]
    pub to: Option<Moment>,
    /// Count the changes, and the columns that they hit
    #[arg(long)]
    pub by: Option<Bucket>,
    /// One key's changes; give it once for each key column
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub key: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bucket {
    Minute,
    Hour,
    Day,
}

/// A row change or a table event.
struct Found<'a> {
    time: Micros,
    op: &'static str,
    origin: &'a Origin,
    offset: i64,
    position: Option<Position>,
    row: Option<(&'a [u8], Change<'a>, &'a Mapping)>,
}

#[derive(Default)]
struct Counts {
    ops: BTreeMap<&'static str, u64>,
    columns: BTreeMap<usize, u64>,
    times: Option<(Micros, Micros)>,
}

impl Changes {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        // It takes no lock on the files, so that a slow reader does not hold up pruning.
        node.read(|view| {
            let state = view.catalog.table(&self.table)?;
            let (table, table_view) = (&state.table, state.writing());
            let from = self.from.map_or(Micros::MIN, |moment| moment.start(&table_view.zone));
            let to = self.to.map_or(Micros::MAX, |moment| moment.end(&table_view.zone));
            ensure!(from <= to, "--from is after --to");
            if let Some(thinned) = table.thinned.filter(|&thinned| thinned >= from) {
                call.out
                    .note(format!("note: the changes up to {} have been thinned", Utc(thinned)))?;
            }
            let lineage = state.lineage();
            for link in lineage.former_names() {
                let TableEvent { time, source, .. } = &lineage.event(link.giver).event;
                if *time >= from {
                    call.out.note(format!(
                        "note: its changes up to {} are under its name then, {source}",
                        Utc(*time)
                    ))?;
                }
            }
            let prefixes = key_prefixes(view, state, &self.key)?;
            let key_prefix = if let [only] = &prefixes[..] { &only[..] } else { &[] };
            let mut buckets: BTreeMap<Micros, Counts> = BTreeMap::new();
            let (tmp, memory) = (&node.dir.tmp(), node.config.memory);
            let frames = Frames { view, table, times: (from, to), key_prefix, tmp, memory };
            // A column may have been excluded since the SQL was stored.
            let shows_sql = Exclusions::new(&node.config, view.catalog).allow_sql();
            let mut ticker = Ticker::default();
            let read = frames.each(&mut |frame, first_serial| {
                if self.by.is_some() && ticker.is_due() {
                    let so_far = buckets.values().flat_map(|counts| counts.ops.values()).sum();
                    call.out.note(format!("counting: {} so far", counted(so_far, "change")))?;
                }
                each_in(frame, first_serial, state, |found| {
                    let of_key = found
                        .row
                        .is_none_or(|(key, ..)| prefixes.iter().any(|it| key.starts_with(it)));
                    match self.by {
                        _ if !of_key || !(from..=to).contains(&found.time) => Ok(()),
                        None => list(call, view, state, &found, shows_sql),
                        Some(by) => {
                            buckets
                                .entry(by.start(table_view, found.time))
                                .or_default()
                                .add(&found);
                            Ok(())
                        }
                    }
                })
            });
            if read.as_ref().is_err_and(is_damage) {
                let _pruned = node.files.read_recursive();
                let oldest = |segments: &Segments| segments.all().next().map(|it| it.first);
                ensure!(
                    oldest(&node.segments().0) == oldest(view.segments),
                    "the oldest deltas were pruned while they were being read\nhint: run it again"
                );
            }
            read?;
            buckets.iter().try_for_each(|(&start, counts)| counts.print(call, table_view, start))
        })
    }
}

/// Visits the table's changes and events in a frame, in order.
fn each_in(
    frame: &Frame,
    first_serial: u64,
    state: &TableState,
    mut visit: impl FnMut(Found) -> Result<()>,
) -> Result<()> {
    let (table, columns) = (&state.table, &state.writing().columns);
    let is_ours = |index: u32| frame.tables[index as usize].spec.name == table.name();
    let layout = |feed: &Feed| {
        table.layouts.iter().position(|seen| is_ours(feed.table) && seen.layout == feed.layout)
    };
    let layouts: Vec<Option<usize>> = frame.feeds.iter().map(layout).collect();
    let mut notices = frame
        .notices
        .iter()
        .filter(|notice| is_ours(notice.table) && !notice.event.snapshot)
        .peekable();
    let mut changes = logged(frame);
    for index in 0.. {
        while let Some(notice) = notices.next_if(|notice| notice.after <= index) {
            let op = match notice.event.kind() {
                Kind::Schema | Kind::Rename | Kind::Handover | Kind::Takeover => "ddl",
                Kind::Truncate => "truncate",
                Kind::Drop => "drop",
                Kind::SnapshotEnd => "snapshot-end",
                Kind::FullLoad => "full-load",
                Kind::Cover | Kind::Warning => continue,
            };
            let (origin, event) = (&frame.origins[notice.origin as usize], &notice.event);
            visit(Found {
                time: event.time,
                op,
                origin,
                offset: notice.offset,
                position: event.position,
                row: None,
            })?;
        }
        let Some(stored) = changes.next().transpose()? else { break };
        let Some(layout) = layouts[stored.feed] else { continue };
        let entry = Entry::new(stored.change, layout as u32, NO_STREAM, first_serial + index)?;
        let mapping =
            columns.mapping(entry.layout, columns.era(&(&entry).into())).ok_or(Malformed)?;
        let Change { op, time, position, .. } = entry.change;
        let (origin, row) =
            (&frame.origins[stored.origin], Some((stored.key, entry.change, mapping)));
        let op = if entry.change.marks().has(Marks::WITHDRAWS) { "withdrawal" } else { op.name() };
        visit(Found { time, op, origin, offset: stored.offset, position, row })?;
    }
    Ok(())
}

fn list(
    call: &mut Call,
    view: &View,
    state: &TableState,
    found: &Found,
    shows_sql: bool,
) -> Result<()> {
    let (table, table_view) = (&state.table, state.writing());
    let transaction = found.row.map(|(_, change, _)| change.transaction()).unwrap_or_default();
    let text = |hash: Option<u64>| hash.map_or(Ok(None), |hash| view.text(table, hash));
    let gtid = text(transaction.gtid.map(|gtid| gtid.source))?.zip(transaction.gtid);
    let id = gtid.map(|(source, gtid)| format!("{source}{}", gtid.number));
    let sql = text(transaction.statement.filter(|_| shows_sql))?;
    let (mut key, mut before, mut after) = (Field::None, Field::None, Field::None);
    if let Some((packed, change, mapping)) = found.row {
        let image = |cells: &mut dyn Iterator<Item = (usize, Cell)>| {
            let mut row = Row::default();
            row.reset(table_view.columns.all.len());
            for ((column, reading), cell) in
                cells.filter_map(|(index, cell)| Some((mapping.cells.get(index)?, cell)))
            {
                row.write(*column, |text| reading.read_or_raw(cell, text));
            }
            let sent = table_view.columns.shown.iter().filter(|&&id| !row.is_absent(id));
            Field::Json(json_object(
                sent.map(|&id| (table_view.columns.all[id].name.as_str(), row.get(id))),
            ))
        };
        key = key::show(packed).into();
        *(if change.op.removes() { &mut before } else { &mut after }) =
            image(&mut change.row.iter().enumerate());
        if let Some(differences) = change.before {
            before = image(&mut differences.iter());
        }
    }
    let partition = Some(i64::from(found.origin.partition))
        .filter(|&it| it >= 0 && !found.origin.topic.is_empty());
    call.out.fields(&[
        ("time", Field::time(found.time)),
        ("op", found.op.into()),
        ("key", key),
        ("topic", found.origin.topic.as_str().into()),
        ("partition", partition.into()),
        ("offset", Some(found.offset).filter(|&offset| offset != NO_OFFSET).into()),
        (
            "position",
            found.position.map(|at| format!("{}:{}:{}", at.file, at.offset, at.row)).into(),
        ),
        ("before", before),
        ("after", after),
        ("transaction", id.or(transaction.id.map(|id| id.to_string())).into()),
        ("thread", transaction.thread.into()),
        ("sql", sql.into()),
    ])
}

impl Bucket {
    fn start(self, table_view: &TableView, time: Micros) -> Micros {
        match self {
            Bucket::Minute => time - time.rem_euclid(60 * SECOND),
            Bucket::Hour => time - time.rem_euclid(3600 * SECOND),
            Bucket::Day => table_view.zone.start_of(table_view.zone.day_of(time)),
        }
    }
}

impl Counts {
    fn add(&mut self, found: &Found) {
        *self.ops.entry(found.op).or_default() += 1;
        let (first, last) = self.times.unwrap_or((found.time, found.time));
        self.times = Some((first.min(found.time), last.max(found.time)));
        let Some((_, Change { before: Some(before), .. }, mapping)) = found.row else { return };
        for (index, _) in before.iter().filter(|(_, cell)| cell.token != Token::Absent) {
            mapping
                .cells
                .get(index)
                .into_iter()
                .for_each(|(column, _)| *self.columns.entry(*column).or_default() += 1);
        }
    }

    fn print(&self, call: &mut Call, table_view: &TableView, start: Micros) -> Result<()> {
        let count = |op: Op| self.ops.get(op.name()).copied().unwrap_or(0);
        let usual = [Op::Insert, Op::Update, Op::Delete].map(Op::name);
        let object = |mut counts: Vec<(&str, u64)>| {
            counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
            let members = counts.into_iter().map(|(name, count)| (name.to_owned(), count.into()));
            Field::Json(serde_json::Value::Object(members.collect()).to_string())
        };
        let others =
            self.ops.iter().filter(|(op, _)| !usual.contains(op)).map(|(&op, &count)| (op, count));
        let columns = self
            .columns
            .iter()
            .map(|(&id, &count)| (table_view.columns.all[id].name.as_str(), count));
        call.out.fields(&[
            ("time", Field::time(start)),
            ("changes", self.ops.values().sum::<u64>().into()),
            ("inserts", count(Op::Insert).into()),
            ("updates", count(Op::Update).into()),
            ("deletes", count(Op::Delete).into()),
            ("first", Field::time(self.times.map(|times| times.0))),
            ("last", Field::time(self.times.map(|times| times.1))),
            ("columns", object(columns.collect())),
            ("other", object(others.collect())),
        ])
    }
}
