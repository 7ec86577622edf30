//! The changelog's topic: writing to it, and reading it back.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::address::{Address, partition_of};
use super::fence::Fence;
use super::unknown::unknown;
use crate::config::Kafka;
use crate::source::kafka::{Extent, Redactor, Surveyor, client_config};

/// How long a request may take, which is also how long a shutdown may wait for one.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long reading back may go without a record.
const STALL: Duration = Duration::from_secs(30);
const NAP: Duration = Duration::from_millis(5);

/// librdkafka's own default.
const BATCH_BYTES: usize = 1_000_000;

const PRODUCING: &[(&str, &str)] = &[("enable.idempotence", "true"), ("acks", "all")];
const READING: &[(&str, &str)] = &[
    ("allow.auto.create.topics", "false"),
    ("auto.offset.reset", "earliest"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
];

#[derive(Debug, thiserror::Error)]
#[error("it was stopped")]
pub struct Interrupted;

/// All the other messages have been acknowledged.
#[derive(Debug, thiserror::Error)]
#[error(
    "{version} is too large for topic {topic}, at {bytes} bytes\nhint: raise max.message.bytes on \
     the topic and \"message.max.bytes\" in changelog.options"
)]
pub struct TooLarge {
    topic: String,
    version: String,
    bytes: usize,
}

/// Messages that may fit were refused with their batch. The next batches will be smaller.
#[derive(Debug, thiserror::Error)]
#[error("a batch was too large for the topic")]
pub struct Overfull;

/// What librdkafka has reported. Its text may quote credentials, so none is logged.
#[derive(Default)]
struct Reports {
    trouble: Mutex<Option<String>>,
    undelivered: Mutex<Option<KafkaError>>,
    /// The key and size of the largest message that was refused for its size.
    too_large: Mutex<Option<(usize, Vec<u8>)>>,
    /// The size of the smallest that a broker refused so. It refuses a batch whole.
    smallest_refused: Mutex<Option<usize>>,
}

impl Reports {
    fn refused(&self, error: &KafkaError, address: &[u8], bytes: usize) {
        if error.rdkafka_error_code() == Some(Code::MessageSizeTooLarge) {
            let mut largest = self.too_large.lock();
            *largest = largest.take().max(Some((bytes, address.into())));
        } else {
            self.undelivered.lock().get_or_insert_with(|| error.clone());
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.trouble.lock() = Some(reason.into());
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, _: ()) {
        if let Err((error, message)) = result {
            self.refused(error, message.key().unwrap_or_default(), message.payload_len());
            if error.rdkafka_error_code() == Some(Code::MessageSizeTooLarge) {
                let (mut smallest, bytes) = (self.smallest_refused.lock(), message.payload_len());
                *smallest = Some(smallest.map_or(bytes, |known| known.min(bytes)));
            }
        }
    }
}

pub struct Topic<'a> {
    name: &'a str,
    kafka: Kafka,
    redactor: Redactor,
    stopped: &'a AtomicBool,
    producing: ClientConfig,
    reading: ClientConfig,
    /// Made anew after a failure, so that nothing of the failed attempt is sent later, and
    /// because librdkafka never forgets the leaders of a topic that has been created again.
    producer: Option<BaseProducer<Reports>>,
    fence: Option<Fence<'a>>,
    surveyor: Option<Surveyor>,
    batch_bytes: usize,
    /// Its settings let Kafka delete versions for their age.
    pub expires: bool,
    /// How many partitions the rows are spread over.
    pub spread: u32,
    pub sent: u64,
    /// The sum of the ends when they were last asked for, and `offsets_taken` then.
    counted: (i64, u64),
}

