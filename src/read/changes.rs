//! The changes of any number of tables, in one pass over the deltas.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::View;
use super::frames::Frames;
use crate::catalog::TableState;
use crate::catalog::columns::Mapping;
use crate::deltas::logged;
use crate::model::cell::Token;
use crate::model::packed::Malformed;
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::model::transaction::{Marks, Transaction};
use crate::model::transaction_id::Named;
use crate::proto::table_event::Kind;
use crate::proto::{
    Feed, Frame, Origin, Position, Revert, TableEvent, TableSpan, TimeSpan, TransactionId,
};
use crate::zip::entry::{Entry, NO_STREAM};
use crate::zip::order::log::LONGEST_WAIT;
use crate::zip::reverts::Rule;
use crate::zip::table_view::TableView;

#[derive(Clone, Copy)]
pub struct Scan<'a> {
    pub view: &'a View<'a>,
    pub tables: &'a [&'a TableState],
    pub times: TimeSpan,
    /// These two only spare reading. Other changes are visited too.
    pub key_prefix: &'a [u8],
    pub transactions: &'a [TransactionId],
    pub tmp: &'a Path,
    pub memory: usize,
}

pub struct Found<'a> {
    /// Its table's place in `Scan::tables`.
    pub table: usize,
    pub table_view: &'a TableView,
    pub time: Micros,
    pub origin: &'a Origin,
    pub offset: i64,
    pub what: What<'a>,
}

