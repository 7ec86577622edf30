//! What an operation will do to each table, as it is shown and logged.

use anyhow::{Context, Result};

use super::out::Field;
use super::{Call, Consent};
use crate::model::time::{Micros, now};
use crate::progress::counted;
use crate::proto::{Action, Grain, Operation, Step, Table, action, step};
use crate::read::changed::Reach;
use crate::read::plan::{Effect, Planner, Proposal};
use crate::read::{Added, View};
use crate::zip::visibility::{holds, open_hold};

/// What an operation will do to one table.
pub struct Plan {
    pub action: Action,
    pub grain: Grain,
    pub effect: Effect,
}

/// Plans a rewind, a resume or the undo of either.
pub fn plan(call: &mut Call, view: &View, acts: Vec<(&Table, action::Kind)>) -> Result<Vec<Plan>> {
    let proposals = acts.iter().map(|(table, kind)| propose(view, table, kind));
    let proposals = proposals.collect::<Result<Vec<_>>>()?;
    let node = &call.instance.node;
    let report = &mut |text| drop(call.out.note(text));
    let effects = Planner { view, tmp: &node.dir.tmp(), memory: node.config.memory, report }
        .effects(&proposals)?;
    let plans = acts.into_iter().zip(effects).map(|((table, kind), effect)| Plan {
        action: Action::on(table.name(), kind),
        grain: table.spec.grain(),
        effect,
    });
    Ok(plans.collect())
}

fn propose<'a>(view: &'a View, table: &'a Table, kind: &action::Kind) -> Result<Proposal<'a>> {
    let progress = &view.catalog.progress;
    let step = |kind| Step {
        sequence: progress.sequence + 1,
        serial: progress.next_serial,
        newest: view.catalog.counters(table).newest.unwrap_or(Micros::MIN),
        time: now(),
        kind: Some(kind),
        first: None,
    };
    let mut after = table.clone();
    match kind {
        action::Kind::Rewind(rewind) => after.steps.push(step(step::Kind::Rewind(*rewind))),
        action::Kind::Resume(resume) => after.steps.push(step(step::Kind::Resume(resume.clone()))),
        _ => drop(after.steps.pop()),
    }
    if let Some((hold, state)) = open_hold(&after).zip(view.catalog.tables.get(table.name())) {
        state.writing().check_reach(hold.to)?;
    }
    let longer = if after.steps.len() > table.steps.len() { &after } else { table };
    let hold = holds(&longer.steps).pop().context("the table has no rewind")?;
    let reach = Reach { after: hold.to, from_frame: hold.sequence };
    Ok(Proposal { before: table, after, givers: &view.catalog.givers, reach })
}

impl Plan {
    pub fn print(
        &self,
        call: &mut Call,
        heading: Vec<(&str, Field)>,
        counts: &[(&str, u64)],
    ) -> Result<()> {
        let Effect { keys, ticks, samples, .. } = &self.effect;
        let show = |tick| Added::show(self.grain, tick);
        let mut fields = vec![("table", self.action.table.as_str().into())];
        fields.extend(heading);
        fields.extend(counts.iter().map(|&(name, count)| (name, count.into())));
        fields.extend([
            ("keys_affected", (*keys).into()),
            (
                "dates_affected",
                ticks.map(|(from, to)| format!("{}..{}", show(from), show(to))).into(),
            ),
            ("sample_keys", Field::list(samples)),
        ]);
        call.out.card(&fields)
    }
}

pub fn going_back(effect: &Effect) -> Vec<(&'static str, u64)> {
    vec![
        ("versions_dropped", effect.dropped),
        ("rows_reopened", effect.reopened),
        ("versions_amended", effect.amended),
        ("changes_held", effect.held),
    ]
}

pub fn going_on(effect: &Effect) -> Vec<(&'static str, u64)> {
    vec![
        ("changes_applied", effect.released),
        ("changes_left_out", effect.left_out),
        ("values_skipped", effect.values_skipped),
        ("versions_added", effect.added),
        ("rows_closed", effect.closed),
        ("versions_amended", effect.amended),
    ]
}

pub fn either_way(effect: &Effect) -> Vec<(&'static str, u64)> {
    vec![
        ("versions_dropped", effect.dropped),
        ("versions_added", effect.added),
        ("rows_reopened", effect.reopened),
        ("rows_closed", effect.closed),
        ("versions_amended", effect.amended),
    ]
}

/// The operation that carries the plans out, with their counts added up for the log.
pub fn operation(
    call: &Call,
    (command, detail): (&str, String),
    consent: &Consent,
    plans: &[Plan],
    counts: fn(&Effect) -> Vec<(&'static str, u64)>,
) -> Operation {
    let mut totals = counts(&Effect::default());
    for plan in plans {
        totals
            .iter_mut()
            .zip(counts(&plan.effect))
            .for_each(|(total, (_, count))| total.1 += count);
    }
    let tables = plans.iter().map(|plan| plan.action.table.clone()).collect();
    let entry = Some(call.log_entry(command, consent, tables, detail, &totals));
    Operation { actions: plans.iter().map(|plan| plan.action.clone()).collect(), entry }
}

pub fn which(plans: &[Plan]) -> String {
    called(plans.iter().map(|plan| plan.action.table.as_str()))
}

/// One table's name, or how many there are.
pub fn called<'n>(names: impl IntoIterator<Item = &'n str>) -> String {
    match Vec::from_iter(names)[..] {
        [only] => only.into(),
        ref all => counted(all.len() as u64, "table"),
    }
}
