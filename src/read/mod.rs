//! Reading a history: its versions, and what an operation would do to them.

mod as_of;
pub mod changed;
pub mod changes;
pub mod frames;
pub mod hits;
pub mod keys;
pub mod plan;
pub mod timelines;
mod versions;
mod view;

pub use as_of::{AsOf, Cut};
pub use keys::key_prefixes;
pub use versions::{Added, KeptVersion, Reader, digest, grain_of};
pub use view::View;
