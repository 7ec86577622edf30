//! Builds a table again from its changes, with another key, grain or zone.
//!
//! The table is dropped and its changes and operations are logged again, all in one commit.
//! A later replay therefore needs nothing from before the rebuild.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};

use super::rehearsal::{Difference, Outcome, rehearse};
use crate::catalog::TableState;
use crate::catalog::lineage::Lineage;
use crate::catalog::settings::{SOURCE_COLUMN, same_name};
use crate::decode::{RowChange, Shape};
use crate::deltas::{FrameBuilder, Sealed, logged};
use crate::engine::{Node, Spool};
use crate::ingest::{Exclusions, RowEncoder};
use crate::model::cell::{Cell, Cells};
use crate::model::change::{Change, Op};
use crate::model::key;
use crate::model::time::{Micros, Utc, Zone};
use crate::model::transaction::Marks;
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::table_event::Kind;
use crate::proto::{
    Action, Counters, Dismissal, Frame, Layout, LogEntry, Operation, Origin, Settings,
    SnapshotVerdict, Spec, Step, Table, action, origin, step,
};
use crate::read::View;
use crate::read::frames::{Frames, NO_OFFSET};
use crate::zip::condition::Condition;
use crate::zip::table_view::TableView;

/// Why a table cannot be rebuilt, and the way on that loses nothing.
pub fn refusal(table: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{cause}\nhint: nothing was changed. To keep {table} as it is and go on in a new table, \
         rename its section to [tables.\"{table}_2\"], or add that. Give it the new settings, any \
         `exclude`, and `sources = '{}'` unless it has `sources`. Then restart, `zipper \
         dead-letters retry`, and take a new snapshot",
        regex::escape(table)
    )
}

pub fn check_reach(state: &TableState) -> Result<()> {
    let (name, Some(thinned)) = (state.table.name(), state.table.thinned) else { return Ok(()) };
    let thinned = Utc(thinned);
    let cause =
        format!("the changes of {name} up to {thinned} have been thinned, so it cannot be rebuilt");
    Err(refusal(name, cause))
}

pub struct Rebuilding {
    pub settings: Settings,
    /// The settings are those from before its last rebuild.
    pub is_undo: bool,
}

/// Refuses a new key under which the table would not read the same at every instant.
pub fn check_history(
    node: &Node,
    view: &View,
    Rebuilding { settings, is_undo }: &Rebuilding,
) -> Result<()> {
    let name = &settings.spec.name;
    let table = &view.catalog.table(name)?.table;
    // Their rewinds know its changes by the order of arrival, which a rebuild starts afresh.
    let has_rewound_it = |heir: &&Arc<TableState>| {
        let Lineage { members, links, .. } = heir.lineage();
        let mut pasts = links.iter().filter(|link| link.carries_past);
        !heir.table.steps.is_empty() && pasts.any(|link| members[link.giver.member].id == table.id)
    };
    if let Some(heir) =
        view.catalog.tables.values().filter(|it| it.table.id != table.id).find(has_rewound_it)
    {
        let heir = heir.table.name();
        bail!(
            "{heir} carries the past of {name}, and has been rewound\nhint: nothing was changed; rebuild {heir} instead"
        );
    }
    let TableView { columns, zone, .. } = view.catalog.table(name)?.writing();
    for condition in table.reverts.iter().filter_map(|it| it.revert.condition.as_ref()) {
        let bound = condition
            .parse::<Condition>()
            .and_then(|it| it.bind_loosely(columns, |name| columns.find_shown(name), zone));
        bound.map_err(|_| refusal(name, format!("a revert of {name} goes by a column that is now excluded, whose values a rebuild would drop")))?;
    }
    let (old, new) = (&table.spec, &settings.spec);
    let is_plain_now = |name: &String| {
        (0..new.key.len()).any(|part| same_name(&new.key[part], name) && !new.is_hashed(part))
    };
    if let Some(part) =
        (0..old.key.len()).find(|&it| old.is_hashed(it) && is_plain_now(&old.key[it]))
    {
        bail!(refusal(name, format!("{name} has only the digests of {}", old.key[part])));
    }
    ensure!(
        old.hashed == new.hashed || old.key != new.key || table.later_keys().is_empty(),
        refusal(
            name,
            format!("{name} has had several primary keys, so the first cannot be hashed")
        )
    );
    if (&old.key, &old.hashed) == (&new.key, &new.hashed) || *is_undo {
        return Ok(());
    }
    let is_kin = |other: &&Arc<TableState>| {
        let kin = other.lineage().members;
        kin.len() > 1 && kin.iter().any(|member| member.id == table.id)
    };
    ensure!(
        !view.catalog.tables.values().any(|other| is_kin(&other)),
        refusal(
            name,
            format!(
                "{name} shares rows with another name through a RENAME TABLE, so it must keep its key"
            )
        )
    );
    if old.key == new.key {
        return Ok(());
    }
    // Another zone moves the loaded rows on purpose, and another grain only reads differently.
    let Spec { key, key_types, hashed, .. } = settings.spec.clone();
    let spec = Spec { key, key_types, hashed, ..table.spec.clone() };
    let mut frames = Spool::new(&node.dir.tmp())?;
    replace(node, view, &Settings { spec, ..settings.clone() }, &mut frames, &mut |_, _| ())?;
    let Outcome { lost, gained } = rehearse(node, view, table, frames)?;
    let may_gain = parts_rows(table, &view.catalog.counters(table), &settings.spec.key);
    let harm = match (lost, gained.filter(|_| !may_gain)) {
        (Some(Difference { key, time }), _) => {
            format!("lose the row that {key} had at {}", Utc(time))
        }
        (_, Some(Difference { key, time })) => format!(
            "still show {key} at {}, as the change that replaced that row does not name it",
            Utc(time)
        ),
        (None, None) => return Ok(()),
    };
    bail!(refusal(name, format!("keyed by {}, {name} would {harm}", settings.spec.key.join(","))))
}

