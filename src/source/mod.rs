//! Where records and rows come from: Kafka, and files.
