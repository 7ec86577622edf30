//! `zipper erase` and `zipper purge`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::plans::called;
use super::tables::{Tables, required};
use super::{Call, Consent};
use crate::catalog::TableState;
use crate::cluster::tenure::Tenure;
use crate::ingest::key_file;
use crate::model::key;
use crate::model::time::now;
use crate::ops::forget::erasure::{Plan, cleaning, names};
use crate::ops::forget::purger::{self, PURGE, secrets_of};
use crate::progress::counted;
use crate::proto::Operation;
use crate::source::rows::FileOptions;

/// The longest that an erasure waits for what is in Kafka, such as the delete of its row.
const MOST_DELAY: Duration = Duration::from_secs(10);
const MOST_LISTED: usize = 50;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["key", "keys"]))]
pub struct Erase {
    /// The table, as database.table
    pub table: String,
    /// A key; may be repeated. For a key of several columns, give it once for each
    #[arg(long, value_name = "VALUE", num_args = 1.., allow_negative_numbers = true)]
    pub key: Vec<String>,
    /// A file with the key columns, in any form that `load` reads, or `-` for standard input
    #[arg(long, value_name = "FILE")]
    pub keys: Option<PathBuf>,
    #[command(flatten)]
    #[serde(skip)]
    pub options: FileOptions,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Purge {
    #[command(flatten)]
    pub tables: Tables,
    #[command(flatten)]
    pub consent: Consent,
}

impl Erase {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let (instance, node) = (call.instance, &call.instance.node);
        let values = self.values(call)?;
        let since = now();
        if self.consent.yes && !self.consent.dry_run {
            let waiting = Instant::now();
            while !instance.is_drained(since) && waiting.elapsed() < MOST_DELAY {
                std::thread::sleep(Duration::from_millis(50));
            }
            // A parent's delete must reach its children before it is forgotten.
            instance.settle()?;
        }
        let is_stopped = instance.watch.is_none() && !node.catalog().progress.cursors.is_empty();
        let is_behind = is_stopped || !instance.is_drained(since);
        let _operating = instance.operating.lock();
        let mut plan = node.read(|view| Plan::new(node, view, &self.table, &values))?;
        call.out.card(&described("plan", &plan))?;
        if !plan.unknown.is_empty() {
            call.out.note(format!(
                "warning: {} has no history of {}\nhint: check the spelling, unless it was erased before",
                self.table,
                listed(plan.unknown.iter().cloned())
            ))?;
        }
        if !plan.keys.shared.is_empty() {
            call.out.note(format!(
                "warning: an erased row may also have had {}, but so may other rows, so that \
                 is left as it is\nhint: `zipper query --key` shows its versions; erase it too if they may all go",
                listed(plan.keys.shared.iter().map(|it| key::show(it)))
            ))?;
        }
        let keys = counted(plan.asked, "key");
        let question =
            format!("Erase the whole past of {keys} of {}? This cannot be undone.", self.table);
        if !call.confirm(&self.consent, question)? {
            return Ok(());
        }
        plan.commit(node, |plan| {
            call.log_entry("erase", &self.consent, plan.names(), keys.clone(), &counts(plan))
        })?;
        let places = clean(call, "erasure")?;
        let mut out_of_reach = out_of_reach(call, &plan.family);
        if is_behind {
            out_of_reach.push(
                "any move or copy of those rows that is still in Kafka, so erase them again once zipper has caught up".into(),
            );
        }
        if !plan.keys.shared.is_empty() {
            out_of_reach.push(
                counted(plan.keys.shared.len() as u64, "key") + " that may be other rows' too",
            );
        }
        receipt(call, described("receipt", &plan), places, out_of_reach)?;
        let found = counted(plan.found(), "key");
        call.out.say(format!("Erased {found} of {}.", self.table))
    }

    /// For each key, its columns' values.
    fn values(&self, call: &mut Call) -> Result<Vec<Vec<String>>> {
        let catalog = call.instance.node.catalog();
        let state = catalog.table_or_dropped(&self.table)?;
        let present = state.table.spec.under(catalog.present_key(&state).as_ref()).key;
        if self.keys.is_some() {
            return key_file::read(call.input, &state, &present);
        }
        // What does not divide evenly may be one row's key of before a change of primary key.
        let width = if self.key.len().is_multiple_of(present.len()) {
            present.len()
        } else {
            self.key.len()
        };
        Ok(self.key.chunks(width.max(1)).map(<[String]>::to_vec).collect())
    }
}

fn listed(keys: impl ExactSizeIterator<Item = String>) -> String {
    let (count, shown) = (keys.len(), Vec::from_iter(keys.take(MOST_LISTED)).join("; "));
    match count {
        1 => format!("the key {shown}"),
        ..=MOST_LISTED => format!("the keys {shown}"),
        _ => format!("the keys {shown} and {} more", count - MOST_LISTED),
    }
}

