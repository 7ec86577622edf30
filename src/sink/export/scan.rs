//! Folds the whole table into spools, a range of keys at a time on every core.

use anyhow::Result;

use super::encoder::Encoder;
use super::job::Job;
use super::layout::Layout;
use super::spool::Spool;
use crate::parallel::in_parallel;
use crate::read::Reader;
use crate::read::timelines::Timelines;

/// The keys whose values give untyped columns their first types.
const SAMPLE: usize = 1000;
const FEWEST_RANGES: usize = 256;
const MOST_RANGES: usize = 4096;
const LONGEST_PREFIX: usize = 64;

/// Widens `layout` until it holds every value, and returns the rows as it encodes them.
pub fn whole_table<'a>(job: &Job<'a>, layout: &mut Layout) -> Result<Vec<Spool<'a>>> {
    let table_view = job.state.reading();
    let mut encoder = Encoder::new(layout);
    let mut reader = Reader::new(job.view, table_view, job.grain);
    for _ in 0..SAMPLE {
        if reader.key()?.is_some() {
            reader.versions(&mut |life, row| encoder.encode(life, row).map(drop))?;
        }
    }
    let findings = encoder.findings;
    layout.widen(&findings);

    let starts = range_starts(job)?;
    loop {
        let mut workers: Vec<_> = Spool::for_each_thread(job)
            .into_iter()
            .map(|spool| (Encoder::new(layout), spool))
            .collect();
        in_parallel(&mut workers, starts.len(), |(encoder, spool), task| {
            // Short keys sort first, and their small ranges are best left to even out the end.
            let range = starts.len() - 1 - task;
            let mut reader = Reader::skimming(job.view, table_view, job.grain, &starts[range]);
            let end = starts.get(range + 1);
            while reader.key()?.is_some_and(|key| end.is_none_or(|end| key < end.as_slice())) {
                job.go_on()?;
                reader.versions(&mut |life, row| match encoder.encode(life, row)? {
                    Some(part) if !encoder.has_widened => {
                        spool.push(part, &encoder.row, encoder.digest())
                    }
                    _ => Ok(()),
                })?;
            }
            Ok(())
        })?;
        let (findings, spools): (Vec<_>, Vec<_>) =
            workers.into_iter().map(|(encoder, spool)| (encoder.findings, spool)).unzip();
        if findings.iter().filter(|findings| layout.widen(findings)).count() == 0 {
            return Ok(spools);
        }
    }
}

/// Cuts the keys where their first bytes change, taking as many bytes as give enough ranges. The
/// ranges are uneven, but a thread that ends one early takes the next.
fn range_starts(job: &Job) -> Result<Vec<Vec<u8>>> {
    let mut cursor = Timelines::new(job.view, job.state.reading(), &[]);
    let mut starts = vec![Vec::new()];
    for length in 1..=LONGEST_PREFIX {
        let (mut finer, mut are_cut) = (vec![Vec::new()], false);
        cursor.seek(&[]);
        while let Some(key) = cursor.key()?.filter(|_| finer.len() <= MOST_RANGES) {
            are_cut |= key.len() > length;
            finer.push(key.to_vec());
            let mut next = key[..length.min(key.len())].to_vec();
            while next.pop_if(|byte| *byte == u8::MAX).is_some() {}
            let Some(last) = next.last_mut() else { break };
            *last += 1;
            cursor.seek(&next);
        }
        if finer.len() > MOST_RANGES {
            break;
        }
        starts = finer;
        if starts.len() >= FEWEST_RANGES || !are_cut {
            break;
        }
    }
    Ok(starts)
}
