"""A cluster's costs and failovers: cluster.py BINARY EVENTS [KEYS]. EVENTS has the reference workload."""

import functools
import itertools
import json
import os
import re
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
from typing import NamedTuple

from backlog import publish
from confluent_kafka import Producer
from live.cluster import Cluster, Node
from live.kafka import Kafka
from live.lake import Seaweed
from live.server import wait_for

RUNS = int(os.environ.get("ZIPPER_BENCH_RUNS", "3"))
SHARDS = 8
PARTITIONS = 28
LIVE_PARTITIONS = 5
RATE = 1000
SMALL = 10_000

Servers = tuple[Kafka, Seaweed]


def form(cluster: Cluster) -> None:
    for node in cluster.nodes:
        node.start()
        wait_for("it to join", functools.partial(node.has_logged, "the owner in term"), 900)
    wait_for("even shards", lambda: cluster.is_even(cluster.nodes[0], SHARDS), 900)


class Cost(NamedTuple):
    cpu_seconds: float
    # On a virtual machine, the kernel's time includes the host's for memory that is first touched.
    user_seconds: float
    megabytes: float


def cpu_seconds(node: Node) -> tuple[float, float]:
    fields = Path(f"/proc/{node.pid()}/stat").read_text().rpartition(")")[2].split()
    user, kernel = (int(it) / os.sysconf("SC_CLK_TCK") for it in fields[11:13])
    return user + kernel, user


def megabytes(node: Node) -> float:
    files = (it for it in (node.folder / "zipper-data").rglob("*") if it.is_file())
    return sum(it.stat().st_size for it in files) / 1e6


def work_off(nodes: list[Node], count: int) -> tuple[list[Cost], str]:
    """Each node's CPU from its start until all is in the backup, its disk then, and what `verify` counts."""
    for node in nodes:
        node.start()

    def is_done() -> bool:
        time.sleep(0.8)
        service, *rest = nodes[0].rows("status") or [{}]
        is_copied = (service.get("records"), service.get("backup_frames_behind")) == (count, 0)
        return is_copied and not any(it.get("frames_behind") for it in rest)

    wait_for("the backlog", is_done, 900)
    cpu = [cpu_seconds(it) for it in nodes]
    # For them to let go of the deltas that the backup has.
    time.sleep(12 if len(nodes) > 1 else 0)
    return [Cost(*its, megabytes(node)) for its, node in zip(cpu, nodes, strict=True)], nodes[
        0
    ].attempt("verify").stdout


def share(folder: Path, binary: str, servers: Servers, events: Path) -> None:
    """Four nodes beside one, each with a backup, on a backlog of the reference workload."""
    kafka, taken = servers[0], []
    settings = f"cluster.shards = {SHARDS}\nbackup.upload_every = '5s'"
    clusters = [
        Cluster(folder / f"run-{it}", binary, servers, settings, 4, False) for it in range(RUNS)
    ]
    kafka.create("reference", PARTITIONS)
    try:
        for cluster in clusters:
            for file in cluster.folder.glob("*/zipper.toml"):
                file.write_text(
                    re.sub("kafka.topics.*", "kafka.topics = ['reference']", file.read_text())
                )
            form(cluster)
            for node in reversed(cluster.nodes):
                node.stop()
        count = publish(kafka, "reference", events)
        for cluster in clusters:
            alone = Node(cluster, 4, False)
            own = re.sub(
                r".*cluster\..*", "", (cluster.nodes[0].folder / "zipper.toml").read_text()
            )
            (alone.folder / "zipper.toml").write_text(own.replace("backups/", "backups/alone-"))
            try:
                [one], expected = work_off([alone], count)
            finally:
                alone.kill()
            four, found = work_off(cluster.nodes, count)
            cluster.kill()
            if found != expected or not found:
                raise SystemExit(f"the cluster's history is {found}, and one node's is {expected}")
            print(f"Alone: {one}. Four: {four}", file=sys.stderr)
            taken.append([(own, max(its), sum(its)) for own, *its in zip(one, *four, strict=True)])
    finally:
        for cluster in clusters:
            cluster.kill()
    print("\n| | One node | The busiest of four | Ratio | All four |\n|---|--:|--:|--:|--:|")
    for name, *runs in zip(["CPU seconds", "Outside the kernel", "Disk, MB"], *taken, strict=True):
        own, most, total = (statistics.median(it) for it in zip(*runs, strict=True))
        print(f"| {name} | {own:.1f} | {most:.1f} | {most / own:.2f} | {total:.1f} |")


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
            self.producer.produce(self.topic, json.dumps(event), partition=number % LIVE_PARTITIONS)
            self.producer.poll(0)
            self.sent = number + 1
        self.producer.flush()


