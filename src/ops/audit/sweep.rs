//! An audit's first look, at every row.

use anyhow::{Result, anyhow, ensure};

use super::comparison::Comparison;
use super::findings::{Findings, of_shard, theirs};
use crate::model::cell::Cells;
use crate::model::sql_type::Family;
use crate::model::transaction::Marks;
use crate::ops::link::Keyer;
use crate::sorter::Sorter;
use crate::source::mysql::{Connection, Scan};

pub struct Sweep<'a> {
    pub comparison: Comparison<'a>,
    pub suspects: Sorter,
    /// `busy` counts the suspects.
    pub findings: &'a mut Findings,
    pub last: Vec<u8>,
}

impl Sweep<'_> {
    /// Returns the suspects' keys.
    pub fn run(
        mut self,
        connections: &mut [Connection],
        keyers: &mut [Keyer],
        mut unsorted: Sorter,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Sorter> {
        let is_alone = keyers.len() == 1;
        for (place, keyer) in keyers.iter_mut().enumerate() {
            let (shard, (columns, order)) = (keyer.shard, keyer.reading());
            // MySQL orders only integers as the history does.
            let is_integer =
                |&column: &usize| shard.table.columns[column].1.family == Family::Integer;
            let is_sorted = is_alone && order == keyer.key && order.iter().all(is_integer);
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
                            taken = match is_sorted {
                                true => self.row(key, Some((place, change.row))),
                                false => unsorted.push(key, &of_shard(place, change.row)),
                            };
                        })?;
                        taken?;
                    }
                    self.findings.rows += batch.rows().len() as u64;
                    ensure!(go_on(self.findings.rows), "the audit was stopped");
                }
                fetcher.join().map_err(|_| anyhow!("the thread that reads MySQL panicked"))?
            })?;
        }
        unsorted.visit(|key, value| self.row(key, theirs(value)))?;
        self.pass(None)?;
        Ok(self.suspects)
    }

    fn pass(&mut self, key: Option<&[u8]>) -> Result<()> {
        self.comparison.pass(key, |open| {
            self.findings.busy += 1;
            self.suspects.push(open, &[])
        })
    }

    fn row(&mut self, key: &[u8], theirs: Option<(usize, Cells)>) -> Result<()> {
        // A row that is moving is in two shards.
        if self.last == key {
            return Ok(());
        }
        key.clone_into(&mut self.last);
        self.pass(Some(key))?;
        let Some(_) = self.comparison.key(key, theirs)? else { return Ok(()) };
        self.findings.busy += 1;
        self.suspects.push(key, &[])
    }
}
