//! What an export needs of a catalog, for one table.

use std::collections::HashMap;

use anyhow::Result;
use iceberg::spec::{Schema, TableMetadata, UnboundPartitionSpec};
use iceberg::{TableRequirement, TableUpdate};

pub enum Found {
    Nothing,
    /// A table of another kind has the name.
    Other,
    Table(Box<Loaded>),
}

pub struct Loaded {
    pub metadata: TableMetadata,
    /// The file that it is from.
    pub url: String,
}

pub struct Draft {
    pub schema: Schema,
    pub spec: UnboundPartitionSpec,
    /// Otherwise the catalog chooses.
    pub location: Option<String>,
    pub properties: HashMap<String, String>,
}

/// After an error, only `load` tells whether a change was made.
pub trait Catalog {
    fn load(&self) -> Result<Found>;

    /// Where a new table goes, if that can be known before it is made.
    fn usual_location(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// With its database, if there is none.
    fn create(&self, draft: Draft) -> Result<()>;

    /// Makes all the updates, or none if a requirement does not hold.
    fn commit(&self, requirements: &[TableRequirement], updates: Vec<TableUpdate>) -> Result<()>;
}
