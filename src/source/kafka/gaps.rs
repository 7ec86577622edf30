//! Finds the cursors that no longer lead to the records which follow the stored ones.
//!
//! An expired offset shows in the broker's offsets. A recreated topic may not, since the new one
//! can be as long as the old. So each cursor keeps a hash of its last record, which is read again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use rdkafka::consumer::Consumer;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::PartitionId;
use super::client::{Client, Event};
use super::topics::{PATIENCE, Survey};
use crate::config::Kafka;
use crate::model::record::Record;
use crate::proto::Cursor;

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// Storing this accepts the gap: reading goes on from the oldest record that the broker has.
    pub resume: Cursor,
    pub cause: String,
}

/// The first record at or after a cursor's last offset, as the broker has it now.
#[derive(Clone, Copy)]
struct Found {
    offset: i64,
    hash: u64,
}

/// The hash that a cursor keeps. It is stored, so it can never change.
pub(super) fn fingerprint(record: &Record) -> u64 {
    let key =
        xxh3_64_with_seed(record.key.unwrap_or_default(), record.timestamp.unwrap_or(0) as u64);
    xxh3_64_with_seed(record.value.unwrap_or_default(), key)
}

/// The gaps in the configured topics. A recreated topic has one for each partition, old or new.
pub fn find_gaps(kafka: &Kafka, cursors: &[Cursor]) -> Result<Vec<Gap>> {
    let client = Client::for_probing(kafka)?;
    audit(&client, &Survey::take_whole(&client, kafka)?, cursors)
}

/// `survey` must have been taken after the cursors last moved.
pub(super) fn audit(client: &Client, survey: &Survey, cursors: &[Cursor]) -> Result<Vec<Gap>> {
    let found = read_again(client, survey, cursors);
    client.consumer().unassign()?;
    Ok(judge(survey, cursors, &found?))
}

fn read_again(
    client: &Client,
    survey: &Survey,
    cursors: &[Cursor],
) -> Result<HashMap<PartitionId, Found>> {
    let mut waiting: HashMap<PartitionId, Cursor> = (cursors.iter())
        .filter_map(|cursor| {
            let held = survey.held(&cursor.topic, cursor.partition)?;
            let last = cursor.last_offset.filter(|last| held.contains(last))?;
            Some((cursor.id(), Cursor::starting(&cursor.topic, cursor.partition, last)))
        })
        .collect();
    client.assign(waiting.values())?;

    let mut found = HashMap::new();
    let mut deadline = Instant::now() + PATIENCE;
    while let Some((topic, partition)) = waiting.keys().next() {
        let Some(wait) = deadline.checked_duration_since(Instant::now()) else {
            bail!("no answer came from {topic} partition {partition}");
        };
        let (id, first) = match client.poll(wait) {
            Some(Event::Record(message)) => {
                let hash = fingerprint(&message.record(&Arc::default(), &mut Vec::new()));
                let id = (message.topic().into_owned(), message.partition());
                (id, Some(Found { offset: message.offset(), hash }))
            }
            Some(Event::End(end)) => (end.id(), None),
            Some(Event::Error(fault)) if fault.at.is_some() || fault.fatal => bail!(fault.text),
            _ => continue,
        };
        if let Some(answered) = waiting.remove(&id) {
            client.unassign(&answered)?;
            found.extend(first.map(|first| (id, first)));
            deadline = Instant::now() + PATIENCE;
        }
    }
    Ok(found)
}

fn judge(survey: &Survey, cursors: &[Cursor], found: &HashMap<PartitionId, Found>) -> Vec<Gap> {
    let mut by_topic: BTreeMap<&str, Vec<&Cursor>> = BTreeMap::new();
    // A missing topic is judged when it comes back.
    for cursor in cursors.iter().filter(|cursor| survey.topics.contains_key(&cursor.topic)) {
        by_topic.entry(&cursor.topic).or_default().push(cursor);
    }

    let mut gaps = Vec::new();
    for (topic, cursors) in by_topic {
        let oldest = |partition| survey.held(topic, partition).map_or(0, |held| held.start);
        let gap = |partition, cause| Gap {
            resume: Cursor::starting(topic, partition, oldest(partition)),
            cause,
        };
        let sign = |cursor: &&Cursor| sign_of_recreation(survey, cursor, found.get(&cursor.id()));
        if let Some(sign) = cursors.iter().find_map(sign) {
            let cause = format!("topic {topic} was recreated or truncated: {sign}");
            let partitions: BTreeSet<i32> = (0..survey.topics[topic].len() as i32)
                .chain(cursors.iter().map(|cursor| cursor.partition))
                .collect();
            gaps.extend(partitions.into_iter().map(|partition| gap(partition, cause.clone())));
            continue;
        }
        for &&Cursor { partition, next_offset, .. } in &cursors {
            let oldest = oldest(partition);
            if next_offset < oldest {
                let cause = format!(
                    "offsets {next_offset} to {} of topic {topic} partition {partition} expired \
                     before they were read: the broker's oldest is {oldest}",
                    oldest - 1
                );
                gaps.push(gap(partition, cause));
            }
        }
    }
    gaps
}

