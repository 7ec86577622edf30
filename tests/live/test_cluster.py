"""Three nodes under kills, pauses, partitions, joins and operations give what one node gives."""

import contextlib
import json
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
import trustme
from confluent_kafka import OFFSET_END, Producer, TopicPartition
from live.cluster import Cluster
from live.kafka import Kafka
from live.lake import Seaweed
from live.server import HOST, StackError, wait_for
from rig import BINARY, Zipper, eventually, read

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")

HISTORY = "history.grain = 'change'\ntables.'db.t'.key = ['id']\ntables.'db.child'.key = ['id']\n"
CREATES = {
    "t": "CREATE TABLE t (id INT PRIMARY KEY, v INT)",
    "child": "CREATE TABLE child (id INT PRIMARY KEY, v INT, "
    "FOREIGN KEY (v) REFERENCES t (id) ON DELETE CASCADE ON UPDATE CASCADE)",
}
BUSY = "backup.upload_every = '2s'\nbackup.checkpoint_every = '5s'\nbackup.retain = '20s'\n"
FAULTS = ["kill", "lose disk", "stop", "pause", "kafka", "store", "kafka store nodes"]
START = datetime(2024, 3, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    kafka, seaweed = Kafka(folder), Seaweed(folder / "seaweed")
    try:
        seaweed.start()
        kafka.start()
        yield kafka, seaweed
    finally:
        seaweed.kill()
        kafka.stop()


class Trial:
    """A cluster, and one node that is given the same changes and operations from files."""

    def __init__(self, folder, servers, seed, shards, settings=""):
        self.random, self.topic, self.rows, self.sent = random.Random(seed), folder.name, {}, []
        self.out, self.given, self.operations = folder / "warehouse", 0, 0
        self.shards, self.added = shards, {}
        settings += f"\ncluster.shards = {shards}\ncluster.replace_after = '8s'"
        folder.mkdir()
        export = f"export = {{ url = '{self.out}', every = '2s' }}\n"
        export += f"changelog.topic = '{self.topic}-versions'\n"
        self.cluster = Cluster(folder, BINARY, servers, HISTORY + BUSY + export + settings)
        self.single = Zipper.without_kafka(folder, HISTORY)
        self.kafka = servers[0]
        self.kafka.create(self.topic, 3)
        self.kafka.create(f"{self.topic}-versions", 2, {"cleanup.policy": "compact"})
        self.producer = Producer({"bootstrap.servers": servers[0].address})

    def moment(self, number):
        return START + timedelta(minutes=10 * number)

    def send(self, table, id, message, headers=None):
        source = {"connector": "mysql", "db": "db", "table": table, "server_id": 1, "row": 0}
        source |= {
            "ts_ms": int(self.moment(len(self.sent)).timestamp() * 1000),
            "file": "binlog.000001",
            "pos": 4 + len(self.sent),
        }
        value, key = json.dumps({**message, "source": source}), json.dumps({"id": id})
        self.producer.produce(self.topic, value, key, headers=headers)
        # As kcat dumps it, since a change of key is told by its headers.
        parts = [it for pair in (headers or {}).items() for it in pair]
        dumped = {"topic": self.topic, "partition": 0, "offset": len(self.sent), "headers": parts}
        self.sent.append(json.dumps({**dumped, "key": key, "payload": value}))

    def change(self, table, before, after, headers=None):
        op = "c" if not before else "u" if after else "d"
        self.send(
            table, (after or before)["id"], {"before": before, "after": after, "op": op}, headers
        )

    def alter(self, table, statement):
        self.send(table, None, {"databaseName": "db", "ddl": statement})

    def write(self, count):
        """Rows come, change, move to another key and go, with children that MySQL changes unlogged."""
        for table, statement in [] if self.sent else CREATES.items():
            self.alter(table, statement)
        for _ in range(count):
            id, number, luck = self.random.randrange(60), len(self.sent), self.random.random()
            before = self.rows.get(id) and {**self.added, **self.rows[id]}
            if not before or luck < 0.7:
                self.rows[id] = {**self.added, "id": id, "v": number}
                self.change("t", before, self.rows[id])
            elif luck < 0.78:
                self.change("t", {**before, **self.rows.pop(id)}, None)
            elif luck < 0.82:
                del self.rows[id]
                moved = self.rows[100 + number] = {**before, "id": 100 + number}
                self.change(
                    "t", before, None, {"__debezium.newkey": json.dumps({"id": moved["id"]})}
                )
                self.change("t", None, moved, {"__debezium.oldkey": json.dumps({"id": id})})
            elif luck < 0.83:
                self.added[f"c{number}"] = 7
                self.alter("t", f"ALTER TABLE t ADD COLUMN c{number} INT DEFAULT 7")
            elif luck < 0.84:
                self.alter("child", "TRUNCATE TABLE child")
            else:
                self.change("child", None, {"id": number, "v": id})
        self.producer.flush()

    def settle(self, asked):
        """Until the cluster has read each record, exactly once."""

        def has_all():
            assert (asked.rows("status") or [{}])[0].get("records") == len(self.sent)

        eventually(has_all, 180)
        if self.given < len(self.sent):
            (self.single.folder / "events").write_text("\n".join(self.sent[self.given :]))
            self.single.ok("ingest", "events")
            self.given = len(self.sent)

    def read(self, asked, *command):
        def succeeds():
            rows = asked.rows(*command)
            assert rows is not None, asked.attempt(*command).stderr
            return rows

        return eventually(succeeds, 180)

    def operate(self, asked, *command):
        """It is typed again until the log shows that it has taken effect."""
        self.operations += 1

        def has_taken_effect():
            done = asked.attempt(*command, "--yes", "--reason", f"#{self.operations}#")
            logged = json.dumps(self.read(asked, "log")).count(f"#{self.operations}#")
            assert logged == 1, done.stderr

        eventually(has_taken_effect, 180)
        self.single.ok(*command, "--yes")

    def check(self, asked):
        self.settle(asked)
        assert self.read(asked, "query", "db.t") == self.single.rows("query", "db.t")

        def has_cascaded():
            assert self.read(asked, "query", "db.child") == self.single.rows("query", "db.child")

        eventually(has_cascaded)

    def some_operation(self, asked):
        first = self.random.randrange(len(self.sent) - 10)
        since, until = (self.moment(it).isoformat() for it in (first, first + 9))
        kind = self.random.choice(["rewind", "revert", "erase"])
        if kind == "rewind":
            self.operate(asked, "rewind", "db.t", "--to", since)
            return self.random.choice([["undo"], ["resume", "db.t"]])
        if kind == "erase":
            self.operate(asked, "erase", "db.t", "--key", self.random.choice(list(self.rows)))
        elif not self.single.attempt(
            "revert", "db.t", "--from", since, "--to", until, "--dry-run"
        ).returncode:
            self.operate(asked, "revert", "db.t", "--from", since, "--to", until)
        return None

    def harm(self, node, fault):
        """Returns what mends it."""
        if fault == "pause":
            node.signal(signal.SIGSTOP)
            return lambda: node.signal(signal.SIGCONT)
        if fault in ("kill", "lose disk", "stop"):
            node.stop() if fault == "stop" else node.kill()
            if fault == "lose disk":
                shutil.rmtree(node.folder / "zipper-data")
            return node.start
        node.cut.update(fault.split())
        return node.cut.clear

    def await_whole(self):
        """Returns the owner, once the two others stand by."""

        def is_whole():
            for node in self.cluster.nodes:
                assert node.pid(), node.log.read_text()
            asked = self.cluster.nodes[0]
            assert len(self.cluster.having("standby", asked)) == 2
            owners = self.cluster.having("owner", asked)
            assert owners
            assert self.cluster.is_even(asked, self.shards)
            return owners[0]

        return eventually(is_whole, 180)

    def round(self, fault):
        owner, nodes = self.await_whole(), self.cluster.nodes
        victim = owner if self.random.random() < 0.6 else self.random.choice(nodes)
        asked = self.random.choice([it for it in nodes if it is not victim])
        self.settle(asked)
        with ThreadPoolExecutor(1) as beside:
            # The fault comes in the middle of changes, or of an operation.
            is_writing, delay = self.random.random() < 0.6, self.random.random()
            if is_writing:
                busy = beside.submit(
                    lambda: [(self.write(10), time.sleep(0.1)) for _ in range(15)] and None
                )
            else:
                busy = beside.submit(self.some_operation, asked)
            time.sleep(delay)
            mend = self.harm(victim, fault)
            ending = busy.result()
        if self.random.random() < 0.7:
            self.write(50)
            self.check(asked)
        mend()
        if ending:
            self.settle(asked)
            self.operate(asked, *ending)
        self.write(20)
        self.check(victim)

    def finish(self):
        """Each node's own files, the export and the changelog have the same history."""
        expected = self.single.rows("query", "db.t")
        self.await_whole()

        def is_exported():
            latest = (self.out / "db.t/_LATEST").read_text().strip().removeprefix("file://")
            # The default connection refuses a second thread.
            with duckdb.connect() as db:
                rows = db.sql(f"SELECT id, v FROM '{latest}/*/*.parquet' ORDER BY ALL").fetchall()
            assert rows == sorted((it["id"], it["v"]) for it in expected)

        def is_followed():
            status = self.read(self.cluster.nodes[0], "status")
            assert [it["frames_behind"] for it in status if it["type"] == "node"] == [0] * 3
            assert not any(it["type"] == "unfinished" for it in status)
            assert status[0]["backup_frames_behind"] == 0

        def is_sent():
            last = {it.key(): it.value() for it in read(self.kafka, [f"{self.topic}-versions"])}
            rows = [json.loads(it) for it in last.values() if it]
            rows = [it for it in rows if it["_table"] == "db.t"]
            assert sorted((it["id"], it["v"], it["valid_to"] or "") for it in rows) == sorted(
                (it["id"], it["v"], it["valid_to"] or "") for it in expected
            )

        eventually(is_exported)
        eventually(is_sent)
        eventually(is_followed)
        counts = ["table", "changes", "repeats", "lost_events"]
        ours, theirs = self.read(self.cluster.nodes[0], "status"), self.single.rows("status")
        assert [[it[name] for name in counts] for it in ours if it["type"] == "table"] == [
            [it[name] for name in counts] for it in theirs if it["type"] == "table"
        ]
        self.read(self.cluster.nodes[0], "verify", "--deep")
        self.cluster.kill()
        for node in self.cluster.nodes:
            assert "panicked" not in node.log.read_text()
        places = [node.folder / "zipper-data" for node in self.cluster.nodes]
        if self.shards > 1:
            assert "only a part" in self.single.refused("query", "db.t", "--data-dir", places[0])
            places, self.single.env = ["restored"], self.cluster.seaweed.environment
            self.single.ok("restore", "--from", f"s3://backups/{self.topic}", "--data-dir", *places)
        for place in places:
            own = ["--data-dir", place]
            assert self.single.rows("query", "db.t", *own) == expected
            self.single.ok("verify", "--deep", *own)


def live(folder, servers, seed, rounds):
    """One seed in five has a single shard."""
    trial = Trial(folder / f"seed-{seed}-{rounds}", servers, seed, 1 if seed % 5 == 0 else 6)
    try:
        trial.write(200)
        for node in trial.cluster.nodes:
            node.start()
        for fault in trial.random.sample(FAULTS, rounds):
            print(f"seed {seed}: {fault}")
            trial.round(fault)
        trial.finish()
    except AssertionError as error:
        raise AssertionError(f"seed {seed}: {error}") from error
    finally:
        trial.cluster.kill()
    shutil.rmtree(trial.cluster.folder)


@pytest.mark.short
def test_a_short_life(servers, tmp_path, request):
    live(tmp_path, servers, request.config.getoption("--seed"), 2)


def test_lives(servers, tmp_path, request):
    first, count = (request.config.getoption(it) for it in ("--seed", "--lives"))
    # They mostly wait for Kafka to miss a member.
    with ThreadPoolExecutor(8) as pool:
        lives = [
            pool.submit(live, tmp_path, servers, seed, 5) for seed in range(first, first + count)
        ]
    failures = [it.exception() for it in lives if it.exception()]
    if failures:
        raise ExceptionGroup(f"{len(failures)} of {count} lives failed", failures)


def test_a_directory_becomes_a_cluster_with_tls(servers, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(tmp_path / "node.pem")
    files = f"cert_file = '{tmp_path}/node.pem', key_file = '{tmp_path}/node.pem', ca_file = '{tmp_path}/ca.pem'"
    trial = Trial(tmp_path / "grown", servers, 1, 6, f"cluster.tls = {{ {files} }}")
    first, *others = trial.cluster.nodes
    try:
        (tmp_path / "old.csv").write_text("id,v\n1,one\n")
        load = ["load", "db.old", tmp_path / "old.csv", "--key", "id", "--date", "2024-01-01"]
        trial.single.ok(*load, "--data-dir", first.folder / "zipper-data")
        first.start()
        first.await_(lambda: first.has_logged("is the owner"))
        for node in others:
            node.start()
        assert trial.await_whole() is first
        first.stop()
        assert [it["v"] for it in trial.read(others[0], "query", "db.old")] == ["one"]
        assert "not running" in first.attempt("status").stderr

        shutil.rmtree(first.folder / "zipper-data")
        trial.single.ok(*load, "--data-dir", first.folder / "zipper-data")
        with contextlib.suppress(StackError):
            first.start()
        wait_for("the stranger to end", lambda: not first.pid())
        assert "another history" in first.log.read_text()
    finally:
        trial.cluster.kill()


def test_a_standby_that_is_stopped_leaves_the_group(servers, tmp_path):
    """Otherwise the next handover waits until Kafka misses it."""
    trial = Trial(tmp_path / "leaving", servers, 1, 6)

    def members():
        [group] = trial.kafka.admin.describe_consumer_groups(["zipper-cluster-leaving"]).values()
        return len(group.result().members)

    try:
        for node in trial.cluster.nodes:
            node.start()
        owner = trial.await_whole()
        wait_for("all to join", lambda: members() == 3)
        time.sleep(2)
        next(it for it in trial.cluster.nodes if it is not owner).stop()
        assert members() == 2
    finally:
        trial.cluster.kill()


def test_a_topic_whose_start_has_expired_is_no_gap(servers, tmp_path):
    trial = Trial(tmp_path / "expired", servers, 1, 6)
    try:
        trial.write(30)
        ends = [TopicPartition(trial.topic, it, OFFSET_END) for it in range(3)]
        for deleting in trial.kafka.admin.delete_records(ends).values():
            deleting.result()
        trial.sent, trial.rows = [], {}
        for node in trial.cluster.nodes:
            node.start()
        owner = trial.await_whole()
        for _ in range(2):
            trial.write(100)
            trial.check(owner)
            time.sleep(6)
        assert not any(node.has_logged("accept-gap") for node in trial.cluster.nodes)
    finally:
        trial.cluster.kill()


def test_a_gap_is_accepted_in_a_running_cluster(servers, tmp_path):
    trial = Trial(tmp_path / "gap", servers, 1, 6)
    nodes = trial.cluster.nodes
    try:
        trial.write(30)
        for node in nodes:
            node.start()
        trial.settle(trial.await_whole())
        for node in nodes:
            node.stop()
        read_before = len(trial.sent)
        trial.write(30)
        ends = [TopicPartition(trial.topic, it, OFFSET_END) for it in range(3)]
        for deleting in trial.kafka.admin.delete_records(ends).values():
            deleting.result()
        lost = len(trial.sent) - read_before
        trial.write(5)
        for node in nodes:
            node.start()
        wait_for(
            "the gap", lambda: "accept-gap" in (trial.read(node, "status")[0]["problem"] or "")
        )
        trial.read(node, "accept-gap", "--topic", trial.topic)
        wait_for(
            "the rest", lambda: trial.read(node, "status")[0]["records"] == len(trial.sent) - lost
        )
    finally:
        trial.cluster.kill()
