//! Parquet files, to and from encoded rows.
//!
//! A row's values are already in Parquet's plain encoding, so pages are made straight from them. The
//! library's column writers would first want an object for each, which takes a fifth of an export.

mod cells;
mod chunk;
mod read;
mod statistics;
#[cfg(test)]
mod tests;
mod write;

pub use cells::Cells;
pub use chunk::compression;
pub use read::read;
pub use write::ParquetWriter;
