//! A version as a message, and the difference between a key's versions and the topic's.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::address::{Address, row_id};
use super::topic::Topic;
use crate::catalog::TableState;
use crate::model::key;
use crate::model::to_json::json_object;
use crate::model::value::{Kind, Value};
use crate::proto::Grain;
use crate::read::timelines::Folds;
use crate::read::{Added, Reader, View};
use crate::zip::table_view::TableView;

/// The digests of one row's messages, by their keys.
pub type Digests = BTreeMap<Vec<u8>, u128>;

pub fn digest(value: &[u8]) -> u128 {
    xxh3_128(value)
}

/// The last message of a removed version, with its mark set.
pub fn marked(value: &[u8]) -> Vec<u8> {
    // An unmarked message ends with the table's name.
    match value.strip_suffix(b":0}").or(value.strip_suffix(b":1}")) {
        Some(members) => [members, b":1}"].concat(),
        None => [value.strip_suffix(b"}").unwrap_or(value), br#","_deleted":1}"#].concat(),
    }
}

/// The columns by which a reader of the topic tells a table's versions apart.
pub fn identifying(state: &TableState) -> Vec<String> {
    let (table, view) = (&state.table, state.writing());
    let keys = table.later_keys().into_iter().map(Some).chain([None]);
    let ids = keys.flat_map(|key| table.key_columns(&view.columns, key)).flatten();
    ids.map(|id| view.columns.all[id].name.clone())
        .chain(Added::new(view, view.grain).names)
        .collect()
}

/// A message with NULL in its other columns.
pub fn keeping(value: &[u8], columns: &[String]) -> Result<Vec<u8>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(value)?;
    let mut members = Vec::from_iter(members);
    // Its last members are zipper's own, which `marked` relies on.
    members.sort_by_key(|(_, value)| value.get().as_ptr());
    let own = members.iter().rposition(|(name, _)| name.trim_start_matches('_') == "table");
    let members = members.iter().enumerate().map(|(nth, (name, value))| {
        let is_kept = columns.contains(name) || own.is_some_and(|own| own <= nth);
        format!("{}:{}", serde_json::json!(name), if is_kept { value.get() } else { "null" })
    });
    Ok(format!("{{{}}}", Vec::from_iter(members).join(",")).into())
}

/// Reads a table as messages, as it was before the serial `horizon`.
pub struct Messages<'a> {
    pub reader: Reader<'a>,
    table: &'a str,
    table_view: &'a TableView,
    added: Added,
    /// The names of the source's columns, the added ones, `_table`, and `_deleted` if wanted.
    names: Vec<String>,
}

impl<'a> Messages<'a> {
    pub fn new(view: &'a View, table_view: &'a TableView, horizon: u64, marks: bool) -> Self {
        let mut reader = Reader::new(view, table_view, table_view.grain);
        reader.folds = Folds::new(table_view, table_view.grain, horizon);
        let (columns, added) = (&table_view.columns, Added::new(table_view, table_view.grain));
        let shown = columns.shown.iter().map(|&id| &columns.all[id].name);
        let mut names: Vec<String> = shown.chain(&added.names).cloned().collect();
        for mut name in ["_table"].into_iter().chain(marks.then_some("_deleted")).map(String::from)
        {
            while names.iter().any(|taken| taken.eq_ignore_ascii_case(&name)) {
                name.insert(0, '_');
            }
            names.push(name);
        }
        Messages { reader, table: &table_view.name, table_view, added, names }
    }

    /// Visits a key's messages. Keys must come in rising order.
    pub fn each(
        &mut self,
        key: &[u8],
        mut visit: impl FnMut(Vec<u8>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let Messages { reader, table, table_view, added, names } = self;
        if !reader.advance_to(key)? {
            return Ok(());
        }
        let mut address = Address {
            table: (*table).into(),
            key: key::parts(key),
            start: String::new(),
            seq: None,
        };
        let last =
            [Value { kind: Kind::Text, text: table }, Value { kind: Kind::Integer, text: "0" }];
        reader.versions(&mut |life, row| {
            address.start = Added::show(table_view.grain, life.start);
            address.seq = (table_view.grain == Grain::Change).then_some(life.seq);
            let values = table_view.columns.shown.iter().map(|&id| row.get(id));
            let values = values.chain(added.values(life)).chain(last);
            let value = json_object(names.iter().map(String::as_str).zip(values));
            visit(serde_json::to_vec(&address)?, value.as_bytes())
        })
    }

    /// Sends the key's versions that differ from `held`, and leaves there those that it lacks.
    pub fn send_changed(
        &mut self,
        key: &[u8],
        held: &mut Digests,
        topic: &mut Topic,
    ) -> Result<()> {
        topic.check_running()?;
        let row = row_id(self.table, key);
        self.each(key, |address, value| match held.remove(&address) == Some(digest(value)) {
            true => Ok(()),
            false => topic.send(&row, &address, Some(value)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_erased_version_is_marked_without_its_values() {
        let value = br#"{"v":"x","id":12345678901234567890123,"a":1,"_table":"a.b","_deleted":0}"#;
        assert_eq!(
            String::from_utf8(marked(&keeping(value, &["id".into()]).unwrap())).unwrap(),
            r#"{"v":null,"id":12345678901234567890123,"a":null,"_table":"a.b","_deleted":1}"#
        );
    }

    #[test]
    fn a_mark_is_set_once_whatever_the_message_had() {
        for value in [r#"{"_table":"a:0","_deleted":0}"#, r#"{"_table":"a:0"}"#] {
            let once = marked(value.as_bytes());
            assert_eq!(once, br#"{"_table":"a:0","_deleted":1}"#);
            assert_eq!(marked(&once), once);
        }
    }
}
