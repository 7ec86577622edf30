//! `zipper query`.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::Call;
use crate::catalog::TableState;
use crate::catalog::settings::same_name;
use crate::model::row::Row;
use crate::model::time::{Moment, Utc};
use crate::model::value::Value;
use crate::proto::Grain;
use crate::read::{Added, AsOf, Cut, Reader, grain_of, key_prefixes};
use crate::zip::condition::{Condition, Tested};
use crate::zip::visibility::open_hold;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Query {
    /// The table, as database.table
    pub table: String,
    /// One key's history; give it once for each key column
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub key: Vec<String>,
    /// Only the versions that held at the end of this date, or at this instant
    #[arg(long, value_name = "T")]
    pub as_of: Option<Moment>,
    /// `day` folds a change-grain table into days
    #[arg(long)]
    pub grain: Option<Grain>,
    /// Only the versions that meet this, such as "city IN ('Oslo', 'Lima') AND balance < 0"
    #[arg(long = "where", value_name = "CONDITION")]
    pub condition: Option<Condition>,
    /// Only these columns, in this order
    #[arg(long, value_name = "COL,...", value_delimiter = ',')]
    #[serde(default)]
    pub columns: Vec<String>,
}

impl Query {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        call.instance.node.read(|view| {
            let state = view.catalog.table(&self.table)?;
            let table_view = state.reading();
            let grain = grain_of(state, self.grain)?;
            let prefixes = key_prefixes(view, state, &self.key)?;
            let cut = self.as_of.map(|at| Cut::at(table_view, grain, at)).transpose()?;
            note_hold(call, state)?;

            let (columns, mut added) = (&table_view.columns, Added::new(table_view, grain));
            // The version's own columns follow the source's.
            let (names, width) = (added.names.clone(), columns.all.len());
            let find = |name: &str| match names.iter().position(|it| same_name(it, name.trim())) {
                Some(nth) => Ok(Tested {
                    id: width + nth,
                    sql_type: Added::sql_type(grain, nth),
                    hasher: None,
                }),
                None => columns.find_shown(name).map(|id| Tested::of(columns, id)),
            };
            let condition = self.condition.as_ref().map(|it| it.bind(&find, &table_view.zone));
            let condition = condition.transpose().map_err(|cause| anyhow!("--where: {cause}"))?;
            let wanted = self.columns.iter().map(|name| find(name).map(|it| it.id));
            let mut wanted: Vec<usize> =
                wanted.collect::<Result<_, _>>().map_err(|cause| anyhow!("--columns: {cause}"))?;
            if wanted.is_empty() {
                wanted.extend(columns.shown.iter().copied().chain(width..width + names.len()));
            }
            let name =
                |&id: &usize| columns.all.get(id).map_or_else(|| &names[id - width], |it| &it.name);
            call.out.header(wanted.iter().map(name))?;
            let mut print = |life, row: &Row| {
                let mut own = [Value::NULL; 3];
                own.iter_mut().zip(added.values(life)).for_each(|(own, value)| *own = value);
                let value = |id: usize| if id < width { row.get(id) } else { own[id - width] };
                match condition.as_ref().is_none_or(|condition| condition.holds(&value)) {
                    true => call.out.row(wanted.iter().map(|&id| value(id))),
                    false => Ok(()),
                }
            };
            for prefix in prefixes {
                let is_wanted =
                    |key: Option<&[u8]>| key.is_some_and(|key| key.starts_with(&prefix));
                if let Some(cut) = cut {
                    let mut reader = AsOf::new(view, table_view, (grain, cut), &prefix);
                    while is_wanted(reader.key()?) {
                        reader.version()?.map_or(Ok(()), |(life, row)| print(life, &row))?;
                    }
                } else {
                    let mut reader = Reader::skimming(view, table_view, grain, &prefix);
                    while is_wanted(reader.key()?) {
                        reader.versions(&mut print)?;
                    }
                }
            }
            Ok(())
        })
    }
}

pub fn note_hold(call: &mut Call, state: &TableState) -> Result<()> {
    open_hold(&state.table).map_or(Ok(()), |hold| {
        call.out.note(format!(
            "note: {} is held at {} until `zipper resume`",
            state.table.name(),
            Utc(hold.to)
        ))
    })
}

/// Tells the reader of a file which columns its header must have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyColumns {
    pub table: String,
}

impl KeyColumns {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        let node = &call.instance.node;
        let catalog = node.catalog();
        let key = match catalog.table_or_dropped(&self.table) {
            Ok(state) => {
                let columns = &state.writing().columns;
                let today = |name: &String| {
                    columns.find(name).map_or(name, |id| &columns.all[id].name).clone()
                };
                // A file from before a change of key may lack the later one's columns.
                let is_shared = |part: &&String| {
                    let mut later = state.table.later_keys().into_iter();
                    later.all(|key| key.columns.iter().any(|it| same_name(it, part)))
                };
                state.table.spec.key.iter().filter(is_shared).map(today).collect()
            }
            Err(_) => node
                .config
                .tables
                .get(&self.table)
                .and_then(|table| table.key.clone())
                .unwrap_or_default(),
        };
        key.into_iter().try_for_each(|name| call.out.fields(&[("column", name.into())]))
    }
}