impl<'a> Topic<'a> {
    pub fn new(
        name: &'a str,
        kafka: Kafka,
        memory: usize,
        stopped: &'a AtomicBool,
        fence: Option<Fence<'a>>,
    ) -> Result<Self> {
        let shared = client_config(&kafka).map_err(|error| error.context("[changelog]"))?;
        let configure = |fixed: &[(&str, &str)], defaults: &[(&str, &str)]| {
            let mut config = shared.clone();
            let unset = defaults.iter().filter(|(name, _)| shared.get(name).is_none());
            for &(name, value) in unset.chain(fixed) {
                config.set(name, value);
            }
            config
        };
        // A queue must hold the largest message.
        let largest = shared.get("message.max.bytes").and_then(|bytes| bytes.parse().ok());
        let queue_kib = ((memory / 32).max(largest.unwrap_or(1 << 20)) / 1024 + 1).to_string();
        let reconnect = ("reconnect.backoff.max.ms", "1000");
        let mut producing = configure(
            PRODUCING,
            &[
                ("queue.buffering.max.kbytes", &queue_kib),
                ("queue.buffering.max.messages", &queue_kib),
                ("compression.codec", "lz4"),
                ("message.timeout.ms", "30000"),
                ("allow.auto.create.topics", "false"),
                reconnect,
            ],
        );
        if let Some(fence) = &fence {
            producing.set("transactional.id", &fence.id);
        }
        let reading = configure(
            READING,
            &[
                ("group.id", &kafka.group),
                ("queued.max.messages.kbytes", &queue_kib),
                ("queued.min.messages", &queue_kib),
                ("fetch.max.bytes", &largest.unwrap_or(0).max(1 << 20).to_string()),
                ("fetch.queue.backoff.ms", "5"),
                ("fetch.wait.max.ms", "50"),
                reconnect,
            ],
        );
        let redactor = Redactor::new(&kafka);
        let refusal = |error| redactor.creation_error(error).context("[changelog]");
        let producer = producing.create_with_context(Reports::default()).map_err(refusal)?;
        Ok(Topic {
            producer: fence.is_none().then_some(producer),
            fence,
            surveyor: None,
            batch_bytes: shared
                .get("batch.size")
                .and_then(|it| it.parse().ok())
                .unwrap_or(BATCH_BYTES),
            expires: false,
            name,
            kafka,
            redactor,
            stopped,
            producing,
            reading,
            spread: 1,
            sent: 0,
            counted: (0, 0),
        })
    }

    pub fn check_running(&self) -> Result<()> {
        ensure!(!self.stopped.load(Ordering::Relaxed), Interrupted);
        Ok(())
    }

    fn unreachable(&self, error: impl ToString, reports: &Reports) -> anyhow::Error {
        let cause = reports.trouble.lock().take().unwrap_or_else(|| error.to_string());
        anyhow!(
            "cannot use topic {} at {}: {}\nhint: check the brokers, and that zipper may read and \
             write the topic",
            self.name,
            self.kafka.brokers,
            self.redactor.clean(&cause)
        )
    }

    fn offsets_taken(&self) -> u64 {
        self.sent + self.fence.as_ref().map_or(0, |fence| fence.markers)
    }

    fn connect(&mut self) -> Result<()> {
        if self.producer.is_none() {
            self.producing.set("batch.size", self.batch_bytes.to_string());
            let created = self.producing.create_with_context(Reports::default());
            let producer = created.map_err(|error| self.redactor.creation_error(error))?;
            let taken = self.fence.as_mut().map_or(Ok(()), |fence| fence.take(&producer));
            taken.map_err(|error| self.unreachable(error, producer.context()))?;
            self.producer = Some(producer);
        }
        Ok(())
    }

    /// The offsets that each partition holds.
    pub fn held(&mut self) -> Result<Vec<Range<i64>>> {
        self.check_running()?;
        // A former owner must be shut out before its records are counted.
        if self.fence.is_some() {
            self.connect()?;
        }
        let surveyor = self.surveyor.take().map_or_else(|| Surveyor::new(&self.kafka), Ok)?;
        let extent = surveyor.extent(self.name, PATIENCE);
        let extent = extent.map_err(|error| self.unreachable(error, &Reports::default()))?;
        let Some(Extent { held, settings }) = extent else {
            bail!(
                "there is no topic {} at {}\nhint: create it with cleanup.policy=compact, and let \
                 zipper read and write it",
                self.name,
                self.kafka.brokers
            );
        };
        self.surveyor = Some(surveyor);
        self.expires = settings.map_or(self.expires, |settings| settings.expires);
        self.counted = (held.iter().map(|held| held.end).sum(), self.offsets_taken());
        Ok(held)
    }

