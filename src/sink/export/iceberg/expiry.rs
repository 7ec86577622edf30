//! Ends old snapshots, and removes the files that no snapshot needs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use iceberg::spec::{SnapshotRef, TableMetadata};

use super::batch::Batch;
use super::catalog::Loaded;
use super::manifests::{list, listed};
use super::store::{Store, matching};
use crate::failpoint::step;

/// The name of a branch or tag, by its snapshot.
pub fn references(table: &TableMetadata) -> Result<BTreeMap<i64, String>> {
    // The library lists them in no other way.
    let all = serde_json::to_value(table)?;
    let references = all["refs"].as_object().into_iter().flatten();
    Ok(references
        .filter_map(|(name, it)| Some((it["snapshot-id"].as_i64()?, name.clone())))
        .collect())
}

/// The snapshots that were replaced `keep` ago, and those from before `clean_from`. Times are in milliseconds.
pub fn due(
    table: &TableMetadata,
    now: i64,
    keep: i64,
    clean_from: i64,
) -> Result<Vec<SnapshotRef>> {
    let mut all = Vec::from_iter(table.snapshots());
    all.sort_by_key(|it| it.sequence_number());
    let older_than = |age: i64| {
        let is_due = move |pair: &&[&SnapshotRef]| {
            pair[0].sequence_number() < clean_from || now - pair[1].timestamp_ms() >= age
        };
        all.windows(2).filter(is_due).map(|pair| pair[0].clone())
    };
    // Each expiry lists the table's folder, so it waits until it can take several.
    let mut overdue = older_than(keep + keep / 8).peekable();
    if overdue.peek().is_none() {
        return Ok(Vec::new());
    }
    let named = references(table)?;
    let is_free = |it: &SnapshotRef| !named.contains_key(&it.snapshot_id());
    Ok(if overdue.any(|it| is_free(&it)) {
        older_than(keep).filter(is_free).collect()
    } else {
        Vec::new()
    })
}

/// A manifest list's files, and then the files that list those.
fn reached(store: &Store, list: &str) -> Result<Vec<String>> {
    let manifests = listed(store, list)?;
    let files = manifests.iter().flat_map(|(_, entries)| entries).map(|it| it.file_path());
    let urls = files.chain(manifests.iter().map(|(it, _)| &it.manifest_path[..])).chain([list]);
    Ok(urls.filter_map(|url| store.name(url)).collect())
}

/// Removes zipper's own files that the table neither has nor can come to have, and the files of `strays`.
pub fn sweep(
    store: &Store,
    Loaded { metadata: table, url }: &Loaded,
    strays: &[String],
) -> Result<()> {
    let logged = table.metadata_log().iter().map(|it| &it.metadata_file).chain([url]);
    let (mut needed, mut batches) =
        (BTreeSet::from_iter(logged.filter_map(|it| store.name(it))), BTreeSet::new());
    for snapshot in table.snapshots() {
        let has_parent =
            snapshot.parent_snapshot_id().and_then(|it| table.snapshot_by_id(it)).is_some();
        match Batch::of(snapshot.manifest_list(), table).filter(|_| has_parent) {
            // It has only its parent's files and its own.
            Some(batch) => drop(batches.insert(batch)),
            None => needed.extend(reached(store, snapshot.manifest_list())?),
        }
    }
    let is_over = |it: Batch| it.sequence() <= table.last_sequence_number();
    let is_unused = |name: &String| {
        !needed.contains(name)
            && Batch::of(name, table).is_some_and(|it| is_over(it) && !batches.contains(&it))
    };
    // Each file goes before the one that lists it, so that a sweep which is cut short can be repeated.
    let mut unused = Vec::new();
    for url in strays {
        if store.has(url)? {
            let manifests =
                matching(list(store, url))?.into_iter().flat_map(|it| it.consume_entries());
            unused.extend(matching(reached(store, url))?.unwrap_or_default());
            unused.extend(
                manifests
                    .map(|it| it.manifest_path)
                    .chain([url.clone()])
                    .filter_map(|it| store.name(&it)),
            );
        }
    }
    unused.retain(|it| !needed.contains(it) && Batch::of(it, table).is_none());
    unused.sort_by_cached_key(|it| {
        (it.ends_with(".avro"), strays.contains(&store.url(it)), it.clone())
    });
    unused.dedup();
    unused.extend(store.remote.sizes("")?.into_keys().filter(is_unused));
    for name in unused {
        store.remote.delete(&name)?;
        step("Iceberg file removed");
    }
    if let Err(error) =
        store.remote.remove_unfinished(|name| Ok(Batch::of(name, table).is_some_and(is_over)))
    {
        tracing::warn!("{error:#}");
    }
    Ok(())
}
