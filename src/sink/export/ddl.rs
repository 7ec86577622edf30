//! The statements that make an export a table in Hive's metastore.

use super::layout::{ExportColumn, Layout};
use super::manifest::Manifest;
use crate::config::{FileFormat, WarehouseName};
use crate::model::backquoted;

const HIVE_TEXT: &str = r"ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe'
WITH SERDEPROPERTIES ('field.delim' = '\001', 'escape.delim' = '\\', 'serialization.escape.crlf' = 'true')
STORED AS TEXTFILE";

/// None of Hive's own readers takes a quoted line break, so this is Spark's dialect.
const CSV: &str = r#"USING CSV
OPTIONS ('header' = 'true', 'multiLine' = 'true', 'escape' = '"', 'nullValue' = '\\N')"#;

/// They can be run again after each export. `moves` is whether each export has a new `location`.
pub fn statements(layout: &Layout, manifest: &Manifest, location: &str, moves: bool) -> String {
    let WarehouseName { database, table } =
        &layout.settings.name_of(&manifest.table, manifest.is_snapshot);
    let table = format!("{}.{}", backquoted(database), backquoted(table));
    let mut statements = vec![
        format!("CREATE DATABASE IF NOT EXISTS {}", backquoted(database)),
        create(layout, &table, location),
    ];
    if moves {
        statements.push(format!("ALTER TABLE {table} SET LOCATION {}", literal(location)));
    }
    if let Some(by) = &layout.partition {
        let prefix = format!("{}=", by.name);
        let spec = |folder: &str| {
            Some(format!(
                "PARTITION ({} = {})",
                backquoted(&by.name),
                literal(folder.strip_prefix(&prefix)?)
            ))
        };
        // Hive's repair neither moves a partition, nor sees a folder whose name starts with `_`.
        if moves || by.name.starts_with('_') {
            let gone = manifest.gone.iter().filter_map(|folder| spec(folder));
            statements
                .extend(gone.map(|spec| format!("ALTER TABLE {table} DROP IF EXISTS {spec}")));
            let places = manifest.partitions.values().filter_map(|partition| {
                Some((
                    spec(&partition.folder)?,
                    literal(&format!("{location}/{}", partition.folder)),
                ))
            });
            let added: String = places
                .clone()
                .map(|(spec, place)| format!("\n  {spec} LOCATION {place}"))
                .collect();
            statements.push(format!("ALTER TABLE {table} ADD IF NOT EXISTS{added}"));
            let moved = |(spec, place)| format!("ALTER TABLE {table} {spec} SET LOCATION {place}");
            statements.extend(places.filter(|_| moves).map(moved));
        } else {
            statements.push(format!("MSCK REPAIR TABLE {table} SYNC PARTITIONS"));
        }
    }
    statements.iter().map(|statement| format!("{statement};\n")).collect()
}

fn create(layout: &Layout, table: &str, location: &str) -> String {
    let declare = |column: &ExportColumn| format!("{} {}", backquoted(&column.name), column.shape);
    let columns: Vec<String> = layout.columns.iter().map(declare).collect();
    let partitioned =
        layout.partition.as_ref().map(|by| format!("PARTITIONED BY ({})", declare(by)));
    let clauses = match layout.format {
        FileFormat::Parquet | FileFormat::Iceberg => {
            [partitioned, Some("STORED AS PARQUET".into())]
        }
        FileFormat::HiveText => [partitioned, Some(HIVE_TEXT.into())],
        FileFormat::Csv => [Some(CSV.into()), partitioned],
    };
    format!(
        "CREATE EXTERNAL TABLE IF NOT EXISTS {table} (\n  {}\n)\n{}\nLOCATION {}",
        columns.join(",\n  "),
        clauses.into_iter().flatten().collect::<Vec<_>>().join("\n"),
        literal(location)
    )
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}
