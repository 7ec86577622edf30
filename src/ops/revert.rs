//! Turns what an operator selects into each table's revert, and finds the keys that it hits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::halves::Halves;
use crate::catalog::TableState;
use crate::model::time::{Micros, Moment, Utc, now};
use crate::model::transaction_id::Named;
use crate::progress::{Ticker, counted};
use crate::proto::{Occurrence, Revert, Reverted, Stamp, Table, TimeSpan, TransactionId};
use crate::read::View;
use crate::read::changes::{Found, Scan, What};
use crate::read::hits::Hits;
use crate::zip::condition::Condition;

pub struct Selection<'a> {
    pub tables: Vec<&'a TableState>,
    /// A table that is yet to show its part of the transactions is meant too.
    pub is_every_table: bool,
    /// Each with its text.
    pub transactions: Vec<(TransactionId, &'a str)>,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    pub columns: &'a [String],
    pub condition: Option<&'a Condition>,
}

pub struct Selected<'a> {
    /// By table.
    pub reverts: BTreeMap<&'a str, Revert>,
    /// It stands for the operation, which has not been logged yet.
    pub stamp: Stamp,
    /// The source times of the changes.
    pub span: TimeSpan,
    pub hits: Hits<'a>,
}

struct Search<'a, 'r> {
    hits: Hits<'a>,
    /// By table id.
    spans: BTreeMap<u32, TimeSpan>,
    occurrences: Vec<Occurrence>,
    halves: Halves,
    seen: u64,
    ticker: Ticker,
    report: &'r mut dyn FnMut(String),
}

impl Search<'_, '_> {
    fn pass(&mut self) {
        self.seen += 1;
        if self.seen.is_multiple_of(4096) && self.ticker.is_due() {
            (self.report)(format!("searching: {} so far", counted(self.seen, "change")));
        }
    }

    fn hit(&mut self, found: &Found) -> Result<()> {
        let at = TimeSpan::at(found.time);
        let span = self.spans.entry(found.table_view.table).or_insert(at);
        *span = span.with(at);
        self.halves.add(found)?;
        self.hits.add(found)
    }

    fn occur(&mut self, named @ (id, server): Named, time: Micros) {
        match self.occurrences.iter_mut().find(|it| it.has(named, time)) {
            Some(known) => known.span = known.span.with(TimeSpan::at(time)),
            None => self.occurrences.push(Occurrence { id, server, span: TimeSpan::at(time) }),
        }
    }
}

impl<'a> Selection<'a> {
    /// `report` takes progress and warnings.
    pub fn find(
        mut self,
        view: &'a View,
        room: (&Path, usize),
        report: &mut dyn FnMut(String),
    ) -> Result<Selected<'a>> {
        let mut spans = self.spans(view)?;
        let asked = self.tables.clone();
        self.keep_those_with_the_columns(&mut spans)?;
        let (hits, ticker) = (Hits::new(view.catalog, room), Ticker::default());
        let mut search = Search {
            hits,
            spans: BTreeMap::new(),
            occurrences: Vec::new(),
            halves: Halves::new(&self.tables, self.condition),
            seen: 0,
            ticker,
            report,
        };
        let times = spans.iter().copied().reduce(TimeSpan::with).unwrap_or(TimeSpan::ALL);
        let scan = Scan { times, ..Scan::new(view, &self.tables, room) };
        if self.transactions.is_empty() {
            scan.each(&mut |found| {
                search.pass();
                let is_hit = found.can_be_reverted() && spans[found.table].has(found.time);
                if is_hit { search.hit(&found) } else { Ok(()) }
            })?;
        } else {
            self.find_transactions(scan, &spans, &mut search)?;
        }
        let Search { hits, spans: found, occurrences, mut halves, report, .. } = search;
        let span = found.values().copied().reduce(TimeSpan::with).context(NOTHING)?;

