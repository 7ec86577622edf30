//! The tables and the progress, as of one commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};

use super::erased::{Erased, Hints};
use super::lineage::{Givers, Lineage};
use super::secrecy::Secrecy;
use crate::config::nearest;
use crate::model::shard::Shards;
use crate::model::time::Micros;
use crate::proto::table_event::Kind;
use crate::proto::{Count, Counters, FORMAT, Noted, Progress, Settings, Shard, Table, TableEvent};
use crate::store::{Snapshot, Store, keys};
use crate::zip::table_view::TableView;

#[derive(Clone, Default)]
pub struct Catalog {
    pub progress: Progress,
    /// Also the tables that only DDL has announced so far.
    pub tables: BTreeMap<String, Arc<TableState>>,
    pub givers: Arc<Givers>,
    pub shelf: Arc<Shelf>,
    /// Loaded when they are first needed.
    pub erased_hints: Arc<OnceLock<Hints>>,
    /// On a cluster's owner: the counts of the shards that it does not hold.
    pub elsewhere: Arc<Vec<Shard>>,
    /// Those that no node has answered for. Their counts may be old.
    pub missing: Shards,
    /// Of a split history: no later frame has changed how records are decoded.
    pub settled_at: u64,
}

/// The dropped tables that `undo` can bring back, by id.
pub type Shelf = BTreeMap<u32, Arc<Table>>;

pub struct TableState {
    pub table: Table,
    /// The catalog's, if the table has taken rows over.
    pub givers: Arc<Givers>,
    reading: OnceLock<TableView>,
    writing: OnceLock<TableView>,
}

impl TableState {
    pub fn new(table: Table, givers: &Arc<Givers>) -> Arc<TableState> {
        let givers = table.takeovers().next().map(|_| Arc::clone(givers)).unwrap_or_default();
        Arc::new(TableState { table, givers, reading: OnceLock::new(), writing: OnceLock::new() })
    }

    pub fn lineage(&self) -> Lineage<'_> {
        Lineage::of(&self.table, &self.givers)
    }

    pub fn reading(&self) -> &TableView {
        self.reading.get_or_init(|| TableView::reading(&self.table, &self.givers))
    }

    pub fn writing(&self) -> &TableView {
        self.writing.get_or_init(|| TableView::writing(&self.table, &self.givers))
    }

    pub fn settings(&self) -> Settings {
        Settings { spec: self.table.spec.clone(), options: self.table.options().clone() }
    }

    /// Whether rows have been sent under its name, which fixes its key, grain and zone.
    pub fn is_fed(&self) -> bool {
        !self.table.layouts.is_empty()
    }

    /// Its own, or those that a rename has brought.
    pub fn has_rows(&self) -> bool {
        self.is_fed() || (!self.table.spec.key.is_empty() && !self.givers.is_empty())
    }

    /// The rename that has left its name without a table.
    pub fn renamed_away(&self) -> Option<&TableEvent> {
        let last = &self.table.tombstones.last()?.event;
        let is_made_again =
            self.table.schema_changes.last().is_some_and(|it| it.event.time > last.time);
        (last.kind() == Kind::Handover && !is_made_again).then_some(last)
    }

    /// Whether the source still has a table for it, as far as DDL has told.
    pub fn has_source(&self) -> bool {
        let when = |noted: &Noted| (noted.event.time, noted.serial, noted.event.nth);
        let (made, last) =
            (self.table.schema_changes.last().map(when), self.table.tombstones.last());
        let has_left = |it: &Noted| {
            matches!(it.event.kind(), Kind::Drop | Kind::Handover) && made < Some(when(it))
        };
        self.table.shards().len() > 1 || !last.is_some_and(has_left)
    }

    /// With what it has from its former names.
    pub fn secrecy(&self) -> Secrecy {
        match self.givers.is_empty() {
            true => Secrecy::of(self.table.options()),
            false => self.writing().secrecy.clone(),
        }
    }
}

impl Catalog {
    pub fn load(store: &Store) -> Result<Catalog> {
        let snapshot = store.snapshot();
        let progress: Progress = snapshot.get(keys::PROGRESS)?.unwrap_or_default();
        ensure!(progress.format <= FORMAT, "{} was written by a newer zipper", store.dir.display());
        let mut stored = Vec::new();
        snapshot.each_numbered(keys::TABLE, |_, table: Table| {
            stored.push(table);
            Ok(())
        })?;
        // A rebuilt table follows the one that it replaces.
        let givers = stored.iter().filter(|table| table.has_handed_over());
        let givers = Arc::new(
            givers
                .map(|it| (it.lasting_id(), Arc::new(Table { shelved: None, ..it.clone() })))
                .collect(),
        );
        let shelf = stored.iter().filter(|table| table.shelved.is_some());
        let shelf = Arc::new(shelf.map(|table| (table.id, Arc::new(table.clone()))).collect());
        let named = stored.into_iter().filter(|table| !table.is_dropped());
        let tables = named.map(|table| (table.name().to_owned(), TableState::new(table, &givers)));
        Ok(Catalog {
            settled_at: progress.sequence,
            progress,
            tables: tables.collect(),
            givers,
            shelf,
            ..Catalog::default()
        })
    }

