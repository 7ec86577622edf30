//! `zipper run`: the consumer, and what is scheduled and measured beside it.

mod audits;
mod changelog;
pub mod export;
mod forget;
mod instance;
mod life;
mod meters;
pub mod metrics;
mod publication;
mod publish;
mod reporter;
pub mod run;
pub mod watermark;

pub use instance::Instance;
pub use publish::ExportStatus;
