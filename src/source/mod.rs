//! Where records and rows come from: Kafka, and files.

mod documents;
mod input;
pub mod messages;
pub mod rows;

pub mod kafka;
