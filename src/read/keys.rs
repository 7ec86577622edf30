//! The stored keys that an operator means by some values.

use anyhow::{Result, anyhow, ensure};

use super::View;
use super::timelines::Timelines;
use crate::catalog::TableState;
use crate::model::cell::Cell;
use crate::model::hashing::is_digest;
use crate::model::key;
use crate::model::reading::Reading;
use crate::model::sql_type::SqlType;
use crate::model::time::Zone;
use crate::model::transaction::Marks;
use crate::model::value::Value;
use crate::proto::{Column, Dialect, Key};
use crate::zip::entry::entries;

/// What the stored keys start with that an operator means by a key, or by its first columns. After a
/// change of primary key, those are the present key and the ones that its row has come from.
pub fn key_prefixes(view: &View, state: &TableState, values: &[String]) -> Result<Vec<Vec<u8>>> {
    let (table, table_view) = (&state.table, state.writing());
    let kin = view.catalog.kin(table);
    let later = kin.iter().rev().flat_map(|table| table.later_keys());
    let keys = Vec::from_iter([None].into_iter().chain(later.map(Some)));
    if values.is_empty() || keys.len() == 1 {
        return Ok(vec![pack_key(view, state, None, values)?]);
    }
    let present = view.catalog.present_key(state);
    let packed = |key| pack_key(view, state, key, values);
    let has_rows = |prefix: &Vec<u8>| has_rows(view, state, prefix);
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

pub fn has_rows(view: &View, state: &TableState, prefix: &[u8]) -> bool {
    let timelines = Timelines::new(view, state.writing(), prefix);
    timelines.key().is_ok_and(|key| key.is_some_and(|key| key.starts_with(prefix)))
}

/// A hashed column is known by its value, or by a digest that the table has.
pub fn pack_key(
    view: &View,
    state: &TableState,
    later: Option<&Key>,
    values: &[String],
) -> Result<Vec<u8>> {
    let (table, known) = (&state.table, &state.writing().columns);
    let (spec, ids) = (table.spec.under(later), table.key_columns(known, later));
    let (name, columns) = (table.name(), &spec.key);
    ensure!(
        values.len() <= columns.len(),
        "{name} has the key {}, but --key was given {} times\nhint: give one for each key column",
        columns.join(","),
        values.len()
    );
    let zone = Zone::named(&table.options().source_time_zone)?;
    let mut packed = key::prefix(later);
    for (((value, column), sql_type), id) in
        values.iter().zip(columns).zip(&spec.key_types).zip(ids)
    {
        let hashed = id.map(|id| &known.all[id]).filter(|column| column.hasher.is_some());
        if hashed.is_some() && is_digest(value) {
            let mut as_given = packed.clone();
            key::push_part(&mut as_given, value);
            if has_rows(view, state, &as_given) {
                packed = as_given;
                continue;
            }
        }
        let sql_type = hashed.map_or(sql_type.parse::<SqlType>().ok(), |it| it.sql_type.clone());
        let reading = Reading::new(Dialect::Mysql, &Column::default(), sql_type.as_ref(), &zone)
            .hashing(hashed.and_then(|it| it.hasher.as_ref()));
        let mut text = String::new();
        let kind = reading
            .read(Cell::text(value), &mut text)
            .map_err(|cause| anyhow!("--key for {column}: {cause}"))?;
        key::push_part(&mut packed, &Value { kind, text: &text }.key_text());
    }
    Ok(packed)
}
