//! Readings and values together: from a cell to its text, and which texts are equal.

use super::cell::{Cell, Token};
use super::reading::Reading;
use super::time::Zone;
use super::value::{Kind, Value};
use crate::proto::Dialect::{self, Canal, Debezium, Maxwell, Mysql};
use crate::proto::{Column, Wire};

fn reading(dialect: Dialect, sent: &str, wire: Wire, declared: &str) -> Reading {
    let sql_type = (!sent.is_empty()).then(|| sent.into());
    let column = Column { name: "c".into(), sql_type, wire: wire as i32 };
    Reading::new(dialect, &column, declared.parse().ok().as_ref(), &Zone::named("+08:00").unwrap())
}

/// A quote marks text, and a bracket a nested value.
fn cell(spelt: &str) -> Cell<'_> {
    match spelt.strip_prefix('\'') {
        Some(text) => Cell::text(text),
        None if spelt.starts_with(['{', '[']) => Cell::new(Token::Nested, spelt.as_bytes()),
        None => Cell::number(spelt),
    }
}

fn read(dialect: Dialect, declared: &str, spelt: &str) -> Result<String, String> {
    let mut out = String::from("kept");
    let outcome = reading(dialect, "", Wire::Usual, declared).read(cell(spelt), &mut out);
    assert!(outcome.is_ok() || out == "kept");
    outcome.map(|_| out.split_off(4))
}

