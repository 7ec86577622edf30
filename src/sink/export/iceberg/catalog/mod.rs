//! Where an Iceberg table's metadata is kept.

mod hive;
mod interface;
mod rest;

use anyhow::{Context, Result};

pub use interface::{Catalog, Draft, Found, Loaded};

use crate::config::{CatalogUrl, Export, WarehouseName};

/// Reaches nothing yet. `holder` is the same for no other living process.
pub fn open<'a>(
    settings: &'a Export,
    name: &WarehouseName,
    holder: u64,
) -> Result<Box<dyn Catalog + 'a>> {
    let url = settings.catalog.as_ref().context(
        "an Iceberg table needs a catalog\nhint: set `catalog` under [export] to thrift://HOST:9083 or https://HOST",
    )?;
    let name = name.clone();
    Ok(match url {
        CatalogUrl::Rest(url) => Box::new(rest::Rest::new(url, &settings.catalog_options, name)?),
        CatalogUrl::Metastore(servers) => Box::new(hive::Hive { servers, settings, name, holder }),
    })
}
