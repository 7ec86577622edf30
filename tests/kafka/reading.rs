use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use zipper::config::Kafka;
use zipper::model::record::Chunk;
use zipper::model::time::now;
use zipper::proto::Header;
use zipper::source::kafka::embedded::{Embedded, Publisher};
use zipper::source::kafka::{Watch, client_config, consume, sample};

use crate::rig::{Running, Store, broker_with, config, eventually, produce};

const WAIT: Duration = Duration::from_secs(30);

fn committed(kafka: &Kafka, topic: &str) -> Offset {
    let mut config = client_config(kafka).unwrap();
    let consumer: BaseConsumer = config.set("group.id", &kafka.group).create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, 0);
    consumer.committed_offsets(list, WAIT).unwrap().elements()[0].offset()
}

#[test]
fn every_codec_is_read() {
    let broker = broker_with("t", 3);
    for (round, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let publisher = Publisher::new(broker.brokers(), codec).unwrap();
        for number in round * 100..(round + 1) * 100 {
            // Padded, since a batch that would not shrink is sent uncompressed.
            let value = format!("{number:200}");
            publisher.send("t", None, Some(value.as_bytes()), Some(value.as_bytes()), &[]).unwrap();
        }
        publisher.flush().unwrap();
    }
    let mut store = Store::default();
    store.catch_up(&config(broker.brokers(), &["t"])).unwrap();
    assert!(store.holds(0..500));
}

#[test]
fn a_record_arrives_whole_and_null_is_not_empty() {
    let broker = broker_with("t", 2);
    let headers = [
        Header { name: "__op".into(), value: Some(b"d".into()) },
        Header { name: "null".into(), value: None },
    ];
    let publisher = Publisher::new(broker.brokers(), "none").unwrap();
    let before = now() - 1000;
    publisher.send("t", Some(1), Some(b"k"), None, &headers).unwrap();
    publisher.send("t", Some(1), None, Some(b""), &[]).unwrap();
    publisher.flush().unwrap();

    let mut store = Store::default();
    store.catch_up(&config(broker.brokers(), &["t"])).unwrap();
    let records: Vec<_> = store.chunks.iter().flat_map(Chunk::records).collect();
    let [tombstone, empty] = records[..] else { panic!("{records:?}") };
    assert_eq!((&*tombstone.origin.topic, tombstone.origin.partition), ("t", 1));
    assert_eq!((tombstone.key, tombstone.value), (Some(&b"k"[..]), None));
    assert_eq!(tombstone.headers, headers);
    assert!((before..=now()).contains(&tombstone.timestamp.unwrap()));
    assert_eq!((empty.offset, empty.key, empty.value), (1, None, Some(&b""[..])));
    assert_eq!(empty.headers, []);
}

#[test]
fn a_restart_goes_on_from_the_cursors_not_from_the_group() {
    let broker = broker_with("t", 3);
    let kafka = config(broker.brokers(), &["t"]);
    let mut store = Store::default();
    produce(broker.brokers(), "t", 0, 0..10);
    store.catch_up(&kafka).unwrap();
    assert_eq!(committed(&kafka, "t"), Offset::Offset(10));

    produce(broker.brokers(), "t", 0, 10..20);
    produce(broker.brokers(), "t", 1, 20..30);
    Store::default().catch_up(&kafka).unwrap();
    assert_eq!(committed(&kafka, "t"), Offset::Offset(20));

    for _ in 0..2 {
        assert!(store.catch_up(&kafka).unwrap().view().caught_up());
        assert!(store.holds(0..30));
    }
}

#[test]
fn each_chunk_of_a_backlog_is_a_place_to_restart_from() {
    let broker = broker_with("t", 4);
    let kafka = config(broker.brokers(), &["t"]);
    for partition in 0..4 {
        produce(
            broker.brokers(),
            "t",
            partition as i32,
            partition * 15_000..(partition + 1) * 15_000,
        );
    }
    let mut whole = Store::default();
    whole.catch_up(&kafka).unwrap();
    assert!(whole.holds(0..60_000));
    assert!(whole.chunks[0].more && !whole.chunks.last().unwrap().more);

    let mut cut = Store::default();
    let half = whole.chunks.len() / 2;
    for chunk in whole.chunks.drain(..half) {
        chunk.cursors.iter().for_each(|cursor| cut.set(cursor.clone()));
        cut.chunks.push(chunk);
    }
    cut.catch_up(&kafka).unwrap();
    assert!(cut.holds(0..60_000));
}

