//! Checkpoints, and the copy of checkpoints and deltas that survives this disk.
//!
//! ```text
//! HEAD                               the frames and checkpoints that should be there
//! deltas/<first frame>.log           whole frames; each object is written once
//! checkpoints/<frame>.manifest
//! checkpoints/files/<hash>           shared between checkpoints
//! ```

mod archive;
mod checkpoints;
mod copy;
mod download;
mod names;
pub mod parts;
mod remote;

pub use archive::Archive;
pub use checkpoints::Checkpoints;
pub use copy::{Copy, CopyStatus, is_refusal};
pub use download::{Download, frames_after, manifest, sound_head, verify};
pub use remote::{Remote, check_is_no_url};
