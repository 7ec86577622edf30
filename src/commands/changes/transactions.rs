//! Groups changes by transaction and table. There may be as many as there are changes, so they
//! are sorted on disk, which also brings a repeat next to the change that it repeats.

use std::cmp::Reverse;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::counts::Counts;
use super::rows;
use super::wanted::Wanted;
use crate::commands::Call;
use crate::commands::out::Field;
use crate::model::packed::{Malformed, Unpacker, put_uint};
use crate::model::time::{Micros, SECOND};
use crate::model::transaction::Marks;
use crate::model::transaction_id::Named;
use crate::proto::{TimeSpan, TransactionId};
use crate::read::changes::{Found, Scan, What};
use crate::sorter::Sorter;

const OPS: [&str; 5] = ["insert", "update", "delete", "truncate", "drop"];
const MOST_STATEMENTS: usize = 8;
/// The series of the changes that name no transaction, which are numbered by their second.
const UNNAMED: u64 = u64::MAX;

pub struct Transactions<'w> {
    wanted: &'w Wanted<'w>,
    changes: Sorter,
    record: Vec<u8>,
}

struct Group {
    table: usize,
    named: Named,
    counts: Counts,
    thread: Option<u64>,
    /// The first few, each with the least serial of its changes.
    statements: Vec<(u64, u64)>,
    first_serial: u64,
}

fn ordered(time: Micros) -> u64 {
    time as u64 ^ 1 << 63
}

impl<'w> Transactions<'w> {
    pub fn new(wanted: &'w Wanted) -> Self {
        let changes = Sorter::new(wanted.scan.tmp, wanted.scan.memory / 8);
        Transactions { wanted, changes, record: Vec::new() }
    }

    pub fn add(&mut self, found: &Found) -> Result<()> {
        let Some((id, server)) = named(self.wanted, found) else { return Ok(()) };
        let (serial, sameness, withdraws) = match found.what {
            What::Row(key, entry) if entry.is_implied() => {
                let told = entry.change.transaction();
                (
                    entry.serial,
                    xxh3_64_with_seed(key, told.follows),
                    told.marks.has(Marks::WITHDRAWS),
                )
            }
            What::Row(key, entry) => {
                let change = entry.change;
                let parts = [key, change.row.0, change.before.unwrap_or_default().0];
                let seed = change.position.map_or(0, |at| at.row << 3) | change.op as u64;
                (
                    entry.serial,
                    parts.iter().fold(seed, |hash, it| xxh3_64_with_seed(it, hash)),
                    false,
                )
            }
            What::Event(event) => (0, xxh3_64_with_seed(event.source.as_bytes(), 0), false),
        };
        let (told, op) = (found.transaction(), OPS.iter().position(|op| *op == found.op()));
        let facts = [
            op.filter(|_| !withdraws).map_or(0, |op| op as u64 + 1),
            found.is_reverted().into(),
            told.thread.map_or(0, |thread| thread.wrapping_add(1)),
            told.statement.unwrap_or(0),
        ];
        self.record.clear();
        let columns = found.columns_hit()?.into_iter().map(|id| id as u64);
        facts.into_iter().chain(columns).for_each(|it| put_uint(&mut self.record, it));
        // Of the copies of one change the newest comes first, and may be its withdrawal.
        let order = [
            id.series,
            id.number,
            server,
            found.table as u64,
            ordered(found.time),
            sameness,
            !serial,
        ];
        self.changes.push(order.map(u64::to_be_bytes).as_flattened(), &self.record)
    }

    fn groups(self, mut visit: impl FnMut(Group) -> Result<()>) -> Result<()> {
        let (mut open, mut last): (Option<Group>, _) = (None, [u64::MAX; 6]);
        self.changes.visit(|order, record| {
            let order: &[[u8; 8]; 7] = order.as_chunks().0.try_into().map_err(|_| Malformed)?;
            let [change @ .., serial] = order.map(u64::from_be_bytes);
            let [series, number, server, table, time, _] = change;
            let mut record = Unpacker(record);
            let [op, is_reverted, thread, statement] =
                [record.uint()?, record.uint()?, record.uint()?, record.uint()?];
            if std::mem::replace(&mut last, change) == change || op == 0 {
                return Ok(());
            }
            let (named, table, time) = (
                (TransactionId { series, number }, server),
                table as usize,
                ordered(time as Micros) as Micros,
            );
            open.take_if(|group| !group.has(table, named, time)).map_or(Ok(()), &mut visit)?;
            let (counts, statements, first_serial) = (Counts::default(), Vec::new(), !serial);
            let group = open.get_or_insert(Group {
                table,
                named,
                counts,
                thread: None,
                statements,
                first_serial,
            });
            let columns = std::iter::from_fn(|| record.uint().ok()).map(|id| id as usize);
            group.counts.add(OPS[op as usize - 1], time, columns, is_reverted == 1);
            group.thread = group.thread.or(thread.checked_sub(1));
            group.first_serial = group.first_serial.min(!serial);
            group.note_statement(!serial, statement);
            Ok(())
        })?;
        open.map_or(Ok(()), visit)
    }

