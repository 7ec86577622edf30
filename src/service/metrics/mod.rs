//! The Prometheus metrics, and readiness. Counts that are stored with the data are read from the
//! catalog at each scrape, so they agree with `zipper status` and survive a restart.

mod sheet;
mod tables;

use anyhow::Result;

use super::Instance;
use crate::decode::Skip;
use crate::disk;
use crate::ingest::pipeline::{CHANGES, PARKED};
use crate::model::time::Micros;
use crate::proto::Progress;
use crate::source::kafka::{View, Watch};
use sheet::{Sheet, age, bounded, raise, seconds};

const NAMED_PARTITIONS: usize = 2000;

/// Why the service is not consuming all its topics. Being behind is no such reason.
pub fn why_not_ready(instance: &Instance) -> Option<String> {
    let View { problem, partitions } = kafka_view(instance);
    let unanswered = partitions.iter().all(|partition| partition.end.is_none());
    (instance.node.failure())
        .or(problem)
        .or(instance.is_ending().then(|| "it is stopping".into()))
        .or(unanswered.then(|| "the brokers have not answered yet".into()))
}

pub fn render(instance: &Instance) -> Result<String> {
    let (sheet, catalog) = (Sheet::default(), instance.node.catalog());
    process(&sheet, instance)?;
    records(&sheet, &catalog.progress)?;
    tables::describe(&sheet, &catalog)?;
    lag(&sheet, &kafka_view(instance), instance.meters.started)?;
    checkpoints(&sheet, instance)?;
    copies(&sheet, instance)?;
    if let Some(tenure) = instance.tenure.get() {
        node_of_cluster(&sheet, true, catalog.progress.sequence)?;
        sheet.gauge("cluster_term", "How many times a node has taken over.", tenure.term as f64)?;
        let standbys = tenure.roster.standbys().iter().filter(|it| it.is_present).count();
        sheet.gauge("cluster_standbys", "The nodes that could take over now.", standbys as f64)?;
        let shards = sheet.gauges(
            "cluster_shards",
            "The shards, by how many nodes that answer hold them.",
            &["copies"],
        )?;
        let mut copies = tenure.copies(&catalog.progress);
        copies.extend((!catalog.progress.is_split()).then_some(standbys + 1));
        for count in 0..=2 {
            let having = copies.iter().filter(|&&it| it.min(2) == count).count();
            shards.with_label_values(&[count.to_string()]).set(having as f64);
        }
    }
    storage(&sheet, instance)?;
    sheet.into_text()
}

/// A standby tells only of itself, so that nothing is counted twice.
pub fn of_standby(frame: u64, is_ready: bool) -> Result<String> {
    let sheet = Sheet::default();
    any_process(&sheet, is_ready)?;
    node_of_cluster(&sheet, false, frame)?;
    sheet.into_text()
}

fn node_of_cluster(sheet: &Sheet, is_owner: bool, frame: u64) -> Result<()> {
    sheet.flag("cluster_owner", "1 on the owner, and 0 on a standby.", is_owner)?;
    sheet.gauge("cluster_frame", "The last frame that this node has applied.", frame as f64)
}

fn kafka_view(instance: &Instance) -> View {
    instance.watch.as_ref().map(Watch::view).unwrap_or_default()
}

fn any_process(sheet: &Sheet, is_ready: bool) -> Result<()> {
    #[cfg(target_os = "linux")]
    sheet.add(prometheus::process_collector::ProcessCollector::for_self())?;
    let build = sheet.gauges("build_info", "Always 1.", &["version"])?;
    build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
    sheet.flag("ready", "1 while /readyz answers 200.", is_ready)
}

fn process(sheet: &Sheet, instance: &Instance) -> Result<()> {
    any_process(sheet, why_not_ready(instance).is_none())?;
    sheet.add(instance.meters.commits.clone())?;
    sheet.gauge("memory_budget_bytes", "The `memory` setting.", instance.node.config.memory as f64)
}

fn records(sheet: &Sheet, progress: &Progress) -> Result<()> {
    let records = sheet.counters(
        "records_total",
        "Records consumed, by what became of them.",
        &["outcome"],
    )?;
    // Prometheus sees no increase in a series' first sample, so each starts at 0.
    for outcome in [CHANGES, PARKED].into_iter().chain(Skip::ALL.map(Skip::name)) {
        records.with_label_values(&[outcome]);
    }
    for outcome in &progress.outcomes {
        records.with_label_values(&[&outcome.name]).inc_by(outcome.count as f64);
    }
    sheet.gauge("dead_letters", "Records that are parked now.", progress.dead_letters as f64)
}

/// What was there before `started` is taken to have waited since then.
fn lag(sheet: &Sheet, view: &View, started: Micros) -> Result<()> {
    let gauges = |name, help| sheet.gauges(name, help, &["topic", "partition"]);
    let records = gauges("lag_records", "Records in Kafka that are not stored yet.")?;
    let waited = gauges("lag_seconds", "The time since all that a partition held was stored.")?;
    for (rank, partition) in view.partitions.iter().enumerate() {
        let number = partition.partition.to_string();
        let labels = [&partition.topic, &number].map(|name| bounded(name, rank, NAMED_PARTITIONS));
        if let Some(lag) = partition.lag {
            records.with_label_values(&labels).add(lag as f64);
        }
        raise(&waited.with_label_values(&labels), age(partition.drained_at.unwrap_or(started)));
    }
    let last = view.partitions.iter().filter_map(|partition| partition.last_record_at).max();
    let help = "The time since any record arrived from Kafka.";
    sheet.gauge("idle_seconds", help, age(last.unwrap_or(started)))
}

