//! The operations that change a history: what each may do, what it would do, and doing it.

pub mod audit;
pub mod forget;
mod halves;
pub mod holds;
pub mod implied;
mod link;
pub mod mysql_load;
pub mod rebuild;
mod rehearsal;
pub mod repair;
pub mod revert;
pub mod snapshots;
mod stating;
pub mod undrop;