    /// In order of time, or the `largest` by size.
    pub fn print(self, call: &mut Call, largest: Option<u16>, samples: Option<u16>) -> Result<()> {
        let wanted = self.wanted;
        let Some(largest) = largest.map(usize::from) else {
            let mut lines = Sorter::new(wanted.scan.tmp, wanted.scan.memory / 8);
            self.groups(|group| {
                let order = [ordered(group.span().from), group.first_serial].map(u64::to_be_bytes);
                lines.push(order.as_flattened(), &serde_json::to_vec(&group.fields(wanted)?)?)
            })?;
            return lines
                .visit(|_, line| call.out.fields(&serde_json::from_slice::<Vec<_>>(line)?));
        };
        let mut kept = Vec::new();
        let keep_largest = |kept: &mut Vec<Group>| {
            kept.sort_by_key(|it| Reverse((it.counts.total(), it.span().from, it.first_serial)));
            kept.truncate(largest);
        };
        self.groups(|group| {
            kept.push(group);
            (kept.len() > 2 * largest + 1024).then(|| keep_largest(&mut kept));
            Ok(())
        })?;
        keep_largest(&mut kept);
        let mut samples = samples
            .map(|count| sample(wanted, &kept, count.into()))
            .transpose()?
            .map(Vec::into_iter);
        kept.iter().try_for_each(|group| {
            let mut fields = group.fields(wanted)?;
            let own = samples.as_mut().and_then(Iterator::next);
            fields
                .extend(own.map(|rows| ("samples", Field::Json(format!("[{}]", rows.join(","))))));
            call.out.fields(&fields)
        })
    }
}

/// `None` for what no statement did.
fn named(wanted: &Wanted, found: &Found) -> Option<Named> {
    let (view, table) = (wanted.scan.view, &wanted.scan.tables[found.table].table);
    let can_be_shown = |&(id, _): &Named| {
        matches!(found.what, What::Row(..)) || view.transaction(table, id).is_some()
    };
    let second = TransactionId { series: UNNAMED, number: ordered(found.time.div_euclid(SECOND)) };
    found.can_be_reverted().then(|| found.names().find(can_be_shown).unwrap_or((second, 0)))
}

/// Each group's first few rows, as JSON.
fn sample(wanted: &Wanted, groups: &[Group], count: usize) -> Result<Vec<Vec<String>>> {
    let mut samples = vec![Vec::new(); groups.len()];
    let Some(times) = groups.iter().map(Group::span).reduce(TimeSpan::with) else {
        return Ok(samples);
    };
    let ids = Vec::from_iter(groups.iter().map(|group| group.named.0));
    let transactions = if ids.iter().any(|id| id.series == UNNAMED) { &[] } else { &ids[..] };
    wanted.each(Scan { times, transactions, ..wanted.scan }, &mut |found| {
        let named = named(wanted, &found);
        let place = groups
            .iter()
            .position(|it| named.is_some_and(|named| it.has(found.table, named, found.time)));
        let Some(rows) = place.map(|place| &mut samples[place]).filter(|rows| rows.len() < count)
        else {
            return Ok(());
        };
        let [before, after] = rows::images(&found, true)?.map(|it| it.unwrap_or("null".into()));
        let (op, key) = (found.op(), serde_json::to_string(&rows::key(&found))?);
        let row = format!(r#"{{"op":"{op}","key":{key},"before":{before},"after":{after}}}"#);
        rows.extend((!rows.contains(&row)).then_some(row));
        Ok(())
    })?;
    Ok(samples)
}

impl Group {
    fn span(&self) -> TimeSpan {
        self.counts.times.unwrap_or_default()
    }

    fn has(&self, table: usize, named: Named, time: Micros) -> bool {
        (self.table, self.named) == (table, named)
            && self.span().widened(named.0.longest_pause()).has(time)
    }

    fn note_statement(&mut self, serial: u64, hash: u64) {
        match self.statements.iter_mut().find(|known| known.1 == hash) {
            Some(known) => known.0 = known.0.min(serial),
            None => self.statements.extend((hash != 0).then_some((serial, hash))),
        }
        self.statements.sort_unstable();
        self.statements.truncate(MOST_STATEMENTS + 1);
    }

    fn fields(&self, wanted: &Wanted) -> Result<Vec<(&'static str, Field)>> {
        let (state, id) =
            (wanted.scan.tables[self.table], Some(self.named.0).filter(|id| id.series != UNNAMED));
        let mut sql = Vec::new();
        for &(_, hash) in &self.statements {
            sql.extend(wanted.sql(self.table, Some(hash))?);
        }
        sql.get_mut(MOST_STATEMENTS).into_iter().for_each(|more| *more = "…".into());
        let [changes, inserts, updates, deletes, (_, first), last, columns, other, reverted] =
            self.counts.fields(state.writing());
        Ok(vec![
            (
                "transaction",
                id.and_then(|id| wanted.scan.view.transaction(&state.table, id)).into(),
            ),
            ("time", first),
            ("table", state.table.name().into()),
            changes,
            inserts,
            updates,
            deletes,
            columns,
            other,
            reverted,
            last,
            ("thread", self.thread.into()),
            ("sql", (!sql.is_empty()).then(|| sql.join("; ")).into()),
        ])
    }
}