def lose_disk(node: Node) -> None:
    node.kill()
    shutil.rmtree(node.folder / "zipper-data")


# Each with the role of the node that it strikes.
FAULTS: dict[str, tuple[str, Callable[[Node], None]]] = {
    "`kill -9` of the owner": ("owner", Node.kill),
    "The same, with its disk lost": ("owner", lose_disk),
    "A clean stop of the owner": ("owner", lambda node: node.signal(signal.SIGTERM)),
    "`kill -9` of a standby": ("standby", Node.kill),
    "A clean stop of a standby": ("standby", lambda node: node.signal(signal.SIGTERM)),
}


def outage(cluster: Cluster, source: Source, role: str, fault: Callable[[Node], None]) -> float:
    """From the fault until what was sent a second after it can be read from the others."""
    first = cluster.nodes[0]
    wait_for("even shards", lambda: cluster.is_even(first, SHARDS), 900)
    time.sleep(2)
    victim = cluster.having(role, first)[0]
    other = next(it for it in cluster.nodes if it is not victim)
    began, wanted = time.monotonic(), source.sent + RATE
    fault(victim)

    # One in each partition.
    awaited = [source.first + wanted - it for it in range(LIVE_PARTITIONS)]

    def has_applied() -> bool:
        roles = {it["node"]: it["role"] for it in other.rows("status") or [] if "role" in it}
        if not roles or roles.get(victim.name, "silent") != "silent":
            return False
        awaited[:] = itertools.dropwhile(
            lambda id: other.rows("query", "db.t", "--key", id), awaited
        )
        return not awaited

    wait_for("the others", has_applied)
    seconds = time.monotonic() - began
    victim.stop()
    victim.start()
    wait_for("it to follow again", lambda: victim.has_logged("standing by"), 900)
    return seconds


def fail_over(folder: Path, binary: str, servers: Servers, keys: int) -> list[float]:
    folder.mkdir()
    servers[0].create(folder.name, LIVE_PARTITIONS)
    settings = f"cluster.shards = {SHARDS}\ntables.'db.t'.key = ['id']"
    cluster = Cluster(folder, binary, servers, settings, 3, False)
    source, first = Source(servers[0], folder.name, keys), cluster.nodes[0]
    with (folder / "rows.csv").open("w") as rows:
        rows.write("id,name\n")
        rows.writelines(f"{id},user {id * 2654435761:x}\n" for id in range(keys))
    load = [binary, "load", "db.t", "rows.csv", "--key", "id", "--date", "2024-03-01", "--data-dir"]
    subprocess.run(
        [*load, str(first.folder / "zipper-data")], cwd=folder, check=True, capture_output=True
    )
    try:
        form(cluster)
        source.start()
        return [max(outage(cluster, source, *it) for _ in range(RUNS)) for it in FAULTS.values()]
    finally:
        source.is_over = True
        if source.is_alive():
            source.join()
        cluster.kill()


def main(binary: str, events: str, large: str = "10000000") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch), str(Path(binary).resolve())
        servers = kafka, seaweed = Kafka(folder), Seaweed(folder / "seaweed")
        try:
            seaweed.start()
            kafka.start()
            share(folder, path, servers, Path(events))
            sizes = [SMALL, int(large)]
            columns = [fail_over(folder / f"keys-{it}", path, servers, it) for it in sizes]
        finally:
            seaweed.kill()
            kafka.stop()
    print(f"\n| Seconds | {sizes[0]:,} keys | {sizes[1]:,} keys |\n|---|--:|--:|")
    for name, *seconds in zip(FAULTS, *columns, strict=True):
        print(f"| {name} | {' | '.join(f'{it:.1f}' for it in seconds)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
