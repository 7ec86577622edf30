"""Times a cluster's failovers and handovers, for two sizes of state: cluster.py BINARY [KEYS]."""

import functools
import itertools
import json
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Producer
from live.cluster import Cluster, Node
from live.kafka import Kafka
from live.lake import Seaweed
from live.server import wait_for

RUNS = 3
RATE = 1000
SMALL = 10_000


class Source(threading.Thread):
    """Inserts rows at a steady rate."""

    def __init__(self, kafka: Kafka, topic: str, first: int) -> None:
        super().__init__(daemon=True)
        self.producer = Producer({"bootstrap.servers": kafka.address})
        self.topic, self.first, self.sent, self.is_over = topic, first, 0, False

    def run(self) -> None:
        began = time.monotonic()
        for number in itertools.takewhile(lambda _: not self.is_over, itertools.count()):
            time.sleep(max(0, began + number / RATE - time.monotonic()))
            source = {"connector": "mysql", "db": "db", "table": "t", "server_id": 1, "row": 0}
            source |= {"ts_ms": int(time.time() * 1000), "file": "binlog.000001", "pos": number}
            row = {"id": self.first + number, "name": "new"}
            event = {"before": None, "after": row, "source": source, "op": "c"}
            self.producer.produce(self.topic, json.dumps(event))
            self.producer.poll(0)
            self.sent = number + 1
        self.producer.flush()


def lose_disk(node: Node) -> None:
    node.kill()
    shutil.rmtree(node.folder / "zipper-data")


FAULTS: dict[str, Callable[[Node], None]] = {
    "`kill -9`": Node.kill,
    "`kill -9`, with its disk lost": lose_disk,
    "A clean stop": lambda node: node.signal(signal.SIGTERM),
}


def outage(cluster: Cluster, source: Source, fault: Callable[[Node], None]) -> float:
    """From the fault until another node has applied all that was sent in the second after it."""
    first = cluster.nodes[0]
    wait_for("two standbys", lambda: len(cluster.having("standby", first)) == 2, 900)
    time.sleep(3)
    [owner] = cluster.having("owner", first)
    other = next(it for it in cluster.nodes if it is not owner)
    began, wanted = time.monotonic(), source.sent + RATE
    fault(owner)

    def has_applied() -> bool:
        status = other.rows("status") or [{"records": 0}]
        is_replaced = any(it.get("role") == "owner" and it["node"] != owner.name for it in status)
        return is_replaced and int(status[0]["records"]) >= wanted

    wait_for("another owner", has_applied)
    seconds = time.monotonic() - began
    owner.stop()
    owner.start()
    wait_for("it to follow again", lambda: owner.has_logged("standing by"), 900)
    return seconds


def measure(folder: Path, binary: str, kafka: Kafka, seaweed: Seaweed, keys: int) -> list[str]:
    folder.mkdir()
    kafka.create(folder.name, 4)
    cluster = Cluster(folder, binary, kafka, seaweed, "tables.'db.t'.key = ['id']")
    source, first = Source(kafka, folder.name, keys), cluster.nodes[0]
    with (folder / "rows.csv").open("w") as rows:
        rows.write("id,name\n")
        rows.writelines(f"{id},user {id * 2654435761:x}\n" for id in range(keys))
    load = [binary, "load", "db.t", "rows.csv", "--key", "id", "--date", "2024-03-01", "--data-dir"]
    subprocess.run(
        [*load, str(first.folder / "zipper-data")], cwd=folder, check=True, capture_output=True
    )
    try:
        for node in cluster.nodes:
            node.start()
            wait_for("it to join", functools.partial(node.has_logged, "the owner in term"), 900)
        source.start()
        taken = [[outage(cluster, source, fault) for _ in range(RUNS)] for fault in FAULTS.values()]
        return [f"{statistics.median(it):.1f}, at most {max(it):.1f}" for it in taken]
    finally:
        source.is_over = True
        if source.is_alive():
            source.join()
        cluster.kill()


def main(binary: str, large: str = "10000000") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        kafka, seaweed = Kafka(folder), Seaweed(folder / "seaweed")
        try:
            seaweed.start()
            kafka.start()
            sizes, path = [SMALL, int(large)], str(Path(binary).resolve())
            columns = [measure(folder / f"keys-{it}", path, kafka, seaweed, it) for it in sizes]
        finally:
            seaweed.kill()
            kafka.stop()
    print(f"| Seconds | {sizes[0]:,} keys | {sizes[1]:,} keys |\n|---|--:|--:|")
    for cells in zip(FAULTS, *columns, strict=True):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
