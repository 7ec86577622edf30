//! The single writer: from frames to the state.

mod alarms;
pub mod apply;
mod compaction;
mod data_dir;
mod erasing;
mod late_reverts;
mod lives;
mod node;
mod open;
pub mod peers;
pub mod replay;
pub mod reshape;
mod retention;
mod sieve;
mod spool;
mod timelines;
mod trimming;
pub mod upkeep;
mod writer;

pub use data_dir::DataDir;
pub use node::Node;
pub use open::Mode;
pub use spool::Spool;
pub use writer::{Redefined, Writer};
