//! Notices the values that a producer is known to garble.

use std::collections::BTreeMap;
use std::sync::Arc;

use memchr::memmem;

use super::{Failure, RowChange, Shape, Sink};
use crate::model::cell::Cell;
use crate::model::sql_type::{Family, SqlType};
use crate::model::time::Micros;
use crate::proto::table_event::Kind;
use crate::proto::{Alteration, Column, Layout, TableEvent};

const REPLACEMENT: &str = "\u{FFFD}";

const WRAPPED_TIME: &str = "is a TIME, and Maxwell sends one that is negative or past 24 hours as \
    another time of day\nhint: if it holds durations, use Debezium or Canal";
const REVERSED_BIT: &str = "is a BIT of more than 8 bits, and Maxwell's bootstrap sends those with \
    their bytes reversed\nhint: fill the table with `zipper load`, or use Debezium";

#[derive(Clone, Copy)]
pub enum Flaw<'a> {
    /// Canal decodes every column with one character set, which is `source_charset` if that is
    /// set. Text in another arrives with U+FFFD in it, or now and then as other letters.
    OneCharset(Option<&'a str>),
    /// Maxwell sends a TIME as a time of day, and a bootstrap's BIT with its bytes reversed.
    NarrowTypes,
}

impl Flaw<'_> {
    fn may_garble(self, text: &[u8]) -> bool {
        matches!(self, Flaw::OneCharset(charset) if !text.is_ascii() && !charset.is_some_and(is_utf8))
            && memmem::find(text, REPLACEMENT.as_bytes()).is_some()
    }

    /// What to say of a column that DDL declares, as not all the harm shows in the values.
    fn caveat(self, step: &Alteration) -> Option<String> {
        match self {
            Flaw::OneCharset(read_as) => {
                let (charset, read_as) = (step.charset.as_deref()?, read_as.unwrap_or("utf8mb4"));
                let is_safe = charset == "ascii"
                    || charset.eq_ignore_ascii_case(read_as)
                    || is_utf8(charset) && is_utf8(read_as);
                (!is_safe).then(|| {
                    format!(
                        "is {charset}, so unless that is Canal's \
                         connectionCharset, its text arrives garbled\nhint: give the table a Canal \
                         instance with that charset, or use Debezium or Maxwell"
                    )
                })
            }
            Flaw::NarrowTypes => match step.sql_type().parse::<SqlType>().ok()? {
                SqlType { family: Family::Time, .. } => Some(WRAPPED_TIME.into()),
                SqlType { family: Family::Bit, precision: Some(9..), .. } => {
                    Some(REVERSED_BIT.into())
                }
                _ => None,
            },
        }
    }
}

/// Stands between a producer's decoder and a sink.
pub struct Guard<'a>(pub Flaw<'a>, pub &'a mut dyn Sink);

impl Sink for Guard<'_> {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        let (Guard(flaw, sink), Layout { source, columns, .. }) = (self, &shape.layout);
        let is_garbled = |(cell, column): &(&Cell, &Column)| {
            flaw.may_garble(cell.bytes) && sink.keeps(source, &column.name)
        };
        // A garbled key in a before image would close another key's row.
        let images = [Some(change.row), change.before].into_iter().flatten();
        match images.flat_map(|image| image.iter().zip(columns)).find(is_garbled) {
            None => sink.row(shape, change),
            Some((_, Column { name, .. })) => Err(Failure::Park(format!(
                "{source}: column {name} holds U+FFFD, which Canal writes for text that is not in \
                 its connectionCharset\nhint: if all the columns are UTF-8, so that MySQL holds \
                 this character too, set `source_charset = \"utf8mb4\"` under [history] and retry. \
                 If this one is GBK or latin1, give the table a Canal instance with that charset \
                 that starts before this change, or use Debezium or Maxwell"
            ))),
        }
    }

    fn table_event(&mut self, event: TableEvent) -> Result<(), Failure> {
        let Guard(flaw, sink) = self;
        let kept = event.alterations.iter().filter(|step| sink.keeps(&event.source, &step.column));
        // Each caveat is given once, with the first column that has it.
        let caveats: BTreeMap<_, _> =
            kept.rev().filter_map(|step| Some((flaw.caveat(step)?, &step.column))).collect();
        let warnings = caveats.iter().map(|(caveat, column)| TableEvent {
            kind: Kind::Warning.into(),
            source: event.source.clone(),
            time: event.time,
            feeder: event.feeder.clone(),
            warning: Some(format!("column {column} {caveat}")),
            ..TableEvent::default()
        });
        let warnings = Vec::from_iter(warnings);
        [event].into_iter().chain(warnings).try_for_each(|event| sink.table_event(event))
    }

    fn watermark(&mut self, connector: Option<&str>, time: Micros) {
        self.1.watermark(connector, time);
    }
}

fn is_utf8(charset: &str) -> bool {
    ["utf8", "utf-8", "utf8mb3", "utf8mb4"].iter().any(|name| name.eq_ignore_ascii_case(charset))
}
