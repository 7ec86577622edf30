//! Folds a key through the renames of its table: one fold for each name, all in step.
//!
//! ```text
//! staging   insert Lima ──────────── handover
//! users     insert Oslo ─────────────── takeover, and so Lima ─── update Rome
//! ```

use anyhow::Result;

use super::fold::{Fold, Passed};
use super::table_view::{Rename, TableView};
use super::versions::Emit;
use crate::catalog::lineage::Step;
use crate::proto::Grain;

/// The folds of a table's givers.
pub struct Relay<'a> {
    table_view: &'a TableView,
    pub givers: Vec<Fold<'a>>,
    /// For each rename, what is on its way from the giver to the heir.
    passing: Vec<Vec<Passed>>,
}

impl<'a> Relay<'a> {
    pub fn new(table_view: &'a TableView, horizon: u64) -> Self {
        let givers = table_view.givers.iter().map(|view| Fold::new(view, Grain::Change, horizon));
        let passing = table_view.renames.iter().map(|_| Vec::new()).collect();
        Relay { table_view, givers: givers.collect(), passing }
    }

    /// Folds one key. `timelines` has all its entries under each member of the lineage.
    pub fn key(
        &mut self,
        own: &mut Fold<'a>,
        timelines: &[Vec<u8>],
        emit: &mut Emit,
    ) -> Result<()> {
        let views = Vec::from_iter(self.table_view.members());
        let mut folds = Vec::from_iter(std::iter::once(own).chain(&mut self.givers));
        let merged = folds.iter_mut().zip(timelines).map(|(fold, timeline)| fold.merge(timeline));
        let merged = merged.collect::<Result<Vec<_>>>()?;
        let mut unread = Vec::from_iter(merged.iter().map(|timeline| &timeline[..]));
        for Rename { link, .. } in self.table_view.renames.iter().filter(|it| it.link.carries_past)
        {
            folds[link.giver.member].keep_past();
        }
        for &step in &self.table_view.steps {
            let (Step::Give(index) | Step::Take(index)) = step;
            let (rename, passing) = (&self.table_view.renames[index], &mut self.passing[index]);
            let side = if let Step::Give(_) = step { rename.link.giver } else { rename.link.heir };
            let (fold, entries) = (&mut *folds[side.member], &mut unread[side.member]);
            let emit: &mut Emit = if side.member == 0 { emit } else { &mut |_, _| Ok(()) };
            match step {
                Step::Give(_) => {
                    *passing = fold.give(rename, entries, emit)?;
                    let width = views[rename.link.heir.member].columns.all.len();
                    passing
                        .iter_mut()
                        .for_each(|passed| passed.translate(&rename.carried.columns, width));
                }
                Step::Take(_) => fold.take_over(rename, std::mem::take(passing), entries, emit)?,
            }
        }
        folds[1..].iter_mut().for_each(|giver| giver.abandon());
        folds[0].merged_page(unread[0], emit)?;
        folds[0].finish(emit)
    }
}
