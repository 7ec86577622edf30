//! The service's memory and file descriptors over time.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::service::Scrape;

const MIB: f64 = (1 << 20) as f64;
/// Caches take this long to fill, so a shorter stretch says nothing about leaks.
const SHORTEST_JUDGED: Duration = Duration::from_secs(300);

pub struct Usage {
    at: Duration,
    /// Which start of the service it is.
    start: u32,
    resident: f64,
    descriptors: f64,
    threads: f64,
    disk: f64,
    records: f64,
}

impl Usage {
    pub const HEADING: &str =
        "seconds  start  resident MiB  descriptors  threads  disk MiB   records";

    pub fn read(scrape: &Scrape, at: Duration, start: u32) -> Result<Usage> {
        Ok(Usage {
            at,
            start,
            resident: scrape.sum("process_resident_memory_bytes")? / MIB,
            descriptors: scrape.sum("process_open_fds")?,
            threads: scrape.sum("process_threads")?,
            disk: scrape.sum("zipper_disk_used_bytes")? / MIB,
            records: scrape.sum("zipper_records_total")?,
        })
    }

    pub fn print(&self) {
        let Usage { at, start, resident, descriptors, threads, disk, records } = self;
        let at = at.as_secs();
        println!(
            "{at:7} {start:6} {resident:13.1} {descriptors:12} {threads:8} {disk:9.1} {records:9}"
        );
    }
}

/// Compares the second and the last quarter of the stretch since the last kill.
pub fn judge(samples: &[Usage]) -> Result<()> {
    let stretch = samples.chunk_by(|a, b| a.start == b.start).last().unwrap_or_default();
    let length = stretch.first().zip(stretch.last()).map_or(Duration::ZERO, |(a, b)| b.at - a.at);
    if length < SHORTEST_JUDGED {
        println!("growth: not judged, as the service ran only {} s unkilled", length.as_secs());
        return Ok(());
    }
    let medians = |figure: fn(&Usage) -> f64| {
        [1, 3].map(|quarter| {
            let part = &stretch[stretch.len() * quarter / 4..stretch.len() * (quarter + 1) / 4];
            let mut values: Vec<f64> = part.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        })
    };
    let (resident, descriptors) = (medians(|it| it.resident), medians(|it| it.descriptors));
    println!(
        "growth from the second to the last quarter of {} s unkilled (medians): \
         {:.1} to {:.1} MiB, {} to {} descriptors",
        length.as_secs(),
        resident[0],
        resident[1],
        descriptors[0],
        descriptors[1]
    );
    ensure!(resident[1] <= resident[0] * 1.2, "memory grew by over a fifth");
    // RocksDB holds a few more files open between compactions.
    ensure!(descriptors[1] <= descriptors[0] + 10.0, "file descriptors grew by over 10");
    Ok(())
}
