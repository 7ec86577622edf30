//! What an operator watches: metrics, readiness, logs, and the files under `deploy/`.

#[path = "../common/mod.rs"]
mod common;

mod logs;
mod metrics;
mod rig;
