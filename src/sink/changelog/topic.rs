//! The changelog's topic: writing to it, and reading it back.

use std::collections::BTreeSet;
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

use super::message::{Address, partition_of};
use super::unknown;
use crate::config::Kafka;
use crate::source::kafka::{Redactor, client_config};

/// How long a request may take, which is also how long a shutdown may wait for one.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long reading back may go without a record.
const STALL: Duration = Duration::from_secs(30);
const NAP: Duration = Duration::from_millis(5);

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
     the topic and \"message.max.bytes\" in changelog.options, or `exclude` the large column"
)]
pub struct TooLarge {
    topic: String,
    version: String,
    bytes: usize,
}

/// What librdkafka has reported. Its text may quote credentials, so none is logged.
#[derive(Default)]
struct Reports {
    trouble: Mutex<Option<String>>,
    undelivered: Mutex<Option<KafkaError>>,
    /// The key and size of the largest message that was refused for its size.
    too_large: Mutex<Option<(usize, Vec<u8>)>>,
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
        }
    }
}

pub struct Topic<'a> {
    name: &'a str,
    brokers: String,
    redactor: Redactor,
    stopped: &'a AtomicBool,
    producing: ClientConfig,
    /// Made anew after a failure, so that nothing of the failed attempt is sent later.
    producer: Option<BaseProducer<Reports>>,
    consumer: BaseConsumer<Reports>,
    /// How many partitions the rows are spread over.
    pub spread: u32,
    pub sent: u64,
    /// The sum of the ends when they were last asked for, and `sent` then.
    counted: (i64, u64),
}

impl<'a> Topic<'a> {
    pub fn new(
        name: &'a str,
        kafka: Kafka,
        memory: usize,
        stopped: &'a AtomicBool,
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
        let producing = configure(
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
        Ok(Topic {
            producer: Some(producing.create_with_context(Reports::default()).map_err(refusal)?),
            consumer: reading.create_with_context(Reports::default()).map_err(refusal)?,
            name,
            brokers: kafka.brokers,
            redactor,
            stopped,
            producing,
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
            self.brokers,
            self.redactor.clean(&cause)
        )
    }

    /// Where each partition ends.
    pub fn ends(&mut self) -> Result<Vec<i64>> {
        let ends = self.ask_for_ends()?;
        self.counted = (ends.iter().sum(), self.sent);
        Ok(ends)
    }

    /// The ends once all is acknowledged. Since `ends`, nothing else may have reached the topic,
    /// such as a request of an attempt that was given up.
    pub fn settle(&mut self) -> Result<Vec<i64>> {
        self.flush()?;
        let expected = self.counted.0 + (self.sent - self.counted.1) as i64;
        let ends = self.ends()?;
        match self.counted.0 == expected {
            true => Ok(ends),
            false => Err(unknown(format!("topic {} has had other writes meanwhile", self.name))),
        }
    }

    fn ask_for_ends(&self) -> Result<Vec<i64>> {
        self.check_running()?;
        // The cause of a failure is in the client's queue, behind those of earlier ones.
        let serve_queue = || while self.consumer.poll(Duration::from_millis(1)).is_some() {};
        serve_queue();
        self.consumer.context().trouble.lock().take();
        let explain = |error: KafkaError| {
            serve_queue();
            self.unreachable(error, self.consumer.context())
        };
        // Asking for the one topic would make some brokers create it, without compaction.
        let metadata = self.consumer.fetch_metadata(None, PATIENCE).map_err(explain)?;
        let found = metadata.topics().iter().find(|topic| topic.name() == self.name);
        let Some(count) = found.map(|topic| topic.partitions().len()).filter(|&n| n > 0) else {
            bail!(
                "there is no topic {} at {}\nhint: create it with cleanup.policy=compact, and let \
                 zipper read and write it",
                self.name,
                self.brokers
            );
        };
        let asked = self.partitions(count, Offset::End)?;
        let answers = self.consumer.offsets_for_times(asked, PATIENCE).map_err(explain)?;
        let end = |partition: i32| match answers.find_partition(self.name, partition)?.offset() {
            Offset::Offset(end) => Some(end),
            _ => None,
        };
        let ends: Option<Vec<i64>> = (0..count as i32).map(end).collect();
        ends.ok_or_else(|| self.unreachable("a partition has no leader", self.consumer.context()))
    }

    fn partitions(&self, count: usize, offset: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(self.name, 0, count as i32 - 1);
        list.set_all_offsets(offset)?;
        Ok(list)
    }

    /// Visits each record with its partition, offset, key and value.
    pub fn read(
        &self,
        partitions: usize,
        mut visit: impl FnMut(i32, i64, &[u8], Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        self.consumer.assign(&self.partitions(partitions, Offset::Beginning)?)?;
        let mut read = || {
            let (mut ended, mut heard) = (BTreeSet::new(), Instant::now());
            while ended.len() < partitions {
                self.check_running()?;
                match self.consumer.poll(20 * NAP) {
                    Some(Ok(record)) => {
                        let key = record.key().unwrap_or_default();
                        visit(record.partition(), record.offset(), key, record.payload())?;
                        heard = Instant::now();
                    }
                    Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
                    Some(Err(error)) => bail!(self.unreachable(error, self.consumer.context())),
                    None if heard.elapsed() < STALL => {}
                    None => bail!(self.unreachable("no records come", self.consumer.context())),
                }
            }
            Ok(())
        };
        read().and(self.consumer.unassign().map_err(Into::into))
    }

    /// Queues a message of `row`. One that is too large holds up no other: `flush` reports it.
    pub fn send(&mut self, row: &[u8], address: &[u8], value: Option<&[u8]>) -> Result<()> {
        if self.producer.is_none() {
            let created = self.producing.create_with_context(Reports::default());
            self.producer = Some(created.map_err(|error| self.redactor.creation_error(error))?);
        }
        self.sent += 1;
        let (key, partition) = (Some(address), Some(partition_of(row, self.spread)));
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
    pub fn flush(&self) -> Result<()> {
        let Some(producer) = &self.producer else { return Ok(()) };
        while producer.in_flight_count() > 0 {
            self.wait(producer, NAP)?;
        }
        let Some((bytes, address)) = producer.context().too_large.lock().take() else {
            return Ok(());
        };
        let version = Address::parse(&address).map_or("a version".into(), |address| {
            let Address { table, key, start, .. } = address;
            format!("the version of {table} key {} from {start}", key.join(", "))
        });
        bail!(TooLarge { topic: self.name.into(), version, bytes })
    }

    /// Drops the messages that have not been acknowledged.
    pub fn abandon(&mut self) {
        self.producer = None;
    }
}
