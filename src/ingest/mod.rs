//! From records and rows to frames, on the way to the writer.

mod column_names;
pub mod dating;
mod encoder;
mod exclusions;
pub mod extract;
mod habits;
pub mod key_file;
mod keying;
pub mod pipeline;
mod plain_keys;
mod queue;
pub mod relay;
pub mod report;
mod router;
pub mod row_stream;
mod spellings;
pub mod work;
mod worker;

pub use encoder::RowEncoder;
pub use exclusions::Exclusions;
