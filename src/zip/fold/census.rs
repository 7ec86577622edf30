//! What a snapshot would do, counted while the table is folded.
//!
//! ```text
//! key 1   insert, file 4 ─ the snapshot's row, file 1     brought, and from a new log
//! key 2   insert, file 4                                  lacked
//! ```

use crate::proto::table_event::Kind;
use crate::zip::entry::Entry;
use crate::zip::table_view::TableView;

#[derive(Clone, Copy, Default)]
pub struct Census {
    /// The snapshot's range tombstone.
    pub serial: u64,
    place: usize,
    /// The open rows that it closes, and that it sends again.
    pub lacked: u64,
    pub brought: u64,
    /// The server of a change that one of its rows follows against their positions.
    pub replaces: Option<u64>,
    /// That of the key's last change, if its position alone puts it after the snapshot.
    suspect: Option<u64>,
}

impl Census {
    pub fn of(table_view: &TableView, serial: u64) -> Census {
        let mut tombstones = table_view.tombstones.iter();
        let place =
            tombstones.position(|it| (it.kind, it.order_key.serial) == (Kind::SnapshotEnd, serial));
        Census { serial, place: place.unwrap_or(usize::MAX), ..Census::default() }
    }

    pub fn see(&mut self, table_view: &TableView, entry: &Entry) {
        let Some(snapshot) = table_view.tombstones.get(self.place) else { return };
        if snapshot.brought(entry) {
            self.replaces = self.replaces.or(self.suspect);
        } else if entry.is_logged() {
            let is_suspect = entry.change.time <= snapshot.order_key.time
                && snapshot.order_key.precedes(&entry.into(), table_view.skew);
            self.suspect = entry.change.position.filter(|_| is_suspect).map(|it| it.server);
        }
    }

    pub fn next_key(&mut self) {
        self.suspect = None;
    }
}
