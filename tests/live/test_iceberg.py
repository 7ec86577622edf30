"""Iceberg tables in real catalogs, as PyIceberg, Spark and Trino read them."""

import base64
import functools
import gzip
import json
import struct
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import pytest
from live.hive import Metastore
from live.lake import CREDENTIALS, KEY, REGION, SECRET, Seaweed, Trino
from live.server import PROJECT
from pyiceberg.catalog import load_catalog
from rig import Zipper
from spark import Spark

CAPTURE = PROJECT / "tests/data/debezium/types-schemas/events.jsonl.gz"
TYPES = "binary date decimal double float int long string timestamp timestamptz"
EXPORT = ["export", "--file-format", "iceberg"]


class Lake:
    """The catalogs `rest`, on S3, and `hive`, in a directory. Each server starts when first needed."""

    def __init__(self, folder):
        self.folder, self.stops = folder, []
        self.seaweed, self.metastore = (
            Seaweed(folder / "seaweed"),
            Metastore(folder / "metastore", 2),
        )

    def need(self, server, *arguments):
        if not server.pid():
            self.stops.append(server.kill)
            server.start(*arguments)
        return server

    def url(self, catalog):
        return (
            self.need(self.seaweed).catalog if catalog == "rest" else self.need(self.metastore).url
        )

    def zipper(self, catalog, name, settings=""):
        config = (
            f"[export]\ncatalog = '{self.url(catalog)}'\ncatalog_table = 'dw.{name}'\n{settings}"
        )
        zipper = Zipper.without_kafka(self.folder, config)
        zipper.env = self.seaweed.environment
        return zipper

    def table(self, catalog, name):
        s3 = {
            "endpoint": self.seaweed.endpoint,
            "access-key-id": KEY,
            "secret-access-key": SECRET,
            "region": REGION,
        }
        settings = {f"s3.{name}": value for name, value in s3.items()}
        return load_catalog(catalog, uri=self.url(catalog), **settings).load_table(f"dw.{name}")

    @functools.cached_property
    def spark(self):
        settings = {
            "rest": "org.apache.iceberg.spark.SparkCatalog",
            "rest.type": "rest",
            "rest.uri": self.seaweed.catalog,
            "rest.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
            "rest.s3.endpoint": self.seaweed.endpoint,
            "rest.s3.path-style-access": "true",
            "rest.cache-enabled": "false",
            "hive": "org.apache.iceberg.spark.SparkCatalog",
            "hive.type": "hive",
            "hive.uri": self.metastore.url,
            "hive.cache-enabled": "false",
        }
        settings = {f"spark.sql.catalog.{name}": value for name, value in settings.items()}
        spark = Spark(
            self.folder / "spark",
            settings,
            {**CREDENTIALS, "AWS_ENDPOINT_URL": self.seaweed.endpoint},
        )
        self.stops.append(spark.stop)
        return spark

    def read(self, reader, catalog, name, types):
        if reader == "pyiceberg":
            return [it.values() for it in self.table(catalog, name).scan().to_arrow().to_pylist()]
        if reader == "trino":
            trino = self.need(Trino(self.folder / "trino"), self.seaweed)
            return trino.rows(f"SELECT * FROM lake.dw.{name}")
        casts = {"binary": "base64(`{}`)", "date": "string(`{}`)", "timestamp": "string(`{}`)"}
        columns = (
            casts.get(kind.removesuffix("tz"), "`{}`").format(it) for it, kind in types.items()
        )
        return self.spark.sql(f"SELECT {', '.join(columns)} FROM {catalog}.dw.{name}")

    def check(self, reader, catalog, name, zipper, source):
        """Exports, and returns the table once the reader has given what `query` prints."""
        zipper.ok(*EXPORT, source)
        table = self.table(catalog, name)
        types = {it.name: str(it.field_type) for it in table.schema().fields}
        lines = zipper.ok("query", source, "--format", "jsonl").split("\n")[:-1]
        printed = [json.loads(line, parse_float=str) for line in lines]
        assert printed and all(list(row) == list(types) for row in printed)
        for row in printed:
            row.update(
                {"valid_to": "9999-12-31T00:00:00Z"} if row.get("valid_to", 0) is None else {}
            )
        found, expected = (
            Counter(tuple(map(value, row, types.values())) for row in rows)
            for rows in (self.read(reader, catalog, name, types), map(dict.values, printed))
        )
        assert found == expected
        return table


def value(it, kind):
    if it is None or kind == "string":
        return it
    if kind == "binary":
        return it if isinstance(it, bytes) else base64.b64decode(it)
    if kind.startswith("timestamp"):
        return datetime.fromisoformat(str(it).removesuffix(" UTC")).replace(tzinfo=None)
    if kind == "date":
        return date.fromisoformat(str(it))
    if kind in ("float", "double"):
        return struct.pack(kind[0], float(it))
    return Decimal(str(it))


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    yield lake
    for stop in reversed(lake.stops):
        stop()


def ingest(zipper, events):
    (zipper.folder / "events").write_text("".join(json.dumps(it) + "\n" for it in events))
    zipper.ok("ingest", "events", "--key", "id")


