//! Reads the topic back, and sends what it takes to make it equal the tables.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::address::{Address, partition_of, row_id};
use super::message::{Digests, Messages, digest, identifying, keeping, marked};
use super::topic::Topic;
use crate::config::Changelog;
use crate::engine::Node;
use crate::model::packed::{Unpacker, put_bytes};
use crate::proto::ChangelogMark;
use crate::read::View;
use crate::sorter::Sorter;
use crate::zip::table_view::TableView;

/// The topic's messages by row. Each is its key and then, unless it is a tombstone, its digest
/// and, if removals are marked, its value.
pub fn read_back(
    node: &Node,
    topic: &mut Topic,
    partitions: usize,
    settings: &Changelog,
) -> Result<Sorter> {
    let mut held = Sorter::new(&node.dir.tmp(), node.config.memory / 8);
    // Order holds only within a partition, so rows stay where they are when partitions are added.
    let mut spreads: Vec<u32> = (1..=partitions as u32).collect();
    let mut packed = Vec::new();
    topic.read(partitions, |partition, offset, address, value| {
        let row = Address::parse(address).map(|address| address.row());
        spreads.retain(|&n| row.as_ref().is_some_and(|row| partition_of(row, n) == partition));
        let Some(row) = row.filter(|_| !spreads.is_empty()) else {
            bail!(
                "topic {} holds a record that is not zipper's, in partition {partition} at offset \
                 {offset}\nhint: give changelog.topic a topic of its own",
                settings.topic
            );
        };
        packed.clear();
        put_bytes(&mut packed, address);
        if let Some(value) = value {
            packed.extend(digest(value).to_le_bytes());
            packed.extend(if settings.mark_removals { value } else { &[] });
        }
        held.push(&row, &packed)
    })?;
    topic.spread = spreads.pop().unwrap_or(1);
    Ok(held)
}

pub fn send(
    view: &View,
    mark: &ChangelogMark,
    held: Sorter,
    topic: &mut Topic,
    settings: &Changelog,
) -> Result<()> {
    let viewed = mark.tables.iter();
    let viewed =
        viewed.map(|it| (row_id(it.name(), &[]), TableView::reading(it, &view.catalog.givers)));
    let viewed: BTreeMap<Vec<u8>, TableView> = viewed.collect();
    let mut tables = viewed.iter().map(|(id, table_view)| {
        (&id[..], Messages::new(view, table_view, mark.next_serial, settings.mark_removals))
    });
    let mut merge = Merge {
        open: tables.next(),
        tables: &mut tables,
        topic,
        view,
        row: Vec::new(),
        digests: Digests::new(),
        values: BTreeMap::new(),
    };
    held.visit(|row, packed| merge.take(row, packed))?;
    merge.finish_row()?;
    merge.send_through(None)
}

/// A removed version's last message with only its key and dates, if its row has been erased.
fn if_erased(view: &View, address: &[u8], value: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(address) = Address::parse(address) else { return Ok(None) };
    let (catalog, row) = (view.catalog, address.row());
    let (key, erased) = (&row[row_id(&address.table, &[]).len()..], view.erased()?);
    for spec in catalog.progress.forgotten_in(&address.table).iter().flat_map(|it| &it.specs) {
        if erased.key(spec, key)?.is_some() {
            let state = catalog.table_or_dropped(&address.table).ok();
            return Ok(Some(keeping(
                value,
                &state.map_or(spec.key.clone(), |it| identifying(&it)),
            )?));
        }
    }
    Ok(None)
}

/// Walks the topic's rows and the tables' side by side.
struct Merge<'a, 'm, 't> {
    /// The tables still to come, each with the start of its rows' ids.
    tables: &'m mut dyn Iterator<Item = (&'a [u8], Messages<'a>)>,
    open: Option<(&'a [u8], Messages<'a>)>,
    topic: &'m mut Topic<'t>,
    view: &'m View<'m>,
    /// The row being read from the topic, and what the topic holds of it so far.
    row: Vec<u8>,
    digests: Digests,
    values: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Merge<'_, '_, '_> {
    fn take(&mut self, row: &[u8], packed: &[u8]) -> Result<()> {
        if self.row != row {
            self.finish_row()?;
            row.clone_into(&mut self.row);
        }
        let mut packed = Unpacker(packed);
        let address = packed.bytes()?;
        let Some((digest, value)) = packed.0.split_first_chunk() else {
            self.digests.remove(address);
            self.values.remove(address);
            return Ok(());
        };
        self.digests.insert(address.into(), u128::from_le_bytes(*digest));
        self.values.extend((!value.is_empty()).then(|| (address.into(), value.into())));
        Ok(())
    }

    fn finish_row(&mut self) -> Result<()> {
        let row = std::mem::take(&mut self.row);
        self.send_through(Some(&row))?;
        for address in std::mem::take(&mut self.digests).keys() {
            if let Some(value) = self.values.get(address) {
                let value = if_erased(self.view, address, value)?.unwrap_or_else(|| value.clone());
                self.topic.send(&row, address, Some(&marked(&value)))?;
            }
            self.topic.send(&row, address, None)?;
        }
        self.values.clear();
        Ok(())
    }

    /// Sends the tables' rows up to `last`, which is the only one of them that the topic has.
    fn send_through(&mut self, last: Option<&[u8]>) -> Result<()> {
        while let Some((table, messages)) = &mut self.open {
            let Some(row) = messages.reader.key()?.map(|key| [*table, key].concat()) else {
                self.open = self.tables.next();
                continue;
            };
            let held = match last {
                Some(last) if *row > *last => break,
                Some(last) if row == last => &mut self.digests,
                _ => &mut Digests::new(),
            };
            messages.send_changed(&row[table.len()..], held, self.topic)?;
        }
        Ok(())
    }
}
