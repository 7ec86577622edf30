//! `zipper names`: the ids of a table and its columns, and the names that they have borne.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Call;
use super::out::Field;
use super::tables::{Tables, required};
use crate::catalog::TableState;
use crate::catalog::columns::ids::ids;
use crate::model::time::Micros;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Names {
    #[command(flatten)]
    pub tables: Tables,
}

impl Names {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let catalog = call.instance.node.catalog();
        let states = self.tables.select(&catalog)?;
        states.iter().try_for_each(|state| Names::print(call, state, self.tables.is_one(&states)))
    }

    fn print(call: &mut Call, state: &TableState, is_only: bool) -> Result<()> {
        let mut print =
            |of: &str, id: u32, name: &str, (from, until): (Option<Micros>, Option<Micros>)| {
                call.out.fields(
                    &[
                        ("table", state.table.name().into()),
                        ("of", of.into()),
                        ("id", u64::from(id).into()),
                        ("name", name.into()),
                        ("from", Field::time(from)),
                        ("until", Field::time(until)),
                    ][usize::from(is_only)..],
                )
            };

        let lineage = state.lineage();
        let mut renames = Vec::from_iter(lineage.former_names());
        renames.reverse();
        let id = lineage.members[renames.first().map_or(0, |it| it.giver.member)].lasting_id();
        let mut from = None;
        for link in renames {
            let event = &lineage.event(link.giver).event;
            print("table", id, &event.source, (from.replace(event.time), Some(event.time)))?;
        }
        print("table", id, state.table.name(), (from, state.renamed_away().map(|it| it.time)))?;

        let columns = &state.reading().columns;
        let ids = ids(columns, &lineage.joined());
        let start = |era: usize| Some(columns.changes.get(era.checked_sub(1)?)?.time);
        for &index in &columns.shown {
            let column = &columns.all[index];
            for (name, from, until) in column.spans() {
                let name = if name == column.name.to_lowercase() { &column.name } else { name };
                print("column", ids[index], name, (start(from), until.and_then(start)))?;
            }
        }
        Ok(())
    }
}
