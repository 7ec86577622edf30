//! Parsers and printers for each kind of value. The printers write the canonical text.

pub mod binary;
pub mod dates;
pub mod digits;
pub mod geometry;
pub mod json;
pub mod number;
pub mod printed;
pub mod temporal;