    /// `snapshot` must be no older than the catalog.
    pub fn erased<'a>(&'a self, snapshot: &'a Snapshot<'a>) -> Result<Erased<'a>> {
        let loaded =
            self.erased_hints.get().is_none().then(|| Hints::load(snapshot)).transpose()?;
        Ok(Erased { hints: self.erased_hints.get_or_init(|| loaded.unwrap_or_default()), snapshot })
    }

    /// Of the tables whose timelines are needed.
    pub fn ids(&self) -> BTreeSet<u32> {
        let named = self.tables.values().map(|state| state.table.id);
        named.chain(self.givers.values().chain(self.shelf.values()).map(|table| table.id)).collect()
    }

    /// The table, and those whose rows have reached it through renames.
    pub fn kin<'t>(&'t self, table: &'t Table) -> Vec<&'t Table> {
        Lineage::of(table, &self.givers).members
    }

    pub fn with_rows(&self) -> impl Iterator<Item = &Arc<TableState>> {
        self.tables.values().filter(|state| state.has_rows())
    }

    /// The table as it is now, unless it has lost its name, or another has taken that.
    pub fn current(&self, table: &Table) -> Option<&Arc<TableState>> {
        self.tables.get(table.name()).filter(|it| it.table.id == table.id)
    }

    /// The table that changes under this name go to.
    pub fn fed(&self, name: &str) -> Option<&TableState> {
        self.tables.get(name).filter(|state| state.is_fed()).map(|state| &**state)
    }

    /// The table that an operator named.
    pub fn table(&self, name: &str) -> Result<&Arc<TableState>> {
        self.tables.get(name).filter(|state| state.has_rows()).ok_or_else(|| {
            if self.shelf.values().any(|table| table.name() == name) {
                return anyhow!(
                    "there is no table {name}, as it was dropped\nhint: `zipper undo --table {name}` brings it back"
                );
            }
            match nearest(name, self.with_rows().map(|state| state.table.name())) {
                Some(known) => anyhow!(
                    "there is no table {name}: did you mean {known}?\nhint: `zipper status` lists them"
                ),
                None => anyhow!(
                    "there is no table {name}, nor any other\nhint: check --data-dir, or start \
                     with `zipper run`, `ingest` or `load`"
                ),
            }
        })
    }

    pub fn counters(&self, table: &Table) -> Counters {
        self.total(find(&self.progress.table_counters, table.id))
    }

    pub fn all_counters(&self) -> impl Iterator<Item = Counters> {
        self.progress.table_counters.iter().map(|&common| self.total(common))
    }

    fn total(&self, mut common: Counters) -> Counters {
        for shard in self.progress.shards.iter().chain(&*self.elsewhere) {
            common.add(&find(&shard.table_counters, common.table));
        }
        common
    }
}

/// `all` are in order of table.
pub fn find(all: &[Counters], table: u32) -> Counters {
    let found = all.binary_search_by_key(&table, |counters| counters.table);
    found.map_or(Counters { table, ..Counters::default() }, |place| all[place])
}

/// The same, adding them if need be.
pub fn find_mut(all: &mut Vec<Counters>, table: u32) -> &mut Counters {
    let place =
        all.binary_search_by_key(&table, |counters| counters.table).unwrap_or_else(|place| {
            all.insert(place, Counters { table, ..Counters::default() });
            place
        });
    &mut all[place]
}

pub fn add_counts(totals: &mut Vec<Count>, counts: &[Count]) {
    for count in counts {
        match totals.iter_mut().find(|total| total.name == count.name) {
            Some(total) => total.count += count.count,
            None => totals.push(count.clone()),
        }
    }
}

impl Progress {
    /// Notes that rows have arrived from the partition at this place in `cursors`.
    pub fn clock_in(&mut self, partition: usize, newest: Option<Micros>, arrived: Micros) {
        self.clocks.resize(self.clocks.len().max(partition + 1), Default::default());
        let clock = &mut self.clocks[partition];
        clock.newest = clock.newest.max(newest);
        clock.arrived = Some(arrived);
    }
}

impl Counters {
    pub fn add(&mut self, other: &Counters) {
        macro_rules! add {
            ($($count:ident),*) => { $(self.$count += other.$count;)* };
        }
        add!(inserts, updates, deletes, snapshot_rows, loaded_rows, repeats, late, undecided);
        add!(gaps, gaps_filled, opened, closed, held, covered, contested, after_complete);
        self.implied = other.implied.map(|more| more + self.implied()).or(self.implied);
        self.open_contests = other
            .open_contests
            .map(|more| (more + self.open_contests()).max(0))
            .or(self.open_contests);
        let since = self.contested_since.into_iter().chain(other.contested_since).min();
        self.contested_since = since.filter(|_| self.open_contests() > 0);
        self.newest = self.newest.max(other.newest);
        self.newest_since_rewind = self.newest_since_rewind.max(other.newest);
    }

    /// Row changes received, repeats included.
    pub fn changes(&self) -> u64 {
        self.inserts + self.updates + self.deletes + self.snapshot_rows + self.loaded_rows
    }

    pub fn open_gaps(&self) -> u64 {
        self.gaps.saturating_sub(self.gaps_filled)
    }
}
