"""The default export, through the Parquet reader of each Hive in use."""

import re
import subprocess
from datetime import datetime
from decimal import Decimal

import pytest
from live.server import PROJECT, java, tool
from rig import Zipper

# A column's type in MySQL, and two values.
COLUMNS = {
    "id": ("bigint unsigned", "1", "18446744073709551615"),
    "small": ("tinyint", "-128", "127"),
    "large": ("bigint", "-9223372036854775808", "7"),
    "fee": ("decimal(6,2)", "-1.50", "9999.99"),
    "wide": ("decimal(38,10)", "-1234567890123456789012345678.0123456789", "0.0000000001"),
    "single": ("float", "1.5", "-0.25"),
    "dbl": ("double", "0.1", "1e300"),
    "note": ("text", "茶 'tea'", "x"),
    "raw": ("blob", "AP8B", "YWJj"),
    "born": ("date", "1900-01-01", "9999-12-31"),
    "made": ("datetime(6)", "1969-12-31 23:59:59.999999", "9999-12-31 23:59:59.000001"),
    "seen": ("timestamp(3)", "2024-03-10T02:30:00.250Z", "1970-01-01T00:00:01Z"),
    "span": ("time", "-838:59:59", "01:02:03"),
}


def value(text, hive_type):
    if text in (None, "null"):
        return None
    if hive_type == "timestamp":
        return datetime.fromisoformat(text).replace(tzinfo=None)
    return text if hive_type in ("string", "binary", "date") else Decimal(str(text))


@pytest.fixture(scope="module")
def zipper(tmp_path_factory):
    types = ", ".join(f"{name} = '{it[0]}'" for name, it in COLUMNS.items())
    settings = f"history.grain = 'change'\ntables.'db.t'.types = {{ {types} }}"
    zipper = Zipper.without_kafka(tmp_path_factory.mktemp("hive"), settings)
    rows = [list(COLUMNS), *zip(*(it[1:] for it in COLUMNS.values()), strict=True)]
    rows.append(["2", *["\\N"] * (len(COLUMNS) - 1)])
    (zipper.folder / "t.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    zipper.ok("load", "db.t", "t.csv", "--key", "id", "--at", "2024-03-01T08:00:00Z")
    return zipper


@pytest.mark.short
@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai"])
@pytest.mark.parametrize("hive", ["hive2", "hive3", "hive4"])
def test_hive_reads_what_query_prints(zipper, hive, zone, tmp_path):
    declared = zipper.ok("export", "db.t", "--out", "out").partition("PARTITIONED BY")[0]
    columns = dict(re.findall(r"^  `(\w+)` (\S+?),?$", declared, re.MULTILINE))
    command = java(
        [tool("hadoop") / "*", tool(hive) / "*"],
        f"-Duser.timezone={zone}",
        "--add-opens=java.base/java.net=ALL-UNNAMED",
        PROJECT / "scripts/live/hadoop/HiveReader.java",
        ",".join(columns),
        ":".join(columns.values()),
        *zipper.folder.glob("out/*/*.parquet"),
    )
    subprocess.run(command, cwd=tmp_path, check=True)
    rows = [line.split("\t") for line in (tmp_path / "rows.tsv").read_text().splitlines()]
    found = [tuple(map(value, row, columns.values())) for row in rows]
    expected = [
        tuple(value(row[name], columns[name]) for name in columns)
        for row in zipper.rows("query", "db.t")
    ]
    assert len(expected) == 3 and sorted(found, key=lambda row: row[0]) == expected
