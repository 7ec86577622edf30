//! Canal's protobuf form (`canal.mq.flatMessage=false`), which unlike its JSON has positions.
//!
//! ```text
//! Packet ─ Batch ─┬─ Entry (file, offset, time, table) ─ Event ─┬─ RowData ─ ColumnValues
//!                 └─ …                                          └─ …
//! ```

pub mod messages;
mod row;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message as _;

use super::envelope::{self, Decoded, file_number, undated};
use super::{Failure, RowChange, Sink, Skip, ddl, rows};
use crate::model::change::Op;
use crate::model::time::Micros;
use crate::model::transaction::Transaction;
use crate::proto::{Gtid, Position};
use messages::{Batch, Entry, EntryType, Event, EventType, Header, Packet, RowData, damaged};
use row::Row;
pub use row::Shapes;

/// A packet of type MESSAGES, perhaps after its magic number and its version.
pub fn recognises(value: &[u8]) -> bool {
    let value = value.strip_prefix(&[0x08, 0x11]).unwrap_or(value);
    value.strip_prefix(&[0x10, 0x01]).unwrap_or(value).starts_with(&[0x18, 0x07])
}

pub fn decode(value: &[u8], shapes: &mut Shapes, sink: &mut dyn Sink) -> Decoded {
    let packet = Packet::decode(value).map_err(damaged)?;
    if packet.is_compressed() {
        return Err(Failure::Park(
            "the Canal packet is compressed\nhint: use Kafka's own compression.type instead".into(),
        ));
    }
    let mut reader = Reader { shapes, sink, event: Header::default(), seen: HashMap::default() };
    let mut outcome = Some(Skip::Heartbeat);
    Batch::each_entry(packet.body.ok_or_else(|| damaged(()))?, |entry| {
        // The packet counts as the weightiest thing in it.
        outcome = match (outcome, reader.entry(entry)?) {
            (None, _) | (_, None) => None,
            (Some(Skip::Ddl), _) | (_, Some(Skip::Heartbeat)) => outcome,
            (_, skip) => skip,
        };
        Ok(())
    })?;
    Ok(outcome)
}

struct Reader<'a> {
    shapes: &'a mut Shapes,
    sink: &'a mut dyn Sink,
    /// The last rows event, and how often each key has come in its one-row entries.
    event: Header,
    seen: HashMap<Vec<Bytes>, u64>,
}

impl Reader<'_> {
    fn entry(&mut self, entry: Bytes) -> Decoded {
        let Entry { header, entry_type, store_value } = Entry::decode(entry).map_err(damaged)?;
        match EntryType::try_from(entry_type) {
            Ok(EntryType::RowData) => self.event(&header.unwrap_or_default(), store_value),
            Ok(EntryType::Heartbeat) => Ok(Some(Skip::Heartbeat)),
            Ok(EntryType::TransactionBegin | EntryType::TransactionEnd | EntryType::GtidLog) => {
                Ok(Some(Skip::Transaction))
            }
            _ => Err(Failure::Park(format!("Canal has no entry of type {entry_type}"))),
        }
    }

    fn event(&mut self, header: &Header, bytes: Bytes) -> Decoded {
        let mut count = 0;
        let event = Event::each_row(bytes.clone(), |_| {
            count += 1;
            Ok(())
        })?;
        let markers = EventType::Query as i32..=EventType::MasterHeartbeat as i32;
        match event.event_type() {
            EventType::Insert => self.rows(header, bytes, count, Op::Insert),
            EventType::Update => self.rows(header, bytes, count, Op::Update),
            EventType::Delete => self.rows(header, bytes, count, Op::Delete),
            EventType::XaRollback => self.doubt(header, ["", ""], envelope::ROLLED_BACK),
            _ if event.is_ddl => self.statement(header, &event),
            _ if markers.contains(&event.event_type) && count == 0 => Ok(Some(Skip::Transaction)),
            _ => {
                Err(Failure::Park(format!("Canal has no row change of type {}", event.event_type)))
            }
        }
    }

    fn rows(&mut self, header: &Header, event: Bytes, count: u64, op: Op) -> Decoded {
        if count == 0 {
            // The statement is not quoted, as it may hold an excluded value.
            let cause = "a change was logged as a statement, with no rows; set binlog_format=ROW";
            return self.doubt(header, [&header.schema_name, &header.table_name], cause);
        }
        let time = time(header).ok_or_else(|| undated("executeTime"))?;
        let source = rows::source(header.schema_name.as_bytes(), header.table_name.as_bytes())?;
        let (gtid, texts) = gtid(header).map(|(gtid, source)| (gtid, [source, ""])).unzip();
        let (transaction, texts) =
            (Transaction { gtid, ..Transaction::default() }, texts.unwrap_or_default());
        let mut sent = 0;
        Event::each_row(event, |data| {
            let data = RowData::read(data)?;
            let row = Row::new(&data, op)?;
            let index = if count > 1 { sent } else { self.recurrence(header, &row) };
            sent += 1;
            let shape = self.shapes.of(&source, &row)?;
            let (position, before) = (position(header, index), row.before());
            let change = RowChange {
                position,
                before,
                transaction,
                texts,
                ..RowChange::bare(op, time, &row.cells)
            };
            self.sink.row(shape, change)
        })?;
        Ok(None)
    }

    /// Stands in for the row index, which hashing by key drops when it gives each row an entry.
    ///
    /// Counting all of a partition's rows would be worse than no index: a key that one row vacates
    /// and another takes would get two counts from two partitions, in any order. One key's own
    /// changes share a partition, so they can be counted.
    fn recurrence(&mut self, header: &Header, row: &Row) -> u64 {
        if self.event != *header {
            (self.event, self.seen) = (header.clone(), HashMap::default());
        }
        *self.seen.entry(row.key_values().collect()).and_modify(|count| *count += 1).or_default()
    }

    fn statement(&mut self, header: &Header, event: &Event) -> Decoded {
        let in_use = Some(&*event.ddl_schema_name).filter(|name| !name.is_empty());
        let statement = ddl::Statement {
            sql: &event.sql,
            database: in_use.unwrap_or(&header.schema_name),
            table: Some(&*header.table_name).filter(|name| !name.is_empty()),
            time: time(header).unwrap_or(0),
            position: position(header, 0),
            gtid: gtid(header).map(|(gtid, _)| gtid),
            snapshot: false,
        };
        envelope::statement(&statement, "executeTime", self.sink)
    }

    /// Parking the packet for this would hold back the sound rows beside it, for ever.
    fn doubt(&mut self, header: &Header, names: [&str; 2], cause: &str) -> Decoded {
        let time = time(header).ok_or_else(|| undated("executeTime"))?;
        envelope::doubt(cause, names, (time, position(header, 0)), self.sink)
    }
}

fn gtid(header: &Header) -> Option<(Gtid, &str)> {
    Gtid::parse(&header.props.iter().find(|pair| pair.key == "curtGtid")?.value)
}

fn time(header: &Header) -> Option<Micros> {
    (header.execute_time > 0).then(|| header.execute_time.saturating_mul(1000))
}

fn position(header: &Header, row: u64) -> Option<Position> {
    let file = file_number(header.logfile_name.as_bytes())?;
    Some(Position { server: header.server_id, file, offset: header.logfile_offset, row })
}
