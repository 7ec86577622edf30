"""The MySQL link: the first load, audits and healing, while MySQL is being written to."""

import json
import re
import subprocess
import time

import pytest
import trustme
from live.producers import PRODUCERS
from rig import BINARY, eventually, need
from workload import Workload
from writer import Writer

# A table's key, and its value for a number.
KEYS = {
    "pairs": ("a INT, b INT, PRIMARY KEY (b, a)", "{n} % 7, {n} DIV 7"),
    "words": ("a VARCHAR(20), b INT, PRIMARY KEY (a)", "CONCAT(ELT({n} % 4 + 1, CHAR(66, 39 USING utf8mb4), 'a\\\\', 'é', '_'), {n}), 0"),
    "blobs": ("a BINARY(16), b INT, PRIMARY KEY (a)", "UNHEX(LEFT(MD5({n}), 30)), 0"),
    "odd name": ("a ENUM('z','a'), b DATETIME(3), PRIMARY KEY (a, b)", "{n} % 2 + 1, FROM_UNIXTIME({n} / 4)"),
    "parts_0": ("a INT, b INT, PRIMARY KEY (a)", "{n} * 2, 0"),
    "parts_1": ("a INT, b INT, PRIMARY KEY (a)", "{n} * 2 + 1, 0"),
}  # fmt: skip
SHARDS = "[tables.'shop.parts']\nsources = 'shop\\.parts_\\d'"


@pytest.fixture(scope="module")
def stack(stack):
    stack.workload = Workload(stack.mysql, 1)
    return stack


@pytest.fixture
def linked(stack, new_zipper):
    def make(producer, more="", url=None, every="1d"):
        link = f"[mysql]\nurl = '{url or stack.mysql.url()}'\naudit_every = '{every}'\n{more}"
        return new_zipper(need(stack, producer).topics, link)

    return make


def quoted(table):
    return "shop.`" + table.replace("`", "``") + "`"


def fill(mysql, table, rows, values):
    """With rows that no producer sees."""
    numbers = f"WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {rows})"
    mysql.run(
        "SET sql_log_bin = 0, cte_max_recursion_depth = 10000000",
        f"INSERT INTO {quoted(table)} {numbers} SELECT {values.format(n='n')} FROM s",
    )


def findings(zipper, *arguments):
    done = zipper.attempt("audit", *arguments, "--format", "jsonl")
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    found = [(it["result"], it["rows"]) for it in rows if it["result"].startswith(("only", "diff"))]
    assert rows and done.returncode == (bool(found) and "--heal" not in arguments), done.stderr
    return found


def table_status(zipper, table):
    found = [
        it for it in zipper.rows("status") if (it["type"], it.get("table")) == ("table", table)
    ]
    assert found
    return found[0]


@pytest.mark.parametrize("name", PRODUCERS)
def test_every_type_equals_mysqls(stack, linked, name):
    zipper = linked(name)

    def has_the_rows():
        zipper.catch_up()
        assert zipper.count("changes") == len(stack.workload.dump("kinds"))

    eventually(has_the_rows)
    assert findings(zipper, "shop.kinds") == []
    zipper.ok("load", "shop.kinds", "--from-mysql", "--data-dir", "loaded")
    loaded = zipper.rows("query", "shop.kinds", "--data-dir", "loaded")
    for ours, theirs in zip(loaded, zipper.rows("query", "shop.kinds"), strict=True):
        assert ours | {"valid_from": 0} == theirs | {"valid_from": 0}


def hashing(zipper, **tables):
    settings = zipper.folder / "zipper.toml"
    text = settings.read_text().replace(
        "[history]", "[history]\nhash_key = 'a made-up key to test'"
    )
    sections = [f"[tables.'shop.{name}']\nhash = {json.dumps(it)}\n" for name, it in tables.items()]
    settings.write_text(text + "\n" + "".join(sections))
    return zipper


