"""Each producer, as deploy/producers sets it up, against MySQL's own dumps."""

import base64
import gzip
import json

import pytest
from live.producers import PRODUCERS
from rig import eventually, need, read, topics_of
from workload import Workload

each_producer = pytest.mark.parametrize("name", PRODUCERS)
TABLES = ["shop.users", "shop.items", "shop.scratch"]
# The tables that a producer does not send as they are.
UNSENT = {"maxwell": ["laps", "staging"]}


@pytest.fixture(scope="module")
def workload(stack, zippers, request):
    workload = Workload(stack.mysql, request.config.getoption("--seed"))
    for _ in range(5):
        workload.day()
    return workload


@pytest.mark.short
@each_producer
def test_the_history_equals_the_dumps(stack, zippers, workload, name, request):
    producer = need(stack, name)
    workload.check(zippers[name])
    assert warned_tables(zippers[name]) == (["shop.kinds"] if name == "maxwell" else [])
    if (folder := request.config.getoption("--captures")) and name != "debezium":
        keep(folder, name, read(stack.kafka, topics_of(producer)), workload.cuts)


def warned_tables(zipper):
    return sorted({row["table"] for row in zipper.rows("status") if row["type"] == "warning"})


def keep(folder, name, records, cuts):
    def write(file, lines):
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        (folder / file).write_bytes(gzip.compress(text.encode(), mtime=0))

    encoded = lambda data: data and base64.b64encode(data).decode()
    lines = (
        {"partition": it.partition(), "key": encoded(it.key()), "value": encoded(it.value())}
        for it in records
    )
    folder.mkdir(parents=True, exist_ok=True)
    write(f"{name}.jsonl.gz", lines)
    write("dumps.jsonl.gz", ({"at": at, "tables": tables} for at, tables in cuts))


def test_all_the_producers_give_the_same_rows(zippers, workload):
    for zipper in zippers.values():
        workload.check(zipper)
    for table in [*TABLES, "shop.kinds"]:
        first, *others = (zipper.rows("query", table) for zipper in zippers.values())
        assert len(first) > 20
        for name, other in zip(list(zippers)[1:], others, strict=True):
            assert other == first, f"{table} from {name}"


@pytest.mark.short
def test_a_row_of_several_megabytes(zippers, workload):
    # It does not compress, and an update has it twice.
    large = "x'" + workload.random.randbytes(1_500_000).hex() + "'"
    workload.sql("CREATE TABLE files (id INT PRIMARY KEY, body LONGBLOB, n INT)")
    workload.sql(f"INSERT INTO files VALUES (1, {large}, 0)", "UPDATE files SET n = 1")
    workload.cut()
    workload.sql("DELETE FROM files")
    workload.cut()
    for zipper in zippers.values():
        workload.check(zipper)


def test_durations_are_right_or_reported(zippers, workload):
    workload.sql("CREATE TABLE laps (id INT PRIMARY KEY, t TIME, fine TIME(6))")
    for n, value in enumerate(
        ["838:59:59", "-838:59:59", "-00:00:00.5", "-12:34:56.789", "100:00:00"]
    ):
        workload.sql(f"INSERT INTO laps VALUES ({n}, '{value}', '{value}')")
    workload.cut()
    for name, zipper in zippers.items():
        workload.check(zipper, without=UNSENT.get(name, []))
        assert ("shop.laps" in warned_tables(zipper)) == (name == "maxwell")


def test_truncate(zippers, workload):
    workload.sql("CREATE TABLE staging (id INT PRIMARY KEY)", "INSERT INTO staging VALUES (1), (2)")
    workload.cut()
    workload.sql("TRUNCATE staging", "INSERT INTO staging VALUES (2), (3)")
    workload.cut()
    for name, zipper in zippers.items():
        workload.check(zipper, without=UNSENT.get(name, []))


def test_text_that_is_not_utf8_is_right_or_reported(zippers, workload):
    workload.sql(
        "CREATE TABLE names (id VARCHAR(8) PRIMARY KEY, v VARCHAR(8) CHARSET latin1) CHARSET gbk",
        "INSERT INTO names VALUES ('张三', 'é'), ('李四', 'ü')",
    )
    workload.cut()

    def is_reported(zipper):
        causes = [letter["cause"] for letter in zipper.rows("dead-letters", "list")]
        assert len(causes) == 1 and "shop.names: column id holds U+FFFD" in causes[0]
        assert "dead letter" in zipper.refused("wait", "--all", "--day", "2024-03-01")

    for name, zipper in zippers.items():
        if name.startswith("canal"):
            eventually(lambda zipper=zipper: is_reported(zipper))
        else:
            workload.check(zipper, without=UNSENT.get(name, []))


def test_a_row_that_maxwell_cannot_send_is_reported(stack, zippers, workload):
    need(stack, "maxwell")
    for name in stack.producers.keys() - {"maxwell"}:
        stack.producers[name].kill()
    workload.sql("CREATE TABLE films (id INT PRIMARY KEY, body LONGTEXT)")
    workload.sql("INSERT INTO films VALUES (1, REPEAT('x', 17000000))")

    def is_parked():
        causes = [letter["cause"] for letter in zippers["maxwell"].rows("dead-letters", "list")]
        assert len(causes) == 1 and "RecordTooLarge" in causes[0]

    eventually(is_parked)
    assert "dead letter" in zippers["maxwell"].refused("wait", "--all", "--day", "2024-03-01")
