//! A place in the cluster's consumer group. Whoever is given the topic's partition should be the owner.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::config::{Cluster, Kafka};
use crate::source::kafka::{Quiet, Redactor, client_config};

const PATIENCE: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_millis(50);
const SIGN_EVERY: Duration = Duration::from_secs(10);
/// A member cannot leave during a rebalance, which lasts for a session's timeout if another has died.
const LEAVE_WITHIN: Duration = Duration::from_secs(12);

/// A dead member is missed after the session's timeout, and the others hear of it with their next
/// heartbeat. A sticky assignor moves nothing when a member joins.
const SETTINGS: [(&str, &str); 9] = [
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "500"),
    ("max.poll.interval.ms", "20000"),
    ("enable.auto.commit", "false"),
    ("allow.auto.create.topics", "false"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "5000"),
];

#[derive(Default)]
struct Shared {
    is_chosen: AtomicBool,
    has_left: AtomicBool,
    /// This node has no history, and nor has its store.
    is_blank: AtomicBool,
    /// Then it keeps out of a group that has had an owner, which must have had another store.
    is_barred: AtomicBool,
    is_owner: AtomicBool,
    problem: Mutex<Option<String>>,
}

/// Dropping it leaves the group, in the background.
pub struct Seat {
    shared: Arc<Shared>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Seat {
    pub fn take(kafka: &Kafka, cluster: &Cluster, is_blank: bool) -> Result<Seat> {
        let (config, group, redactor) =
            (client_config(kafka)?, cluster.group(), Redactor::new(kafka));
        let mut joining = config.clone();
        for (name, value) in SETTINGS.into_iter().chain([("group.id", &group[..])]) {
            joining.set(name, value);
        }
        // A static member does not leave when it stops.
        joining.remove("group.instance.id");
        let consumer: BaseConsumer<Quiet> =
            joining.create_with_context(Quiet).map_err(|it| redactor.creation_error(it))?;
        let shared = Arc::new(Shared { is_blank: is_blank.into(), ..Shared::default() });
        let seen = Arc::clone(&shared);
        let thread = std::thread::spawn(move || {
            let note = |error: anyhow::Error| {
                *seen.problem.lock() = Some(format!(
                    "cannot join the consumer group {group}: {}\nhint: check the brokers, and that zipper may use that \
                     group, and read or create the topic of the same name",
                    redactor.clean(&error.to_string())
                ));
            };
            let is_wanted = || !seen.has_left.load(Ordering::SeqCst);
            while is_wanted() && subscribe(&consumer, &config, &group).map_err(note).is_err() {
                std::thread::sleep(GLANCE * 10);
            }
            seen.problem.lock().take();
            let (mut place, mut signed) = (TopicPartitionList::new(), None::<Instant>);
            let _ = place.add_partition_offset(&group, 0, Offset::Offset(0));
            while is_wanted() {
                let code = consumer.poll(GLANCE).and_then(|it| it.err()?.rdkafka_error_code());
                if let Some(code @ (Code::GroupAuthorizationFailed | Code::InvalidSessionTimeout)) =
                    code
                {
                    note(anyhow!(code));
                }
                let is_chosen =
                    consumer.assignment().is_ok_and(|it| it.find_partition(&group, 0).is_some());
                let mut is_chosen = is_chosen && !consumer.assignment_lost();
                // An owner signs the group with an offset, which means nothing else.
                if seen.is_owner.load(Ordering::SeqCst)
                    && signed.is_none_or(|it| it.elapsed() > SIGN_EVERY)
                {
                    signed = Some(Instant::now());
                    let _ = consumer.commit(&place, CommitMode::Async);
                } else if seen.is_blank.load(Ordering::SeqCst) {
                    let found = consumer.committed_offsets(place.clone(), PATIENCE).ok();
                    let is_signed = found
                        .map(|it| it.elements().iter().any(|it| it.offset() != Offset::Invalid));
                    seen.is_barred.store(is_signed == Some(true), Ordering::SeqCst);
                    is_chosen &= is_signed == Some(false);
                }
                seen.is_chosen.store(is_chosen, Ordering::SeqCst);
            }
            // librdkafka closes without leaving if it has no partition, and the next handover would wait for it.
            consumer.unsubscribe();
            (0..4).for_each(|_| drop(consumer.poll(GLANCE)));
        });
        Ok(Seat { shared, thread: Some(thread) })
    }

    pub fn is_chosen(&self) -> bool {
        self.shared.is_chosen.load(Ordering::SeqCst)
    }

    /// Whether it has to keep out, given that this node and its store now have no history, or do.
    pub fn is_barred(&self, is_blank: bool) -> bool {
        self.shared.is_blank.store(is_blank, Ordering::SeqCst);
        is_blank && self.shared.is_barred.load(Ordering::SeqCst)
    }

    pub fn sign(&self) {
        self.shared.is_blank.store(false, Ordering::SeqCst);
        self.shared.is_owner.store(true, Ordering::SeqCst);
    }

    pub fn problem(&self) -> Option<String> {
        self.shared.problem.lock().clone()
    }

    pub fn give_up(&self) {
        self.shared.has_left.store(true, Ordering::SeqCst);
    }

    /// Gives the brokers a moment to hear of it, as the process is about to end.
    pub fn leave(mut self) {
        self.give_up();
        let (thread, began) = (self.thread.take(), Instant::now());
        while thread.as_ref().is_some_and(|it| !it.is_finished()) && began.elapsed() < LEAVE_WITHIN
        {
            std::thread::sleep(GLANCE);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.give_up();
    }
}

/// Makes the topic if there is none. Nothing is ever sent to it.
fn subscribe(consumer: &BaseConsumer<Quiet>, config: &ClientConfig, topic: &str) -> Result<()> {
    let found = consumer.fetch_metadata(Some(topic), PATIENCE)?;
    match found.topics().first().and_then(|it| it.error()).map(Code::from) {
        None => Ok(consumer.subscribe(&[topic])?),
        Some(Code::UnknownTopicOrPartition) => {
            let admin: AdminClient<Quiet> = config.create_with_context(Quiet)?;
            let options = AdminOptions::new().request_timeout(Some(PATIENCE));
            let new = [NewTopic::new(topic, 1, TopicReplication::Fixed(-1))];
            let runtime = tokio::runtime::Builder::new_current_thread().build()?;
            let made = runtime.block_on(admin.create_topics(&new, &options))?.pop();
            match made {
                Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(code.into()),
                _ => Ok(consumer.subscribe(&[topic])?),
            }
        }
        Some(code) => Err(code.into()),
    }
}
