//! An audit's first look, at every row.
//!
//! Rows are compared as they come, while their keys rise. MySQL orders text by its collation and each
//! shard apart, so the others are sorted, together with the open keys that were passed over.

use anyhow::{Result, anyhow, ensure};

use super::comparison::Comparison;
use super::findings::{Findings, of_shard, theirs};
use crate::model::cell::Cells;
use crate::model::transaction::Marks;
use crate::ops::link::Keyer;
use crate::sorter::Sorter;
use crate::source::mysql::{Connection, Scan};

pub struct Sweep<'a> {
    pub comparison: Comparison<'a>,
    pub suspects: Sorter,
    /// By key, a row that came out of order, or nothing for a key that has not come.
    pub stragglers: Sorter,
    /// `busy` counts the suspects.
    pub findings: &'a mut Findings,
    pub last: Vec<u8>,
}

impl<'a> Sweep<'a> {
    /// Returns the suspects' keys. `afresh` is a second comparison, for the stragglers.
    pub fn run(
        mut self,
        connections: &mut [Connection],
        keyers: &mut [Keyer],
        afresh: Comparison<'a>,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Sorter> {
        for (place, keyer) in keyers.iter_mut().enumerate() {
            let (shard, (columns, order)) = (keyer.shard, keyer.reading());
            let (mut scan, connection) =
                (Scan::new(&shard.table, &columns, order), &mut connections[shard.server]);
            let (fetched, batches) = crossbeam_channel::bounded(1);
            std::thread::scope(|scope| {
                let fetcher = scope.spawn(move || {
                    while scan.next(connection)?.is_some_and(|batch| fetched.send(batch).is_ok()) {}
                    anyhow::Ok(())
                });
                for batch in batches {
                    for row in batch.rows() {
                        let mut taken = Ok(());
                        keyer.feed(row, (0, Marks::default()), |key, change| {
                            taken = self.row(key, (place, change.row));
                        })?;
                        taken?;
                    }
                    self.findings.rows += batch.rows().len() as u64;
                    ensure!(go_on(self.findings.rows), "the audit was stopped");
                }
                fetcher.join().map_err(|_| anyhow!("the thread that reads MySQL panicked"))?
            })?;
        }
        self.pass(None)?;
        self.comparison = afresh;
        let mut missing: Option<Vec<u8>> = None;
        self.stragglers.take().visit(|key, value| {
            missing.take().filter(|it| it != key).map_or(Ok(()), |it| self.suspect(&it))?;
            match theirs(value) {
                None => missing = Some(key.into()),
                // A row that is moving is in two shards.
                Some(_) if self.last == key => {}
                Some(row) => self.compare(key, row)?,
            }
            Ok(())
        })?;
        missing.map_or(Ok(()), |it| self.suspect(&it))?;
        Ok(self.suspects)
    }

    fn pass(&mut self, key: Option<&[u8]>) -> Result<()> {
        self.comparison.pass(key, |open| self.stragglers.push(open, &[]))
    }

    fn row(&mut self, key: &[u8], (shard, row): (usize, Cells)) -> Result<()> {
        if key < &self.last[..] {
            return self.stragglers.push(key, &of_shard(shard, row));
        }
        self.pass(Some(key))?;
        if key == self.last { Ok(()) } else { self.compare(key, (shard, row)) }
    }

    fn compare(&mut self, key: &[u8], theirs: (usize, Cells)) -> Result<()> {
        key.clone_into(&mut self.last);
        self.comparison.key(key, Some(theirs))?.map_or(Ok(()), |_| self.suspect(key))
    }

    fn suspect(&mut self, key: &[u8]) -> Result<()> {
        self.findings.busy += 1;
        self.suspects.push(key, &[])
    }
}
