//! The SQL that does to MySQL what a revert does to the history.
//!
//! Each row gets one statement, from what the source holds to what the history shows, so its way
//! back through Kafka opens no version. They run newest first, as unique and foreign keys need.

mod sql;
mod target;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use self::target::{Mending, Target};
use crate::catalog::{Catalog, TableState};
use crate::disk;
use crate::model::row::Row;
use crate::model::time::{Micros, Utc};
use crate::model::transaction::Marks;
use crate::model::value::KeptValue;
use crate::proto::Position;
use crate::sorter::Sorter;
use crate::zip::damage::Spot;
use crate::zip::entry::Half;
use crate::zip::fold::Findings;
use crate::zip::overlay::blend;

/// A cascade goes no deeper.
const DEEPEST: u8 = 15;

pub struct Repair<'a> {
    catalog: &'a Catalog,
    left_out: &'a [String],
    tmp: &'a Path,
    places: BTreeMap<String, usize>,
    /// Each with how many tables lie between it and one that has no parent.
    targets: Vec<(Target<'a>, u8)>,
    /// In the order of their statements.
    mends: Sorter,
    /// The changes of key of which a later change has undone one half.
    broken: HashSet<Half>,
}

/// What one row needs.
#[derive(Serialize, Deserialize)]
struct Mend {
    target: usize,
    bad: Option<Vec<KeptValue>>,
    good: Option<Vec<KeptValue>>,
    hit: Vec<bool>,
    /// Another transaction has changed the row that was inserted, so it stays.
    is_in_use: bool,
    /// If it is one half of a change of key: its serial, and its place in the log.
    half: Option<(u64, Option<Place>)>,
    other_half: Option<Half>,
}

type Place = (u64, u64, u64);

/// What a script does, by source table.
#[derive(Default)]
pub struct Tally {
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
}