        let is_hit = |state: &TableState| found.contains_key(&state.table.id);
        let given_to = self.tables.iter().filter(|it| self.is_every_table && is_hit(it));
        let given_to = Vec::from_iter(given_to.map(|it| it.table.name().to_owned()));
        let mut reverts = BTreeMap::new();
        for (state, own) in self.tables.iter().zip(spans) {
            let span = if occurrences.is_empty() { own } else { span };
            self.check_thinning(state, span, is_hit(state), report)?;
            if is_hit(state) || !self.is_every_table {
                let (transactions, given_to) = (occurrences.clone(), given_to.clone());
                let (columns, condition) =
                    (self.columns.to_vec(), self.condition.map(ToString::to_string));
                reverts.insert(
                    state.table.name(),
                    Revert {
                        transactions,
                        span,
                        columns,
                        condition,
                        given_to,
                        halves: halves.of(state),
                    },
                );
            }
        }
        self.warn_of_cascades(view, &found, report);
        if self.condition.is_some() {
            let passed = asked
                .into_iter()
                .filter(|it| self.tables.iter().all(|own| own.table.id != it.table.id));
            let (passed, mut names) = (Vec::from_iter(passed), BTreeSet::new());
            let span = if occurrences.is_empty() { times } else { span };
            let revert = Revert { transactions: occurrences, span, ..Revert::default() };
            Scan::new(view, &passed, room).selected(&revert, &mut |found| {
                names.insert(passed[found.table].table.name());
                Ok(())
            })?;
            for name in names {
                report(format!(
                    "warning: {name} cannot be tested by --where, so its changes all stay"
                ));
            }
        }
        let dropped = view.catalog.shelf.values().chain(view.catalog.givers.values());
        let dropped = dropped
            .filter(|it| it.is_dropped() && it.layouts.iter().any(|seen| seen.oldest <= span.to));
        for name in BTreeSet::from_iter(dropped.filter(|_| self.is_every_table).map(|it| it.name()))
        {
            report(format!(
                "warning: {name} was dropped, so any part that was made under that name stays"
            ));
        }
        let stamp = Stamp { time: now(), sequence: view.catalog.progress.sequence + 1 };
        Ok(Selected { reverts, stamp, span, hits })
    }

    /// Each table's. Its former names join the tables, for as long as they were its.
    fn spans(&mut self, view: &'a View) -> Result<Vec<TimeSpan>> {
        let mut spans = Vec::new();
        for state in &self.tables {
            let span = TimeSpan::between(self.from, self.to, &state.writing().zone)?;
            ensure!(
                span.to <= now() || !self.transactions.is_empty(),
                "--to is {}, in the future, so changes that are yet to be made would be left out too\n\
                 hint: give the instant of the last bad change, or `now`",
                Utc(span.to)
            );
            spans.push(span);
        }
        for place in 0..self.tables.len() {
            let (lineage, span) = (self.tables[place].lineage(), spans[place]);
            for link in lineage.former_names() {
                let (giver, time) =
                    (lineage.members[link.giver.member], lineage.event(link.giver).event.time);
                let state = view.catalog.current(giver);
                let is_new = !self.tables.iter().any(|it| it.table.id == giver.id);
                if let Some(state) = state.filter(|_| is_new && span.from <= time) {
                    self.tables.push(state);
                    spans.push(TimeSpan { to: span.to.min(time), ..span });
                }
            }
        }
        Ok(spans)
    }

    /// A table that lacks the columns that were named has no change that is meant.
    fn keep_those_with_the_columns(&mut self, spans: &mut Vec<TimeSpan>) -> Result<()> {
        let find = |state: &TableState, name: &str| {
            let (table, columns) = (&state.table, &state.writing().columns);
            let id = columns.find_shown(name)?;
            match table.key_columns(columns, None).contains(&Some(id)) {
                true => Err(format!(
                    "{name} is part of the key of {}, so leave --column out",
                    table.name()
                )),
                false => Ok(id),
            }
        };
        for name in self.columns {
            let found = self.tables.iter().map(|state| find(state, name)).reduce(Result::or);
            found.transpose().map_err(|cause| anyhow!("--column: {cause}"))?;
        }
        let mut refusal = None;
        let mut is_meant = |state: &TableState| {
            let view = state.writing();
            let bound =
                self.condition.map(|condition| condition.bind_to(&view.columns, &view.zone));
            let bound = bound
                .transpose()
                .map_err(|cause| refusal.get_or_insert(anyhow!("--where: {cause}")));
            bound.is_ok()
                && (self.columns.is_empty()
                    || self.columns.iter().any(|it| find(state, it).is_ok()))
        };
        let both = self.tables.iter().copied().zip(spans.iter().copied());
        (self.tables, *spans) = both.filter(|(state, _)| is_meant(state)).unzip();
        refusal.filter(|_| self.tables.is_empty()).map_or(Ok(()), Err)
    }

    fn find_transactions(&self, scan: Scan, spans: &[TimeSpan], search: &mut Search) -> Result<()> {
        let transactions = &Vec::from_iter(self.transactions.iter().map(|it| it.0));
        // `--from` and `--to` choose among the uses of an id, and never cut one in two.
        let note = |search: &mut Search, found: Found| {
            search.pass();
            let named = found.names().find(|(id, _)| transactions.contains(id));
            named
                .filter(|_| spans[found.table].has(found.time))
                .inspect(|&it| search.occur(it, found.time));
            Ok(())
        };
        let is_missing = |search: &Search, id| !search.occurrences.iter().any(|it| it.id == id);
        Scan { transactions, ..scan }.retained(&mut |found| note(search, found))?;
        if transactions.iter().any(|&id| is_missing(search, id)) {
            scan.expired(&mut |found| note(search, found))?;
        }
        for &(id, text) in &self.transactions {
            ensure!(
                !is_missing(search, id),
                "no change of the transaction {text} is stored\nhint: `zipper changes --all --by \
                 transaction` lists them, and `zipper status` shows how far Kafka has been read. \
                 Schema changes are never reverted"
            );
            let uses = search.occurrences.iter().filter(|it| it.id == id);
            let times = Vec::from_iter(uses.map(|it| Utc(it.span.from).to_string()));
            if times.len() > 1 && (self.from.is_none() || self.to.is_none()) {
                bail!(
                    "{text} has named several transactions, at {}\nhint: add --from and --to",
                    times.join(" and ")
                );
            }
        }
        let span = search.occurrences.iter().map(|it| it.span).reduce(TimeSpan::with);
        let revert = Revert {
            transactions: search.occurrences.clone(),
            span: span.unwrap_or_default(),
            ..Revert::default()
        };
        let mut is_by_position = false;
        scan.selected(&revert, &mut |found| {
            let told = found.transaction();
            is_by_position |=
                matches!(found.what, What::Row(..)) && told.gtid.is_none() && told.id.is_none();
            search.pass();
            search.hit(&found)
        })?;
        is_by_position.then(|| (search.report)(BY_POSITION.into()));
        Ok(())
    }

    fn check_thinning(
        &self,
        state: &TableState,
        span: TimeSpan,
        is_hit: bool,
        report: &mut dyn FnMut(String),
    ) -> Result<()> {
        if is_hit || !self.is_every_table {
            state.writing().check_reach(span.from)?;
        }
        let Some(thinned) = state.table.thinned.filter(|&thinned| thinned >= span.from) else {
            return Ok(());
        };
        let cause = format!(
            "the changes of {} up to {} have been thinned",
            state.table.name(),
            Utc(thinned)
        );
        ensure!(
            !is_hit && self.is_every_table,
            "{cause}, so those that are meant cannot be told from the others\nhint: nothing was changed; select later ones, or other tables"
        );
        report(format!("warning: {cause}, and may have had a part in it"));
        Ok(())
    }

    fn warn_of_cascades(
        &self,
        view: &View,
        found: &BTreeMap<u32, TimeSpan>,
        report: &mut dyn FnMut(String),
    ) {
        let is_left_out =
            |state: &&TableState| !self.tables.iter().any(|it| it.table.id == state.table.id);
        let is_apart = |state: &&TableState| self.condition.is_some() || is_left_out(state);
        for child in view.catalog.with_rows().map(|it| &**it).filter(is_apart) {
            let why = match is_left_out(&child) {
                true => "which is not selected",
                false => "whose rows --where tests by their own values",
            };
            let parents = view.catalog.cascades(&child.table).into_iter();
            let parents =
                parents.filter_map(|it| Some(&view.catalog.fed_by(&it.key.parent)?.0.table));
            let hit = parents.filter(|parent| found.contains_key(&parent.id));
            for parent in BTreeSet::from_iter(hit.map(Table::name)) {
                let child = child.table.name();
                report(format!("warning: changes to {parent} cascade to {child}, {why}"));
            }
        }
    }
}

const BY_POSITION: &str = "warning: the producer named no transaction, so this is one binlog \
    event, and a statement of many rows has several. `zipper changes --by transaction` lists them";
pub const NOTHING: &str = "no insert, update or delete is selected\nhint: `zipper changes` lists \
    them with their times. --column selects only updates that keep their key. Loads and snapshots \
    are taken back by `zipper rewind`";

impl Selected<'_> {
    /// Gives a table its revert, if it has one.
    pub fn editor(&self) -> impl Fn(&mut Table) + use<> {
        let stamp = self.stamp;
        let reverts = self
            .reverts
            .iter()
            .map(|(&name, it)| (name.to_owned(), Reverted { stamp, revert: it.clone() }));
        let reverts = BTreeMap::from_iter(reverts);
        move |table| reverts.get(table.name()).into_iter().for_each(|it| table.add_revert(it))
    }
}
