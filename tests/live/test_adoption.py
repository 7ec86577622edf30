"""A nightly job's table in Hive is adopted and carried on, and Hive reads the same rows from both."""

import random
import signal
from datetime import UTC, datetime

import pytest
from live.hdfs import Hdfs
from live.hive import Metastore
from rig import Zipper, eventually
from spark import Spark

OPEN = "DATE '9999-12-31'"
COLUMNS = "id, city, balance, seen"
TYPES = "id INT, city STRING, balance DECIMAL(12,2), seen TIMESTAMP"
NIGHTLY = f"""
    INSERT OVERWRITE TABLE dw.next
    SELECT old.id, old.city, old.balance, old.seen, old.start_date,
           CASE WHEN old.end_date < {OPEN} OR new.id IS NOT NULL THEN old.end_date
                ELSE date_sub(DATE '{{day}}', 1) END
    FROM dw.users old LEFT JOIN ods new
      ON old.id = new.id AND old.city <=> new.city AND old.balance <=> new.balance AND old.seen <=> new.seen
    UNION ALL
    SELECT {COLUMNS}, DATE '{{day}}', {OPEN}
    FROM (SELECT * FROM ods EXCEPT SELECT {COLUMNS} FROM dw.users WHERE end_date = {OPEN})
"""
ROLLBACK = f"""
    INSERT OVERWRITE TABLE dw.next
    SELECT {COLUMNS}, start_date, CASE WHEN end_date >= DATE '{{day}}' THEN {OPEN} ELSE end_date END
    FROM dw.users WHERE start_date <= DATE '{{day}}'
"""


@pytest.fixture(scope="module")
def stack(new_stack):
    stack = new_stack(["debezium"])
    if not stack.producers:
        pytest.skip("debezium was not asked for")
    stack.start_servers()
    stack.start_producers()
    return stack


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warehouse")
    hdfs = Hdfs(folder / "hdfs")
    metastore = Metastore(folder / "metastore", 2, hdfs)
    settings = {
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.parquet.writeLegacyFormat": "true",
        "spark.sql.warehouse.dir": metastore.warehouse,
        "spark.hadoop.hive.metastore.uris": metastore.url,
        "spark.hadoop.hive.exec.dynamic.partition.mode": "nonstrict",
        "spark.hadoop.hive.exec.scratchdir": f"file://{folder}/scratch",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hive",
        "spark.sql.catalog.ice.cache-enabled": "false",
    }
    try:
        hdfs.start()
        metastore.start()
        spark = Spark(folder / "spark", settings, {"HADOOP_CONF_DIR": str(hdfs.conf_dir)})
        yield hdfs, metastore, spark
        spark.stop()
    finally:
        metastore.kill()
        hdfs.kill()


def business(mysql, day, rng):
    noon = int(datetime.fromisoformat(f"{day} 12:00").replace(tzinfo=UTC).timestamp())
    statements = []
    for second in range(40):
        id, city = rng.randrange(30), rng.choice(["'Oslo'", "'成都'", "''", "NULL"])
        values = f"{city}, {rng.choice(['0', '-12.5', '999.99'])}, '2024-02-0{rng.randint(1, 2)} 08:30:00'"
        statements += [
            f"SET TIMESTAMP = {noon + second}, original_commit_timestamp = {noon + second}000000",
            f"DELETE FROM shop.users WHERE id = {id}"
            if rng.random() < 0.2
            else f"REPLACE INTO shop.users VALUES ({id}, {values})",
        ]
    mysql.run(*statements)


def rewrite(spark, sql):
    spark.sql(sql)
    spark.sql("DROP TABLE dw.users")
    create(spark, "users")
    spark.sql("INSERT OVERWRITE TABLE dw.users SELECT * FROM dw.next")


def create(spark, name):
    spark.sql(
        f"CREATE TABLE dw.{name} ({TYPES}, start_date DATE) PARTITIONED BY (end_date DATE) STORED AS PARQUET"
    )


def night(mysql, spark, day):
    literal = lambda it: (
        "NULL" if it is None else f"'{it.decode() if isinstance(it, bytes) else it}'"
    )
    rows = ", ".join(
        f"({', '.join(map(literal, row))})" for row in mysql.run("SELECT * FROM shop.users")
    )
    typed = ", ".join("CAST({0} AS {1}) AS {0}".format(*it.split()) for it in TYPES.split(", "))
    spark.sql(
        f"CREATE OR REPLACE TEMPORARY VIEW ods AS SELECT {typed} FROM VALUES {rows} AS t({COLUMNS})"
    )
    rewrite(spark, NIGHTLY.format(day=day))


