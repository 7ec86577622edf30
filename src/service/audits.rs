//! Audits beside the consumer: waiting for the stream, and the schedule.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Instance;
use crate::catalog::doubts::Doubt;
use crate::catalog::{Catalog, TableState};
use crate::model::time::{DAY, Micros, SECOND, now};
use crate::ops::audit::{Audit, Findings};
use crate::progress::counted;
use crate::proto::table_event::Kind;
use crate::proto::{Action, Count, LogEntry, TableEvent, action};

/// With no later change to go by, the stream has caught up once it has been silent for this long,
/// or for the second if MySQL is logging meanwhile.
const SILENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];
const MOST_LAG: Duration = Duration::from_secs(1800);
/// How far a record may trail one that its producer sent later to another partition.
const IN_FLIGHT: Micros = 2 * SECOND;
const RETRY_AFTER: Duration = Duration::from_secs(60);

const DIFFERS: &str = "an audit found rows that differ from MySQL's";

impl Instance {
    /// `go_on` is told how many rows have been read.
    pub fn audit(
        &self,
        name: &str,
        is_of_source: bool,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Findings> {
        let catch_up = &mut |time, has_logged: &mut dyn FnMut() -> Result<bool>| {
            self.catch_up(name, time, has_logged)
        };
        let go_on = &mut |rows| !self.is_ending() && go_on(rows);
        Audit { node: &self.node, name, is_of_source, catch_up, go_on }.run()
    }

    fn catch_up(
        &self,
        name: &str,
        time: Micros,
        has_logged: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<bool> {
        if self.watch.is_none() {
            return Ok(false);
        }
        let started = Instant::now();
        let (mut news, mut is_logging, mut passed) = ((started, None), false, None);
        loop {
            let catalog = self.node.catalog();
            let (state, producers) = (catalog.table(name)?, &catalog.progress.producers);
            let own = catalog.kin(&state.table).into_iter().flat_map(|table| &table.layouts);
            let own = Vec::from_iter(
                own.flat_map(|seen| &seen.producers).map(|&it| &producers[it as usize]),
            );
            // Until it has had a change, any producer may be its own.
            let own = if own.is_empty() { Vec::from_iter(producers) } else { own };
            let heard = Some((
                Vec::from_iter(own.iter().map(|it| it.newest)),
                catalog.counters(&state.table).changes(),
            ));
            if news.1 != heard {
                news = (Instant::now(), heard);
            }
            is_logging |= has_logged()?;
            // One that has said nothing for a day has been replaced.
            let live = own.iter().filter(|it| it.newest > Some(time - DAY));
            let is_proven = live.map(|it| it.newest).min().flatten() > Some(time);
            if is_proven || news.0.elapsed() >= SILENCE[usize::from(is_logging)] {
                passed =
                    passed.or(Some((now() + if is_proven { IN_FLIGHT } else { 0 }, is_proven)));
            }
            passed.take_if(|(_, was_proven)| !*was_proven && news.0.elapsed() < SILENCE[0]);
            if let Some((_, is_proven)) = passed.filter(|&(since, _)| self.is_drained(since)) {
                return Ok(is_proven);
            }
            ensure!(!self.is_ending(), "the audit was stopped");
            ensure!(
                started.elapsed() < MOST_LAG,
                "the stream of {name} has not caught up with MySQL\nhint: audit it again once `zipper status` shows no lag"
            );
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}

/// Audits each table in turn, and heals those that are known to need it.
#[derive(Default)]
pub struct Auditor {
    /// By table id, when it may next be audited.
    not_before: HashMap<u32, Instant>,
}

impl Auditor {
    /// Audits the most urgent table. Returns whether to look for another.
    pub fn next(&mut self, instance: &Instance) -> bool {
        let (config, catalog) = (&instance.node.config, instance.node.catalog());
        let Some(every) = config.mysql.as_ref().map(|it| it.audit_every) else { return false };
        let may_begin = |state: &&Arc<TableState>| {
            let rests = self.not_before.get(&state.table.id).is_some_and(|it| *it > Instant::now());
            !rests
                && !state.reading().is_held()
                && state.has_source()
                && state.table.loading.is_empty()
        };
        let due = catalog.listed().filter(may_begin).filter_map(|state| {
            Some((
                urgency(&catalog, state, every.micros(), config.completeness.grace.micros())?,
                state,
            ))
        });
        let Some((_, state)) = due.min_by_key(|it| (it.0, self.not_before.get(&it.1.table.id)))
        else {
            return false;
        };
        let (name, started) = (state.table.name(), Instant::now());
        let audited = audit(instance, name);
        let rest = match &audited {
            Ok(true) => Duration::ZERO,
            _ => (started.elapsed() * 4).max(RETRY_AFTER).min(every.0),
        };
        self.not_before.insert(state.table.id, Instant::now() + rest.max(started.elapsed()));
        let mut problems = instance.audit_problems.lock();
        match audited.map_err(|error| format!("{error:#}")) {
            Err(problem) if !instance.is_ending() => {
                if problems.insert(name.into(), problem.clone()) != Some(problem.clone()) {
                    tracing::warn!(
                        table = name,
                        "it could not be audited, and ingestion goes on: {problem}"
                    );
                }
            }
            _ => drop(problems.remove(name)),
        }
        !instance.is_ending()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// The messages show that it needs healing.
    Now,
    Routine,
}

/// `None` if no audit is due.
fn urgency(catalog: &Catalog, state: &TableState, every: Micros, grace: Micros) -> Option<Urgency> {
    let (table, zone, doubts) = (&state.table, &state.reading().zone, catalog.doubts(state));
    if is_expected(&doubts, catalog.counters(table).open_gaps()) {
        return Some(Urgency::Now);
    }
    // A table that no message proves alive has its day completed by an audit.
    let midnight = zone.start_of(zone.day_of(now() - 2 * grace));
    let awaits_proof = table.complete < Some(midnight - 1) && table.audited < Some(midnight);
    let has_differed = doubts.iter().any(|it| it.cause == DIFFERS);
    (awaits_proof || has_differed || table.audited < Some(now() - every))
        .then_some(Urgency::Routine)
}

/// If only an audit has seen a difference, the producer may just be down, and is waited for.
fn is_expected(doubts: &[Doubt], lost_events: u64) -> bool {
    lost_events > 0 || doubts.iter().any(|it| it.cause != DIFFERS && it.is_healable())
}

/// Returns whether it left the table equal to MySQL.
fn audit(instance: &Instance, name: &str) -> Result<bool> {
    let (node, catalog) = (&instance.node, instance.node.catalog());
    let state = catalog.table(name)?;
    let (doubts, lost_events) = (catalog.doubts(state), catalog.counters(&state.table).open_gaps());
    let findings = instance.audit(name, true, &mut |_| true)?;
    let (different, began) = (findings.count(), findings.began);
    let is_sure = findings.is_proven
        && doubts.iter().any(|it| it.cause == DIFFERS)
        && different * 2 <= findings.rows;
    let is_whole = doubts.iter().all(Doubt::is_healable);
    if different == 0 || (is_whole && (is_expected(&doubts, lost_events) || is_sure)) {
        let entry = (different > 0 || !doubts.is_empty() && is_whole).then(|| {
            tracing::info!(table = name, "an audit healed {}", counted(different, "row"));
            LogEntry {
                command: "audit --heal".into(),
                user: "zipper run".into(),
                time: now(),
                tables: vec![name.into()],
                detail: doubts
                    .first()
                    .map_or("events were lost upstream".into(), |it| it.cause.clone()),
                counts: vec![Count { name: "rows_healed".into(), count: different }],
                reason: None,
            }
        });
        return findings.heal(node, name, (&doubts, lost_events), entry).map(|()| true);
    }
    if doubts.is_empty() {
        tracing::warn!(table = name, "an audit found {} unlike MySQL's", counted(different, "row"));
        let (kind, warning) = (Kind::Warning.into(), Some(DIFFERS.into()));
        let event =
            TableEvent { kind, source: name.into(), time: began, warning, ..Default::default() };
        node.writer()?.act([Action::on(name, action::Kind::Doubt(event))])?;
    }
    Ok(false)
}
