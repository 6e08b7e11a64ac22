//! They equal the recount, with late events and with all that a model can do.

use std::ops::Range;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::analysis::on_days;
use crate::metric_recount::{self, one_of_each};
use crate::properties::{files_in_any_order_and_batching, for_each_seed};
use crate::recount::Record;
use crate::support::activity::{DAILY, FILES, USERS, from_files, lines, time};
use crate::support::date;
use crate::support::tables::assert_same_rows;
use crate::workload::Workload;

fn equal_the_recount(period: &'static str, seeds: Range<u64>) {
    for_each_seed(seeds, |rng, workload, context| {
        let mut workload = workload.with_random_analysis(rng, period).with_metrics(metric_recount::random(rng, 6));
        workload.model.metrics.truncate(1);
        (workload.users, workload.model.length) = (workload.users.min(6), workload.model.length.min(8));
        println!("{workload:?}");
        files_in_any_order_and_batching(rng, workload, context);
    });
}

#[test]
fn days_equal_the_recount() {
    equal_the_recount("day", 2000..2006);
}

#[test]
fn other_periods_equal_the_recount() {
    equal_the_recount("hour", 2100..2102);
    equal_the_recount("week", 2200..2202);
    equal_the_recount("month", 2300..2302);
}

/// Long enough for lifetime aggregates, and with a key so busy that its streaks cross their ends.
pub fn long_life(rng: &mut Rng) -> (Workload, Vec<Record>) {
    let mut workload =
        Workload { users: 3, first_day: date("2026-01-01"), ..Workload::small(150) }.with_metrics(one_of_each());
    workload.model.length = 2;
    let records = workload.records(rng, 900);
    (workload, records)
}

#[test]
fn lifetime_columns_outlast_the_days_that_keep_days_drops() {
    let (workload, records) = long_life(&mut Rng::with_seed(1));
    let mut pipeline = workload.pipeline(FILES);
    pipeline.set("state.keep_days", 3);
    for (name, part) in [0..500, 500..600, 600..700, 700..800, 800..900].into_iter().enumerate() {
        workload.write(&pipeline, name, &records[part]);
        pipeline.ok("backfill");
    }
    workload.model.recount(&records).assert_published(&pipeline, "keep_days");
}

#[test]
fn a_late_event_from_long_ago_an_erasure_and_get_agree_with_the_recount() {
    let (workload, mut records) = long_life(&mut Rng::with_seed(2));
    let (pipeline, late) = (workload.pipeline(FILES), Vec::from_iter(records.drain(5..25)));
    workload.write(&pipeline, 1, &records);
    pipeline.ok("backfill");
    workload.write(&pipeline, 2, &late);
    records.extend(late);
    // Only the last days, which start from the lifetime aggregate that the first backfill left.
    pipeline.ok("backfill --from 2026-05-28");
    let expected = on_days(&workload.model.recount(&records).snapshots, "2026-05-28"..);
    assert_same_rows(&on_days(&pipeline.table(USERS), "2026-05-28"..), &expected, "the last days");
    for row in expected.into_iter().filter(|row| row["user"] == 0) {
        let found = pipeline.ok(&format!("get users 0 --date {}", row["snapshot_date"].as_str().unwrap())).json();
        // Reading JSON may change a float's last bit, so both are read.
        assert_same_rows(&[found], &[row.to_string().parse().unwrap()], "get");
    }
    pipeline.ok("erase users 0");
    let mut others = workload.model.recount(&records).snapshots;
    others.retain(|row| row["user"] != 0);
    assert_same_rows(&pipeline.table(USERS), &others, "erased");
}

#[test]
fn copies_of_an_event_count_once() {
    let (mut rng, workload) =
        (Rng::with_seed(3), Workload { users: 4, ..Workload::small(6) }.with_metrics(one_of_each()));
    let (records, mut pipeline) = (workload.records(&mut rng, 300), workload.pipeline(FILES));
    let has_id = |record: &&Record| record.event.as_ref().is_some_and(|event| event.items.is_some());
    let mut all = Vec::from_iter(records.iter().chain(records.iter().filter(has_id)).cloned());
    rng.shuffle(&mut all);
    for (name, part) in all.chunks(all.len() / 2 + 1).enumerate() {
        workload.write(&pipeline, name, part);
        pipeline.set("models.users.dedupe", "items").ok("backfill");
    }
    workload.model.recount(&records).assert_tables(&pipeline, "dedupe");
}

#[test]
fn of_copies_at_one_time_the_same_one_counts_in_any_order() {
    let event =
        |id: &str, page: &str| json!({ "user": "ann", "id": id, "action": page, "at": time("03-01") }).to_string();
    for (metric, expected) in [
        ("by = 'action'", json!({ "b": 2 })),
        ("agg = 'count_distinct', of = 'action'", json!(1)),
        ("agg = 'last_k', k = 3, of = 'action'", json!(["b", "b"])),
    ] {
        for copies in [["a", "b"], ["b", "a"]] {
            let mut pipeline = from_files(&[event("1", copies[0]), event("2", "b")]);
            pipeline.set("sources.events.columns.id", "string").set("models.users.dedupe", "id");
            pipeline.set("models.users.metrics", format!("[{{ name = 'm', {metric} }}]")).ok("backfill");
            pipeline.write("in/2.jsonl", lines(&[event("1", copies[1])]));
            pipeline.ok("backfill");
            assert_eq!(Value::from(pipeline.table(DAILY))[0]["m"], expected, "{metric}, {copies:?}");
        }
    }
}
