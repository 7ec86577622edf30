//! The dead letters that may hold an erased key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use crate::catalog::naming::{qualified, shadowed_table, table_for};
use crate::catalog::{Catalog, TableState};
use crate::config::Config;
use crate::decode::{Decoder, RowChange, Shape};
use crate::ingest::RowEncoder;
use crate::model::key;
use crate::model::time::Micros;
use crate::proto::{DeadLetter, Layout};

pub struct Letters<'a> {
    config: &'a Config,
    catalog: &'a Catalog,
    family: &'a [Arc<TableState>],
    keys: &'a BTreeSet<Vec<u8>>,
    /// The hashes of the SQL that changed them.
    pub statements: BTreeSet<u64>,
    decoder: Decoder,
    /// Each key's parts, as a record would spell them.
    spelt: Vec<Vec<String>>,
    /// The tables that lose other rows' changes with those letters, and the time of the first.
    pub losses: BTreeMap<String, Micros>,
}

impl<'a> Letters<'a> {
    pub fn new(
        config: &'a Config,
        catalog: &'a Catalog,
        family: &'a [Arc<TableState>],
        keys: &'a BTreeSet<Vec<u8>>,
    ) -> Result<Self> {
        let shards = BTreeSet::from_iter(family.iter().flat_map(|state| state.table.shards()));
        let spelt = keys.iter().map(|key| {
            Vec::from_iter(key::values(key).into_iter().filter(|it| !shards.contains(&it[..])))
        });
        let (spelt, decoder) = (spelt.collect(), Decoder::new(config)?);
        let (statements, losses) = Default::default();
        Ok(Letters { config, catalog, family, keys, statements, decoder, spelt, losses })
    }

    pub fn holds(&mut self, letter: &DeadLetter) -> bool {
        let Letters { config, family, keys, statements, .. } = self;
        let (mut holds, mut is_unsure, mut others) = (false, false, Vec::new());
        let is_whole = self.decoder.rows_of(letter, &mut |shape, change| {
            let feeder = shape.layout.connector.as_deref().or(Some(&letter.origin.topic));
            let source = qualified(config, feeder, &shape.layout.source);
            let name = table_for(config, &source).or_else(|| shadowed_table(&source));
            let name = name.unwrap_or(source.clone());
            let own = family.iter().filter(|state| state.table.name() == name);
            let own = Vec::from_iter(own.map(|state| keys_of(state, (shape, &source), change)));
            is_unsure |= own.iter().any(Vec::is_empty);
            let is_erased = own.iter().flatten().any(|key| keys.contains(key));
            holds |= is_erased
                || change.transaction.statement.is_some_and(|it| statements.contains(&it));
            others.extend(
                (!is_erased && !own.iter().any(Vec::is_empty)).then_some((name, change.time)),
            );
        });
        holds |=
            (is_unsure || !is_whole) && self.may_be_ours(letter) && self.may_spell_a_key(letter);
        for (name, time) in others.into_iter().filter(|_| holds) {
            self.losses.entry(name).and_modify(|first| *first = time.min(*first)).or_insert(time);
        }
        holds
    }

    fn may_be_ours(&self, DeadLetter { origin, table, .. }: &DeadLetter) -> bool {
        let tables = self.family.iter().map(|state| &state.table);
        let cursor = |&place: &u32| self.catalog.progress.cursors.get(place as usize);
        let mut feeding =
            tables.clone().flat_map(|it| &it.partitions).filter_map(cursor).peekable();
        match table {
            Some(name) => tables.clone().any(|table| table.name() == name),
            None => {
                origin.partition < 0
                    || feeding.peek().is_none()
                    || feeding.any(|it| it.topic == origin.topic)
            }
        }
    }

    fn may_spell_a_key(&self, DeadLetter { key, value, headers, .. }: &DeadLetter) -> bool {
        let parts = [key, value].into_iter().chain(headers.iter().map(|it| &it.value)).flatten();
        let bytes = Vec::from_iter(parts.map(Vec::as_slice)).join(&b' ');
        let is_binary = bytes.iter().any(|&byte| byte < b'\t');
        let text = String::from_utf8_lossy(&bytes);
        is_binary || self.spelt.iter().any(|parts| parts.iter().all(|part| may_spell(&text, part)))
    }
}

/// Under each of the table's keys that the row has the values for.
fn keys_of(state: &TableState, (shape, source): (&Shape, &str), change: RowChange) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    for key in state.table.later_keys().into_iter().map(Some).chain([None]) {
        let layout = Layout { key: key.cloned(), source: source.into(), ..shape.layout.clone() };
        let (shape, known) = (Shape { layout, key: shape.key.clone() }, &state.writing().columns);
        if let Ok(encoder) = RowEncoder::new(state.settings(), &shape, Some(known)) {
            let _ = encoder.trusting().feed(change, |key, _| keys.push(key.to_vec()));
        }
    }
    keys
}

/// Whether the value stands in the text as a word of its own, or could behind escapes.
fn may_spell(text: &str, value: &str) -> bool {
    let is_apart = |(at, _): (usize, &str)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + value.len()..].starts_with(char::is_alphanumeric)
    };
    let has_no_escape = value.chars().all(|c| c.is_ascii_alphanumeric() || " -_.@:+".contains(c));
    text.match_indices(value).any(is_apart) || (!has_no_escape && text.contains(['\\', '\u{fffd}']))
}

#[cfg(test)]
mod tests {
    use super::may_spell;

    #[test]
    fn a_value_is_found_as_a_word_or_behind_escapes() {
        for (text, value) in
            [(r#"{"id":17,"v":"cut"#, "17"), ("id=17", "17"), (r#"{"n":"\u5f20"#, "张")]
        {
            assert!(may_spell(text, value), "{text}");
        }
        for (text, value) in [(r#"{"id":170"#, "17"), (r#"{"id":"a17\n"#, "17"), ("李", "张")] {
            assert!(!may_spell(text, value), "{text}");
        }
    }
}
