//! Rewrites a Canal packet, in which each entry may be another table's.
//!
//! Only the fields of `canal.proto` are written again, since any other may hold an excluded value.
//! So may an entry or a row that does not decode, and `DAMAGE` takes its place.

use bytes::Bytes;
use prost::Message;

use super::Secrets;
use crate::decode::canal_protobuf::messages::{Batch, Entry, Event, EventType, Packet, RowData};
use crate::decode::rows;
use crate::model::cell::{Cell, Token};

/// No message ends so. Without it, a retry would take a part of the packet for all of it.
const DAMAGE: &[u8] = &[0xff];

pub fn redact(packet: &[u8], secrets: &dyn Secrets) -> Vec<u8> {
    let (mut packet, mut rest) = (Packet::default(), Bytes::copy_from_slice(packet));
    let is_whole = packet.merge(&mut rest).is_ok();
    // A body that is cut short is left unread, and may begin with whole entries.
    let batch = packet.body.take().map(|body| if body.is_empty() { rest } else { body });
    let body = batch.filter(|_| !packet.is_compressed()).map(|batch| {
        let mut body = Vec::new();
        let read = Batch::each_entry(batch, |entry| {
            let entries = vec![or_damage(redact_entry(entry, secrets))];
            body.extend(Batch { entries }.encode_to_vec());
            Ok(())
        });
        body.extend(if is_whole && read.is_ok() { &[] } else { DAMAGE });
        body.into()
    });
    Packet { r#type: 7, body, ..packet }.encode_to_vec()
}

fn redact_entry(entry: Bytes, secrets: &dyn Secrets) -> Option<Vec<u8>> {
    let entry = Entry::decode(entry).ok()?;
    let header = entry.header.as_ref();
    let source = header
        .and_then(|it| rows::source(it.schema_name.as_bytes(), it.table_name.as_bytes()).ok());
    let store_value = or_damage(redact_event(entry.store_value, source.as_deref(), secrets));
    Some(Entry { store_value, ..entry }.encode_to_vec())
}

fn redact_event(event: Bytes, source: Option<&str>, secrets: &dyn Secrets) -> Option<Vec<u8>> {
    // Messages that follow one another decode as one.
    let mut out = Vec::new();
    let event = Event::each_row(event, |row| {
        let rows = vec![or_damage(redact_row(row, source, secrets))];
        out.extend(Event { rows, ..Event::default() }.encode_to_vec());
        Ok(())
    });
    let mut event = event.ok()?;
    // The statement behind a row may quote any table's values.
    let changes = [EventType::Insert, EventType::Update, EventType::Delete];
    if !event.is_ddl || changes.contains(&event.event_type()) {
        event.sql.clear();
    }
    out.extend(event.encode_to_vec());
    Some(out)
}

fn redact_row(row: Bytes, source: Option<&str>, secrets: &dyn Secrets) -> Option<Vec<u8>> {
    let mut row = RowData::read(row).ok()?;
    let columns = || row.before.iter().chain(&row.after);
    let names = Vec::from_iter(columns().map(|it| it.name.clone()));
    let key = Vec::from_iter(columns().filter(|it| it.is_key).map(|it| it.name.clone()));
    let hidden = secrets.among(source, &names, &key);
    for column in row.before.iter_mut().chain(&mut row.after) {
        if hidden.contains(&column.name) {
            let cell =
                if column.is_null { Cell::NULL } else { Cell::new(Token::Text, &column.value) };
            let text = source.and_then(|source| secrets.stand_in(source, &column.name, cell));
            (column.is_null, column.value) = (text.is_none(), text.unwrap_or_default().into());
        }
    }
    Some(row.encode_to_vec())
}

fn or_damage(message: Option<Vec<u8>>) -> Bytes {
    message.map_or(DAMAGE.into(), Bytes::from)
}
