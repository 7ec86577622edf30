//! Turns rows of one shape into keyed, packed changes for one table.

use super::settings::{SOURCE_COLUMN, key_excluded, same_name};
use crate::config::nearest;
use crate::decode::{RowChange, Shape};
use crate::model::cell::{Cell, Cells, Differences, Token};
use crate::model::change::{Change, Op};
use crate::model::key::{self, MAX_KEY_BYTES};
use crate::model::reading::Reading;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::Zone;
use crate::model::value::Value;
use crate::proto::{Column, Dialect, Layout, Settings, Spec};
use crate::zip::columns::Columns;

pub struct Feeder {
    pub settings: Settings,
    /// The shape's layout, less the excluded columns.
    pub layout: Layout,
    /// For each column of `layout`, its place in the shape. `None` stands for `_source`.
    kept: Vec<Option<usize>>,
    /// Places in `layout`.
    key: Vec<(usize, Reading)>,
    checked: Vec<(usize, Reading)>,
    /// Its rows may lack columns that the table has.
    pub is_partial: bool,
    scratch: Scratch,
}

#[derive(Default)]
struct Scratch {
    text: String,
    new_key: Vec<u8>,
    old_key: Vec<u8>,
    cells: Vec<u8>,
    differences: Vec<u8>,
}

/// What a pipeline has seen of a table, which the catalog may not hold yet.
#[derive(Clone, Default)]
pub struct Recent {
    /// The layout of the row that created the table.
    pub first: Option<Layout>,
    /// Columns' old and new names, oldest first.
    pub renames: Vec<(String, String)>,
}

impl Recent {
    /// Whether the column that was `name` has been called `sent` since.
    fn became(&self, name: &str, sent: &str) -> bool {
        let mut current = name;
        self.renames.iter().any(|(old, new)| {
            let follows = same_name(old, current);
            current = if follows { new } else { current };
            follows && same_name(new, sent)
        })
    }
}

impl Feeder {
    /// `known` is the table's columns so far. An error is a dead letter's cause.
    pub fn new(
        settings: Settings,
        shape: &Shape,
        known: Option<&Columns>,
    ) -> Result<Feeder, String> {
        Feeder::after(&Recent::default(), settings, shape, known)
    }

    pub fn after(
        recent: &Recent,
        settings: Settings,
        shape: &Shape,
        known: Option<&Columns>,
    ) -> Result<Feeder, String> {
        let Settings { spec, tuning } = &settings;
        let first = known.and_then(|known| known.layout(0)).or(recent.first.as_ref());
        let means = |name: &str, column: &Column| {
            same_name(name, &column.name)
                || known.is_some_and(|known| known.also_names(name, &column.name))
                || recent.became(name, &column.name)
        };
        let sent = &shape.layout.columns;
        let excluded = |index: &usize| tuning.exclude.iter().any(|name| means(name, &sent[*index]));
        let mut kept: Vec<_> = (0..sent.len()).filter(|index| !excluded(index)).map(Some).collect();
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

        let zone = Zone::named(&tuning.source_time_zone).unwrap_or(Zone::UTC);
        let mut key = Vec::new();
        for (part, (name, sql_type)) in spec.key.iter().zip(&spec.key_types).enumerate() {
            // A key column may have been renamed by DDL that has not arrived yet. Then its old and
            // new names have never been in one row.
            let renamed = shape.key.get(part).filter(|new| {
                let has_both = |layout: &Layout| {
                    [name, *new].iter().all(|name| column_of(layout, name).is_some())
                };
                let was_dropped = |known: &Columns| {
                    known.find(name).is_some_and(|id| known.all[id].dropped.is_some())
                };
                let mut layouts = known.into_iter().flat_map(Columns::layouts).chain(first);
                first.is_some()
                    && shape.key.len() == spec.key.len()
                    && !layouts.any(has_both)
                    && !known.is_some_and(was_dropped)
            });
            let find = |name: &String| columns.iter().position(|column| means(name, column));
            let Some(index) = find(name).or_else(|| find(renamed?)) else {
                return Err(missing_key_column(&spec.name, name, sent, &tuning.exclude));
            };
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
        let checked = columns.iter().enumerate().filter_map(|(index, column)| {
            let configured = tuning.types.iter().find(|declared| means(&declared.column, column));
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
        let layout =
            Layout { source: shape.layout.source.clone(), dialect: dialect.into(), columns };
        Ok(Feeder { settings, layout, kept, key, checked, is_partial, scratch: Scratch::default() })
    }

    /// Refuses rows that the table's key may no longer tell apart, as the source's has changed.
    pub fn check_source_key(&self, named: &[String]) -> Result<(), String> {
        let Spec { name, key, source_key, .. } = &self.settings.spec;
        let relied_on = !source_key.is_empty()
            && source_key.iter().all(|part| key.iter().any(|own| same_name(own, part)));
        let is_in_key = |part: &String| {
            self.key.iter().any(|(index, _)| same_name(&self.layout.columns[*index].name, part))
        };
        if !relied_on || named.iter().all(is_in_key) {
            return Ok(());
        }
        let (old, new) = (key.join(","), named.join(","));
        Err(format!(
            "the source's key is now {new}, and {name} is keyed by {old}\nhint: run `zipper rebuild \
             {name} --key {new}`, or if {old} is still unique, set `key` under [tables.\"{name}\"]; then retry"
        ))
    }

    /// Gives `take` the change with its key, or two changes if the key itself changed.
    pub fn feed(
        &mut self,
        sent: RowChange,
        mut take: impl FnMut(&[u8], &Change),
    ) -> Result<(), String> {
        let RowChange { op, time, position, row, before } = sent;
        let Feeder { layout, kept, key, checked, scratch, .. } = self;
        let Scratch { text, new_key, old_key, cells, differences } = scratch;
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

        for (index, reading) in checked.iter() {
            text.clear();
            reading.read(cell(row, *index), text).map_err(|cause| blame(*index, cause))?;
        }
        let mut pack_key = |out: &mut Vec<u8>, first, second| {
            out.clear();
            for (index, reading) in key.iter() {
                let cell = either(first, second, *index);
                if matches!(cell.token, Token::Null | Token::Absent) {
                    return Err(blame(*index, "it is part of the key, but has no value".into()));
                }
                text.clear();
                let kind = reading.read(cell, text).map_err(|cause| blame(*index, cause))?;
                key::push_part(out, &Value { kind, text }.key_text());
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
            take(key, &Change { op, time, position, row: Cells(cells), before });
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

fn column_of<'a>(layout: &'a Layout, name: &str) -> Option<&'a Column> {
    layout.columns.iter().find(|column| same_name(&column.name, name))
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

fn missing_key_column(table: &str, name: &str, sent: &[Column], exclude: &[String]) -> String {
    if exclude.iter().any(|excluded| same_name(excluded, name)) {
        return key_excluded(table, name);
    }
    match nearest(name, sent.iter().map(|column| column.name.as_str())) {
        Some(guess) => {
            format!("the row lacks {table}'s key column {name}; the nearest that it has is {guess}")
        }
        None => format!("the row has no columns, and so lacks {table}'s key column {name}"),
    }
}
