"""The DAG in deploy/airflow, run by Airflow."""

import os
import shlex
import subprocess

import pytest
from live.server import PROJECT, Server, tool
from rig import BINARY, Zipper, eventually

TABLES = ["shop.users", "shop.orders"]


@pytest.fixture
def zipper(tmp_path):
    zipper = Zipper.without_kafka(tmp_path, f"export.url = '{tmp_path}/warehouse'")
    (zipper.folder / "rows.csv").write_text("id\n1\n")
    return zipper


@pytest.fixture
def airflow(zipper, tmp_path):
    """Makes the run that starts as 2 March ends."""
    server, place = Server(tmp_path / "airflow"), zipper.folder
    command = BINARY, "--config", place / "zipper.toml", "--data-dir", place / "zipper-data"
    env = {
        "AIRFLOW_HOME": str(server.folder),
        "AIRFLOW__CORE__DAGS_FOLDER": str(PROJECT / "deploy/airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "ZIPPER_COMMAND": shlex.join(map(str, command)),
    }
    subprocess.run([tool("airflow"), "db", "migrate"], env=os.environ | env, check=True)
    run = tool("airflow"), "dags", "test", "daily_report", "2024-03-03T00:00:00Z"
    server.start = lambda: server.spawn(run, env)
    yield server
    server.kill()


def publish(zipper, day, tables=TABLES):
    for table in tables:
        zipper.ok("load", table, "rows.csv", "--key", "id", "--date", day)
        zipper.ok("export", table, "--out", zipper.folder.parent / "warehouse" / table)


def test_the_report_waits_for_its_day_and_fails_for_a_held_table(zipper, airflow):
    def has_ended():
        assert not airflow.pid()

    publish(zipper, "2024-03-01")
    publish(zipper, "2024-03-02", TABLES[:1])
    airflow.start()
    airflow.await_(lambda: airflow.has_logged("gave up after 0s.*shop.orders"))
    assert not airflow.has_logged("Report on 2024")
    publish(zipper, "2024-03-02", TABLES[1:])
    eventually(has_ended)
    assert airflow.has_logged("Report on 2024-03-02") and airflow.has_logged("state=success")

    zipper.ok("rewind", "shop.users", "--to", "2024-03-01", "--yes")
    airflow.start()
    eventually(has_ended)
    assert airflow.has_logged("is held") and not airflow.has_logged("Report on 2024")
