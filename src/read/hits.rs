//! The keys that a revert's changes hit, in their own tables and in those that took the rows over.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use super::View;
use super::changed::{ChangedKeys, Reach};
use super::changes::{Found, What};
use super::plan::{Effect, Proposal};
use super::timelines::{Folds, Timelines};
use crate::catalog::lineage::Givers;
use crate::catalog::{Catalog, TableState};
use crate::model::row::Row;
use crate::model::time::Micros;
use crate::proto::{Grain, Table};
use crate::zip::fold::Findings;
use crate::zip::table_view::TableView;

pub struct Hits<'c> {
    tables: Vec<&'c TableState>,
    /// By a table's id, the places of all whose lineage it is in.
    reached: HashMap<u32, Vec<u32>>,
    keys: ChangedKeys,
    /// A TRUNCATE or a DROP has hit every key.
    are_whole: Vec<bool>,
}

/// Some keys of a table, or with `None` all.
pub type Keys<'k> = Option<&'k [Vec<u8>]>;

impl<'c> Hits<'c> {
    pub fn new(catalog: &'c Catalog, (tmp, memory): (&Path, usize)) -> Self {
        let tables = Vec::from_iter(catalog.with_rows().map(Arc::as_ref));
        let mut reached: HashMap<u32, Vec<u32>> = HashMap::default();
        for (place, state) in (0..).zip(&tables) {
            for member in state.lineage().members {
                reached.entry(member.id).or_default().push(place);
            }
        }
        let (keys, are_whole) = (ChangedKeys::new(tmp, memory / 8), vec![false; tables.len()]);
        Hits { tables, reached, keys, are_whole }
    }

    pub fn add(&mut self, found: &Found) -> Result<()> {
        for &place in self.reached.get(&found.table_view.table).into_iter().flatten() {
            match found.what {
                What::Row(key, _) => self.keys.push(place, key)?,
                What::Event(_) => self.are_whole[place as usize] = true,
            }
        }
        Ok(())
    }

    /// Each table's keys come in order.
    pub fn visit(self, mut visit: impl FnMut(&'c TableState, Keys) -> Result<()>) -> Result<()> {
        let Hits { tables, keys, are_whole, .. } = self;
        let mut whole = tables.iter().zip(&are_whole).filter(|(_, is_whole)| **is_whole);
        whole.try_for_each(|(state, _)| visit(state, None))?;
        keys.batches(|place, keys| match are_whole[place as usize] {
            true => Ok(()),
            false => visit(tables[place as usize], Some(keys)),
        })
    }
}

/// The tables as they would be after an edit to their reverts. No hold hides what that does.
pub struct Outlook<'a> {
    view: &'a View<'a>,
    edit: &'a dyn Fn(&mut Table),
    givers: Givers,
}

impl<'a> Outlook<'a> {
    pub fn new(view: &'a View, edit: &'a dyn Fn(&mut Table)) -> Self {
        let mut givers = Givers::clone(&view.catalog.givers);
        let named = givers.values_mut().filter(|giver| !giver.is_dropped());
        named.for_each(|giver| edit(Arc::make_mut(giver)));
        Outlook { view, edit, givers }
    }

    fn table(&self, state: &TableState) -> Table {
        let mut table = state.table.released();
        (self.edit)(&mut table);
        table
    }

    /// No change up to the time `after` is concerned.
    pub fn effect(&self, state: &TableState, keys: Keys, after: Micros) -> Result<Effect> {
        let (before, reach) = (&state.table.released(), Reach { after, from_frame: u64::MAX });
        let proposal = Proposal { before, after: self.table(state), givers: &self.givers, reach };
        match keys {
            Some(keys) => proposal.on_keys(self.view, keys),
            None => proposal.on_all_keys(self.view, || ()),
        }
    }

    /// For `survey`, of the revert with this sequence.
    pub fn watching(&self, state: &TableState, sequence: u64) -> TableView {
        TableView::reading(&self.table(state), &self.givers).watching(sequence)
    }

    /// Visits the keys that the watched revert takes something out of.
    pub fn survey(
        &self,
        table_view: &TableView,
        keys: Keys,
        mut visit: impl FnMut(&[u8], Findings) -> Result<()>,
    ) -> Result<()> {
        let mut folds = Folds::new(table_view, Grain::Day, self.view.catalog.progress.next_serial);
        let first = keys.and_then(<[_]>::first).map_or(&[][..], |key| key);
        let mut timelines = Timelines::new(self.view, table_view, first);
        let ignore = &mut |_, _: &Row| Ok(());
        let Some(keys) = keys else {
            while let Some(key) = timelines.key()?.map(<[u8]>::to_vec) {
                timelines.fold(&mut [(&mut folds, ignore)])?;
                folds.own.findings.take().map_or(Ok(()), |findings| visit(&key, findings))?;
            }
            return Ok(());
        };
        let keys = keys.iter().map(|key| (&key[..], ()));
        self.view.snapshot.each_tail(table_view.table, keys, |key, (), tail| {
            timelines.fold_at((key, tail), |_| false, &mut [(&mut folds, ignore)])?;
            folds.own.findings.take().map_or(Ok(()), |findings| visit(key, findings))
        })
    }
}
