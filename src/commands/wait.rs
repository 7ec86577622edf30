//! `zipper wait`: one look at whether a day is ready. The command line repeats it.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Call;
use super::tables::{Tables, required};
use crate::catalog::{Catalog, TableState};
use crate::config::Period;
use crate::error::NotYet;
use crate::model::time::{Day, Moment, Utc};
use crate::progress::counted;
use crate::service::Instance;
use crate::service::watermark::{Letters, Partitions, awaits_verdict};
use crate::source::kafka::{self, PartitionView, Watch};
use crate::zip::visibility::open_hold;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Wait {
    /// The day, in each table's time zone
    #[arg(long, value_name = "DATE")]
    pub day: Moment,
    #[command(flatten)]
    pub tables: Tables,
    /// How long to wait; 0s looks once
    #[arg(long, value_name = "PERIOD", default_value = "2h")]
    pub timeout: Period,
    /// Also wait until the scheduled export holds the day
    #[arg(long)]
    #[serde(default)]
    pub published: bool,
}

impl Wait {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let Moment::Day(day) = self.day else {
            bail!(
                "--day takes a date, and {} is an instant\nhint: write it as 2024-03-02",
                self.day
            )
        };
        let instance = call.instance;
        let live = instance.watch.as_ref().map(Watch::view);
        let (catalog, letters) = instance
            .node
            .read(|view| Ok((view.catalog.clone(), Letters::read(&instance.node.config, view)?)))?;
        let states = self.tables.select(&catalog)?;
        for state @ TableState { table, .. } in &states {
            let (name, zone) = (table.name(), &state.reading().zone);
            if let Some(doubt) =
                catalog.doubts(state).first().filter(|it| it.since <= zone.end_of(day))
            {
                let (since, hint) = (zone.show(doubt.since), doubt.hint(name));
                let why =
                    format!("{name} has been in doubt since {since}: {}\n{hint}", doubt.cause);
                // The service is about to heal it.
                let is_healed =
                    live.is_some() && instance.node.config.mysql.is_some() && doubt.is_healable();
                return Err(if is_healed { NotYet(why).into() } else { anyhow::Error::msg(why) });
            }
            if let Some(hold) = open_hold(table) {
                bail!(
                    "{name} is held at {} after a rewind\nhint: `zipper resume` or `zipper undo` \
                     ends the hold",
                    Utc(hold.to)
                );
            }
            let parked = letters.of(&catalog, table);
            ensure!(
                parked == 0,
                "{name} may lack the changes in {}\nhint: `zipper dead-letters list` shows them; \
                 mend the cause and `retry` them",
                counted(parked, "dead letter")
            );
        }
        let mut rows = Vec::new();
        for state in states {
            let name = state.table.name();
            // Asked first, as it fails at once for a table that is not published.
            let published = self.published.then(|| instance.published_through(name)).transpose()?;
            let complete = instance.complete_through(&catalog, &state.table);
            let Some(complete) = complete.filter(|&complete| complete >= day) else {
                let why = obstacle(instance, live.as_ref(), &catalog, state, day);
                bail!(NotYet(format!("{day} is not complete in {name}: {why}")));
            };
            if published.is_some_and(|published| published < Some(day)) {
                let why = export_obstacle(instance, name);
                bail!(NotYet(format!("{day} is complete in {name}, but not published: {why}")));
            }
            rows.push([("table", name.into()), ("complete_through", complete.to_string().into())]);
        }
        rows.iter().try_for_each(|row| call.out.fields(row))
    }
}

fn export_obstacle(instance: &Instance, table: &str) -> String {
    if instance.watch.is_none() {
        return "`zipper run` is not running\nhint: start it; it publishes the export".into();
    }
    let status = instance.export_status().into_iter().find(|status| status.table == table);
    status.and_then(|status| status.problem).unwrap_or("the export is on its way".into())
}

fn obstacle(
    instance: &Instance,
    live: Option<&kafka::View>,
    catalog: &Catalog,
    state: &TableState,
    day: Day,
) -> String {
    let (table, end) = (&state.table, state.reading().zone.end_of(day));
    if table.partitions.is_empty() {
        let newest = Utc(catalog.counters(table).newest.unwrap_or_default());
        return format!(
            "only files have fed it, and they reach {newest}\nhint: `zipper load` the day's extract"
        );
    }
    let Some(live) = live else {
        return "`zipper run` is not running\nhint: start it; it decides when a day is complete"
            .into();
    };
    let partitions = Partitions::new(&instance.node.config.completeness, live, catalog);
    let is_behind = |partition: &PartitionView| partition.lag != Some(0);
    // The proof of life may be among the unread records. If none is, its lack outlasts the others.
    let mut reaches = [Some(partitions.read_to(table)), partitions.alive_to(table)];
    if live.problem.is_none() && !live.partitions.iter().any(is_behind) {
        reaches.reverse();
    }
    match reaches.into_iter().flatten().find(|(reach, _)| *reach <= Some(end)) {
        Some((_, why)) => why,
        _ if awaits_verdict(table, end) => {
            "a snapshot has yet to close the keys that it lacks\nhint: `zipper status` says if it needs a decision".into()
        }
        _ => (live.partitions.iter().find_map(PartitionView::problem))
            .unwrap_or("the topics that may hold its schema changes are still being read".into()),
    }
}
