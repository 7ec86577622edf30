//! `zipper status` and `zipper log`.

mod cluster;
mod health;

use std::collections::HashMap;

use anyhow::Result;

use super::Call;
use super::out::{Field, Format};
use super::tables::Tables;
use super::warnings::warnings;
use crate::catalog::settings::check_config;
use crate::catalog::{Catalog, TableState};
use crate::disk;
use crate::model::time::{Micros, SECOND, Utc, now};
use crate::ops::forget::purger::PURGE;
use crate::progress::counted;
use crate::proto::{Cleaning, LogEntry};
use crate::service::Instance;
use crate::service::watermark::{Letters, Partitions};
use crate::source::kafka::{PartitionView, Watch};
use crate::store::keys;
use crate::zip::visibility::open_hold;
use health::{Health, Signs};

pub fn status(call: &mut Call, wanted: &Tables) -> Result<()> {
    let instance = call.instance;
    let kafka = instance.watch.as_ref().map(Watch::view).unwrap_or_default();
    let (catalog, mut exports) = (instance.node.catalog(), instance.export_status());
    let states = match wanted.is_every() {
        true => catalog.listed().map(|state| &**state).collect(),
        false => wanted.select(&catalog)?,
    };
    exports.retain(|export| {
        wanted.is_every() || states.iter().any(|state| state.table.name() == export.table)
    });
    let letters = instance.node.read(|view| Letters::read(&instance.node.config, view))?;
    let signs = Signs {
        instance,
        catalog: &catalog,
        kafka: &kafka,
        partitions: Partitions::new(&instance.node.config.completeness, &kafka, &catalog),
        exports: &exports,
        letters: &letters,
    };
    let tables = Vec::from_iter(states.into_iter().map(|state| (state, signs.health(state))));
    let format = call.out.format;
    // In JSON lines each object says what it is. CSV and TSV hold one kind of row: the tables.
    let typed = |kind: &str, fields: Vec<(&'static str, Field)>| -> Vec<(&'static str, Field)> {
        (format == Format::Jsonl).then(|| ("type", kind.into())).into_iter().chain(fields).collect()
    };
    let whole = matches!(format, Format::Table | Format::Jsonl);
    if whole {
        call.out.card(&typed("service", service(instance)?))?;
    }
    let operations = last_operations(instance)?;
    for (state, health) in &tables {
        let mut fields = table(instance, &catalog, state, health, format);
        if format != Format::Table {
            fields.push(("last_operation", operations.get(state.table.name()).copied().into()));
        }
        call.out.fields(&typed("table", fields))?;
    }
    if !whole {
        return Ok(());
    }
    if let Some(tenure) = instance.tenure.get() {
        call.out.say("")?;
        for fields in cluster::nodes(tenure, &catalog.progress) {
            call.out.fields(&typed("node", fields))?;
        }
    }
    for (index, export) in exports.into_iter().enumerate() {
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
    let mut cursors: Vec<_> = catalog.progress.cursors.iter().collect();
    cursors.sort_by_key(|cursor| (&cursor.topic, cursor.partition));
    if !cursors.is_empty() {
        call.out.say("")?;
    }
    for cursor in cursors {
        let is_it = |view: &&PartitionView| {
            view.topic == cursor.topic && view.partition == cursor.partition
        };
        let view = kafka.partitions.iter().find(is_it);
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
    let mut tell = |kind: &'static str,
                    name: &str,
                    text: String,
                    more: Vec<(&'static str, Field)>| match format {
        Format::Table => call.out.say(format!("\n{kind}: {name}: {text}")),
        _ => call.out.fields(&typed(
            kind,
            [("table", name.into()), (kind, text.into())].into_iter().chain(more).collect(),
        )),
    };
    for cleaning in &catalog.progress.cleanings {
        let is_wanted = wanted.matcher(|_| false);
        let name = cleaning.tables.iter().find(|name| is_wanted(name));
        name.map_or(Ok(()), |name| {
            tell("unfinished", name, unfinished(instance, cleaning), Vec::new())
        })?;
    }
    for (state, health) in tables {
        let name = state.table.name();
        // People have read above, once for all the tables, that the service is not running.
        let is_told = format == Format::Table && instance.watch.is_none();
        for problem in health.problems.into_iter().filter(|it| !is_told || it.name != "stopped") {
            tell("problem", name, problem.cause, vec![("health", problem.name.into())])?;
        }
        for doubt in catalog.doubts(state) {
            let text = format!(
                "since {}, {}\n{}",
                state.reading().zone.show(doubt.since),
                doubt.cause,
                doubt.hint(name)
            );
            tell("doubt", name, text, vec![("since", Field::time(doubt.since))])?;
        }
        warnings(instance, &catalog, state)
            .into_iter()
            .try_for_each(|text| tell("warning", name, text, Vec::new()))?;
    }
    for (name, count) in letters.waiting(&catalog).filter(|_| wanted.is_every()) {
        let text = format!(
            "it has no known key, so {} parked\nhint: set `key` under [tables.\"{name}\"], and `zipper dead-letters retry`",
            counted(count, "record") + if count == 1 { " is" } else { " are" }
        );
        tell("waiting", name, text, vec![("parked", count.into())])?;
    }
    Ok(())
}

fn unfinished(instance: &Instance, cleaning: &Cleaning) -> String {
    let what = if cleaning.command == PURGE { PURGE } else { "erasure" };
    let next = match (instance.cleaning_problem.lock().clone(), &instance.watch) {
        (Some(problem), _) => {
            format!("it is tried again by itself; the last try ended so: {problem}")
        }
        (None, Some(_)) => "it is under way".into(),
        (None, None) => "`zipper run`, or any command that writes, finishes it".into(),
    };
    format!(
        "the {what} of {} is unfinished: no read shows its values, but some files may still hold them\nhint: {next}",
        Utc(cleaning.stamp.map_or(0, |stamp| stamp.time))
    )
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
        ("data_dir", std::path::absolute(&instance.node.dir.root)?.display().to_string().into()),
        ("running", instance.watch.is_some().into()),
        (
            "problem",
            instance
                .node
                .failure()
                .or_else(|| cluster::lost_shards(instance))
                .or(instance.watch.as_ref().and_then(|watch| watch.view().problem))
                .or(check_config(&instance.node.config, &instance.node.catalog())
                    .err()
                    .map(|it| format!("{it:#}").replace("\nhint:", ";")))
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
                instance.node.checkpoints().manifests()?.pop().map(|manifest| manifest.created),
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

fn table(
    instance: &Instance,
    catalog: &Catalog,
    state: &TableState,
    health: &Health,
    format: Format,
) -> Vec<(&'static str, Field)> {
    let (counters, complete) =
        (catalog.counters(&state.table), instance.complete_through(catalog, &state.table));
    let (spec, hold) = (&state.table.spec, open_hold(&state.table));
    let doubt = catalog.doubts(state).first().map(|doubt| doubt.since);
    // Programs get UTC, like every other instant.
    let time = |time: Option<Micros>| match format {
        Format::Table => time.map(|time| state.reading().zone.show(time)).into(),
        _ => Field::time(time),
    };
    let standing = hold.as_ref().map(|_| "held").or(doubt.map(|_| "in doubt"));
    let verdict = standing.or(health.problems.first().map(|it| it.name)).unwrap_or("live");
    // Programs know three states. A person should not read "live" of a table that is behind.
    let shown = if format == Format::Table { verdict } else { standing.unwrap_or("live") };
    let mut fields = vec![
        ("table", spec.name.as_str().into()),
        ("state", shown.into()),
        ("key", spec.under(catalog.present_key(state).as_ref()).key.join(",").into()),
        ("grain", spec.grain().name().into()),
        ("time_zone", spec.time_zone.as_str().into()),
        ("changes", counters.changes().into()),
        ("versions", counters.opened.into()),
        ("repeats", counters.repeats.into()),
        ("late", counters.late.into()),
        ("undecided", counters.undecided.into()),
        ("lost_events", counters.open_gaps().into()),
        ("newest", time(counters.newest)),
        ("complete_through", complete.map(|day| day.to_string()).into()),
        ("after_complete", counters.after_complete.into()),
        ("held_at", time(hold.map(|hold| hold.to))),
        ("in_doubt_since", time(doubt)),
        ("audited", time(state.table.audited.map(|time| time - time % SECOND))),
    ];
    if format != Format::Table {
        fields.extend([
            ("health", verdict.into()),
            ("lag_records", health.lag.into()),
            ("lag_seconds", health.waited.map(|waited| waited / SECOND).into()),
        ]);
    }
    fields
}

/// By table, the frame of the newest operation in the log that names it.
fn last_operations(instance: &Instance) -> Result<HashMap<String, u64>> {
    let mut frames = HashMap::new();
    instance.node.read(|view| {
        view.snapshot.each_numbered(keys::LOG_ENTRY, |sequence, entry: LogEntry| {
            frames.extend(entry.tables.into_iter().map(|table| (table, sequence)));
            Ok(())
        })
    })?;
    Ok(frames)
}

pub fn log(call: &mut Call, wanted: &Tables) -> Result<()> {
    call.instance.node.read(|view| {
        // The log outlasts a table.
        let is_wanted = wanted.matcher(|name| view.catalog.tables.contains_key(name));
        view.snapshot.each_numbered(keys::LOG_ENTRY, |sequence, entry: LogEntry| {
            if !wanted.is_every() && !entry.tables.iter().any(|name| is_wanted(name)) {
                return Ok(());
            }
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
