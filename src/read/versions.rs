//! A table's versions, key by key.

use std::fmt::Write;

use anyhow::{Result, anyhow, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::View;
use super::timelines::{Folds, Timelines};
use crate::catalog::TableState;
use crate::model::cell::Cell;
use crate::model::key;
use crate::model::reading::Reading;
use crate::model::row::Row;
use crate::model::sql_type::SqlType;
use crate::model::time::{Day, FOREVER, Utc, Zone};
use crate::model::transaction::Marks;
use crate::model::value::{Kind, Value};
use crate::proto::{Column, Dialect, Grain, Key, Table};
use crate::zip::entry::entries;
use crate::zip::table_view::TableView;
use crate::zip::versions::{Emit, Life, Tick};

/// Reads keys in order, through one table view.
pub struct Reader<'a> {
    timelines: Timelines<'a>,
    pub folds: Folds<'a>,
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
        Reader { timelines: Timelines::new(view, table_view, key), folds }
    }

    /// The next key, or `None` after the last. A key may turn out to have no versions.
    pub fn key(&self) -> Result<Option<&[u8]>> {
        self.timelines.key()
    }

    /// Skips to `key`, and says whether it is there.
    pub fn advance_to(&mut self, key: &[u8]) -> Result<bool> {
        self.timelines.advance_to(key)
    }

    /// Gives the next key's versions, oldest first.
    pub fn versions(&mut self, emit: &mut Emit) -> Result<()> {
        self.timelines.fold(&mut [(&mut self.folds, emit)])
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

pub(super) fn digest(row: &Row) -> u64 {
    let values = (0..row.width()).map(|column| row.bytes(column));
    values.fold(0, |seed, (kind, text)| xxh3_64_with_seed(text, seed ^ kind as u64))
}

/// What the stored keys start with that an operator means by a key, or by its first columns. After a
/// change of primary key, those are the present key and the ones that its row has come from.
pub fn key_prefixes(view: &View, state: &TableState, values: &[String]) -> Result<Vec<Vec<u8>>> {
    let (table, table_view) = (&state.table, state.writing());
    let kin = view.catalog.kin(table);
    let later = kin.iter().rev().flat_map(|table| table.later_keys());
    let keys = Vec::from_iter([None].into_iter().chain(later.map(Some)));
    if values.is_empty() || keys.len() == 1 {
        return Ok(vec![pack_key(table, None, values)?]);
    }
    let present = view.catalog.present_key(state);
    let packed = |key| pack_key(table, key, values);
    let has_rows = |prefix: &Vec<u8>| {
        let timelines = Timelines::new(view, table_view, prefix);
        timelines.key().is_ok_and(|key| key.is_some_and(|key| key.starts_with(prefix)))
    };
    // A row that was gone before the change has only its key of then.
    let mut tried = [present.as_ref()].into_iter().chain(keys.into_iter().rev()).flat_map(packed);
    let mut prefixes = vec![tried.find(has_rows).map_or_else(|| packed(present.as_ref()), Ok)?];
    let mut next = 0;
    while let Some(key) = prefixes.get(next).cloned() {
        next += 1;
        for mut cursor in table_view.members().map(|member| view.snapshot.timelines(member.table)) {
            cursor.seek(&key);
            if cursor.key()? != Some(&key) {
                continue;
            }
            cursor.pages(|_, page| {
                for entry in entries(page.entries).flatten().filter(|it| it.withdrawn.is_none()) {
                    let other = entry
                        .change
                        .other_key()
                        .filter(|_| entry.change.marks().has(Marks::NEW_KEY));
                    prefixes.extend(
                        other.map(<[u8]>::to_vec).filter(|other| !prefixes.contains(other)),
                    );
                }
                Ok(())
            })?;
        }
    }
    prefixes.sort();
    Ok(prefixes)
}

fn pack_key(table: &Table, later: Option<&Key>, values: &[String]) -> Result<Vec<u8>> {
    let spec = table.spec.under(later);
    let (name, columns) = (table.name(), &spec.key);
    ensure!(
        values.len() <= columns.len(),
        "{name} has the key {}, but --key was given {} times\nhint: give one for each key column",
        columns.join(","),
        values.len()
    );
    let zone = Zone::named(&table.options().source_time_zone)?;
    let mut packed = key::prefix(later);
    for ((value, column), sql_type) in values.iter().zip(columns).zip(&spec.key_types) {
        let sql_type = sql_type.parse::<SqlType>().ok();
        let reading = Reading::new(Dialect::Mysql, &Column::default(), sql_type.as_ref(), &zone);
        let mut text = String::new();
        let kind = reading
            .read(Cell::text(value), &mut text)
            .map_err(|cause| anyhow!("--key for {column}: {cause}"))?;
        key::push_part(&mut packed, &Value { kind, text: &text }.key_text());
    }
    Ok(packed)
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
