//! A source table, its zipper, and a catalog whose tables the `iceberg` library's own scan reads.

use std::collections::BTreeSet;

use arrow_cast::display::array_value_to_string;
use futures_util::TryStreamExt;
use iceberg::TableIdent;
use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;
use iceberg::table::StaticTable;

use crate::common::catalog::Catalog;
use crate::common::events::{Change, millis};
use crate::*;

pub const NAME: &str = "db.t_zipper";
pub const EXPORT: &str = "export db.t --file-format iceberg";

pub struct Lake {
    pub home: Home,
    pub catalog: Catalog,
    pub source: BTreeMap<u32, Value>,
    /// Each column's name now, by the one that it began with.
    pub names: BTreeMap<&'static str, String>,
    pub clock: i64,
    position: u64,
}

impl Lake {
    /// `settings` follow a line under `[export]`.
    pub fn new(settings: &str) -> Lake {
        let home = Home::new();
        let catalog = Catalog::start(&home.path("warehouse"));
        let names = ["city", "n"].map(|it| (it, it.into())).into();
        let clock = millis("2024-03-01T08:00:00");
        let mut lake = Lake { home, catalog, source: BTreeMap::new(), names, clock, position: 4 };
        lake.configure(settings);
        lake.alter("CREATE TABLE t (id INT PRIMARY KEY, city VARCHAR(20), n INT)");
        lake
    }

    pub fn configure(&self, settings: &str) {
        self.home.write(
            "zipper.toml",
            format!("[export]\ncatalog = '{}'\n{settings}", self.catalog.url),
        );
    }

    fn change(&mut self, before: Value, after: Value) -> Change {
        (self.position, self.clock) = (self.position + 100, self.clock + 1000);
        let named = |row: Value| match row {
            Value::Null => row,
            row => {
                let values =
                    self.names.iter().map(|(first, now)| (now.clone(), row[first].clone()));
                Value::Object(
                    [("id".into(), row["id"].clone())].into_iter().chain(values).collect(),
                )
            }
        };
        let (before, after) = (named(before), named(after));
        Change {
            table: "t".into(),
            millis: self.clock,
            before,
            after,
            file: 1,
            position: self.position,
        }
    }

    pub fn alter(&mut self, ddl: &str) {
        let source = self.change(Value::Null, json!({})).debezium()["source"].take();
        self.home.ingest(&[
            json!({"source": source, "databaseName": "db", "ddl": ddl, "tableChanges": []}),
        ]);
    }

    /// No city deletes the row.
    pub fn messages<'a>(
        &mut self,
        rows: impl IntoIterator<Item = (u32, Option<&'a str>)>,
    ) -> Vec<Value> {
        let message = |(id, city): (u32, Option<&str>)| {
            let after = city.map(|city| json!({"id": id, "city": city, "n": id % 7}));
            let before = self.source.remove(&id);
            self.source.extend(after.clone().map(|row| (id, row)));
            (before != after).then(|| self.change(before.into(), after.into()).debezium())
        };
        rows.into_iter().filter_map(message).collect()
    }

    pub fn put(&mut self, ids: std::ops::Range<u32>, city: &str) {
        let messages = self.messages(ids.map(|id| (id, Some(city))));
        self.home.ingest(&messages);
    }

    pub fn next_day(&mut self) {
        self.clock += 86_400_000;
    }

    pub fn table(&self) -> TableMetadata {
        self.catalog.table(NAME)
    }

    /// Exports, checks the rows, and returns the report.
    #[track_caller]
    pub fn export(&self) -> Value {
        let report = self.home.rows(EXPORT).remove(0);
        self.check();
        report
    }

    #[track_caller]
    pub fn check(&self) {
        let (found, expected) = (read(self.table()), self.queried(""));
        let [found_only, missing] =
            [(&found, &expected), (&expected, &found)].map(|(these, others)| {
                Vec::from_iter(
                    these.iter().filter(|row| others.binary_search(row).is_err()).take(5),
                )
            });
        assert!(
            found == expected,
            "{} rows for {}: {found_only:?} for {missing:?}",
            found.len(),
            expected.len()
        );
    }

    pub fn queried(&self, flags: &str) -> Vec<String> {
        let text = |(name, value): (&String, &Value)| match value {
            Value::Null if name == "valid_to" => "9999-12-31T00:00:00Z".into(),
            Value::Null => String::new(),
            value => value.as_str().map_or(value.to_string(), Into::into),
        };
        let printed = self.home.ok(&format!("query db.t {flags} --format jsonl"));
        let printed = printed.replace("\"_end_date\"", "\"end_date_\"");
        let rows =
            Vec::from_iter(printed.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()));
        sorted(rows.iter().map(|row| {
            Vec::from_iter(
                row.as_object().unwrap().iter().map(|it| format!("{}={}", it.0, text(it))),
            )
        }))
    }

    pub fn files(&self, ending: &str) -> BTreeSet<String> {
        files(&self.home, "warehouse").into_keys().filter(|it| it.ends_with(ending)).collect()
    }

    pub fn total(&self, of: &str) -> u64 {
        self.table().current_snapshot().unwrap().summary().additional_properties
            [&format!("total-{of}")]
            .parse()
            .unwrap()
    }
}

fn sorted(rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let mut rows = Vec::from_iter(rows.map(|row| row.join(" ")));
    rows.sort();
    rows
}

pub fn read(table: TableMetadata) -> Vec<String> {
    let batches: Vec<_> = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let name = TableIdent::from_strs(["db", "t"]).unwrap();
        let table = StaticTable::from_metadata(table, name, FileIO::new_with_fs()).await.unwrap();
        table
            .scan()
            .select_all()
            .build()
            .unwrap()
            .to_arrow()
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap()
    });
    sorted(batches.iter().flat_map(|batch| {
        let columns = || batch.schema_ref().fields().iter().zip(batch.columns());
        (0..batch.num_rows()).map(move |row| {
            columns()
                .map(|(field, column)| {
                    format!("{}={}", field.name(), array_value_to_string(column, row).unwrap())
                })
                .collect()
        })
    }))
}
