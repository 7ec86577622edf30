//! Cuts a partition's spooled rows into files' worths.

use anyhow::Result;

use super::job::Job;
use super::layout::Part;
use super::spool::Spool;

/// A partition with this many rows is written as a file for each thread.
const ROWS_WORTH_SHARING: u64 = 200_000;
/// The bytes of rows in one file, well below the 5 GiB that S3 copies in one request.
const FILE_BYTES: u64 = 2 << 30;

/// The rows of one file: those that start in the `nth` stretch of `FILE_BYTES` of these spools.
pub struct Portion<'a> {
    pub part: Part,
    /// Among those of its partition.
    pub number: usize,
    spools: &'a [Spool<'a>],
    nth: u64,
    bytes: u64,
}

impl<'a> Portion<'a> {
    /// The largest first, so that the threads end together. A partition with no row gets an empty one.
    pub fn all(spools: &'a [Spool<'a>], parts: impl IntoIterator<Item = Part>) -> Vec<Portion<'a>> {
        let mut portions = Vec::new();
        for part in parts {
            let shares =
                |spools: &'a [Spool<'a>]| spools.iter().filter_map(move |it| it.shares.get(&part));
            let (rows, first) =
                (shares(spools).map(|it| it.digest.rows).sum::<u64>(), portions.len());
            for spools in spools.chunks(if rows < ROWS_WORTH_SHARING { spools.len() } else { 1 }) {
                let bytes: u64 = shares(spools).map(|share| share.bytes).sum();
                for nth in 0..bytes.div_ceil(FILE_BYTES).max((rows == 0).into()) {
                    portions.push(Portion {
                        part,
                        number: portions.len() - first,
                        spools,
                        nth,
                        bytes,
                    });
                }
            }
        }
        portions.sort_by_key(|portion| std::cmp::Reverse(portion.bytes));
        portions
    }

    /// In chunks of whole rows.
    pub fn visit(&self, job: &Job, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut start = 0;
        let mut is_wanted = |length: u64| {
            start += length;
            (start - length) / FILE_BYTES == self.nth
        };
        self.spools.iter().try_for_each(|spool| {
            spool.visit(self.part, &mut is_wanted, |rows| job.go_on().and_then(|()| visit(rows)))
        })
    }
}
