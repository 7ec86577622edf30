//! What the objects of a backup are called.

use crate::disk;

pub fn delta_name(first: u64) -> String {
    format!("deltas/{}", disk::numbered(first, "log"))
}

pub fn manifest_name(sequence: u64) -> String {
    format!("checkpoints/{}", disk::numbered(sequence, "manifest"))
}

pub const FILES: &str = "checkpoints/files";

pub fn file_name(hash: &str) -> String {
    format!("{FILES}/{hash}")
}
