"""What a metastore shows between any two of zipper's calls, and after any one of them is lost."""

import contextlib
import itertools
import json
import shutil
import socket
import threading

import duckdb
import pytest
from hive_metastore import ThriftHiveMetastore
from hive_metastore.ttypes import GetTableRequest, NoSuchObjectException, ShowLocksRequest
from live.hive import Metastore
from live.security import REALM, Kdc
from live.server import HOST
from pyiceberg.table import StaticTable
from rig import Zipper
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport


@pytest.fixture(scope="module", params=[2, 3, 4])
def metastore(request, tmp_path_factory):
    metastore = Metastore(tmp_path_factory.mktemp("metastore"), request.param)
    try:
        metastore.start()
        transport = TTransport.TBufferedTransport(TSocket.TSocket(HOST, metastore.port()))
        transport.open()
        metastore.client = ThriftHiveMetastore.Client(TBinaryProtocol(transport))
        yield metastore
    finally:
        metastore.kill()


class Relay:
    """Calls `watch` after each answer. From the call numbered `lost` on, none is passed back."""

    def __init__(self, port):
        self.port, self.listener = port, socket.create_server((HOST, 0))
        self.url = f"thrift://{HOST}:{self.listener.getsockname()[1]}"
        self.calls, self.lost, self.watch = 0, None, lambda: None
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            threading.Thread(
                target=self.serve, args=self.listener.accept()[:1], daemon=True
            ).start()

    def serve(self, client):
        with client, socket.create_connection((HOST, self.port)) as server:
            while (self.lost is None or self.calls < self.lost) and (request := message(client)):
                server.sendall(request)
                answer = message(server)
                self.calls += 1
                self.watch()
                if self.calls != self.lost:
                    client.sendall(answer)


def message(connection):
    """One whole Thrift message, or nothing if the other side has hung up."""
    received = b""
    while more := connection.recv(1 << 20):
        received += more
        protocol = TBinaryProtocol(TTransport.TMemoryBuffer(received))
        with contextlib.suppress(EOFError):
            protocol.readMessageBegin()
            protocol.skip(12)
            return received
    return b""


