//! Lookups and rollups, against `ASOF JOIN` and `GROUP BY` in DuckDB.

mod changes;
mod deployments;
mod example;
mod limits;
mod manual;
mod properties;
mod rollups;
mod scene;

use serde_json::{Value, json};

use crate::support::{Pipeline, python};

/// The rows of a query, in which `TABLES/` is the folder of the sink at `warehouse`.
fn query(pipeline: &Pipeline, script: &str, sql: &str) -> Vec<Value> {
    let [script, sql] = [script, sql].map(|sql| sql.replace("TABLES", pipeline.path("warehouse").to_str().unwrap()));
    serde_json::from_value(python("run_duckdb", json!([":memory:", script, sql]))).unwrap()
}

/// Both queries must give the same rows, and some.
#[track_caller]
fn assert_same(pipeline: &Pipeline, script: &str, found: &str, expected: &str, context: &str) {
    let sql = format!(
        "with found as materialized ({found}), expected as materialized ({expected})
         select (select count(*) > 0 from expected) as has_rows,
            (select first(row)::text from (from found except all from expected) row) as unexpected,
            (select first(row)::text from (from expected except all from found) row) as missing"
    );
    let none = json!({ "has_rows": true, "unexpected": null, "missing": null });
    assert_eq!(query(pipeline, script, &sql), [none], "{context}: {found}");
}