    /// The ends once all is acknowledged. Since `held`, nothing else may have reached the topic,
    /// such as a request of an attempt that was given up.
    pub fn settle(&mut self) -> Result<Vec<i64>> {
        self.flush()?;
        let expected = self.counted.0 + (self.offsets_taken() - self.counted.1) as i64;
        let (began, mut held) = (Instant::now(), self.held()?);
        // A transaction's markers are written after it has been acknowledged.
        while self.fence.is_some() && self.counted.0 < expected && began.elapsed() < PATIENCE {
            std::thread::sleep(NAP);
            held = self.held()?;
        }
        let ends = held.iter().map(|held| held.end).collect();
        match self.counted.0 == expected {
            true => Ok(ends),
            false => Err(unknown(format!("topic {} has had other writes meanwhile", self.name))),
        }
    }

    /// Visits each record with its partition, offset, key and value.
    pub fn read(
        &self,
        partitions: usize,
        mut visit: impl FnMut(i32, i64, &[u8], Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        let consumer = self.reading.create_with_context(Reports::default());
        let consumer: BaseConsumer<_> = consumer.map_err(|it| self.redactor.creation_error(it))?;
        let mut all = TopicPartitionList::new();
        all.add_partition_range(self.name, 0, partitions as i32 - 1);
        all.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&all)?;
        let (mut ended, mut heard) = (BTreeSet::new(), Instant::now());
        while ended.len() < partitions {
            self.check_running()?;
            match consumer.poll(20 * NAP) {
                Some(Ok(record)) => {
                    let key = record.key().unwrap_or_default();
                    visit(record.partition(), record.offset(), key, record.payload())?;
                    heard = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
                // The group is only named because librdkafka wants one.
                Some(Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed))) => {}
                Some(Err(error)) => bail!(self.unreachable(error, consumer.context())),
                None if heard.elapsed() < STALL => {}
                None => bail!(self.unreachable("no records come", consumer.context())),
            }
        }
        Ok(())
    }

    /// Queues a message of `row`. If it is too large, `flush` reports it.
    pub fn send(&mut self, row: &[u8], address: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.connect()?;
        self.sent += 1;
        let (key, partition) = (Some(address), partition_of(row, self.spread));
        if let Some((fence, producer)) = self.fence.as_mut().zip(self.producer.as_ref()) {
            let begun = fence.before_sending(producer, partition);
            begun.map_err(|error| self.unreachable(error, producer.context()))?;
        }
        let partition = Some(partition);
        let mut record = BaseRecord { partition, key, payload: value, ..BaseRecord::to(self.name) };
        while let Some(producer) = &self.producer {
            match producer.send(record) {
                Ok(()) => break,
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => {
                    producer.context().refused(&error, address, value.map_or(0, <[u8]>::len));
                    return self.wait(producer, Duration::ZERO);
                }
            }
            self.wait(producer, NAP)?;
        }
        Ok(())
    }

    fn wait(&self, producer: &BaseProducer<Reports>, period: Duration) -> Result<()> {
        self.check_running()?;
        producer.poll(period);
        let failure = producer.context().undelivered.lock().take();
        failure.map_or(Ok(()), |error| Err(self.unreachable(error, &Reports::default())))
    }

    /// Returns once the brokers have acknowledged every message.
    pub fn flush(&mut self) -> Result<()> {
        let Some(producer) = &self.producer else { return Ok(()) };
        while producer.in_flight_count() > 0 {
            self.wait(producer, NAP)?;
        }
        let committed = self.fence.as_mut().map_or(Ok(()), |fence| fence.commit(producer));
        let Some((bytes, address)) = producer.context().too_large.lock().take() else {
            return committed.map_err(|error| self.unreachable(error, producer.context()));
        };
        let smallest = producer.context().smallest_refused.lock().take();
        if smallest.is_some_and(|smallest| smallest < self.batch_bytes && self.batch_bytes > 1) {
            (self.batch_bytes, self.producer) = (self.batch_bytes.div_ceil(4), None);
            bail!(Overfull);
        }
        let version = Address::parse(&address).map_or("a version".into(), |address| {
            let Address { table, key, start, .. } = address;
            format!("the version of {table} key {} from {start}", key.join(", "))
        });
        bail!(TooLarge { topic: self.name.into(), version, bytes })
    }

    /// Drops the messages that have not been acknowledged.
    pub fn abandon(&mut self) {
        (self.producer, self.surveyor) = (None, None);
    }
}
