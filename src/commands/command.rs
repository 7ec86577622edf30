//! The commands that work on an open data directory. The same types are the command line's
//! arguments and the requests to `zipper run`.

use std::io::BufRead;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::out::{Format, Out};
use super::tables::Tables;
use super::{
    Call, Consent, changes, checkpoints, compare, dead_letters, diff, forget, gaps, holds, ingest,
    load, query, redefine, revert, snapshots, status, undo, verify,
};
use crate::catalog::settings;
use crate::engine::Mode;
use crate::service::Instance;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    pub format: Format,
    /// Who asks, for `zipper log`.
    pub user: String,
}

impl Instance {
    pub fn execute(
        &self,
        request: &Request,
        input: &mut (dyn BufRead + Send),
        out: &mut Out,
    ) -> Result<()> {
        let Request { command, user, .. } = request;
        if !matches!(
            command,
            Command::Rebuild(_) | Command::Drop(_) | Command::Undo(_) | Command::Status(_)
        ) {
            settings::check_config(&self.node.config, &self.node.catalog())?;
        }
        if !matches!(command, Command::Status(_) | Command::Log(_) | Command::Wait(_)) {
            self.node.await_shards(self.node.config.access.timeout.0 / 2)?;
        }
        let writes = command.mode() != Mode::Read && !command.consent().is_some_and(|c| c.dry_run);
        if writes {
            self.refuse_anothers_backup()?;
        }
        let before = self.node.catalog().progress.sequence;
        // An operation is planned on all that its table's changes imply.
        let settle =
            || if writes && self.node.failure().is_none() { self.settle() } else { Ok(()) };
        if !matches!(command, Command::Rewind(it) if it.method == holds::Method::Replay) {
            settle()?;
        }
        let done =
            command.run(&mut Call { instance: self, user, input, out }).and_then(|()| settle());
        let done = done.and(out.finish());
        let changed = done.is_ok() || self.node.catalog().progress.sequence > before;
        if !writes || !changed || self.node.failure().is_some() {
            return done;
        }
        // Without a service to do it, a command that writes also keeps the directory in order.
        let kept = match command {
            _ if self.watch.is_some() => Ok(()),
            // It has said why it could not finish.
            Command::Erase(_) | Command::Purge(_) if self.has_cleaning() => return done,
            _ => self.finish_cleaning().and_then(|()| self.keep_up_if_due()),
        };
        let copied =
            self.back_up(self.watch.is_none() || matches!(command, Command::Checkpoint(_)));
        let copied = copied
            .map_err(|error| anyhow!("the work is done here, but the backup is behind: {error:#}"));
        match (done, copied.and(kept)) {
            (Err(first), Err(second)) => Err(anyhow!("{first:#}\n{second:#}")),
            (done, after) => done.and(after),
        }
    }
}

