//! Points a metastore's table at an export, so that no reader is given parts of two.
//!
//! New partitions are first added with no rows. One transaction then moves every partition, and leaves
//! those that are gone with no rows. A table with other columns is built beside the old one.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::destination::{COMPLETE_THROUGH, SOURCE};
use super::job::Confirm;
use super::layout::{ExportColumn, Layout};
use super::manifest::Manifest;
use crate::backup::Remote;
use crate::config::{CatalogUrl, Export, FileFormat, WarehouseName};
use crate::failpoint::step;
use crate::model::time::Day;
use crate::sink::metastore::{Column, Format, Metastore, Partition, Storage, Table, parameters};

/// The parameter that holds the export which the table shows. It is set last.
const SHOWN: &str = "zipper.location";
/// Marks the place of an export that a metastore has been told of.
pub const REGISTERED: &str = "_REGISTERED";
/// Hadoop would not find a folder whose name starts with `_`.
const EMPTY: &str = "empty";
/// Engines answer `count(*)` from these, or take their columns from them.
const CACHED: [&str; 7] = [
    "COLUMN_STATS_ACCURATE",
    "numRows",
    "numFiles",
    "totalSize",
    "rawDataSize",
    "spark.sql.statistics.",
    "zipper.",
];

const PARQUET: Format = Format {
    input: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat",
    output: "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
    serde: "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    parameters: &[("serialization.format", "1")],
};

const TEXT: Format = Format {
    input: "org.apache.hadoop.mapred.TextInputFormat",
    output: "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
    serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    parameters: &[
        ("field.delim", "\u{1}"),
        ("escape.delim", "\\"),
        ("serialization.escape.crlf", "true"),
    ],
};

pub struct Registrar<'a> {
    servers: &'a [(String, u16)],
    settings: &'a Export,
    source: String,
    pub name: WarehouseName,
    /// The folder that the export's versions are in.
    place: Remote,
}

impl<'a> Registrar<'a> {
    /// Reaches nothing yet.
    pub fn new(settings: &'a Export, source: &str, is_snapshot: bool, url: &str) -> Result<Self> {
        let Some(CatalogUrl::Metastore(servers)) = &settings.catalog else {
            bail!(
                "there is no metastore to register in\nhint: set export.catalog to thrift://HOST:9083"
            );
        };
        let (name, place) = (
            settings.name_of(source, is_snapshot).plain(),
            Remote::for_readers(url, &settings.options)?,
        );
        Ok(Registrar { servers, settings, source: source.into(), name, place })
    }

    fn connect(&self) -> Result<Metastore> {
        Metastore::open(self.servers, &self.settings.catalog_options)
    }

    pub(super) fn check(&self) -> Result<()> {
        self.own_table(&mut self.connect()?, &self.name).map(drop)
    }

    /// One that is in this export's place counts too, as the printed statements make it.
    fn own_table(&self, metastore: &mut Metastore, name: &WarehouseName) -> Result<Option<Table>> {
        let Some(table) = metastore.table(name)? else { return Ok(None) };
        let (location, marks) = (table.location(), table.parameters());
        let is_ours = marks
            .get(SOURCE)
            .map_or(is_within(&location, &self.place.url), |it| *it == self.source);
        if let Some(other) = marks.get(SOURCE).filter(|_| !is_ours) {
            bail!(
                "the metastore's {name} is the export of {other}\nhint: give the two different names with export.catalog_table"
            );
        }
        ensure!(
            is_ours && !marks.contains_key("table_type"),
            "the metastore's {name}, in {location}, is not this export of {}\nhint: nothing was changed; choose \
             another name with export.catalog_table, or drop that table",
            self.source
        );
        Ok(Some(table))
    }

