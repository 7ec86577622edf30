//! `zipper undo`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::plans::{Plan, called, either_way, going_back, going_on, operation, plan};
use super::redefine::{describe, report_progress};
use super::tables::Tables;
use super::{Call, Consent};
use crate::catalog::Catalog;
use crate::catalog::operations::InForce;
use crate::catalog::settings::check_spec;
use crate::model::time::{Micros, Utc};
use crate::ops::rebuild::{Rebuilding, check_reach, rebuild};
use crate::ops::undrop::undrop;
use crate::proto::{Action, Settings, Spec, Stamp, Step, Table, action, step};
use crate::read::View;
use crate::read::changes::Scan;
use crate::read::hits::{Hits, Outlook};
use crate::read::plan::Effect;
use crate::zip::visibility::open_hold;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Undo {
    #[command(flatten)]
    pub tables: Tables,
    #[command(flatten)]
    pub consent: Consent,
}

type Counts = fn(&Effect) -> Vec<(&'static str, u64)>;

impl Undo {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let (_files, catalog) = (node.files.read_recursive(), node.catalog());
        let is_known = |name: &str| {
            catalog.tables.contains_key(name) || catalog.shelf.values().any(|it| it.name() == name)
        };
        let all = catalog.newest_operation(self.tables.matcher(is_known));
        let Some(&(_, newest)) = all.first() else {
            self.tables.select_stored(&catalog)?;
            bail!("there is no rewind or resume to undo, nor any revert, rebuild or drop");
        };
        let is_rewind = |step: &Step| matches!(step.kind, Some(step::Kind::Rewind(_)));
        let (command, counts): (_, Counts) = match newest {
            InForce::Step(step) if is_rewind(step) => ("rewind", going_on),
            InForce::Step(_) => ("resume", going_back),
            InForce::Revert(_) => ("revert", either_way),
            InForce::Rebuild(_) => ("rebuild", either_way),
            InForce::Drop(_) => ("drop", either_way),
        };
        let what = format!("the {command} of {}", Utc(newest.stamp().time));
        let tables = Vec::from_iter(all.iter().map(|&(table, _)| table));
        self.note_the_others(call, &catalog, &tables, newest.stamp())?;
        let plans = match newest {
            InForce::Rebuild(_) => return self.rebuild(call, &catalog, &all, &what),
            InForce::Drop(_) => return undo_drop(call, &tables, &what, &self.consent),
            InForce::Revert(_) => {
                node.read(|view| plan_revert(call, view, &all, newest.stamp()))?
            }
            InForce::Step(_) => {
                let acts = tables.iter().map(|&table| (table, action::Kind::Undo(true)));
                node.read(|view| plan(call, view, acts.collect()))?
            }
        };
        for plan in &plans {
            plan.print(call, vec![("undoes", what.as_str().into())], &counts(&plan.effect))?;
        }
        if !call.confirm(&self.consent, format!("Undo {what}?"))? {
            return Ok(());
        }
        node.writer()?.operate(operation(
            call,
            ("undo", what.clone()),
            &self.consent,
            &plans,
            counts,
        ))?;
        super::snapshots::review_offline(call)?;
        let catalog = node.catalog();
        let is_held = |table: &&Table| {
            catalog.table(table.name()).is_ok_and(|it| open_hold(&it.table).is_some())
        };
        let hold = match (newest, tables.iter().any(is_held)) {
            (_, true) => " The hold is in force.",
            (InForce::Step(_), _) => " Nothing of it is held.",
            _ => "",
        };
        call.out.say(format!("Took back {what}.{hold}"))
    }

    fn note_the_others(
        &self,
        call: &mut Call,
        catalog: &Catalog,
        tables: &[&Table],
        stamp: Stamp,
    ) -> Result<()> {
        let has_it = |table: &&Table| {
            table.reverts.iter().any(|it| it.stamp == stamp)
                || table.steps.iter().any(|it| it.stamp() == stamp)
        };
        let others = catalog.with_rows().map(|state| &state.table).filter(has_it);
        let mut others = others.filter(|it| tables.iter().all(|own| own.id != it.id)).peekable();
        if others.peek().is_none() {
            return Ok(());
        }
        call.out.note(format!("note: it stays in force for {}", called(others.map(Table::name))))
    }

    fn rebuild(
        &self,
        call: &mut Call,
        catalog: &Catalog,
        all: &[(&Table, InForce)],
        what: &str,
    ) -> Result<()> {
        let mut rebuildings = Vec::new();
        for &(table, operation) in all {
            let (InForce::Rebuild(rebuilt), state) = (operation, catalog.table(table.name())?)
            else {
                continue;
            };
            check_reach(state)?;
            check_config(call, &rebuilt.former)?;
            call.out.card(&[
                ("table", table.name().into()),
                ("undoes", what.into()),
                ("now", describe(&table.spec).into()),
                ("after", describe(&rebuilt.former).into()),
                ("changes", catalog.counters(table).changes().into()),
            ])?;
            let settings = Settings { spec: rebuilt.former.clone(), ..state.settings() };
            rebuildings.push(Rebuilding { settings, is_undo: true });
        }
        if !call.confirm(&self.consent, format!("Undo {what}? Ingestion waits meanwhile."))? {
            return Ok(());
        }
        let names = all.iter().map(|(table, _)| table.name().into()).collect();
        let entry = call.log_entry("undo", &self.consent, names, what.into(), &[]);
        rebuild(&call.instance.node, &rebuildings, entry, &mut report_progress(call))?;
        call.out.say(format!("Took back {what}."))
    }
}

