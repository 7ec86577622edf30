//! `zipper changes`: tables' changes, one by one, counted, or by transaction.

mod counts;
mod rows;
mod transactions;
mod wanted;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use self::counts::Counts;
use self::transactions::Transactions;
use self::wanted::Wanted;
use super::Call;
use super::out::Field;
use super::tables::{Tables, required};
use crate::catalog::TableState;
use crate::deltas::Segments;
use crate::error::is_damage;
use crate::ingest::Exclusions;
use crate::model::time::{Micros, Moment, SECOND, Utc};
use crate::progress::{Ticker, counted};
use crate::proto::{TableEvent, TimeSpan};
use crate::read::changes::{Found, Scan, Visit};
use crate::read::{View, key_prefixes};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Changes {
    #[command(flatten)]
    pub tables: Tables,
    /// From the start of this date, or from this instant
    #[arg(long, value_name = "T")]
    pub from: Option<Moment>,
    /// To the end of this date, or to this instant
    #[arg(long, value_name = "T")]
    pub to: Option<Moment>,
    /// Count the changes, and the columns that they hit
    #[arg(long)]
    pub by: Option<Bucket>,
    /// One key's changes; give it once for each key column
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub key: Vec<String>,
    /// Only this many transactions, the largest first
    #[arg(long, value_name = "N", requires = "by", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub largest: Option<u16>,
    /// Show this many of each one's rows, before and after
    #[arg(long, value_name = "N", requires = "largest", value_parser = clap::value_parser!(u16).range(..=100))]
    pub samples: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bucket {
    Minute,
    Hour,
    Day,
    Transaction,
}

impl Changes {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        ensure!(
            self.largest.is_none() || self.by == Some(Bucket::Transaction),
            "--largest goes with --by transaction"
        );
        let node = &call.instance.node;
        // It takes no lock on the files, so that a slow reader does not hold up pruning.
        node.read(|view| {
            let (states, tmp) = (self.tables.select(view.catalog)?, node.dir.tmp());
            let limits = states
                .iter()
                .map(|state| self.limits(call, view, state))
                .collect::<Result<Vec<_>>>()?;
            let times =
                limits.iter().map(|it| it.0).reduce(TimeSpan::with).unwrap_or(TimeSpan::ALL);
            let key_prefix = match &limits[..] {
                [(_, prefixes)] if prefixes.len() == 1 => &prefixes[0].clone()[..],
                _ => &[],
            };
            let scan =
                Scan { times, key_prefix, ..Scan::new(view, &states, (&tmp, node.config.memory)) };
            let shows_sql = Exclusions::new(&node.config, view.catalog).allow_sql();
            let printed = self.print(call, &Wanted { scan, limits, shows_sql });
            if printed.as_ref().is_err_and(is_damage) {
                let _pruned = node.files.read_recursive();
                let oldest = |segments: &Segments| segments.all().next().map(|it| it.first);
                ensure!(
                    oldest(&node.segments().0) == oldest(view.segments),
                    "the oldest deltas were pruned while they were being read\nhint: run it again"
                );
            }
            printed
        })
    }

    fn limits(
        &self,
        call: &mut Call,
        view: &View,
        state: &TableState,
    ) -> Result<(TimeSpan, Vec<Vec<u8>>)> {
        let (name, lineage) = (state.table.name(), state.lineage());
        let mut span = TimeSpan::between(self.from, self.to, &state.writing().zone)?;
        if let Some(horizon) = state.table.horizon.filter(|&horizon| horizon > span.from) {
            span.from = horizon;
            call.out.note(format!("note: {name} keeps no changes before {}", Utc(horizon)))?;
        }
        if let Some(thinned) = state.table.thinned.filter(|&thinned| thinned >= span.from) {
            call.out.note(format!(
                "note: the changes up to {} have been thinned in {name}",
                Utc(thinned)
            ))?;
        }
        for link in lineage.former_names() {
            let TableEvent { time, source, .. } = &lineage.event(link.giver).event;
            if *time >= span.from {
                call.out.note(format!(
                    "note: the changes of {name} up to {} are under its name then, {source}",
                    Utc(*time)
                ))?;
            }
        }
        Ok((span, key_prefixes(view, state, &self.key)?))
    }

    fn print(&self, call: &mut Call, wanted: &Wanted) -> Result<()> {
        let states = wanted.scan.tables;
        let print = |call: &mut Call, table: usize, mut fields: Vec<(&str, Field)>| {
            if !self.tables.is_one(states) {
                fields.insert(0, ("table", states[table].table.name().into()));
            }
            call.out.fields(&fields)
        };
        let Some(by) = self.by else {
            return wanted.each(wanted.scan, &mut |found| {
                print(call, found.table, rows::fields(wanted, &found)?)
            });
        };
        let (mut seen, mut ticker) = (0, Ticker::default());
        let mut count = |add: &mut Visit| {
            wanted.each(wanted.scan, &mut |found| {
                seen += 1;
                if seen % 4096 == 0 && ticker.is_due() {
                    call.out.note(format!("counting: {} so far", counted(seen, "change")))?;
                }
                add(found)
            })
        };
        if by == Bucket::Transaction {
            let mut transactions = Transactions::new(wanted);
            count(&mut |found| transactions.add(&found))?;
            return transactions.print(call, self.largest, self.samples);
        }
        let mut buckets: BTreeMap<(Micros, usize), Counts> = BTreeMap::new();
        count(&mut |found| {
            let counts = buckets.entry((by.start(&found), found.table)).or_default();
            counts.add(found.op(), found.time, found.columns_hit()?, found.is_reverted());
            Ok(())
        })?;
        buckets.iter().try_for_each(|(&(start, table), counts)| {
            let mut fields = vec![("time", Field::time(start))];
            fields.extend(counts.fields(states[table].writing()));
            print(call, table, fields)
        })
    }
}

impl Bucket {
    fn start(self, &Found { time, table_view, .. }: &Found) -> Micros {
        match self {
            Bucket::Minute => time - time.rem_euclid(60 * SECOND),
            Bucket::Hour => time - time.rem_euclid(3600 * SECOND),
            _ => table_view.zone.start_of(table_view.zone.day_of(time)),
        }
    }
}
