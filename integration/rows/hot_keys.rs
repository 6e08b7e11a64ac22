//! One key with very many records, whose state lies in pages and whose changes are applied in parts.

use fastrand::Rng;
use serde_json::{Value, json};

use super::properties::{MODELS, assert_tables};
use super::{json_lines, load, pipeline};
use crate::cluster::{get, make_cluster};
use crate::support::kafka::Topic;
use crate::support::tables::{column, columns};
use crate::support::{Pipeline, assert_mentions, eventually, instant};

const HISTORY: &str = "kind = 'history'\nsource = 's'\nkey = 'id'";

fn time(second: i64) -> String {
    (instant("2026-03-01T00:00:00Z") + chrono::Duration::seconds(second)).format("%FT%TZ").to_string()
}

/// Key 1 changes every minute. All of key 2's records have one version, and one in the middle is a delete.
fn records() -> Vec<Value> {
    let record = |at: i64| {
        let (id, second) = if at % 3 == 0 { (1, 20 * at) } else { (2, 0) };
        json!({ "id": id, "at": time(second), "day": format!("2026-02-0{}", 1 + at % 2), "n": at % 7, "gone": at == 4000 })
    };
    (0..12_000).map(record).collect()
}

#[test]
fn hot_keys_give_the_naive_tables_in_any_order_and_can_be_looked_up_and_erased() {
    let (all, mut rng) = (records(), Rng::with_seed(0));
    let mut shuffled = all.clone();
    rng.shuffle(&mut shuffled);
    for (name, all) in
        [("in order", all.clone()), ("newest first", all.into_iter().rev().collect()), ("shuffled", shuffled)]
    {
        let mut pipeline = Pipeline::new(&format!("[sources.s]\ntype = 'files'\npath = 'in'{MODELS}"));
        pipeline.set("state.memory", "2MiB").set("state.checkpoint_every", "10s");
        for part in [2, 0, 1] {
            load(&pipeline, &format!("{part}.jsonl"), &json_lines(&all[4000 * part..][..4000]));
        }
        assert_tables(&pipeline, &all, name);
        let rows = column(&pipeline.table("lines"), "id").as_array().unwrap().iter().filter(|id| **id == 2).count();
        assert_eq!(pipeline.ok("get lines 2").stdout.lines().count(), rows);
        assert_eq!(pipeline.ok("get history 1 --date 2026-03-01").json()["valid_from"], time(86_340));

        for (table, erased, other) in [("history", 1, 2), ("lines", 2, 1)] {
            pipeline.ok(&format!("erase {table} {erased}"));
            assert_eq!(column(&pipeline.table(table), "id"), json!([other]), "{name}");
        }
    }
}

#[test]
fn hot_keys_give_the_naive_tables_in_a_cluster() {
    let (topic, mut all) = (Topic::new(2), records());
    Rng::with_seed(0).shuffle(&mut all);
    let mut pipeline = Pipeline::new(&format!("[sources.s]\n{}{MODELS}", topic.source()));
    make_cluster(&mut pipeline);
    pipeline.set("state.memory", "2MiB").set("state.takeover_after", "30s");
    let mut run = pipeline.start("run");
    for (partition, read) in [(1, 6000), (0, 12_000)] {
        topic.send(partition, all[6000 * partition as usize..][..6000].iter().map(Value::to_string));
        pipeline.await_status(&mut run, |status| status["models"]["history"]["read"] == read);
    }
    run.stop();
    pipeline.unset("cluster.name").ok("backfill");
    assert_tables(&pipeline, &all, "cluster");
}

#[test]
fn a_new_column_and_a_dump_reach_every_page() {
    let mut pipeline = pipeline("dump = true\ncolumns = { id = 'int64', n = 'int64' }", HISTORY);
    let dump = |hot: i64| (0..hot).fold("id,n,more\n2,0,x\n3,0,x".to_owned(), |text, n| text + &format!("\n1,{n},x"));
    load(&pipeline, "2026-03-01.csv", &dump(3000));
    load(&pipeline, "2026-03-04.csv", &dump(4000));
    pipeline.set("sources.s.columns.more", "string");
    load(&pipeline, "2026-03-03.csv", &dump(0));
    load(&pipeline, "2026-03-02.csv", &dump(2000));
    let hot = Vec::from_iter(pipeline.table("t").into_iter().filter(|row| row["id"] == 1));
    assert_eq!(
        columns(&hot, &["n", "more", "valid_to_date"]),
        json!([[2999, null, "2026-03-02"], [1999, "x", "2026-03-03"], [3999, null, "9999-12-31"]])
    );
}

#[test]
fn every_change_beyond_the_horizon_is_one_reject() {
    let source = "max_reject_ratio = 1.0\ncolumns = { id = 'int64', n = 'int64', at = 'timestamp' }";
    let mut pipeline = pipeline(source, &format!("{HISTORY}\nupdated_at = 'at'\nhorizon = '1h'"));
    pipeline.set("state.memory", "8MiB").set("state.checkpoint_every", "10s");
    let records = Vec::from_iter((0..12_000).map(|n| json!({ "id": 1, "n": n, "at": time(-n) })));
    load(&pipeline, "1.jsonl", &json_lines(&records));
    // The first record beyond the horizon has none after it that is.
    assert_eq!(pipeline.counts("t"), [3602, 0, 0, 0, 8398]);
    assert_eq!(column(&pipeline.table("rejects"), "position"), Value::from_iter(3603..=12_000));
    assert_mentions(&pipeline.ok("rejects").stdout, &["8,398 from s: model t: the change of ... lies beyond"]);
}

#[test]
fn a_key_with_300_000_rows_stays_near_the_budget_and_is_too_much_for_the_api() {
    const ROWS: usize = 300_000;
    let lines = "[models.lines]\nkind = 'incremental'
        inputs = [{ source = 's', strategy = 'delete+insert', key = 'id', version = 'id' }]";
    let source = "columns = { id = 'int64', n = 'int64', at = { type = 'timestamp', format = 'epoch_seconds' } }";
    let mut pipeline = pipeline(source, &format!("{HISTORY}\nupdated_at = 'at'\n{lines}"));
    pipeline.write("in/1.csv", (0..ROWS).fold("id,n,at\n".to_owned(), |text, n| text + &format!("1,{n},{n}\n")));
    pipeline.set("state.memory", "32MiB").set("state.checkpoint_every", "1s");
    // What the allocator holds on to depends on the machine's speed.
    let mut run = crate::support::Process::start(pipeline.command("run").env("MIMALLOC_PURGE_DELAY", "0"));
    pipeline.await_status(&mut run, |status| status["models"]["lines"]["read"] == ROWS);
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.id().as_raw_nonzero())).unwrap();
    let peak: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak < 200 << 10, "the peak was {peak} KiB");
    eventually(|| {
        let (code, body) = get(&mut run, "/api/v1/models/lines/rows?key=1");
        (code == 400 && body.contains("dayroll get")).then_some(()).ok_or(body)
    });
    assert_eq!(pipeline.ok("get lines 1").stdout.lines().count(), ROWS);
    assert_eq!(pipeline.ok("get t 1").json()["n"], ROWS - 1);
}
