//! A node's shards as of one frame, kept for as long as another node may read them.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Snapshot, Store, keys, scan_options};
use crate::model::packed::{Malformed, put_bytes};
use crate::model::shard::{Filter, Shards};
use crate::proto::{Scan, Scanned};

self_cell::self_cell! {
    struct Owned {
        owner: Arc<Store>,
        #[not_covariant]
        dependent: Snapshot,
    }
}

pub struct Cut {
    pub frame: u64,
    /// Of the history's shards.
    pub count: u32,
    pub shards: Shards,
    owned: Owned,
}

impl Cut {
    /// The store must be at `frame`, with no commit under way.
    pub fn new(store: Arc<Store>, frame: u64, count: u32, shards: Shards) -> Cut {
        Cut { frame, count, shards, owned: Owned::new(store, |store| store.snapshot()) }
    }

    pub fn store(&self) -> &Arc<Store> {
        self.owned.borrow_owner()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Snapshot) -> T) -> T {
        self.owned.with_dependent(|_, snapshot| read(snapshot))
    }

    pub fn filter(&self, shards: &[u32]) -> Result<Filter> {
        let shards = Shards::from_iter(shards.iter().copied());
        ensure!(shards.is_subset(&self.shards), "this node no longer has those shards");
        Ok(Filter::new(self.count, &shards))
    }

    pub fn scan(&self, scan: &Scan) -> Result<Scanned> {
        let (filter, table) = (self.filter(&scan.shards)?, keys::timelines(scan.table));
        let mut ranges = Vec::from_iter(scan.keys.iter().map(|key| [&table[..], key].concat()));
        ranges.extend(ranges.is_empty().then(|| table.into()));
        self.read(|Snapshot { store, snapshot, .. }| {
            let (mut cursor, mut pages) =
                (snapshot.raw_iterator_opt(scan_options(&table)), Vec::new());
            for range in ranges {
                cursor.seek((&range).max(&scan.from));
                while let Some((stored, page)) = cursor.item().filter(|it| it.0.starts_with(&range))
                {
                    let (key, number) = keys::split_page(stored).ok_or(Malformed)?;
                    if filter.shard(key).is_some() {
                        if pages.len() as u64 > scan.budget {
                            return Ok(Scanned { pages, next: Some(stored.into()) });
                        }
                        [stored, page].iter().for_each(|bytes| put_bytes(&mut pages, bytes));
                    }
                    if number.is_none() && !scan.keys.is_empty() {
                        break;
                    }
                    cursor.next();
                }
                cursor.status().map_err(|error| store.explain(error))?;
            }
            Ok(Scanned { pages, next: None })
        })
    }
}
