//! What a rollup can compute.

use fastrand::Rng;
use serde_json::json;

use super::{assert_same, query};
use crate::support::Pipeline;
use crate::support::activity::{lines, time};
use crate::support::tables::columns;

/// The model `users` has a column of each type, with nulls, and the rollup `grouped` of these items.
pub fn pipeline(users: usize, items: &[&str]) -> Pipeline {
    let pipeline = Pipeline::new(&format!(
        "sinks.warehouse = {{ type = 'parquet', path = 'warehouse' }}
        [sources.events]
        type = 'files'
        path = 'in'
        columns = {{ id = 'int64', at = 'timestamp', n = 'int64', x = 'float64', price = 'decimal(8,2)', word = 'string', ok = 'bool' }}
        [models.users]
        kind = 'cumulative'
        source = 'events'
        key = 'id'
        event_time = 'at'
        length = 2
        windows = [2]
        extra_columns = ['first_active_date', 'growth_state']
        metrics = [
            {{ name = 'events' }},
            {{ name = 'n', agg = 'last', of = 'n' }},
            {{ name = 'x', agg = 'last', of = 'x' }},
            {{ name = 'price', agg = 'last', of = 'price' }},
            {{ name = 'word', agg = 'last', of = 'word' }},
            {{ name = 'ok', agg = 'last', of = 'ok' }},
            {{ name = 'seen', agg = 'last', of = 'at' }},
            {{ name = 'words', by = 'word' }},
        ]
        rollups = [{{ table = 'grouped', select = {items:?} }}]"
    ));
    add_events(&pipeline, users, 0);
    pipeline
}

pub fn add_events(pipeline: &Pipeline, users: usize, round: u64) {
    let mut rng = Rng::with_seed(round);
    let event = |_| {
        json!({
            "id": rng.usize(..users),
            "at": time(&format!("03-0{} 1{round}:{:02}", rng.u8(1..4), rng.u8(..60))),
            "n": rng.bool().then(|| rng.i8(-3..9)),
            // Quarters add up exactly in any order.
            "x": rng.bool().then(|| f64::from(rng.i8(-4..8)) / 4.0),
            "price": rng.bool().then(|| format!("{}.5", rng.i8(-2..3))),
            "word": rng.choice([None, None, Some(""), Some("a"), Some("é'\"\\,"), Some("NULL")]),
            "ok": rng.choice([None, Some(true), Some(false)]),
        })
        .to_string()
    };
    pipeline.write(&format!("in/{round}.jsonl"), lines(&Vec::from_iter((0..users * 3 / 2).map(event))));
}

const USERS: &str = "create table users as from 'TABLES/users/*/*.parquet'";

#[track_caller]
fn assert_as_in_duckdb(pipeline: &Pipeline, items: &[&str]) {
    pipeline.ok("backfill");
    let names = Vec::from_iter(items.iter().map(|item| item.rsplit(' ').next().unwrap())).join(", ");
    let found = format!("select snapshot_date, {names} from 'TABLES/grouped/*/*.parquet'");
    assert_same(
        pipeline,
        USERS,
        &found,
        &format!("select snapshot_date, {} from users group by all", items.join(", ")),
        "",
    );
}

#[test]
fn every_exact_aggregate_of_every_type_is_as_in_duckdb() {
    let mut items = vec!["word".to_owned(), "n > 3 as is_large".to_owned()];
    let calls = ["count(", "count(distinct ", "min(", "max("];
    for column in ["id", "n", "x", "price", "word", "ok", "seen", "first_active_date", "daily_state", "events_2d"] {
        items.extend(calls.iter().zip(0..).map(|(call, at)| format!("{call}{column}) as {column}_{at}")));
        items.extend(["min_by", "max_by"].map(|call| format!("{call}({column}, id) as {column}_{call}")));
    }
    for column in ["n", "x", "price", "events_2d"] {
        items.push(format!("sum({column}) as {column}_sum"));
        items.push(format!("sum({column}) filter (where id < 0) as {column}_of_nothing"));
        items.push(format!("round(avg({column}) filter (where ok), 6) as {column}_mean"));
    }
    items.extend(
        [
            "count(*) as everyone",
            "count(*) filter (where is_daily_active and ok) as some_of_them",
            "count(distinct id) filter (where ok) as some_keys",
            "sum(events_array[2]) as yesterday",
            "sum(words_2d['a']) as an_entry",
            "sum(n * 2 + id) - min(n) as mixed",
            "max(snapshot_date - first_active_date) as oldest",
        ]
        .map(str::to_owned),
    );
    let items = Vec::from_iter(items.iter().map(String::as_str));
    assert_as_in_duckdb(&pipeline(150, &items), &items);
}

