//! Keeps a cluster's former owner out of the topic. Every owner sends in transactions under one id, and
//! the brokers refuse all but the last producer to have taken it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};

use crate::engine::Node;

const PATIENCE: Duration = Duration::from_secs(10);
/// Well within the brokers' timeout for a transaction.
const LONGEST: Duration = Duration::from_secs(10);

pub struct Fence<'a> {
    node: &'a Node,
    pub id: String,
    /// When the open transaction began, and its partitions.
    open: Option<(Instant, BTreeSet<i32>)>,
    /// A commit takes an offset in each of its partitions.
    pub markers: u64,
}

impl<'a> Fence<'a> {
    pub fn of(node: &'a Node) -> Option<Self> {
        Some(Fence { node, id: node.config.cluster.as_ref()?.group(), open: None, markers: 0 })
    }

    /// If this passes, any later owner takes the id after this producer has.
    pub fn take<C: ProducerContext>(&mut self, producer: &BaseProducer<C>) -> Result<()> {
        self.open = None;
        self.node.confirm()?;
        producer.init_transactions(PATIENCE)?;
        self.node.confirm()
    }

    pub fn before_sending<C: ProducerContext>(
        &mut self,
        producer: &BaseProducer<C>,
        partition: i32,
    ) -> Result<()> {
        if self.open.as_ref().is_some_and(|(began, _)| began.elapsed() > LONGEST) {
            self.commit(producer)?;
        }
        if self.open.is_none() {
            producer.begin_transaction()?;
        }
        self.open.get_or_insert_with(|| (Instant::now(), BTreeSet::new())).1.insert(partition);
        Ok(())
    }

    pub fn commit<C: ProducerContext>(&mut self, producer: &BaseProducer<C>) -> Result<()> {
        if let Some((_, partitions)) = self.open.take() {
            producer.commit_transaction(PATIENCE)?;
            self.markers += partitions.len() as u64;
        }
        Ok(())
    }
}
