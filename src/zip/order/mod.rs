//! The order of changes.
//!
//! ```text
//! log       whether two places in a binlog can be compared, and which is first
//! key       where a table event stands among changes
//! timeline  a key's changes, and how one is added
//! place     where it goes, by comparing order keys
//! guess     where it goes if they cannot say
//! shards    where it goes among other shards' changes
//! implied   where a change goes that no message shows
//! loads     where loaded rows stand, once table events are known
//! twins     which stored changes look like it
//! repeats   whether it is one of them
//! images    what before images say
//! counting  what it adds to the table's counters
//! ```

mod counting;
mod guess;
pub mod images;
mod implied;
pub mod key;
pub mod loads;
pub mod log;
mod place;
mod repeats;
mod shards;
pub mod timeline;
mod twins;
