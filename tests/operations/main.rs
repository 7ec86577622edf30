//! What an operator relies on, tried against the built binary.

#[path = "../common/mod.rs"]
mod common;

mod ages;
mod backup;
mod batches;
mod cluster;
mod crashes;
mod damage;
mod fences;
mod forgetting;
mod kafka;
mod power;
mod privacy;
mod rig;
mod runbooks;
mod saved;
mod shards;
mod transfers;
mod tutorial;
