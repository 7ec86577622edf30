//! Turns rows of one shape into keyed, packed changes for one table.

use super::column_names::{KeyColumn, Names, Recent};
use crate::catalog::columns::Columns;
use crate::catalog::secrecy::key_excluded;
use crate::catalog::settings::{SOURCE_COLUMN, same_name};
use crate::config::nearest;
use crate::decode::{RowChange, Shape};
use crate::model::cell::{Cell, Cells, Differences, Token};
use crate::model::change::{Change, Op};
use crate::model::key::{self, MAX_KEY_BYTES};
use crate::model::reading::Reading;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::Zone;
use crate::model::transaction::Marks;
use crate::model::value::Value;
use crate::proto::{Column, Dialect, Layout, Settings, Spec};

type RowTest = dyn FnMut(RowChange) -> bool + Send + Sync;

pub struct RowEncoder {
    pub settings: Settings,
    /// The shape's layout, less the excluded columns.
    pub layout: Layout,
    /// For each column of `layout`, its place in the shape. `None` stands for `_source`.
    kept: Vec<Option<usize>>,
    /// Places in `layout`.
    key: Vec<(usize, Reading)>,
    checked: Vec<(usize, Reading)>,
    /// Places in the shape.
    hashed: Vec<(usize, Reading)>,
    rivals: Vec<Rival>,
    key_prefix: Vec<u8>,
    /// Its rows may lack columns that the table has.
    pub is_partial: bool,
    /// Is asked before any value is hashed.
    pub is_left_out: Option<Box<RowTest>>,
    scratch: Scratch,
}

#[derive(Default)]
struct Scratch {
    text: String,
    new_key: Vec<u8>,
    old_key: Vec<u8>,
    cells: Vec<u8>,
    differences: Vec<u8>,
    transaction: Vec<u8>,
}

/// A column that has given up the key's name to another, which must then hold the same value.
struct Rival {
    /// Places in the shape.
    old: usize,
    new: usize,
    refusal: String,
}

impl RowEncoder {
    /// `known` is the table's columns so far. An error is a dead letter's cause.
    pub fn new(
        settings: Settings,
        shape: &Shape,
        known: Option<&Columns>,
    ) -> Result<RowEncoder, String> {
        RowEncoder::after(&Recent::default(), settings, shape, known)
    }

