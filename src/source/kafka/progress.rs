//! Gathers records into chunks, and keeps each partition's cursor in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::PartitionId;
use super::client::Message;
use super::probe::fingerprint;
use super::topics::Survey;
use crate::model::record::Chunk;
use crate::proto::{Cursor, Header, Origin, origin};

/// Fewer unread records than this are only the traffic in flight, unless they fill chunks.
const BACKLOG: i64 = 5_000;

/// The partitions that one of a cluster's nodes reads. The owner has the first place, and also those that
/// have no cursor yet: a topic's must all be stored together, or the rest would look like added ones.
#[derive(Clone, Copy)]
pub struct Share {
    pub place: u32,
    pub readers: u32,
}

impl Default for Share {
    fn default() -> Self {
        Share { place: 0, readers: 1 }
    }
}

impl Share {
    /// Partitions are dealt in rounds. Each topic starts at another turn, as many have only one partition.
    pub fn has(self, topic: &str, partition: i32) -> bool {
        let readers = u64::from(self.readers);
        // The owner has other work, so among three or more it sits out every second round.
        let turns = if readers < 3 { readers } else { 2 * readers - 1 };
        let turn = ((xxhash_rust::xxh3::xxh3_64(topic.as_bytes()) >> 1) + partition as u64) % turns;
        u64::from(self.place) == if turn < readers { turn } else { turn - readers + 1 }
    }
}

#[derive(Default)]
pub struct Progress {
    pub share: Share,
    /// The cursors that are not in it, as they were at the start.
    others: BTreeMap<PartitionId, Cursor>,
    partitions: Vec<Partition>,
    by_name: BTreeMap<PartitionId, usize>,
    /// The same by the client's topic handles, which spares each record a look at its topic's name.
    by_handle: foldhash::HashMap<(usize, i32), usize>,
    chunk: Chunk,
    /// The partitions whose cursors go with `chunk`.
    moved: Vec<usize>,
    headers: Vec<Header>,
    /// The compacted topics in which transactions explain an offset with no record.
    pub transactional: BTreeSet<String>,
}

struct Partition {
    origin: Arc<Origin>,
    cursor: Cursor,
    /// As last surveyed.
    end: i64,
    assigned: bool,
    /// An offset with no record may be a loss.
    is_compacted: bool,
    /// The offset that it has been at while records lay beyond, and for how long that was awaited.
    awaited: Option<(i64, Duration)>,
    moved: bool,
    /// Where its newest record is in the chunk. Only that one needs a hash.
    newest: Option<usize>,
}

/// What a survey asks of the consumer.
#[derive(Debug, Default, PartialEq)]
pub struct Uptake {
    pub assign: Vec<Cursor>,
    pub warnings: Vec<String>,
}

pub fn kafka_origin(topic: &str, partition: i32) -> Arc<Origin> {
    Arc::new(Origin { kind: origin::Kind::Kafka.into(), topic: topic.into(), partition })
}

impl Progress {
    pub fn new(cursors: Vec<Cursor>, share: Share) -> Progress {
        let mut progress = Progress { share, ..Progress::default() };
        for cursor in cursors {
            match share.has(&cursor.topic, cursor.partition) {
                true => drop(progress.add(cursor)),
                false => drop(progress.others.insert(cursor.id(), cursor)),
            }
        }
        progress
    }

    fn add(&mut self, cursor: Cursor) -> usize {
        self.by_name.insert(cursor.id(), self.partitions.len());
        self.partitions.push(Partition {
            origin: kafka_origin(&cursor.topic, cursor.partition),
            end: cursor.next_offset,
            cursor,
            assigned: false,
            is_compacted: false,
            awaited: None,
            moved: false,
            newest: None,
        });
        self.partitions.len() - 1
    }

