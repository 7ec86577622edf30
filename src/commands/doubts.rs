//! `zipper accept-doubt` and `zipper clear-warnings`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::holds::Tables;
use super::warnings::dismissible;
use super::{Call, Consent};
use crate::model::transaction::text_hash;
use crate::progress::counted;
use crate::proto::{Action, Dismissal, Operation, action};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct AcceptDoubt {
    /// The table, as database.table
    pub table: String,
    /// Why its rows are right as they are, for `zipper log`
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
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
    let act = |(name, _, it): (&str, _, _)| Action {
        table: name.into(),
        kind: Some(action::Kind::Dismiss(it)),
    };
    call.instance
        .node
        .writer()?
        .operate(Operation { actions: all.into_iter().map(act).collect(), entry })
}

impl AcceptDoubt {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (name, catalog) = (&self.table, call.instance.node.catalog());
        let state = catalog.table(name)?;
        let doubts = catalog.doubts(state);
        ensure!(!doubts.is_empty(), "{name} is not in doubt, so nothing was changed");
        ensure!(
            !self.reason.trim().is_empty(),
            "--reason is empty\nhint: say why the rows are right"
        );
        for doubt in &doubts {
            call.out.say(format!(
                "Since {}: {}",
                state.reading().zone.show(doubt.since),
                doubt.cause
            ))?;
        }
        let dismissal =
            Dismissal { ids: doubts.iter().map(|it| it.id()).collect(), lost_events: 0 };
        let causes = doubts.into_iter().map(|doubt| doubt.cause).collect();
        dismiss(call, "accept-doubt", Some(self.reason.clone()), vec![(name, causes, dismissal)])?;
        call.out.say(format!("{name} is no longer in doubt, and its days can be complete again."))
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
            (!texts.is_empty()).then(|| (state.table.name(), texts, Dismissal { ids, lost_events }))
        });
        let tables = Vec::from_iter(tables);
        let count: usize = tables.iter().map(|(_, texts, _)| texts.len()).sum();
        if count > 0 {
            dismiss(call, "clear-warnings", self.reason.clone(), tables)?;
        }
        call.out.say(format!("Cleared {}.", counted(count as u64, "warning")))
    }
}
