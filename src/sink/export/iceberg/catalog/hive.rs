//! A Hive metastore as the catalog. It holds the name of the table's metadata file, which is changed
//! under the same lock that Spark, Trino and Hive take.

use anyhow::{Context, Result, ensure};
use iceberg::io::FileIO;
use iceberg::spec::{FormatVersion, PrimitiveType, SortOrder, TableMetadata, TableMetadataBuilder};
use iceberg::{TableRequirement, TableUpdate};

use super::interface::{Catalog, Draft, Found, Loaded};
use crate::config::{Export, WarehouseName};
use crate::failpoint::step;
use crate::sink::export::destination::{COMPLETE_THROUGH, SOURCE};
use crate::sink::export::iceberg::batch::Batch;
use crate::sink::export::iceberg::store::{Store, at_once, url_of};
use crate::sink::metastore::{Column, Format, Metastore, Refusal, Storage, Table};

const CURRENT: &str = "metadata_location";

/// Those that Iceberg's own catalog names. No engine can read the folder by them.
const FORMAT: Format = Format {
    input: "org.apache.hadoop.mapred.FileInputFormat",
    output: "org.apache.hadoop.mapred.FileOutputFormat",
    serde: "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe",
    parameters: &[],
};

pub struct Hive<'a> {
    pub servers: &'a [(String, u16)],
    pub settings: &'a Export,
    pub name: WarehouseName,
    pub holder: u64,
}

fn columns(metadata: &TableMetadata) -> Vec<Column> {
    let fields = metadata.current_schema().as_struct().fields().iter();
    let hive_type = |it: Option<&PrimitiveType>| match it {
        Some(PrimitiveType::Long) => "bigint".into(),
        Some(PrimitiveType::Timestamptz) => "timestamp".into(),
        other => other.map_or("string".into(), |it| it.to_string().replace(' ', "")),
    };
    fields.map(|it| (it.name.clone(), hive_type(it.field_type.as_primitive_type()))).collect()
}

impl Hive<'_> {
    fn connect(&self) -> Result<Metastore> {
        Metastore::open(self.servers, &self.settings.catalog_options)
    }

    fn read(&self, table: &Table) -> Result<Option<Loaded>> {
        let Some(url) = table.parameters().remove(CURRENT) else { return Ok(None) };
        let bytes =
            Store::new(url.rsplit_once('/').unwrap_or_default().0, self.settings)?.get(&url)?;
        // The library's reader knows the compressed kind too.
        let memory = FileIO::new_with_memory();
        at_once(memory.new_output(&url)?.write(bytes.into()))?;
        let metadata = at_once(TableMetadata::read_from(&memory, &url))
            .with_context(|| format!("cannot read {url}"))?;
        Ok(Some(Loaded { metadata, url }))
    }

    /// Writes the metadata, and returns the table as it is to be with it.
    fn pointing(&self, table: Table, metadata: &TableMetadata, batch: Batch) -> Result<Table> {
        let mut parameters = table.parameters();
        let previous = parameters.remove(CURRENT);
        let version = previous
            .as_ref()
            .and_then(|it| it.rsplit('/').next()?.split('-').next()?.parse::<u32>().ok());
        let name = format!(
            "metadata/{:05}-{batch}.metadata.json",
            version.map_or(0, |it| it.saturating_add(1))
        );
        let store = Store::new(metadata.location(), self.settings)?;
        store.remote.put(&name, serde_json::to_vec(metadata)?)?;
        step("Iceberg metadata written");
        // Other writers copy the snapshot and all the properties here, which would now be stale.
        parameters.retain(|name, _| {
            !["zipper.", "current-s", "num", "totalSize"].iter().any(|it| name.starts_with(it))
        });
        let shown = [SOURCE, COMPLETE_THROUGH].map(|it| metadata.properties().get_key_value(it));
        parameters
            .extend(shown.into_iter().flatten().map(|(name, value)| (name.clone(), value.clone())));
        parameters.extend(previous.map(|it| ("previous_metadata_location".into(), it)));
        parameters
            .extend([(CURRENT.into(), store.url(&name)), ("table_type".into(), "ICEBERG".into())]);
        Ok(table.with_parameters(parameters))
    }

    fn swap(
        &self,
        metastore: &mut Metastore,
        requirements: &[TableRequirement],
        updates: Vec<TableUpdate>,
    ) -> Result<()> {
        let table = metastore.table(&self.name)?.context("the table has been dropped")?;
        let Loaded { metadata, url } = self.read(&table)?.context("the table has been replaced")?;
        requirements.iter().try_for_each(|it| it.check(Some(&metadata)))?;
        let (batch, old_columns) = (Batch::next(&metadata), columns(&metadata));
        let builder = metadata.into_builder(Some(url.clone()));
        let built =
            updates.into_iter().try_fold(builder, |builder, it| it.apply(builder))?.build()?;
        let (table, new_columns) =
            (self.pointing(table, &built.metadata, batch)?, columns(&built.metadata));
        let mut alter = |to| metastore.alter(&self.name, to, Some((CURRENT, &url)));
        match (new_columns != old_columns).then(|| alter(table.clone().with_columns(&new_columns)))
        {
            Some(done) if !done.as_ref().is_err_and(|it| it.is::<Refusal>()) => done?,
            // It compares types by position, and no Iceberg reader looks at its list.
            _ => alter(table)?,
        }
        step("Iceberg metadata swapped");
        let store = Store::new(built.metadata.location(), self.settings)?;
        let mut old =
            built.expired_metadata_logs.iter().filter_map(|it| store.name(&it.metadata_file));
        old.try_for_each(|name| store.remote.delete(&name))
    }
}

impl Catalog for Hive<'_> {
    fn load(&self) -> Result<Found> {
        let Some(table) = self.connect()?.table(&self.name)? else { return Ok(Found::Nothing) };
        Ok(self.read(&table)?.map_or(Found::Other, |it| Found::Table(Box::new(it))))
    }

    fn usual_location(&self) -> Result<Option<String>> {
        let database = self.connect()?.database(&self.name.database)?;
        Ok(Some(format!("{}/{}", url_of(&database), self.name.table)))
    }

    fn create(&self, Draft { schema, spec, location, mut properties }: Draft) -> Result<()> {
        if !self.settings.catalog_options.lock {
            properties.insert("engine.hive.lock-enabled".into(), "false".into());
        }
        let mut metastore = self.connect()?;
        metastore.database(&self.name.database)?;
        let location = location.context("the table has no place")?;
        let order = SortOrder::unsorted_order();
        let builder = TableMetadataBuilder::new(
            schema,
            spec,
            order,
            location.clone(),
            FormatVersion::V2,
            properties,
        )?;
        let metadata = builder.build()?.metadata;
        let storage = Storage { columns: columns(&metadata), location, format: &FORMAT };
        let table = Table::new(&self.name, metastore.user(), &storage, &[]);
        let is_made =
            metastore.create(self.pointing(table, &metadata, Batch::next(&metadata))?)?;
        ensure!(is_made, "another writer has made the table");
        Ok(())
    }

    fn commit(&self, requirements: &[TableRequirement], updates: Vec<TableUpdate>) -> Result<()> {
        let (mut metastore, swap) =
            (self.connect()?, |it: &mut _| self.swap(it, requirements, updates));
        match self.settings.catalog_options.lock {
            true => metastore.locked(&self.name, self.holder, swap),
            false => swap(&mut metastore),
        }
    }
}
