//! DuckDB and ClickHouse run what `export` prints. For the other warehouses it is only parsed.

use serde_json::{Value, json};

use crate::support::python;
use crate::support::tables::assert_same_rows;
use crate::warehouses::stores::{Kind, Store};
use crate::warehouses::{Reference, TABLES, into};

fn loads_replace_what_was_restated(warehouse: &str) {
    let reference = Reference::new();
    let Reference(store, pipeline) = &reference;
    let run =
        |script: &str, query: &str| python(&format!("run_{warehouse}"), json!([pipeline.path("db"), script, query]));
    let export = |arguments: &str| {
        pipeline.ok(&format!("export {warehouse} {arguments}")).stdout.trim_end().trim_end_matches(';').to_owned()
    };
    let assert_loaded = |script: &str| {
        run(script, "select 1");
        for (table, _) in &TABLES[..5] {
            assert_same_rows(
                run("select 1", &format!("select * from {table}")).as_array().unwrap(),
                &store.rows(table, true),
                table,
            );
        }
    };
    reference.add_round(0);
    assert_loaded(&export(""));
    assert_loaded(&export(""));

    // As a loader would: each partition that `publications` has gained.
    let seen = store.rows("publications", true);
    reference.add_round(1);
    pipeline.write(
        "in/2026-05-01.csv",
        format!("id,at,gone\n{}", (-2..5).map(|id| format!("{id},2026-03-03T23:00Z,true\n")).collect::<String>()),
    );
    pipeline.ok("backfill --accept-bad-input");
    let mut news = store.rows("publications", true);
    news.retain(|row| !seen.contains(row) && row["table_name"] != "rejects");
    let load = |row: &Value| {
        export(&format!("--table {} --partition {}", row["table_name"], row["partition"]).replace('"', ""))
    };
    assert_loaded(&news.iter().map(load).collect::<Vec<_>>().join(";\n"));
}

#[test]
fn duckdb_loads_replace_what_was_restated() {
    loads_replace_what_was_restated("duckdb");
}

#[test]
fn clickhouse_loads_replace_what_was_restated() {
    loads_replace_what_was_restated("clickhouse");
}

#[test]
fn a_partitioned_table_without_rows_loads_as_empty() {
    let reference = Reference::new();
    let pipeline = &reference.1;
    pipeline.write("in/1.jsonl", r#"{"id":1,"at":"2026-03-01","price":1,"rate":1,"gone":false}"#);
    pipeline.ok("backfill");
    for warehouse in ["duckdb", "clickhouse"] {
        let script = pipeline.ok(&format!("export {warehouse} --table changes --table history")).stdout;
        let script = script.trim_end().trim_end_matches(';');
        let rows = |table| {
            let arguments = json!([pipeline.path(warehouse), script, format!("select id from {table}")]);
            python(&format!("run_{warehouse}"), arguments)
        };
        assert_eq!([rows("changes"), rows("history")], [json!([]), json!([{ "id": 1 }])]);
    }
}

#[test]
fn the_other_warehouses_get_statements_that_parse_and_replace_before_they_load() {
    let mut pipeline = into(&Store::new(Kind::Folder));
    pipeline.fails("export bigquery", 2, &["gs://"]);
    pipeline.set("sinks.it", "{ type = 'parquet', path = 's3://lake/a' }").fails(
        "export redshift",
        2,
        &["partition_column_in_files"],
    );
    for (warehouse, path, load) in [
        ("snowflake", "s3", "insert"),
        ("bigquery", "gs", "insert"),
        ("redshift", "s3", "copy"),
        ("databricks", "s3", ""),
    ] {
        pipeline.set(
            "sinks.it",
            format!("{{ type = 'parquet', path = '{path}://lake/a', partition_column_in_files = true }}"),
        );
        let script = pipeline.ok(&format!("export {warehouse} --table users --partition 2026-03-01")).stdout;
        let kinds = python("parse_sql", json!([warehouse, script]));
        let (kinds, replaces) = (kinds.as_array().unwrap(), script.to_lowercase().replace(['"', '`'], ""));
        assert!(replaces.contains("where snapshot_date = date '2026-03-01'"), "{script}");
        let ending: &[&str] =
            if load.is_empty() { &["create", "insert"] } else { &["transaction", "delete", load, "commit"] };
        assert_eq!(kinds[kinds.len() - ending.len()..], *ending, "{script}");
    }
}

#[test]
fn dbt_sources_list_each_table_where_dbt_finds_it() {
    let reference = Reference::new();
    reference.add_round(0);
    let sources = python("parse_yaml", json!([reference.1.ok("export dbt").stdout]));
    let tables = sources["sources"][0]["tables"].as_array().unwrap();
    assert_eq!(tables.len(), 5);
    for table in tables {
        let query = format!("select * from {}", table["config"]["meta"]["external_location"].as_str().unwrap());
        let rows = python("run_duckdb", json!([":memory:", "", query]));
        assert_eq!(rows.as_array().unwrap().len(), reference.0.rows(table["name"].as_str().unwrap(), true).len());
        assert!(
            rows[0].as_object().unwrap().keys().eq(table["columns"]
                .as_array()
                .unwrap()
                .iter()
                .map(|column| &column["name"]))
        );
    }
    let database = Store::new(Kind::Postgres);
    let text = into(&database).ok("export dbt").stdout;
    assert!(
        python("parse_yaml", json!([text]))["sources"][0]["schema"] == *database.name
            && !text.contains("loopback-only")
    );
}