#[derive(Clone, Copy)]
pub enum What<'a> {
    /// With its key.
    Row(&'a [u8], &'a Entry<'a>),
    Event(&'a TableEvent),
}

pub type Visit<'v> = dyn FnMut(Found) -> Result<()> + 'v;

impl<'a> Scan<'a> {
    pub fn new(
        view: &'a View,
        tables: &'a [&'a TableState],
        (tmp, memory): (&'a Path, usize),
    ) -> Self {
        Scan { view, tables, times: TimeSpan::ALL, key_prefix: &[], transactions: &[], tmp, memory }
    }

    /// Each table's come in their order of arrival, repeats included while they are in the deltas.
    pub fn each(&self, visit: &mut Visit) -> Result<()> {
        self.expired(visit)?;
        self.retained(visit)
    }

    pub fn expired(&self, visit: &mut Visit) -> Result<()> {
        let Scan { view, times: TimeSpan { from, to }, key_prefix, tmp, memory, .. } = *self;
        self.tables.iter().enumerate().try_for_each(|(place, TableState { table, .. })| {
            let frames = Frames { view, table, times: (from, to), key_prefix, tmp, memory };
            frames.expired(&mut |frame, serial| self.frame(frame, serial, |_| Some(place), visit))
        })
    }

    pub fn retained(&self, visit: &mut Visit) -> Result<()> {
        let tables = self.tables.iter().map(|state| &state.table);
        let places = HashMap::<_, _>::from_iter(tables.clone().map(|it| it.name()).zip(0..));
        let is_wanted = |span: &TableSpan| {
            (span.table.is_empty() || places.contains_key(span.table.as_str()))
                && span.oldest <= self.times.to
                && span.newest >= self.times.from
                && (self.transactions.is_empty()
                    || self.transactions.iter().any(|&id| span.may_have(id)))
        };
        let first = tables.map(|table| table.created).min().unwrap_or(u64::MAX);
        self.view.segments.matching(first, is_wanted, |raw| {
            let owns = |&place: &usize| self.tables[place].table.owns_frame(raw.header.sequence);
            let place = |name: &str| places.get(name).copied().filter(owns);
            self.frame(&self.view.frame(&raw)?, raw.header.first_serial, place, visit)
        })
    }

    /// The changes that a revert selects. It is meant for every table of the scan.
    pub fn selected(&self, revert: &Revert, visit: &mut Visit) -> Result<()> {
        let transactions = &Vec::from_iter(revert.transactions.iter().map(|it| it.id));
        let visit =
            &mut |found: Found| if found.is_selected(revert) { visit(found) } else { Ok(()) };
        let pause = revert.transactions.iter().map(|it| it.id.longest_pause()).max().unwrap_or(0);
        let scan = Scan { times: revert.span.widened(pause), transactions, ..*self };
        // A pass over the whole table is not worth it for what may have come weeks apart.
        Scan { times: revert.span.widened(pause.min(LONGEST_WAIT)), ..scan }.expired(visit)?;
        scan.retained(visit)
    }

    fn frame(
        &self,
        frame: &Frame,
        first_serial: u64,
        place: impl Fn(&str) -> Option<usize>,
        visit: &mut Visit,
    ) -> Result<()> {
        let places = Vec::from_iter(frame.tables.iter().map(|it| place(&it.spec.name)));
        let place = |table: u32| *places.get(table as usize)?;
        let layout = |Feed { table, layout }: &Feed| {
            let layouts = &self.tables[place(*table)?].table.layouts;
            place(*table).zip(layouts.iter().position(|seen| seen.layout == *layout))
        };
        let layouts = Vec::from_iter(frame.feeds.iter().map(layout));
        let mut visit = |table: usize, time, (origin, offset): (usize, i64), what: What| {
            let (table_view, origin) = (self.tables[table].writing(), &frame.origins[origin]);
            match self.times.has(time) {
                true => visit(Found { table, table_view, time, origin, offset, what }),
                false => Ok(()),
            }
        };
        let is_shown = |event: &TableEvent| {
            !event.snapshot && !matches!(event.kind(), Kind::Cover | Kind::Warning)
        };
        let mut notices = frame.notices.iter().filter(|it| is_shown(&it.event)).peekable();
        let mut changes = logged(frame);
        loop {
            let stored = changes.next().transpose()?;
            let index = stored.map_or(u64::MAX, |it| it.nth);
            while let Some(notice) = notices.next_if(|notice| notice.after <= index) {
                let Some(table) = place(notice.table) else { continue };
                let from = (notice.origin as usize, notice.offset);
                visit(table, notice.event.time, from, What::Event(&notice.event))?;
            }
            let Some(stored) = stored else { break };
            let Some((table, layout)) = layouts[stored.feed] else { continue };
            let entry = Entry::new(stored.change, layout as u32, NO_STREAM, first_serial + index)?;
            let from = (stored.origin, stored.offset);
            visit(table, entry.change.time, from, What::Row(stored.key, &entry))?;
        }
        Ok(())
    }
}

impl Found<'_> {
    pub fn op(&self) -> &'static str {
        match self.what {
            What::Row(_, entry) if entry.change.marks().has(Marks::WITHDRAWS) => "withdrawal",
            What::Row(_, entry) => entry.change.op.name(),
            What::Event(event) => match event.kind() {
                Kind::Truncate => "truncate",
                Kind::Drop => "drop",
                Kind::SnapshotEnd => "snapshot-end",
                Kind::FullLoad => "full-load",
                _ => "ddl",
            },
        }
    }

    pub fn position(&self) -> Option<Position> {
        match self.what {
            What::Row(_, entry) => entry.change.position,
            What::Event(event) => event.position,
        }
    }

    pub fn transaction(&self) -> Transaction {
        match self.what {
            What::Row(_, entry) => entry.change.transaction(),
            What::Event(_) => Transaction::default(),
        }
    }

    /// What its transaction goes by, the best first.
    pub fn names(&self) -> impl Iterator<Item = Named> {
        let (of_row, of_event) = match self.what {
            What::Row(_, entry) => (entry.change.transaction_id(), None),
            What::Event(event) => (None, Some(event.transaction_ids())),
        };
        of_row.into_iter().chain(of_event.into_iter().flatten())
    }

    pub fn can_be_reverted(&self) -> bool {
        match self.what {
            What::Row(_, entry) => entry.change.is_statements(),
            What::Event(event) => event.empties(),
        }
    }

    pub fn is_selected(&self, revert: &Revert) -> bool {
        match self.what {
            What::Row(_, entry) => revert.selects_change(&entry.change),
            What::Event(event) => revert.selects_event(event),
        }
    }

    /// Whether a revert takes out any of it, as far as its own images tell.
    pub fn is_reverted(&self) -> bool {
        let applies = |rule: &Rule| match (self.what, self.images()) {
            (What::Row(_, entry), Ok([before, after])) => {
                rule.applies(Some(entry), before.as_ref(), after.as_ref())
            }
            _ => true,
        };
        self.table_view.reverts.iter().any(|rule| self.is_selected(&rule.revert) && applies(rule))
    }

    fn mapping(&self, entry: &Entry) -> Result<&Mapping, Malformed> {
        let columns = &self.table_view.columns;
        columns.mapping(entry.layout, columns.era(&entry.into())).ok_or(Malformed)
    }

    /// Its row before and after.
    pub fn images(&self) -> Result<[Option<Row>; 2]> {
        let What::Row(_, entry) = self.what else { return Ok([None, None]) };
        let (columns, change) = (&self.table_view.columns, entry.change);
        let row = Some(self.mapping(entry)?.row(columns.all.len(), change.row.iter()));
        Ok(match change.op.removes() {
            true => [row, None],
            false => [self.table_view.found_by(entry, columns.era(&entry.into())), row],
        })
    }

    /// The columns that an update's before image shows it to have changed.
    pub fn columns_hit(&self) -> Result<Vec<usize>> {
        let What::Row(_, entry) = self.what else { return Ok(Vec::new()) };
        let Some(before) = entry.change.before else { return Ok(Vec::new()) };
        let (cells, changed) =
            (&self.mapping(entry)?.cells, before.iter().filter(|it| it.1.token != Token::Absent));
        Ok(changed.filter_map(|(index, _)| Some(cells.get(index)?.0)).collect())
    }
}
