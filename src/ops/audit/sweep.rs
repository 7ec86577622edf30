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

/// Once this many open keys have been passed over, the two orders are taken to differ.
const MOST_PASSED: u64 = 10_000;

pub struct Sweep<'a> {
    pub comparison: Comparison<'a>,
    pub suspects: Sorter,
    /// By key, a row that came out of order, or nothing for a key that was passed over.
    pub stragglers: Sorter,
    /// `busy` counts the suspects.
    pub findings: &'a mut Findings,
    /// The key that `comparison` has got to.
    pub reached: Vec<u8>,
    pub passed: u64,
}

impl<'a> Sweep<'a> {
    /// Returns the suspects' keys. `behind` is a second comparison, for the keys that the first has passed.
    pub fn run(
        mut self,
        connections: &mut [Connection],
        keyers: &mut [Keyer],
        behind: Comparison<'a>,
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
        self.finish(behind)
    }

    fn row(&mut self, key: &[u8], (shard, row): (usize, Cells)) -> Result<()> {
        let is_next = self.passed < MOST_PASSED
            && key > &self.reached[..]
            && self.comparison.pass(Some(key), |open| {
                self.passed += 1;
                open.clone_into(&mut self.reached);
                self.stragglers.push(open, &[]).map(|()| self.passed < MOST_PASSED)
            })?;
        if !is_next {
            return self.stragglers.push(key, &of_shard(shard, row));
        }
        key.clone_into(&mut self.reached);
        if self.comparison.key(key, Some((shard, row)))?.is_some() {
            self.findings.busy += 1;
            self.suspects.push(key, &[])?;
        }
        Ok(())
    }

    fn finish(self, mut behind: Comparison<'a>) -> Result<Sorter> {
        let Sweep { mut comparison, mut suspects, stragglers, findings, reached, .. } = self;
        let mut suspect = |key: &[u8]| {
            findings.busy += 1;
            suspects.push(key, &[]).map(|()| true)
        };
        let (mut missing, mut last) = (None::<Vec<u8>>, Vec::new());
        stragglers.visit(|key, value| {
            missing.take().filter(|it| it != key).map(|it| suspect(&it)).transpose()?;
            match theirs(value) {
                None => missing = Some(key.into()),
                // A row that is moving is in two shards.
                Some(_) if last == key => {}
                row => {
                    key.clone_into(&mut last);
                    comparison.pass(Some(key), &mut suspect)?;
                    let ours = if key > &reached[..] { &mut comparison } else { &mut behind };
                    ours.key(key, row)?.map(|_| suspect(key)).transpose()?;
                }
            }
            Ok(())
        })?;
        missing.map(|it| suspect(&it)).transpose()?;
        comparison.pass(None, &mut suspect)?;
        Ok(suspects)
    }
}
