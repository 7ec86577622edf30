//! A look at the newest records of each topic, which leaves no trace on the cluster.

use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::FutureExt;
use rdkafka::admin::{
    AdminClient, AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier,
};
use rdkafka::consumer::Consumer;

use super::client::{Client, Event, Quiet};
use super::progress::kafka_origin;
use super::settings::client_config;
use super::topics::{PATIENCE, Survey};
use crate::config::Kafka;
use crate::model::record::Chunk;
use crate::proto::Cursor;

const DESCRIBE_WAIT: Duration = Duration::from_secs(3);

pub struct TopicSample {
    pub topic: String,
    pub partitions: usize,
    /// No cursors: a sample is not for storing.
    pub records: Chunk,
    /// `None` if the broker would not say.
    pub compacted: Option<bool>,
}

/// Up to `per_topic` recent records of each configured topic, and no more than fill a chunk.
pub fn sample(kafka: &Kafka, per_topic: usize) -> Result<Vec<TopicSample>> {
    let client = Client::for_probing(kafka)?;
    let survey = Survey::take_whole(&client, kafka)?;
    let mut records = read_tails(&client, &survey, per_topic)?;
    let compacted = describe(&client, kafka, &survey).unwrap_or_default();
    let samples = survey.topics.iter().map(|(topic, partitions)| TopicSample {
        topic: topic.clone(),
        partitions: partitions.len(),
        records: records.remove(topic).unwrap_or_default(),
        compacted: compacted.get(topic).copied(),
    });
    Ok(samples.collect())
}

fn read_tails(
    client: &Client,
    survey: &Survey,
    per_topic: usize,
) -> Result<BTreeMap<String, Chunk>> {
    let mut waiting = HashMap::new();
    for (topic, partitions) in &survey.topics {
        let filled: Vec<_> = (0..).zip(partitions).filter(|(_, held)| !held.is_empty()).collect();
        for &(partition, held) in &filled {
            let share = per_topic.div_ceil(filled.len()).min(i32::MAX as usize) as i64;
            // The last offset may be a transaction marker.
            let from = Cursor::starting(topic, partition, held.start.max(held.end - share.max(2)));
            waiting.insert(from.id(), (from, held.end, kafka_origin(topic, partition)));
        }
    }
    client.assign(waiting.values().map(|(from, ..)| from))?;

    let mut chunks: BTreeMap<String, Chunk> = BTreeMap::new();
    let deadline = Instant::now() + PATIENCE;
    while !waiting.is_empty()
        && let Some(wait) = deadline.checked_duration_since(Instant::now())
    {
        let finished = match client.poll(wait) {
            Some(Event::Record(message)) => {
                let id = (message.topic().into_owned(), message.partition());
                let Some((_, end, origin)) = waiting.get(&id) else { continue };
                let chunk = chunks.entry(id.0.clone()).or_default();
                if chunk.records().len() < per_topic && !chunk.is_full() {
                    chunk.push(message.record(origin, &mut Vec::new()));
                    if message.offset() + 1 < *end {
                        continue;
                    }
                }
                id
            }
            Some(Event::End(end)) => end.id(),
            Some(Event::Error(fault)) => match fault.at {
                Some(at) => bail!(
                    "cannot read topic {} partition {}: {}\nhint: check this user's rights",
                    at.topic,
                    at.partition,
                    fault.text
                ),
                None => continue,
            },
            _ => continue,
        };
        if let Some((from, ..)) = waiting.remove(&finished) {
            client.unassign(&from)?;
        }
    }
    Ok(chunks)
}

/// Whether each topic is compacted. The user may lack the right to ask, which is no error.
fn describe(client: &Client, kafka: &Kafka, survey: &Survey) -> Option<HashMap<String, bool>> {
    let topics: Vec<_> = survey.topics.keys().map(|name| ResourceSpecifier::Topic(name)).collect();
    let admin: AdminClient<Quiet> = client_config(kafka).ok()?.create_with_context(Quiet).ok()?;
    // Any broker can answer. The default is to wait for a controller, which not every cluster names.
    let broker =
        client.consumer().fetch_metadata(None, DESCRIBE_WAIT).ok()?.brokers().first()?.id();
    let options = AdminOptions::new().broker_id(broker).request_timeout(Some(DESCRIBE_WAIT));
    let mut request = Box::pin(admin.describe_configs(&topics, &options));
    // The client's own thread completes the request, so no runtime is needed.
    let answers = loop {
        match (&mut request).now_or_never() {
            Some(answers) => break answers.ok()?,
            None => thread::sleep(Duration::from_millis(5)),
        }
    };
    Some(answers.iter().flatten().filter_map(compaction).collect())
}

fn compaction(resource: &ConfigResource) -> Option<(String, bool)> {
    let OwnedResourceSpecifier::Topic(topic) = &resource.specifier else { return None };
    let policies = resource.get("cleanup.policy")?.value.as_deref()?;
    Some((topic.clone(), policies.split(',').any(|policy| policy.trim() == "compact")))
}

#[cfg(test)]
mod tests {
    use rdkafka::admin::{ConfigEntry, ConfigSource};

    use super::*;

    fn compacted(name: &str, value: Option<&str>) -> Option<bool> {
        let entry = ConfigEntry {
            name: name.into(),
            value: value.map(Into::into),
            source: ConfigSource::DynamicTopic,
            is_read_only: false,
            is_default: false,
            is_sensitive: false,
        };
        let specifier = OwnedResourceSpecifier::Topic("t".into());
        compaction(&ConfigResource { specifier, entries: vec![entry] }).map(|(_, is)| is)
    }

    #[test]
    fn any_policy_that_includes_compact_is_compaction() {
        assert_eq!(compacted("cleanup.policy", Some("compact")), Some(true));
        assert_eq!(compacted("cleanup.policy", Some("delete, compact")), Some(true));
        assert_eq!(compacted("cleanup.policy", Some("delete")), Some(false));
        assert_eq!(compacted("cleanup.policy", None), None);
        assert_eq!(compacted("retention.ms", Some("1")), None);
    }
}
