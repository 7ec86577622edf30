//! Compares places in binlogs. A *log* is one server's unbroken run of binlog files.
//!
//! No producer names its log, and a failover, a move or a reset starts another with numbers of its
//! own. So two positions are taken to be of one log unless something shows that they are not.
//!
//! ```text
//! server 1, file 40, A:7   server 1, file 41, A:9    one log: the positions decide
//! server 1, file 40, A:7   server 1, file  2, A:9    two logs: the GTIDs decide
//! server 1, file 40, A:7   server 2, file  2, B:1    two logs: neither does
//! a snapshot at file 5     half a year later, earlier in file 5    two logs
//! ```

use std::cmp::Ordering;

use crate::model::change::{Change, Op};
use crate::model::time::{DAY, Micros, SECOND};
use crate::proto::table_event::Kind;
use crate::proto::{Gtid, Position, TableEvent};

/// No server goes through more binlog files than this within the clock skew.
const ROTATIONS_IN_SKEW: u64 = 8;
/// A statement is dated by its start and logged at its end. Even an ALTER takes less than this.
pub const LONGEST_STATEMENT: Micros = 14 * DAY;
/// While a statement waits for a lock, so does all that is queued behind it. Past this, a position
/// in another file that is at odds with the clock is more likely to be another log's.
pub const LONGEST_WAIT: Micros = 3600 * SECOND;
/// The same for a connector, which dates an incremental snapshot's rows as it sends them.
pub const LONGEST_LAG: Micros = 3 * DAY;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub position: Option<Position>,
    gtid: Option<Gtid>,
    /// An incremental snapshot's row has the GTID of whatever came before it. This is its source.
    read_after: Option<u64>,
    time: Micros,
    clock: Clock,
}

/// What a time says of its position.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Clock {
    /// The start of the statement that was logged there.
    Statement,
    /// The log stood there then.
    Snapshot,
    /// The log had got there by then, perhaps long before.
    Connector,
}

impl From<&Change<'_>> for Place {
    #[inline]
    fn from(change: &Change) -> Place {
        let (is_read, transaction) = (change.op == Op::Snapshot, change.ordering());
        Place {
            position: change.position,
            gtid: transaction.gtid.filter(|_| !is_read),
            read_after: transaction.gtid.filter(|_| is_read).map(|gtid| gtid.source),
            time: change.time,
            clock: match is_read {
                true if transaction.is_whole_snapshot => Clock::Snapshot,
                true => Clock::Connector,
                false => Clock::Statement,
            },
        }
    }
}

impl From<&TableEvent> for Place {
    fn from(event: &TableEvent) -> Place {
        let clock = match event.kind() {
            Kind::SnapshotEnd => Clock::Snapshot,
            _ if event.snapshot => Clock::Connector,
            _ => Clock::Statement,
        };
        let gtid = event.gtid.filter(|_| clock == Clock::Statement);
        Place { position: event.position, gtid, read_after: None, time: event.time, clock }
    }
}

impl Place {
    /// Which came first. `None` if they are in two logs and no GTIDs tell, or one has no position.
    #[inline]
    pub fn compare(&self, other: &Place, skew: Micros) -> Option<Ordering> {
        let (own, its) = self.position.zip(other.position)?;
        let order = match self.by_gtid(other) {
            // A transaction never spans two files, so each log has its copy.
            Some(Ordering::Equal) if own.file != its.file => Ordering::Equal,
            Some(order) => order.then(own.place().cmp(&its.place())),
            None if own.may_share_server(&its) && !self.is_read_elsewhere(other) => {
                own.place().cmp(&its.place())
            }
            None => return None,
        };
        let is_possible = match order {
            Ordering::Less => self.may_precede(other, skew),
            Ordering::Greater => other.may_precede(self, skew),
            // A snapshot stands before the change that has its position, however long before.
            Ordering::Equal => match (self.clock, other.clock) {
                (Clock::Statement, Clock::Statement) => {
                    self.may_precede(other, skew) && other.may_precede(self, skew)
                }
                (_, Clock::Statement) => self.may_precede(other, skew),
                (Clock::Statement, _) => other.may_precede(self, skew),
                // Every new server starts at one position.
                (Clock::Snapshot, Clock::Snapshot) => {
                    self.time.min(other.time) == 0
                        || self.time.abs_diff(other.time) <= LONGEST_STATEMENT as u64
                }
                _ => true,
            },
        };
        is_possible.then_some(order)
    }

    /// The order of their transactions, if one server ran both.
    #[inline]
    pub fn by_gtid(&self, other: &Place) -> Option<Ordering> {
        let (own, its) = self.gtid.zip(other.gtid).filter(|(own, its)| own.source == its.source)?;
        Some(own.number.cmp(&its.number))
    }

    /// Whether either is a snapshot's row, read while another server than the other's was writing.
    #[inline]
    fn is_read_elsewhere(&self, other: &Place) -> bool {
        let source = |place: &Place| place.read_after.or(place.gtid.map(|gtid| gtid.source));
        self.read_after.or(other.read_after).is_some()
            && source(self).zip(source(other)).is_some_and(|(own, its)| own != its)
    }

