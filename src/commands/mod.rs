//! Each command's arguments and output. A command runs in the process that has the data directory
//! open: its own, or `zipper run`.

mod audit;
mod call;
mod changes;
pub mod check;
mod checkpoints;
mod command;
mod compare;
mod dead_letters;
mod diff;
mod doubts;
mod export;
mod forget;
mod gaps;
mod holds;
mod ingest;
mod load;
mod names;
pub mod out;
mod plans;
mod query;
mod redefine;
pub mod restore;
mod revert;
mod snapshots;
mod status;
mod tables;
mod undo;
mod verify;
mod wait;
mod warnings;

pub use call::{Call, Consent};
pub use command::{Command, Request};
pub use ingest::Ingest;
pub use query::KeyColumns;
