//! `zipper revert` and `zipper repair`, which select changes in one way.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::out::Field;
use super::plans::{Plan, called, either_way};
use super::tables::Tables;
use super::{Call, Consent};
use crate::catalog::TableState;
use crate::catalog::lineage::same_name;
use crate::model::key;
use crate::model::time::Moment;
use crate::ops::repair::{self, Tally};
use crate::ops::revert::{NOTHING, Selected, Selection};
use crate::progress::{Ticker, counted};
use crate::proto::{Action, Operation, TransactionId, action};
use crate::read::View;
use crate::read::hits::Outlook;
use crate::read::plan::Effect;
use crate::sorter::Sorter;
use crate::zip::condition::Condition;
use crate::zip::entry::Half;
use crate::zip::fold::Findings;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Meant {
    #[command(flatten)]
    pub tables: Tables,
    /// As `zipper changes --by transaction` names it; may be several
    #[arg(long, value_name = "ID", num_args = 1.., value_delimiter = ',', value_parser = transaction)]
    pub transaction: Vec<String>,
    /// From the start of this date, or from this instant
    #[arg(long, value_name = "T", required_unless_present = "transaction")]
    pub from: Option<Moment>,
    /// To the end of this date, or to this instant
    #[arg(long, value_name = "T", required_unless_present = "transaction")]
    pub to: Option<Moment>,
    /// Only what updates did to this column; may be repeated
    #[arg(long, value_name = "COLUMN")]
    pub column: Vec<String>,
    /// Only the changes to rows that meet this, before or after
    #[arg(long = "where", value_name = "CONDITION")]
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Revert {
    #[command(flatten)]
    pub meant: Meant,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Repair {
    #[command(flatten)]
    pub meant: Meant,
    /// Never set this column, as it is generated or zipper lacks its values; may be repeated
    #[arg(long, value_name = "COLUMN")]
    pub leave_out: Vec<String>,
}

fn transaction(text: &str) -> Result<String, String> {
    text.parse::<TransactionId>().map(|_| text.trim().into())
}

impl Meant {
    fn find<'v>(&'v self, call: &mut Call, view: &'v View) -> Result<Selected<'v>> {
        let (node, is_named) = (&call.instance.node, !self.transaction.is_empty());
        ensure!(
            is_named || self.tables.all || !self.tables.is_every(),
            "a span needs its tables\nhint: name them, or add --all"
        );
        let ids = self
            .transaction
            .iter()
            .map(|text| Ok((text.parse().map_err(|it: String| anyhow!(it))?, &**text)));
        let selection = Selection {
            tables: self.tables.select_stored(view.catalog)?,
            is_every_table: is_named && self.tables.is_every(),
            transactions: ids.collect::<Result<_>>()?,
            from: self.from,
            to: self.to,
            columns: &self.column,
            condition: self.condition.as_ref(),
        };
        selection.find(view, (&node.dir.tmp(), node.config.memory), &mut |text| {
            drop(call.out.note(text))
        })
    }

    fn describe(&self) -> String {
        let mut text = match (&self.transaction[..], self.from.zip(self.to)) {
            ([], Some((from, to))) => format!("{from}..{to}"),
            (ids, _) => format!("transaction {}", ids.join(", ")),
        };
        if !self.column.is_empty() {
            text = format!("what {text} did to {}", self.column.join(", "));
        }
        text.extend(self.condition.as_ref().map(|condition| format!(" where {condition}")));
        text
    }
}

/// What the selected changes did to one table.
#[derive(Default)]
struct Toll {
    effect: Effect,
    changes: u64,
    new_changes: u64,
    rows: u64,
    changed_afterwards: u64,
}

/// Counts each table's toll, and keeps the rows that a person should look at.
struct Survey<'v> {
    view: &'v View<'v>,
    tolls: BTreeMap<&'v str, Toll>,
    listed: Sorter,
    /// The changes of key that have taken a row away, each with its table, and that have brought one back.
    departures: HashMap<Half, &'v str>,
    returns: HashSet<Half>,
    ticker: Ticker,
}

impl<'v> Survey<'v> {
    fn new(call: &Call, view: &'v View) -> Self {
        let listed =
            Sorter::new(&call.instance.node.dir.tmp(), call.instance.node.config.memory / 8);
        let (departures, returns) = Default::default();
        Survey {
            view,
            tolls: BTreeMap::new(),
            listed,
            departures,
            returns,
            ticker: Ticker::default(),
        }
    }

    fn add(
        &mut self,
        call: &mut Call,
        state: &'v TableState,
        key: &[u8],
        Findings { damage, .. }: &Findings,
    ) -> Result<()> {
        let (table, columns) = (&state.table, &state.writing().columns);
        let toll = self.tolls.entry(table.name()).or_default();
        toll.rows += u64::from(damage.changes > 0);
        toll.changes += damage.changes;
        toll.new_changes += damage.new_changes;
        if toll.rows.is_multiple_of(1024) && self.ticker.is_due() {
            call.out.note(format!(
                "planning: {} of {} so far",
                counted(toll.rows, "row"),
                table.name()
            ))?;
        }
        let restated = damage.restated.filter(|_| damage.is_in_source());
        let note = match restated {
            _ if damage.is_blind => {
                Some("its earlier values were never sent, so it stays as it is")
            }
            _ if damage.has_left => Some("it has left this key since, so it is not mended"),
            Some(_) => Some(
                "a snapshot or a load has stated it since, so it is wrong until MySQL is repaired",
            ),
            None => None,
        };
        self.returns.extend(damage.moved_back);
        // A former name's rows are listed under the one that they have now.
        if (damage.since.is_none() && note.is_none()) || state.renamed_away().is_some() {
            return Ok(());
        }
        toll.changed_afterwards += u64::from(damage.since.is_some());
        let (spot, changed) = damage.since.as_ref().map(|(spot, changed)| (spot, changed)).unzip();
        let changed = columns.shown.iter().filter(|&&id| changed.is_some_and(|it| it[id]));
        let by = spot.and_then(|spot| self.view.transaction(table, spot.transaction?.0));
        let fields = [
            ("table", table.name().into()),
            ("key", key::show(key).into()),
            ("changed_afterwards", Field::list(changed.map(|&id| &columns.all[id].name))),
            ("at", Field::time(spot.map(|spot| spot.time).or(restated))),
            ("by", by.into()),
            ("note", note.into()),
        ];
        let departure = spot.filter(|_| damage.has_left).and_then(|spot| spot.half);
        self.departures.extend(departure.map(|half| (half, table.name())));
        self.listed.push(table.name().as_bytes(), &serde_json::to_vec(&(departure, fields))?)
    }

    /// A row that has gone back to its key is as it should be.
    fn finish(&mut self) {
        for name in self.returns.iter().filter_map(|half| self.departures.get(half)) {
            self.tolls.entry(name).or_default().changed_afterwards -= 1;
        }
    }

    fn total(&self, count: fn(&Toll) -> u64) -> u64 {
        let is_present = |name: &&str| self.view.catalog.tables[*name].renamed_away().is_none();
        self.tolls
            .iter()
            .filter(|(name, _)| is_present(name) || self.tolls.len() == 1)
            .map(|(_, toll)| count(toll))
            .sum()
    }
}

impl Revert {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let _files = node.files.read_recursive();
        let (operation, which) = node.read(|view| self.plan(call, view))?;
        let what = self.meant.describe();
        if !call.confirm(&self.consent, format!("Revert {what} in {which}?"))? {
            return Ok(());
        }
        node.writer()?.operate(operation)?;
        call.out.say(format!(
            "Reverted {what} in {which}. `zipper undo` takes this back. MySQL is as it was: \
             `zipper repair` with the same selection prints the SQL for it."
        ))
    }

    fn plan(&self, call: &mut Call, view: &View) -> Result<(Operation, String)> {
        let selected = self.meant.find(call, view)?;
        let (edit, mut survey) = (selected.editor(), Survey::new(call, view));
        let (outlook, Selected { reverts, stamp, span, hits }) =
            (Outlook::new(view, &edit), selected);
        hits.visit(|state, keys| {
            let watching = outlook.watching(state, stamp.sequence);
            outlook
                .survey(&watching, keys, |key, findings| survey.add(call, state, key, &findings))?;
            if let Some(toll) = survey.tolls.get_mut(state.table.name()) {
                toll.effect.merge(outlook.effect(state, keys, span.from - 1)?);
            }
            Ok(())
        })?;
        survey.finish();
        let [changes, new_changes, rows, changed_afterwards] = [
            |it: &Toll| it.changes,
            |it: &Toll| it.new_changes,
            |it: &Toll| it.rows,
            |it: &Toll| it.changed_afterwards,
        ]
        .map(|count| survey.total(count));
        ensure!(!survey.tolls.is_empty(), NOTHING);
        // A dry run still shows the rows to look at.
        if new_changes == 0 && changes > 0 && self.consent.dry_run {
            call.out.note("note: all of that has been reverted already")?;
        } else if new_changes == 0 && changes > 0 {
            bail!(
                "all of that has been reverted already\nhint: `zipper log` shows when; `zipper repair` prints the SQL for MySQL"
            );
        }
        let which = called(survey.tolls.keys().copied());
        for (&name, toll) in &mut survey.tolls {
            let (state, effect) = (view.catalog.table(name)?, std::mem::take(&mut toll.effect));
            let mut counts = vec![("changes_reverted", toll.changes), ("rows_hit", toll.rows)];
            counts.extend(either_way(&effect));
            counts.push(("rows_changed_afterwards", toll.changed_afterwards));
            let plan = Plan {
                action: Action { table: name.into(), ..Action::default() },
                grain: state.table.spec.grain(),
                effect,
            };
            plan.print(call, Vec::new(), &counts)?;
            if state.reading().is_held() {
                call.out.note(format!(
                    "note: {name} is held, so some of this may show only after `zipper resume`"
                ))?;
            }
        }
        if changed_afterwards > 0 {
            call.out.say("Other transactions have changed these rows since, in what is reverted. Their changes stay:\n")?;
        }
        let mut is_listing = false;
        survey.listed.visit(|_, line| {
            let (departure, fields): (Option<Half>, Vec<_>) = serde_json::from_slice(line)?;
            if departure.is_some_and(|half| survey.returns.contains(&half)) {
                return Ok(());
            }
            is_listing = true;
            call.out.fields(&fields)
        })?;
        if is_listing {
            call.out.say("")?;
        }
        let counts = [
            ("changes_reverted", changes),
            ("rows_hit", rows),
            ("rows_changed_afterwards", changed_afterwards),
        ];
        let tables = survey.tolls.keys().map(|&name| name.into()).collect();
        let entry =
            Some(call.log_entry("revert", &self.consent, tables, self.meant.describe(), &counts));
        let actions =
            reverts.into_iter().map(|(name, it)| Action::on(name, action::Kind::Revert(it)));
        Ok((Operation { actions: actions.collect(), entry }, which))
    }
}