fn counts(plan: &Plan) -> [(&'static str, u64); 6] {
    let former = (plan.keys.named.len() + plan.keys.moved.len()) as u64 - plan.asked;
    [
        ("keys", plan.asked),
        ("keys_found", plan.found()),
        ("former_keys", former),
        ("versions", plan.versions),
        ("changes", plan.past.changes),
        ("dead_letters", plan.letters.len() as u64),
    ]
}

fn described(stage: &str, plan: &Plan) -> Vec<(&'static str, Field)> {
    let heading = [("erase", stage.into()), ("tables", Field::list(plan.names()))];
    heading.into_iter().chain(counts(plan).map(|(name, count)| (name, count.into()))).collect()
}

impl Purge {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let catalog = node.catalog();
        let (mut families, mut actions) = (Vec::new(), Vec::new());
        for state in self.tables.select_or_dropped(&catalog)? {
            let (name, secrets) = (state.table.name(), secrets_of(&node.config, &state));
            if secrets.is_empty() {
                ensure!(
                    !self.tables.spells(&state),
                    "{name} has no column in `exclude` or `hash`\nhint: name them under [tables.\"{name}\"], \
                     and restart `zipper run` if it is running"
                );
                continue;
            }
            let family = catalog.family(&state);
            purger::check(&node.config, &catalog, &family)?;
            let own = state
                .secrecy()
                .configured(&node.config.tables.get(name).cloned().unwrap_or_default());
            call.out.card(&[
                ("purge", "plan".into()),
                ("tables", Field::list(names(&family))),
                ("excluded", Field::list(&own.excluded)),
                ("hashed", Field::list(&own.hashed)),
            ])?;
            actions.push(cleaning(PURGE, &family));
            families.extend(family);
        }
        ensure!(
            !actions.is_empty(),
            "no table has a column in `exclude` or `hash`\nhint: name them in its section"
        );
        let which = called(actions.iter().map(|action| action.table.as_str()));
        let question = format!(
            "Remove those columns' old values from every file of {which}? This cannot be undone."
        );
        if !call.confirm(&self.consent, question)? {
            return Ok(());
        }
        let detail = "the old values of excluded and hashed columns".into();
        let entry = Some(call.log_entry(PURGE, &self.consent, names(&families), detail, &[]));
        node.writer()?.operate(Operation { actions, entry })?;
        let places = clean(call, PURGE)?;
        let mut out_of_reach = out_of_reach(call, &families);
        if catalog.progress.dead_letters > 0 {
            out_of_reach.push("dead letters that cannot be decoded".into());
        }
        let heading = vec![("purge", "receipt".into()), ("tables", Field::list(names(&families)))];
        receipt(call, heading, places, out_of_reach)?;
        call.out.say(format!("Purged {which}."))
    }
}

fn clean(call: &mut Call, what: &str) -> Result<Vec<String>> {
    let (instance, (sender, reports)) = (call.instance, crossbeam_channel::unbounded());
    let cleaned = std::thread::scope(|scope| {
        let cleaning =
            scope.spawn(move || instance.clean(&|doing| _ = sender.send(doing.to_owned())));
        // It goes on if whoever asked has left.
        reports.iter().for_each(|doing| _ = call.out.note(doing));
        cleaning.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    cleaned.map_err(|error| {
        anyhow!(
            "zipper shows those values no more, but the {what} is unfinished: {error:#}\nhint: once that \
             is mended, `zipper run` or any command that writes finishes it; `zipper status` tells"
        )
    })
}

fn out_of_reach(call: &Call, family: &[Arc<TableState>]) -> Vec<String> {
    let config = &call.instance.node.config;
    let urls = [&config.backup.url, &config.export.url];
    let has_store = |scheme| urls.into_iter().flatten().any(|url| url.starts_with(scheme));
    let mut reverts = family.iter().flat_map(|state| &state.table.reverts);
    let places = [
        ("the source's topics and files", true),
        ("one-off exports and other copies", true),
        ("a bucket's old object versions", has_store("s3")),
        ("snapshots of HDFS", has_store("hdfs:")),
        ("any backup, until backup.url is set", config.backup.url.is_none()),
        ("the conditions of reverts", reverts.any(|it| it.revert.condition.is_some())),
    ];
    places.into_iter().filter(|(_, applies)| *applies).map(|(place, _)| place.into()).collect()
}

fn receipt(
    call: &mut Call,
    mut fields: Vec<(&'static str, Field)>,
    mut cleaned: Vec<String>,
    mut out_of_reach: Vec<String>,
) -> Result<()> {
    if let Some(Tenure { roster, .. }) = call.instance.tenure.get().map(Arc::as_ref) {
        let done = roster.cleaned.lock().clone();
        let away = roster.standbys().into_iter().map(|it| it.node).filter(|it| !done.contains(it));
        let away = String::from_iter(away.map(|it| format!("the node {it}, and ")));
        cleaned.extend(done.iter().map(|it| format!("the data directory of the node {it}")));
        out_of_reach.push(format!("{away}any node that is down, until it returns"));
    }
    fields.extend([
        ("cleaned", cleaned.join("; ").into()),
        ("not_reached", out_of_reach.join("; ").into()),
    ]);
    call.out.card(&fields)
}
