//! Canal's flat JSON, and TiCDC's canal-json.

use serde_json::{Map, Value};

use super::envelope::{self, Decoded, quoted, time, undated};
use super::json::{Field, Form, Image, Message};
use super::rows::{Described, Images, Rows, Table, Types};
use super::{Failure, Sink, Skip, ddl};
use crate::model::backquoted;
use crate::model::change::Op;
use crate::model::sql_type::SqlType;
use crate::proto::{Column, Dialect, Position};

pub fn is_ticdc(message: Message) -> bool {
    message.has(Field::Tidb) || message.raw(Field::Id) == b"0"
}

pub fn name(message: Message) -> &'static str {
    if is_ticdc(message) { "TiCDC canal-json" } else { "Canal flat JSON" }
}

pub fn decode(message: Message, rows: &mut Rows, sink: &mut dyn Sink) -> Decoded {
    let op = match message.raw(Field::Type) {
        b"TIDB_WATERMARK" => {
            time(message, Field::Es, 1000).into_iter().for_each(|time| sink.watermark(None, time));
            return Ok(Some(Skip::Heartbeat));
        }
        b"MHEARTBEAT" => return Ok(Some(Skip::Heartbeat)),
        b"XACOMMIT" | b"GTID" => return Ok(Some(Skip::Transaction)),
        b"XAROLLBACK" => {
            let time = time(message, Field::Es, 1000).ok_or_else(|| undated("es"))?;
            return envelope::doubt(envelope::ROLLED_BACK, ["", ""], (time, None), sink);
        }
        b"INSERT" => Op::Insert,
        b"UPDATE" => Op::Update,
        b"DELETE" => Op::Delete,
        // Look-alike writers mark an initial load with these.
        b"INIT" | b"ROW" => Op::Snapshot,
        _ if message.form_of(Field::IsDdl) == Form::True => return statement(message, sink),
        b"CREATE" | b"ALTER" | b"ERASE" | b"TRUNCATE" | b"RENAME" | b"CINDEX" | b"DINDEX"
        | b"QUERY" => return statement(message, sink),
        _ => {
            let unknown = quoted(message.text(Field::Type));
            return Err(Failure::Park(format!("Canal has no message of type {unknown}")));
        }
    };
    // Some look-alike writers have a deleted row in `old` alone.
    let is_in_old = op == Op::Delete && message.rows(Image::Data).len() == 0;
    let data = message.rows(if is_in_old { Image::Old } else { Image::Data });
    refuse_without_rows(message, op, data.len())?;
    let time = time(message, Field::Es, 1000).ok_or_else(|| undated("es"))?;
    let position = commit_position(message, op);
    let table = Table {
        dialect: Dialect::Canal,
        connector: b"",
        database: message.raw(Field::Database),
        name: message.raw(Field::Table),
        types: message.types(Field::MysqlType).map(|json| Types { json, describe }),
    };
    let mut olds = message.rows(Image::Old).take(if op == Op::Update { usize::MAX } else { 0 });
    // Before 1.1.7 an empty `old` was left out. A column that changed in one row is listed for all
    // later rows, so those left out are the first.
    let left_out = data
        .len()
        .checked_sub(olds.len())
        .ok_or_else(|| Failure::Park("the message has more rows in `old` than in `data`".into()))?;
    for (nth, row) in data.enumerate() {
        // An empty one may come from a minimal image, and then does not mean that nothing changed.
        let old = if nth < left_out { None } else { olds.next().filter(|old| !old.is_empty()) };
        let images = Images { op, time, position, message, row, old };
        rows.send(table, message.key_names(), images, sink)?;
    }
    Ok(None)
}

fn refuse_without_rows(message: Message, op: Op, rows: usize) -> Result<(), Failure> {
    let key_only = message.form_of(Field::OnlyHandleKey) == Form::True
        || !message.raw(Field::ClaimCheck).is_empty();
    let cause = if rows == 0 {
        "the change has no rows in `data`\nhint: set binlog_format=ROW in MySQL"
    } else if key_only && op != Op::Delete {
        "the row was too large, so TiCDC sent only its key\n\
         hint: raise max-message-bytes and set large-message-handle-option=none"
    } else {
        return Ok(());
    };
    Err(Failure::Park(cause.into()))
}

/// TiDB's commit timestamp orders a key's changes as a binlog position does.
pub fn commit_position(message: Message, op: Op) -> Option<Position> {
    // An update that TiCDC split keeps one timestamp, and its delete comes first.
    let row = u64::from(op != Op::Delete);
    let offset = message.number(Field::CommitTs).filter(|&commit| commit > 0)?;
    Some(Position { server: 0, file: 0, offset, row })
}

fn statement(message: Message, sink: &mut dyn Sink) -> Decoded {
    let table = Some(message.text(Field::Table)).filter(|name| !name.is_empty());
    let sql = match (message.text(Field::Sql), message.raw(Field::Type), table) {
        ("", b"TRUNCATE", Some(table)) => &format!("TRUNCATE {}", backquoted(table)),
        (sql, ..) => sql,
    };
    let statement = ddl::Statement {
        sql,
        database: message.text(Field::Database),
        table,
        time: time(message, Field::Es, 1000).unwrap_or(0),
        position: commit_position(message, Op::Delete),
        gtid: None,
        snapshot: false,
    };
    envelope::statement(&statement, "es", sink)
}

fn describe(mysql_type: &[u8]) -> Option<Described> {
    let types: Map<String, Value> = serde_json::from_slice(mysql_type).ok()?;
    let columns = types.into_iter().map(|(name, written)| {
        // Printed anew, since letter case and display width vary for one column.
        let sql_type = written.as_str().and_then(|text| text.parse::<SqlType>().ok());
        let sql_type = sql_type.map(|sql_type| sql_type.to_string());
        (name.clone(), Column { name, sql_type, ..Column::default() })
    });
    Some(columns.collect())
}
