//! The Parquet and ORC crates panic on some damaged files.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub fn guarded<T, E: Display>(read: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(read) => read.map_err(|error| error.to_string()),
        Err(_) => Err("it is damaged".into()),
    }
}
