//! The words of the domain: times, cells, values, keys and changes.

pub mod cell;
pub mod change;
pub mod packed;
pub mod record;
pub mod time;
