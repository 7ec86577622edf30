//! Every column type at its edges: real Debezium output against what MySQL itself printed.
//!
//! Rows 1 to 7 came by snapshot, and rows 11 to 17 repeat them by binlog.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::canal_and_maxwell::{canal, maxwell};
use super::*;
use crate::model::reading::Reading;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::Zone;
use crate::model::value::{Kind, Value};
use crate::proto::{Column, Dialect};

type Read = BTreeMap<String, (Kind, String)>;

/// What Debezium sends in place of a stored value, with schemas or without: column, rows, text.
const DESTROYED: &[(&str, &[u32], &str)] = &[
    // Zero dates become NULL, or the epoch where NULL is not allowed.
    ("c_date", &[3, 7, 13, 17], "NULL"),
    ("c_datetime", &[3, 7, 13, 17], "NULL"),
    ("c_datetime3", &[3, 13], "NULL"),
    ("c_datetime6", &[3, 13], "NULL"),
    ("c_timestamp", &[3, 13], "NULL"),
    ("c_timestamp6", &[3, 13], "NULL"),
    ("c_date_nn", &[3, 13], "1970-01-01"),
    ("c_datetime_nn", &[3, 13], "1970-01-01 00:00:00"),
    // The time adjuster moves 0001-01-01.
    ("c_date", &[6, 16], "2001-01-01"),
    // A snapshot has no 1582-10-10 and no year 0000.
    ("c_datetime", &[6], "1582-10-20 12:00:00"),
    ("c_year", &[3], "2000"),
    // NULL becomes the column's default.
    ("c_default", &[5, 6, 7, 15, 16, 17], "dflt"),
];

/// The binlog has all of a FLOAT, of which MySQL and a snapshot print six digits.
const FULLER: &[(&str, &[u32], &str)] = &[
    ("c_float", &[11], "-3.4028235e38"),
    ("c_float", &[12], "1.1754944e-38"),
    ("c_float", &[14], "0.27163395"),
];

