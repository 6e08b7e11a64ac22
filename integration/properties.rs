//! However the records arrive, the tables equal the recount. A failure names its seed and workload.

use std::ops::Range;

use chrono::Days;
use fastrand::Rng;
use serde_json::json;

use crate::recount::{Metric, Record};
use crate::support::activity::{FILES, USERS, await_field};
use crate::support::kafka::Topic;
use crate::support::tables::assert_same_rows;
use crate::support::{Pipeline, date};
use crate::workload::{Workload, pick};

pub fn for_each_seed(seeds: Range<u64>, test: impl Fn(&mut Rng, Workload, &str)) {
    for seed in seeds {
        let mut rng = Rng::with_seed(seed);
        let workload = Workload::random(&mut rng);
        // Shown only on a failure, also one inside a helper.
        println!("seed {seed}: {workload:?}");
        test(&mut rng, workload, &format!("seed {seed}"));
    }
}

/// Leaves them in order, reverses or shuffles them, or delays a few.
fn disorder(rng: &mut Rng, records: &mut [Record]) {
    match rng.u8(..4) {
        0 => {}
        1 => records.reverse(),
        2 => rng.shuffle(records),
        _ => (0..records.len() / 20).for_each(|_| {
            let from = rng.usize(..records.len());
            records[from..].rotate_left(1);
        }),
    }
}

/// Where each batch ends. None is so small that its bad records could be most of it.
fn batch_ends(rng: &mut Rng, records: usize) -> Vec<usize> {
    (1..records / 50).filter(|_| rng.u8(..3) == 0).map(|at| at * 50).chain([records]).collect()
}

fn vary_memory(rng: &mut Rng, pipeline: &mut Pipeline) {
    let (memory, checkpoint_every) = pick(rng, &[("64KiB", "10s"), ("1MiB", "0s"), ("256MiB", "0s")]);
    pipeline.set("state.memory", memory).set("state.checkpoint_every", checkpoint_every);
}

fn scatter(rng: &mut Rng, topic: &Topic, partitions: i32, records: &[Record]) {
    let places: Vec<i32> = records.iter().map(|_| rng.i32(0..partitions).min(rng.i32(0..partitions))).collect();
    for partition in 0..partitions {
        let there = records.iter().zip(&places).filter(|(_, place)| **place == partition);
        topic.send(partition, there.map(|(record, _)| &record.text));
    }
}

pub fn files_in_any_order_and_batching(rng: &mut Rng, workload: Workload, context: &str) {
    let mut records = workload.records(rng, 400);
    disorder(rng, &mut records);
    let mut pipeline = workload.pipeline(FILES);
    pipeline.set("state.shards", pick(rng, &[1, 2, 5]));
    let mut start = 0;
    for end in batch_ends(rng, records.len()) {
        // Random names, so that a new file may sort before those that were read.
        workload.write(&pipeline, rng.u64(..), &records[start..end]);
        start = end;
        if end == records.len() || rng.bool() {
            vary_memory(rng, &mut pipeline);
            pipeline.ok("backfill");
            workload.model.recount(&records[..end]).assert_published(&pipeline, &format!("{context}, {end} records"));
        }
    }
}

#[test]
fn backfills_of_files_equal_the_recount() {
    for_each_seed(0..20, files_in_any_order_and_batching);
}

#[test]
fn more_backfills_of_files_equal_the_recount() {
    for_each_seed(20..40, files_in_any_order_and_batching);
}

#[test]
fn backfills_of_a_topic_equal_the_recount_however_it_is_partitioned() {
    for_each_seed(100..106, |rng, workload, context| {
        let (workload, partitions) = (Workload { is_csv: false, ..workload }, pick(rng, &[1, 3, 8]));
        let (topic, mut records) = (Topic::new(partitions), workload.records(rng, 400));
        disorder(rng, &mut records);
        let mut pipeline = workload.pipeline(&topic.source());
        for batch in [0..250, 250..400] {
            scatter(rng, &topic, partitions, &records[batch.clone()]);
            vary_memory(rng, &mut pipeline);
            pipeline.ok("backfill");
            workload.model.recount(&records[..batch.end]).assert_published(&pipeline, context);
        }
    });
}

#[test]
fn run_with_restarts_and_late_events_equals_the_recount() {
    for_each_seed(200..203, |rng, mut workload, context| {
        // Else `run` would fix it at whichever day came first.
        workload.model.begin.get_or_insert(workload.first_day);
        workload.is_csv = false;
        let (topic, mut records) = (Topic::new(3), workload.records(rng, 300));
        rng.shuffle(&mut records);
        let expected = workload.model.recount(&records);
        let last = expected.days.last().unwrap();
        let noon_after = (date(last) + Days::new(1)).and_hms_opt(12, 0, 0).unwrap();

        let mut pipeline = workload.pipeline(&topic.source());
        pipeline.set_clock(&noon_after.and_local_timezone(workload.model.zone).unwrap().to_rfc3339());
        pipeline.set("models.users.close.quiet_after", "0s");
        pipeline.set("models.users.late", "{ restate_days = 100, restate_every = '0s' }");
        let mut run = pipeline.start("run");
        for (index, batch) in records.chunks(100).enumerate() {
            scatter(rng, &topic, 3, batch);
            if index > 0 && rng.bool() {
                run.stop();
                vary_memory(rng, &mut pipeline);
                run = pipeline.set("state.checkpoint_every", "0s").start("run");
            }
            await_field(&pipeline, &mut run, "read", 100 * (index + 1));
            await_field(&pipeline, &mut run, "last_day", last.as_str());
        }
        await_field(&pipeline, &mut run, "stale_days", json!([]));
        run.stop();
        expected.assert_published(&pipeline, context);
    });
}

