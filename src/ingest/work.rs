//! What a source hands to the pipeline.

use anyhow::Result;

use crate::deltas::Sealed;
use crate::model::record::Chunk;
use crate::proto::Cursor;

pub type SendChunk<'s> = dyn FnMut(Chunk) -> Result<()> + 's;

pub enum Work {
    Records(Chunk),
    Decoded(Box<Decoded>),
}

/// A chunk that another node has decoded. It counts only if this one could have made the same of it
/// just after a restart, so DDL and new tables are always decoded here, in their order.
pub struct Decoded {
    pub sealed: Sealed,
    /// The last frame that its decoder knew of.
    pub basis: u64,
    pub more: bool,
    /// Is told whether it counts.
    pub verdict: crossbeam_channel::Sender<bool>,
}

impl Work {
    pub fn cursors(&self) -> &[Cursor] {
        match self {
            Work::Records(chunk) => &chunk.cursors,
            Work::Decoded(decoded) => &decoded.sealed.frame.cursors,
        }
    }

    pub fn more(&mut self) -> &mut bool {
        match self {
            Work::Records(chunk) => &mut chunk.more,
            Work::Decoded(decoded) => &mut decoded.more,
        }
    }
}
