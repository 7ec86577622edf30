//! `zipper rewind` and `resume`: each plans, asks, and logs one operation.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::plans::{Plan, going_back, going_on, operation, plan, which};
use super::tables::{Tables, required};
use super::{Call, Consent};
use crate::engine::replay::replay;
use crate::model::time::Moment;
use crate::ops::holds::{Ending, rewind};
use crate::proto::action;
use crate::read::View;
use crate::zip::visibility::open_hold;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// The same as `history`
    Auto,
    /// From the table itself
    History,
    /// From a checkpoint and the deltas, which also mends a damaged state
    Replay,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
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
#[command(mut_group("Tables", required))]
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

fn parse_span(text: &str) -> Result<(Moment, Moment)> {
    let (from, to) = text
        .split_once("..")
        .context("write a span as FROM..TO, such as 2024-03-02..2024-03-02")?;
    Ok((from.parse()?, to.parse()?))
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
            anyhow::Ok((
                replay(
                    &node.dir,
                    (&node.checkpoints(), &segments),
                    tip.sequence,
                    None,
                    node.config.memory,
                )?,
                segments,
            ))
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
            states.retain(|state| self.tables.spells(state) || open_hold(&state.table).is_some());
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
