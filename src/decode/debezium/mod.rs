//! Debezium's JSON envelope, with or without schemas, and TiCDC's dialect of it.

pub mod flattened;
pub mod schema;

use super::envelope::{self, Decoded, file_number, quoted, time, undated};
use super::json::{Field, Form, Image, Member, Message};
use super::rows::{self, Images, Rows, Table, Types};
use super::{Failure, Sink, Skip, canal, ddl};
use crate::model::change::Op;
use crate::model::time::{Micros, SECOND};
use crate::proto::table_event::Kind;
use crate::proto::{Dialect, Position, TableEvent};

/// What the topic router adds to a key. It is not a column.
const ROUTED_FROM: &[u8] = b"__dbz__physicalTableIdentifier";

pub fn recognises(message: Message) -> bool {
    let object = |field| message.form_of(field) == Form::Object;
    let (images, source) = (object(Field::Before) || object(Field::After), object(Field::Source));
    message.has(Field::Op) && (source || images)
        || source && (images || message.form_of(Field::Ddl) != Form::Missing)
}

pub fn name(message: Message) -> &'static str {
    match (message.has(Field::CommitTs), message.has(Field::Schema)) {
        (true, _) => "TiCDC Debezium JSON",
        (_, true) => "Debezium JSON with schemas",
        _ => "Debezium JSON without schemas",
    }
}

/// The records that have no `source`.
pub fn marker(message: Message, key: Option<Message>, sink: &mut dyn Sink) -> Option<Skip> {
    // Any other member would make it a flattened row.
    let only = |names: &[&[u8]]| {
        let mut members = message.members().iter().map(|member| message.bytes(member.name));
        members.all(|name| matches!(name, b"ts_ms" | b"ts_us" | b"ts_ns") || names.contains(&name))
    };
    if matches!(message.raw(Field::Status), b"BEGIN" | b"END")
        && message.form_of(Field::Id) == Form::Text
        && only(&[b"status", b"id", b"event_count", b"data_collections"])
    {
        if let Some(time) = time(message, Field::ClockMs, 1000) {
            sink.transaction(message.raw(Field::Status) == b"END", time);
        }
        return Some(Skip::Transaction);
    }
    if !message.has(Field::ClockMs) || !only(&[]) {
        return None;
    }
    let connector = key.map(|key| key.text(Field::ServerName)).filter(|name| !name.is_empty());
    if let Some((connector, time)) = connector.zip(time(message, Field::ClockMs, 1000)) {
        sink.heartbeat(connector, time);
    }
    Some(Skip::Heartbeat)
}

pub fn decode(
    message: Message,
    key: Option<Message>,
    rows: &mut Rows,
    sink: &mut dyn Sink,
) -> Decoded {
    let (database, name) = (message.raw(Field::SourceDb), message.raw(Field::SourceTable));
    let code = message.raw(Field::Op);
    match code {
        b"m" => {
            if let Some(time) = source_time(message).filter(|_| message.has(Field::CommitTs)) {
                sink.watermark(Some(message.text(Field::ConnectorName)), time);
            }
            return Ok(Some(Skip::Heartbeat));
        }
        b"" if message.form_of(Field::Ddl) != Form::Missing => return schema_change(message, sink),
        _ => {}
    }
    refuse_other_databases(message)?;
    if code == b"t" {
        let time = source_time(message).ok_or_else(|| undated("source.ts_ms"))?;
        let truncate = event(Kind::Truncate, database, name, time, position(message, Op::Delete))?;
        sink.table_event(TableEvent {
            gtid: message.gtid(),
            feeder: connector(message),
            ..truncate
        })?;
        return Ok(None);
    }
    let op = op(message, code)?;
    let time = row_time(message, op, Field::ClockMs).ok_or_else(|| undated("source.ts_ms"))?;
    let position = position(message, op);
    let before = message.row(Image::Before);
    let Some(row) = (if op == Op::Delete { before } else { message.row(Image::After) }) else {
        return match key.filter(|_| op == Op::Delete) {
            Some(key) => {
                delete_by_key(table(message, database, name), (time, position), key, rows, sink)
            }
            None => Err(Failure::Park(format!(
                "op {} has no row in `{}`",
                quoted(message.text(Field::Op)),
                if op == Op::Delete { "before" } else { "after" }
            ))),
        };
    };
    let types = message.types(Field::Schema).map(|json| Types { json, describe: schema::envelope });
    let table = Table { types, ..table(message, database, name) };
    let old = before.filter(|_| op == Op::Update);
    send(table, key, Images { op, time, position, message, row, old }, rows, sink)
}

#[inline]
fn table<'a>(message: Message<'a>, database: &'a [u8], name: &'a [u8]) -> Table<'a> {
    let connector = message.raw(Field::ConnectorName);
    Table { dialect: Dialect::Debezium, connector, database, name, types: None }
}

/// Their tables lie in schemas, so two of them could share one `database.table`.
fn refuse_other_databases(message: Message) -> Result<(), Failure> {
    if message.raw(Field::SourceSchema).is_empty() {
        return Ok(());
    }
    let connector = quoted(message.text(Field::Connector));
    Err(Failure::Park(format!("the event is from the {connector} connector, not from MySQL")))
}

