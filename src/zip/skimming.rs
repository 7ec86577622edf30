//! Which of a busy key's changes a fold at day grain can leave unread.
//!
//! ```text
//! 09:00 Oslo    09:01 … 16:59    17:00 Rome     the day's last whole row is all that counts of these
//! ```

use super::entry::Entry;
use super::order::images::events_between;
use super::table_view::TableView;
use crate::proto::Grain;

#[derive(Clone, Copy)]
pub struct Skimming<'a> {
    table_view: &'a TableView,
    /// The fold's.
    horizon: u64,
}

impl<'a> Skimming<'a> {
    /// `None` if any change may matter.
    pub fn new(table_view: &'a TableView, grain: Grain, horizon: u64) -> Option<Self> {
        let is_plain = table_view.steps.is_empty() && table_view.covered.is_none();
        (grain == Grain::Day && is_plain && !table_view.looks_back())
            .then_some(Skimming { table_view, horizon })
    }

    /// Whether a fold that has just taken `earlier` may go straight on to `later`.
    pub fn may_leap(&self, earlier: &Entry, later: &Entry) -> bool {
        let table_view = self.table_view;
        // Each is applied at its own time, and so is everything between them on their day.
        let is_firm = |entry: &Entry| {
            entry.stands_at(self.horizon)
                && !entry.is_moved()
                && entry.echo.is_none()
                && table_view.states_whole_row(entry)
        };
        table_view.same_day(earlier.effective, later.effective)
            && is_firm(earlier)
            && is_firm(later)
            && events_between(table_view, earlier, later).is_empty()
    }
}