#[derive(Clone, Debug, clap::Subcommand, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    /// Apply change events from files, as `run` does from Kafka
    #[command(
        after_help = "Example:\n  kcat -C -b localhost:9092 -t cdc.shop.users -J -e | zipper ingest -"
    )]
    Ingest(ingest::Ingest),
    /// Load a day's extract or MySQL's rows, or adopt an existing zipper table
    #[command(
        after_help = "Examples:\n  zipper load shop.users users.csv --key id --date 2024-03-02\n  \
                            zipper load shop.users /warehouse/dim_users --key id --history\n  \
                            zipper load shop.users --from-mysql"
    )]
    Load(load::Load),
    /// Print a table's versions, in key order and then time order
    #[command(after_help = "Examples:\n  zipper query shop.users --key 7\n  \
                            zipper query shop.users --as-of 2024-03-02 --format csv")]
    Query(query::Query),
    /// List the rows that were added, changed and removed between two moments
    #[command(after_help = "Example:\n  zipper diff shop.users --from 2024-03-01 --to 2024-03-02")]
    Diff(diff::Diff),
    /// List or count the changes, to find the moment that something went wrong
    #[command(
        after_help = "Examples:\n  zipper changes shop.users --from 2024-03-02 --to 2024-03-02 --by minute\n  \
                      zipper changes --all --from 2024-03-02 --by transaction --largest 5"
    )]
    Changes(changes::Changes),
    /// List the ids of a table and its columns, and the names that they have had
    #[command(after_help = "Example:\n  zipper names shop.users")]
    Names(super::names::Names),
    /// Check that a dump, or another zipper table, equals this one
    #[command(after_help = "Example:\n  zipper compare shop.users dump.csv --as-of 2024-03-02")]
    Compare(compare::Compare),
    /// Check that the open rows equal MySQL's, while both go on changing
    #[command(after_help = "Examples:\n  zipper audit shop.users\n  zipper audit --all --heal")]
    Audit(super::audit::Audit),
    /// Write a table for Hive, Spark or Trino, as Parquet files or an Iceberg table
    #[command(after_help = "Examples:\n  zipper export shop.users --out /warehouse/users\n  \
                            zipper export shop.users --out s3://bucket/users --as-of 2024-03-02\n  \
                            zipper export shop.users --file-format iceberg")]
    Export(super::export::Export),
    /// Take bad transactions out of the history, and keep all others
    #[command(
        after_help = "Examples:\n  zipper revert --transaction 3e11fa47-71ca-11e1-9e33-c80aa9429562:28 --dry-run\n  \
                            zipper revert shop.users --from \"2024-03-02 14:02:07\" --to \"2024-03-02 14:02:09\" --column balance"
    )]
    Revert(revert::Revert),
    /// Print the SQL that takes the same transactions out of MySQL
    #[command(
        after_help = "Example:\n  zipper repair --transaction 3e11fa47-71ca-11e1-9e33-c80aa9429562:28 > repair.sql"
    )]
    Repair(revert::Repair),
    /// Take tables back to a day or an instant, and hold what came after
    #[command(
        visible_alias = "rollback",
        after_help = "Example:\n  zipper rewind --table shop.users --to 2024-03-01 --dry-run"
    )]
    Rewind(holds::Rewind),
    /// Apply the held changes, or all but some, and end the hold
    #[command(after_help = "Examples:\n  zipper resume --all\n  zipper resume --table shop.users \
                            --skip 2024-03-02T14:02:00Z..2024-03-02T14:02:59.999999Z --column balance")]
    Resume(holds::Resume),
    /// Take back the newest rewind, resume, revert, rebuild or drop, of all tables or of some
    #[command(
        after_help = "Examples:\n  zipper undo --reason \"rewound the wrong table\"\n  zipper undo --table shop.users"
    )]
    Undo(undo::Undo),
    /// List the operations: who did what, when and why
    #[command(after_help = "Example:\n  zipper log --format jsonl")]
    Log(Tables),
    /// Make or list checkpoints
    #[command(subcommand, after_help = "Example:\n  zipper checkpoint create")]
    Checkpoint(checkpoints::Checkpoint),
    /// Check that the stored history is sound
    #[command(after_help = "Example:\n  zipper verify --deep")]
    Verify(verify::Verify),
    /// Show the tables, their holds and warnings, the partitions and the backup
    #[command(after_help = "Example:\n  zipper status")]
    Status(Tables),
    /// Wait until a day is complete, before a job that reads it
    #[command(
        after_help = "Example:\n  zipper wait --day 2024-03-02 --table shop.users --timeout 2h"
    )]
    Wait(super::wait::Wait),
    /// List, show and retry the records that were parked
    #[command(subcommand, after_help = "Example:\n  zipper dead-letters list")]
    DeadLetters(dead_letters::DeadLetters),
    /// Decide whether a snapshot that lacks most of a table closes the keys it lacks
    #[command(subcommand, after_help = "Example:\n  zipper snapshot accept shop.users")]
    Snapshot(snapshots::Snapshot),
    /// Build tables again from their changes, with the key, grain or zone of the flags or the configuration
    #[command(after_help = "Example:\n  zipper rebuild shop.users --time-zone Asia/Shanghai")]
    Rebuild(redefine::Rebuild),
    /// Remove tables and all their history, after a time in which `undo` brings them back
    #[command(after_help = "Example:\n  zipper drop shop.scratch")]
    Drop(redefine::Drop),
    /// Remove some keys' whole past from every file, for good
    #[command(after_help = "Examples:\n  zipper erase shop.users --key 7\n  \
                            zipper erase shop.users --keys requests.csv --yes")]
    Erase(forget::Erase),
    /// Remove the old values of excluded and hashed columns from every file, for good
    #[command(after_help = "Example:\n  zipper purge shop.users")]
    Purge(forget::Purge),
    /// Carry on after Kafka has lost records that were not read yet
    #[command(
        after_help = "Example:\n  zipper accept-gap --topic cdc.shop.users --reason \"retention was too short\""
    )]
    AcceptGap(gaps::AcceptGap),
    /// End a table's doubt, because its rows are right as they are
    #[command(
        after_help = "Example:\n  zipper accept-doubt shop.users --reason \"the partition was empty\""
    )]
    AcceptDoubt(super::doubts::AcceptDoubt),
    /// Clear the warnings that have been dealt with
    #[command(after_help = "Example:\n  zipper clear-warnings --table shop.users")]
    ClearWarnings(super::doubts::ClearWarnings),
    #[command(skip)]
    KeyColumns(query::KeyColumns),
}

impl Command {
    pub fn mode(&self) -> Mode {
        use dead_letters::DeadLetters::{List, Show};
        match self {
            Command::Rewind(rewind) if rewind.method == holds::Method::Replay => Mode::Mend,
            Command::Audit(audit) if !audit.heal => Mode::Read,
            Command::Query(_)
            | Command::Diff(_)
            | Command::Changes(_)
            | Command::Names(_)
            | Command::Compare(_)
            | Command::Repair(_)
            | Command::Export(_)
            | Command::Log(_)
            | Command::Checkpoint(checkpoints::Checkpoint::List)
            | Command::Verify(_)
            | Command::Status(_)
            | Command::Wait(_)
            | Command::DeadLetters(List | Show { .. })
            | Command::KeyColumns(_) => Mode::Read,
            _ if self.consent().is_some_and(|consent| consent.dry_run) => Mode::Read,
            _ => Mode::Write,
        }
    }