/// Whether the key is being widened because it took several rows for one, which then come apart.
fn parts_rows(table: &Table, counters: &Counters, new: &[String]) -> bool {
    let Spec { key: old, source_key, .. } = &table.spec;
    let has = |key: &[String], part: &String| key.iter().any(|own| same_name(own, part));
    // A load is refused if it repeats a key.
    let was_unique = counters.loaded_rows > 0
        || (!source_key.is_empty() && source_key.iter().all(|part| has(old, part)));
    let adds_only_shard = new.iter().all(|part| has(old, part) || part == SOURCE_COLUMN);
    old.iter().all(|part| has(new, part)) && (adds_only_shard || !was_unique)
}

/// All in one commit. `progress` gets a table's name and how many changes are done.
pub fn rebuild(
    node: &Node,
    all: &[Rebuilding],
    entry: LogEntry,
    progress: &mut dyn FnMut(&str, u64),
) -> Result<()> {
    let _files = node.files.read_recursive();
    let (mut writer, mut spool, mut records) =
        (node.writer()?, Spool::new(&node.dir.tmp())?, Vec::new());
    node.read(|view| {
        for rebuilding @ Rebuilding { settings, is_undo } in all {
            check_history(node, view, rebuilding)?;
            replace(node, view, settings, &mut spool, progress)?;
            let table = &view.catalog.table(&settings.spec.name)?.table;
            let record =
                |former: &Spec| Action::on(table.name(), action::Kind::Rebuilt(former.clone()));
            let kept =
                &table.rebuilds[..table.rebuilds.len().saturating_sub(usize::from(*is_undo))];
            records.extend(
                kept.iter().map(|it| Action { first: Some(it.stamp), ..record(&it.former) }),
            );
            records.extend((!is_undo).then(|| record(&table.spec)));
        }
        Ok(())
    })?;
    spool.push(operation(Vec::new(), records, Some(entry))?)?;
    writer.commit_together(spool)
}

pub(super) fn operation(
    tables: Vec<Settings>,
    actions: Vec<Action>,
    entry: Option<LogEntry>,
) -> Result<Sealed> {
    let operation = Some(Operation { actions, entry });
    Sealed::new(Frame { tables, operation, ..Frame::default() }, Vec::new())
}

/// Adds the frames that drop the table and build it again.
fn replace(
    node: &Node,
    view: &View,
    settings: &Settings,
    spool: &mut Spool,
    progress: &mut dyn FnMut(&str, u64),
) -> Result<()> {
    let (name, state) = (&settings.spec.name, view.catalog.table(&settings.spec.name)?);
    spool.push(operation(Vec::new(), vec![Action::on(name, action::Kind::Drop(true))], None)?)?;
    let keep_id = Action::on(name, action::Kind::KeepId(state.table.lasting_id()));
    spool.push(operation(vec![settings_at(state, settings, 0)], vec![keep_id], None)?)?;
    relog(node, view, (state, settings), spool, progress)
}

/// With the `ignore` of that time: today's would merge versions that were opened before it.
fn settings_at(state: &TableState, settings: &Settings, serial: u64) -> Settings {
    let mut settings = settings.clone();
    if let Some(then) = state.table.option_history.iter().rfind(|since| since.serial <= serial) {
        settings.options.ignore.clone_from(&then.options.ignore);
    }
    settings
}

