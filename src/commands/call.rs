//! What every command is given.

use std::io::BufRead;

use anyhow::{Result, bail};

use super::out::Out;
use crate::catalog::Catalog;
use crate::catalog::settings::Overrides;
use crate::error::Unconfirmed;
use crate::ingest::dating::Dating;
use crate::ingest::extract::Extract;
use crate::model::time::{Moment, now};
use crate::proto::{Count, LogEntry};
use crate::service::Instance;

/// What a command works with.
pub struct Call<'a, 'o> {
    pub instance: &'a Instance,
    pub user: &'a str,
    pub input: &'a mut (dyn BufRead + Send),
    pub out: &'a mut Out<'o>,
}

/// The flags of a command that asks before it acts.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Consent {
    /// Show the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Why, for `zipper log`
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

impl Call<'_, '_> {
    /// Reads the rows of the command's file.
    pub(super) fn gather(
        &mut self,
        catalog: &Catalog,
        table: (&str, Option<Moment>),
        overrides: &Overrides,
        dating: &Dating,
    ) -> Result<Extract> {
        let report = &mut |text| self.out.note(text);
        Extract::gather(&self.instance.node, self.input, report, catalog, table, overrides, dating)
    }

    /// Whether to go on from the plan to the deed.
    pub(super) fn confirm(&mut self, consent: &Consent, question: String) -> Result<bool> {
        if consent.dry_run {
            self.out.note("This was a dry run: nothing was changed.")?;
        } else if !consent.yes {
            bail!(Unconfirmed(question));
        }
        Ok(!consent.dry_run)
    }

    pub(super) fn log_entry(
        &self,
        command: &str,
        consent: &Consent,
        tables: Vec<String>,
        detail: String,
        counts: &[(&str, u64)],
    ) -> LogEntry {
        LogEntry {
            command: command.into(),
            user: self.user.into(),
            time: now(),
            reason: consent.reason.clone(),
            tables,
            detail,
            counts: counts
                .iter()
                .map(|&(name, count)| Count { name: name.into(), count })
                .collect(),
        }
    }
}
