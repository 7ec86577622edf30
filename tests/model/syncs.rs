//! Takes the place of the C library's syncs in this process, RocksDB's included, to know what a
//! power cut would leave of each file.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

/// By device and inode.
static SYNCED: Mutex<BTreeMap<(u64, u64), u64>> = Mutex::new(BTreeMap::new());

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: i32) -> i32 {
    let file = fs::metadata(format!("/proc/self/fd/{descriptor}")).unwrap();
    SYNCED.lock().unwrap().insert((file.dev(), file.ino()), file.len());
    0
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: i32) -> i32 {
    fsync(descriptor)
}

pub fn synced_length(file: &Metadata) -> u64 {
    SYNCED.lock().unwrap().get(&(file.dev(), file.ino())).map_or(0, |&it| it.min(file.len()))
}
