"""Each kind of migration through each producer, against MySQL's own dumps."""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from live.server import HOST, tool
from rig import Zipper, eventually
from workload import Workload

SHARDS = "[tables.'shop.seats']\nsources = 'shop\\.seats_\\d'"

# A type, some values of it, and what it becomes.
CONVERSIONS = [
    ("DECIMAL(12,4)", ["12.3450", "-0.0049", "99999.9999"], "DECIMAL(6,2)"),
    ("DECIMAL(5,1)", ["2.5", "-2.5", "300.4"], "TINYINT"),
    ("DOUBLE", ["2.5", "3.5", "-1e10"], "INT"),
    ("DOUBLE", ["1.005", "-2.675", "1e-9"], "DECIMAL(8,2)"),
    ("DOUBLE", ["1.005", "-2.675", "0.125"], "DOUBLE(8,2)"),
    ("FLOAT", ["0.1", "1234.5", "-7"], "DOUBLE"),
    ("BIGINT", ["-1", "70000", "12"], "SMALLINT UNSIGNED"),
    ("INT", ["-12345", "0", "7"], "CHAR(3)"),
    ("INT(5) ZEROFILL", ["12", "123456", "0"], "VARCHAR(8)"),
    ("INT NULL", ["NULL", "1", "NULL"], "INT NOT NULL"),
    ("VARCHAR(9)", ["'12.5kg'", "'x'", "' -7'"], "INT"),
    ("VARCHAR(9)", ["'茶水 间'", "NULL", "'ab'"], "CHAR(3) NOT NULL"),
    ("VARCHAR(9)", ["'B'", "'2'", "'z'"], "ENUM('a','b')"),
    ("VARCHAR(30)", ["'{\"b\":1,\"a\":[]}'", "'7'", "NULL"], "JSON"),
    ("ENUM('a','b','c')", ["'a'", "'b'", "'c'"], "ENUM('c','B')"),
    ("SET('a','b','c')", ["'a,b,c'", "'b'", "''"], "SET('c','a')"),
    ("DATETIME(3)", ["'2024-03-02 23:59:59.5'", "'2024-03-02 10:00:00.499'", "NULL"], "DATETIME"),
    ("DATETIME(3)", ["'2024-03-02 23:59:59.5'", "'2024-03-02 23:00:00'", "NULL"], "DATE"),
    ("DATETIME", ["'2024-03-02 23:59:59'", "'1999-01-01'", "NULL"], "VARCHAR(13)"),
    ("TIMESTAMP(6) NULL", ["'2024-03-02 23:59:59.9996'", "'2024-03-02 1:2:3.1234'", "NULL"], "TIMESTAMP(3) NULL"),
    ("TIME(3)", ["'10:00:00.5'", "'00:00:59.499'", "NULL"], "TIME"),
    ("VARBINARY(4)", ["x'010203'", "x'01'", "NULL"], "BINARY(2)"),
    ("BIT(8)", ["255", "3", "NULL"], "BIT(4)"),
]  # fmt: skip


@pytest.fixture(scope="module")
def zippers(stack):
    made = {name: Zipper(stack, name, it.topics, SHARDS) for name, it in stack.producers.items()}
    return {name: zipper.start() for name, zipper in made.items()}


@pytest.fixture(scope="module")
def workload(stack, zippers):
    return Workload(stack.mysql, 1)


def meaning(value):
    """A version that a conversion leaves equal keeps its spelling."""
    text = re.sub(r"\.0+(Z?)$", r"\1", str(value)).removesuffix(" 00:00:00")
    is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e-?\d+)?", text)
    return str(Decimal(text).normalize()) if is_number else text


