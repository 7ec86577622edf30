//! Reading the history: versions, differences and plans.

pub mod plan;
mod versions;

pub use versions::{Added, KeptVersion, Reader, pack_key};
