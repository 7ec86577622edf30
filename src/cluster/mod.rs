//! Several nodes with one history. Kafka's consumer group says which should own it, and the journal in
//! the backup's store decides which does. The others are standbys, and apply what the owner commits.

mod group;
mod journal;
pub mod member;
#[cfg(test)]
mod simulation;
mod standby;
pub mod tenure;

pub use journal::Owner;