@pytest.mark.parametrize("name", PRODUCERS)
def test_every_types_digest_equals_that_of_mysqls_value(stack, linked, name):
    rows = stack.workload.dump("kinds")
    plain = linked(name)
    plain.ok("load", "shop.kinds", "--from-mysql", "--data-dir", "plain")
    columns = plain.rows("query", "shop.kinds", "--data-dir", "plain")[0]
    columns = [it for it in columns if not it.startswith("valid_")]
    zipper = hashing(plain, kinds=columns)

    def has_the_rows():
        zipper.catch_up()
        assert zipper.count("changes") == len(rows)

    eventually(has_the_rows)
    values = [row[it] for row in zipper.rows("query", "shop.kinds") for it in columns]
    assert all(it is None or re.fullmatch("[0-9a-f]{64}", it) for it in values)
    assert findings(zipper, "shop.kinds") == []


def test_an_audit_heals_a_table_whose_key_is_hashed(stack, linked):
    unlogged = lambda *statements: stack.mysql.run("SET sql_log_bin = 0", *statements)
    unlogged("CREATE TABLE shop.people (mail VARCHAR(40) PRIMARY KEY, phone BIGINT)")
    fill(stack.mysql, "people", 3000, "CONCAT({n}, '@example.org'), {n}")
    zipper = hashing(linked("debezium"), people=["mail", "phone"])
    zipper.ok("load", "shop.people", "--from-mysql")
    assert findings(zipper, "shop.people") == []
    unlogged(
        "DELETE FROM shop.people WHERE phone = 1",
        "UPDATE shop.people SET phone = 0 WHERE phone IN (2, 3)",
        "INSERT INTO shop.people VALUES ('new@example.org', 7)",
    )
    expected = [("only in MySQL", 1), ("only in the table", 1), ("different", 2)]
    assert findings(zipper, "shop.people", "--heal") == expected
    assert findings(zipper, "shop.people") == []
    assert len(zipper.rows("query", "shop.people", "--key", "2@example.org")) == 2
    assert "example.org" not in zipper.ok("query", "shop.people")


def test_names_stay_names(stack, linked):
    """Unlogged, as Canal and Maxwell stop at such a table."""
    table = "a`; DROP TABLE kinds; -- '"
    create = f"CREATE TABLE {quoted(table)} (`i``d` INT PRIMARY KEY, `a'b\\` INT)"
    stack.mysql.run("SET sql_log_bin = 0", create)
    fill(stack.mysql, table, 40, "{n}, 0")
    zipper = linked("debezium")
    zipper.ok("load", f"shop.{table}", "--from-mysql")
    stack.mysql.run("SET sql_log_bin = 0", f"DELETE FROM {quoted(table)} LIMIT 1")
    assert findings(zipper, f"shop.{table}") == [("only in the table", 1)]


def test_keys_that_mysql_orders_otherwise(stack, linked):
    unlogged = lambda *statements: stack.mysql.run("SET sql_log_bin = 0", *statements)
    unlogged("CREATE TABLE shop.mixed (id CHAR(24) PRIMARY KEY, n INT)")
    fill(stack.mysql, "mixed", 30_000, "TO_BASE64(UNHEX(MD5({n}))), {n}")
    zipper = linked("debezium")
    zipper.ok("load", "shop.mixed", "--from-mysql")
    unlogged(
        "DELETE FROM shop.mixed WHERE n % 100 = 0",
        "UPDATE shop.mixed SET n = 0 WHERE n % 200 = 1",
        "UPDATE shop.mixed SET id = REVERSE(id) WHERE n % 300 = 2",
    )
    expected = [("only in MySQL", 100), ("only in the table", 400), ("different", 150)]
    assert findings(zipper, "shop.mixed", "--heal") == expected
    assert findings(zipper, "shop.mixed") == []


