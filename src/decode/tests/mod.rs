//! The JSON decoders, seen through a sink that keeps what it is given.

mod canal_and_maxwell;
mod debezium;
mod limits;
mod types;

use std::sync::Arc;

use super::{Decoder, Failure, RowChange, Shape, Sink, Skip};
use crate::config::Config;
use crate::model::cell::{Cell, Cells, Token};
use crate::model::record::Record;
use crate::model::time::Micros;
use crate::proto::{Header, Origin, Position, TableEvent};

struct Row {
    shape: Arc<Shape>,
    time: Micros,
    position: Option<Position>,
    cells: Vec<u8>,
    /// As in `update id=7 v="b" was id=7 v=null`, with `?` for a cell that was not sent.
    text: String,
}

impl Row {
    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        Cells(&self.cells).iter()
    }

    fn place(&self) -> Option<(u64, u64, u64)> {
        self.position.map(|position| position.place())
    }
}

#[derive(Default)]
struct Kept {
    rows: Vec<Row>,
    events: Vec<TableEvent>,
    skip: Option<Skip>,
}

impl Kept {
    fn texts(&self) -> Vec<&str> {
        self.rows.iter().map(|row| &*row.text).collect()
    }
}

impl Sink for Kept {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        let show = |cells: &[Cell]| {
            assert_eq!(cells.len(), shape.layout.columns.len());
            let shown = cells.iter().zip(&shape.layout.columns).map(|(cell, column)| {
                let (name, text) = (&column.name, str::from_utf8(cell.bytes).unwrap());
                match cell.token {
                    Token::Absent => format!(" {name}=?"),
                    Token::Null => format!(" {name}=null"),
                    Token::Text => format!(" {name}='{text}'"),
                    Token::Number | Token::Nested | Token::Hashed => format!(" {name}={text}"),
                }
            });
            shown.collect::<String>()
        };
        let before = change.before.map_or(String::new(), |before| format!(" was{}", show(before)));
        let text = format!("{}{}{before}", change.op.name(), show(change.row));
        let mut cells = Vec::new();
        change.row.iter().for_each(|cell| cell.pack(&mut cells));
        let RowChange { time, position, .. } = change;
        self.rows.push(Row { shape: Arc::clone(shape), time, position, cells, text });
        Ok(())
    }

    fn table_event(&mut self, event: TableEvent) -> Result<(), Failure> {
        self.events.push(event);
        Ok(())
    }
}

/// A decoder reading the topic `cdc.shop.users`.
#[derive(Clone)]
struct Topic(Decoder);

impl Topic {
    fn new() -> Topic {
        Topic(Decoder::new(&Config::default()).unwrap())
    }

    fn record(
        &mut self,
        key: Option<&str>,
        value: Option<&[u8]>,
        headers: &[(&str, &str)],
    ) -> Result<Kept, String> {
        let origin = &Arc::new(Origin { topic: "cdc.shop.users".into(), ..Origin::default() });
        let header =
            |&(name, value): &(&str, &str)| Header { name: name.into(), value: Some(value.into()) };
        let headers = &headers.iter().map(header).collect::<Vec<_>>();
        let key = key.map(str::as_bytes);
        let record = Record { origin, offset: 0, timestamp: Some(1), key, value, headers };
        let mut kept = Kept::default();
        kept.skip = self.0.decode(&record, &mut kept).map_err(|failure| failure.to_string())?;
        Ok(kept)
    }

    fn keyed(&mut self, key: &str, value: impl ToString) -> Kept {
        self.record(Some(key), Some(value.to_string().as_bytes()), &[]).unwrap()
    }

    fn value(&mut self, value: impl ToString) -> Kept {
        self.record(None, Some(value.to_string().as_bytes()), &[]).unwrap()
    }
}

fn decode(value: impl ToString) -> Kept {
    Topic::new().value(value)
}

#[track_caller]
fn assert_parked(value: impl ToString, words: &str) {
    let cause = Topic::new().record(None, Some(value.to_string().as_bytes()), &[]).err();
    assert!(cause.as_ref().is_some_and(|cause| cause.contains(words)), "{cause:?}");
}

/// `base` with the members of `changes`, merged at every depth.
fn with(mut base: serde_json::Value, changes: serde_json::Value) -> serde_json::Value {
    let (Some(members), Some(changed)) = (base.as_object_mut(), changes.as_object()) else {
        return changes;
    };
    for (name, change) in changed {
        let member = members.entry(name).or_insert(serde_json::Value::Null);
        *member = with(member.take(), change.clone());
    }
    base
}
