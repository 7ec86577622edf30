//! The words of the domain: times, cells, values, keys and changes.

pub mod cell;
pub mod change;
pub mod conversion;
pub mod excerpt;
pub mod hashing;
pub mod key;
pub mod packed;
pub mod reading;
pub mod record;
pub mod row;
pub mod shard;
mod span;
pub(crate) mod spelling;
pub mod sql_type;
#[cfg(test)]
mod tests;
pub mod time;
pub mod to_json;
pub mod transaction;
pub mod transaction_id;
pub mod value;

/// A name as MySQL and Hive quote it.
pub fn backquoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