    pub(super) fn point_at(
        &self,
        layout: &Layout,
        manifest: &Manifest,
        location: &str,
        confirm: Confirm,
    ) -> Result<()> {
        let metastore = &mut self.connect()?;
        let column = |it: &ExportColumn| -> Column { (it.name.clone(), it.shape.to_string()) };
        let storage = Storage {
            columns: layout.columns.iter().map(column).collect(),
            location: location.into(),
            format: if layout.format == FileFormat::Parquet { &PARQUET } else { &TEXT },
        };
        let mut marks = parameters(&[(SOURCE, &self.source[..]), (SHOWN, location)]);
        marks.extend(manifest.through().map(|day| (COMPLETE_THROUGH.into(), day.to_string())));
        let partition = |(&part, it): (_, &super::manifest::Partition)| Partition {
            value: Day(part).to_string(),
            storage: Storage { location: format!("{location}/{}", it.folder), ..storage.clone() },
            parameters: parameters(&[
                ("numRows", &it.digest.rows.to_string()[..]),
                ("totalSize", &it.files.values().sum::<u64>().to_string()),
            ]),
        };
        let partitions = manifest.partitions.iter().filter(|_| layout.partition.is_some());
        let partitions = partitions.map(partition).collect();

        let old = self.own_table(metastore, &self.name)?;
        confirm()?;
        self.place.put(REGISTERED, format!("{}\n", self.name).into())?;
        let owner = old.as_ref().map_or(metastore.user().into(), Table::owner);
        let new = Table::new(
            &self.name,
            &owner,
            &storage,
            &Vec::from_iter(layout.partition.iter().map(column)),
        );
        let mut kept = old.as_ref().map(Table::parameters).unwrap_or_default();
        let is_shown = kept.get(SHOWN).is_some_and(|it| it == location);
        let is_current = kept.get(COMPLETE_THROUGH) == marks.get(COMPLETE_THROUGH) && is_shown;
        kept.retain(|name, _| !CACHED.iter().any(|it| name.starts_with(it)));
        kept.extend(marks.into_iter().chain(new.parameters()));
        match old.filter(|old| old.is_like(&new)) {
            Some(_) if is_current => Ok(()),
            Some(old) => {
                if let Some(by) = layout.partition.as_ref().filter(|_| !is_shown) {
                    self.move_partitions(metastore, &by.name, partitions, &storage)?;
                }
                metastore.alter(&self.name, old.moved(location).with_parameters(kept), None)
            }
            None => {
                kept.retain(|name, _| !name.starts_with("spark.sql."));
                self.replace(metastore, new.with_parameters(kept), &partitions)
            }
        }
        .with_context(|| {
            format!("the export is in {location}, but {} may not show it yet", self.name)
        })
    }

    fn move_partitions(
        &self,
        metastore: &mut Metastore,
        column: &str,
        mut partitions: Vec<Partition>,
        storage: &Storage,
    ) -> Result<()> {
        let names = metastore.partitions(&self.name)?;
        let mut gone =
            BTreeSet::from_iter(names.iter().filter_map(|it| Some(it.split_once('=')?.1)));
        self.place.put(&format!("{EMPTY}/_EMPTY"), Vec::new())?;
        let empty = |value: &str| Partition {
            value: value.into(),
            storage: Storage { location: format!("{}/{EMPTY}", self.place.url), ..storage.clone() },
            parameters: parameters(&[]),
        };
        let new = partitions.iter().filter(|it| !gone.remove(&it.value[..]));
        metastore.add_partitions(&self.name, &Vec::from_iter(new.map(|it| empty(&it.value))))?;
        step("empty partitions added");
        partitions.extend(gone.iter().map(|value| empty(value)));
        metastore.alter_partitions(&self.name, &partitions)?;
        step("partitions moved");
        gone.iter().try_for_each(|value| {
            metastore.drop_partition(&self.name, &format!("{column}={value}"))
        })
    }

    fn replace(
        &self,
        metastore: &mut Metastore,
        table: Table,
        partitions: &[Partition],
    ) -> Result<()> {
        let next =
            WarehouseName { table: format!("{}_next", self.name.table), ..self.name.clone() };
        metastore.database(&next.database)?;
        if self.own_table(metastore, &next)?.is_some() {
            metastore.drop_table(&next)?;
        }
        ensure!(
            metastore.create(table.named(&next))?,
            "another export is making {next}\nhint: try again"
        );
        metastore.add_partitions(&next, partitions)?;
        step("next table built");
        let built =
            metastore.table(&next)?.with_context(|| format!("{next} was dropped meanwhile"))?;
        metastore.drop_table(&self.name)?;
        step("old table dropped");
        metastore.alter(&next, built.named(&self.name), None)
    }
}

/// However Hadoop has spelt the location. A place on the default name service matches any.
fn is_within(location: &str, place: &str) -> bool {
    fn parts(url: &str) -> (&str, &str, String) {
        let (scheme, rest) = url.split_once(":/").unwrap_or_default();
        let (host, path) =
            rest.strip_prefix('/').map_or(("", rest), |it| it.split_once('/').unwrap_or((it, "")));
        (if scheme == "s3a" { "s3" } else { scheme }, host, format!("/{path}/").replace("//", "/"))
    }
    let ((scheme, host, path), (own_scheme, own_host, own_path)) = (parts(location), parts(place));
    scheme == own_scheme && (host == own_host || own_host.is_empty()) && path.starts_with(&own_path)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_location_is_in_a_place_only_on_the_same_store() {
        for (location, place, expected) in [
            ("file:/w/t", "file:///w/t", true),
            ("hdfs://lake/w/t/v1", "hdfs:///w/t", true),
            ("s3a://b/v1", "s3://b", true),
            ("file:/w/t", "hdfs://lake/w/t", false),
            ("hdfs://old/w/t", "hdfs://lake/w/t", false),
            ("s3://a/t", "s3://b/t", false),
            ("s3://b/t2", "s3://b/t", false),
        ] {
            assert_eq!(super::is_within(location, place), expected, "{location} in {place}");
        }
    }
}
