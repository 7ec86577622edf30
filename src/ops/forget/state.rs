//! Puts a state whose files have none of the values in place of the live one.
//!
//! RocksDB keeps what a reader may still need, and names keys in its manifest. So the work is done
//! in a linked copy that nobody reads, while ingestion goes on in the original.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;
use prost::Message;

use super::purger::Purger;
use crate::catalog::{Catalog, TableState};
use crate::decode::Decoder;
use crate::engine::Node;
use crate::failpoint::step;
use crate::ingest::Exclusions;
use crate::model::transaction::is_statement;
use crate::ops::implied;
use crate::proto::DeadLetter;
use crate::read::View;
use crate::store::{Edits, Store, Tail, encode_page, keys};
use crate::zip::entry::entries;
use crate::zip::table_view::TableView;

const WRITTEN_AT_ONCE: usize = 1 << 20;

/// The tables that the unfinished cleanings are for.
pub fn concerned(catalog: &Catalog) -> Vec<Arc<TableState>> {
    let names = Vec::from_iter(catalog.progress.cleanings.iter().flat_map(|it| &it.tables));
    catalog.stored().into_iter().filter(|it| names.contains(&&it.table.spec.name)).collect()
}

pub fn replace(node: &Node, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
    let memory = node.config.memory / 4;
    let (store, catalog) = node.fork(memory)?;
    let (tables, segments) = (concerned(&catalog), &node.segments().0);

    let view = View { catalog: &catalog, snapshot: store.snapshot(), segments };
    let mut editor = Editor { store: &store, view: &view, edits: Edits::small(&store), go_on };
    let purger = Purger::new(&node.config, &catalog);
    purger.tables.values().try_for_each(|table| editor.purge(table))?;
    editor.drop_texts(&purger, &tables)?;
    editor.redact_letters(node, &purger)?;
    editor.write()?;
    match catalog.progress.lacking().is_empty() {
        true => implied::forget::forget(&view, &tables)?,
        // It cannot tell which of the other shards' keys have begun a new life.
        false => store.clear_index()?,
    }
    drop(editor);
    drop(view);
    step("state edited");

    store.delete_tables_other_than(&catalog.ids())?;
    store.rewrite_files(
        &(&catalog.ids() - &BTreeSet::from_iter(tables.iter().map(|it| it.table.id))),
    )?;
    step("state compacted");
    node.rejoin((store, catalog), memory, go_on)
}

struct Editor<'a> {
    store: &'a Store,
    view: &'a View<'a>,
    edits: Edits<'a>,
    go_on: &'a dyn Fn() -> Result<()>,
}

impl Editor<'_> {
    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.edits.set(key, value)?;
        if self.edits.size() >= WRITTEN_AT_ONCE { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        self.store.commit(vec![std::mem::replace(&mut self.edits, Edits::small(self.store))])?;
        (self.go_on)()
    }

    fn purge(&mut self, table: &TableView) -> Result<()> {
        let (mut cursor, mut buffer) = (self.view.snapshot.timelines(table.table), Vec::new());
        cursor.seek(&[]);
        while let Some(key) = cursor.key()?.map(<[u8]>::to_vec) {
            cursor.pages(|number, page| {
                let old = entries(page.entries).collect::<Result<Vec<_>, _>>()?;
                let changes = old.iter().map(|entry| Purger::change(table, entry));
                let changes = changes.collect::<Result<Vec<_>>>()?;
                if changes.iter().all(Option::is_none) {
                    return Ok(());
                }
                let new = old.iter().zip(&changes);
                let new = new.map(|(entry, change)| {
                    entry.with_change(change.as_deref().unwrap_or(entry.packed))
                });
                let new = new.collect::<Result<Vec<_>, _>>()?;
                buffer.clear();
                match number {
                    Some(_) => encode_page(&new, &mut buffer),
                    None => Tail::pack(page.next_page, &new, &mut buffer),
                }
                self.set(&keys::page(table.table, &key, number), Some(&buffer))
            })?;
        }
        Ok(())
    }

    fn drop_texts(&mut self, purger: &Purger, concerned: &[Arc<TableState>]) -> Result<()> {
        let (view, erased) = (self.view, self.view.erased()?);
        for TableState { table, .. } in view.catalog.stored().iter().map(|it| &**it) {
            // Nothing tells whose the SQL of a thinned change was.
            let is_thinned =
                table.thinned.is_some() && concerned.iter().any(|it| it.table.id == table.id);
            let mut named = None;
            view.snapshot.each(&keys::texts(table.id), |stored, bytes| {
                let (hash, text) = (keys::number_in(stored), String::decode(bytes)?);
                if is_thinned && is_statement(&text) && named.is_none() {
                    // Nodes with different shards must come to the same.
                    let is_split = view.catalog.progress.is_split();
                    named =
                        Some(if is_split { HashSet::new() } else { statements(view, table.id)? });
                }
                let is_loose =
                    is_statement(&text) && named.as_ref().is_some_and(|it| !it.contains(&hash));
                match is_loose || erased.has_text(hash)? || purger.drops(table.name(), &text) {
                    true => self.set(stored, None),
                    false => Ok(()),
                }
            })?;
        }
        Ok(())
    }

    fn redact_letters(&mut self, node: &Node, purger: &Purger) -> Result<()> {
        if purger.tables.is_empty() {
            return Ok(());
        }
        let mut exclusions = Exclusions::new(&node.config, self.view.catalog);
        purger.tables.values().for_each(|table| exclusions.inherit(&table.name, &table.secrecy));
        let mut decoder = Decoder::new(&node.config)?;
        self.view.snapshot.each_numbered(keys::DEAD_LETTER, |number, mut letter: DeadLetter| {
            exclusions.redact_cause(&mut letter);
            exclusions.redact(&mut decoder, &mut letter);
            self.set(&keys::numbered(keys::DEAD_LETTER, number), Some(&letter.encode_to_vec()))
        })
    }
}

/// The hashes of the SQL that a table's changes name.
fn statements(view: &View, table: u32) -> Result<HashSet<u64>> {
    let (mut cursor, mut named) = (view.snapshot.timelines(table), HashSet::new());
    cursor.seek(&[]);
    while cursor.key()?.is_some() {
        cursor.pages(|_, page| {
            named.extend(
                entries(page.entries).flatten().filter_map(|it| it.change.ordering().statement),
            );
            Ok(())
        })?;
    }
    Ok(named)
}
