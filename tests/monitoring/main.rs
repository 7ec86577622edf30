//! What an operator watches: metrics, readiness, logs, and the files under `deploy/`.

#[path = "../common/mod.rs"]
mod common;

mod deploy;
mod logs;
mod metrics;
mod prometheus;
mod rig;
