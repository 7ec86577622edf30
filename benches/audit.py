"""Times `zipper audit` beside mysqldump of the same table: audit.py BINARY [ROWS]."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from live.mysql import MySql

RUNS = 5
MEMORY_MIB = 512
# A table, its key's type, and the key of the n-th row.
KEYS = [
    ("integer", "BIGINT", "n"),
    ("hex", "CHAR(32)", "MD5(n)"),
    ("mixed_case", "CHAR(24)", "TO_BASE64(UNHEX(MD5(n)))"),
]


def fill(mysql: MySql, table: str, key: tuple[str, str], rows: int) -> None:
    mysql.run(
        "SET sql_log_bin = 0, cte_max_recursion_depth = 1000000000",
        f"""CREATE TABLE shop.`{table}` (id {key[0]} PRIMARY KEY, name VARCHAR(40), mobile CHAR(11),
            city VARCHAR(20), tier TINYINT, balance DECIMAL(12,2), born DATE, seen DATETIME)""",
        f"""INSERT INTO shop.`{table}`
            WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {rows})
            SELECT {key[1]} AS id, CONCAT('user ', n), 13500000000 + n, CONCAT('city ', n % 999),
                   n % 5, n / 100, FROM_DAYS(720000 + n % 9999), FROM_UNIXTIME(1700000000 + n)
            FROM s ORDER BY id""",
    )


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Its seconds, and its peak in MiB."""
    started = time.monotonic()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{command[0]} {command[1]} failed")
    return time.monotonic() - started, usage.ru_maxrss / 1024


def compare(binary: str, mysql: MySql, folder: Path, rows: int) -> None:
    settings = f"memory = '{MEMORY_MIB}MiB'\n[mysql]\nurl = '{mysql.url()}'\n"
    (folder / "zipper.toml").write_text(settings)
    mysql.run("CREATE DATABASE shop")
    print("| Key | `audit` | `mysqldump` | Ratio | Peak / `memory` | `load --from-mysql` |")
    print("|---|--:|--:|--:|--:|--:|")
    for table, key_type, key in KEYS:
        fill(mysql, table, (key_type, key), rows)
        load, _ = measure([binary, "load", f"shop.{table}", "--from-mysql"], folder)
        audit = [binary, "audit", f"shop.{table}"]
        dump = [*mysql.client("mysqldump"), "--single-transaction", "--set-gtid-purged=OFF"]
        runs = [
            (*measure(audit, folder), measure([*dump, "shop", table], folder)[0])
            for _ in range(RUNS)
        ]
        ours, peak, theirs = (statistics.median(column) for column in zip(*runs, strict=True))
        print(
            f"| {table} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}× "
            f"| {peak / MEMORY_MIB:.2f} | {load:.1f} |"
        )


def main() -> None:
    binary, rows = os.path.abspath(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        mysql = MySql(Path(folder) / "mysql")
        try:
            mysql.start()
            compare(binary, mysql, Path(folder), rows)
        finally:
            mysql.kill()


if __name__ == "__main__":
    main()