    /// Whether it prints rows without bound, and holds nothing that others need while it does.
    pub fn is_listing(&self) -> bool {
        matches!(
            self,
            Command::Query(_)
                | Command::Diff(_)
                | Command::Changes(_)
                | Command::Names(_)
                | Command::Repair(_)
                | Command::Log(_)
                | Command::DeadLetters(dead_letters::DeadLetters::List)
        )
    }

    /// Whether a read token may run it. Whatever is not named here needs the admin token: it
    /// writes, replays, reaches out, or shows dead letters, which may hold excluded columns.
    pub fn is_plain_read(&self) -> bool {
        match self {
            Command::Query(_)
            | Command::Diff(_)
            | Command::Changes(_)
            | Command::Names(_)
            | Command::Repair(_)
            | Command::Log(_)
            | Command::Status(_)
            | Command::Wait(_)
            | Command::KeyColumns(_) => true,
            Command::Rewind(rewind) => {
                rewind.consent.dry_run && rewind.method != holds::Method::Replay
            }
            Command::Resume(resume) => resume.consent.dry_run,
            Command::Revert(revert) => revert.consent.dry_run,
            Command::Undo(undo) => undo.consent.dry_run,
            _ => false,
        }
    }

    /// The files that are read where it was typed, and sent as its input.
    pub fn files(&self) -> &[PathBuf] {
        match self {
            Command::Ingest(ingest) => &ingest.files,
            Command::Load(load) => load.file.as_slice(),
            Command::Erase(erase) => erase.keys.as_slice(),
            Command::Compare(compare) => std::slice::from_ref(&compare.file),
            _ => &[],
        }
    }

    /// Whether it makes the data directory if there is none.
    pub fn creates(&self) -> bool {
        matches!(self, Command::Ingest(_) | Command::Load(_))
    }

    pub fn consent(&self) -> Option<Consent> {
        self.clone().consent_mut().cloned()
    }

    pub fn consent_mut(&mut self) -> Option<&mut Consent> {
        use snapshots::Snapshot::{Accept, Ignore};
        Some(match self {
            Command::Load(load) => &mut load.consent,
            Command::Audit(audit) => &mut audit.consent,
            Command::Rewind(rewind) => &mut rewind.consent,
            Command::Resume(resume) => &mut resume.consent,
            Command::Revert(revert) => &mut revert.consent,
            Command::Undo(undo) => &mut undo.consent,
            Command::Snapshot(Accept(decision) | Ignore(decision)) => &mut decision.consent,
            Command::Rebuild(rebuild) => &mut rebuild.consent,
            Command::Drop(drop) => &mut drop.consent,
            Command::Erase(erase) => &mut erase.consent,
            Command::Purge(purge) => &mut purge.consent,
            Command::AcceptGap(accept) => &mut accept.consent,
            Command::DeadLetters(dead_letters::DeadLetters::Discard { consent, .. }) => consent,
            _ => return None,
        })
    }

    pub(super) fn run(&self, call: &mut Call) -> Result<()> {
        // What can take as long as its file does must not keep a rewind waiting meanwhile.
        let is_slow = matches!(self, Command::Load(_) | Command::Audit(_) | Command::Erase(_));
        let plans = self.consent().is_some() && !is_slow;
        // Nor may a plan that is only looked at.
        let _operating = (plans && !self.is_plain_read()).then(|| call.instance.operating.lock());
        match self {
            Command::Ingest(ingest) => ingest.run(call),
            Command::Load(load) => load.run(call),
            Command::Query(query) => query.run(call),
            Command::Diff(diff) => diff.run(call),
            Command::Names(names) => names.run(call),
            Command::Changes(changes) => changes.run(call),
            Command::Compare(compare) => compare.run(call),
            Command::Export(export) => export.run(call),
            Command::Rewind(rewind) => rewind.run(call),
            Command::Resume(resume) => resume.run(call),
            Command::Revert(revert) => revert.run(call),
            Command::Repair(repair) => repair.run(call),
            Command::Undo(undo) => undo.run(call),
            Command::Audit(audit) => audit.run(call),
            Command::AcceptDoubt(accept) => accept.run(call),
            Command::ClearWarnings(clear) => clear.run(call),
            Command::Log(tables) => status::log(call, tables),
            Command::Checkpoint(checkpoint) => checkpoint.run(call),
            Command::Verify(verify) => verify.run(call),
            Command::Status(tables) => status::status(call, tables),
            Command::Wait(wait) => wait.run(call),
            Command::DeadLetters(letters) => letters.run(call),
            Command::Snapshot(snapshot) => snapshot.run(call),
            Command::Rebuild(rebuild) => rebuild.run(call),
            Command::Drop(drop) => drop.run(call),
            Command::Erase(erase) => erase.run(call),
            Command::Purge(purge) => purge.run(call),
            Command::AcceptGap(accept) => accept.run(call),
            Command::KeyColumns(columns) => columns.run(call),
        }
    }
}