    pub fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        self.partitions.iter().map(|partition| &partition.cursor)
    }

    /// An audit needs these too, to know which topics have been read.
    pub fn others(&self) -> impl Iterator<Item = &Cursor> {
        self.others.values()
    }

    pub fn reads(&self, id: &PartitionId) -> bool {
        self.by_name.contains_key(id) || (self.share.place == 0 && !self.others.contains_key(id))
    }

    /// To be called when the client is replaced.
    pub fn unassign(&mut self) {
        self.by_handle.clear();
        for partition in &mut self.partitions {
            (partition.assigned, partition.awaited) = (false, None);
        }
    }

    /// A topic that was read before and is back. Its cursors need an audit before they are used.
    pub fn returned(&self, survey: &Survey) -> Option<&str> {
        let mut idle = self.partitions.iter().filter(|partition| !partition.assigned);
        let back = idle.find(|it| survey.held(&it.cursor.topic, it.cursor.partition).is_some())?;
        Some(&back.cursor.topic)
    }

    /// A topic that is being read, and whose name now belongs to another.
    pub fn replaced(&self, survey: &Survey) -> Option<&str> {
        Some(&self.cursors().find(|cursor| cursor.is_of_another_topic(survey))?.topic)
    }

    /// Adds to the time spent waiting for records. Returns a partition that has had some to send,
    /// and has sent none, for longer than `patience`.
    pub fn starved(&mut self, waited: Duration, patience: Duration) -> Option<&Cursor> {
        for Partition { cursor, end, awaited, .. } in
            self.partitions.iter_mut().filter(|partition| partition.assigned)
        {
            *awaited = match *awaited {
                _ if cursor.next_offset >= *end => None,
                Some((offset, sum)) if offset == cursor.next_offset => Some((offset, sum + waited)),
                _ => Some((cursor.next_offset, Duration::ZERO)),
            };
        }
        let is_starved = |it: &&Partition| it.awaited.is_some_and(|(_, sum)| sum > patience);
        Some(&self.partitions.iter().find(is_starved)?.cursor)
    }

    /// Takes up the surveyed partitions that are not assigned yet.
    pub fn take_up(&mut self, survey: &Survey) -> Uptake {
        let mut uptake = Uptake::default();
        for (topic, partitions) in &survey.topics {
            let ids = (topic.clone(), 0)..=(topic.clone(), i32::MAX);
            let known = self.by_name.range(ids.clone()).count() + self.others.range(ids).count();
            if known > 0 && partitions.len() > known {
                uptake.warnings.push(format!(
                    "topic {topic} has grown from {known} to {} partitions. Keys have moved, so \
                     changes that carry no binlog position may be applied out of order",
                    partitions.len()
                ));
            }
            if survey.is_compacted(topic) {
                uptake.warnings.push(format!(
                    "topic {topic} is compacted, so Kafka drops all but a key's newest change, \
                     whether or not it has been read: set cleanup.policy=delete"
                ));
            }
            for (number, held) in (0..).zip(partitions) {
                if !self.reads(&(topic.clone(), number)) {
                    continue;
                }
                let index = self.by_name.get(&(topic.clone(), number)).copied();
                let index = index.unwrap_or_else(|| {
                    if held.start > 0 {
                        uptake.warnings.push(format!(
                            "topic {topic} partition {number} starts at offset {}: the records \
                             before it have expired",
                            held.start
                        ));
                    }
                    // The start is stored too, or records could come and expire unnoticed.
                    let index = self.add(survey.beginning(topic, number));
                    self.mark_moved(index);
                    index
                });
                let partition = &mut self.partitions[index];
                partition.end = held.end;
                partition.is_compacted = survey.is_compacted(topic);
                if let Some(&id) = survey.ids.get(topic) {
                    partition.cursor.topic_id = Some(id);
                }
                if !mem::replace(&mut partition.assigned, true) {
                    uptake.assign.push(partition.cursor.clone());
                }
            }
        }
        uptake
    }

    fn mark_moved(&mut self, index: usize) {
        if !mem::replace(&mut self.partitions[index].moved, true) {
            self.moved.push(index);
        }
    }

    /// False, with nothing taken, if records before this one may have been compacted away.
    #[inline]
    pub fn push(&mut self, message: &Message) -> Result<bool> {
        let handle = (message.topic_handle(), message.partition());
        let index = match self.by_handle.get(&handle) {
            Some(&index) => index,
            None => {
                let id = (message.topic().into_owned(), message.partition());
                let index = *(self.by_name.get(&id))
                    .with_context(|| format!("Kafka sent a record of {id:?} unasked"))?;
                *self.by_handle.entry(handle).or_insert(index)
            }
        };
        let partition = &mut self.partitions[index];
        if partition.is_compacted
            && partition.cursor.lacks_before(message.offset())
            && !self.transactional.contains(&partition.cursor.topic)
        {
            return Ok(false);
        }
        if message.offset() >= partition.cursor.next_offset {
            partition.cursor.next_offset = message.offset().saturating_add(1);
            partition.newest = Some(self.chunk.records().len());
            self.chunk.push(message.record(&partition.origin, &mut self.headers));
            self.mark_moved(index);
        }
        Ok(true)
    }

    /// Moves a cursor over the offsets that hold no record, such as transaction markers.
    pub fn reach_end(&mut self, end: &Cursor) {
        let Some(&index) = self.by_name.get(&end.id()) else { return };
        let cursor = &mut self.partitions[index].cursor;
        if end.next_offset > cursor.next_offset {
            cursor.next_offset = end.next_offset;
            self.mark_moved(index);
        }
    }

    pub fn is_full(&self) -> bool {
        self.chunk.is_full()
    }

    pub fn has_moved(&self) -> bool {
        !self.moved.is_empty()
    }

    /// Whether each partition that is being read has reached its end in `survey`.
    pub fn has_read(&self, survey: &Survey) -> bool {
        self.partitions.iter().filter(|partition| partition.assigned).all(|partition| {
            let cursor = &partition.cursor;
            survey.written(&cursor.topic, cursor.partition) <= Some(cursor.next_offset)
        })
    }

    pub fn take_chunk(&mut self) -> Chunk {
        let mut chunk = mem::take(&mut self.chunk);
        // In the order of their newest records, so that one pass finds them all.
        self.moved.sort_unstable_by_key(|&index| self.partitions[index].newest);
        let mut records = chunk.records().enumerate();
        let cursors = self.moved.drain(..).map(|index| {
            let partition = &mut self.partitions[index];
            partition.moved = false;
            let newest = partition.newest.take();
            if let Some((_, record)) = newest.and_then(|at| records.find(|(n, _)| *n == at)) {
                partition.cursor.last_offset = Some(record.offset);
                partition.cursor.last_hash = Some(fingerprint(&record));
            }
            partition.cursor.clone()
        });
        let cursors = cursors.collect();
        drop(records);
        chunk.cursors = cursors;

        let unread: i64 = (self.partitions.iter().filter(|partition| partition.assigned))
            .map(|partition| (partition.end - partition.cursor.next_offset).max(0))
            .sum();
        chunk.more = unread >= if chunk.is_full() { chunk.records().len() as i64 } else { BACKLOG };
        chunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_partition_starts_at_its_beginning_with_a_warning() {
        let mut progress = Progress::new(vec![Cursor::starting("t", 0, 7)], Share::default());
        let uptake = progress.take_up(&Survey::of(&[("t", &[(0, 9)])]));
        assert_eq!(uptake, Uptake { assign: vec![Cursor::starting("t", 0, 7)], warnings: vec![] });

        let grown = Survey::of(&[("t", &[(0, 9), (0, 4)])]);
        assert_eq!(progress.returned(&grown), None);
        let uptake = progress.take_up(&grown);
        assert_eq!(uptake.assign, [Cursor::starting("t", 1, 0)]);
        assert!(uptake.warnings[0].starts_with("topic t has grown from 1 to 2 partitions"));
        assert_eq!(progress.take_chunk().cursors, [Cursor::starting("t", 1, 0)]);
        assert_eq!(progress.take_up(&grown), Uptake::default());
    }

    #[test]
    fn each_partition_is_in_one_share_and_a_new_one_in_the_owners() {
        let survey = Survey::of(&[("new", &[(3, 9); 4]), ("t", &[(0, 9); 5])]);
        let taken = [0, 1, 2].map(|place| {
            let known = (0..5).map(|number| Cursor::starting("t", number, 1)).collect();
            let mut progress = Progress::new(known, Share { place, readers: 3 });
            Vec::from_iter(progress.take_up(&survey).assign.iter().map(Cursor::id))
        });
        assert_eq!(taken.each_ref().map(Vec::len), [4 + 1, 2, 2]);
        assert_eq!(BTreeSet::from_iter(taken.concat()).len(), 9);
    }

    #[test]
    fn a_topic_that_comes_back_is_noticed() {
        let mut progress = Progress::new(vec![Cursor::starting("t", 0, 7)], Share::default());
        progress.take_up(&Survey::default());
        assert_eq!(progress.returned(&Survey::of(&[("t", &[(0, 9)])])), Some("t"));
    }

    #[test]
    fn only_a_real_backlog_promises_more() {
        for (end, more) in [(0, false), (100, false), (100_000, true)] {
            let mut progress = Progress::default();
            progress.take_up(&Survey::of(&[("t", &[(0, end)])]));
            assert_eq!(progress.take_chunk().more, more);
        }
    }
}
