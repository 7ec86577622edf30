//! `zipper diff`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Call;
use super::out::Field;
use super::query::note_hold;
use crate::model::time::Moment;
use crate::model::to_json::json_object;
use crate::read::{Cut, Reader};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Diff {
    /// The table, as database.table
    pub table: String,
    /// The earlier moment: the end of a date, or an instant
    #[arg(long, value_name = "T")]
    pub from: Moment,
    /// The later moment
    #[arg(long, value_name = "T")]
    pub to: Moment,
}

impl Diff {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        call.instance.node.read(|view| {
            let state = view.catalog.table(&self.table)?;
            let table_view = state.reading();
            let cut = |moment| Cut::at(table_view, table_view.grain, moment);
            let (from, to) = (cut(self.from)?, cut(self.to)?);
            ensure!(from.time <= to.time, "--from {} is after --to {}", self.from, self.to);
            let (Cut { grain, tick: from, .. }, to) = (from.beside(to), to.beside(from).tick);
            note_hold(call, state)?;

            let columns = &table_view.columns;
            let name = |id: usize| columns.all[id].name.as_str();
            let free = |wanted: &str| {
                let mut free = wanted.to_owned();
                while columns.find(&free).is_some() {
                    free.insert(0, '_');
                }
                free
            };
            let (first, last) = (free("change"), free("before"));
            call.out.header(
                [&*first]
                    .into_iter()
                    .chain(columns.shown.iter().map(|&id| name(id)))
                    .chain([&*last]),
            )?;
            let ignored = table_view.ignored(u64::MAX);
            let mut reader = Reader::new(view, table_view, grain);
            while reader.key()?.is_some() {
                let versions = reader.collect(|life| life.holds_at(from) != life.holds_at(to))?;
                let at = |tick| {
                    versions.iter().find(|(life, _)| life.holds_at(tick)).map(|(_, row)| row)
                };
                let (change, row, before) = match (at(from), at(to)) {
                    (None, None) => continue,
                    (None, Some(new)) => ("added", new, Field::None),
                    (Some(old), None) => ("removed", old, Field::None),
                    (Some(old), Some(new)) => {
                        let is_gone = |id: usize| {
                            columns.all[id].dropped.is_some() && new.get(id).text.is_empty()
                        };
                        let differs = |&id: &usize| {
                            !ignored[id] && !is_gone(id) && !old.get(id).same(new.get(id))
                        };
                        let mut changed = columns.shown.iter().copied().filter(differs).peekable();
                        if changed.peek().is_none() {
                            continue;
                        }
                        (
                            "changed",
                            new,
                            Field::Json(json_object(changed.map(|id| (name(id), old.get(id))))),
                        )
                    }
                };
                let change = Field::from(change);
                let values = columns.shown.iter().map(|&id| (row.get(id), false));
                call.out
                    .row_with([change.value()].into_iter().chain(values).chain([before.value()]))?;
            }
            Ok(())
        })
    }
}
