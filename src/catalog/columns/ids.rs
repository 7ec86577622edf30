//! Gives each column an id that outlasts its renames, and that a replay or a restore gives again.
//!
//! Messages know columns only by name, and DDL may arrive after the rows around it. So ids go to
//! labels, in the order that they arrive, and a column has the lowest among its labels.
//!
//! ```text
//! arrives                  labels                columns
//! a row with id, city      id 1, city 2          id 1, city 2
//! a row with id, town      town 3                id 1, city 2, town 3
//! RENAME city TO town      the next city 4       id 1, town 2
//! ADD city                                       id 1, town 2, city 4
//! ```

use std::collections::HashMap;

use super::labels::Labels;
use crate::proto::Table;
use crate::proto::alteration::Kind;

/// A spare has the id of its name's first label, plus this.
const SPARE: u32 = 1 << 24;

/// The id of each of `labels.all`. Each table comes with the serial from which it has been part of
/// the history.
pub fn ids(labels: &Labels, tables: &[(&Table, u64)]) -> Vec<u32> {
    // With each name, whether it is set free for another column.
    let mut mentions: Vec<((u64, u64, u32), &str, bool)> = Vec::new();
    for &(table, joined) in tables {
        // A rebuild has numbered a giver's arrivals afresh.
        let since = |serial: u64| {
            if joined > 0 && table.first_id.is_some() { joined } else { serial.max(joined) }
        };
        for seen in &table.layouts {
            let arrival = (since(seen.first_serial), seen.first_serial, u32::MAX);
            mentions.extend(seen.layout.columns.iter().map(|it| (arrival, &it.name[..], false)));
        }
        for noted in &table.schema_changes {
            let arrival = (since(noted.serial), noted.serial, noted.event.nth());
            for step in &noted.event.alterations {
                let frees = matches!(step.kind(), Kind::Drop | Kind::Rename);
                mentions.push((arrival, &step.column, frees));
                mentions.extend(step.new_name.as_deref().map(|name| (arrival, name, false)));
            }
        }
    }
    mentions.sort_by_key(|&(arrival, ..)| arrival);

    let (mut by_name, mut next) = (HashMap::<String, Vec<u32>>::new(), 1..);
    for (_, name, frees) in mentions {
        let own = by_name.entry(name.to_lowercase()).or_default();
        own.extend(next.by_ref().take(usize::from(own.is_empty()) + usize::from(frees)));
    }

    let mut ids = vec![None; labels.all.len()];
    let mut spans: Vec<_> = (labels.all.iter().enumerate())
        .flat_map(|(index, column)| column.spans().map(move |(name, from, _)| (name, from, index)))
        .collect();
    spans.sort_by_key(|&(name, from, index)| (name, labels.all[index].is_spare, from));
    for bearers in spans.chunk_by(|a, b| a.0 == b.0) {
        let own = by_name.get(bearers[0].0).map_or(&[][..], Vec::as_slice);
        for (nth, &(_, _, index)) in bearers.iter().enumerate() {
            let id = match labels.all[index].is_spare {
                true => own.first().map(|id| id + SPARE),
                false => own.get(nth).copied(),
            };
            ids[index] = ids[index].into_iter().chain(id).min();
        }
    }
    // Only DDL that is missing leaves a column without a label.
    ids.into_iter().zip(2 * SPARE..).map(|(id, otherwise)| id.unwrap_or(otherwise)).collect()
}
