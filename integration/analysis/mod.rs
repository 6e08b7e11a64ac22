//! What analysts get: extra columns and periods, the page, imports, changes of a model, and erasure.

mod api;
mod changes;
mod columns;
mod erase;
mod import;
mod page;
mod page_splits;
mod select;
mod shop;
mod splits;

use serde_json::Value;

use crate::support::{Pipeline, Process};

/// The rows with one of these days.
pub fn on_days(rows: &[Value], days: impl std::ops::RangeBounds<&'static str>) -> Vec<Value> {
    let (start, end) = (days.start_bound().cloned(), days.end_bound().cloned());
    let is_within =
        |row: &&Value| std::ops::RangeBounds::<str>::contains(&(start, end), row["snapshot_date"].as_str().unwrap());
    rows.iter().filter(is_within).cloned().collect()
}

/// `serve` or `run`, and its address.
fn serving(pipeline: &Pipeline, command: &str) -> (Process, String) {
    let mut process = pipeline.start(command);
    let address = crate::cluster::address(&mut process);
    (process, address)
}