def test_a_first_load_under_writes_with_every_kind_of_key(stack, linked):
    for table, (key, values) in KEYS.items():
        stack.mysql.run(f"CREATE TABLE {quoted(table)} (v INT, {key})")
        fill(stack.mysql, table, 3000, f"0, {values}")

    def statement(random):
        table = random.choice(list(KEYS))
        values = KEYS[table][1].format(n=random.randrange(1, 3300))
        if random.random() < 0.2 and table != "odd name":
            return f"DELETE FROM {quoted(table)} WHERE (a, b) = ({values})"
        return f"INSERT INTO {quoted(table)} VALUES (1, {values}) ON DUPLICATE KEY UPDATE v = v + 1"

    zippers = [linked(name, SHARDS).start() for name in stack.producers]
    tables = sorted({"shop." + table.split("_")[0] for table in KEYS})
    with Writer(stack.mysql, statement, rate=100):
        for zipper in zippers:
            for table in tables:
                zipper.ok("load", table, "--from-mysql")
            # This also ends the doubts of scheduled audits that came before the load.
            assert findings(zipper, *tables, "--heal") == []
        hidden = (
            f"UPDATE {quoted(it)} SET v = -1 WHERE v = 0 ORDER BY a, b LIMIT 2" for it in KEYS
        )
    stack.mysql.run("SET sql_log_bin = 0", *hidden)
    stack.mysql.run("CREATE TABLE shop.beats (id INT PRIMARY KEY)")
    with Writer(stack.mysql, lambda it: f"REPLACE INTO shop.beats VALUES ({it.randrange(999)})", 5):
        for zipper in zippers:
            assert sum(rows for _, rows in findings(zipper, *tables, "--heal")) == 2 * len(KEYS)
            assert findings(zipper, *tables) == []
            assert zipper.count("lost_events") == 0


@pytest.mark.short
def test_a_dropped_partition_heals_with_no_command(stack, linked):
    stack.mysql.run(
        """CREATE TABLE shop.days (id INT PRIMARY KEY) PARTITION BY RANGE (id)
           (PARTITION old VALUES LESS THAN (3), PARTITION new VALUES LESS THAN MAXVALUE)""",
        "INSERT INTO shop.days VALUES (1), (2), (3)",
        "ALTER TABLE shop.days DROP PARTITION old",
    )
    zippers = [linked(name, "[tables.'shop.days']") for name in stack.producers]
    for zipper in zippers:

        def is_in_doubt(zipper=zipper):
            zipper.catch_up()
            assert table_status(zipper, "shop.days")["state"] == "in doubt"

        eventually(is_in_doubt)
        zipper.start()
    for zipper in zippers:

        def is_healed(zipper=zipper):
            assert table_status(zipper, "shop.days")["state"] == "live"

        eventually(is_healed, 180)
        assert [it["id"] for it in zipper.rows("query", "shop.days", "--as-of", "now")] == [3]
        assert zipper.rows("log")[-1]["counts"] == {"rows_healed": 2}


def test_a_failing_link_is_told_and_stops_no_ingestion(stack, linked):
    mysql = stack.mysql
    mysql.run("SET sql_log_bin = 0", f"CREATE USER blind IDENTIFIED BY '{mysql.password}'")
    mysql.run(
        "SET sql_log_bin = 0",
        f"CREATE USER half IDENTIFIED BY '{mysql.password}'",
        "GRANT SELECT ON shop.* TO half",
    )
    mysql.run("CREATE TABLE shop.notes (id INT PRIMARY KEY)")
    for nth, (url, remedy) in enumerate(
        [
            (mysql.url().replace("@", "x@"), "check the user and the password"),
            (mysql.url("blind"), "grant it SELECT"),
            (mysql.url("half"), "REPLICATION CLIENT"),
            (
                mysql.url().rsplit(":", 1)[0] + f":{mysql.port('unused')}",
                "check that it is running",
            ),
        ]
    ):
        zipper = linked("debezium", url=url).start()
        mysql.run(f"INSERT INTO shop.notes VALUES ({nth})")

        def goes_on(zipper=zipper, nth=nth, remedy=remedy):
            assert table_status(zipper, "shop.notes")["changes"] == nth + 1
            assert any(remedy in it.get("warning", "") for it in zipper.rows("status"))

        eventually(goes_on)
        said = zipper.refused("audit", "shop.notes")
        assert remedy in said
        assert mysql.password not in said + zipper.log.read_text() + zipper.ok("status")
        zipper.kill()