#[test]
fn groups_are_of_any_type_or_absent_and_null_is_one() {
    let cases: [&[&str]; 4] = [
        &[
            "x",
            "price",
            "ok",
            "first_active_date",
            "daily_state",
            "date_trunc('hour', seen) as seen_in",
            "count(*) as keys",
        ],
        &["count(*) as keys", "sum(n) as total"],
        &["word", "n"],
        &["count(*) as keys", "x * 0 as zero", "'all' as label"],
    ];
    for items in cases {
        assert_as_in_duckdb(&pipeline(100, items), items);
    }
}

#[test]
fn items_see_the_groups_the_date_and_earlier_items() {
    let items =
        ["count(*) as keys", "ok", "if(ok, keys, -keys) as signed", "extract(day from snapshot_date) * keys as scaled"];
    let pipeline = pipeline(40, &items);
    pipeline.ok("backfill");
    let expected = "select ok, count(*), if(ok, 1, -1) * count(*), day(snapshot_date) * count(*), snapshot_date
        from users group by ok, snapshot_date";
    assert_same(&pipeline, USERS, "from 'TABLES/grouped/*/*.parquet'", expected, "");
}

#[test]
fn a_mode_goes_to_the_greater_and_estimates_are_close() {
    let items = ["ok", "mode(n) as usual", "approx_count_distinct(id) as keys", "approx_quantile(id, 0.9) as high"];
    let pipeline = pipeline(3000, &items);
    pipeline.ok("backfill");
    let sql = "
        with counted as (select snapshot_date, ok, n, count(n) as times from users group by all),
        modes as (select snapshot_date, ok, first(n order by times desc, n desc) as n from counted group by all),
        exact as (
            select snapshot_date, ok, count(*) as size, list_sort(list(id))[1 + floor(0.9 * (size - 1))::int] as id
            from users group by snapshot_date, ok
        )
        select usual = n and abs(keys - size) <= 0.06 * size and abs(high - id) <= 0.0101 * id as is_right
        from 'TABLES/grouped/*/*.parquet' g, modes m, exact e
        where (g.snapshot_date, g.ok) is not distinct from (m.snapshot_date, m.ok)
            and (g.snapshot_date, g.ok) is not distinct from (e.snapshot_date, e.ok)";
    assert_eq!(query(&pipeline, USERS, sql), vec![json!({ "is_right": true }); 9]);
}

#[test]
fn groups_beyond_memory_are_merged_in_parts() {
    let items = [
        "id / 2 > 0 as is_positive",
        "md5((id & 4095)::text) as hashed",
        "count(*) as keys",
        "count(distinct n) as kinds",
    ];
    let mut pipeline = pipeline(6000, &items);
    assert_as_in_duckdb(pipeline.set("state.memory", "256KiB"), &items);
    // Each part is a batch of its own, and is sorted.
    let day = pipeline.path("warehouse/grouped/snapshot_date=2026-03-03/*.parquet");
    let sql = format!(
        "select count(*) as falls from (from '{}' qualify is_positive and hashed < lag(hashed) over ())",
        day.display()
    );
    assert!(query(&pipeline, "", &sql)[0]["falls"].as_u64() > Some(4));
}

#[test]
fn a_value_that_overflows_is_null_and_counted() {
    let pipeline = pipeline(40, &["sum(9223372036854775807 - id) as huge", "count(*) > 1 as has_several"]);
    pipeline.ok("backfill");
    assert_eq!(columns(&pipeline.table("grouped"), &["huge", "has_several"]), json!(vec![json!([null, true]); 3]));
    assert_eq!(pipeline.status()["models"]["users"]["overflowed_sums"], 3);
}

#[test]
fn a_day_without_rows_is_published_empty_and_a_late_event_can_empty_one() {
    let mut pipeline =
        crate::support::activity::from_files(&crate::support::activity::daily_likes("ann", "2026-03-01", "2026-03-02"));
    pipeline.set("models.users.rollups", "[{ table = 'once', where = 'likes_7d = 1', select = ['count(*) as keys'] }]");
    pipeline.ok("backfill");
    assert_eq!(pipeline.table("once"), [json!({ "keys": 1, "snapshot_date": "2026-03-01" })]);
    pipeline.write("in/2.jsonl", lines(&[crate::support::activity::like("ann", "03-01")]));
    pipeline.ok("backfill");
    assert_eq!((pipeline.table("once").len(), pipeline.partitions("once").len()), (0, 2));
}

#[test]
fn where_sinks_take_only_rollups_no_snapshot_is_written() {
    let items = ["word", "sum(events_2d) as events"];
    let (whole, mut only) = (pipeline(60, &items), pipeline(60, &items));
    whole.ok("backfill");
    only.set("sinks.warehouse.tables", "['grouped']").ok("backfill");
    assert_eq!(only.table("grouped"), whole.table("grouped"));
    let is_parquet = |path: &std::path::PathBuf| path.extension().is_some_and(|extension| extension == "parquet");
    assert_eq!(crate::support::tables::contents(&only.path("")).into_keys().filter(is_parquet).count(), 3);
    let status = &only.status()["models"]["users"];
    assert_eq!((&status["last_day"], &status["pending_partitions"]), (&json!("2026-03-03"), &json!(0)));
}
