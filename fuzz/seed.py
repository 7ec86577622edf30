"""Fills fuzz/corpus with inputs made from the project's tests. src/lib.rs gives their layout."""

import gzip
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RECORD_END, PART_END = b"\x1e", b"\x1f"
# A column's type, and its value as Canal writes it.
COLUMNS = [
    ("bigint unsigned", "7"),
    ("decimal(10,2)", "-1.50"),
    ("timestamp(3)", "2024-03-02 14:01:59.250"),
    ("time", "-100:00:01"),
    ("set('a','b')", "3"),
    ("json", '{"a": [1e2, null]}'),
    ("date", "31 Jan 2024"),
    ("varbinary(4)", "\u00ff\u0000"),
]


def literals(pattern: str) -> Iterator[str]:
    """The string literals in the Rust files that match."""
    literal = re.compile(r'r#"(.*?)"#|"((?:[^"\\]|\\.)*)"', re.DOTALL)
    for path in sorted(ROOT.glob(pattern)):
        for raw, plain in literal.findall(path.read_text(encoding="utf-8")):
            yield raw or plain


def condition() -> Iterator[bytes]:
    for path in ("src/zip/condition/mod.rs", "src/model/transaction_id.rs"):
        yield from (text.encode() for text in literals(path))


def ddl() -> Iterator[bytes]:
    for text in literals("src/decode/ddl/tests.rs"):
        yield text.encode()
        yield f"ALTER TABLE t ADD c {text}".encode()


def captured() -> Iterator[bytes]:
    """One record of each form and rough size from the `kcat -J` dumps."""
    seen = set()
    for path in sorted(ROOT.glob("tests/data/**/events.jsonl.gz")):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            record = json.loads(line)
            value = record["payload"] or ""
            form = (
                path,
                record["topic"],
                *re.findall(r'"op":"."', value),
                len(value) // 200,
            )
            if form not in seen:
                seen.add(form)
                parts = [value, record.get("key"), *record.get("headers", [])]
                yield PART_END.join((part or "").encode() for part in parts)


def messages() -> Iterator[Any]:
    row = {f"c{nth}": value for nth, (_, value) in enumerate(COLUMNS)}
    types = {f"c{nth}": name for nth, (name, _) in enumerate(COLUMNS)}
    table = {"database": "d", "table": "t"}
    canal = table | {"es": 5000, "pkNames": ["c0"], "mysqlType": types, "isDdl": False}
    yield canal | {
        "type": "UPDATE",
        "data": [row, row],
        "old": [{"c1": None}, {"c0": "8"}],
    }
    yield canal | {"type": "DELETE", "id": 0, "data": [row], "_tidb": {"commitTs": 9}}
    yield canal | {"type": "ALTER", "isDdl": True, "sql": "ALTER TABLE t DROP c1"}
    maxwell = table | {
        "ts": 5,
        "position": "b.1:4",
        "xoffset": 1,
        "primary_key_columns": ["c0"],
    }
    nested = row | {
        "set": ["a"],
        "shape": "POLYGON ((0 0, 1 0, 0 0))",
        "n": 1.5,
        "j": {"a": True},
    }
    for kind in ["update", "bootstrap-insert", "bootstrap-complete"]:
        yield maxwell | {"type": kind, "data": nested, "old": {"c1": None}}
    yield maxwell | {"type": "table-alter", "sql": "ALTER TABLE t ADD a INT"}
    source = {"db": "d", "table": "t", "ts_ms": 5000, "file": "b.1", "pos": 4, "row": 0}
    yield {"op": "u", "before": row, "after": nested, "source": source}
    yield row | {"__op": "d", "__deleted": "true", "__source_ts_ms": 5000}


