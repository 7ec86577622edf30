"""The peers' side of `make bench`: each job prints the seconds that its SQL took.

The peers use every core, write to a database on disk, and are not charged for starting Python.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import duckdb

FIRST_DAY = date(2024, 3, 1)
DAYS = [FIRST_DAY + timedelta(n) for n in range(31)]
OPEN = "DATE '9999-12-31'"
TYPES = {
    "id": "BIGINT",
    "name": "VARCHAR",
    "email": "VARCHAR",
    "city": "VARCHAR",
    "status": "VARCHAR",
    "points": "INTEGER",
    "balance": "VARCHAR",
    "updated_at": "BIGINT",
}
COLUMNS = ", ".join(TYPES)
ROW = f"STRUCT({', '.join(f'{name} {kind}' for name, kind in TYPES.items())})"

# Only the members that the SQL needs are parsed. The workload has no deletes.
EVENTS = f"""
    SELECT after.*, epoch_ms(source.ts_ms)::DATE AS day,
           source.file[-6:]::BIGINT * 4294967296 + source.pos AS position
    FROM read_json('events', format = 'newline_delimited', columns = {{
        after: '{ROW}', source: 'STRUCT(ts_ms BIGINT, file VARCHAR, pos BIGINT)'}})
"""
LAST_OF_DAY = "QUALIFY row_number() OVER (PARTITION BY id, day ORDER BY position DESC) = 1"
ROLLBACK = f"""
    SELECT {COLUMNS}, start_date, end_date FROM history WHERE end_date < DATE '{DAYS[-2]}'
    UNION ALL
    SELECT {COLUMNS}, start_date, {OPEN} AS end_date FROM history
    WHERE start_date <= DATE '{DAYS[-2]}' AND end_date >= DATE '{DAYS[-2]}'
"""


def timed(database: str, statements: list[str], fresh: bool = True) -> float:
    if fresh:
        Path(database).unlink(missing_ok=True)
    started = time.perf_counter()
    with duckdb.connect(database) as db:
        db.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
        for statement in statements:
            db.execute(statement)
    return time.perf_counter() - started


def window() -> float:
    """One sort. Every update of the workload changes its row, so that is not checked."""
    query = f"""
        CREATE TABLE history AS
        SELECT {COLUMNS}, day AS start_date, coalesce(next_day - 1, {OPEN}) AS end_date
        FROM (SELECT *, lead(day) OVER (PARTITION BY id ORDER BY position) AS next_day
              FROM ({EVENTS}))
        WHERE next_day IS NULL OR next_day > day
    """
    return timed("window.db", [query])


def nightly() -> float:
    """Parses the events once, and then rewrites the table for each day."""
    definition = ", ".join(f"{name} {kind}" for name, kind in TYPES.items())
    old = ", ".join(f"old.{name}" for name in TYPES)
    statements = [
        f"CREATE TEMP TABLE events AS {EVENTS}",
        f"CREATE TABLE history ({definition}, start_date DATE, end_date DATE)",
    ]
    for day in DAYS:
        statements.append(f"""
            CREATE TABLE next AS
            WITH changed AS (SELECT * FROM events WHERE day = DATE '{day}' {LAST_OF_DAY})
            SELECT {old}, old.start_date,
                   CASE WHEN changed.id IS NULL THEN {OPEN} ELSE DATE '{day}' - 1 END AS end_date
            FROM history old LEFT JOIN changed USING (id) WHERE old.end_date = {OPEN}
            UNION ALL FROM history WHERE end_date < {OPEN}
            UNION ALL SELECT {COLUMNS}, day, {OPEN} FROM changed;
            DROP TABLE history; ALTER TABLE next RENAME TO history
        """)
    return timed("nightly.db", statements)


def rollback() -> float:
    Path("rollback.db").write_bytes(Path("window.db").read_bytes())
    os.sync()  # Or DuckDB's own sync would pay for the copy.
    swap = (
        f"CREATE TABLE next AS {ROLLBACK}; DROP TABLE history; ALTER TABLE next RENAME TO history"
    )
    return timed("rollback.db", [swap], fresh=False)


def export() -> float:
    shutil.rmtree("peer-export", ignore_errors=True)
    options = "FORMAT parquet, COMPRESSION snappy, PARTITION_BY (end_date)"
    return timed("window.db", [f"COPY history TO 'peer-export' ({options})"], fresh=False)


def check_export() -> float:
    files = "read_parquet('export/**/*.parquet', hive_partitioning = true)"
    timed("export.db", [f"CREATE VIEW history AS FROM {files}"])
    return check("export.db")


def spark_rollback() -> float:
    from pyspark.sql import SparkSession  # type: ignore[import-not-found, unused-ignore]

    timed("window.db", ["COPY history TO 'history.parquet'"], fresh=False)
    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.driver.host", "127.0.0.1")
    spark = builder.config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
    spark.read.parquet("history.parquet").createOrReplaceTempView("history")
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        spark.sql(ROLLBACK).write.mode("overwrite").parquet("rolled-back")
        seconds.append(time.perf_counter() - started)
    spark.stop()
    timed("spark.db", ["CREATE VIEW history AS FROM 'rolled-back/*.parquet'"])
    check("spark.db")
    return sorted(seconds)[1]


def check(database: str) -> float:
    """Fails unless the peer's history has exactly the rows of zipper.csv."""
    types = TYPES | {"start_date": "DATE", "end_date": "DATE"}
    ours = f"FROM read_csv('zipper.csv', header = true, columns = {types})"
    differences = f"({ours} EXCEPT ALL FROM history) UNION ALL (FROM history EXCEPT ALL {ours})"
    with duckdb.connect(database, read_only=True) as db:
        found = db.execute(f"FROM ({differences}) LIMIT 3").fetchall()
    if found:
        sys.exit(f"{database} differs from zipper, for example in {found}")
    return 0


JOBS: dict[str, Callable[[], float]] = {
    "window": window,
    "nightly": nightly,
    "rollback": rollback,
    "spark-rollback": spark_rollback,
    "export": export,
    "check-export": check_export,
    "check-window": lambda: check("window.db"),
    "check-nightly": lambda: check("nightly.db"),
    "check-rollback": lambda: check("rollback.db"),
}

if __name__ == "__main__":
    print(JOBS[sys.argv[1]]())
