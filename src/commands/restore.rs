//! `zipper restore`.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::holds::{Method, Rewind};
use super::out::Out;
use super::tables::Tables;
use super::undo::undo_drop;
use super::{Call, Consent};
use crate::backup::{Checkpoints, Download, Remote};
use crate::catalog::secrecy_checks;
use crate::cluster::follow_journal;
use crate::config::Config;
use crate::disk;
use crate::engine::{DataDir, Mode, Node, upkeep};
use crate::failpoint::step;
use crate::model::time::{Moment, Utc, Zone, now};
use crate::progress::counted;
use crate::proto::{Action, Expiry, Operation, action};
use crate::service::Instance;
use crate::zip::visibility::open_hold;

#[derive(Clone, Debug, clap::Args)]
pub struct Restore {
    /// The backup: s3://bucket/prefix, hdfs://service/path, or a directory
    #[arg(long, value_name = "URL")]
    pub from: String,
    /// Also rewind every table to the end of this date, or to this instant
    #[arg(long, value_name = "T")]
    pub to: Option<Moment>,
    /// If the backup's deltas are damaged, restore what came before the damage
    #[arg(long)]
    pub up_to_damage: bool,
    /// Why, for `zipper log`
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Accepted for scripts: a restore overwrites nothing, so it never asks
    #[arg(long, short, hide = true)]
    pub yes: bool,
}

impl Restore {
    pub fn run(&self, config: Arc<Config>, user: &str, out: &mut Out) -> Result<()> {
        ensure!(
            config.cluster.is_none(),
            "a cluster's node with an empty data_dir fills it by itself\nhint: start `zipper run`. To restore another \
             history, leave [cluster] out"
        );
        let remote = Remote::new(&self.from, &config.backup.options)?;
        let dir = DataDir::write(&config.data_dir)?;
        ensure!(
            dir.has_no_history()?,
            "{} already holds a history\nhint: nothing was changed; restore into an empty --data-dir",
            dir.root.display()
        );
        let marker = dir.restoring();
        disk::write_whole(&marker, b"")?;
        dir.remove_states(|_| true)?;
        let instance = self.fill(dir, config, &remote, user, out)?;
        instance.node.flush()?;
        step("restore built");
        std::fs::remove_file(marker)?;
        disk::sync_dir(&instance.node.dir.root)?;
        step("restore finished");

        // Uploading the restore's own frame is what fences the former writer off.
        instance
            .back_up(true)
            .map_err(|error| anyhow!("the restore is done, but the backup is behind: {error:#}"))?;
        // What was being erased when the backup was written may be in what has been restored.
        instance.finish_cleaning().context("the restore is done, but an erasure is unfinished")?;
        let tables = counted(instance.node.catalog().with_rows().count() as u64, "table");
        out.say(format!("Restored {tables}. `zipper run` carries on from the offsets that were stored with them."))?;
        out.finish()
    }

    fn fill(
        &self,
        dir: DataDir,
        config: Arc<Config>,
        remote: &Remote,
        user: &str,
        out: &mut Out,
    ) -> Result<Instance> {
        let (deltas, checkpoints) = (&dir.deltas(), &Checkpoints::new(dir.checkpoints()));
        let report = &mut |text| drop(out.note(text));
        let shortened =
            Download { remote, deltas, checkpoints, up_to_damage: self.up_to_damage, report }
                .run()?;
        let instance = Instance::around(Node::open_in(dir, config, Mode::Write)?)?;
        match follow_journal(
            &instance.node,
            Remote::new(&self.from, &instance.node.config.backup.options)?,
        ) {
            Err(error) if self.up_to_damage && instance.node.failure().is_none() => {
                out.note(format!("the cluster's newest commits are left out: {error:#}"))?
            }
            followed => followed.context("cannot read the cluster's journal")?,
        }
        instance.node.take_on_settings()?;
        let catalog = instance.node.catalog();
        for state in catalog.with_rows() {
            secrecy_checks::check(&instance.node.config, &state.table.spec, state)?;
        }
        let call = &mut Call { instance: &instance, user, input: &mut std::io::empty(), out };
        let consent = Consent { yes: true, dry_run: false, reason: self.reason.clone() };

        let expire = catalog.with_rows().filter(|_| shortened).filter_map(|state| {
            let newest = catalog.counters(&state.table).newest?;
            let expiry =
                Expiry { before_serial: catalog.progress.next_serial, newest, arrived: now() };
            Some(Action::on(state.table.name(), action::Kind::Expire(expiry)))
        });
        let arrived = instance
            .node
            .segments()
            .0
            .all()
            .last()
            .map(|newest| format!(", as it was at {}", Utc(newest.arrived)));
        let detail = format!("from {}{}", remote.url, arrived.unwrap_or_default());
        call.out.say(format!("Restoring {detail}."))?;
        let entry = call.log_entry(
            "restore",
            &consent,
            Vec::new(),
            detail,
            &[("frames", catalog.progress.sequence)],
        );
        let mut writer = instance.node.writer()?;
        writer.start_epoch();
        let join = catalog.progress.is_split().then(|| Action::on("", action::Kind::Split(1)));
        writer.operate(Operation { actions: expire.chain(join).collect(), entry: Some(entry) })?;
        drop(writer);
        // A node that started from parts would hold too little of a history that is whole again.
        if catalog.progress.is_split() {
            upkeep::checkpoint(&instance.node)?;
        }
        if let Some(to) = self.to {
            bring_back_dropped(call, to, &consent)?;
            let catalog = instance.node.catalog();
            // A table that is held further back already shows nothing later.
            let later = catalog.with_rows().filter(|state| {
                open_hold(&state.table).is_none_or(|hold| hold.to > to.end(&state.writing().zone))
            });
            let table: Vec<String> = later.map(|state| state.table.name().into()).collect();
            if !table.is_empty() {
                let tables = Tables::named(table);
                Rewind { tables, to, method: Method::Auto, consent }.run(call)?;
            }
        }
        Ok(instance)
    }
}

/// The tables that were dropped after `to`, newest first.
fn bring_back_dropped(call: &mut Call, to: Moment, consent: &Consent) -> Result<()> {
    let catalog = call.instance.node.catalog();
    let mut dropped =
        Vec::from_iter(catalog.shelf.values().filter_map(|it| Some((it.shelved?.stamp, it))));
    dropped.sort_by_key(|&(stamp, _)| std::cmp::Reverse(stamp));
    for (stamp, table) in dropped {
        if stamp.time > to.end(&Zone::named(&table.spec.time_zone)?) {
            undo_drop(call, &[table], &format!("the drop of {}", Utc(stamp.time)), consent)?;
        }
    }
    Ok(())
}
