//! Where a record from a file is said to come from.

use std::sync::Arc;

use crate::proto::{Origin, origin};

pub fn file_origin(topic: &str, partition: i32) -> Arc<Origin> {
    let kind = if partition >= 0 { origin::Kind::Dump } else { origin::Kind::File };
    Arc::new(Origin { kind: kind.into(), topic: topic.into(), partition })
}
