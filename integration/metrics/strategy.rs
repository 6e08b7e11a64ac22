//! The same aggregates in the `aggregate` strategy, against DuckDB.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::activity::lines;
use crate::support::tables::{assert_same_rows, columns};
use crate::support::{Pipeline, python};

/// Each with the SQL that gives its exact value.
const ITEMS: [(&str, &str); 7] = [
    ("avg(n)", "avg(n)"),
    ("avg(n / 4) filter (where n > 0)", "avg(n / 4) filter (where n > 0)"),
    ("count(distinct page)", "count(distinct page)"),
    ("count(distinct n) filter (where page > 'p5')", "count(distinct n) filter (where page > 'p5')"),
    ("approx_count_distinct(n)", "count(distinct n)"),
    ("mode(page)", "first(page order by seen desc, page desc) filter (where page is not null)"),
    (
        "approx_quantile(n, 0.9)",
        "list_sort(list(n) filter (where n is not null))[1 + floor(0.9 * (count(n) - 1))::int]",
    ),
];

fn pipeline(items: &[String]) -> Pipeline {
    Pipeline::new(&format!(
        "sources.s = {{ type = 'files', path = 'in', columns = {{ id = 'int64', n = 'int64', page = 'string' }} }}
         sinks.warehouse = {{ type = 'parquet', path = 'warehouse' }}
         models.t = {{ kind = 'incremental', inputs = [{{ source = 's', strategy = 'aggregate', select = {items:?} }}] }}"
    ))
}

#[test]
fn batches_with_crashes_give_the_rows_of_duckdb() {
    let named = |sql: fn(&(&'static str, &'static str)) -> &'static str| {
        let items = ITEMS.iter().enumerate().map(|(at, item)| format!("{} as c{at}", sql(item)));
        Vec::from_iter(["id".to_owned()].into_iter().chain(items))
    };
    let (mut rng, pipeline) = (Rng::with_seed(1), pipeline(&named(|item| item.0)));
    pipeline.write("in/nulls.jsonl", "{\"id\": -1, \"n\": null, \"page\": null}\n");
    for (name, failpoint) in ["state.write", "checkpoint.manifest", "publish.swap"].iter().enumerate() {
        let record = |_| {
            let (id, n, page) = ((30.0 * rng.f64().powi(3)) as i64, rng.i64(-100..200), format!("p{}", rng.u8(..20)));
            json!({ "id": id, "n": rng.bool().then_some(n), "page": rng.bool().then_some(page) }).to_string()
        };
        pipeline.write(&format!("in/{name}.jsonl"), lines(&Vec::from_iter((0..700).map(record))));
        assert!(pipeline.start_with_failpoints("backfill", &format!("{failpoint}=return(crash)")).wait().was_killed());
        pipeline.ok("backfill");
    }
    let records = format!(
        "read_json('{}/*.jsonl', columns = {{id: 'bigint', n: 'bigint', page: 'text'}})",
        pipeline.path("in").display()
    );
    let items = named(|item| item.1).join(", ");
    let sql = format!(
        "select {items} from (select *, count(*) over (partition by id, page) as seen from {records}) group by id order by id"
    );
    let (expected, found) =
        (python("run_duckdb", json!([pipeline.path("scratch.duckdb"), "select 1", sql])), pipeline.table("t"));
    let expected = expected.as_array().unwrap();
    let exact = |rows: &[Value]| columns(rows, &["id", "c0", "c1", "c2", "c3", "c4", "c5"]).as_array().unwrap().clone();
    assert_same_rows(&exact(&found), &exact(expected), "the exact ones");
    for (found, expected) in found.iter().zip(expected) {
        let (found, expected) = (found["c6"].as_f64(), expected["c6"].as_f64());
        assert!(
            found == expected || (found.unwrap() / expected.unwrap() - 1.0).abs() <= 0.01,
            "{found:?}, {expected:?}"
        );
    }
}

#[test]
fn a_quantile_is_a_constant_and_part_of_the_definition() {
    let of = |call: &str| pipeline(&[format!("{call} as p")]);
    for call in ["approx_quantile(n, id)", "approx_quantile(n, 1.5)"] {
        of(call).fails("check", 2, &["expected a number from 0 to 1 as the last argument of approx_quantile"]);
    }
    of("approx_quantile(n)").fails("check", 2, &["takes two arguments"]);
    let pipeline = of("approx_quantile(n, 0.5)");
    pipeline.write("in/1.jsonl", "{\"n\": 1}\n");
    pipeline.ok("backfill");
    pipeline.write("dayroll.toml", pipeline.read("dayroll.toml").replace("0.5", "0.9"));
    pipeline.fails("backfill", 1, &["approx_quantile 0.5", "--replay"]);
}