#[inline]
fn op(message: Message, code: &[u8]) -> Result<Op, Failure> {
    Ok(match code {
        b"r" => Op::Snapshot,
        // Old releases and the ReadToInsertEvent transform send a snapshot's rows as inserts.
        b"c" if in_snapshot(message) => Op::Snapshot,
        b"c" => Op::Insert,
        b"u" => Op::Update,
        b"d" => Op::Delete,
        _ => {
            let code = quoted(&String::from_utf8_lossy(code));
            return Err(Failure::Park(format!("`op` is {code}, not one of c, r, u, d and t")));
        }
    })
}

#[inline]
fn in_snapshot(message: Message) -> bool {
    !matches!(message.raw(Field::Snapshot), b"" | b"false")
}

#[inline]
fn source_time(message: Message) -> Option<Micros> {
    time(message, Field::SourceUs, 1)
        .or_else(|| time(message, Field::SourceMs, 1000))
        .or_else(|| time(message, Field::SourceSeconds, SECOND))
}

/// A snapshot's row holds from when it was read, which the connector's own clock can tell.
#[inline]
fn row_time(message: Message, op: Op, clock: Field) -> Option<Micros> {
    source_time(message).or_else(|| time(message, clock, 1000).filter(|_| op == Op::Snapshot))
}

#[inline]
fn position(message: Message, op: Op) -> Option<Position> {
    if message.has(Field::CommitTs) {
        return canal::commit_position(message, op);
    }
    Some(Position {
        server: message.number(Field::SourceServer).unwrap_or(0),
        file: file_number(message.raw(Field::File))?,
        offset: message.number(Field::Pos)?,
        // In a compressed transaction `row` starts again while the offset stands still.
        row: message.number(Field::TotalOrder).or_else(|| message.number(Field::Row)).unwrap_or(0),
    })
}

#[inline]
fn key_members<'a>(key: Message<'a>) -> impl Iterator<Item = &'a Member> + Clone {
    // A key that was cut down to one bare value names no column.
    let bare =
        key.form_of(Field::Schema) == Form::Object && key.form_of(Field::Payload) != Form::Object;
    let members = if key.form() == Form::Object && !bare { key.members() } else { &[] };
    members.iter().filter(move |member| key.bytes(member.name) != ROUTED_FROM)
}

#[inline]
fn send(
    table: Table,
    key: Option<Message>,
    images: Images,
    rows: &mut Rows,
    sink: &mut dyn Sink,
) -> Decoded {
    let names = key.into_iter().flat_map(|key| key_members(key).map(move |m| key.bytes(m.name)));
    rows.send(table, names, images, sink)?;
    let last = matches!(images.message.raw(Field::Snapshot), b"last" | b"last_in_data_collection");
    if last && images.op == Op::Snapshot {
        let Images { time, position, .. } = images;
        let end = event(Kind::SnapshotEnd, table.database, table.name, time, position)?;
        sink.table_event(TableEvent { feeder: connector(images.message), ..end })?;
    }
    Ok(None)
}

/// A delete that has no before image. Its row is only the key.
fn delete_by_key(
    table: Table,
    (time, position): (Micros, Option<Position>),
    key: Message,
    rows: &mut Rows,
    sink: &mut dyn Sink,
) -> Decoded {
    let row: Vec<Member> = key_members(key).copied().collect();
    key.require_utf8(&row)?;
    let types = key.types(Field::Schema).map(|json| Types { json, describe: schema::row });
    let table = Table { types, ..table };
    let images = Images { op: Op::Delete, time, position, message: key, row: &row, old: None };
    send(table, Some(key), images, rows, sink)
}

fn connector(message: Message) -> Option<String> {
    let name = message.text(Field::ConnectorName);
    (1..=rows::MAX_NAME_BYTES).contains(&name.len()).then(|| name.into())
}

fn event(
    kind: Kind,
    database: &[u8],
    table: &[u8],
    time: Micros,
    position: Option<Position>,
) -> Result<TableEvent, Failure> {
    let source = rows::source(database, table)?;
    Ok(TableEvent { kind: kind as i32, source, time, position, ..TableEvent::default() })
}

fn schema_change(message: Message, sink: &mut dyn Sink) -> Decoded {
    // The connector's private history topic repeats the schema changes, with a `position`.
    if message.has(Field::Position) {
        return Ok(Some(Skip::Ddl));
    }
    let database = Some(message.text(Field::DatabaseName)).filter(|name| !name.is_empty());
    let statement = ddl::Statement {
        sql: message.text(Field::Ddl),
        database: database.unwrap_or(message.text(Field::SourceDb)),
        // For a statement on several tables it is a list.
        table: message.text(Field::SourceTable).split(',').next().filter(|name| !name.is_empty()),
        time: source_time(message).unwrap_or(0),
        // `row` is left over from the last rows event.
        position: position(message, Op::Delete).map(|position| Position { row: 0, ..position }),
        gtid: message.gtid(),
        snapshot: in_snapshot(message) && message.raw(Field::Snapshot) != b"incremental",
    };
    envelope::from_connector(&statement, connector(message), "source.ts_ms", sink)
}
