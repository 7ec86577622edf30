//! A metastore's tables and partitions. The numbers are those of Hive's `hive_metastore.thrift`.

use super::wire::{Fields, Parameters, Value};
use crate::config::WarehouseName;

/// A column's name and type.
pub type Column = (String, String);

/// How files are read, and where they are.
#[derive(Clone)]
pub struct Storage {
    pub columns: Vec<Column>,
    pub location: String,
    pub format: &'static Format,
}

/// Hive's classes for a kind of file.
pub struct Format {
    pub input: &'static str,
    pub output: &'static str,
    pub serde: &'static str,
    pub parameters: &'static [(&'static str, &'static str)],
}

#[derive(Clone)]
pub struct Table(pub(super) Fields);

pub struct Partition {
    pub value: String,
    pub storage: Storage,
    pub parameters: Parameters,
}

pub fn parameters<'a>(pairs: impl IntoIterator<Item = &'a (&'a str, &'a str)>) -> Parameters {
    pairs.into_iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn declare(columns: &[Column]) -> Vec<Fields> {
    let column = |(name, kind): &Column| {
        Fields::default().with(1, &name.to_lowercase()[..]).with(2, &kind[..])
    };
    columns.iter().map(column).collect()
}

fn declared(columns: &[Value]) -> Vec<Column> {
    columns.iter().map(Value::fields).map(|it| (it.text(1).to_lowercase(), it.text(2))).collect()
}

impl Storage {
    fn fields(&self) -> Fields {
        let Format { input, output, serde, parameters: own } = *self.format;
        (Fields::default().with(1, declare(&self.columns)).with(2, &self.location[..]))
            .with(3, input)
            .with(4, output)
            .with(6, Value::Int(-1))
            .with(7, Fields::default().with(2, serde).with(3, &parameters(own)))
            .with(8, &[][..] as &[&str])
            .with(9, Vec::<Fields>::new())
            .with(10, &Parameters::new())
    }
}

impl Table {
    /// An external one, whose files the metastore never moves or deletes.
    pub fn new(
        name: &WarehouseName,
        owner: &str,
        storage: &Storage,
        partitioned_by: &[Column],
    ) -> Table {
        let fields = Fields::default().with(3, owner).with(8, declare(partitioned_by));
        let table = Table(fields.with(7, storage.fields()).with(12, "EXTERNAL_TABLE")).named(name);
        table.with_parameters(parameters(&[("EXTERNAL", "TRUE")]))
    }

    pub fn named(self, name: &WarehouseName) -> Table {
        Table(self.0.with(1, &name.table[..]).with(2, &name.database[..]))
    }

    pub fn with_columns(self, columns: &[Column]) -> Table {
        let storage = self.0.child(7).with(1, declare(columns));
        Table(self.0.with(7, storage))
    }

    /// Its columns keep their comments.
    pub fn moved(self, location: &str) -> Table {
        let storage = self.0.child(7).with(2, location);
        Table(self.0.with(7, storage))
    }

    pub fn with_parameters(self, parameters: Parameters) -> Table {
        Table(self.0.with(9, &parameters))
    }

    pub fn parameters(&self) -> Parameters {
        self.0.parameters(9)
    }

    pub fn owner(&self) -> String {
        self.0.text(3)
    }

    pub fn location(&self) -> String {
        self.0.child(7).text(2)
    }

    /// Whether both read the same files in the same way.
    pub fn is_like(&self, other: &Table) -> bool {
        let shape = |Table(it): &Table| {
            (declared(it.child(7).items(1)), declared(it.items(8)), it.child(7).child(7).text(2))
        };
        shape(self) == shape(other)
    }
}

impl Partition {
    pub(super) fn fields(&self, table: &WarehouseName) -> Fields {
        (Fields::default().with(1, &[&self.value[..]][..]).with(2, &table.database[..]))
            .with(3, &table.table[..])
            .with(6, self.storage.fields())
            .with(7, &self.parameters)
    }
}