def days(zipper, day, rows, ddl=None):
    """Canal's messages for db.t on a day in March 2024."""
    at = int(datetime.fromisoformat(f"2024-03-{day:02}T08:00Z").timestamp()) * 1000
    about = {"database": "db", "table": "t", "pkNames": ["id"]}
    events = [{**about, "es": at, "isDdl": True, "type": "ALTER", "sql": ddl}] if ddl else []
    types = {"id": "int", "city": "text", "town": "text", "n": "int", "fee": "decimal(6,2)"}
    if "town" in rows[0]:
        types |= {"n": "bigint", "fee": "decimal(24,2)"}
    kinds = {name: types[name] for name in rows[0]}
    change = {**about, "es": at + 1000, "isDdl": False, "type": "INSERT", "mysqlType": kinds}
    ingest(
        zipper, [*events, {**change, "data": [{k: str(v) for k, v in it.items()} for it in rows]}]
    )


def people(ids, **values):
    return [{"id": id, **values, "n": id, "fee": "-1.50"} for id in ids]


READINGS = [
    pytest.param("pyiceberg", "rest", marks=pytest.mark.short),
    ("pyiceberg", "hive"),
    ("spark", "rest"),
    ("spark", "hive"),
    ("trino", "rest"),
]


@pytest.mark.parametrize("grain", ["day", "change"])
@pytest.mark.parametrize(("reader", "catalog"), READINGS)
def test_every_type_reads_as_query_prints_it(lake, reader, catalog, grain):
    name = f"types_{reader}_{grain}"
    zipper = lake.zipper(catalog, name, f"[history]\ngrain = '{grain}'")
    events = [json.loads(line) for line in gzip.decompress(CAPTURE.read_bytes()).splitlines()]
    check = functools.partial(lake.check, reader, catalog, name, zipper, "types.all_types")
    ingest(zipper, events)
    kinds = {str(it.field_type).split("(")[0] for it in check().schema().fields}
    assert " ".join(sorted(kinds)) == TYPES
    times = sorted({it["time"] for it in zipper.rows("changes", "types.all_types")})
    whole = zipper.rows("query", "types.all_types")
    zipper.ok("rewind", "types.all_types", "--to", times[len(times) // 2], "--yes")
    assert zipper.rows("query", "types.all_types") != whole
    assert len(check().snapshots()) == 2


@pytest.mark.parametrize("settings", ["", "dates_as_strings = true\n[history]\ngrain = 'change'"])
@pytest.mark.parametrize(("reader", "catalog"), READINGS)
def test_deletes_and_new_columns_read_as_query_prints_them(lake, reader, catalog, settings):
    name = f"life_{reader}_{len(settings)}"
    zipper = lake.zipper(catalog, name, "keep = '0s'\n" + settings)
    check = functools.partial(lake.check, reader, catalog, name, zipper, "db.t")
    days(zipper, 1, people(range(3000), city="Oslo"))
    first = check().schema().find_field("city").field_id
    days(zipper, 2, people(range(0, 3000, 100), city="Lima"))
    table = check()
    assert table.current_snapshot().summary["total-position-deletes"] == "30"
    assert table.properties["zipper.complete-through"] == "2024-03-01"
    ddl = "ALTER TABLE t RENAME COLUMN city TO town, MODIFY n BIGINT, MODIFY fee DECIMAL(24,2)"
    days(zipper, 2, people([0], town="Lima"), ddl)
    assert check().schema().find_field("town").field_id == first
    days(zipper, 3, people(range(7), town="Rome"))
    assert check().current_snapshot().summary["total-position-deletes"] == "36"
    zipper.ok("erase", "db.t", "--key", 100, "--yes")
    zipper.ok("rewind", "db.t", "--to", "2024-03-01", "--yes")
    assert len(check().snapshots()) == 1


def test_spark_s_own_writes_are_put_right_and_erased(lake):
    zipper = lake.zipper("hive", "shared")
    check = functools.partial(lake.check, "spark", "hive", "shared", zipper, "db.t")
    days(zipper, 1, [*people(range(3000), city="Oslo"), *people([5000], city="zzQ8Xw3Jk7Vy1")])
    first = check().current_snapshot().snapshot_id
    where = "FROM hive.dw.shared WHERE city > 'zz' AND end_date = DATE '9999-12-31'"
    assert lake.spark.sql(f"SELECT id {where}") == [[5000]]
    lake.spark.sql("ALTER TABLE hive.dw.shared SET TBLPROPERTIES ('owner.team' = 'data')")
    lake.spark.sql("ALTER TABLE hive.dw.shared ALTER COLUMN city COMMENT 'where they live'")
    days(zipper, 2, people(range(10), city="Lima"))
    assert zipper.rows(*EXPORT, "db.t")[0]["read"] == "changed keys"
    for statement in [
        "CALL hive.system.rewrite_data_files(table => 'dw.shared', options => map('rewrite-all', 'true'))",
        "DELETE FROM hive.dw.shared WHERE id = 7",
        "ALTER TABLE hive.dw.shared RENAME COLUMN n TO mine",
    ]:
        lake.spark.sql(statement)
        table = check()
    assert table.properties["owner.team"] == "data" and table.schema().find_field("city").doc
    assert lake.spark.sql(f"SELECT count(*) FROM hive.dw.shared VERSION AS OF {first}") == [[3001]]
    shown = lake.spark.sql("SHOW TBLPROPERTIES hive.dw.shared ('zipper.complete-through')")
    assert shown == [["zipper.complete-through", "2024-03-01"]]

    zipper.ok("erase", "db.t", "--key", 5000, "--yes")
    table = check()
    folder = lake.metastore.folder / "warehouse/managed/dw.db/shared"
    listed = {it.file.file_path.rpartition("/")[2] for it in table.scan().plan_files()}
    assert {it.name for it in folder.rglob("*.parquet")} == listed
    assert len(list(folder.rglob("*.avro"))) == 1 + len(
        table.current_snapshot().manifests(table.io)
    )
