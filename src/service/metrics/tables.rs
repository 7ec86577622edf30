//! The metrics that each table has.

use anyhow::Result;

use super::sheet::{Sheet, age, bounded, raise, seconds};
use crate::catalog::Catalog;
use crate::proto::Counters;
use crate::zip::visibility::open_hold;

/// Tables are discovered from messages, so nothing else limits their number.
const NAMED_TABLES: usize = 500;

/// A metric's name and help, and its part of a counters.
type Figure = (&'static str, &'static str, fn(&Counters) -> u64);

const COUNTERS: &[Figure] = &[
    ("versions_opened_total", "Versions opened by arriving changes.", |t| t.opened),
    ("versions_closed_total", "Versions closed by arriving changes.", |t| t.closed),
    ("late_changes_total", "Changes spliced in before a newer one of their key.", |t| t.late),
    ("undecided_changes_total", "Changes whose messages did not give their order.", |t| {
        t.undecided
    }),
    ("contested_changes_total", "Changes to a key that another shard had open.", |t| t.contested),
    ("changes_after_complete_total", "Changes to a day that was already complete.", |t| {
        t.after_complete
    }),
    ("held_changes_total", "Changes that arrived during a hold.", |t| t.held),
];

pub fn describe(sheet: &Sheet, catalog: &Catalog) -> Result<()> {
    let mut tables: Vec<_> = catalog.listed().map(|state| &state.table).collect();
    // The oldest keep their names, so that a new table takes none from another.
    tables.sort_by_key(|table| table.id);
    sheet.gauge("tables", "Tables that have a history.", tables.len() as f64)?;
    let tables: Vec<_> = (tables.into_iter().enumerate())
        .map(|(rank, table)| {
            (bounded(table.name(), rank, NAMED_TABLES), table, catalog.counters(table))
        })
        .collect();

    for (name, help, count) in COUNTERS {
        let series = sheet.counters(name, help, &["table"])?;
        for (label, _, counters) in &tables {
            series.with_label_values(&[label]).inc_by(count(counters) as f64);
        }
    }

    let gauges = |name, help| sheet.gauges(name, help, &["table"]);
    let events = sheet.counters("events_total", "Row changes received.", &["table", "op"])?;
    let skipped = sheet.counters(
        "events_skipped_total",
        "Row changes that the history already had.",
        &["table", "reason"],
    )?;
    let lost = gauges("lost_events", "Updates whose before image differed from the stored row.")?;
    let held = gauges("held", "1 while a table is held after a rewind.")?;
    let in_doubt = gauges("in_doubt", "1 while rows have changed in a way that no message shows.")?;
    let audited =
        gauges("audited_timestamp_seconds", "When an audit last left it equal to MySQL, or 0.")?;
    let hold_age = gauges("hold_age_seconds", "For how long a table has been held, or 0.")?;
    let newest = gauges("newest_change_timestamp_seconds", "The newest source time received.")?;
    for (label, table, counters) in tables {
        for (op, count) in [
            ("insert", counters.inserts),
            ("update", counters.updates),
            ("delete", counters.deletes),
            ("snapshot", counters.snapshot_rows),
            ("load", counters.loaded_rows),
        ] {
            events.with_label_values(&[label, op]).inc_by(count as f64);
        }
        for (reason, count) in [("repeat", counters.repeats), ("covered", counters.covered)] {
            skipped.with_label_values(&[label, reason]).inc_by(count as f64);
        }
        let (label, hold) = ([label], open_hold(table));
        lost.with_label_values(&label).add(counters.open_gaps() as f64);
        held.with_label_values(&label).add(hold.is_some().into());
        let doubts = catalog.tables.get(table.name()).map(|state| catalog.doubts(state));
        in_doubt.with_label_values(&label).add(doubts.is_some_and(|it| !it.is_empty()).into());
        raise(&audited.with_label_values(&label), table.audited.map_or(0.0, seconds));
        raise(&hold_age.with_label_values(&label), hold.map_or(0.0, |hold| age(hold.began)));
        if let Some(time) = counters.newest {
            raise(&newest.with_label_values(&label), seconds(time));
        }
    }
    Ok(())
}