    pub fn after(
        recent: &Recent,
        settings: Settings,
        shape: &Shape,
        known: Option<&Columns>,
    ) -> Result<RowEncoder, String> {
        let (spec, options) = (&settings.spec.under(shape.layout.key.as_ref()), &settings.options);
        let (names, sent) = (Names { known, recent }, &shape.layout.columns);
        let first = names.first();
        let is_listed = |part: &&String| options.exclude.iter().any(|name| same_name(name, part));
        if let Some(part) = spec.key.iter().find(is_listed) {
            return Err(key_excluded(&spec.name, part));
        }
        let is_kept = |&place: &usize| {
            !options.exclude.iter().any(|name| names.means(name, &sent[place]))
                || spec.key.iter().any(|name| names.original(name, &shape.layout) == Some(place))
        };
        let mut kept: Vec<_> = (0..sent.len()).filter(is_kept).map(Some).collect();
        let mut columns: Vec<Column> =
            kept.iter().flatten().map(|&index| sent[index].clone()).collect();
        let dialect = shape.layout.dialect();
        let is_source = |name: &String| name == SOURCE_COLUMN;
        if dialect != Dialect::Mysql
            && spec.key.iter().any(is_source)
            && !columns.iter().any(|c| is_source(&c.name))
        {
            kept.push(None);
            columns.push(Column { name: SOURCE_COLUMN.into(), ..Column::default() });
        }

        let zone = Zone::named(&options.source_time_zone).unwrap_or(Zone::UTC);
        let (mut key, mut rivals) = (Vec::new(), Vec::new());
        for (part, (name, sql_type)) in spec.key.iter().zip(&spec.key_types).enumerate() {
            let found = names.key_column(spec, part, shape);
            let place = found.map(|found| found.place);
            let is_there = place.is_some() || is_source(name);
            let Some(index) = kept.iter().position(|&kept| is_there && kept == place) else {
                return Err(match place {
                    Some(place) => key_excluded(&spec.name, &sent[place].name),
                    None => missing_key_column(&spec.name, name, sent),
                });
            };
            if let Some(KeyColumn { place: new, rival: Some(old) }) = found {
                rivals.push(Rival { old, new, refusal: name_taken(spec, part, &sent[old].name) });
            }
            let sql_type = sql_type.parse::<SqlType>().ok();
            if let Some(first) = first.filter(|_| sql_type.is_none()) {
                let sent = &columns[index];
                let learnt = known.and_then(|known| known.all[known.find(name)?].sql_type.as_ref());
                if let Some(of) = respelt_type(first.dialect(), dialect, sent, learnt) {
                    return Err(format!(
                        "{table} was started with no type for its key column {name}, and as {of} \
                         this row's key may be spelt otherwise than the stored one\n\
                         hint: set `types = {{ {name} = \"{of}\" }}` under [tables.\"{table}\"], \
                         run `zipper rebuild {table}`, and try again",
                        table = spec.name
                    ));
                }
            }
            key.push((index, Reading::new(dialect, &columns[index], sql_type.as_ref(), &zone)));
        }
        let is_hashed = |index: &usize| match key.iter().position(|part| part.0 == *index) {
            Some(part) if shape.layout.key.is_none() => spec.is_hashed(part),
            _ => options.hash.iter().any(|name| names.means(name, &columns[*index])),
        };
        let hashed = (0..columns.len()).filter(is_hashed).filter_map(|index| {
            Some((kept[index]?, names.hashing(options, dialect, &columns[index])))
        });
        let hashed = Vec::from_iter(hashed);
        if !hashed.is_empty() && !options.hasher().has_key() {
            return Err(format!("the hash_key of {} is not set", spec.name));
        }
        let checked = columns.iter().enumerate().filter_map(|(index, column)| {
            let configured =
                options.types.iter().find(|declared| names.means(&declared.column, column));
            let configured =
                configured.and_then(|declared| declared.sql_type.parse::<SqlType>().ok());
            // A file is refused whole, so it can be held to the table's types at no risk of loss.
            let tables = known.filter(|_| dialect == Dialect::Mysql && column.sql_type.is_none());
            let tables =
                tables.and_then(|known| known.all[known.find(&column.name)?].sql_type.as_ref());
            let reading = Reading::new(dialect, column, configured.as_ref().or(tables), &zone);
            reading.can_fail().then_some((index, reading))
        });
        let checked = checked.collect();
        let is_partial = dialect != Dialect::Debezium
            && first.is_some_and(|first| first.columns.len() > columns.len());
        let layout = Layout { columns, ..shape.layout.clone() };
        let (scratch, key_prefix) = (Scratch::default(), key::prefix(layout.key.as_ref()));
        Ok(RowEncoder {
            settings,
            layout,
            kept,
            key,
            checked,
            hashed,
            rivals,
            key_prefix,
            is_partial,
            is_left_out: None,
            scratch,
        })
    }

    /// For rows from MySQL itself, whose values fit their types even if they are 30 February.
    pub fn trusting(self) -> RowEncoder {
        RowEncoder { checked: Vec::new(), ..self }
    }