fn sign_of_recreation(survey: &Survey, cursor: &Cursor, found: Option<&Found>) -> Option<String> {
    let &Cursor { partition, next_offset, .. } = cursor;
    let Some(held) = survey.held(&cursor.topic, partition) else {
        return (next_offset > 0).then(|| {
            format!("partition {partition}, read up to offset {next_offset}, no longer exists")
        });
    };
    if held.end < next_offset {
        return Some(format!(
            "partition {partition} was read up to offset {next_offset}, but now ends at {}",
            held.end
        ));
    }
    // The last record may have expired or been compacted away, but no other can take its place,
    // or that of the transaction markers after it.
    let found = found.filter(|found| found.offset < next_offset)?;
    let same = cursor.last_offset == Some(found.offset)
        && cursor.last_hash.is_none_or(|hash| hash == found.hash);
    (!same).then(|| {
        format!(
            "the record at offset {} of partition {partition} is not the one that was read there",
            found.offset
        )
    })
}

/// The error that stops the consumer.
pub(super) fn refusal(gaps: &[Gap]) -> anyhow::Error {
    let mut causes: Vec<&str> = gaps.iter().map(|gap| gap.cause.as_str()).collect();
    causes.dedup();
    let topics: BTreeSet<&str> = gaps.iter().map(|gap| gap.resume.topic.as_str()).collect();
    let commands: Vec<_> =
        topics.iter().map(|topic| format!("`zipper accept-gap --topic {topic}`")).collect();
    anyhow!(
        "{}\n\
         hint: changes may be missing, so consuming has stopped. If this is the wrong cluster, \
         correct kafka.brokers. If the missing records exist elsewhere, `zipper ingest` them first. \
         To go on from the oldest record that the broker has, run {}, then take a new snapshot or \
         `zipper load --full` to bring the tables up to date",
        causes.join("\n"),
        commands.join(" and ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges a partition read up to 10, whose last record was at 8 with hash 1.
    fn causes(held: (i64, i64), found: Option<(i64, u64)>) -> Vec<String> {
        let cursor =
            Cursor { last_offset: Some(8), last_hash: Some(1), ..Cursor::starting("t", 0, 10) };
        let found = found.map(|(offset, hash)| (cursor.id(), Found { offset, hash }));
        let gaps = judge(&Survey::of(&[("t", &[held])]), &[cursor], &found.into_iter().collect());
        gaps.into_iter().map(|gap| gap.cause).collect()
    }

    #[test]
    fn a_last_record_that_is_there_expired_or_compacted_is_no_gap() {
        assert!(causes((0, 20), Some((8, 1))).is_empty());
        assert!(causes((10, 20), None).is_empty());
        assert!(causes((0, 20), Some((14, 2))).is_empty());
        assert!(causes((0, 10), None).is_empty());
    }

    #[test]
    fn expiry_names_the_lost_offsets() {
        assert!(causes((11, 20), None)[0].starts_with("offsets 10 to 10 of topic t partition 0"));
    }

    #[test]
    fn a_shorter_log_or_another_record_means_recreation() {
        assert!(causes((0, 9), Some((8, 1)))[0].ends_with("now ends at 9"));
        assert!(causes((0, 20), Some((8, 2)))[0].contains("the record at offset 8"));
        assert!(causes((0, 20), Some((9, 1)))[0].contains("the record at offset 9"));
    }

    #[test]
    fn the_fingerprint_is_the_one_that_older_builds_stored() {
        let origin = Arc::default();
        let (key, value) = (Some(&b"k"[..]), Some(&b"v"[..]));
        let record =
            Record { origin: &origin, offset: 0, timestamp: Some(1000), key, value, headers: &[] };
        assert_eq!(fingerprint(&record), 1_711_645_992_910_816_972);
    }
}
