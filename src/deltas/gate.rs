//! What a commit must pass before it is appended, if a log has copies that must never differ from it.

use std::fs::File;

use anyhow::Result;

use super::frame::RawFrame;

pub type Frames<'a> = dyn Iterator<Item = Result<RawFrame>> + 'a;

pub trait Gate: Send + Sync {
    /// Makes a commit count, and returns its frames as a temporary file.
    fn pass(&self, frames: &mut Frames) -> Result<File>;

    /// Fails unless this process was still the log's writer when it was asked.
    fn confirm(&self) -> Result<()>;
}

/// This process is not the log's writer, or cannot tell.
#[derive(Debug, thiserror::Error)]
#[error(
    "this node is not the cluster's owner: {0}\nhint: `zipper log` and `zipper status` show whether a command took effect"
)]
pub struct Deposed(pub String);

/// That of a standby.
pub struct Shut;

impl Gate for Shut {
    fn pass(&self, _: &mut Frames) -> Result<File> {
        Err(Deposed("it is a standby".into()).into())
    }

    fn confirm(&self) -> Result<()> {
        Err(Deposed("it is a standby".into()).into())
    }
}
