//! What happens to the state while a turn is in flight must not be lost when that turn is recorded.

use serde_json::json;

use super::{Gate, await_current, pins, prompt, with_second_day_in_flight};
use crate::support::activity::{USERS, await_field, from_files, like, likes_on, lines};
use crate::support::tables::{self, column, contents};
use crate::support::{Pipeline, Process, assert_mentions, eventually};

/// It repeats nothing, so compression leaves it whole.
const SECRET: &str = "Zq8xWv3KpL7mB2nT";

fn two_users() -> Pipeline {
    prompt(from_files(&[like("ann", "03-01"), like("ann", "03-02"), like(SECRET, "03-02")]))
}

fn has_secret(pipeline: &Pipeline, folder: &str) -> bool {
    contents(&pipeline.path(folder)).values().any(|bytes| memchr::memmem::find(bytes, SECRET.as_bytes()).is_some())
}

/// Starts an `erase`, and waits until it has been committed to the state.
fn start_erasing(pipeline: &Pipeline, arguments: &str) -> Process {
    let erase = pipeline.start(&format!("erase {arguments} {SECRET}"));
    eventually(|| pipeline.read("state/checkpoint.json").contains("digests").then_some(()).ok_or_else(|| erase.log()));
    erase
}

fn times_published(pipeline: &Pipeline, day: &str) -> usize {
    pipeline.table("publications").iter().filter(|row| row["table_name"] == USERS && row["partition"] == day).count()
}

#[test]
fn a_late_event_leaves_the_day_stale() {
    let pipeline = prompt(from_files(&[like("ann", "03-01")]));
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-02")]));
    await_field(&pipeline, &mut run, "read", 2);
    gate.open();
    assert_eq!(await_field(&pipeline, &mut run, "last_day", "2026-03-02")["stale_days"], json!(["2026-03-02"]));
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [0, 1] }));
}

#[test]
fn an_erasure_voids_a_missing_day_and_waits_without_stopping_reading_or_other_sinks() {
    let mut pipeline = two_users();
    pipeline.set("sinks.other", "{ type = 'parquet', path = 'other' }");
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    let mut erase = start_erasing(&pipeline, USERS);
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-03")]));
    await_field(&pipeline, &mut run, "read", 4);
    pipeline.set_clock("2026-03-04T12:00:00Z");
    run.await_log("2026-03-03 to other");
    assert!(!erase.has_ended() && pins(&pipeline) > 0);
    gate.open();
    assert_mentions(&erase.wait().succeeded().stdout, &["1 of 1 keys", "sink warehouse: wrote"]);
    assert_eq!(likes_on(&pipeline, "03-02"), json!({ "ann": [1, 1] }));
    run.stop();
    assert_eq!(["state", "warehouse", "other"].map(|folder| has_secret(&pipeline, folder)), [false; 3]);
}

#[test]
fn an_erasure_outlasts_the_pin_of_a_sink_that_never_had_the_key() {
    let mut pipeline = two_users();
    pipeline.set("sinks.log", "{ type = 'parquet', path = 'log', tables = ['publications'] }");
    pipeline.set_clock("2026-03-02T12:00:00Z");
    let mut run = pipeline.start("run");
    let has_log = || pipeline.path("log/publications").exists() && pins(&pipeline) == 0;
    eventually(|| has_log().then_some(()).ok_or_else(|| run.log()));
    let gate = Gate::catch(&pipeline, "log/publications", || pipeline.set_clock("2026-03-03T12:00:00Z"));
    await_current(&pipeline, &mut run, "2026-03-02");
    let mut erase = start_erasing(&pipeline, USERS);
    await_current(&pipeline, &mut run, "2026-03-02");
    pipeline.write("in/2.jsonl", lines(&[like("bob", "03-03")]));
    await_field(&pipeline, &mut run, "read", 4);
    assert!(!erase.has_ended() && has_secret(&pipeline, "state/pinned-1"));
    gate.open();
    erase.wait().succeeded();
    run.stop();
    assert!(!has_secret(&pipeline, "state"));
}

