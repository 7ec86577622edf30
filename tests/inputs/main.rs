//! Every producer's output and people's files, through the binary.

#[path = "../common/mod.rs"]
mod common;

mod adoption;
mod captures;
mod check;
mod dead_letters;
mod files;
mod key_columns;
mod producers;
mod rebuilds;
mod recorded;
mod renames;
mod rig;
mod schemas;
mod sources;
mod transactions;
