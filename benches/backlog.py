"""A broker, and a workload's file put into it."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka import Producer
from live.kafka import Kafka


@contextlib.contextmanager
def fast_kafka(folder: Path) -> Iterator[Kafka]:
    """One with the JVM's optimizing compiler, as much is written through it."""
    kafka = Kafka(folder)
    kafka.format(settings={"log.segment.delete.delay.ms": 0}, options=["-XX:TieredStopAtLevel=4"])
    try:
        kafka.start()
        yield kafka
    finally:
        kafka.stop()


def publish(kafka: Kafka, topic: str, events: Path) -> int:
    settings = {"compression.codec": "zstd", "linger.ms": 200, "partitioner": "murmur2_random"}
    producer, count = Producer({"bootstrap.servers": kafka.address, **settings}), 0
    with events.open("rb") as lines:
        for count, line in enumerate(lines, 1):
            key = re.search(rb'"id":\d+', line)
            producer.produce(topic, line.rstrip(), key and b"{" + key[0] + b"}")
            while count % 10_000 == 0 and len(producer) > 50_000:
                producer.poll(0.01)
    producer.flush()
    return count