#[test]
fn other_spellings_read_as_the_canonical_one() {
    for (dialect, declared, spelt, canonical) in [
        (Mysql, "", "'007", "007"),
        (Mysql, "", "1.50", "1.50"),
        (Mysql, "int zerofill", "'00042", "42"),
        (Mysql, "int", "' -7.0", "-7"),
        (Mysql, "boolean", "'TRUE", "1"),
        (Mysql, "bit(4)", "'b'101'", "5"),
        (Mysql, "decimal(12,2)", "'1.5E3", "1500.00"),
        (Mysql, "date", "'2024/3/2", "2024-03-02"),
        (Mysql, "date", "20240302", "2024-03-02"),
        (Mysql, "date", "'2024-03-02 00:00:00.0", "2024-03-02"),
        (Mysql, "datetime", "'2024-03-02T07:08:09.0", "2024-03-02 07:08:09"),
        (Mysql, "datetime", "'20240302070809", "2024-03-02 07:08:09"),
        (Mysql, "datetime(2)", "'2024/3/2 7:08", "2024-03-02 07:08:00.00"),
        (Mysql, "timestamp", "'2024-03-02 07:00:00", "2024-03-01T23:00:00Z"),
        (Mysql, "timestamp(3)", "'2024-03-02T07:00:00.5-01:30", "2024-03-02T08:30:00.500Z"),
        (Mysql, "year", "'2024-01-01", "2024"),
        (Mysql, "enum('2','1')", "'1", "1"),
        (
            Mysql,
            "json",
            r#"'{"bb":1.0E2,"c":[ ],"a":"\u00e9"}"#,
            r#"{"a": "é", "c": [], "bb": 100.0}"#,
        ),
        (Canal, "enum('2','1')", "'1", "2"),
        (Canal, "datetime", "'2024-03-02 07:08:09.120000", "2024-03-02 07:08:09.120000"),
        (Canal, "double", "'1.0E10", "10000000000"),
        (Maxwell, "json", "'say \"hi\"", r#""say \"hi\"""#),
        (Maxwell, "decimal(10,2)", "12.5", "12.50"),
        (Debezium, "decimal(10,2)", "'+y4=", "-12.34"),
        (Debezium, "decimal(10,2)", "'1234", "-26588.24"),
        (Debezium, "decimal(10,0)", "'1234", "1234"),
        (Debezium, "decimal(10,2)", "'1.25", "1.25"),
        (Debezium, "decimal(10,2)", "1234", "1234.00"),
        (Debezium, "decimal", r#"{"scale":2,"value":"BNI="}"#, "12.34"),
        (Debezium, "bigint unsigned", "'AP//////////", "18446744073709551615"),
        (Debezium, "float", "3.140000104904175", "3.14"),
        (Debezium, "varbinary(4)", "'__4AgA==", "//4AgA=="),
        (Debezium, "date", "'2024-05-06Z", "2024-05-06"),
        (Debezium, "time", "'07:08:09Z", "07:08:09"),
        (Debezium, "datetime", "'2024-05-06T07:08:09Z", "2024-05-06 07:08:09"),
        (Debezium, "date", r#"{"year":0,"month":0,"day":0,"specialValue":null}"#, "0000-00-00"),
        (Debezium, "time(1)", r#"{"hours":-30,"minutes":-1,"nanos":-500000000}"#, "-30:01:00.5"),
        (
            Debezium,
            "timestamp",
            r#"{"year":2024,"month":5,"day":6,"hour":7,"picoseconds":1000000,"offsetSeconds":3600}"#,
            "2024-05-06T06:00:00.000001Z",
        ),
    ] {
        assert_eq!(read(dialect, declared, spelt).as_deref(), Ok(canonical), "{declared} {spelt}");
    }
}

#[test]
fn what_is_ambiguous_or_does_not_fit_is_refused_with_a_remedy() {
    for (dialect, declared, spelt, remedy) in [
        (Mysql, "date", "'01/02/2024", "year first"),
        (Mysql, "date", "'24-01-02", "year first"),
        (Mysql, "date", "'2024111", "year first"),
        (Mysql, "date", "'2024-02-30", "year first"),
        (Mysql, "date", "'2024-03-02 10:00:00", "year first"),
        (Mysql, "datetime", "'2024-03-02 10:00:00+08:00", "year first"),
        (Mysql, "int", "'1.5", "`types`"),
        (Mysql, "double", "'NaN", "`types`"),
        (Mysql, "decimal(8,2)", "'1,50", "`types`"),
        (Mysql, "blob", "'not base64", "base64"),
        (Canal, "enum('a')", "'2", "`types`"),
        (Canal, "json", "'JSON_REPLACE(c, \"$.a\", 1)", "binlog_row_value_options"),
        (Debezium, "decimal", "'BNI=", "scale"),
        (Debezium, "datetime", "1709341200000000", "precision"),
    ] {
        let cause = read(dialect, declared, spelt).unwrap_err();
        assert!(cause.starts_with("column \"c\"") && cause.contains(remedy), "{spelt}: {cause}");
    }
}

#[test]
fn a_declared_type_refines_the_messages_but_never_contradicts_it() {
    for (dialect, sent, wire, declared, spelt, canonical) in [
        (Debezium, "bigint", Wire::Usual, "bigint unsigned", "-1", "18446744073709551615"),
        (Debezium, "bigint", Wire::Usual, "datetime", "5", "5"),
        (Debezium, "datetime", Wire::Millis, "datetime(6)", "1", "1970-01-01 00:00:00.001000"),
        (Debezium, "datetime(6)", Wire::Nanos, "datetime", "1000000000", "1970-01-01 00:00:01"),
        (Debezium, "decimal(10,2)", Wire::Unscaled, "decimal(12,4)", "'BNI=", "12.34"),
        (Debezium, "decimal(20,0)", Wire::Unscaled, "bigint unsigned", "'BNI=", "1234"),
        (Debezium, "", Wire::String, "decimal(10,2)", "'1234", "1234.00"),
        (Canal, "enum", Wire::Usual, "enum('a','b')", "'2", "b"),
        (Canal, "enum('x','y')", Wire::Usual, "enum('a','b')", "'2", "y"),
        (Canal, "varchar(8)", Wire::Usual, "int", "'007", "007"),
    ] {
        let mut out = String::new();
        reading(dialect, sent, wire, declared).read(cell(spelt), &mut out).unwrap();
        assert_eq!(out, canonical, "{sent} as {declared}");
    }
}

#[test]
fn well_known_text_of_every_shape_equals_its_binary() {
    let point = |x: f64| [x.to_le_bytes(), 2f64.to_le_bytes()].concat();
    let head = |code: u8, count: u8| vec![1, code, 0, 0, 0, count, 0, 0, 0];
    let tagged = |x| [vec![1, 1, 0, 0, 0], point(x)].concat();
    let ring = [vec![2, 0, 0, 0], point(1.0), point(-3.5)].concat();
    for (text, wkb) in [
        ("'MULTIPOINT ((1 2), (3 2))", [head(4, 2), tagged(1.0), tagged(3.0)].concat()),
        ("'MULTIPOINT(1 2,3 2)", [head(4, 2), tagged(1.0), tagged(3.0)].concat()),
        ("'MULTIPOLYGON (((1 2, -3.5 2)))", [head(6, 1), head(3, 1), ring].concat()),
        ("'GEOMETRYCOLLECTION (POINT (1 2))", [head(7, 1), tagged(1.0)].concat()),
    ] {
        let latin1: String = [&[0; 4], &wkb[..]].concat().into_iter().map(char::from).collect();
        let expected = read(Canal, "geometry", &format!("'{latin1}")).unwrap();
        assert_eq!(read(Maxwell, "geometry", text), Ok(expected));
    }
}

#[test]
fn equality_follows_meaning() {
    use Kind::*;
    let (same, alike, different) = ((true, true), (false, true), (false, false));
    for (a, b, expected) in [
        ((Integer, "7"), (Text, "7"), same),
        ((Integer, "7"), (Text, "007"), different),
        ((Text, "1.0"), (Text, "1.00"), different),
        ((Null, ""), (Text, ""), different),
        ((Null, ""), (Absent, ""), different),
        ((Decimal, "12.50"), (Decimal, "12.5000"), same),
        ((Decimal, "12.50"), (Float, "1.25E1"), same),
        ((Decimal, "12.00"), (Integer, "12"), same),
        ((Decimal, "12.50"), (Text, "12.5"), same),
        ((Decimal, "-12.50"), (Decimal, "12.50"), different),
        ((Decimal, "12345.67"), (Decimal, "12345.7"), different),
        ((Float, "12345.67"), (Float, "12345.70"), different),
        ((Float, "0.10000000000000000001"), (Float, "0.1"), different),
        ((Integer, "9007199254740993"), (Double, "9.007199254740992e15"), different),
        ((Single, "3.14"), (Float, "3.140000104904175"), same),
        ((Single, "3.14"), (Double, "3.140000104904175"), same),
        ((Single, "3.14"), (Double, "3.1400001049"), different),
        ((Single, "0.1"), (Double, "0.100000001"), different),
        ((Double, "5e-324"), (Float, "4.9E-324"), same),
        ((Float, "3.14"), (Float, "3.140000104904175"), alike),
        ((Single, "0.27163395"), (Single, "0.271634"), alike),
        ((Single, "1234565"), (Single, "1234560"), alike),
        ((Single, "0.27163395"), (Single, "0.271635"), different),
        ((Double, "0.27163395"), (Double, "0.271634"), different),
        ((Time, "01:00:00"), (Time, "01:00:00.000"), same),
        ((Date, "2024-03-02"), (DateTime, "2024-03-02 00:00:00"), same),
        ((DateTime, "2024-03-02 10:00:00"), (Text, "2024-03-02 10:00:00.0"), same),
        ((Timestamp, "2024-03-02T10:00:00.910Z"), (Text, "2024-03-02 10:00:00.91"), same),
        ((Text, "2024-03-02T10:00:00.910Z"), (Text, "2024-03-02T10:00:00.91Z"), alike),
        ((Date, "0000-00-00"), (Null, ""), alike),
        ((Date, "2024-03-02"), (Null, ""), different),
        ((Year, "1999"), (Integer, "1999"), same),
        ((Json, r#"{"a": 2.0, "b": 1}"#), (Text, r#"{"b":1,"a":2}"#), same),
        ((Json, "[1e30, -1e-30]"), (Json, "[10e29, -0.1e-29]"), same),
        ((Json, "1e30"), (Json, "1e31"), different),
        ((Json, "[1, 2]"), (Json, "[2, 1]"), different),
        ((Json, r#"["7"]"#), (Json, "[7]"), different),
        ((Text, r#"{"n": 373}"#), (Text, r#"{"n":373}"#), alike),
        ((Text, "a,b"), (Text, r"a\,b"), alike),
    ] {
        let (a, b) = (Value { kind: a.0, text: a.1 }, Value { kind: b.0, text: b.1 });
        assert_eq!((a.same(b), a.alike(b)), expected, "{a:?} {b:?}");
        assert_eq!((b.same(a), b.alike(a)), expected, "{b:?} {a:?}");
        if a.kind == b.kind {
            assert_eq!(a.key_text() == b.key_text(), a.same(b), "{a:?} {b:?}");
        }
    }
}

#[test]
fn whatever_reads_comes_back_from_its_own_text() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "2024-03-02",
        "9999-12-31",
        "0000-00-00",
        " 23:59:59",
        "-",
        "+",
        ".",
        "0",
        "12",
        "e",
        "Z",
        ":",
        "9223372036854775807",
        "838",
        "AA==",
        "é",
        "{",
        "}",
        "[",
        "]",
        "\"",
        "POINT(",
        "1 2)",
        ",",
    ];
    let types = "bigint unsigned|bit(8)|float|double|decimal(9,2)|time(2)|datetime(4)|timestamp|\
                 year|enum('a')|set('a')|json|binary(2)|geometry|text";
    for declared in types.split('|') {
        for _ in 0..4000 {
            let dialect = random.choice([Mysql, Debezium, Canal, Maxwell]).unwrap();
            let text: String =
                (0..random.u8(..5)).map(|_| random.choice(pieces).unwrap()).collect();
            let spelt = if random.bool() { format!("'{text}") } else { text };
            let reading = reading(dialect, "", Wire::Usual, declared);
            let mut canonical = String::new();
            if reading.read(cell(&spelt), &mut canonical).is_ok() && reading.can_fail() {
                let again = read(Mysql, declared, &format!("'{canonical}"));
                assert_eq!(again, Ok(canonical), "{dialect:?} {declared} {spelt}");
            }
        }
    }
}
