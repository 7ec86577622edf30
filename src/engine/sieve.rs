//! Keeps erased keys' old changes out of the deltas, however they come again.
//!
//! ```text
//! ── its changes ──┤ through ── still on their way ──┤ until: the erasure ── later ──▶
//!    none is kept              only a new life is kept                      kept, without old values
//! ```

use std::collections::HashMap;

use anyhow::Result;

use crate::catalog::erased::Erased;
use crate::catalog::lineage::same_name;
use crate::catalog::{Catalog, TableState};
use crate::decode::{RowChange, Shape};
use crate::deltas::{Fate, Logged, Sealed, rewrite_changes};
use crate::ingest::RowEncoder;
use crate::model::change::{Change, Op};
use crate::model::packed::Malformed;
use crate::model::time::Micros;
use crate::model::transaction::text_hash;
use crate::proto::{Erasure, Feed, Frame, Layout, Notice, Settings, Spec};
use crate::zip::entry::entries;

/// A key's first change since its erasure: its time, and whether it is an insert.
type Birth = (Micros, bool);

/// For one commit.
pub struct Sieve<'a> {
    catalog: &'a Catalog,
    erased: Erased<'a>,
    /// By table and key, those of this commit.
    births: HashMap<(String, Vec<u8>), Birth>,
    /// By table id and key, those that the state has been asked for.
    stored: HashMap<(u32, Vec<u8>), Option<Birth>>,
    /// By table, those that this commit renames to its name.
    givers: HashMap<String, Vec<String>>,
    /// By table, the columns that cascading foreign keys reference.
    referenced: HashMap<String, Vec<String>>,
}

impl<'a> Sieve<'a> {
    pub fn new(catalog: &'a Catalog, erased: Erased<'a>) -> Self {
        let (births, stored, givers, referenced) = Default::default();
        Sieve { catalog, erased, births, stored, givers, referenced }
    }

    pub fn pass(&mut self, Sealed { mut frame, packed }: Sealed) -> Result<Sealed> {
        for Notice { table, event, .. } in &frame.notices {
            let taker = &frame.tables.get(*table as usize).ok_or(Malformed)?.spec.name;
            self.givers.entry(taker.clone()).or_default().extend(event.giver_name.clone());
        }
        let former = frame.feeds.iter().map(|feed| self.former_keys(&frame, feed));
        let (mut former, mut texts) = (former.collect::<Result<Vec<_>>>()?, Vec::new());
        let mut has_less = rewrite_changes(&mut frame, |frame, logged| {
            let Feed { table, layout } = &frame.feeds[logged.feed];
            let spec = &frame.tables[*table as usize].spec;
            let Some(erasure) = self.erasure(spec, logged, &mut former[logged.feed])? else {
                // This table may be about to take the place of one that the key was erased from.
                if self.erased.hints.may_have(logged.key) {
                    let Change { op, time, .. } = Change::unpack(logged.change)?;
                    self.note_birth(&spec.name, logged.key, op, time);
                }
                return Ok(Fate::Kept);
            };
            let change = Change::unpack(logged.change)?;
            let fate = self.fate((spec, layout), logged.key, &change, &erasure)?;
            texts.extend(change.transaction().statement.filter(|_| !matches!(fate, Fate::Kept)));
            Ok(fate)
        })?;
        frame.texts.retain(|it| !texts.contains(&text_hash(&it.text)));
        has_less |= self.erased.drop_texts(&mut frame)?;
        for letter in std::mem::take(&mut frame.dead_letters) {
            let is_erased = self.erased.has_letter(&letter)?;
            has_less |= is_erased;
            frame.dead_letters.extend((!is_erased).then_some(letter));
        }
        if has_less { Sealed::new(frame, packed.spans) } else { Ok(Sealed { frame, packed }) }
    }

