//! The deltas: an append-only log of everything that happened to the history.
//!
//! It is also the write-ahead log. A frame is fsynced before it is applied, and the state records
//! the last frame that it holds, so *state = checkpoint + deltas* at every moment.

mod builder;
mod frame;
mod gate;
mod head;
mod log;
mod read;
mod rewrite;
mod tip;

pub use builder::{FrameBuilder, Logged, Savepoint, logged, logged_or_blank};
pub use frame::{Packed, RawFrame, Sealed, Unreadable};
pub use gate::{Deposed, Frames, Gate, Shut};
pub use log::Log;
pub use read::{Archive, Segments};
pub use rewrite::{Fate, Scrub, rewrite_changes};
pub use tip::Tip;

use crate::proto::TableSpan;

/// Widens a list of spans to cover one more.
pub fn cover(spans: &mut Vec<TableSpan>, span: &TableSpan) {
    match spans.binary_search_by(|known| known.table.cmp(&span.table)) {
        Ok(index) => {
            spans[index].oldest = spans[index].oldest.min(span.oldest);
            spans[index].newest = spans[index].newest.max(span.newest);
            let both = spans[index].transactions.take().zip(span.transactions.as_ref());
            spans[index].transactions = both.and_then(|(own, its)| own.joined(its));
        }
        Err(index) => spans.insert(index, span.clone()),
    }
}