def json_records() -> Iterator[bytes]:
    yield from captured()
    for text in [*literals("src/decode/**/*.rs"), *literals("tests/decod*/**/*.rs")]:
        if text.startswith('{"'):
            yield text.encode()
    for message in messages():
        record = json.dumps(message).encode() + PART_END + b'{"c0":7}'
        tombstone = PART_END.join([b"", b'{"c0":7}', b"__source_ts_ms", b"6000"])
        yield RECORD_END.join([record, record, tombstone])


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def avro_fields(*fields: int | bytes) -> bytes:
    return b"".join(
        varint(2 * field) if isinstance(field, int) else varint(2 * len(field)) + field
        for field in fields
    )


def avro() -> Iterator[bytes]:
    schema = (ROOT / "tests/data/envelope.avsc").read_bytes()
    row = avro_fields(1, 7, b"\x04\xd2", 1, 19784)
    body = row + row + avro_fields(5000, 0, b"false", b"d", 1, b"t", b"b.1", 4, 0, b"u")
    for framing, width in enumerate([4, 8, 4, 4]):
        key = b"\0" + (1).to_bytes(width, "big") + avro_fields(7)
        for schema_id in [2, 3]:
            value = b"\0" + schema_id.to_bytes(width, "big") + body
            yield bytes([framing]) + schema + RECORD_END + value + PART_END + key
    guid = [b"__value_schema_id", b"\1" + bytes(16)]
    kinds: list[Any] = [
        {"type": "array", "items": "double"},
        {"type": "map", "values": ["null", "boolean"]},
        {"type": "enum", "name": "E", "symbols": ["a"]},
        {"type": "fixed", "name": "F", "size": 1, "logicalType": "decimal"},
        "E",
        "float",
    ]
    record = {
        "type": "record",
        "name": "R",
        "fields": [{"name": "f", "type": k} for k in kinds],
    }
    yield (b"\0" + json.dumps(record).encode() + RECORD_END + PART_END.join([bytes(9), b"", *guid]))


def protobuf(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        varint(tag << 3) + varint(value)
        if isinstance(value, int)
        else varint(tag << 3 | 2) + varint(len(value)) + value
        for tag, value in fields
    )


def canal_protobuf() -> Iterator[bytes]:
    columns = [
        protobuf(
            (1, nth),
            (3, b"c%d" % nth),
            (4, nth == 0),
            (8, value.encode()),
            (10, of.encode()),
        )
        for nth, (of, value) in enumerate(COLUMNS)
    ]
    whole = protobuf(*[(image, column) for image in (1, 2) for column in columns])
    minimal = protobuf((1, columns[0]), (2, columns[1]))
    changes = [protobuf((2, kind), (12, whole), (12, minimal)) for kind in (1, 2, 3)]
    changes += [
        protobuf((2, 2), (12, minimal)),
        protobuf((2, 8), (10, 1), (11, b"TRUNCATE t")),
    ]
    header = protobuf((2, b"b.1"), (3, 4), (4, 1), (6, 5000), (8, b"d"), (9, b"t"))
    for change in changes:
        entry = protobuf((1, header), (2, 2), (3, change))
        yield protobuf((3, 7), (5, protobuf((2, protobuf((2, 1))), (2, entry), (2, entry))))


def dump() -> Iterator[bytes]:
    create = b"/*!40103 SET TIME_ZONE='+00:00' */;\nCREATE TABLE `t` (a INT, b BLOB, c BIT(3));\n"
    rows = b"INSERT INTO `t` (`a`) VALUES (-1.5e3,_binary 'a\\0''b',b'101'),(NULL,0x0A,\"c\");\n"
    routine = b"DELIMITER ;;\nCREATE TRIGGER x BEGIN SET @a = ';'; END ;;\nDELIMITER ;\n"
    yield b"-- MySQL dump 10.13\n" + create + rows + routine + b"-- Dump completed\n"


def main() -> None:
    makers = {
        "json": json_records,
        "ddl": ddl,
        "condition": condition,
        "avro": avro,
        "canal_protobuf": canal_protobuf,
        "dump": dump,
    }
    for target, make in makers.items():
        corpus = ROOT / "fuzz/corpus" / target
        corpus.mkdir(parents=True, exist_ok=True)
        for seed in make():
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main()
