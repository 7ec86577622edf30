//! `zipper status` and `zipper log`.

use anyhow::Result;

use super::Call;
use super::out::{Field, Format};
use crate::catalog::lineage::{Unfollowed, giver_of};
use crate::catalog::naming::shadowed_table;
use crate::catalog::{Catalog, TableState};
use crate::disk;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::{Micros, SECOND, Utc, now};
use crate::progress::counted;
use crate::proto::snapshot_verdict::Kind as Verdict;
use crate::proto::{Counters, Dialect, LogEntry};
use crate::service::Instance;
use crate::source::kafka::PartitionView;
use crate::store::keys;
use crate::zip::visibility::open_hold;

pub fn status(call: &mut Call) -> Result<()> {
    let instance = call.instance;
    let catalog = instance.node.catalog();
    let format = call.out.format;
    // In JSON lines each object says what it is. CSV and TSV hold one kind of row: the tables.
    let typed = |kind: &str, fields: Vec<(&'static str, Field)>| -> Vec<(&'static str, Field)> {
        (format == Format::Jsonl).then(|| ("type", kind.into())).into_iter().chain(fields).collect()
    };
    let whole = matches!(format, Format::Table | Format::Jsonl);
    if whole {
        call.out.card(&typed("service", service(instance)?))?;
    }
    for state in catalog.with_rows() {
        call.out.fields(&typed("table", table(instance, &catalog, state)))?;
    }
    if !whole {
        return Ok(());
    }
    for (index, export) in instance.export_status().into_iter().enumerate() {
        if index == 0 {
            call.out.say("")?;
        }
        let through = instance.published_through(&export.table).ok().flatten();
        call.out.fields(&typed(
            "export",
            vec![
                ("table", export.table.into()),
                ("published_at", Field::clock(export.published_at)),
                ("published_through", Field::list(through)),
                ("export_lag_seconds", (export.lag / SECOND).into()),
                ("export_problem", export.problem.into()),
            ],
        ))?;
    }
    let live = instance.watch.as_ref().map(|watch| watch.view().partitions).unwrap_or_default();
    let mut cursors: Vec<_> = catalog.progress.cursors.iter().collect();
    cursors.sort_by_key(|cursor| (&cursor.topic, cursor.partition));
    if !cursors.is_empty() {
        call.out.say("")?;
    }
    for cursor in cursors {
        let is_it = |view: &&PartitionView| {
            view.topic == cursor.topic && view.partition == cursor.partition
        };
        let view = live.iter().find(is_it);
        call.out.fields(&typed(
            "partition",
            vec![
                ("topic", cursor.topic.as_str().into()),
                ("partition", i64::from(cursor.partition).into()),
                ("next_offset", cursor.next_offset.into()),
                ("lag", view.and_then(|view| view.lag).into()),
                ("open_transaction", view.and_then(|view| view.open_transaction).into()),
            ],
        ))?;
    }
    for state in catalog.with_rows() {
        for warning in warnings(state, &catalog.counters(&state.table)) {
            let name = state.table.name();
            match format {
                Format::Table => call.out.say(format!("\nwarning: {name}: {warning}"))?,
                _ => call.out.fields(&typed(
                    "warning",
                    vec![("table", name.into()), ("warning", warning.into())],
                ))?,
            }
        }
    }
    Ok(())
}

fn service(instance: &Instance) -> Result<Vec<(&'static str, Field)>> {
    let (progress, (segments, tip)) = (&instance.node.catalog().progress, instance.node.segments());
    let outcomes =
        progress.outcomes.iter().map(|outcome| (outcome.name.clone(), outcome.count.into()));
    let copy = instance.backup.as_ref().map(|backup| {
        if instance.watch.is_none() {
            // The status that it leaves tells of any failure.
            let _ = backup.inspect(|| instance.node.segments());
        }
        backup.status()
    });
    let changelog = instance.changelog_status();
    Ok(vec![
        ("data_dir", instance.node.dir.root.display().to_string().into()),
        ("running", instance.watch.is_some().into()),
        (
            "problem",
            instance
                .node
                .failure()
                .or(instance.watch.as_ref().and_then(|watch| watch.view().problem))
                .into(),
        ),
        ("records", progress.outcomes.iter().map(|outcome| outcome.count).sum::<u64>().into()),
        ("outcomes", Field::Json(serde_json::Value::Object(outcomes.collect()).to_string())),
        ("dead_letters", progress.dead_letters.into()),
        ("frames", tip.sequence.into()),
        ("deltas_since", Field::clock(segments.all().next().map(|oldest| oldest.began))),
        (
            "newest_checkpoint",
            Field::clock(
                instance.checkpoints().manifests()?.pop().map(|manifest| manifest.created),
            ),
        ),
        ("disk_bytes", disk::size_of(&instance.node.dir.root).into()),
        ("backup", instance.backup.as_ref().map(|backup| backup.remote.url.as_str()).into()),
        (
            "backup_frames_behind",
            copy.as_ref().and_then(|copy| Some(tip.sequence.saturating_sub(copy.sequence?))).into(),
        ),
        ("backup_lag_seconds", instance.backup_lag().map(|lag| lag / SECOND).into()),
        (
            "backup_problem",
            copy.and_then(|copy| copy.problem)
                .map(|problem| format!("the backup is behind: {problem}"))
                .into(),
        ),
        ("changelog_frames_behind", changelog.as_ref().map(|status| status.frames_behind).into()),
        ("changelog_lag_seconds", changelog.as_ref().map(|status| status.lag / SECOND).into()),
        ("changelog_problem", changelog.and_then(|status| status.problem).into()),
    ])
}

