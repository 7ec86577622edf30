//! Records as they come from Kafka or a file, not yet decoded.

use std::sync::Arc;

use parking_lot::Mutex;

use super::time::Micros;
use crate::proto::{Cursor, Header, Origin};

/// A larger record is parked without being decoded.
pub const MAX_RECORD_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub origin: &'a Arc<Origin>,
    pub offset: i64,
    /// Kafka's timestamp, which is not the source's time.
    pub timestamp: Option<Micros>,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header],
}

/// Consecutive records that are decoded and logged together.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    headers: Vec<Header>,
    header_bytes: usize,
    /// One for each run of records from the same place.
    origins: Vec<Arc<Origin>>,
    records: Vec<Stored>,
    /// How far these records take each partition. Stored in the same frame as their changes.
    pub cursors: Vec<Cursor>,
    /// The dead letters that these records were taken from.
    pub retried: Vec<u64>,
    /// The source has more ready, so that a commit is worth putting off.
    pub more: bool,
}

/// The buffers of chunks that are done with. They are still in the cache, and fresh ones are not.
static SPARE: Mutex<Vec<(Vec<u8>, Vec<Stored>)>> = Mutex::new(Vec::new());

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.bytes.capacity() == Self::ROOM {
            self.bytes.clear();
            self.records.clear();
            SPARE.lock().push((std::mem::take(&mut self.bytes), std::mem::take(&mut self.records)));
        }
    }
}

struct Stored {
    offset: i64,
    timestamp: Option<Micros>,
    /// Where its key starts, where its value does, and where that ends.
    bounds: [u32; 3],
    has_key: bool,
    has_value: bool,
    origin: u32,
    headers: [u32; 2],
}

impl Chunk {
    /// Large enough to compress well, and small enough to stay in a core's cache.
    const FULL: usize = 1 << 20;
    const ROOM: usize = Self::FULL + Self::FULL / 8;
    /// However short a record is, its dead letter takes some hundred bytes.
    pub const MOST_RECORDS: usize = 4096;

    #[inline]
    pub fn push(&mut self, record: Record) {
        if self.bytes.capacity() == 0 {
            let fresh = || (Vec::with_capacity(Self::ROOM), Vec::new());
            (self.bytes, self.records) = SPARE.lock().pop().unwrap_or_else(fresh);
        }
        let bounds = [None, record.key, record.value].map(|part| {
            part.into_iter().for_each(|part| self.bytes.extend_from_slice(part));
            self.bytes.len() as u32
        });
        let first_header = self.headers.len() as u32;
        self.headers.extend_from_slice(record.headers);
        for Header { name, value } in record.headers {
            self.header_bytes +=
                size_of::<Header>() + name.len() + value.as_ref().map_or(0, Vec::len);
        }
        if !self.origins.last().is_some_and(|last| Arc::ptr_eq(last, record.origin)) {
            self.origins.push(Arc::clone(record.origin));
        }
        self.records.push(Stored {
            origin: self.origins.len() as u32 - 1,
            offset: record.offset,
            timestamp: record.timestamp,
            bounds,
            has_key: record.key.is_some(),
            has_value: record.value.is_some(),
            headers: [first_header, self.headers.len() as u32],
        });
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.records.iter().map(|stored| {
            let [key, value, end] = stored.bounds.map(|place| place as usize);
            Record {
                origin: &self.origins[stored.origin as usize],
                offset: stored.offset,
                timestamp: stored.timestamp,
                key: stored.has_key.then(|| &self.bytes[key..value]),
                value: stored.has_value.then(|| &self.bytes[value..end]),
                headers: &self.headers[stored.headers[0] as usize..stored.headers[1] as usize],
            }
        })
    }

    pub fn is_full(&self) -> bool {
        self.size() >= Self::FULL || self.records.len() >= Self::MOST_RECORDS
    }

    /// The bytes by which a large record has taken it far past full.
    pub fn excess(&self) -> usize {
        self.size().saturating_sub(2 * Self::FULL)
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.header_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.cursors.is_empty()
    }
}
