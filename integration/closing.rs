//! When `run` closes a day, and what it does with events that come after that.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::activity::{USERS, await_field, await_waiting_for, from_files, from_topic, like, likes_on, lines};
use crate::support::kafka::{Broker, Topic};
use crate::support::tables::{column, columns};
use crate::support::{Pipeline, assert_mentions, days};

const AN_EVENT: &str = "an event from after 2026-03-02";

/// Never restates, so that a day that closed too soon stays wrong.
fn strict(mut pipeline: Pipeline, now: &str) -> Pipeline {
    pipeline.set("models.users.late.restate_days", 0).set_clock(now);
    pipeline
}

#[test]
fn days_missed_while_stopped_are_all_published_in_order() {
    let topic = Topic::new(1);
    let pipeline = strict(from_topic(&topic), "2026-03-02T00:30:00Z");
    topic.send(0, [like("ann", "03-01"), like("ann", "03-02 00:20")]);
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    run.stop();

    topic.send(0, [like("ann", "03-02"), like("bob", "03-05"), like("bob", "03-06 08:00")]);
    pipeline.set_clock("2026-03-06T09:00:00Z");
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-05");
    run.stop();
    assert_eq!(pipeline.partitions(USERS), days("2026-03-01", "2026-03-05"));
    assert_eq!(likes_on(&pipeline, "03-05"), json!({ "ann": [0, 0, 0, 2, 1], "bob": [1] }));
    let mut log: Vec<Value> = pipeline.table("publications");
    log.retain(|row| row["table_name"] == USERS);
    log.sort_by_key(|row| row["generation"].as_u64());
    assert_eq!(column(&log, "partition"), json!(days("2026-03-01", "2026-03-05")));
}

#[test]
fn silence_closes_a_day_without_a_dummy_event() {
    let topic = Topic::new(1);
    let pipeline = strict(from_topic(&topic), "2026-03-01T23:50:00Z");
    topic.send(0, [like("ann", "03-01 17:00")]);
    let mut run = pipeline.start("run");
    await_waiting_for(&pipeline, &mut run, "the clock to reach 2026-03-02");

    pipeline.set_clock("2026-03-02T00:20:00Z");
    assert_eq!(await_waiting_for(&pipeline, &mut run, AN_EVENT)["last_day"], Value::Null);

    pipeline.set_clock("2026-03-02T01:30:00Z");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1] }));
    assert_eq!(pipeline.counts(USERS), [1, 0, 0, 0, 0]);
}

#[test]
fn max_wait_closes_a_day_that_neither_events_nor_silence_close() {
    let mut pipeline = strict(from_files(&[like("ann", "03-01")]), "2026-03-02T00:20:00Z");
    let mut run = pipeline.set("models.users.close.quiet_after", "30d").start("run");
    assert_eq!(await_waiting_for(&pipeline, &mut run, AN_EVENT)["last_day"], Value::Null);
    pipeline.set_clock("2026-03-02T06:30:00Z");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
}

#[test]
fn an_event_within_the_grace_is_not_late() {
    let pipeline = strict(from_files(&[like("ann", "03-01"), like("ann", "03-02 00:04")]), "2026-03-02T00:05:00Z");
    let mut run = pipeline.start("run");
    await_waiting_for(&pipeline, &mut run, "the clock to reach 2026-03-02");
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-01 23:59"), like("bob", "03-02 00:15:00")]));
    assert_eq!(await_field(&pipeline, &mut run, "read", 4)["last_day"], Value::Null);
    pipeline.set_clock("2026-03-02T00:16:00Z");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1], "bob": [1] }));
}

#[test]
fn empty_partitions_hold_no_day_open() {
    let topic = Topic::new(3);
    let pipeline = strict(from_topic(&topic), "2026-03-03T00:30:00Z");
    topic.send(1, [like("ann", "03-01"), like("ann", "03-02"), like("ann", "03-03 00:20")]);
    let mut run = pipeline.start("run");
    assert_eq!(await_field(&pipeline, &mut run, "last_day", "2026-03-02")["stale_days"], json!([]));
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [1, 1] }));
}

