//! `run` publishes beside reading: a sink that is slow or hangs delays only itself.

mod gate;
mod invalidation;

use fastrand::Rng;
use serde_json::{Value, json};

use self::gate::Gate;
use crate::support::activity::{FILES, USERS, await_field, from_files, like, likes_on, lines};
use crate::support::tables::{self, assert_same_rows};
use crate::support::{Pipeline, Process, assert_mentions, days, eventually};
use crate::workload::Workload;

/// Closes days by the clock alone, and never restates, so that only a void day is written again.
fn prompt(mut pipeline: Pipeline) -> Pipeline {
    pipeline.set("models.users.close.quiet_after", "0s").set("models.users.late.restate_days", 0);
    pipeline.set("sinks.warehouse.timeout", "1h");
    pipeline
}

/// Starts `run`, has it publish March 1, and catches the turn in which `warehouse` is to get March 2.
fn with_second_day_in_flight(pipeline: &Pipeline) -> (Process, Gate) {
    pipeline.set_clock("2026-03-02T12:00:00Z");
    let mut run = pipeline.start("run");
    await_field(pipeline, &mut run, "last_day", "2026-03-01");
    (run, Gate::catch(pipeline, "warehouse/users", || pipeline.set_clock("2026-03-03T12:00:00Z")))
}

/// Until every sink has the days up to this one as they now are.
#[track_caller]
fn await_current(pipeline: &Pipeline, run: &mut Process, last_day: &str) {
    let is_current = |users: &Value| users["last_day"] == last_day && users["pending_partitions"] == 0;
    pipeline.await_status(run, |status| is_current(&status["models"][USERS]));
}

fn pins(pipeline: &Pipeline) -> usize {
    let names = std::fs::read_dir(pipeline.path("state")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("pinned-")).count()
}

#[test]
fn beside_a_sink_that_hangs_offsets_are_checkpointed_and_another_sink_gets_new_days() {
    let workload = Workload::small(5).with_all_extras();
    let (records, mut pipeline) = (workload.records(&mut Rng::with_seed(1), 300), prompt(workload.pipeline(FILES)));
    let is_early = |at: &chrono::DateTime<chrono::Utc>| at.to_rfc3339().as_str() < "2026-03-03";
    let (early, late): (Vec<_>, Vec<_>) =
        records.iter().cloned().partition(|record| record.event.as_ref().is_none_or(|event| is_early(&event.at)));
    pipeline.set("sinks.zother", "{ type = 'parquet', path = 'other' }");
    workload.write(&pipeline, 1, &early);
    let (mut run, gate) = with_second_day_in_flight(&pipeline);

    workload.write(&pipeline, 2, &late);
    await_field(&pipeline, &mut run, "read", records.len());
    pipeline.set_clock("2026-03-06T12:00:00Z");
    run.await_log("2026-03-05 to zother");
    assert_eq!(tables::partitions(&pipeline.path("other/users")), days("2026-03-01", "2026-03-05"));
    assert_eq!(pipeline.partitions(USERS), ["2026-03-01"]);

    gate.open();
    await_current(&pipeline, &mut run, "2026-03-05");
    run.stop();
    let recount = workload.model.recount(&records);
    recount.assert_published(&pipeline, "in the sink that hung");
    assert_same_rows(&tables::read(&pipeline.path("other/users")), &recount.snapshots, "in the other sink");
    assert_eq!(pins(&pipeline), 0);
}

#[test]
fn reading_goes_on_while_every_rendering_thread_hangs_and_the_next_start_removes_the_pin() {
    let workload = Workload::small(9);
    let (records, pipeline) = (workload.records(&mut Rng::with_seed(2), 400), prompt(workload.pipeline(FILES)));
    pipeline.set_clock("2026-03-10T12:00:00Z");
    // With no reject, so that the first turn is the one with the days.
    let (first, rest): (Vec<_>, Vec<_>) =
        records.iter().cloned().partition(|record| record.event.as_ref().is_some_and(|event| event.user != 0));
    workload.write(&pipeline, 0, &first);
    let mut run = pipeline.start_with_failpoints("run", "publish.write=pause");
    eventually(|| pipeline.path("warehouse/users").exists().then_some(()).ok_or_else(|| run.log()));
    workload.write(&pipeline, 1, &rest);
    assert_eq!(await_field(&pipeline, &mut run, "read", records.len())["last_day"], Value::Null);
    run.kill();
    assert_eq!(pins(&pipeline), 1);
    pipeline.ok("backfill");
    assert_eq!(pins(&pipeline), 0);
    workload.model.recount(&records).assert_published(&pipeline, "after a kill");
}

