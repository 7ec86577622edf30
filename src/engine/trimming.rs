//! Forgets the changes that only versions beyond `keep_history` depend on.
//!
//! ```text
//! stored   insert Oslo ─ delete ─ insert Lima ─ update Rome ─┤ horizon ├─ update Bern
//! kept                                          update Rome              update Bern
//! ```
//!
//! Partial images, shards, reverts and renames all make a row hang on earlier changes. So a cut is
//! made only if the key then folds to the same versions in every table that shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use crate::catalog::{Catalog, TableState};
use crate::model::time::{Day, Micros};
use crate::proto::{Grain, TextId, Trim};
use crate::read::digest;
use crate::read::timelines::Folds;
use crate::store::{Records, Snapshot, Tail, keys};
use crate::zip::entry::{Entry, entries};
use crate::zip::table_view::TableView;
use crate::zip::versions::Life;

/// How many cuts are tried below the change that opened the oldest kept version.
const TRIES: usize = 8;

pub struct Trimmer {
    family: Vec<Arc<TableState>>,
    /// Each name as it is read, and as any undo could leave it.
    views: Vec<TableView>,
    horizon: Micros,
}

/// One key's entries, by table.
type Timelines = BTreeMap<u32, Vec<u8>>;
/// Each with the digest of its row.
type Versions = Vec<(Life, u64)>;

/// The SQL that only the changes which go have named.
pub fn texts_left_behind(before: &Timelines, after: &Timelines) -> Vec<TextId> {
    let named = |timelines: &Timelines| {
        let all = timelines
            .iter()
            .flat_map(|(&table, bytes)| entries(bytes).flatten().map(move |it| (table, it)));
        BTreeSet::from_iter(
            all.filter_map(|(table, it)| Some((table, it.change.transaction().statement?))),
        )
    };
    named(before).difference(&named(after)).map(|&(table, hash)| TextId { table, hash }).collect()
}

impl Trimmer {
    pub fn new(catalog: &Catalog, state: &Arc<TableState>) -> Trimmer {
        let (family, mut views) = (catalog.relatives(state), Vec::new());
        for TableState { table, .. } in family.iter().map(|it| &**it) {
            if table.is_dropped() && table.shelved.is_none() {
                continue;
            }
            views.push(TableView::reading(table, &catalog.givers));
            let is_ruled = !table.steps.is_empty() || views.last().is_some_and(|it| it.has_rules);
            views.extend(is_ruled.then(|| TableView::of_source(table, &catalog.givers)));
        }
        Trimmer { family, views, horizon: state.table.horizon.unwrap_or(Micros::MIN) }
    }

    pub fn tables(&self) -> impl Iterator<Item = u32> {
        self.family.iter().map(|state| state.table.id)
    }

    /// False if it is plain that a table's timeline has nothing to lose.
    pub fn may_trim(&self, timeline: &[u8]) -> bool {
        let mut old = entries(timeline).flatten().take_while(|it| it.effective <= self.horizon);
        let Some(first) = old.next() else { return false };
        let mut tombstones =
            self.views.iter().flat_map(TableView::members).flat_map(|it| &it.tombstones);
        old.next().is_some()
            || first.change.before.is_some()
            || first.change.op.removes()
            || tombstones.any(|it| (first.effective..=self.horizon).contains(&it.order_key.time))
    }

