//! Which columns of a file date its versions, and what they say.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::catalog::settings::same_name;
use crate::model::cell::Cell;
use crate::model::spelling::dates::{parse_day, parse_instant};
use crate::model::time::{Day, Micros, Zone, now};
use crate::proto::Grain;

/// How a file of versions gives their dates.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Dating {
    /// The file is a zipper table: versions with their start and end
    #[arg(long)]
    pub history: bool,
    /// Its start column [default: start_date, or valid_from]
    #[arg(long, value_name = "NAME", requires = "history")]
    pub start_column: Option<String>,
    /// Its end column [default: end_date, or valid_to]
    #[arg(long, value_name = "NAME", requires = "history")]
    pub end_column: Option<String>,
    /// A version's end date is the first day on which it no longer held
    #[arg(long, requires = "history")]
    pub exclusive_end: bool,
    /// What its open rows end on, if not on NULL or in the year 9999
    #[arg(long, value_name = "DATE", requires = "history")]
    pub open_end: Option<String>,
}

/// When a version took effect, and when it stopped. A day stands at its end, like an extract.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Span {
    pub start: Micros,
    pub end: Option<Micros>,
    pub(super) seq: u64,
}

/// The places of the columns that are not the source's.
pub(super) struct Dates {
    pub start: usize,
    pub end: usize,
    seq: Option<usize>,
    /// The day of the end, by which an export is partitioned.
    end_day: Option<usize>,
    pub grain: Grain,
}

impl Dates {
    /// `asked` is the table's grain, and `exported_seq` what exports call `valid_seq`.
    pub fn find(
        names: &[&str],
        dating: &Dating,
        asked: Option<Grain>,
        exported_seq: Option<&str>,
    ) -> Result<Dates> {
        let added = Dates::added(names, dating, exported_seq);
        added.map_or_else(|| Dates::named(names, dating, asked), Ok)
    }

    /// As `query` and `export` add them: last, and with a `_` at one end if the name was taken. The
    /// source's own columns may then have any of the usual names.
    fn added(names: &[&str], dating: &Dating, exported_seq: Option<&str>) -> Option<Dates> {
        let is = |at: usize, name: &str| same_name(bare(names[at]), bare(name));
        let is_pair = |start: usize, [usual_start, usual_end]: [&str; 2]| {
            let fits = |at: usize, given: &Option<String>, usual| {
                given.as_ref().map_or(is(at, usual), |name| same_name(names[at], name))
            };
            fits(start, &dating.start_column, usual_start)
                && fits(start + 1, &dating.end_column, usual_end)
        };
        let mut last = names.len().checked_sub(1).filter(|&last| last >= 2)?;
        let dates =
            |start, seq, end_day, grain| Dates { start, end: start + 1, seq, end_day, grain };
        let daily = ["start_date", "end_date"];
        if is_pair(last - 1, daily) && is(last - 1, daily[0]) {
            return Some(dates(last - 1, None, None, Grain::Day));
        }
        let end_day = is(last, &format!("{}_date", bare(names[last - 2]))).then_some(last);
        last -= usize::from(end_day.is_some());
        let start = last.checked_sub(2)?;
        let has_seq = exported_seq.into_iter().chain(["valid_seq"]).any(|name| is(last, name));
        (has_seq && is_pair(start, ["valid_from", "valid_to"]))
            .then(|| dates(start, Some(last), end_day, Grain::Change))
    }

    fn named(names: &[&str], dating: &Dating, asked: Option<Grain>) -> Result<Dates> {
        let find = |name: &str| names.iter().position(|own| same_name(own, name));
        let usual = |name: &str| find(&format!("_{name}")).or(find(name));
        let pick = |given: &Option<String>, flag: &str, [daily, exact]: [&str; 2]| {
            let found =
                given.as_ref().map_or_else(|| usual(daily).or(usual(exact)), |name| find(name));
            found.with_context(|| {
                let wanted = given.as_deref().unwrap_or(daily);
                format!(
                    "there is no column {wanted} among {}\nhint: name it with {flag}",
                    names.join(", ")
                )
            })
        };
        let start = pick(&dating.start_column, "--start-column", ["start_date", "valid_from"])?;
        let end = pick(&dating.end_column, "--end-column", ["end_date", "valid_to"])?;
        ensure!(start != end, "--start-column and --end-column name one column");
        let grain = match (usual("start_date") == Some(start), usual("valid_from") == Some(start)) {
            (true, _) => Grain::Day,
            (_, true) if usual("valid_seq").is_some() => Grain::Change,
            (_, true) => asked.unwrap_or(Grain::Change),
            _ => asked.unwrap_or(Grain::Day),
        };
        let seq = usual("valid_seq").filter(|_| grain == Grain::Change);
        Ok(Dates { start, end, seq, end_day: None, grain })
    }

