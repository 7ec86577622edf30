"""The built binary, and plain Kafka clients."""

import json
import os
import re
import subprocess
import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from live.server import Server

BINARY = os.path.abspath(os.environ.get("ZIPPER", ""))


def eventually(check, seconds=90):
    """Repeats the check until it holds, and fails as its last try does."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


def need(stack, producer):
    if producer not in stack.producers:
        pytest.skip(f"{producer} was not asked for, or cannot be fetched")
    return stack.producers[producer]


class Zipper(Server):
    def __init__(self, stack, name, topics, config="", brokers=None, options=None):
        super().__init__(stack.folder / ("zipper-" + re.sub(r"\W", "-", name)))
        self.env = {}
        options = "".join(
            f"{json.dumps(k)} = {json.dumps(str(v))}\n" for k, v in (options or {}).items()
        )
        (self.folder / "zipper.toml").write_text(f"""
            listen = "127.0.0.1:0"
            [history]
            grain = "change"
            [kafka]
            brokers = "{brokers or stack.kafka.address}"
            topics = {json.dumps(topics)}
            group = "{self.folder.name}"
            [kafka.options]
            {options}
            {config}
        """)

    @classmethod
    def without_kafka(cls, folder, config=""):
        zipper = cls.__new__(cls)
        Server.__init__(zipper, folder / f"zipper-{len(list(folder.glob('zipper-*')))}")
        zipper.env = {}
        (zipper.folder / "zipper.toml").write_text(f"listen = '127.0.0.1:0'\n{config}")
        return zipper

    def start(self):
        self.spawn([BINARY, "run"], self.env)
        self.await_(lambda: self.has_logged("listening on"))
        return self

    def attempt(self, *arguments):
        done = subprocess.run(
            [BINARY, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
            check=False,
        )
        assert "panicked at" not in done.stderr
        return done

    def ok(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refused(self, *arguments, status=1):
        done = self.attempt(*arguments)
        assert done.returncode == status, f"{done.returncode}: {done.stderr}"
        return done.stderr

    def rows(self, *arguments):
        return [
            json.loads(line) for line in self.ok(*arguments, "--format", "jsonl").split("\n")[:-1]
        ]

    def catch_up(self):
        self.ok("run", "--until-caught-up")

    def count(self, counter):
        """Summed over the rows of `status`."""
        return sum(row.get(counter) or 0 for row in self.rows("status"))

    def last_words(self):
        """The log of a service that is about to end by itself."""

        def has_ended():
            assert not self.pid(), self.log.read_text()

        eventually(has_ended)
        return self.log.read_text()


def read(kafka, topics):
    """Every committed record that the topics hold now, each partition's in order."""
    settings = {
        "bootstrap.servers": kafka.address,
        "group.id": "test",
        "enable.partition.eof": True,
    }
    consumer = Consumer({**settings, "enable.auto.commit": False, "fetch.queue.backoff.ms": 5})
    waiting = {(topic, n) for topic in topics for n in range(len(kafka.leaders(topic)))}
    consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in waiting])
    records = []
    while waiting:
        record = consumer.poll(60)
        assert record is not None, f"no answer from {waiting}"
        if record.error():
            waiting.discard((record.topic(), record.partition()))
        else:
            records.append(record)
    consumer.close()
    return sorted(records, key=lambda record: (record.topic(), record.partition(), record.offset()))


def topics_of(producer):
    """The names that its patterns match."""
    names = producer.kafka.admin.list_topics(timeout=60).topics
    matches = lambda like, name: re.match(like, name) if like[0] == "^" else like == name
    return sorted(name for name in names if any(matches(like, name) for like in producer.topics))
