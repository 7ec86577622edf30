//! Proves that a table's open rows equal MySQL's, while both go on changing.
//!
//! ```text
//! 1  read every row, and compare                    those that differ are only suspects
//! 2  read the suspects again
//! 3  wait until the stream has passed that moment
//! 4  compare again: equal, or changed since 2 and so back to 2, or different
//! ```

mod comparison;
mod findings;
mod heal;
mod sweep;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use self::comparison::Comparison;
pub use self::comparison::Difference;
pub use self::findings::Findings;
use self::findings::{has_changed, of_shard, theirs};
use self::sweep::Sweep;
use super::implied;
use super::link::{Keyer, Link};
use super::stating::Stater;
use crate::catalog::TableState;
use crate::catalog::settings::SOURCE_COLUMN;
use crate::engine::Node;
use crate::model::key;
use crate::model::time::Micros;
use crate::model::transaction::Marks;
use crate::proto::Table;
use crate::read::View;
use crate::sorter::Sorter;
use crate::source::mysql::Scan;
use crate::zip::table_view::TableView;

const SAMPLES: usize = 5;
/// A row that changes during this many looks in a row is being restated by its own changes.
const LOOKS: usize = 3;
const KEYS_AT_ONCE: usize = 500;
const HASHED_KEY_BYTES: usize = 128;

/// Waits until the changes up to a source time have been stored, and returns whether that is proven.
/// The function that it is given says whether MySQL has logged anything since it was last asked.
pub type CatchUp<'c> = dyn FnMut(Micros, &mut dyn FnMut() -> Result<bool>) -> Result<bool> + 'c;

pub struct Audit<'a> {
    pub node: &'a Node,
    pub name: &'a str,
    /// Compare the table without its skips, discards and reverts, so that what an operator did stays done.
    pub is_of_source: bool,
    pub catch_up: &'a mut CatchUp<'a>,
    /// Is told how many rows have been read, and may stop the audit.
    pub go_on: &'a mut dyn FnMut(u64) -> bool,
}

