//! Large loads: changes that wait in a temporary file, and writes that go straight into a table file.

use fastrand::Rng;
use serde_json::{Value, json};

use super::json_lines;
use super::properties::{MODELS, assert_tables};
use crate::cluster::make_cluster;
use crate::support::kafka::Topic;
use crate::support::{Pipeline, instant};

/// Each key's changes lie all over them, and not in the order of their times.
fn records() -> Vec<Value> {
    let mut rng = Rng::with_seed(1);
    let record = |at: i64| {
        let time = instant("2026-03-01T00:00:00Z") + chrono::Duration::seconds(rng.i64(0..86_400));
        let (time, day) = (time.format("%FT%TZ").to_string(), format!("2026-02-0{}", 1 + at % 2));
        json!({ "id": rng.u32(..2000), "at": time, "day": day, "n": rng.u8(..4), "gone": rng.u8(..20) == 0 })
    };
    (0..12_000).map(record).collect()
}

fn with_little_memory(source: &str) -> Pipeline {
    let mut pipeline = Pipeline::new(&format!("[sources.s]\n{source}{MODELS}"));
    pipeline.set("state.memory", "2MiB").set("state.shards", 16).set("state.checkpoint_every", "10m");
    pipeline
}

#[test]
fn a_kill_or_a_full_disk_at_the_file_loses_nothing() {
    let (all, pipeline) = (records(), with_little_memory("type = 'files'\npath = 'in'"));
    pipeline.write("in/1.jsonl", json_lines(&all));
    assert!(pipeline.start_with_failpoints("backfill", "state.spill=100*off->return(crash)").wait().was_killed());
    let full = pipeline.start_with_failpoints("backfill", "state.spill=100*off->return").wait();
    full.exited(1, &["cannot write to", "No space left"]);
    pipeline.ok("backfill");
    assert_tables(&pipeline, &all, "spilled");
}

#[test]
fn a_table_file_that_fails_after_its_writer_has_gone_on_is_never_checkpointed() {
    let (all, mut pipeline) = (records(), with_little_memory("type = 'files'\npath = 'in'"));
    pipeline.set("state.memory", "384MiB").set("state.shards", 1).write("in/1.jsonl", json_lines(&all));
    assert!(pipeline.start_with_failpoints("backfill", "state.ingest=return(crash)").wait().was_killed());
    let failing =
        |earlier| pipeline.start_with_failpoints("backfill", &format!("state.ingest={earlier}*off->1*return")).wait();
    let (mut failures, mut run) = (0, failing(0));
    while run.stderr.contains("No space left") {
        run.exited(1, &["cannot write to the state"]);
        failures += 1;
        assert!(failures < 50);
        run = failing(failures);
    }
    assert!(failures >= 2);
    run.exited(0, &[]);
    assert_tables(&pipeline, &all, "ingested");
}

#[test]
fn a_replica_uses_the_file_too() {
    let (topic, all) = (Topic::new(1), records());
    let mut pipeline = with_little_memory(&topic.source());
    make_cluster(&mut pipeline);
    pipeline.set("state.memory", "2MiB").set("state.shards", 16);
    topic.send(0, all.iter().map(Value::to_string));
    assert!(pipeline.start_with_failpoints("run", "state.spill=return(crash)").wait().was_killed());
    let mut run = pipeline.start("run");
    pipeline.await_status(&mut run, |status| status["models"]["history"]["read"] == all.len());
    run.stop();
    pipeline.unset("cluster.name").ok("backfill");
    assert_tables(&pipeline, &all, "cluster");
}
