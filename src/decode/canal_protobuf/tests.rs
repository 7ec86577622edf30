//! Packets and what they decode to. They are written by field number, apart from `canal.proto`.

use std::sync::Arc;

use prost::encoding::{self, int64};

use super::*;
use crate::config::Config;
use crate::decode::{Decoder, Shape};
use crate::model::cell::{Cell, Token};
use crate::model::record::Record;
use crate::proto::Origin;
use crate::proto::TableEvent;

const INSERT: i64 = 1;
const UPDATE: i64 = 2;
const DELETE: i64 = 3;

/// As proto3 does, it leaves out zeros and empty strings.
#[derive(Clone, Default)]
struct Message(Vec<u8>);

impl Message {
    fn int(mut self, tag: u32, value: i64) -> Message {
        if value != 0 {
            int64::encode(tag, &value, &mut self.0);
        }
        self
    }

    fn text(self, tag: u32, text: &str) -> Message {
        self.all(tag, (!text.is_empty()).then(|| Message(text.into())))
    }

    fn all(mut self, tag: u32, messages: impl IntoIterator<Item = Message>) -> Message {
        messages
            .into_iter()
            .for_each(|message| encoding::bytes::encode(tag, &message.0, &mut self.0));
        self
    }
}

fn new() -> Message {
    Message::default()
}

/// From the values of `id`, `name` and `size`, where `-` is left out and `~` is NULL.
fn image(values: &str) -> Vec<Message> {
    let columns = [("id", "INT(11) UNSIGNED"), ("name", "varchar(8)"), ("size", "enum('s','m')")];
    let column = |((value, (name, mysql_type)), index): ((&str, (&str, &str)), i64)| {
        let column = new().int(1, index).int(2, -5).text(3, name).int(4, (index == 0).into());
        let column = if value == "~" { column.int(6, 1) } else { column.text(8, value) };
        (value != "-").then(|| column.text(10, mysql_type))
    };
    values.split(',').zip(columns).zip(0..).filter_map(column).collect()
}

fn entry(offset: i64, change: Message) -> Message {
    let header = new().int(1, 1).text(2, "mysql-bin.1000000").int(3, offset).int(4, 9);
    let header = header.int(6, 5_000).text(8, "d").text(9, "t");
    let props = [("curtGtidSn", "3"), ("curtGtid", "3e11-ca:23")];
    let header = header.all(12, props.map(|(key, value)| new().text(1, key).text(2, value)));
    new().all(1, [header]).int(2, 2).all(3, [change])
}

fn rows(offset: i64, event_type: i64, rows: &[(&str, &str)]) -> Message {
    let row = |(before, after): &(&str, &str)| new().all(1, image(before)).all(2, image(after));
    entry(offset, new().int(1, 77).int(2, event_type).all(12, rows.iter().map(row)))
}

fn marker(entry_type: i64) -> Message {
    new().int(2, entry_type)
}

fn packet(entries: impl IntoIterator<Item = Message>) -> Vec<u8> {
    new().int(2, 1).int(3, 7).all(5, [new().int(1, 12).all(2, entries)]).0
}

#[derive(Default)]
struct Told {
    lines: Vec<String>,
    shapes: Vec<Arc<Shape>>,
    stamps: Vec<(Micros, Option<Position>)>,
}

impl Sink for Told {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        let value = |cell: &Cell| match cell.token {
            Token::Absent => "-".into(),
            Token::Null => "~".into(),
            _ => String::from_utf8_lossy(cell.bytes).into_owned(),
        };
        let image = |cells: &[Cell]| cells.iter().map(value).collect::<Vec<_>>().join(",");
        let before = change.before.map_or(String::new(), |cells| image(cells) + " > ");
        let (op, Position { offset, row, .. }) = (change.op.name(), change.position.unwrap());
        self.lines.push(format!("{offset}.{row} {op} {before}{}", image(change.row)));
        let gtid = change.transaction.gtid.unwrap();
        assert_eq!((change.texts[0], gtid.number), ("3e11-ca:", 23));
        self.shapes.push(shape.clone());
        self.stamps.push((change.time, change.position));
        Ok(())
    }

    fn table_event(&mut self, event: TableEvent) -> Result<(), Failure> {
        let (offset, kind) = (event.position.unwrap().offset, event.kind().as_str_name());
        self.lines.push(format!("{offset} {kind} {}", event.source));
        Ok(())
    }
}

fn tell(value: &[u8]) -> (Decoded, Told) {
    let (origin, value) = (&Arc::new(Origin::default()), Some(value));
    let record = Record { origin, offset: 0, timestamp: None, key: None, value, headers: &[] };
    let (mut decoder, mut told) = (Decoder::new(&Config::default()).unwrap(), Told::default());
    let outcome = decoder.decode(&record, &mut told);
    assert_eq!(decoder.producer(), Some("Canal protobuf"));
    (outcome, told)
}