impl Audit<'_> {
    pub fn run(mut self) -> Result<Findings> {
        let (node, name) = (self.node, self.name);
        let mut link = Link::open(&node.config, &node.catalog(), name)?;
        link.binlog_ends()?;
        let began = link.now()?;
        self.learn(&mut link, began)?;
        let catalog = node.catalog();
        let state = catalog.table(name)?;
        let keyer =
            |shard| Keyer::new(shard, &state.settings(), Some(state), catalog.present_key(state));
        let shards = std::mem::take(&mut link.shards);
        let mut keyers = shards.iter().map(keyer).collect::<Result<Vec<_>>>()?;
        let layouts = Vec::from_iter(keyers.iter().map(|it| it.encoder.layout.clone()));
        let (table, read_at, differences, different) =
            (state.table.id, began, BTreeMap::new(), self.sorter());
        let mut findings = Findings {
            began,
            rows: 0,
            busy: 0,
            is_proven: false,
            differences,
            different,
            layouts,
            read_at,
            table,
            marks: if self.is_of_source { Marks::HEALS.and(Marks::UNASKED) } else { Marks::HEALS },
        };
        let mut suspects = node.read(|view| {
            let table_view = self.view_of(view, view.catalog.table(name)?);
            let [comparison, behind] =
                [(); 2].map(|()| Comparison::new(view, &table_view, &findings.layouts));
            let (suspects, stragglers, reached) = (self.sorter(), self.sorter(), Vec::new());
            let sweep = Sweep {
                comparison,
                suspects,
                stragglers,
                findings: &mut findings,
                reached,
                passed: 0,
            };
            sweep.run(&mut link.connections, &mut keyers, behind, self.go_on)
        })?;
        for _ in 0..LOOKS {
            if findings.busy > 0 {
                suspects = self.look_again(&mut link, &mut keyers, suspects, &mut findings)?;
            }
        }
        Ok(findings)
    }

    fn sorter(&self) -> Sorter {
        Sorter::new(&self.node.dir.tmp(), self.node.config.memory / 8)
    }

    fn view_of(&self, view: &View, state: &TableState) -> TableView {
        match self.is_of_source {
            true => TableView::of_source(&state.table, &view.catalog.givers),
            false => TableView::reading(&state.table.released(), &view.catalog.givers),
        }
    }

    fn wait(&mut self, link: &mut Link, time: Micros) -> Result<bool> {
        let mut ends = link.binlog_ends()?;
        let mut has_logged =
            || link.binlog_ends().map(|now| std::mem::replace(&mut ends, now) != ends);
        (self.catch_up)(time, &mut has_logged)
    }

    /// Stores the definitions that no DDL has told, once any that is on its way has come.
    fn learn(&mut self, link: &mut Link, now: Micros) -> Result<()> {
        let node = self.node;
        if !node.is_writable()
            || link.unknown(Some(node.catalog().table(self.name)?)).next().is_none()
        {
            return Ok(());
        }
        self.wait(link, now)?;
        let catalog = node.catalog();
        let state = catalog.table(self.name)?;
        let mut stater = Stater::new(Some(state), state.settings(), "mysql");
        link.tell(Some(state), &mut stater);
        if stater.is_empty() { Ok(()) } else { stater.commit(&mut node.writer()?, None) }
    }

    /// Returns the suspects that have changed meanwhile.
    fn look_again(
        &mut self,
        link: &mut Link,
        keyers: &mut [Keyer],
        suspects: Sorter,
        findings: &mut Findings,
    ) -> Result<Sorter> {
        let (node, before) = (self.node, self.node.catalog());
        let serial = before.progress.next_serial;
        let (mut read, mut keys) = (self.sorter(), Vec::new());
        // MySQL cannot be asked for a digest, so each round of keys takes a pass over the table.
        let at_once = match keyers.iter().any(|keyer| keyer.encoder.hashes_key()) {
            true => node.config.memory / 8 / HASHED_KEY_BYTES,
            false => KEYS_AT_ONCE,
        };
        suspects.visit(|key, _| {
            if keys.last().is_none_or(|last| last != key) {
                keys.push(key.to_vec());
            }
            if keys.len() < at_once {
                return Ok(());
            }
            ensure!((self.go_on)(findings.rows), "the audit was stopped");
            find(link, keyers, &std::mem::take(&mut keys), &mut read)
        })?;
        find(link, keyers, &keys, &mut read)?;
        findings.read_at = link.now()?;
        findings.is_proven = self.wait(link, findings.read_at)?;
        if node.is_writable() {
            implied::settle(node, &|| false)?;
        }

        let mut busy = self.sorter();
        findings.busy = 0;
        node.read(|view| {
            let state = findings.table_in(view, self.name)?;
            let table_view = self.view_of(view, state);
            let events = |it: &Table| {
                [&it.tombstones, &it.schema_changes, &it.conversions, &it.constraints].map(Vec::len)
            };
            ensure!(
                events(&state.table) == events(&before.table(self.name)?.table),
                "{} was altered or emptied during the audit\nhint: audit it again",
                self.name
            );
            let mut comparison = Comparison::new(view, &table_view, &findings.layouts);
            let mut last = Vec::new();
            read.visit(|key, value| {
                // Each key has its rows, and then nothing.
                if last == key {
                    return Ok(());
                }
                key.clone_into(&mut last);
                let Some(difference) = comparison.key(key, theirs(value))? else { return Ok(()) };
                if has_changed(view, &table_view, key, serial)? {
                    findings.busy += 1;
                    return busy.push(key, &[]);
                }
                let (rows, samples) = findings.differences.entry(difference).or_default();
                *rows += 1;
                samples.extend((samples.len() < SAMPLES).then(|| key::show(key)));
                findings.different.push(key, &[&serial.to_be_bytes(), value].concat())
            })
        })?;
        Ok(busy)
    }
}

/// Reads the rows that have some keys.
fn find(link: &mut Link, keyers: &mut [Keyer], keys: &[Vec<u8>], read: &mut Sorter) -> Result<()> {
    for (place, keyer) in keyers.iter_mut().enumerate() {
        let (shard, prefix) = (keyer.shard, key::prefix(keyer.encoder.layout.key.as_ref()));
        let literals = keys.iter().filter_map(|key| {
            let parts = key::parts(key.strip_prefix(&prefix[..])?);
            let own =
                keyer.encoder.key_columns().zip(&parts).filter(|(it, _)| it.name != SOURCE_COLUMN);
            let values =
                own.zip(&keyer.key).map(|((_, text), &column)| shard.table.literal(column, text));
            (parts.len() == keyer.encoder.key_columns().count()).then(|| values.collect())
        });
        let (literals, (columns, order)) = (Vec::from_iter(literals), keyer.reading());
        if literals.is_empty() {
            continue;
        }
        let (connection, is_hashed) =
            (&mut link.connections[shard.server], keyer.encoder.hashes_key());
        let mut scan =
            Scan::new(&shard.table, &columns, if is_hashed { order } else { keyer.key.clone() });
        let mut found = if is_hashed {
            scan.next(connection)?
        } else {
            Some(scan.find(connection, &literals)?)
        };
        while let Some(batch) = found {
            for row in batch.rows() {
                let mut pushed = Ok(());
                keyer.feed(row, (0, Marks::default()), |key, change| {
                    // A collation may have found another key's row.
                    if keys.binary_search_by(|it| it[..].cmp(key)).is_ok() {
                        pushed = read.push(key, &of_shard(place, change.row));
                    }
                })?;
                pushed?;
            }
            found = if is_hashed { scan.next(connection)? } else { None };
        }
    }
    keys.iter().try_for_each(|key| read.push(key, &[]))
}