    /// Whether the clocks allow this to be the earlier in a log.
    #[inline]
    fn may_precede(&self, later: &Place, skew: Micros) -> bool {
        let lead = match (self.clock, later.clock) {
            (Clock::Connector, _) => Micros::MAX,
            // Two servers may go by one id, and reach one file number.
            _ if self.gtid.zip(later.gtid).is_some_and(|(own, its)| own.source != its.source) => 0,
            // A commit is dated by the server, as a snapshot is to the second.
            (Clock::Statement, Clock::Snapshot) if self.gtid.is_some() => SECOND,
            // With GTIDs Debezium dates a change by its commit, which a snapshot's lock holds up.
            (Clock::Snapshot, Clock::Statement) if later.gtid.is_some() => LONGEST_WAIT.max(skew),
            (_, Clock::Statement) => LONGEST_STATEMENT.max(skew),
            // One clock dates both.
            (Clock::Snapshot, Clock::Snapshot) => 0,
            _ => skew,
        };
        // Some releases date a snapshot's DDL at 0.
        later.time == 0 || self.time - later.time <= lead
    }

    /// Whether their order holds even against clocks that are this far apart.
    pub fn outweighs_clock(&self, other: &Place, apart: u64, skew: Micros) -> bool {
        let is_related = || self.is_near(other) || self.by_gtid(other).is_some();
        let is_read_late =
            if self.time > other.time { self } else { other }.clock == Clock::Connector;
        let longest = match (self.in_one_file(other), is_read_late) {
            (Some(_), _) => LONGEST_STATEMENT,
            (None, true) if is_related() => LONGEST_LAG,
            (None, false) if is_related() => LONGEST_WAIT,
            (None, _) => return false,
        };
        apart <= skew.max(longest) as u64
    }

    /// Whether they are known to be two events, however alike they look.
    pub fn is_apart_from(&self, other: &Place) -> bool {
        self.gtid.zip(other.gtid).is_some_and(|(own, its)| own != its)
            || self.in_one_file(other).is_some_and(|(own, its)| own.place() != its.place())
    }

    /// Both positions, if they are in one file.
    pub fn in_one_file(&self, other: &Place) -> Option<(Position, Position)> {
        self.position
            .zip(other.position)
            .filter(|(own, its)| own.file == its.file && own.may_share_server(its))
    }

    /// Whether their files are close enough for one log to pass from either to the other at once.
    pub fn is_near(&self, other: &Place) -> bool {
        self.position.zip(other.position).is_some_and(|(own, its)| {
            own.may_share_server(&its) && own.file.abs_diff(its.file) <= ROTATIONS_IN_SKEW
        })
    }
}

impl Position {
    /// A snapshot names no server, and neither does Maxwell by default.
    #[inline]
    pub fn may_share_server(&self, other: &Position) -> bool {
        self.server == other.server || self.server == 0 || other.server == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SKEW: Micros = 300 * SECOND;

    fn statement(server: u64, file: u64, gtid: &str, day: i64) -> Place {
        let position = Some(Position { server, file, offset: 100, row: 0 });
        let gtid = Gtid::parse(gtid).map(|(gtid, _)| gtid);
        Place {
            position,
            gtid,
            read_after: None,
            time: (19_000 + day) * DAY,
            clock: Clock::Statement,
        }
    }

    fn order(a: Place, b: Place) -> Option<Ordering> {
        assert_eq!(a.compare(&b, SKEW), b.compare(&a, SKEW).map(Ordering::reverse));
        a.compare(&b, SKEW)
    }

    #[test]
    fn positions_decide_on_one_server_and_gtids_across_logs() {
        let old = statement(1, 40, "A:7", 0);
        assert_eq!(order(old, statement(1, 41, "", 0)), Some(Ordering::Less));
        assert_eq!(order(old, statement(1, 2, "A:9", 0)), Some(Ordering::Less));
        assert_eq!(order(old, statement(1, 2, "A:7", 0)), Some(Ordering::Equal));
        assert_eq!(order(old, statement(2, 2, "B:1", 0)), None);
    }

    #[test]
    fn gtids_tell_of_a_new_server_that_has_the_old_ones_id_and_file_number() {
        let old = statement(1, 3, "A:7", 0);
        let position = old.position.map(|at| Position { offset: 4, ..at });
        let new = Place { position, time: old.time + 9 * SECOND, ..statement(1, 3, "B:1", 0) };
        assert_eq!(order(old, new), None);
        assert_eq!(order(Place { clock: Clock::Snapshot, gtid: None, ..old }, new), None);
    }

    #[test]
    fn a_statement_may_have_waited_for_days_but_not_for_months() {
        let waited = statement(1, 41, "", 0);
        assert_eq!(order(statement(1, 40, "", 3), waited), Some(Ordering::Less));
        assert_eq!(order(statement(1, 40, "", 90), waited), None);
        // As after a reset, which also numbers the GTIDs afresh.
        assert_eq!(order(statement(1, 1, "A:1", 90), statement(1, 40, "A:7", 0)), None);
    }

    #[test]
    fn what_came_after_a_snapshot_is_not_before_it_in_its_log() {
        let snapshot = Place { clock: Clock::Snapshot, ..statement(0, 5, "", 0) };
        assert_eq!(order(statement(2, 4, "", 0), snapshot), Some(Ordering::Less));
        assert_eq!(order(statement(2, 4, "", 1), snapshot), None);
    }

    #[test]
    fn a_connector_may_read_rows_long_after_their_position() {
        let read = Place { clock: Clock::Connector, ..statement(0, 5, "", 90) };
        assert_eq!(order(read, statement(1, 6, "", 0)), Some(Ordering::Less));
    }
}
