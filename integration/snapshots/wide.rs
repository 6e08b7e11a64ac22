//! Wide keys, wide attributes and many metrics stay near `state.memory`.

use serde_json::{Value, json};

use crate::support::{Pipeline, Process, eventually, tables};

const BUDGET_MIB: u64 = 48;

fn pipeline(metrics: &[String], rows: impl Iterator<Item = String>) -> Pipeline {
    let mut pipeline = Pipeline::new(&format!(
        r#"
sources.events = {{ type = "files", path = "in", columns = {{ key = "string", at = "date", text = "string", n = "int64" }} }}
sinks.warehouse = {{ type = "parquet", path = "warehouse" }}
models.users = {{ kind = "cumulative", source = "events", key = "key", event_time = "at", metrics = [{}] }}
"#,
        metrics.join(", ")
    ));
    pipeline.write("in/1.csv", rows.fold("key,at,text,n\n".to_owned(), |all, row| all + &row + "\n"));
    pipeline.set("state.memory", format!("{BUDGET_MIB}MiB")).set("state.shards", 16).unset("state.checkpoint_every");
    pipeline
}

/// The allocator is told to give memory back at once: by default it waits some seconds, so that the peak would depend
/// on the machine's speed.
fn start(pipeline: &Pipeline, command: &str) -> Process {
    Process::start(pipeline.command(command).envs([("RAYON_NUM_THREADS", "2"), ("MIMALLOC_PURGE_DELAY", "0")]))
}

/// The kernel's high-water mark, while the process lives.
fn peak_mib(process: &Process) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id().as_raw_nonzero())).ok()?;
    status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).map(|kib| kib.parse::<u64>().unwrap() >> 10)
}

/// As last seen before the process ended.
fn peak_mib_of_backfill(pipeline: &Pipeline) -> u64 {
    let (mut process, mut peak) = (start(pipeline, "backfill"), 0);
    eventually(|| {
        peak = peak_mib(&process).unwrap_or(peak);
        process.has_ended().then_some(()).ok_or("it is still running".to_owned())
    });
    process.wait().succeeded();
    assert!(peak > 0);
    peak
}

/// Of the last day, after a backfill that took little more than the budget over what the program itself takes.
#[track_caller]
fn rows_within_budget(metrics: &[String], rows: impl Iterator<Item = String>) -> Vec<Value> {
    let idle = peak_mib_of_backfill(&pipeline(&[], ["k,2026-03-01,,1".to_owned()].into_iter()));
    let pipeline = pipeline(metrics, rows);
    let peak = peak_mib_of_backfill(&pipeline);
    assert!(peak <= idle + 2 * BUDGET_MIB, "{peak} MiB, and {idle} MiB for one record");
    let last = pipeline.partitions("users").pop().unwrap();
    tables::read_folder(&pipeline.path(&format!("warehouse/users/snapshot_date={last}")))
}

/// Text that does not compress, and starts with `number`.
fn noise(number: u64, bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(number);
    (0..bytes / 16 - 1).fold(format!("{number:016}"), |text, _| text + &format!("{:016x}", rng.u64(..)))
}

#[test]
fn wide_keys_stay_near_the_budget() {
    let row = |key: u64| format!("{},2026-03-01,,{key}", noise(key, 992));
    let rows = rows_within_budget(&["{ name = 'n', agg = 'sum', of = 'n' }".to_owned()], (0..60_000).map(row));
    assert_eq!(tables::column(&rows, "n_7d"), json!(Vec::from_iter(0..60_000)));
}

#[test]
fn a_run_that_writes_twelve_sinks_at_once_stays_near_the_budget() {
    const MIB: u64 = 2 * BUDGET_MIB;
    let peak_with = |keys: u64| {
        let mut pipeline = pipeline(&[], (0..keys).map(|key| format!("{},2026-03-01,,1", noise(key, 992))));
        for sink in 1..12 {
            pipeline.set(&format!("sinks.s{sink}"), format!("{{ type = 'parquet', path = 's{sink}' }}"));
        }
        pipeline.set("models.users.close.quiet_after", "0s").set_clock("2026-03-02T12:00:00Z");
        let mut run = start(pipeline.set("state.memory", format!("{MIB}MiB")), "run");
        pipeline.await_status(&mut run, |status| status["models"]["users"]["last_day"] == "2026-03-01");
        assert_eq!(tables::read(&pipeline.path("s5/users")).len() as u64, keys);
        peak_mib(&run).unwrap()
    };
    let (idle, peak) = (peak_with(1), peak_with(60_000));
    assert!(peak <= idle + MIB * 7 / 4, "{peak} MiB, and {idle} MiB for one record");
}

#[test]
fn wide_attributes_stay_near_the_budget() {
    let row = |key: u64| format!("{key:05},2026-03-01,{},1", noise(key, 4000));
    let rows = rows_within_budget(&["{ name = 'note', agg = 'last', of = 'text' }".to_owned()], (0..15_000).map(row));
    assert!(tables::column(&rows, "note") == json!(Vec::from_iter((0..15_000).map(|key| noise(key, 4000)))));
}

#[test]
fn many_metrics_stay_near_the_budget() {
    let metric = |at: usize| format!("{{ name = 'm{at}', agg = '{}', of = 'n' }}", ["sum", "max"][at % 2]);
    let row = |at: u64| format!("{},2026-03-0{},,{}", at % 10, 1 + at / 20_000, at % 10);
    let rows = rows_within_budget(&Vec::from_iter((0..200).map(metric)), (0..40_000).map(row));
    assert_eq!(
        tables::columns(&rows, &["m198_array", "m198_7d", "m199_7d"]),
        json!(Vec::from_iter((0..10).map(|n| json!([[2000 * n, 2000 * n], 4000 * n, n]))))
    );
}

#[test]
fn a_shard_whose_keys_are_estimated_publishes_each_of_them_once() {
    const KEYS: usize = 40_000;
    let mut pipeline = pipeline(&[], (0..KEYS).map(|key| format!("{key:05},2026-03-01,,1")));
    pipeline.set("state.shards", 1).set("state.memory", "4MiB").ok("backfill");
    let rows = tables::read(&pipeline.path("warehouse/users"));
    let mut keys = Vec::from_iter(rows.iter().map(|row| row["key"].as_str().unwrap()));
    keys.sort_unstable();
    assert!(keys == Vec::from_iter((0..KEYS).map(|key| format!("{key:05}"))));
}