/// Adds frames with all that has happened to a table, for whichever will have its name by then.
pub(super) fn relog(
    node: &Node,
    view: &View,
    (state, settings): (&TableState, &Settings),
    spool: &mut Spool,
    progress: &mut dyn FnMut(&str, u64),
) -> Result<()> {
    let (name, View { catalog, segments, .. }) = (&settings.spec.name, view);
    check_reach(state)?;
    let zone = Zone::named(&settings.spec.time_zone)?;
    let keeps_sql = Exclusions::new(&node.config, catalog).allow_sql();
    let rewriter = Rewriter { view, state, settings, zone, keeps_sql };
    let act = |kind| Action::on(name, kind);
    let redo = |step: &Step| {
        let action = step.kind.clone().map(|kind| match kind {
            step::Kind::Rewind(rewind) => act(action::Kind::Rewind(rewind)),
            step::Kind::Resume(resume) => act(action::Kind::Resume(resume)),
        });
        let action = action.map(|action| Action { first: Some(step.stamp()), ..action });
        operation(vec![settings_at(state, settings, step.serial)], Vec::from_iter(action), None)
    };

    let mut steps = state.table.steps.iter().peekable();
    let mut changes = 0;
    let (table, tmp, memory) = (&state.table, &node.dir.tmp(), node.config.memory);
    let all =
        Frames { view, table, times: (Micros::MIN, Micros::MAX), key_prefix: &[], tmp, memory };
    all.each(&mut |frame, first_serial| {
        while let Some(step) = steps.next_if(|step| step.serial <= first_serial) {
            spool.push(redo(step)?)?;
        }
        let rewritten = rewriter.rewrite(frame, first_serial, &mut changes)?;
        progress(name, changes);
        spool.push(rewritten)
    })?;
    // Only what was forgotten may be missing, and the repeats, as the timelines never held them.
    let (counters, forgotten) = (catalog.counters(table), catalog.progress.forgotten_in(name));
    let repeats =
        if table.expired().is_some() || forgotten.is_some() { counters.repeats } else { 0 };
    let may_lack = repeats + forgotten.map_or(0, |it| it.changes);
    ensure!(
        changes + may_lack >= counters.changes() || table.horizon.is_some(),
        segments.missing(table.created)
    );
    if changes == 0 && state.is_fed() {
        spool.push(blanks(table, settings)?)?;
    }
    steps.try_for_each(|step| spool.push(redo(step)?))?;
    let verdicts =
        state.table.tombstones.iter().filter(|noted| noted.verdict() != Verdict::Unreviewed);
    let verdicts = verdicts.filter_map(|noted| {
        Some(act(action::Kind::Snapshot(SnapshotVerdict {
            position: noted.event.position?,
            kind: noted.verdict?,
            source: noted.event.source.clone(),
            replaces: noted.replaces,
        })))
    });
    let warnings = table.warnings.iter().map(|warning| act(action::Kind::Warn(warning.clone())));
    let doubts = table.doubts.iter().map(|noted| action::Kind::Doubt(noted.event.clone()));
    let dismissal = Dismissal { ids: table.dismissed.clone(), ..Dismissal::default() };
    let rest = doubts.chain(table.loading.iter().cloned().map(action::Kind::Loading));
    let rest = rest.chain((!dismissal.ids.is_empty()).then_some(action::Kind::Dismiss(dismissal)));
    let rest = rest.chain(table.horizon.map(action::Kind::Horizon));
    let reverts = table
        .reverts
        .iter()
        .map(|it| Action { first: Some(it.stamp), ..act(action::Kind::Revert(it.revert.clone())) });
    let actions = verdicts.chain(warnings).chain(rest.map(act)).chain(reverts).collect();
    spool.push(operation(vec![settings.clone()], actions, None)?)
}

/// A table is made by its changes, so one that has lost them all is given a blank in each layout.
fn blanks(table: &Table, settings: &Settings) -> Result<Sealed> {
    let mut builder = FrameBuilder::default();
    let origin = builder.origin(&Origin {
        kind: origin::Kind::Load.into(),
        topic: String::new(),
        partition: -1,
    });
    for seen in &table.layouts {
        let feed = builder.feed(settings, Layout { key: None, ..seen.layout.clone() });
        let (op, time, row) = (Op::Snapshot, seen.oldest, Cells(&[]));
        let blank = Change { op, time, position: None, transaction: &[], row, before: None };
        builder.change(feed, origin, NO_OFFSET, &[], &blank);
    }
    builder.seal()
}

