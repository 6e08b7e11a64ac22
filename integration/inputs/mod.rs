//! Records as real producers and real people write them.

mod archives;
mod identity;
mod kafka;
mod schemas;
mod security;
mod spreadsheets;

use serde_json::Value;

use crate::support::Pipeline;
use crate::support::tables::columns;

/// A source `s` with these keys, whose every record becomes a row of the table `t`.
fn copying(source: &str, columns: &str) -> Pipeline {
    Pipeline::new(&format!(
        "[sources.s]\n{source}\ncolumns = {{ {columns} }}
        [models.t]\nkind = 'incremental'\ninputs = [{{ source = 's', strategy = 'append' }}]
        [sinks.warehouse]\ntype = 'parquet'\npath = 'warehouse'"
    ))
}

/// The rows of `t`, each as the array of its values.
#[track_caller]
fn copied(pipeline: &Pipeline) -> Value {
    let rows = pipeline.table("t");
    columns(
        &rows,
        &rows.first().map_or(Vec::new(), |row| row.as_object().unwrap().keys().map(String::as_str).collect()),
    )
}
