//! Every producer's output and people's files, through the binary.

#[path = "../common/mod.rs"]
mod common;

mod adoption;
mod captures;
mod check;
mod dead_letters;
mod doubts;
mod erasures;
mod files;
mod hashes;
mod key_columns;
mod migrations;
mod producers;
mod rebuilds;
mod recorded;
mod renames;
mod retention;
mod reverts;
mod rig;
mod schemas;
mod selection;
mod sources;
mod spellings;
mod transactions;
mod undo;
