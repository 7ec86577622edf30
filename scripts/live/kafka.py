"""Apache Kafka in KRaft mode. Each node is both a broker and a controller."""

import base64
import signal
import subprocess
import threading
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .server import HOST, Properties, Server, java, tool, wait_for, write_properties

# What deploy/producers asks of a topic.
LARGEST_MESSAGE = 32 << 20


def kafka_java(*arguments: object) -> list[str]:
    return java([tool("kafka") / "*"], "-Dorg.slf4j.simpleLogger.showDateTime=true", *arguments)


class Broker(Server):
    def start(self) -> None:
        options = (self.folder / "options").read_text().splitlines()
        self.spawn(kafka_java(*options, "kafka.Kafka", "server.properties"))

    def await_start(self) -> None:
        self.await_(lambda: self.has_logged("Kafka Server started"))


class Kafka:
    def __init__(self, folder: Path, size: int = 1) -> None:
        size = len(list(folder.glob("kafka-*"))) or size
        self.brokers = [Broker(folder / f"kafka-{n}") for n in range(1, size + 1)]
        self.address = ",".join(f"{HOST}:{broker.port()}" for broker in self.brokers)
        self._admin: AdminClient | None = None
        self._lock = threading.Lock()

    def format(
        self,
        listeners: Sequence[str] = (),
        settings: Properties | None = None,
        options: Sequence[str] = (),
        arguments: Sequence[str] = (),
    ) -> None:
        """Takes further listeners' names, settings, options of the JVM and of the storage tool."""
        cluster = base64.urlsafe_b64encode(b"z" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        copies = len(self.brokers)
        voters = [f"{n}@{HOST}:{it.port('CONTROLLER')}" for n, it in enumerate(self.brokers, 1)]
        for node, broker in enumerate(self.brokers, 1):
            public = [f"PLAINTEXT://{HOST}:{broker.port()}"]
            public += [f"{name}://{HOST}:{broker.port(name)}" for name in listeners]
            base = {
                "process.roles": "broker,controller",
                "node.id": node,
                "listeners": ",".join(
                    [*public, f"CONTROLLER://{HOST}:{broker.port('CONTROLLER')}"]
                ),
                "advertised.listeners": ",".join(public),
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(voters),
                "log.dirs": broker.folder / "data",
                "default.replication.factor": copies,
                "min.insync.replicas": copies // 2 + 1,
                "offsets.topic.replication.factor": copies,
                "offsets.topic.num.partitions": 1,
                "transaction.state.log.replication.factor": copies,
                "transaction.state.log.min.isr": copies // 2 + 1,
                "transaction.state.log.num.partitions": 1,
                # So that retention and compaction can be seen within seconds.
                "log.initial.task.delay.ms": 1000,
                "log.retention.check.interval.ms": 1000,
                "log.cleaner.backoff.ms": 1000,
                "log.cleaner.dedupe.buffer.size": 8 << 20,
            }
            file = write_properties(
                broker.folder / "server.properties", {**base, **(settings or {})}
            )
            (broker.folder / "options").write_text("\n".join(options))
            storage = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", file, *arguments]
            subprocess.run(kafka_java(*storage), check=True, capture_output=True)

    def start(self) -> None:
        if not (self.brokers[0].folder / "data").exists():
            self.format()
        self._each(Broker.start, Broker.await_start)

    def stop(self) -> None:
        self._admin = None
        # Together, as the last of them would otherwise wait for a controller that has gone.
        self._each(lambda broker: broker.signal(signal.SIGTERM), Broker.stop)

    def _each(self, *steps: Callable[[Broker], None]) -> None:
        for step in steps:
            for broker in self.brokers:
                step(broker)

    @property
    def admin(self) -> AdminClient:
        # A second client would replace the first, and cancel its requests.
        with self._lock:
            if self._admin is None:
                self._admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
            return self._admin

    def leaders(self, topic: str) -> list[int]:
        """For each partition. Empty if there is no such topic."""
        found = self.admin.list_topics(timeout=60).topics.get(topic)
        return [part.leader for _, part in sorted(found.partitions.items())] if found else []

    def create(self, topic: str, partitions: int = 1, config: Properties | None = None) -> None:
        settings = {name: str(value) for name, value in (config or {}).items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=settings)])[topic].result(60)
        wait_for(f"the leaders of {topic}", lambda: min(self.leaders(topic), default=-1) > 0)

    def delete(self, topic: str) -> None:
        self.admin.delete_topics([topic])[topic].result(60)
