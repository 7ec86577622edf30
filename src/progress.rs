//! Paces the progress reports of long work.

use std::time::{Duration, Instant};

pub struct Ticker {
    period: Duration,
    last: Instant,
}

impl Default for Ticker {
    fn default() -> Self {
        Ticker::every(Duration::from_secs(3))
    }
}

impl Ticker {
    pub fn every(period: Duration) -> Self {
        Ticker { period, last: Instant::now() }
    }

    /// True once in each period.
    pub fn is_due(&mut self) -> bool {
        let due = self.last.elapsed() >= self.period;
        if due {
            self.last = Instant::now();
        }
        due
    }
}

/// A count with its thousands apart.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// "1 row", "1,200 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
