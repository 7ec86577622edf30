//! One export of a table, whether a command or the schedule asks for it.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Instance;
use crate::backup::check_is_no_url;
use crate::config::FileFormat;
use crate::disk::real_path;
use crate::model::time::{Day, Moment};
use crate::progress::{counted, grouped};
use crate::proto::Grain;
use crate::read::{Cut, grain_of};
use crate::sink::export::{Destination, Folders, Iceberg, Job, Outcome, Registrar};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Exporting {
    /// A directory, s3://bucket/prefix or hdfs://service/path. Several tables get a folder each there.
    /// An Iceberg table needs it only to be made elsewhere than its catalog says
    #[arg(long, value_name = "PATH", value_parser = absolute)]
    pub out: Option<String>,
    /// A plain snapshot: the rows at the end of this date, or at this instant
    #[arg(long, value_name = "T")]
    pub as_of: Option<Moment>,
    /// `day` folds a change-grain table into days
    #[arg(long)]
    pub grain: Option<Grain>,
    /// What kind of files to write [default: parquet]
    #[arg(long, value_name = "FORMAT")]
    pub file_format: Option<FileFormat>,
    /// Point the table in the Hive metastore of `export.catalog` at this export
    #[arg(long)]
    #[serde(default)]
    pub register: bool,
    /// A former owner could swap a directory back, so a cluster publishes versions there too.
    #[arg(skip)]
    #[serde(skip)]
    pub versions: bool,
}

/// The command may run in `zipper run`, which has a working directory of its own.
pub fn absolute(place: &str) -> Result<String> {
    check_is_no_url(place)?;
    let path = match place.split_once("://") {
        Some(("file", path)) => path,
        Some(_) => return Ok(place.into()),
        None => place,
    };
    Ok(std::path::absolute(path)?.to_str().context("the path is not UTF-8")?.into())
}

/// A table's folder in a place that has several.
pub fn folder(place: &str, table: &str) -> Result<String> {
    // A table's name stays one part of a path, which an engine takes for no pattern.
    let name = table.char_indices().map(|(at, c)| {
        let is_plain = c.is_alphanumeric() || "_-$".contains(c) || (c == '.' && at > 0);
        if is_plain { c.into() } else { format!("@{:04x}", u32::from(c)) }
    });
    absolute(&format!("{}/{}", place.trim_end_matches('/'), name.collect::<String>()))
}

impl Exporting {
    /// Reaches nothing yet.
    pub fn destination<'a>(
        &self,
        instance: &'a Instance,
        table: &str,
    ) -> Result<Box<dyn Destination + 'a>> {
        let (node, settings, is_snapshot) =
            (&instance.node, &instance.node.config.export, self.as_of.is_some());
        if let Some(path) = self.out.as_ref().filter(|out| !out.contains("://")) {
            ensure!(
                !real_path(Path::new(path))?.starts_with(real_path(&node.dir.root)?),
                "{path} is inside the data directory\nhint: export to a directory of its own"
            );
        }
        let format = self.file_format.unwrap_or(settings.file_format);
        if format == FileFormat::Iceberg {
            let indexes = node.dir.row_indexes(table);
            return Ok(Box::new(Iceberg::new(
                settings,
                table,
                is_snapshot,
                self.out.clone(),
                indexes,
            )?));
        }
        let out = self.out.as_ref().context("the export needs a place\nhint: add --out PATH")?;
        ensure!(
            !self.register || format != FileFormat::Csv,
            "Hive cannot read CSV files, so they are not registered\nhint: choose --file-format parquet or hive-text"
        );
        let registrar = self.register.then(|| Registrar::new(settings, table, is_snapshot, out));
        Ok(Box::new(Folders::new(out, table, settings, registrar.transpose()?, self.versions)?))
    }

    pub fn write(
        &self,
        instance: &Instance,
        table: &str,
        is_stopped: &AtomicBool,
    ) -> Result<Outcome> {
        let (node, settings) = (&instance.node, &instance.node.config.export);
        grain_of(&*node.catalog().table_or_dropped(table)?, self.grain)?;
        let mut destination = self.destination(instance, table)?;
        let _turn = instance.exports.turn.lock();
        // The view is taken last, so that an export that had to wait never replaces a newer one.
        destination.claim()?;
        node.read(|view| {
            let state = &view.catalog.table_or_dropped(table)?;
            let by_day =
                settings.grain.filter(|&grain| grain == Grain::Day && self.as_of.is_none());
            let (grain, zone) = (grain_of(state, self.grain.or(by_day))?, &state.reading().zone);
            let cut = self.as_of.map(|at| Cut::at(state.reading(), grain, at)).transpose()?;
            let complete = instance.complete_through(view.catalog, &state.table);
            let last_day = cut.map(|cut| Day(zone.day_of(cut.time + 1).0 - 1));
            let job = Job {
                view,
                state,
                settings,
                format: self.file_format.unwrap_or(settings.file_format),
                grain: cut.map_or(grain, |cut| cut.grain),
                as_of: cut.map(|cut| cut.tick),
                complete_through: complete.min(last_day.or(complete)),
                tmp: &node.dir.tmp(),
                memory: node.config.memory,
                threads: crate::parallel::threads(node.config.memory),
                is_stopped,
                confirm: &|| node.confirm(),
            };
            destination.write(&job)
        })
    }
}

pub fn summary(table: &str, is_snapshot: bool, outcome: &Outcome) -> String {
    let Outcome { rows, location, partitions, written, .. } = outcome;
    let mut summary = format!("exported {} of {table} to {location}", counted(*rows, "row"));
    summary.extend(outcome.registered_as.as_ref().map(|name| format!(" as {name}")));
    if !is_snapshot {
        summary +=
            &format!(", writing {} of {}", grouped(*written), counted(*partitions, "partition"));
    }
    summary.extend(outcome.publication.through.map(|day| format!("; complete through {day}")));
    summary
}
