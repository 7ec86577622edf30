//! What every producer says of a change beside its row: a time, a binlog file, a statement.

use super::json::{Field, Message};
use super::{Failure, Sink, Skip, ddl};
use crate::model::time::Micros;
use crate::proto::table_event::Kind;
use crate::proto::{Position, TableEvent};

/// `None` if the record held row changes or a TRUNCATE.
pub type Decoded = Result<Option<Skip>, Failure>;

/// The time in a member that counts `unit`s since 1970. Producers write 0 for none.
#[inline(always)]
pub fn time(message: Message, field: Field, unit: Micros) -> Option<Micros> {
    let count = message.number(field).filter(|&count| count > 0)?;
    Some(Micros::try_from(count).unwrap_or(Micros::MAX).saturating_mul(unit))
}

#[cold]
pub fn undated(member: &str) -> Failure {
    Failure::Park(format!(
        "the change has no source time in `{member}`, and its time of arrival would be wrong\n\
         hint: read the topic that Debezium, Canal, TiCDC or Maxwell writes, not a copy that \
         another tool has rewritten"
    ))
}

/// At most the start of a text from a message, for a cause.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// The number that ends a binlog file's name.
#[inline]
pub fn file_number(name: &[u8]) -> Option<u64> {
    // It has six digits until the millionth file.
    let usual = name.split_last_chunk::<7>().and_then(|(_, end)| end.strip_prefix(b"."));
    let usual = usual.and_then(super::json::whole_number);
    usual.or_else(|| super::json::whole_number(name.rsplit(|&byte| byte == b'.').next()?))
}

/// It does not say which tables the transaction changed.
pub const ROLLED_BACK: &str = "an XA transaction was rolled back after its rows had been sent";

/// Puts a table in doubt. With no name, that is all of its database's, or of any database's.
pub fn doubt(
    cause: &str,
    names: [&str; 2],
    (time, position): (Micros, Option<Position>),
    sink: &mut dyn Sink,
) -> Decoded {
    let [database, table] = names.map(|name| if name.is_empty() { "*" } else { name });
    sink.table_event(TableEvent {
        kind: Kind::Warning.into(),
        source: super::rows::source(database.as_bytes(), table.as_bytes())?,
        time,
        position,
        warning: Some(cause.into()),
        is_doubt: Some(true),
        ..TableEvent::default()
    })?;
    Ok(Some(Skip::Marker))
}

/// Sends what a DDL statement did. A `time` of 0 means that `time_member` is missing.
pub fn statement(statement: &ddl::Statement, time_member: &str, sink: &mut dyn Sink) -> Decoded {
    from_connector(statement, None, time_member, sink)
}

pub fn from_connector(
    statement: &ddl::Statement,
    connector: Option<String>,
    time_member: &str,
    sink: &mut dyn Sink,
) -> Decoded {
    let events = ddl::events(statement);
    if statement.time == 0 && !statement.snapshot && !events.is_empty() {
        return Err(undated(time_member));
    }
    let truncates = events.iter().any(|event| event.kind() == Kind::Truncate);
    events.into_iter().try_for_each(|event| {
        sink.table_event(TableEvent { feeder: connector.clone(), ..event })
    })?;
    Ok((!truncates).then_some(Skip::Ddl))
}