#[test]
fn begin_moves_later_and_earlier_from_the_state_alone() {
    for_each_seed(300..308, |rng, mut workload, context| {
        let (records, mut pipeline) = (workload.records(rng, 300), workload.pipeline(FILES));
        workload.write(&pipeline, 1, &records);
        pipeline.ok("backfill");
        pipeline.remove("in");
        for days_in in [rng.u64(7..9), rng.u64(3..7), 0, 5] {
            let begin = workload.first_day - Days::new(2) + Days::new(days_in);
            workload.model.begin = Some(begin);
            pipeline.set("models.users.begin", begin).ok("backfill");
            workload.model.recount(&records).assert_published(&pipeline, &format!("{context}, begin {begin}"));
        }
    });
}

#[test]
fn a_replay_under_another_definition_equals_its_recount() {
    for_each_seed(400..406, |rng, mut workload, context| {
        workload.model.begin = None;
        let (records, mut pipeline) = (workload.records(rng, 300), workload.pipeline(FILES));
        workload.write(&pipeline, 1, &records);
        pipeline.ok("backfill");
        // Times without an offset would move with the zone.
        workload.model =
            crate::recount::Model { zone: workload.model.zone, begin: None, ..Workload::random(rng).model };
        pipeline.write("dayroll.toml", workload.config(FILES));
        pipeline.set("state.shards", 3).ok("backfill --replay");
        workload.model.recount(&records).assert_published(&pipeline, context);
    });
}

#[test]
fn get_gives_the_rows_of_the_recount() {
    for_each_seed(500..506, |rng, workload, context| {
        let (records, pipeline) = (workload.records(rng, 300), workload.pipeline(FILES));
        workload.write(&pipeline, 1, &records);
        pipeline.ok("backfill");
        for row in rng.choose_multiple(workload.model.recount(&records).snapshots, 8) {
            let key = row["user"].as_str().map_or(row["user"].to_string(), str::to_owned);
            let mut get = pipeline.command(&format!("get {USERS} --date {}", row["snapshot_date"].as_str().unwrap()));
            let found = crate::support::Process::start(get.arg(key)).wait().succeeded().json();
            assert_same_rows(&[found], &[row], context);
        }
    });
}

#[test]
fn every_aggregate_of_every_type_equals_the_recount() {
    let (mut rng, mut workload) = (Rng::with_seed(600), Workload::small(40));
    let over = |agg| ["items", "price", "score"].map(|of| Metric { agg, of: Some(of), likes_only: false });
    workload.model.metrics = ["count", "sum", "min", "max"].into_iter().flat_map(over).collect();
    (workload.model.length, workload.model.windows) = (5, vec![2, 35]);
    let (mut records, pipeline) = (workload.records(&mut rng, 900), workload.pipeline(FILES));
    rng.shuffle(&mut records);
    for (name, half) in records.chunks(450).enumerate() {
        workload.write(&pipeline, name, half);
        pipeline.ok("backfill");
    }
    workload.model.recount(&records).assert_published(&pipeline, "two halves");
}

#[test]
fn arrays_of_a_thousand_days_fill_and_roll() {
    let (mut rng, mut workload) = (Rng::with_seed(700), Workload::small(1030));
    (workload.first_day, workload.users) = (date("2023-01-01"), 2);
    (workload.model.length, workload.model.windows) = (1000, vec![365, 1010]);
    workload.model.metrics[1] = Metric { agg: "max", of: Some("items"), likes_only: false };
    let (records, pipeline) = (workload.records(&mut rng, 2000), workload.pipeline(FILES));
    workload.write(&pipeline, 1, &records);
    pipeline.ok("backfill");
    let expected = workload.model.recount(&records);
    assert_eq!(expected.snapshots.last().unwrap()["activity_array"].as_array().unwrap().len(), 1000);
    expected.assert_published(&pipeline, "length 1000");
}

#[test]
fn keys_far_beyond_the_memory_budget_equal_the_recount() {
    for has_text_keys in [false, true] {
        let (mut rng, workload) =
            (Rng::with_seed(800), Workload { users: 20_000, has_text_keys, ..Workload::small(4) });
        let (mut records, mut pipeline) = (workload.records(&mut rng, 12_000), workload.pipeline(FILES));
        rng.shuffle(&mut records);
        workload.write(&pipeline, 1, &records);
        pipeline.set("state.memory", "64KiB").set("state.checkpoint_every", "10s").ok("backfill");
        workload.model.recount(&records).assert_published(&pipeline, "64 KiB");
    }
}
