//! Reads the rows of a parked record, and stores nothing.

use std::sync::Arc;

use super::{Decoder, Failure, RowChange, Shape, Sink};
use crate::model::record::Record;
use crate::proto::{DeadLetter, TableEvent};

type Visit<'v> = dyn FnMut(&Arc<Shape>, RowChange) + 'v;

impl Decoder {
    /// Returns whether those were all that it has.
    pub fn rows_of(&mut self, letter: &DeadLetter, visit: &mut Visit) -> bool {
        let DeadLetter { offset, timestamp, headers, .. } = letter;
        let (key, value) = (letter.key.as_deref(), letter.value.as_deref());
        let origin = &Arc::new(letter.origin.clone());
        let record = Record { origin, offset: *offset, timestamp: *timestamp, key, value, headers };
        self.decode(&record, &mut Rows(visit)).is_ok()
    }
}

struct Rows<'a, 'v>(&'a mut Visit<'v>);

impl Sink for Rows<'_, '_> {
    fn row(&mut self, shape: &Arc<Shape>, change: RowChange) -> Result<(), Failure> {
        self.0(shape, change);
        Ok(())
    }

    fn table_event(&mut self, _: TableEvent) -> Result<(), Failure> {
        Ok(())
    }
}
