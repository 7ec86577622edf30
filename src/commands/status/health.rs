//! Whether a table keeps up with its source and its export with the table, and if not, why.

use std::time::Duration;

use crate::catalog::{Catalog, TableState};
use crate::model::time::{Micros, SECOND, now};
use crate::progress::counted;
use crate::service::watermark::{Letters, Partitions, topics_of};
use crate::service::{ExportStatus, Instance};
use crate::source::kafka::{PartitionView, View};

/// A consumer that keeps up has stored within seconds whatever a partition held.
const LONG_LAG: Micros = 30 * SECOND;
/// On top of `completeness.grace`, by which heartbeats trail.
const LONG_SILENCE: Micros = 3600 * SECOND;

pub struct Health {
    /// The gravest first.
    pub problems: Vec<Problem>,
    /// The unread records in the table's topics, which may be other tables' too.
    pub lag: Option<u64>,
    /// The time since all that those topics held was stored.
    pub waited: Option<Micros>,
}

pub struct Problem {
    /// A word or two, fit for a badge.
    pub name: &'static str,
    pub cause: String,
}

/// What every table's health is read from.
pub struct Signs<'a> {
    pub instance: &'a Instance,
    pub catalog: &'a Catalog,
    pub kafka: &'a View,
    pub partitions: Partitions<'a>,
    pub exports: &'a [ExportStatus],
    pub letters: &'a Letters,
}

impl Signs<'_> {
    pub fn health(&self, state: &TableState) -> Health {
        let topics = topics_of(self.catalog, &state.table);
        let feeding = self.kafka.partitions.iter().filter(|it| topics.contains(it.topic.as_str()));
        let feeding = Vec::from_iter(feeding);
        let (lag, waited) = backlog(&feeding, now());

        let failure = self.instance.node.failure().map(|cause| Problem { name: "stalled", cause });
        let intake = || self.outage(&feeding).or_else(|| lagging(lag, waited));
        let intake = (!topics.is_empty()).then(|| intake().or_else(|| self.silence(state)));
        let problems = [failure.or(intake.flatten()), self.export(state), self.parked(state)];
        Health { problems: problems.into_iter().flatten().collect(), lag, waited }
    }

    fn outage(&self, feeding: &[&PartitionView]) -> Option<Problem> {
        let blocked = || feeding.iter().find_map(|partition| partition.problem());
        let (name, cause) = match self.kafka.problem.clone().or_else(blocked) {
            Some(cause) => ("stalled", cause),
            None if self.instance.watch.is_none() => {
                ("stopped", "`zipper run` is not running".into())
            }
            None if feeding.is_empty() => {
                ("stopped", "none of its topics is being consumed".into())
            }
            None => return None,
        };
        Some(Problem { name, cause })
    }

    /// A producer that has died leaves no lag.
    fn silence(&self, state: &TableState) -> Option<Problem> {
        let (alive, cause) = self.partitions.alive_to(&state.table)?;
        let limit = LONG_SILENCE + self.instance.node.config.completeness.grace.micros();
        (alive < Some(now() - limit)).then_some(Problem { name: "silent", cause })
    }

    fn export(&self, state: &TableState) -> Option<Problem> {
        let export = self.exports.iter().find(|export| export.table == state.table.name())?;
        if let Some(cause) = export.problem.clone() {
            return Some(Problem { name: "export failing", cause });
        }
        // A table that was quiet for long is late only until the next look at what is due.
        let limit = (2 * self.instance.node.config.export.every.micros()).max(LONG_LAG);
        (export.lag > limit).then(|| Problem {
            name: "export late",
            cause: format!("it has changed, and its export is {} old", roughly(export.lag)),
        })
    }

    fn parked(&self, state: &TableState) -> Option<Problem> {
        let count = self.letters.of(self.catalog, &state.table);
        (count > 0).then(|| Problem {
            name: "dead letters",
            cause: format!(
                "it may lack the changes of {}\nhint: `zipper dead-letters list` says why",
                counted(count, "parked record")
            ),
        })
    }
}

/// The unread records and the wait, each if it is known of every partition.
fn backlog(feeding: &[&PartitionView], now: Micros) -> (Option<u64>, Option<Micros>) {
    let lag: Option<u64> = feeding.iter().map(|partition| partition.lag).sum();
    let drained = feeding.iter().map(|partition| partition.drained_at).min().flatten();
    (lag.filter(|_| !feeding.is_empty()), drained.map(|time| (now - time).max(0)))
}

fn lagging(lag: Option<u64>, waited: Option<Micros>) -> Option<Problem> {
    let since = match waited {
        Some(waited) if waited <= LONG_LAG => return None,
        Some(waited) => format!("it last caught up {} ago", roughly(waited)),
        None => "it has not caught up since the service started".into(),
    };
    let cause = match lag {
        Some(0) | None => format!("{since}, and the brokers have not said where its topics end"),
        Some(lag) => format!("{since}, and its topics have {} unread", counted(lag, "record")),
    };
    Some(Problem { name: "lagging", cause })
}

fn roughly(span: Micros) -> String {
    let seconds = (span / SECOND) as u64;
    let unit = if seconds < 600 { 1 } else { 60 };
    humantime::format_duration(Duration::from_secs(seconds / unit * unit)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From each partition's unread records, and how many seconds ago it was drained.
    fn verdict(partitions: &[(u64, Option<i64>)]) -> Option<String> {
        let views = Vec::from_iter(partitions.iter().map(|&(lag, ago)| PartitionView {
            lag: Some(lag),
            drained_at: ago.map(|ago| -ago * SECOND),
            ..PartitionView::default()
        }));
        let (lag, waited) = backlog(&Vec::from_iter(&views), 0);
        lagging(lag, waited).map(|problem| problem.cause)
    }

    #[test]
    fn a_table_lags_by_its_slowest_partition_and_not_by_being_busy() {
        assert_eq!(verdict(&[(90_000, Some(2)), (0, Some(0))]), None);
        assert_eq!(
            verdict(&[(5, Some(95)), (2, Some(0))]).unwrap(),
            "it last caught up 1m 35s ago, and its topics have 7 records unread"
        );
        assert!(verdict(&[(5, None), (0, Some(0))]).unwrap().contains("since the service started"));
        assert!(verdict(&[(0, Some(95))]).unwrap().contains("the brokers have not said"));
    }
}
