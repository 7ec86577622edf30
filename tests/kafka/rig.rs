//! A broker to fill, and a stand-in for the engine that keeps what the consumer sends.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use zipper::config::Kafka;
use zipper::model::record::Chunk;
use zipper::proto::Cursor;
use zipper::source::kafka::embedded::{Embedded, Publisher};
use zipper::source::kafka::{Watch, consume};

const MEMORY: usize = 32 << 20;

pub fn broker_with(topic: &str, partitions: i32) -> Embedded {
    let broker = Embedded::start().unwrap();
    broker.create_topic(topic, partitions).unwrap();
    broker
}

pub fn config(brokers: &str, topics: &[&str]) -> Kafka {
    let topics = topics.iter().map(|&topic| topic.into()).collect();
    Kafka { brokers: brokers.into(), topics, ..Kafka::default() }
}

/// Produces each number as a record's value.
pub fn produce(brokers: &str, topic: &str, partition: i32, numbers: Range<u32>) {
    let publisher = Publisher::new(brokers, "none").unwrap();
    for number in numbers {
        let value = number.to_string();
        publisher.send(topic, Some(partition), None, Some(value.as_bytes()), &[]).unwrap();
    }
    publisher.flush().unwrap();
}

/// The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never came true");
        thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Default)]
pub struct Store {
    pub cursors: Vec<Cursor>,
    pub chunks: Vec<Chunk>,
}

impl Store {
    pub fn set(&mut self, cursor: Cursor) {
        self.cursors.retain(|old| (&old.topic, old.partition) != (&cursor.topic, cursor.partition));
        self.cursors.push(cursor);
    }

    fn keep(&mut self, chunk: Chunk, watch: &Watch) -> Result<()> {
        for cursor in &chunk.cursors {
            self.set(cursor.clone());
        }
        self.chunks.push(chunk);
        watch.stored(&self.cursors);
        Ok(())
    }

    pub fn catch_up(&mut self, kafka: &Kafka) -> Result<Watch> {
        let (watch, cursors) = (Watch::default(), self.cursors.clone());
        consume(kafka, MEMORY, &cursors, true, &watch, &mut |chunk| self.keep(chunk, &watch))?;
        Ok(watch)
    }

    /// The numbers received, sorted, with any repeats.
    pub fn numbers(&self) -> Vec<u32> {
        let values = self.chunks.iter().flat_map(Chunk::records).filter_map(|record| record.value);
        let mut numbers: Vec<u32> =
            values.map(|value| str::from_utf8(value).unwrap().trim().parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    pub fn holds(&self, numbers: Range<u32>) -> bool {
        self.numbers().into_iter().eq(numbers)
    }
}

/// A consumer on a thread of its own.
pub struct Running {
    pub watch: Arc<Watch>,
    pub store: Arc<Mutex<Store>>,
    thread: JoinHandle<Result<()>>,
}

impl Running {
    pub fn start(kafka: Kafka) -> Running {
        let (watch, store) = (Arc::<Watch>::default(), Arc::<Mutex<Store>>::default());
        let thread = thread::spawn({
            let (watch, store) = (watch.clone(), store.clone());
            move || {
                let mut keep = |chunk| store.lock().keep(chunk, &watch);
                consume(&kafka, MEMORY, &[], false, &watch, &mut keep)
            }
        });
        Running { watch, store, thread }
    }

    #[track_caller]
    pub fn await_numbers(&self, numbers: Range<u32>) {
        eventually(|| self.store.lock().holds(numbers.clone()));
    }

    /// Returns once the consumer is handing on records that `produce` made.
    #[track_caller]
    pub fn await_sending(&self, produce: impl FnOnce()) {
        let last_record_at = || self.watch.view().partitions[0].last_record_at;
        let before = last_record_at();
        produce();
        eventually(|| last_record_at() > before);
    }

    #[track_caller]
    pub fn await_problem(&self, words: &str) {
        eventually(|| self.watch.view().problem.is_some_and(|problem| problem.contains(words)));
    }

    #[track_caller]
    pub fn await_end(self) -> Result<()> {
        eventually(|| self.thread.is_finished());
        self.thread.join().unwrap()
    }

    #[track_caller]
    pub fn stop(self) {
        self.watch.stop();
        self.await_end().unwrap();
    }
}