class Story:
    """Statements, with a dump of some tables after each step."""

    def __init__(self, workload, zippers, *tables):
        self.workload, self.zippers, self.tables, self.cuts = workload, zippers, tables, []

    def step(self, *statements):
        self.workload.tick(60)
        self.workload.sql(*statements)
        names = [name.decode() for (name,) in self.workload.select("SHOW TABLES")]
        dumps = {}
        for table in self.tables:
            shards = [name for name in names if re.fullmatch(rf"{table}(_\d)?", name)]
            rows = {json.dumps(row): row for it in shards for row in self.workload.dump(it)}
            dumps[table] = list(rows.values())
        self.cuts.append((self.workload.now.strftime("%Y-%m-%dT%H:%M:%SZ"), dumps))

    def check(self, versions=None):
        for zipper in self.zippers.values():
            eventually(lambda zipper=zipper: self.agrees(zipper), 40)
            status = zipper.rows("status")
            assert [row for row in status if row["type"] == "doubt"] == [], zipper.folder.name
            assert zipper.count("lost_events") + zipper.count("dead_letters") == 0, status
            for table, count in (versions or {}).items():
                assert len(zipper.rows("query", f"shop.{table}")) == count, zipper.folder.name

    def agrees(self, zipper):
        for nth, (instant, dumps) in reversed(list(enumerate(self.cuts))):
            for table, dump in dumps.items():
                # A new name carries the past along.
                if not any(earlier[table] for _, earlier in self.cuts[: nth + 1]):
                    continue
                done = zipper.attempt(
                    "query", f"shop.{table}", "--as-of", instant, "--format=jsonl"
                )
                found = [json.loads(line) for line in done.stdout.split("\n")[:-1]]
                columns = (
                    [name for name in dump[0] if all(name in row for row in found)] if dump else []
                )
                ours, theirs = (
                    sorted([meaning(row[it]) for it in columns] for row in rows)
                    for rows in (found, dump)
                )
                assert ours == theirs, f"{zipper.folder.name}: {table} at {instant} {done.stderr}"
                assert not dump or len(columns) >= len(dump[0]) - 1


def test_a_rename_and_a_swap(workload, zippers):
    story = Story(workload, zippers, "a", "b", "b_next")
    story.step(
        "CREATE TABLE a (id INT PRIMARY KEY, v INT)", "INSERT INTO a VALUES (1, 1), (2, 2), (3, 3)"
    )
    story.step("RENAME TABLE a TO b")
    story.step("UPDATE b SET v = 9 WHERE id = 1")
    story.step(
        "CREATE TABLE b_next LIKE b",
        "INSERT INTO b_next SELECT id, IF(id = 2, 0, v) FROM b WHERE id < 3",
    )
    story.step("RENAME TABLE b TO b_old, b_next TO b", "DROP TABLE b_old")
    story.step("INSERT INTO b VALUES (4, 4)")
    story.check({"b": 6})


@pytest.mark.short
def test_a_new_primary_key(workload, zippers):
    story = Story(workload, zippers, "cards")
    story.step("CREATE TABLE cards (id INT PRIMARY KEY, tenant INT NOT NULL, v INT)")
    story.step("INSERT INTO cards VALUES (1, 1, 0), (2, 1, 0), (3, 2, 0)")
    story.step("ALTER TABLE cards DROP PRIMARY KEY, ADD PRIMARY KEY (tenant, id)")
    story.step("INSERT INTO cards VALUES (1, 2, 5)", "UPDATE cards SET tenant = 3 WHERE id = 2")
    story.step(
        "ALTER TABLE cards ADD uid CHAR(3)", "UPDATE cards SET uid = CONCAT(tenant, '-', id)"
    )
    story.step("ALTER TABLE cards DROP PRIMARY KEY, DROP id, ADD PRIMARY KEY (uid)")
    story.step("UPDATE cards SET v = 7 WHERE tenant = 2", "DELETE FROM cards WHERE uid = '1-1'")
    story.check()


def test_rows_that_move_between_shards(workload, zippers):
    story = Story(workload, zippers, "seats")
    story.step(*(f"CREATE TABLE seats_{n} (id INT PRIMARY KEY, v INT)" for n in (0, 1)))
    story.step("INSERT INTO seats_0 VALUES (1, 1), (2, 2), (3, 3)")
    story.step("INSERT INTO seats_1 SELECT * FROM seats_0 WHERE id > 1")
    story.step("DELETE FROM seats_0 WHERE id > 1")
    story.step("UPDATE seats_1 SET v = 0 WHERE id = 2", "DELETE FROM seats_1 WHERE id = 3")
    story.check({"seats": 4})