#[test]
fn topics_that_appear_later_are_read_from_their_beginning() {
    let broker = broker_with("other.users", 1);
    produce(broker.brokers(), "other.users", 0, 100..101);
    let running = Running::start(config(broker.brokers(), &["^shop\\.", "named"]));
    running.await_problem("no topic");

    produce(broker.brokers(), "shop.users", 2, 0..5);
    running.await_numbers(0..5);
    produce(broker.brokers(), "named", 0, 5..10);
    produce(broker.brokers(), "shop.orders", 2, 10..15);
    running.await_numbers(0..15);
    eventually(|| running.watch.view().caught_up());
    running.stop();
}

#[test]
fn catching_up_with_no_topic_is_an_error() {
    let broker = Embedded::start().unwrap();
    for (topics, words) in [(&[][..], "--topic"), (&["absent"], "matches absent")] {
        let error = Store::default().catch_up(&config(broker.brokers(), topics)).err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_outage_is_shown_and_outlasted() {
    let broker = broker_with("t", 1);
    broker.down().unwrap();
    let running = Running::start(config(broker.brokers(), &["t"]));
    running.await_problem("Connection refused");
    broker.up().unwrap();
    produce(broker.brokers(), "t", 0, 0..5);
    running.await_numbers(0..5);
    let drained_at = || running.watch.view().partitions[0].drained_at;
    let idle_since = now();
    eventually(|| drained_at() > Some(idle_since));
    assert!(running.watch.view().partitions[0].last_record_at.unwrap() <= idle_since);

    broker.down().unwrap();
    let down_at = now();
    running.await_problem("Connection refused");
    assert!(!running.watch.view().caught_up() && drained_at() < Some(down_at));

    broker.up().unwrap();
    produce(broker.brokers(), "t", 0, 5..10);
    running.await_numbers(0..10);
    eventually(|| running.watch.view().caught_up());
    broker.down().unwrap();
    running.stop();
}

/// Puts records at offsets 0 and 2. This broker leaves the markers after them without a checksum.
fn produce_two_transactions(kafka: &Kafka) {
    let mut settings = client_config(kafka).unwrap();
    let producer: BaseProducer = settings.set("transactional.id", "test").create().unwrap();
    producer.init_transactions(WAIT).unwrap();
    for value in ["0", "1"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("t").payload(value)).unwrap();
        producer.commit_transaction(WAIT).unwrap();
    }
}

#[test]
fn a_batch_that_fails_its_checksum_is_not_skipped() {
    let broker = broker_with("t", 1);
    let kafka = config(broker.brokers(), &["t"]);
    produce_two_transactions(&kafka);
    let mut store = Store::default();
    let error = store.catch_up(&kafka).err().unwrap().to_string();
    assert!(error.contains("topic t partition 0") && error.contains("CRC32C"), "{error}");
    assert!(store.cursors.iter().all(|cursor| cursor.next_offset <= 1));
}

#[test]
fn transaction_markers_leave_no_lag() {
    let broker = broker_with("t", 1);
    let mut kafka = config(broker.brokers(), &["t"]);
    kafka.options.insert("check.crcs".into(), "false".into());
    produce_two_transactions(&kafka);
    let mut store = Store::default();
    for _ in 0..2 {
        assert!(store.catch_up(&kafka).unwrap().view().caught_up());
        assert!(store.holds(0..2));
        assert_eq!((store.cursors[0].last_offset, store.cursors[0].next_offset), (Some(2), 4));
    }
    assert_eq!(sample(&kafka, 1).unwrap()[0].records.records().len(), 1);
}

#[test]
fn what_could_not_be_stored_is_neither_committed_nor_hidden() {
    let broker = broker_with("t", 1);
    let kafka = config(broker.brokers(), &["t"]);
    produce(broker.brokers(), "t", 0, 0..5);
    let watch = Watch::default();
    let result = consume(&kafka, 0, &[], false, &watch, &mut |_| anyhow::bail!("disk full"));
    assert_eq!(result.unwrap_err().to_string(), "disk full");
    assert_eq!(watch.view().problem.as_deref(), Some("disk full"));
    assert_eq!(committed(&kafka, "t"), Offset::Invalid);
}

#[test]
fn a_sample_has_the_newest_records_and_commits_nothing() {
    let broker = broker_with("a", 3);
    broker.create_topic("b", 1).unwrap();
    produce(broker.brokers(), "a", 0, 0..50);
    produce(broker.brokers(), "a", 2, 50..100);
    let kafka = config(broker.brokers(), &["^[ab]$"]);

    let samples = sample(&kafka, 4).unwrap();
    let found: Vec<_> =
        samples.iter().map(|it| (&*it.topic, it.partitions, it.compacted)).collect();
    assert_eq!(found, [("a", 3, None), ("b", 1, None)]);
    let chunks = samples.into_iter().map(|sample| sample.records).collect();
    assert_eq!(Store { chunks, cursors: vec![] }.numbers(), [48, 49, 98, 99]);
    assert_eq!(committed(&kafka, "a"), Offset::Invalid);
}