struct Rewriter<'a> {
    view: &'a View<'a>,
    state: &'a TableState,
    settings: &'a Settings,
    zone: Zone,
    keeps_sql: bool,
}

impl Rewriter<'_> {
    /// The frame's part for this table, keyed afresh.
    fn rewrite(&self, frame: &Frame, serial: u64, count: &mut u64) -> Result<Sealed> {
        let settings = &settings_at(self.state, self.settings, serial);
        let name = &settings.spec.name;
        let is_ours = |table: u32| frame.tables[table as usize].spec.name == *name;
        let (old, new) = (&self.state.table.spec, &settings.spec);
        let keeps_key = (&old.key, &old.hashed) == (&new.key, &new.hashed);
        let mut builder = FrameBuilder::default();
        builder.frame.origins.clone_from(&frame.origins);
        let mut encoders = Vec::new();
        for feed in &frame.feeds {
            let key = feed.layout.key.clone().filter(|_| keeps_key);
            let shape = Shape { layout: Layout { key, ..feed.layout.clone() }, key: Vec::new() };
            let columns = Some(&self.state.writing().columns);
            encoders.push(
                is_ours(feed.table)
                    .then(|| {
                        let encoder = RowEncoder::new(settings.clone(), &shape, columns)
                            .map_err(|cause| refusal(name, cause))?;
                        anyhow::Ok((builder.feed(settings, encoder.layout.clone()), encoder))
                    })
                    .transpose()?,
            );
        }
        let (mut texts, mut looked_up) = (HashMap::new(), HashSet::new());
        let mut notices = frame.notices.iter().filter(|notice| is_ours(notice.table)).peekable();
        let mut note_up_to = |builder: &mut FrameBuilder, index: u64| {
            while let Some(notice) = notices.next_if(|notice| notice.after <= index) {
                let mut event = notice.event.clone();
                if matches!(event.kind(), Kind::FullLoad | Kind::Cover) {
                    event.time = self.rezone(event.time);
                }
                // The state has added to some DDL what it knew of the other table then.
                let Table { schema_changes, tombstones, .. } = &self.state.table;
                let stored = match event.kind() {
                    Kind::Rename => &schema_changes[..],
                    Kind::Schema if event.like.is_some() => schema_changes,
                    Kind::Takeover => tombstones,
                    _ => &[],
                };
                let stored =
                    stored.iter().map(|noted| &noted.event).find(|it| it.is_same_rename(&event));
                let event = stored.cloned().unwrap_or(event);
                builder.notice(settings, notice.origin, notice.offset, event);
            }
        };
        for stored in logged(frame) {
            let stored = stored?;
            note_up_to(&mut builder, stored.nth);
            let Some((feed, encoder)) = &mut encoders[stored.feed] else { continue };
            let change @ Change { op, time, position, row, before, .. } =
                Change::unpack(stored.change)?;
            let (mut transaction, as_stored) = (change.transaction(), change.transaction);
            let is_implied = transaction.marks.has(Marks::IMPLIED);
            if transaction.marks.has(Marks::NEW_KEY) && !keeps_key {
                continue;
            }
            transaction.statement.take_if(|_| !self.keeps_sql);
            let before: Option<Vec<Cell>> = before.map(|before| before.over(row).collect());
            let row: Vec<Cell> = row.iter().collect();
            let time = if op.is_loaded() { self.rezone(time) } else { time };
            let change = RowChange {
                position,
                transaction,
                before: before.as_deref(),
                ..RowChange::bare(op, time, &row)
            };
            for hash in transaction.texts().filter(|&hash| looked_up.insert(hash)) {
                texts.extend(self.view.text(&self.state.table, hash)?.map(|text| (hash, text)));
            }
            let fed = encoder.feed(change, |key, change| {
                builder.texts(*feed, change, |hash| texts.remove(&hash));
                // It names the keys that it moves a row between.
                let (key, transaction) = match is_implied && keeps_key {
                    true => (stored.key, as_stored),
                    false => (key, change.transaction),
                };
                let change = Change { transaction, ..*change };
                builder.change(*feed, stored.origin as u32, stored.offset, key, &change)
            });
            fed.map_err(|cause| {
                let (key, time) = (key::show(stored.key), Utc(time));
                refusal(name, format!("the change to {key} at {time}: {cause}"))
            })?;
            *count += u64::from(!is_implied);
        }
        note_up_to(&mut builder, u64::MAX);
        builder.seal()
    }

    /// An extract for a day stays that day's in the new zone.
    fn rezone(&self, time: Micros) -> Micros {
        let old = &self.state.writing().zone;
        let day = old.day_of(time);
        if old.end_of(day) == time { self.zone.end_of(day) } else { time }
    }
}