#[test]
fn a_short_partition_does_not_make_a_long_one_late() {
    let topic = Topic::new(2);
    let pipeline = strict(from_topic(&topic), "2026-03-02T00:30:00Z");
    topic.send(0, vec![like("ann", "03-02 00:20"); 60]);
    topic.send(1, std::iter::repeat_n(&like("bob", "03-01"), 600_000));
    let mut run = pipeline.start("run");
    let status = await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!((&status["read"], &status["stale_days"]), (&json!(600_060), &json!([])));
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "bob": [600_000] }));
}

#[test]
fn a_broker_outage_across_midnight_delays_the_day_and_does_not_cut_it_short() {
    let mut broker = Broker::start();
    let topic = Topic::create(&broker.address(), "events", 1, &[]);
    let pipeline = strict(from_topic(&topic), "2026-03-01T23:50:00Z");
    topic.send(0, [like("ann", "03-01")]);
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "read", 1);

    broker.kill();
    pipeline.set_clock("2026-03-02T09:00:00Z");
    let status = await_waiting_for(&pipeline, &mut run, &format!("cannot read topic \"events\" at {}", topic.brokers));
    assert_eq!(status["last_day"], Value::Null);
    assert_eq!([pipeline.http_get("/healthz").0, pipeline.http_get("/readyz").0], [200, 503]);

    broker.restart();
    topic.send(0, [like("bob", "03-01 23:55"), like("bob", "03-02 08:59")]);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1], "bob": [1] }));
    run.stop();
    assert_eq!(pipeline.counts(USERS), [3, 0, 0, 0, 0]);
}

#[test]
fn a_stall_across_midnight_is_not_taken_for_silence() {
    let topic = Topic::new(2);
    let pipeline = strict(from_topic(&topic), "2026-03-01T23:50:00Z");
    topic.send(0, [like("ann", "03-01")]);
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "read", 1);

    run.signal(Signal::STOP);
    topic.send(1, vec![like("bob", "03-01 23:55"); 5000]);
    topic.send(0, [like("ann", "03-02 07:00")]);
    pipeline.set_clock("2026-03-02T08:00:00Z");
    assert_eq!(pipeline.status()["models"][USERS]["last_day"], Value::Null);
    run.signal(Signal::CONT);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1], "bob": [5000] }));
}

#[test]
fn an_open_transaction_is_not_caught_up() {
    let topic = Topic::new(2);
    let pipeline = strict(from_topic(&topic), "2026-03-02T00:30:00Z");
    let transaction = topic.begin(0, [like("bob", "03-01")]);
    topic.send(0, [like("cy", "03-01")]);
    topic.send(1, [like("ann", "03-01"), like("ann", "03-02 00:20")]);
    let mut run = pipeline.start("run");
    let status = await_waiting_for(&pipeline, &mut run, "open transaction");
    assert_eq!((&status["read"], &status["last_day"]), (&json!(2), &Value::Null));
    assert_eq!(pipeline.status()["sources"]["events"]["lag"], 2);

    transaction.commit();
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1], "bob": [1], "cy": [1] }));
    pipeline.await_status(&mut run, |status| status["sources"]["events"]["lag"] == 0);
}

#[test]
fn an_event_dated_next_year_closes_nothing_and_makes_nothing_late() {
    let events = [like("ann", "03-01"), like("zed", "2027-03-01T12:00:00Z")];
    let pipeline = strict(from_files(&events), "2026-03-02T00:20:00Z");
    let mut run = pipeline.start("run");
    assert_eq!(await_waiting_for(&pipeline, &mut run, AN_EVENT)["last_day"], Value::Null);

    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-01 23:00"), like("bob", "03-02 00:19")]));
    assert_eq!(await_field(&pipeline, &mut run, "last_day", "2026-03-01")["stale_days"], json!([]));
    assert_eq!(pipeline.partitions(USERS), ["2026-03-01"]);
    assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [1], "bob": [1] }));
}

