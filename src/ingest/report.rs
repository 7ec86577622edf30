//! How what has been ingested is told to a person.

use crate::catalog::Catalog;
use crate::catalog::settings::configured_zone;
use crate::config::Config;
use crate::proto::DeadLetter;

/// A line for each table that is new in `after`.
pub fn announce_tables(config: &Config, before: &Catalog, after: &Catalog) -> Vec<String> {
    let is_new = |name: &str| !before.tables.get(name).is_some_and(|state| state.has_rows());
    let specs = after.listed().map(|state| &state.table.spec).filter(|spec| is_new(&spec.name));
    let lines = specs.map(|spec| {
        let default = match configured_zone(config, &spec.name) {
            None => " (the default: set `time_zone` if its days end at another midnight)",
            Some(_) => "",
        };
        let (key, grain) = (spec.key.join(","), spec.grain().name());
        format!(
            "new table {}: key {key}, {grain} grain, time zone {}{default}",
            spec.name, spec.time_zone
        )
    });
    lines.collect()
}

/// Where a parked record came from.
pub fn place(DeadLetter { origin, offset, .. }: &DeadLetter) -> String {
    match origin.partition {
        ..0 => format!("{} line {offset}", origin.topic),
        partition => format!("{} partition {partition} offset {offset}", origin.topic),
    }
}