fn check_config(call: &Call, spec: &Spec) -> Result<()> {
    if check_spec(&call.instance.node.config, spec, None).is_err() {
        bail!(
            "{} would have {} again, but the configuration says otherwise\nhint: nothing was \
             changed; change it there first, and stop `zipper run` if it is running",
            spec.name,
            describe(spec)
        );
    }
    Ok(())
}

fn plan_revert(
    call: &Call,
    view: &View,
    all: &[(&Table, InForce)],
    stamp: Stamp,
) -> Result<Vec<Plan>> {
    let node = &call.instance.node;
    let room = (&*node.dir.tmp(), node.config.memory);
    let (mut hits, mut plans, mut groups) =
        (Hits::new(view.catalog, room), BTreeMap::new(), Vec::new());
    for &(table, operation) in all {
        let InForce::Revert(reverted) = operation else { continue };
        let (action, grain) =
            (Action::on(table.name(), action::Kind::Unrevert(stamp)), table.spec.grain());
        plans.insert(table.name(), Plan { action, grain, effect: Effect::default() });
        // One pass over the deltas serves all that have the same span.
        if groups.last().is_none_or(|(revert, _)| *revert != &reverted.revert) {
            groups.push((&reverted.revert, Vec::new()));
        }
        let state = &**view.catalog.table(table.name())?;
        groups.last_mut().into_iter().for_each(|(_, states)| states.push(state));
    }
    for (revert, states) in &groups {
        Scan::new(view, states, room).selected(revert, &mut |found| hits.add(&found))?;
    }
    let edit = |table: &mut Table| {
        table
            .reverts
            .retain(|it| it.stamp != stamp || all.iter().all(|(own, _)| own.id != table.id))
    };
    let outlook = Outlook::new(view, &edit);
    hits.visit(|state, keys| {
        if let Some(plan) = plans.get_mut(state.table.name()) {
            plan.effect.merge(outlook.effect(state, keys, Micros::MIN)?);
        }
        Ok(())
    })?;
    Ok(plans.into_values().collect())
}

/// `tables` are on the shelf.
pub fn undo_drop(call: &mut Call, tables: &[&Table], what: &str, consent: &Consent) -> Result<()> {
    let catalog = call.instance.node.catalog();
    for table in tables {
        check_config(call, &table.spec)?;
        let namesake = catalog.tables.get(table.name());
        call.out.card(&[
            ("table", table.name().into()),
            ("undoes", what.into()),
            ("settings", describe(&table.spec).into()),
            ("changes", table.shelved.map(|it| it.counters.changes()).into()),
            (
                "changes_since",
                namesake.map_or(0, |it| catalog.counters(&it.table).changes()).into(),
            ),
        ])?;
    }
    if !call.confirm(consent, format!("Undo {what}?"))? {
        return Ok(());
    }
    let names = tables.iter().map(|table| table.name().into()).collect();
    let entry = call.log_entry("undo", consent, names, what.into(), &[]);
    undrop(&call.instance.node, tables, entry, &mut report_progress(call))?;
    call.out.say(format!("Took back {what}."))
}