def test_hive_reads_from_zipper_what_the_nightly_sql_gives(stack, warehouse, request):
    (hdfs, metastore, spark), mysql = warehouse, stack.mysql
    rng, days = (
        random.Random(request.config.getoption("--seed")),
        [f"2024-03-0{n}" for n in range(1, 7)],
    )
    mysql.run(
        "SET TIMESTAMP = 1709200000, original_commit_timestamp = 1709200000000000",
        "CREATE DATABASE shop",
        "CREATE TABLE shop.users (id INT PRIMARY KEY, city VARCHAR(20), balance DECIMAL(12,2), seen DATETIME)",
    )
    spark.sql("CREATE DATABASE dw")
    create(spark, "users")
    spark.sql(f"CREATE TABLE dw.next ({TYPES}, start_date DATE, end_date DATE) STORED AS PARQUET")
    for day in days[:3]:
        business(mysql, day, rng)
        night(mysql, spark, day)

    config = f"""
        [tables."shop.users"]
        key = ["id"]
        grain = "day"
        types = {{ seen = "datetime" }}
        [export]
        url = "hdfs://lake/zipper"
        catalog = "{metastore.url}"
        catalog_options.timeout = "10s"
        every = "1s"
        keep = "0s"
    """
    zipper = Zipper(stack, "adoption", stack.producers["debezium"].topics, config)
    zipper.env = {"HADOOP_CONF_DIR": str(hdfs.conf_dir)}
    request.addfinalizer(zipper.kill)
    adopted = ["shop.users", f"{metastore.warehouse}/dw.db/users", "--history"]
    zipper.ok("load", *adopted, "--through", days[2])
    zipper.ok("compare", *adopted)
    zipper.start()

    def export_status():
        return next(it for it in zipper.rows("status") if it["type"] == "export")

    def read_alike():
        eventually(lambda: zipper.ok("compare", *adopted))
        since = datetime.now(UTC)

        def is_published():
            assert (
                datetime.fromisoformat(export_status()["published_at"] or "2000-01-01T00:00Z")
                > since
            )

        eventually(is_published)
        ours, theirs = (
            sorted(metastore.hive(f"SELECT * FROM {it}"))
            for it in ("shop.users_zipper", "dw.users")
        )
        assert ours == theirs and len(ours) == len(zipper.rows("query", "shop.users")) > 30
        return ours

    read_alike()
    metastore.signal(signal.SIGSTOP)
    business(mysql, days[3], rng)
    zipper.ok("wait", "shop.users", "--day", days[2], "--timeout", "2m")

    def is_shown():
        assert "the metastore at" in (export_status()["export_problem"] or "")

    eventually(is_shown)
    metastore.signal(signal.SIGCONT)
    night(mysql, spark, days[3])
    for day in days[4:]:
        business(mysql, day, rng)
        night(mysql, spark, day)
    whole = read_alike()
    zipper.ok("wait", "shop.users", "--day", days[4], "--published", "--timeout", "2m")
    assert ["zipper.complete-through", days[4]] in metastore.hive(
        "SHOW TBLPROPERTIES shop.users_zipper"
    )
    open_rows = metastore.hive(f"SELECT id FROM shop.users_zipper WHERE end_date = {OPEN}")
    assert [(len(open_rows),)] == [
        (int(it),) for (it,) in mysql.run("SELECT count(*) FROM shop.users")
    ]

    zipper.ok("rewind", "shop.users", "--to", days[3], "--yes")
    rewrite(spark, ROLLBACK.format(day=days[3]))
    assert read_alike() != whole

    # The same history as an Iceberg table on HDFS.
    zipper.stop()
    assert "add --register" in zipper.refused(
        "export", "shop.users", "--out", "hdfs://lake/zipper/shop.users"
    )
    path = zipper.folder / "zipper.toml"
    path.write_text(path.read_text() + "catalog_table = 'shop.iceberg'")
    zipper.ok("export", "shop.users", "--file-format", "iceberg")
    tables = ("ice.shop.iceberg", "shop.users_zipper", "dw.users")
    first, *others = (spark.sql(f"SELECT * FROM {it} ORDER BY id, start_date") for it in tables)
    assert first and others == [first, first]
