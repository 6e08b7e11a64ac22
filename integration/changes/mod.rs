//! Changes to a configuration, and corrected input. Each must come to what a fresh build gives.

mod erase;
mod models;
mod random;
mod reread;
mod running;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::Pipeline;
use crate::support::tables::{assert_same_rows, contents};

const SOURCE: &str = r#"
sinks.warehouse = { type = "parquet", path = "warehouse" }
sources.events.type = "files"
sources.events.path = "in"
sources.events.columns = { id = "int64", user = "string", device = "string", kind = "string", n = "int64", at = "timestamp" }
"#;
const LIKES: &str = r#"{ name = "likes", where = "kind = 'like'" }"#;
const SPENT: &str = r#"{ name = "spent", agg = "sum", of = "n", outputs = ["array", "total", "last_date"] }"#;
const KINDS: &str = r#"{ name = "kinds", agg = "count_distinct", of = "kind" }"#;
const HISTORY: &str =
    "models.profiles = { kind = 'history', source = 'events', key = 'user', updated_at = 'at', horizon = '100d' }\n";
const MERGED: &str = "models.merged = { kind = 'incremental', inputs = [{ source = 'events', strategy = 'merge', key = 'user', version = 'at' }] }\n";
const DAYS: u32 = 6;
const KILLS: [&str; 4] = ["checkpoint.manifest", "state.write", "lane.join", "publish.record"];

fn model(name: &str, metrics: &[&str], settings: &str) -> String {
    let fixed = "kind = 'cumulative', source = 'events', key = 'user', event_time = 'at'";
    format!("models.{name} = {{ {fixed}, metrics = [{}] {settings} }}\n", metrics.join(", "))
}

/// Of a day in March. Times tie, so the order of the records matters to a history.
fn events(day: u32, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed << 8 | u64::from(day));
    let event = |_| {
        let (user, id, hour) = (rng.u32(..4 + day), rng.u32(..25), rng.u32(..3));
        // Which of two events with one id and time counts may depend on the metrics, so such are alike.
        let (kind, n) = (["like", "buy", "view"][(id + hour) as usize % 3], 1 + (id + 3 * hour) % 8);
        let at = format!("2026-03-{day:02}T1{hour}:00:00Z");
        let (known, device) = ((rng.u8(..4) > 0).then(|| format!("u{user}")), format!("d{user}"));
        json!({ "id": id, "user": known, "device": device, "kind": kind, "n": n, "at": at }).to_string() + "\n"
    };
    (0..20).map(event).collect()
}

fn file(day: u32) -> String {
    format!("in/dt=2026-03-{day:02}/a.jsonl")
}

fn configure(pipeline: &Pipeline, models: &[&str]) {
    pipeline.write("dayroll.toml", SOURCE.to_owned() + &models.concat());
}

/// From a file for each day.
fn built(models: &[&str]) -> Pipeline {
    let mut pipeline = Pipeline::new("");
    pipeline.unset("state.checkpoint_every").set_clock("2026-03-20T12:00:00Z");
    configure(&pipeline, models);
    (1..=DAYS).for_each(|day| pipeline.write(&file(day), events(day, 0)));
    pipeline.ok("backfill");
    pipeline
}

/// Built from nothing, with the same configuration and the files of `input`.
fn fresh(pipeline: &Pipeline, input: &Pipeline) -> Pipeline {
    let mut fresh = Pipeline::new("");
    fresh.unset("state.checkpoint_every").write(".clock", input.read(".clock"));
    for (path, content) in contents(&input.path("in")) {
        fresh.write(path.strip_prefix(input.path("")).unwrap().to_str().unwrap(), content);
    }
    fresh.write("dayroll.toml", pipeline.read("dayroll.toml"));
    fresh.ok("backfill");
    fresh
}

#[track_caller]
fn assert_tables(pipeline: &Pipeline, expected: &Pipeline, tables: &[&str]) {
    for table in tables {
        let rows: Vec<Value> = expected.table(table);
        assert!(!rows.is_empty(), "{table}");
        assert_same_rows(&pipeline.table(table), &rows, &format!("{table} of {}", pipeline.read("dayroll.toml")));
    }
}

#[track_caller]
fn assert_as_fresh(pipeline: &Pipeline, tables: &[&str]) {
    assert_tables(pipeline, &fresh(pipeline, pipeline), tables);
}

/// A copy of the pipeline whose files lack the records with this text.
fn without(pipeline: &Pipeline, text: &str) -> Pipeline {
    let copy = pipeline.fork();
    for (path, content) in contents(&copy.path("in")) {
        let lines = String::from_utf8(content).unwrap();
        std::fs::write(path, String::from_iter(lines.split_inclusive('\n').filter(|line| !line.contains(text))))
            .unwrap();
    }
    copy
}

fn files_of(pipeline: &Pipeline, table: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    contents(&pipeline.path(&format!("warehouse/{table}")))
}

/// Kills the command in copies of the pipeline, at each failpoint's first pass and at a later one, and has it finish.
fn assert_survives_kills(pipeline: &Pipeline, command: &str, tables: &[&str]) {
    let expected = fresh(pipeline, pipeline);
    for (failpoint, skipped) in KILLS.iter().flat_map(|failpoint| [(failpoint, ""), (failpoint, "2*off->")]) {
        let mut copy = pipeline.fork();
        copy.set("state.checkpoint_every", "0s");
        let outcome = copy.start_with_failpoints(command, &format!("{failpoint}={skipped}return(crash)")).wait();
        assert!(outcome.was_killed() || !skipped.is_empty(), "{failpoint}");
        copy.ok(command);
        assert_tables(&copy, &expected, tables);
    }
}
