//! Tells two servers that have a table of one name from one server that has had two producers.
//!
//! ```text
//! topic east   ├────────────┤
//! topic west          ├────────────┤     at the same time: a stranger, whose rows are not read
//! topic new                    ├───┤     afterwards: the table has moved
//! ```

use std::collections::{BTreeMap, BTreeSet};

use crate::model::time::Micros;
use crate::proto::{Dialect, Layout, Table, TableEvent};

/// A connector or a topic that sends a source table while another server's does.
pub struct Stranger<'t> {
    pub source: &'t str,
    pub feeder: &'t str,
    pub since: Micros,
    /// The one whose rows are read.
    pub rival: &'t str,
}

impl Layout {
    pub fn feeder(&self) -> Option<&str> {
        self.connector.as_deref().or(self.topic.as_deref())
    }
}

impl Stranger<'_> {
    pub fn sent(&self, layout: &Layout) -> bool {
        layout.source == self.source && layout.feeder() == Some(self.feeder)
    }

    pub fn told(&self, event: &TableEvent) -> bool {
        event.source == self.source && event.feeder() == self.feeder
    }
}

struct Feed {
    oldest: Micros,
    newest: Option<Micros>,
    dialect: Dialect,
    servers: BTreeSet<u64>,
}

pub fn strangers(table: &Table) -> Vec<Stranger<'_>> {
    let mut feeds: BTreeMap<(&str, &str), Feed> = BTreeMap::new();
    for seen in table.layouts.iter().filter(|_| !table.options().merges()) {
        let Some(feeder) = seen.layout.feeder() else { continue };
        let (oldest, dialect, servers) = (seen.oldest, seen.layout.dialect(), BTreeSet::new());
        let feed = feeds.entry((&seen.layout.source, feeder));
        let feed = feed.or_insert(Feed { oldest, newest: None, dialect, servers });
        (feed.oldest, feed.newest) = (feed.oldest.min(oldest), feed.newest.max(seen.newest));
        feed.servers.extend(seen.servers.iter().map(|it| it.server));
    }
    let mut feeds = Vec::from_iter(feeds);
    feeds.sort_by_key(|(_, feed)| feed.oldest);
    let (mut accepted, mut strangers) = (Vec::<&((&str, &str), Feed)>::new(), Vec::new());
    for own @ ((source, feeder), feed) in &feeds {
        let is_rival = |((its_source, _), other): &&&((&str, &str), Feed)| {
            // With no ids to go by, another kind of producer is taken to be replacing the first.
            let is_elsewhere = match other.servers.is_empty() || feed.servers.is_empty() {
                true => other.dialect == feed.dialect,
                false => other.servers.is_disjoint(&feed.servers),
            };
            let overlaps = other.newest > Some(feed.oldest + table.options().max_clock_skew);
            its_source == source && overlaps && is_elsewhere
        };
        match accepted.iter().find(is_rival) {
            Some(((_, rival), _)) => {
                strangers.push(Stranger { source, feeder, since: feed.oldest, rival })
            }
            None => accepted.push(own),
        }
    }
    strangers
}