#[test]
fn an_erasure_from_a_history_voids_the_day_that_looks_it_up() {
    let mut pipeline = two_users();
    let history = "{ kind = 'history', source = 'events', key = 'user', updated_at = 'at', track = ['action'] }";
    pipeline.set("models.latest", history).set("models.users.lookups", "[{ model = 'latest', select = ['action'] }]");
    let (_run, gate) = with_second_day_in_flight(&pipeline);
    let erase = start_erasing(&pipeline, "latest");
    gate.open();
    erase.wait().succeeded();
    let mut rows = pipeline.table(USERS);
    rows.retain(|row| row["user"] == SECRET);
    assert_eq!(column(&rows, "action"), json!([null]));
}

#[test]
fn a_day_of_hours_that_has_grown_is_written_again() {
    let mut pipeline = prompt(from_files(&[like("ann", "03-01 22:30"), like("ann", "03-02 00:30")]));
    pipeline.set("models.users.period", "hour").set_clock("2026-03-02T00:40:00Z");
    let mut run = pipeline.start("run");
    await_current(&pipeline, &mut run, "2026-03-01");
    let gate = Gate::catch(&pipeline, "warehouse/users", || pipeline.set_clock("2026-03-02T01:40:00Z"));
    let generation = pipeline.status()["generation"].take();
    pipeline.set_clock("2026-03-02T03:40:00Z");
    eventually(|| {
        let status = pipeline.status();
        let waits_for = status["models"][USERS]["waiting_for"].as_str().unwrap_or_default();
        (status["generation"] != generation && waits_for.contains("04:")).then_some(()).ok_or(status.to_string())
    });
    gate.open();
    await_current(&pipeline, &mut run, "2026-03-02");
    assert_eq!(tables::read_folder(&pipeline.path("warehouse/users/snapshot_date=2026-03-02")).len(), 3);
}

#[test]
fn a_rewrite_has_the_day_written_again() {
    let pipeline = two_users();
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    let rewrite = pipeline.start("backfill --from 2026-03-01");
    await_field(&pipeline, &mut run, "stale_days", json!(["2026-03-01"]));
    gate.open();
    assert_mentions(&rewrite.wait().succeeded().stdout, &["2026-03-01 to 2026-03-02"]);
    assert_eq!(times_published(&pipeline, "2026-03-02"), 2);
}

#[test]
fn a_replayed_state_does_not_take_the_old_one_s_day_for_its_own() {
    let pipeline = two_users();
    let (mut run, gate) = with_second_day_in_flight(&pipeline);
    let replay = pipeline.start("backfill --replay --model users");
    run.await_log("users has been replayed");
    gate.open();
    replay.wait().succeeded();
    await_current(&pipeline, &mut run, "2026-03-02");
    run.stop();
    assert_eq!(times_published(&pipeline, "2026-03-02"), 2);
}

#[test]
fn a_stored_table_keeps_no_segment_with_an_erased_row_and_appends_on() {
    let mut pipeline = two_users();
    let inputs = "[{ source = 'events', strategy = 'append' }]";
    pipeline.set("models.all", format!("{{ kind = 'incremental', publish_every = '0s', inputs = {inputs} }}"));
    pipeline.set_clock("2026-03-01T13:00:00Z");
    let add = |number: u8, user| pipeline.write(&format!("in/{number}.jsonl"), lines(&[like(user, "03-03")]));
    let mut run = pipeline.start("run");
    run.await_log("all: published 3 rows");
    let gate = Gate::catch(&pipeline, "warehouse/all", || add(2, "bob"));
    let erase = start_erasing(&pipeline, "--column user");
    add(3, "cy");
    await_field(&pipeline, &mut run, "read", 5);
    gate.open();
    erase.wait().succeeded();
    add(4, "dee");
    pipeline.await_status(&mut run, |status| {
        status["models"]["all"]["read"] == 6 && status["models"]["all"]["pending_partitions"] == 0
    });
    assert!(!run.stop().stderr.contains("Trying again"));
    let mut users = Vec::from_iter(pipeline.table("all").iter().map(|row| row["user"].to_string()));
    users.sort();
    assert_eq!(users.join(" ").replace('"', ""), "ann ann bob cy dee");
}
