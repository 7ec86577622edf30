//! A table event as each key's fold meets it.
//!
//! ```text
//! TRUNCATE                          closes the row
//! a snapshot's end                  closes it, unless the snapshot brought it
//! MODIFY price DECIMAL(10,2)        rounds its price
//! RENAME users_0 TO users_2         gives it to another shard of the same history
//! ```

use super::entry::Entry;
use super::order::key::OrderKey;
use crate::catalog::columns::{Columns, Era};
use crate::model::change::Op;
use crate::model::conversion::Conversion;
use crate::model::row::Row;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::Zone;
use crate::proto::table_event::Kind;
use crate::proto::{Alteration, Noted, Table};

/// A table event that deletes every key, save those that it then sends again, or converts every row.
pub struct RangeTombstone {
    pub order_key: OrderKey,
    pub kind: Kind,
    /// The shard that it empties. `None` for the whole table.
    pub shard: Option<String>,
    /// False for a side of a rename that only marks a place.
    pub closes: bool,
    /// By column.
    pub conversions: Vec<(usize, Conversion)>,
    /// The name that a shard goes on under.
    pub renamed_to: Option<String>,
    /// The places of the table's reverts that select it.
    pub reverts: Vec<usize>,
}

impl RangeTombstone {
    /// One that does nothing yet.
    pub fn of(table: &Table, noted: &Noted) -> RangeTombstone {
        let subject = noted.event.subject();
        RangeTombstone {
            order_key: noted.into(),
            kind: noted.event.kind(),
            shard: (subject != table.name()).then(|| subject.into()),
            closes: false,
            conversions: Vec::new(),
            reverts: Vec::new(),
            renamed_to: noted
                .event
                .renamed_to
                .clone()
                .filter(|_| noted.event.kind() == Kind::Rename),
        }
    }

    /// Whether `entry` is one of the rows that came with it.
    pub fn brought(&self, entry: &Entry) -> bool {
        match self.kind {
            Kind::FullLoad => {
                entry.change.op == Op::Load && entry.change.time == self.order_key.time
            }
            // The first change after a snapshot has its position too.
            Kind::SnapshotEnd => {
                entry.is_snapshot()
                    && self
                        .order_key
                        .place
                        .compare(&(&entry.change).into(), 0)
                        .is_some_and(|it| it.is_eq())
            }
            _ => false,
        }
    }

    /// Returns whether any value has changed.
    pub fn convert(&self, row: &mut Row, columns: &Columns, era: Era) -> bool {
        let mut is_changed = false;
        for (id, conversion) in
            self.conversions.iter().filter(|it| columns.all[it.0].hasher.is_none())
        {
            let is_default = row.is_absent(*id) && columns.all[*id].added;
            let old =
                if is_default { columns.all[*id].value_by_default(era) } else { row.get(*id) };
            is_changed |= conversion.apply(old).map(|new| row.set(*id, new.get())).is_some();
        }
        is_changed
    }

    /// The source emptied the table, or put another in its place.
    pub fn replaces_rows(&self) -> bool {
        matches!(self.kind, Kind::Truncate | Kind::Drop | Kind::Handover | Kind::Takeover)
    }

    /// Whether it found the row unchanged, in an entry that has since been thinned away.
    pub fn is_confirmed(&self, confirmed: u64) -> bool {
        matches!(self.kind, Kind::FullLoad | Kind::SnapshotEnd) && self.order_key.serial < confirmed
    }
}

/// What a statement does to the values of each column that it gives a type.
pub fn conversions<'t>(
    table: &'t Table,
    columns: &Columns,
    noted: &Noted,
) -> Vec<(usize, Conversion)> {
    let (at, skew) = (OrderKey::from(noted), table.options().max_clock_skew);
    let era = columns.era(&at);
    let zone = Zone::named(&table.options().source_time_zone).unwrap_or(Zone::UTC);
    let conversion = |step: &Alteration| {
        let column = columns.bearer(&step.column, era)?;
        let is_it = |name: &str| columns.named(name).contains(&column);
        // Shards are created alike, but each is converted in its own time.
        let is_earlier =
            |it: &&Noted| it.event != noted.event && OrderKey::from(*it).precedes(&at, skew);
        let last = |events: &'t [Noted], converts: bool| {
            let own =
                events.iter().rev().filter(|it| !converts || it.event.source == noted.event.source);
            own.filter(is_earlier).find_map(|it| {
                let mut steps =
                    it.event.alterations.iter().filter(|step| step.converts() == converts);
                Some((it, steps.rfind(|step| step.sql_type.is_some() && is_it(&step.column))?))
            })
        };
        let earlier = [last(&table.schema_changes, false), last(&table.conversions, true)]
            .into_iter()
            .flatten();
        let declared = earlier.reduce(|a, b| {
            if OrderKey::from(b.0).precedes(&a.0.into(), skew) && b.0.serial != a.0.serial {
                a
            } else {
                b
            }
        });
        let declared = declared.map(|(_, step)| step);
        let sent = || {
            let older = table.layouts.iter().filter(|seen| seen.oldest <= at.time);
            let typed = older.filter_map(|seen| {
                let sent = seen.layout.columns.iter().find(|sent| is_it(&sent.name))?;
                let sql_type = columns.type_sent(&seen.layout, sent)?;
                Some(((seen.oldest < at.time, seen.oldest), sql_type))
            });
            typed.max_by_key(|(oldest, _)| *oldest).map(|(_, sql_type)| sql_type)
        };
        let from = declared.and_then(|it| it.sql_type().parse().ok());
        let from = from.or_else(|| columns.type_before(column, &at)).or_else(sent);
        let to: SqlType = step.sql_type().parse().ok()?;
        let is_float = |family| matches!(family, Family::Float | Family::Double);
        let was_float = from.as_ref().is_some_and(|from| is_float(from.family));
        let conversion = Conversion {
            padding: declared.and_then(|it| it.digits).filter(|_| !was_float),
            rounding: step.digits.filter(|_| is_float(to.family)),
            for_null: step.default.clone(),
            zone: zone.clone(),
            from,
            to,
        };
        (!conversion.is_idle()).then_some((column, conversion))
    };
    noted.event.alterations.iter().filter(|step| step.converts()).filter_map(conversion).collect()
}