impl Instance {
    /// For how long the oldest frame that the backup lacks has waited, at most.
    pub fn backup_lag(&self) -> Option<Micros> {
        let (copy, (segments, tip)) = (self.backup.as_ref()?.status(), self.node.segments());
        let uploaded = copy.sequence.unwrap_or(0);
        let waiting = segments
            .all()
            .find(|segment| segment.last > uploaded)
            .filter(|_| tip.sequence > uploaded);
        Some(waiting.map_or(0, |segment| now() - segment.began.max(copy.complete_at.unwrap_or(0))))
    }
}

fn table(instance: &Instance, catalog: &Catalog, state: &TableState) -> Vec<(&'static str, Field)> {
    let (counters, complete) =
        (catalog.counters(&state.table), instance.complete_through(catalog, &state.table));
    let (spec, hold) = (&state.table.spec, open_hold(&state.table));
    vec![
        ("table", spec.name.as_str().into()),
        ("state", if hold.is_some() { "held" } else { "live" }.into()),
        ("key", spec.key.join(",").into()),
        ("grain", spec.grain().name().into()),
        ("time_zone", spec.time_zone.as_str().into()),
        ("changes", counters.changes().into()),
        ("repeats", counters.repeats.into()),
        ("late", counters.late.into()),
        ("undecided", counters.undecided.into()),
        ("lost_events", counters.open_gaps().into()),
        ("newest", Field::time(counters.newest)),
        ("complete_through", complete.map(|day| day.to_string()).into()),
        ("after_complete", counters.after_complete.into()),
        ("held_at", Field::time(hold.map(|hold| hold.to))),
    ]
}

pub fn warnings(state: &TableState, counters: &Counters) -> Vec<String> {
    let (table, name) = (&state.table, state.table.name());
    let mut warnings = table.warnings.clone();
    if let Some(hold) = open_hold(table) {
        warnings.push(format!(
            "it has been held since {}; `zipper resume` or `zipper undo` ends that",
            Utc(hold.began - hold.began % SECOND)
        ));
    }
    if counters.open_gaps() > 0 {
        warnings.push(format!(
            "{} had a before image unlike the stored row, so events were lost upstream; `zipper \
             compare` a dump to find the rows",
            counted(counters.open_gaps(), "update")
        ));
    }
    if counters.contested > 0 {
        warnings.push(format!(
            "{} came from one shard for a key that another shard had open; if keys repeat across \
             shards, `zipper rebuild {name} --key _source,{}`",
            counted(counters.contested, "change"),
            table.spec.key.join(",")
        ));
    }
    // Debezium may be told to leave out the working copy of an online schema change.
    for event in
        table.takeovers().map(|it| &it.event).filter(|it| shadowed_table(&it.source).is_none())
    {
        let cause = match giver_of(table, event, &state.givers) {
            Ok(_) => continue,
            Err(_) if event.source.starts_with("*.") => {
                "the statement does not say from which database"
            }
            Err(Unfollowed::NoRows) => "none of its rows has been seen",
            Err(Unfollowed::OtherKey) => "the two are keyed differently",
        };
        warnings.push(format!(
            "{}: {} was renamed to {}, but {cause}, so no row has been opened or closed for that; \
             snapshot it, or `zipper load --full` an extract",
            Utc(event.time),
            event.source,
            event.renamed_to()
        ));
    }
    let asking = table.tombstones.iter().filter(|noted| noted.verdict() == Verdict::Ask);
    warnings.extend(asking.map(|noted| crate::ops::snapshots::waiting(name, noted)));

    let columns = &state.writing().columns;
    let is_streamed = table.layouts.iter().any(|seen| seen.layout.dialect() != Dialect::Mysql);
    for (column, _) in
        table.spec.key.iter().zip(&table.spec.key_types).filter(|(_, fixed)| fixed.is_empty())
    {
        let learnt: Option<&SqlType> =
            columns.find(column).and_then(|id| columns.all[id].sql_type.as_ref());
        if let Some(learnt) = learnt.filter(|learnt| {
            is_streamed && !matches!(learnt.family, Family::Integer | Family::Text)
        }) {
            warnings.push(format!(
                "its key column {column} turned out to be {learnt} after its first row, so keys stay as \
                 they were sent; `zipper rebuild {name}` converts them"
            ));
        }
    }
    let options = table.options();
    for unknown in options.ignore.iter().filter(|name| columns.named(name).is_empty()) {
        warnings.push(format!("`ignore` names {unknown}, but no row has had such a column"));
    }
    warnings
}

pub fn log(call: &mut Call) -> Result<()> {
    call.instance.node.read(|view| {
        view.snapshot.each_numbered(keys::LOG_ENTRY, |sequence, entry: LogEntry| {
            let counts = entry.counts.iter().map(|count| (count.name.clone(), count.count.into()));
            call.out.fields(&[
                ("frame", sequence.into()),
                ("time", Field::clock(entry.time)),
                ("user", entry.user.into()),
                ("command", entry.command.into()),
                ("tables", Field::list(entry.tables)),
                ("detail", entry.detail.into()),
                ("reason", entry.reason.into()),
                ("counts", Field::Json(serde_json::Value::Object(counts.collect()).to_string())),
            ])
        })
    })
}
