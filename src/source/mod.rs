//! Where records and rows come from: Kafka, files and MySQL.

mod documents;
mod input;
pub mod messages;
pub mod mysql;
pub mod rows;

pub mod kafka;
