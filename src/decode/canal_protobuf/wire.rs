//! The fields of Canal's messages that zipper needs, borrowed from the record.
//!
//! Repeated fields are walked, not collected, so that memory follows one row and not the record.

use crate::model::packed::{Malformed, Unpacker};

enum Field<'a> {
    Integer(u64),
    Bytes(&'a [u8]),
    /// A fixed-width number, of which Canal has none today.
    Other,
}

use Field::{Bytes, Integer};

fn fields(message: &[u8]) -> impl Iterator<Item = Result<(u64, Field<'_>), Malformed>> {
    let mut rest = Unpacker(message);
    std::iter::from_fn(move || {
        let field = (!rest.is_empty()).then(|| field(&mut rest))?;
        Some(field.inspect_err(|_| rest.0 = &[]))
    })
}

#[inline]
fn field<'a>(rest: &mut Unpacker<'a>) -> Result<(u64, Field<'a>), Malformed> {
    let tag = rest.uint()?;
    let field = match tag & 7 {
        0 => Integer(rest.uint()?),
        2 => Bytes(rest.bytes()?),
        1 => rest.take(8).map(|_| Field::Other)?,
        5 => rest.take(4).map(|_| Field::Other)?,
        _ => return Err(Malformed),
    };
    Ok((tag >> 3, field))
}

fn repeated(message: &[u8], number: u64) -> impl Iterator<Item = Result<&[u8], Malformed>> {
    fields(message).filter_map(move |field| match field {
        Ok((found, Bytes(bytes))) if found == number => Some(Ok(bytes)),
        Ok(_) => None,
        Err(malformed) => Some(Err(malformed)),
    })
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    str::from_utf8(bytes).map_err(|_| Malformed)
}

pub struct Packet<'a> {
    pub compressed: bool,
    body: &'a [u8],
}

impl<'a> Packet<'a> {
    pub fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let (mut compressed, mut body) = (false, None);
        for field in fields(message) {
            match field? {
                (4, Integer(compression)) => compressed = compression > 1,
                (5, Bytes(bytes)) => body = Some(bytes),
                _ => {}
            }
        }
        Ok(Packet { compressed, body: body.ok_or(Malformed)? })
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<Entry<'a>, Malformed>> {
        repeated(self.body, 2).map(|message| Entry::read(message?))
    }
}

#[derive(Default)]
pub struct Entry<'a> {
    pub header: Header<'a>,
    pub entry_type: u64,
    pub store_value: &'a [u8],
}

impl<'a> Entry<'a> {
    pub const TRANSACTION_BEGIN: u64 = 1;
    pub const ROW_DATA: u64 = 2;
    pub const TRANSACTION_END: u64 = 3;
    pub const HEARTBEAT: u64 = 4;
    pub const GTID_LOG: u64 = 5;

    fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut entry = Entry::default();
        for field in fields(message) {
            match field? {
                (1, Bytes(header)) => entry.header = Header::read(header)?,
                (2, Integer(entry_type)) => entry.entry_type = entry_type,
                (3, Bytes(value)) => entry.store_value = value,
                _ => {}
            }
        }
        Ok(entry)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Header<'a> {
    pub logfile_name: &'a str,
    pub logfile_offset: u64,
    pub server_id: u64,
    /// In milliseconds.
    pub execute_time: i64,
    pub schema_name: &'a str,
    pub table_name: &'a str,
}

impl<'a> Header<'a> {
    fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut header = Header::default();
        for field in fields(message) {
            match field? {
                (2, Bytes(name)) => header.logfile_name = text(name)?,
                (3, Integer(offset)) => header.logfile_offset = offset,
                (4, Integer(id)) => header.server_id = id,
                (6, Integer(time)) => header.execute_time = time as i64,
                (8, Bytes(name)) => header.schema_name = text(name)?,
                (9, Bytes(name)) => header.table_name = text(name)?,
                _ => {}
            }
        }
        Ok(header)
    }
}

#[derive(Default)]
pub struct RowChange<'a> {
    pub event_type: u64,
    pub is_ddl: bool,
    pub sql: &'a str,
    /// The database that was in use when the statement ran.
    pub ddl_schema_name: &'a str,
    pub row_count: usize,
    message: &'a [u8],
}

impl<'a> RowChange<'a> {
    pub const INSERT: u64 = 1;
    pub const UPDATE: u64 = 2;
    pub const DELETE: u64 = 3;
    pub const QUERY: u64 = 7;
    pub const XA_ROLLBACK: u64 = 14;
    pub const LAST: u64 = 15;

    pub fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut change = RowChange { message, ..RowChange::default() };
        for field in fields(message) {
            match field? {
                (2, Integer(event_type)) => change.event_type = event_type,
                (10, Integer(flag)) => change.is_ddl = flag != 0,
                (11, Bytes(sql)) => change.sql = text(sql)?,
                (12, Bytes(_)) => change.row_count += 1,
                (14, Bytes(name)) => change.ddl_schema_name = text(name)?,
                _ => {}
            }
        }
        Ok(change)
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<RowData<'a>, Malformed>> {
        repeated(self.message, 12).map(|message| message.map(RowData))
    }
}

pub struct RowData<'a>(&'a [u8]);

impl<'a> RowData<'a> {
    pub fn before(&self) -> impl Iterator<Item = Result<Column<'a>, Malformed>> {
        repeated(self.0, 1).map(|message| Column::read(message?))
    }

    pub fn after(&self) -> impl Iterator<Item = Result<Column<'a>, Malformed>> {
        repeated(self.0, 2).map(|message| Column::read(message?))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Column<'a> {
    /// Its place in the table, which has gaps if the image is partial.
    pub index: u64,
    pub name: &'a str,
    pub is_key: bool,
    pub is_null: bool,
    pub value: &'a str,
    pub mysql_type: &'a str,
}

impl<'a> Column<'a> {
    fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut column = Column::default();
        for field in fields(message) {
            match field? {
                (1, Integer(index)) => column.index = index,
                (3, Bytes(name)) => column.name = text(name)?,
                (4, Integer(flag)) => column.is_key = flag != 0,
                (6, Integer(flag)) => column.is_null = flag != 0,
                (8, Bytes(value)) => column.value = text(value)?,
                (10, Bytes(mysql_type)) => column.mysql_type = text(mysql_type)?,
                _ => {}
            }
        }
        Ok(column)
    }
}
