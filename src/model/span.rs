//! Spans of time, both ends included.

use super::time::{Micros, Moment, Zone};
use crate::proto::TimeSpan;

impl TimeSpan {
    pub const ALL: TimeSpan = TimeSpan { from: Micros::MIN, to: Micros::MAX };

    /// That of `--from` and `--to`.
    pub fn between(
        from: Option<Moment>,
        to: Option<Moment>,
        zone: &Zone,
    ) -> anyhow::Result<TimeSpan> {
        let from = from.map_or(Micros::MIN, |moment| moment.start(zone));
        let to = to.map_or(Micros::MAX, |moment| moment.end(zone));
        anyhow::ensure!(from <= to, "--from is after --to");
        Ok(TimeSpan { from, to })
    }

    pub fn at(time: Micros) -> TimeSpan {
        TimeSpan { from: time, to: time }
    }

    #[inline]
    pub fn has(self, time: Micros) -> bool {
        (self.from..=self.to).contains(&time)
    }

    pub fn with(self, other: TimeSpan) -> TimeSpan {
        TimeSpan { from: self.from.min(other.from), to: self.to.max(other.to) }
    }

    pub fn widened(self, by: Micros) -> TimeSpan {
        TimeSpan { from: self.from.saturating_sub(by), to: self.to.saturating_add(by) }
    }
}
