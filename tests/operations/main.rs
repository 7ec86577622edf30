//! What an operator relies on, tried against the built binary.

#[path = "../common/mod.rs"]
mod common;

mod s3;