fn lines(capture: &str, file: &str) -> Vec<Json> {
    let path = format!("{}/tests/data/debezium/{capture}/{file}", env!("CARGO_MANIFEST_DIR"));
    let text = BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
    text.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

struct Truth {
    types: BTreeMap<String, SqlType>,
    rows: Vec<Json>,
}

impl Truth {
    fn on(day: &str) -> Truth {
        let dumps = lines("types-plain", "truth.jsonl.gz");
        let dump = dumps.iter().find(|dump| dump["zone"] == "UTC" && dump["day"] == day).unwrap();
        let types = dump["columns"].as_object().unwrap().iter();
        let types = types.map(|(name, t)| (name.clone(), t.as_str().unwrap().parse().unwrap()));
        Truth { types: types.collect(), rows: dump["rows"].as_array().unwrap().clone() }
    }

    /// The text that zipper should print. The dump has BIT, binary and geometry in hex.
    fn printed(&self, row: &Json, column: &str) -> String {
        let Some(text) = row[column].as_str() else { return "NULL".into() };
        match self.types[column].family {
            Family::Bit => u64::from_str_radix(text, 16).unwrap().to_string(),
            Family::Binary | Family::Geometry => BASE64_STANDARD.encode(unhex(text)),
            Family::Timestamp if !text.starts_with("0000") => text.replace(' ', "T") + "Z",
            _ => text.into(),
        }
    }

    /// A row in which `spell` has written each value that is not NULL.
    fn spelt(&self, row: &Json, spell: impl Fn(&SqlType, &str, String) -> String) -> String {
        let members = self.types.iter().map(|(name, of)| {
            let value = row[name].as_str().map(|text| spell(of, text, self.printed(row, name)));
            format!("\"{name}\":{}", value.as_deref().unwrap_or("null"))
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }

    #[track_caller]
    fn assert_printed(&self, row: &Json, read: &Read, except: &[(&str, &[u32], &str)]) {
        let id = row["id"].as_str().unwrap().parse().unwrap();
        for column in self.types.keys() {
            let listed = except.iter().find(|(name, ids, _)| name == column && ids.contains(&id));
            let expected = listed.map_or(self.printed(row, column), |listed| listed.2.into());
            let (kind, text) = &read[column];
            assert_eq!(if *kind == Kind::Null { "NULL" } else { text }, expected, "{column} {id}");
        }
    }
}

fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

fn read(row: &Row, declared: &BTreeMap<String, SqlType>, zone: &str) -> Read {
    let (layout, zone) = (&row.shape.layout, Zone::named(zone).unwrap());
    let values = layout.columns.iter().zip(row.cells()).map(|(column, cell)| {
        let reading = Reading::new(layout.dialect(), column, declared.get(&column.name), &zone);
        let mut text = String::new();
        (column.name.clone(), (reading.read(cell, &mut text).unwrap(), text))
    });
    values.collect()
}

fn value((kind, text): &(Kind, String)) -> Value<'_> {
    Value { kind: *kind, text }
}

/// A capture's first 14 rows, and the types that its own schema changes declare.
fn captured(capture: &str) -> (Vec<Row>, BTreeMap<String, SqlType>) {
    let (mut topic, mut rows, mut declared) = (Topic::new(), Vec::new(), BTreeMap::new());
    for line in lines(capture, "events.jsonl.gz") {
        let payload = line["payload"].as_str().map(str::as_bytes);
        let kept = topic.record(line["key"].as_str(), payload, &[]).unwrap();
        rows.extend(kept.rows);
        for column in kept.events.into_iter().flat_map(|event| event.alterations) {
            declared.insert(column.column.clone(), column.sql_type().parse().unwrap());
        }
    }
    assert_eq!(rows.len(), 23);
    rows.truncate(14);
    (rows, declared)
}

#[test]
fn debezium_prints_what_mysql_prints_except_what_it_destroys() {
    let truth = Truth::on("2024-03-03");
    for capture in ["types-schemas", "types-plain"] {
        let (rows, declared) = captured(capture);
        assert_eq!(truth.rows.len(), rows.len());
        for (row, stored) in rows.iter().zip(&truth.rows) {
            let read = read(row, &declared, "Asia/Shanghai");
            truth.assert_printed(stored, &read, &[DESTROYED, FULLER].concat());
        }
    }
}

#[test]
fn a_schema_alone_lacks_only_the_sign_of_bigint() {
    let (rows, declared) = captured("types-schemas");
    let mut differing = BTreeSet::new();
    for row in &rows {
        let (alone, full) = (read(row, &BTreeMap::new(), "UTC"), read(row, &declared, "UTC"));
        differing.extend(declared.keys().filter(|c| !value(&alone[*c]).same(value(&full[*c]))));
    }
    assert_eq!(Vec::from_iter(differing), ["c_bigint_u"]);
}

#[test]
fn a_snapshot_is_alike_to_the_binlog() {
    let (rows, declared) = captured("types-plain");
    let untyped = ["c_datetime", "c_year"];
    for (types, expected) in [(declared, &[][..]), (BTreeMap::new(), &untyped)] {
        let mut unlike = BTreeSet::new();
        for (snapshot, binlog) in rows.iter().zip(&rows[7..]) {
            let (snapshot, binlog) = (read(snapshot, &types, "UTC"), read(binlog, &types, "UTC"));
            let columns = snapshot.iter().filter(|(c, v)| !value(v).alike(value(&binlog[*c])));
            unlike
                .extend(columns.map(|(column, _)| column.clone()).filter(|column| column != "id"));
        }
        assert_eq!(Vec::from_iter(unlike), expected);
    }
}

fn as_canal(of: &SqlType, text: &str, printed: String) -> String {
    let index = |label| of.labels.iter().position(|known| known == label);
    let spelt = match of.family {
        Family::Bit => printed,
        Family::Float | Family::Double => {
            format!("{:?}", text.parse::<f64>().unwrap()).replace('e', "E")
        }
        Family::Enum => index(text).map_or(0, |at| at + 1).to_string(),
        Family::Set => text.split(',').filter_map(index).map(|at| 1 << at).sum::<u64>().to_string(),
        Family::Json => text.replace(", ", ",").replace(": ", ":"),
        Family::Binary if of.name == "binary" => {
            String::from_iter(unhex(text).into_iter().map(char::from)).trim_end_matches('\0').into()
        }
        Family::Binary | Family::Geometry => unhex(text).into_iter().map(char::from).collect(),
        Family::Timestamp => match printed.parse::<jiff::Timestamp>() {
            Ok(time) => time.in_tz("Etc/GMT-8").unwrap().strftime("%F %T%.f").to_string(),
            Err(_) => printed,
        },
        _ => text.into(),
    };
    json!(spelt).to_string()
}

fn as_maxwell(of: &SqlType, text: &str, printed: String) -> String {
    match of.family {
        Family::Integer | Family::Bit | Family::Decimal | Family::Float | Family::Double => printed,
        Family::Json => text.replace(", ", ","),
        Family::Year => text.parse::<u32>().unwrap().to_string(),
        Family::Set => json!(Vec::from_iter(text.split_terminator(','))).to_string(),
        Family::Binary => json!(printed).to_string(),
        Family::Geometry => {
            let bytes = unhex(text);
            let at = |at: usize| f64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
            match bytes[5] {
                1 => format!("\"POINT ({} {})\"", at(9), at(17)),
                2 => "\"LINESTRING (0 0, 1 1)\"".into(),
                _ => "\"GEOMETRYCOLLECTION EMPTY\"".into(),
            }
        }
        _ => json!(text).to_string(),
    }
}

fn row_of(message: Json, row: String) -> Row {
    decode(message.to_string().replace("\"ROW\"", &row)).rows.remove(0)
}

#[test]
fn canal_and_ticdc_print_what_mysql_prints() {
    let truth = Truth::on("2024-03-02");
    let message = |spell: fn(&SqlType) -> String| {
        let types = Json::from_iter(truth.types.iter().map(|(name, of)| (name, spell(of))));
        canal(json!({"type": "INSERT", "data": ["ROW"], "mysqlType": types}))
    };
    for stored in &truth.rows {
        let row = row_of(message(SqlType::to_string), truth.spelt(stored, as_canal));
        truth.assert_printed(stored, &read(&row, &BTreeMap::new(), "+08:00"), &[]);
        let row = row_of(message(|of| of.name.into()), truth.spelt(stored, as_canal));
        truth.assert_printed(stored, &read(&row, &truth.types, "+08:00"), &[]);
    }
}

#[test]
fn maxwell_prints_what_mysql_prints_except_json_null_and_the_srid() {
    let truth = Truth::on("2024-03-02");
    let lost = [
        ("c_json", &[1][..], "NULL"),
        ("c_geometry", &[4], "AAAAAAEBAAAAAAAAAABAXkAAAAAAAAA/QA=="),
    ];
    for stored in &truth.rows {
        let row = row_of(maxwell(json!({"data": "ROW"})), truth.spelt(stored, as_maxwell));
        truth.assert_printed(stored, &read(&row, &truth.types, "+08:00"), &lost);
    }
}

#[test]
fn printed_values_load_as_themselves_and_equal_untyped_text() {
    let truth = Truth::on("2024-03-02");
    for (row, (name, of)) in
        truth.rows.iter().flat_map(|row| truth.types.iter().map(move |c| (row, c)))
    {
        let Some(dumped) = row[name].as_str() else { continue };
        let zone = Zone::named("+08:00").unwrap();
        let reading = Reading::new(Dialect::Mysql, &Column::default(), Some(of), &zone);
        let (printed, mut text) = (truth.printed(row, name), String::new());
        let kind = reading.read(Cell::text(&printed), &mut text).unwrap();
        assert_eq!(text, printed);
        if !matches!(of.family, Family::Bit | Family::Binary | Family::Geometry) {
            assert!(Value { kind, text: &text }.same(Value { kind: Kind::Text, text: dumped }));
        }
    }
}
