//! A broker inside the process, and a producer for it: for the demo, tests and benchmarks.
//!
//! It is librdkafka's mock cluster, which speaks the real protocol on loopback. It keeps only the
//! newest 5 MiB of each partition, counted after compression, and nothing once it is dropped.

use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Sender, bounded};
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DefaultProducerContext, Producer, ProducerContext,
};
use rdkafka::{ClientConfig, ClientContext};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::model::record::MAX_RECORD_BYTES;
use crate::proto::Header;

type Cluster = MockCluster<'static, DefaultProducerContext>;
type Job = Box<dyn FnOnce(&Cluster) + Send>;

const BROKER_ID: i32 = 1;

/// The cluster cannot leave the thread that made it, so that thread does what is asked of it.
pub struct Embedded {
    brokers: String,
    host: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Embedded {
    pub fn start() -> Result<Embedded> {
        let (jobs, queue) = bounded::<Job>(0);
        let (started, start) = bounded(1);
        let host = thread::Builder::new().name("embedded-broker".into()).spawn(move || {
            let cluster = MockCluster::new(1);
            let _ = started
                .send(cluster.as_ref().map(Cluster::bootstrap_servers).map_err(Clone::clone));
            if let Ok(cluster) = cluster {
                queue.iter().for_each(|job| job(&cluster));
            }
        })?;
        let brokers = start.recv()?.context("cannot start the embedded broker")?;
        Ok(Embedded { brokers, host: Some((jobs, host)) })
    }

    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        let topic = name.to_owned();
        self.ask(move |cluster| cluster.create_topic(&topic, partitions, 1))
            .with_context(|| format!("cannot create topic {name}"))
    }

    /// Closes every connection and refuses new ones. The records stay.
    pub fn down(&self) -> Result<()> {
        self.ask(|cluster| cluster.broker_down(BROKER_ID))
    }

    pub fn up(&self) -> Result<()> {
        self.ask(|cluster| cluster.broker_up(BROKER_ID))
    }

    fn ask(&self, job: impl FnOnce(&Cluster) -> KafkaResult<()> + Send + 'static) -> Result<()> {
        let (done, result) = bounded(1);
        if let Some((jobs, _)) = &self.host {
            let _ = jobs.send(Box::new(move |cluster| drop(done.send(job(cluster)))));
        }
        Ok(result.recv().context("the embedded broker has stopped")??)
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        if let Some((jobs, host)) = self.host.take() {
            drop(jobs);
            let _ = host.join();
        }
    }
}

/// The broker's connections are not closed on exec. A child that inherited one would keep it open
/// through [`Embedded::down`], and the client at its other end would wait on it unawares.
pub fn withhold_connections(child: &mut Command) -> &mut Command {
    // SAFETY: `fcntl` may be called after a fork, and only fails if the descriptor is not open.
    unsafe {
        child.pre_exec(|| {
            for descriptor in 3..1024 {
                let _ = fcntl_setfd(BorrowedFd::borrow_raw(descriptor), FdFlags::CLOEXEC);
            }
            Ok(())
        })
    }
}

/// Produces in order, and places keys in partitions as Java's producers do.
pub struct Publisher(BaseProducer<FirstFailure>);

#[derive(Default)]
struct FirstFailure(Mutex<Option<KafkaError>>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, _: ()) {
        if let Err((error, _)) = result {
            self.0.lock().get_or_insert_with(|| error.clone());
        }
    }
}

impl Publisher {
    /// `codec` is `none`, `gzip`, `snappy`, `lz4` or `zstd`.
    pub fn new(brokers: &str, codec: &str) -> Result<Publisher> {
        Publisher::lingering(brokers, codec, "5")
    }

    /// Waits longer for large batches, which compress better and are cheaper to read.
    pub fn bulk(brokers: &str, codec: &str) -> Result<Publisher> {
        Publisher::lingering(brokers, codec, "200")
    }

    fn lingering(brokers: &str, codec: &str, millis: &str) -> Result<Publisher> {
        let producer = ClientConfig::new()
            .set("bootstrap.servers", brokers)
            .set("compression.codec", codec)
            .set("linger.ms", millis)
            .set("partitioner", "murmur2_random")
            .set("max.in.flight", "1")
            .set("message.max.bytes", (2 * MAX_RECORD_BYTES).to_string())
            .set("message.timeout.ms", "60000")
            .set("reconnect.backoff.max.ms", "500")
            .create_with_context(FirstFailure::default())?;
        Ok(Publisher(producer))
    }

    /// Queues a record, waiting while the queue is full. A `value` of `None` is a tombstone.
    pub fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header],
    ) -> Result<()> {
        let headers = (!headers.is_empty()).then(|| {
            headers.iter().fold(OwnedHeaders::new(), |all, Header { name, value }| {
                all.insert(rdkafka::message::Header { key: name, value: value.as_deref() })
            })
        });
        let mut record =
            BaseRecord { partition, key, payload: value, headers, ..BaseRecord::to(topic) };
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => {
                    record = unsent;
                    self.0.poll(Duration::from_millis(5));
                }
                Err((error, _)) => bail!("cannot produce to topic {topic}: {error}"),
            }
        }
    }

    /// Returns once the broker has every record sent so far, or one of them has failed.
    pub fn flush(&self) -> Result<()> {
        // The library's own flush sleeps in steps of 100 ms.
        while self.0.in_flight_count() > 0 {
            self.0.poll(Duration::from_millis(1));
        }
        match self.0.context().0.lock().take() {
            Some(error) => bail!("a record did not reach the broker: {error}"),
            None => Ok(()),
        }
    }
}