def test_tls_checks_the_servers_certificate(stack, linked, tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "own.pem"
    )
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    stranger.cert_pem.write_to_path(tmp_path / "other.pem")
    stack.mysql.run(
        *(
            f"SET GLOBAL ssl_{it} = '{tmp_path / file}.pem'"
            for it, file in [("cert", "own"), ("key", "own"), ("ca", "ca")]
        ),
        "SET sql_log_bin = 0",
        "ALTER INSTANCE RELOAD TLS",
        f"CREATE USER sealed IDENTIFIED BY '{stack.mysql.password}' REQUIRE SSL",
        "GRANT SELECT, REPLICATION CLIENT ON *.* TO sealed",
    )
    load, url = ["load", "shop.kinds", "--from-mysql"], stack.mysql.url("sealed")
    linked("debezium", f"ca_file = '{tmp_path / 'ca.pem'}'", url).ok(*load)
    assert "certificate" in linked(
        "debezium", f"ca_file = '{tmp_path / 'other.pem'}'", url
    ).refused(*load)
    assert "denied" in linked("debezium", url=url).refused(*load)


def test_a_million_rows_under_a_thousand_writes_a_second(stack, linked):
    for name in stack.producers.keys() - {"debezium"}:
        stack.producers[name].kill()
    mysql, rows = stack.mysql, 1_000_000
    mysql.run(
        "CREATE TABLE shop.big (id BIGINT PRIMARY KEY, city VARCHAR(20), balance DECIMAL(12,2), seen DATETIME)"
    )
    fill(mysql, "big", rows, "{n}, CONCAT('city ', {n} % 999), {n} / 100, FROM_UNIXTIME({n})")
    zipper = linked("debezium")

    # Its connection is lost, then it is killed, and each time it carries on.
    for is_killed in (False, True):
        load = subprocess.Popen(
            [BINARY, "load", "shop.big", "--from-mysql"],
            cwd=zipper.folder,
            stderr=subprocess.PIPE,
            text=True,
        )
        time.sleep(1)
        threads = [row[0].decode() for row in mysql.run("SHOW PROCESSLIST") if row[1] == b"zipper"]
        load.kill() if is_killed else mysql.run(*(f"KILL {it}" for it in threads))
        said = load.communicate()[1]
        assert load.returncode != 0 and (is_killed or "MySQL at" in said)
        assert table_status(zipper, "shop.big")["state"] == "in doubt"
    loaded = table_status(zipper, "shop.big")["changes"]
    zipper.start()

    def statement(random):
        # The last keys are left for the changes that no producer sees.
        key = random.randrange(1, rows - 100) if random.random() < 0.9 else random.randrange(1, 20)
        return random.choice(
            [f"UPDATE shop.big SET balance = balance + 1 WHERE id = {key}"] * 8
            + [
                f"DELETE FROM shop.big WHERE id = {key}",
                f"REPLACE INTO shop.big VALUES ({key}, 'new', 0, NOW())",
            ]
        )

    with Writer(mysql, statement, rate=1000, together=20) as writer:
        assert zipper.rows("load", "shop.big", "--from-mysql")[0]["rows"] <= rows - loaded
        for nth in range(20):
            mysql.run(
                "SET sql_log_bin = 0",
                f"UPDATE shop.big SET city = 'hidden' WHERE id = {rows - nth}",
            )
            assert findings(zipper, "shop.big", "--heal") == [("different", 1)]
    assert writer.count > 0 and zipper.count("lost_events") == 0
    print(f"{writer.rate:.0f} writes a second")
