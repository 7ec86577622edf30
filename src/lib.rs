//! The code behind the `zipper` command. It is public only for the project's own tests and
//! benchmarks, and none of it is a stable interface.
#![doc(hidden)]

pub mod config;
pub mod decode;
pub mod model;
pub mod source;

/// The stored formats, compiled from `proto/`.
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/zipper.rs"));
}
