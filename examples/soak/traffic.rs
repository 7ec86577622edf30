//! The producer's side: steady changes, with repeats, bad records and outages of the broker.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use zipper::source::kafka::embedded::{Embedded, Publisher};

use crate::source::{Message, Source};

pub const CHANGES_PER_SECOND: u64 = 300;
/// The embedded broker keeps 5 MiB of each, which is over ten minutes of this traffic.
pub const PARTITIONS: i32 = 8;

const OUTAGE: Duration = Duration::from_secs(6);
const REPEATED: usize = 200;

#[derive(Default)]
pub struct Sent {
    pub changes: u64,
    pub repeats: u64,
    pub bad: u64,
    pub outages: u64,
}

/// Produces for `length`, or until `abandoned`. The broker has every change up to `delivered`.
pub fn produce(
    broker: &Embedded,
    source: &Mutex<Source>,
    delivered: &AtomicI64,
    length: Duration,
    abandoned: &AtomicBool,
) -> Result<Sent> {
    let publisher = Publisher::new(broker.brokers(), "lz4")?;
    let send = |Message { topic, key, value }: &Message| {
        publisher.send(topic, None, Some(key.as_bytes()), Some(value.as_bytes()), &[])
    };
    let (started, mut sent, mut recent) = (Instant::now(), Sent::default(), VecDeque::new());
    let between_outages = (length / 3).clamp(3 * OUTAGE, Duration::from_secs(100));
    let mut down_since = None::<Instant>;
    while started.elapsed() < length && !abandoned.load(Ordering::SeqCst) {
        while sent.changes < started.elapsed().as_millis() as u64 * CHANGES_PER_SECOND / 1000 {
            let message = source.lock().change();
            send(&message)?;
            sent.changes += 1;
            if sent.changes % 7000 == 0 {
                send(&Message { value: "not JSON".into(), ..message.clone() })?;
                sent.bad += 1;
            }
            recent.push_back(message);
            recent.drain(..recent.len().saturating_sub(REPEATED));
            // As a producer does after a restart.
            if sent.changes % 5000 == 0 {
                recent.iter().try_for_each(send)?;
                sent.repeats += recent.len() as u64;
            }
        }
        if down_since.take_if(|since| since.elapsed() >= OUTAGE).is_some() {
            broker.up()?;
        }
        if down_since.is_none() {
            // An outage begins with nothing in flight, so no record is sent twice by accident.
            publisher.flush()?;
            delivered.store(source.lock().clock, Ordering::SeqCst);
            if started.elapsed() >= between_outages * (sent.outages as u32 + 1) {
                broker.down()?;
                (down_since, sent.outages) = (Some(Instant::now()), sent.outages + 1);
            }
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    broker.up()?;
    publisher.flush().map(|()| sent)
}
