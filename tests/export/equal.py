"""Reads an export with DuckDB, and fails unless its rows are those on stdin, which `query` printed.

Usage: equal.py DIRECTORY parquet|csv [EXTRA-COLUMN...]. Prints the columns' types as JSON.
"""

import base64
import json
import struct
import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb


class Number(str):
    """A JSON number, with its digits as they were printed."""


def expected(value: str | None, sql_type: str) -> object:
    if value is None or sql_type == "VARCHAR":
        return value
    if sql_type.startswith(("INTEGER", "BIGINT", "DECIMAL")):
        return Decimal(value)
    if sql_type.startswith("TIMESTAMP"):
        assert value.endswith("Z") or sql_type == "TIMESTAMP", value
        since = datetime.fromisoformat(value).replace(tzinfo=UTC) - datetime.fromtimestamp(0, UTC)
        return since // timedelta(microseconds=1)
    if sql_type == "DATE":
        return date.fromisoformat(value)
    if sql_type == "BLOB":
        return base64.b64decode(value, validate=True)
    assert isinstance(value, Number), value
    if sql_type == "FLOAT":
        return struct.unpack("f", struct.pack("f", float(value)))[0]
    assert sql_type == "DOUBLE", sql_type
    return float(value)


def main() -> None:
    directory, file_format, *extra = sys.argv[1:]
    files = f"'{directory}/**/*.{file_format}', hive_partitioning = true"
    source = f"read_parquet({files})"
    if file_format == "csv":
        source = rf"""read_csv({files}, header = true, all_varchar = true, nullstr = '\N',
            allow_quoted_nulls = false, delim = ',', quote = '"', escape = '"',
            hive_types_autocast = false)"""
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    described = database.sql(f"DESCRIBE FROM {source}").fetchall()
    types: dict[str, str] = {name: sql_type for name, sql_type, *_ in described}
    names = [name for name in types if name not in extra]
    selected = ", ".join(
        f"epoch_us(#{place})" if types[name].startswith("TIMESTAMP") else f"#{place}"
        for place, name in enumerate(types, 1)
        if name in names
    )
    found = Counter(database.sql(f"SELECT {selected} FROM {source}").fetchall())
    wanted: Counter[tuple[object, ...]] = Counter()
    for line in sys.stdin.buffer:
        row = json.loads(line, parse_int=Number, parse_float=Number)
        assert list(row) == names, (list(row), names)
        wanted[tuple(expected(row[name], types[name]) for name in names)] += 1
    assert found == wanted, f"missing: {wanted - found}\nunexpected: {found - wanted}"
    print(json.dumps(types))


main()
