//! Kafka in: topics to chunks of records, each with the cursors that it advances.
//!
//! Partitions are assigned, never subscribed to, and start where the stored cursors say. The
//! group's offsets are written for monitoring and never read.

mod admin;
mod client;
mod consumer;
pub mod embedded;
mod extent;
mod gaps;
mod poller;
mod probe;
mod progress;
mod sample;
mod settings;
mod topics;
mod watch;

pub use admin::TopicSettings;
pub use client::Quiet;
pub use consumer::{consume, consume_share};
pub use extent::{Extent, Surveyor};
pub use gaps::{Gap, find_gaps};
pub use progress::Share;
pub use sample::{TopicSample, sample};
pub use settings::{Redactor, client_config};
pub use watch::{PartitionView, View, Watch};

use crate::proto::Cursor;

/// A topic and a partition number.
type PartitionId = (String, i32);

impl Cursor {
    /// A place in a partition with no record read before it.
    fn starting(topic: &str, partition: i32, next_offset: i64) -> Cursor {
        Cursor { topic: topic.into(), partition, next_offset, ..Cursor::default() }
    }

    fn id(&self) -> PartitionId {
        (self.topic.clone(), self.partition)
    }
}
