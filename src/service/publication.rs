//! What the service knows of its exports.

use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;

use crate::model::time::Micros;
use crate::sink::export::Publication;

#[derive(Default)]
pub struct Exports {
    /// Exports run one at a time, so that they share one budget of memory.
    pub turn: Mutex<()>,
    pub records: Mutex<BTreeMap<String, Record>>,
}

/// What the service knows of one table's export.
#[derive(Clone)]
pub struct Record {
    pub published: Option<Publication>,
    pub problem: Option<String>,
    /// When it was first tried, and how the table had been rewound when it last was.
    pub first_tried: Micros,
    pub operations: u64,
    /// Only an operation brings the next attempt forward of this.
    pub not_before: Instant,
    pub notes: Vec<String>,
}
