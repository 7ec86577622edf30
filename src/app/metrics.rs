//! The Prometheus metrics. Counts that are stored with the data are read from the catalog at each
//! scrape, so they agree with `zipper status` and survive a restart.

use anyhow::Result;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use super::App;

pub fn render(app: &App) -> Result<String> {
    let registry = Registry::new_custom(Some("zipper".into()), None)?;
    let counter = |name: &str, help: &str, labels: &[&str]| {
        let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(counter.clone())).map(|()| counter)
    };
    let catalog = app.node.catalog();
    let records =
        counter("records_total", "Records consumed, by what became of them.", &["outcome"])?;
    for outcome in &catalog.progress.outcomes {
        records.with_label_values(&[&outcome.name]).inc_by(outcome.count);
    }
    let events = counter("events_total", "Row changes received.", &["table", "op"])?;
    let opened =
        counter("versions_opened_total", "Versions opened by arriving changes.", &["table"])?;
    let closed =
        counter("versions_closed_total", "Versions closed by arriving changes.", &["table"])?;
    for state in catalog.with_rows() {
        let (table, tally) = (state.table.name(), catalog.tally(&state.table));
        let ops = ["insert", "update", "delete", "snapshot", "load"];
        let counts =
            [tally.inserts, tally.updates, tally.deletes, tally.snapshot_rows, tally.loaded_rows];
        for (op, count) in ops.into_iter().zip(counts) {
            events.with_label_values(&[table, op]).inc_by(count);
        }
        opened.with_label_values(&[table]).inc_by(tally.opened);
        closed.with_label_values(&[table]).inc_by(tally.closed);
    }
    let lag = IntGaugeVec::new(
        Opts::new("lag_records", "Records in Kafka that are not stored yet."),
        &["topic", "partition"],
    )?;
    registry.register(Box::new(lag.clone()))?;
    for partition in app.watch.iter().flat_map(|watch| watch.view().partitions) {
        if let Some(records) = partition.lag {
            lag.with_label_values(&[partition.topic, partition.partition.to_string()])
                .set(records as i64);
        }
    }
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