#[test]
fn a_transaction_gives_its_rows_with_their_positions() {
    let (outcome, told) = tell(&packet([
        marker(1),
        rows(100, INSERT, &[("-", "1,大,2"), ("-", "2,,~")]),
        rows(200, UPDATE, &[("2,,~", "3,~,1")]),
        rows(300, DELETE, &[("1,大,2", "-")]),
        marker(3),
    ]));
    assert_eq!(outcome, Ok(None));
    assert_eq!(
        told.lines,
        [
            "100.0 insert 1,大,2",
            "100.1 insert 2,,~",
            "200.0 update 2,,~ > 3,~,1",
            "300.0 delete 1,大,2"
        ]
    );
    let position = Position { server: 9, file: 1_000_000, offset: 100, row: 1 };
    assert_eq!(told.stamps[1], (5_000_000, Some(position)));
    let shape = &told.shapes[0];
    assert!(told.shapes.iter().all(|other| Arc::ptr_eq(shape, other)));
    assert_eq!((&*shape.layout.source, &shape.key[..]), ("d.t", &["id".to_owned()][..]));
    assert_eq!(shape.layout.columns[0].sql_type(), "int unsigned");
}

#[test]
fn entries_that_share_a_header_are_counted_by_key() {
    let split = [("1,a", "1,b"), ("2,a", "2,b"), ("1,b", "1,a"), ("1,a", "1,b")];
    let entries = split.map(|row| rows(100, UPDATE, &[row]));
    let (_, told) = tell(&packet(entries.into_iter().chain([rows(200, DELETE, &[("1,b", "-")])])));
    let places: Vec<_> = told.lines.iter().map(|line| &line[..5]).collect();
    assert_eq!(places, ["100.0", "100.0", "100.1", "100.2", "200.0"]);
}

#[test]
fn a_minimal_update_takes_its_key_from_the_before_image() {
    let (_, told) = tell(&packet([rows(100, UPDATE, &[("1", "-,-,2"), ("1", "5")])]));
    assert_eq!(told.lines, ["100.0 update 1,- > 1,2", "100.1 update 1 > 5"]);
    assert_eq!(told.shapes[0].layout.columns[1].name, "size");
    assert_eq!(told.shapes[0].key, ["id"]);
}

#[test]
fn a_packet_without_rows_says_what_it_held() {
    let ddl = |sql| entry(7, new().int(2, 5).int(10, 1).text(11, sql).text(14, "used"));
    let query = entry(7, new().int(2, 7).text(11, "UPDATE t SET a = 1"));
    for (entries, outcome, lines) in [
        (vec![marker(4)], Some(Skip::Heartbeat), &[][..]),
        (vec![marker(1), query, marker(3), marker(4)], Some(Skip::Transaction), &[]),
        (vec![ddl("ALTER TABLE d.t DROP a"), marker(3)], Some(Skip::Ddl), &["7 SCHEMA d.t"]),
        (vec![ddl("TRUNCATE t")], None, &["7 TRUNCATE used.t"]),
    ] {
        let (found, told) = tell(&packet(entries));
        assert_eq!(found, Ok(outcome));
        assert_eq!(told.lines, lines);
    }
}

#[test]
fn a_change_without_rows_warns_and_spares_its_neighbours() {
    let (statement, rollback) = (rows(1, UPDATE, &[]), entry(2, new().int(2, 14)));
    let (outcome, told) = tell(&packet([statement, rollback, rows(3, INSERT, &[("-", "1")])]));
    assert_eq!(outcome, Ok(None));
    assert_eq!(told.lines, ["1 WARNING d.t", "2 WARNING *.*", "3.0 insert 1"]);
}

#[test]
fn an_unreadable_packet_is_parked() {
    let cause = |value: &[u8]| tell(value).0.unwrap_err().to_string();
    let whole = packet([rows(100, INSERT, &[("-", "1,a,1")])]);
    for length in 4..whole.len() {
        assert!(cause(&whole[..length]).contains("cut short"), "{length}");
    }
    assert!(cause(&new().int(3, 7).int(4, 3).text(5, "x").0).contains("compressed"));
    assert!(cause(&packet([rows(1, INSERT, &[("1", "-")])])).contains("no columns"));
    assert!(cause(&packet([rows(1, 0, &[("-", "1")])])).contains("type 0"));
    for text in ["mysql-bin", "name", "varchar", "secret"] {
        let mut value = packet([rows(100, INSERT, &[("-", "1,secret,1")])]);
        let at = memchr::memmem::find(&value, text.as_bytes()).unwrap();
        value[at] = 0xff;
        assert!(cause(&value).contains("damaged"), "{text}");
    }
    let wide = new().int(2, INSERT).all(12, [new().all(2, vec![new(); 5000])]);
    assert!(cause(&packet([entry(1, wide)])).contains("4096 columns"));
}
