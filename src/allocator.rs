//! Keeps the allocator's own slack within `memory`.

/// What mimalloc keeps of freed memory comes to some tens of MiB under load.
const ROOM_FOR_SLACK: usize = 128 << 20;
/// In milliseconds. It outlasts a large commit, so that the next one finds the pages still there.
const KEPT_FOR: std::ffi::c_long = 5000;

/// In a small budget, what is freed goes back to the system at once, at some cost in speed.
pub fn fit_to(memory: usize) {
    let delay = if memory <= ROOM_FOR_SLACK { 0 } else { KEPT_FOR };
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, delay);
}