    pub fn has(&self, column: usize) -> bool {
        [Some(self.start), Some(self.end), self.seq, self.end_day].contains(&Some(column))
    }

    pub fn span(&self, cells: &[Cell], dating: &Dating, zone: &Zone) -> Result<Span> {
        let text = |index: usize| {
            let cell = cells.get(index).filter(|cell| cell.has_value());
            cell.and_then(|cell| str::from_utf8(cell.bytes).ok())
                .map(str::trim)
                .filter(|text| !text.is_empty())
        };
        let time = |text: &str, days_on: i32| match self.grain {
            Grain::Day => Ok(parse_day(text)?.map(|day| zone.end_of(Day(day.0 + days_on)))),
            Grain::Change => parse_instant(text, zone),
        };
        let time = |text: &str, days_on| time(text, days_on).map_err(anyhow::Error::msg);
        let start = text(self.start).map(|text| time(text, 0)).transpose()?.flatten();
        let start = start.context("the version has no start")?;
        let days_on = i32::from(!dating.exclusive_end);
        let open =
            dating.open_end.as_deref().map(|text| time(text, days_on)).transpose()?.flatten();
        let end = text(self.end)
            .map(|text| time(text, days_on))
            .transpose()?
            .flatten()
            .filter(|&end| Some(end) != open);
        if let Some(end) = end {
            let shown = text(self.end).unwrap_or("");
            let may_be_empty = dating.exclusive_end || self.grain == Grain::Change;
            ensure!(
                end > start || (end == start && may_be_empty),
                "the version ends on {shown}, before it starts"
            );
            ensure!(
                end <= zone.end_of(zone.day_of(now())),
                "the version ends on {shown}, which is in the future\nhint: if that marks an open row, pass --open-end {shown}"
            );
        }
        let seq = self
            .seq
            .and_then(text)
            .map(str::parse)
            .transpose()
            .context("valid_seq is not a number")?;
        Ok(Span { start, end, seq: seq.unwrap_or(0) })
    }
}

fn bare(name: &str) -> &str {
    name.trim_matches('_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_of_the_source_is_not_taken_for_a_date_of_its_versions() {
        // The source's columns, the others, and then the flags.
        for (own, added, flags) in [
            ("id", "valid_from valid_to valid_seq valid_to_date", ""),
            ("id start_date end_date", "valid_from valid_to valid_seq", ""),
            ("id valid_to_date", "valid_from valid_to valid_seq", ""),
            ("id valid_to valid_to_date", "valid_from _valid_to valid_seq _valid_to_date", ""),
            ("id end_date", "start_date end_date_", ""),
            ("id _end_date", "start_date end_date", ""),
            ("id end_date _end_date", "start_date __end_date", ""),
            ("id start_date end_date", "since until dw_seq until_date", "since until"),
            ("id _start_date _end_date", "start_date end_date", "start_date end_date"),
        ] {
            let names = Vec::from_iter(own.split(' ').chain(added.split(' ')));
            let mut flags = flags.split_whitespace().map(String::from);
            let dating = Dating {
                start_column: flags.next(),
                end_column: flags.next(),
                ..Dating::default()
            };
            let dates = Dates::find(&names, &dating, None, Some("dw_seq")).unwrap();
            let count = own.split(' ').count();
            assert_eq!((dates.start, dates.end), (count, count + 1), "{names:?}");
            assert!((0..names.len()).all(|at| dates.has(at) == (at >= count)), "{names:?}");
        }
    }

    #[test]
    fn a_last_column_that_only_looks_like_a_partition_is_kept() {
        let names = ["id", "valid_from", "valid_to", "is_open", "valid_to_date"];
        let dates = Dates::find(&names, &Dating::default(), None, None).unwrap();
        assert_eq!(Vec::from_iter((0..names.len()).filter(|&at| dates.has(at))), [1, 2]);
    }
}