    /// The columns that its keys are made from.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.key.iter().map(|(index, _)| &self.layout.columns[*index])
    }

    pub fn hashes_key(&self) -> bool {
        let is_key = |place| self.key.iter().any(|&(index, _)| self.kept[index] == Some(place));
        self.hashed.iter().any(|&(place, _)| is_key(place))
    }

    /// Gives `take` the change with its key, or two changes if the key itself changed.
    #[inline]
    pub fn feed(
        &mut self,
        sent: RowChange,
        take: impl FnMut(&[u8], &Change),
    ) -> Result<(), String> {
        if self.hashed.is_empty() {
            return self.pack(sent, take);
        }
        if self.is_left_out.as_mut().is_some_and(|test| test(sent)) {
            return Ok(());
        }
        let images = [sent.row, sent.before.unwrap_or_default()];
        let digests = images.map(|image| {
            let hashed = self.hashed.iter();
            Vec::from_iter(hashed.filter_map(|(at, it)| Some((*at, it.digest(*image.get(*at)?)?))))
        });
        let mut images = images.map(<[Cell]>::to_vec);
        for (image, digests) in images.iter_mut().zip(&digests) {
            digests.iter().for_each(|(place, digest)| image[*place] = digest.get().cell());
        }
        let [row, before] = &images;
        self.pack(RowChange { row, before: sent.before.map(|_| &before[..]), ..sent }, take)
    }

    fn pack(
        &mut self,
        sent: RowChange,
        mut take: impl FnMut(&[u8], &Change),
    ) -> Result<(), String> {
        let RowChange { op, time, position, transaction: mut told, row, before, .. } = sent;
        let RowEncoder { layout, kept, key, checked, rivals, key_prefix, scratch, .. } = self;
        let Scratch { text, new_key, old_key, cells, differences, transaction } = scratch;
        let source = Cell::text(&layout.source);
        let cell = |image, index: usize| cell_of(image, kept[index], source);
        // A partial image may leave an unchanged value to the other image.
        let either = |first, second: Option<_>, index| match cell(first, index) {
            Cell { token: Token::Absent, .. } => {
                second.map_or(Cell::ABSENT, |other| cell(other, index))
            }
            sent => sent,
        };
        let blame =
            |index: usize, cause: String| format!("column {}: {cause}", layout.columns[index].name);

        for Rival { old, new, refusal } in rivals.iter() {
            let [old, new] = [old, new].map(|&place| cell_of(row, Some(place), source));
            // Rows inserted after a migration leave the old column at its default.
            let is_unset = !old.has_value() || matches!(old.bytes, b"" | b"0");
            if !is_unset && old.bytes != new.bytes {
                return Err(refusal.clone());
            }
        }
        for (index, reading) in checked.iter() {
            text.clear();
            reading.read(cell(row, *index), text).map_err(|cause| blame(*index, cause))?;
        }
        let mut pack_key = |out: &mut Vec<u8>, first, second| {
            out.clone_from(key_prefix);
            for (index, reading) in key.iter() {
                let cell = either(first, second, *index);
                text.clear();
                let kind = reading.read(cell, text).map_err(|cause| blame(*index, cause))?;
                let value = Value { kind, text };
                if value.is_null() {
                    return Err(blame(*index, "it is part of the key, but has no value".into()));
                }
                key::push_part(out, &value.key_text());
            }
            match out.len() > MAX_KEY_BYTES {
                true => Err(format!("its key is longer than the limit of {MAX_KEY_BYTES} bytes")),
                false => Ok(()),
            }
        };
        pack_key(new_key, row, before)?;
        let respelt = before.filter(|&before| {
            key.iter().any(|&(index, _)| cell(before, index) != cell(row, index))
        });
        let moved = respelt
            .filter(|&before| pack_key(old_key, before, Some(row)).is_ok() && old_key != new_key);

        if moved.is_some() {
            told.marks = told.marks.and(Marks::MOVES_KEY);
        }
        transaction.clear();
        told.pack(transaction);
        let mut pack_row = |op, key: &[u8], first, second, before: Option<_>| {
            cells.clear();
            differences.clear();
            for (index, &place) in kept.iter().enumerate() {
                let new = either(first, second, index);
                new.pack(cells);
                match before.map(|before| cell_of(before, place, source)) {
                    Some(old) if old != new => Differences::push(differences, index, old),
                    _ => {}
                }
            }
            let before = before.map(|_| Differences(differences));
            take(key, &Change { op, time, position, transaction, row: Cells(cells), before });
        };
        match moved {
            Some(before) => {
                pack_row(Op::Delete, old_key, before, None, None);
                pack_row(Op::Insert, new_key, row, Some(before), None);
            }
            None => pack_row(op, new_key, row, before, before),
        }
        Ok(())
    }
}

/// A key column's type, if it would part one row's history between two keys. With no type at the
/// table's start, keys were kept as `first` spelt them: a file's `12.50` is not DECIMAL's `12.5`.
fn respelt_type(
    first: Dialect,
    dialect: Dialect,
    sent: &Column,
    learnt: Option<&SqlType>,
) -> Option<SqlType> {
    let own = sent.sql_type().parse::<SqlType>().ok();
    let is_typed = own.is_some();
    let counts_days = first == Dialect::Debezium || (dialect == Dialect::Debezium && !is_typed);
    let of = own.or(learnt.cloned()).filter(|_| is_typed || first != dialect)?;
    let is_plain = match of.family {
        Family::Integer | Family::Text | Family::Year | Family::Enum => true,
        Family::Date => !counts_days,
        _ => false,
    };
    (!is_plain).then_some(of)
}

fn cell_of<'a>(image: &'a [Cell<'a>], place: Option<usize>, source: Cell<'a>) -> Cell<'a> {
    place.map_or(source, |place| image.get(place).copied().unwrap_or(Cell::ABSENT))
}

fn name_taken(spec: &Spec, part: usize, renamed: &str) -> String {
    let (table, mut key) = (&spec.name, spec.key.clone());
    let name = std::mem::replace(&mut key[part], renamed.into());
    format!(
        "{table}'s key column {name} was renamed to {renamed}, and the column that is now {name} \
         has another value\nhint: run `zipper rebuild {table} --key {}` and retry, if that \
         is unique in every row to come; or else go on in a new table, by `sources` under \
         [tables.\"{table}_2\"]",
        key.join(",")
    )
}

fn missing_key_column(table: &str, name: &str, sent: &[Column]) -> String {
    match nearest(name, sent.iter().map(|column| column.name.as_str())) {
        Some(guess) => {
            format!("the row lacks {table}'s key column {name}; the nearest that it has is {guess}")
        }
        None => format!("the row has no columns, and so lacks {table}'s key column {name}"),
    }
}
