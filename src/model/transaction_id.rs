//! What operators call a transaction.
//!
//! ```text
//! 3e11fa47-71ca-11e1-9e33-c80aa9429562:28    its GTID
//! 4711                                       or else Maxwell's xid
//! 3:154                                      or else the binlog file and offset of its start or its rows
//! ```

use std::str::FromStr;

use super::change::{Change, Op};
use super::time::{DAY, Micros, SECOND};
use super::transaction::{Marks, Transaction};
use crate::proto::table_event::Kind;
use crate::proto::{
    Gtid, Occurrence, Position, TableEvent, TransactionId, TransactionRange, TransactionRanges,
};

const XID: u64 = 0;
/// Series above this are hashes.
const LAST_FILE: u64 = u32::MAX as u64;
const MOST_SERIES: usize = 32;

/// An id, and the server within which it is unique.
pub type Named = (TransactionId, u64);

fn of_gtid(Gtid { source, number }: Gtid) -> Named {
    (TransactionId { series: source, number }, 0)
}

fn of_offset(at: Position, offset: u64) -> Named {
    (TransactionId { series: at.file % LAST_FILE + 1, number: offset }, at.server)
}

impl Change<'_> {
    /// Whether some statement made it, so that it can be reverted.
    #[inline]
    pub fn is_statements(&self) -> bool {
        matches!(self.op, Op::Insert | Op::Update | Op::Delete) && !self.marks().has(Marks::NEW_KEY)
    }

    #[inline]
    pub fn transaction_id(&self) -> Option<Named> {
        self.is_statements().then_some(())?;
        let told = Transaction::has_id(self.transaction).then(|| self.transaction());
        match (told.and_then(|it| it.gtid), told.and_then(|it| it.id), self.position) {
            (Some(gtid), ..) => Some(of_gtid(gtid)),
            (_, Some(id), at) if id & 1 == 0 => {
                Some((TransactionId { series: XID, number: id >> 1 }, at.map_or(0, |at| at.server)))
            }
            (_, id, at) => at.map(|at| of_offset(at, id.map_or(at.offset, |id| id >> 1))),
        }
    }
}

impl TableEvent {
    /// Whether a statement took the table's rows away, which can be reverted.
    pub fn empties(&self) -> bool {
        matches!(self.kind(), Kind::Truncate | Kind::Drop) && !self.snapshot
    }

    /// The text of its GTID may not be stored, so it goes by its position too.
    pub fn transaction_ids(&self) -> impl Iterator<Item = Named> + use<> {
        let ids = [self.gtid.map(of_gtid), self.position.map(|at| of_offset(at, at.offset))];
        self.empties().then_some(ids).into_iter().flatten().flatten()
    }
}

impl TransactionId {
    pub fn is_gtid(self) -> bool {
        self.series > LAST_FILE
    }

    /// Changes that have this id and are further apart are of two transactions.
    pub fn longest_pause(self) -> Micros {
        if self.is_gtid() { 14 * DAY } else { 3600 * SECOND }
    }

    /// `source` gives the text of a GTID's series.
    pub fn show(self, source: impl FnOnce(u64) -> Option<String>) -> Option<String> {
        let TransactionId { series, number } = self;
        Some(match series {
            XID => number.to_string(),
            1..=LAST_FILE => format!("{}:{number}", series - 1),
            _ => format!("{}{number}", source(series)?),
        })
    }
}

impl FromStr for TransactionId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let place = || {
            let (file, rest) = text.split_once(",pos=").or_else(|| text.split_once(':'))?;
            let file = file.rsplit('.').next()?.parse().ok()?;
            let offset = rest.split(':').next()?.parse().ok()?;
            Some(of_offset(Position { file, ..Position::default() }, offset).0)
        };
        let xid = text.parse().ok().map(|number| TransactionId { series: XID, number });
        let gtid = || Gtid::parse(&text).map(|(gtid, _)| of_gtid(gtid).0);
        xid.or_else(place).or_else(gtid).ok_or_else(|| {
            "give one GTID, xid or FILE:OFFSET, as `zipper changes --by transaction` prints it"
                .into()
        })
    }
}

impl Occurrence {
    /// Whether a change of this name and time is its own, even one that has not been seen.
    #[inline]
    pub fn has(&self, named: Named, time: Micros) -> bool {
        named == (self.id, self.server) && self.span.widened(self.id.longest_pause()).has(time)
    }
}

impl TransactionRanges {
    #[inline]
    pub fn add(&mut self, TransactionId { series, number }: TransactionId) {
        self.widen(TransactionRange { series, least: number, most: number });
    }

    /// `None` once a search through them would save little.
    pub fn joined(mut self, other: &TransactionRanges) -> Option<TransactionRanges> {
        other.ranges.iter().for_each(|range| self.widen(*range));
        self.bounded()
    }

    pub fn bounded(self) -> Option<TransactionRanges> {
        (self.ranges.len() <= MOST_SERIES).then_some(self)
    }

    #[inline]
    fn widen(&mut self, new: TransactionRange) {
        let has_room = self.ranges.len() <= MOST_SERIES;
        match self.ranges.iter_mut().rfind(|range| range.series == new.series) {
            Some(it) => (it.least, it.most) = (it.least.min(new.least), it.most.max(new.most)),
            None if has_room => self.ranges.push(new),
            None => {}
        }
    }

    pub fn may_have(&self, id: TransactionId) -> bool {
        let mut ranges = self.ranges.iter();
        ranges.any(|it| it.series == id.series && (it.least..=it.most).contains(&id.number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_as_people_copy_it_and_prints_in_one_way() {
        let uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562:";
        let shown = |text: &str| text.parse::<TransactionId>().ok()?.show(|_| Some(uuid.into()));
        for place in ["3:154", "3:154:0", "mysql-bin.000003:154", "file=b.i.n.000003,pos=154"] {
            assert_eq!(shown(place).as_deref(), Some("3:154"));
        }
        assert_eq!(shown(" 4711 ").as_deref(), Some("4711"));
        let gtid = format!("{uuid}28");
        assert_eq!(gtid.to_uppercase().parse::<TransactionId>(), gtid.parse());
        assert_eq!(shown(&gtid), Some(gtid));
        assert!("0-1-7".parse::<TransactionId>().unwrap().is_gtid());
        assert_eq!([shown(&format!("{uuid}1-28")), shown(""), shown("x")], [None, None, None]);
    }
}
