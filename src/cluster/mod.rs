//! Several nodes with one history. Kafka's consumer group says which should own it, and the journal in
//! the backup's store decides which does. The others are standbys, and apply what the owner commits.
//!
//! A history that is split still has one log and one owner. But each node applies only its shards' keys,
//! and decodes only its share of the partitions.

pub mod calls;
mod group;
pub mod intake;
mod journal;
mod keeper;
mod liaison;
pub mod link;
pub mod member;
mod owning;
mod placement;
pub mod roster;
mod scatter;
#[cfg(test)]
mod simulation;
mod standby;
mod steward;
pub mod tenure;
mod upkeep;

pub use journal::{Owner, remove_journal};
pub use standby::follow_journal;
