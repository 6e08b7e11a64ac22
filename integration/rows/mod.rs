//! History, incremental and unified tables.

mod debezium;
mod examples;
mod history;
mod hot_keys;
mod incremental;
pub mod properties;
mod spill;

use serde_json::Value;

use crate::support::Pipeline;
use crate::support::tables::columns;

/// A source `s` that reads the folder `in`, and a model `t`.
fn pipeline(source: &str, model: &str) -> Pipeline {
    let sink = "[sinks.warehouse]\ntype = 'parquet'\npath = 'warehouse'";
    Pipeline::new(&format!("[sources.s]\ntype = 'files'\npath = 'in'\n{source}\n{sink}\n[models.t]\n{model}\n"))
}

/// Writes one more file, and runs a backfill.
#[track_caller]
fn load(pipeline: &Pipeline, name: &str, text: &str) {
    pipeline.write(&format!("in/{name}"), format!("{text}\n"));
    pipeline.ok("backfill");
}

fn json_lines(records: &[Value]) -> String {
    records.iter().map(Value::to_string).collect::<Vec<_>>().join("\n")
}

/// Some columns of `t`, in the order of their text, with the times of 2026-03-01 cut to `HH:MM`.
#[track_caller]
fn shown(pipeline: &Pipeline, names: &[&str]) -> Value {
    let text = columns(&pipeline.table("t"), names).to_string().replace("2026-03-01T", "").replace(":00Z", "");
    let mut rows: Vec<Value> = serde_json::from_str(&text).unwrap();
    rows.sort_by_key(Value::to_string);
    rows.into()
}

fn at(time: &str) -> String {
    format!("2026-03-01T{time}:00Z")
}
