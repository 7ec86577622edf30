"""`revert` and `repair`, against a twin database that never ran the bad transaction."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from columns import TYPES
from live.producers import PRODUCERS
from rig import Zipper, eventually, need
from workload import COLUMNS

NAMES = ", ".join(COLUMNS)


def values(n):
    return [str(TYPES[it][n % len(TYPES[it])]) for it in COLUMNS.values()]


def assignments(n):
    return ", ".join(f"{name} = {value}" for name, value in zip(COLUMNS, values(n), strict=True))


class Twins:
    """`shop`, which the producers read, and `twin`. In a statement, @ is this story's prefix."""

    now = datetime(2024, 3, 1, tzinfo=UTC)

    def __init__(self, mysql, zipper, prefix):
        self.mysql, self.zipper, self.prefix = mysql, zipper, prefix
        self.cursor = mysql.connect().cursor()
        self.both("CREATE TABLE @marks (id BIGINT PRIMARY KEY)")

    def run(self, database, statements):
        seconds = int(Twins.now.timestamp())
        self.cursor.execute(f"USE {database}")
        for statement in statements:
            self.cursor.execute(
                f"SET TIMESTAMP = {seconds}, original_commit_timestamp = {seconds}000000"
            )
            self.cursor.execute(statement.replace("@", self.prefix))

    def both(self, *statements):
        Twins.now += timedelta(seconds=10)
        self.run("shop", statements)
        self.run("twin", statements)

    def bad(self, *statements):
        Twins.now += timedelta(seconds=10)
        self.run("shop", ["BEGIN", *statements, "COMMIT"])
        self.when = Twins.now.strftime("%Y-%m-%dT%H:%M:%SZ")

    def settle(self):
        """Waits until a later change has come, and Kafka has no more."""
        mark = int(Twins.now.timestamp())
        self.both(f"INSERT INTO @marks VALUES ({mark})")

        def has_come():
            found = self.zipper.attempt("query", f"shop.{self.prefix}marks", "--key", mark)
            assert str(mark) in found.stdout and self.zipper.count("lag") == 0

        eventually(has_come)

    def selection(self):
        span = ["--from", self.when, "--to", self.when]
        rows = self.zipper.rows("changes", "--all", "--by", "transaction", *span)
        named = {row["transaction"] for row in rows}
        if "canal" in self.prefix:
            return [f"shop.{self.prefix}*", *span]
        assert len(named) == 1
        return ["--transaction", *named]

    def mysql_runs(self, script):
        Twins.now += timedelta(seconds=10)
        seconds = int(Twins.now.timestamp())
        script = f"SET TIMESTAMP = {seconds}, original_commit_timestamp = {seconds}000000;{script}"
        client = [*self.mysql.client(), "--batch", "--skip-column-names"]
        done = subprocess.run(client, input=script, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def dump(self, database, table):
        name = f"`{(self.prefix + table).replace('`', '``')}`"
        self.cursor.execute(f"SELECT * FROM {database}.{name}")
        return {row[0].decode(): row for row in self.cursor.fetchall()}

    def differing(self, tables):
        found = set()
        for table in tables:
            ours, theirs = self.dump("shop", table), self.dump("twin", table)
            found |= {(table, key) for key in ours | theirs if ours.get(key) != theirs.get(key)}
        return found

    def history(self, tables):
        return [self.zipper.rows("query", f"shop.{self.prefix}{it}") for it in tables]

    def mend(self, tables, meanwhile=()):
        """Returns the rows that the plan listed, and those that the script left alone."""
        self.settle()
        assert self.differing(tables)
        selection = self.selection()
        script = self.zipper.ok("repair", *selection)
        plan = self.zipper.rows("revert", *selection, "--yes")
        assert self.zipper.ok("repair", *selection) == script
        self.both(*meanwhile)
        self.settle()
        history = self.history(tables)
        left_alone = self.mysql_runs(script)
        dumps = [self.dump("shop", it) for it in tables]
        assert self.mysql_runs(script) == left_alone
        assert [self.dump("shop", it) for it in tables] == dumps
        self.settle()
        self.opened = [
            (table, row["id"])
            for table, old, new in zip(tables, history, self.history(tables), strict=True)
            for row in new
            if row["valid_to"].startswith("9999") and row not in old
        ]
        assert self.zipper.count("dead_letters") == 0
        prefix = f"shop.{self.prefix}"
        listed = {(row["table"].removeprefix(prefix), row["key"]) for row in plan if "key" in row}
        return listed, [tuple(it.removeprefix(prefix).split("\t")) for it in left_alone]


@pytest.fixture(scope="module")
def databases(stack):
    stack.mysql.run("CREATE DATABASE shop", "CREATE DATABASE twin")


@pytest.fixture
def twins(request, stack, databases, zippers):
    name = getattr(request, "param", "debezium")
    need(stack, name)
    prefix = f"{request.node.originalname[-8:]}_{name}_".replace("-", "_").lstrip("_")
    return Twins(stack.mysql, zippers[name], prefix)


each_producer = pytest.mark.parametrize("twins", PRODUCERS, indirect=True)


@each_producer
def test_every_type(twins):
    columns = ", ".join(f"{name} {kind} NULL" for name, kind in COLUMNS.items())
    inserts = lambda keys: [
        f"INSERT INTO @t (id, {NAMES}) VALUES ({n}, {', '.join(values(n))})" for n in keys
    ]
    twins.both(f"CREATE TABLE @t (id INT PRIMARY KEY, note INT, {columns})", *inserts(range(24)))
    twins.both("INSERT INTO @t (id) VALUES (24), (25)")
    # A row at a time, as Canal's JSON writer fails on some large messages.
    twins.bad(
        *(f"UPDATE @t SET {assignments(n + 1)} WHERE id = {n}" for n in [*range(8), 24]),
        *(f"UPDATE @t SET {' = NULL, '.join(COLUMNS)} = NULL WHERE id = {n}" for n in range(8, 16)),
        *(f"DELETE FROM @t WHERE id = {n}" for n in [*range(16, 24), 25]),
        *inserts(range(32, 40)),
    )
    twins.both("UPDATE @t SET note = 1 WHERE id IN (1, 9)", "UPDATE @t SET c_int = 77 WHERE id = 2")
    listed, left_alone = twins.mend(["t"], ["UPDATE @t SET c_text = 'later' WHERE id = 3"])
    assert (listed, left_alone) == ({("t", "2")}, [("t", "3")])
    assert (twins.differing(["t"]), twins.opened) == (set(), [])


@pytest.mark.short
@each_producer
def test_keys_cascades_and_generated_columns(twins):
    tables = ["users", "orders", "lines", "notes"]
    twins.both(
        """CREATE TABLE @users (id INT AUTO_INCREMENT PRIMARY KEY, mail VARCHAR(20) UNIQUE, a INT, b INT,
           total INT AS (a + b) STORED, twice INT AS (a * 2),
           seen TIMESTAMP DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP)""",
        """CREATE TABLE @orders (id INT PRIMARY KEY, user_id INT, FOREIGN KEY (user_id)
           REFERENCES @users (id) ON DELETE CASCADE ON UPDATE CASCADE)""",
        """CREATE TABLE @lines (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id)
           REFERENCES @orders (id) ON DELETE CASCADE)""",
        """CREATE TABLE @notes (id INT PRIMARY KEY, user_id INT, FOREIGN KEY (user_id)
           REFERENCES @users (id) ON DELETE SET NULL)""",
        "INSERT INTO @users (id, mail, a, b) VALUES (1, 'a', 1, 1), (2, 'b', 2, 2), (3, 'c', 3, 3)",
        "INSERT INTO @users (id, mail, a, b) VALUES (4, 'd', 4, 4), (5, 'e', 5, 5), (6, 'f', 6, 6)",
        "UPDATE @users SET id = 0 WHERE id = 1",
    )
    twins.both("INSERT INTO @orders VALUES (1, 0), (2, 0), (3, 2), (4, 3)")
    twins.both(
        "INSERT INTO @lines VALUES (1, 1), (2, 2), (3, 4)", "INSERT INTO @notes VALUES (1, 0)"
    )
    twins.bad(
        "DELETE FROM @users WHERE id = 0",
        "INSERT INTO @users (id, mail, a, b) VALUES (7, 'a', 0, 0), (8, 'h', 0, 0)",
        "UPDATE @users SET id = 20 WHERE id = 2",
        "UPDATE @users SET a = 0 WHERE id IN (4, 5)",
        "UPDATE @users SET mail = 'F' WHERE id = 6",
        "INSERT INTO @orders VALUES (9, 7)",
    )
    twins.both("UPDATE @users SET mail = 'new' WHERE id = 5")
    # The twin has no such parent, and the script must not take the order away with it.
    twins.run("shop", ["INSERT INTO @orders VALUES (10, 8)"])
    listed, left_alone = twins.mend(tables)
    assert (listed, left_alone) == ({("users", "5")}, [("users", "8")])
    assert (twins.differing(tables), twins.opened) == ({("users", "8"), ("orders", "10")}, [])


def test_an_unknown_type_or_child_stops_the_script(stack, twins):
    twins.both(
        "CREATE TABLE @t (id INT PRIMARY KEY)", "CREATE TABLE @u (id INT PRIMARY KEY, d DATE)"
    )
    stack.mysql.run(
        "SET sql_log_bin = 0",
        f"""CREATE TABLE twin.unseen (id INT, FOREIGN KEY (id)
            REFERENCES shop.{twins.prefix}t (id) ON DELETE CASCADE)""",
    )
    twins.bad("INSERT INTO @t VALUES (1)")
    twins.settle()
    with pytest.raises(AssertionError, match="would cascade to a table that it does not know"):
        twins.mysql_runs(twins.zipper.ok("repair", *twins.selection()))
    assert list(twins.dump("shop", "t")) == ["1"]

    bare = Zipper(stack, "bare", [])
    source = f'"db":"shop","table":"{twins.prefix}u","ts_ms":1709251200000,"gtid":"a-b:7"'
    message = f'{{"op":"d","before":{{"id":1,"d":19784}},"after":null,"source":{{{source}}}}}'
    (bare.folder / "events.jsonl").write_text(message)
    bare.ok("ingest", "events.jsonl", "--key", "id")
    with pytest.raises(AssertionError, match="the type of d in"):
        twins.mysql_runs(bare.ok("repair", "--transaction", "a-b:7"))


def test_only_an_operator_heals_what_was_reverted(stack, twins, new_zipper):
    twins.both("CREATE TABLE @t (id INT PRIMARY KEY, v INT, w INT)")
    twins.both("INSERT INTO @t VALUES (1, 1, 1), (2, 2, 2), (4, 0, 0)")
    twins.bad(
        "UPDATE @t SET v = 0", "DELETE FROM @t WHERE id = 2", "INSERT INTO @t VALUES (3, 0, 0)"
    )
    twins.settle()
    table, link = (
        f"shop.{twins.prefix}t",
        f"[mysql]\nurl = '{stack.mysql.url()}'\naudit_every = '1d'",
    )
    linked = new_zipper(need(stack, "debezium").topics, link)
    linked.catch_up()
    linked.ok("revert", *twins.selection(), "--yes")
    # The second shows that events were lost, for which the service heals the table.
    stack.mysql.run("SET sql_log_bin = 0", f"UPDATE {table} SET w = 9 WHERE id IN (1, 4)")
    twins.both("UPDATE @t SET v = 4 WHERE id = 4")
    linked.start()

    def has(rows):
        found = linked.rows("query", table, "--as-of", "now", "--columns", "id,v,w")
        assert [tuple(row.values()) for row in found] == rows

    eventually(lambda: has([(1, 1, 9), (2, 2, 2), (4, 4, 9)]))
    assert "zipper repair" in linked.refused("audit", table)
    linked.ok("audit", table, "--heal")
    eventually(lambda: has([(1, 0, 9), (3, 0, 0), (4, 4, 9)]))


# Last, as Canal and Maxwell die at such names.
def test_quotes_and_backslashes(twins):
    table, column = "q'\"\\`;é\\", "`c'\"\\``; -- \\`"
    quoted = f"`@{table.replace('`', '``')}`"
    rows = r"""('k''"\\', 'v\\''; DROP TABLE x; -- '), ('\\g', '\0\Z\r\n'), ('`', '%_ ')"""
    twins.both(
        f"CREATE TABLE {quoted} (id VARCHAR(9) PRIMARY KEY, {column} VARCHAR(40) CHARSET latin1)",
        f"INSERT INTO {quoted} VALUES {rows}, ('é', 'é')",
    )
    twins.bad(
        f"UPDATE {quoted} SET {column} = CONCAT('\\\\', CHAR(39 USING latin1), {column}) WHERE id <> '`'",
        f"DELETE FROM {quoted} WHERE id IN ('`', '\\\\g')",
        f"INSERT INTO {quoted} VALUES (CHAR(39), '\\\\')",
        f"UPDATE {quoted} SET id = 'É' WHERE id = 'é'",
    )
    assert twins.mend([table]) == (set(), [])
    assert (twins.differing([table]), twins.opened) == (set(), [])
