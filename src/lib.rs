//! The code behind the `zipper` command. It is public only for the project's own tests and
//! benchmarks, and none of it is a stable interface.
#![doc(hidden)]

mod allocator;
pub mod backup;
pub mod catalog;
pub mod cli;
mod cluster;
pub mod commands;
pub mod config;
pub mod decode;
pub mod deltas;
mod disk;
pub mod engine;
pub mod error;
mod failpoint;
mod https;
pub mod ingest;
pub mod model;
pub mod ops;
mod parallel;
mod progress;
pub mod read;
pub mod server;
pub mod service;
pub mod sink;
mod sorter;
pub mod source;
pub mod store;
pub mod zip;

/// The stored formats, compiled from `proto/`.
pub mod proto {
    /// Their version. Each is a superset of the one before.
    pub const FORMAT: u32 = 2;

    include!(concat!(env!("OUT_DIR"), "/zipper.rs"));
}
