//! Reads MySQL's tables as they are now. It writes nothing there, and takes no lock.

mod connection;
mod rows;
mod table;

pub use connection::Connection;
pub use rows::{Batch, Scan};
pub use table::SourceTable;
