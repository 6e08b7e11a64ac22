//! Stands for the Delta source in a build without it.

use anyhow::{Result, bail};
use dayroll_core::position::{Ends, FilesRead};

use super::content::Bucket;
use super::listing::Listing;
use super::tables::{Plan, Table};

pub enum Delta {}

impl Delta {
    pub fn new(table: Table, _: Option<&glob::Pattern>, _: Option<&Bucket>) -> Result<Self> {
        bail!("{} is a Delta table, which is {}", table.folder, crate::left_out("delta"))
    }

    pub fn ends(&mut self) -> Result<Ends> {
        match *self {}
    }

    pub fn list(&mut self) -> Result<Listing> {
        match *self {}
    }

    pub fn forget(&mut self) {}

    pub fn plan(&mut self, _: &FilesRead, _: Option<u64>) -> Result<Plan> {
        match *self {}
    }
}
