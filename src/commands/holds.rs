//! `zipper rewind`, `resume` and `undo`: each plans, asks, and logs one operation.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::{Call, Consent};
use crate::catalog::{Catalog, TableState};
use crate::engine::replay::replay;
use crate::model::time::{Micros, Moment, Utc, now};
use crate::ops::holds::{Ending, rewind};
use crate::progress::counted;
use crate::proto::{Action, Grain, Operation, Step, Table, action, step};
use crate::read::changed::Reach;
use crate::read::plan::{Effect, Planner, Proposal};
use crate::read::{Added, View};
use crate::zip::visibility::{holds, open_hold};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(required = true, multiple = false)]
pub struct Tables {
    /// A table, as database.table; may be repeated
    #[arg(long)]
    pub table: Vec<String>,
    /// Every table
    #[arg(long)]
    pub all: bool,
}

impl Tables {
    pub fn select<'c>(&self, catalog: &'c Catalog) -> Result<Vec<&'c TableState>> {
        let mut names: Vec<&str> = self.table.iter().map(String::as_str).collect();
        names.extend(catalog.listed().filter(|_| self.all).map(|state| state.table.name()));
        names.sort_unstable();
        names.dedup();
        ensure!(!names.is_empty(), "there are no tables\nhint: check --data-dir");
        names.into_iter().map(|name| Ok(&**catalog.table(name)?)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The cheaper one that is exact
    Auto,
    /// From the table itself
    History,
    /// From a checkpoint and the deltas, which also mends a damaged state
    Replay,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Rewind {
    #[command(flatten)]
    pub tables: Tables,
    /// The last moment to keep: the end of a date, an instant, or `now`
    #[arg(long, value_name = "T")]
    pub to: Moment,
    #[arg(long, default_value = "auto")]
    pub method: Method,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Resume {
    #[command(flatten)]
    pub tables: Tables,
    /// Leave out the held changes effective in this span, both ends included; may be repeated
    #[arg(long, value_name = "FROM..TO", value_parser = parse_span)]
    pub skip: Vec<(Moment, Moment)>,
    /// Skip only what the span did to this column, until the column next changes; may be repeated
    #[arg(long, requires = "skip")]
    pub column: Vec<String>,
    /// Drop the undone changes, and apply only those that arrived during the hold
    #[arg(long, conflicts_with = "skip")]
    pub discard: bool,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Undo {
    #[command(flatten)]
    pub consent: Consent,
}

fn parse_span(text: &str) -> Result<(Moment, Moment)> {
    let (from, to) = text
        .split_once("..")
        .context("write a span as FROM..TO, such as 2024-03-02..2024-03-02")?;
    Ok((from.parse()?, to.parse()?))
}

/// What an operation will do to one table.
struct Plan {
    action: Action,
    grain: Grain,
    effect: Effect,
}

fn plan(call: &mut Call, view: &View, acts: Vec<(&Table, action::Kind)>) -> Result<Vec<Plan>> {
    let proposals = acts.iter().map(|(table, kind)| propose(view, table, kind));
    let proposals = proposals.collect::<Result<Vec<_>>>()?;
    let node = &call.instance.node;
    let report = &mut |text| drop(call.out.note(text));
    let effects = Planner { view, tmp: &node.dir.tmp(), memory: node.config.memory, report }
        .effects(&proposals)?;
    let plans = acts.into_iter().zip(effects).map(|((table, kind), effect)| Plan {
        action: Action { table: table.name().into(), kind: Some(kind) },
        grain: table.spec.grain(),
        effect,
    });
    Ok(plans.collect())
}

fn propose<'a>(view: &View, table: &'a Table, kind: &action::Kind) -> Result<Proposal<'a>> {
    let progress = &view.catalog.progress;
    let step = |kind| Step {
        sequence: progress.sequence + 1,
        serial: progress.next_serial,
        newest: view.catalog.counters(table).newest.unwrap_or(Micros::MIN),
        time: now(),
        kind: Some(kind),
    };
    let mut after = table.clone();
    match kind {
        action::Kind::Rewind(rewind) => after.steps.push(step(step::Kind::Rewind(*rewind))),
        action::Kind::Resume(resume) => after.steps.push(step(step::Kind::Resume(resume.clone()))),
        _ => drop(after.steps.pop()),
    }
    let longer = if after.steps.len() > table.steps.len() { &after } else { table };
    let hold = holds(&longer.steps).pop().context("the table has no rewind")?;
    let reach = Reach { after: hold.to, from_frame: hold.sequence };
    Ok(Proposal { before: table, after, reach })
}

impl Plan {
    fn print(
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

fn going_back(effect: &Effect) -> Vec<(&'static str, u64)> {
    vec![
        ("versions_dropped", effect.dropped),
        ("rows_reopened", effect.reopened),
        ("versions_amended", effect.amended),
        ("changes_held", effect.held),
    ]
}

fn going_on(effect: &Effect) -> Vec<(&'static str, u64)> {
    vec![
        ("changes_applied", effect.released),
        ("changes_left_out", effect.left_out),
        ("values_skipped", effect.values_skipped),
        ("versions_added", effect.added),
        ("rows_closed", effect.closed),
        ("versions_amended", effect.amended),
    ]
}

/// The operation that carries the plans out, with their counts added up for the log.
fn operation(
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

fn which(plans: &[Plan]) -> String {
    match plans {
        [only] => only.action.table.clone(),
        _ => counted(plans.len() as u64, "table"),
    }
}

impl Rewind {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let _files = node.files.read_recursive();
        for state in self.tables.select(&node.catalog())? {
            rewind(state, self.to)?;
        }
        let replayed = (self.method == Method::Replay).then(|| {
            let (segments, tip) = node.segments();
            anyhow::Ok((replay(&node.dir, &segments, tip.sequence, node.config.memory)?, segments))
        });
        let replayed = replayed.transpose()?;
        let plans = match &replayed {
            None => node.read(|view| self.plans(call, view, "history", None))?,
            Some((replayed, segments)) => {
                let view = View {
                    catalog: &replayed.catalog,
                    snapshot: replayed.store.snapshot(),
                    segments,
                };
                self.plans(call, &view, "replay", replayed.checkpoint)?
            }
        };
        if !call.confirm(&self.consent, format!("Rewind {} to {}?", which(&plans), self.to))? {
            return Ok(());
        }
        let method = if replayed.is_some() { "replay" } else { "history" };
        let detail = format!("to {} by {method}", self.to);
        let operation = operation(call, ("rewind", detail), &self.consent, &plans, going_back);
        let mut writer = node.writer()?;
        if let Some((replayed, _)) = replayed {
            writer.adopt(replayed)?;
        }
        writer.operate(operation)?;
        drop(writer);
        call.out.say(format!(
            "Rewound {} to {}. Later changes are held until `zipper resume`; `zipper undo` takes this back.",
            which(&plans),
            self.to
        ))
    }

    fn plans(
        &self,
        call: &mut Call,
        view: &View,
        method: &str,
        checkpoint: Option<u64>,
    ) -> Result<Vec<Plan>> {
        let states = self.tables.select(view.catalog)?;
        let rewinds =
            states.iter().map(|state| rewind(state, self.to)).collect::<Result<Vec<_>>>()?;
        let kinds = rewinds.iter().copied().map(action::Kind::Rewind);
        let plans = plan(call, view, states.iter().map(|state| &state.table).zip(kinds).collect())?;
        for (plan, rewind) in plans.iter().zip(rewinds) {
            let heading = vec![
                ("to", Field::time(rewind.to)),
                ("method", method.into()),
                ("checkpoint", checkpoint.into()),
            ];
            plan.print(call, heading, &going_back(&plan.effect))?;
            if rewind.into_thinned {
                call.out.note("warning: this goes back into thinned changes, so columns in `ignore` may show values from another moment")?;
            }
        }
        Ok(plans)
    }
}

impl Resume {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let _files = node.files.read_recursive();
        let plans = node.read(|view| {
            let mut states = self.tables.select(view.catalog)?;
            states.retain(|state| !self.tables.all || open_hold(&state.table).is_some());
            ensure!(!states.is_empty(), "no table is held, so there is nothing to resume");
            let ending = Ending { skip: &self.skip, columns: &self.column, discard: self.discard };
            ending.check_columns(&states)?;
            let mut resumes = Vec::new();
            for state in &states {
                let (resume, warnings) =
                    ending.resume(state, view.catalog.counters(&state.table).newest)?;
                warnings.iter().try_for_each(|text| call.out.note(format!("warning: {text}")))?;
                resumes.push(resume);
            }
            let kinds = resumes.into_iter().map(action::Kind::Resume);
            let plans = plan(call, view, states.iter().map(|it| &it.table).zip(kinds).collect())?;
            for plan in &plans {
                plan.print(call, Vec::new(), &going_on(&plan.effect))?;
                if !self.skip.is_empty() && plan.effect.left_out + plan.effect.values_skipped == 0 {
                    call.out.note(format!(
                        "warning: --skip matches no held row change of {}",
                        plan.action.table
                    ))?;
                }
            }
            Ok(plans)
        })?;
        let detail = self.describe();
        if !call.confirm(&self.consent, format!("Resume {}, {detail}?", which(&plans)))? {
            return Ok(());
        }
        node.writer()?.operate(operation(
            call,
            ("resume", detail),
            &self.consent,
            &plans,
            going_on,
        ))?;
        super::snapshots::review_offline(call)?;
        call.out.say(format!("Resumed {}. `zipper undo` takes this back.", which(&plans)))
    }

    fn describe(&self) -> String {
        let spans: Vec<String> =
            self.skip.iter().map(|(from, to)| format!("{from}..{to}")).collect();
        match (self.discard, spans.is_empty(), self.column.is_empty()) {
            (true, ..) => "discarding the undone changes".into(),
            (_, true, _) => "applying all held changes".into(),
            (_, _, true) => format!("skipping {}", spans.join(", ")),
            _ => format!("skipping what {} did to {}", spans.join(", "), self.column.join(", ")),
        }
    }
}

impl Undo {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let _files = node.files.read_recursive();
        let (plans, step, counts) = node.read(|view| {
            let last_steps = view
                .catalog
                .with_rows()
                .filter_map(|state| Some((&state.table, state.table.steps.last()?)));
            let last_steps: Vec<(&Table, &Step)> = last_steps.collect();
            let newest = last_steps
                .iter()
                .map(|&(_, step)| step)
                .max_by_key(|step| (step.time, step.sequence));
            let newest = newest.context("there is no rewind or resume to undo")?;
            let is_rewind = matches!(newest.kind, Some(step::Kind::Rewind(_)));
            let counts = if is_rewind { going_on } else { going_back };
            let step = format!(
                "the {} of {}",
                if is_rewind { "rewind" } else { "resume" },
                Utc(newest.time)
            );
            let undone = last_steps.iter().filter(|(_, step)| step.sequence == newest.sequence);
            let acts = undone.map(|&(table, _)| (table, action::Kind::Undo(true)));
            let plans = plan(call, view, acts.collect())?;
            for plan in &plans {
                plan.print(call, vec![("undoes", step.as_str().into())], &counts(&plan.effect))?;
            }
            Ok((plans, step, counts))
        })?;
        if !call.confirm(&self.consent, format!("Undo {step}?"))? {
            return Ok(());
        }
        node.writer()?.operate(operation(
            call,
            ("undo", step.clone()),
            &self.consent,
            &plans,
            counts,
        ))?;
        super::snapshots::review_offline(call)?;
        let catalog = node.catalog();
        let held = plans.iter().any(|plan| {
            catalog.table(&plan.action.table).is_ok_and(|state| open_hold(&state.table).is_some())
        });
        call.out.say(format!(
            "Took back {step}. {}",
            if held { "The hold is in force." } else { "Nothing of it is held." }
        ))
    }
}
