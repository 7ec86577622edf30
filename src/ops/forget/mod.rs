//! `erase` and `purge`. One frame makes the values unreadable, and records a *cleaning* that then
//! takes them out of the files. Each of its steps can be done again.
//!
//! ```text
//! the frame ─▶ a clean copy of the state ─▶ one new checkpoint ─▶ the deltas ─▶ backup, exports, changelog
//! ```

pub mod cleaner;
pub mod erasure;
mod frames;
mod keys;
mod letters;
pub mod purger;
mod state;
