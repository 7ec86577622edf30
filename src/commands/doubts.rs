//! `zipper accept-doubt` and `zipper clear-warnings`.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::plans::called;
use super::tables::{Tables, required};
use super::warnings::dismissible;
use super::{Call, Consent};
use crate::model::transaction::text_hash;
use crate::progress::counted;
use crate::proto::{Action, Dismissal, Operation, action};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct AcceptDoubt {
    #[command(flatten)]
    pub tables: Tables,
    /// Why its rows are right as they are, for `zipper log`
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct ClearWarnings {
    #[command(flatten)]
    pub tables: Tables,
    /// Why, for `zipper log`
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

fn dismiss(
    call: &mut Call,
    command: &str,
    reason: Option<String>,
    all: Vec<(&str, Vec<String>, Dismissal)>,
) -> Result<()> {
    let tables = all.iter().map(|(name, ..)| name.to_string()).collect();
    let detail = Vec::from_iter(all.iter().flat_map(|(_, texts, _)| texts.clone())).join("; ");
    let entry = Some(call.log_entry(
        command,
        &Consent { reason, ..Consent::default() },
        tables,
        detail,
        &[],
    ));
    let act = |(name, _, it): (&str, _, _)| Action::on(name, action::Kind::Dismiss(it));
    call.instance
        .node
        .writer()?
        .operate(Operation { actions: all.into_iter().map(act).collect(), entry })
}

impl AcceptDoubt {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let catalog = call.instance.node.catalog();
        let states = self.tables.select(&catalog)?;
        ensure!(
            !self.reason.trim().is_empty(),
            "--reason is empty\nhint: say why the rows are right"
        );
        let mut all = Vec::new();
        for &state in &states {
            let (name, doubts) = (state.table.name(), catalog.doubts(state));
            for doubt in &doubts {
                let since = state.reading().zone.show(doubt.since);
                call.out.say(format!("{name}, since {since}: {}", doubt.cause))?;
            }
            let dismissal = Dismissal {
                ids: doubts.iter().map(|it| it.id()).collect(),
                ..Dismissal::default()
            };
            let causes = Vec::from_iter(doubts.into_iter().map(|doubt| doubt.cause));
            all.extend((!causes.is_empty()).then_some((name, causes, dismissal)));
        }
        match &states[..] {
            _ if !all.is_empty() => {}
            [only] => bail!("{} is not in doubt, so nothing was changed", only.table.name()),
            _ => bail!("none of the tables is in doubt, so nothing was changed"),
        }
        let (which, verb) =
            (called(all.iter().map(|it| it.0)), if all.len() > 1 { "are" } else { "is" });
        dismiss(call, "accept-doubt", Some(self.reason.clone()), all)?;
        call.out.say(format!("{which} {verb} no longer in doubt, and days can be complete again."))
    }
}

impl ClearWarnings {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let catalog = call.instance.node.catalog();
        let tables = self.tables.select(&catalog)?.into_iter().filter_map(|state| {
            let (mut texts, lost_events) =
                (dismissible(state), catalog.counters(&state.table).open_gaps());
            let ids = texts.iter().map(|text| text_hash(text)).collect();
            texts.extend((lost_events > 0).then(|| counted(lost_events, "lost event")));
            (!texts.is_empty()).then(|| {
                (state.table.name(), texts, Dismissal { ids, lost_events, ..Dismissal::default() })
            })
        });
        let tables = Vec::from_iter(tables);
        let count: usize = tables.iter().map(|(_, texts, _)| texts.len()).sum();
        if count > 0 {
            dismiss(call, "clear-warnings", self.reason.clone(), tables)?;
        }
        call.out.say(format!("Cleared {}.", counted(count as u64, "warning")))
    }
}
