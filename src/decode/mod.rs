//! Turns a producer's records into row changes and table events.

mod avro;
mod canal;
mod canal_protobuf;
pub mod ddl;
mod debezium;
mod decoder;
pub mod dump;
mod envelope;
mod flaws;
mod json;
mod letters;
mod maxwell;
mod redact;
mod rows;
mod sink;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use redact::{Redacted, Secrets};
pub use rows::MAX_NAME_BYTES;
pub use sink::{Failure, RowChange, Shape, Sink, Skip};