    fn known(&self, name: &str) -> Option<&'a TableState> {
        self.catalog.tables.get(name).filter(|state| state.is_fed()).map(|state| &**state)
    }

    /// For the keys that rows were erased by before the table was given another.
    fn former_keys(&self, frame: &Frame, Feed { table, layout }: &Feed) -> Result<Vec<RowEncoder>> {
        let Settings { spec, options } = frame.tables.get(*table as usize).ok_or(Malformed)?;
        let specs =
            self.catalog.progress.forgotten_in(&spec.name).into_iter().flat_map(|it| &it.specs);
        let encoders = specs.filter(|former| former.key != spec.key).flat_map(|former| {
            let settings = Settings { spec: former.clone(), options: options.clone() };
            let shape = Shape { layout: Layout { key: None, ..layout.clone() }, key: Vec::new() };
            let columns = self.known(&spec.name).map(|state| &state.writing().columns);
            RowEncoder::new(settings, &shape, columns).map(RowEncoder::trusting)
        });
        Ok(encoders.collect())
    }

    #[inline]
    fn erasure(
        &self,
        spec: &Spec,
        logged: &Logged,
        former: &mut [RowEncoder],
    ) -> Result<Option<Erasure>> {
        let mut found = self.erased.key(spec, logged.key)?;
        for encoder in former {
            let Change { op, time, row, .. } = Change::unpack(logged.change)?;
            let (cells, mut key) = (Vec::from_iter(row.iter()), Vec::new());
            // A row that has no value for that key cannot have been erased by it.
            let _ =
                encoder.feed(RowChange::bare(op, time, &cells), |own, _| own.clone_into(&mut key));
            found = found.or(self.erased.key(&encoder.settings.spec, &key)?);
        }
        Ok(found)
    }

    fn fate(
        &mut self,
        (spec, layout): (&Spec, &Layout),
        key: &[u8],
        change: &Change,
        erasure: &Erasure,
    ) -> Result<Fate> {
        let Change { op, time, .. } = *change;
        if time <= erasure.through {
            return Ok(Fate::Blanked);
        }
        let life = self.life(&spec.name, key)?.filter(|&(since, _)| since <= time);
        if life.is_some_and(|(since, is_inserted)| is_inserted || since < time) {
            return Ok(Fate::Kept);
        }
        let is_old = life.is_none() && op != Op::Insert && time <= erasure.until;
        if op.removes() {
            // Its children must still go, and a late insert must still find its end.
            let referenced = self.referenced(&spec.name);
            let names = [&spec.under(layout.key.as_ref()).key[..], &referenced].concat();
            let names = self
                .known(&spec.name)
                .map_or(names.clone(), |it| it.writing().columns.all_names(&names));
            let is_kept =
                |place: usize| names.iter().any(|it| same_name(it, &layout.columns[place].name));
            let is_needless = is_old && referenced.is_empty();
            return Ok(if is_needless {
                Fate::Blanked
            } else {
                Fate::Replaced(change.bare(is_kept))
            });
        }
        if is_old {
            return Ok(Fate::Blanked);
        }
        self.note_birth(&spec.name, key, op, time);
        Ok(if change.before.is_some() { Fate::Replaced(change.bare(|_| true)) } else { Fate::Kept })
    }

    fn note_birth(&mut self, name: &str, key: &[u8], op: Op, time: Micros) {
        if !op.removes() {
            let birth = (time, op == Op::Insert);
            let first = self.births.entry((name.into(), key.into())).or_insert(birth);
            *first = birth.min(*first);
        }
    }

    fn life(&mut self, name: &str, key: &[u8]) -> Result<Option<Birth>> {
        let (mut names, mut firsts, mut next) = (vec![name.to_owned()], Vec::new(), 0);
        while let Some(name) = names.get(next).cloned() {
            next += 1;
            for giver in self.givers.get(&name).into_iter().flatten() {
                names.extend((!names.contains(giver)).then(|| giver.clone()));
            }
            let catalog = self.catalog;
            let state = catalog.tables.get(&name);
            firsts.extend(self.births.get(&(name, key.into())).copied());
            for table in state.iter().flat_map(|state| catalog.kin(&state.table)) {
                firsts.extend(self.stored_birth(table.id, key)?);
            }
        }
        Ok(firsts.into_iter().min())
    }

    fn stored_birth(&mut self, table: u32, key: &[u8]) -> Result<Option<Birth>> {
        let id = (table, key.to_vec());
        if let Some(&birth) = self.stored.get(&id) {
            return Ok(birth);
        }
        let timeline = self.erased.snapshot.timelines(table).whole(key)?.entries;
        let first = entries(&timeline).flatten().find(|it| !it.change.op.removes());
        Ok(*self
            .stored
            .entry(id)
            .or_insert(first.map(|it| (it.change.time, it.change.op == Op::Insert))))
    }

    fn referenced(&mut self, name: &str) -> Vec<String> {
        let catalog = self.catalog;
        let find = || {
            let all = catalog.with_rows().flat_map(|child| catalog.cascades(&child.table));
            let own = all.filter(|it| {
                catalog.fed_by(&it.key.parent).is_some_and(|it| it.0.table.name() == name)
            });
            own.flat_map(|it| it.key.parent_columns).collect()
        };
        self.referenced.entry(name.into()).or_insert_with(find).clone()
    }
}
