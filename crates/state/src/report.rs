//! `running.json`: what a running process says of itself.

use std::path::Path;
use std::time::Duration;

use dayroll_core::calendar::Instant;

pub use crate::stored::v1::running::Report;

/// The version that is written, and the newest that can be read.
pub const REPORT_VERSION: u32 = 1;

const REPORT_EVERY: Duration = Duration::from_secs(10);

impl Report {
    /// Not synced: it means nothing after a crash.
    pub fn write(&self, path: &Path) -> std::io::Result<()> {
        fs_err::write(path.with_extension("draft"), serde_json::to_vec(self)?)?;
        fs_err::rename(path.with_extension("draft"), path)
    }

    /// Changes the report now and then, so that it is written even when there is no news.
    pub fn renew(&mut self, now: Instant) {
        self.at = self.at.filter(|at| (*at..*at + REPORT_EVERY).contains(&now)).or(Some(now));
    }
}