def load(zipper, day, **values):
    rows = [{"id": 1, **values}, {"id": 2, **dict.fromkeys(values, "same")}]
    (zipper.folder / "day.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))
    zipper.ok("load", "db.t", "day.jsonl", "--key", "id", "--date", f"2024-03-{day:02}")


def printed(zipper):
    return sorted(json.dumps(it) for it in zipper.rows("query", "db.t"))


def shown(metastore, name):
    """As an engine finds the files and their columns. `None` if there is no such table."""
    try:
        table = metastore.client.get_table_req(GetTableRequest("dw", name)).table
    except NoSuchObjectException:
        return None
    if location := table.parameters.get("metadata_location"):
        rows = StaticTable.from_metadata(location).scan().to_arrow().to_pylist()
        return sorted(json.dumps(it, default=str) for it in rows)
    rows = []
    for partition in metastore.client.get_partitions("dw", name, -1):
        files = f"{partition.sd.location.removeprefix('file:')}/*.parquet"
        if duckdb.sql(f"FROM glob('{files}')").fetchall():
            for row in duckdb.sql(f"FROM '{files}'").to_arrow_table().to_pylist():
                values = {it.name: row.get(it.name) for it in table.sd.cols}
                rows.append({**values, "end_date": partition.values[0]})
    return sorted(json.dumps(it, default=str) for it in rows)


@pytest.mark.parametrize("kind", ["parquet", "iceberg"])
def test_no_call_leaves_half_an_export(metastore, kind, tmp_path):
    relay = Relay(metastore.port())
    config = f"""[export]
        catalog = 'thrift://{HOST}:{metastore.port("closed")},{relay.url}'
        catalog_table = 'dw.{kind}'
        catalog_options.lock = {json.dumps(metastore.release < 4)}"""
    zipper = Zipper.without_kafka(tmp_path, config)
    export = ["export", "db.t", "--out", "out", "--register", "--file-format", kind]
    day, seen = itertools.count(1), []
    relay.watch = lambda: seen.append(shown(metastore, kind))

    def step(lost=None):
        before, after = shown(metastore, kind), printed(zipper)
        seen.clear()
        relay.calls, relay.lost = 0, lost
        is_done = zipper.attempt(*export).returncode == 0
        relay.lost = None
        if not is_done:
            assert lost
            zipper.ok(*export)
        assert shown(metastore, kind) == after
        # A new Iceberg table is empty until its first commit.
        assert all(it in (before, after, None) or (it, before) == ([], None) for it in seen)
        return is_done

    for _ in range(3):
        load(zipper, next(day), v=f"day {day}")
        step()
    for lost in itertools.count(1):
        # Partitions come and go in turn.
        zipper.ok(*(["rewind", "db.t", "--to", "2024-03-01"] if lost % 2 else ["undo"]), "--yes")
        is_done = step(lost)
        assert None not in seen
        if is_done and relay.calls < lost and lost % 2 == 0:
            break
    assert lost >= 6
    for lost in range(5, 16, 2):
        load(zipper, next(day), **{f"v{it}": "new" for it in range(lost)})
        step(lost)
    if metastore.release < 4:
        assert not metastore.client.show_locks(ShowLocksRequest()).locks

    other = "iceberg" if kind == "parquet" else "parquet"
    refusal = zipper.refused(
        "export", "db.t", "--out", "other", "--register", "--file-format", other
    )
    assert "export.catalog_table" in refusal and shown(metastore, kind) == printed(zipper)


def test_kerberos(tmp_path):
    kdc = Kdc(tmp_path / "kdc")
    metastore = Metastore(tmp_path / "metastore", 4, kdc=kdc)
    try:
        kdc.start()
        metastore.start()
        config = f"[export]\ncatalog = '{metastore.url}'\ncatalog_options.timeout = '20s'\n"
        plain = Zipper.without_kafka(tmp_path, config)
        principal = f"catalog_options.metastore_principal = 'hive/_HOST@{REALM}'"
        zipper = Zipper.without_kafka(tmp_path, config + principal)
        zipper.env = kdc.environment(zipper.folder)
        export = ["export", "db.t", "--out", "out", "--register"]
        for it, remedy in (plain, "metastore_principal"), (zipper, "kinit"):
            # Its columns fill several encrypted frames.
            load(it, 1, **{f"column_{n:080}": "x" for n in range(400)})
            assert remedy in it.refused(*export)
        zipper.env["KRB5_CLIENT_KTNAME"] = str(kdc.folder / "zipper.keytab")
        for _ in range(2):
            assert " as db.t_zipper" in zipper.ok(*export)
    finally:
        metastore.kill()
        kdc.kill()


def test_hive_reads_odd_names_and_no_export_pulls_its_files_away(metastore, tmp_path):
    if metastore.release != 2:
        pytest.skip("only Hive 2 has a command line here")
    config = f"export = {{ catalog = '{metastore.url}', catalog_table = 'dw.odd', keep = '0s' }}"
    zipper = Zipper.without_kafka(tmp_path, config)
    names = ["a,b", "a b", "金额(元)", "c:d", "a.b", "e-f", "end_date"]
    load(zipper, 1, **{name: f"v{n}" for n, name in enumerate(names)})
    export = ["export", "db.t", "--out", "out"]
    assert "Hive misreads" in zipper.attempt(*export).stderr
    assert "empty it first" in zipper.refused(*export, "--register")
    shutil.rmtree(zipper.folder / "out")
    assert "is exported as a_b" in zipper.attempt(*export, "--register").stderr
    expected = [list(map(str, it.values())) for it in zipper.rows("query", "db.t")]
    assert sorted(metastore.hive("SELECT * FROM dw.odd")) == expected
    assert "add --register" in zipper.refused(*export)
