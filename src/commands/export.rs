//! `zipper export`.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Call;
use super::out::{Field, Format};
use super::query::note_hold;
use super::tables::{Tables, required};
use crate::catalog::TableState;
use crate::service::export::{Exporting, folder, summary};
use crate::sink::export::Outcome;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(mut_group("Tables", required))]
pub struct Export {
    #[command(flatten)]
    pub tables: Tables,
    #[command(flatten)]
    pub how: Exporting,
}

impl Export {
    pub fn run(&self, call: &mut Call) -> Result<()> {
        ensure!(
            self.how.file_format.is_some() || !matches!(call.out.format, Format::Csv | Format::Tsv),
            "--format sets how the report is printed, not what kind of files are written\nhint: add \
             --file-format csv, hive-text, parquet or iceberg"
        );
        let catalog = call.instance.node.catalog();
        let states = self.tables.select(&catalog)?;
        states.iter().try_for_each(|state| {
            let mut how = self.how.clone();
            if !self.tables.is_one(&states) {
                how.out = how.out.map(|out| folder(&out, state.table.name())).transpose()?;
            }
            Export::one(call, state, &how)
        })
    }

    fn one(call: &mut Call, state: &TableState, how: &Exporting) -> Result<()> {
        note_hold(call, state)?;
        let outcome = how.write(call.instance, state.table.name(), &call.instance.ending)?;
        outcome.notes.iter().try_for_each(|note| call.out.note(format!("note: {note}")))?;
        if call.out.format == Format::Table {
            let summary = summary(state.table.name(), how.as_of.is_some(), &outcome);
            if outcome.registered_as.is_some() {
                return call.out.say(summary);
            }
            call.out.note(summary)?;
            return call.out.say(outcome.statements.trim_end());
        }
        let Outcome {
            publication,
            rows,
            partitions,
            registered_as,
            location,
            statements,
            written,
            was_patched,
            ..
        } = outcome;
        call.out.fields(&[
            ("table", state.table.name().into()),
            ("location", location.into()),
            ("rows", rows.into()),
            ("partitions", partitions.into()),
            ("partitions_written", written.into()),
            ("read", if was_patched { "changed keys" } else { "all keys" }.into()),
            ("complete_through", Field::list(publication.through)),
            ("registered_as", Field::list(registered_as)),
            ("statements", statements.into()),
        ])
    }
}