#[test]
fn slow_turns_of_two_sinks_among_late_events_end_equal_to_the_recount() {
    let (mut rng, workload) = (Rng::with_seed(3), Workload::small(80).with_all_extras());
    let (mut records, mut pipeline) = (workload.records(&mut rng, 900), prompt(workload.pipeline(FILES)));
    let recount = workload.model.recount(&records);
    let last_day = recount.days.last().unwrap();
    rng.shuffle(&mut records);
    pipeline.set("models.users.late", "{ restate_every = '0s', restate_days = 100 }");
    pipeline.unset("models.users.late.restate_days").set("models.users.begin", format!("'{}'", recount.days[0]));
    pipeline.set("sinks.other", "{ type = 'parquet', path = 'other' }");
    pipeline.set_clock(&format!("{}T12:00:00Z", crate::support::date(last_day).succ_opt().unwrap()));
    workload.write(&pipeline, 0, &records[..100]);
    let mut run = pipeline.start_with_failpoints("run", "publish.ready=sleep(300);publish.record=sleep(300)");
    for (number, batch) in records.chunks(100).enumerate().skip(1) {
        workload.write(&pipeline, number, batch);
        await_field(&pipeline, &mut run, "read", 100 * (number + 1));
    }
    await_current(&pipeline, &mut run, last_day);
    run.stop();
    recount.assert_published(&pipeline, "after slow turns");
    assert_same_rows(&tables::read(&pipeline.path("other/users")), &recount.snapshots, "in the other sink");
}

#[test]
fn a_sink_that_was_busy_when_the_others_restated_does_so_afterwards() {
    let mut pipeline = prompt(from_files(&[like("ann", "03-01")]));
    pipeline.set("models.users.late.restate_days", 7).set("models.users.late.restate_every", "1d");
    pipeline.set("sinks.other", "{ type = 'parquet', path = 'other' }");
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    run.await_log("published 2026-03-02 to other");
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-01")]));
    run.await_log("published 2026-03-01 to 2026-03-02 to other");
    gate.open();
    await_current(&pipeline, &mut run, "2026-03-02");
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [0, 1], "bob": [0, 1] }));
}

#[test]
fn a_checkpoint_that_cannot_be_pinned_is_tried_again() {
    let pipeline = prompt(from_files(&[like("ann", "03-01")]));
    pipeline.set_clock("2026-03-02T12:00:00Z");
    let mut run = pipeline.start_with_failpoints("run", "checkpoint.pin=1*return");
    await_current(&pipeline, &mut run, "2026-03-01");
    assert_mentions(&run.stop().stderr, &["cannot pin the last checkpoint", "sink warehouse works again"]);
}

#[test]
fn a_turn_that_outlives_its_owner_commits_and_records_nothing() {
    let mut pipeline = prompt(from_files(&[like("ann", "03-01"), like("ann", "03-02")]));
    pipeline.set("state.checkpoints", "archive").set("state.takeover_after", "1s");
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    // The successor writes elsewhere, so no fence in the sink stops the turn.
    let elsewhere = ["--set=state.dir=successor", "--set=sinks.warehouse.path=elsewhere"];
    let start = |command| Process::start(pipeline.command(command).args(elsewhere));
    start("backfill").wait().succeeded();
    run.await_log("giving up the sinks' turns");
    let mut successor = start("run");
    successor.await_log("this process owns");
    gate.open();
    run.await_log("what this one read since its last checkpoint is dropped");
    assert_eq!((pipeline.partitions(USERS), pins(&pipeline)), (vec!["2026-03-01".to_owned()], 0));
    successor.stop();
    run.await_log("2026-03-01 to 2026-03-02 to warehouse");
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [1, 1] }));
}

#[test]
fn a_stop_waits_for_the_turn_in_flight_and_leaves_no_pin() {
    let pipeline = prompt(from_files(&[like("ann", "03-01")]));
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-03")]));
    await_field(&pipeline, &mut run, "read", 2);
    run.signal(rustix::process::Signal::TERM);
    run.await_log("stopping");
    gate.open();
    run.wait().succeeded();
    assert_eq!((pins(&pipeline), pipeline.counts(USERS)[0]), (0, 2));
    assert_eq!(pipeline.status()["models"][USERS]["last_day"], json!(pipeline.partitions(USERS).last()));
}
