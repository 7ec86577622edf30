//! What redaction asks of its caller.

use crate::model::cell::Cell;

/// Says which columns a record must lose.
pub trait Secrets {
    /// Those among a row's `columns`. `source` is `None` if the record does not name its table,
    /// and `key` is the key that it names.
    fn among(&self, source: Option<&str>, columns: &[String], key: &[String]) -> Vec<String>;

    /// The text that takes the place of one of their values, if not NULL.
    fn stand_in(&self, _source: &str, _column: &str, _cell: Cell) -> Option<String> {
        None
    }
}
