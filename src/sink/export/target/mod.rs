//! Where an export goes.

mod bucket;
mod directory;
mod interface;

use anyhow::Result;

use crate::config::Export;
use bucket::Bucket;
pub use bucket::TABLE;
use directory::Directory;
pub use interface::{Earlier, Target};

/// Reaches nothing yet. A metastore needs `versions`, as it cannot change in step with a directory.
pub fn at(url: &str, table: &str, settings: &Export, versions: bool) -> Result<Box<dyn Target>> {
    let path = url.strip_prefix("file://").unwrap_or(url);
    Ok(match versions || path.contains("://") {
        true => Box::new(Bucket::new(url, table, settings)?),
        false => Box::new(Directory::new(path, table)?),
    })
}
