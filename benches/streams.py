"""zipper beside Kafka Streams, on a real broker: streams.py BINARY EVENTS.

EVENTS has the reference workload.
"""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import duckdb
import peers
from backlog import fast_kafka, publish
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from live.kafka import Kafka
from live.server import HOST, PROJECT, tool

RUNS = int(os.environ.get("ZIPPER_BENCH_RUNS", "3"))
TOPIC = "reference"
# One for each of Streams' threads.
PARTITIONS = len(os.sched_getaffinity(0))
JVM = [
    # The collector for throughput, on a heap that never has to grow.
    *("-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-XX:+UseTransparentHugePages"),
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
]


class Taken(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def run_zipper(binary: Path, kafka: Kafka) -> Taken:
    shutil.rmtree("zipper-data", ignore_errors=True)
    options = ["--brokers", kafka.address, "--topic", TOPIC, "--listen", f"{HOST}:0"]
    with Path("zipper.log").open("w") as log:
        began = time.perf_counter()
        child = subprocess.Popen(
            [binary, "run", *options, "--until-caught-up"], stdout=log, stderr=log
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
    if child.returncode:
        sys.exit(f"zipper failed:\n{Path('zipper.log').read_text()}")
    return Taken(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@contextlib.contextmanager
def reader(kafka: Kafka) -> Iterator[Consumer]:
    settings = {"isolation.level": "read_committed", "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "reader", **settings})
    with contextlib.closing(consumer):
        yield consumer


class Streams:
    """One JVM for all the runs, so that only the first pays for compiling."""

    def __init__(self, kafka: Kafka) -> None:
        with reader(kafka) as consumer:
            parts = (TopicPartition(TOPIC, it) for it in range(PARTITIONS))
            ends = [str(consumer.get_watermark_offsets(it)[1]) for it in parts]
        jars = f"{tool('streams')}/*"
        source = PROJECT / "benches/Streams.java"
        subprocess.run(["javac", "-d", "classes", "-cp", jars, source], check=True)
        self.kafka, self.output, self.runs = kafka, "", 0
        self.jvm = subprocess.Popen(
            ["java", *JVM, "-cp", f"classes:{jars}", "Streams", kafka.address, TOPIC, *ends],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self) -> Taken:
        if self.output:
            self.kafka.delete(self.output)
        self.runs += 1
        self.output = f"history-{self.runs}"
        self.kafka.create(self.output, PARTITIONS, {"cleanup.policy": "compact"})
        process = Path(f"/proc/{self.jvm.pid}")
        (process / "clear_refs").write_text("5")  # Resets the peak.
        assert self.jvm.stdin and self.jvm.stdout
        print(self.output, file=self.jvm.stdin, flush=True)
        answer = self.jvm.stdout.readline() or sys.exit("Streams failed; the cause is above")
        seconds, cpu_seconds = map(float, answer.split())
        [peak] = re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
        self.kafka.delete(f"{self.output}-open-changelog")
        shutil.rmtree(self.output)
        return Taken(seconds, cpu_seconds, int(peak) / 1024)

    def close(self) -> None:
        self.jvm.kill()
        self.jvm.wait()


def compacted(kafka: Kafka, topic: str) -> dict[bytes, bytes | None]:
    """Each key's last committed value."""
    latest, unread = {}, set(range(PARTITIONS))
    with reader(kafka) as consumer:
        consumer.assign([TopicPartition(topic, it, 0) for it in unread])
        while unread:
            for message in consumer.consume(10_000, 1):
                if not (error := message.error()):
                    latest[message.key() or b""] = message.value()
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread -= {message.partition()}
                else:
                    raise KafkaException(error)
    return latest


def check(binary: Path, kafka: Kafka, topic: str) -> None:
    """Fails unless the topic, laid out as Streams.java describes, has exactly zipper's history."""
    with Path("zipper.csv").open("w") as ours:
        subprocess.run([binary, "query", "shop.users", "--format", "csv"], stdout=ours, check=True)
    with Path("streams.csv").open("wb") as theirs:
        theirs.writelines(
            b"%s%d,%d\n" % (value[4:], int.from_bytes(key[-4:]), int.from_bytes(value[:4]))
            for key, value in compacted(kafka, topic).items()
            if value
        )
    types = peers.TYPES | {"start_day": "INTEGER", "end_day": "INTEGER"}
    history = f"""
        CREATE VIEW history AS
        SELECT {peers.COLUMNS}, DATE '1970-01-01' + start_day, DATE '1970-01-01' + end_day
        FROM read_csv('streams.csv', header = false, columns = {types})
    """
    with duckdb.connect("streams.db") as db:
        db.execute(history)
    peers.check("streams.db")


def compare(binary: Path, kafka: Kafka) -> list[Taken]:
    """The medians of zipper and of Streams."""
    ours, theirs = [], []
    with contextlib.closing(Streams(kafka)) as streams:
        print(f"Streams, warming up: {streams.run()}", file=sys.stderr)
        for _ in range(RUNS):
            os.sync()  # Or one side would pay for what the other left unwritten.
            ours.append(run_zipper(binary, kafka))
            os.sync()
            theirs.append(streams.run())
            print(f"zipper: {ours[-1]}. Streams: {theirs[-1]}", file=sys.stderr)
    check(binary, kafka, streams.output)
    return [Taken(*map(statistics.median, zip(*runs, strict=True))) for runs in (ours, theirs)]


def main(binary: str, events: str) -> None:
    path, workload = Path(binary).resolve(), Path(events).resolve()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        fast_kafka(Path(scratch)) as kafka,
    ):
        kafka.create(TOPIC, PARTITIONS)
        publish(kafka, TOPIC, workload)
        ours, theirs = compare(path, kafka)
    print("\n| | zipper | Kafka Streams | Ratio |\n|---|--:|--:|--:|")
    rows = zip(["Seconds", "CPU seconds", "Peak MiB"], [2, 1, 0], ours, theirs, strict=True)
    for name, digits, own, other in rows:
        print(f"| {name} | {own:.{digits}f} | {other:.{digits}f} | {other / own:.2f}× |")


if __name__ == "__main__":
    main(*sys.argv[1:])