impl Repair {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        // The service derives cascades a little after their causes, and the script needs their rows.
        if call.instance.watch.is_some() && node.failure().is_none() {
            call.instance.settle()?;
        }
        let (files, tmp) = (node.files.read_recursive(), node.dir.tmp());
        node.read(|view| {
            let selected = self.meant.find(call, view)?;
            // Whoever reads the script may be slow.
            drop(files);
            let (edit, mut survey) = (selected.editor(), Survey::new(call, view));
            let (outlook, Selected { stamp, span, hits, .. }) =
                (Outlook::new(view, &edit), selected);
            let mut repair =
                repair::Repair::new(view.catalog, &self.leave_out, (&tmp, node.config.memory));
            hits.visit(|state, keys| {
                repair::Repair::check(state, span.from)?;
                outlook.survey(&outlook.watching(state, stamp.sequence), keys, |key, findings| {
                    survey.add(call, state, key, &findings)?;
                    repair.add(state, findings)
                })
            })?;
            ensure!(!survey.tolls.is_empty(), NOTHING);
            survey.finish();
            let is_known = |name: &&String| {
                let mut hit = survey.tolls.keys().map(|&table| &view.catalog.tables[table]);
                hit.any(|state| {
                    !state.writing().columns.named(name).is_empty()
                        || state.secrecy().names().any(|it| same_name(it, name))
                })
            };
            if let Some(name) = self.leave_out.iter().find(|name| !is_known(name)) {
                bail!("--leave-out: no table that was hit has a column {name}\nhint: `zipper names` lists them");
            }
            let tallies = repair.write(|line| call.out.script(line))?;
            self.summarise(call, &survey, &tallies)
        })
    }

    fn summarise(
        &self,
        call: &mut Call,
        survey: &Survey,
        tallies: &BTreeMap<String, Tally>,
    ) -> Result<()> {
        for (source, Tally { inserts, updates, deletes }) in tallies {
            let counts = [(inserts, "insert"), (updates, "update"), (deletes, "delete")];
            call.out.note(format!(
                "{source}: {}",
                counts.map(|(&count, noun)| counted(count, noun)).join(", ")
            ))?;
        }
        for name in survey.tolls.keys() {
            let excluded = survey.view.catalog.table(name)?.secrecy().excluded.join(", ");
            if !excluded.is_empty() {
                call.out.note(format!("warning: nothing is known of {excluded} in {name}, so whatever was done to that is not repaired"))?;
            }
        }
        let listed = survey.total(|toll| toll.changed_afterwards);
        if listed > 0 {
            let rows = counted(listed, "row");
            call.out.note(format!(
                "note: later changes to {rows} stay; `zipper revert --dry-run` lists them"
            ))?;
        }
        let is_secret =
            |&name: &&str| !survey.view.catalog.tables[name].secrecy().excluded.is_empty();
        let is_partial =
            listed > 0 || !self.leave_out.is_empty() || survey.tolls.keys().any(is_secret);
        call.out.note(match tallies.is_empty() {
            true if is_partial => "There is nothing to repair, apart from what is left out.",
            true => "There is nothing to repair: as far as its changes have arrived, MySQL has none of the bad values.",
            false => "Run this with `mysql < FILE`. It is one transaction, and prints the rows that it leaves alone.",
        })
    }
}
