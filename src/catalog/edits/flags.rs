//! Adds doubts and warnings to a table, each once.

use crate::proto::{Noted, Table, TableEvent};

const MOST_WARNINGS: usize = 20;

pub fn doubt(table: &mut Table, noted: &Noted, cause: &str) {
    let TableEvent { kind, time, position, gtid, nth, .. } = noted.event;
    let (source, feeder) = (noted.event.source.clone(), noted.event.feeder.clone());
    let (warning, is_doubt) = (Some(cause.into()), Some(true));
    let event = TableEvent {
        kind,
        source,
        time,
        position,
        gtid,
        nth,
        feeder,
        warning,
        is_doubt,
        ..Default::default()
    };
    let is_it = |known: &Noted| {
        (known.event.time, &known.event.source, &known.event.warning)
            == (time, &event.source, &event.warning)
    };
    if !table.doubts.iter().any(is_it) {
        table.doubts.push(Noted { event, ..*noted });
    }
}

pub fn warn(table: &mut Table, warning: String) {
    if !table.warnings.contains(&warning) {
        table.warnings.push(warning);
        table.warnings.drain(..table.warnings.len().saturating_sub(MOST_WARNINGS));
    }
}
