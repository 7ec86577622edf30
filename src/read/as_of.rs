//! A table as of a moment, for every command that reads one.
//!
//! An instant within a day is exact at day grain too, since the timelines hold every change:
//!
//! ```text
//! changes      Oslo on the 1st, then Lima at 10:00 and Rome at 17:00 on the 2nd
//! the 2nd      Rome [2, open)
//! 09:00        Oslo [1, 1]
//! 12:00        Lima [2, 2]        a row that no day ends with belongs to its own day
//! ```

use anyhow::{Result, ensure};

use super::{KeptVersion, Reader, View};
use crate::model::row::Row;
use crate::model::time::{Micros, Moment, Utc};
use crate::proto::Grain;
use crate::zip::table_view::TableView;
use crate::zip::versions::{Life, Tick, tick};

/// Where a moment cuts a table's versions.
#[derive(Clone, Copy)]
pub struct Cut {
    pub time: Micros,
    /// The coarsest grain at which it is exact.
    pub grain: Grain,
    pub tick: Tick,
}

impl Cut {
    /// `grain` is the one that the reader would like.
    pub fn at(table_view: &TableView, grain: Grain, moment: Moment) -> Result<Cut> {
        let time = moment.end(&table_view.zone);
        table_view.check_reach(time)?;
        let is_mid_day = table_view.same_day(time, time + 1);
        let thinned = table_view.thinned.filter(|_| is_mid_day && table_view.grain == Grain::Day);
        ensure!(
            thinned <= Some(time),
            "{} has only whole days as far back as {}, as its changes up to {} have been thinned\n\
             hint: give a date",
            table_view.name,
            Utc(time),
            Utc(thinned.unwrap_or(time))
        );
        let grain = if is_mid_day { Grain::Change } else { grain };
        Ok(Cut { time, grain, tick: tick(grain, &table_view.zone, time) })
    }

    /// The same moment at the finer of the two cuts' grains.
    pub fn beside(self, other: Cut) -> Cut {
        match other.grain {
            Grain::Day => self,
            Grain::Change => Cut { grain: Grain::Change, tick: self.time, ..self },
        }
    }
}

/// Reads each key's version at a cut, with its dates at some grain.
pub struct AsOf<'a> {
    cut: Cut,
    table_view: &'a TableView,
    exact: Reader<'a>,
    /// For the dates, if they are days and the cut is within one.
    daily: Option<Reader<'a>>,
}

impl<'a> AsOf<'a> {
    /// It starts at the first key that is not below `key`.
    pub fn new(
        view: &'a View,
        table_view: &'a TableView,
        (grain, cut): (Grain, Cut),
        key: &[u8],
    ) -> Self {
        let reader = |grain| Reader::skimming(view, table_view, grain, key);
        let daily = (grain != cut.grain).then(|| reader(grain));
        AsOf { cut, table_view, exact: reader(cut.grain), daily }
    }

    pub fn key(&self) -> Result<Option<&[u8]>> {
        self.exact.key()
    }

    /// The next key's version, if it had a row then.
    pub fn version(&mut self) -> Result<Option<KeptVersion>> {
        let exact = self.exact.collect(|life| life.holds_at(self.cut.tick))?.pop();
        let Some(daily) = &mut self.daily else { return Ok(exact) };
        let day = tick(Grain::Day, &self.table_view.zone, self.cut.time);
        let around = daily.collect(|life| life.holds_at(day) || life.holds_at(day - 1))?;
        let Some((_, row)) = exact else { return Ok(None) };
        let ignored = self.table_view.ignored(u64::MAX);
        let is_alike =
            |other: &Row| (0..row.width()).all(|id| ignored[id] || row.get(id).same(other.get(id)));
        let life = around.iter().rfind(|(_, other)| is_alike(other)).map(|&(life, _)| life);
        Ok(Some((life.unwrap_or(Life { start: day, end: Some(day + 1), seq: 0 }), row)))
    }
}
