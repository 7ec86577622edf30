//! The changes that were asked for.

use anyhow::Result;

use crate::proto::TimeSpan;
use crate::read::changes::{Scan, Visit, What};

pub struct Wanted<'a> {
    pub scan: Scan<'a>,
    /// For each table, its span and its keys.
    pub limits: Vec<(TimeSpan, Vec<Vec<u8>>)>,
    /// A column may have been excluded since the SQL was stored.
    pub shows_sql: bool,
}

impl Wanted<'_> {
    pub fn each(&self, scan: Scan, visit: &mut Visit) -> Result<()> {
        scan.each(&mut |found| {
            let (span, prefixes) = &self.limits[found.table];
            let is_other = matches!(found.what, What::Row(key, _) if !prefixes.iter().any(|it| key.starts_with(it)));
            if is_other || !span.has(found.time) { Ok(()) } else { visit(found) }
        })
    }

    pub fn sql(&self, table: usize, hash: Option<u64>) -> Result<Option<String>> {
        let table = &self.scan.tables[table].table;
        hash.filter(|_| self.shows_sql).map_or(Ok(None), |hash| self.scan.view.text(table, hash))
    }
}