#[test]
fn a_late_record_right_after_a_kill_has_the_same_effect_as_without_it() {
    let [killed, undisturbed] = [true, false].map(|is_killed| {
        let topic = Topic::new(1);
        let pipeline = from_topic(&topic);
        pipeline.set_clock("2026-03-02T00:30:00Z");
        topic.send(0, [like("ann", "03-01"), like("ann", "03-02 00:20")]);
        let mut run = pipeline.start("run");
        await_field(&pipeline, &mut run, "last_day", "2026-03-01");
        if is_killed {
            run.kill();
            run = pipeline.start("run");
        }
        topic.send(0, [like("ann", "03-01 23:00")]);
        await_field(&pipeline, &mut run, "read", 3);
        await_field(&pipeline, &mut run, "stale_days", json!([]));
        assert_eq!(likes_on(&pipeline, "03-01"), json!({ "ann": [2] }));
        (pipeline.table(USERS), pipeline.counts(USERS))
    });
    assert_eq!(killed, undisturbed);
}

#[test]
fn fast_producer_clocks_and_a_lone_bad_record_stop_nothing() {
    let topic = Topic::new(1);
    let pipeline = strict(from_topic(&topic), "2026-03-01T23:59:00Z");
    topic.send(0, [like("ann", "03-01")]);
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "read", 1);
    topic.send(0, ["not json"]);
    await_field(&pipeline, &mut run, "rejected", 1);

    pipeline.set_clock("2026-03-02T00:20:00Z");
    topic.send(0, [like("ann", "03-02 00:20:02")]);
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    run.stop();
    assert_eq!(
        columns(&pipeline.table("rejects"), &["source", "position", "payload"]),
        json!([["events", 1, "not json"]])
    );
}

#[test]
fn a_reset_phone_adds_no_years_of_partitions_to_run() {
    let reset = like("zed", "2000-01-01T00:00:07Z");
    let events = [reset.clone(), like("ann", "03-01"), like("ann", "03-02 00:20")];
    let pipeline = from_files(&events);
    pipeline.set_clock("2026-03-02T00:30:00Z");
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-01");
    pipeline.write("in/2.jsonl", lines(&[like("zed", "02-27"), reset]));
    await_field(&pipeline, &mut run, "read", 5);
    assert_mentions(&run.stop().stderr, &["begins on 2026-03-01", "`begin`"]);
    pipeline.ok("backfill");
    assert_eq!(pipeline.partitions(USERS), ["2026-03-01"]);
    assert_eq!(pipeline.counts(USERS), [2, 3, 0, 0, 0]);
}

#[test]
fn run_restates_recent_days_at_its_pace_and_leaves_older_ones_to_a_backfill() {
    let pipeline = from_files(&[like("ann", "03-01"), like("ann", "03-06 00:20")]);
    pipeline.set_clock("2026-03-06T00:30:00Z");
    let mut run = pipeline.start("run");
    await_field(&pipeline, &mut run, "last_day", "2026-03-05");

    pipeline.write("in/2.jsonl", lines(&[like("ann", "03-02")]));
    await_field(&pipeline, &mut run, "stale_days", json!(["2026-03-02"]));
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [0, 1] }));
    assert_eq!(likes_on(&pipeline, "03-03"), json!({ "ann": [0, 1, 1] }));

    // The second record is counted a turn later, by when a restatement that was due would have been made.
    for (name, day, read) in [("in/3.jsonl", "03-05", 4), ("in/4.jsonl", "03-06 00:25", 5)] {
        pipeline.write(name, lines(&[like("ann", day)]));
        assert_eq!(await_field(&pipeline, &mut run, "read", read)["stale_days"], json!(["2026-03-02", "2026-03-05"]));
    }
    pipeline.set_clock("2026-03-06T01:40:00Z");
    await_field(&pipeline, &mut run, "stale_days", json!(["2026-03-02"]));
    assert_eq!(likes_on(&pipeline, "03-05"), json!({ "ann": [1, 0, 0, 1, 1] }));
    run.stop();

    assert_mentions(&pipeline.ok("status").stdout, &["stale", "2026-03-02", "dayroll backfill"]);
    pipeline.remove("in");
    pipeline.ok("backfill");
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [1, 1] }));
    assert_eq!(pipeline.status()["models"][USERS]["stale_days"], json!([]));
}

#[test]
fn run_on_old_events_says_how_many_idle_days_it_will_write() {
    let pipeline = from_files(&[like("ann", "03-01")]);
    pipeline.set_clock("2026-04-01T12:00:00Z");
    let mut run = pipeline.start("run");
    run.await_log("30 idle days");
    assert_mentions(&run.stop().stderr, &["dayroll backfill"]);
}
