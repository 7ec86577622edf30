//! Writes a table as of one commit into files that a warehouse reads.
//!
//! ```text
//! scan (every key) ─────┐             ┌─▶ folders, which a metastore may be pointed at
//!                       ├─▶ spools ───┤
//! changes (changed keys)┘             └─▶ an Iceberg table
//! ```

mod changes;
mod columnar;
mod ddl;
mod destination;
mod encoder;
mod files;
mod folders;
mod iceberg;
mod identity;
mod job;
mod layout;
mod manifest;
mod names;
mod patch;
mod portion;
mod registrar;
mod scan;
mod shape;
mod spool;
mod target;
mod text;

pub use destination::{Destination, Outcome, Publication};
pub use folders::Folders;
pub use iceberg::Iceberg;
pub use job::Job;
pub use manifest::Basis;
pub use registrar::Registrar;
