//! A table's versions, key by key.

use std::fmt::Write;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::View;
use super::timelines::{Folds, Timelines};
use crate::catalog::TableState;
use crate::model::row::Row;
use crate::model::sql_type::SqlType;
use crate::model::time::{Day, FOREVER, Utc};
use crate::model::value::{Kind, Value};
use crate::proto::Grain;
use crate::zip::skimming::Skimming;
use crate::zip::table_view::TableView;
use crate::zip::versions::{Emit, Life, Tick};

/// Reads keys in order, through one table view.
pub struct Reader<'a> {
    timelines: Timelines<'a>,
    pub folds: Folds<'a>,
    skimming: Option<Skimming<'a>>,
}

pub type KeptVersion = (Life, Row);

impl<'a> Reader<'a> {
    /// It starts before the first key.
    pub fn new(view: &'a View, table_view: &'a TableView, grain: Grain) -> Self {
        Reader::starting_at(view, table_view, grain, &[])
    }

    pub fn starting_at(
        view: &'a View,
        table_view: &'a TableView,
        grain: Grain,
        key: &[u8],
    ) -> Self {
        let folds = Folds::new(table_view, grain, view.catalog.progress.next_serial);
        Reader { timelines: Timelines::new(view, table_view, key), folds, skimming: None }
    }

    /// The same for one that wants only the versions, and so need not see every change.
    pub fn skimming(view: &'a View, table_view: &'a TableView, grain: Grain, key: &[u8]) -> Self {
        let skimming = Skimming::new(table_view, grain, view.catalog.progress.next_serial);
        Reader { skimming, ..Reader::starting_at(view, table_view, grain, key) }
    }

    /// The next key, or `None` after the last. A key may turn out to have no versions.
    pub fn key(&self) -> Result<Option<&[u8]>> {
        self.timelines.key()
    }

    /// As `Cursor::expect`.
    pub fn expect(&mut self, keys: &[Vec<u8>]) {
        self.timelines.expect(keys);
    }

    /// Skips to `key`, and says whether it is there.
    pub fn advance_to(&mut self, key: &[u8]) -> Result<bool> {
        self.timelines.advance_to(key)
    }

    /// Gives the next key's versions, oldest first.
    pub fn versions(&mut self, emit: &mut Emit) -> Result<()> {
        match self.skimming {
            Some(skimming) => self.timelines.skim(skimming, (&mut self.folds, emit)),
            None => self.timelines.fold(&mut [(&mut self.folds, emit)]),
        }
    }

    /// Copies the next key's open version to `open`, and returns whether it has one.
    pub fn open_row(&mut self, open: &mut Row) -> Result<bool> {
        let mut is_open = false;
        self.versions(&mut |life, row| {
            is_open = life.end.is_none();
            is_open.then(|| open.copy_from(row));
            Ok(())
        })?;
        Ok(is_open)
    }

    /// The next key's versions, each with a digest of its values.
    pub fn digests(&mut self) -> Result<Vec<(Life, u64)>> {
        let mut digests = Vec::new();
        self.versions(&mut |life, row| {
            digests.push((life, digest(row)));
            Ok(())
        })?;
        Ok(digests)
    }

    /// The next key's versions that are `wanted`.
    pub fn collect(&mut self, wanted: impl Fn(&Life) -> bool) -> Result<Vec<KeptVersion>> {
        let mut versions = Vec::new();
        self.versions(&mut |life, row| {
            versions.extend(wanted(&life).then(|| (life, row.clone())));
            Ok(())
        })?;
        Ok(versions)
    }
}

pub fn digest(row: &Row) -> u64 {
    let values = (0..row.width()).map(|column| row.bytes(column));
    values.fold(0, |seed, (kind, text)| xxh3_64_with_seed(text, seed ^ kind as u64))
}

/// The columns that a version has besides the source's.
pub struct Added {
    grain: Grain,
    pub names: Vec<String>,
    text: [String; 3],
}

impl Added {
    pub fn new(table_view: &TableView, grain: Grain) -> Added {
        let usual: &[&str] = match grain {
            Grain::Day => &["start_date", "end_date"],
            Grain::Change => &["valid_from", "valid_to", "valid_seq"],
        };
        let columns = &table_view.columns;
        let is_taken = |name: &str| {
            columns.shown.iter().any(|&id| columns.all[id].name.eq_ignore_ascii_case(name))
        };
        let free = |name: &&str| {
            let mut name = name.to_string();
            while is_taken(&name) {
                name.insert(0, '_');
            }
            name
        };
        Added { grain, names: usual.iter().map(free).collect(), text: Default::default() }
    }

    pub fn values(&mut self, life: Life) -> impl Iterator<Item = Value<'_>> {
        let [start, end, seq] = &mut self.text;
        [&mut *start, end, seq].into_iter().for_each(String::clear);
        // Writing to a string cannot fail.
        let _ = match self.grain {
            Grain::Day => write!(start, "{}", Day(life.start as i32)).and(write!(
                end,
                "{}",
                life.end.map_or(Day::OPEN, |end| Day(end as i32 - 1))
            )),
            Grain::Change => write!(start, "{}", Utc(life.start))
                .and(write!(end, "{}", Utc(life.end.unwrap_or(FOREVER))))
                .and(write!(seq, "{}", life.seq)),
        };
        let kinds = [Kind::Text, Kind::Text, Kind::Integer];
        self.text.iter().zip(kinds).take(self.names.len()).map(|(text, kind)| Value { kind, text })
    }

    /// That of the column at this place among `names`.
    pub fn sql_type(grain: Grain, nth: usize) -> Option<SqlType> {
        let time = if grain == Grain::Day { "date" } else { "timestamp(6)" };
        [time, time, "bigint"][nth].parse().ok()
    }

    pub fn show(grain: Grain, tick: Tick) -> String {
        match grain {
            Grain::Day => Day(tick as i32).to_string(),
            Grain::Change => Utc(tick).to_string(),
        }
    }
}

/// The grain to read a table at, which cannot be finer than its own.
pub fn grain_of(state: &TableState, asked: Option<Grain>) -> Result<Grain> {
    let (name, own) = (state.table.name(), state.table.spec.grain());
    ensure!(
        own == Grain::Change || asked != Some(Grain::Change),
        "{name} keeps one version a day\nhint: `zipper changes {name}` lists its changes, \
         and `zipper rebuild {name} --grain change` keeps every change"
    );
    Ok(asked.unwrap_or(own))
}
