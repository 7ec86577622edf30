# mypy: disable-error-code="import-not-found"
"""Runs a report on each day, once zipper has published all of that day. For Airflow 3."""

import os
import shlex
import subprocess
from datetime import UTC, datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.sensors.python import PythonSensor
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException
from airflow.timetables.interval import CronDataIntervalTimetable

# The token comes from ZIPPER_TOKEN.
ZIPPER = shlex.split(os.environ.get("ZIPPER_COMMAND", "zipper --server http://zipper:9464"))
TABLES = ["shop.users", "shop.orders"]
# The tables' own, such as Asia/Shanghai.
TIME_ZONE = "UTC"
DAY = "{{ data_interval_start.in_timezone('" + TIME_ZONE + "') | ds }}"
NOT_YET = 6


def is_published(day: str) -> bool:
    wait = [*ZIPPER, "wait", *TABLES, "--day", day, "--published", "--timeout", "0s"]
    done = subprocess.run(wait, capture_output=True, text=True, check=False)
    print(done.stdout + done.stderr)
    if done.returncode not in (0, NOT_YET):
        # A table is held or in doubt, say. That needs a person, and not another try.
        raise AirflowFailException(done.stderr)
    return done.returncode == 0


with DAG(
    "daily_report",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone=TIME_ZONE),
    start_date=datetime(2024, 3, 1, tzinfo=UTC),
    catchup=False,
):
    published = PythonSensor(
        task_id="published",
        python_callable=is_published,
        op_args=[DAY],
        # It holds no worker between looks.
        mode="reschedule",
        poke_interval=15,
        timeout=6 * 3600,
    )
    published.set_downstream(BashOperator(task_id="report", bash_command=f"echo Report on {DAY}"))
