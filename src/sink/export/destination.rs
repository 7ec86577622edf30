//! What the service asks of an export, be it folders or an Iceberg table.

use anyhow::Result;

use super::job::{Confirm, Job};
use super::manifest::Basis;
use crate::config::WarehouseName;
use crate::model::time::{Day, Micros};
use crate::proto::Grain;

/// The table property that tells a scheduler of the newest complete day.
pub const COMPLETE_THROUGH: &str = "zipper.complete-through";
/// The table property that marks a table as zipper's, and names its source.
pub const SOURCE: &str = "zipper.table";

pub trait Destination {
    /// The history that is there now. Changes nothing.
    fn existing(&self) -> Result<Option<Existing>>;

    /// Waits for its turn, and refuses a place that holds anything else.
    fn claim(&mut self) -> Result<()>;

    fn write(&mut self, job: &Job) -> Result<Outcome>;

    /// Removes what earlier exports have left of erased values, even if readers may still be in it.
    fn remove_others(&mut self, confirm: Confirm) -> Result<()>;
}

pub struct Existing {
    pub publication: Option<Publication>,
    /// If it cannot take another.
    pub grain: Option<Grain>,
}

#[derive(Clone)]
pub struct Publication {
    pub time: Micros,
    pub through: Option<Day>,
    pub basis: Basis,
}

pub struct Outcome {
    pub publication: Publication,
    pub location: String,
    /// If a catalog has the table. Otherwise `statements` declare it.
    pub registered_as: Option<WarehouseName>,
    pub statements: String,
    pub rows: u64,
    pub partitions: u64,
    /// The partitions that got new files.
    pub written: u64,
    /// Whether only the changed keys were read.
    pub was_patched: bool,
    pub notes: Vec<String>,
}
