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
             --file-format csv, hive-text or parquet"
        );
        let catalog = call.instance.node.catalog();
        let states = self.tables.select(&catalog)?;
        states.iter().try_for_each(|state| {
            let mut how = self.how.clone();
            if !self.tables.is_one(&states) {
                how.out = folder(&how.out, state.table.name())?;
            }
            Export::one(call, state, &how)
        })
    }

    fn one(call: &mut Call, state: &TableState, how: &Exporting) -> Result<()> {
        note_hold(call, state)?;
        let outcome = how.write(call.instance, state.table.name(), &call.instance.ending)?;
        outcome.notes.iter().try_for_each(|note| call.out.note(format!("note: {note}")))?;
        if call.out.format == Format::Table {
            call.out.note(summary(&outcome))?;
            return call.out.say(outcome.statements.trim_end());
        }
        let Outcome { manifest, location, statements, written, was_patched, .. } = outcome;
        call.out.fields(&[
            ("table", state.table.name().into()),
            ("location", location.into()),
            ("rows", manifest.rows().into()),
            ("partitions", (manifest.partitions.len() as u64).into()),
            ("partitions_written", written.into()),
            ("read", if was_patched { "changed keys" } else { "all keys" }.into()),
            ("complete_through", Field::list(manifest.through())),
            ("statements", statements.into()),
        ])
    }
}
