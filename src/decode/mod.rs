//! Turns a producer's records into row changes and table events.

pub mod avro;
pub mod ddl;
mod sink;

pub use sink::{Failure, RowChange, Shape, Sink, Skip};
