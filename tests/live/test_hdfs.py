"""Backups, exports and loads on a real HDFS, through failovers and outages, and with Kerberos."""

import json
import signal
import subprocess

import duckdb
import pytest
from live.hdfs import Hdfs
from live.security import REALM, Kdc
from rig import Zipper, eventually

SECRET = "Zq8Xw3Jk7Vy1"


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    hdfs = Hdfs(tmp_path_factory.mktemp("hdfs"))
    try:
        hdfs.start()
        yield hdfs
    finally:
        hdfs.kill()


@pytest.fixture
def homes(tmp_path):
    """Makes working directories whose zipper has no Kafka."""
    made = []

    def make(hdfs, config=""):
        made.append(Zipper.without_kafka(tmp_path, config))
        made[-1].env = {"HADOOP_CONF_DIR": str(hdfs.conf_dir)}
        return made[-1]

    yield make
    for zipper in made:
        zipper.kill()


def day(zipper, number, **values):
    rows = [{"id": 1, "v": f"day {number}"}, {"id": 2, "v": values.get("v", "same")}]
    (zipper.folder / "day.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))
    return "load", "db.t", "day.jsonl", "--key", "id", "--date", f"2024-03-{number:02}"


def history(zipper):
    return [tuple(row.values()) for row in zipper.rows("query", "db.t")]


def exported(hdfs, url, folder):
    """As Hadoop's client fetches it and DuckDB reads it."""
    hdfs.shell("-get", url, folder)
    version = (folder / "_LATEST").read_text().strip().rpartition("/")[2]
    files = f"read_parquet('{folder}/{version}/*/*.parquet', hive_partitioning = true)"
    rows = f"SELECT id, v, start_date::text, end_date::text FROM {files} ORDER BY 1, 3"
    return duckdb.sql(rows).fetchall()


def test_a_backup_is_private_restored_and_fenced(hdfs, homes):
    config = "backup = { url = 'hdfs://lake/fence', options = { 'dfs.replication' = 2 } }"
    old, new = homes(hdfs, config), homes(hdfs, config)
    old.ok(*day(old, 1))
    old.ok("checkpoint", "create")
    old.ok(*day(old, 2))
    modes = {tuple(line.split()[:2]) for line in hdfs.shell("-ls", "-R", "/fence").splitlines()}
    assert modes == {("-rw-------", "2"), ("drwx------", "-")}
    stranger = homes(hdfs, "backup.options.user = 'stranger'")
    message = stranger.refused("restore", "--from", "hdfs://lake/fence")
    assert "Permission denied" in message and "\tat " not in message
    new.ok("restore", "--from", "hdfs://lake/fence")
    assert history(new) == history(old)
    assert "another zipper" in old.refused(*day(old, 3))
    new.ok(*day(new, 4))
    new.ok("verify", "--deep")


def test_an_export_follows_a_rewind_and_an_erasure(hdfs, homes, tmp_path):
    zipper = homes(hdfs, "backup.url = 'hdfs:///safe'\nexport.url = 'hdfs://lake/warehouse'")
    url = "hdfs://lake/warehouse/db.t"
    for number in 1, 2, 3:
        zipper.ok(*day(zipper, number, v=SECRET))
        assert f"LOCATION '{url}/v" in zipper.ok("export", "db.t", "--out", url)
    assert exported(hdfs, url, tmp_path / "first") == history(zipper)
    zipper.ok("rewind", "db.t", "--to", "2024-03-02", "--yes")
    zipper.ok("export", "db.t", "--out", url)
    assert exported(hdfs, url, tmp_path / "rewound") == history(zipper)
    zipper.ok("erase", "db.t", "--key", 2, "--yes")
    assert exported(hdfs, url, tmp_path / "erased") == history(zipper)
    assert len(list((tmp_path / "erased").glob("v*"))) == 1
    other = homes(hdfs)
    other.ok("restore", "--from", "hdfs://lake/safe")
    assert history(other) == history(zipper) and SECRET not in str(history(other))
    assert "not part of a zipper export" in zipper.refused(
        "export", "db.t", "--out", "hdfs:///safe"
    )


def test_a_hive_table_is_adopted_and_compared_where_it_lies(hdfs, homes, tmp_path):
    parts = {
        "end_date=2024-03-01/000000_0": "1\x01a\x012024-03-01\n",
        "end_date=9999-12-31/000000_0": "1\x01b\x012024-03-02\n2\x01\\N\x012024-03-01\n",
        "end_date=9999-12-31/.hive-staging/000001_0": "9\x01half",
        "_SUCCESS": "",
    }
    for name, text in parts.items():
        (tmp_path / "dim users%3A" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "dim users%3A" / name).write_text(text)
    hdfs.shell("-mkdir", "/hive")
    hdfs.shell("-put", (tmp_path / "dim users%3A").as_uri(), "/hive/")
    zipper, url = homes(hdfs), "hdfs://lake/hive/dim users%3A"
    flags = "--history", "--columns", "id,v,start_date,end_date"
    zipper.ok("load", "db.t", url, "--key", "id", *flags)
    assert [row[1:] for row in history(zipper)] == [
        ("a", "2024-03-01", "2024-03-01"),
        ("b", "2024-03-02", "9999-12-31"),
        (None, "2024-03-01", "9999-12-31"),
    ]
    zipper.ok("compare", "db.t", url + "/", *flags)
    part = f"{url}/end_date=9999-12-31/000000_0"
    extract = "--key", "id", "--date", "2024-03-02"
    assert part in zipper.refused("load", "db.u", part, *extract)
    zipper.ok("load", "db.u", part, *extract, "--columns", "id,v,since")
    assert "cannot find hdfs://lake/none" in zipper.refused(
        "load", "db.v", "hdfs://lake/none", *extract
    )


def test_a_file_that_is_being_written_is_refused(hdfs, homes, tmp_path):
    zipper, extract = homes(hdfs), ("--key", "id", "--columns", "id", "--date", "2024-03-01")
    left = tmp_path / "tmp/.zipper-fetched-killed"
    left.mkdir(parents=True)
    (left / "rows").write_text(SECRET)
    zipper.env["TMPDIR"] = str(left.parent)
    hdfs.shell("-mkdir", "/open")
    command = hdfs.shell_command("-appendToFile", "-", "/open/000000_0")
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as writer:
        writer.stdin.write("".join(f"{n}\n" for n in range(50_000)))
        writer.stdin.flush()

        def is_refused():
            done = zipper.attempt("load", "db.t", "hdfs://lake/open", *extract, "--dry-run")
            assert "still being written" in done.stderr

        eventually(is_refused)
    zipper.ok("load", "db.t", "hdfs://lake/open", *extract)
    assert len(history(zipper)) == 50_000 and not list(left.parent.iterdir())
    hdfs.shell("-cp", "/open/000000_0", "/open/000001_0._COPYING_")
    assert "unfinished copy" in zipper.refused("load", "db.t", "hdfs://lake/open", *extract)
    assert "not a whole URL" in zipper.refused("export", "db.t", "--out", "hdfs:/out", status=2)


def test_what_is_cut_short_leaves_a_whole_export_and_nothing_staged(hdfs, homes, tmp_path):
    zipper, url = homes(hdfs, "backup.url = 'hdfs://lake/cut'"), "hdfs://lake/cut-export"
    zipper.ok(*day(zipper, 1))
    zipper.ok("export", "db.t", "--out", url)
    before = history(zipper)
    zipper.ok(*day(zipper, 2))
    (tmp_path / "half").write_text(SECRET)
    hdfs.shell("-put", tmp_path / "half", "/cut/deltas/.00000000000000000009.log.zipper-7")
    hdfs.shell("-mkdir", "/cut-export/v4000000000")
    hdfs.shell("-put", tmp_path / "half", "/cut-export/v4000000000/_STARTED")
    assert exported(hdfs, url, tmp_path / "read") == before
    zipper.ok("verify", "--deep")
    zipper.ok("checkpoint", "create")
    assert ".zipper-" not in hdfs.shell("-ls", "-R", "/cut")


def test_a_failover_is_followed_and_an_outage_stops_no_ingestion(hdfs, homes, new_stack):
    kafka = new_stack([]).kafka
    kafka.start()
    zipper = homes(
        hdfs,
        f"kafka = {{ brokers = '{kafka.address}', topics = ['^cdc'] }}"
        """
        backup = { url = 'hdfs://lake/outage', upload_every = '200ms', options = { timeout = '3s' } }""",
    )
    zipper.ok(*day(zipper, 1))
    zipper.start()
    hdfs.order("stop", 0)
    hdfs.order("activate", 1)
    zipper.ok(*day(zipper, 2))

    def is_behind(number):
        assert "the backup is behind" in zipper.refused(*day(zipper, number))
        assert zipper.rows("status")[0]["backup_problem"]
        assert (1, f"day {number}") in [row[:2] for row in history(zipper)]

    def has_caught_up():
        status = zipper.rows("status")[0]
        assert (status["backup_frames_behind"], status["backup_problem"]) == (0, None)

    hdfs.signal(signal.SIGSTOP)
    is_behind(3)
    hdfs.signal(signal.SIGCONT)
    eventually(has_caught_up)
    hdfs.order("stop", 1)
    is_behind(4)
    hdfs.order("start", 0)
    hdfs.order("activate", 0)
    eventually(has_caught_up)
    zipper.ok("verify", "--deep")


def test_kerberos_by_a_ticket_or_a_keytab(homes, tmp_path):
    kdc = Kdc(tmp_path / "kdc")
    hdfs = Hdfs(tmp_path / "hdfs", kdc)
    try:
        kdc.start()
        hdfs.start()
        keytab = f"{{ principal = 'zipper@{REALM}', keytab = '{kdc.folder}/zipper.keytab' }}"
        ticket = homes(hdfs, "backup.url = 'hdfs://lake/safe'")
        keyed = homes(hdfs, f"backup.options = {keytab}\nexport.options = {keytab}")
        for zipper in ticket, keyed:
            zipper.env |= kdc.environment(zipper.folder)
        assert "kinit" in ticket.refused(*day(ticket, 1))
        kdc.kinit(ticket.env)
        ticket.ok(*day(ticket, 2))
        keyed.ok("restore", "--from", "hdfs://lake/safe")
        keyed.ok("export", "db.t", "--out", "hdfs://lake/warehouse")
        kdc.kinit(kdc.environment(hdfs.folder))
        assert exported(hdfs, "/warehouse", tmp_path / "read") == history(ticket)
    finally:
        hdfs.kill()
        kdc.kill()
