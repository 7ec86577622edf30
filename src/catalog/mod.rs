//! What is known of the tables: their names and columns through DDL, their stored settings, and which source
//! tables feed them.

pub mod columns;
pub mod constraints;
pub mod doubts;
mod edits;
pub mod erased;
mod families;
pub mod hints;
pub mod inheritance;
pub mod keys;
pub mod lineage;
pub mod naming;
pub mod operations;
mod producers;
pub mod secrecy;
pub mod secrecy_checks;
pub mod servers;
pub mod settings;
mod shards;
mod state;
pub mod tables;
pub mod working;

pub use naming::table_for;
pub use shards::Rejoined;
pub use state::{Catalog, Shelf, TableState, add_counts, find};