    pub fn write(&self, snapshot: &Snapshot, trim: &Trim, records: &mut Records) -> Result<()> {
        let mut cursors = Vec::from_iter(self.tables().map(|id| (id, snapshot.timelines(id))));
        records.extend(trim.texts.iter().map(|it| (keys::text(it.table, it.hash), None)));
        for key in &trim.keys {
            let wholes = cursors.iter_mut().map(|(id, cursor)| Ok((*id, cursor.whole(key)?)));
            let wholes: Vec<_> = wholes.collect::<Result<_>>()?;
            let trimmed =
                self.trim(wholes.iter().map(|(id, it)| (*id, it.entries.clone())).collect())?;
            for (table, old) in wholes.into_iter().filter(|(id, old)| old.entries != trimmed[id]) {
                let kept = entries(&trimmed[&table]).collect::<Result<Vec<_>, _>>()?;
                records.extend(old.stored.into_iter().map(|page| (page, None)));
                if !kept.is_empty() {
                    Tail::write(&kept, &[], 0, &mut Vec::new(), |number, page| {
                        records.insert(keys::page(table, key, number), Some(page.into()));
                        Ok(())
                    })?;
                }
            }
        }
        Ok(())
    }

    pub fn trim(&self, mut timelines: Timelines) -> Result<Timelines> {
        let versions = self.fold(&timelines)?;
        let opened = self.views.iter().zip(&versions).filter_map(|(view, [own, _])| {
            let start = own.first()?.0.start;
            Some(if view.grain == Grain::Day { view.zone.end_of(Day(start as i32)) } else { start })
        });
        let opened = opened.min().unwrap_or(Micros::MAX).min(self.horizon);
        for state in &self.family {
            let whole = timelines[&state.table.id].clone();
            let all = entries(&whole).collect::<Result<Vec<_>, _>>()?;
            let [old, early] =
                [self.horizon, opened].map(|time| all.partition_point(|it| it.effective <= time));
            let mut cuts = Vec::from_iter(
                [old, old.saturating_sub(1)].into_iter().chain((0..=early).rev().take(TRIES)),
            );
            cuts.sort_unstable_by(|a, b| b.cmp(a));
            cuts.dedup();
            for cut in cuts {
                let mut tried = timelines.clone();
                tried.insert(state.table.id, self.cut(state, &all, cut)?);
                if tried == timelines || self.fold(&tried)? == versions {
                    timelines = tried;
                    break;
                }
            }
        }
        Ok(timelines)
    }

    /// The entries from `cut` on. A delete before them stays with only its key, or else a repeat of
    /// the row's insert would bring the row back.
    fn cut(&self, state: &TableState, all: &[Entry], cut: usize) -> Result<Vec<u8>> {
        let (columns, mut out) = (&state.writing().columns, Vec::new());
        let mut push =
            |entry: &Entry, packed: &[u8]| entry.with_change(packed).map(|it| it.pack(&mut out));
        if let Some(delete) = all[..cut].last().filter(|it| it.change.op.removes()) {
            let later = columns.layout(delete.layout).and_then(|it| it.key.as_ref());
            let key = state.table.key_columns(columns, later);
            let mapping = columns.mapping(delete.layout, columns.era(&delete.into()));
            let is_key = |place| {
                mapping.is_none_or(|it| key.contains(&it.cells.get::<usize>(place).map(|it| it.0)))
            };
            push(delete, &delete.change.bare(is_key))?;
        }
        for (nth, entry) in all[cut..].iter().enumerate() {
            match nth == 0 && entry.effective <= self.horizon && !entry.is_implied() {
                true => push(entry, &entry.change.bare(|_| true))?,
                false => push(entry, entry.packed)?,
            }
        }
        Ok(out)
    }

    /// For each view, the versions at its own grain and at the finest.
    fn fold(&self, timelines: &Timelines) -> Result<Vec<[Versions; 2]>> {
        let fold = |view: &TableView, grain| {
            let own =
                view.members().map(|it| timelines.get(&it.table).cloned().unwrap_or_default());
            let mut versions = Vec::new();
            Folds::new(view, grain, u64::MAX).whole(&Vec::from_iter(own), &mut |life, row| {
                versions.push((life, digest(row)));
                Ok(())
            })?;
            anyhow::Ok(versions)
        };
        self.views
            .iter()
            .map(|view| Ok([fold(view, view.grain)?, fold(view, Grain::Change)?]))
            .collect()
    }
}