fn checkpoints(sheet: &Sheet, instance: &Instance) -> Result<()> {
    let (newest, (segments, tip)) =
        (instance.node.checkpoints().manifests()?.pop(), instance.node.segments());
    let oldest_delta = segments.all().next().map(|segment| segment.began);
    sheet.gauge(
        "checkpoint_age_seconds",
        "The age of the newest checkpoint, or of the oldest delta if there is none.",
        newest.as_ref().map(|newest| newest.created).or(oldest_delta).map_or(0.0, age),
    )?;
    sheet.gauge(
        "checkpoint_lag_frames",
        "Frames of the deltas that no checkpoint holds.",
        tip.sequence.saturating_sub(newest.map_or(0, |newest| newest.sequence)) as f64,
    )?;
    let every = instance.node.config.backup.checkpoint_every.0.as_secs_f64();
    sheet.gauge("checkpoint_every_seconds", "The `backup.checkpoint_every` setting.", every)
}

/// Each has metrics only if it is configured.
fn copies(sheet: &Sheet, instance: &Instance) -> Result<()> {
    if let Some((backup, lag)) = instance.backup.as_ref().zip(instance.backup_lag()) {
        let help = "For how long the oldest frame that the backup lacks has waited.";
        sheet.gauge("backup_lag_seconds", help, seconds(lag))?;
        let failing = backup.status().problem.is_some();
        sheet.flag("backup_failing", "1 if the last upload failed.", failing)?;
    }
    let export = &instance.node.config.export;
    if export.is_scheduled() {
        let tables = instance.export_status();
        let lag = tables.iter().map(|table| table.lag).max().unwrap_or(0);
        let help = "The age of the oldest export whose table has changed since.";
        sheet.gauge("export_lag_seconds", help, seconds(lag))?;
        let every = export.every.0.as_secs_f64();
        sheet.gauge("export_every_seconds", "The `export.every` setting.", every)?;
        let failing = tables.iter().any(|table| table.problem.is_some());
        sheet.flag("export_failing", "1 if any table's last export failed.", failing)?;
    }
    if let Some(changelog) = instance.changelog_status() {
        let help = "For how long the oldest frame that the changelog lacks has waited.";
        sheet.gauge("changelog_lag_seconds", help, seconds(changelog.lag))?;
        let failing = changelog.problem.is_some();
        sheet.flag("changelog_failing", "1 if the last attempt to send failed.", failing)?;
    }
    Ok(())
}

fn storage(sheet: &Sheet, instance: &Instance) -> Result<()> {
    let (dir, store) = (&instance.node.dir, instance.node.store());
    let used = sheet.gauges("disk_used_bytes", "The size of the data directory.", &["part"])?;
    for (part, path) in [
        ("state", store.dir.clone()),
        ("deltas", dir.deltas()),
        ("checkpoints", dir.checkpoints()),
        ("tmp", dir.tmp()),
    ] {
        used.with_label_values(&[part]).set(disk::size_of(&path) as f64);
    }
    let volume = rustix::fs::statvfs(&dir.root)?;
    let bytes = |blocks: u64| blocks as f64 * volume.f_frsize as f64;
    sheet.gauge("disk_size_bytes", "The size of the data's volume.", bytes(volume.f_blocks))?;
    sheet.gauge("disk_free_bytes", "The room on the data's volume.", bytes(volume.f_bavail))?;

    let figure = |name: &str| store.figure(&format!("rocksdb.{name}")) as f64;
    sheet.flag(
        "rocksdb_stalled",
        "1 while RocksDB delays or stops writes to let compaction catch up.",
        figure("is-write-stopped") + figure("actual-delayed-write-rate") > 0.0,
    )?;
    sheet.gauge(
        "rocksdb_pending_compaction_bytes",
        "RocksDB's estimate of what compaction has yet to rewrite.",
        figure("estimate-pending-compaction-bytes"),
    )?;
    let memory = sheet.gauges("rocksdb_memory_bytes", "RocksDB's use of memory.", &["part"])?;
    memory.with_label_values(&["cache"]).set(figure("block-cache-usage"));
    memory.with_label_values(&["memtables"]).set(figure("size-all-mem-tables"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::now;
    use crate::source::kafka::PartitionView;

    #[test]
    fn partitions_past_the_limit_share_a_series() {
        let partition = |partition| PartitionView {
            topic: "t".into(),
            partition,
            lag: Some(2),
            ..PartitionView::default()
        };
        let partitions = (0..NAMED_PARTITIONS as i32 + 7).map(partition).collect();
        let sheet = Sheet::default();
        lag(&sheet, &View { problem: None, partitions }, now()).unwrap();
        let text = sheet.into_text().unwrap();
        assert_eq!(text.matches("zipper_lag_records{").count(), NAMED_PARTITIONS + 1);
        assert!(
            text.contains("zipper_lag_records{partition=\"(others)\",topic=\"(others)\"} 14\n")
        );
    }
}
