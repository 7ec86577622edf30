//! Keeps erased keys' old changes out of the deltas, however they come again.
//!
//! ```text
//! ── its changes ──┤ through ── still on their way ──┤ until: the erasure ── later ──▶
//!    none is kept              only a new life is kept                      kept, without old values
//! ```

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::lives::{Age, Lives};
use crate::catalog::Catalog;
use crate::catalog::erased::Erased;
use crate::catalog::lineage::same_name;
use crate::decode::{RowChange, Shape};
use crate::deltas::{Fate, Logged, Sealed, rewrite_changes};
use crate::ingest::RowEncoder;
use crate::model::change::{Change, Op};
use crate::model::packed::Malformed;
use crate::model::transaction::{Marks, text_hash};
use crate::proto::{Erasure, Feed, Frame, Layout, Notice, Settings, Spec};

/// For one commit.
pub struct Sieve<'a> {
    catalog: &'a Catalog,
    erased: Erased<'a>,
    lives: Lives<'a>,
    /// By table, the columns that cascading foreign keys reference.
    referenced: HashMap<String, Vec<String>>,
    /// By table, how many changes have been dropped.
    pub dropped: BTreeMap<String, u64>,
}

/// Another name or key that a table's rows may have been erased by.
struct Former {
    spec: Spec,
    /// `None` if the key is the same.
    encoder: Option<RowEncoder>,
}

impl<'a> Sieve<'a> {
    pub fn new(catalog: &'a Catalog, erased: Erased<'a>) -> Self {
        let (referenced, dropped) = Default::default();
        Sieve { catalog, erased, lives: Lives::new(catalog, erased.snapshot), referenced, dropped }
    }

    pub fn pass(&mut self, Sealed { mut frame, packed }: Sealed) -> Result<Sealed> {
        for Notice { table, event, .. } in &frame.notices {
            let taker = &frame.tables.get(*table as usize).ok_or(Malformed)?.spec.name;
            event.giver_name.iter().for_each(|giver| self.lives.note_rename(giver, taker));
        }
        let former = frame.feeds.iter().map(|feed| self.former_keys(&frame, feed));
        let (mut former, mut texts) = (former.collect::<Result<Vec<_>>>()?, Vec::new());
        let mut has_less = rewrite_changes(&mut frame, |frame, logged| {
            let Feed { table, layout } = &frame.feeds[logged.feed];
            let settings @ Settings { spec, options } = &frame.tables[*table as usize];
            let Some(erasure) = self.erasure(spec, logged, &mut former[logged.feed])? else {
                // This table may be about to take the place of one that the key was erased from.
                if self.erased.hints.may_have(logged.key) {
                    let change = Change::unpack(logged.change)?;
                    self.lives.note(&spec.name, logged.key, &change, options.max_clock_skew);
                }
                return Ok(Fate::Kept);
            };
            let change = Change::unpack(logged.change)?;
            let fate = self.fate((settings, layout), logged.key, &change, &erasure)?;
            if matches!(fate, Fate::Blanked) {
                *self.dropped.entry(spec.name.clone()).or_default() += 1;
            }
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

    pub fn weight(&self) -> usize {
        self.lives.weight()
    }

    fn former_keys(&self, frame: &Frame, Feed { table, layout }: &Feed) -> Result<Vec<Former>> {
        let Settings { spec: own, options } = frame.tables.get(*table as usize).ok_or(Malformed)?;
        let columns = self.catalog.fed(&own.name).map(|state| &state.writing().columns);
        let mut all = Vec::new();
        for name in self.lives.names(&own.name) {
            let later =
                self.catalog.tables.get(&name).map_or(Vec::new(), |it| it.table.later_keys());
            for spec in self.catalog.progress.forgotten_in(&name).iter().flat_map(|it| &it.specs) {
                for key in later.iter().copied().map(Some).chain([None]) {
                    if spec.key == own.key && key == layout.key.as_ref() {
                        all.extend(
                            (name != own.name)
                                .then(|| Former { spec: spec.clone(), encoder: None }),
                        );
                        continue;
                    }
                    let settings = Settings { spec: spec.clone(), options: options.clone() };
                    let layout = Layout { key: key.cloned(), ..layout.clone() };
                    let encoder =
                        RowEncoder::new(settings, &Shape { layout, key: Vec::new() }, columns);
                    all.extend(
                        encoder
                            .map(|it| Former { spec: spec.clone(), encoder: Some(it.trusting()) }),
                    );
                }
            }
        }
        Ok(all)
    }

    /// The latest, by any name and key.
    #[inline]
    fn erasure(
        &self,
        spec: &Spec,
        logged: &Logged,
        former: &mut [Former],
    ) -> Result<Option<Erasure>> {
        let mut all = Vec::from_iter(self.erased.key(spec, logged.key)?);
        for Former { spec: then, encoder } in former {
            let Some(encoder) = encoder else {
                all.extend(self.erased.key(then, logged.key)?);
                continue;
            };
            let Change { op, time, row, .. } = Change::unpack(logged.change)?;
            let (cells, mut key) = (Vec::from_iter(row.iter()), Vec::new());
            // A row that has no value for that key cannot have been erased by it.
            let _ =
                encoder.feed(RowChange::bare(op, time, &cells), |own, _| own.clone_into(&mut key));
            // Once the source has another key, other rows may share the values of the former.
            let is_its = |erasure: &Erasure| then.key != spec.key || erasure.through < time;
            all.extend(self.erased.key(then, &key)?.filter(is_its));
        }
        Ok(all.into_iter().max_by_key(|erasure| erasure.sequence))
    }

    fn fate(
        &mut self,
        (Settings { spec, options }, layout): (&Settings, &Layout),
        key: &[u8],
        change: &Change,
        erasure: &Erasure,
    ) -> Result<Fate> {
        let Change { op, time, .. } = *change;
        if time <= erasure.through {
            return Ok(Fate::Blanked);
        }
        let life = self.lives.since_birth(&spec.name, key, change, options.max_clock_skew)?;
        if life == Some(Age::Grown) {
            return Ok(Fate::Kept);
        }
        let is_old = life.is_none() && op != Op::Insert && time <= erasure.until;
        if op.removes() {
            // Its children must still go, a late insert must still find its end, and the next
            // erasure the key that it has moved to.
            let referenced = self.referenced(&spec.name);
            let names = [&spec.under(layout.key.as_ref()).key[..], &referenced].concat();
            let names = self
                .catalog
                .fed(&spec.name)
                .map_or(names.clone(), |it| it.writing().columns.all_names(&names));
            let is_kept =
                |place: usize| names.iter().any(|it| same_name(it, &layout.columns[place].name));
            let is_needless =
                is_old && referenced.is_empty() && !change.marks().has(Marks::MOVES_KEY);
            return Ok(if is_needless {
                Fate::Blanked
            } else {
                Fate::Replaced(change.bare(is_kept))
            });
        }
        if is_old {
            return Ok(Fate::Blanked);
        }
        self.lives.note(&spec.name, key, change, options.max_clock_skew);
        Ok(if change.before.is_some() { Fate::Replaced(change.bare(|_| true)) } else { Fate::Kept })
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
