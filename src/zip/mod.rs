//! The rules of the history. No Kafka, disk or clock in here.
//!
//! Each key has a *timeline*: its changes, in the order that the source made them. Writing is a
//! matter of finding a change its place (`order`). Reading folds a timeline into versions:
//!
//! ```text
//! timeline   insert Oslo, day 1 ─ update Lima, day 3 ─ update Rome, day 3 ─ (TRUNCATE, day 6)
//! versions   Oslo [1, 2]          Rome [3, 5]
//! ```
//!
//! Whatever concerns a whole table (a TRUNCATE, DDL, a rename, a rewind, a revert) is stored once, with the
//! table, and takes part in every key's fold. So it costs the same however large the table is,
//! and it also reaches the changes that are still on their way.

pub mod compaction;
pub mod condition;
pub mod damage;
pub mod entry;
pub mod fold;
pub mod implied;
pub mod order;
pub mod overlay;
pub mod renames;
pub mod reverts;
pub mod skimming;
pub mod table_view;
#[cfg(test)]
mod tests;
pub mod tombstone;
pub mod versions;
pub mod visibility;