@pytest.mark.short
def test_cascades(workload, zippers):
    story = Story(workload, zippers, "owners", "pets", "meals")
    story.step(
        "CREATE TABLE owners (id INT PRIMARY KEY, code CHAR(2) UNIQUE)",
        """CREATE TABLE pets (id INT PRIMARY KEY, owner INT, vet CHAR(2),
           FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE ON UPDATE CASCADE,
           FOREIGN KEY (vet) REFERENCES owners (code) ON DELETE SET NULL ON UPDATE CASCADE)""",
        """CREATE TABLE meals (pet INT, n INT, PRIMARY KEY (pet, n),
           FOREIGN KEY (pet) REFERENCES pets (id) ON DELETE CASCADE ON UPDATE CASCADE)""",
    )
    story.step(
        "INSERT INTO owners VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')",
        "INSERT INTO pets VALUES (1, 1, 'b'), (2, 2, 'a'), (3, 3, 'c'), (4, 4, 'c')",
        "INSERT INTO meals VALUES (1, 1), (1, 2), (2, 1), (3, 1)",
    )
    story.step("UPDATE owners SET id = id + 10 WHERE id < 3", "UPDATE pets SET id = 7 WHERE id = 1")
    story.step("UPDATE owners SET code = 'z' WHERE code = 'b'")
    story.step("DELETE FROM owners WHERE id = 11")
    story.step(
        "BEGIN",
        "UPDATE pets SET owner = 12 WHERE owner = 3",
        "DELETE FROM owners WHERE id = 3",
        "COMMIT",
    )
    story.step("ALTER TABLE meals DROP FOREIGN KEY meals_ibfk_1")
    story.step("DELETE FROM owners WHERE id = 12")
    story.check()


def test_values_that_an_alter_converts(workload, zippers):
    story = Story(workload, zippers, "mixed")
    columns = ", ".join(f"c{n} {old}" for n, (old, _, _) in enumerate(CONVERSIONS))
    rows = (f"({row}, {', '.join(it[1][row] for it in CONVERSIONS)})" for row in range(3))
    story.step(f"CREATE TABLE mixed (id INT PRIMARY KEY, n INT, {columns})")
    story.step(f"INSERT INTO mixed VALUES {', '.join(it.replace(',', ', 0,', 1) for it in rows)}")
    story.cuts.clear()
    modified = ", ".join(f"MODIFY c{n} {new}" for n, (_, _, new) in enumerate(CONVERSIONS))
    story.step("SET sql_mode = ''", f"ALTER TABLE mixed {modified}", "SET sql_mode = DEFAULT")
    story.check()
    # Maxwell sends an invalid ENUM's empty value as NULL.
    story.zippers = {name: it for name, it in zippers.items() if name != "maxwell"}
    story.step("UPDATE mixed SET n = 1")
    story.check()


def test_pt_online_schema_change(stack, workload, zippers):
    tables = {"usual": [], "custom": ["--new-table-name=scaffold"]}
    # The tool runs on the real clock.
    workload.now = datetime.now(UTC).replace(microsecond=0) - timedelta(minutes=3)
    story = Story(workload, zippers, *tables)
    columns = "id INT PRIMARY KEY, price DECIMAL(6,2), city CHAR(4)"
    story.step(*(f"CREATE TABLE {it} ({columns})" for it in tables))
    story.step(*(f"INSERT INTO {it} VALUES (1, 1.55, 'Oslo'), (2, 2.5, 'Lima')" for it in tables))
    # Its driver knows only the older way to log in.
    mysql = stack.mysql
    mysql.run(
        "SET sql_log_bin = 0",
        f"CREATE USER pt IDENTIFIED WITH mysql_native_password BY '{mysql.password}'",
        "GRANT ALL ON *.* TO pt",
    )
    for table, options in tables.items():
        done = subprocess.run(
            [
                tool("pt-online-schema-change"),
                f"h={HOST},P={mysql.port()},u=pt,p={mysql.password},D=shop,t={table}",
                "--alter=MODIFY price DECIMAL(6,1), ADD tier CHAR(4) NOT NULL DEFAULT 'free'",
                *["--execute", "--no-version-check", "--recursion-method=none", *options],
            ],
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
    workload.now = datetime.now(UTC).replace(microsecond=0)
    story.step()
    story.step(*(f"UPDATE {it} SET tier = 'gold' WHERE id = 1" for it in tables))
    story.check(dict.fromkeys(tables, 4))
    for zipper in zippers.values():
        assert not any("scaffold" in row.get("table", "") for row in zipper.rows("status"))


def test_a_table_made_by_select(workload, zippers):
    """It comes last, as this release of Maxwell stops at the statement."""
    story = Story(workload, {k: v for k, v in zippers.items() if k != "maxwell"}, "copied")
    story.step("CREATE TABLE copied (id INT PRIMARY KEY) SELECT id, c_date FROM kinds")
    story.step("DELETE FROM copied WHERE id = 1")
    story.check()
