//! The keys of a Delta sink.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use dayroll_core::setting::Item;
use dayroll_core::table::Table;
use dayroll_io::location::{self, Location};
use parquet::file::metadata::ParquetMetaData;

use super::{Delta, describe, folder_of};
use crate::sink::{Access, Destination, Sink, SinkContext, SinkType};

pub(in crate::sink) const TYPE: SinkType = SinkType { keys: &["path", "options", "keep_old_files"], read };

struct Config {
    location: Location,
    /// How long a replaced file stays, for readers of older versions.
    keep_old_files: Duration,
}

fn read(item: &Item, folder: &Path) -> Result<Box<dyn Destination>> {
    let location = location::read(item, folder)?;
    if matches!(&location, Location::Local(path) if path.to_string_lossy().contains('%')) {
        return Err(item.require("path")?.error("Delta's readers cannot open a path that has a \"%\""));
    }
    let keep_old_files = item.optional("keep_old_files", Item::duration)?.unwrap_or(Duration::from_secs(7 * 86_400));
    Ok(Box::new(Config { location, keep_old_files }))
}

impl Destination for Config {
    fn place(&self) -> String {
        self.location.to_string()
    }

    fn leftovers(&self) -> Option<String> {
        Some(format!(
            "the old files stay for `keep_old_files` ({}), and the log may name a key as a file's least or greatest value",
            humantime::format_duration(self.keep_old_files)
        ))
    }

    fn access(&self) -> Access<'_> {
        Access::Delta { location: &self.location, folder_of }
    }

    fn statistics(&self, table: &Table, footer: &ParquetMetaData) -> Option<String> {
        Some(describe::statistics(table, footer))
    }

    fn open(&self, context: SinkContext) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Delta::new(&self.location, self.keep_old_files, context)?))
    }
}
