//! Where the history goes on to.

pub mod changelog;
pub mod export;
mod metastore;