impl<'a> Repair<'a> {
    pub fn new(
        catalog: &'a Catalog,
        left_out: &'a [String],
        (tmp, memory): (&'a Path, usize),
    ) -> Self {
        let (places, targets, mends) = (BTreeMap::new(), Vec::new(), Sorter::new(tmp, memory / 4));
        Repair { catalog, left_out, tmp, places, targets, mends, broken: HashSet::new() }
    }

    /// Refuses a table whose rows cannot be followed from `since` to now.
    pub fn check(state: &TableState, since: Micros) -> Result<()> {
        let changes = state.table.key_changes(&state.writing().columns);
        let Some(change) = changes.iter().find(|it| it.noted.event.time >= since) else {
            return Ok(());
        };
        bail!(
            "the primary key of {} changed at {}, after the changes to repair\nhint: no SQL was \
             printed; `zipper changes` has their rows before and after",
            state.table.name(),
            Utc(change.noted.event.time)
        )
    }

    pub fn add(
        &mut self,
        state: &'a TableState,
        Findings { damage, source, shown, holder }: Findings,
    ) -> Result<()> {
        self.broken.extend(damage.half.filter(|_| damage.since.is_some() && !damage.is_whole));
        let (bad, good) = match (source, shown) {
            (Some(bad), Some(good)) => (Some(bad), Some(good)),
            (Some(bad), None) if damage.is_whole => {
                (Some(damage.left.clone().filter(|_| damage.since.is_some()).unwrap_or(bad)), None)
            }
            (None, good @ Some(_)) if damage.is_whole => (None, good),
            _ => return Ok(()),
        };
        let target = self.target(state, holder)?;
        // A row comes back where it was deleted, and is otherwise mended where it first went wrong.
        let spot = if bad.is_none() { damage.last } else { damage.first };
        let is_half = spot.marks.has(Marks::MOVES_KEY) && (bad.is_none() || good.is_none());
        let order = order(spot, self.targets[target].1, good.is_none() && !is_half);
        let kept = |row: Row| Vec::from_iter((0..row.width()).map(|id| row.get(id).into()));
        // All the rows of a cascade share their parent's place.
        let place = spot.position.filter(|_| !spot.marks.has(Marks::CASCADE)).map(|at| at.place());
        let mend = Mend {
            target,
            is_in_use: good.is_none() && damage.since.is_some(),
            bad: bad.map(kept),
            good: good.map(kept),
            hit: damage.hit,
            half: is_half.then_some((spot.serial, place)),
            other_half: spot.half.filter(|_| is_half),
        };
        self.mends.push(&order, &serde_json::to_vec(&mend)?)
    }

    fn target(&mut self, state: &'a TableState, source: &str) -> Result<usize> {
        if let Some(&place) = self.places.get(source) {
            return Ok(place);
        }
        let target = Target::new(self.catalog, state, source, self.left_out)?;
        if let Some(name) = target.names().find(|name| name.contains(char::is_control)) {
            bail!(
                "the name {name:?} has a control character, which no script can carry safely\nhint: rename it, or --leave-out the column"
            );
        }
        let (mut depth, mut level) = (0, BTreeSet::from_iter(target.parents().map(String::from)));
        while !level.is_empty() && depth < DEEPEST {
            let parents = level.iter().filter_map(|it| {
                Target::new(self.catalog, self.catalog.fed_by(it)?.0, it, &[]).ok()
            });
            level = parents.flat_map(|it| Vec::from_iter(it.parents().map(String::from))).collect();
            depth += 1;
        }
        self.targets.push((target, depth));
        Ok(*self.places.entry(source.into()).or_insert(self.targets.len() - 1))
    }

    /// Gives `print` the whole script, line by line, or else nothing of it.
    pub fn write(
        self,
        mut print: impl FnMut(&str) -> Result<()>,
    ) -> Result<BTreeMap<String, Tally>> {
        let file = || {
            disk::temporary(self.tmp)
                .map(BufWriter::new)
                .context("cannot write a temporary file in the data directory")
        };
        let targets = Vec::from_iter(self.targets.into_iter().map(|(target, _)| target));
        let mut script =
            Script { targets, tallies: BTreeMap::new(), statements: file()?, reports: file()? };
        let mut waiting: Option<Mend> = None;
        self.mends.visit(|_, mend| {
            let mend: Mend = serde_json::from_slice(mend)?;
            // Alone, it would delete the row's only copy, or make a second.
            if mend.other_half.is_some_and(|half| self.broken.contains(&half)) {
                return Ok(());
            }
            match waiting.take() {
                Some(other) if other.moved_to(&mend) => script.add(Mend::joined(other, mend)),
                Some(other) if mend.moved_to(&other) => script.add(Mend::joined(mend, other)),
                other => {
                    waiting = Some(mend);
                    other.map_or(Ok(()), |other| script.add(other))
                }
            }
        })?;
        waiting.map_or(Ok(()), |last| script.add(last))?;
        let Script { targets, tallies, statements, reports } = script;
        if tallies.is_empty() {
            return Ok(tallies);
        }
        let mut opening = sql::SETTINGS.to_owned();
        let checks = String::from_iter(targets.iter().map(Target::checks));
        if !checks.is_empty() {
            opening +=
                &format!("\n-- These stop the script if a table is not as it assumes.\n{checks}");
        }
        opening += "\nSTART TRANSACTION;";
        for (heading, lines) in
            [(&*opening, statements), ("\n-- These print the rows that were left alone.", reports)]
        {
            let mut lines = lines.into_inner()?;
            lines.rewind()?;
            heading.lines().try_for_each(&mut print)?;
            BufReader::new(lines).lines().try_for_each(|line| print(&line?))?;
        }
        print("COMMIT;").map(|()| tallies)
    }
}

/// Newest first. A cascade's rows follow their parent, which has their position. Within a second
/// that has no positions, children are deleted before their parents, and come back after them.
fn order(Spot { time, position, serial, marks, .. }: Spot, depth: u8, deletes: bool) -> Vec<u8> {
    let (file, offset, row) = position.as_ref().map(Position::place).unwrap_or_default();
    let is_cascade = marks.has(Marks::CASCADE);
    let rank = match position {
        None if deletes => DEEPEST - depth,
        _ if is_cascade => 2 * (DEEPEST + 1) + depth,
        None => DEEPEST + 1 + depth,
        Some(_) => 0,
    };
    let serial = if is_cascade { serial } else { !serial };
    let parts = [!(time as u64 ^ 1 << 63), !file, !offset, !row, rank.into(), serial];
    parts.map(u64::to_be_bytes).concat()
}

impl Mend {
    /// Whether one update took this row away, and brought the other under a new key.
    fn moved_to(&self, new: &Mend) -> bool {
        let Some(((serial, at), (its_serial, its))) = self.half.zip(new.half) else { return false };
        let is_next_row = at.zip(its).is_some_and(|(at, its)| {
            (at.0, at.1) == (its.0, its.1) && matches!(its.2.wrapping_sub(at.2), 0 | 1)
        });
        (self.target, self.bad.is_none(), new.good.is_none()) == (new.target, true, true)
            && (serial + 1 == its_serial || is_next_row)
    }

    fn joined(old: Mend, new: Mend) -> Mend {
        Mend { bad: new.bad, hit: vec![true; old.hit.len()], ..old }
    }
}

struct Script<'a> {
    targets: Vec<Target<'a>>,
    tallies: BTreeMap<String, Tally>,
    statements: BufWriter<File>,
    reports: BufWriter<File>,
}

impl Script<'_> {
    fn add(&mut self, mend: Mend) -> Result<()> {
        let target = &mut self.targets[mend.target];
        let row = |values: &Vec<KeptValue>| blend(values.len(), |id| values[id].get());
        let (statement, count): (_, fn(&mut Tally) -> &mut u64) =
            match [&mend.bad, &mend.good].map(|it| it.as_ref().map(row)) {
                [Some(bad), Some(good)] => {
                    (target.update(&bad, &good, |id| mend.hit.get(id) == Some(&true))?, |it| {
                        &mut it.updates
                    })
                }
                [None, Some(good)] => (Some(target.insert(&good)?), |it| &mut it.inserts),
                [Some(bad), None] if !mend.is_in_use => {
                    (Some(target.delete(&bad)?), |it| &mut it.deletes)
                }
                _ => return Ok(()),
            };
        let Some(Mending { statement, report }) = statement else { return Ok(()) };
        *count(self.tallies.entry(target.source.clone()).or_default()) += 1;
        self.statements.write_all(statement.as_bytes())?;
        Ok(self.reports.write_all(report.as_bytes())?)
    }
}
